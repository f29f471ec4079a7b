//! Checks each machine's top files, indexes and logs, and then the objects that those logs name.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::index::{Branch, DayIndex, LogEntry, Part};
use leaflog_format::{Hash, Head, Kind, LogCursor, LogId, LogPart, MachineId, Position, RECORD_BYTES};

use super::{Level, Verification};
use crate::errand;
use crate::error::Result;
use crate::folder::{Check, Folder, FolderFile, LOG_PARTS, TopFile, Visit, Visitor, walk};
use crate::objects::Blobs;
use crate::parallel::shared_out;
use crate::problem::{Problem, Reason};
use crate::store::Published;
use crate::uncached::records_of;

pub(super) struct TreeCheck<'a> {
    now: &'a Published,
    folder: &'a Folder,
    level: Level,
    rehash: bool,
    /// The sealed files that have passed in this check.
    passed: BTreeSet<String>,
    /// The content that the logs of the machine that is being checked name.
    blobs: Blobs,
    found: Verification,
}

/// A sealed file that has passed.
struct Passed {
    name: String,
    bytes: u64,
    /// Whether it was read now, and not taken on the word of an earlier check.
    was_hashed: bool,
    /// For a log's record file, the numbers of the records that name content in the object store.
    records_with_blobs: Vec<u32>,
}

/// Checks sealed files. It can be shared between threads.
#[derive(Clone, Copy)]
struct FileCheck<'a> {
    folder: &'a Folder,
    rehash: bool,
}

impl FileCheck<'_> {
    /// Runs `check` on a file that should have this hash and length, unless this version of it has passed before.
    /// `check` returns the numbers of the file's records that name blobs.
    fn once(
        self,
        name: String,
        hash: Hash,
        bytes: u64,
        check: impl FnOnce() -> Result<Vec<u32>, Problem>,
    ) -> Result<Passed, Problem> {
        let verified = self.folder.verified();
        let fingerprint = self.folder.stat(&name)?.fingerprint();
        if !self.rehash && verified.has_passed(Check::Verify, &name, fingerprint, hash) {
            return Ok(Passed { name, bytes, was_hashed: false, records_with_blobs: Vec::new() });
        }
        let records_with_blobs = check()?;
        // A log that names blobs is read each time, since they are checked through it.
        if records_with_blobs.is_empty() {
            verified.remember(Check::Verify, &name, fingerprint, hash);
        }
        Ok(Passed { name, bytes, was_hashed: true, records_with_blobs })
    }

    fn log(self, log: &LogEntry, part: LogPart) -> Result<Passed, Problem> {
        self.once(log.id.file(part), log.hash(part), log.end.offset(part), || {
            let file = self.folder.open(&log.id.file(part))?;
            let mut numbers = 0..;
            let mut with_blobs = Vec::new();
            let hash = file.hash_while(log.end.offset(part), |bytes| {
                if part == LogPart::Records {
                    let records = bytes.as_chunks::<RECORD_BYTES>().0.iter().zip(&mut numbers);
                    with_blobs.extend(
                        records.filter(|(record, _)| Kind::names_blob(record)).map(|(_, number)| number),
                    );
                }
            })?;
            if hash == log.hash(part) { Ok(with_blobs) } else { Err(file.problem(Reason::Mismatched)) }
        })
    }
}

impl Visitor for TreeCheck<'_> {
    fn branch(&mut self, machine: MachineId, part: &Part) -> Result<Visit> {
        let Some(branch) = self.vouched(machine, self.folder.branch(machine, part)) else {
            return Ok(Visit::Gap);
        };
        self.count(part.index.bytes, true);
        self.merged_table(&branch);
        Ok(Visit::Enter(Arc::new(branch)))
    }

    fn day(&mut self, machine: MachineId, part: &Part) -> Result<bool> {
        errand::check()?;
        let Some(index) = self.vouched(machine, self.folder.day_index(machine, part)) else {
            return Ok(false);
        };
        self.indexed_day(part, &index);
        Ok(true)
    }
}

impl<'a> TreeCheck<'a> {
    pub fn run(now: &'a Published, level: Level, rehash: bool) -> Result<Verification> {
        let folder = &now.shared.folder;
        let blobs = Blobs::new(&now.shared.objects);
        let mut check = Self {
            now,
            folder,
            level,
            rehash,
            passed: BTreeSet::new(),
            blobs,
            found: Verification::default(),
        };
        let known = &now.survey.machines;
        let machines: BTreeSet<_> = folder.machines()?.into_iter().chain(known.keys().copied()).collect();
        for machine in machines {
            if !known.get(&machine).is_some_and(|known| known.is_given_up() || known.unsupported) {
                check.machine(machine)?;
                check.objects(machine)?;
            }
        }
        // A check that has met every file, or has trusted nothing, knows better than the memory.
        if level == Level::Content || rehash {
            folder.verified().retain(Check::Verify, "", |name| check.passed.contains(name))?;
        }
        check.found.problems.sort();
        check.found.problems.dedup_by(|a, b| a.file == b.file);
        Ok(check.found)
    }

    fn files(&self) -> FileCheck<'a> {
        FileCheck { folder: self.folder, rehash: self.rehash }
    }

    /// Notes a failure of a file that the machine's root vouches for.
    fn vouched<T>(&mut self, machine: MachineId, checked: Result<T, Problem>) -> Option<T> {
        let judge = |problem| self.folder.judge(machine, problem, self.now.shared.host.clock.now());
        checked.map_err(|problem| self.found.problems.push(judge(problem))).ok()
    }

    /// Notes a failure of a head, a root or an open log. Another machine's may be changing while it is checked, so it is
    /// left to the passes to judge it.
    fn announced<T>(&mut self, machine: MachineId, checked: Result<T, Problem>) -> Option<T> {
        if machine == self.folder.me() {
            return self.vouched(machine, checked);
        }
        checked.map_err(|problem| self.found.problems.push(problem)).ok()
    }

    /// Counts a file that has passed.
    fn count(&mut self, bytes: u64, was_hashed: bool) {
        self.found.files += 1;
        self.found.bytes = self.found.bytes.saturating_add(bytes);
        if was_hashed {
            self.found.hashed_bytes += bytes;
        }
    }

    /// Notes the outcome for one of the top files, which are read whole each time.
    fn top_file<T>(&mut self, machine: MachineId, top: TopFile, read: Result<T, Problem>) -> Option<T> {
        let read = self.announced(machine, read)?;
        self.count(self.folder.stat(&top.file(machine)).map_or(0, |file| file.len()), true);
        Some(read)
    }

    /// Notes the outcome for a sealed file. If it has passed, this returns the numbers of its records that name blobs.
    fn sealed_file(&mut self, machine: MachineId, checked: Result<Passed, Problem>) -> Option<Vec<u32>> {
        let passed = self.vouched(machine, checked)?;
        self.count(passed.bytes, passed.was_hashed);
        self.passed.insert(passed.name);
        Some(passed.records_with_blobs)
    }

    fn machine(&mut self, id: MachineId) -> Result<()> {
        if let Some(None) = self.top_file(id, TopFile::Machine, self.folder.machine_file(id)) {
            // It needs a newer Leaflog, which is what the status says.
            return Ok(());
        }
        let head = self.top_file(id, TopFile::Head, self.folder.head(id));
        let mut announced = if id == self.folder.me() && self.now.written.queued.is_none() {
            self.now.written.position()
        } else {
            self.now.survey.machines.get(&id).map(|known| known.announced.clone()).unwrap_or_default()
        };
        if let Some(head) = &head {
            announced.include(&head.position());
        }
        let root = match self.folder.root_index(id) {
            Err(problem) if problem.reason == Reason::Missing && announced.root == 0 => None,
            read => self.top_file(id, TopFile::Root, read),
        };
        if let Some((root, file)) = root {
            if root.sequence() < announced.root {
                self.announced::<()>(id, Err(Problem::new(TopFile::Root.file(id), Reason::Mismatched)));
            }
            announced.include(&root.position(file));
            self.merged_table(&root.years);
            walk(&root.years, self)?;
        }
        if self.level >= Level::Presence {
            self.open_logs(id, &announced, head.as_ref());
        }
        Ok(())
    }

    fn merged_table(&mut self, branch: &Branch) {
        let Some(merged) = &branch.merged else { return };
        let name = branch.period.merged_file(branch.machine, merged.file.hash);
        let checked = self.files().once(name, merged.file.hash, merged.file.bytes, || {
            self.folder.merged_table(branch.machine, branch.period, merged)?.verify()?;
            Ok(Vec::new())
        });
        self.sealed_file(branch.machine, checked);
    }

    fn indexed_day(&mut self, part: &Part, index: &DayIndex<FolderFile>) {
        let machine = index.meta.machine;
        let logs: Vec<_> = index.meta.logs.iter().filter(|log| log.end.records > 0).collect();
        let log_files = logs.iter().flat_map(|log| LOG_PARTS.map(|part| (*log, part)));
        // `None` stands for the index itself.
        let mut to_hash = vec![None];
        match self.level {
            Level::Integrity => {}
            Level::Presence => {
                for (log, part) in log_files {
                    let present = self.present(&log.id.file(part), log.end.offset(part));
                    self.vouched(machine, present);
                }
            }
            Level::Content => to_hash.extend(log_files.map(Some)),
        }
        let files = self.files();
        let outcomes = shared_out(part.records as usize, &to_hash, |file| match *file {
            Some((log, part)) => files.log(log, part),
            None => files.once(part.period.index_file(machine), part.index.hash, part.index.bytes, || {
                index.verify()?;
                Ok(Vec::new())
            }),
        });
        let passed: Vec<_> = outcomes.into_iter().map(|checked| self.sealed_file(machine, checked)).collect();
        for (log, parts) in logs.into_iter().zip(passed[1..].chunks(LOG_PARTS.len())) {
            if let [Some(_data), Some(records_with_blobs)] = parts {
                self.gather_blobs(index, log, records_with_blobs);
            }
        }
    }

    fn gather_blobs(&mut self, index: &DayIndex<FolderFile>, log: &LogEntry, numbers: &[u32]) {
        for record in records_of(self.folder, index, log, numbers) {
            let Some(record) = self.vouched(log.id.machine, record) else { break };
            if let Some(blob) = record.cell.kind.blob(&record.cell.value).filter(|_| !record.collected) {
                self.blobs.add(&blob);
            }
        }
    }

    fn present(&mut self, name: &str, bytes: u64) -> Result<(), Problem> {
        self.folder.check_min_len(name, bytes)?;
        self.count(bytes, false);
        Ok(())
    }

    fn open_logs(&mut self, machine: MachineId, announced: &Position, head: Option<&Head>) {
        for (day, number, records) in announced.logs().filter(|&(.., records)| records > 0) {
            let ends = head.filter(|head| head.day == Some(day)).map_or(&[][..], |head| &head.logs);
            let end = ends.get((number as usize).wrapping_sub(1));
            let checked = self.open_log(&LogId::first(machine, day, number), records, end);
            self.announced(machine, checked);
        }
    }

    /// Checks the first `records` of a log, and that it passes through the `end` that its head gives.
    fn open_log(&mut self, log: &LogId, records: u32, end: Option<&LogCursor>) -> Result<(), Problem> {
        let least = LogCursor { records, ..end.copied().unwrap_or_default() };
        LOG_PARTS.into_iter().try_for_each(|part| self.present(&log.file(part), least.offset(part)))?;
        if self.level < Level::Content {
            return Ok(());
        }
        let mut cursor = LogCursor::start(log);
        let read = cursor.decode_batches(&self.folder.log_tail(log, cursor)?);
        self.found.hashed_bytes += least.bytes();
        for blob in read.facts.iter().filter_map(|fact| fact.record.kind.blob(fact.payload.value)) {
            self.blobs.add(&blob);
        }
        match read.stopped {
            Some((part, why)) if cursor.records < records => Err(Problem::malformed(log.file(part), why)),
            _ if end.is_none_or(|end| end.records == 0 || read.batch_ends.contains(end)) => Ok(()),
            _ => Err(Problem::new(log.file(LogPart::Records), Reason::Mismatched)),
        }
    }

    /// Checks a machine's object store, and the blobs that its logs were seen to name.
    fn objects(&mut self, machine: MachineId) -> Result<()> {
        let blobs = std::mem::replace(&mut self.blobs, Blobs::new(&self.now.shared.objects));
        let health = blobs.examine(machine, self.level.depth(self.rehash))?;
        self.found.files += health.packs + health.loose_objects;
        self.found.bytes = self.found.bytes.saturating_add(health.pack_bytes);
        self.found.problems.extend(health.problems);
        Ok(())
    }
}
