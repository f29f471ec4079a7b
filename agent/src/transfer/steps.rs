//! The steps of an import or a load: writes that have been checked, and wait to be committed in bounded batches.

use std::sync::{Arc, mpsc};

use leaflog_format::{EntryName, NodePath, PathRef};

use super::spool::Spool;
use crate::batch::{Batch, Op, RowRecords};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Clock;
use crate::json::Doc;
use crate::json::flat::Flat;
use crate::store::Store;

/// A batch is full at either of these.
pub(super) const BATCH_FIELDS: u64 = 16_000;
pub(super) const BATCH_BYTES: u64 = 4 << 20;
/// A flat row is not planned field by field, so this many of its fields weigh as much as one of any other step.
const FIELDS_OF_ROWS_IN_ONE: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Merge,
    Put,
    Add,
    Remove,
    /// A `Merge` of a string that is to be a text, or of a number that is to be a counter.
    Text,
    Counter,
}

impl Action {
    const ALL: [Action; 6] =
        [Action::Merge, Action::Put, Action::Add, Action::Remove, Action::Text, Action::Counter];

    /// Where this action writes if it is given `path`. A new entry has no name yet, so blanks of that length stand in.
    pub fn destination(self, path: &NodePath) -> NodePath {
        if self == Action::Add { path.child(&" ".repeat(EntryName::TEXT_BYTES)) } else { path.clone() }
    }

    pub fn op(self, path: NodePath, doc: Doc) -> Op {
        match self {
            Action::Merge => Op::Merge(path.into(), doc),
            Action::Put => Op::Put(path.into(), doc),
            Action::Add => Op::Add { under: path.into(), doc, owner: None },
            Action::Remove => Op::Remove(path.into()),
            Action::Text => Op::Merge(path.into(), Doc::Text(doc.to_json().into())),
            Action::Counter => Op::Merge(path.into(), Doc::Counter(doc.to_json().into())),
        }
    }
}

/// A batch that makes objects from `target` down to the parent of `path`, as earlier steps will have done.
/// For the target `/a` and the path `/a/b/c`, those are `/a` and `/a/b`.
pub(super) fn lead_up_to(target: &NodePath, path: &NodePath) -> Batch {
    let mut batch = Batch { allow_root: true, ..Batch::new() };
    for above in path.as_ref().descent().take(path.as_ref().depth()).skip(target.as_ref().depth()) {
        batch.push(Op::Merge(above.to_path().into(), Doc::Object(Vec::new())));
    }
    batch
}

/// What a write weighs in a batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Weight {
    pub fields: u64,
    pub bytes: u64,
}

impl Weight {
    /// Adds every node of `doc`, which is at `path`, and shows each to `inspect`.
    pub fn add(
        &mut self,
        path: &mut NodePath,
        doc: &Doc,
        inspect: &mut impl FnMut(PathRef, &Doc) -> Result<()>,
    ) -> Result<()> {
        inspect(path.as_ref(), doc)?;
        self.fields += 1;
        self.bytes += path.as_ref().bytes().len() as u64;
        match doc {
            Doc::Object(fields) => {
                for (key, value) in fields {
                    path.push(key);
                    let added = self.add(path, value, inspect);
                    path.pop();
                    added?;
                }
            }
            Doc::Value(text) | Doc::Text(text) | Doc::Counter(text) => self.bytes += text.len() as u64,
            Doc::Link(entry) => self.bytes += entry.len() as u64,
            Doc::File(_) => {}
        }
        Ok(())
    }

    pub fn is_full(self) -> bool {
        self.fields >= BATCH_FIELDS || self.bytes >= BATCH_BYTES
    }
}

/// One batch of the steps.
pub(super) struct StepBatch {
    pub batch: Batch,
    /// Where its first step writes.
    pub first: NodePath,
    /// The fields in all steps up to its end.
    pub fields_done: u64,
    weight: Weight,
}

pub(super) struct CheckedSteps {
    /// Each record has the action, whether the text is a [`Flat`] row, and the weight; then the path and the text.
    spool: Spool<4, 2>,
    clock: Arc<dyn Clock>,
    /// The format that this machine writes.
    format: u32,
    /// The fields in all steps.
    pub fields: u64,
}

impl CheckedSteps {
    pub fn new(store: &Store) -> Self {
        let clock = store.shared().host.clock.clone();
        Self { spool: Spool::new(store), clock, format: store.format(), fields: 0 }
    }

    /// Adds a step. The caller has made sure that `json` passes [`Doc::parse`].
    pub fn push(&mut self, action: Action, path: PathRef, json: &str, weight: Weight) -> Result<()> {
        self.fields += weight.fields;
        self.spool.push([action as u64, 0, weight.fields, weight.bytes], [path.bytes(), json.as_bytes()])
    }

    /// Adds a row that nothing can refuse, and that no other step reaches into.
    pub fn push_row(&mut self, action: Action, path: PathRef, row: &Flat) -> Result<()> {
        let fields = row.len() + 1;
        let bytes = fields.div_ceil(FIELDS_OF_ROWS_IN_ONE as usize) * path.bytes().len() + row.bytes().len();
        self.fields += fields as u64;
        self.spool.push([action as u64, 1, fields as u64, bytes as u64], [path.bytes(), row.bytes()])
    }

    /// Gives `commit` one batch after another, while a second thread makes the next with `op`.
    pub fn run(
        self,
        op: impl Fn(Action, NodePath, Doc) -> Result<Op> + Send,
        commit: impl FnMut(StepBatch) -> Result<()>,
    ) -> Result<()> {
        let (sender, parts) = mpsc::sync_channel(0);
        let parse = move || {
            let send = |mut part: StepBatch| {
                part.batch.members = Some(RowRecords::of_ops(&part.batch.ops, self.clock.now(), self.format));
                sender.send(part).map_err(|_| Error::new(ErrorKind::Io, "a commit failed"))
            };
            let mut filling = None;
            let mut fields_done = 0;
            self.spool.read(|[action, is_row, fields, bytes], [path, text]| {
                let action = Action::ALL[action as usize];
                let path = PathRef::trusted(path).to_path();
                let part = filling.get_or_insert_with(|| StepBatch {
                    batch: Batch { allow_root: true, ..Batch::new() },
                    first: action.destination(&path),
                    fields_done,
                    weight: Weight::default(),
                });
                fields_done += fields;
                part.fields_done = fields_done;
                part.weight.fields +=
                    if is_row == 0 { fields } else { fields.div_ceil(FIELDS_OF_ROWS_IN_ONE) };
                part.weight.bytes += bytes;
                part.batch.push(if is_row == 0 {
                    op(action, path, Doc::parse(str::from_utf8(text).map_err(Error::invalid)?)?)?
                } else {
                    let row = Flat::from_bytes(text.into(), fields as usize - 1);
                    Op::Row { at: path.into(), row, replace: action == Action::Put }
                });
                filling.take_if(|part| part.weight.is_full()).map_or(Ok(()), send)
            })?;
            filling.map_or(Ok(()), send)
        };
        std::thread::scope(|scope| {
            let parser = scope.spawn(parse);
            // A failed commit drops the receiver, which stops the parser.
            parts.into_iter().try_for_each(commit)?;
            parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
