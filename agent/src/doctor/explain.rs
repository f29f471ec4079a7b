//! Turns each kind of trouble into findings: what is so, and what a person should do about it.

use std::collections::BTreeMap;

use leaflog_format::{MachineId, NodePath};

use super::discrepancies::Discrepancies;
use super::lost_values::values_passed_over;
use super::wording::{examples, examples_of, path_names};
use super::{Diagnosis, Severity};
use crate::error::{EVICTED_ADVICE, Result};
use crate::folder::{Folder, Litter, Role};
use crate::history::stranded;
use crate::problem::{Problem, Reason};
use crate::settings::Setup;
use crate::store::Published;
use crate::writer::{JOURNAL_ADVICE, Journal};

impl Diagnosis {
    /// Names what is wrong with the private directories, which can be checked even while the folder is away.
    pub(super) fn explain_home(&mut self, setup: &Setup, folder: &Folder) -> Result<()> {
        for dir in [&setup.state, &setup.cache].into_iter().filter(|dir| dir.starts_with(folder.root())) {
            let what = format_args!("{} is inside the synced folder.", dir.display());
            let advice = "Move the home out of the synced folder: a state that is synced makes twins.";
            self.find(Severity::Warning, what, advice);
        }
        for damage in Journal::ids(setup)?.into_iter().flat_map(|id| Journal::damage_of(setup, id)) {
            let advice = format!(
                "That commit cannot be published from it again. If this machine's writes stay queued, {JOURNAL_ADVICE}."
            );
            self.find(Severity::Warning, format_args!("{damage}."), advice);
        }
        Ok(())
    }

    /// Explains the `problems` machine by machine. They must be sorted by file.
    pub(super) fn explain_problems(&mut self, now: &Published, problems: &[Problem]) {
        let machine_of = |problem: &Problem| problem.file.split('/').nth(1).and_then(|id| id.parse().ok());
        for same_machine in problems.chunk_by(|a, b| machine_of(a) == machine_of(b)) {
            let id = machine_of(&same_machine[0]).unwrap_or_default();
            for problem in same_machine.iter().filter(|problem| problem.damaged) {
                self.explain_damage(now, id, problem);
            }
            self.explain_pending(now, id, same_machine);
        }
    }

    fn explain_damage(&mut self, now: &Published, id: MachineId, problem: &Problem) {
        let name = now.name_of(id);
        let is_mine = id == now.shared.folder.me();
        let mut advice = if is_mine {
            "Run `agent doctor --repair`. For what that lists as lost, put back a good copy of the file from \
             another machine, a backup or the sync tool's versions. If there is none, run `agent doctor \
             --repair` on the other machines, let them sync, and run `agent doctor --repair --accept-loss` here."
                .into()
        } else {
            format!(
                "Run `agent doctor` on {name}. If its copy is good, copy that file here; if not, run `agent doctor \
                 --repair` there, or here if {name} is gone."
            )
        };
        if is_mine && matches!(Role::of(&problem.file), Role::Pack(_) | Role::LooseObject(_)) {
            advice += " That does not remove a stored file whose bytes are lost: store it again or remove it, and then run \
                `agent compact --discard-history`.";
        }
        if Role::of(&problem.file) == Role::Repository {
            advice += " Or push its commits again from any clone; `agent repo list` says which they are.";
        }
        let what = format_args!("{}, which {name} wrote, is {}.", problem.file, problem.reason);
        self.find(Severity::Damage, what, advice);
    }

    fn explain_pending(&mut self, now: &Published, id: MachineId, problems: &[Problem]) {
        let name = now.name_of(id);
        let pending = problems.iter().filter(|problem| !problem.damaged);
        let (out_of_reach, late): (Vec<_>, Vec<_>) =
            pending.partition(|problem| problem.reason.may_be_whole());
        let (evicted, unreadable): (Vec<&Problem>, Vec<_>) =
            out_of_reach.into_iter().partition(|problem| problem.reason == Reason::Evicted);
        if !evicted.is_empty() {
            let what = format_args!(
                "Files of {name} are in the cloud, but not on this disk: {}.",
                examples(&evicted)
            );
            self.find(Severity::Pending, what, format_args!("For each of them, {EVICTED_ADVICE}."));
        }
        if !unreadable.is_empty() {
            let what = format_args!("Files of {name} cannot be read: {}.", examples(&unreadable));
            let advice = "Have the sync tool keep the whole folder on this disk, and check that this user may read it.";
            self.find(Severity::Pending, what, advice);
        }
        if !late.is_empty() {
            let what = format_args!("Files of {name} have not arrived: {}.", examples(&late));
            let advice = format_args!(
                "If they were here before, copy them from {name} again. Otherwise check that the sync tool runs here and on {name}, and run `agent sync` and then `agent doctor` there. \
                 If {name} is gone for good, run `agent doctor --repair` and then `agent machine retire {id} --accept-loss`."
            );
            self.find(Severity::Pending, what, advice);
        }
    }

    pub(super) fn explain_unreadable_bytes(&mut self, unreadable: &[(NodePath, Problem)]) {
        if !unreadable.is_empty() {
            let paths = path_names(unreadable.iter().map(|(path, _)| path));
            let what = format_args!("The bytes at {} cannot be read.", examples(&paths));
            let advice =
                "`agent doctor --repair` lists each that it cannot mend. Store those again, or remove them.";
            self.find(Severity::Damage, what, advice);
        }
    }

    /// Says where the cache and the folder differ. The `problems` with the folder's files may account for that.
    pub(super) fn explain_discrepancies(&mut self, found: &Discrepancies, problems: &[Problem]) {
        if found.only_in_cache.count > 0 {
            let paths = examples_of(&found.only_in_cache.first, found.only_in_cache.count);
            // Files may have begun to arrive only after the check that found the `problems`.
            let may_be_late =
                problems.iter().any(|problem| !problem.damaged) || problems.is_empty() && found.lacked_files;
            self.find(
                if may_be_late { Severity::Pending } else { Severity::Damage },
                format_args!("This machine's cache holds writes that the folder lacks, at {paths}."),
                "Unless their files are only late, run `agent doctor --repair` to publish them again.",
            );
        }
        if found.only_in_folder.count > 0 && problems.is_empty() && !found.lacked_files {
            let paths = examples_of(&found.only_in_folder.first, found.only_in_folder.count);
            self.find(
                Severity::Warning,
                format_args!("The folder holds writes that this machine's cache lacks, at {paths}."),
                "They may have just arrived. If this is said again, run `agent doctor --repair`.",
            );
        }
    }

    /// Names the values that are missing from the tree because their writer has been given up.
    pub(super) fn explain_values_given_up(&mut self, now: &Published) -> Result<()> {
        for (&id, known) in now.survey.machines.iter().filter(|(_, known)| known.is_given_up()) {
            let paths = path_names(&values_passed_over(now, id)?);
            if !paths.is_empty() {
                self.find(
                    Severity::Warning,
                    format_args!("The large values that {} wrote at {} are lost.", known.name(id), examples(&paths)),
                    "Write them again. If another machine still shows them, run `agent doctor --repair` there.",
                );
            }
        }
        Ok(())
    }

    pub(super) fn explain_stranded(&mut self, now: &Published) -> Result<()> {
        let mut by_carrier = BTreeMap::<_, Vec<_>>::new();
        for (entry, carrier) in stranded(now)? {
            by_carrier.entry(carrier).or_default().push(entry);
        }
        for (id, entries) in by_carrier {
            let name = now.survey.machines[&id].name(id);
            self.find(
                Severity::Pending,
                format_args!("Entries of {name} are hidden, since its twin compacted without them: {}.", examples(&entries)),
                format_args!(
                    "Run `agent sync` there, which gives them new names. If {name} is gone for good, run `agent machine \
                     retire {id}` and then `agent doctor --repair`."
                ),
            );
        }
        Ok(())
    }

    pub(super) fn explain_litter(&mut self, litter: &Litter) {
        if !litter.conflict_copies.is_empty() {
            let advice = "They may hold writes, which `agent doctor --repair` takes from them. Leaflog never deletes them; \
                          after a repair, you may.";
            self.find(
                Severity::Warning,
                format_args!(
                    "The sync tool has left conflict copies: {}.",
                    examples(&litter.conflict_copies)
                ),
                advice,
            );
        }
        if !litter.unlisted.is_empty() {
            self.find(
                Severity::Warning,
                format_args!(
                    "Directories cannot be listed, and may hold conflict copies: {}.",
                    examples(&litter.unlisted)
                ),
                "Check that this user may read them.",
            );
        }
        if !litter.other.is_empty() {
            self.find(
                Severity::Note,
                format_args!("Some names are not Leaflog's: {}.", examples(&litter.other)),
                "They are ignored, and never deleted.",
            );
        }
    }
}
