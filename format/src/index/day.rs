//! Reading a day index: the account of a sealed day's logs, and the tables that find records in them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use super::day_writer::{NARROW_ROW_BYTES, WIDE_ROW_BYTES};
use super::paged::{Bytes, Magic, Paged};
use super::{FileId, Filter};
use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::{
    BlockPlace, Creator, Day, Hash, LogCursor, LogId, LogPart, MAX_LOG_NUMBER, MachineId, Record, Time,
    Version,
};

/// The magic number of a day whose records are all of format 1, and that of any other. A reader that knows only the first
/// would find none of a bundle's members, so it must not use such a day at all.
pub(super) const MAGICS: [Magic; 2] = [b"LEAFLGD1", b"LEAFLGD2"];

pub(super) const BY_ID: usize = 0;
pub(super) const BLOCKS: usize = 1;
pub(super) const BY_PARENT: usize = 2;
pub(super) const BY_TARGET: usize = 3;
pub(super) const CONTAINERS: usize = 4;
pub(super) const TOMBSTONES: usize = 5;
pub(super) const BLOOM: usize = 6;
pub(super) const TABLES: usize = 7;

/// One log, as the file table lists it. With no records it has no files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// Which log, in which revision.
    pub id: LogId,
    /// Where it ends.
    pub end: LogCursor,
    /// Where its first revision ended. A reader that had read it further has read another history.
    pub first_end: LogCursor,
    /// The hash of the `.log` file.
    pub records_hash: Hash,
    /// The hash of the `.data` file.
    pub data_hash: Hash,
    /// Later days that hold records which earlier revisions had. It takes effect only after they have.
    pub copied_into: Vec<Day>,
    /// The payload hashes, sorted, of its garbage records whose content has left the object store.
    pub collected: Vec<Hash>,
}

impl LogEntry {
    /// The hash of one of its files.
    pub fn hash(&self, part: LogPart) -> Hash {
        if part == LogPart::Records { self.records_hash } else { self.data_hash }
    }

    /// Whether this record's content has left the object store.
    pub fn is_collected(&self, record: &Record) -> bool {
        self.collected.binary_search(&record.hash).is_ok()
    }
}

/// What a day index says besides its tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DayMeta {
    /// Its writer.
    pub machine: MachineId,
    /// Its day.
    pub day: Day,
    /// 1 when sealed, and one more for each rewrite.
    pub revision: u32,
    /// The hash of revision 1; zero in revision 1 itself.
    pub first_hash: Hash,
    /// The writer's clock when it sealed the day.
    pub sealed_at: Time,
    /// Whether the by-ID table holds whole records.
    pub wide: bool,
    /// The file table, by number.
    pub logs: Vec<LogEntry>,
}

impl DayMeta {
    /// The end of the index's trailer.
    pub fn encode(&self) -> Vec<u8> {
        let mut to = self.machine.0.to_vec();
        to.put_u32(self.day.number());
        to.put_u32(self.revision);
        to.put(&self.first_hash.0);
        to.put_u64(self.sealed_at.0);
        to.push(self.wide.into());
        to.put_list(&self.logs, |to, log| {
            to.put_u32(log.id.number);
            to.put_u32(log.id.revision);
            log.end.write(to);
            log.first_end.write(to);
            to.put(&log.records_hash.0);
            to.put(&log.data_hash.0);
            to.put_list(&log.copied_into, |to, day| to.put_u32(day.number()));
            to.put_list(&log.collected, |to, hash| to.put(&hash.0));
        });
        to
    }

    /// Reads what [`DayMeta::encode`] wrote for this machine and day.
    pub fn read(from: &mut Reader, machine: MachineId, day: Day) -> Result<Self, Malformed> {
        ensure(from.array()? == machine.0 && Day::read(from)? == day, "it belongs in another directory")?;
        let (revision, first_hash) = (from.u32()?, Hash(from.array()?));
        let (sealed_at, wide) = (Time(from.u64()?), from.u8()? != 0);
        let logs = from.list(|from| {
            let log = LogEntry {
                id: LogId { machine, day, number: from.u32()?, revision: from.u32()? },
                end: LogCursor::read(from)?,
                first_end: LogCursor::read(from)?,
                records_hash: Hash(from.array()?),
                data_hash: Hash(from.array()?),
                copied_into: from.list(Day::read)?,
                collected: from.list(|from| from.array().map(Hash))?,
            };
            ensure(
                (1..=MAX_LOG_NUMBER).contains(&log.id.number) && log.id.revision > 0,
                "a log has no name",
            )?;
            ensure(log.copied_into.iter().all(|&later| later > day), "records were copied backwards")?;
            ensure(log.collected.is_sorted(), "marks are out of order").map(|()| log)
        })?;
        ensure(logs.is_sorted_by(|a, b| a.id.number < b.id.number), "its logs are out of order")?;
        Ok(Self { machine, day, revision, first_hash, sealed_at, wide, logs })
    }

    /// The hash of revision 1 of this day, given the file that this revision is.
    pub fn first_hash(&self, file: FileId) -> Hash {
        if self.revision > 1 { self.first_hash } else { file.hash }
    }

    /// The log with this number.
    pub fn log(&self, number: u32) -> Option<&LogEntry> {
        self.logs.binary_search_by_key(&number, |log| log.id.number).ok().map(|at| &self.logs[at])
    }
}

/// A record's place in its day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The log's number.
    pub log: u32,
    /// The record's number in it, from 0.
    pub record: u32,
}

/// A row of the by-ID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hit {
    /// The narrow form: the record's version, and where it is.
    Narrow(Version, Place),
    /// The wide form: the record itself, and where its payload is.
    Wide {
        /// The record.
        record: Record,
        /// Its log's number.
        log: u32,
        /// The offset of a block in that log's data file.
        block: u32,
        /// The payload's offset in the block, once decompressed.
        offset: u32,
    },
}

impl Hit {
    /// The record's version.
    pub fn version(&self) -> Version {
        match self {
            Hit::Narrow(version, _) => *version,
            Hit::Wide { record, .. } => record.version,
        }
    }

    /// Its log's number.
    pub fn log(&self) -> u32 {
        match self {
            Hit::Narrow(_, place) => place.log,
            Hit::Wide { log, .. } => *log,
        }
    }

    fn narrow(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Hit::Narrow(Version(from.u64()?), Place { log: from.u32()?, record: from.u32()? }))
    }

    fn wide(from: &mut Reader) -> Result<Self, Malformed> {
        let (record, _) = Record::decode(from.take(60)?)?;
        Ok(Hit::Wide { record, log: from.u32()?, block: from.u32()?, offset: from.u32()? })
    }
}

/// An open day index. Each page is checked when it is read.
pub struct DayIndex<B> {
    /// The file table and the rest of the trailer.
    pub meta: DayMeta,
    /// Whether it is of format 2, and so may list bundles.
    pub may_have_bundles: bool,
    pub(super) file: Paged<B>,
    /// For each log, how many records the logs before it have.
    firsts: Vec<u64>,
    filter: LazyFilter,
}

impl<B: Bytes> DayIndex<B> {
    /// Opens the index of this machine and day, which must be the file `expected`.
    pub fn open(bytes: B, machine: MachineId, day: Day, expected: FileId) -> Result<Self, B::Error> {
        let (file, meta) =
            Paged::open(bytes, Some(expected), (&MAGICS, TABLES), |from| DayMeta::read(from, machine, day))?;
        let first =
            |sum: &mut u64, log: &LogEntry| Some(std::mem::replace(sum, *sum + u64::from(log.end.records)));
        Ok(Self {
            firsts: meta.logs.iter().scan(0, first).collect(),
            meta,
            may_have_bundles: file.page(0)?.starts_with(MAGICS[1]),
            file,
            filter: LazyFilter::default(),
        })
    }

    /// The hash of revision 1 of this day, which tells two histories of one day apart.
    pub fn first_hash(&self) -> Hash {
        self.meta.first_hash(self.file.id)
    }

    /// Checks every page.
    pub fn verify(&self) -> Result<(), B::Error> {
        self.file.verify()
    }

    fn may_contain(&self, key: Hash) -> Result<bool, B::Error> {
        self.filter.may_contain(&self.file, BLOOM, key)
    }

    /// Every record of the register `id`.
    pub fn by_id(&self, id: Hash) -> Result<Vec<Hit>, B::Error> {
        match (self.may_contain(id)?, self.meta.wide) {
            (false, _) => Ok(Vec::new()),
            (true, false) => self.file.find::<NARROW_ROW_BYTES, _>(BY_ID, &id.0, Hit::narrow),
            (true, true) => self.file.find::<WIDE_ROW_BYTES, _>(BY_ID, &id.0, Hit::wide),
        }
    }

    /// Every record with the ID under which it is listed.
    pub fn hits(&self) -> impl Iterator<Item = Result<(Hash, Hit), B::Error>> {
        let split = |row: &[u8], decode: fn(&mut Reader) -> Result<Hit, Malformed>| {
            let mut from = Reader(row);
            self.file.check(from.array().and_then(|id| Ok((Hash(id), decode(&mut from)?))))
        };
        let narrow = self.file.rows::<NARROW_ROW_BYTES>(BY_ID, 0).map(move |row| split(&row?, Hit::narrow));
        let wide = self.file.rows::<WIDE_ROW_BYTES>(BY_ID, 0).map(move |row| split(&row?, Hit::wide));
        let (narrow, wide) = if self.meta.wide { (None, Some(wide)) } else { (Some(narrow), None) };
        narrow.into_iter().flatten().chain(wide.into_iter().flatten())
    }

    /// The register and version of every record.
    pub(super) fn versions(&self) -> impl Iterator<Item = Result<(Hash, Version), B::Error>> {
        self.hits().map(|row| row.map(|(id, hit)| (id, hit.version())))
    }

    /// Reads the number of a record among all of the day's.
    fn place(&self, from: &mut Reader) -> Result<Place, Malformed> {
        let ordinal = u64::from(from.u32()?);
        let at = self.firsts.partition_point(|&first| first <= ordinal).wrapping_sub(1);
        let log = self.meta.logs.get(at).filter(|log| ordinal - self.firsts[at] < log.end.records.into());
        let log = log.ok_or(Malformed::Invalid("a table names a record that no log has"))?;
        Ok(Place { log: log.id.number, record: (ordinal - self.firsts[at]) as u32 })
    }

    /// Every record of a child of `parent`, and for each child that has none, one record beneath it.
    /// Only four bytes of a parent's ID are stored, so the caller checks each record's path.
    pub fn by_parent(&self, parent: Hash) -> Result<Vec<Place>, B::Error> {
        if !self.may_contain(Filter::parent_key(&parent.0))? {
            return Ok(Vec::new());
        }
        self.file.find::<8, _>(BY_PARENT, &parent.0[..4], |from| self.place(from))
    }

    /// Every link to the entry with ID `target`, and every container that it owns.
    pub fn by_target(&self, target: Hash) -> Result<Vec<Place>, B::Error> {
        self.file.find::<20, _>(BY_TARGET, &target.0, |from| self.place(from))
    }

    /// Every link and every container that has an owner, whatever it points at, and every large value.
    pub fn with_targets(&self) -> Result<Vec<Place>, B::Error> {
        self.file.find::<20, _>(BY_TARGET, &[], |from| {
            from.take(size_of::<Hash>())?;
            self.place(from)
        })
    }

    /// Every large value, so that a reader knows which batches wait for objects.
    pub fn large_values(&self) -> Result<Vec<Place>, B::Error> {
        self.by_target(Hash::default())
    }

    /// Every tombstone for an entry of `creator`, with the entry's ID.
    pub fn tombstones(&self, creator: Creator) -> Result<Vec<(Hash, Place)>, B::Error> {
        self.file.find::<25, _>(TOMBSTONES, &creator, |from| Ok((Hash(from.array()?), self.place(from)?)))
    }

    /// The IDs, sorted, of the entries that were born this day and are still present.
    pub fn containers(&self) -> impl Iterator<Item = Result<Hash, B::Error>> {
        self.file.rows(CONTAINERS, 0).map(|row| row.map(Hash))
    }

    /// Whether the day's logs lack the container of the entry with this ID.
    pub fn lacks_container(&self, entry: Hash) -> Result<bool, B::Error> {
        Ok(self.file.find::<16, _>(CONTAINERS, &entry.0, |_| Ok(()))?.is_empty())
    }

    /// The block that holds a record's payload.
    pub fn block(&self, place: Place) -> Result<BlockPlace, B::Error> {
        let after = [place.log.to_be_bytes(), place.record.saturating_add(1).to_be_bytes()];
        let before = self.file.seek::<12>(BLOCKS, after.as_flattened())?.checked_sub(1);
        let row = before.map(|number| self.file.row::<12>(BLOCKS, number)).transpose()?.unwrap_or_default();
        let read = || {
            let mut from = Reader(&row);
            let (log, block) = (from.u32()?, BlockPlace { first_record: from.u32()?, offset: from.u32()? });
            ensure(log == place.log && block.first_record <= place.record, "a record has no block")
                .map(|()| block)
        };
        self.file.check(read())
    }
}

/// A file's Bloom filter, which is read once that is cheaper than going on without it.
#[derive(Default)]
pub(super) struct LazyFilter {
    filter: OnceLock<Filter>,
    asked: AtomicU64,
}

impl LazyFilter {
    /// About what a search of a table reads.
    const SEARCH_BYTES: u64 = 64 << 10;

    /// Asks the filter in `table` of `file`.
    pub fn may_contain<B: Bytes>(&self, file: &Paged<B>, table: usize, key: Hash) -> Result<bool, B::Error> {
        if let Some(filter) = self.filter.get() {
            return Ok(filter.may_contain(key));
        }
        if self.asked.fetch_add(1, Ordering::Relaxed) < file.row_count::<1>(table) / Self::SEARCH_BYTES {
            return Ok(true);
        }
        let filter = file.check(Filter::decode(file.table(table)?))?;
        Ok(self.filter.get_or_init(|| filter).may_contain(key))
    }
}
