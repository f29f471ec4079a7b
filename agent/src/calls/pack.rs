//! The calls behind `agent pack`, which work on this machine's object store.

use serde::{Deserialize, Serialize};

use super::{Call, Io};
use crate::error::Result;
use crate::files::Packing;
use crate::objects::{Depth, PackBuild, PackHealth, Retirement};
use crate::store::Store;

/// Does work on the object store that shows its progress.
fn with_progress<T>(store: &Store, io: &Io, work: impl FnOnce(Packing) -> Result<T>) -> Result<T> {
    work(Packing::watched(store, &io.reporter()))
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
