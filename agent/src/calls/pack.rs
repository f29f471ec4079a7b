//! The calls behind `agent pack`, which work on this machine's object store.

use std::cell::Cell;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Call, Io};
use crate::error::Result;
use crate::files::Packing;
use crate::objects::{Depth, PackBuild, PackHealth, Retirement};
use crate::store::Store;

/// The least time between two reports of progress.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// Does work on the object store that shows its progress, and stops when the command is gone.
fn with_progress<T>(store: &Store, io: &Io, work: impl FnOnce(Packing) -> Result<T>) -> Result<T> {
    let last_report = Cell::new(None::<Instant>);
    work(Packing::watched(store, &|label, done| {
        if last_report.get().is_some_and(|at| at.elapsed() < REPORT_INTERVAL) {
            return Ok(());
        }
        last_report.set(Some(Instant::now()));
        io.caller.progress(label, done, None);
        io.caller.check()
    }))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct BuildPacks {
    pub incremental: bool,
}

impl Call for BuildPacks {
    const NAME: &str = "pack-build";
    type Reply = PackBuild;

    fn run(self, store: &Store, io: &mut Io) -> Result<PackBuild> {
        with_progress(store, io, |packing| packing.build(self.incremental))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExaminePacks;

impl Call for ExaminePacks {
    const NAME: &str = "pack-doctor";
    type Reply = PackHealth;

    fn run(self, store: &Store, io: &mut Io) -> Result<PackHealth> {
        with_progress(store, io, |packing| packing.examine(Depth::Rebuild))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RetireLoose {
    pub apply: bool,
    pub workers: usize,
}

impl Call for RetireLoose {
    const NAME: &str = "pack-retire-loose";
    type Reply = Retirement;

    fn run(self, store: &Store, io: &mut Io) -> Result<Retirement> {
        with_progress(store, io, |packing| packing.retire_loose(self.apply, self.workers))
    }
}
