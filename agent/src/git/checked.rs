//! How far each log of a repository is known to be right, and to be complete. The folder's
//! [memory of what is verified](crate::folder::Verified) keeps it.
//!
//! What is known of a log holds while its files are unchanged or have only grown, so a push or fetch looks
//! at each log once, and at no pack but the new ones. Every pack that a complete one builds on is listed as
//! complete too, so when a log fails that test, completeness is learnt again for all.

use std::collections::BTreeMap;

use leaflog_format::Hash;
use leaflog_format::packlog::{HEADER_BYTES, LogId, PackId};
use serde::{Deserialize, Serialize};

use super::PackLogs;
use super::records::Records;
use crate::folder::{Check, FileVersion};
use crate::packlog::logs::Logs;

/// The part of a log whose packs hashed right. Each pair is for the log and its index file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub ends: [u64; 2],
    pub hashes: [Hash; 2],
    pub stats: [FileVersion; 2],
    /// The packs before this offset are complete.
    pub complete: u64,
}

#[derive(Default)]
pub(super) struct Checked {
    logs: BTreeMap<LogId, Prefix>,
    /// Logs that were right once, and no longer are.
    pub spoilt: Vec<LogId>,
    changed: bool,
}

fn saved(local: &PackLogs, name: &str) -> Vec<(LogId, Prefix)> {
    local.folder.verified().note(Check::PackLogs, name).unwrap_or_default()
}

impl Checked {
    /// Drops what was saved if it vouches for a pack that is wrong, as a twin's pack in the same place is.
    pub fn contradict(local: &PackLogs, name: &str, wrong: PackId) {
        if saved(local, name).iter().any(|(log, prefix)| *log == wrong.log && wrong.offset < prefix.ends[0]) {
            local.forget_checks(name);
        }
    }

    /// As much of what was saved as still holds.
    pub fn load(local: &PackLogs, records: &Records, logs: &mut Logs) -> Self {
        let mut checked = Self::default();
        for (log, prefix) in saved(local, records.name) {
            // An epoch's bookmarks may go before its files do.
            let is_named =
                records.bookmarks_in(log, HEADER_BYTES..=HEADER_BYTES).is_ok_and(|first| !first.is_empty());
            let stats = logs.steady(log).filter(|&stats| {
                is_named && (stats == prefix.stats || logs.hashes(log, prefix.ends) == Ok(prefix.hashes))
            });
            checked.changed |= stats != Some(prefix.stats);
            match stats {
                Some(stats) => _ = checked.logs.insert(log, Prefix { stats, ..prefix }),
                None => checked.spoilt.push(log),
            }
        }
        if !checked.spoilt.is_empty() {
            checked.logs.values_mut().for_each(|prefix| prefix.complete = HEADER_BYTES);
        }
        checked
    }

    pub fn get(&self, log: LogId) -> Option<Prefix> {
        self.logs.get(&log).copied()
    }

    /// Where the first pack that is not known to be complete starts.
    pub fn complete_end(&self, log: LogId) -> u64 {
        self.get(log).map_or(HEADER_BYTES, |prefix| prefix.complete)
    }

    pub fn set(&mut self, log: LogId, prefix: Prefix) {
        self.changed |= self.logs.insert(log, prefix) != Some(prefix);
    }

    pub fn save(&mut self, local: &PackLogs, name: &str) {
        if std::mem::take(&mut self.changed) {
            local.folder.verified().set_note(Check::PackLogs, name, &Vec::from_iter(&self.logs));
        }
    }
}
