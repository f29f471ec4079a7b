//! Drops what purges cover from this machine's logs.
//!
//! All of it is garbage, so only the logs that have garbage are searched. A log that has any is rewritten in place with all
//! its other records, live or not. So nothing is copied, and the history of other paths stays.

use std::collections::BTreeMap;

use leaflog_format::index::LogEntry;
use leaflog_format::{Day, LogId, LogRead};

use super::{Cleaning, Work};
use crate::batch::{Batch, Op};
use crate::compaction::choose::Chosen;
use crate::compaction::rewrite::{Due, Rewriter};
use crate::compaction::{Compaction, Judge, Verdict, read_own_log};
use crate::errand;
use crate::error::Result;
use crate::files::Packing;
use crate::purges::Purges;
use crate::store::Published;
use crate::tree::Origin;

impl Work<'_> {
    /// Cleans the logs if that is due. It returns what they have been cleaned for, and the sequence number of the first
    /// root that leads to nothing covered.
    pub(super) fn clean_logs(&mut self) -> Result<(Cleaning, u64)> {
        let now = self.store.published();
        let mut cleaning = Cleaning { digest: self.digest(), had_whole_tree: now.survey.has_whole_tree };
        if let Some(done) = self.progress.logs_cleaned.filter(|(cleaned, _)| cleaned.makes_needless(cleaning))
        {
            return Ok(done);
        }
        self.store.with_engine(|engine| engine.must_be_undamaged())?;
        let days = self.logs_with_covered(&now, &self.purges)?;
        if !days.is_empty() {
            self.take_back_marks(&now)?;
            if days.keys().last().copied() > self.store.published().written.sealed.sealed {
                self.store.seal()?;
            }
            let judged = self.store.published();
            cleaning.had_whole_tree &= judged.survey.has_whole_tree;
            self.rewrite(&judged, &days)?;
        }
        let done = (cleaning, self.store.published().written.sealed.root);
        self.note(|progress| progress.logs_cleaned = Some(done))?;
        if !days.is_empty() {
            // The other machines can then acknowledge the new logs and the new packs in one go.
            Packing::new(self.store).collect()?;
        }
        Ok(done)
    }

    fn logs_with_covered(&self, now: &Published, purges: &Purges) -> Result<BTreeMap<Day, Chosen>> {
        let mut days = BTreeMap::<Day, Chosen>::new();
        for same_day in now.cached.tallies(self.me)?.chunk_by(|a, b| a.0.day == b.0.day) {
            let day = same_day[0].0.day;
            let is_sealed = Some(day) <= now.written.sealed.sealed;
            let sealed = is_sealed.then(|| self.store.with_engine(|engine| engine.sealed_day(self.me, day)));
            let sealed = sealed.transpose()?.map(|(_, meta)| meta);
            for &(origin, _) in same_day {
                errand::check()?;
                let is_affected = match sealed.as_ref().map(|meta| meta.log(origin.log)) {
                    Some(Some(log)) => has_covered(now, purges, log, &read_own_log(self.store, log)?)?,
                    Some(None) => false,
                    None => may_open_log_have_covered(now, purges, origin)?,
                };
                if is_affected {
                    days.entry(day).or_default().to_rewrite.insert(origin.log);
                }
            }
        }
        Ok(days)
    }

    /// A machine that was done may have logged covered records again, in a repair that knew nothing of the purge. It then
    /// says that it is not done after all.
    fn take_back_marks(&self, now: &Published) -> Result<()> {
        let done: Purges =
            self.purges.all.iter().filter(|purge| purge.done.contains_key(&self.me)).cloned().collect();
        if done.all.is_empty() || self.logs_with_covered(now, &done)?.is_empty() {
            return Ok(());
        }
        let ops = done.all.iter().map(|purge| Op::Remove(purge.mark_of(self.me).into())).collect();
        self.store.commit(Batch { ops, ..Batch::new() }).map(drop)
    }

    fn rewrite(&self, judged: &Published, days: &BTreeMap<Day, Chosen>) -> Result<()> {
        let rewriter = Rewriter { store: self.store, judged, me: self.me, due: Due::Purged(&self.purges) };
        days.iter()
            .try_for_each(|(&day, chosen)| rewriter.rewrite_day(day, chosen, &mut Compaction::default()))
    }
}

/// A log that is not yet wholly in the folder is taken to have some.
fn may_open_log_have_covered(now: &Published, purges: &Purges, origin: Origin) -> Result<bool> {
    let written = now.written.ends_of(origin.day).get((origin.log as usize).wrapping_sub(1));
    match now.shared.folder.open_log_so_far(LogId::first(origin.machine, origin.day, origin.log)) {
        Ok((log, read)) if written.is_none_or(|end| log.end.records >= end.records) => {
            has_covered(now, purges, &log, &read)
        }
        _ => Ok(true),
    }
}

fn has_covered(now: &Published, purges: &Purges, log: &LogEntry, read: &LogRead) -> Result<bool> {
    let covered = Judge::new(now, log).sift(read, |path, record, verdict| {
        let Verdict::Garbage(garbage) = verdict else { return Ok(false) };
        Ok(Due::Purged(purges).includes(path, record, garbage.death(now, path, record)?))
    })?;
    Ok(!covered.is_empty())
}
