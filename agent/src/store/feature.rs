//! How the parts that are built on the store take their turn in its work: files, git repositories, history,
//! compaction and tables.
//!
//! The store knows none of them by name. `open.rs` gives it the list, and it calls each in that order. The engine's lock
//! is never held during a call, so a feature may use the store as any caller does.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use leaflog_format::{NodePath, PathRef};

use super::{Published, Status, Store};
use crate::batch::Batch;
use crate::error::Result;
use crate::objects::{ArrivalChecker, Staged};
use crate::problem::Problem;
use crate::tree::Cell;

pub(crate) trait Feature: Send + Sync {
    /// May refuse or complete a batch. What it returns is held until the batch is committed.
    fn before_commit(&self, _store: &Store, _batch: &mut Batch) -> Result<Vec<Staged>> {
        Ok(Vec::new())
    }

    /// Checks the bytes outside the logs that a record names, if they are this feature's. It is asked again after each
    /// pass until there is no problem. `checker` lets one round of checks share its work.
    fn check_bytes(
        &self,
        _now: &Published,
        _path: PathRef,
        _record: &Cell,
        _checker: &mut ArrivalChecker,
    ) -> Result<Option<Problem>> {
        Ok(None)
    }

    /// Is given the entries that the passes have found to need new names, and says whether more passes should follow.
    fn after_passes(&self, _store: &Store, _orphans: &[NodePath]) -> bool {
        false
    }

    /// Comes last in [`Store::catch_up`], and says whether it has found any news.
    fn after_catch_up(&self, _store: &Store) -> Result<bool> {
        Ok(false)
    }

    /// Upkeep for [`Store::sync`], which is all that a machine without a service gets.
    fn before_announcing(&self, _store: &Store) -> Result<()> {
        Ok(())
    }

    /// Does the upkeep that is due, and says how long it is until more may be.
    fn maintain(&self, _store: &Store) -> Result<Duration> {
        Ok(Duration::MAX)
    }

    /// Deletes the copies of users' values that it keeps in the cache's directory. A purge calls for that.
    fn drop_copies_of_values(&self, _store: &Store) -> Result<()> {
        Ok(())
    }

    /// Adds warnings, problems and figures. It must not read the folder, which may hang.
    fn add_to_status(&self, _now: &Published, _status: &mut Status) -> Result<()> {
        Ok(())
    }
}

impl Store {
    pub(crate) fn features(&self) -> impl Iterator<Item = &'static dyn Feature> + use<> {
        self.inner.features.iter().copied()
    }

    /// What a feature keeps for as long as the store is open. There is one of each type, which is made at its first use.
    pub(crate) fn feature_state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut states = self.inner.feature_states.lock();
        states.iter().find_map(|state| state.clone().downcast().ok()).unwrap_or_else(|| {
            let state = Arc::<T>::default();
            states.push(state.clone());
            state
        })
    }

    /// Lets each feature prepare a batch. The result must be held until the batch is committed.
    pub(super) fn prepare_batch(&self, batch: &mut Batch) -> Result<Vec<Staged>> {
        let mut held = Vec::new();
        for feature in self.features() {
            held.extend(feature.before_commit(self, batch)?);
        }
        Ok(held)
    }
}
