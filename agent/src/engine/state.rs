//! What a machine must remember of itself: one private, checksummed file that is replaced as a whole.
//!
//! It is saved before anything that it describes is published, so the folder never shows more than it knows.
//!
//! Its version covers all that lies beside it, the journals too. It is written as `machine.format`, since that is
//! the one field for which release 1 refuses a state.

use std::path::{Path, PathBuf};

use leaflog_format::index::FileId;
use leaflog_format::{
    Day, FORMAT, Hash, Head, LogCursor, MachineFile, Position, Time, decode_checked, encode_checked,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Engine;
use super::ancestor::Ancestor;
use super::journal::JournalCursor;
use super::whereabouts::ComputerId;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::{Fs, if_present};
use crate::store::Shared;
use crate::tree::Author;

const MAX_STATE_BYTES: u64 = 1 << 30;
/// Version 2 has frames that state their place, the table of answers, and private copies of large values.
const VERSION: u32 = 2;

/// [`State::machine`] as it is saved.
#[derive(Serialize, Deserialize)]
struct SavedMachine {
    /// Its `format` is the state's version.
    #[serde(flatten)]
    file: MachineFile,
    /// The format of its directory in the folder. Version 1 had only the one.
    #[serde(default = "first_format")]
    folder_format: u32,
}

fn first_format() -> u32 {
    1
}

impl SavedMachine {
    fn serialize<S: Serializer>(machine: &MachineFile, to: S) -> Result<S::Ok, S::Error> {
        let file = MachineFile { format: VERSION, ..machine.clone() };
        Serialize::serialize(&Self { file, folder_format: machine.format }, to)
    }

    fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<MachineFile, D::Error> {
        let Self { file, folder_format } = Deserialize::deserialize(from)?;
        Ok(MachineFile { format: folder_format, ..file })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    #[serde(with = "SavedMachine")]
    pub machine: MachineFile,
    /// Whether it was read in version 1, and has yet to be migrated.
    #[serde(skip)]
    pub is_of_release_1: bool,
    /// The id of a file that lies beside it, which a copy does not share.
    pub anchor: u64,
    /// The computer that it is on. Release 1 did not save this, so read it through [`State::computer`].
    #[serde(default)]
    pub computer: Option<ComputerId>,
    /// The ids that it has had, oldest first.
    pub ancestors: Vec<Ancestor>,
    pub name: String,
    /// The last head that was, or is about to be, published.
    pub head: Head,
    /// The last root, and its position.
    pub root: Option<FileId>,
    pub sealed: Position,
    pub open: Option<OpenDay>,
    /// The day that takes commits while the open one is being sealed. Only its journal has them.
    pub next: Option<OpenDay>,
    /// What another machine needs in order to hold all that was written before the open day.
    pub last_write: Position,
    /// The highest stamp in the name of any entry.
    pub stamp: u64,
    /// Kept files that the folder may lack, leaves first.
    pub outbox: Vec<(String, Hash)>,
    pub expiring: Vec<Expiring>,
    /// Damaged logs that a repair has replaced. They are never deleted.
    pub spared: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenDay {
    pub day: Day,
    /// The date of its first write. Its label may be later.
    pub begun: Day,
    /// The end of its journal.
    pub journal: JournalCursor,
    /// Starting with log 1.
    pub logs: Vec<OpenLog>,
}

impl OpenDay {
    pub fn new(day: Day, begun: Day) -> Self {
        Self { day, begun, journal: JournalCursor::default(), logs: Vec::new() }
    }

    /// The end of each log.
    pub fn ends(&self) -> Vec<LogCursor> {
        self.logs.iter().map(|log| log.end).collect()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct OpenLog {
    pub end: LogCursor,
    /// The offset in the journal of its first frame.
    pub first_frame: u64,
    /// How its files looked when they were last known to go exactly to `end`.
    pub print: Option<u64>,
    /// When its last turn began, and when it was last written.
    pub turn: (Time, Time),
    /// Whether it takes the batches that have a large value, or the others.
    #[serde(default)]
    pub has_large_values: bool,
}

/// A file that goes once no peer is awaited for the root with this sequence number.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Expiring {
    pub file: Spare,
    pub root: u64,
    pub since: Time,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Spare {
    /// The private copy of a published file, by its name in `kept`.
    Kept(String),
    Journal(Day),
    /// A file of the folder that the tree no longer names, and its length.
    Replaced(String, u64),
}

/// Whether a power cut would leave the state that is in memory, but for what the journal adds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// The process that wrote it may have died before it synced the name.
    Read,
    Saved,
    /// A save failed, and either version may be there. Or it has been migrated, and only in memory so far.
    InDoubt,
}

impl State {
    pub fn new(machine: MachineFile, computer: ComputerId, anchor: u64, name: String) -> Self {
        let head = Head { id: machine.id, host: computer.hash().unwrap_or_default(), ..Head::default() };
        let (root, sealed, open, next, last_write, stamp, outbox, expiring, ancestors, spared) =
            Default::default();
        Self {
            machine,
            is_of_release_1: false,
            anchor,
            computer: Some(computer),
            ancestors,
            spared,
            name,
            head,
            root,
            sealed,
            open,
            next,
            last_write,
            stamp,
            outbox,
            expiring,
        }
    }

    pub fn computer(&self) -> ComputerId {
        self.computer.unwrap_or(ComputerId::Unconfirmed(self.head.host))
    }

    fn path(dir: &Path) -> PathBuf {
        dir.join("state.json")
    }

    pub fn load(fs: &(dyn Fs + 'static), dir: &Path) -> Result<Option<Self>> {
        let path = Self::path(dir);
        let Some(bytes) = if_present(fs.read(&path, MAX_STATE_BYTES)).at("read", &path)? else {
            return Ok(None);
        };
        #[derive(Deserialize)]
        struct Needs {
            machine: Format,
        }
        #[derive(Deserialize)]
        struct Format {
            format: u32,
        }
        let damaged = |why| {
            let advice = "move that file away and run `agent init` to join again under a new id; the folder's data stays";
            Error::new(ErrorKind::Damaged, format_args!("{} is damaged ({why}); {advice}", path.display()))
        };
        let needs_newer =
            || Error::refused(format_args!("{} needs a newer Leaflog; upgrade it", path.display()));
        let version = decode_checked::<Needs>(&bytes).map_err(damaged)?.machine.format;
        if !(1..=VERSION).contains(&version) {
            return Err(needs_newer());
        }
        let state: Self = decode_checked(&bytes).map_err(damaged)?;
        if state.machine.format > FORMAT {
            return Err(needs_newer());
        }
        Ok(Some(Self { is_of_release_1: version == 1, ..state }))
    }

    pub fn save(&self, fs: &(dyn Fs + 'static), dir: &Path) -> Result<()> {
        let path = Self::path(dir);
        fs.replace(&path, &encode_checked(self)).at("write", &path)
    }

    /// The days that are not sealed, oldest first.
    pub fn open_days(&self) -> impl Iterator<Item = &OpenDay> {
        self.open.iter().chain(&self.next)
    }

    /// The place of the open or next day with this label, or where it would go.
    pub fn place_of(&mut self, day: Day) -> &mut Option<OpenDay> {
        if self.open.as_ref().is_none_or(|open| open.day == day) { &mut self.open } else { &mut self.next }
    }

    /// Why commits have to wait for the folder, given what last went wrong with it.
    pub fn queued(&self, trouble: &Option<String>) -> Option<String> {
        trouble.clone().or_else(|| self.next.as_ref().map(|_| "the day before is still being sealed".into()))
    }

    pub fn written(&self, trouble: &Option<String>) -> Written {
        let logs = self.open.as_ref().map(OpenDay::ends).unwrap_or_default();
        let day = self.open.as_ref().map(|open| open.day).filter(|_| !logs.is_empty());
        Written {
            sealed: self.sealed.clone(),
            earlier: self.last_write.clone(),
            day,
            logs,
            next: self.next.as_ref().map(|next| (next.day, next.ends())),
            stamp: self.stamp,
            queued: self.queued(trouble),
        }
    }
}

/// How far this machine's own files go.
pub(crate) struct Written {
    /// The position of its root.
    pub sealed: Position,
    earlier: Position,
    /// Its open day, and the end of each log of that day.
    pub day: Option<Day>,
    pub logs: Vec<LogCursor>,
    next: Option<(Day, Vec<LogCursor>)>,
    stamp: u64,
    /// Why some of it is not in the folder.
    pub queued: Option<String>,
}

impl Written {
    /// Adds so many of the days that are not sealed to `base`.
    fn with_days(&self, base: &Position, days: usize) -> Position {
        let mut position = base.clone();
        let next = self.next.iter().map(|(day, ends)| (*day, ends));
        for (day, ends) in self.day.map(|day| (day, &self.logs)).into_iter().chain(next).take(days) {
            (1..).zip(ends).for_each(|(number, end)| position.include_log(day, number, end.records));
        }
        position
    }

    /// The end of each log of `day`, if that is the open day or the next.
    pub fn ends_of(&self, day: Day) -> &[LogCursor] {
        match &self.next {
            _ if self.day == Some(day) => &self.logs,
            Some((next, ends)) if *next == day => ends,
            _ => &[],
        }
    }

    /// Its root, and each log that is not sealed.
    pub fn position(&self) -> Position {
        self.with_days(&self.sealed, 2)
    }

    /// The same without the commits that wait for a seal to end.
    pub(super) fn published(&self) -> Position {
        self.with_days(&self.sealed, 1)
    }

    /// What another machine needs in order to hold every write. Sealing and rewriting do not raise it.
    pub fn last_write(&self) -> Position {
        self.with_days(&self.earlier, 2)
    }

    /// Who would write a batch now.
    pub fn author(&self, shared: &Shared) -> Author {
        let now = shared.host.clock.now();
        let day = self.day.or(next_day(self.sealed.sealed, now)).unwrap_or(Day::MAX);
        Author { machine: shared.folder.me(), day, now, stamp: self.stamp }
    }
}

/// The label of a day that opens now, after `last`. No day is opened again, whatever the clock says.
pub(super) fn next_day(last: Option<Day>, now: Time) -> Option<Day> {
    last.map_or(Some(now.day()), |last| last.next().map(|next| next.max(now.day())))
}

impl Engine {
    /// Takes over a state of release 1. It is saved in this version before anything builds on it, and from then
    /// on release 1 refuses it. Its journals need no change.
    pub(super) fn migrate_state(&mut self) -> Result<()> {
        if std::mem::take(&mut self.state.is_of_release_1) {
            self.gather_answers()?;
            self.make_first_copies();
            self.durability = Durability::InDoubt;
        }
        Ok(())
    }

    /// Makes a change to the state durable, and then takes it into use.
    pub(super) fn save_state(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        // A saved print is believed after a power cut, so the bytes behind it must have survived one.
        self.sync_logs();
        self.save_answers()?;
        let mut state = self.state.clone();
        change(&mut state);
        self.durability = Durability::InDoubt;
        state.save(&*self.setup.host.fs, &self.setup.state)?;
        (self.state, self.durability, self.state_is_behind) = (state, Durability::Saved, false);
        Ok(())
    }

    /// Comes before anything is written or published that builds on the state.
    pub(super) fn secure_state(&mut self) -> Result<()> {
        match self.durability {
            Durability::Saved => {}
            Durability::Read => {
                self.setup.host.fs.sync_dir(&self.setup.state).at("sync", &self.setup.state)?
            }
            Durability::InDoubt => self.save_state(|_| ())?,
        }
        self.durability = Durability::Saved;
        Ok(())
    }
}
