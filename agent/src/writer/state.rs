//! What a machine must remember of itself: one private, checksummed file that is replaced as a whole.
//!
//! It is saved before anything that it describes is published, so the folder never shows more than it knows.
//!
//! Its version covers all that lies beside it, the journals too. It is written as `machine.format`, since that is
//! the one field for which release 1 refuses a state.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leaflog_format::encryption::StoreId;
use leaflog_format::index::FileId;
use leaflog_format::{
    Day, FIRST_FORMAT, FORMAT, Hash, Head, LogCursor, MachineFile, MachineId, Position, Time, continue_crc,
    decode_checked, encode_checked,
};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::frame::Frame;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::folder::{Fingerprint, Folder};
use crate::host::if_present;
use crate::identity::FormerId;
use crate::identity::whereabouts::{ComputerId, create_anchor};
use crate::keyring::Keyring;
use crate::settings::Setup;
use crate::shared::JournalCursor;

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
    FIRST_FORMAT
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
pub(crate) struct State {
    #[serde(with = "SavedMachine")]
    pub(super) machine: MachineFile,
    /// The encrypted store that it belongs to, if any. This alone decides whether it encrypts, whatever the folder shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) store: Option<StoreId>,
    /// Whether it was read in version 1, and has yet to be migrated.
    #[serde(skip)]
    pub(super) is_of_release_1: bool,
    /// The id of a file that lies beside it, which a copy does not share.
    pub(super) anchor: u64,
    /// The computer that it is on. Release 1 did not save this, so read it through [`State::computer`].
    #[serde(default)]
    pub(super) computer: Option<ComputerId>,
    /// The ids that it has had, oldest first.
    #[serde(rename = "ancestors")]
    pub(super) former_ids: Vec<FormerId>,
    pub(super) name: String,
    /// If it only reads, because it could not create its directory: the machines that it found when it joined.
    #[serde(default)]
    pub(super) guest_of: Vec<MachineId>,
    /// The last head that was, or is about to be, published.
    pub(super) head: Head,
    /// The last root, and its position.
    pub(super) root: Option<FileId>,
    pub(super) sealed: Position,
    pub(super) open: Option<OpenDay>,
    /// The day that takes commits while the open one is being sealed. Only its journal has them.
    pub(super) next: Option<OpenDay>,
    /// What another machine needs in order to hold all that was written before the open day.
    pub(super) last_write: Position,
    /// The highest stamp in the name of any entry.
    pub(super) stamp: u64,
    /// The latest that the clock has read at a commit.
    #[serde(default)]
    pub(super) latest_commit: Time,
    /// The files that have private copies and that the folder may still lack, in the order in which to publish them.
    pub(super) outbox: Vec<(String, Hash)>,
    pub(super) expiring: Vec<Expiring>,
    /// Damaged logs that a repair has replaced. They are never deleted.
    pub(super) spared: Vec<String>,
    /// A day of each month or year whose merged table has been put off.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) tables_due: BTreeSet<Day>,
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

    /// Counts a frame that starts at this offset of the journal.
    pub fn count(&mut self, frame: &Frame, offset: u64, now: Time) {
        match self.logs.get_mut((frame.log as usize).wrapping_sub(1)) {
            Some(log) => {
                log.end = frame.end;
                log.data_crc = log.data_crc.map(|crc| continue_crc(crc, &frame.bytes.data));
            }
            None => self.logs.push(OpenLog {
                end: frame.end,
                data_crc: Some(continue_crc(0, &frame.bytes.data)),
                first_frame: offset,
                fingerprint: None,
                turn: Turn { began: now, last_write: now },
                has_large_values: frame.has_large_values,
            }),
        }
    }

    /// The end of each log.
    pub fn ends(&self) -> Vec<LogCursor> {
        self.logs.iter().map(|log| log.end).collect()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct OpenLog {
    pub end: LogCursor,
    /// The CRC of its data file up to there. Release 1 did not note it.
    #[serde(default)]
    pub data_crc: Option<u32>,
    /// The offset in the journal of its first frame.
    pub first_frame: u64,
    /// How its files looked when they were last known to go exactly to `end`.
    #[serde(rename = "print")]
    pub fingerprint: Option<Fingerprint>,
    pub turn: Turn,
    /// Whether it takes the batches that have a large value, or the others.
    #[serde(default)]
    pub has_large_values: bool,
}

/// A stretch of time in which one log takes the commits.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(Time, Time)", into = "(Time, Time)")]
pub(super) struct Turn {
    pub began: Time,
    pub last_write: Time,
}

impl From<(Time, Time)> for Turn {
    fn from((began, last_write): (Time, Time)) -> Self {
        Self { began, last_write }
    }
}

impl From<Turn> for (Time, Time) {
    fn from(turn: Turn) -> Self {
        (turn.began, turn.last_write)
    }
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
pub(crate) enum Spare {
    /// The private copy of a published file, by its private name.
    #[serde(rename = "kept")]
    PrivateCopy(String),
    Journal(Day),
    /// A file of the folder that the tree no longer names, and its length.
    Replaced(String, u64),
}

impl State {
    /// The state of a machine that has a new id, and has published nothing. `earlier` is that of its last id.
    pub fn new(
        setup: &Setup,
        folder: &Folder,
        name: String,
        format: u32,
        earlier: Option<&State>,
    ) -> Result<Self> {
        let mut id = MachineId::default();
        match folder.keyring() {
            Some(keyring) => id = keyring.new_id(&earlier.map(encode_checked).unwrap_or_default())?,
            None => setup.host.random.fill(&mut id.0).at("choose an id for", &setup.state)?,
        }
        let computer = ComputerId::of(&setup.host);
        Ok(Self {
            machine: MachineFile {
                format,
                features: Vec::new(),
                id,
                predecessor: earlier.map(State::id),
                upgraded: false,
            },
            store: folder.keyring().map(|keyring| keyring.keys().store()),
            is_of_release_1: false,
            anchor: create_anchor(setup)?,
            computer: Some(computer),
            former_ids: Vec::new(),
            name,
            guest_of: Vec::new(),
            head: Head { id, host: computer.hash().unwrap_or_default(), ..Head::default() },
            root: None,
            sealed: Position::default(),
            open: None,
            next: None,
            last_write: Position::default(),
            stamp: 0,
            latest_commit: Time(0),
            outbox: Vec::new(),
            expiring: Vec::new(),
            spared: Vec::new(),
            tables_due: BTreeSet::new(),
        })
    }

    pub fn id(&self) -> MachineId {
        self.machine.id
    }

    pub fn encrypted_store(&self) -> Option<StoreId> {
        self.store
    }

    /// Its store as it lies in the folder `root`, with its keys if it is encrypted.
    pub fn folder_in(&self, setup: &Setup, root: &Path) -> Result<Folder> {
        let folder = Folder::new(setup.host.fs.clone(), root, self.id());
        Ok(match self.store {
            Some(store) => folder.encrypted_with(Keyring::load_for(setup, store)?),
            None => folder,
        })
    }

    /// Whether its machine has got as far as a first head, and so has joined the store.
    pub fn has_joined(&self) -> bool {
        self.head.counter > 0
    }

    pub fn is_guest(&self) -> bool {
        !self.guest_of.is_empty()
    }

    pub(super) fn computer(&self) -> ComputerId {
        self.computer.unwrap_or(ComputerId::Unconfirmed(self.head.host))
    }

    fn path(setup: &Setup) -> PathBuf {
        setup.state.join("state.json")
    }

    pub fn load(setup: &Setup) -> Result<Option<Self>> {
        let path = Self::path(setup);
        let Some(bytes) = if_present(setup.host.fs.read(&path, MAX_STATE_BYTES)).at("read", &path)? else {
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

    pub fn save(&self, setup: &Setup) -> Result<()> {
        let path = Self::path(setup);
        setup.host.fs.replace(&path, &encode_checked(self)).at("write", &path)
    }

    /// The days that are not sealed, oldest first.
    pub(super) fn open_days(&self) -> impl Iterator<Item = &OpenDay> {
        self.open.iter().chain(&self.next)
    }

    /// The place of the open or next day with this label, or where it would go.
    pub(super) fn place_of(&mut self, day: Day) -> &mut Option<OpenDay> {
        if self.open.as_ref().is_none_or(|open| open.day == day) { &mut self.open } else { &mut self.next }
    }
}

/// The label of a day that opens now, after `last`. No day is opened again, whatever the clock says.
pub(super) fn next_day(last: Option<Day>, now: Time) -> Option<Day> {
    last.map_or(Some(now.day()), |last| last.next().map(|next| next.max(now.day())))
}
