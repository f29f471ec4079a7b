//! Large values whose text is lost in every copy. Readers wait for a value's text, so its loss has to be accepted.
//!
//! - Its writer removes the value, and marks the record as collected in the day's index.
//! - If the writer has been retired with its missing files given up, each reader passes over the record. Nothing is
//!   removed then, since another machine may have the text: the value shows if that ever comes.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::index::LogEntry;
use leaflog_format::{Addresses, BlobRef, Day, Facts, Hash, Kind, MachineId, NodePath, Payload, Version};

use super::{Diagnosis, unless_unreadable};
use crate::cached::keys::Space;
use crate::error::Result;
use crate::files::Packing;
use crate::store::{Published, Store};
use crate::tree::Cell;
use crate::writer::{NewDay, build_day, next_meta};

impl Store {
    /// Gives up on this machine's large values that are lost in every copy, and lists them.
    pub(super) fn accept_lost_values(&self, done: &mut Diagnosis) -> Result<()> {
        let paths = self.give_up_lost_values()?;
        for path in &paths {
            done.lost.push(format!("{path:?}: a large value that was written there is given up"));
        }
        if !paths.is_empty() {
            // The object store can now do without the files that held them, unless they held a stored file too.
            unless_unreadable(Packing::new(self).repair())?;
        }
        Ok(())
    }

    /// Gives up on this machine's large values that neither the folder nor a private copy has, and returns their paths.
    /// The caller keeps compaction from running.
    fn give_up_lost_values(&self) -> Result<Vec<NodePath>> {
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
        self.with_engine(|engine| {
            engine.tidy_large_values()?;
            engine.carry(me, &removals_of(&engine.published(), &blobs)?)
        })?;
        self.seal()?;
        let mut paths = Vec::new();
        for (day, hashes) in &records {
            paths.extend(self.mark_collected(me, *day, hashes)?);
        }
        Ok(paths)
    }

    /// Publishes the next revision of a sealed day's index, with marks on the large values whose payloads have
    /// these `hashes`, and returns their paths.
    fn mark_collected(&self, me: MachineId, day: Day, hashes: &BTreeSet<Hash>) -> Result<Vec<NodePath>> {
        let shared = self.shared();
        let (old_part, old) = self.with_engine(|engine| engine.sealed_day(me, day))?;
        let mut paths = Vec::new();
        let mut logs = old.logs.iter().map(|log| {
            let read = shared.folder.sealed_log(log).map_err(|problem| shared.own_files.error(problem))?;
            let mut collected = BTreeSet::from_iter(log.collected.iter().copied());
            for fact in read.facts.iter().filter(|fact| hashes.contains(&fact.record.hash)) {
                collected.insert(fact.record.hash);
                paths.push(fact.payload.path.to_path());
            }
            Ok((LogEntry { collected: collected.into_iter().collect(), ..log.clone() }, read))
        });
        let (files, part) = build_day(&shared, next_meta(&old, &old_part), &mut logs)?;
        // The past would show an older value where the lost one was.
        let mut new = Some(NewDay { horizon: shared.host.clock.now(), ..NewDay::of(part, files) });
        self.with_engine(|engine| engine.revise_day(me, &mut new))?;
        Ok(paths)
    }
}

/// A removal for each live value that is one of `blobs`. The removal's version is only just above the value's, so it
/// takes no later write with it, even one that has not arrived.
fn removals_of(now: &Published, blobs: &BTreeSet<BlobRef>) -> Result<Facts> {
    let mut removals = Facts::default();
    let wall = now.shared.host.clock.now();
    for path in now.cached.large_paths() {
        let path = path?;
        if let Some((value, _)) = now.cached.large_at(path)?.filter(|(_, blob)| blobs.contains(blob)) {
            let payload = Payload { kind: Kind::Clear, wall, replaced: value.version, path, value: &[] };
            removals.write(&mut Addresses::default(), Version(value.version.0 + 1), payload);
        }
    }
    Ok(removals)
}

/// The paths that would show a large value of `machine`, had that not been passed over.
pub(super) fn values_passed_over(now: &Published, machine: MachineId) -> Result<Vec<NodePath>> {
    let mut paths = Vec::new();
    for record in now.cached.passed_over(machine) {
        let record = record?;
        for fact in record.facts.iter() {
            let lost = Cell::of(&fact, record.origin);
            let (spot, node) = now.view().locate(fact.payload.path)?;
            let is_replaced = node.content.is_some_and(|winner| winner.version >= lost.version);
            if !is_replaced && !spot.makes_garbage(lost.kind, lost.version) {
                paths.push(fact.payload.path.to_path());
            }
        }
    }
    Ok(paths)
}
