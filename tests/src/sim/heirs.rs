//! Machines that die, and people who take them over and forget them. Now and then the machine was not dead after all.

use std::collections::{BTreeMap, BTreeSet};

use leaflog::internals::verified_positions;
use leaflog::{ErrorKind, MachineStatus, TakeOverOptions};
use leaflog_format::{MachineId, NodePath, Period, Position, names};

use super::checks::Memory;
use super::{Formats, Sim, carry, mishaps, upkeep};
use crate::logs::{log_of, records};
use crate::model::{Fact, Record};
use crate::world::A;

/// What the simulator knows of the machines that have died or been taken over.
#[derive(Default)]
pub struct Departures {
    /// The last id of each machine that has died, and how far it had written.
    pub dead: BTreeMap<MachineId, Position>,
    /// For each id that may have been taken over, who may have done so.
    heirs: BTreeMap<MachineId, BTreeSet<MachineId>>,
}

impl Departures {
    pub fn is_empty(&self) -> bool {
        self.dead.is_empty() && self.heirs.is_empty()
    }
}

/// The computer is destroyed once the tool has seen all of its files, and a new one takes its place.
pub fn die(sim: &mut Sim, machine: usize) {
    if sim.rng.bool() {
        upkeep::seal(sim, machine);
    }
    upkeep::sync(sim, machine);
    sim.observe(machine);
    let status = sim.world[machine].status().expect("status");
    let is_carrying_over = status.warnings.iter().any(|warning| warning.contains("not in the folder"));
    if sim.is_only_copy(machine) || is_carrying_over {
        return;
    }
    let id = sim.world[machine].current_id();
    let written = verified_positions(&sim.world[machine]).remove(&id).unwrap_or_default();
    sim.world[machine].stop();
    sim.observe(machine);
    sim.departures.dead.insert(id, written);
    sim.world.settings = sim.world[machine].settings.clone();
    sim.world.machines[machine] = sim.world.stranger(&format!("{}{}", super::letter(machine), sim.step));
    sim.say(machine, format!("dies as {id}, and a new computer joins as {}", sim.world[machine].id));
    sim.memories[machine] = Memory::default();
    sim.tool.held.remove(&machine);
    sim.backups.remove(&machine);
    sim.placeholders.retain(|(holder, _)| *holder != machine);
    sim.causes.forget_deliveries(machine);
    sim.counts.add("a machine that dies");
    if sim.departures.heirs.values().any(|heirs| heirs.contains(&id)) {
        sim.counts.add("an heir that dies");
    }
    sim.observe(machine);
}

/// Takes over an id that no machine uses any more.
pub fn take_over(sim: &mut Sim, machine: usize) {
    sim.perhaps_get_everything(machine);
    let unused = sim.others(machine).into_iter().filter(|(id, _)| !sim.is_in_use(*id));
    if let Some((id, _)) = sim.rng.choice(unused.collect::<Vec<_>>()) {
        sim.take_over(machine, id);
    }
}

pub fn take_over_amid_fault(sim: &mut Sim, machine: usize) {
    sim.perhaps_get_everything(machine);
    sim.observe(machine);
    let work = sim.pick(&[take_over as super::Action, take_over, forget]);
    mishaps::fault_in(sim, machine, (work, 700));
}

/// Takes over a machine that is only thought to be dead.
pub fn take_over_the_living(sim: &mut Sim, machine: usize) {
    sim.perhaps_get_everything(machine);
    let living = sim.others(machine).into_iter().filter(|(id, _)| sim.is_in_use(*id));
    let Some((id, _)) = sim.rng.choice(living.collect::<Vec<_>>()) else { return };
    if sim.take_over(machine, id) {
        // From now on it is as a twin that has yet to notice the other.
        sim.shared_ids.insert(id);
        sim.has_former_ids = true;
        sim.counts.add("a take-over of a machine that was not dead");
    }
}

pub fn forget(sim: &mut Sim, machine: usize) {
    let taken_over = sim.others(machine).into_iter().filter(|(_, status)| !status.heirs.is_empty());
    let Some((id, _)) = sim.rng.choice(taken_over.collect::<Vec<_>>()) else { return };
    if !sim.faulty && !sim.chance(4) {
        sim.hear_from_peers(machine, id);
    }
    sim.observe(machine);
    let verified = verified_positions(&sim.world[machine]).remove(&id).unwrap_or_default();
    let unseen =
        sim.truth.numbers_where(|log, at| log.machine == id && verified.records(log.day, log.number) <= at);
    // Nothing protects the bytes of a file that was stored after the heir last heard of its machine.
    if !unseen.map(|number| &sim.truth.records[number]).any(Record::names_content) {
        sim.forget(machine, id);
    }
}

impl Sim {
    fn perhaps_get_everything(&mut self, machine: usize) {
        if !self.faulty && !self.chance(3) {
            carry::everything(self, machine);
        }
        self.catch_up(machine);
    }

    /// Whether some machine has been forgotten of whose take-over this one has read nothing. It then misses the deleted files.
    pub(super) fn has_yet_to_hear_of_heir(&self, machine: usize) -> bool {
        let is_forgotten = |id| self.world[machine].forgotten.contains(id);
        self.others(machine).iter().any(|(id, status)| is_forgotten(id) && status.heirs.is_empty())
    }

    fn is_in_use(&self, id: MachineId) -> bool {
        self.world.machines.iter().any(|machine| machine.current_id() == id)
    }

    /// The other machines that one knows of.
    fn others(&self, machine: usize) -> Vec<(MachineId, MachineStatus)> {
        let Ok(status) = self.world[machine].status() else { return Vec::new() };
        let others = status.machines.into_iter().filter(|other| other.id != status.machine.id);
        others.map(|other| (other.id.parse().expect("an id"), other)).collect()
    }

    /// Lets each peer but `absent` acknowledge what a machine has written. Those that are away are retired.
    fn hear_from_peers(&mut self, machine: usize, absent: MachineId) {
        upkeep::sync(self, machine);
        self.observe(machine);
        for peer in (0..self.world.machines.len()).filter(|&peer| peer != machine) {
            if self.world[peer].current_id() != absent && !self.is_away(peer) {
                self.note_start_of_step(peer);
                carry::everything(self, peer);
                upkeep::sync(self, peer);
                self.observe(peer);
                self.check(peer);
            }
        }
        carry::everything(self, machine);
        self.catch_up(machine);
        for (id, _) in self.others(machine).into_iter().filter(|(_, status)| !status.retired) {
            let mut peers =
                (0..self.world.machines.len()).filter(|&peer| self.world[peer].current_id() == id);
            if peers.all(|peer| self.is_away(peer)) {
                self.say(machine, format!("retires {id}"));
                let retired = self.world[machine].retire(&id.to_string());
                self.expect(machine, retired);
                if self.is_in_use(id) {
                    self.counts.add("a machine that is away while another is forgotten");
                }
            }
        }
    }

    /// Says whether a succession may have been written.
    fn take_over(&mut self, machine: usize, id: MachineId) -> bool {
        let mut options = TakeOverOptions::default();
        options.discard_history = self.chance(3);
        self.take_over_with(machine, id, &options)
    }

    fn take_over_with(&mut self, machine: usize, id: MachineId, options: &TakeOverOptions) -> bool {
        self.say(machine, format!("takes over {id} with {options:?}"));
        let heir = self.world[machine].current_id();
        let result = self.world[machine].take_over(&id.to_string(), options);
        self.observe(machine);
        match result {
            Ok(done) if !done.earlier_heirs.is_empty() => return false,
            Ok(done) => {
                self.say(machine, format!("  {done:?}"));
                assert!(
                    done.lost.is_empty() || self.shared_ids.contains(&id),
                    "a take-over has lost something"
                );
                self.counts.add("a take-over");
            }
            Err(error) if !self.faulty && !error.to_string().contains("new id") => {
                self.say(machine, format!("  is refused: {error}"));
                assert!(!matches!(error.kind(), ErrorKind::Io | ErrorKind::Cache), "{error:?}");
                // Its copies may be in the logs, and so may the word that it has looked for conflicts.
                self.truth.compacted.insert(heir);
                return false;
            }
            failed => drop(self.expect(machine, failed)),
        }
        let heirs = self.departures.heirs.entry(id).or_default();
        if heirs.insert(heir) && heirs.len() == 2 {
            self.counts.add("two heirs of one machine");
        }
        self.has_compacted = true;
        self.truth.note_take_over(id, heir);
        true
    }

    fn forget(&mut self, machine: usize, id: MachineId) -> bool {
        self.observe(machine);
        let has_unseen_files = !self.tool.due(machine, &names::machine_dir(id)).is_empty();
        self.say(machine, format!("forgets {id}"));
        self.world.allow_forgetting(id);
        self.backups.values_mut().for_each(|backup| _ = backup.forgotten.insert(id));
        let result = self.world[machine].forget(&id.to_string());
        let is_done = result.is_ok();
        match result {
            Ok(done) => {
                self.say(machine, format!("  {done:?}"));
                self.counts.add("a machine forgotten");
            }
            Err(error) if !self.faulty && !error.to_string().contains("new id") => {
                self.say(machine, format!("  is refused: {error}"));
                assert!(!matches!(error.kind(), ErrorKind::Io | ErrorKind::Cache), "{error:?}");
                return false;
            }
            failed => drop(self.expect(machine, failed)),
        }
        if has_unseen_files {
            // What comes of its later writes is read but not awaited, so a position no longer says what a machine has.
            self.shared_ids.insert(id);
            self.counts.add("a machine forgotten before all of it had come");
        }
        is_done
    }

    /// Takes over and forgets every id that is not in use, and says whether there was any. None of their logs may be left.
    pub(super) fn finish_departures(&mut self) -> bool {
        if self.departures.is_empty() {
            return false;
        }
        if self.formats == Formats::Both {
            self.world[A].upgrade_by_force().expect("upgrade");
            self.until_quiet(upkeep::sync);
        }
        let unused = Vec::from_iter(self.others(A).into_iter().filter(|(id, _)| !self.is_in_use(*id)));
        for (id, status) in &unused {
            let mut options = TakeOverOptions::default();
            // All of it is here, but there is no telling that of a machine which has been forgotten.
            options.accept_loss = status.forgotten && self.shared_ids.contains(id);
            self.take_over_with(A, *id, &options);
        }
        self.until_quiet(upkeep::sync);
        for (id, _) in &unused {
            // An id that was taken over by a machine which still runs is forgotten there.
            let forget =
                |sim: &mut Sim| (0..sim.world.machines.len()).any(|machine| sim.forget(machine, *id));
            if !forget(self) {
                // An heir that alone has read a late, unannounced log is told to repeat its take-over.
                for machine in 0..self.world.machines.len() {
                    let warnings = self.world[machine].status().expect("status").warnings;
                    if warnings
                        .iter()
                        .any(|warning| warning.contains(&format!("`agent machine take-over {id}`")))
                    {
                        self.take_over_with(machine, *id, &TakeOverOptions::default());
                    }
                }
                // An heir that has taken a new id since waits for receipts for all that it has written.
                self.until_quiet(upkeep::sync);
                assert!(forget(self), "nobody can forget {id}");
            }
        }
        self.until_quiet(upkeep::sync);
        let is_left = |name: &&String| log_of(name).is_some_and(|log| !self.is_in_use(log.machine));
        let left = Vec::from_iter(self.tool.held[&A].keys().filter(is_left));
        assert!(
            left.is_empty() || self.has_former_ids,
            "logs outlive the forgetting of their machine: {left:?}"
        );
        let deleted_again = |id: &MachineId| {
            let dir = names::machine_dir(*id);
            self.tool.history(&dir).any(|(_, versions)| versions.iter().filter(|it| it.is_none()).count() > 1)
        };
        if unused.iter().map(|(id, _)| id).any(deleted_again) {
            self.counts.add("a forgotten file deleted again");
        }
        true
    }

    /// Whether a record may outlive a full collection because of a take-over: the tombstone of an entry whose birth day was
    /// never sealed, or was not yet sealed for its heir.
    pub(super) fn is_unlisted_tombstone(&self, record: &Record) -> bool {
        let path = record.path.iter().fold(NodePath::root(), |path, key| path.child(key));
        let Some(name) = path.as_ref().entry_name().filter(|_| record.fact == Fact::Tombstone) else {
            return false;
        };
        let Some(&creator) = self.departures.dead.keys().find(|id| id.creator() == name.creator()) else {
            return false;
        };
        self.shared_ids.contains(&creator)
            || self.tool.history(&Period::Day(name.born()).index_file(creator)).next().is_none()
    }

    /// Each record in the whole folder, once all unused ids have been forgotten; otherwise in one machine's own logs.
    pub(super) fn records_in_reach(&self, machine: usize) -> Vec<Record> {
        let is_all_forgotten = !self.departures.is_empty() && !self.has_former_ids;
        let machine = &self.world[machine];
        records(&self.logs_in(&machine.files_in(&if is_all_forgotten {
            "machines".into()
        } else {
            machine.dir()
        })))
    }
}
