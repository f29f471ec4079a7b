//! Finds trouble and explains it, and on request brings back what only this machine still holds.

mod compare;
mod lost_logs;
mod lost_values;
mod repair;
mod salvage;
mod senseless;
mod values;

use std::collections::BTreeMap;
use std::fmt::Display;

use leaflog_format::{NodePath, PathRef};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::files;
use crate::folder::{Litter, Role};
use crate::history::{Renamed, stranded};
use crate::problem::{Problem, Reason};
use crate::store::{Published, Store};
use crate::verify::Level;
use crate::writer::{JOURNAL_ADVICE, Journal};

/// How many names a finding gives as examples.
const EXAMPLES: usize = 3;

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

    fn explain_problems(&mut self, now: &Published, problems: &[Problem]) {
        let machine_of = |problem: &Problem| problem.file.split('/').nth(1).and_then(|id| id.parse().ok());
        for same_machine in problems.chunk_by(|a, b| machine_of(a) == machine_of(b)) {
            let id = machine_of(&same_machine[0]).unwrap_or_default();
            let name = now.survey.machines.get(&id).map_or_else(|| id.to_string(), |known| known.name(id));
            let of_kind = |wanted: fn(&Problem) -> bool| {
                same_machine.iter().filter(|problem| wanted(problem)).collect::<Vec<_>>()
            };
            for problem in of_kind(|problem| problem.damaged) {
                let advice = match id == now.shared.folder.me() {
                    true => "Run `agent doctor --repair`. For what that lists as lost, put back a good copy of the file from \
                             another machine, a backup or the sync tool's versions. If there is none, run `agent doctor \
                             --repair` on the other machines, let them sync, and run `agent doctor --repair --accept-loss` here."
                        .into(),
                    false => format!(
                        "Run `agent doctor` on {name}. If its copy is good, copy that file here; if not, run `agent doctor \
                         --repair` there, or here if {name} is gone."
                    ),
                };
                let push =
                    " Or push its commits again from any clone; `agent repo list` says which they are.";
                self.find(
                    Severity::Damage,
                    format_args!("{}, which {name} wrote, is {}.", problem.file, problem.reason),
                    advice + if Role::of(&problem.file) == Role::Repository { push } else { "" },
                );
            }
            let unreadable = of_kind(|problem| !problem.damaged && problem.reason == Reason::Unreadable);
            if !unreadable.is_empty() {
                let advice = "Have the sync tool keep the whole folder on this disk, and check that this user may read it.";
                self.find(
                    Severity::Pending,
                    format_args!("Files of {name} cannot be read: {}.", some(&unreadable)),
                    advice,
                );
            }
            let late = of_kind(|problem| !problem.damaged && problem.reason != Reason::Unreadable);
            if !late.is_empty() {
                let advice = format_args!(
                    "Check that the sync tool runs here and on {name}, and run `agent sync` and then `agent doctor` there. \
                     If {name} is gone for good, run `agent doctor --repair` and then `agent machine retire {id} --accept-loss`."
                );
                self.find(
                    Severity::Pending,
                    format_args!("Files of {name} have not arrived: {}.", some(&late)),
                    advice,
                );
            }
        }
    }

    fn explain_stranded(&mut self, now: &Published) -> Result<()> {
        let mut by_carrier = BTreeMap::<_, Vec<_>>::new();
        stranded(now)?
            .into_iter()
            .for_each(|(entry, carrier)| by_carrier.entry(carrier).or_default().push(entry));
        for (id, entries) in by_carrier {
            let name = now.survey.machines[&id].name(id);
            self.find(
                Severity::Pending,
                format_args!("Entries of {name} are hidden, since its twin compacted without them: {}.", some(&entries)),
                format_args!(
                    "Run `agent sync` there, which gives them new names. If {name} is gone for good, run `agent machine \
                     retire {id}` and then `agent doctor --repair`."
                ),
            );
        }
        Ok(())
    }

    fn explain_litter(&mut self, litter: &Litter) {
        if !litter.conflict_copies.is_empty() {
            let advice = "They may hold writes, which `agent doctor --repair` takes from them. Leaflog never deletes them; \
                          after a repair, you may.";
            self.find(
                Severity::Warning,
                format_args!("The sync tool has left conflict copies: {}.", some(&litter.conflict_copies)),
                advice,
            );
        }
        if !litter.unlisted.is_empty() {
            self.find(
                Severity::Warning,
                format_args!(
                    "Directories cannot be listed, and may hold conflict copies: {}.",
                    some(&litter.unlisted)
                ),
                "Check that this user may read them.",
            );
        }
        if !litter.other.is_empty() {
            self.find(
                Severity::Note,
                format_args!("Some names are not Leaflog's: {}.", some(&litter.other)),
                "They are ignored, and never deleted.",
            );
        }
    }
}

/// The first few of `all`, and how many more there are.
/// How a finding names a path. Those of the reserved tree mean nothing to a user, so they share one name.
fn shown(path: PathRef) -> String {
    if path.is_reserved() { "Leaflog's own records".into() } else { format!("{path:?}") }
}

/// Each of the paths as it is [`shown`], with no name twice in a row.
fn all_shown<'a>(paths: impl IntoIterator<Item = &'a NodePath>) -> Vec<String> {
    let mut names: Vec<_> = paths.into_iter().map(|path| shown(path.as_ref())).collect();
    names.dedup();
    names
}

fn some(all: &[impl Display]) -> String {
    some_of(all, all.len() as u64)
}

fn some_of(first: &[impl Display], count: u64) -> String {
    let named: Vec<_> = first.iter().take(EXAMPLES).map(ToString::to_string).collect();
    match count.saturating_sub(named.len() as u64) {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

impl Store {
    /// Reads every byte of the folder, holds it against the cache, and explains whatever is wrong: damage, late
    /// files, twins, clocks and litter. Trouble is in the report, and is not an error.
    pub fn doctor(&self) -> Result<Diagnosis> {
        self.catch_up()?;
        let (mut found, folder) = (Diagnosis::default(), self.shared().folder.clone());
        let setup = self.setup();
        for dir in [&setup.state, &setup.cache].into_iter().filter(|dir| dir.starts_with(folder.root())) {
            let advice = "Move the home out of the synced folder: a state that is synced makes twins.";
            found.find(
                Severity::Warning,
                format_args!("{} is inside the synced folder.", dir.display()),
                advice,
            );
        }
        for damage in
            Journal::ids(&setup)?.into_iter().flat_map(|machine| Journal::damage_of(&setup, machine))
        {
            let advice = format!(
                "That commit cannot be published from it again. If this machine's writes stay queued, {JOURNAL_ADVICE}."
            );
            found.find(Severity::Warning, format_args!("{damage}."), advice);
        }
        if !folder.is_present() {
            let advice = "If it has been emptied for good, create the directory `machines` in it and run `agent doctor --repair`.";
            found.find(Severity::Pending, sentence(&folder.absent().to_string()), advice);
            return Ok(found);
        }
        let mut problems = self.verify(Level::Content, true)?.problems;
        let status = self.status()?;
        problems.extend(status.machines.into_iter().flat_map(|machine| machine.problems));
        problems.sort_by(|a, b| (&a.file, !a.damaged).cmp(&(&b.file, !b.damaged)));
        problems.dedup_by(|later, earlier| later.file == earlier.file);
        found.explain_problems(&self.published(), &problems);
        let unreadable = self.with_published(|now| files::unreadable(now, &problems))?;
        if !unreadable.is_empty() {
            let paths = all_shown(unreadable.iter().map(|(path, _)| path));
            let advice =
                "`agent doctor --repair` lists each that it cannot mend. Store those again, or remove them.";
            found.find(
                Severity::Damage,
                format_args!("The bytes at {} cannot be read.", some(&paths)),
                advice,
            );
        }
        status.warnings.iter().for_each(|warning| found.find(Severity::Warning, sentence(warning), ""));

        found
            .findings
            .extend(self.with_published(|now| senseless::findings(now, &status.warnings))?.findings);

        let difference = self.with_published(compare::count)?;
        if difference.only_in_cache.1 > 0 {
            let (paths, count) = &difference.only_in_cache;
            let what = format_args!(
                "This machine's cache holds writes that the folder lacks, at {}.",
                some_of(paths, *count)
            );
            let severity = if problems.iter().any(|problem| !problem.damaged) {
                Severity::Pending
            } else {
                Severity::Damage
            };
            found.find(
                severity,
                what,
                "Unless their files are only late, run `agent doctor --repair` to publish them again.",
            );
        }
        if difference.only_in_folder.1 > 0 && problems.is_empty() {
            let (paths, count) = &difference.only_in_folder;
            let what = format_args!(
                "The folder holds writes that this machine's cache lacks, at {}.",
                some_of(paths, *count)
            );
            found.find(
                Severity::Warning,
                what,
                "They may have just arrived. If this is said again, run `agent doctor --repair`.",
            );
        }
        found.explain_values_given_up(&self.published())?;
        found.explain_stranded(&self.published())?;
        found.explain_litter(&Litter::find(&folder));
        found.findings.sort_by_key(|finding| finding.severity);
        Ok(found)
    }
}

fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}
