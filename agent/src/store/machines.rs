//! The other machines: which of them hold this one's writes, and which are no longer awaited.

use std::collections::BTreeSet;
use std::time::Duration;

use leaflog_format::{MachineId, Position, Time};
use serde::{Deserialize, Serialize};

use super::copies::Locator;
use super::{Location, Published, Store};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Mark;
use crate::identity::Retirement;
use crate::json::quote;
use crate::replica::Known;

/// The fewest letters of an id that can stand for it.
const ID_PREFIX_LETTERS: usize = 6;
const LONG_SILENCE: Duration = Duration::from_secs(60 * 86_400);

/// What another machine has said that it holds of this one's writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Holder {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Whether it is on this computer, or may be, and so is no second copy. `location` says which.
    pub same_host: bool,
    /// Where it is.
    #[serde(default)]
    pub location: Location,
    /// Whether it counts as a copy. Of the machines that hold the writes and are not retired, one on each other
    /// computer does, so the number of these is the number of copies.
    #[serde(default)]
    pub is_copy: bool,
    /// Whether it has verified everything up to the mark.
    pub holds: bool,
    /// How far it has verified, in words.
    pub holds_up_to: Option<String>,
    /// Whether it keeps files on demand. It then holds nothing from the first stored file or large value on.
    #[serde(default)]
    pub files_on_demand: bool,
}

/// What a retirement says of the files of the machine that have not arrived.
#[derive(PartialEq)]
enum MissingFiles {
    StillCount,
    GivenUp,
}

impl Published {
    /// Stands for all that this machine has written so far.
    pub(crate) fn mark(&self) -> Mark {
        Mark { machine: self.shared.folder.me(), position: self.written.last_write() }
    }

    /// As [`mark`](Self::mark), and the latest root too, with all that compaction has dropped.
    pub(crate) fn mark_with_root(&self) -> Mark {
        Mark { machine: self.shared.folder.me(), position: self.written.position() }
    }

    /// The names of the machines for which an old pack or loose object has to stay. `replacement` marks the write that
    /// announced its replacement, and says when that was. If nothing is announced yet, nobody can have acknowledged it.
    pub(crate) fn awaited_for(&self, replacement: Option<(&Mark, Time)>) -> Vec<String> {
        let age = replacement.map_or(Duration::ZERO, |(_, since)| self.shared.host.clock.now().since(since));
        let has_acknowledged = |id, known: &Known| {
            replacement.is_some_and(|(mark, _)| {
                known.acknowledged(mark.machine).covers(&mark.position) || self.has_confirmed(id, known, mark)
            })
        };
        match self.survey.kept_for(self.shared.folder.me(), age, has_acknowledged) {
            None => Vec::new(),
            Some(machines) if machines.is_empty() => vec!["any machine that has yet to be read".into()],
            Some(machines) => machines.into_iter().map(|id| self.name_of(id)).collect(),
        }
    }

    /// The machines that are not expected to run again: those that are retired, and the ids that homes have left.
    pub(crate) fn departed(&self) -> BTreeSet<MachineId> {
        let locator = Locator::new(&self.survey, self.shared.folder.me());
        let in_use =
            self.survey.awaitable().map(|(id, _)| id).filter(|&id| locator.locate(id) != Location::FormerId);
        let in_use: BTreeSet<_> = in_use.chain([self.shared.folder.me()]).collect();
        self.survey.machines.keys().copied().filter(|id| !in_use.contains(id)).collect()
    }

    /// Whether another machine has said nothing for a long time in which others have. An idle store has no such machine.
    pub(crate) fn is_long_silent(&self, id: MachineId) -> bool {
        let last_word = |known: &Known| known.head.as_ref().map(|head| head.time);
        let latest = self.survey.machines.values().filter_map(last_word).max().unwrap_or_default();
        let its_last = self.survey.machines.get(&id).and_then(last_word);
        id != self.shared.folder.me()
            && its_last
                .is_some_and(|time| latest.min(self.shared.host.clock.now()).since(time) > LONG_SILENCE)
    }

    /// Whether a home has left this id.
    pub(crate) fn is_former_id(&self, id: MachineId) -> bool {
        Locator::new(&self.survey, self.shared.folder.me()).locate(id) == Location::FormerId
    }

    /// One machine, taken by itself. Whether it is a copy depends on the others, so [`Store::holders`] adds that.
    pub(super) fn holder(&self, id: MachineId, known: &Known, mark: &Mark) -> Holder {
        let location = Locator::new(&self.survey, self.shared.folder.me()).locate(id);
        Holder {
            id: id.to_string(),
            name: known.name(id),
            same_host: location != Location::OtherComputer,
            location,
            is_copy: false,
            holds: location != Location::FormerId && self.has_confirmed(id, known, mark),
            holds_up_to: in_words(&known.receipt_for(self.under_present_id(mark).machine)),
            files_on_demand: known.keeps_files_on_demand(),
        }
    }

    /// Whether a machine's receipts cover all the writes up to `mark`, wherever that machine is.
    pub(crate) fn has_confirmed(&self, id: MachineId, known: &Known, mark: &Mark) -> bool {
        let Mark { machine, position } = self.under_present_id(mark);
        let holds_former = |(former, position): &(MachineId, Position)| {
            *former == id || known.receipt_for(*former).covers(position)
        };
        known.head.is_some()
            && known.receipt_for(machine).covers(&position)
            && self.survey.inherited.iter().all(holds_former)
    }

    /// `mark`, if it is of the machine's present id. What it wrote under a former id has been carried over into its
    /// present logs, so for such a mark the end of those logs stands in.
    fn under_present_id(&self, mark: &Mark) -> Mark {
        if mark.machine == self.shared.folder.me() { mark.clone() } else { self.mark() }
    }

    /// The other machine that a user means.
    pub(crate) fn other_machine(&self, name: &str) -> Result<(MachineId, &Known)> {
        let is_meant = |&(&id, known): &(&MachineId, &Known)| {
            known.name(id) == name || name.len() >= ID_PREFIX_LETTERS && id.to_string().starts_with(name)
        };
        let (own, others): (Vec<_>, Vec<_>) =
            self.survey.machines.iter().filter(is_meant).partition(|(id, _)| **id == self.shared.folder.me());
        let name = quote(name);
        match others[..] {
            [(&id, known)] => Ok((id, known)),
            [] if own.is_empty() => Err(Error::new(
                ErrorKind::NotFound,
                format_args!("no machine is called {name}; `agent machine list` shows them"),
            )),
            [] => {
                Err(Error::refused(format_args!("{name} is this machine; run that command on another one")))
            }
            _ => Err(Error::refused(format_args!(
                "several machines are called {name}; give an id from `agent machine list`"
            ))),
        }
    }
}

/// How far a receipt goes, if it covers anything.
fn in_words(receipt: &Position) -> Option<String> {
    match receipt.open.last_key_value() {
        Some((day, logs)) => {
            let records: u64 = logs.values().map(|&count| u64::from(count)).sum();
            Some(format!("record {records} of {day}"))
        }
        None => receipt.sealed.map(|day| format!("the end of {day}")),
    }
}

impl Store {
    /// Stands for all that this machine has written so far, for [`Store::holders`].
    pub fn mark(&self) -> Mark {
        self.published().mark()
    }

    /// Each other machine, and whether it had verified everything up to `mark` as of the last catch-up.
    ///
    /// To count copies, count those with [`Holder::is_copy`].
    pub fn holders(&self, mark: &Mark) -> Result<Vec<Holder>> {
        self.with_published(|now| {
            let me = now.shared.folder.me();
            let machines = &now.survey.machines;
            let holding = machines.iter().filter(|(id, known)| now.has_confirmed(**id, known, mark));
            let copies = Locator::new(&now.survey, me).copies(holding.map(|(&id, _)| id));
            let others = machines.iter().filter(|(id, known)| **id != me && !known.is_left_by_twins());
            let holder =
                |(&id, known)| Holder { is_copy: copies.contains(&id), ..now.holder(id, known, mark) };
            Ok(others.map(holder).collect())
        })
    }

    /// Changes what other machines call this one.
    pub fn rename(&self, name: &str) -> Result<()> {
        self.with_engine(|engine| engine.rename(name))
    }

    /// Stops awaiting a machine, given by name or id, on every machine. Its data stays.
    pub fn retire(&self, machine: &str) -> Result<()> {
        self.retire_with(machine, MissingFiles::StillCount)
    }

    /// As [`retire`](Self::retire), and also gives up on those of its files that never came.
    pub fn retire_accepting_loss(&self, machine: &str) -> Result<()> {
        self.retire_with(machine, MissingFiles::GivenUp)
    }

    fn retire_with(&self, machine: &str, missing: MissingFiles) -> Result<()> {
        let now = self.published();
        let (id, known) = now.other_machine(machine)?;
        let accept_loss = missing == MissingFiles::GivenUp
            || known.retired.as_ref().is_some_and(|earlier| earlier.accept_loss);
        self.commit(Retirement { at: known.announced.clone(), accept_loss, twin: false }.batch(id))?;
        self.catch_up().map(drop)
    }
}
