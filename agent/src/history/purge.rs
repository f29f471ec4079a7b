//! Writes a purge: a removal, and the records that make all before it no part of history.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::{Addresses, Facts, Kind, NodePath, Payload, Version};

use super::{must_not_be_in_array, removals, visit_beneath};
use crate::error::{Error, Result};
use crate::purges;
use crate::store::Store;
use crate::tree::{Fate, Source, View};
use crate::uncached::{Archive, Found};

/// A purge that has been written.
pub(crate) struct WrittenPurge {
    /// Where its records are.
    pub place: NodePath,
    /// Whether any record was known at or beneath its path, live or not.
    pub has_found_any: bool,
}

/// What a purge has to cover. It comes from the folder, since the cache forgets what has been removed.
struct Reach {
    /// The purged path, and then each entry elsewhere that dies or has died with it.
    paths: Vec<NodePath>,
    /// The highest version at or beneath the purged path.
    replaced: Version,
    /// The highest version of all that it covers, and of the removals above those.
    floor: Version,
}

impl Reach {
    fn of(archive: &Arc<Archive>, path: &NodePath) -> Result<Self> {
        let mut reach = Self { paths: vec![path.clone()], replaced: Version(0), floor: Version(0) };
        let mut named = BTreeSet::from([path.clone()]);
        let mut searched = 0;
        while let Some(top) = reach.paths.get(searched).cloned() {
            let (highest, entries) = search(archive, &top)?;
            if searched == 0 {
                reach.replaced = highest;
            }
            let above = removals(archive, top.as_ref())?.into_iter().map(|removal| removal.cell.version);
            reach.floor = above.fold(reach.floor.max(highest), Version::max);
            for entry in entries {
                for owned in owned_by(archive, &entry)? {
                    if !owned.as_ref().descent().any(|above| named.contains(&above.to_path())) {
                        named.insert(owned.clone());
                        reach.paths.push(owned);
                    }
                }
            }
            searched += 1;
        }
        Ok(reach)
    }
}

/// The highest version at and beneath `top`, and each entry there.
fn search(archive: &Archive, top: &NodePath) -> Result<(Version, BTreeSet<NodePath>)> {
    let top = top.as_ref();
    let mut highest = Version(0);
    let mut entries = BTreeSet::from_iter(top.entry_name().map(|_| top.to_path()));
    let mut note = |found: Found| {
        highest = highest.max(found.cell.version);
        let beneath = found.path.as_ref().descent().skip(top.depth());
        entries.extend(beneath.filter(|path| path.entry_name().is_some()).map(|entry| entry.to_path()));
        Ok(())
    };
    for kind in [Kind::Value, Kind::Clear] {
        archive.register(top, kind)?.into_iter().try_for_each(&mut note)?;
    }
    visit_beneath(archive, top, &mut note)?;
    Ok((highest, entries))
}

/// The entries, dead or alive, whose containers name `owner`.
fn owned_by(archive: &Arc<Archive>, owner: &NodePath) -> Result<Vec<NodePath>> {
    let mut referrers = archive.tree(None).referrers(owner.as_ref())?;
    // The others are links, and no link is at the path of an entry.
    referrers.retain(|path| path.as_ref().entry_name().is_some());
    Ok(referrers)
}

/// A tombstone must have a higher version than the entry's container, so it cannot be written before that has been seen.
fn must_not_be_unknown_entry(view: &View, archive: &Archive, path: &NodePath) -> Result<()> {
    let path = path.as_ref();
    if path.entry_name().is_none()
        || view.locate(path)?.0.fate == Fate::Dead
        || !archive.register(path, Kind::Entry)?.is_empty()
    {
        return Ok(());
    }
    Err(Error::refused(format_args!(
        "no entry {path} is known here, so nothing was purged; if another machine has added it, wait until it has arrived"
    )))
}

impl Store {
    /// Removes `path` whether or not anything shows there, and logs that as a purge.
    pub(crate) fn write_purge(&self, path: &NodePath) -> Result<WrittenPurge> {
        let Reach { paths, replaced, floor } = self.look_back(|now, archive| {
            must_not_be_in_array(&now.view(), path)?;
            must_not_be_unknown_entry(&now.view(), archive, path)?;
            Reach::of(archive, path)
        })?;
        let shared = self.shared();
        let me = shared.folder.me();
        let wall = shared.host.clock.now();
        let version = Version::next(wall, floor, me).ok_or_else(|| {
            Error::refused(format_args!("no version is left above the writes at {path}; run `agent doctor`"))
        })?;
        let kind = if path.as_ref().entry_name().is_some() { Kind::Tombstone } else { Kind::Clear };
        let mut facts = Facts::default();
        let removal = Payload { kind, wall, replaced, path: path.as_ref(), value: &[] };
        facts.write(&mut Addresses::default(), version, removal);
        purges::write(&paths, version, wall, &mut facts);
        self.with_engine(|engine| engine.carry(me, &facts))?;
        Ok(WrittenPurge {
            place: purges::place_of(path.as_ref(), version),
            has_found_any: replaced > Version(0),
        })
    }
}
