//! The calls that take over a machine, and forget its files.

use serde::{Deserialize, Serialize};

use super::upkeep::warn_of_setbacks;
use super::{Call, Demand, Io};
use crate::error::Result;
use crate::store::Store;
use crate::succession::{Forgotten, TakeOverOptions, TakenOver};

#[derive(Serialize, Deserialize)]
pub(crate) struct TakeOver {
    pub machine: String,
    pub options: TakeOverOptions,
}

impl Call for TakeOver {
    const NAME: &str = "machine-take-over";
    type Reply = TakenOver;

    fn demand(&self) -> Demand {
        Demand::Check
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<TakenOver> {
        store.take_over_watched(&self.machine, &self.options, &io.reporter())
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Forget(pub String);

impl Call for Forget {
    const NAME: &str = "machine-forget";
    type Reply = Forgotten;

    fn demand(&self) -> Demand {
        Demand::Check
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Forgotten> {
        io.caller.progress("Checking the copies", 0, None);
        let forgotten = store.forget(&self.0)?;
        warn_of_setbacks(store, io);
        Ok(forgotten)
    }
}
