//! The replica: the cache, and what is known of each machine's files. It reads the folder, and never writes to it.
//!
//! It knows nothing of the [writer](crate::writer). The engine hands it this machine's own commits, and tells it how far
//! this machine's files should go. If one of those is wrong, the replica reports a [`Flaw`], and the engine has the
//! writer publish that file again.

mod awaited_bytes;
mod distrust;
mod estates;
mod known;
mod large_values;
mod machines;
mod mentions;
mod open_days;
mod reader;
mod records;
mod sealed_days;
mod strangers;
#[cfg(test)]
mod tests;
mod top_files;
mod twins;

use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_cache::{Cache, LongMerge, Merged, Merging};
use leaflog_format::{Day, LogCursor, LogId, MachineId, Position};
use serde::{Deserialize, Serialize};

pub(crate) use self::awaited_bytes::CheckedBytes;
use self::awaited_bytes::UnverifiedBytes;
use self::estates::ListsInEffect;
pub(crate) use self::known::Known;
pub use self::known::{Days, MachineState};
pub(crate) use self::large_values::{FetchedValues, WantedValue};
pub(crate) use self::machines::OwnFilesExpected;
pub(crate) use self::reader::{Flaw, Reading};
use crate::cached::days::TakenDay;
use crate::cached::keys::Space;
use crate::cached::{Cached, Edit};
use crate::error::Result;
use crate::shared::{JournalCursor, Shared};
use crate::tree::View;

pub(crate) struct Replica {
    shared: Arc<Shared>,
    cache: Cache,
    cached: Cached,
    /// Goes with `cached`, and is saved in it at each checkpoint.
    progress: ReadProgress,
    /// Whether either has changed since the last checkpoint.
    has_unsaved_changes: bool,
    /// How often this process has changed the cache, apart from its own commits.
    edits: u64,
    /// How often this process has begun with an empty cache.
    rebuilds: u64,
    /// Whether a pass has looked at every machine since the cache was opened.
    has_read_all_machines: bool,
    /// Whether logs that this machine's compaction has rewritten are being [read back](Self::begin_reading_back).
    is_reading_back: bool,
    /// What was wrong at the last check of the bytes that records name.
    unverified_bytes: BTreeMap<MachineId, UnverifiedBytes>,
    /// The positions of their own writers that successions and lists rest on. They count as announced.
    relied_on: Vec<(MachineId, Position)>,
    /// Those that were known when the other machines were last read.
    heeded: Vec<(MachineId, Position)>,
}

/// How far each machine has been read. It is saved with the cache, and lost with it.
#[derive(Clone, Serialize, Deserialize)]
struct ReadProgress {
    /// The machine whose cache this is.
    me: MachineId,
    machines: BTreeMap<MachineId, Known>,
    /// How much of the open day's journal is in the cache.
    journal: Option<(Day, JournalCursor)>,
    /// Whether [`Space::Large`] has a row for each large value.
    #[serde(default)]
    lists_large_values: bool,
    /// Whether the cache's notes are those of a machine that keeps files on demand.
    #[serde(default)]
    files_on_demand: bool,
    /// How things stood when the lists of survivors were last applied.
    #[serde(default)]
    applied_lists: ListsInEffect,
}

impl ReadProgress {
    fn new(me: MachineId) -> Self {
        Self {
            me,
            machines: BTreeMap::new(),
            journal: None,
            lists_large_values: true,
            files_on_demand: false,
            applied_lists: ListsInEffect::default(),
        }
    }

    /// Hands the cache on to the new id `me`. The old id's files are read as another machine's from now on.
    fn hand_over(&mut self, me: MachineId) {
        // What was known of them came from the state, and may never reach the folder.
        self.machines.remove(&self.me);
        self.me = me;
        self.journal = None;
    }
}

/// The replica as it was at some moment.
pub(crate) struct Savepoint {
    cached: Cached,
    progress: ReadProgress,
    edits: u64,
    is_reading_back: bool,
}

impl Replica {
    /// Opens the cache as it was last saved, or begins an empty one if that is not this machine's.
    /// `predecessor` is the id that this machine had before its present one.
    pub fn open(shared: Arc<Shared>, predecessor: Option<MachineId>) -> Result<Self> {
        let me = shared.folder.me();
        let (cache, cached) = shared.cache_dir().open(shared.settings.cache)?;
        // A cache that cannot say how far it has read is damaged, and is built again.
        let saved = cached.json::<ReadProgress>(&Space::Progress.key(&[])).ok().flatten();
        // The cache of a former id may hold writes that nothing else does.
        let is_former_id = |id| Some(id) == predecessor || shared.folder.machine_file(id).is_ok();
        let saved = saved.filter(|saved| saved.me == me || is_former_id(saved.me));
        let mut replica = Self {
            shared,
            cache,
            cached,
            progress: ReadProgress::new(me),
            has_unsaved_changes: false,
            edits: 0,
            rebuilds: 0,
            has_read_all_machines: false,
            is_reading_back: false,
            unverified_bytes: BTreeMap::new(),
            relied_on: Vec::new(),
            heeded: Vec::new(),
        };
        match saved {
            Some(mut saved) => {
                if saved.me != me {
                    saved.hand_over(me);
                }
                replica.progress = saved;
                replica.load_verified();
            }
            None => replica.empty(),
        }
        Ok(replica)
    }

    /// Forgets everything, so that it is read again.
    pub fn empty(&mut self) {
        self.cached = Cached(self.cache.empty());
        self.progress = ReadProgress::new(self.me());
        self.has_read_all_machines = false;
        self.is_reading_back = false;
        self.rebuilds += 1;
        self.unverified_bytes.clear();
        self.load_verified();
    }

    fn load_verified(&self) {
        self.shared.folder.verified().load(self.cached.0.clone(), Space::Verified as u8);
    }

    /// Goes on under the new id that `shared` has.
    pub fn hand_over(&mut self, shared: Arc<Shared>) {
        self.shared = shared;
        self.progress.hand_over(self.me());
        self.has_unsaved_changes = true;
        self.has_read_all_machines = false;
        self.is_reading_back = false;
    }

    fn me(&self) -> MachineId {
        self.shared.folder.me()
    }

    pub fn cached(&self) -> &Cached {
        &self.cached
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.cached, &self.shared.objects)
    }

    pub fn edits(&self) -> u64 {
        self.edits
    }

    pub fn rebuilds(&self) -> u64 {
        self.rebuilds
    }

    pub fn has_read_all_machines(&self) -> bool {
        self.has_read_all_machines
    }

    pub fn machines(&self) -> &BTreeMap<MachineId, Known> {
        &self.progress.machines
    }

    fn known(&mut self, machine: MachineId) -> &mut Known {
        self.progress.machines.entry(machine).or_default()
    }

    /// The cache as `change` would leave `base`. It shows only once it is passed to [`Replica::show_commits`].
    pub fn draft(&mut self, base: &Cached, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<Cached> {
        let me = self.me();
        let mut edit =
            Edit::new(&mut self.cache, base, &self.shared.objects, me, self.shared.host.clock.now());
        change(&mut edit)?;
        edit.finish()
    }

    /// Changes the cache, or after an error leaves it as it was.
    pub fn edit(&mut self, change: impl FnOnce(&mut Edit) -> Result<()>) -> Result<()> {
        self.cached = self.draft(&self.cached.clone(), change)?;
        self.has_unsaved_changes = true;
        self.edits += 1;
        Ok(())
    }

    fn set_taken_day(&mut self, machine: MachineId, day: Day, taken: &TakenDay) -> Result<()> {
        self.edit(|edit| {
            edit.set_taken_day(machine, day, taken);
            Ok(())
        })
    }

    /// Deletes the rows of the cache that have these keys.
    pub fn delete_rows(&mut self, keys: &[Vec<u8>]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.edit(|edit| {
            keys.iter().for_each(|key| edit.delete(key));
            Ok(())
        })
    }

    /// Takes a draft into use, once the commits in it are durable.
    pub fn show_commits(&mut self, draft: Cached) {
        self.cached = draft;
        self.has_unsaved_changes = true;
    }

    /// How much of this machine's journal the cache holds.
    pub fn journal_position(&self) -> Option<(Day, JournalCursor)> {
        self.progress.journal
    }

    /// Notes that the cache holds one of this machine's batches, which lies between `start` and `end` in its log, and
    /// before `journal` in the journal. If the cache lacks an earlier batch of that log, the log's place stays at the
    /// gap, so that a pass reads on from there.
    pub fn note_own_batch(&mut self, log: LogId, start: LogCursor, end: LogCursor, journal: JournalCursor) {
        self.progress.journal = Some((log.day, journal));
        let logs = self.known(log.machine).open.entry(log.day).or_default();
        let reached = logs.get(&log.number).map_or(0, |end| end.records);
        if reached >= start.records {
            logs.insert(log.number, end);
        }
    }

    pub fn savepoint(&self) -> Savepoint {
        Savepoint {
            cached: self.cached.clone(),
            progress: self.progress.clone(),
            edits: self.edits,
            is_reading_back: self.is_reading_back,
        }
    }

    /// Makes all that has been read since `before` durable, or else undoes it. So what a reader of the store has seen
    /// survives a crash, and reads never go backwards.
    pub fn keep_or_undo(&mut self, before: Savepoint, reading: &Reading, outcome: Result<()>) -> Result<()> {
        // While more is to come at once, merging the cache's files now would be wasted.
        let merging = if reading.is_over_budget() { Merging::Lazy } else { Merging::Eager };
        let kept =
            outcome.and_then(|()| if self.edits == before.edits { Ok(()) } else { self.save(merging) });
        if kept.is_err() {
            self.cached = before.cached;
            self.progress = before.progress;
            self.is_reading_back = before.is_reading_back;
        }
        kept
    }

    /// Has the next checkpoint save the cache, even if nothing else changes until then.
    pub fn mark_unsaved(&mut self) {
        self.has_unsaved_changes = true;
    }

    /// Makes the cache durable, together with how far it has read and which files have been verified.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.save(Merging::Eager)
    }

    /// Writes the whole cache anew, or leaves that to a long merge. Returns a mark for [`Replica::is_rewritten_since`].
    pub fn begin_rewriting_cache(&mut self) -> Result<u64> {
        let mark = self.cache.mark();
        self.has_unsaved_changes = true;
        self.save(Merging::Full).map(|()| mark)
    }

    pub fn is_rewritten_since(&self, mark: u64) -> bool {
        self.cache.is_all_written_since(mark)
    }

    /// Sets whether long merges of the cache's files are left to [`begin_long_merge`](Self::begin_long_merge).
    pub fn put_off_long_merges(&mut self, puts_off: bool) {
        self.cache.put_off_long_merges(puts_off);
    }

    pub fn begin_long_merge(&mut self) -> Option<LongMerge> {
        self.cache.begin_long_merge(&self.cached.0)
    }

    /// Takes the merged file into use, and removes those that it replaces.
    pub fn finish_long_merge(&mut self, merged: &mut Merged) -> Result<()> {
        self.cache.finish_long_merge(&mut self.cached.0, merged)?;
        self.has_unsaved_changes = true;
        self.save(Merging::Lazy)
    }

    fn save(&mut self, merging: Merging) -> Result<()> {
        let verified = self.shared.folder.verified();
        let newly_verified = verified.unsaved();
        if !self.has_unsaved_changes && newly_verified.is_empty() {
            return Ok(());
        }
        let progress = serde_json::to_vec(&self.progress).expect("plain data is always JSON");
        let mut rows = BTreeMap::from([(Space::Progress.key(&[]), Some(&progress[..]))]);
        for (name, row) in &newly_verified {
            rows.insert(Space::Verified.key(&[name.as_bytes()]), row.as_deref());
        }
        let mut cached = self.cached.clone();
        cached.0.apply(&rows.iter().map(|(key, row)| (&key[..], *row)).collect::<Vec<_>>());
        self.cache.checkpoint(&mut cached.0, merging)?;
        verified.saved_in(cached.0.clone(), Space::Verified as u8, &newly_verified);
        self.cached = cached;
        self.has_unsaved_changes = false;
        Ok(())
    }
}
