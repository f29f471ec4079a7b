//! Checks the folder's files against what names them, from each machine's head and root down.

mod remembered;

use std::collections::BTreeSet;

use leaflog_format::index::{Branch, LogEntry, Part};
use leaflog_format::{
    Head, Kind, LogCursor, LogId, LogPart, MachineId, Period, Position, RECORD_BYTES, names,
};
use serde::{Deserialize, Serialize};

use self::remembered::{Passed, Remembered};
use crate::error::Result;
use crate::folder::Folder;
use crate::folder::LOG_PARTS;
use crate::git;
use crate::objects::{Blobs, Depth};
use crate::parallel::shared_out;
use crate::problem::{Problem, Reason};
use crate::store::{Published, Store};
use crate::uncached::{Found, records_of};

/// How often a check starts again because a root was replaced under it.
const ATTEMPTS: usize = 3;

/// How much [`Store::verify`] checks. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Level {
    /// Every head, index page and merged table matches its checksum, and the hash that its parent gives.
    Integrity,
    /// Every log that they name is there, and long enough.
    Presence,
    /// Every log has the right bytes, and so have the large values and files that records name.
    Content,
}

impl Level {
    fn depth(self, rehash: bool) -> Depth {
        match self {
            Level::Integrity => Depth::Indexes,
            Level::Presence => Depth::Presence,
            Level::Content if rehash => Depth::Rehash,
            Level::Content => Depth::Content,
        }
    }
}

/// What [`Store::verify`] found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Verification {
    /// How many files were checked.
    pub files: u64,
    /// Their length.
    pub bytes: u64,
    /// How many bytes of logs and indexes were read and hashed, and not taken on the word of an earlier check.
    pub hashed_bytes: u64,
    /// Each file that did not pass. What lies beneath an index that did not pass is not checked.
    pub problems: Vec<Problem>,
}

impl Store {
    /// Checks the folder, and has [`Store::status`] show what it finds. A file that has not changed since it
    /// last passed is not hashed again, unless `rehash`. Damage is in the report, and is not an error.
    pub fn verify(&self, level: Level, rehash: bool) -> Result<Verification> {
        let mut found = self.verify_tree_and_objects(level, rehash)?;
        if level >= Level::Presence {
            for repository in git::verify_all(self, level.depth(rehash))? {
                found.files += 2 * repository.logs;
                found.bytes = found.bytes.saturating_add(repository.bytes);
                found.problems.extend(repository.problems);
            }
        }
        Ok(found)
    }

    fn verify_tree_and_objects(&self, level: Level, rehash: bool) -> Result<Verification> {
        let mut found = Verification::default();
        for _ in 0..ATTEMPTS {
            let now = self.published();
            let folder = &now.shared.folder;
            if !folder.is_present() {
                return Err(folder.absent());
            }
            // This only tells whether a root has changed meanwhile. The check itself names what cannot be read.
            let roots = || {
                let machines = folder.machines().unwrap_or_default().into_iter();
                machines.map(|id| folder.root_index(id).ok().map(|(_, file)| file)).collect::<Vec<_>>()
            };
            let before = roots();
            found = self.with_published(|now| Check::new(now, level, rehash).run())?;
            if found.problems.is_empty() {
                return Ok(found);
            }
            // A root that this machine is publishing is whole once the engine is free.
            self.with_engine(|_| Ok(()))?;
            if roots() == before {
                break;
            }
        }
        // The object store tells the status itself.
        let of_tree = found.problems.iter().filter(|problem| !problem.file.contains("/objects/"));
        self.distrust(&of_tree.cloned().collect::<Vec<_>>()).map(|()| found)
    }
}

struct Check<'a> {
    now: &'a Published,
    folder: &'a Folder,
    level: Level,
    rehash: bool,
    remembered: Remembered,
    /// Those of the machine that is being checked.
    blobs: Blobs,
    found: Verification,
}

impl<'a> Check<'a> {
    fn new(now: &'a Published, level: Level, rehash: bool) -> Self {
        let (remembered, found) = (Remembered::load(&now.shared, rehash), Verification::default());
        Self {
            now,
            folder: &now.shared.folder,
            level,
            rehash,
            remembered,
            blobs: Blobs::new(&now.shared.objects),
            found,
        }
    }

    fn run(mut self) -> Result<Verification> {
        let known = &self.now.survey.machines;
        for machine in
            self.folder.machines()?.into_iter().chain(known.keys().copied()).collect::<BTreeSet<_>>()
        {
            if !known.get(&machine).is_some_and(|known| known.is_given_up() || known.unsupported) {
                self.machine(machine);
                self.objects(machine)?;
            }
        }
        self.remembered.save(&self.now.shared, self.level == Level::Content);
        self.found.problems.sort();
        self.found.problems.dedup_by(|a, b| a.file == b.file);
        Ok(self.found)
    }

    /// Notes a failure of a file that the machine's root vouches for.
    fn vouched<T>(&mut self, machine: MachineId, checked: Result<T, Problem>) -> Option<T> {
        let judge = |problem| self.folder.judge(machine, problem, self.now.shared.host.clock.now());
        checked.map_err(|problem| self.found.problems.push(judge(problem))).ok()
    }

    /// Notes a failure of any other file. Only its writer can know that it is damaged.
    fn announced<T>(&mut self, machine: MachineId, checked: Result<T, Problem>) -> Option<T> {
        if machine == self.folder.me() {
            return self.vouched(machine, checked);
        }
        checked.map_err(|problem| self.found.problems.push(problem)).ok()
    }

    fn passed(&mut self, bytes: u64, hashed: bool) {
        self.found.files += 1;
        self.found.bytes = self.found.bytes.saturating_add(bytes);
        self.found.hashed_bytes += if hashed { bytes } else { 0 };
    }

    /// Notes a small file that is read whole each time.
    fn whole<T>(&mut self, machine: MachineId, name: &str, read: Result<T, Problem>) -> Option<T> {
        let read = self.announced(machine, read)?;
        self.passed(self.folder.stat(name).map_or(0, |stat| stat.len), true);
        Some(read)
    }

    /// Notes the outcome for a file that the machine's root vouches for, and says whether it passed.
    fn note(&mut self, machine: MachineId, checked: Result<Passed, Problem>) -> bool {
        let Some(Passed { token, bytes, hashed }) = self.vouched(machine, checked) else { return false };
        self.passed(bytes, hashed);
        token.into_iter().for_each(|token| self.remembered.keep(token));
        true
    }

    fn machine(&mut self, id: MachineId) {
        if let Some(None) = self.whole(id, &names::machine_file(id), self.folder.machine_file(id)) {
            // It needs a newer Leaflog, which is what the status says.
            return;
        }
        let head = self.whole(id, &names::head_file(id), self.folder.head(id));
        let mut announced = match self.now.survey.machines.get(&id) {
            _ if id == self.folder.me() && self.now.written.queued.is_none() => self.now.written.position(),
            known => known.map(|known| known.announced.clone()).unwrap_or_default(),
        };
        head.iter().for_each(|head| announced.include(&head.position()));
        let name = Period::All.index_file(id);
        let root = match self.folder.root_index(id) {
            Err(problem) if problem.reason == Reason::Missing && announced.root == 0 => None,
            read => self.whole(id, &name, read),
        };
        if let Some((root, file)) = root {
            if root.sequence() < announced.root {
                self.announced::<()>(id, Err(Problem::new(name, Reason::Mismatched)));
            }
            announced.include(&root.position(file));
            self.parts(&root.years);
        }
        if self.level >= Level::Presence {
            self.open_logs(id, &announced, head.as_ref());
        }
    }

    fn parts(&mut self, branch: &Branch) {
        let (machine, folder) = (branch.machine, self.folder);
        if let Some(merged) = &branch.merged {
            let name = branch.period.merged_file(machine, merged.file.hash);
            let check = || folder.merged_table(machine, branch.period, merged)?.verify().map(|()| true);
            let checked = self.remembered.once(folder, &name, (merged.file.hash, merged.file.bytes), check);
            self.note(machine, checked);
        }
        for part in &branch.parts {
            if let Period::Day(_) = part.period {
                self.day(machine, part);
            } else if let Some(below) = self.vouched(machine, folder.branch(machine, part)) {
                self.passed(part.index.bytes, true);
                self.parts(&below);
            }
        }
    }

    fn day(&mut self, machine: MachineId, part: &Part) {
        let Some(index) = self.vouched(machine, self.folder.day_index(machine, part)) else { return };
        let logs = index.meta.logs.iter().filter(|log| log.end.records > 0);
        if self.level == Level::Presence {
            for (log, part) in logs.clone().flat_map(|log| LOG_PARTS.map(|part| (log, part))) {
                let present = self.present(&log.id.file(part), log.end.offset(part));
                self.vouched(machine, present);
            }
        }
        let logs: Vec<_> = logs.filter(|_| self.level == Level::Content).collect();
        let of_logs = logs.iter().flat_map(|log| LOG_PARTS.map(|part| Some((*log, part))));
        let files: Vec<_> = [None].into_iter().chain(of_logs).collect();
        let (folder, remembered) = (self.folder, &self.remembered);
        let checked = shared_out(part.records as usize, &files, |file| {
            let mut with_blobs = Vec::new();
            let checked = match *file {
                None => {
                    let (name, id) = (part.period.index_file(machine), part.index);
                    remembered.once(folder, &name, (id.hash, id.bytes), || index.verify().map(|()| true))
                }
                Some((log, part)) => {
                    // A log that names blobs is read each time, since they are checked through it.
                    let check =
                        || hash_log(folder, log, part, &mut with_blobs).map(|()| with_blobs.is_empty());
                    remembered.once(folder, &log.id.file(part), (log.hash(part), log.end.offset(part)), check)
                }
            };
            (checked, with_blobs)
        });
        let passed: Vec<_> = checked
            .into_iter()
            .map(|(checked, with_blobs)| self.note(machine, checked).then_some(with_blobs))
            .collect();
        for (log, parts) in logs.into_iter().zip(passed[1..].chunks(LOG_PARTS.len())) {
            let [Some(_), Some(with_blobs)] = parts else { continue };
            for found in records_of(folder, &index, log, with_blobs) {
                let Some(Found { cell, collected, .. }) = self.vouched(machine, found) else { break };
                cell.kind.blob(&cell.value).filter(|_| !collected).inspect(|blob| self.blobs.add(blob));
            }
        }
    }

    fn present(&mut self, name: &str, bytes: u64) -> Result<(), Problem> {
        if self.folder.stat(name)?.len < bytes {
            return Err(Problem::new(name, Reason::Short));
        }
        self.passed(bytes, false);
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
        self.found.hashed_bytes += LOG_PARTS.map(|part| least.offset(part)).iter().sum::<u64>();
        let blobs = read.facts.iter().filter_map(|fact| fact.record.kind.blob(fact.payload.value));
        blobs.for_each(|blob| self.blobs.add(&blob));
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

/// Hashes one file of a sealed log, and adds to `with_blobs` the number of each record in it that names a blob.
fn hash_log(
    folder: &Folder,
    log: &LogEntry,
    part: LogPart,
    with_blobs: &mut Vec<u32>,
) -> Result<(), Problem> {
    let (file, mut numbers) = (folder.open(&log.id.file(part))?, 0..);
    let hash = file.hash_while(log.end.offset(part), |bytes| {
        if part == LogPart::Records {
            let records = bytes.as_chunks::<RECORD_BYTES>().0.iter().zip(&mut numbers);
            with_blobs
                .extend(records.filter(|(record, _)| Kind::names_blob(record)).map(|(_, number)| number));
        }
    })?;
    if hash == log.hash(part) { Ok(()) } else { Err(file.problem(Reason::Mismatched)) }
}
