//! Git's part in the store's work: it checks the packs that bookmarks name, tidies repositories, and warns of splits.

use std::time::Duration;

use leaflog_format::PathRef;

use super::report::splits;
use super::upkeep::{check_pack, tidy_all, tidy_if_due};
use crate::error::{ErrorKind, Result};
use crate::objects::ArrivalChecker;
use crate::packlog::paths::is_bookmark;
use crate::problem::Problem;
use crate::store::{Feature, Published, Status, Store};
use crate::tree::Cell;

pub(crate) struct Repositories;

impl Feature for Repositories {
    fn check_bytes(
        &self,
        now: &Published,
        path: PathRef,
        _: &Cell,
        _: &mut ArrivalChecker,
    ) -> Result<Option<Problem>> {
        if is_bookmark(path) { check_pack(now, path) } else { Ok(None) }
    }

    fn before_announcing(&self, store: &Store) -> Result<()> {
        tidy_all(store)
    }

    fn maintain(&self, store: &Store) -> Result<Duration> {
        tidy_if_due(store)
    }

    fn add_to_status(&self, now: &Published, status: &mut Status) -> Result<()> {
        match splits(now) {
            Ok(splits) => status.warnings.extend(splits.into_iter().map(|split| split.warning)),
            Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
            Err(error) => status.warnings.push(format!("the refs of a repository cannot be read: {error}")),
        }
        Ok(())
    }
}
