//! How far each machine has been read. It is saved with the cache, and lost with it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use leaflog_format::index::{FileId, LogEntry, Root};
use leaflog_format::{
    Day, Hash, Head, LogCursor, LogPart, MachineFile, MachineId, NodePath, Position, Time, Version,
};
use serde::{Deserialize, Serialize};

use super::journal::JournalCursor;
use crate::batch::{Batch, Op};
use crate::cached::awareness::Peer;
use crate::cached::keys::Space;
use crate::cached::{Cached, bad_row};
use crate::error::Result;
use crate::json::Doc;
use crate::problem::Problem;
use crate::store::{Days, MachineState};
use crate::tree::{Shown, View};

/// Nothing is held back for a peer for longer than this.
const PATIENCE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Progress {
    /// The machine whose cache this is.
    pub me: MachineId,
    pub machines: BTreeMap<MachineId, Known>,
    /// How much of the open day's journal is in the cache.
    pub journal: Option<(Day, JournalCursor)>,
    /// Whether [`Space::Large`] has a row for each large value.
    #[serde(default)]
    pub lists_large_values: bool,
}

impl Progress {
    pub fn new(me: MachineId) -> Self {
        Self { me, machines: BTreeMap::new(), journal: None, lists_large_values: true }
    }

    /// The ids that twins have left.
    pub fn twins(&self) -> impl Iterator<Item = MachineId> {
        let retired = self.machines.iter().filter_map(|(&id, known)| Some((id, known.retired.as_ref()?)));
        retired.filter(|(_, how)| how.twin).map(|(id, _)| id)
    }

    /// The same, for a machine that has taken a new id. Its old files are now read as another's.
    pub fn for_successor(mut self, me: MachineId) -> Self {
        // What was known of them came from the state, and may never reach the folder.
        self.machines.remove(&self.me);
        Self { me, journal: None, ..self }
    }
}

/// What is known of one machine.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    /// The prints of `machine.json`, the head and the root when each was last read.
    pub(super) prints: [Option<u64>; 3],
    pub unsupported: bool,
    /// Another machine's `machine.json`, unless it needs a newer reader.
    #[serde(default)]
    pub(super) machine_file: Option<MachineFile>,
    /// The newest head and root that have been seen.
    pub head: Option<Head>,
    pub root: Option<KnownRoot>,
    /// The root beneath which all is verified.
    pub(super) walked: Option<Hash>,
    /// How far each log of a day that is not verified as sealed has been read.
    pub open: BTreeMap<Day, BTreeMap<u32, LogCursor>>,
    /// The records that are verified.
    pub verified: Position,
    /// Those of them whose bytes outside the logs are verified too.
    pub receipt: Position,
    pub complete_up_to: Option<Time>,
    /// The latest that its clock has been seen to read.
    pub latest_time: Time,
    /// Whether two histories of it have been seen.
    pub forked: bool,
    /// How many notes on its rewritten days have been heeded since a record was last taken.
    pub(super) heeded_notes: usize,
    /// All that it or anyone else has announced of it.
    #[serde(skip)]
    pub announced: Position,
    #[serde(skip)]
    pub problems: Vec<Problem>,
    /// The versions of its batches that the last pass left waiting for a large value.
    #[serde(skip)]
    pub(super) waiting: BTreeSet<Version>,
    #[serde(skip)]
    pub pending_days: BTreeSet<Day>,
    #[serde(skip)]
    pub days: Days,
    /// Whether the last pass took in all its announced records, and whether it verified all that they name.
    #[serde(skip)]
    pub(super) has_records: bool,
    #[serde(skip)]
    pub(super) has_bytes: bool,
    #[serde(skip)]
    pub retired: Option<Retirement>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownRoot {
    pub file: FileId,
    pub position: Position,
    pub horizon: Time,
    pub evidence: BTreeMap<MachineId, Position>,
    pub days: u32,
}

impl KnownRoot {
    pub(super) fn of(root: &Root, file: FileId) -> Self {
        let (position, days) = (root.position(file), root.years.as_part(file).days);
        Self { file, position, horizon: root.horizon, evidence: root.evidence.clone(), days }
    }
}

impl Known {
    /// Keeps a head unless a newer one has been seen.
    pub(super) fn offer_head(&mut self, head: Head) {
        self.latest_time = self.latest_time.max(head.time);
        self.forked |= self.head.as_ref().is_some_and(|old| old.counter == head.counter && *old != head);
        self.head = self.head.take().filter(|old| old.counter > head.counter).or(Some(head));
    }

    /// Keeps a root unless a newer one has been seen.
    pub(super) fn offer_root(&mut self, root: KnownRoot) {
        let sequence = root.position.root;
        self.forked |=
            self.root.as_ref().is_some_and(|old| old.position.root == sequence && old.file != root.file);
        self.root = self.root.take().filter(|old| old.position.root > sequence).or(Some(root));
    }

    /// Whether what has been read of an open day may be the start of logs that ended at `first_end`.
    pub(super) fn has_read_a_start_of(&self, day: Day, first_end: impl Fn(u32) -> Option<LogCursor>) -> bool {
        let fits = |(&number, read): (&u32, &LogCursor)| {
            first_end(number).is_some_and(|end| read.records < end.records || *read == end)
        };
        self.open.get(&day).into_iter().flatten().all(fits)
    }

    /// For each log of a day, where the bytes that were read of it end, open or as first sealed.
    pub(super) fn ends_read(&self, day: Day, taken: &TakenDay) -> Vec<(u32, LogCursor)> {
        let open = self.open.get(&day).into_iter().flatten().map(|(&number, &end)| (number, end));
        open.chain(taken.logs.iter().map(|(&number, log)| (number, log.first_end))).collect()
    }

    /// Whether its `machine.json` has come, and names a format that this code reads.
    pub(super) fn is_readable(&self) -> bool {
        self.prints[0].is_some() && !self.unsupported
    }

    /// How far its files go by its own word.
    pub fn own_claim(&self) -> Position {
        let mut claim = self.seen();
        self.head.iter().for_each(|head| claim.include(&head.position()));
        claim
    }

    pub fn as_peer(&self, id: MachineId) -> Peer<'_> {
        Peer { id, latest_time: self.latest_time, waiting: &self.waiting }
    }

    /// Whether its batches show without those of their large values that never came.
    pub fn passes_over_lost_values(&self) -> bool {
        self.is_given_up() && self.retired.as_ref().is_some_and(|retired| !retired.twin)
    }

    /// Whether a user has given it up, and with it whatever only it says that others have written.
    /// That is the way out if its receipts are wrong.
    pub fn is_disbelieved(&self) -> bool {
        self.retired
            .as_ref()
            .is_some_and(|how| how.accept_loss && !how.twin && how.at.covers(&self.own_claim()))
    }

    /// What it says that other machines have written, as far as that is believed.
    pub fn mentions(&self) -> impl Iterator<Item = (MachineId, &Position)> {
        let is_believed = !self.is_disbelieved();
        self.all_mentions().filter(move |_| is_believed)
    }

    /// The positions in its head and its root.
    pub(super) fn all_mentions(&self) -> impl Iterator<Item = (MachineId, &Position)> {
        let (receipts, evidence) = (
            self.head.iter().flat_map(|head| &head.verified),
            self.root.iter().flat_map(|root| &root.evidence),
        );
        receipts.chain(evidence).map(|(&machine, position)| (machine, position))
    }

    pub fn name(&self, id: MachineId) -> String {
        self.head.as_ref().map_or_else(|| id.to_string(), |head| head.name.clone())
    }

    /// What it has said that it holds of another machine.
    pub fn receipt_for(&self, machine: MachineId) -> Position {
        self.head.as_ref().and_then(|head| head.verified.get(&machine)).cloned().unwrap_or_default()
    }

    /// The id that its home had before this one.
    pub fn predecessor(&self) -> Option<MachineId> {
        self.machine_file.as_ref()?.predecessor
    }

    pub fn has_written_since_retiring(&self) -> bool {
        self.retired.as_ref().is_some_and(|retired| !retired.twin && !retired.at.covers(&self.announced))
    }

    /// Whether its missing files no longer count.
    pub fn is_given_up(&self) -> bool {
        self.retired.as_ref().is_some_and(|retired| retired.accept_loss) && !self.has_written_since_retiring()
    }

    pub fn state(&self) -> MachineState {
        match () {
            () if self.is_given_up() => MachineState::Complete,
            () if self.unsupported => MachineState::Unsupported,
            () if self.problems.iter().any(|problem| problem.damaged) => MachineState::Damaged,
            () if self.has_records && self.has_bytes && self.problems.is_empty() => MachineState::Complete,
            () => MachineState::Pending,
        }
    }

    /// All that has been read of it, even from a root that is only partly verified.
    pub fn seen(&self) -> Position {
        let mut seen = self.verified.clone();
        self.root.iter().for_each(|root| seen.include(&root.position));
        seen
    }
}

/// The record, in the reserved tree, that retires a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Retirement {
    /// What had been announced of it by then.
    pub at: Position,
    pub accept_loss: bool,
    /// Whether two computers wrote under this id. Each takes a new one, and carries its writes over.
    pub twin: bool,
}

impl Retirement {
    fn path(machine: MachineId) -> NodePath {
        NodePath::reserved().child("retired").child(&machine.to_string())
    }

    pub fn batch(&self, machine: MachineId) -> Batch {
        // In an array, so that it is one value and does not merge field by field.
        let value = Doc::Value(serde_json::to_string(&[self]).expect("plain data is always JSON"));
        Batch { ops: vec![Op::Put(Self::path(machine).into(), value)], ..Batch::default() }
    }

    pub fn of(view: &View, machine: MachineId) -> Result<Option<Self>> {
        let Shown::Leaf(cell) = view.read(Self::path(machine).as_ref())?.1 else { return Ok(None) };
        // Only a large one can fail to be read. Until it can be, the machine is awaited, which is safe.
        Ok(view.parse::<[Self; 1]>(&cell).ok().flatten().map(|[retirement]| retirement))
    }
}

/// What the last pass found.
#[derive(Default)]
pub(crate) struct Survey {
    pub machines: BTreeMap<MachineId, Known>,
    /// Whether the folder was there, and every machine has been looked at.
    pub surveyed: bool,
    pub complete: bool,
    /// This machine's name, and its computer if that is known.
    pub name: String,
    pub host: Option<Hash>,
    pub warnings: Vec<String>,
    /// Directories of the folder in which news is expected.
    pub watched: BTreeSet<String>,
    /// The length of this machine's files that wait only to be deleted.
    pub obsolete_bytes: u64,
    /// The ids that this machine had before its present one, oldest first.
    pub former_ids: Vec<MachineId>,
    /// What another machine must hold of this one's former ids in order to hold its writes.
    pub inherited: Vec<(MachineId, Position)>,
    /// How often this process has rebuilt the cache.
    pub rebuilds: u64,
}

impl Survey {
    /// All that has been read of each machine but `me`.
    pub(super) fn evidence(&self, me: MachineId) -> BTreeMap<MachineId, Position> {
        let seen = self.machines.iter().filter(|(id, _)| **id != me).map(|(&id, known)| (id, known.seen()));
        seen.filter(|(_, seen)| *seen != Position::default()).collect()
    }

    /// What a checkpoint would save of it.
    pub(super) fn saved_form(&self) -> impl Iterator<Item = (MachineId, Known)> {
        self.machines.iter().map(|(&id, known)| {
            let (announced, problems, pending_days, days, has_records, has_bytes, retired) =
                Default::default();
            (
                id,
                Known {
                    announced,
                    problems,
                    waiting: BTreeSet::new(),
                    pending_days,
                    days,
                    has_records,
                    has_bytes,
                    retired,
                    ..known.clone()
                },
            )
        })
    }

    /// Whether the cache holds every announced record of a machine.
    pub fn has_all_of(&self, machine: MachineId) -> bool {
        self.machines.get(&machine).is_some_and(|known| known.has_records)
    }

    /// Whether another machine has yet to acknowledge something that `writer` published `age` ago.
    pub fn is_awaited(&self, writer: MachineId, position: &Position, age: Duration) -> bool {
        let lacks_it = |(&id, known): (&MachineId, &Known)| {
            id != writer
                && (known.retired.is_none() || known.has_written_since_retiring())
                && !known.receipt_for(writer).covers(position)
        };
        // Before the first pass it is not known who the others are.
        age < PATIENCE && (!self.surveyed || self.machines.iter().any(lacks_it))
    }
}

/// What has been taken from a sealed day.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenDay {
    /// The index all of whose files are verified.
    pub index: Option<FileId>,
    /// The hash of the day's first index.
    pub first_hash: Hash,
    /// The revision whose list of containers is in the cache.
    pub births: u32,
    /// Whether any revision has ever been taken whole, so that the copies in it are in the cache.
    pub in_effect: bool,
    /// Whether two histories of it have been seen.
    pub forked: bool,
    /// The logs from which records of two histories may have been taken.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub doubted: BTreeSet<u32>,
    pub logs: BTreeMap<u32, TakenLog>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct TakenLog {
    pub revision: u32,
    pub end: LogCursor,
    /// Where its first revision ended.
    pub first_end: LogCursor,
    /// How many of its records are marked as collected.
    pub marks: usize,
}

impl TakenLog {
    pub fn of(log: &LogEntry) -> Self {
        Self { revision: log.id.revision, end: log.end, first_end: log.first_end, marks: log.collected.len() }
    }
}

/// The length of a log's two files.
pub(crate) fn log_bytes(end: &LogCursor) -> u64 {
    end.offset(LogPart::Records) + end.offset(LogPart::Data)
}

impl Cached {
    pub fn taken_day(&self, machine: MachineId, day: Day) -> Result<TakenDay> {
        Ok(self.json(&Space::Day.of_day(machine, day))?.unwrap_or_default())
    }

    /// Each sealed day of a machine that anything has been taken from.
    pub fn days_of(&self, machine: MachineId) -> impl Iterator<Item = Result<(Day, TakenDay)>> {
        self.scan(&Space::Day.key(&[&machine.0])).map(|row| {
            let (key, taken) = row?;
            let day = Day::new(key.last_chunk().copied().map_or(u32::MAX, u32::from_be_bytes));
            Ok((day.map_err(bad_row)?, serde_json::from_slice(taken).map_err(bad_row)?))
        })
    }
}
