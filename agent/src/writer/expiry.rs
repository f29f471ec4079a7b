//! Removes the private copies, journals and replaced files of the folder that no peer is awaited for any more.

use std::collections::BTreeMap;
use std::path::Path;

use leaflog_format::{Day, MachineId, Time};

use super::Writer;
use super::journal::Journal;
use super::state::{Expiring, Spare};
use crate::error::{IoContext, Result};
use crate::host::if_present;
use crate::shared::Shared;

/// What has been deleted from the folder.
#[derive(Default)]
pub(crate) struct Freed {
    pub files: u64,
    pub bytes: u64,
}

impl Writer {
    /// The sealed days whose journals are still kept.
    pub(super) fn sealed_journals(&self) -> impl Iterator<Item = Day> {
        self.state.expiring.iter().filter_map(|spare| match spare.file {
            Spare::Journal(day) => Some(day),
            _ => None,
        })
    }

    /// The days that can be published again from their journals.
    pub fn journaled_days(&self) -> Vec<Day> {
        self.sealed_journals().chain(self.state.open.iter().map(|open| open.day)).collect()
    }

    /// The length of the files in the folder that wait only to be deleted.
    pub fn obsolete_bytes(&self) -> u64 {
        let length = |spare: &Expiring| if let Spare::Replaced(_, len) = spare.file { len } else { 0 };
        self.state.expiring.iter().map(length).sum()
    }

    /// Whether a file of the folder that the latest root does not name has to stay, for now or for good.
    pub fn keeps_replaced_file(&self, name: &str) -> bool {
        let is_it = |spare: &Expiring| matches!(&spare.file, Spare::Replaced(old, _) if old == name);
        self.state.spared.iter().any(|spared| spared == name) || self.state.expiring.iter().any(is_it)
    }

    /// The damaged files that repairs have replaced, and left in the folder.
    pub fn spared_files(&self) -> &[String] {
        &self.state.spared
    }

    /// Whether anything can go. `is_awaited` is given the sequence number of the root that made a file unnecessary, and
    /// the time of that root. It says whether the file must stay.
    pub fn has_expired_files(&self, is_awaited: impl Fn(u64, Time) -> bool) -> bool {
        self.state.expiring.iter().any(|spare| !is_awaited(spare.root, spare.since))
    }

    pub fn remove_expired_files(&mut self, is_awaited: impl Fn(u64, Time) -> bool) -> Result<Freed> {
        // The saved outbox must not name a copy that is gone.
        self.save_state(|_| ())?;
        let (mut waiting, expired): (Vec<_>, Vec<_>) =
            self.state.expiring.iter().cloned().partition(|spare| is_awaited(spare.root, spare.since));
        let mut freed = Freed::default();
        let mut outcome = Ok(());
        let mut one_name_in_each_dir = BTreeMap::new();
        for spare in &expired {
            match &spare.file {
                Spare::PrivateCopy(name) => self.shared.own_files.remove_copy(name)?,
                Spare::Journal(day) => Journal::remove(&self.shared, *day)?,
                // A file that will not go does not keep the others.
                Spare::Replaced(name, len) => match self.shared.folder.remove(name) {
                    Ok(()) => {
                        freed.files += 1;
                        freed.bytes += len;
                        one_name_in_each_dir.insert(Path::new(name).parent(), name);
                    }
                    Err(error) => {
                        outcome = Err(error);
                        waiting.push(spare.clone());
                    }
                },
            }
        }
        self.remove_values_without_journal()?;
        // If a power cut brought a file back that the state no longer lists, that file would stay.
        let Shared { host, folder, state, .. } = &*self.shared;
        host.fs.sync_dirs_beneath(state).at("sync", state)?;
        one_name_in_each_dir.into_values().try_for_each(|name| folder.sync_removal(name))?;
        self.save_state(|state| state.expiring = waiting)?;
        outcome.map(|()| freed)
    }

    /// Removes the journals and private copies of one of this machine's former ids, durably.
    pub fn remove_private_files_of(&self, former: MachineId) -> Result<()> {
        let Shared { host, state, .. } = &Shared::of_private_files(&self.setup, former);
        let mut has_removed_any = false;
        for dir in ["journal", "kept"].map(|name| state.join(name)) {
            for name in if_present(host.fs.list(&dir)).at("list", &dir)?.unwrap_or_default() {
                host.fs.remove_file(&dir.join(name)).at("remove", &dir)?;
                has_removed_any = true;
            }
        }
        self.remove_values_without_journal()?;
        if has_removed_any {
            host.fs.sync_dirs_beneath(&self.setup.state).at("sync", &self.setup.state)
        } else {
            Ok(())
        }
    }

    /// Removes the private copies of large values whose journals have gone.
    pub(super) fn remove_values_without_journal(&self) -> Result<()> {
        self.shared.objects.forget_journal_texts(|machine, day| {
            Journal::is_kept(&Shared::of_private_files(&self.setup, machine), day)
        })
    }
}
