//! Large values whose record is in the folder, and whose text is not.

use super::lost_values::values_passed_over;
use super::{Diagnosis, Severity, all_shown, some};
use crate::error::{ErrorKind, Result};
use crate::files::Packing;
use crate::store::{Published, Store};

impl Diagnosis {
    /// Names the values that are missing from the tree because their writer has been given up.
    pub(super) fn explain_values_given_up(&mut self, now: &Published) -> Result<()> {
        for (&id, known) in now.survey.machines.iter().filter(|(_, known)| known.is_given_up()) {
            let paths = all_shown(&values_passed_over(now, id)?);
            if !paths.is_empty() {
                self.find(
                    Severity::Warning,
                    format_args!("The large values that {} wrote at {} are lost.", known.name(id), some(&paths)),
                    "Write them again. If another machine still shows them, run `agent doctor --repair` there.",
                );
            }
        }
        Ok(())
    }
}

impl Store {
    /// Gives up on this machine's large values that are lost in every copy, and lists them.
    pub(super) fn accept_lost_values(&self, done: &mut Diagnosis) -> Result<()> {
        let paths = self.give_up_lost_values()?;
        done.lost.extend(
            paths.iter().map(|path| format!("{path:?}: a large value that was written there is given up")),
        );
        if paths.is_empty() {
            return Ok(());
        }
        // The object store can now do without the files that held them, unless they held a stored file too.
        match Packing::new(self).repair() {
            Err(error) if !matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Pending) => Err(error),
            _ => Ok(()),
        }
    }

    /// Logs again each live large value of another machine whose text only this machine's cache has.
    pub(super) fn publish_cached_values(&self, done: &mut Diagnosis) -> Result<()> {
        let now = self.published();
        let me = now.shared.folder.me();
        let objects = &now.shared.objects;
        let mut carrier = self.carrier(&now);
        for path in now.cached.large_paths() {
            let path = path?;
            let Some((cell, blob)) = now.cached.large_at(path)? else { continue };
            let writer = cell.origin.machine;
            if writer != me && objects.private_text(&blob).is_some() && objects.read(writer, &blob).is_err() {
                carrier.add_cell(path, &cell)?;
                carrier.commit_if_full(|facts| self.with_engine(|engine| engine.carry(me, facts)))?;
            }
        }
        self.finish_carrying(carrier, me, done)
    }
}
