//! Conflicts: writes that lost to one whose writer had not read them.
//!
//! The cache notes *suspect* paths as records arrive. [`evidence`] collects the records of such a path, [`knowledge`]
//! says what their writers had read, and [`contest`] holds the rules that decide. Before compaction drops those records,
//! [`keep`] writes the outcome into the reserved tree, as [`losers`] lays it out.

mod contest;
mod evidence;
mod keep;
mod knowledge;
mod losers;
mod lost_parts;
mod resolve;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::{Kind, NodePath};
use serde::{Deserialize, Serialize};

use self::contest::{Contest, Examiner};
use self::losers::{KeptLoser, Rival};
pub use self::resolve::Resolved;
use super::{Revision, revision};
use crate::batch::parse_read_path;
use crate::cached::suspects::Suspect;
use crate::error::{ErrorKind, Result};
use crate::git;
use crate::store::{Published, Store};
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
    /// The write that stands: the path's latest, a removal at or above it or of its owner, or a value above it. If
    /// compaction has left no trace of who deleted an entry, its `machine`, `time` and `version` are empty.
    pub winner: Revision,
    /// The write that both replaced, while history has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Revision>,
    /// How to get at what lost, for a split git ref or an object.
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
        Conflict { path: loser.path.clone(), loser, winner, base: None, advice: Some(warning) }
    }
}

impl Store {
    /// The writes at and beneath `path` that lost to a concurrent one, by path, with at most one for each machine.
    ///
    /// A conflict is listed until it is settled, whatever compaction does. [`Store::resolve`] settles it. So does a
    /// machine that has received the loser when it removes the path, writes either of the two values again, or writes
    /// anything there while it is not the winner's machine.
    ///
    /// For the root, each split branch of a git repository is listed too, with a path that starts with its URL.
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) if files that this machine has read are not in the folder just now.
    pub fn conflicts(&self, path: &str) -> Result<Vec<Conflict>> {
        let path = parse_read_path(path)?;
        let splits = if path.as_ref().is_root() { self.with_published(git::splits)? } else { Vec::new() };
        let in_tree = self.examine_conflicts(&path, |now, archive| {
            let findings = examine(now, archive, &path)?;
            let mut open = findings.listed();
            open.sort_by(|a, b| a.loser.path.keys().cmp(b.loser.path.keys()));
            open.into_iter().map(|contest| describe(now, contest)).collect::<Result<Vec<_>>>()
        })?;
        Ok(splits.into_iter().map(Conflict::from).chain(in_tree).collect())
    }

    /// As [`Store::look_back`], but the folder is opened only if there may be a conflict at or beneath `path`.
    fn examine_conflicts<T>(
        &self,
        path: &NodePath,
        mut look: impl FnMut(&Arc<Published>, Option<&Arc<Archive>>) -> Result<T>,
    ) -> Result<T> {
        let now = self.published();
        let has_suspects = || -> Result<bool> {
            Ok(now.cached.suspects(path.as_ref()).next().transpose()?.is_some()
                || !losers::kept(&now.view(), path.as_ref())?.is_empty())
        };
        // If the cache is damaged, looking back rebuilds it.
        if now.shared.must_be_running().is_ok() && has_suspects().is_ok_and(|any| !any) {
            return look(&now, None);
        }
        self.look_back(|now, archive| look(now, Some(archive)))
    }
}

/// What a look at the suspects and the kept losers has found.
#[derive(Default)]
struct Findings {
    contests: Vec<Contest>,
    kept: BTreeMap<NodePath, Vec<KeptLoser>>,
    suspects: Vec<Suspect>,
    /// The paths whose verdict rests on a guess. They stay suspects, so that they are decided again.
    guessed: BTreeSet<NodePath>,
}

impl Findings {
    fn open(&self) -> impl Iterator<Item = &Contest> {
        self.contests.iter().filter(|contest| !contest.is_settled)
    }

    /// The open contests that users are told of. An object that has lost to a value stands for all that its writer
    /// put in it, for as long as that is only hidden by the value.
    fn listed(&self) -> Vec<&Contest> {
        let objects = self.open().filter(|contest| contest.loser.cell.kind == Kind::Object);
        let objects: BTreeSet<_> = objects.map(|contest| (&contest.loser.path, contest.writer)).collect();
        let is_inside_one = |contest: &Contest| {
            let hider = contest.winner.as_ref().filter(|_| contest.is_hidden);
            hider.is_some_and(|hider| objects.contains(&(&hider.path, contest.writer)))
        };
        self.open().filter(|contest| !is_inside_one(contest)).collect()
    }
}

/// Decides every path at and beneath `within` that may have a conflict. Without an archive there is none.
fn examine(now: &Published, archive: Option<&Arc<Archive>>, within: &NodePath) -> Result<Findings> {
    let Some(archive) = archive else { return Ok(Findings::default()) };
    let tree = archive.tree(None);
    let examiner = Examiner::new(now, archive, View::new(&tree, &now.shared.objects));
    let kept = losers::kept(&now.view(), within.as_ref())?;
    let suspects = now.cached.suspects(within.as_ref()).collect::<Result<Vec<_>>>()?;
    let mut contests = Vec::new();
    let mut guessed = BTreeSet::new();
    let only_suspect = suspects.iter().map(|suspect| &suspect.path).filter(|path| !kept.contains_key(path));
    for path in kept.keys().chain(only_suspect) {
        contests.extend(examiner.contests(path.as_ref(), kept.get(path).map_or(&[], Vec::as_slice))?);
        if examiner.take_guess() {
            guessed.insert(path.clone());
        }
    }
    Ok(Findings { contests, kept, suspects, guessed })
}

const HIDDEN_KEYS: &str =
    "the keys of the object that lost are hidden, not deleted; `agent history` of this path shows them";

fn describe(now: &Published, contest: &Contest) -> Result<Conflict> {
    // A kept loser lies in the log of whoever kept it.
    let loser = Revision { machine: now.name_of(contest.writer), ..revision(now, &contest.loser)? };
    let winner = match &contest.winner {
        Some(winner) => revision(now, winner)?,
        None => vanished_winner(now, &contest.loser, contest.rival.as_ref()),
    };
    // The base is a help for merging, and is not worth failing for if its content has left the folder.
    let base = match contest.base.as_ref().map(|base| revision(now, base)).transpose() {
        Err(error) if error.kind() == ErrorKind::Pending => None,
        base => base?,
    };
    let advice = (contest.loser.cell.kind == Kind::Object).then(|| HIDDEN_KEYS.into());
    Ok(Conflict { path: loser.path.clone(), loser, winner, base, advice })
}

/// What is known of a winner whose record has been compacted away, as the tombstone of a gone entry is.
fn vanished_winner(now: &Published, loser: &Found, rival: Option<&Rival>) -> Revision {
    match rival {
        Some(rival) => Revision {
            path: rival.path.to_string(),
            op: if rival.removal { "rm" } else { "put" }.into(),
            value: None,
            machine: now.name_of(rival.machine),
            time: rival.time.to_string(),
            version: rival.version.to_string(),
        },
        None => {
            let path = loser.path.as_ref();
            let entry = path.descent().find(|above| above.entry_name().is_some()).unwrap_or(path);
            Revision {
                path: entry.to_string(),
                op: "rm".into(),
                value: None,
                machine: String::new(),
                time: String::new(),
                version: String::new(),
            }
        }
    }
}
