//! Finding out which computer this is, for [`Host::id`](super::Host::id).

use leaflog_format::Hash;

/// The environment variable by which a user says which computer this is.
pub(crate) const COMPUTER_VARIABLE: &str = "LEAFLOG_COMPUTER";

/// What starts a [`Host::id`](super::Host::id) that the user gave, as opposed to one from the system.
pub const GIVEN_ID_PREFIX: &str = "given:";

/// What systems have in place of a machine id until one is made. Any number of computers share these.
pub(crate) const PLACEHOLDER_IDS: [&str; 4] =
    ["", "uninitialized", "00000000000000000000000000000000", "00000000-0000-0000-0000-000000000000"];

/// The id that the user gave, or else the system's. It is empty if there is neither.
///
/// The host name is no substitute: it changes with the network and at each start of a container.
pub(super) fn look_up() -> String {
    let given = std::env::var_os(COMPUTER_VARIABLE).unwrap_or_default();
    let given = given.to_string_lossy();
    let given = given.trim();
    if !PLACEHOLDER_IDS.contains(&given) {
        return format!("{GIVEN_ID_PREFIX}{given}");
    }
    machine_uid::get().unwrap_or_default()
}

/// What a head says of the computer with this id.
pub(crate) fn hash_of_id(id: &str) -> Hash {
    Hash::of(format!("leaflog host {id}").as_bytes())
}

/// The values of a head's `host` that cannot tell its computer from this one. They are zero, which means unknown, and
/// what release 1 would have written on this computer if it found a placeholder or fell back to the host name.
pub(crate) fn vague_hosts() -> Vec<Hash> {
    let host_name = gethostname::gethostname();
    let mut hashes = vec![Hash::default(), hash_of_id(&host_name.to_string_lossy())];
    hashes.extend(PLACEHOLDER_IDS.map(hash_of_id));
    hashes
}
