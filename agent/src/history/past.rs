//! The tree at a moment of the past. Each read of it is whole, or fails.
//!
//! Each root states a *horizon*: states of the tree before that time need records that compaction has dropped. A
//! machine whose clock was far ahead leaves a horizon in the future, which says nothing of what is really missing.
//! Refusing all of history until then would help nobody, so each path is then checked by itself: every later write
//! names the version that it replaced, and the state is known if that record is still there.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leaflog_format::{EntryName, Kind, NodePath, PathRef, Time, Version};
use parking_lot::Mutex;

use super::{moment, visit_beneath};
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Detached, Published, Store};
use crate::tree::{Children, KeyRange, Node, Source};
use crate::uncached::{Archive, Found, Moment, Tree};

/// A horizon that is no further ahead than this is waited out.
const CLOCK_ERROR: Duration = Duration::from_secs(60);

impl Store {
    /// Calls `look` with the present state and the archive behind it, and fails if that archive lacked any write
    /// that the present has.
    pub(super) fn look_back<T>(
        &self,
        mut look: impl FnMut(&Arc<Published>, &Arc<Archive>) -> Result<T>,
    ) -> Result<T> {
        let mut look_once = |now: &Arc<Published>| {
            let archive = Archive::behind(now)?;
            let answer =
                look(now, &archive).inspect_err(|error| now.shared.folder.doubts().doubt_file_of(error));
            // A missing file explains any other error, such as a path that seems absent.
            archive.check_has_present().and(answer)
        };
        self.read_folder(|| {
            let now = self.published();
            match look_once(&now) {
                Err(error) if error.kind() == ErrorKind::Cache => look_once(&self.rebuilt(&now)?),
                answer => answer,
            }
        })
    }

    /// As [`look_back`](Self::look_back), for a question that may scan the logs. A scan fails on any log that is missing or
    /// damaged, whatever its paths, so the question is then asked again without one.
    pub(super) fn look_back_scanning<T>(
        &self,
        mut look: impl FnMut(&Arc<Published>, &Arc<Archive>) -> Result<T>,
    ) -> Result<T> {
        match self.look_back(&mut look) {
            Err(error) if error.is_about_a_file() => self.look_back(|now, archive| {
                archive.forgo_scans();
                look(now, archive)
            }),
            answer => answer,
        }
    }
}

/// The tree at one moment.
pub(super) struct Past {
    tree: Tree,
    moment: Moment,
    /// Whether a horizon lies in the future, so that each path has to pass [`Past::check_path`].
    checks_paths: bool,
    /// Whether any machine has dropped anything.
    is_compacted: bool,
    /// This machine's clock.
    clock: Time,
    /// The paths that have passed [`Past::check_path`].
    checked: Mutex<BTreeSet<NodePath>>,
}

impl Past {
    /// The tree at the moment that a user has named.
    pub fn at(now: &Published, archive: &Arc<Archive>, time: &str) -> Result<Self> {
        Self::at_moment(now, archive, moment::parse(time, now.shared.host.clock.now())?)
    }

    /// The trees just before and just after the batch with this version.
    pub fn around(now: &Published, archive: &Arc<Archive>, version: Version) -> Result<[Self; 2]> {
        // A horizon has only a time. If that is the batch's own, what the batch replaced may have been dropped.
        Self::at_moment(now, archive, Moment::Time(Time(version.time().0.saturating_sub(1))))?;
        let up_to = |version| Self::at_moment(now, archive, Moment::Version(version));
        Ok([up_to(Version(version.0.saturating_sub(1)))?, up_to(version)?])
    }

    fn at_moment(now: &Published, archive: &Arc<Archive>, moment: Moment) -> Result<Self> {
        let clock = now.shared.host.clock.now();
        let mut whole_from = Time(0);
        let mut checks_paths = false;
        for (_, horizon) in archive.horizons() {
            checks_paths |= horizon > clock.max(moment.time());
            // A horizon far in the future hides the real one, which the history window stands in for.
            let is_believable = horizon.since(clock) <= CLOCK_ERROR;
            whole_from = whole_from.max(if is_believable { horizon.min(clock) } else { now.window_start() });
        }
        if moment.time() < whole_from {
            return Err(Error::refused(format_args!(
                "history is whole only from {whole_from}, since compaction has dropped what is older; ask for a later time"
            )));
        }
        let is_compacted = archive.horizons().any(|(_, horizon)| horizon > Time(0));
        let tree = archive.tree(Some(moment));
        Ok(Self { tree, moment, checks_paths, is_compacted, clock, checked: Mutex::default() })
    }

    /// Fails if a write at `path` after the moment has replaced a record that is no longer kept. `node` is what the
    /// kept records give for the moment.
    fn check_path(&self, path: PathRef, node: &Node) -> Result<()> {
        if !self.is_compacted || self.checked.lock().contains(&path.to_path()) {
            return Ok(());
        }
        let archive = &self.tree.archive;
        // A machine with a right clock leaves writes from the far future out of its horizon.
        let is_in_future = |found: &Found| found.cell.version.time().since(self.clock) > CLOCK_ERROR;
        if !self.checks_paths && !archive.cached_winners(path)?.iter().any(is_in_future) {
            return Ok(());
        }
        let mut records = archive.register(path, Kind::Value)?;
        records.extend(archive.register(path, Kind::Clear)?);
        let then = node.cells().map(|cell| cell.version).max().unwrap_or_default();
        let later: Vec<_> = records.iter().filter(|found| !self.moment.includes(found)).collect();
        let replaced = later.iter().map(|found| found.cell.replaced).filter(|&version| version > then);
        let mut missing = BTreeSet::<Version>::from_iter(replaced);
        for found in records.iter().filter(|found| !found.collected) {
            missing.remove(&found.cell.version);
        }
        // A removal names the highest version at or beneath its path.
        if !missing.is_empty() && later.iter().any(|found| found.is_removal()) {
            visit_beneath(archive, path, &mut |found| {
                if !found.collected {
                    missing.remove(&found.cell.version);
                }
                Ok(())
            })?;
        }
        let is_collected =
            |found: &Found| found.collected && self.moment.includes(found) && found.cell.version > then;
        // Writes under the wrong clock are what a horizon cannot account for, and they may have replaced anything.
        let is_misdated = |found: &&Found| found.cell.wall.since(self.clock) > CLOCK_ERROR;
        if !missing.is_empty() || later.iter().any(is_misdated) || records.iter().any(is_collected) {
            return Err(Error::refused(format_args!(
                "the history of {path} is not whole at that time, since compaction has dropped part of it; ask for a \
                 later time"
            )));
        }
        self.checked.lock().insert(path.to_path());
        Ok(())
    }

    /// Passes on the result of a lookup, unless a file was missing from it.
    fn if_whole<T>(&self, found: Result<T>) -> Result<T> {
        self.tree.archive.check_has_present().and(found)
    }
}

impl Source for Past {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>> {
        let node = self.if_whole(self.tree.node(path))?.unwrap_or_default();
        self.if_whole(self.check_path(path, &node))?;
        Ok(Some(node))
    }

    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>> {
        // A child that seems dead may only lack records, which its check has to find.
        let range = KeyRange { may_skip_dead: range.may_skip_dead && !self.checks_paths, ..range.clone() };
        let mut children = self.tree.children(parent, &range)?;
        let parent = parent.to_path();
        // The folder is read as the iterator moves, so even its end may come from a missing file.
        Ok(Box::new(std::iter::from_fn(move || {
            let next = children.next().transpose().and_then(|child| {
                if self.is_compacted
                    && let Some((key, node)) = &child
                {
                    self.check_path(parent.child(key).as_ref(), node)?;
                }
                Ok(child)
            });
            self.if_whole(next).transpose()
        })))
    }

    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool> {
        self.if_whole(self.tree.is_gone(entry, name))
    }

    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>> {
        self.if_whole(self.tree.referrers(entry))
    }
}

impl Detached for Past {
    fn is_complete(&self) -> bool {
        self.tree.is_complete()
    }

    fn is_complete_so_far(&self) -> bool {
        self.tree.is_complete_so_far()
    }
}
