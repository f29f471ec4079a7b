//! How far each log of a repository is known to be right, and to be complete. The folder's
//! [memory of what is verified](crate::folder::Verified) keeps it.
//!
//! What is known of a log holds while its files are unchanged or have only grown, so a push or fetch looks
//! at each log once, and at no pack but the new ones. Every pack that a complete one builds on is listed as
//! complete too, so when one log has changed in any other way, completeness is worked out again for all.

use std::collections::BTreeMap;

use leaflog_format::Hash;
use leaflog_format::packlog::{HEADER_BYTES, LogId, PackId};
use serde::{Deserialize, Serialize};

use super::records::Records;
use crate::folder::{Check, FileVersion};
use crate::packlog::PackLogs;
use crate::packlog::logs::LogReader;

/// The part of a log whose packs hashed right. Each pair is for the log and its index file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct VerifiedPrefix {
    pub ends: [u64; 2],
    pub hashes: [Hash; 2],
    #[serde(rename = "stats")]
    pub versions: [FileVersion; 2],
    /// The packs before this offset are complete.
    pub complete: u64,
}

/// The [`VerifiedPrefix`] of each log of one repository.
#[derive(Default)]
pub(super) struct VerifiedLogs {
    logs: BTreeMap<LogId, VerifiedPrefix>,
    /// The logs whose saved prefix no longer holds.
    pub invalidated: Vec<LogId>,
    has_unsaved_changes: bool,
}

fn saved(pack_logs: &PackLogs, name: &str) -> Vec<(LogId, VerifiedPrefix)> {
    pack_logs.folder.verified().note(Check::PackLogs, name).unwrap_or_default()
}

impl VerifiedLogs {
    /// Drops what was saved if it vouches for a pack that is wrong, as a twin's pack in the same place is.
    pub fn forget_if_wrong(pack_logs: &PackLogs, name: &str, wrong: PackId) {
        if saved(pack_logs, name)
            .iter()
            .any(|(log, prefix)| *log == wrong.log && wrong.offset < prefix.ends[0])
        {
            pack_logs.forget_checks(name);
        }
    }

    /// As much of what was saved as still holds.
    pub fn load(pack_logs: &PackLogs, records: &Records, logs: &mut LogReader) -> Self {
        let mut verified = Self::default();
        for (log, prefix) in saved(pack_logs, records.name) {
            // An epoch's bookmarks may go before its files do.
            let has_bookmark =
                records.bookmarks_in(log, HEADER_BYTES..=HEADER_BYTES).is_ok_and(|first| !first.is_empty());
            let versions = logs.steady_versions(log).filter(|&versions| {
                has_bookmark
                    && (versions == prefix.versions || logs.hashes(log, prefix.ends) == Ok(prefix.hashes))
            });
            verified.has_unsaved_changes |= versions != Some(prefix.versions);
            if let Some(versions) = versions {
                verified.logs.insert(log, VerifiedPrefix { versions, ..prefix });
            } else {
                verified.invalidated.push(log);
            }
        }
        if !verified.invalidated.is_empty() {
            for prefix in verified.logs.values_mut() {
                prefix.complete = HEADER_BYTES;
            }
        }
        verified
    }

    pub fn get(&self, log: LogId) -> Option<VerifiedPrefix> {
        self.logs.get(&log).copied()
    }

    /// Where the first pack that is not known to be complete starts.
    pub fn complete_end(&self, log: LogId) -> u64 {
        self.get(log).map_or(HEADER_BYTES, |prefix| prefix.complete)
    }

    pub fn set(&mut self, log: LogId, prefix: VerifiedPrefix) {
        self.has_unsaved_changes |= self.logs.insert(log, prefix) != Some(prefix);
    }

    pub fn save(&mut self, pack_logs: &PackLogs, name: &str) {
        if std::mem::take(&mut self.has_unsaved_changes) {
            pack_logs.folder.verified().set_note(Check::PackLogs, name, &Vec::from_iter(&self.logs));
        }
    }
}
