//! Counts the records that only the cache or only the folder has.
//!
//! The two are not read at one moment. A commit in between is only in the folder, and a record that compaction drops in
//! between is only in the cache. But a second comparison would not find those same records, so only what every comparison
//! finds is counted.

use std::collections::HashSet;

use leaflog_format::Hash;

use super::compare::{Side, walk_beside};
use super::wording::{EXAMPLES, path_name};
use crate::error::Result;
use crate::store::{Published, Roots, Store};
use crate::tree::Cell;
use crate::uncached::Archive;

/// How often the comparison is repeated while seals and compactions go on beneath it.
const ATTEMPTS: usize = 24;

/// The paths at which only one side has a live record.
#[derive(Default)]
pub(super) struct Discrepancies {
    pub only_in_cache: CountedPaths,
    pub only_in_folder: CountedPaths,
    /// Whether either side lacked files that are announced, which may account for all of them.
    pub lacked_files: bool,
    /// A number that stands for each of those records.
    records: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct CountedPaths {
    /// The names of the first few.
    pub first: Vec<String>,
    pub count: u64,
}

pub(super) fn find(store: &Store) -> Result<Discrepancies> {
    let mut found = store.with_published(|now| count(now, None))?;
    for _ in 1..ATTEMPTS {
        if found.records.is_empty() {
            break;
        }
        store.catch_up()?;
        let roots = Roots::of(&store.published());
        found = store.with_published(|now| count(now, Some(&found.records)))?;
        if !found.records.is_empty() && !store.have_roots_changed(&roots)? {
            break;
        }
    }
    Ok(found)
}

/// Compares once. If there was an `earlier` comparison, only what that found too is counted.
fn count(now: &Published, earlier: Option<&HashSet<u64>>) -> Result<Discrepancies> {
    let mut found = Discrepancies::default();
    let is_queued =
        |cell: &Cell| now.written.queued.is_some() && cell.origin.machine == now.shared.folder.me();
    let archive = Archive::open(now)?;
    walk_beside(now, &archive, &mut |path, side| {
        let (paths, record) = match side {
            Side::Both(_) => return Ok(()),
            Side::OnlyCache(cell) if is_queued(cell) => return Ok(()),
            Side::OnlyCache(cell) => (&mut found.only_in_cache, cell.hash(path)),
            Side::Orphan => (&mut found.only_in_cache, Hash::of(path.bytes())),
            Side::OnlyFolder(cell) => (&mut found.only_in_folder, cell.hash(path)),
        };
        if earlier.is_some_and(|earlier| !earlier.contains(&record.prefix())) {
            return Ok(());
        }
        found.records.insert(record.prefix());
        let name = path_name(path);
        if path.is_reserved() && paths.first.contains(&name) {
            return Ok(());
        }
        if paths.first.len() < EXAMPLES {
            paths.first.push(name);
        }
        paths.count += 1;
        Ok(())
    })?;
    if !found.records.is_empty() {
        found.lacked_files = !now.survey.complete || !archive.is_complete();
    }
    Ok(found)
}
