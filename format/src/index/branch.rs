//! The root, year and month indexes. Each lists the level below it, by hash.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::paged::{Bytes, Magic, Paged, PagedWriter};
use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::{Day, Hash, MachineId, Period, Position, Time, Version};

const BRANCH: Magic = b"LEAFLGB1";
const ROOT: Magic = b"LEAFLGR1";

/// One version of an index file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileId {
    /// The hash of its trailer, which covers all of it.
    pub hash: Hash,
    /// Its length.
    pub bytes: u64,
}

impl FileId {
    fn write(&self, to: &mut Vec<u8>) {
        to.put(&self.hash.0);
        to.put_u64(self.bytes);
    }

    fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { hash: Hash(from.array()?), bytes: from.u64()? })
    }
}

/// A year, month or day, as the level above lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// Which one.
    pub period: Period,
    /// Its index.
    pub index: FileId,
    /// The highest version of any record in it.
    pub max_version: Version,
    /// How many records it has.
    pub records: u64,
    /// How many sealed days it has.
    pub days: u32,
}

/// A period's merged table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MergedRef {
    /// The file.
    pub file: FileId,
    /// How many records the period had when the table was built.
    pub records: u64,
}

/// A year or month index, or the part of the root that is like one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Its writer.
    pub machine: MachineId,
    /// What it covers.
    pub period: Period,
    /// The sequence number of the first root that led to it.
    pub sequence: u64,
    /// The level below, oldest first.
    pub parts: Vec<Part>,
    /// Present once the period is finished.
    pub merged: Option<MergedRef>,
}

fn encode_shell(magic: Magic, meta: &[u8]) -> (Vec<u8>, FileId) {
    let mut bytes = Vec::new();
    let id = PagedWriter::new(&mut bytes, magic).finish(0, meta).expect("memory takes every write");
    (bytes, id)
}

impl Branch {
    /// One with nothing in it.
    pub fn new(machine: MachineId, period: Period) -> Self {
        Self { machine, period, sequence: 0, parts: Vec::new(), merged: None }
    }

    /// The part for a period of the level below.
    pub fn part(&self, period: Period) -> Option<&Part> {
        self.parts.iter().find(|part| part.period == period)
    }

    /// Adds a part, or replaces the one for the same period.
    pub fn set(&mut self, part: Part) {
        match self.parts.binary_search_by_key(&part.period.label(), |old| old.period.label()) {
            Ok(at) => self.parts[at] = part,
            Err(at) => self.parts.insert(at, part),
        }
    }

    /// How the level above lists this, once it is the file `index`.
    pub fn as_part(&self, index: FileId) -> Part {
        let start = Part { period: self.period, index, max_version: Version(0), records: 0, days: 0 };
        self.parts.iter().fold(start, |sum, part| Part {
            max_version: sum.max_version.max(part.max_version),
            records: sum.records.saturating_add(part.records),
            days: sum.days.saturating_add(part.days),
            ..sum
        })
    }

    fn write(&self, to: &mut Vec<u8>) {
        to.put(&self.machine.0);
        to.put_u32(self.period.first_day().number());
        to.put_u64(self.sequence);
        to.put_list(&self.parts, |to, part| {
            to.put(&part.period.label().to_be_bytes());
            part.index.write(to);
            to.put_u64(part.max_version.0);
            to.put_u64(part.records);
            to.put_u32(part.days);
        });
        to.put_list(self.merged.as_slice(), |to, merged| {
            merged.file.write(to);
            to.put_u64(merged.records);
        });
    }

    fn read(from: &mut Reader, machine: MachineId, period: Period) -> Result<Self, Malformed> {
        let belongs = from.array()? == machine.0 && Day::read(from)? == period.first_day();
        ensure(belongs, "it belongs in another directory")?;
        let sequence = from.u64()?;
        let parts = from.list(|from| {
            let period = period.child(from.u16()?).ok_or(Malformed::Invalid("no such date"))?;
            let index = FileId::read(from)?;
            Ok(Part {
                period,
                index,
                max_version: Version(from.u64()?),
                records: from.u64()?,
                days: from.u32()?,
            })
        })?;
        ensure(parts.is_sorted_by(|a, b| a.period.label() < b.period.label()), "its dates are out of order")?;
        let mut merged =
            from.list(|from| Ok(MergedRef { file: FileId::read(from)?, records: from.u64()? }))?;
        ensure(merged.len() <= 1, "it has two merged tables")?;
        Ok(Self { machine, period, sequence, parts, merged: merged.pop() })
    }

    /// The file of a year or month.
    pub fn encode(&self) -> (Vec<u8>, FileId) {
        let mut meta = Vec::new();
        self.write(&mut meta);
        encode_shell(BRANCH, &meta)
    }

    /// Reads the file that `part` names.
    pub fn decode<B: Bytes>(bytes: B, machine: MachineId, part: &Part) -> Result<Self, B::Error> {
        Ok(Paged::open(bytes, Some(part.index), (&[BRANCH], 0), |from| {
            Self::read(from, machine, part.period)
        })?
        .1)
    }
}

/// A machine's root index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root {
    /// Its years, and its sequence number.
    pub years: Branch,
    /// The last sealed day.
    pub sealed: Day,
    /// History is whole from this time on.
    pub horizon: Time,
    /// All that the writer had read of each machine, itself included. Its compaction rests on no more.
    pub evidence: BTreeMap<MachineId, Position>,
}

impl Root {
    /// Its sequence number, from 1.
    pub fn sequence(&self) -> u64 {
        self.years.sequence
    }

    /// The position of this root, whose file is `id`, with nothing of an open day.
    pub fn position(&self, id: FileId) -> Position {
        Position {
            root: self.sequence(),
            root_hash: id.hash,
            sealed: Some(self.sealed),
            open: BTreeMap::new(),
        }
    }

    /// The file.
    pub fn encode(&self) -> (Vec<u8>, FileId) {
        let mut meta = Vec::new();
        self.years.write(&mut meta);
        meta.put_u32(self.sealed.number());
        meta.put_u64(self.horizon.0);
        meta.put(&serde_json::to_vec(&self.evidence).expect("plain data is always JSON"));
        encode_shell(ROOT, &meta)
    }

    /// Reads the root of `machine`.
    pub fn decode<B: Bytes>(bytes: B, machine: MachineId) -> Result<(Self, FileId), B::Error> {
        let (file, root) = Paged::open(bytes, None, (&[ROOT], 0), |from| {
            let (years, sealed) = (Branch::read(from, machine, Period::All)?, Day::read(from)?);
            let horizon = Time(from.u64()?);
            let evidence = serde_json::from_slice(std::mem::take(&mut from.0));
            let evidence = evidence.map_err(|_| Malformed::Invalid("its positions are not well formed"))?;
            Ok(Self { years, sealed, horizon, evidence })
        })?;
        Ok((root, file.id))
    }
}
