//! Opens the files of a machine's tree, and checks each against whatever names it.

use std::time::Duration;

use leaflog_format::index::{
    Branch, Bytes, DayIndex, FileId, LogEntry, MergedRef, MergedTable, Part, Root, identify,
};
use leaflog_format::{
    Day, Hash, Head, LogBytes, LogCursor, LogId, LogPart, LogRead, MAX_DATA_BYTES, MAX_JSON_BYTES,
    MAX_LOG_RECORDS, MachineFile, MachineId, Malformed, Period, Time, decode_checked, names,
};

use super::{Check, Folder, FolderFile};
use crate::error::Result;
use crate::host::Stat;
use crate::problem::{Problem, Reason};

/// A file that has been left alone for this long has stopped changing.
const SETTLED: Duration = Duration::from_secs(10);
/// It stays in the processor's cache between reading and hashing.
const HASH_READ_BYTES: u64 = 256 << 10;

/// A log's two files, in the order in which they are written: a record never comes before its payload.
pub(crate) const LOG_PARTS: [LogPart; 2] = [LogPart::Data, LogPart::Records];

/// The three files at the top of a machine's directory.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TopFile {
    Machine,
    Head,
    Root,
}

impl TopFile {
    pub const ALL: [TopFile; 3] = [TopFile::Machine, TopFile::Head, TopFile::Root];

    pub fn file(self, machine: MachineId) -> String {
        match self {
            TopFile::Machine => names::machine_file(machine),
            TopFile::Head => names::head_file(machine),
            TopFile::Root => Period::All.index_file(machine),
        }
    }
}

impl Bytes for FolderFile {
    type Error = Problem;

    fn size(&self) -> u64 {
        self.stat.len
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        FolderFile::read(self, offset, len)
    }

    fn blame(&self, why: Malformed) -> Problem {
        Problem::malformed(&self.name, why)
    }
}

impl FolderFile {
    /// The hash of its first `len` bytes.
    pub fn hash(&self, len: u64) -> Result<Hash, Problem> {
        self.hash_while(len, |_| ())
    }

    /// As [`hash`](Self::hash), and shows `inspect` those bytes in pieces that cut no record.
    pub fn hash_while(&self, len: u64, mut inspect: impl FnMut(&[u8])) -> Result<Hash, Problem> {
        let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; HASH_READ_BYTES.min(len) as usize]);
        for offset in (0..len).step_by(HASH_READ_BYTES as usize) {
            let bytes = &mut buffer[..HASH_READ_BYTES.min(len - offset) as usize];
            self.read_into(offset, bytes)?;
            hasher.update(bytes);
            inspect(bytes);
        }
        Ok(hasher.finalize().into())
    }
}

impl Folder {
    /// Each machine that has a directory.
    pub fn machines(&self) -> Result<Vec<MachineId>, Problem> {
        Ok(self.list(names::MACHINES)?.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// Whether the folder still has its `machines` directory, but no machine in it. One that cannot be looked at is not
    /// known to be empty.
    pub fn has_been_emptied(&self) -> bool {
        !self.is_present()
            && self.stat(names::MACHINES).is_ok()
            && self.machines().is_ok_and(|all| all.is_empty())
    }

    /// A machine's `machine.json`; `None` if it needs a newer Leaflog.
    pub fn machine_file(&self, machine: MachineId) -> Result<Option<MachineFile>, Problem> {
        let name = names::machine_file(machine);
        match MachineFile::decode(&self.read(&name, MAX_JSON_BYTES)?) {
            Ok(Some(file)) if file.id != machine => Err(Problem::new(name, Reason::Mismatched)),
            file => file.map_err(|why| Problem::malformed(name, why)),
        }
    }

    pub fn head(&self, machine: MachineId) -> Result<Head, Problem> {
        let name = names::head_file(machine);
        match decode_checked::<Head>(&self.read(&name, MAX_JSON_BYTES)?) {
            Ok(head) if head.id != machine => Err(Problem::new(name, Reason::Mismatched)),
            head => head.map_err(|why| Problem::malformed(name, why)),
        }
    }

    pub fn root_index(&self, machine: MachineId) -> Result<(Root, FileId), Problem> {
        Root::decode(self.open(&Period::All.index_file(machine))?, machine)
    }

    /// The year or month index that `part` names.
    pub fn branch(&self, machine: MachineId, part: &Part) -> Result<Branch, Problem> {
        Branch::decode(self.open(&part.period.index_file(machine))?, machine, part)
    }

    /// The day index that `part` names.
    pub fn day_index(&self, machine: MachineId, part: &Part) -> Result<DayIndex<FolderFile>, Problem> {
        DayIndex::open(
            self.open(&part.period.index_file(machine))?,
            machine,
            part.period.first_day(),
            part.index,
        )
    }

    pub fn merged_table(
        &self,
        machine: MachineId,
        period: Period,
        merged: &MergedRef,
    ) -> Result<MergedTable<FolderFile>, Problem> {
        MergedTable::open(self.open(&period.merged_file(machine, merged.file.hash))?, merged.file)
    }

    /// Whether both files of a sealed log are there and long enough.
    pub fn check_presence(&self, log: &LogEntry) -> Result<(), Problem> {
        LOG_PARTS.into_iter().filter(|_| log.end.records > 0).try_for_each(|part| {
            let name = log.id.file(part);
            if self.stat(&name)?.len < log.end.offset(part) {
                Err(Problem::new(name, Reason::Short))
            } else {
                Ok(())
            }
        })
    }

    /// Whether both files of a sealed log hash as its index says. Each version of a file is hashed only once.
    pub fn check_content(&self, log: &LogEntry) -> Result<(), Problem> {
        self.check_presence(log)?;
        for part in LOG_PARTS.into_iter().filter(|_| log.end.records > 0) {
            let file = self.open(&log.id.file(part))?;
            let hash = match self.verified.recall(Check::Content, &file.name) {
                Some((fingerprint, hash)) if fingerprint == file.stat.fingerprint() => hash,
                _ => file.hash(log.end.offset(part))?,
            };
            self.verified.remember(Check::Content, &file.name, file.stat.fingerprint(), hash);
            if hash != log.hash(part) {
                return Err(file.problem(Reason::Mismatched));
            }
        }
        Ok(())
    }

    /// Opens an index or a merged table, which should have this `hash`. `open` checks its trailer, and `verify` checks
    /// every page, unless this version of the file has passed before.
    pub fn open_verified<T>(
        &self,
        name: &str,
        hash: Hash,
        open: impl FnOnce(FolderFile) -> Result<T, Problem>,
        verify: impl FnOnce(&T) -> Result<(), Problem>,
    ) -> Result<T, Problem> {
        let file = self.open(name)?;
        let fingerprint = file.stat.fingerprint();
        let opened = open(file)?;
        if !self.verified.has_passed(Check::Content, name, fingerprint, hash) {
            verify(&opened)?;
            self.verified.remember(Check::Content, name, fingerprint, hash);
        }
        Ok(opened)
    }

    /// Those of this machine's sealed files that have changed, or have gone, since they were hashed.
    pub fn changed_own_files(&self) -> Result<Vec<Problem>> {
        let mut changed = Vec::new();
        for (name, fingerprint) in self.verified.all(Check::Content, &names::machine_dir(self.me))? {
            if !self.stat(&name).is_ok_and(|stat| stat.fingerprint() == fingerprint) {
                changed.push(Problem::new(name, Reason::Mismatched));
            }
        }
        Ok(changed)
    }

    /// A whole sealed log, which hashes as its index says.
    pub fn sealed_log(&self, log: &LogEntry) -> Result<LogRead, Problem> {
        if log.end.records == 0 {
            return Ok(LogRead::default());
        }
        let read = |part| {
            let file = self.open(&log.id.file(part))?;
            let bytes = file.read(0, log.end.offset(part) as usize)?;
            if Hash::of(&bytes) == log.hash(part) { Ok(bytes) } else { Err(file.problem(Reason::Mismatched)) }
        };
        let bytes = LogBytes { data: read(LogPart::Data)?, records: read(LogPart::Records)? };
        let read = LogCursor::start(&log.id).decode_batches(&bytes);
        match read.stopped {
            Some((part, _)) => Err(Problem::new(log.id.file(part), Reason::Mismatched)),
            None => Ok(read),
        }
    }

    /// The numbers of the logs, as first written, that a day's directory has a `.log` file for.
    pub fn first_logs(&self, machine: MachineId, day: Day) -> Result<Vec<u32>, Problem> {
        let names = self.list(&Period::Day(day).dir(machine))?;
        let logs = names.iter().filter_map(|name| LogId::parse(machine, day, name));
        Ok(logs
            .filter(|(log, part)| log.revision == 1 && *part == LogPart::Records)
            .map(|(log, _)| log.number)
            .collect())
    }

    /// All that a log's files hold after `from`, unchecked.
    pub fn log_tail(&self, log: &LogId, from: LogCursor) -> Result<LogBytes, Problem> {
        let limit = LogCursor { records: MAX_LOG_RECORDS, data_bytes: MAX_DATA_BYTES, crc: 0 };
        let read = |part| {
            let (file, start) = (self.open(&log.file(part))?, from.offset(part));
            file.read(start, file.stat.len.min(limit.offset(part)).saturating_sub(start) as usize)
        };
        // Records first: their payloads were written before them.
        Ok(LogBytes { records: read(LogPart::Records)?, data: read(LogPart::Data)? })
    }

    /// Decides whether waiting can mend a problem with a file of `machine` that its current root vouches for.
    pub fn judge(&self, machine: MachineId, problem: Problem, now: Time) -> Problem {
        let has_settled = |stat: Stat| {
            let changed_ns = if stat.changed_ns > 0 { stat.changed_ns } else { stat.modified_ns };
            now.since(Time(changed_ns / 1000)) >= SETTLED
        };
        let damaged = match problem.reason {
            Reason::Unreadable => false,
            _ if machine == self.me() => self.is_present(),
            // The problem is reported either way. A file that cannot be opened now is only not called damaged yet.
            Reason::Mismatched => self.open(&problem.file).is_ok_and(|file| {
                // An index that is whole in itself is another version, and the right one may yet come.
                has_settled(file.stat) && !(problem.file.ends_with("/index") && identify(file).is_ok())
            }),
            _ => false,
        };
        Problem { damaged, ..problem }
    }
}
