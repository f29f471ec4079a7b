//! What compaction does before it drops anything: it writes down each conflict that the records now show.
//!
//! A loser is garbage to the merge, and so may be the records that prove it to be a loser, or that settle it. They lie
//! in the logs of several machines, each of which compacts when it likes. So whichever machine compacts first keeps
//! every open conflict's loser in the reserved tree, and marks every settled one.

use std::collections::BTreeSet;
use std::sync::Arc;

use leaflog_format::{Facts, NodePath};

use super::contest::Contest;
use super::losers::{self, KeptLoser};
use super::{Findings, examine};
use crate::cached::awareness::{Speaker, Statement};
use crate::cached::suspects::Suspect;
use crate::error::{Error, ErrorKind, Result};
use crate::identity::Carrier;
use crate::purges::Purges;
use crate::store::{Published, Store};
use crate::uncached::Found;

const MARKS_IN_A_BATCH: usize = 8192;

impl Store {
    /// Keeps the conflicts, and returns the state that it found them in. Compaction may drop what is garbage in that
    /// state, but nothing that has become so since.
    pub(crate) fn keep_conflicts(&self) -> Result<Arc<Published>> {
        let root = NodePath::root();
        let (now, findings) =
            self.examine_conflicts(&root, |now, archive| Ok((now.clone(), examine(now, archive, &root)?)))?;
        let Findings { mut contests, kept, suspects, guessed } = findings;
        let me = now.shared.folder.me();
        let commit = |facts: &Facts| self.with_engine(|engine| engine.carry(me, facts));
        let mut carrier = Carrier::new(&now.shared, now.survey.machines.keys().copied().collect());
        let mut marks = Facts::default();
        for contest in &mut contests {
            // Content that is kept on demand is not fetched for this. Its own machine keeps it in its turn.
            let Found { cell, collected, .. } = &mut contest.loser;
            *collected |=
                cell.kind.blob(&cell.value).is_some() && now.shared.objects.is_on_demand(cell.origin.machine);
        }
        for contest in &contests {
            let Contest { loser, writer, .. } = contest;
            let earlier = kept.get(&loser.path).into_iter().flatten().find(|kept| kept.writer == *writer);
            if contest.is_settled {
                losers::settle(loser, *writer, &mut marks);
            } else if !earlier.is_some_and(|kept| is_all_kept(kept, contest)) {
                let lost_before = carrier.lost().len();
                for record in losers::keep(contest, earlier) {
                    carrier.add_cell(record.path.as_ref(), &record.cell)?;
                }
                // Another machine's content may merely be late, and that machine keeps it in its turn.
                if carrier.lost().len() > lost_before && loser.cell.origin.machine == me {
                    return Err(unreadable(&loser.path));
                }
            }
            carrier.commit_if_full(commit)?;
            if marks.len() >= MARKS_IN_A_BATCH {
                commit(&std::mem::take(&mut marks))?;
            }
        }
        carrier.finish(commit)?;
        // The statement comes last: once it is there, others rely on this machine to have kept what it covers.
        // A machine that knows of no other needs it too, since one may have joined whose files have not come.
        let peers = now.survey.machines.iter().map(|(&id, known)| known.as_peer(id));
        let wall = now.shared.host.clock.now();
        let speaker = Speaker { id: me, wall, latest_write: wall };
        now.cached.state_awareness(Statement::Examined, speaker, peers, &mut marks)?;
        if !marks.is_empty() {
            commit(&marks)?;
        }
        // While files are on their way, a suspect may yet turn out to be a conflict.
        if now.survey.has_whole_tree && !suspects.is_empty() {
            self.review_suspects(&suspects, |path| guessed.contains(path))?;
        }
        Ok(now)
    }

    /// Makes garbage of each kept loser that one of these purges covers, and says whether there was one.
    pub(crate) fn settle_purged_losers(&self, purges: &Purges) -> Result<bool> {
        let marks = self.read(|view| losers::settle_purged(view, purges))?;
        if marks.is_empty() {
            return Ok(false);
        }
        let me = self.shared().folder.me();
        self.with_engine(|engine| engine.carry(me, &marks)).map(|()| true)
    }

    /// Forgets the new suspects that are no conflict, so that listing conflicts does not cost more with every
    /// deletion. It writes nothing to the folder.
    pub(crate) fn dismiss_suspects(&self) -> Result<()> {
        let root = NodePath::root();
        let has_new = self.with_published(|now| {
            let mut suspects = now.cached.suspects(root.as_ref());
            let new = suspects.find(|suspect| !suspect.as_ref().is_ok_and(Suspect::is_reviewed));
            Ok(now.survey.has_whole_tree && new.transpose()?.is_some())
        })?;
        if !has_new {
            return Ok(());
        }
        let findings = self.examine_conflicts(&root, |now, archive| {
            if now.survey.has_whole_tree { examine(now, archive, &root).map(Some) } else { Ok(None) }
        })?;
        let Some(Findings { contests, suspects, guessed, .. }) = findings else { return Ok(()) };
        let contested: BTreeSet<_> = contests.iter().map(|contest| &contest.loser.path).collect();
        self.review_suspects(&suspects, |path| contested.contains(path) || guessed.contains(path))
    }

    /// Notes that suspects of conflicts have been looked at, and forgets each one unless it `stays`.
    fn review_suspects(&self, suspects: &[Suspect], stays: impl Fn(&NodePath) -> bool) -> Result<()> {
        self.with_engine(|engine| {
            engine.edit_cache(|edit| {
                suspects.iter().try_for_each(|suspect| edit.review_suspect(suspect, stays(&suspect.path)))
            })
        })
    }

    /// How many conflicts are open. If the folder lacks files that would tell, it counts the kept losers instead.
    pub(crate) fn count_conflicts(&self) -> Result<u64> {
        let root = NodePath::root();
        let count = match self.examine_conflicts(&root, |now, archive| examine(now, archive, &root)) {
            Err(error) if error.is_about_a_file() => {
                self.read(|view| Ok(losers::kept(view, root.as_ref())?.values().flatten().count()))?
            }
            findings => findings?.listed().len(),
        };
        Ok(count as u64)
    }
}

/// Whether `kept` is the loser of `contest`, with as much of its content as can still be had.
fn is_all_kept(kept: &KeptLoser, contest: &Contest) -> bool {
    kept.write.cell.version == contest.loser.cell.version
        && (!kept.write.collected || contest.loser.collected)
}

fn unreadable(path: &NodePath) -> Error {
    Error::new(
        ErrorKind::Damaged,
        format_args!(
            "the content of the write that lost at {path} cannot be read, so it cannot be kept; run `agent doctor`, or \
             give it up with `agent resolve`"
        ),
    )
}
