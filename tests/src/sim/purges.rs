//! People who purge a path, and the checks that its past is forgotten, and only that.

use std::collections::BTreeSet;

use leaflog::internals::purge_around;
use leaflog::{ErrorKind, Store};

use super::Sim;
use crate::model::{Fact, Path, Record, pointer};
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
    let store = Store::clone(&sim.world[machine]);
    match purge_around(&store, &pointer(&path), || sim.observe(machine)) {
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
            // Two purges can be raised to one version, and then it takes the removals of both.
            let is_a_removal = |&other: &usize| {
                let record = &self.truth.records[other];
                record.version == version && self.truth.purged.contains(&(record.path.clone(), version))
            };
            let mut removals = (0..self.truth.records.len()).filter(is_a_removal).peekable();
            removals.peek().is_some()
                && removals.all(|other| verified.contains(&other) && self.truth.is_in_its_first_log(other))
        })
    }

    /// Whether a record is in an entry whose owner, near or far, has been purged.
    pub(super) fn has_purged_owner(&self, record: &Record) -> bool {
        let is_purged = |owner: &Path| self.truth.purged.iter().any(|(path, _)| owner.starts_with(path));
        let containers = self.truth.records.iter().filter(|other| record.path.starts_with(&other.path));
        let mut owners = containers.filter_map(|container| match &container.fact {
            Fact::Entry(owner) => owner.as_ref(),
            _ => None,
        });
        owners.any(|owner| {
            let mut containers = self.truth.records.iter().filter(|other| other.path == *owner);
            is_purged(owner) || containers.next().is_some_and(|container| self.has_purged_owner(container))
        })
    }

    /// If a purge is held up, this retires the ids that no machine uses any more, and says whether there were any.
    pub(super) fn retire_what_delays_purges(&mut self) -> bool {
        let status = self.world[A].status().expect("status");
        if status.purges.iter().all(|purge| purge.waiting_for.is_empty()) {
            return false;
        }
        let in_use = BTreeSet::from_iter(self.world.machines.iter().map(|it| it.current_id().to_string()));
        let mut unused = BTreeSet::from_iter(status.purges.into_iter().flat_map(|purge| purge.delayed_by));
        // An id that a restored backup knows nothing of looks like a machine that is away.
        unused.extend(
            status.machines.into_iter().filter(|it| !it.retired && !in_use.contains(&it.id)).map(|it| it.id),
        );
        for id in &unused {
            self.say(A, format!("retires {id}"));
            self.world[A].retire(id).expect("retire");
            self.counts.add("a purge delayed by a former id");
        }
        !unused.is_empty()
    }

    /// Once all is delivered and every machine has had its turns, all are done, and no log has anything that is covered.
    pub(super) fn check_purges_finished(&mut self) {
        if self.truth.purged.is_empty() {
            return;
        }
        for (index, machine) in self.world.machines.iter().enumerate() {
            let unfinished = machine.status().expect("status").purges;
            let is_out_of_reach =
                |purge: &leaflog::Purge| purge.waiting_for.is_empty() && self.has_former_ids;
            assert!(unfinished.iter().all(is_out_of_reach), "{}: {unfinished:?}", machine.computer.name);
            // The tombstone of an owned entry may be covered, and still be needed.
            let is_left =
                |record: &Record| record.fact != Fact::Tombstone && self.purges_over(record).next().is_some();
            let left = self.records_in_reach(index).into_iter().find(is_left);
            assert_eq!(left, None, "{} still has a record that is purged", machine.computer.name);
        }
        self.counts.add("purges finished everywhere");
    }
}
