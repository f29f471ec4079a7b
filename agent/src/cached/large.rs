//! Notes on large values: where the live ones are, and which were passed over for want of their text.

use leaflog_format::bytes::{Put, Reader};
use leaflog_format::{BlobRef, Fact, Facts, Hash, Kind, LogBytes, LogCursor, MachineId, PathRef};

use super::keys::{self, Space};
use super::{Cached, Edit, bad_row};
use crate::error::Result;
use crate::tree::{Cell, Origin, Source};

/// The blob that a record names, if the record is a large value.
pub(crate) fn large_blob(kind: Kind, value: &[u8]) -> Option<BlobRef> {
    kind.blob(value).filter(|_| kind == Kind::Large)
}

/// The blobs that the large values among these records name.
pub(crate) fn large_values(facts: &Facts) -> impl Iterator<Item = BlobRef> {
    facts.iter().filter_map(|fact| large_blob(fact.record.kind, fact.payload.value))
}

/// A record of this machine that names a large value which has not been collected.
pub(crate) struct OwnLarge {
    pub origin: Origin,
    /// The hash of its payload.
    pub hash: Hash,
    pub blob: BlobRef,
}

/// A record whose large value has not come, and is no longer waited for because its machine has been given up.
pub(crate) struct PassedOver<'a> {
    pub key: &'a [u8],
    pub origin: Origin,
    /// That one record.
    pub facts: Facts,
}

impl Cached {
    /// The large value that has won at `path`, if one has.
    pub fn large_at(&self, path: PathRef) -> Result<Option<(Cell<'_>, BlobRef)>> {
        let cell = self.node(path)?.and_then(|node| node.content);
        Ok(cell.and_then(|cell| large_blob(cell.kind, &cell.value).map(|blob| (cell, blob))))
    }

    /// Each path that has a large value, and some that had one.
    pub fn large_paths(&self) -> impl Iterator<Item = Result<PathRef<'_>>> {
        self.scan(&Space::Large.key(&[])).map(|row| Ok(PathRef::trusted(&row?.0[1..])))
    }

    /// This machine's large values, garbage included, whose keys in [`Space::Blob`] start with `prefix`.
    pub fn own_large(&self, prefix: &[u8]) -> impl Iterator<Item = Result<OwnLarge>> + use<'_> {
        let read = |row: Result<(&[u8], &[u8])>| {
            let (key, value) = row?;
            let (origin, hash) = keys::origin(key).ok_or_else(|| bad_row(()))?;
            let hash = Hash(Reader(hash).array().map_err(bad_row)?);
            let mut from = Reader(value);
            let blob = BlobRef::read(&mut from).map_err(bad_row)?;
            // A file's row goes on after its blob.
            Ok(from.0.is_empty().then_some(OwnLarge { origin, hash, blob }))
        };
        self.scan(prefix).filter_map(move |row| read(row).transpose())
    }

    /// The records of one machine that were passed over.
    pub fn passed_over(&self, machine: MachineId) -> impl Iterator<Item = Result<PassedOver<'_>>> {
        self.scan(&Space::PassedOver.key(&[&machine.0])).map(|row| {
            let (key, row) = row?;
            let (origin, _) = keys::origin(key).ok_or_else(|| bad_row(()))?;
            let mut from = Reader(row);
            let records = from.sized().map_err(bad_row)?.to_vec();
            let facts =
                LogCursor::default().decode_batches(&LogBytes { records, data: from.0.to_vec() }).facts;
            Ok(PassedOver { key, origin, facts })
        })
    }
}

impl Edit<'_> {
    pub fn note_large(&mut self, path: PathRef) {
        self.set(&Space::Large.key(&[path.bytes()]), &[]);
    }

    pub fn forget_large(&mut self, path: PathRef) {
        self.delete(&Space::Large.key(&[path.bytes()]));
    }

    /// Keeps a record aside, as a log of its own, in case its large value comes after all.
    pub fn pass_over(&mut self, origin: Origin, fact: &Fact) {
        let mut facts = Facts::default();
        facts.copy(fact);
        let bytes = LogCursor::default().encode_batch(&facts);
        let mut row = Vec::new();
        row.put_sized(&bytes.records);
        row.put(&bytes.data);
        self.set(&Space::PassedOver.of_log(origin, &fact.record.hash.0), &row);
    }

    /// Gives the cache the text of each large value among `facts` that has won. They must have been merged already.
    pub fn keep_large_values<'f>(
        &mut self,
        origin: Origin,
        facts: impl Iterator<Item = Fact<'f>>,
    ) -> Result<()> {
        let mut large = facts.filter(|fact| fact.record.kind == Kind::Large).peekable();
        if large.peek().is_some() {
            self.flush()?;
        }
        for fact in large {
            if let Some((_, blob)) = self.cached.large_at(fact.payload.path)? {
                if !self.objects.is_content_on_demand(origin.machine, fact.payload.path) {
                    self.objects.cache_text(origin.machine, &blob)?;
                }
                self.note_large(fact.payload.path);
            }
        }
        Ok(())
    }
}
