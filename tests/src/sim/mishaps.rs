//! What goes wrong on one machine.

use std::io::ErrorKind;

use leaflog::internals::Clock;
use leaflog_format::Time;

use super::{Action, Sim, files, upkeep, users};
use crate::host::{DAY, HOUR};
use crate::memfs::Fault;
use crate::world::{CACHE, FOLDER};

const FAULTS: [Fault; 4] = [Fault::Kill, Fault::Kill, Fault::Once(ErrorKind::Other), Fault::Full];

/// One file call of some work fails, and the process or the power may go too.
pub fn fault(sim: &mut Sim, machine: usize) {
    let work: [(Action, u64); 9] = [
        (users::write, 25),
        (users::write_large, 60),
        (upkeep::seal, 120),
        (upkeep::compact, 500),
        (upkeep::sync, 100),
        (upkeep::maintain, 40),
        (files::store, 60),
        (files::pack, 200),
        (files::retire, 100),
    ];
    let work = sim.pick(&work);
    fault_in(sim, machine, work);
}

pub fn fault_amid_seal(sim: &mut Sim, machine: usize) {
    fault_in(sim, machine, (upkeep::seal_amid_work, 200));
}

pub fn fault_in(sim: &mut Sim, machine: usize, (work, usual_calls): (Action, u64)) {
    let fault = sim.pick(&FAULTS);
    sim.with_fault(machine, fault, usual_calls, work);
    if fault == Fault::Kill || sim.chance(3) {
        sim.crash(machine);
        if sim.chance(3) {
            sim.with_fault(machine, Fault::Kill, 80, |sim, machine| {
                let result = sim.world[machine].start().and_then(|()| sim.world[machine].sync());
                sim.expect(machine, result);
            });
            sim.crash(machine);
        }
        sim.world[machine].start().expect("open");
    }
    upkeep::sync(sim, machine);
}

pub fn lose_cache(sim: &mut Sim, machine: usize) {
    if sim.is_only_copy(machine) {
        return;
    }
    sim.say(machine, "loses its cache");
    sim.world[machine].lose_cache();
    sim.memories[machine].forget();
    sim.notice(machine);
}

pub fn damage_cache(sim: &mut Sim, machine: usize) {
    if sim.is_only_copy(machine) {
        return;
    }
    sim.world[machine].stop();
    let files = sim.world[machine].disk().files(CACHE).into_iter().filter(|(_, bytes)| !bytes.is_empty());
    if let Some((name, bytes)) = sim.rng.choice(files.collect::<Vec<_>>()) {
        let at = sim.rng.usize(..bytes.len());
        sim.say(machine, format!("has byte {at} of its cache's {name} changed"));
        sim.world[machine].disk().rot(format!("{CACHE}/{name}"), |bytes| bytes[at] ^= 0x10);
        sim.memories[machine].has_bad_cache = true;
        sim.counts.add("a damaged cache");
    }
    sim.world[machine].start().expect("open");
    sim.notice(machine);
}

pub fn folder_away(sim: &mut Sim, machine: usize) {
    sim.say(machine, "has its folder unmounted");
    let disk = sim.world[machine].disk().clone();
    disk.rename(FOLDER, "/away");
    if sim.rng.bool() {
        disk.create_dirs(FOLDER);
    }
    sim.faulty = true;
    for _ in 0..sim.rng.usize(1..4) {
        sim.pick(&[users::write as Action, users::write, users::write_large, upkeep::sync, upkeep::maintain])(
            sim, machine,
        );
    }
    sim.faulty = false;
    assert_eq!(disk.files(FOLDER).len(), 0, "files were created in the folder's place");
    sim.say(machine, "has its folder back");
    disk.rename("/away", FOLDER);
    upkeep::sync(sim, machine);
    sim.counts.add("a folder away");
}

pub fn wrong_clock(sim: &mut Sim, machine: usize) {
    let jump = sim.pick(&[HOUR, DAY, DAY * 3653]).as_micros() as u64;
    let right = sim.world.now().0;
    let wrong = Time(sim.pick(&[right, right + jump, right - jump]));
    let clock = sim.world[machine].computer.clock.clone();
    sim.say(machine, format!("has its clock set from {} to {wrong}", clock.now()));
    clock.set(wrong);
    sim.has_had_a_wrong_date |= wrong.0.abs_diff(right) > DAY.as_micros() as u64;
    sim.counts.add("a clock set");
}

/// The tool puts older versions into a machine's own directory. It still has the newest, for later.
pub fn own_files_go_back(sim: &mut Sim, machine: usize) {
    let dir = sim.world[machine].dir();
    if sim.chance(3) {
        sim.say(machine, "gets the newest versions of its own files");
        sim.tool.update(machine, &sim.world[machine], &dir);
    } else {
        sim.put_old_versions(machine, &dir);
        sim.counts.add("own files rolled back");
    }
    sim.notice(machine);
}

pub fn own_file_damaged(sim: &mut Sim, machine: usize) {
    sim.garble_a_file(machine, &sim.world[machine].dir());
    sim.counts.add("an own file damaged");
    sim.notice(machine);
}

impl Sim {
    fn with_fault(&mut self, machine: usize, fault: Fault, usual_calls: u64, work: Action) {
        let (calls, disk) = (self.rng.u64(..usual_calls), self.world[machine].disk().clone());
        self.say(machine, format!("will meet {fault:?} after {calls} file calls"));
        disk.fail_after(calls, fault);
        self.faulty = true;
        work(self, machine);
        self.faulty = false;
        if disk.heal() {
            self.counts.add("a failed file call");
        }
        self.observe(machine);
    }

    /// The tool spreads whatever is left of the files.
    fn crash(&mut self, machine: usize) {
        let how = self.pick(&["is killed", "loses power, and all that was not synced", "loses power"]);
        self.say(machine, how);
        match how {
            "is killed" => {
                self.world[machine].disk().kill();
                self.world[machine].stop();
            }
            "loses power" => self.world[machine].cut_power(Some(&mut self.rng)),
            _ => self.world[machine].cut_power(None),
        }
        self.tool.scan(machine, &self.world[machine]);
        self.counts.add("a crash");
    }
}
