//! The writer: turns tails into runs, merges them, and keeps the manifest and the directory in step.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};

use crate::manifest::{self, Manifest};
use crate::policy::Size;
use crate::rewrite::Rewrite;
use crate::run::{self, Run, RunId};
use crate::{Change, Error, LongMerge, Merged, Merging, Snapshot, Storage, Tuning};

/// The files behind [`Snapshot`]s. Any snapshot that came from it can be written, also an earlier one.
pub struct Cache {
    storage: Arc<dyn Storage>,
    schema: u32,
    tuning: Tuning,
    /// The runs whose files this cache has and has not removed. Any other lives on only in its mapping.
    files: BTreeMap<RunId, FileState>,
    /// The runs that opening would find; `None` when a failure has left that in doubt.
    durable: Option<Vec<RunId>>,
    next_number: u64,
    /// Whether what earlier processes left behind has been removed, and `next_number` raised above it.
    swept: bool,
    /// How many rows have been written since mapped pages were last let go.
    unreleased_rows: usize,
    puts_off_long_merges: bool,
    /// How readily the merge that was last put off would have merged.
    put_off: Option<Merging>,
    /// The long merge that is under way, if one is.
    long_merge: Weak<Rewrite>,
}

#[derive(Clone, Copy, PartialEq)]
enum FileState {
    Unsynced,
    /// Synced, and perhaps named by the manifest on disk.
    Named,
}

impl Cache {
    /// Opens the cache at its last checkpoint, and writes nothing. It is empty if there is none, or if it is
    /// of another `schema` or seen to be damaged. Fails only with [`Error::Io`].
    pub fn open(storage: Arc<dyn Storage>, schema: u32, tuning: Tuning) -> Result<(Cache, Snapshot), Error> {
        let manifest = match storage.read(manifest::NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => Manifest::decode(&bytes?),
        };
        let next_number = manifest.as_ref().map_or(1, |manifest| manifest.next_number);
        let ids = manifest.filter(|found| found.schema == schema).map(|found| found.runs).unwrap_or_default();
        let runs: Vec<_> = match ids.iter().map(|&id| Run::open(&*storage, id).map(Arc::new)).collect() {
            Err(Error::Damaged(_)) => Vec::new(),
            runs => runs?,
        };
        let files = runs.iter().map(|run| (run.id, FileState::Named)).collect();
        let durable = Some(runs.iter().map(|run| run.id).collect());
        let cache = Cache {
            storage,
            schema,
            tuning,
            files,
            durable,
            next_number,
            swept: false,
            unreleased_rows: 0,
            puts_off_long_merges: false,
            put_off: None,
            long_merge: Weak::new(),
        };
        Ok((cache, Snapshot::of(runs)))
    }

    /// Whether a checkpoint has been made in `storage`, even if [`open`](Self::open) can no longer use it.
    pub fn has_checkpoint(storage: &dyn Storage) -> Result<bool, Error> {
        match storage.read(manifest::NAME) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            read => Ok(read.map(|_| true)?),
        }
    }

    /// A snapshot with nothing in it. Its first checkpoint removes all earlier runs.
    pub fn empty(&self) -> Snapshot {
        Snapshot::of(Vec::new())
    }

    /// As [`Snapshot::apply`], but a large batch or a full tail becomes a run, and runs merge. Nothing is
    /// synced. After an error the snapshot is as it was.
    ///
    /// # Panics
    ///
    /// If the keys do not strictly ascend.
    pub fn write(
        &mut self,
        snapshot: &mut Snapshot,
        sorted_changes: &[(&[u8], Option<&[u8]>)],
    ) -> Result<(), Error> {
        assert!(sorted_changes.is_sorted_by(|a, b| a.0 < b.0), "the cache needs changes sorted by key");
        self.unreleased_rows += sorted_changes.len();
        if self.unreleased_rows >= self.tuning.release_rows {
            self.unreleased_rows = 0;
            snapshot.release();
        }
        let mut new = snapshot.tail_size;
        sorted_changes.iter().for_each(|&change| new += Size::of(change));
        if new.bytes < self.tuning.tail_bytes {
            snapshot.apply(sorted_changes);
            return Ok(());
        }
        let keep = self.runs_to_keep(snapshot, new, Merging::Lazy);
        self.merge(snapshot, keep, sorted_changes)
    }

    /// Makes this snapshot the one that [`open`](Self::open) gives, and removes the runs that it does not
    /// use. If it is that one already, only a full merge touches a file. The snapshot reads the same either way.
    pub fn checkpoint(&mut self, snapshot: &mut Snapshot, merging: Merging) -> Result<(), Error> {
        if snapshot.tail_size.rows == 0
            && self.durable == Some(snapshot.run_ids())
            && merging != Merging::Full
        {
            return Ok(());
        }
        let keep = self.runs_to_keep(snapshot, snapshot.tail_size, merging);
        if snapshot.tail_size.rows > 0 || keep < snapshot.runs.len() {
            self.merge(snapshot, keep, &[])?;
        }
        let ids = snapshot.run_ids();
        let listed = self.list()?;
        // Runs before the manifest: it must never name bytes that a power cut can take.
        for &id in &ids {
            let name = run::file_name(id.number);
            if !listed.contains(&id.number) {
                return Err(Error::damaged(&name, "has vanished"));
            }
            if self.files.get(&id) == Some(&FileState::Unsynced) {
                // A sync that failed may have dropped the bytes, and a second would not say so. Forgetting
                // the file makes the next checkpoint write the run again, from its checked mapping.
                self.files.remove(&id);
                self.storage.sync(&name).map_err(|error| Error::on(&name, error))?;
                self.files.insert(id, FileState::Named);
            }
        }
        let manifest = Manifest { schema: self.schema, next_number: self.next_number, runs: ids };
        self.durable = None;
        let replaced = self.storage.replace(manifest::NAME, &manifest.encode());
        replaced.map_err(|error| Error::on("its directory", error))?;
        self.files.retain(|id, _| manifest.runs.contains(id));
        self.durable = Some(manifest.runs);
        self.sweep(&listed);
        Ok(())
    }

    /// A mark for this moment, for [`is_all_written_since`](Self::is_all_written_since).
    pub fn mark(&self) -> u64 {
        self.next_number
    }

    /// Whether the last checkpoint has only files that were begun after the [`mark`](Self::mark) was made. A checkpoint with
    /// a [full](Merging::Full) merge leads to that, unless the merge is put off or another is under way.
    pub fn is_all_written_since(&self, mark: u64) -> bool {
        self.durable.as_ref().is_some_and(|runs| runs.iter().all(|run| run.number >= mark))
    }

    /// Sets whether writes and checkpoints leave long merges to [`begin_long_merge`](Self::begin_long_merge).
    pub fn put_off_long_merges(&mut self, puts_off: bool) {
        self.puts_off_long_merges = puts_off;
    }

    /// The merge that has been put off, if it is still due and no other is under way.
    pub fn begin_long_merge(&mut self, snapshot: &Snapshot) -> Option<LongMerge> {
        if self.long_merge.strong_count() > 0 {
            return None;
        }
        let merging = self.put_off.take()?;
        let keep = self.tuning.runs_to_keep(&snapshot.run_sizes(), Size::default(), merging);
        // Until the directory has been swept, no number is known to be free. And a run that has lost its file is written
        // again by the next checkpoint, together with all newer ones.
        if !self.swept || keep == snapshot.runs.len() || self.runs_with_files(snapshot) < snapshot.runs.len()
        {
            return None;
        }
        let rewrite = Arc::new(self.rewrite(Snapshot::of(snapshot.runs.to_vec()), keep));
        self.long_merge = Arc::downgrade(&rewrite);
        Some(LongMerge(rewrite))
    }

    /// Puts the merged run in the place of those that it was made of. If the snapshot no longer has them, the merge is
    /// thrown away. The snapshot reads the same either way, and the next checkpoint removes the replaced files.
    pub fn finish_long_merge(&mut self, snapshot: &mut Snapshot, merged: &mut Merged) -> Result<(), Error> {
        let Rewrite { number, snapshot: before, keep, .. } = &*merged.rewrite;
        let Some(run) = merged.run.take() else { return Ok(()) };
        self.long_merge = Weak::new();
        if !snapshot.run_ids().starts_with(&before.run_ids()) {
            self.remove(*number);
            return Ok(());
        }
        let run = run.inspect_err(|_| self.remove(*number))?;
        let mut runs = self.replace_runs(before, *keep, run, FileState::Named);
        runs.extend_from_slice(&snapshot.runs[before.runs.len()..]);
        snapshot.runs = runs.into();
        Ok(())
    }

    /// How many of the oldest runs stay as they are when `new` is written.
    fn runs_to_keep(&mut self, snapshot: &Snapshot, new: Size, merging: Merging) -> usize {
        let sizes = snapshot.run_sizes();
        let mut keep = self.tuning.runs_to_keep(&sizes, new, merging);
        let out_of_reach = self.runs_out_of_reach(snapshot, &sizes);
        if keep < out_of_reach {
            self.put_off = Some(merging);
            keep = out_of_reach + self.tuning.large_runs(&sizes[out_of_reach..], new, merging);
        }
        keep.min(self.runs_with_files(snapshot))
    }

    /// How many of the oldest runs are left to a long merge.
    fn runs_out_of_reach(&self, snapshot: &Snapshot, sizes: &[Size]) -> usize {
        let being_merged = self.long_merge.upgrade().map(|rewrite| rewrite.snapshot.run_ids());
        match being_merged.filter(|ids| snapshot.run_ids().starts_with(ids)) {
            Some(ids) => self.tuning.runs_beyond_a_short_merge(sizes).max(ids.len()),
            None if self.puts_off_long_merges => self.tuning.runs_beyond_a_short_merge(sizes),
            None => 0,
        }
    }

    fn runs_with_files(&self, snapshot: &Snapshot) -> usize {
        snapshot.runs.iter().take_while(|run| self.files.contains_key(&run.id)).count()
    }

    /// Replaces the tail, `changes` and all but the oldest `keep` runs by one run.
    fn merge(&mut self, snapshot: &mut Snapshot, keep: usize, changes: &[Change]) -> Result<(), Error> {
        if !self.swept {
            let listed = self.list()?;
            self.sweep(&listed);
        }
        let rewrite = self.rewrite(snapshot.clone(), keep);
        let run = rewrite.write(changes, || Ok(())).inspect_err(|_| self.remove(rewrite.number))?;
        *snapshot = Snapshot::of(self.replace_runs(snapshot, keep, run, FileState::Unsynced));
        Ok(())
    }

    fn rewrite(&mut self, snapshot: Snapshot, keep: usize) -> Rewrite {
        let number = self.next_number;
        self.next_number += 1;
        Rewrite { storage: self.storage.clone(), tuning: self.tuning, number, snapshot, keep }
    }

    /// The oldest `keep` runs of `snapshot`, and `new` in the place of the others.
    fn replace_runs(
        &mut self,
        snapshot: &Snapshot,
        keep: usize,
        new: Run,
        state: FileState,
    ) -> Vec<Arc<Run>> {
        for merged in &snapshot.runs[keep..] {
            if self.files.get(&merged.id) == Some(&FileState::Unsynced) {
                self.files.remove(&merged.id);
                self.remove(merged.id.number);
            }
        }
        let mut runs = snapshot.runs[..keep].to_vec();
        if new.size.rows == 0 {
            self.remove(new.id.number);
        } else {
            self.files.insert(new.id, state);
            runs.push(Arc::new(new));
        }
        runs
    }

    /// The numbers of the runs in the directory. New ones will be above them, so that no file that some
    /// process has mapped is ever written again.
    fn list(&mut self) -> Result<Vec<u64>, Error> {
        let names = match self.storage.list() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names?,
        };
        let numbers: Vec<u64> = names.iter().filter_map(|name| run::number_of(name)).collect();
        self.next_number = numbers.iter().fold(self.next_number, |next, number| next.max(number + 1));
        Ok(numbers)
    }

    fn sweep(&mut self, listed: &[u64]) {
        let being_written = self.long_merge.upgrade().map(|rewrite| rewrite.number);
        for &number in listed {
            if !self.files.keys().any(|id| id.number == number) && being_written != Some(number) {
                self.remove(number);
            }
        }
        self.swept = true;
    }

    /// A file that will not go (Windows keeps a mapped one) costs only space, until the next checkpoint.
    fn remove(&self, number: u64) {
        let _ = self.storage.remove(&run::file_name(number));
    }
}
