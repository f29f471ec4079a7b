//! The record by which a machine stops being awaited.

use leaflog_format::{MachineId, NodePath, Position};
use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Op};
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{Shown, View};

/// The record, in the reserved tree, that retires a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retirement {
    /// What had been announced of it by then.
    pub at: Position,
    /// Whether those of its files that never came are given up.
    pub accept_loss: bool,
    /// Whether two computers wrote under this id. Each takes a new one, and carries its writes over.
    pub twin: bool,
}

impl Retirement {
    /// What each twin writes of the id that it has left.
    pub fn of_twins() -> Self {
        Self { at: Position::default(), accept_loss: true, twin: true }
    }

    /// Whether a machine of which this much is `announced` has gone on writing. An id that twins have left never counts
    /// as having done so, since one of them may not have noticed yet.
    pub fn is_outdated_by(&self, announced: &Position) -> bool {
        !self.twin && !self.at.covers(announced)
    }

    /// Whether the machine's missing files no longer count.
    pub fn gives_up(&self, announced: &Position) -> bool {
        self.accept_loss && !self.is_outdated_by(announced)
    }

    fn path(machine: MachineId) -> NodePath {
        NodePath::reserved().child("retired").child(&machine.to_string())
    }

    pub fn batch(&self, machine: MachineId) -> Batch {
        // In an array, so that it is one value and does not merge field by field.
        let value = Doc::Value(serde_json::to_string(&[self]).expect("plain data is always JSON").into());
        Batch { ops: vec![Op::Put(Self::path(machine).into(), value)], ..Batch::default() }
    }

    pub fn of(view: &View, machine: MachineId) -> Result<Option<Self>> {
        let Shown::Leaf(cell) = view.read(Self::path(machine).as_ref())?.1 else { return Ok(None) };
        // Only a large one can fail to be read. Until it can be, the machine is awaited, which is safe.
        Ok(view.parse::<[Self; 1]>(&cell).ok().flatten().map(|[retirement]| retirement))
    }
}
