//! Keeps requests, and the answers to them, within a token's part of the tree.

use std::collections::BTreeSet;

use leaflog_format::{BlobRef, NodePath, PathRef};

use super::Token;
use crate::batch::{Batch, Op, Target, parse_read_path};
use crate::error::{Error, Result};
use crate::history::{Conflict, Revision};
use crate::json::Doc;
use crate::store::Store;
use crate::tree::View;

impl Token {
    /// The top of what it reaches.
    pub fn part(&self) -> &NodePath {
        &self.part
    }

    /// Whether `path` is sound, and lies in the token's part.
    pub fn reaches(&self, path: &str) -> bool {
        parse_read_path(path).is_ok_and(|path| self.part.as_ref().contains(path.as_ref()))
    }

    pub fn must_reach(&self, path: PathRef) -> Result<()> {
        if self.part.as_ref().contains(path) {
            return Ok(());
        }
        Err(Error::forbidden(format_args!("this token reaches only {}, and {path} is outside", self.part)))
    }

    pub fn must_allow_writes(&self) -> Result<()> {
        if self.grant.read_only { Err(Error::forbidden("this token only allows reading")) } else { Ok(()) }
    }

    /// The token's own spelling of an idempotency key, so that it meets no other client's answers.
    pub fn own_key(&self, key: &str) -> String {
        // No header has a line break, so no other client can send this.
        format!("{}\n{key}", self.hash)
    }

    /// Refuses a batch that names anything outside the part, and has the commit refuse removals that would reach further.
    pub fn confine(&self, store: &Store, batch: &mut Batch) -> Result<()> {
        store.read(|view| {
            let mut files = BTreeSet::new();
            batch.ops.iter().try_for_each(|op| self.check_op(view, op, &mut files))?;
            self.must_hold_files(view, files)
        })?;
        batch.confined_to = Some(self.part.clone());
        Ok(())
    }

    fn must_reach_target(&self, target: &Target) -> Result<()> {
        match target {
            Target::Path(path) => self.must_reach(path.as_ref()),
            // The `add` that makes the entry is checked itself.
            Target::Added(..) => Ok(()),
        }
    }

    fn check_op(&self, view: &View, op: &Op, files: &mut BTreeSet<BlobRef>) -> Result<()> {
        self.must_reach_target(op.target())?;
        match op {
            Op::Put(target, doc) | Op::Patch(target, doc) | Op::Merge(target, doc) => {
                let path = if let Target::Path(path) = target { Some(path) } else { None };
                self.check_value(view, path, doc, files)
            }
            Op::Add { doc, owner, .. } => {
                owner.iter().try_for_each(|owner| self.must_reach_target(owner))?;
                self.check_value(view, None, doc, files)
            }
            Op::Row { .. } | Op::AddNamed { .. } => {
                Err(Error::forbidden("this token may not import or undo"))
            }
            Op::Remove(_)
            | Op::Text(..)
            | Op::Increment { .. }
            | Op::Test(..)
            | Op::IfMatch(..)
            | Op::IfNoneMatch(..) => Ok(()),
        }
    }

    /// Checks the links in a value that goes to `path`, or into a new entry, and adds the files that it names to `files`. A link
    /// or a file that is at its path already passes, so that an app can save an object that it has read.
    fn check_value(
        &self,
        view: &View,
        path: Option<&NodePath>,
        doc: &Doc,
        files: &mut BTreeSet<BlobRef>,
    ) -> Result<()> {
        let is_there = || -> Result<bool> {
            let Some(path) = path else { return Ok(false) };
            Ok(view.doc(path.as_ref())?.is_some_and(|old| old.same(doc)))
        };
        match doc {
            Doc::Object(fields) => fields.iter().try_for_each(|(key, field)| {
                self.check_value(view, path.map(|path| path.child(key)).as_ref(), field, files)
            }),
            // The commit says why it refuses a link that is no path.
            Doc::Link(entry) if !is_there()? => {
                Target::parse(entry).map_or(Ok(()), |entry| self.must_reach_target(&entry))
            }
            Doc::File(file) if !is_there()? => {
                files.insert(file.blob);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// A write may name any file of the store by its hash, and its bytes could then be read at the new path. So this fails
    /// unless all of these `files` are in the part already.
    fn must_hold_files(&self, view: &View, mut files: BTreeSet<BlobRef>) -> Result<()> {
        if !files.is_empty() {
            view.each_live_beneath(&self.part, &mut |_, cell| {
                if let Some(blob) = cell.kind.blob(&cell.value).filter(|_| cell.kind.is_file()) {
                    files.remove(&blob);
                }
                Ok(())
            })?;
        }
        let Some(file) = files.first() else { return Ok(()) };
        Err(Error::forbidden(format_args!(
            "this token reaches only {}, and the file {} is not there; upload its bytes instead",
            self.part, file.sha256
        )))
    }

    /// A write as the token may see it. One outside its part can only have hidden or deleted something within, so it shows as a
    /// removal. It keeps its path if that is above the part, and is otherwise said to be at `affected`.
    pub fn censor(&self, write: Revision, affected: &str) -> Revision {
        if self.reaches(&write.path) {
            return write;
        }
        let is_above =
            parse_read_path(&write.path).is_ok_and(|path| path.as_ref().contains(self.part.as_ref()));
        let path = if is_above { write.path } else { affected.to_owned() };
        Revision { path, op: "rm".into(), value: None, ..write }
    }

    /// A conflict as the token may see it, if it may.
    pub fn censor_conflict(&self, conflict: Conflict) -> Option<Conflict> {
        let Conflict { path, loser, winner, base, advice } = conflict;
        self.reaches(&path).then(|| Conflict {
            advice: advice.filter(|_| self.reaches(&winner.path)),
            loser: self.censor(loser, &path),
            winner: self.censor(winner, &path),
            base: base.map(|base| self.censor(base, &path)),
            path,
        })
    }
}
