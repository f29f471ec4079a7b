//! Brings an earlier state back as one new batch.
//!
//! Deleting an entry is final, so a dead one returns as a copy under a new name, with what it owned, and
//! each link to it is pointed at the copy.

use std::collections::BTreeMap;

use leaflog_format::{Hash, Kind, NodePath, PathRef};
use serde::{Deserialize, Serialize};

use super::must_not_be_in_array;
use super::past::Past;
use super::renaming::{Renamed, Renaming};
use crate::batch::{Batch, Committed, Op, Summary, parse_path};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::store::{Store, absent};
use crate::tree::{Cell, Fate, KeyRange, Shown, Spot, View, plan};

/// How [`Store::restore_with`] works.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// Says what would change, and writes nothing.
    pub dry_run: bool,
    /// As [`Batch::idempotency_key`].
    pub idempotency_key: Option<String>,
}

/// What a restore changed, or in a dry run would change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Restored {
    /// Each path at which it wrote a value or an empty object.
    pub wrote: Vec<String>,
    /// Each path that it removed, with all that was beneath it.
    pub removed: Vec<String>,
    /// The deleted entries that came back. A dry run gives no new names: `to` is empty, and `wrote` has the old ones.
    pub renamed: Vec<Renamed>,
    /// The version of the write, unless there was none.
    pub version: Option<String>,
}

impl Store {
    /// Makes `path` what it was at `time` (see [`Store::snapshot_at`]), as one new write. If nothing was
    /// there, that removes it.
    ///
    /// Entries that have been deleted since return under new names, with the entries that died with them, and
    /// links and owners follow. An entry whose owner stays deleted returns without one, and a link to an entry
    /// that stays deleted is left out.
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) if `path` lies inside a deleted entry, and
    /// [`Pending`](ErrorKind::Pending) if files that may hold part of that state are not in the folder.
    pub fn restore(&self, path: &str, time: &str) -> Result<Vec<Renamed>> {
        Ok(self.restore_with(path, time, &RestoreOptions::default())?.renamed)
    }

    /// As [`restore`](Self::restore), and says what it wrote and removed.
    pub fn restore_with(&self, path: &str, time: &str, options: &RestoreOptions) -> Result<Restored> {
        let path = parse_path(path)?;
        let mut request = Batch { allow_root: true, ..Batch::default() };
        request.idempotency_key = options.idempotency_key.clone().filter(|_| !options.dry_run);
        // A retry would plan other operations, since the first attempt has changed the present.
        request.state_digest(Hash::of(format!("restore {time:?} {path}").as_bytes()));
        if let Some(answer) = self.earlier_answer(&request)? {
            return Ok(Restored::of(answer));
        }
        let batch = self.look_back(|now, archive| {
            let past = Past::at(now, archive, time)?;
            let then = View::new(&past, &now.shared.objects);
            let restoration = Restoration { then, now: now.view(), dead: BTreeMap::new(), links: Vec::new() };
            let planned = restoration.plan(request.clone(), &path, now.survey.has_whole_tree);
            // A read may do without what has not arrived yet. A restore would remove it.
            if archive.lacks_announced() { Err(files_are_late()) } else { planned }
        })?;
        if options.dry_run { self.dry_run_restore(&batch) } else { self.commit(batch).map(Restored::of) }
    }

    fn dry_run_restore(&self, batch: &Batch) -> Result<Restored> {
        self.with_published(|now| {
            let plan = plan(&now.cached, &now.shared.objects, batch, now.written.author(&now.shared))?;
            let Summary { wrote, removed, reborn, .. } = plan.summary(batch)?.unwrap_or_default();
            // The new names are chosen again at the real commit, so they would mislead.
            let old_names: BTreeMap<_, _> = plan.added.iter().map(ToString::to_string).zip(&reborn).collect();
            let under_old_name = |path: String| {
                let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
                let innermost = ends.filter_map(|end| Some((old_names.get(&path[..end])?, end))).next_back();
                innermost.map(|(old, end)| format!("{old}{}", &path[end..])).unwrap_or(path)
            };
            let wrote = wrote.into_iter().map(under_old_name).collect();
            let renamed =
                reborn.iter().map(|from| Renamed { from: from.clone(), to: String::new() }).collect();
            Ok(Restored { wrote, removed, renamed, version: None })
        })
    }
}

impl Restored {
    fn of(committed: Committed) -> Self {
        let Summary { wrote, removed, reborn, .. } = committed.summary.unwrap_or_default();
        let renamed =
            reborn.into_iter().zip(committed.added).map(|(from, to)| Renamed { from, to }).collect();
        Self { wrote, removed, renamed, version: committed.version }
    }
}

fn files_are_late() -> Error {
    let advice = "`agent status` names them, and `agent wait` returns once they are here";
    Error::new(
        ErrorKind::Pending,
        format_args!(
            "files that may hold part of that state have not arrived, so nothing was changed; {advice}"
        ),
    )
}

struct Restoration<'a> {
    then: View<'a>,
    now: View<'a>,
    /// The entries to bring back, each with its content and its owner. The content leaves out dead entries, and links
    /// to them.
    dead: BTreeMap<NodePath, (Doc, Option<NodePath>)>,
    /// Links to dead entries, which are written last: where each is, and its target.
    links: Vec<(NodePath, NodePath)>,
}

impl Restoration<'_> {
    /// Adds to `batch` the operations that make `path` what it was then.
    fn plan(mut self, mut batch: Batch, path: &NodePath, has_whole_tree: bool) -> Result<Batch> {
        let (spot, shown) = self.then.read(path.as_ref())?;
        if shown == Shown::Absent {
            must_not_be_in_array(&self.then, path)?;
            must_not_be_in_array(&self.now, path)?;
            if self.now.read(path.as_ref())?.1 == Shown::Absent {
                return Err(absent(path.as_ref(), has_whole_tree).within("neither then nor now"));
            }
            batch.push(Op::Remove(path.clone().into()));
            return self.add_dead(batch);
        }
        for above in path.as_ref().parent().into_iter().flat_map(PathRef::descent) {
            if above.entry_name().is_some() && !self.shows(above)? {
                return Err(Error::refused(format_args!(
                    "{path} lies in the deleted entry {above}; restore that instead"
                )));
            }
        }
        if let Some(doc) = self.copy(path.as_ref(), &spot, shown)? {
            // A `put` would write a lone value even if that is there already.
            let write = if matches!(doc, Doc::Object(_)) { Op::Put } else { Op::Merge };
            batch.push(write(path.clone().into(), doc));
        }
        self.follow_references(path.as_ref())?;
        self.add_dead(batch)
    }

    /// Whether an entry shows now.
    fn shows(&self, entry: PathRef) -> Result<bool> {
        match self.now.locate(entry)?.0.fate {
            // The folder has it, and the cache has not read it yet. Bringing it back would make two of it.
            Fate::Pending => Err(files_are_late()),
            fate => Ok(fate == Fate::Shows),
        }
    }

    /// What was at `path`, without the dead entries and the links to them, which it sets aside.
    fn copy(&mut self, path: PathRef, spot: &Spot, shown: Shown) -> Result<Option<Doc>> {
        if let Shown::Leaf(cell) = shown {
            let Some(target) = cell.target().filter(|_| cell.kind == Kind::Link) else {
                return self.then.leaf_doc(&cell).map(Some);
            };
            if self.shows(target)? {
                return Ok(Some(Doc::Link(target.to_string())));
            }
            self.links.push((path.to_path(), target.to_path()));
            return Ok(None);
        }
        let mut fields = Vec::new();
        let children = self.then.children(path, spot, KeyRange::ALL)?.collect::<Result<Vec<_>>>()?;
        for child in children {
            let doc = self.copy(path.child(&child.key).as_ref(), &child.spot, child.shown)?;
            if let Some(doc) = doc {
                fields.push((child.key.into(), doc));
            }
        }
        if path.entry_name().is_none() || self.shows(path)? {
            return Ok(Some(Doc::Object(fields)));
        }
        let container = self.then.source.node(path)?.unwrap_or_default().content;
        let owner = container.as_ref().and_then(Cell::target).map(PathRef::to_path);
        self.dead.insert(path.to_path(), (Doc::Object(fields), owner));
        Ok(None)
    }

    /// Sets aside, outside `restored`, the links and entries that were hidden or killed only by the death of
    /// an entry that comes back.
    fn follow_references(&mut self, restored: PathRef) -> Result<()> {
        let mut waiting: Vec<NodePath> = self.dead.keys().cloned().collect();
        while let Some(entry) = waiting.pop() {
            for referrer in self.then.refs(entry.as_ref())? {
                let path = referrer.as_ref();
                let is_copied = restored.contains(path)
                    || path.descent().any(|above| self.dead.contains_key(&above.to_path()));
                if is_copied || !self.would_show_with(path, entry.as_ref())? {
                    continue;
                }
                let (spot, shown) = self.then.read(path)?;
                self.copy(path, &spot, shown)?;
                let inside = self.dead.range(referrer.clone()..).map(|(dead, _)| dead);
                let inside = inside.take_while(|dead| dead.as_ref().bytes().starts_with(path.bytes()));
                waiting.extend(inside.cloned());
            }
        }
        Ok(())
    }

    /// Whether the link or entry at `path` would show now if `entry` did.
    fn would_show_with(&self, path: PathRef, entry: PathRef) -> Result<bool> {
        let Some(parent) = path.parent() else { return Ok(false) };
        for above in parent.descent() {
            let (spot, shown) = self.now.read(above)?;
            if spot.fate != Fate::Shows || matches!(shown, Shown::Leaf(_)) {
                return Ok(false);
            }
        }
        let (spot, node) = self.now.locate(path)?;
        Ok(node.content.is_some_and(|cell| cell.version >= spot.cleared && cell.target() == Some(entry)))
    }

    /// Adds the dead entries, and then the links to them.
    fn add_dead(self, mut batch: Batch) -> Result<Batch> {
        let renaming =
            Renaming::of(&self.dead.iter().map(|(path, (_, owner))| (path.clone(), owner.clone())).collect());
        for entry in &renaming.order {
            let (doc, owner) = &self.dead[entry];
            let owner = match owner {
                Some(owner) if self.dead.contains_key(owner) || self.shows(owner.as_ref())? => {
                    Some(renaming.place(owner.as_ref()))
                }
                _ => None,
            };
            batch.push(Op::Add { under: renaming.place_above(entry), doc: doc.clone(), owner });
        }
        for (link, target) in &self.links {
            if let Some(target) = renaming.link_to(target) {
                batch.push(Op::Put(renaming.place(link.as_ref()), Doc::Link(target)));
            }
        }
        let reborn = renaming.order.iter().map(ToString::to_string).collect();
        batch.summary = Some(Summary { reborn, ..Summary::default() });
        Ok(batch)
    }
}
