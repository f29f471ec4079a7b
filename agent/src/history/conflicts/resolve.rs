//! Settling conflicts on request.

use leaflog_format::{Hash, NodePath};
use serde::{Deserialize, Serialize};

use super::{examine, losers};
use crate::batch::{Batch, Committed, Op, Summary, parse_path};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;
use crate::store::Store;

/// What [`Store::resolve`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Resolved {
    /// Each path whose conflicts it settled.
    pub settled: Vec<String>,
    /// The version of the merged value, if one was written.
    pub version: Option<String>,
}

impl Resolved {
    fn of(committed: Committed) -> Self {
        Self { settled: committed.summary.unwrap_or_default().settled, version: committed.version }
    }
}

impl Store {
    /// Settles every conflict at and beneath `path` by accepting its winner. It works on any machine, and changes no
    /// value. A loser that has not arrived here yet stays a conflict.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) if there is no such conflict, or [`Pending`](ErrorKind::Pending) if there is
    /// none so far but files are on their way.
    pub fn resolve(&self, path: &str) -> Result<Resolved> {
        self.resolve_in(&parse_path(path)?, Batch::new())
    }

    /// As [`resolve`](Self::resolve), and in the same batch makes `path` equal to `merged`.
    pub fn resolve_with<T: Serialize + ?Sized>(&self, path: &str, merged: &T) -> Result<Resolved> {
        let mut batch = Batch::new();
        batch.put(path, merged)?;
        self.resolve_in(&parse_path(path)?, batch)
    }

    /// Commits `batch` together with a mark for each conflict that is open at and beneath `path`.
    pub(crate) fn resolve_in(&self, path: &NodePath, mut batch: Batch) -> Result<Resolved> {
        // A retry finds no conflict left, and must still get its first answer.
        batch.state_digest(Hash::of(format!("resolve {} {path}", batch.digest()).as_bytes()));
        if let Some(answer) = self.earlier_answer(&batch)? {
            return Ok(Resolved::of(answer));
        }
        let (has_whole_tree, findings) = self.examine_conflicts(path, |now, archive| {
            Ok((now.survey.has_whole_tree, examine(now, archive, path)?))
        })?;
        let mut settled: Vec<_> = findings.open().map(|contest| contest.loser.path.to_string()).collect();
        // A contest that counts as settled is marked too, since that may rest on a kept loser that this batch drops.
        for contest in &findings.contests {
            for &writer in contest.aliases.iter().chain([&contest.writer]) {
                losers::settle(&contest.loser, writer, &mut batch.marks);
            }
        }
        if settled.is_empty() {
            return Err(if has_whole_tree { no_conflict(path) } else { no_conflict_yet(path) });
        }
        settled.sort();
        settled.dedup();
        if findings.open().any(|contest| contest.is_of_part && contest.loser.path == *path) {
            batch.ops.iter_mut().for_each(keep_merging);
        }
        batch.is_deliberate = true;
        batch.summary = Some(Summary { settled, ..Summary::default() });
        self.commit(batch).map(Resolved::of)
    }
}

/// Has a merged string or whole number become a text or a counter, as the loser was.
fn keep_merging(op: &mut Op) {
    let Op::Put(_, doc) = op else { return };
    match doc {
        Doc::Value(json) if json.starts_with('"') => *doc = Doc::Text(std::mem::take(json)),
        Doc::Value(json) if json.parse::<i128>().is_ok() => *doc = Doc::Counter(std::mem::take(json)),
        _ => {}
    }
}

fn no_conflict(path: &NodePath) -> Error {
    let rest = "so nothing was written; `agent conflicts` lists them";
    Error::new(ErrorKind::NotFound, format_args!("no conflict is open at or beneath {path}, {rest}"))
}

fn no_conflict_yet(path: &NodePath) -> Error {
    let rest = "but files are still on their way; run `agent wait`";
    Error::new(ErrorKind::Pending, format_args!("no conflict is open at or beneath {path} so far, {rest}"))
}
