//! Opens the files of a machine's tree, and checks each against whatever names it.

use leaflog_format::index::{
    Branch, Bytes, DayIndex, DayMeta, FileId, LogEntry, MergedRef, MergedTable, Part, Root, identify,
};
use leaflog_format::{
    Day, Hash, Head, LogBytes, LogCursor, LogId, LogPart, LogRead, MAX_DATA_BYTES, MAX_JSON_BYTES,
    MAX_LOG_RECORDS, MachineFile, MachineId, Malformed, Period, decode_checked, names,
};

use super::{Check, Folder, FolderFile};
use crate::error::Result;
use crate::problem::{Problem, Reason};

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
        self.len()
    }

    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        FolderFile::read(self, offset, len)
    }

    fn blame(&self, why: Malformed) -> Problem {
        Problem::malformed(&self.name, why)
    }
}

impl Folder {
    /// Each machine that has a directory. In an encrypted store, those are left out that are no members, and those that
    /// have been approved but have not run since.
    pub fn machines(&self) -> Result<Vec<MachineId>, Problem> {
        let mut machines = self.machine_dirs()?;
        if let Some(keys) = self.keyring.as_ref().map(|keyring| keyring.keys()) {
            let has_run =
                |machine| keys.has_key_file_of(machine) || self.stat(&names::machine_file(machine)).is_ok();
            machines.retain(|&machine| {
                keys.machines().contains_key(&machine) && !keys.is_shut_out(machine) && has_run(machine)
            });
        }
        Ok(machines)
    }

    /// Each directory that is named like a machine's, whoever has made it.
    pub fn machine_dirs(&self) -> Result<Vec<MachineId>, Problem> {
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
        self.index_of_day(machine, part.period.first_day(), part.index)
    }

    /// The index of a day, which must be this very `file`.
    pub fn index_of_day(
        &self,
        machine: MachineId,
        day: Day,
        file: FileId,
    ) -> Result<DayIndex<FolderFile>, Problem> {
        DayIndex::open(self.open(&Period::Day(day).index_file(machine))?, machine, day, file)
    }

    /// What the index of a day says of itself, and the hash of that day's first index, whichever revision is there.
    pub fn any_day_index(&self, machine: MachineId, day: Day) -> Result<(DayMeta, Hash), Problem> {
        let name = Period::Day(day).index_file(machine);
        let index = DayIndex::open(self.open(&name)?, machine, day, identify(self.open(&name)?)?)?;
        let first_hash = index.first_hash();
        Ok((index.meta, first_hash))
    }

    pub fn merged_table(
        &self,
        machine: MachineId,
        period: Period,
        merged: &MergedRef,
    ) -> Result<MergedTable<FolderFile>, Problem> {
        MergedTable::open(self.open(&self.merged_file(period, machine, merged.file.hash))?, merged.file)
    }

    /// Whether both files of a sealed log are there and long enough.
    pub fn check_presence(&self, log: &LogEntry) -> Result<(), Problem> {
        let mut parts = LOG_PARTS.into_iter().filter(|_| log.end.records > 0);
        parts.try_for_each(|part| self.check_min_len(&log.id.file(part), log.end.offset(part)))
    }

    /// Whether both files of a sealed log hash as its index says. Each version of a file is hashed only once.
    pub fn check_content(&self, log: &LogEntry) -> Result<(), Problem> {
        self.check_presence(log)?;
        for part in LOG_PARTS.into_iter().filter(|_| log.end.records > 0) {
            let file = self.open(&log.id.file(part))?;
            let hash = match self.verified().recall(Check::Content, &file.name) {
                Some((fingerprint, hash)) if fingerprint == file.version.fingerprint() => hash,
                _ => file.hash(log.end.offset(part))?,
            };
            self.verified().remember(Check::Content, &file.name, file.version.fingerprint(), hash);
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
        let fingerprint = file.version.fingerprint();
        let opened = open(file)?;
        if !self.verified().has_passed(Check::Content, name, fingerprint, hash) {
            verify(&opened)?;
            self.verified().remember(Check::Content, name, fingerprint, hash);
        }
        Ok(opened)
    }

    /// Those of this machine's sealed files that have changed, or have gone, since they were hashed.
    /// Eviction changes how a file looks, but is no reason to download it.
    pub fn changed_own_files(&self) -> Result<Vec<String>> {
        let mut changed = Vec::new();
        for (name, fingerprint) in self.verified().all(Check::Content, &names::machine_dir(self.me))? {
            if !self.stat(&name).is_ok_and(|stat| stat.fingerprint() == fingerprint)
                && !self.is_dataless(&name)
            {
                changed.push(name);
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

    /// The whole batches of an open log, and the log as an index would list it if it ended there.
    pub fn open_log_so_far(&self, id: LogId) -> Result<(LogEntry, LogRead), Problem> {
        Ok(whole_batches(id, &self.log_tail(&id, LogCursor::start(&id))?))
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

    /// Whether an open log holds whole batches up to `end`.
    pub fn log_passes_through(&self, log: &LogId, end: LogCursor) -> bool {
        let mut cursor = LogCursor::start(log);
        self.log_tail(log, cursor).is_ok_and(|bytes| cursor.decode_batches(&bytes).batch_ends.contains(&end))
    }

    /// All that a log's files hold after `from`, unchecked.
    pub fn log_tail(&self, log: &LogId, from: LogCursor) -> Result<LogBytes, Problem> {
        let limit = LogCursor { records: MAX_LOG_RECORDS, data_bytes: MAX_DATA_BYTES, crc: 0 };
        let read = |part| {
            let file = self.open(&log.file(part))?;
            let start = from.offset(part);
            file.read_sound_part(start, file.len().min(limit.offset(part)).saturating_sub(start) as usize)
        };
        // Records first: their payloads were written before them.
        Ok(LogBytes { records: read(LogPart::Records)?, data: read(LogPart::Data)? })
    }
}

/// The whole batches in the bytes of a log, and the log as an index would list it if it ended there.
pub(crate) fn whole_batches(id: LogId, bytes: &LogBytes) -> (LogEntry, LogRead) {
    let mut end = LogCursor::start(&id);
    let read = end.decode_batches(bytes);
    let [records_hash, data_hash] = [LogPart::Records, LogPart::Data]
        .map(|part| Hash::of(&bytes.part(part)[..end.offset(part) as usize]));
    let (copied_into, collected) = Default::default();
    (LogEntry { id, end, first_end: end, records_hash, data_hash, copied_into, collected }, read)
}
