//! What a machine remembers of an id that it had to leave.

use std::collections::BTreeMap;
use std::time::Duration;

use leaflog_format::{Day, Hash, LogId, LogPart, MachineId, Position, Time};
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// For how long the status tells of a new id.
const NOTICE: Duration = Duration::from_secs(30 * 86_400);
/// Why this machine may not write under its id any more.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Sign {
    pub why: String,
    /// Whether two histories exist already.
    pub twin: bool,
}

impl Sign {
    fn twin(why: String) -> Self {
        Self { why, twin: true }
    }

    /// The state is a copy, and has written nothing since it was made.
    pub fn copy(why: &str) -> Self {
        Self { why: why.into(), twin: false }
    }

    pub fn file(name: &str) -> Self {
        Self::twin(format!("{name} is not one that it wrote"))
    }

    pub fn records_in(log: &LogId) -> Self {
        Self::twin(format!("{} has records that it did not write", log.file(LogPart::Records)))
    }

    pub fn receipt(from: &str) -> Self {
        Self::twin(format!("{from} has seen writes of it that it did not make"))
    }

    pub fn retired() -> Self {
        Self::twin("its twin has said so".into())
    }

    pub fn error(&self) -> Error {
        let why = &self.why;
        Error::refused(format_args!(
            "this machine has been cloned or restored ({why}) and takes a new id; try again"
        ))
    }
}

/// An id that this machine had.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Ancestor {
    pub id: MachineId,
    pub name: String,
    pub sign: Sign,
    pub left: Time,
    /// How far it had written, and what another machine needs in order to hold all of that.
    pub written: Position,
    pub last_write: Position,
    /// Its first day that some machine may not have.
    pub unacknowledged: Option<Day>,
    /// For a twin, the hash of the first index of each of its days; zero for the open one.
    pub days: BTreeMap<Day, Hash>,
    /// How many records were carried over, and how many could not be; `None` until that is done.
    pub carried: Option<(u64, u64)>,
}

impl Ancestor {
    pub fn is_carried_over(&self) -> bool {
        self.carried.is_some()
    }

    /// The hash of the first index that it gave a day, if it was a twin.
    pub fn first_hash(&self, day: Day) -> Option<Hash> {
        self.days.get(&day).copied()
    }

    /// What others must hold of this id in order to hold its writes. Those that were carried over need no more.
    pub fn to_hold(&self) -> Option<(MachineId, Position)> {
        match self.carried {
            None => Some((self.id, Position { root: u64::MAX, ..Position::default() })),
            Some((0, _)) if !self.sign.twin => Some((self.id, self.last_write.clone())),
            Some(_) => None,
        }
    }

    pub fn notice(&self, now: Time) -> Option<String> {
        let Self { id, name, sign: Sign { why, twin }, .. } = self;
        let outcome = match self.carried {
            None => "its earlier writes are safe here, and are published again once the folder allows".into(),
            Some((_, 0)) if now.since(self.left) > NOTICE => return None,
            Some((_, 0)) if *twin => {
                "all its writes are kept; run `agent doctor` to see whether its twin's are".into()
            }
            Some((_, 0)) => format!("if {name} is gone for good, run `agent machine retire {id}`"),
            Some((_, lost)) => format!(
                "the content of {lost} of its files was not in the folder; run `agent doctor --repair`"
            ),
        };
        let what = if *twin { "a twin, which is a clone or a restored backup" } else { "a copy" };
        Some(format!("this machine was {what} of {name} ({why}), so it has taken a new id; {outcome}"))
    }
}
