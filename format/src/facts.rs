//! Records together with their payloads, as a batch or a log holds them.

use crate::bytes::{Malformed, Put, ensure};
use crate::record::PAYLOAD_HEAD_BYTES;
use crate::{
    Address, Addresses, BundleWriter, FIRST_FORMAT, Hash, Kind, Member, Members, Payload, Record, Version,
};

/// A record with its payload.
#[derive(Clone, Copy, Debug)]
pub struct Fact<'a> {
    /// The fixed part.
    pub record: &'a Record,
    /// The rest.
    pub payload: Payload<'a>,
    raw: &'a [u8],
}

impl<'a> Fact<'a> {
    /// Its members, if it is a bundle.
    #[inline]
    pub fn members(&self) -> Option<Members<'a>> {
        (self.record.kind == Kind::Bundle).then(|| Members::of(self.payload.value))
    }

    /// The bytes of its payload, as [`Facts::read`] takes them.
    pub fn raw_payload(&self) -> &'a [u8] {
        self.raw
    }

    /// How many single records it stands for.
    #[inline]
    pub fn singles(&self) -> usize {
        if self.record.kind == Kind::Bundle { Members::count_in(self.payload.value) } else { 1 }
    }
}

/// Records with their payloads, each well formed and matching its hash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub(crate) records: Vec<Record>,
    /// One after another, in the records' order.
    pub(crate) payloads: Vec<u8>,
}

impl Facts {
    /// Makes room for so many more records, and bytes of their paths and values.
    pub fn reserve(&mut self, records: usize, bytes: usize) {
        self.records.reserve(records);
        self.payloads.reserve(records * PAYLOAD_HEAD_BYTES + bytes);
    }

    /// Adds a new fact. Its path and value must be within the limits.
    pub fn write(&mut self, addresses: &mut Addresses, version: Version, payload: Payload) {
        let start = self.payloads.len();
        payload.encode(&mut self.payloads);
        self.add_record_for(start, addresses.of(payload.path), version, payload.kind);
    }

    /// Adds the record for the payload that goes from `start` to the end.
    pub(crate) fn add_record_for(&mut self, start: usize, address: Address, version: Version, kind: Kind) {
        let raw = &self.payloads[start..];
        self.records.push(Record {
            address,
            version,
            hash: Hash::of(raw),
            kind,
            payload_bytes: raw.len() as u32,
        });
    }

    /// Adds a bundle like `bundle` that has only these of its members, unless there are none.
    pub fn copy_members<'m>(&mut self, bundle: &Fact, members: impl IntoIterator<Item = Member<'m>>) {
        let Payload { wall, path, .. } = bundle.payload;
        let mut addresses = Addresses::default();
        let mut writer = BundleWriter::new(self, &mut addresses, bundle.record.version, wall, path);
        members.into_iter().for_each(|member| writer.push(member));
        writer.finish();
    }

    /// The single records that these stand for. That takes a hash for each member of a bundle.
    pub fn unbundled(&self) -> Facts {
        let mut singles = Facts::default();
        let mut addresses = Addresses::default();
        let mut path = Vec::new();
        for fact in self.iter() {
            let Some(members) = fact.members() else {
                singles.copy(&fact);
                continue;
            };
            for member in members {
                singles.write(&mut addresses, fact.record.version, member.payload(&fact.payload, &mut path));
            }
        }
        singles
    }

    /// Adds a fact unchanged.
    pub fn copy(&mut self, fact: &Fact) {
        self.records.push(*fact.record);
        self.payloads.put(fact.raw);
    }

    /// Adds a record that was read, once its payload has passed [`Payload::decode`].
    pub fn read(&mut self, record: Record, raw: &[u8]) -> Result<(), Malformed> {
        ensure(raw.len() == record.payload_bytes as usize, "a payload has the wrong length")?;
        let payload = Payload::decode(&record, raw)?;
        self.copy(&Fact { record: &record, payload, raw });
        Ok(())
    }

    /// Adds all of `other` with this version, which no hash covers.
    pub fn extend_at(&mut self, version: Version, other: &Facts) {
        self.records.extend(other.records.iter().map(|record| Record { version, ..*record }));
        self.payloads.put(&other.payloads);
    }

    /// Moves all of `other` to the end.
    pub fn append(&mut self, mut other: Facts) {
        if self.is_empty() {
            *self = other;
        } else {
            self.records.append(&mut other.records);
            self.payloads.append(&mut other.payloads);
        }
    }

    /// Each fact, in order.
    pub fn iter(&self) -> impl Iterator<Item = Fact<'_>> + Clone {
        let mut rest = &self.payloads[..];
        self.records.iter().map(move |record| {
            let raw;
            (raw, rest) = rest.split_at(record.payload_bytes as usize);
            Fact { record, payload: Payload::split(raw).expect("checked when it was added"), raw }
        })
    }

    /// Whether any is of this kind.
    pub fn has_kind(&self, kind: Kind) -> bool {
        self.records.iter().any(|record| record.kind == kind)
    }

    /// The first format that has all of their kinds.
    pub fn format(&self) -> u32 {
        self.records.iter().map(|record| record.kind.format()).fold(FIRST_FORMAT, u32::max)
    }

    /// How many single records they stand for.
    pub fn singles(&self) -> usize {
        if self.has_kind(Kind::Bundle) { self.iter().map(|fact| fact.singles()).sum() } else { self.len() }
    }

    /// How many there are. A bundle counts once.
    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// The length of all payloads, uncompressed.
    pub fn payload_bytes(&self) -> usize {
        self.payloads.len()
    }
}
