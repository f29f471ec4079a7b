//! Moving a store to the newest format.

use leaflog_format::{FORMAT, MachineId};
use serde::{Deserialize, Serialize};

use super::copies::Locator;
use super::{Location, Published, Store};
use crate::error::{Error, Result};
use crate::replica::Known;

/// What an upgrade did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Upgraded {
    /// The store's format now.
    pub format: u32,
    /// Whether it had another one before.
    pub changed: bool,
    /// The names of the machines that are not known to read that format. Only a forced upgrade leaves any.
    pub shut_out: Vec<String>,
}

/// What an upgrade does about machines that cannot read the new format.
#[derive(PartialEq)]
enum OlderMachines {
    Refuse,
    ShutOut,
}

impl Published {
    /// The other machines that may still run.
    pub(super) fn others_in_use(&self) -> impl Iterator<Item = (MachineId, &Known)> {
        let me = self.shared.folder.me();
        let locator = Locator::new(&self.survey, me);
        self.survey.awaitable().filter(move |&(id, _)| id != me && locator.locate(id) != Location::FormerId)
    }
}

impl Store {
    /// The format in which this machine writes to the folder: 1 or 2.
    pub(crate) fn format(&self) -> u32 {
        self.published().written.format
    }

    /// Moves the store to the newest format. Each other machine follows when it learns of that, and nothing is rewritten.
    /// There is no way back.
    ///
    /// # Errors
    ///
    /// [`Refused`](crate::ErrorKind::Refused), naming them, while machines that are not retired cannot read that format.
    pub fn upgrade(&self) -> Result<Upgraded> {
        self.upgrade_with(OlderMachines::Refuse)
    }

    /// As [`upgrade`](Self::upgrade), even if some machines cannot read the new format. They go on writing, but read nothing
    /// of the others until their Leaflog is updated. Do not repair the store or accept a loss on them until then.
    pub fn upgrade_by_force(&self) -> Result<Upgraded> {
        self.upgrade_with(OlderMachines::ShutOut)
    }

    fn upgrade_with(&self, older: OlderMachines) -> Result<Upgraded> {
        self.catch_up()?;
        let now = self.published();
        if !now.shared.folder.is_present() {
            return Err(now.shared.folder.absent());
        }
        let may_be_older =
            |known: &Known| known.runs_older_program() || known.head.is_none() && !known.unsupported;
        let (behind, able): (Vec<_>, Vec<_>) =
            now.others_in_use().partition(|(_, known)| may_be_older(known));
        let shut_out: Vec<_> = behind.iter().map(|&(id, _)| now.name_of(id)).collect();
        let changed = now.written.format < FORMAT;
        // In a store that was begun in the newest format, a machine may hold back for the sake of an older program.
        let has_stragglers =
            !behind.is_empty() && able.iter().any(|(_, known)| !known.writes_newest_format());
        if changed || has_stragglers {
            if !behind.is_empty() && older == OlderMachines::Refuse {
                return Err(cannot_read(&shut_out));
            }
            self.with_engine(|engine| engine.upgrade())?;
        }
        Ok(Upgraded { format: FORMAT, changed, shut_out })
    }
}

fn cannot_read(machines: &[String]) -> Error {
    Error::refused(format_args!(
        "nothing is upgraded, since these machines have not said that they can read format {FORMAT}: {}; update Leaflog \
         on each and run `agent sync` there, or retire one that is gone with `agent machine retire NAME`, or add --force",
        machines.join(", ")
    ))
}
