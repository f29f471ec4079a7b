//! Large values whose text is lost in every copy. Readers wait for a value's text, so its loss has to be accepted.
//!
//! - Its writer removes the value, and marks the record as collected in the day's index.
//! - If the writer has been retired with its missing files given up, each reader passes over the record. Nothing is
//!   removed then, since another machine may have the text: the value shows if that ever comes.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::index::LogEntry;
use leaflog_format::{Addresses, BlobRef, Day, Facts, Hash, Kind, MachineId, NodePath, Payload, Version};

use super::Engine;
use super::index::build_day;
use super::publish::NewDay;
use super::rewrite::next_meta;
use crate::cached::keys::Space;
use crate::cached::large::large_blob;
use crate::error::Result;
use crate::store::{Published, Store};
use crate::tree::Cell;

impl Store {
    /// Gives up on this machine's large values that neither the folder nor a private copy has, and returns
    /// their paths.
    pub(crate) fn give_up_lost_values(&self) -> Result<Vec<NodePath>> {
        let now = self.published();
        let me = now.shared.folder.me();
        let mut blobs = BTreeSet::new();
        let mut records = BTreeMap::<Day, BTreeSet<Hash>>::new();
        for value in now.cached.own_large(&Space::Blob.key(&[&me.0])) {
            let value = value?;
            if now.shared.objects.text(me, &value.blob).is_err_and(|problem| problem.damaged) {
                blobs.insert(value.blob);
                records.entry(value.origin.day).or_default().insert(value.hash);
            }
        }
        if records.is_empty() {
            return Ok(Vec::new());
        }
        // The removals come first: a mark says that its record can never matter again.
        self.with_engine(|engine| engine.while_still(me)?.remove_values(&blobs))?;
        self.seal()?;
        let mut paths = Vec::new();
        for (day, hashes) in &records {
            paths.extend(self.with_engine(|engine| engine.while_still(me)?.mark_collected(*day, hashes))?);
        }
        Ok(paths)
    }
}

impl Engine {
    /// Removes each live value that is one of `blobs`. The removal's version is only just above the value's, so it
    /// takes no later write with it, even one that has not arrived.
    fn remove_values(&mut self, blobs: &BTreeSet<BlobRef>) -> Result<()> {
        self.tidy_cached_values()?;
        let mut removals = Facts::default();
        let wall = self.now();
        for path in self.cached.large_paths() {
            let path = path?;
            if let Some((cell, _)) = self.cached.large_at(path)?.filter(|(_, blob)| blobs.contains(blob)) {
                let payload = Payload { kind: Kind::Clear, wall, replaced: cell.version, path, value: &[] };
                removals.write(&mut Addresses::default(), Version(cell.version.0 + 1), payload);
            }
        }
        self.commit_copies(&removals)
    }

    /// Publishes the next revision of a sealed day's index, with marks on the large values whose payloads have
    /// these `hashes`, and returns their paths.
    fn mark_collected(&mut self, day: Day, hashes: &BTreeSet<Hash>) -> Result<Vec<NodePath>> {
        let (part, old) = self.own_meta(day)?;
        let shared = self.shared.clone();
        let mut paths = Vec::new();
        let mut mark = |log: &LogEntry| {
            let read = shared.folder.sealed_log(log).map_err(|problem| shared.own_error(problem))?;
            let mut collected = BTreeSet::from_iter(log.collected.iter().copied());
            for fact in read.facts.iter().filter(|fact| hashes.contains(&fact.record.hash)) {
                collected.insert(fact.record.hash);
                paths.push(fact.payload.path.to_path());
            }
            Ok((LogEntry { collected: collected.into_iter().collect(), ..log.clone() }, read))
        };
        let (files, part) = build_day(&shared, next_meta(&old, &part), &mut old.logs.iter().map(&mut mark))?;
        // The past would show an older value where the lost one was.
        let horizon = self.now();
        self.deliver()?;
        self.publish_day(NewDay { horizon, ..NewDay::of(part, files) }, |_| ())?;
        self.finish_publishing().map(|()| paths)
    }

    /// Whether a record of `machine` is passed over when its large value is not here. A twin's id is given up too,
    /// but its files are often only late, and its successors log their records again.
    pub(super) fn passes_over_values_of(&mut self, machine: MachineId) -> bool {
        self.known(machine).passes_over_lost_values()
    }

    /// Takes the records of `machine` that were passed over, and whose large values have come since.
    pub(super) fn take_late_values(&mut self, machine: MachineId) -> Result<()> {
        let cached = self.cached.clone();
        for record in cached.passed_over(machine) {
            let record = record?;
            let facts: Vec<_> = record.facts.iter().collect();
            let mut blobs = facts.iter().filter_map(|fact| large_blob(fact.record.kind, fact.payload.value));
            match blobs.try_for_each(|blob| self.shared.objects.check(machine, &blob)) {
                Ok(()) => self.edit(|edit| {
                    edit.delete(record.key);
                    edit.merge(record.origin, &facts)?;
                    edit.keep_large_values(record.origin, &facts)
                })?,
                // It has written again, so it is awaited again.
                Err(problem) if !self.known(machine).is_given_up() => {
                    self.or_note::<()>(machine, Err(problem));
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Published {
    /// The paths that would show a large value of `machine`, had that not been passed over.
    pub(crate) fn values_passed_over(&self, machine: MachineId) -> Result<Vec<NodePath>> {
        let mut paths = Vec::new();
        for record in self.cached.passed_over(machine) {
            let record = record?;
            for fact in record.facts.iter() {
                let lost = Cell::of(&fact, record.origin);
                let (spot, node) = self.view().locate(fact.payload.path)?;
                let is_replaced = node.content.is_some_and(|winner| winner.version >= lost.version);
                if !is_replaced && !spot.makes_garbage(lost.kind, lost.version) {
                    paths.push(fact.payload.path.to_path());
                }
            }
        }
        Ok(paths)
    }
}
