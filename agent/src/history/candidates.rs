//! Finds the removals that may have taken something at or beneath a path, in the order in which deletions are listed.

use std::cell::Cell;

use leaflog_format::{Kind, PathRef, Version};

use super::places::{FirstPlaces, place, place_len, version_at};
use super::{Deleted, entry_killers, removals, visit_unless_many};
use crate::error::{Error, Result};
use crate::store::Published;
use crate::tree::Fate;
use crate::uncached::{Archive, Found};

/// The first search takes so many candidates more than the listing has room for, since some turn out to have taken nothing.
const SPARE_CANDIDATES: usize = 200;
/// For a listing with room for more than this, the first search already takes all.
const SHORT_LISTING: usize = 10_000;

/// For a short listing, the first search finds only the newest candidates, and skips older logs. A second finds all the rest, if it comes to that.
pub(super) struct Candidates<'a> {
    now: &'a Published,
    archive: &'a Archive,
    top: PathRef<'a>,
    /// The place after which the listing starts.
    after: Option<&'a [u8]>,
    /// What is left of the last search. Each row is a candidate's place, and then its JSON.
    rows: Box<dyn Iterator<Item = Result<Vec<u8>>>>,
    next_search: Option<Search>,
}

/// Which candidates one search is for.
struct Search {
    /// The last place that an earlier search has covered.
    covered: Option<Vec<u8>>,
    at_most: Option<usize>,
}

impl<'a> Candidates<'a> {
    /// The candidates for a listing of what was at and beneath `top`, which has room for `limit` deletions.
    pub fn new(
        now: &'a Published,
        archive: &'a Archive,
        top: PathRef<'a>,
        after: Option<&'a [u8]>,
        limit: Option<usize>,
    ) -> Self {
        let at_most = limit.filter(|&limit| limit <= SHORT_LISTING).map(|limit| limit + SPARE_CANDIDATES);
        let next_search = Some(Search { covered: None, at_most });
        Self { now, archive, top, after, rows: Box::new(std::iter::empty()), next_search }
    }

    pub fn next(&mut self) -> Result<Option<Deleted>> {
        loop {
            if let Some(row) = self.rows.next().transpose()? {
                let json = &row[place_len(&row)..];
                return serde_json::from_slice(json).map(Some).map_err(|error| Error::output(error.into()));
            }
            let Some(search) = self.next_search.take() else { return Ok(None) };
            self.search(search)?;
        }
    }

    /// Whether the listing starts after this place, and after all that lies beneath its path.
    fn is_passed(&self, place: &[u8]) -> bool {
        let start_of_those_beneath = &place[..place.len() - 1];
        self.after.is_some_and(|after| place < after && !after.starts_with(start_of_those_beneath))
    }

    fn search(&mut self, Search { covered, at_most }: Search) -> Result<()> {
        let mut rows = self.archive.sorter();
        let mut first_places = FirstPlaces::new(at_most);
        let floor = Cell::default();
        self.each_candidate(&floor, &mut |path, removal| {
            let mut row = place(removal.cell.version, path);
            let is_covered = covered.as_ref().is_some_and(|covered| row <= *covered);
            if is_covered || self.is_passed(&row) || !first_places.admit(&row) {
                return Ok(());
            }
            floor.set(first_places.border().map(version_at).unwrap_or_default());
            let candidate = Deleted {
                path: path.to_string(),
                version: removal.cell.version.to_string(),
                machine: self.now.name_of(self.now.survey.first_writer(&removal.cell)),
                time: removal.cell.wall.to_string(),
                value: None,
            };
            serde_json::to_writer(&mut row, &candidate).expect("plain data is always JSON");
            rows.push(row)
        })?;
        let border = first_places.border().map(<[u8]>::to_vec);
        self.next_search = border.map(|border| Search { covered: Some(border), at_most: None });
        // Rows that were admitted early may have fallen past the border since, where others are missing.
        let is_covered = move |row: &Vec<u8>| !first_places.excludes(&row[..place_len(row)]);
        self.rows =
            Box::new(rows.finish()?.distinct().take_while(move |row| row.as_ref().map_or(true, &is_covered)));
        Ok(())
    }

    /// Visits each path that may have been taken, with the removal that would have done it. Removals below `floor` may be left out.
    fn each_candidate(
        &self,
        floor: &Cell<Version>,
        visit: &mut dyn FnMut(PathRef, &Found) -> Result<()>,
    ) -> Result<()> {
        let Self { now, archive, top, after, .. } = *self;
        for removal in removals(archive, top)?.iter().chain(&entry_killers(archive, top)?) {
            visit(top, removal)?;
        }
        let present = now.view();
        let mut consider = |found: Found| {
            let path = found.path.as_ref();
            let is_owned = found.cell.kind == Kind::Entry && found.cell.target().is_some();
            if found.is_removal() {
                visit(path, &found)?;
            } else if is_owned && present.locate(path)?.0.fate == Fate::Dead {
                entry_killers(archive, path)?.iter().try_for_each(|removal| visit(path, removal))?;
            }
            Ok(())
        };
        if !visit_unless_many(archive, top, &mut consider)? {
            archive.removals_beneath(
                top,
                floor,
                after.map_or(Version(u64::MAX), version_at),
                &mut consider,
            )?;
            archive.dependants_beneath(top, &mut consider)?;
        }
        Ok(())
    }
}
