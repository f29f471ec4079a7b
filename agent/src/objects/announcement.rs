//! The record in the reserved tree by which a machine announces its generation, so that receipts depend on it.

use leaflog_format::{Kind, MachineId, NodePath, PathRef};

use crate::tree::Cell;

/// Beneath this key of the reserved tree, each machine's id has the number of its generation.
const ANNOUNCEMENTS: &str = "objects";

/// Whether a record announces a generation.
pub(crate) fn is_announcement(kind: Kind, path: PathRef) -> bool {
    kind == Kind::Value && path.is_reserved() && path.keys().next() == Some(ANNOUNCEMENTS)
}

/// The generation that such a record announces, unless a successor has carried it over from another machine.
pub(crate) fn announced_generation(path: PathRef, record: &Cell) -> Option<u64> {
    let is_own = path.key().parse::<MachineId>().is_ok_and(|machine| machine == record.origin.machine);
    // A value that is no number announces nothing, and the status names it as a misfit.
    serde_json::from_slice(&record.value).ok().filter(|_| is_own)
}

/// Where `machine` announces its generation.
pub(crate) fn announcement_path(machine: MachineId) -> NodePath {
    NodePath::reserved().child(ANNOUNCEMENTS).child(&machine.to_string())
}
