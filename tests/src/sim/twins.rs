//! Machines that are cloned, or that go back to a backup.
//!
//! A *copy* of the state is on another computer or in new files, and knows that before it writes. A *twin* comes
//! from an image of the whole disk, and can learn only from the folder that it is not alone.

use std::sync::Arc;

use leaflog::internals::awaited_carriers;
use leaflog_format::names;

use super::checks::Memory;
use super::{Sim, upkeep};
use crate::logs::reserved_sections;
use crate::world::{A, CACHE, Delivery, Machine, STATE, difference};

/// The disk goes into another computer, and both go on.
pub fn copy(sim: &mut Sim, machine: usize) {
    if let Some(mut copy) = sim.image(machine).filter(|_| sim.has_room()) {
        copy.computer.name = format!("copy {} of {}", sim.step, copy.computer.name);
        sim.add_clone(machine, copy, "a copied machine");
    }
}

/// A second computer starts from an image, and both go on.
pub fn twin(sim: &mut Sim, machine: usize) {
    if let Some(twin) = sim.image(machine).filter(|_| sim.has_room()) {
        sim.shared_ids.insert(twin.current_id());
        sim.add_clone(machine, twin, "a twin");
    }
}

/// Takes a backup, or copies the state out of the last one, and perhaps the cache and the folder too.
pub fn restore(sim: &mut Sim, machine: usize) {
    let Some(backup) = sim.backup_to_restore(machine) else { return };
    let (with_cache, with_folder) = (sim.rng.bool(), sim.chance(3));
    sim.say(machine, format!("has its state restored (cache: {with_cache}, folder: {with_folder})"));
    sim.world[machine].stop();
    sim.observe(machine);
    let disk = sim.world[machine].disk().clone();
    disk.write_back();
    for dir in [STATE, CACHE].into_iter().take(1 + usize::from(with_cache)) {
        disk.remove(dir);
        backup
            .disk()
            .files(dir)
            .into_iter()
            .for_each(|(name, bytes)| disk.put(format!("{dir}/{name}"), bytes));
    }
    if with_folder {
        for delivery in difference(&sim.tool.held[&machine], &backup.files_in("machines")) {
            sim.tool.put(machine, &sim.world[machine], &delivery);
        }
    }
    sim.resume(machine, "a restored state");
    sim.memories[machine].has_foreign_cache |= with_folder;
    sim.notice(machine);
}

/// Takes an image, or puts the whole disk back to the last one. What the machine has written since is in the
/// folder alone, so the tool brings that before the machine can overwrite it.
pub fn roll_back(sim: &mut Sim, machine: usize) {
    let Some(backup) = sim.backup_to_restore(machine) else { return };
    sim.say(machine, "has its whole disk rolled back");
    sim.world[machine].stop();
    sim.observe(machine);
    sim.world[machine].computer.disk = backup.disk().clone();
    sim.tool.held.insert(machine, backup.files_in("machines"));
    sim.tool.update(machine, &sim.world[machine], &backup.dir());
    sim.shared_ids.insert(backup.current_id());
    sim.resume(machine, "a disk rolled back");
    upkeep::sync(sim, machine);
}

impl Sim {
    /// Whether a machine has had an id under which a twin has written, or may yet.
    pub(super) fn has_twin(&self, machine: usize) -> bool {
        self.world[machine].ids().iter().any(|id| self.shared_ids.contains(id))
    }

    /// A twin's files may be overwritten everywhere. Until it has carried its writes over, its home may hold the
    /// only copy, and destroying that proves nothing.
    pub(super) fn is_only_copy(&self, machine: usize) -> bool {
        self.shared_ids.contains(&self.world[machine].current_id())
    }

    /// Follows the doctor's advice on twins whose homes have been destroyed, and says whether there was any.
    pub(super) fn repair_for_lost_twins(&mut self) -> bool {
        let carriers = awaited_carriers(&self.world[A]).expect("look for stranded entries");
        for &carrier in &carriers {
            let is_alive = self.world.machines.iter().any(|machine| machine.current_id() == carrier);
            assert!(!is_alive, "{carrier} has synced, and is still awaited");
            self.say(A, format!("retires {carrier} and repairs"));
            self.world[A].retire(&carrier.to_string()).expect("retire");
            self.world[A].repair().expect("repair");
            self.observe(A);
            self.counts.add("a repair for a twin that is lost");
        }
        !carriers.is_empty()
    }

    /// Notes which files of an id that twins share a machine has just written.
    pub(super) fn note_twins_files(&mut self, machine: usize, changes: &[Delivery]) {
        for (name, _) in changes {
            if self.shared_ids.iter().any(|&id| name.starts_with(&names::machine_dir(id))) {
                self.twins_files.entry(name.clone()).or_default().insert(machine);
            }
        }
    }

    /// Counts the hard cases that twins have caused, by what they have left in the folder.
    pub(super) fn count_histories_of_twins(&mut self) {
        if self.shared_ids.is_empty() {
            return;
        }
        let both_wrote = |end: &str| {
            self.twins_files.iter().any(|(name, writers)| name.ends_with(end) && writers.len() > 1)
        };
        let notes = reserved_sections(&self.logs_in(&self.tool.held[&A]));
        let cases = [
            (both_wrote(".log"), "twins that both wrote one log"),
            (both_wrote("/CURRENT"), "twins that both announced packs"),
            (notes.contains("births"), "a twin's note on a rewritten day"),
            (notes.contains("births") && both_wrote(".log"), "a twin's note beside a log with two histories"),
            (notes.contains("disowned"), "a carried entry that is disowned"),
            (notes.contains("outbid"), "a carried entry that is deleted again"),
        ];
        for (_, case) in cases.into_iter().filter(|(is_reached, _)| *is_reached) {
            self.counts.add(case);
        }
    }

    fn image(&mut self, machine: usize) -> Option<Machine> {
        let seed = self.rng.u64(..);
        self.world[machine].disk().write_back();
        let mut image = (!self.is_only_copy(machine)).then(|| self.world[machine].fork(seed))?;
        // A snapshot of a running computer repeats its random bytes, and encryption must not rest on those.
        if self.world.is_encrypted && seed.is_multiple_of(2) {
            image.computer.random = Arc::new(self.world[machine].computer.random.fork());
        }
        Some(image)
    }

    /// The last backup, once all that a restore would destroy is in the folder. Without one, it takes one.
    fn backup_to_restore(&mut self, machine: usize) -> Option<Machine> {
        let Some(backup) = self.backups.remove(&machine) else {
            let image = self.image(machine)?;
            self.say(machine, "is backed up");
            self.backups.insert(machine, image);
            return None;
        };
        upkeep::sync(self, machine);
        self.observe(machine);
        (!self.is_only_copy(machine)).then_some(backup)
    }

    fn add_clone(&mut self, original: usize, clone: Machine, case: &'static str) {
        let machine = self.world.machines.len();
        self.world.machines.push(clone);
        let Memory { has_bad_cache, has_foreign_cache, .. } = self.memories[original];
        self.memories.push(Memory { has_bad_cache, has_foreign_cache, ..Memory::default() });
        self.tool.held.insert(machine, self.tool.held[&original].clone());
        self.say(machine, format!("starts as {case}, from the disk of {}", super::letter(original)));
        self.resume(machine, case);
        self.notice(machine);
        self.observe(machine);
    }

    fn resume(&mut self, machine: usize, case: &'static str) {
        self.world[machine].start().expect("open");
        self.memories[machine].forget();
        self.has_former_ids = true;
        self.counts.add(case);
    }
}
