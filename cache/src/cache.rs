//! The writer: turns tails into runs, merges them, and keeps the manifest and the directory in step.

use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use crate::manifest::{self, Manifest};
use crate::merge::{Merge, Source};
use crate::policy::Size;
use crate::run::{self, Cursor, Run, RunId, Writer};
use crate::snapshot::find;
use crate::{Change, Error, Merging, Snapshot, Storage, Tuning};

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
        Ok((
            Cache { storage, schema, tuning, files, durable, next_number, swept: false, unreleased_rows: 0 },
            Snapshot::of(runs),
        ))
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
    /// use. If it is that one already, no file is touched. The snapshot reads the same either way.
    pub fn checkpoint(&mut self, snapshot: &mut Snapshot, merging: Merging) -> Result<(), Error> {
        let ids_of = |snapshot: &Snapshot| snapshot.runs.iter().map(|run| run.id).collect::<Vec<_>>();
        if snapshot.tail_size.rows == 0 && self.durable == Some(ids_of(snapshot)) {
            return Ok(());
        }
        let keep = self.runs_to_keep(snapshot, snapshot.tail_size, merging);
        if snapshot.tail_size.rows > 0 || keep < snapshot.runs.len() {
            self.merge(snapshot, keep, &[])?;
        }
        let (ids, listed) = (ids_of(snapshot), self.list()?);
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

    fn runs_to_keep(&self, snapshot: &Snapshot, new: Size, merging: Merging) -> usize {
        let sizes: Vec<Size> = snapshot.runs.iter().map(|run| run.size).collect();
        let with_files = snapshot.runs.iter().take_while(|run| self.files.contains_key(&run.id)).count();
        self.tuning.runs_to_keep(&sizes, new, merging).min(with_files)
    }

    /// Replaces the tail, `changes` and all but the oldest `keep` runs by one run.
    fn merge(&mut self, snapshot: &mut Snapshot, keep: usize, changes: &[Change]) -> Result<(), Error> {
        if !self.swept {
            let listed = self.list()?;
            self.sweep(&listed);
        }
        let number = self.next_number;
        self.next_number += 1;
        let written = self.write_run(number, snapshot, keep, changes);
        let run = written.inspect_err(|_| self.remove(number))?;
        for merged in &snapshot.runs[keep..] {
            if self.files.get(&merged.id) == Some(&FileState::Unsynced) {
                self.files.remove(&merged.id);
                self.remove(merged.id.number);
            }
        }
        let mut runs = snapshot.runs[..keep].to_vec();
        if run.size.rows == 0 {
            self.remove(number);
        } else {
            self.files.insert(run.id, FileState::Unsynced);
            runs.push(Arc::new(run));
        }
        *snapshot = Snapshot::of(runs);
        Ok(())
    }

    fn write_run(
        &self,
        number: u64,
        snapshot: &Snapshot,
        keep: usize,
        changes: &[Change],
    ) -> Result<Run, Error> {
        let file = self.storage.create(&run::file_name(number));
        let file = file.map_err(|error| Error::on("its directory", error))?;
        let mut writer = Writer::new(file, self.tuning.part_rows);
        let (runs, mut merge) = (&snapshot.runs[keep..], Merge::new(false));
        for run in runs {
            // What is copied gets a new checksum, so a page that went bad after its first check would stay wrong for ever.
            run.forget_checks();
            merge.push(Source::Run(Cursor::forward(run, &[])?))?;
        }
        merge.push(Source::Memory(Box::new(snapshot.tail_rows(&[], Bound::Unbounded))))?;
        merge.push(Source::Memory(Box::new(changes.iter().copied())))?;
        while let Some(row) = merge.next()? {
            // A deletion is needed only while an older run holds its key. Each one that stays slows down a scan.
            if row.1.is_some() || find(&snapshot.runs[..keep], row.0)?.is_some() {
                writer.push(row)?;
            }
            if merge.read_bytes >= self.tuning.release_bytes {
                merge.read_bytes = 0;
                runs.iter().for_each(|run| run.release());
            }
        }
        Run::open(&*self.storage, RunId { number, checksum: writer.finish()? })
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
        for &number in listed {
            if !self.files.keys().any(|id| id.number == number) {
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
