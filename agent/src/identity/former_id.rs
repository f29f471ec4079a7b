//! What a machine remembers of an id that it had to leave.

use std::collections::BTreeMap;
use std::time::Duration;

use leaflog_format::{Day, Hash, Kind, MachineId, PathRef, Position, Time};
use serde::{Deserialize, Serialize};

use super::Sign;
use crate::tree::{Cell, Origin};

/// For how long the status tells of a new id.
const NOTICE: Duration = Duration::from_secs(30 * 86_400);
/// How much of its old name a machine's new name keeps.
const NAME_LETTERS: usize = 22;

/// An id that this machine had.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FormerId {
    pub id: MachineId,
    pub name: String,
    pub sign: Sign,
    pub left: Time,
    /// How far it had written.
    pub written: Position,
    /// What another machine needs in order to hold all of that.
    pub last_write: Position,
    /// Its first day that some machine may not have.
    pub unacknowledged: Option<Day>,
    /// For a twin, the hash of the first index of each of its days. It is zero for a day that was still open.
    pub days: BTreeMap<Day, Hash>,
    /// `None` until its writes have been carried over.
    pub carried: Option<Carried>,
}

/// How many records of a former id were logged again under the new one.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub(crate) struct Carried {
    pub records: u64,
    /// Those that had to be left, since no machine had the content that they name.
    pub left_behind: u64,
}

impl From<(u64, u64)> for Carried {
    fn from((records, left_behind): (u64, u64)) -> Self {
        Self { records, left_behind }
    }
}

impl From<Carried> for (u64, u64) {
    fn from(carried: Carried) -> Self {
        (carried.records, carried.left_behind)
    }
}

impl FormerId {
    pub fn is_carried_over(&self) -> bool {
        self.carried.is_some()
    }

    /// The hash of the first index that it gave a day, if it was a twin.
    pub fn first_hash(&self, day: Day) -> Option<Hash> {
        self.days.get(&day).copied()
    }

    /// The name of the machine that goes on under the id `new`.
    pub fn successors_name(&self, new: MachineId) -> String {
        let stem: String = self.name.chars().take(NAME_LETTERS).collect();
        format!("{stem}-{new:.4}")
    }

    /// Whether one of its logs has to be carried over, given how much of its files the folder holds.
    /// Any of a twin's files may yet be overwritten.
    pub fn must_carry_log(&self, Origin { day, log, .. }: Origin, in_folder: &Position) -> bool {
        let is_recent = self.unacknowledged.is_some_and(|first| day >= first);
        self.sign.is_twin || is_recent && in_folder.records(day, log) < self.written.records(day, log)
    }

    /// Whether a live record has to be carried over.
    pub fn must_carry(&self, path: PathRef, record: &Cell, in_folder: &Position) -> bool {
        // The other twin's index may tell any machine that its tombstone for one of this id's entries can go.
        let is_tombstone_at_risk = self.sign.is_twin
            && record.kind == Kind::Tombstone
            && path.entry_name().is_some_and(|name| name.creator() == self.id.creator());
        is_tombstone_at_risk
            || record.origin.machine == self.id && self.must_carry_log(record.origin, in_folder)
    }

    /// What another machine must hold of this id in order to hold its writes. Once they have been carried over, the
    /// new id's logs stand for them. Before that is decided, no receipt is enough.
    pub fn to_hold(&self) -> Option<(MachineId, Position)> {
        match self.carried {
            None => Some((self.id, Position { root: u64::MAX, ..Position::default() })),
            Some(Carried { records: 0, .. }) if !self.sign.is_twin => {
                Some((self.id, self.last_write.clone()))
            }
            Some(_) => None,
        }
    }

    /// What the status says of it, if anything.
    pub fn notice(&self, now: Time) -> Option<String> {
        let Self { id, name, sign: Sign { why, is_twin, is_taken_over }, .. } = self;
        let outcome = match self.carried.map(|carried| carried.left_behind) {
            None => "its earlier writes are safe here, and are published again once the folder allows".into(),
            Some(0) if now.since(self.left) > NOTICE => return None,
            Some(0) if *is_taken_over => "all its writes are kept".into(),
            Some(0) if *is_twin => {
                "all its writes are kept; run `agent doctor` to see whether its twin's are".into()
            }
            Some(0) => format!("if {name} is gone for good, run `agent machine retire {id}`"),
            Some(lost) => format!(
                "the content of {lost} of its files was not in the folder; run `agent doctor --repair`"
            ),
        };
        let what = match (is_taken_over, is_twin) {
            (true, _) => format!("thought to be gone when it was called {name}"),
            (false, true) => format!("a twin, which is a clone or a restored backup of {name}"),
            (false, false) => format!("a copy of {name}"),
        };
        Some(format!("this machine was {what} ({why}), so it has taken a new id; {outcome}"))
    }
}

/// This machine's id, and those that it had.
#[derive(Clone, Copy)]
pub(crate) struct OwnIds<'a> {
    pub me: MachineId,
    /// The oldest comes first.
    pub former: &'a [FormerId],
}

impl<'a> OwnIds<'a> {
    pub fn contains(self, machine: MachineId) -> bool {
        machine == self.me || self.former(machine).is_some()
    }

    pub fn former(self, machine: MachineId) -> Option<&'a FormerId> {
        self.former.iter().find(|former| former.id == machine)
    }
}
