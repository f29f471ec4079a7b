//! The engine.
#![allow(unused_variables)]

mod journal;
mod progress;

use leaflog_format::{Day, MachineId, Position};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub(crate) use self::progress::{Known, Retirement, Survey};
use crate::batch::{Batch, Committed};
use crate::error::{Error, Result};
use crate::problem::Problem;
use crate::store::{Joined, Published, Setup, Shared, Space, Store};

pub(crate) const FULL_LOG_BYTES: u64 = 1 << 20;

/// What a compaction did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Compaction {
    /// Live records that were copied into the open day.
    pub records_copied: u64,
    /// Records of garbage that were left out of new revisions.
    pub records_dropped: u64,
    /// Logs that have a new revision.
    pub logs_rewritten: u64,
    /// Replaced files that were deleted from the folder.
    pub files_deleted: u64,
    /// Their length.
    pub bytes_freed: u64,
    /// What is left, and what holds it.
    pub space: Space,
}

pub(crate) struct Engine;
pub(crate) struct Pass {
    pub news: bool,
    pub unfinished: bool,
}
pub(crate) enum Effort {
    Due,
    Asked,
    All,
}
/// How far this machine's own files go.
pub(crate) struct Written {
    pub day: Option<Day>,
    pub queued: Option<String>,
}
impl Written {
    /// Its root, and each log of its open day.
    pub fn position(&self) -> Position {
        Position::default()
    }
    pub fn last_write(&self) -> Position {
        Position::default()
    }
    pub fn author(&self, shared: &Shared) -> crate::tree::Author {
        unreachable!()
    }
}
fn no<T>() -> Result<T> {
    Err(Error::refused("the engine is not built yet"))
}
pub(crate) fn join(setup: &Setup, name: Option<&str>, join_only: bool) -> Result<Joined> {
    no()
}
pub(crate) fn joined_as(setup: &Setup) -> Result<Option<MachineId>> {
    no()
}
pub(crate) fn space(now: &Published) -> Result<Space> {
    no()
}
pub(crate) fn check_wants(now: &Published) -> Result<Option<()>> {
    no()
}
pub(crate) fn compact(store: &Store, effort: Effort) -> Result<Compaction> {
    no()
}
impl Engine {
    pub fn open(setup: Setup) -> Result<Self> {
        no()
    }
    pub fn published(&self) -> Published {
        unreachable!()
    }
    pub fn rebuilds(&self) -> u64 {
        0
    }
    pub fn rebuild_cache(&mut self) -> Result<()> {
        no()
    }
    pub fn commit(&mut self, group: &[Batch]) -> Result<Vec<Result<Committed>>> {
        no()
    }
    pub fn rename(&mut self, name: &str) -> Result<()> {
        no()
    }
    pub fn pass(&mut self) -> Result<Pass> {
        no()
    }
    pub fn settle_wants(&mut self, checked: &()) -> Result<bool> {
        no()
    }
    pub fn scrub(&mut self) -> Result<bool> {
        no()
    }
    pub fn announce(&mut self, receipts: bool) -> Result<()> {
        no()
    }
    pub fn let_go(&mut self) -> Result<()> {
        no()
    }
    pub fn maintain(&mut self) -> Result<Duration> {
        no()
    }
    pub fn take_compaction_turn(&mut self) -> bool {
        false
    }
    pub fn seal(&mut self) -> Result<Option<Day>> {
        no()
    }
    pub fn distrust(&mut self, problems: &[Problem]) -> Result<()> {
        no()
    }
}
