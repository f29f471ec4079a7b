//! Removing the stored files that a directory lacks, for `file put -r --replace`.
//!
//! A file is removed only if the directory that would hold it was listed whole, and did not have its name. What is
//! excluded stays, and so does what a directory cannot hold: values, links and entries. All this is decided on the
//! tree as it was when the run began, and whatever has been written since stays too.

use leaflog_format::NodePath;

use super::Exclusions;
use crate::batch::{Batch, Op};
use crate::calls::Caller;
use crate::calls::files::stale;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Snapshot, Store};
use crate::transfer::KeyCheck;
use crate::tree::{Cell, KeyRange, Shown, Spot, View};

const REMOVALS_AT_ONCE: usize = 4096;

/// Learns what the directory has, and at the end removes the rest.
pub(super) struct Leftovers<'a> {
    store: &'a Store,
    top: &'a NodePath,
    exclusions: &'a Exclusions,
    at_start: Snapshot,
    keys: KeyCheck,
}

impl<'a> Leftovers<'a> {
    pub fn new(store: &'a Store, top: &'a NodePath, exclusions: &'a Exclusions) -> Self {
        Self { store, top, exclusions, at_start: store.snapshot(), keys: KeyCheck::new(store) }
    }

    /// Notes a name that the directory has, whether or not it is stored.
    pub fn note_present(&mut self, path: &NodePath) -> Result<()> {
        self.keys.given_once_or_more(path.as_ref())
    }

    /// Notes that every name in `dir` has been noted.
    pub fn note_listed(&mut self, dir: &NodePath) -> Result<()> {
        self.at_start.read(|view| {
            let (spot, Shown::Object) = view.read(dir.as_ref())? else { return Ok(()) };
            let mut children = view.children(dir.as_ref(), &spot, KeyRange::ALL)?;
            children.try_for_each(|child| self.keys.stored(dir.child(&child?.key).as_ref()))
        })
    }

    /// Returns how many files it has removed. Unless it `may_remove`, it fails if there is anything to remove.
    pub fn remove(self, may_remove: bool, caller: &dyn Caller) -> Result<u64> {
        let Self { store, top, exclusions, at_start, keys } = self;
        let mut remover = Remover {
            store,
            caller,
            top,
            exclusions,
            may_remove,
            queue: Vec::new(),
            files_removed: 0,
            kept: None,
        };
        at_start.read(|view| {
            keys.finish(|path| {
                let (spot, shown) = view.read(path)?;
                remover.visit(view, &path.to_path(), &spot, &shown)
            })
        })?;
        remover.commit()?;
        if let Some((first, count)) = remover.kept {
            let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            caller.warn(&format!(
                "kept {first}{more}: --replace removes only files; `agent rm` removes the rest"
            ));
        }
        Ok(remover.files_removed)
    }
}

/// A file or a whole directory that is to go.
struct Removal {
    path: NodePath,
    /// Its tag when the run began.
    etag: String,
    files: u64,
    warning: Option<String>,
}

struct Remover<'a> {
    store: &'a Store,
    caller: &'a dyn Caller,
    top: &'a NodePath,
    exclusions: &'a Exclusions,
    may_remove: bool,
    queue: Vec<Removal>,
    files_removed: u64,
    /// The first thing that stays because it is no file, and how many do.
    kept: Option<(NodePath, u64)>,
}

impl Remover<'_> {
    fn is_excluded(&self, path: &NodePath, shown: &Shown) -> bool {
        self.exclusions.cover(self.top.as_ref(), path.as_ref(), *shown == Shown::Object)
    }

    /// Removes what may go at and beneath `path`: all at once if nothing has to stay, and otherwise part by part.
    fn visit(&mut self, view: &View, path: &NodePath, spot: &Spot, shown: &Shown) -> Result<()> {
        if self.is_excluded(path, shown) {
            return Ok(());
        }
        let me = self.store.shared().folder.me();
        let mut files = 0;
        let mut all_may_go = true;
        let mut newest = None;
        let mut of_another = None;
        each_shown(view, path, spot, shown, &mut |path, shown| {
            all_may_go &= is_file_or_directory(path, shown) && !self.is_excluded(path, shown);
            if let Some(cell) = as_file(shown) {
                files += 1;
                newest = newest.max(Some(cell.version));
                if cell.origin.machine != me && of_another.is_none() {
                    of_another = Some((path.clone(), cell.origin.machine));
                }
            }
            all_may_go
        })?;
        if all_may_go {
            let warning = of_another.zip(newest).map(|((file, machine), version)| {
                stale::removal(&self.store.published(), path.as_ref(), file.as_ref(), machine, version)
            });
            let etag = view.etag(path.as_ref())?.unwrap_or_default();
            return self.push(Removal { path: path.clone(), etag, files, warning });
        }
        if !is_file_or_directory(path, shown) {
            self.kept.get_or_insert_with(|| (path.clone(), 0)).1 += 1;
            return Ok(());
        }
        view.children(path.as_ref(), spot, KeyRange::ALL)?.try_for_each(|child| {
            let child = child?;
            self.visit(view, &path.child(&child.key), &child.spot, &child.shown)
        })
    }

    fn push(&mut self, removal: Removal) -> Result<()> {
        if !self.may_remove {
            return Err(Error::refused(format_args!(
                "no file was stored, so nothing was removed from {}; check that the directory is the right one \
                 and that its disk is mounted, or add --force",
                self.top
            )));
        }
        self.queue.push(removal);
        if self.queue.len() < REMOVALS_AT_ONCE { Ok(()) } else { self.commit() }
    }

    fn commit(&mut self) -> Result<()> {
        while !self.queue.is_empty() {
            self.caller.check()?;
            let mut batch = Batch::new();
            for Removal { path, etag, .. } in &self.queue {
                batch
                    .push(Op::IfMatch(path.clone().into(), etag.clone()))
                    .push(Op::Remove(path.clone().into()));
            }
            match self.store.commit(batch) {
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::Condition && self.spare_what_has_changed()? => {}
                Err(error) => return Err(error),
            }
        }
        for removal in self.queue.drain(..) {
            self.files_removed += removal.files;
            if let Some(warning) = &removal.warning {
                self.caller.warn(warning);
            }
        }
        Ok(())
    }

    /// Takes off the queue what has been written or removed since the run began, and says whether anything has.
    fn spare_what_has_changed(&mut self) -> Result<bool> {
        let queued = self.queue.len();
        for removal in std::mem::take(&mut self.queue) {
            match self.store.read(|view| view.etag(removal.path.as_ref()))? {
                Some(etag) if etag == removal.etag => self.queue.push(removal),
                Some(_) => self.caller.warn(&format!("kept {}: it was written just now", removal.path)),
                None => {}
            }
        }
        Ok(self.queue.len() < queued)
    }
}

fn as_file<'s, 'a>(shown: &'s Shown<'a>) -> Option<&'s Cell<'a>> {
    match shown {
        Shown::Leaf(cell) if cell.kind.is_file() => Some(cell),
        _ => None,
    }
}

fn is_file_or_directory(path: &NodePath, shown: &Shown) -> bool {
    as_file(shown).is_some() || (*shown == Shown::Object && path.as_ref().entry_name().is_none())
}

/// How many files show at and beneath `path`.
pub(super) fn count_files(view: &View, path: &NodePath, spot: &Spot, shown: &Shown) -> Result<u64> {
    let mut files = 0;
    each_shown(view, path, spot, shown, &mut |_, shown| {
        files += u64::from(as_file(shown).is_some());
        true
    })?;
    Ok(files)
}

/// Calls `visit` with all that shows at and beneath `path`, for as long as it returns true. Returns its last answer.
fn each_shown(
    view: &View,
    path: &NodePath,
    spot: &Spot,
    shown: &Shown,
    visit: &mut dyn FnMut(&NodePath, &Shown) -> bool,
) -> Result<bool> {
    if !visit(path, shown) {
        return Ok(false);
    }
    if *shown == Shown::Object {
        for child in view.children(path.as_ref(), spot, KeyRange::ALL)? {
            let child = child?;
            if !each_shown(view, &path.child(&child.key), &child.spot, &child.shown, visit)? {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
