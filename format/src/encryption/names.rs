//! The names that only an encrypted store has.
//!
//! Its files lie in the store's own directory, [`store_dir`]. Within that, they have the names that they would have in a plain
//! folder.

use super::StoreId;
use crate::names::{MACHINES, machine_dir};
use crate::{Hash, MachineId};

/// The directory of the folder that holds encrypted stores.
pub const STORES: &str = "encrypted";

/// The regular file that stands where a plain store would lie. It keeps release 1 from writing plaintext into the folder.
pub const MARKER: &str = MACHINES;

/// The text of that file. Release 1 advises moving it away, so it has to say why not to.
pub const MARKER_TEXT: &str = "\
This folder holds an encrypted Leaflog store, in the directory \"encrypted\".

Do not move or delete this file, even if a program tells you to. It keeps older
versions of Leaflog from writing unencrypted data here. Update Leaflog instead.
";

/// A store's directory, within the folder.
pub fn store_dir(store: StoreId) -> String {
    format!("{STORES}/{store}")
}

/// A machine's `member` file.
pub fn member_file(machine: MachineId) -> String {
    format!("{}/member", machine_dir(machine))
}

/// The directory of a machine's key files.
pub fn keys_dir(machine: MachineId) -> String {
    format!("{}/keys", machine_dir(machine))
}

/// The key file whose bytes have this hash.
pub fn key_file(machine: MachineId, hash: Hash) -> String {
    format!("{}/{hash}", keys_dir(machine))
}

/// The machine whose keys sign the pages of a file. `None` is for a file that has no pages, such as a key file.
pub fn signer_of(file: &str) -> Option<MachineId> {
    let (machine, rest) = file.strip_prefix(MACHINES)?.strip_prefix('/')?.split_once('/')?;
    machine.parse().ok().filter(|_| rest != "member" && !rest.starts_with("keys/"))
}
