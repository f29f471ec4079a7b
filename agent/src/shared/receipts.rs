//! What the replica hands to the writer for the next head.

use std::collections::BTreeMap;

use leaflog_format::{MachineId, Position};

/// How far this machine has verified each of the others. The fields are those of a [`Head`](leaflog_format::Head).
pub(crate) struct Receipts {
    pub verified: BTreeMap<MachineId, Position>,
    pub on_demand: Option<BTreeMap<MachineId, Position>>,
}
