//! Finds, in one scan of the logs, where the present lacks anything that was once written.
//!
//! After a large removal has been undone or restored, nearly all that it took is there again. A list of deletions would
//! have to read all of that from the past, path by path, only to list none of it. With this it looks only where something is absent.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Kind, Members, NodePath, PathRef, Version};

use super::undo::by_lineage;
use crate::cached::Descent;
use crate::error::Result;
use crate::store::Published;
use crate::tree::Shown;
use crate::uncached::{Archive, Found};

/// With more absent paths than this, everything counts as lacking.
const MAX_ABSENT_PATHS: usize = 100_000;

/// The absent paths beneath one path, by the names that they had. An entry that an undo has brought back is not absent.
#[derive(Default)]
pub(super) struct Lacking {
    absent: BTreeSet<NodePath>,
    /// Each path that has one of those beneath it, with the keys that lead to them.
    above_those: BTreeMap<NodePath, BTreeSet<String>>,
}

impl Lacking {
    /// What the present lacks of the records at and beneath `top`, up to the version `ceiling`.
    pub fn of(now: &Published, archive: &Archive, top: PathRef, ceiling: Version) -> Result<Self> {
        let mut scan = Scan {
            top,
            present: Descent::new(&now.cached, now.view()),
            lacking: Self::default(),
            last_lineage: None,
        };
        archive.newest_first(&Cell::default(), ceiling, &mut |record| scan.check(&record))?;
        Ok(scan.lacking)
    }

    /// Whether anything is absent at, above or beneath `path`.
    pub fn overlaps(&self, path: PathRef) -> bool {
        self.above_those.contains_key(&path.to_path()) || self.covers(path)
    }

    /// The keys of `parent` at or beneath which anything is absent, in order. It is `None` if that may be any key.
    pub fn keys_of(&self, parent: PathRef) -> Option<Vec<String>> {
        let keys = self.above_those.get(&parent.to_path()).into_iter().flatten();
        (!self.covers(parent)).then(|| keys.cloned().collect())
    }

    fn covers(&self, path: PathRef) -> bool {
        !self.absent.is_empty() && path.descent().any(|at| self.absent.contains(&at.to_path()))
    }

    fn add(&mut self, path: PathRef) {
        for (above, key) in path.descent().zip(path.keys()) {
            self.above_those.entry(above.to_path()).or_default().insert(key.into());
        }
        self.absent.insert(path.to_path());
    }
}

struct Scan<'a> {
    top: PathRef<'a>,
    present: Descent<'a>,
    lacking: Lacking,
    /// The last path that has an entry on its way, and its present path. An entry's fields follow its container in a log.
    last_lineage: Option<(NodePath, Option<NodePath>)>,
}

impl Scan<'_> {
    /// Notes each path of this record at which nothing shows now.
    fn check(&mut self, record: &Found) -> Result<()> {
        let path = record.path.as_ref();
        // A text or a counter shows by its head.
        let may_have_shown = !record.is_removal() && record.cell.kind != Kind::Part;
        if !may_have_shown || !path.overlaps(self.top) || self.lacking.covers(path) {
            return Ok(());
        }
        let Some(present) = self.present_path(path)? else { return self.note_absent(path) };
        if record.cell.kind != Kind::Bundle {
            return if self.shows(present.as_ref())? { Ok(()) } else { self.note_absent(path) };
        }
        // No member is an entry, so each lies beneath the bundle's present path as it did beneath its own.
        let mut of_member = present.as_ref().bytes().to_vec();
        for member in Members::of(&record.cell.value) {
            of_member.truncate(present.as_ref().bytes().len());
            of_member.extend(member.below);
            if !self.shows(PathRef::trusted(&of_member))? {
                self.note_absent(PathRef::trusted(&[path.bytes(), member.below].concat()))?;
            }
        }
        Ok(())
    }

    fn present_path(&mut self, path: PathRef) -> Result<Option<NodePath>> {
        if let Some((_, present)) = self.last_lineage.as_ref().filter(|(last, _)| last.as_ref() == path) {
            return Ok(present.clone());
        }
        if path.descent().all(|at| at.entry_name().is_none()) {
            return Ok(Some(path.to_path()));
        }
        let present = by_lineage(&self.present.view, path)?;
        self.last_lineage = Some((path.to_path(), present.clone()));
        Ok(present)
    }

    fn shows(&mut self, present: PathRef) -> Result<bool> {
        let (spot, node) = self.present.locate(present)?;
        Ok(!matches!(self.present.view.shown(present, &spot, node)?, Shown::Absent))
    }

    /// Notes the highest absent path at or above this one, which then stands for all beneath it.
    fn note_absent(&mut self, path: PathRef) -> Result<()> {
        let mut path = if self.lacking.absent.len() < MAX_ABSENT_PATHS { path } else { self.top };
        while let Some(parent) = path.parent().filter(|&parent| self.top.contains(parent)) {
            match self.present_path(parent)? {
                Some(present) if self.shows(present.as_ref())? => break,
                _ => path = parent,
            }
        }
        self.lacking.add(path);
        Ok(())
    }
}
