//! Questions about a part of the tree that is too large to go through path by path.
//!
//! These scan the days' tables and logs, whatever the paths in them, and read only the payloads that may matter.

use std::cell::Cell;
use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use itertools::Itertools;
use leaflog_format::index::{Hit, Place};
use leaflog_format::{PathRef, Version};

use super::day::IndexedDay;
use super::search::{Halt, Search};
use super::{Archive, Found};
use crate::error::Result;
use crate::store::Published;
use crate::tree::{KeyRange, Source};

impl Archive {
    /// Whether the logs hold every record that the cache has, so that a scan misses nothing. They may not once somebody has
    /// accepted the loss of a machine's files.
    pub fn can_be_scanned(&self) -> bool {
        let has_loss = |now: &Arc<Published>| now.survey.machines.values().any(|it| it.has_accepted_loss());
        !self.forgoes_scans.load(Ordering::Relaxed) && !self.present.as_ref().is_some_and(has_loss)
    }

    /// Has every question go path by path. That is slower, but needs only the logs that have records of those paths.
    pub fn forgo_scans(&self) {
        self.forgoes_scans.store(true, Ordering::Relaxed);
    }

    /// How many records a scan goes through. A bundle is one.
    pub fn records(&self) -> u64 {
        let open_logs =
            self.machines.values().flat_map(|machine| &machine.open).flat_map(|day| &day.index.meta.logs);
        let sealed = self.roots().flat_map(|(_, root)| &root.years.parts).map(|year| year.records);
        sealed.chain(open_logs.map(|log| log.end.records.into())).fold(0, u64::saturating_add)
    }

    /// Whether [`beneath`](Self::beneath) would go through more than `many` rows or cached children. It reads no record.
    pub fn has_more_beneath(&self, parent: PathRef, many: usize) -> Result<bool> {
        if let Some(now) = &self.present
            && now.cached.children(parent, KeyRange::ALL)?.nth(many).is_some()
        {
            return Ok(true);
        }
        let id = parent.address().id();
        let mut rows = 0;
        self.search(Search {
            floor: &Cell::default(),
            days: &|table, _| table.days_of_parent(id).ok(),
            rows: &|index| index.by_parent(id),
            take: &mut |_, places| {
                rows += places.len();
                Ok(())
            },
        })?;
        Ok(rows > many)
    }

    /// Visits the records whose versions lie from `floor` to `ceiling`, each day's newest first, and some perhaps twice. The
    /// visitor may raise the floor. A bundle comes as one record, and nothing is left out for being purged.
    pub fn newest_first(
        &self,
        floor: &Cell<Version>,
        ceiling: Version,
        visit: &mut dyn FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        let is_wanted = |hit: &Hit| (floor.get()..=ceiling).contains(&hit.version());
        self.search(Search {
            floor,
            days: &|_, _| None,
            rows: &|index| index.hits().filter_ok(|(_, hit)| is_wanted(hit)).collect(),
            take: &mut |day, mut rows| {
                rows.sort_unstable_by_key(|(_, hit)| (Reverse(hit.version()), order_in_logs(hit)));
                for (id, hit) in rows.into_iter().take_while(|(_, hit)| is_wanted(hit)) {
                    visit(day.read_hit(&self.files, id, hit)?)?;
                }
                Ok(())
            },
        })
    }

    /// Visits the clears and tombstones beneath `top` whose versions lie from `floor` to `ceiling`, unless they are purged. Some
    /// may come twice. Later logs come first, and the visitor may raise the floor.
    pub fn removals_beneath(
        &self,
        top: PathRef,
        floor: &Cell<Version>,
        ceiling: Version,
        visit: &mut dyn FnMut(Found) -> Result<()>,
    ) -> Result<()> {
        self.search(Search {
            floor,
            days: &|_, _| None,
            rows: &|index| Ok(index.meta.logs.iter().map(|log| (log.id, log.end.records)).collect()),
            take: &mut |day, logs| {
                for (log, end) in logs.into_iter().rev() {
                    let mut removals = self.files.removals(&log, end)?;
                    removals.retain(|(_, version)| (floor.get()..=ceiling).contains(version));
                    let place = |(record, _)| Place { log: log.number, record };
                    self.visit_those_beneath(
                        top,
                        day,
                        &removals.into_iter().map(place).collect_vec(),
                        visit,
                    )?;
                }
                Ok(())
            },
        })
    }

    /// Visits every record beneath `top` that points at an entry, and every large value there, unless it is purged. Some may come twice.
    pub fn dependants_beneath(&self, top: PathRef, visit: &mut dyn FnMut(Found) -> Result<()>) -> Result<()> {
        self.search(Search {
            floor: &Cell::default(),
            days: &|_, _| None,
            rows: &|index| index.with_targets(),
            take: &mut |day, mut places| {
                places.sort_unstable();
                self.visit_those_beneath(top, day, &places, visit)
            },
        })
    }

    fn visit_those_beneath(
        &self,
        top: PathRef,
        day: &IndexedDay,
        places: &[Place],
        visit: &mut dyn FnMut(Found) -> Result<()>,
    ) -> Result<(), Halt> {
        let is_beneath = |path: PathRef| top.key_towards(path).is_some();
        day.read_each(&self.files, places, is_beneath, |found| {
            if is_beneath(found.path.as_ref()) && !self.is_purged(&found) {
                visit(found)?;
            }
            Ok(())
        })
    }
}

/// Records that are read in this order need each block only once.
fn order_in_logs(hit: &Hit) -> (u32, u32) {
    match *hit {
        Hit::Narrow(_, place) => (place.log, place.record),
        Hit::Wide { log, block, .. } => (log, block),
    }
}
