//! Compares the two ways of reading: the cache, and the folder's indexes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_format::parts::PartKey;
use leaflog_format::{Kind, MachineId, NodePath, PathRef};

use super::unless_unreadable;
use crate::error::{Error, ErrorKind, Result};
use crate::objects::is_announcement;
use crate::store::Published;
use crate::tree::parts::Doom;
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
/// counts as missing there, if its writer has a file that is wrong.
///
/// It fails with [`ErrorKind::Cache`] if the cache has another value for a record than the folder has.
pub(super) fn walk(now: &Published, visit: VisitRecord) -> Result<()> {
    walk_beside(now, &Archive::open(now)?, visit)
}

/// The same, with the folder as an `archive` has it.
pub(super) fn walk_beside(now: &Published, archive: &Arc<Archive>, visit: VisitRecord) -> Result<()> {
    let folder = archive.tree(None);
    let mut comparison = Comparison { now, view: now.view(), folder: &folder, visit };
    for mut root in [NodePath::root(), NodePath::reserved()] {
        let cached = now.cached.node(root.as_ref())?.unwrap_or_default();
        let stored =
            unless_unreadable(folder.node(root.as_ref()).map(|node| Some(node.unwrap_or_default())))?;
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
    /// `stored` is `None` if a file that would tell cannot be read.
    fn node(&mut self, path: &mut NodePath, above: &Spot, cached: Node, stored: Option<Node>) -> Result<()> {
        let at = path.as_ref();
        let spot = self.view.step(above, at, &cached)?;
        self.compare_records(at, &spot, &cached, stored.as_ref())?;
        if spot.fate != Fate::Dead && self.is_orphan(at, &cached)? {
            (self.visit)(at, Side::Orphan)?;
        }
        let is_leaf = cached.content.as_ref().is_some_and(|cell| cell.kind.is_leaf());
        let mut in_cache = self.now.cached.children(at, KeyRange::ALL)?.peekable();
        let is_head = cached.content.as_ref().is_some_and(|cell| cell.kind.is_head());
        if spot.fate == Fate::Dead || (is_leaf && !is_head && in_cache.peek().is_none()) {
            return Ok(());
        }
        let listed = unless_unreadable(self.folder.children(at, KeyRange::ALL).map(Some))?;
        let mut is_cut_off = listed.is_none();
        let mut in_folder = listed.into_iter().flatten().peekable();
        let mut doomed = None;
        // Both lists of children are sorted, so the lower of their next keys comes first.
        loop {
            is_cut_off |= in_folder.peek().is_some_and(Result::is_err);
            let keys = [key_of(in_cache.peek())?, unless_unreadable(key_of(in_folder.peek()))?];
            let Some(first) = keys.into_iter().flatten().min() else { return Ok(()) };
            let is_first = |child: &ReadChild| child.as_ref().is_ok_and(|(key, _)| *key == first);
            let (_, cached) = in_cache.next_if(is_first).and_then(Result::ok).unwrap_or_default();
            let listed = in_folder.next_if(is_first).and_then(Result::ok);
            if let Some(key) = PartKey::parse(&first) {
                let doomed = match &mut doomed {
                    Some(doomed) => doomed,
                    unknown => unknown.insert(self.doomed_parts(path.as_ref())?),
                };
                if doomed.contains_key(&key) {
                    continue;
                }
            }
            path.push(&first);
            let stored = match listed {
                Some((_, stored)) => Some(stored),
                // One bad record has ended the list, but the keys after it can still be looked up.
                None if is_cut_off => unless_unreadable(
                    self.folder.node(path.as_ref()).map(|node| Some(node.unwrap_or_default())),
                )?,
                None => Some(Node::default()),
            };
            self.node(path, &spot, cached, stored)?;
            path.pop();
        }
    }

    /// The parts beneath `path`, of the cache or of the folder, that are garbage by what the cache has.
    fn doomed_parts(&self, path: PathRef) -> Result<BTreeMap<PartKey, Doom>> {
        let stored = unless_unreadable(View::new(self.folder, &self.now.shared.objects).parts(path))?;
        self.view.doomed_parts(path, &stored)
    }

    fn compare_records(
        &mut self,
        at: PathRef,
        spot: &Spot,
        cached: &Node,
        stored: Option<&Node>,
    ) -> Result<()> {
        let is_readable = stored.is_some();
        let nothing = Node::default();
        let stored = stored.unwrap_or(&nothing);
        let is_live =
            |cell: &&Cell| !spot.makes_garbage(cell.kind, cell.version) && !is_announcement(cell.kind, at);
        for (in_cache, in_folder) in [(&cached.content, &stored.content), (&cached.clear, &stored.clear)] {
            if let (Some(ours), Some(theirs)) = (in_cache, in_folder)
                && ours.value != theirs.value
                && self.must_be_one_record(ours, theirs)
            {
                return Err(Error::new(
                    ErrorKind::Cache,
                    format_args!("the cache has a wrong value at {at}"),
                ));
            }
            if let Some(cell) = in_folder.as_ref().filter(is_live).filter(|cell| beats(at, cell, in_cache)) {
                (self.visit)(at, Side::OnlyFolder(cell))?;
            } else if let Some(cell) = in_cache.as_ref().filter(is_live) {
                // Another machine's bad record can keep a path from being read, though this record's log is whole.
                let is_lacking =
                    beats(at, cell, in_folder) && (is_readable || self.has_problems(cell.origin.machine));
                (self.visit)(at, if is_lacking { Side::OnlyCache(cell) } else { Side::Both(cell) })?;
            }
        }
        Ok(())
    }

    /// Whether a record of the cache and one of the folder are the same one, whatever their values.
    fn must_be_one_record(&self, cached: &Cell, stored: &Cell) -> bool {
        let stamp = |cell: &Cell| (cell.version, cell.kind, cell.wall, cell.replaced, cell.origin);
        if cached.stored_hash.is_some() {
            return (cached.version, cached.stored_hash) == (stored.version, stored.stored_hash);
        }
        // A member of a bundle has no hash to go by. Only twins can write two records that differ in nothing else.
        let writer = self.now.survey.machines.get(&cached.origin.machine);
        stamp(cached) == stamp(stored)
            && writer.is_some_and(|known| !known.forked && !known.is_left_by_twins())
    }

    fn has_problems(&self, machine: MachineId) -> bool {
        self.now.survey.machines.get(&machine).is_none_or(|known| !known.problems.is_empty())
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
fn beats(path: PathRef, cell: &Cell, other: &Option<Cell>) -> bool {
    other.as_ref().is_none_or(|other| {
        cell.rank_against(other, path).is_gt()
            && (cell.version, cell.kind, &cell.value) != (other.version, other.kind, &other.value)
    })
}
