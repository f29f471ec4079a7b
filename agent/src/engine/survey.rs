//! Sums up what the writer and the replica know of the folder, for the status and for other readers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::encryption::names::keys_dir;
use leaflog_format::{Hash, LogId, MachineId, Period, Position, names};

use super::Engine;
use crate::error::Result;
use crate::problem::{Problem, Reason};
use crate::replica::{Known, MachineState};
use crate::tree::Cell;
use crate::writer::Evidence;

/// What the last pass found.
#[derive(Default)]
pub(crate) struct Survey {
    pub machines: BTreeMap<MachineId, Known>,
    /// Whether the folder was there, and every machine has been looked at.
    pub surveyed: bool,
    /// Whether everything that any machine has announced is verified here.
    pub complete: bool,
    /// Whether that holds for all records, even if the bytes of stored files or of git's packs are missing.
    pub has_whole_tree: bool,
    /// This machine's name.
    pub name: String,
    /// The hash of its computer's id, if that is known.
    pub host: Option<Hash>,
    pub warnings: Vec<String>,
    /// Directories of the folder in which news is expected.
    pub watched: BTreeSet<String>,
    /// The length of this machine's files that wait only to be deleted.
    pub obsolete_bytes: u64,
    /// The ids that this machine had before its present one, oldest first.
    pub former_ids: Vec<MachineId>,
    /// What another machine must hold of this one's former ids in order to hold its writes.
    pub inherited: Vec<(MachineId, Position)>,
    /// How often this process has rebuilt the cache.
    pub rebuilds: u64,
    /// How many [changes of the findings](crate::folder::Findings::changes) the receipts take into account.
    pub changes_of_findings: u64,
    /// Whether the head has yet to tell of a loss, or of its end.
    pub has_unannounced_loss: bool,
}

impl Survey {
    /// All that has been read of each machine but `me`.
    pub fn evidence(&self, me: MachineId) -> Evidence {
        let seen = self.machines.iter().filter(|(id, _)| **id != me).map(|(&id, known)| (id, known.seen()));
        seen.filter(|(_, seen)| *seen != Position::default()).collect()
    }

    /// The machines that any of `heirs` has taken over, and those that these had taken over in turn.
    pub fn inherited_by(&self, heirs: impl IntoIterator<Item = MachineId>) -> BTreeSet<MachineId> {
        let mut inherited = BTreeSet::new();
        let mut unfollowed = Vec::from_iter(heirs);
        while let Some(heir) = unfollowed.pop() {
            let taken_over =
                self.machines.iter().filter(|(_, known)| known.estate.successions.contains_key(&heir));
            unfollowed.extend(taken_over.map(|(&id, _)| id).filter(|&id| inherited.insert(id)));
        }
        inherited
    }

    /// The machine that first wrote a record, which an heir, a twin or a repair may since have copied. Only the last byte of
    /// its id is known, so a machine that has been taken over is preferred to another with that byte, and one that has written
    /// nothing comes last.
    pub fn first_writer(&self, record: &Cell) -> MachineId {
        let is_writer = |machine: &MachineId| machine.last_byte() == record.writer();
        if is_writer(&record.origin.machine) {
            return record.origin.machine;
        }
        let candidates = self.machines.iter().filter(|(id, _)| is_writer(id));
        let likeliest = candidates
            .min_by_key(|(_, known)| (!known.estate.is_taken_over(), known.announced == Position::default()));
        likeliest.map_or(record.origin.machine, |(&id, _)| id)
    }

    /// Whether the cache holds every announced record of a machine.
    pub fn has_all_of(&self, machine: MachineId) -> bool {
        self.machines.get(&machine).is_some_and(Known::has_all_records)
    }
}

impl Engine {
    pub(super) fn update_survey(&mut self) -> Result<()> {
        let me = self.me();
        let changes_of_findings = self.shared().findings.changes();
        let mut machines = self.replica.sum_up()?;
        self.writer.set_neighbours(machines.keys().copied());
        let given_up = machines.iter().filter(|(_, known)| known.passes_over_lost_values());
        self.shared().objects.set_given_up(given_up.map(|(&id, _)| id).collect());
        let is_sealed = |log: &LogId| {
            machines.get(&log.machine).is_none_or(|known| known.verified.sealed >= Some(log.day))
        };
        self.shared().kept_indexes.drop_if(is_sealed);
        let former_ids = self.writer.ids().former;
        let mut warnings: Vec<_> = former_ids.iter().filter_map(|former| former.notice(self.now())).collect();
        if !self.has_folder {
            let problem = Problem::new(names::machine_file(me), Reason::Missing);
            machines.entry(me).or_default().problems.push(problem);
            warnings.push(self.shared().folder.absent().to_string());
        }
        for known in machines.values_mut() {
            known.problems.sort();
            known.problems.dedup_by(|later, earlier| later.file == earlier.file);
        }
        let surveyed = self.has_read_folder() && self.writer.sign().is_none();
        let has_whole_tree = surveyed && !self.is_behind && self.replica.has_whole_tree();
        self.survey = Arc::new(Survey {
            surveyed,
            has_whole_tree,
            complete: has_whole_tree
                && machines.values().all(|known| known.state() == MachineState::Complete),
            name: self.writer.name().into(),
            host: self.writer.computer_hash(),
            warnings,
            watched: self.watched(&machines),
            obsolete_bytes: self.writer.obsolete_bytes(),
            former_ids: former_ids.iter().map(|former| former.id).collect(),
            inherited: former_ids.iter().filter_map(|former| former.to_hold()).collect(),
            rebuilds: self.replica.rebuilds(),
            changes_of_findings,
            has_unannounced_loss: self.has_unannounced_loss(),
            machines,
        });
        Ok(())
    }

    /// Whether a pass has looked at every machine, and the folder was there at the last one.
    pub(super) fn has_read_folder(&self) -> bool {
        self.replica.has_read_all_machines() && self.has_folder
    }

    /// The directories in which a file may arrive that a pass would read.
    fn watched(&self, machines: &BTreeMap<MachineId, Known>) -> BTreeSet<String> {
        let mut dirs = BTreeSet::from([names::MACHINES.to_owned()]);
        for (&machine, known) in machines {
            dirs.insert(names::machine_dir(machine));
            if machine != self.me() {
                let periods = known.open_days(self.now()).into_iter().flat_map(Period::down_to);
                dirs.extend(periods.map(|period| period.dir(machine)));
            }
            for problem in &known.problems {
                dirs.extend(problem.file.match_indices('/').map(|(end, _)| problem.file[..end].to_owned()));
            }
        }
        let folder = &self.shared().folder;
        if let Some(keys) = folder.keyring().map(|keyring| keyring.keys()) {
            let outsiders = folder.outsiders();
            let all = keys.machines().keys().chain(outsiders.applicants.keys()).chain(&outsiders.unknown);
            dirs.extend(all.flat_map(|&machine| [names::machine_dir(machine), keys_dir(machine)]));
        }
        dirs
    }
}
