//! Holds the two ways of reading against each other: the cache, and the folder's indexes.

use std::borrow::Cow;

use leaflog_format::{Kind, NodePath, PathRef};

use super::{EXAMPLES, shown};
use crate::error::{ErrorKind, Result};
use crate::objects::is_announcement;
use crate::store::Published;
use crate::tree::{Cell, Fate, KeyRange, Node, Source, Spot, View};
use crate::uncached::Archive;

/// A live record, and who has it.
pub(super) enum Held<'a> {
    Both(&'a Cell<'a>),
    OnlyCache(&'a Cell<'a>),
    OnlyFolder(&'a Cell<'a>),
    /// An entry that is alive here, whose birth day a twin has rewritten without it.
    Orphan,
}

type Visit<'v> = &'v mut dyn FnMut(PathRef, Held) -> Result<()>;

/// Calls `visit` for every live record of either, parents first.
pub(super) fn walk(now: &Published, visit: Visit) -> Result<()> {
    let folder = Archive::open(now)?.tree(None);
    let mut walk = Walk { now, view: now.view(), folder: &folder, visit };
    [NodePath::root(), NodePath::reserved()].into_iter().try_for_each(|mut root| {
        let nodes = (now.cached.node(root.as_ref())?, or_nothing(folder.node(root.as_ref()))?);
        walk.node(&mut root, &Spot::default(), nodes.0.unwrap_or_default(), nodes.1.unwrap_or_default())
    })
}

/// What the folder cannot give, it lacks.
fn or_nothing<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged) => Ok(T::default()),
        read => read,
    }
}

struct Walk<'a> {
    now: &'a Published,
    view: View<'a>,
    folder: &'a dyn Source,
    visit: Visit<'a>,
}

impl Walk<'_> {
    fn node(&mut self, path: &mut NodePath, above: &Spot, cached: Node, stored: Node) -> Result<()> {
        let (at, spot) = (path.as_ref(), self.view.step(above, path.as_ref(), &cached)?);
        // A copy of a record may differ from it in its wall time, and so in its hash.
        let beats = |a: &Cell, b: &Option<Cell>| {
            b.as_ref().is_none_or(|b| {
                a.rank() > b.rank() && (a.version, a.kind, &a.value) != (b.version, b.kind, &b.value)
            })
        };
        let is_live =
            |cell: &&Cell| !spot.makes_garbage(cell.kind, cell.version) && !is_announcement(cell.kind, at);
        for (mine, theirs) in [(&cached.content, &stored.content), (&cached.clear, &stored.clear)] {
            if let Some(cell) = theirs.as_ref().filter(is_live).filter(|cell| beats(cell, mine)) {
                (self.visit)(at, Held::OnlyFolder(cell))?;
            } else if let Some(cell) = mine.as_ref().filter(is_live) {
                (self.visit)(at, if beats(cell, theirs) { Held::OnlyCache(cell) } else { Held::Both(cell) })?;
            }
        }
        if spot.fate != Fate::Dead && self.is_orphan(at, &cached)? {
            (self.visit)(at, Held::Orphan)?;
        }
        let is_leaf = |node: &Node| node.content.as_ref().is_some_and(|cell| cell.kind.is_leaf());
        let mut mine = self.now.cached.children(at, KeyRange::ALL)?.peekable();
        if spot.fate == Fate::Dead || is_leaf(&cached) && mine.peek().is_none() {
            return Ok(());
        }
        let mut theirs =
            or_nothing(self.folder.children(at, KeyRange::ALL).map(Some))?.into_iter().flatten().peekable();
        loop {
            let key = |next: Option<&Result<(Cow<str>, Node)>>| {
                next.map(|child| child.as_ref().map(|(key, _)| key.to_string()).map_err(Clone::clone))
            };
            let first = [key(mine.peek()).transpose()?, or_nothing(key(theirs.peek()).transpose())?]
                .into_iter()
                .flatten()
                .min();
            let Some(first) = first else { return Ok(()) };
            let is_first =
                |child: &Result<(Cow<str>, Node)>| child.as_ref().is_ok_and(|(key, _)| *key == first);
            let [cached, stored] = [mine.next_if(is_first), theirs.next_if(is_first)]
                .map(|child| child.and_then(Result::ok).unwrap_or_default().1);
            path.push(&first);
            self.node(path, &spot, cached, stored)?;
            path.pop();
        }
    }

    fn is_orphan(&self, path: PathRef, cached: &Node) -> Result<bool> {
        let (Some(name), Some(Kind::Entry)) =
            (path.entry_name(), cached.content.as_ref().map(|cell| cell.kind))
        else {
            return Ok(false);
        };
        let Some(&creator) = self.now.survey.machines.keys().find(|id| id.creator() == name.creator()) else {
            return Ok(false);
        };
        Ok(self.now.cached.taken_day(creator, name.born())?.forked
            && or_nothing(self.folder.is_gone(path, name))?)
    }
}

/// For each side, the first few paths at which only it has a live record, and how many there are.
#[derive(Default)]
pub(super) struct Difference {
    pub only_in_cache: (Vec<String>, u64),
    pub only_in_folder: (Vec<String>, u64),
}

pub(super) fn count(now: &Published) -> Result<Difference> {
    let mut difference = Difference::default();
    let is_queued =
        |cell: &Cell| now.written.queued.is_some() && cell.origin.machine == now.shared.folder.me();
    walk(now, &mut |path, held| {
        let (paths, count) = match held {
            Held::Both(_) => return Ok(()),
            Held::OnlyCache(cell) if is_queued(cell) => return Ok(()),
            Held::OnlyCache(_) | Held::Orphan => &mut difference.only_in_cache,
            Held::OnlyFolder(_) => &mut difference.only_in_folder,
        };
        let name = shown(path);
        if path.is_reserved() && paths.contains(&name) {
            return Ok(());
        }
        paths.extend((paths.len() < EXAMPLES).then_some(name));
        *count += 1;
        Ok(())
    })?;
    Ok(difference)
}
