//! Finds trouble and explains it, and on request brings back what only this machine still holds.

mod compare;
mod discrepancies;
mod explain;
mod lost_logs;
mod lost_values;
mod repair;
mod salvage;
mod senseless;
mod silent;
mod wording;

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use self::wording::{sentence, sentence_of_warning};
use crate::errand::report_step;
use crate::error::Result;
use crate::files;
use crate::folder::Litter;
use crate::history::Renamed;
use crate::store::Store;
use crate::verify::Level;

/// What [`Store::doctor`] found, and what [`Store::repair`] did about it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// All that is still so, worst first.
    pub findings: Vec<Finding>,
    /// How many records a repair published again, or gave their bytes back.
    pub recovered: u64,
    /// The entries that it brought back under new names.
    pub renamed: Vec<Renamed>,
    /// Each thing that it could not bring back, and why.
    pub lost: Vec<String>,
}

/// One thing that a person should know.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// What is so, in plain words.
    pub what: String,
    /// What to do about it; empty if `what` says that too.
    pub advice: String,
}

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// Data is wrong or missing in the folder, and waiting is not expected to mend it.
    Damage,
    /// Files are on their way.
    Pending,
    /// No data is at risk now, but something should be put right.
    Warning,
    /// Nothing needs doing.
    Note,
}

impl Diagnosis {
    fn find(&mut self, severity: Severity, what: impl Display, advice: impl Display) {
        self.findings.push(Finding { severity, what: what.to_string(), advice: advice.to_string() });
    }
}

impl Store {
    /// Reads every byte of the folder, compares it with the cache, and explains whatever is wrong: damage, late
    /// files, twins, clocks, litter and a file system that refuses things. Trouble is in the report, and is not an error.
    pub fn doctor(&self) -> Result<Diagnosis> {
        let folder = self.shared().folder.clone();
        let shortages = folder.shortages();
        report_step("Checking the cache");
        // A page of the cache is otherwise checked only when it is first read.
        self.with_published(|now| Ok(now.cached.0.check_again()?))?;
        self.catch_up()?;
        let found = self.diagnose()?;
        if found.findings.iter().any(|finding| finding.severity <= Severity::Pending) {
            folder.must_have_had_descriptors(shortages)?;
        }
        Ok(found)
    }

    fn diagnose(&self) -> Result<Diagnosis> {
        let mut found = Diagnosis::default();
        let folder = self.shared().folder.clone();
        let setup = self.setup();
        found.explain_home(&setup, &folder)?;
        if !folder.is_present() {
            let advice = format!(
                "If it has been emptied for good, create the directory `{}machines` in it and run `agent doctor --repair`.",
                folder.store_prefix()
            );
            found.find(Severity::Pending, sentence(&folder.absent().to_string()), advice);
            found.findings.sort_by_key(|finding| finding.severity);
            return Ok(found);
        }
        if let Some(refusal) = folder.refusal_of_non_member() {
            found.find(
                Severity::Pending,
                sentence(&refusal.to_string()),
                "Only a member can check the store.",
            );
            found.findings.sort_by_key(|finding| finding.severity);
            return Ok(found);
        }
        if let Some(warning) = folder.warning_of_encrypted_neighbour() {
            found.find(Severity::Warning, sentence(&warning), "See \"Two stores at once\" in the manual.");
        }
        let mut problems = self.verify(Level::Content, true)?.problems;
        let status = self.status()?;
        problems.extend(status.machines.into_iter().flat_map(|machine| machine.problems));
        // Each file keeps one problem, and damage comes first.
        problems.sort_by(|a, b| (&a.file, !a.damaged).cmp(&(&b.file, !b.damaged)));
        problems.dedup_by(|later, earlier| later.file == earlier.file);
        found.explain_problems(&self.published(), &problems);
        found.explain_unreadable_bytes(&self.with_published(|now| files::unreadable(now, &problems))?);
        for warning in &status.warnings {
            found.find(Severity::Warning, sentence_of_warning(&self.published(), warning), "");
        }
        report_step("Looking at every value");
        let senseless = self.with_published(|now| senseless::findings(now, &status.warnings))?;
        found.findings.extend(senseless);
        report_step("Comparing the folder with the cache");
        found.explain_discrepancies(&discrepancies::find(self)?, &problems);
        found.explain_values_given_up(&self.published())?;
        found.explain_stranded(&self.published())?;
        found.explain_silent_machines(&self.published())?;
        report_step("Looking for stray files");
        found.explain_litter(&Litter::find(&folder));
        for file in folder.damaged_key_files() {
            let advice = "If the sync tool is not still writing it, delete it. Each member writes a new key file if a key would \
                          otherwise be missing from the folder.";
            found.find(Severity::Warning, format!("The key file {file} is cut or garbled."), advice);
        }
        if !folder.is_guest() {
            for refusal in folder.refusals() {
                found.find(Severity::Warning, sentence(&refusal), "");
            }
        }
        found.findings.sort_by_key(|finding| finding.severity);
        Ok(found)
    }
}

/// Takes what is late or damaged to be empty. The checks of the folder's files name the file that is at fault.
fn unless_unreadable<T: Default>(read: Result<T>) -> Result<T> {
    match read {
        Err(error) if error.is_about_a_file() => Ok(T::default()),
        read => read,
    }
}
