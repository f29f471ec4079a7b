//! Suggests finishing the life of machines that seem to be gone.

use leaflog_format::FIRST_FORMAT;

use super::{Diagnosis, Severity};
use crate::error::Result;
use crate::store::Published;
use crate::succession::count_garbage;

impl Diagnosis {
    pub(super) fn explain_silent_machines(&mut self, now: &Published) -> Result<()> {
        for (&id, known) in now.survey.machines.iter().filter(|(_, known)| known.estate.forgotten.is_none()) {
            let name = now.name_of(id);
            let forget = format!("`agent machine forget {id}`");
            let heirs = known.estate.successions.keys();
            if let Some(&heir) = heirs.min_by_key(|&&heir| heir != now.shared.folder.me()) {
                let heir = now.name_of(heir);
                self.find(
                    Severity::Note,
                    format_args!("{name} has been taken over by {heir}, and its own files still take space."),
                    format_args!("Run {forget} on {heir}, once the other machines have synced."),
                );
            } else if now.is_long_silent(id) && count_garbage(now, id, known)? > 0 {
                let upgrade = if now.written.format == FIRST_FORMAT { "`agent upgrade`, " } else { "" };
                self.find(
                    Severity::Note,
                    format_args!("{name} has long been silent, and its files hold values that have been replaced or removed."),
                    format_args!("If it is gone for good, run {upgrade}`agent machine take-over {id}` and then {forget}."),
                );
            }
        }
        Ok(())
    }
}
