//! Calls about the store as a whole, and its machines.

use serde::{Deserialize, Serialize};

use super::read::Subject;
use super::wait::is_called;
use super::{Call, Demand, Io, RunningService, warn_if_queued};
use crate::compaction::Compaction;
use crate::doctor::Diagnosis;
use crate::error::Result;
use crate::git;
use crate::host::Hurry;
use crate::problem::Problem;
use crate::store::{Holder, Status, Store, Upgraded};
use crate::usage::Usage;
use crate::verify::{Level, Verification};

const SETTLING_DOUBTS: &str = "verify again what it has failed to read";

/// The engine's status, and whether a service runs.
#[derive(Serialize, Deserialize)]
pub(crate) struct StatusReport {
    #[serde(flatten)]
    pub status: Status,
    /// The other machines, with where each is and whether it counts as a copy.
    #[serde(default)]
    pub holders: Vec<Holder>,
    pub folder_present: bool,
    pub service: ServiceStatus,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ServiceStatus {
    pub running: bool,
    #[serde(flatten)]
    pub details: Option<RunningService>,
}

impl StatusReport {
    pub fn of(store: &Store, service: Option<&RunningService>) -> Result<Self> {
        let service = ServiceStatus { running: service.is_some(), details: service.cloned() };
        store.note_attempt(SETTLING_DOUBTS, store.settle_doubts());
        let holders = store.holders(&store.mark())?;
        Ok(Self {
            status: store.status()?,
            holders,
            folder_present: store.shared().folder.is_present(),
            service,
        })
    }
}

/// Tells a command of the upkeep that has failed. Without a service, no later status would.
pub(super) fn warn_of_setbacks(store: &Store, io: &Io) {
    store.shared().setbacks.warnings().iter().for_each(|warning| io.caller.warn(warning));
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GetStatus;

impl Call for GetStatus {
    const NAME: &str = "status";
    type Reply = StatusReport;

    fn run(self, store: &Store, io: &mut Io) -> Result<StatusReport> {
        // A service looks over the git repositories by itself.
        if io.caller.service().is_none() {
            let _hurry = Hurry::begin();
            if let Err(error) = git::look_over(store) {
                io.caller.warn(&error.to_string());
            }
        }
        let mut report = StatusReport::of(store, io.caller.service())?;
        report.status.warnings.extend(store.shared().folder.warning_of_encrypted_neighbour());
        Ok(report)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SyncNow;

impl Call for SyncNow {
    const NAME: &str = "sync";
    type Reply = StatusReport;

    fn run(self, store: &Store, io: &mut Io) -> Result<StatusReport> {
        let folder = &store.shared().folder;
        if !folder.is_present() {
            return Err(folder.absent());
        }
        io.caller.progress("Reading the folder", 0, None);
        store.sync()?;
        warn_of_setbacks(store, io);
        StatusReport::of(store, io.caller.service())
    }

    fn catches_up(&self) -> bool {
        false
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Seal;

impl Call for Seal {
    const NAME: &str = "seal";
    type Reply = Option<String>;

    fn run(self, store: &Store, io: &mut Io) -> Result<Option<String>> {
        io.caller.progress("Sealing", 0, None);
        store.seal()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Compact {
    pub discard_history: bool,
}

impl Call for Compact {
    const NAME: &str = "compact";
    type Reply = Compaction;

    fn run(self, store: &Store, io: &mut Io) -> Result<Compaction> {
        io.caller.progress("Compacting", 0, None);
        let done = store.compact(self.discard_history)?;
        warn_of_setbacks(store, io);
        Ok(done)
    }
}

/// Measures what takes the space of a path.
#[derive(Serialize, Deserialize)]
pub(crate) struct Measure {
    pub subject: Subject,
    pub limit: usize,
}

impl Measure {
    /// How many keys and files are listed, unless the user says otherwise.
    pub const USUAL_LIMIT: usize = 10;
}

impl Call for Measure {
    const NAME: &str = "space";
    type Reply = Usage;

    fn demand(&self) -> Demand {
        Demand::Check
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Usage> {
        self.subject.check_complete(store.arrived(), io.caller)?;
        io.caller.progress("Measuring", 0, None);
        store.usage(&self.subject.path, self.limit)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Verify {
    pub level: Level,
    pub rehash: bool,
}

impl Call for Verify {
    const NAME: &str = "verify";
    type Reply = Verification;

    fn demand(&self) -> Demand {
        Demand::Check
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Verification> {
        io.caller.progress("Verifying", 0, None);
        store.verify(self.level, self.rehash)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Doctor {
    pub repair: bool,
    pub accept_loss: bool,
}

impl Call for Doctor {
    const NAME: &str = "doctor";
    type Reply = Diagnosis;

    fn demand(&self) -> Demand {
        Demand::Check
    }

    fn run(self, store: &Store, io: &mut Io) -> Result<Diagnosis> {
        if !self.repair {
            io.caller.progress("Examining the folder", 0, None);
            return store.doctor();
        }
        io.caller.progress("Repairing", 0, None);
        if self.accept_loss { store.repair_accepting_loss() } else { store.repair() }
    }

    fn catches_up(&self) -> bool {
        false
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Rename(pub String);

impl Call for Rename {
    const NAME: &str = "machine-rename";
    type Reply = ();

    fn run(self, store: &Store, io: &mut Io) -> Result<()> {
        store.rename(&self.0)?;
        warn_if_queued(store, io);
        Ok(())
    }
}

/// Retires a machine, and replies with those of its files that had not been verified.
#[derive(Serialize, Deserialize)]
pub(crate) struct Retire {
    pub machine: String,
    pub accept_loss: bool,
}

impl Call for Retire {
    const NAME: &str = "machine-retire";
    type Reply = Vec<Problem>;

    fn run(self, store: &Store, io: &mut Io) -> Result<Vec<Problem>> {
        // A file may have gone since it was verified, and nothing is to be given up without being named.
        if self.accept_loss && store.shared().folder.is_present() {
            store.verify(Level::Presence, false)?;
        }
        let before = store.status()?.machines;
        if self.accept_loss {
            store.retire_accepting_loss(&self.machine)?
        } else {
            store.retire(&self.machine)?
        }
        warn_if_queued(store, io);
        let retired = before.into_iter().find(|other| is_called(&other.name, &other.id, &self.machine));
        Ok(retired.map(|machine| machine.problems).unwrap_or_default())
    }
}

/// Replies with the service that runs the call, if one does.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetService;

impl Call for GetService {
    const NAME: &str = "service";
    type Reply = Option<RunningService>;

    fn run(self, _: &Store, io: &mut Io) -> Result<Option<RunningService>> {
        Ok(io.caller.service().cloned())
    }

    fn catches_up(&self) -> bool {
        false
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Upgrade {
    pub force: bool,
}

impl Call for Upgrade {
    const NAME: &str = "upgrade";
    type Reply = Upgraded;

    fn run(self, store: &Store, io: &mut Io) -> Result<Upgraded> {
        let upgraded = if self.force { store.upgrade_by_force()? } else { store.upgrade()? };
        warn_if_queued(store, io);
        Ok(upgraded)
    }

    fn catches_up(&self) -> bool {
        false
    }
}
