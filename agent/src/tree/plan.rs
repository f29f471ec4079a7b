//! Turns a batch's operations into records. A batch has one version, so only its net effect is written.

use std::collections::BTreeMap;

use leaflog_format::{Day, MachineId, NodePath, PathRef, Time, Version};

use super::parts::{Folded, Overwriting};
use super::staged::Staged;
use super::unstaged::Unstaged;
use super::write::Mode;
use super::{LargeTexts, Shown, Source, Spot, View};
use crate::batch::{Batch, Op, RowRecords, Target};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::json::flat::Flat;

/// Who writes a batch, and when.
#[derive(Clone, Copy)]
pub(crate) struct Author {
    pub machine: MachineId,
    /// The day that will log it.
    pub day: Day,
    pub now: Time,
    /// The highest stamp in any entry's name so far.
    pub stamp: u64,
    /// The format that it writes.
    pub format: u32,
    /// Whether the tree is known to have all that the machine has written.
    pub has_own_records: bool,
}

/// A batch whose operations have all applied.
pub(crate) struct Plan<'a> {
    pub(super) staged: Staged<'a>,
    pub(super) texts: &'a dyn LargeTexts,
    pub author: Author,
    pub added: Vec<NodePath>,
    /// As in [`Batch::backdated`].
    pub(super) backdated: &'a BTreeMap<NodePath, Time>,
    /// Whether any removal is staged. If none is, every staged record is still live.
    pub(super) removes: bool,
    pub(super) is_verbatim: bool,
    /// The values that have been left in their documents, by the path of the object.
    pub(super) unstaged: BTreeMap<NodePath, Unstaged<'a>>,
    /// Whether every record has to be staged, since the batch is to say what it has written.
    pub(super) stages_all: bool,
    /// The rows of an import that are new. Nothing of them is staged.
    pub(super) rows: Vec<(NodePath, &'a Flat)>,
    /// The highest clear above any of those rows.
    pub(super) floor_of_rows: Version,
    /// The records of the rows, if the importer has encoded them ahead of the commit.
    pub(super) members: Option<&'a RowRecords>,
    /// The spot of the last row's parent, if that row was the last operation.
    pub(super) above_last_row: Option<Spot>,
    /// As in [`Batch::is_deliberate`].
    pub(super) is_deliberate: bool,
    /// As in [`Batch::confined_to`].
    pub(super) confined_to: Option<&'a NodePath>,
    pub(super) overwriting: Overwriting,
    /// The highest version in the texts and counters that it adds parts to.
    pub(super) floor_of_parts: Version,
    /// The texts that it has edited, each with the highest version that it had before.
    pub(super) edited: BTreeMap<NodePath, (Folded, Version)>,
    /// How many edits of texts it has staged.
    pub(super) edits: u16,
}

/// Applies `batch` to the tree that `base` gives, in memory. `base` must know a node for every ancestor of a record.
pub(crate) fn plan<'a>(
    base: &'a dyn Source,
    texts: &'a dyn LargeTexts,
    batch: &'a Batch,
    author: Author,
) -> Result<Plan<'a>> {
    batch.check_size()?;
    if batch.files_held_by.is_some_and(|holder| holder != author.machine) {
        return Err(Error::new(ErrorKind::Busy, "this machine has just taken a new id; try again"));
    }
    let mut plan = Plan {
        staged: Staged::new(base),
        texts,
        author,
        added: Vec::new(),
        backdated: &batch.backdated,
        removes: false,
        is_verbatim: batch.is_verbatim,
        unstaged: BTreeMap::new(),
        stages_all: batch.summary.is_some(),
        rows: Vec::new(),
        floor_of_rows: Version(0),
        members: batch.members.as_ref(),
        above_last_row: None,
        is_deliberate: batch.is_deliberate,
        confined_to: batch.confined_to.as_ref(),
        overwriting: Overwriting::default(),
        floor_of_parts: Version(0),
        edited: BTreeMap::new(),
        edits: 0,
    };
    let has_several = batch
        .ops
        .iter()
        .filter(|op| !matches!(op, Op::IfMatch(..) | Op::IfNoneMatch(..) | Op::Test(_, None)))
        .count()
        > 1;
    for (number, op) in (1..).zip(&batch.ops) {
        let applied =
            if batch.is_verbatim { plan.apply_verbatim(op) } else { plan.apply(op, batch.allow_root) };
        match applied {
            Err(error) if has_several => return Err(error.within(format_args!("operation {number}"))),
            applied => applied?,
        }
    }
    plan.hand_back_texts();
    if !batch.unheld_files.is_empty() && plan.files()?.iter().any(|blob| batch.unheld_files.contains(blob)) {
        return Err(Error::new(ErrorKind::Busy, "a file that this names was changed just now; try again"));
    }
    Ok(plan)
}

impl<'a> Plan<'a> {
    pub(super) fn view(&self) -> View<'_> {
        View::new(&self.staged, self.texts)
    }

    pub(super) fn resolve(&self, target: &Target) -> Result<NodePath> {
        let (number, rest) = match target {
            Target::Path(path) => return Ok(path.clone()),
            Target::Added(number, rest) => (number, rest),
        };
        let unknown =
            || Error::invalid(format_args!("${number} names no earlier add of this batch; the first is $0"));
        let mut path = self.added.get(*number).ok_or_else(unknown)?.clone();
        path.push_pointer(rest)
            .map_err(|why| Error::invalid(format_args!("${number}{rest} is not a path: {why}")))?;
        Ok(path)
    }

    fn apply(&mut self, op: &'a Op, allow_root: bool) -> Result<()> {
        let path = self.resolve(op.target())?;
        self.stage_values_near(&path)?;
        let above_last_row = self.above_last_row.take();
        if path.as_ref().is_root() && !allow_root && matches!(op, Op::Put(..) | Op::Remove(_)) {
            return Err(Error::refused(
                "this would replace or remove everything; add --force if you mean it",
            ));
        }
        self.overwriting.note(op, &path);
        match op {
            Op::Text(_, edit) => self.edit_named_text(path.as_ref(), edit),
            Op::Increment { by, total, .. } => {
                let mut site = self.enter_named(path.as_ref())?;
                self.increment(path.as_ref(), &mut site, *by, *total)
            }
            Op::Put(_, doc) => self.write_named(path, doc, Mode::Put),
            Op::Patch(_, doc) => self.write_named(path, doc, Mode::Patch),
            Op::Merge(_, doc) => self.write_named(path, doc, Mode::Merge),
            Op::Row { row, replace, .. } => {
                self.write_row(path, row, if *replace { Mode::Put } else { Mode::Merge }, above_last_row)
            }
            Op::Add { doc, owner, .. } => self.add(path, doc, owner.as_ref()),
            Op::AddNamed { owner, .. } => self.make_entry(&path, owner.as_ref()).map(drop),
            Op::Test(_, wanted) => self.test(path.as_ref(), wanted.as_ref()),
            Op::IfMatch(_, tag) => self.if_match(path.as_ref(), tag),
            Op::IfNoneMatch(_, tag) => self.if_none_match(path.as_ref(), tag),
            Op::Remove(_) => self.remove_named(path.as_ref()),
        }
    }

    fn test(&self, path: PathRef, wanted: Option<&Doc>) -> Result<()> {
        let view = self.view();
        let has_value = view.read(path)?.1 != Shown::Absent || view.part_of_array(path)?.is_some();
        let why = match (has_value, wanted) {
            (false, None) => return Ok(()),
            (false, Some(_)) => "has no value",
            (true, None) => "already has a value",
            (_, Some(wanted)) if view.doc(path)?.is_some_and(|found| found.same(wanted)) => return Ok(()),
            (_, Some(_)) => "has another value",
        };
        Err(unmet(path, why))
    }

    fn if_none_match(&self, path: PathRef, tag: &str) -> Result<()> {
        match self.view().etag(path)? {
            Some(found) if found == tag => Err(unmet(path, "still has that tag")),
            _ => Ok(()),
        }
    }

    fn if_match(&self, path: PathRef, tags: &str) -> Result<()> {
        match self.view().etag(path)? {
            Some(found) if tags.split(',').any(|tag| tag == "*" || tag == found) => Ok(()),
            Some(_) => Err(unmet(path, "has changed since that tag")),
            None => Err(unmet(path, "has no value")),
        }
    }
}

fn unmet(path: PathRef, why: &str) -> Error {
    Error::new(
        ErrorKind::Condition,
        format_args!("{path} {why}, so nothing was written; read it and try again"),
    )
}
