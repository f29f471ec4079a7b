//! Tells a write that lost to a concurrent one from a write that was overwritten.
//!
//! Each record names the highest version that its writer knew it to replace. A write that was beaten by a
//! record which names a lower version than its own was not known there.

use leaflog_format::{Kind, NodePath, PathRef};
use serde::{Deserialize, Serialize};

use super::{Revision, archive, must_match_status, removals, revision};
use crate::batch::parse_read_path;
use crate::cached::keys::Space;
use crate::error::Result;
use crate::git;
use crate::store::Store;
use crate::tree::View;
use crate::uncached::{Archive, Found};

/// A write that lost to one whose writer had not seen it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Conflict {
    /// Where the loser wrote.
    pub path: String,
    /// The write that does not show.
    pub loser: Revision,
    /// The write that stands: the path's latest, or a removal at or above it.
    pub winner: Revision,
    /// For a split git ref, whose commits lost and how to keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

impl From<git::Split> for Conflict {
    fn from(git::Split { repository, winner, other, warning }: git::Split) -> Self {
        let [winner, loser] = [winner, other].map(|tip| Revision {
            path: format!("leaflog::{repository} {}", tip.name),
            op: "push".into(),
            value: serde_json::value::to_raw_value(&tip.id).ok(),
            machine: tip.machine,
            time: tip.time.to_string(),
            version: String::new(),
        });
        Conflict { path: loser.path.clone(), loser, winner, advice: Some(warning) }
    }
}

impl Store {
    /// The writes at and beneath `path` that lost to a concurrent one, by path.
    ///
    /// A conflict is listed until compaction drops its loser, or until it is settled: by removing the path, by
    /// writing either of its two values again, or by any write on a machine other than the winner's. (Further
    /// new values from the winner's machine do not settle it, since that machine may still have been offline.)
    ///
    /// For the root, each split branch of a git repository is listed too, with a path that starts with its URL.
    pub fn conflicts(&self, path: &str) -> Result<Vec<Conflict>> {
        let path = parse_read_path(path)?;
        let mut suspects: Vec<NodePath> = self.with_published(|now| {
            let rows = now.cached.scan(&Space::Conflict.key(&[path.as_ref().bytes()]));
            rows.map(|row| Ok(PathRef::trusted(&row?.0[1..]).to_path())).collect()
        })?;
        suspects.retain(|suspect| path.as_ref().contains(suspect.as_ref()));
        let splits = if path.as_ref().is_root() { self.with_published(git::splits)? } else { Vec::new() };
        let mut conflicts = Vec::from_iter(splits.into_iter().map(Conflict::from));
        if suspects.is_empty() {
            return Ok(conflicts);
        }
        suspects.sort_by(|a, b| a.keys().cmp(b.keys()));
        let now = self.published();
        let archive = archive(&now)?;
        let tree = archive.tree(None);
        let view = View::new(&tree, &now.shared.objects);
        for suspect in suspects {
            for (loser, winner) in losers(&archive, &view, suspect.as_ref())? {
                let (loser, winner) = (revision(&now, &archive, &loser)?, revision(&now, &archive, &winner)?);
                conflicts.push(Conflict { path: loser.path.clone(), loser, winner, advice: None });
            }
        }
        must_match_status(&now, &archive).map(|()| conflicts)
    }
}

/// Each write at `path` that lost unseen, with what stands in its place.
fn losers(archive: &Archive, view: &View, path: PathRef) -> Result<Vec<(Found, Found)>> {
    let (writes, removals) = (archive.register(path, Kind::Value)?, removals(archive, path)?);
    let (spot, mut losers) = (view.locate(path)?.0, Vec::new());
    for (at, write) in writes.iter().enumerate().filter(|(_, write)| !write.collected) {
        let (cell, later) = (&write.cell, &writes[at + 1..]);
        let knew_it = |removal: &Found| {
            let is_own =
                removal.cell.origin.machine == cell.origin.machine && removal.cell.wall > write.cell.wall;
            is_own || removal.cell.replaced >= cell.version
        };
        if removals.iter().any(knew_it) {
            continue;
        }
        let winner = match later.first() {
            Some(next) if !cell.kind.is_leaf() && !next.cell.kind.is_leaf() => None,
            Some(_) => later.last().filter(|_| lost_unseen(write, later)),
            None if cell.kind.is_leaf() && spot.makes_garbage(cell.kind, cell.version) => removals
                .iter()
                .max_by_key(|removal| (removal.cell.kind == Kind::Tombstone, removal.cell.version)),
            None => None,
        };
        losers.extend(winner.map(|winner| (write.clone(), winner.clone())));
    }
    Ok(losers)
}

/// Whether `write` was beaten unseen by the first of the `later` records of its register, and none has settled that.
fn lost_unseen(write: &Found, later: &[Found]) -> bool {
    let same = |a: &Found, b: &Found| (a.cell.kind, &a.cell.value) == (b.cell.kind, &b.cell.value);
    let (version, rival) = (write.cell.version, &later[0]);
    let settles = |pair: &[Found]| {
        let (before, next) = (&pair[0], &pair[1]);
        next.cell.replaced >= version
            && (next.cell.origin.machine != rival.cell.origin.machine || same(next, before))
    };
    rival.cell.replaced < version
        && !later.iter().any(|next| next.cell.replaced == version || same(next, write))
        && !later.windows(2).any(settles)
}
