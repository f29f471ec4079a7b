//! Which packs of a repository are complete here, and which pack to take an object from.
//!
//! A pack is complete when its bytes are verified and so is every pack that it builds on. An object that
//! the root of a later epoch holds is taken from there, so a push outlives the logs that it was made on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt;
use std::rc::Rc;

use leaflog_format::MachineId;
use leaflog_format::packlog::{Bookmark, HEADER_BYTES, LogId, ObjectId, PackId, Place};
use parking_lot::MutexGuard;

use super::Repository;
use super::records::{Records, Writes, is_expected};
use super::requests::Link;
use super::verified_logs::{VerifiedLogs, VerifiedPrefix};
use crate::error::{Error, ErrorKind, Result};
use crate::packlog::PackLogs;
use crate::packlog::logs::LogReader;
use crate::packlog::paths::bookmark_path;
use crate::problem::Problem;
use crate::store::Store;

/// An heir may be lost too, and have heirs in turn. A reader follows this many such steps.
const MAX_HEIR_STEPS: usize = 8;

/// Why a pack is not complete.
#[derive(Clone, Debug)]
pub(super) enum Lack {
    /// The bookmark of this pack, which it is or builds on, has not arrived.
    Bookmark(PackId),
    /// Its bytes, or those of a pack that it builds on, are missing or wrong.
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

/// Which packs a search for objects looks in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SearchScope {
    OnlyThese,
    /// Also all the packs that they build on.
    WithBases,
}

/// One repository at one moment. While it exists, nothing else on this machine changes any repository.
pub(super) struct Packs<'a> {
    pub pack_logs: &'a PackLogs,
    pub records: Records<'a>,
    /// The complete roots, latest epoch first.
    pub roots: Vec<Rc<Bookmark>>,
    pub logs: LogReader<'a>,
    store: &'a Store,
    verified: VerifiedLogs,
    bookmarks: HashMap<PackId, Option<Rc<Bookmark>>>,
    /// Whether the bytes of each pack are right, for the packs that have been hashed because `verified` does not cover them.
    hashed: HashMap<PackId, Result<(), Problem>>,
    /// Likewise, what each pack lacks; `None` for one that is complete.
    lacks: HashMap<PackId, Option<Lack>>,
    /// This machine's logs that it has already tried to publish again from their spares.
    published_again: HashSet<LogId>,
    _turn: MutexGuard<'a, ()>,
}

impl<'a> Packs<'a> {
    pub fn open(Repository { store, pack_logs, name }: Repository<'a>) -> Result<Self> {
        // The lock comes first, because records that are read before it could be older than the last push.
        let _turn = pack_logs.turn.lock();
        let records = Records::new(&store.published(), name);
        let mut logs = LogReader::new(&pack_logs.folder, name);
        let verified = VerifiedLogs::load(pack_logs, &records, &mut logs);
        let mut packs = Self {
            pack_logs,
            records,
            roots: Vec::new(),
            logs,
            store,
            verified,
            bookmarks: HashMap::new(),
            hashed: HashMap::new(),
            lacks: HashMap::new(),
            published_again: HashSet::new(),
            _turn,
        };
        for log in std::mem::take(&mut packs.verified.invalidated) {
            packs.check_log(log)?;
        }
        packs.find_roots()?;
        Ok(packs)
    }

    /// Fills `roots`. A complete heir of a root takes the root's place.
    fn find_roots(&mut self) -> Result<()> {
        for root in self.records.starts()?.into_iter().rev().filter_map(|(_, start)| start.root) {
            let heirs = self.find_bookmark(root)?.map(|root| root.heirs.clone()).unwrap_or_default();
            for pack in heirs.into_iter().chain([root]) {
                if self.lack(pack)?.is_none() {
                    let root = self.bookmark(pack)?;
                    self.roots.push(root);
                    break;
                }
            }
        }
        Ok(())
    }

    pub fn me(&self) -> MachineId {
        self.pack_logs.folder.me()
    }

    pub fn writes(&self) -> Writes<'a> {
        Writes::new(self.store, self.records.name, self.me())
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
        let mut generation = vec![place.pack];
        for _ in 0..MAX_HEIR_STEPS {
            for pack in std::mem::take(&mut generation) {
                generation.extend(self.find_bookmark(pack)?.iter().flat_map(|bookmark| &bookmark.heirs));
            }
            for &pack in &generation {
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
        // A chain of pushes is as long as the history, which is too deep for recursion. Each pack is on the stack twice:
        // first alone, to be checked, and then with its bases, to be decided once they have been.
        let mut stack: Vec<(PackId, Option<Vec<Place>>)> = vec![(pack, None)];
        while let Some((pack, bases)) = stack.pop() {
            if let Some(bases) = bases {
                let lack = bases.iter().find_map(|base| self.lacks.get(&base.pack)?.clone());
                self.lacks.insert(pack, lack);
                continue;
            }
            let bookmark = self.find_bookmark(pack)?;
            let is_known_complete = bookmark.as_deref().is_some_and(is_expected)
                && pack.offset < self.verified.complete_end(pack.log);
            if is_known_complete || self.lacks.contains_key(&pack) {
                continue;
            }
            // The pack counts as incomplete until its bases are decided, so a circle of bookmarks ends here.
            self.lacks.insert(pack, Some(Lack::Bookmark(pack)));
            let Some(bookmark) = bookmark else { continue };
            if let Err(problem) = self.check(&bookmark) {
                self.lacks.insert(pack, Some(Lack::File(problem)));
                continue;
            }
            let bases = self.bases(&bookmark)?;
            stack.push((pack, Some(bases.clone())));
            stack.extend(bases.iter().map(|base| (base.pack, None)));
        }
        Ok(self.lacks.get(&pack).cloned().flatten())
    }

    /// Fails unless the pack is complete.
    pub fn require(&mut self, pack: PackId) -> Result<()> {
        match self.lack(pack)? {
            Some(lack) => Err(lack.into()),
            None => Ok(()),
        }
    }

    /// Whether a pack's own bytes are right. If they are this machine's and are wrong, it first publishes them again
    /// from its spare log.
    pub fn check(&mut self, bookmark: &Bookmark) -> Result<(), Problem> {
        let PackId { log, offset, .. } = bookmark.pack;
        if is_expected(bookmark) && self.verified.get(log).is_some_and(|prefix| offset < prefix.ends[0]) {
            return Ok(());
        }
        if let Some(known) = self.hashed.get(&bookmark.pack) {
            return known.clone();
        }
        let mut outcome = self.pack_logs.check(&mut self.logs, bookmark);
        if outcome.is_err() && log.machine == self.me() && self.published_again.insert(log) {
            let bookmarks = self.records.bookmarks_in(log, 0..=u64::MAX);
            if let Err(error) =
                bookmarks.and_then(|bookmarks| self.pack_logs.publish_again(self.records.name, &bookmarks))
            {
                tracing::warn!("cannot publish a pack log again: {error}");
            }
            self.logs.close(log);
            outcome = self.pack_logs.check(&mut self.logs, bookmark);
        }
        self.hashed.insert(bookmark.pack, outcome.clone());
        outcome
    }

    /// Checks each pack of a log, for [`failed`](Self::failed).
    pub fn check_log(&mut self, log: LogId) -> Result<()> {
        let bookmarks = self.records.bookmarks_in(log, 0..=u64::MAX)?;
        for bookmark in bookmarks.into_iter().filter(is_expected) {
            // The outcome stays in `hashed`.
            let _ = self.check(&bookmark);
        }
        Ok(())
    }

    /// The packs that are expected, and whose bytes were found not to be right.
    pub fn failed(&mut self) -> Result<Vec<Rc<Bookmark>>> {
        let wrong = self.hashed.iter().filter(|(_, outcome)| outcome.is_err()).map(|(&pack, _)| pack);
        let mut failed = Vec::new();
        for pack in BTreeSet::from_iter(wrong) {
            failed.push(self.bookmark(pack)?);
        }
        failed.retain(|bookmark| is_expected(bookmark));
        Ok(failed)
    }

    /// Has the store's status name each [`failed`](Self::failed) pack, until its bytes are right.
    pub fn report_failed(&mut self) -> Result<()> {
        let paths =
            Vec::from_iter(self.failed()?.iter().map(|lost| bookmark_path(self.records.name, lost.pack)));
        if paths.is_empty() { Ok(()) } else { self.store.await_bytes_again(&paths) }
    }

    /// Gives `visit` the packs `from` and all that they build on, nearest first, until it returns false.
    fn walk(
        &mut self,
        from: &[PackId],
        mut visit: impl FnMut(&mut LogReader, &Bookmark, Vec<Place>) -> Result<bool>,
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

    /// The places of those of `ids` that the packs `within` hold.
    pub fn locate(
        &mut self,
        mut ids: Vec<ObjectId>,
        within: &BTreeSet<PackId>,
        scope: SearchScope,
    ) -> Result<Vec<Place>> {
        let mut places = Vec::new();
        let mut visited = 0;
        self.walk(&Vec::from_iter(within.iter().copied()), |logs, bookmark, _| {
            let held: HashSet<ObjectId> = logs.held(bookmark, &ids)?.iter().map(|entry| entry.id).collect();
            places.extend(
                ids.extract_if(.., |id| held.contains(id)).map(|id| Place { id, pack: bookmark.pack }),
            );
            visited += 1;
            Ok(!ids.is_empty() && (scope == SearchScope::WithBases || visited < within.len()))
        })?;
        Ok(places)
    }

    /// Saves what has been found out about the packs, so that the next push or fetch need not check them again.
    pub fn remember(&mut self) -> Result<()> {
        // Only a prefix of a log can be remembered, so the packs in between are checked too, such as that of a deleted
        // branch. Their bases may lie in further logs, so this goes on until no new pack turns up.
        let mut prefixes = BTreeMap::new();
        let mut packs_seen = 0;
        while packs_seen < self.lacks.len() {
            packs_seen = self.lacks.len();
            let places = BTreeSet::from_iter(self.lacks.keys().map(|pack| (pack.log, pack.offset)));
            // The places are sorted, so the map keeps the highest offset of each log.
            for (log, last_offset) in BTreeMap::from_iter(places) {
                if let Some(prefix) = self.check_prefix(log, last_offset)? {
                    prefixes.insert(log, prefix);
                }
            }
        }
        let is_listed = |pack: &PackId| {
            self.bookmarks[pack].as_deref().is_some_and(is_expected)
                && prefixes.get(&pack.log).is_some_and(|prefix| pack.offset < prefix.complete)
        };
        // A pack may be saved as complete only together with all the packs that it builds on.
        let lists_all_complete = self.lacks.iter().all(|(pack, lack)| lack.is_some() || is_listed(pack));
        for (log, prefix) in prefixes {
            let complete = if lists_all_complete { prefix.complete } else { self.verified.complete_end(log) };
            self.verified.set(log, VerifiedPrefix { complete, ..prefix });
        }
        self.verified.save(self.pack_logs, self.records.name);
        Ok(())
    }

    /// Checks each pack of a log up to the one at `last_offset`, and returns what is then known of the log. That is nothing
    /// if the packs of twins overlap in it, or if it has changed meanwhile.
    fn check_prefix(&mut self, log: LogId, last_offset: u64) -> Result<Option<VerifiedPrefix>> {
        let before = self.verified.get(log);
        let mut complete = self.verified.complete_end(log);
        let mut next_offset = complete;
        let mut are_all_complete = true;
        let mut last_right = None;
        for bookmark in self.bookmarks_through(log, next_offset, last_offset)? {
            if bookmark.pack.offset > next_offset {
                break;
            }
            let overlaps = bookmark.pack.offset < next_offset;
            next_offset = next_offset.max(bookmark.ends()[0]);
            if !is_expected(&bookmark) {
                continue;
            }
            if overlaps {
                return Ok(None);
            }
            if self.check(&bookmark).is_err() {
                break;
            }
            are_all_complete &= self.lack(bookmark.pack)?.is_none();
            if are_all_complete {
                complete = next_offset;
            }
            last_right = Some(bookmark);
        }
        let grown = last_right.filter(|last| before.is_none_or(|before| before.ends[0] < last.ends()[0]));
        let Some(last) = grown else { return Ok(before.map(|before| VerifiedPrefix { complete, ..before })) };
        let ends = last.ends();
        let hashes = match last.pack.offset {
            HEADER_BYTES => Some([last.info.hash, last.info.run_hash]),
            // Without the hashes nothing is remembered, and the packs are checked again next time.
            _ => self.logs.hashes(log, ends).ok(),
        };
        Ok(hashes.zip(self.logs.steady_versions(log)).map(|(hashes, versions)| VerifiedPrefix {
            ends,
            hashes,
            versions,
            complete,
        }))
    }

    /// The bookmarks of a log from the offset `first` to the end of the pack at `last`. A twin's pack may begin in the
    /// middle of that one.
    fn bookmarks_through(&self, log: LogId, first: u64, last: u64) -> Result<Vec<Bookmark>> {
        let mut bookmarks = self.records.bookmarks_in(log, first..=last)?;
        let end = bookmarks.iter().map(|bookmark| bookmark.ends()[0]).max().unwrap_or(0);
        bookmarks.extend(self.records.bookmarks_in(log, last.saturating_add(1)..=end.saturating_sub(1))?);
        Ok(bookmarks)
    }
}
