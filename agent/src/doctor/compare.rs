//! Compares the two ways of reading: the cache, and the folder's indexes.

use std::borrow::Cow;

use leaflog_format::{Kind, NodePath, PathRef};

use super::unless_unreadable;
use super::wording::{EXAMPLES, path_name};
use crate::error::Result;
use crate::objects::is_announcement;
use crate::store::Published;
use crate::tree::{Cell, Fate, KeyRange, Node, Source, Spot, View};
use crate::uncached::Archive;

/// A live record, and who has it.
pub(super) enum Side<'a> {
    Both(&'a Cell<'a>),
    OnlyCache(&'a Cell<'a>),
    OnlyFolder(&'a Cell<'a>),
    /// An entry that is alive here, whose birth day a twin has rewritten without it.
    Orphan,
}

type VisitRecord<'v> = &'v mut dyn FnMut(PathRef, Side) -> Result<()>;

/// Calls `visit` for every live record of the cache or the folder, parents first. What cannot be read from the folder
/// counts as missing there.
pub(super) fn walk(now: &Published, visit: VisitRecord) -> Result<()> {
    let folder = Archive::open(now)?.tree(None);
    let mut comparison = Comparison { now, view: now.view(), folder: &folder, visit };
    for mut root in [NodePath::root(), NodePath::reserved()] {
        let cached = now.cached.node(root.as_ref())?.unwrap_or_default();
        let stored = unless_unreadable(folder.node(root.as_ref()))?.unwrap_or_default();
        comparison.node(&mut root, &Spot::default(), cached, stored)?;
    }
    Ok(())
}

struct Comparison<'a> {
    now: &'a Published,
    view: View<'a>,
    folder: &'a dyn Source,
    visit: VisitRecord<'a>,
}

impl Comparison<'_> {
    /// Compares the node that the cache has at `path` with the one that is `stored` in the folder, and all beneath.
    fn node(&mut self, path: &mut NodePath, above: &Spot, cached: Node, stored: Node) -> Result<()> {
        let at = path.as_ref();
        let spot = self.view.step(above, at, &cached)?;
        self.compare_records(at, &spot, &cached, &stored)?;
        if spot.fate != Fate::Dead && self.is_orphan(at, &cached)? {
            (self.visit)(at, Side::Orphan)?;
        }
        let is_leaf = cached.content.as_ref().is_some_and(|cell| cell.kind.is_leaf());
        let mut in_cache = self.now.cached.children(at, KeyRange::ALL)?.peekable();
        if spot.fate == Fate::Dead || (is_leaf && in_cache.peek().is_none()) {
            return Ok(());
        }
        let mut in_folder = unless_unreadable(self.folder.children(at, KeyRange::ALL).map(Some))?
            .into_iter()
            .flatten()
            .peekable();
        // Both lists of children are sorted, so the lower of their next keys comes first.
        loop {
            let keys = [key_of(in_cache.peek())?, unless_unreadable(key_of(in_folder.peek()))?];
            let Some(first) = keys.into_iter().flatten().min() else { return Ok(()) };
            let is_first = |child: &ReadChild| child.as_ref().is_ok_and(|(key, _)| *key == first);
            let (_, cached) = in_cache.next_if(is_first).and_then(Result::ok).unwrap_or_default();
            let (_, stored) = in_folder.next_if(is_first).and_then(Result::ok).unwrap_or_default();
            path.push(&first);
            self.node(path, &spot, cached, stored)?;
            path.pop();
        }
    }

    fn compare_records(&mut self, at: PathRef, spot: &Spot, cached: &Node, stored: &Node) -> Result<()> {
        let is_live =
            |cell: &&Cell| !spot.makes_garbage(cell.kind, cell.version) && !is_announcement(cell.kind, at);
        for (in_cache, in_folder) in [(&cached.content, &stored.content), (&cached.clear, &stored.clear)] {
            if let Some(cell) = in_folder.as_ref().filter(is_live).filter(|cell| beats(cell, in_cache)) {
                (self.visit)(at, Side::OnlyFolder(cell))?;
            } else if let Some(cell) = in_cache.as_ref().filter(is_live) {
                let side = if beats(cell, in_folder) { Side::OnlyCache(cell) } else { Side::Both(cell) };
                (self.visit)(at, side)?;
            }
        }
        Ok(())
    }

    fn is_orphan(&self, path: PathRef, cached: &Node) -> Result<bool> {
        let is_entry = cached.content.as_ref().is_some_and(|cell| cell.kind == Kind::Entry);
        let Some(name) = path.entry_name().filter(|_| is_entry) else { return Ok(false) };
        let Some(&creator) = self.now.survey.machines.keys().find(|id| id.creator() == name.creator()) else {
            return Ok(false);
        };
        Ok(self.now.cached.taken_day(creator, name.born())?.forked
            && unless_unreadable(self.folder.is_gone(path, name))?)
    }
}

type ReadChild<'a> = Result<(Cow<'a, str>, Node<'a>)>;

fn key_of(child: Option<&ReadChild>) -> Result<Option<String>> {
    child.map(|child| child.as_ref().map(|(key, _)| key.to_string()).map_err(Clone::clone)).transpose()
}

/// Whether `cell` wins over `other`, and is more than a copy of it. A copy may differ from its original in its wall
/// time, and so in its rank.
fn beats(cell: &Cell, other: &Option<Cell>) -> bool {
    other.as_ref().is_none_or(|other| {
        cell.rank() > other.rank()
            && (cell.version, cell.kind, &cell.value) != (other.version, other.kind, &other.value)
    })
}

/// The paths at which only one side has a live record.
#[derive(Default)]
pub(super) struct Discrepancies {
    pub only_in_cache: CountedPaths,
    pub only_in_folder: CountedPaths,
}

#[derive(Default)]
pub(super) struct CountedPaths {
    /// The names of the first few.
    pub first: Vec<String>,
    pub count: u64,
}

pub(super) fn count(now: &Published) -> Result<Discrepancies> {
    let mut found = Discrepancies::default();
    let is_queued =
        |cell: &Cell| now.written.queued.is_some() && cell.origin.machine == now.shared.folder.me();
    walk(now, &mut |path, side| {
        let paths = match side {
            Side::Both(_) => return Ok(()),
            Side::OnlyCache(cell) if is_queued(cell) => return Ok(()),
            Side::OnlyCache(_) | Side::Orphan => &mut found.only_in_cache,
            Side::OnlyFolder(_) => &mut found.only_in_folder,
        };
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
    Ok(found)
}
