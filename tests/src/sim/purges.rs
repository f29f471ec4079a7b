//! People who purge a path, and the checks that its past is forgotten, and only that.

use std::collections::BTreeSet;

use leaflog::ErrorKind;

use super::Sim;
use crate::logs::records;
use crate::model::{Fact, Record, pointer};
use crate::world::A;

/// Purges a key or an entry, which may be there or not.
pub fn purge(sim: &mut Sim, machine: usize) {
    let mut path = sim.path(machine);
    path.truncate(sim.pick(&[1, 1, 2, 2, 9]));
    if sim.chance(4) {
        path = sim.rng.choice(sim.entries.clone()).unwrap_or(path);
    }
    sim.catch_up(machine);
    sim.observe(machine);
    sim.note_start_of_step(machine);
    sim.say(machine, format!("purges {}", pointer(&path)));
    sim.removed.insert(path.clone());
    match sim.world[machine].purge(&pointer(&path)) {
        Ok(purged) => {
            sim.say(machine, format!("  {purged:?}"));
            assert_eq!(sim.get(machine, &path), None, "a purged path still shows");
            sim.counts.add(if purged.found { "a purge" } else { "a purge of nothing" });
        }
        Err(error) if error.kind() == ErrorKind::Refused => {
            sim.say(machine, format!("  is refused: {error}"))
        }
        Err(error) if error.to_string().contains("new id") => drop(sim.expect::<()>(machine, Err(error))),
        Err(error) => drop(sim.looked_back::<()>(machine, Err(error))),
    }
    if sim.has_twin(machine) {
        super::upkeep::sync(sim, machine);
    }
}

impl Sim {
    /// The versions of the purges that cover a record.
    fn purges_over<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = u64> + 'a {
        let covering = self.truth.purged.iter().filter(|(path, _)| record.path.starts_with(path));
        covering.map(|&(_, version)| version).filter(|&version| record.version < version)
    }

    /// Whether any purge covers the record with this number.
    pub(super) fn is_purged(&self, number: usize) -> bool {
        self.purges_over(&self.truth.records[number]).next().is_some()
    }

    /// Whether a machine that has `verified` these records surely knows of a purge that covers the record with this number.
    pub(super) fn is_known_as_purged(&self, number: usize, verified: &BTreeSet<usize>) -> bool {
        self.purges_over(&self.truth.records[number]).any(|version| {
            // The removal of a purge is in one batch with its other records, until compaction moves those.
            let is_its_removal = |&other: &usize| {
                let record = &self.truth.records[other];
                record.version == version
                    && self.truth.purged.contains(&(record.path.clone(), version))
                    && self.truth.is_in_its_first_log(other)
            };
            verified.iter().any(is_its_removal)
        })
    }

    /// Retires the former ids that hold a purge up, as the status advises, and says whether there were any.
    pub(super) fn retire_what_delays_purges(&mut self) -> bool {
        let unfinished = self.world[A].status().expect("status").purges;
        let former_ids = BTreeSet::from_iter(unfinished.into_iter().flat_map(|purge| purge.delayed_by));
        for id in &former_ids {
            self.say(A, format!("retires {id}"));
            self.world[A].retire(id).expect("retire");
            self.counts.add("a purge delayed by a former id");
        }
        !former_ids.is_empty()
    }

    /// Once all is delivered and every machine has had its turns, all are done, and no log has anything that is covered.
    pub(super) fn check_purges_finished(&mut self) {
        if self.truth.purged.is_empty() {
            return;
        }
        for machine in &self.world.machines {
            let unfinished = machine.status().expect("status").purges;
            let is_out_of_reach =
                |purge: &leaflog::Purge| purge.waiting_for.is_empty() && self.has_former_ids;
            assert!(unfinished.iter().all(is_out_of_reach), "{}: {unfinished:?}", machine.computer.name);
            // The tombstone of an owned entry may be covered, and still be needed.
            let is_left =
                |record: &Record| record.fact != Fact::Tombstone && self.purges_over(record).next().is_some();
            let left = records(&machine.files_in(&machine.dir())).into_iter().find(is_left);
            assert_eq!(left, None, "{} still has a record that is purged", machine.computer.name);
        }
        self.counts.add("purges finished everywhere");
    }
}
