//! The writer: this machine's state, its journals, and its own files in the folder. It knows nothing of the cache.
//!
//! Bytes move one way: into a journal or a private copy, then the state counts them, and only then do they reach the
//! folder. So whatever the folder should show of this machine can be published again, and whatever else it shows under
//! this id is a twin's.

mod answers;
mod build;
mod coming_days;
mod commit;
mod deliver;
mod expiry;
mod format;
mod frame;
mod guest;
mod head;
mod journal;
mod new_id;
mod open_logs;
mod publish;
mod recovery;
mod seal;
mod state;
mod tables;
#[cfg(test)]
mod tests;
mod written;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use leaflog_format::index::FileId;
use leaflog_format::{Day, MachineId, Time};

use self::answers::Answers;
pub(crate) use self::answers::{Answer, Request};
pub(crate) use self::build::{build_day, next_meta, next_revision};
pub(crate) use self::commit::Frames;
pub(crate) use self::expiry::Freed;
pub(crate) use self::format::Move;
pub(crate) use self::head::check_name;
pub(crate) use self::journal::Journal;
use self::open_logs::Appending;
pub(crate) use self::publish::{Evidence, NewDay};
pub(crate) use self::recovery::JOURNAL_ADVICE;
pub(crate) use self::seal::Sealing;
pub(crate) use self::state::{Spare, State};
pub(crate) use self::tables::{BuiltTable, DueTable, LargeTables};
pub(crate) use self::written::Written;
use crate::error::{IoContext, Result};
use crate::identity::{OwnIds, Sign};
use crate::settings::Setup;
use crate::shared::Shared;

pub(crate) struct Writer {
    setup: Setup,
    shared: Arc<Shared>,
    state: State,
    durability: Durability,
    /// Whether the state in memory has moved on since it was saved, in ways that a start would work out again.
    has_unsaved_changes: bool,
    /// The journal that this process has last needed.
    journal: Option<(Day, Journal)>,
    answers: Answers,
    appending: Appending,
    /// The seal that is under way holds the other end of this.
    sealing: Weak<()>,
    /// Why the folder lacks something that this machine has written.
    queued: Option<String>,
    /// Why this machine has to take a new id before it writes again.
    sign: Option<Sign>,
    /// The other machines of the store. A directory of one of them shows that a folder is the right one.
    neighbours: BTreeSet<MachineId>,
}

/// Whether a power cut would leave the state that is in memory, but for what the journal adds.
#[derive(Clone, Copy, PartialEq)]
enum Durability {
    /// It was read from its file, but the process that wrote that may have died before it synced the name.
    Read,
    Saved,
    /// A save has failed, and either version may be there. Or it has been changed at the start, only in memory so far.
    InDoubt,
}

impl Writer {
    /// Takes up the work of the last process. The caller holds the state's lock.
    pub fn start(setup: Setup, state: State) -> Result<Self> {
        let mut writer = Self {
            shared: Arc::new(Shared::new(&setup, state.folder_in(&setup, &setup.folder)?)),
            answers: Answers::new(&setup),
            setup,
            state,
            durability: Durability::Read,
            has_unsaved_changes: false,
            journal: None,
            appending: Appending::default(),
            sealing: Weak::new(),
            queued: None,
            sign: None,
            neighbours: BTreeSet::new(),
        };
        writer.shared.folder.set_guest_of(&writer.state.guest_of);
        writer.shared.own_files.clear_scratch();
        writer.recover_journal()?;
        writer.check_whereabouts()?;
        Ok(writer)
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// It is replaced when this machine takes a new id.
    pub fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub fn me(&self) -> MachineId {
        self.state.machine.id
    }

    pub fn ids(&self) -> OwnIds<'_> {
        OwnIds { me: self.me(), former: &self.state.former_ids }
    }

    /// The id that this machine's `machine.json` names as the one before it.
    pub fn predecessor(&self) -> Option<MachineId> {
        self.state.machine.predecessor
    }

    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Its latest root, if it has sealed a day.
    pub fn root(&self) -> Option<FileId> {
        self.state.root
    }

    pub fn written(&self) -> Written {
        Written::of(&self.state, self.why_queued())
    }

    /// Why commits have to wait for the folder, if they do.
    pub fn why_queued(&self) -> Option<String> {
        let waits_for_seal =
            || self.state.next.as_ref().map(|_| "the day before is still being sealed".into());
        self.queued.clone().or_else(waits_for_seal)
    }

    /// Whether the last attempt to put something into the folder has failed.
    pub fn has_undelivered(&self) -> bool {
        self.queued.is_some()
    }

    pub fn set_neighbours(&mut self, machines: impl Iterator<Item = MachineId>) {
        self.neighbours = machines.collect();
    }

    fn now(&self) -> Time {
        self.setup.host.clock.now()
    }

    /// Makes a change to the state durable, and then takes it into use.
    fn save_state(&mut self, change: impl FnOnce(&mut State)) -> Result<()> {
        // A saved fingerprint is believed after a power cut, so the bytes behind it must have survived one.
        self.sync_logs();
        self.answers.save()?;
        let mut state = self.state.clone();
        change(&mut state);
        self.durability = Durability::InDoubt;
        state.save(&self.setup)?;
        self.state = state;
        self.durability = Durability::Saved;
        self.has_unsaved_changes = false;
        Ok(())
    }

    /// Makes the state durable. It comes before anything is written or published that builds on the state.
    fn secure_state(&mut self) -> Result<()> {
        match self.durability {
            Durability::Saved => {}
            Durability::Read => {
                self.setup.host.fs.sync_dir(&self.setup.state).at("sync", &self.setup.state)?
            }
            Durability::InDoubt => self.save_state(|_| ())?,
        }
        self.durability = Durability::Saved;
        Ok(())
    }

    /// Saves the state if that spares the next start any work.
    pub fn save_if_changed(&mut self) -> Result<()> {
        if self.has_unsaved_changes || self.durability == Durability::InDoubt {
            self.save_state(|_| ())?;
        }
        Ok(())
    }
}
