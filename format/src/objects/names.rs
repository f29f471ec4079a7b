//! Where the object store's files lie within the folder. A name that does not parse is litter.

use crate::{Hash, MachineId, Sha256};

/// A generation's description.
pub const META: &str = "index.meta.json";
/// A generation's object records.
pub const OBJECTS: &str = "objects.idx";
/// A generation's block records.
pub const BLOCKS: &str = "blocks.idx";

/// A machine's object store.
pub fn root(machine: MachineId) -> String {
    format!("machines/{machine}/objects")
}

/// The file that names the live generation.
pub fn current(machine: MachineId) -> String {
    format!("{}/CURRENT", root(machine))
}

/// The directory of the directories of loose objects.
pub fn loose_dir(machine: MachineId) -> String {
    format!("{}/loose", root(machine))
}

/// A loose object.
pub fn loose(machine: MachineId, digest: &Sha256) -> String {
    format!("{}/{:02x}/{digest}", loose_dir(machine), digest.0[0])
}

/// The directory of packs.
pub fn packs_dir(machine: MachineId) -> String {
    format!("{}/packs", root(machine))
}

/// A pack.
pub fn pack(machine: MachineId, hash: Hash) -> String {
    format!("{}/{}", packs_dir(machine), pack_name(hash))
}

/// The last part of a pack's path.
pub fn pack_name(hash: Hash) -> String {
    format!("pack-{hash}.pack")
}

/// The inverse of [`pack_name`].
pub fn parse_pack(name: &str) -> Option<Hash> {
    name.strip_prefix("pack-")?.strip_suffix(".pack")?.parse().ok()
}

/// A generation's directory.
pub fn generation(machine: MachineId, number: u64) -> String {
    format!("{}/gen-{number}", root(machine))
}

/// The number in the last part of a generation's path.
pub fn parse_generation(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("gen-")?;
    digits.parse().ok().filter(|number: &u64| number.to_string() == digits && *number < 1 << 53)
}

/// A pack, a loose object or a file of a generation that is still being written. Sync tools skip it.
pub fn temporary(machine: MachineId, number: u64) -> String {
    format!("{}/~syncthing~leaflog-{number}.tmp", root(machine))
}

/// Whether this is such a path.
pub fn is_temporary(machine: MachineId, path: &str) -> bool {
    let number = path.strip_suffix(".tmp").and_then(|rest| rest.rsplit_once('-')?.1.parse().ok());
    number.is_some_and(|number| temporary(machine, number) == path)
}

/// The directory in which release 1 built a generation. One may be left from a build that was cut off.
pub fn candidate(machine: MachineId) -> String {
    format!("{}/~syncthing~leaflog-candidate.tmp", root(machine))
}
