//! Notes on the bytes that records name outside the logs: those of other machines that are not verified yet, and those
//! that this machine keeps in its object store.

use std::collections::BTreeSet;

use leaflog_format::bytes::{Put, Reader};
use leaflog_format::{Fact, Facts, Kind, MachineId, NodePath, PathRef};

use super::keys::{self, Space};
use super::large::large_blob;
use super::row::{Encoded, encode_node};
use super::{Cached, Edit, bad_row};
use crate::error::Result;
use crate::tree::{Cell, Node, Origin, Source, View};

/// Another machine's record whose bytes outside the logs are not verified yet.
pub(crate) struct AwaitingBytes<'a> {
    pub key: &'a [u8],
    /// Its number in its log.
    pub number: u32,
    pub path: PathRef<'a>,
    pub record: Cell<'a>,
}

impl Cached {
    /// The record that is the content of each of these paths, where there is one.
    pub fn records_at<'p>(
        &self,
        paths: impl IntoIterator<Item = &'p NodePath>,
    ) -> Result<Vec<(NodePath, Cell<'static>)>> {
        let mut records = Vec::new();
        for path in paths {
            if let Some(cell) = self.node(path.as_ref())?.and_then(|node| node.content) {
                records.push((path.clone(), cell.to_owned()));
            }
        }
        Ok(records)
    }

    /// The records, of one machine or of all, whose bytes outside the logs are not verified yet. The oldest comes first.
    pub fn awaiting_bytes(
        &self,
        machine: Option<MachineId>,
    ) -> impl Iterator<Item = Result<AwaitingBytes<'_>>> {
        self.lacking_bytes(Space::AwaitedBytes, machine)
    }

    /// The same for the records whose content is not awaited, since this machine keeps files on demand.
    pub fn on_demand(&self, machine: Option<MachineId>) -> impl Iterator<Item = Result<AwaitingBytes<'_>>> {
        self.lacking_bytes(Space::OnDemand, machine)
    }

    fn lacking_bytes(
        &self,
        space: Space,
        machine: Option<MachineId>,
    ) -> impl Iterator<Item = Result<AwaitingBytes<'_>>> {
        let prefix = space.key(&[machine.as_ref().map_or(&[], |machine| &machine.0)]);
        self.scan(&prefix).map(|row| {
            let (key, row) = row?;
            let (_, rest) = keys::origin(key).ok_or_else(|| bad_row(()))?;
            let number = Reader(rest).u32().map_err(bad_row)?;
            let mut from = Reader(row);
            let path = PathRef::trusted(from.sized().map_err(bad_row)?);
            let record = Encoded::whole(from.0).decode()?.content.ok_or_else(|| bad_row(()))?;
            Ok(AwaitingBytes { key, number, path, record })
        })
    }
}

impl Edit<'_> {
    /// Notes that the record with this number in its log names bytes that have to be verified.
    pub fn await_bytes(&mut self, origin: Origin, number: u32, fact: &Fact) {
        let cell = Cell::of(fact, origin);
        if cell.kind != Kind::Clear {
            let key = self.space_for(fact.payload.path, &cell).of_log(origin, &number.to_be_bytes());
            self.set_awaited(&key, fact.payload.path, cell);
        }
    }

    /// Awaits the bytes of records again, each as if it were the first of its log. It says whether any was not awaited.
    pub fn await_bytes_again(&mut self, records: &[(NodePath, Cell)]) -> Result<bool> {
        let cached = self.cached.clone();
        let awaited = cached
            .awaiting_bytes(None)
            .map(|row| row.map(|row| (row.record.origin, row.record.hash(row.path))));
        let mut awaited = awaited.collect::<Result<BTreeSet<_>>>()?;
        let count_before = awaited.len();
        for (path, cell) in records {
            let hash = cell.hash(path.as_ref());
            if !self.is_on_demand(path.as_ref(), cell) && awaited.insert((cell.origin, hash)) {
                self.set_awaited_as_first(path.as_ref(), cell);
            }
        }
        Ok(awaited.len() > count_before)
    }

    /// Brings the notes into line with whether this machine now keeps files on demand, after that setting has changed.
    pub fn follow_files_setting(&mut self, on_demand: bool) -> Result<()> {
        let before = self.cached.clone();
        for row in before.awaiting_bytes(None).chain(before.on_demand(None)) {
            let AwaitingBytes { key, path, record, .. } = row?;
            self.delete(key);
            self.set_awaited(&self.space_for(path, &record).key(&[&key[1..]]), path, record);
            self.flush_if_full()?;
        }
        if !on_demand {
            return Ok(());
        }
        // The bytes that have been verified so far may be evicted from now on, and nothing would notice.
        View::new(&before, self.objects).each_live(&mut |path, record| {
            if self.is_on_demand(path, record) {
                self.set_awaited_as_first(path, record);
            }
            self.flush_if_full()
        })
    }

    fn is_on_demand(&self, path: PathRef, record: &Cell) -> bool {
        record.kind.blob(&record.value).is_some()
            && self.objects.is_content_on_demand(record.origin.machine, path)
    }

    fn space_for(&self, path: PathRef, record: &Cell) -> Space {
        if self.is_on_demand(path, record) { Space::OnDemand } else { Space::AwaitedBytes }
    }

    /// Notes a record whose number in its log is not known.
    fn set_awaited_as_first(&mut self, path: PathRef, record: &Cell) {
        let key =
            self.space_for(path, record).of_log(record.origin, &[&[0; 4][..], &record.hash(path).0].concat());
        self.set_awaited(&key, path, record.clone());
    }

    fn set_awaited(&mut self, key: &[u8], path: PathRef, cell: Cell) {
        let mut row = Vec::new();
        row.put_sized(path.bytes());
        encode_node(&Node { content: Some(cell), clear: None }, &mut row);
        self.set(key, &row);
    }

    /// Notes the content, if any, that a record of this machine keeps in its object store.
    pub fn note_blob(&mut self, origin: Origin, fact: &Fact) {
        if fact.record.kind.blob(fact.payload.value).is_some() {
            self.set(&Space::Blob.of_log(origin, &fact.record.hash.0), fact.payload.value);
        }
    }

    /// Takes in a batch that this machine commits.
    pub fn take_own(&mut self, origin: Origin, facts: &Facts) -> Result<()> {
        self.merge(origin, facts.iter())?;
        for fact in facts.iter() {
            self.note_blob(origin, &fact);
            if let Some(blob) = large_blob(fact.record.kind, fact.payload.value) {
                self.note_large(fact.payload.path);
                // The same text may be in the folder as garbage, about to be collected.
                self.objects.forget_published(&blob);
            }
        }
        Ok(())
    }
}
