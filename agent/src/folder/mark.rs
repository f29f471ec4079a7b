//! A point in this machine's writing, which other machines acknowledge in their receipts.

use leaflog_format::{MachineId, Position};
use serde::{Deserialize, Serialize};

/// All that this machine had written at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub(crate) machine: MachineId,
    pub(crate) position: Position,
}
