//! The outline of history, events, verification and reads without the cache.
#![allow(missing_docs, unused_variables)]

use crate::{Error, Problem, Result, Snapshot, Store};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Revision {}
#[derive(Debug, Serialize, Deserialize)]
pub struct Conflict {}
#[derive(Debug, Serialize, Deserialize)]
pub struct Renamed {
    pub from: String,
    pub to: String,
}
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Level {
    Integrity,
    Presence,
    Content,
}
#[derive(Debug, Serialize, Deserialize)]
pub struct Verification {
    pub files: u64,
    pub bytes: u64,
    pub problems: Vec<Problem>,
}
#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    Snapshot { cursor: String },
    Change { cursor: String },
}
impl Event {
    pub fn cursor(&self) -> &str {
        ""
    }
}
pub struct Subscription;
impl Subscription {
    pub fn next_timeout(&mut self, timeout: std::time::Duration) -> Result<Option<Event>> {
        no()
    }
}
fn no<T>() -> Result<T> {
    Err(Error::refused("not built yet"))
}
impl Store {
    pub fn snapshot_uncached(&self) -> Result<Snapshot> {
        no()
    }
    pub fn snapshot_at(&self, time: &str) -> Result<Snapshot> {
        no()
    }
    pub fn subscribe(&self, path: &str, since: Option<&str>) -> Result<Subscription> {
        no()
    }
    pub fn history(&self, path: &str) -> Result<Vec<Revision>> {
        no()
    }
    pub fn conflicts(&self, path: &str) -> Result<Vec<Conflict>> {
        no()
    }
    pub fn restore(&self, path: &str, at: &str) -> Result<Vec<Renamed>> {
        no()
    }
    pub fn verify(&self, level: Level, rehash: bool) -> Result<Verification> {
        no()
    }
}
