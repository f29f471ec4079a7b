//! Finds lost and rotten files unasked, as part of the upkeep.
//!
//! Once a day it checks that every file is present. Once a month it reads every file again, a few megabytes at a time and
//! with rests between. The state notes how far that has got, so a laptop goes on where it was shut. Neither check reads a
//! file that a cloud drive would have to download.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use leaflog_format::Time;
use serde::{Deserialize, Serialize};

use super::Level;
use super::reread::{files_to_reread, reread};
use crate::error::{IoContext, Result};
use crate::folder::NoDownloads;
use crate::settings::CheckIntervals;
use crate::shared::Shared;
use crate::store::{Checks, Feature, Published, Status, Store};

/// A process has more urgent things to do in its first minute.
const START_DELAY: Duration = Duration::from_secs(60);
/// How much is read again in one step. A step always ends at the end of a file.
const STEP_BYTES: u64 = 16 << 20;
/// Opening a file counts for as much as reading this many bytes.
const FILE_BYTES: u64 = 64 << 10;
/// The average speed that rests keep the reading below.
const BYTES_PER_SECOND: f64 = 8e6;
/// On a slow disk, a step is followed by a rest of this many times its length.
const REST_FACTOR: u32 = 10;
/// The wait after a step that has failed.
const RETRY: Duration = Duration::from_secs(600);
const MAX_RECORD_BYTES: u64 = 1 << 20;

/// The content of `checks.json`, in the state. If that is lost, the checks only start again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Record {
    presence_finished: Option<Time>,
    content_finished: Option<Time>,
    /// How many evicted files that reading left out.
    evicted_files: u64,
    under_way: Option<Progress>,
}

#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// The last name that has been read. Files are read in the order of their names.
    after: String,
    evicted_files: u64,
}

impl Record {
    fn path(shared: &Shared) -> PathBuf {
        shared.state.with_file_name("checks.json")
    }

    fn load(shared: &Shared) -> Self {
        let bytes = shared.host.fs.read(&Self::path(shared), MAX_RECORD_BYTES).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn save(&self, shared: &Shared) -> Result<()> {
        let path = Self::path(shared);
        let bytes = serde_json::to_vec(self).expect("plain data is always JSON");
        shared.host.fs.replace(&path, &bytes).at("write", &path)
    }
}

pub(crate) struct BackgroundChecks;

impl Feature for BackgroundChecks {
    fn maintain(&self, store: &Store) -> Result<Duration> {
        let shared = store.shared();
        let Some(intervals) = shared.settings.checks else { return Ok(Duration::MAX) };
        let Some(mut pace) = shared.check_pace.try_lock() else { return Ok(Duration::MAX) };
        let clock = &shared.host.clock;
        let started = clock.elapsed();
        let look_interval = START_DELAY.min(intervals.presence).min(intervals.content);
        let not_before = *pace.not_before.get_or_insert(started + look_interval);
        if started < not_before {
            return Ok(not_before - started);
        }
        let stepped = take_step(store, intervals, &mut pace.unread);
        let rest = match store.note_attempt("check the folder for lost and damaged files", stepped) {
            None => RETRY,
            Some(None) => look_interval,
            Some(Some(bytes)) => Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND)
                .max((clock.elapsed() - started) * REST_FACTOR),
        };
        pace.not_before = Some(clock.elapsed() + rest);
        Ok(rest)
    }

    fn add_to_status(&self, now: &Published, status: &mut Status) -> Result<()> {
        let record = Record::load(&now.shared);
        status.checks = Checks {
            enabled: now.shared.settings.checks.is_some(),
            presence_finished: record.presence_finished.map(|time| time.to_string()),
            content_finished: record.content_finished.map(|time| time.to_string()),
            evicted_files: record.evicted_files,
        };
        Ok(())
    }
}

/// Takes the step that is due, if one is, and returns how many bytes it counts for. `unread` has the names that the
/// reading under way has yet to come to, once this process has listed them.
fn take_step(store: &Store, intervals: CheckIntervals, unread: &mut BTreeSet<String>) -> Result<Option<u64>> {
    let shared = store.shared();
    // A push or a build can take minutes, and the rest of the upkeep should not wait for one.
    let is_busy = shared.pack_logs.turn.is_locked() || shared.objects.is_busy();
    if is_busy || !store.published().survey.surveyed || !shared.folder.is_present() {
        return Ok(None);
    }
    let clock = &shared.host.clock;
    // A time in the future comes from a clock that was wrong.
    let is_due = |last: Option<Time>, interval| {
        last.is_none_or(|last| last > clock.now() || clock.now().since(last) >= interval)
    };
    let mut record = Record::load(&shared);
    let is_presence_due = is_due(record.presence_finished, intervals.presence);
    let is_content_due = record.under_way.is_some() || is_due(record.content_finished, intervals.content);
    if !is_presence_due && !is_content_due {
        return Ok(None);
    }
    let mut bytes = FILE_BYTES;
    if is_presence_due {
        let found = {
            let _no_downloads = NoDownloads::begin();
            store.check_folder(Level::Presence, false)?
        };
        store.act_on(&found)?;
        record.presence_finished = Some(clock.now());
    }
    if is_content_due {
        let mut progress = record.under_way.take().unwrap_or_default();
        bytes = read_on(store, &mut progress, unread)?;
        store.settle_doubts()?;
        if unread.is_empty() {
            record.content_finished = Some(clock.now());
            record.evicted_files = progress.evicted_files;
        } else {
            record.under_way = Some(progress);
        }
    }
    record.save(&shared)?;
    Ok(Some(bytes))
}

/// Reads the next few files again, and returns how many bytes they count for.
fn read_on(store: &Store, progress: &mut Progress, unread: &mut BTreeSet<String>) -> Result<u64> {
    let _no_downloads = NoDownloads::begin();
    if unread.is_empty() {
        *unread = store.with_published(files_to_reread)?;
        unread.retain(|name| *name > progress.after);
    }
    let mut bytes = 0;
    while bytes < STEP_BYTES
        && let Some(name) = unread.first().cloned()
    {
        match reread(store, &name)? {
            Some(read) => bytes += read.max(FILE_BYTES),
            None => progress.evicted_files += 1,
        }
        unread.remove(&name);
        progress.after = name;
    }
    Ok(bytes)
}
