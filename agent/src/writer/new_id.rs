//! The writer's part in leaving an id: it keeps the sign that it must, and begins the new state.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use leaflog_format::{Day, Hash, MachineId};

use super::open_logs::Appending;
use super::state::State;
use super::{Durability, Writer};
use crate::error::{Error, Result};
use crate::identity::whereabouts::{ComputerId, Whereabouts};
use crate::identity::{Carried, FormerId, Sign};

impl Writer {
    /// Why this machine has to take a new id, if it has to.
    pub fn sign(&self) -> Option<&Sign> {
        self.sign.as_ref()
    }

    /// Keeps the first sign that is met, and returns the error for the work that has met it.
    pub fn meet_twin(&mut self, sign: Sign) -> Error {
        self.sign.get_or_insert(sign).error()
    }

    /// Fails if this machine may not write under its id any more.
    pub(super) fn must_keep_its_id(&self) -> Result<()> {
        self.sign.as_ref().map_or(Ok(()), |sign| Err(sign.error()))
    }

    /// Fails if this machine has taken a new id since some work on the files of `machine` began.
    pub fn must_be(&self, machine: MachineId) -> Result<()> {
        if self.me() != machine {
            return Err(Error::refused("this machine has just taken a new id; try again"));
        }
        Ok(())
    }

    /// Notices a state that has been copied to another computer or directory. Of one that has not, it remembers what
    /// was unknown until now.
    pub(super) fn check_whereabouts(&mut self) -> Result<()> {
        let state = &mut self.state;
        let is_unused = !state.has_joined() && state.open.is_none() && state.former_ids.is_empty();
        if is_unused {
            return Ok(());
        }
        let saved = Whereabouts { computer: state.computer(), anchor: state.anchor };
        match saved.check(&self.setup, &state.name)? {
            Ok(now) if now == saved && state.computer.is_some() => {}
            Ok(now) => {
                state.computer = Some(now.computer);
                state.anchor = now.anchor;
                // So it is saved before anything builds on it, or when the store closes. A full disk then stops no read.
                self.durability = Durability::InDoubt;
            }
            Err(sign) => self.sign = Some(sign),
        }
        Ok(())
    }

    /// The hash of this computer's id, if that is known. What a copied state says is of the place that it came from.
    pub fn computer_hash(&self) -> Option<Hash> {
        if self.sign.is_some() {
            ComputerId::of(&self.setup.host).hash()
        } else {
            self.state.computer().hash()
        }
    }

    /// The hash of the first index of each of this machine's days, as far as its own indexes can be read.
    /// No index has the hash zero, so a day that is open or unreadable counts as one that a twin wrote otherwise.
    fn first_hashes(&self) -> BTreeMap<Day, Hash> {
        let own = &self.shared.own_files;
        let root = self.state.root.and_then(|file| own.root(file).ok());
        let mut days = BTreeMap::new();
        for part in root.and_then(|root| own.days(&root.years).ok()).unwrap_or_default() {
            let first_hash = own.day_meta(&part).map(|meta| meta.first_hash(part.index));
            days.insert(part.period.first_day(), first_hash.unwrap_or_default());
        }
        days.extend(self.state.open_days().map(|open| (open.day, Hash::default())));
        days
    }

    /// Leaves the present id for a new one, durably.
    ///
    /// A twin must leave even if its indexes cannot be read. So `days_read` has the hash of each day's first index as
    /// the cache knows it: without a day there, the other twin's index of that day would be believed.
    pub fn take_new_id(&mut self, sign: Sign, days_read: BTreeMap<Day, Hash>) -> Result<()> {
        let written = self.written();
        let days = if sign.is_twin {
            days_read.into_iter().chain(self.first_hashes()).collect()
        } else {
            BTreeMap::new()
        };
        let former = FormerId {
            id: self.me(),
            name: self.state.name.clone(),
            sign,
            left: self.now(),
            written: written.position(),
            last_write: written.last_write(),
            unacknowledged: self.sealed_journals().chain(written.day).min(),
            days,
            carried: None,
        };
        let mut state =
            State::new(&self.setup, &self.shared.folder, String::new(), self.format(), Some(&self.state))?;
        state.machine.upgraded = self.state.machine.upgraded;
        state.name = former.successors_name(state.id());
        state.former_ids = [&self.state.former_ids[..], &[former]].concat();
        state.stamp = self.state.stamp;
        self.appending = Appending::default();
        self.save_state(|old| *old = state)?;

        self.shared = Arc::new(self.shared.under_id(&self.setup, self.me()));
        self.sealing = Weak::new();
        self.journal = None;
        self.queued = None;
        self.sign = None;
        Ok(())
    }

    /// Notes durably how much of a former id's writes has been carried over.
    pub fn note_carried(&mut self, id: MachineId, carried: Carried) -> Result<()> {
        self.save_state(|state| {
            for former in state.former_ids.iter_mut().filter(|former| former.id == id) {
                former.carried = Some(carried);
            }
        })
    }
}
