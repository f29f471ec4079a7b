//! What requests with an idempotency key were told, so that a retry is told the same and writes nothing.
//!
//! The answers are a table in `state`. It belongs to no id, and outlives the journals and the cache.
//!
//! - The answer to a write is in that write's frame, so the two are durable together. It joins the table before
//!   the state counts the frame; until then a start finds it in the journal.
//! - The answer to a request that changed nothing goes straight into the table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use leaflog_cache::{Cache, Merging, Snapshot};
use leaflog_format::{Hash, Time};
use serde::{Deserialize, Serialize};

use super::Writer;
use super::journal::Journal;
use crate::batch::{Batch, Committed};
use crate::cached::{CacheDir, bad_row};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::if_present;
use crate::settings::Setup;

const LIFE: Duration = Duration::from_secs(86_400);
/// So many answers may wait in memory for the next save of the state.
const MAX_UNSAVED: usize = 4096;
/// The layout of the table. Another needs a new version of the state, and a migration.
const SCHEMA: u32 = 1;
/// Every table has this row. One that opens without it has been damaged.
const WITNESS: &[u8] = b"answers";
/// A file that says that damage has been met, after which the table may lack answers.
const DAMAGED: &str = "damaged";

/// What a batch with an idempotency key was told.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Answer {
    /// The hash of the key.
    pub key: Hash,
    #[serde(flatten)]
    pub request: Request,
    pub given: Time,
    pub committed: Committed,
}

/// What tells a retry from another request with the same key.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Request {
    /// [`Batch::digest`].
    #[serde(rename = "digest")]
    Digest(Hash),
    /// [`Batch::digest_of_release_1`].
    #[serde(rename = "ops")]
    OfRelease1(Hash),
}

impl Answer {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("plain data is always JSON")
    }

    pub fn decode(bytes: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(bytes)
    }

    fn has_expired(&self, now: Time) -> bool {
        now.since(self.given) > LIFE
    }

    /// The answer again, if `batch` repeats the request that it was given to.
    pub fn repeat_for(&self, batch: &Batch) -> Result<Committed> {
        let is_retry = match self.request {
            Request::Digest(digest) => digest == batch.digest(),
            Request::OfRelease1(digest) => digest == batch.digest_of_release_1(),
        };
        if !is_retry {
            let why = "that idempotency key was used for another request; use a new key for each";
            return Err(Error::invalid(why));
        }
        Ok(self.committed.clone())
    }
}

/// Answers by the hash of their key.
type Unsaved = BTreeMap<Hash, Answer>;

pub(crate) struct Answers {
    setup: Setup,
    /// Those that the table lacks.
    unsaved: Unsaved,
    /// It is opened when it is first needed.
    table: Option<Table>,
    /// The wall clock when the store was opened.
    opened_at: Time,
    /// The host's elapsed time then.
    elapsed_at_opening: Duration,
}

struct Table {
    files: Cache,
    rows: Snapshot,
}

impl Table {
    /// Sets and deletes rows, durably. After an error the rows in memory are as they were.
    fn change(&mut self, changes: &[(Hash, Option<Vec<u8>>)]) -> Result<()> {
        let changes: Vec<_> = changes.iter().map(|(key, row)| (&key.0[..], row.as_deref())).collect();
        let mut rows = self.rows.clone();
        self.files.write(&mut rows, &changes)?;
        self.files.checkpoint(&mut rows, Merging::Eager)?;
        self.rows = rows;
        Ok(())
    }

    /// The hash of each key, with when it was answered.
    fn times(&self) -> impl Iterator<Item = Result<(Hash, Time)>> {
        let after_every_key = [0xFF; size_of::<Hash>() + 1];
        let rows = self.rows.range(&[], &after_every_key, false);
        rows.filter(|row| !matches!(row, Ok((WITNESS, _)))).map(|row| {
            let answer = Answer::decode(row?.1).map_err(bad_row)?;
            Ok((answer.key, answer.given))
        })
    }
}

impl Answers {
    pub fn new(setup: &Setup) -> Self {
        let clock = &setup.host.clock;
        Self {
            setup: setup.clone(),
            unsaved: Unsaved::new(),
            table: None,
            opened_at: clock.now(),
            elapsed_at_opening: clock.elapsed(),
        }
    }

    /// Takes answers whose frames are durable.
    pub fn remember(&mut self, answers: impl IntoIterator<Item = Answer>) {
        self.unsaved.extend(answers.into_iter().map(|answer| (answer.key, answer)));
    }

    fn dir(&self) -> PathBuf {
        self.setup.state.join("answers")
    }

    fn time_since_opening(&self) -> Duration {
        self.setup.host.clock.elapsed().saturating_sub(self.elapsed_at_opening)
    }

    /// What the wall clock would read had it not jumped since the store was opened.
    fn steady_now(&self) -> Time {
        Time(self.opened_at.0.saturating_add(self.time_since_opening().as_micros() as u64))
    }

    /// The time to give a new answer. It is the later of the two clocks, and an answer's age is taken by the
    /// earlier, so that no jump shortens its life.
    pub fn time_of_answer(&self) -> Time {
        self.setup.host.clock.now().max(self.steady_now())
    }

    fn time_for_expiry(&self) -> Time {
        self.setup.host.clock.now().min(self.steady_now())
    }

    /// Runs `work` on the table. Once that has met damage it fails until the table is removed: to go on with
    /// fewer answers would let a retry write twice.
    fn with_table<T>(&mut self, work: impl FnOnce(&mut Table, &mut Unsaved) -> Result<T>) -> Result<T> {
        let done = self.open_table().and_then(|mut table| {
            let done = work(&mut table, &mut self.unsaved);
            self.table = Some(table);
            done
        });
        match done {
            Err(error) if error.kind() == ErrorKind::Cache => {
                self.table = None;
                let dir = self.dir();
                let fs = &self.setup.host.fs;
                fs.create_private_dirs(&dir).at("create", &dir)?;
                fs.replace(&dir.join(DAMAGED), &[]).at("write in", &dir)?;
                let why =
                    "so a retry cannot be told from a new request; remove that directory to forget them";
                let message = format_args!("the idempotency keys in {} are damaged, {why}", dir.display());
                Err(Error::new(ErrorKind::Damaged, message))
            }
            done => done,
        }
    }

    fn open_table(&mut self) -> Result<Table> {
        if let Some(table) = self.table.take() {
            return Ok(table);
        }
        let dir = self.dir();
        let fs = self.setup.host.fs.clone();
        let storage = Arc::new(CacheDir::new(fs.clone(), &dir));
        let is_new = !Cache::has_checkpoint(&*storage)?;
        let is_marked = if_present(fs.stat(&dir.join(DAMAGED))).at("examine", &dir)?.is_some();
        let (files, mut rows) = Cache::open(storage, SCHEMA, self.setup.settings.cache)?;
        if is_marked || !is_new && rows.get(WITNESS)?.is_none() {
            return Err(bad_row(()));
        }
        if is_new {
            rows.apply(&[(WITNESS, Some(&[]))]);
            self.gather(Vec::new())?;
        }
        Ok(Table { files, rows })
    }

    /// Takes in the answers that are outside the table: those in the journals, and those `found` elsewhere.
    pub(super) fn gather(&mut self, mut found: Vec<Answer>) -> Result<()> {
        let now = self.time_for_expiry();
        found.retain(|answer| !answer.has_expired(now));
        for machine in Journal::ids(&self.setup)? {
            for answer in Journal::answers_of(&self.setup, machine) {
                found.extend(Some(answer?).filter(|answer| !answer.has_expired(now)));
            }
        }
        found.sort_by_key(|answer| answer.given);
        self.remember(found);
        Ok(())
    }

    /// What a request with this key was told, unless that was more than a day ago.
    pub fn answer_to(&mut self, key: &str) -> Result<Option<Answer>> {
        if self.unsaved.len() >= MAX_UNSAVED {
            self.save()?;
        }
        let key = Hash::of(key.as_bytes());
        let answer = self.with_table(|table, unsaved| match unsaved.get(&key) {
            Some(answer) => Ok(Some(answer.clone())),
            None => table.rows.get(&key.0)?.map(|row| Answer::decode(row).map_err(bad_row)).transpose(),
        })?;
        Ok(answer.filter(|answer| !answer.has_expired(self.time_for_expiry())))
    }

    /// Makes `new` answers durable in the table, and with them all that it lacks.
    pub fn add(&mut self, new: Vec<Answer>) -> Result<()> {
        self.with_table(|table, unsaved| {
            let all = unsaved.values().chain(&new);
            let rows: BTreeMap<_, _> = all.map(|answer| (answer.key, Some(answer.encode()))).collect();
            table.change(&Vec::from_iter(rows))?;
            unsaved.clear();
            Ok(())
        })
    }

    /// Comes before the state is saved, after which no start looks for these answers in the journal.
    pub(super) fn save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        match self.add(Vec::new()) {
            // Each request with a key is told of it, and it need not stop the others.
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("{error}");
                Ok(())
            }
            saved => saved,
        }
    }

    /// Gives back the space of expired answers.
    pub fn forget_expired(&mut self) -> Result<()> {
        let dir = self.dir();
        if if_present(self.setup.host.fs.stat(&dir)).at("examine", &dir)?.is_none() {
            return Ok(());
        }
        let now = self.time_for_expiry();
        let running = self.time_since_opening().as_micros() as u64;
        let forgotten = self.with_table(|table, _| {
            // A clock that was ahead at the start may yet be corrected, so a later answer or the time that this
            // process has run must bear it out.
            let newest = table.times().try_fold(Time(0), |newest, row| row.map(|row| newest.max(row.1)))?;
            let now = now.min(Time(newest.0.saturating_add(running)));
            let mut expired = Vec::new();
            for row in table.times() {
                let (key, given) = row?;
                if now.since(given) > LIFE {
                    expired.push((key, None));
                }
            }
            if expired.is_empty() { Ok(()) } else { table.change(&expired) }
        });
        match forgotten {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("{error}");
                Ok(())
            }
            forgotten => forgotten,
        }
    }
}

impl Writer {
    pub fn answers(&mut self) -> &mut Answers {
        &mut self.answers
    }
}
