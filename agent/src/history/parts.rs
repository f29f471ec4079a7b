//! The past of texts and counters. No record holds one of their values, so the parts are folded again, batch by batch.

use leaflog_format::parts::Role;
use leaflog_format::{Hash, Kind, PathRef, Time, Version};

use crate::error::Result;
use crate::json::quote;
use crate::tree::Cell;
use crate::tree::parts::{Folded, Part, count, keep_winners, updates};
use crate::uncached::{Archive, Found};

/// Every part that history has of one text or counter.
pub(super) struct Lifetime {
    /// Its id and its kind.
    pub head: (Version, Kind),
    /// Oldest first.
    pub parts: Vec<Part<'static>>,
    /// Its head, unless compaction has dropped that.
    record: Option<Cell<'static>>,
}

/// The texts and counters that have been at `path`, oldest first.
pub(super) fn lifetimes(archive: &Archive, path: PathRef) -> Result<Vec<Lifetime>> {
    let mut parts = Vec::new();
    archive.beneath(path, &mut |child, found| {
        if found.path.as_ref() == child && !archive.is_purged(&found) {
            parts.extend(Part::of(child.key(), found.cell));
        }
        Ok(())
    })?;
    parts.sort_by_key(|part| (part.head(), part.cell.version, part.key));
    parts.dedup_by_key(|part| (part.cell.version, part.key));
    let heads = if parts.is_empty() { Vec::new() } else { archive.register(path, Kind::Value)? };
    let lifetime = |parts: &[Part<'static>]| {
        let head = parts[0].head();
        let record = heads.iter().rfind(|found| (found.cell.version, found.cell.kind) == head);
        Lifetime { head, parts: parts.to_vec(), record: record.map(|found| found.cell.clone()) }
    };
    Ok(parts.chunk_by(|a, b| a.head() == b.head()).map(lifetime).collect())
}

/// A write as it would be if it had put this JSON at `path`. Without any, it counts as collected.
pub(super) fn as_put(path: PathRef, part: &Cell, json: Option<String>) -> Found {
    let collected = json.is_none();
    let kind = if collected { Kind::Large } else { Kind::Value };
    let value = json.unwrap_or_default().into_bytes();
    // The value may be longer than any payload, so it needs a hash of its own.
    let cell = Cell { kind, stored_hash: Some(Hash::of(&value)), value: value.into(), ..*part };
    Found { path: path.to_path(), cell, collected }
}

impl Lifetime {
    /// As much of its last value as can be shown, as JSON. What has been typed beside characters that are gone comes last, with a
    /// line for each insertion.
    /// Unless history `is_whole` from before its end, a counter gives a string with the sum of the increments that are left.
    pub fn last_value(&self, is_whole: bool) -> Option<String> {
        let mut parts = self.parts.clone();
        keep_winners(&mut parts);
        if self.head.1 == Kind::Counter && !(is_whole && self.record.is_some()) {
            parts.retain(|part| part.key.role == Role::Total);
            return count(0, &parts).ok().map(|sum| quote(&format!("{sum:+}")));
        }
        if self.head.1 == Kind::Counter {
            return count(self.start(), &parts).ok().map(|count| count.to_string());
        }
        let mut updates: Vec<_> = updates(&parts).into_iter().flatten().collect();
        updates.retain(|update| update.outline().is_ok());
        updates.sort_by_key(|update| update.rank());
        let mut folded = Folded::new(self.head.0, None);
        updates.iter().try_for_each(|update| folded.offer(update)).ok()?;
        let placed = Some(folded.string().to_owned()).filter(|string| !string.is_empty());
        Some(quote(&Vec::from_iter(placed.into_iter().chain(folded.waiting_strings())).join("\n")))
    }

    /// The version of the oldest write that its parts hold anything of.
    pub fn oldest_version(&self, path: PathRef) -> Version {
        let oldest = |part: &Part| part.cell.oldest_version(path.child(&part.key.text()).as_ref());
        let start =
            self.record.as_ref().filter(|head| head.start_of_counter() != 0).map(|head| head.replaced);
        self.parts.iter().map(oldest).chain(start).min().unwrap_or_default()
    }

    /// The number that a counter was made from.
    fn start(&self) -> i128 {
        self.record.as_ref().map_or(0, Cell::start_of_counter)
    }

    /// Calls `visit`, oldest first, for each batch that has changed it and that is `wanted`. History is whole from the `horizon`
    /// on, and a value that may depend on a dropped part is left out.
    pub fn each_write(
        &self,
        path: PathRef,
        horizon: Time,
        wanted: impl Fn(Version) -> bool,
        visit: &mut dyn FnMut(&Found) -> Result<()>,
    ) -> Result<()> {
        let is_text = self.head.1 == Kind::Text;
        // Only a later squash makes garbage of an edit. A counter may have lost a total at any time before its last.
        let last_overwrite = self.parts.iter().rfind(|part| !is_text || part.key.role == Role::Squash);
        let is_doubtful = |version: Version| {
            version.time() < horizon && last_overwrite.is_some_and(|last| last.cell.version > version)
        };
        let mut text = Some(Folded::new(self.head.0, None));
        let mut counted = Vec::new();
        let mut has_shown_all = false;
        for batch in self.parts.chunk_by(|a, b| a.cell.version == b.cell.version) {
            let record = &batch[0].cell;
            let is_squash = batch.iter().all(|part| part.key.role == Role::Squash);
            let before =
                text.as_mut().filter(|_| is_squash && has_shown_all).map(|text| text.string().to_owned());
            if is_text {
                text = text.and_then(|text| with_updates(text, batch));
            } else {
                counted.extend_from_slice(batch);
                keep_winners(&mut counted);
            }
            // A squash is a write of its own only where it stands in for edits that have been dropped.
            if before.is_some() && before.as_deref() == text.as_mut().map(Folded::string) {
                continue;
            }
            has_shown_all = !is_doubtful(record.version) && text.as_ref().is_some_and(Folded::is_whole);
            if wanted(record.version) {
                let json = match text.as_mut().filter(|_| has_shown_all) {
                    Some(text) if is_text => Some(quote(text.string())),
                    Some(_) => count(self.start(), &counted).ok().map(|count| count.to_string()),
                    None => None,
                };
                visit(&as_put(path, record, json))?;
            }
        }
        Ok(())
    }
}

/// The text with the updates of one batch, unless one has a flaw.
fn with_updates(mut text: Folded, batch: &[Part]) -> Option<Folded> {
    let mut updates = updates(batch).into_iter().collect::<Result<Vec<_>, _>>().ok()?;
    updates.sort_by_key(|update| update.rank());
    updates.iter().try_for_each(|update| text.offer(update)).ok().map(|()| text)
}
