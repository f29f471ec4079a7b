//! Logs records again as this machine's own, with their versions, after copying the content that they name.
//!
//! This is the one way to take another id's data. A new id, a take-over, a repair and the keeping of a conflict's loser all use it.

use leaflog_format::{Addresses, Fact, Facts, Kind, MachineId, NodePath, PathRef};

use crate::error::Result;
use crate::objects::{Adoption, is_announcement};
use crate::shared::Shared;
use crate::tree::Cell;

/// A batch of copies is committed once it has so many records, or so many bytes of payloads.
const BATCH_RECORDS: usize = 8192;
const BATCH_BYTES: usize = 8 << 20;
/// It is also committed once its records name so much content, so that little is copied twice after an interruption.
const BATCH_CONTENT_BYTES: u64 = 256 << 20;

pub(crate) struct Carrier<'a> {
    shared: &'a Shared,
    /// Whose objects may hold a record's content, besides its writer's.
    machines: Vec<MachineId>,
    facts: Facts,
    addresses: Addresses,
    adoption: Adoption<'a>,
    /// The length of the content that `facts` name.
    content_bytes: u64,
    carried: u64,
    /// The paths of records whose content no machine has, each with why.
    lost: Vec<(NodePath, String)>,
}

impl<'a> Carrier<'a> {
    pub fn new(shared: &'a Shared, machines: Vec<MachineId>) -> Self {
        Self {
            shared,
            machines,
            facts: Facts::default(),
            addresses: Addresses::default(),
            adoption: Adoption::new(&shared.objects),
            content_bytes: 0,
            carried: 0,
            lost: Vec::new(),
        }
    }

    /// Whether a record of `writer` can be this machine's, once its content has been copied.
    fn adopt(&mut self, writer: MachineId, path: PathRef, kind: Kind, value: &[u8]) -> Result<bool> {
        let Some(blob) = kind.blob(value) else { return Ok(!is_announcement(kind, path)) };
        let copied = self.adoption.copy_from_any(&[&[writer], &self.machines[..]].concat(), &blob)?;
        match &copied {
            Ok(()) => self.content_bytes = self.content_bytes.saturating_add(blob.size),
            Err(error) => self.lost.push((path.to_path(), error.to_string())),
        }
        Ok(copied.is_ok())
    }

    /// Adds a record as it was read from a log of `writer`.
    pub fn add_fact(&mut self, writer: MachineId, fact: &Fact) -> Result<()> {
        if self.adopt(writer, fact.payload.path, fact.record.kind, fact.payload.value)? {
            self.facts.copy(fact);
        }
        Ok(())
    }

    /// Adds a record as the cache holds it.
    pub fn add_cell(&mut self, path: PathRef, cell: &Cell) -> Result<()> {
        if self.adopt(cell.origin.machine, path, cell.kind, &cell.value)? {
            self.facts.write(&mut self.addresses, cell.version, cell.payload(path));
        }
        Ok(())
    }

    /// The records so far whose content no machine has, each with why.
    pub fn lost(&self) -> &[(NodePath, String)] {
        &self.lost
    }

    pub fn commit_if_full(&mut self, commit: impl FnOnce(&Facts) -> Result<()>) -> Result<()> {
        let is_full = self.facts.len() >= BATCH_RECORDS
            || self.facts.payload_bytes() >= BATCH_BYTES
            || self.content_bytes >= BATCH_CONTENT_BYTES;
        if is_full { self.commit(commit) } else { Ok(()) }
    }

    pub fn commit(&mut self, commit: impl FnOnce(&Facts) -> Result<()>) -> Result<()> {
        // The content is durable, and held, before the records that name it are.
        let _content = std::mem::replace(&mut self.adoption, Adoption::new(&self.shared.objects)).finish()?;
        let facts = std::mem::take(&mut self.facts);
        self.content_bytes = 0;
        self.carried += facts.len() as u64;
        if facts.is_empty() { Ok(()) } else { commit(&facts) }
    }

    /// Commits the rest, and returns how many records were carried and which could not be.
    pub fn finish(
        mut self,
        commit: impl FnOnce(&Facts) -> Result<()>,
    ) -> Result<(u64, Vec<(NodePath, String)>)> {
        self.commit(commit).map(|()| (self.carried, self.lost))
    }
}
