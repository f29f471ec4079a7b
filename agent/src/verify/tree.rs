//! Checks each machine's top files, indexes and logs, and then the objects that those logs name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::index::{Branch, DayIndex, LogEntry, Part};
use leaflog_format::{
    Hash, Head, Kind, LogCursor, LogId, LogPart, MachineId, NodePath, PathRef, Position, RECORD_BYTES,
};

use super::{Level, Verification};
use crate::errand;
use crate::error::Result;
use crate::folder::{Check, Folder, FolderFile, LOG_PARTS, TopFile, Visit, Visitor, walk};
use crate::objects::{Blobs, Depth};
use crate::parallel::shared_out;
use crate::problem::{Problem, Reason};
use crate::store::Published;
use crate::tree::Cell;
use crate::uncached::records_of;

pub(super) struct TreeCheck<'a> {
    now: &'a Published,
    folder: &'a Folder,
    level: Level,
    /// Whether to look for the bytes of each of the other machines' records by itself, to learn which records lack theirs.
    singles_out_records: bool,
    /// The sealed files that have passed in this check.
    passed: BTreeSet<String>,
    /// The content that each machine's records name.
    blobs: BTreeMap<MachineId, Blobs>,
    found: Verification,
    /// How many sealed days have been begun.
    days_begun: u64,
    roots: BTreeMap<MachineId, u64>,
    without_bytes: Vec<(NodePath, Cell<'static>)>,
}

/// The outcome of one check.
pub(super) struct Checked {
    pub report: Verification,
    /// How closely it has looked at objects.
    pub depth: Depth,
    /// Each machine that it has checked, with the sequence number of the root that it found.
    pub roots: BTreeMap<MachineId, u64>,
    /// The records of other machines whose bytes are not all here, if it has singled them out.
    pub without_bytes: Vec<(NodePath, Cell<'static>)>,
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
        if verified.has_passed(Check::Verify, &name, fingerprint, hash) {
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
        self.report_progress();
        self.days_begun += 1;
        let Some(index) = self.vouched(machine, self.folder.day_index(machine, part)) else {
            return Ok(false);
        };
        self.indexed_day(part, &index);
        Ok(true)
    }
}

impl<'a> TreeCheck<'a> {
    pub fn run(now: &'a Published, level: Level, depth: Depth, singles_out_records: bool) -> Result<Checked> {
        let folder = &now.shared.folder;
        let mut check = Self {
            now,
            folder,
            level,
            singles_out_records,
            passed: BTreeSet::new(),
            blobs: BTreeMap::new(),
            found: Verification::default(),
            days_begun: 0,
            roots: BTreeMap::new(),
            without_bytes: Vec::new(),
        };
        let known = &now.survey.machines;
        let mut machines: BTreeSet<_> = folder.machines()?.into_iter().chain(known.keys().copied()).collect();
        machines.retain(|machine| {
            !known
                .get(machine)
                .is_some_and(|known| known.is_given_up() || known.unsupported || known.is_shut_out)
        });
        if folder.is_guest() {
            machines.remove(&folder.me());
        }
        check.roots = machines.iter().map(|&machine| (machine, 0)).collect();
        if level == Level::Presence {
            check.gather_live_blobs()?;
        }
        for machine in machines {
            check.report_progress();
            check.machine(machine)?;
            if !now.shared.objects.is_on_demand(machine) {
                check.objects(machine, depth)?;
            }
        }
        // A check that has met every file knows better than the memory.
        if level == Level::Content {
            folder.verified().retain(Check::Verify, "", |name| check.passed.contains(name))?;
        }
        let Self { found: mut report, roots, without_bytes, .. } = check;
        report.problems.retain(|problem| !folder.is_spared(&problem.file));
        report.problems.sort();
        report.problems.dedup_by(|a, b| a.file == b.file);
        Ok(Checked { report, depth, roots, without_bytes })
    }

    fn report_progress(&self) {
        let days =
            self.now.survey.machines.values().flat_map(|known| [known.days.verified, known.days.pending]);
        let total = days.map(u64::from).sum::<u64>().max(self.days_begun + 1);
        errand::report("Reading each day's files", self.days_begun, Some(total));
    }

    fn files(&self) -> FileCheck<'a> {
        FileCheck { folder: self.folder }
    }

    /// Notes the content, if any, that a record names.
    fn gather(&mut self, path: PathRef, cell: &Cell) {
        let Some(blob) = cell.kind.blob(&cell.value) else { return };
        let machine = cell.origin.machine;
        let objects = &self.now.shared.objects;
        if objects.is_on_demand(machine) {
            return;
        }
        self.blobs.entry(machine).or_insert_with(|| Blobs::new(objects)).add(&blob);
        if self.singles_out_records
            && machine != self.folder.me()
            && objects
                .check_presence(machine, &blob)
                .is_err_and(|problem| !self.folder.is_spared(&problem.file))
        {
            self.without_bytes.push((path.to_path(), Cell { value: cell.value.to_vec().into(), ..*cell }));
        }
    }

    /// A check of presence reads no log, so it takes the records from the cache.
    fn gather_live_blobs(&mut self) -> Result<()> {
        let now = self.now;
        now.view().each_live(&mut |path, cell| {
            let machine = cell.origin.machine;
            // The objects of a large value that is queued have yet to be written.
            let may_be_queued = machine == self.folder.me() && now.written.queued.is_some();
            if self.roots.contains_key(&machine) && !may_be_queued && !cell.is_oversized() {
                self.gather(path, cell);
            }
            Ok(())
        })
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
            self.roots.insert(id, root.sequence());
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
        let name = self.folder.merged_file(branch.period, branch.machine, merged.file.hash);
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
            if !record.collected {
                self.gather(record.path.as_ref(), &record.cell);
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
        for fact in read.facts.iter() {
            self.gather(fact.payload.path, &Cell::of(&fact, (*log).into()));
        }
        match read.stopped {
            Some((part, why)) if cursor.records < records => Err(Problem::malformed(log.file(part), why)),
            _ if end.is_none_or(|end| end.records == 0 || read.batch_ends.contains(end)) => Ok(()),
            _ => Err(Problem::new(log.file(LogPart::Records), Reason::Mismatched)),
        }
    }

    /// Checks a machine's object store, and the blobs that its logs were seen to name.
    fn objects(&mut self, machine: MachineId, depth: Depth) -> Result<()> {
        let blobs = self.blobs.remove(&machine).unwrap_or_else(|| Blobs::new(&self.now.shared.objects));
        let health = blobs.examine(machine, depth)?;
        self.found.files += health.packs + health.loose_objects;
        self.found.bytes = self.found.bytes.saturating_add(health.pack_bytes);
        self.found.problems.extend(health.problems);
        Ok(())
    }
}
