//! Which packs of a repository are complete here, and which pack to take an object from.
//!
//! A pack is complete when its bytes are verified and so is every pack that it builds on. An object that
//! the root of a later epoch holds is taken from there, so a push outlives the logs that it was made on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt;
use std::rc::Rc;

use leaflog_format::packlog::{Bookmark, HEADER_BYTES, LogId, ObjectId, PackId, Place};
use parking_lot::MutexGuard;

use super::checked::{Checked, Prefix};
use super::records::{Records, Writes};
use super::requests::Link;
use super::{PackLogs, Repository};
use crate::error::{Error, ErrorKind, Result};
use crate::packlog::logs::Logs;
use crate::packlog::paths::bookmark_path;
use crate::problem::Problem;
use crate::store::Store;

/// How many times in a row a lost pack's place may have been taken by another that was lost.
const MAX_GENERATIONS: usize = 8;

/// Why a pack is not complete.
#[derive(Clone, Debug)]
pub(super) enum Lack {
    Bookmark(PackId),
    File(Problem),
}

impl fmt::Display for Lack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Lack::Bookmark(pack) => {
                write!(f, "an earlier push from machine {} is not here", pack.log.machine)
            }
            Lack::File(problem) => problem.fmt(f),
        }
    }
}

impl From<Lack> for Error {
    fn from(lack: Lack) -> Self {
        Error::new(ErrorKind::Pending, format_args!("the repository changed meanwhile ({lack}); try again"))
    }
}

/// One repository at one moment. While it exists, nothing else on this machine changes any repository.
pub(super) struct Packs<'a> {
    pub local: &'a PackLogs,
    pub records: Records<'a>,
    /// The complete roots, latest epoch first.
    pub roots: Vec<Rc<Bookmark>>,
    pub logs: Logs<'a>,
    store: &'a Store,
    checked: Checked,
    bookmarks: HashMap<PackId, Option<Rc<Bookmark>>>,
    /// What was found out about the packs that `checked` does not cover: their bytes, and their completeness.
    hashed: HashMap<PackId, Result<(), Problem>>,
    found: HashMap<PackId, Option<Lack>>,
    mended: HashSet<LogId>,
    _turn: MutexGuard<'a, ()>,
}

impl<'a> Packs<'a> {
    pub fn open(Repository { store, local, name }: Repository<'a>) -> Result<Self> {
        // The turn first: records read before it could be older than the last push.
        let _turn = local.turn.lock();
        let (records, mut logs) = (Records::new(&store.published(), name), Logs::new(&local.folder, name));
        let checked = Checked::load(local, &records, &mut logs);
        let (roots, bookmarks, hashed, found, mended) = Default::default();
        let mut packs =
            Self { local, records, roots, logs, store, checked, bookmarks, hashed, found, mended, _turn };
        for log in std::mem::take(&mut packs.checked.spoilt) {
            packs.check_log(log)?;
        }
        for root in packs.records.starts()?.into_iter().rev().filter_map(|(_, start)| start.root) {
            let heirs = packs.find_bookmark(root)?.map(|root| root.heirs.clone()).unwrap_or_default();
            for pack in heirs.into_iter().chain([root]) {
                if packs.lack(pack)?.is_none() {
                    let root = packs.bookmark(pack)?;
                    packs.roots.push(root);
                    break;
                }
            }
        }
        Ok(packs)
    }

    pub fn writes(&self) -> Writes<'a> {
        Writes::new(self.store, self.records.name, self.local.folder.me())
    }

    fn find_bookmark(&mut self, pack: PackId) -> Result<Option<Rc<Bookmark>>> {
        if !self.bookmarks.contains_key(&pack) {
            self.bookmarks.insert(pack, self.records.bookmark(pack)?.map(Rc::new));
        }
        Ok(self.bookmarks[&pack].clone())
    }

    pub fn bookmark(&mut self, pack: PackId) -> Result<Rc<Bookmark>> {
        Ok(self.find_bookmark(pack)?.ok_or(Lack::Bookmark(pack))?)
    }

    /// The same object, in the latest epoch that has it, or in a pack that has taken the place of its own.
    pub fn resolve(&mut self, place: Place) -> Result<Place> {
        for root in self.roots.iter().filter(|root| root.pack.log.epoch > place.pack.log.epoch) {
            if !self.logs.held(root, &[place.id])?.is_empty() {
                return Ok(Place { id: place.id, pack: root.pack });
            }
        }
        let mut lost = vec![place.pack];
        for _ in 0..MAX_GENERATIONS {
            for pack in std::mem::take(&mut lost) {
                lost.extend(self.find_bookmark(pack)?.iter().flat_map(|bookmark| &bookmark.heirs));
            }
            for &pack in &lost {
                if self.lack(pack)?.is_none() {
                    let heir = self.bookmark(pack)?;
                    if !self.logs.held(&heir, &[place.id])?.is_empty() {
                        return Ok(Place { id: place.id, pack });
                    }
                }
            }
        }
        Ok(place)
    }

    fn bases(&mut self, bookmark: &Bookmark) -> Result<Vec<Place>> {
        bookmark.bases.iter().map(|&base| self.resolve(base)).collect()
    }

    /// What keeps a pack from being complete, if anything does.
    pub fn lack(&mut self, pack: PackId) -> Result<Option<Lack>> {
        // Not by recursion: a chain of pushes is as long as the history.
        let mut stack: Vec<(PackId, Option<Vec<Place>>)> = vec![(pack, None)];
        while let Some((pack, bases)) = stack.pop() {
            if let Some(bases) = bases {
                let lack = bases.iter().find_map(|base| self.found.get(&base.pack)?.clone());
                self.found.insert(pack, lack);
                continue;
            }
            let bookmark = self.find_bookmark(pack)?;
            let is_expected = bookmark.as_ref().is_some_and(|bookmark| bookmark.heirs.is_empty());
            if is_expected && pack.offset < self.checked.complete_end(pack.log)
                || self.found.contains_key(&pack)
            {
                continue;
            }
            // This stands until its bases are decided, which also ends a circle of bookmarks.
            self.found.insert(pack, Some(Lack::Bookmark(pack)));
            let Some(bookmark) = bookmark else { continue };
            if let Err(problem) = self.check(&bookmark) {
                self.found.insert(pack, Some(Lack::File(problem)));
                continue;
            }
            let bases = self.bases(&bookmark)?;
            stack.push((pack, Some(bases.clone())));
            stack.extend(bases.iter().map(|base| (base.pack, None)));
        }
        Ok(self.found.get(&pack).cloned().flatten())
    }

    /// Fails unless the pack is complete.
    pub fn require(&mut self, pack: PackId) -> Result<()> {
        self.lack(pack)?.map_or(Ok(()), |lack| Err(lack.into()))
    }

    /// Whether a pack's own bytes are right. This machine's are first mended, if they can be.
    pub fn check(&mut self, bookmark: &Bookmark) -> Result<(), Problem> {
        let PackId { log, offset, .. } = bookmark.pack;
        if bookmark.heirs.is_empty() && self.checked.get(log).is_some_and(|prefix| offset < prefix.ends[0]) {
            return Ok(());
        }
        if let Some(known) = self.hashed.get(&bookmark.pack) {
            return known.clone();
        }
        let mut outcome = self.local.check(&mut self.logs, bookmark);
        if outcome.is_err() && log.machine == self.local.folder.me() && self.mended.insert(log) {
            let bookmarks = self.records.bookmarks_in(log, 0..=u64::MAX);
            if let Err(error) = bookmarks.and_then(|bookmarks| self.local.mend(self.records.name, &bookmarks))
            {
                tracing::warn!("cannot publish a pack log again: {error}");
            }
            self.logs.close(log);
            outcome = self.local.check(&mut self.logs, bookmark);
        }
        self.hashed.insert(bookmark.pack, outcome.clone());
        outcome
    }

    /// Checks each pack of a log, for [`failed`](Self::failed).
    pub fn check_log(&mut self, log: LogId) -> Result<()> {
        let bookmarks = self.records.bookmarks_in(log, 0..=u64::MAX)?;
        // Each outcome is kept in `hashed`.
        bookmarks
            .iter()
            .filter(|bookmark| bookmark.heirs.is_empty())
            .for_each(|bookmark| _ = self.check(bookmark));
        Ok(())
    }

    /// The packs that are expected, and whose bytes were found not to be right.
    pub fn failed(&mut self) -> Result<Vec<Rc<Bookmark>>> {
        let failed = self.hashed.iter().filter(|(_, outcome)| outcome.is_err()).map(|(&pack, _)| pack);
        let failed = BTreeSet::from_iter(failed).into_iter().map(|pack| self.bookmark(pack));
        failed
            .filter(|bookmark| !bookmark.as_ref().is_ok_and(|bookmark| !bookmark.heirs.is_empty()))
            .collect()
    }

    /// Has the store's status name each of [`failed`](Self::failed), until it is right.
    pub fn report(&mut self) -> Result<()> {
        let paths =
            Vec::from_iter(self.failed()?.iter().map(|lost| bookmark_path(self.records.name, lost.pack)));
        if paths.is_empty() { Ok(()) } else { self.store.await_bytes_again(&paths) }
    }

    /// Gives `visit` the packs `from` and all that they build on, nearest first, until it returns false.
    fn walk(
        &mut self,
        from: &[PackId],
        mut visit: impl FnMut(&mut Logs, &Bookmark, Vec<Place>) -> Result<bool>,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        let mut queue: VecDeque<PackId> = from.iter().copied().filter(|&pack| seen.insert(pack)).collect();
        while let Some(pack) = queue.pop_front() {
            self.require(pack)?;
            let bookmark = self.bookmark(pack)?;
            let bases = self.bases(&bookmark)?;
            queue.extend(bases.iter().map(|base| base.pack).filter(|&pack| seen.insert(pack)));
            if !visit(&mut self.logs, &bookmark, bases)? {
                break;
            }
        }
        Ok(())
    }

    /// The first `limit` of the packs `from` and those that they build on.
    pub fn ancestry(&mut self, from: &[PackId], limit: usize) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        self.walk(from, |_, bookmark, bases| {
            links.push(Link { pack: bookmark.pack, objects: bookmark.info.objects, bases });
            Ok(links.len() < limit)
        })?;
        Ok(links)
    }

    /// Where those of `ids` are that the packs `within` hold or, if `deep`, any pack that they build on.
    pub fn locate(
        &mut self,
        mut ids: Vec<ObjectId>,
        within: &BTreeSet<PackId>,
        deep: bool,
    ) -> Result<Vec<Place>> {
        let (mut places, mut visited) = (Vec::new(), 0);
        self.walk(&Vec::from_iter(within.iter().copied()), |logs, bookmark, _| {
            let held: HashSet<ObjectId> = logs.held(bookmark, &ids)?.iter().map(|entry| entry.id).collect();
            places.extend(
                ids.extract_if(.., |id| held.contains(id)).map(|id| Place { id, pack: bookmark.pack }),
            );
            visited += 1;
            Ok(!ids.is_empty() && (deep || visited < within.len()))
        })?;
        Ok(places)
    }

    /// Adds what was found out to the cache.
    pub fn remember(&mut self) -> Result<()> {
        // No ref needs a deleted branch's pack, but a log is known by a prefix, so such gaps are checked too.
        let (mut prefixes, mut known) = (BTreeMap::new(), 0);
        while known < self.found.len() {
            known = self.found.len();
            let places = BTreeSet::from_iter(self.found.keys().map(|pack| (pack.log, pack.offset)));
            for (log, last) in BTreeMap::from_iter(places) {
                prefixes.extend(self.prefix(log, last)?.map(|prefix| (log, prefix)));
            }
        }
        let is_listed = |pack: &PackId| {
            let is_expected = self.bookmarks[pack].as_ref().is_some_and(|bookmark| bookmark.heirs.is_empty());
            is_expected && prefixes.get(&pack.log).is_some_and(|prefix| pack.offset < prefix.complete)
        };
        let closed = self.found.iter().all(|(pack, lack)| lack.is_some() || is_listed(pack));
        for (log, prefix) in prefixes {
            let complete = if closed { prefix.complete } else { self.checked.complete_end(log) };
            self.checked.set(log, Prefix { complete, ..prefix });
        }
        self.checked.save(self.local, self.records.name);
        Ok(())
    }

    /// What is known of a log after looking at each pack up to the one at `last`, unless it changed meanwhile.
    fn prefix(&mut self, log: LogId, last: u64) -> Result<Option<Prefix>> {
        let (before, start) = (self.checked.get(log), self.checked.complete_end(log));
        let (mut next, mut complete, mut all_complete, mut right) = (start, start, true, None);
        // To the end of the last pack, and not its start: a twin's pack may begin in the middle of it.
        let mut bookmarks = self.records.bookmarks_in(log, start..=last)?;
        let end = bookmarks.iter().map(|bookmark| bookmark.ends()[0]).max().unwrap_or(0);
        bookmarks.extend(self.records.bookmarks_in(log, last.saturating_add(1)..=end.saturating_sub(1))?);
        for bookmark in bookmarks {
            if bookmark.pack.offset > next {
                break;
            }
            let overlaps = bookmark.pack.offset < next;
            next = next.max(bookmark.ends()[0]);
            if !bookmark.heirs.is_empty() {
                continue;
            }
            if overlaps {
                return Ok(None);
            }
            if self.check(&bookmark).is_err() {
                break;
            }
            all_complete &= self.lack(bookmark.pack)?.is_none();
            complete = if all_complete { next } else { complete };
            right = Some(bookmark);
        }
        let grown = right.filter(|last| before.is_none_or(|before| before.ends[0] < last.ends()[0]));
        let Some(last) = grown else { return Ok(before.map(|before| Prefix { complete, ..before })) };
        let hashes = match last.pack.offset {
            HEADER_BYTES => Some([last.info.hash, last.info.run_hash]),
            // Without the hashes nothing is remembered, and the packs are checked again next time.
            _ => self.logs.hashes(log, last.ends()).ok(),
        };
        Ok(hashes.zip(self.logs.steady(log)).map(|(hashes, stats)| Prefix {
            ends: last.ends(),
            hashes,
            stats,
            complete,
        }))
    }
}
