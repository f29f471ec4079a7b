//! Lists the writes at and beneath a path, newest first, in bounded memory.
//!
//! The indexes give records by parent and in no useful order. So each write becomes a row for the [`Sorter`], which starts
//! with its [place](super::places) in the listing.

use std::cell::Cell;

use itertools::Itertools;
use leaflog_format::parts::Role;
use leaflog_format::{Kind, NodePath, PathRef, Version};
use serde::{Deserialize, Serialize};

use super::parts::lifetimes;
use super::places::{FirstPlaces, parse_cursor, place, place_len, version_at};
use super::undo::Undos;
use super::{Revision, must_not_be_in_array, removals, revision, visit_beneath, visit_unless_many};
use crate::batch::parse_read_path;
use crate::error::{Error, Result};
use crate::sorter::{Sorted, Sorter};
use crate::store::{Published, Store};
use crate::uncached::{Archive, Found};

/// With a limit up to this, writes that cannot be within it are dropped as they are found.
const SMALL_LIMIT: usize = 50_000;

/// Which part of a history is wanted. The default is all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct HistoryOptions {
    /// At most so many writes. Should two machines have written to one path with the same version, both count as one.
    pub limit: Option<usize>,
    /// Only the writes that are listed after the one with this [cursor](Revision::cursor).
    pub after: Option<String>,
}

impl Revision {
    /// Its version followed by its path. A history that is asked for [after](HistoryOptions::after) this goes on with the
    /// next older write.
    pub fn cursor(&self) -> String {
        format!("{}{}", self.version, self.path)
    }
}

/// What follows the place in a row: whether the record is a clear, its hash, and whether its content has been collected.
/// Then comes the revision, as JSON.
const RECORD_BYTES: usize = 1 + 16 + 1;

/// Collects the rows of a listing.
struct Gathering<'a> {
    now: &'a Published,
    after: Option<&'a [u8]>,
    first_places: FirstPlaces,
    rows: Sorter<Vec<u8>>,
    /// The paths of the texts and counters that have been met.
    with_parts: Sorter<Vec<u8>>,
}

impl Gathering<'_> {
    /// Adds the writes to the texts and counters that have been met, and returns all rows.
    fn finish(mut self, archive: &Archive) -> Result<Sorted<Vec<u8>>> {
        let horizon = archive.horizon();
        let (after, limit) = (self.after, self.first_places.limit().unwrap_or(usize::MAX));
        for path in std::mem::replace(&mut self.with_parts, archive.sorter()).finish()?.distinct() {
            let path = path?;
            let path = PathRef::trusted(&path);
            for lifetime in lifetimes(archive, path)? {
                // A value is as long as the whole text, so it is worked out only if it may be listed.
                let is_listed = |version| after.is_none_or(|after| *place(version, path) > *after);
                let edits = lifetime.parts.iter().filter(|part| part.key.role != Role::Squash);
                let mut versions =
                    edits.rev().map(|part| part.cell.version).dedup().filter(|&version| is_listed(version));
                let too_old = versions.nth(limit).unwrap_or_default();
                let wanted = |version| version > too_old && is_listed(version);
                lifetime.each_write(path, horizon, wanted, &mut |write| self.offer(write))?;
            }
        }
        self.rows.finish()
    }

    fn offer(&mut self, found: &Found) -> Result<()> {
        match found.cell.kind {
            Kind::Part => {
                return self.with_parts.push(found.cell.subject(found.path.as_ref()).bytes().to_vec());
            }
            // Its batch has a part too.
            Kind::Text | Kind::Counter => return Ok(()),
            _ => {}
        }
        let mut row = place(found.cell.batch_version(), found.path.as_ref());
        if self.after.is_some_and(|after| *row <= *after) || !self.first_places.admit(&row) {
            return Ok(());
        }
        row.push((found.cell.kind == Kind::Clear).into());
        row.extend(found.cell.hash(found.path.as_ref()).0);
        row.push(found.collected.into());
        serde_json::to_writer(&mut row, &revision(self.now, found)?).expect("plain data is always JSON");
        self.rows.push(row)
    }

    /// Offers the records beneath `top` from the newest on, until no older one can be within the limit.
    fn offer_newest_beneath(&mut self, archive: &Archive, top: PathRef) -> Result<()> {
        let undos = Undos::of(archive, &self.now.view())?;
        let floor = Cell::default();
        archive.newest_first(&floor, self.after.map_or(Version(u64::MAX), version_at), &mut |record| {
            if !top.contains(record.path.as_ref()) && !record.path.as_ref().contains(top) {
                return Ok(());
            }
            // A bundle's members are in the order of the listing, so its first may show that none is needed.
            if record.cell.kind == Kind::Bundle {
                let first = record.clone().first_single();
                if self.first_places.excludes(&place(first.cell.version, first.path.as_ref())) {
                    return Ok(());
                }
            }
            for found in record.singles() {
                let path = found.path.as_ref();
                if top.contains(path) && path != top && !archive.is_purged(&found) {
                    self.offer(&found)?;
                }
            }
            if let Some(last) = self.first_places.border() {
                // An entry that an undo has brought back is listed with that undo, but dated just after its deletion.
                let oldest = version_at(last);
                floor.set(undos.oldest_reversed_since(oldest).map_or(oldest, |batch| batch.min(oldest)));
            }
            Ok(())
        })
    }
}

impl Store {
    /// The writes at and beneath `path` that are still kept, and the removals above it, newest first.
    ///
    /// # Errors
    ///
    /// [`Pending`](crate::ErrorKind::Pending) if files that this machine has read are not in the folder just now.
    pub fn history(&self, path: &str) -> Result<Vec<Revision>> {
        self.history_with(path, &HistoryOptions::default())?.collect()
    }

    /// As [`history`](Self::history), for a part of it, or for one that is too long to hold in memory. The folder has been
    /// searched by the time this returns.
    pub fn history_with(
        &self,
        path: &str,
        options: &HistoryOptions,
    ) -> Result<impl Iterator<Item = Result<Revision>> + use<>> {
        let path = parse_read_path(path)?;
        let after = options.after.as_deref().map(parse_cursor).transpose()?;
        self.look_back_scanning(|now, archive| {
            revisions(now, archive, &path, after.as_deref(), options.limit)
        })
    }
}

/// The writes at and beneath `path` that are listed after the place `after`.
pub(super) fn revisions(
    now: &Published,
    archive: &Archive,
    path: &NodePath,
    after: Option<&[u8]>,
    limit: Option<usize>,
) -> Result<impl Iterator<Item = Result<Revision>> + use<>> {
    must_not_be_in_array(&now.view(), path)?;
    let path = path.as_ref();
    let small_limit = limit.filter(|&limit| limit <= SMALL_LIMIT);
    let mut gathering = Gathering {
        now,
        after,
        first_places: FirstPlaces::new(small_limit),
        rows: archive.sorter(),
        with_parts: archive.sorter(),
    };
    for found in removals(archive, path)?.iter().chain(&archive.register(path, Kind::Value)?) {
        gathering.offer(found)?;
    }
    if small_limit.is_none() {
        visit_beneath(archive, path, &mut |found| gathering.offer(&found))?;
    } else if !visit_unless_many(archive, path, &mut |found| gathering.offer(&found))? {
        gathering.offer_newest_beneath(archive, path)?;
    }
    let rows = gathering.finish(archive)?;
    let mut listing = Listing { rows, last: Vec::new(), places_left: limit.unwrap_or(usize::MAX) };
    Ok(std::iter::from_fn(move || listing.next_revision().transpose()))
}

/// Turns sorted rows into revisions.
struct Listing {
    rows: Sorted<Vec<u8>>,
    /// The row of the last revision.
    last: Vec<u8>,
    places_left: usize,
}

impl Listing {
    fn next_revision(&mut self) -> Result<Option<Revision>> {
        while let Some(row) = self.rows.next().transpose()? {
            let (place, rest) = row.split_at(place_len(&row));
            let (record, json) = rest.split_at(RECORD_BYTES);
            if let Some(last_record) = self.last.strip_prefix(place) {
                // Replacing an object takes a clear too, which is no removal in its writer's eyes.
                let is_clear = record[0] != 0;
                let is_copy = last_record.starts_with(&record[..RECORD_BYTES - 1]);
                if is_clear || is_copy {
                    continue;
                }
            } else if self.places_left == 0 {
                break;
            } else {
                self.places_left -= 1;
            }
            let revision = serde_json::from_slice(json).map_err(|error| Error::output(error.into()))?;
            self.last = row;
            return Ok(Some(revision));
        }
        Ok(None)
    }
}
