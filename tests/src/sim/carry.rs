//! What the sync tool does to one machine's copy of the others' files.

use std::collections::BTreeSet;

use leaflog_format::Period;

use super::Sim;
use crate::logs::log_of;
use crate::memfs::Bytes;
use crate::world::{Delivery, FOLDER};

pub fn everything(sim: &mut Sim, machine: usize) {
    sim.say(machine, "gets everything");
    for dir in sim.reachable_dirs(machine) {
        sim.tool.update(machine, &sim.world[machine], &dir);
    }
    sim.notice(machine);
}

pub fn one_machine(sim: &mut Sim, machine: usize) {
    let Some(dir) = sim.reachable_dir(machine) else { return };
    sim.say(machine, format!("gets all of {dir}"));
    sim.tool.update(machine, &sim.world[machine], &dir);
    sim.notice(machine);
}

/// Some newest versions: a few, half, or all but a few.
pub fn some_files(sim: &mut Sim, machine: usize) {
    let share = sim.pick(&[2, 5, 8, 9]);
    for dir in sim.reachable_dirs(machine) {
        for delivery in sim.tool.due(machine, &dir) {
            if sim.rng.u8(..10) < share {
                sim.put(machine, &delivery, "the newest");
            }
        }
    }
    sim.notice(machine);
}

/// All of another machine's files but those of one day, or with one of those garbled. Half of the time the
/// machine then meets them with no cache, as a new one would.
pub fn all_but_a_day(sim: &mut Sim, machine: usize) {
    let Some(dir) = sim.reachable_dir(machine).filter(|dir| *dir != sim.world[machine].dir()) else { return };
    let logs = sim.tool.history(&dir).filter_map(|(name, _)| log_of(name));
    let days: BTreeSet<_> = logs.map(|log| Period::Day(log.day).dir(log.machine)).collect();
    // The last days are the likeliest to hold copies that a rewrite rests on.
    let among = sim.pick(&[1, 2, usize::MAX]);
    let Some(day) = sim.rng.choice(days.into_iter().rev().take(among)) else { return };
    sim.say(machine, format!("gets all of {dir} but {day}"));
    sim.tool.update(machine, &sim.world[machine], &dir);
    if sim.chance(3) {
        sim.garble_a_file(machine, &day);
    } else {
        let late: Vec<Delivery> = sim.tool.history(&day).map(|(name, _)| (name.clone(), None)).collect();
        late.iter().for_each(|delivery| sim.put(machine, delivery, "no"));
    }
    if sim.chance(2) { super::mishaps::lose_cache(sim, machine) } else { sim.notice(machine) }
}

/// Versions that were skipped, that the machine has had before, or that were deleted since.
pub fn old_versions(sim: &mut Sim, machine: usize) {
    let Some(dir) = sim.reachable_dir(machine) else { return };
    sim.put_old_versions(machine, &dir);
    sim.notice(machine);
}

pub fn garbled_file(sim: &mut Sim, machine: usize) {
    let Some(dir) = sim.reachable_dir(machine) else { return };
    sim.garble_a_file(machine, &dir);
    sim.notice(machine);
}

/// Makes a file unreadable, or all such files readable again.
pub fn placeholder(sim: &mut Sim, machine: usize) {
    if !sim.placeholders.is_empty() {
        return sim.fetch_placeholders();
    }
    let dir = sim.reachable_dir(machine).filter(|dir| *dir != sim.world[machine].dir());
    let Some((name, _)) = dir.and_then(|dir| sim.newest_file(&dir)) else { return };
    sim.say(machine, format!("cannot read {name}"));
    sim.world[machine].disk().set_unreadable(format!("{FOLDER}/{name}"), true);
    sim.placeholders.push((machine, name));
    sim.notice(machine);
}

pub fn absence(sim: &mut Sim, machine: usize) {
    let until = sim.step + sim.rng.usize(10..60);
    sim.say(machine, format!("is offline until step {until}"));
    sim.away_until.insert(machine, until);
}

impl Sim {
    pub(super) fn is_away(&self, machine: usize) -> bool {
        self.away_until.get(&machine).is_some_and(|&until| self.step < until)
    }

    fn reachable_dirs(&self, machine: usize) -> Vec<String> {
        let own = (self.world[machine].dir(), machine);
        let is_reachable = |&&(_, writer): &&(_, usize)| !self.is_away(machine) && !self.is_away(writer);
        let others = self.writers.iter().filter(|&other| *other != own);
        let mut dirs: Vec<_> = others.filter(is_reachable).map(|(dir, _)| dir.clone()).collect();
        dirs.dedup();
        dirs
    }

    fn reachable_dir(&mut self, machine: usize) -> Option<String> {
        let dirs = self.reachable_dirs(machine);
        self.rng.choice(dirs)
    }

    /// A machine usually, but not always, looks at the folder before it next writes.
    pub(super) fn notice(&mut self, machine: usize) {
        match self.rng.u8(..8) {
            0 => {}
            1..4 => super::upkeep::sync(self, machine),
            _ => self.catch_up(machine),
        }
    }

    pub(super) fn put(&mut self, machine: usize, delivery: &Delivery, which: &str) {
        let size = delivery.1.as_ref().map_or("deleted".into(), |bytes| format!("{} bytes", bytes.len()));
        self.say(machine, format!("gets {which} {} ({size})", delivery.0));
        self.tool.put(machine, &self.world[machine], delivery);
    }

    pub(super) fn put_old_versions(&mut self, machine: usize, dir: &str) {
        let odds = self.pick(&[1, 3, 8]);
        let mut chosen = Vec::new();
        for (name, versions) in self.tool.history(dir).filter(|(_, versions)| versions.len() > 1) {
            if self.rng.u8(..odds) == 0 {
                chosen.push((name.clone(), versions[self.rng.usize(..versions.len() - 1)].clone()));
            }
        }
        chosen.iter().for_each(|delivery| self.put(machine, delivery, "an old"));
    }

    fn newest_file(&mut self, dir: &str) -> Option<(String, Bytes)> {
        let files =
            self.tool.history(dir).filter_map(|(name, versions)| Some((name, versions.last()?.as_ref()?)));
        self.rng.choice(files.collect::<Vec<_>>()).map(|(name, bytes)| (name.clone(), bytes.clone()))
    }

    pub(super) fn garble_a_file(&mut self, machine: usize, dir: &str) {
        let Some((name, bytes)) = self.newest_file(dir).filter(|(_, bytes)| !bytes.is_empty()) else {
            return;
        };
        let (mut bytes, at) = (bytes.to_vec(), self.rng.usize(..bytes.len()));
        let how = self.pick(&["a cut", "a cut", "an empty", "a zero-filled", "a flipped", "no"]);
        match how {
            "a cut" => bytes.truncate(at),
            "a zero-filled" => bytes[at..].fill(0),
            "a flipped" => bytes[at] ^= 1 << self.rng.u8(..8),
            _ => bytes.clear(),
        }
        self.put(machine, &(name, (how != "no").then(|| bytes.into())), how);
    }

    pub(super) fn fetch_placeholders(&mut self) {
        for (machine, name) in std::mem::take(&mut self.placeholders) {
            self.say(machine, format!("can read {name} again"));
            self.world[machine].disk().set_unreadable(format!("{FOLDER}/{name}"), false);
        }
    }
}
