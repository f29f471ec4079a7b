//! An index run: the objects of one pack, and the objects outside it that its deltas build on, by id.

use std::collections::HashMap;

use super::{Content, ObjectFormat, ObjectId, PackInfo};
use crate::bytes::{Malformed, Put, Reader, ensure};

const OFFSET_BITS: u32 = 56;

/// The type of an object, with git's number for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A commit.
    Commit = 1,
    /// A directory.
    Tree = 2,
    /// A file's content.
    Blob = 3,
    /// An annotated tag.
    Tag = 4,
}

impl Kind {
    pub(super) fn from_code(code: u8) -> Result<Self, Malformed> {
        let known = [Self::Commit, Self::Tree, Self::Blob, Self::Tag];
        known.into_iter().find(|kind| *kind as u8 == code).ok_or(Malformed::Invalid("an unknown object type"))
    }
}

/// One row of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The object.
    pub id: ObjectId,
    /// Its type, also where the record is a delta.
    pub kind: Kind,
    /// Where its record starts, counted from the pack's first. `None` for a delta's base outside the pack.
    pub offset: Option<u64>,
}

impl Entry {
    const OUTSIDE: u64 = (1 << OFFSET_BITS) - 1;

    /// The length of a row: 28 or 40 bytes.
    pub fn bytes(format: ObjectFormat) -> usize {
        format.id_bytes() + 8
    }

    /// Reads one row.
    pub fn read(from: &mut Reader, format: ObjectFormat) -> Result<Self, Malformed> {
        let (id, rest) = (ObjectId::read(from, format)?, from.u64()?);
        let offset = Some(rest & Self::OUTSIDE).filter(|&offset| offset != Self::OUTSIDE);
        Ok(Self { id, kind: Kind::from_code((rest >> OFFSET_BITS) as u8)?, offset })
    }

    fn write(&self, to: &mut Vec<u8>) {
        to.put(self.id.as_bytes());
        to.put_u64((self.kind as u64) << OFFSET_BITS | self.offset.unwrap_or(Self::OUTSIDE));
    }
}

/// All rows of a run, sorted by id, with no id twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run(Vec<Entry>);

impl Run {
    /// Reads the run of the pack that `info` describes.
    pub fn decode(bytes: &[u8], info: &PackInfo) -> Result<Self, Malformed> {
        let rows = bytes.chunks(Entry::bytes(info.format));
        let run = Self::sorted(
            rows.map(|row| Entry::read(&mut Reader(row), info.format)).collect::<Result<_, _>>()?,
        )?;
        let offsets = || run.0.iter().filter_map(|entry| entry.offset);
        ensure(offsets().count() == info.objects as usize, "a run and its bookmark count different objects")?;
        ensure(offsets().min() == Some(0), "a run leaves out its pack's first record")?;
        ensure(offsets().all(|offset| offset < info.bytes), "a run points outside its pack")?;
        Ok(run)
    }

    fn sorted(entries: Vec<Entry>) -> Result<Self, Malformed> {
        ensure(entries.is_sorted_by(|a, b| a.id < b.id), "a run is unsorted, or has an object twice")?;
        Ok(Self(entries))
    }

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.0.iter().for_each(|entry| entry.write(&mut bytes));
        bytes
    }

    /// Its rows.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The objects outside the pack that its deltas build on.
    pub fn outside(&self) -> impl Iterator<Item = ObjectId> {
        self.0.iter().filter(|entry| entry.offset.is_none()).map(|entry| entry.id)
    }
}

/// Makes the run of a pack from the heads of its records, and refuses a pack that breaks a delta rule.
pub struct RunBuilder {
    /// In the order of the pack.
    records: Vec<Entry>,
    outside: HashMap<ObjectId, Kind>,
}

impl RunBuilder {
    /// `outside` has the objects of the repository that the pack's deltas build on.
    pub fn new(outside: HashMap<ObjectId, Kind>) -> Self {
        Self { records: Vec::new(), outside }
    }

    /// Adds the pack's next record.
    pub fn add(&mut self, id: ObjectId, offset: u64, content: Content) -> Result<(), Malformed> {
        ensure(offset < Entry::OUTSIDE, "a pack is too long")?;
        let kind = match content {
            Content::Whole(kind) => kind,
            Content::OffsetDelta(distance) => {
                let base = self.records.binary_search_by_key(&offset.checked_sub(distance), |row| row.offset);
                let base = base.map_err(|_| Malformed::Invalid("an offset delta has no base in its pack"))?;
                self.records[base].kind
            }
            Content::ReferenceDelta(base) => *self
                .outside
                .get(&base)
                .ok_or(Malformed::Invalid("a reference delta has no base in its repository"))?,
        };
        self.records.push(Entry { id, kind, offset: Some(offset) });
        Ok(())
    }

    /// The run.
    pub fn finish(mut self) -> Result<Run, Malformed> {
        self.records.extend(self.outside.into_iter().map(|(id, kind)| Entry { id, kind, offset: None }));
        self.records.sort_unstable_by_key(|entry| entry.id);
        Run::sorted(self.records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Hash;

    fn id(byte: u8) -> ObjectId {
        ObjectId::read(&mut Reader(&[byte; 20]), ObjectFormat::Sha1).unwrap()
    }

    fn builder() -> RunBuilder {
        let mut builder = RunBuilder::new(HashMap::from([(id(5), Kind::Blob)]));
        builder.add(id(9), 0, Content::Whole(Kind::Tree)).unwrap();
        builder
    }

    #[test]
    fn a_run_is_sorted_and_gives_deltas_the_type_of_their_base() {
        let mut builder = builder();
        builder.add(id(7), 30, Content::OffsetDelta(30)).unwrap();
        builder.add(id(1), 300, Content::ReferenceDelta(id(5))).unwrap();
        let run = builder.finish().unwrap();
        let bytes = run.encode();
        let tails: Vec<_> = bytes.chunks(28).map(|row| (row[0], Reader(&row[20..]).u64().unwrap())).collect();
        assert_eq!(tails, [(1, 3 << 56 | 300), (5, (4 << 56) - 1), (7, 2 << 56 | 30), (9, 2 << 56)]);

        let (hash, run_hash) = (Hash::default(), Hash::of(&bytes));
        let info =
            PackInfo { format: ObjectFormat::Sha1, objects: 3, bytes: 340, hash, run_bytes: 112, run_hash };
        assert_eq!(Run::decode(&bytes, &info), Ok(run));
        assert!(Run::decode(&bytes[..111], &info).is_err());
        assert!(Run::decode(&[&bytes[28..], &bytes[..28]].concat(), &info).is_err());
        assert!(Run::decode(&bytes, &PackInfo { bytes: 300, ..info }).is_err());
        assert!(Run::decode(&bytes, &PackInfo { objects: 4, ..info }).is_err());
    }

    #[test]
    fn an_offset_delta_must_build_on_a_record_of_its_own_pack() {
        for distance in [0, 29, 31] {
            assert!(builder().add(id(7), 30, Content::OffsetDelta(distance)).is_err(), "{distance}");
        }
    }

    #[test]
    fn a_reference_delta_must_build_on_an_object_of_its_repository() {
        assert!(builder().add(id(7), 30, Content::ReferenceDelta(id(6))).is_err());
    }
}
