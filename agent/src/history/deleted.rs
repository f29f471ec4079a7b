//! Lists what has been removed and is still absent, with the versions that bring it back.

use std::sync::Arc;

use leaflog_format::{Kind, NodePath, PathRef, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::candidates::Candidates;
use super::lacking::Lacking;
use super::past::Past;
use super::places::{parse_cursor, place};
use super::undo::{Undos, by_lineage};
use super::{FEW_RECORDS, must_not_be_in_array};
use crate::batch::{parse_path, parse_read_path};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Published, Store};
use crate::tree::{KeyRange, Shown, ShownChild, Spot, View};
use crate::uncached::Archive;

/// Looking at a removal takes about as long as looking at so many of the keys that it took.
const KEYS_PER_REMOVAL: u64 = 32;
/// Once a listing has looked at so many keys in vain, it scans the logs for what is [`Lacking`].
const KEYS_BEFORE_SCAN: u64 = 1000;
/// A longer scan is put off for longer: by one key for so many records in the folder.
const RECORDS_PER_KEY: u64 = 128;

/// Which deletions are wanted. The default is all of them, without their values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeletedOptions {
    /// At most so many.
    pub limit: Option<usize>,
    /// Only those that are listed after the one with this version, followed by this path.
    pub after: Option<String>,
    /// Gives what each held too.
    pub values: bool,
}

/// Something that has been removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deleted {
    /// Where it was.
    pub path: String,
    /// The version of the batch that removed it, which [`Store::undo`] takes.
    pub version: String,
    /// The name of the machine that removed it.
    pub machine: String,
    /// When, by that machine's clock, in RFC 3339.
    pub time: String,
    /// What it held, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "super::even_null")]
    pub value: Option<Box<RawValue>>,
}

/// What showed at a path just before it was removed.
pub(crate) struct Held<'h, 'v> {
    pub view: &'h View<'v>,
    pub path: PathRef<'h>,
    pub spot: &'h Spot,
    pub shown: &'h Shown<'v>,
    archive: &'h Archive,
}

impl Held<'_, '_> {
    /// Whether it is an object with so many children that even the first of them is slow to read.
    #[cfg_attr(not(feature = "service"), expect(dead_code))]
    pub fn is_large(&self) -> Result<bool> {
        Ok(*self.shown == Shown::Object && self.archive.has_more_beneath(self.path, FEW_RECORDS)?)
    }
}

type Describe<'d, T> = dyn Fn(Deleted, Held) -> Result<Option<T>> + 'd;

impl Store {
    /// What has been removed at and beneath `path` within history and is still absent, newest first. An object is listed as
    /// one, or by the keys that it lacks if it has been made again or replaced by a value. An entry that went with its owner is listed too.
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) if files that this machine has read are not in the folder just now.
    pub fn deleted(&self, path: &str, options: &DeletedOptions) -> Result<Vec<Deleted>> {
        self.deleted_as(path, options.after.as_deref(), options.limit, &|deleted, held| {
            let value =
                options.values.then(|| held.view.raw(held.path, held.spot, held.shown)).transpose()?;
            Ok(Some(Deleted { value, ..deleted }))
        })
    }

    /// As [`deleted`](Self::deleted), with what `describe` makes of each removal. One of which it makes nothing is left out.
    pub(crate) fn deleted_as<T>(
        &self,
        path: &str,
        after: Option<&str>,
        limit: Option<usize>,
        describe: &Describe<T>,
    ) -> Result<Vec<T>> {
        let top = parse_read_path(path)?;
        let after = after.map(parse_cursor).transpose()?;
        self.look_back_scanning(|now, archive| {
            must_not_be_in_array(&now.view(), &top)?;
            let undos = Undos::of(archive, &now.view())?;
            let after = after.as_deref();
            let mut listing = Listing {
                now,
                archive,
                undos,
                top: &top,
                limit,
                describe,
                after,
                listed: Vec::new(),
                patience: KEYS_BEFORE_SCAN + archive.records() / RECORDS_PER_KEY,
                lacking: None,
            };
            let mut candidates = Candidates::new(now, archive, top.as_ref(), after, limit);
            while !listing.is_full()
                && let Some(candidate) = candidates.next()?
            {
                match listing.examine(&candidate) {
                    // History no longer has the state before it, so it cannot be undone.
                    Err(error) if error.kind() == ErrorKind::Refused => {}
                    examined => examined?,
                }
            }
            Ok(listing.listed)
        })
    }
}

/// Whether a value is at `path`. Unlike a read, it never looks beneath the path.
fn has_value(view: &View, path: PathRef) -> Result<bool> {
    let (spot, node) = view.locate(path)?;
    Ok(spot.live(&node).is_some_and(|cell| cell.kind.is_leaf()))
}

struct Listing<'a, T> {
    now: &'a Published,
    archive: &'a Arc<Archive>,
    undos: Undos,
    top: &'a NodePath,
    limit: Option<usize>,
    describe: &'a Describe<'a, T>,
    after: Option<&'a [u8]>,
    listed: Vec<T>,
    /// How many more keys may be looked at without listing one, before a scan is worth its time.
    patience: u64,
    lacking: Option<Lacking>,
}

impl<T> Listing<'_, T> {
    fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| self.listed.len() >= limit)
    }

    /// Whether all that the removal with this version took at and beneath `path` is known to be there again. Looking at
    /// that path is as much work as so many `keys`.
    fn is_known_to_be_back(&mut self, path: PathRef, version: Version, keys: u64) -> Result<bool> {
        self.patience = self.patience.saturating_sub(keys);
        if self.patience == 0 && self.lacking.is_none() && self.archive.can_be_scanned() {
            // Removals come newest first, so this serves all that follow too.
            self.lacking = Some(Lacking::of(self.now, self.archive, self.top.as_ref(), version)?);
        }
        Ok(self.lacking.as_ref().is_some_and(|lacking| !lacking.overlaps(path)))
    }

    /// Lists what a candidate has removed, if its batch is what made its path absent.
    fn examine(&mut self, candidate: &Deleted) -> Result<()> {
        let version: Version = candidate.version.parse().map_err(Error::invalid)?;
        let path = parse_path(&candidate.path)?;
        let path = path.as_ref();
        if self.is_known_to_be_back(path, version, KEYS_PER_REMOVAL)? {
            return Ok(());
        }
        let [before, after] = Past::around(self.now, self.archive, version)?;
        let [before, after] = [&before, &after].map(|past| View::new(past, &self.now.shared.objects));
        let (spot, shown) = before.read(path)?;
        let has_taken_something = match shown {
            Shown::Absent => false,
            // A value that replaces an object takes that object's keys.
            Shown::Object if has_value(&after, path)? => true,
            _ => self.is_absent_after(&after, path, version)?,
        };
        if !has_taken_something {
            return Ok(());
        }
        // An owned entry may lie in something that the same batch removed, and that is listed in its place.
        if path.entry_name().is_some()
            && path != self.top.as_ref()
            && let Some(parent) = path.parent()
            && after.locate(path)?.1.content.is_none_or(|record| record.kind != Kind::Tombstone)
            && after.read(parent)?.1 == Shown::Absent
        {
            return Ok(());
        }
        let held = Held { view: &before, path, spot: &spot, shown: &shown, archive: self.archive };
        self.list_absent(held, version, candidate)
    }

    /// Whether nothing shows at `path` just `after` the batch with this version.
    fn is_absent_after(&self, after: &View, path: PathRef, version: Version) -> Result<bool> {
        // A read would go through every child of a large object that the batch has cleared. But only what the same batch
        // wrote can have outlived that clear.
        if self.archive.can_be_scanned()
            && after.locate(path)?.0.cleared == version
            && self.archive.has_more_beneath(path, FEW_RECORDS)?
        {
            let mut has_written_there = false;
            self.archive.with_version(version, &mut |found| {
                has_written_there |= !found.is_removal() && path.contains(found.path.as_ref());
            })?;
            if !has_written_there {
                return Ok(true);
            }
        }
        Ok(after.read(path)?.1 == Shown::Absent)
    }

    /// Lists what a path `held` if that path is absent. If something is there again, it lists the keys that this lacks.
    fn list_absent(&mut self, held: Held, version: Version, removal: &Deleted) -> Result<()> {
        let path = held.path;
        match shown_by_lineage(&self.now.view(), path)? {
            Shown::Object | Shown::Leaf(_) if *held.shown == Shown::Object => {
                self.list_absent_keys(held, version, removal)?
            }
            Shown::Absent
                if self.after.is_none_or(|after| *place(version, path) > *after)
                    && !self.has_been_back(path, version)? =>
            {
                // A listing that finds deletions ends soon enough by itself.
                self.patience = self.patience.saturating_add(KEYS_PER_REMOVAL);
                self.listed
                    .extend((self.describe)(Deleted { path: path.to_string(), ..removal.clone() }, held)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// Goes through the children of the object that a path `held`, and only through the lacking ones once those are known.
    fn list_absent_keys(&mut self, held: Held, version: Version, removal: &Deleted) -> Result<()> {
        let list_child = |listing: &mut Self, ShownChild { key, spot, shown }: &ShownChild| {
            let path = held.path.child(key);
            if listing.is_known_to_be_back(path.as_ref(), version, 1)? {
                return Ok(());
            }
            listing.list_absent(Held { path: path.as_ref(), spot, shown, ..held }, version, removal)
        };
        for child in held.view.children(held.path, held.spot, KeyRange::ALL)? {
            let child = child?;
            list_child(self, &child)?;
            if self.is_full() {
                break;
            }
            if let Some(keys) = self.lacking.as_ref().and_then(|lacking| lacking.keys_of(held.path)) {
                for key in keys.iter().filter(|key| ***key > *child.key) {
                    if self.is_full() {
                        break;
                    }
                    held.view.child(held.path, key)?.iter().try_for_each(|child| list_child(self, child))?;
                }
                break;
            }
        }
        Ok(())
    }

    /// Whether an undo of this removal has brought `path` back. If it is absent again, a later removal is listed for it.
    fn has_been_back(&self, path: PathRef, removal: Version) -> Result<bool> {
        for undo in self.undos.of_batch(removal) {
            let [_, undone] = Past::around(self.now, self.archive, undo)?;
            if shown_by_lineage(&View::new(&undone, &self.now.shared.objects), path)? != Shown::Absent {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn shown_by_lineage<'v>(view: &View<'v>, path: PathRef) -> Result<Shown<'v>> {
    by_lineage(view, path)?.map_or(Ok(Shown::Absent), |there| Ok(view.read(there.as_ref())?.1))
}
