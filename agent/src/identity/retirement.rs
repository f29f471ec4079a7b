//! The record by which a machine stops being awaited.

use leaflog_format::{MachineId, NodePath, Position};
use serde::{Deserialize, Serialize};

use super::estate::put;
use crate::batch::Batch;
use crate::error::Result;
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

    /// The retirement that a take-over up to `covered` amounts to, together with the one that is `recorded`.
    pub fn by_take_over(recorded: Option<Self>, covered: &Position) -> Self {
        let mut retirement =
            recorded.unwrap_or(Self { at: Position::default(), accept_loss: false, twin: false });
        retirement.at.include(covered);
        retirement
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
        Batch { ops: vec![put(Self::path(machine), self)], ..Batch::default() }
    }

    pub fn of(view: &View, machine: MachineId) -> Result<Option<Self>> {
        let Shown::Leaf(cell) = view.read(Self::path(machine).as_ref())?.1 else { return Ok(None) };
        // Only a large one can fail to be read. Until it can be, the machine is awaited, which is safe.
        Ok(view.parse::<[Self; 1]>(&cell).ok().flatten().map(|[retirement]| retirement))
    }
}
