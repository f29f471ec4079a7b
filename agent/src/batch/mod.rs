//! A batch: operations that apply in order, and show as a whole or not at all.

mod digest;
mod json_lines;
mod members;
mod size;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::parts::PartName;
use leaflog_format::{BlobRef, Facts, Hash, MachineId, NodePath, Time};
use serde::{Deserialize, Serialize};

pub(crate) use self::members::{MAX_MEMBER_BYTES, RowRecords};
pub(crate) use self::text::TextEdit;
use crate::error::{Error, Result};
use crate::json::flat::Flat;
use crate::json::{Doc, quote};

/// Reads the path of a write.
pub(crate) fn parse_path(pointer: &str) -> Result<NodePath> {
    NodePath::parse(pointer)
        .map_err(|why| Error::invalid(format_args!("{} is not a path: {why}", quote(pointer))))
}

/// Reads the path of a read, which forgives a trailing slash.
pub(crate) fn parse_read_path(pointer: &str) -> Result<NodePath> {
    parse_path(pointer.strip_suffix('/').filter(|rest| rest.len() > 1).unwrap_or(pointer))
}

/// Where an operation applies.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Path(NodePath),
    /// The number of one of the batch's `add`s, and a pointer below the entry that it makes. `$0/title` is
    /// `Added(0, "/title")`, and `$0` has an empty pointer.
    Added(usize, String),
}

impl From<NodePath> for Target {
    fn from(path: NodePath) -> Self {
        Target::Path(path)
    }
}

impl Target {
    pub fn parse(text: &str) -> Result<Target> {
        let (first, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        match first.strip_prefix('$').and_then(|number| number.parse().ok()) {
            Some(number) => Ok(Target::Added(number, rest.into())),
            None => parse_path(text).map(Target::Path),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Op {
    Put(Target, Doc),
    Patch(Target, Doc),
    /// A `put` that keeps the keys that the document lacks, and writes even a lone value only if it differs.
    Merge(Target, Doc),
    /// A row of an import: a `Put` if it is to `replace`, and otherwise a `Merge`. Later operations of its
    /// batch may not see it.
    Row {
        at: Target,
        row: Flat,
        replace: bool,
    },
    Remove(Target),
    Text(Target, TextEdit),
    Increment {
        at: Target,
        by: i128,
        /// Names a total of its own, if it is to count once however many machines write it.
        total: Option<PartName>,
    },
    Add {
        under: Target,
        doc: Doc,
        owner: Option<Target>,
    },
    /// Creates an empty entry at this very path, which is that of an entry of another store, or one that an undo has worked out.
    AddNamed {
        at: Target,
        owner: Option<Target>,
    },
    /// Holds if the value is this one or, for `None`, if there is none.
    Test(Target, Option<Doc>),
    /// Holds if the value has one of these tags, which commas separate.
    IfMatch(Target, String),
    #[cfg_attr(not(feature = "service"), expect(dead_code, reason = "only HTTP has this condition"))]
    IfNoneMatch(Target, String),
}

impl Op {
    /// Where it applies.
    pub fn target(&self) -> &Target {
        let (Op::Put(target, _)
        | Op::Patch(target, _)
        | Op::Merge(target, _)
        | Op::Row { at: target, .. }
        | Op::Remove(target)
        | Op::Text(target, _)
        | Op::Increment { at: target, .. }
        | Op::Add { under: target, .. }
        | Op::AddNamed { at: target, .. }
        | Op::Test(target, _)
        | Op::IfMatch(target, _)
        | Op::IfNoneMatch(target, _)) = self;
        target
    }

    /// Refuses a JSON Patch: as a merge patch, its array of operations would replace the whole value.
    fn patch(target: Target, doc: Doc) -> Result<Op> {
        if is_json_patch(&doc) {
            return Err(Error::invalid(
                "this is a JSON Patch (RFC 6902), but a patch here is a JSON Merge Patch (RFC 7396), such as \
                 {\"size\": 16, \"theme\": null}; to store the array itself, use put",
            ));
        }
        Ok(Op::Patch(target, doc))
    }
}

fn is_json_patch(doc: &Doc) -> bool {
    #[derive(Deserialize)]
    struct PatchOperation {
        op: String,
        #[serde(rename = "path")]
        _path: String,
    }
    const OPS: [&str; 6] = ["add", "remove", "replace", "move", "copy", "test"];

    let Doc::Value(text) = doc else { return false };
    text.starts_with("[{")
        && serde_json::from_str::<Vec<PatchOperation>>(text)
            .is_ok_and(|operations| operations.iter().all(|operation| OPS.contains(&operation.op.as_str())))
}

/// Operations for [`Store::commit`](crate::store::Store::commit).
///
/// A path that starts with `$0` lies in the entry that the batch's first `add` makes, `$1` in the second's,
/// and so on. Conditions hold on this machine only: another may write before it has seen this batch.
/// Each method fails with [`ErrorKind::Invalid`](crate::error::ErrorKind::Invalid) for a bad path or value.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(crate) ops: Vec<Op>,
    pub(crate) allow_root: bool,
    /// Whether each operation stands for exactly one record.
    pub(crate) is_verbatim: bool,
    /// Whether it is a restore, an undo or a resolution. Such a batch may change the texts and counters within what it puts.
    pub(crate) is_deliberate: bool,
    /// The records of its rows, if they have been made ahead.
    pub(crate) members: Option<RowRecords>,
    pub(crate) idempotency_key: Option<String>,
    /// What stands for the request under that key, if its operations do not.
    pub(crate) stated_digest: Option<Hash>,
    /// Records that settle conflicts. They have their own versions, and are logged with it.
    pub(crate) marks: Facts,
    /// The entries that it brings back in an undo, each with the time in the version of its container.
    pub(crate) backdated: BTreeMap<NodePath, Time>,
    /// Present if the batch's answer is to say what it changed. It holds as much of that as is known beforehand.
    pub(crate) summary: Option<Summary>,
    /// Files that it names and must not write, since this machine may not have their bytes.
    pub(crate) unheld_files: BTreeSet<BlobRef>,
    /// The id whose objects hold the other files that it names. No other id may write it.
    pub(crate) files_held_by: Option<MachineId>,
    /// The part of the tree outside which its removals may delete no entry, if it has come with a token for that part.
    pub(crate) confined_to: Option<NodePath>,
}

/// What a batch wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Committed {
    /// Its version, unless it changed nothing.
    pub version: Option<String>,
    /// How many records it took, counting each member of a bundle.
    pub records: usize,
    /// The path of each entry that it added.
    pub added: Vec<String>,
    /// Why it is not in the folder yet, if it is not. It is durable here, and is published when it can be.
    pub queued: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<Summary>,
}

/// What a restore, an undo or a resolution changed. It is part of the batch's answer, so that a retry gets it too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub wrote: Vec<String>,
    pub removed: Vec<String>,
    /// The old path of each entry that the batch adds.
    pub reborn: Vec<String>,
    /// The paths of the conflicts that its marks settle.
    pub settled: Vec<String>,
    /// The paths that an undo has left alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_alone: Vec<String>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn verbatim() -> Self {
        Self { is_verbatim: true, ..Self::default() }
    }

    pub(crate) fn push(&mut self, op: Op) -> &mut Self {
        self.ops.push(op);
        self
    }

    /// Makes `path` equal to `value`. Of an object, only what differs is written.
    ///
    /// A string edits a [text](Self::put_text) at `path`, and a whole number sets a [counter](Self::increment). The commit is
    /// refused if it would change or remove one further down, unless an [`if_match`](Self::if_match) before it covers that.
    pub fn put<T: Serialize + ?Sized>(&mut self, path: &str, value: &T) -> Result<&mut Self> {
        Ok(self.push(Op::Put(Target::parse(path)?, Doc::of(value)?)))
    }

    /// Applies a JSON Merge Patch: objects merge, and `null` removes a key.
    pub fn patch<T: Serialize + ?Sized>(&mut self, path: &str, patch: &T) -> Result<&mut Self> {
        Ok(self.push(Op::patch(Target::parse(path)?, Doc::of(patch)?)?))
    }

    /// Deletes `path` and all beneath it. For an entry that is final.
    pub fn remove(&mut self, path: &str) -> Result<&mut Self> {
        Ok(self.push(Op::Remove(Target::parse(path)?)))
    }

    /// Creates an entry under `path`, with a generated name.
    pub fn add<T: Serialize + ?Sized>(&mut self, path: &str, value: &T) -> Result<&mut Self> {
        Ok(self.push(Op::Add { under: Target::parse(path)?, doc: Doc::of(value)?, owner: None }))
    }

    /// Creates an entry that is deleted when the entry `owner` is.
    pub fn add_owned<T: Serialize + ?Sized>(
        &mut self,
        path: &str,
        value: &T,
        owner: &str,
    ) -> Result<&mut Self> {
        let owner = Some(Target::parse(owner)?);
        Ok(self.push(Op::Add { under: Target::parse(path)?, doc: Doc::of(value)?, owner }))
    }

    /// Makes `path` a link, which shows for as long as `entry` does.
    pub fn link(&mut self, path: &str, entry: &str) -> Result<&mut Self> {
        Ok(self.push(Op::Put(Target::parse(path)?, Doc::Link(entry.into()))))
    }

    /// Adds to the counter at `path`, which it makes of nothing or of a whole number. Increments that machines make while they
    /// are apart all count.
    pub fn increment(&mut self, path: &str, by: i64) -> Result<&mut Self> {
        Ok(self.push(Op::Increment { at: Target::parse(path)?, by: by.into(), total: None }))
    }

    /// Fails the batch unless `path` equals `value` at this point.
    pub fn test<T: Serialize + ?Sized>(&mut self, path: &str, value: &T) -> Result<&mut Self> {
        Ok(self.push(Op::Test(Target::parse(path)?, Some(Doc::of(value)?))))
    }

    /// Fails the batch unless `path` has this [`etag`](crate::store::Snapshot::etag); `*` matches any value.
    pub fn if_match(&mut self, path: &str, etag: &str) -> Result<&mut Self> {
        Ok(self.push(Op::IfMatch(Target::parse(path)?, etag.trim_matches('"').into())))
    }

    /// Fails the batch if `path` has a value.
    pub fn if_absent(&mut self, path: &str) -> Result<&mut Self> {
        Ok(self.push(Op::Test(Target::parse(path)?, None)))
    }

    /// Lets the batch remove or replace the root.
    pub fn allow_root(&mut self) -> &mut Self {
        self.allow_root = true;
        self
    }

    /// For a day, committing the same operations again under this key repeats the answer and writes nothing.
    pub fn idempotency_key(&mut self, key: &str) -> &mut Self {
        self.idempotency_key = Some(key.into());
        self
    }
}
