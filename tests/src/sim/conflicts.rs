//! People who resolve conflicts, and the checks of which are listed.
//!
//! The engine infers from records who had read what. The simulator knows it, since it carried the files. From that
//! it finds the losers that must be listed, because nobody can have settled them, and refutes those that must not be.

use std::collections::{BTreeMap, BTreeSet};

use leaflog::internals::verified_positions;
use leaflog::{Conflict, ErrorKind};
use leaflog_format::encryption::PageSize;
use leaflog_format::{MachineId, Time};
use serde_json::Value;

use super::Sim;
use super::truth::{Write, is_entry_name};
use super::users::keys;
use crate::logs::log_of;
use crate::model::{Fact, Model, Path, Record, pointer};
use crate::world::Machine;

/// A loser's path and version.
type Loser = (String, String);
type Losers = BTreeSet<Loser>;

/// The losers that a machine lists.
pub struct Listed {
    pub all: Losers,
    /// Those that do not merely look like losers because of what compaction has dropped.
    sure: Losers,
}

/// Who had read what. Records go by their numbers in the truth.
#[derive(Default)]
pub struct Causes {
    /// For each record, what its writer had read.
    writers: Vec<Reading>,
    /// For each machine, the records that have ever been in its folder.
    delivered: BTreeMap<usize, BTreeSet<usize>>,
    /// Records that a machine wrote or compacted past: it had read a later write of their writer, but not them.
    passed_over: BTreeSet<usize>,
    /// The most that any machine may have read when it had compacted. A write that comes afterwards from a clock that has
    /// gone back seems to be among that.
    compacted_past: Reading,
    /// For each compaction of a machine that was not complete, the records that had been in its folder.
    at_incomplete_compactions: Vec<BTreeSet<usize>>,
    /// What the machine that takes this step had verified before it. The step may write first, and read later.
    verified_before: BTreeSet<usize>,
    /// Each path that has been resolved, with how many records there were by then.
    resolved: Vec<(Path, usize)>,
}

impl Causes {
    /// Is told that a new computer has taken the place of this machine.
    pub fn forget_deliveries(&mut self, machine: usize) {
        self.delivered.remove(&machine);
        self.verified_before.clear();
    }
}

#[derive(Clone, Default)]
struct Reading {
    /// The records that it had surely read.
    verified: BTreeSet<usize>,
    /// For each last byte of an id, the latest time among the records that it may have read.
    at_most: BTreeMap<u8, Time>,
}

/// Settles one of the conflicts that a machine lists, with or without a merged value.
pub fn resolve(sim: &mut Sim, machine: usize) {
    let listed = sim.world[machine].conflicts("/");
    let Some(conflict) = sim.looked_back(machine, listed).and_then(|listed| sim.rng.choice(listed)) else {
        return;
    };
    sim.values += 1;
    let merged = sim.rng.bool().then_some(sim.values);
    sim.say(machine, format!("resolves {} with {merged:?}", conflict.path));
    let path = keys(&conflict.path);
    let before = sim.get(machine, &[]);
    let verified_before = sim.verified_by(machine);
    let store = &sim.world[machine];
    let resolved = merged
        .map_or_else(|| store.resolve(&conflict.path), |value| store.resolve_with(&conflict.path, &value));
    sim.causes.resolved.push((path.clone(), sim.truth.records.len()));
    sim.removed.insert(path.clone());
    if sim.has_twin(machine) || sim.memories[machine].has_bad_cache {
        return super::upkeep::sync(sim, machine);
    }
    let resolved = match resolved {
        // A value cannot be written into a deleted entry, or beneath another value.
        Err(error) if error.kind() == ErrorKind::Refused && merged.is_some() => {
            return sim.say(machine, "  is refused");
        }
        resolved => resolved.expect("resolve"),
    };
    // A commit that seals a day reads this machine's own files, which a cache that was lost may not have had yet.
    let has_read_more = sim.verified_by(machine) != verified_before;
    assert!(resolved.settled.contains(&conflict.path), "{resolved:?}");
    let left = sim.world[machine].conflicts(&conflict.path);
    if let Some(mut left) = sim.looked_back(machine, left) {
        // The folder may hold a write that no pass has read yet. The merged value is then in conflict with that one, and
        // with those that it has uncovered.
        let verified = sim.verified_by(machine);
        let was_in_sight =
            |&number: &usize| verified.contains(&number) && !sim.may_be_uncovered(machine, number, &verified);
        left.retain(|conflict| {
            merged.is_none() || sim.truth.told_by(&conflict.loser).iter().any(was_in_sight)
        });
        assert!(left.is_empty(), "{left:?} outlives the resolution of {conflict:?}");
    }
    match merged {
        Some(value) => assert_eq!(sim.get(machine, &path), Some(value.into())),
        None if has_read_more => {}
        None => assert_eq!(sim.get(machine, &[]), before, "accepting a winner has changed the tree"),
    }
    sim.counts.add("a conflict resolved");
}

/// Whether `other` could replace, remove or hide `write`, or settle its conflict.
fn bears_on(other: &Record, write: &Record) -> bool {
    let is_removal = matches!(other.fact, Fact::Clear | Fact::Tombstone);
    // Any removal may be that of an owner.
    let may_cascade = is_removal && write.path.iter().any(|key| is_entry_name(key));
    let is_above = write.path.starts_with(&other.path) && !matches!(other.fact, Fact::Entry(_));
    other != write && (may_cascade || is_above)
}

impl Sim {
    /// Notes which records are in a machine's folder now.
    pub(super) fn note_delivered(&mut self, machine: usize) {
        let mut logs = BTreeMap::new();
        for (name, bytes) in self.tool.held.get(&machine).into_iter().flatten() {
            if let Some(log) = log_of(name).filter(|_| name.ends_with(".log")) {
                // A later revision may hold any of the first one's records.
                let len = if self.world.is_encrypted {
                    PageSize::of(name).plain_len(bytes.len() as u64)
                } else {
                    bytes.len() as u64
                };
                let records = if log.revision == 1 { (len / 64) as u32 } else { u32::MAX };
                let most = logs.entry((log.machine, log.day, log.number)).or_insert(0);
                *most = records.max(*most);
            }
        }
        let here = self
            .truth
            .numbers_where(|log, number| logs.get(&(log.machine, log.day, log.number)) > Some(&number));
        self.causes.delivered.entry(machine).or_default().extend(here);
    }

    /// The records that have ever been in a machine's folder.
    pub(super) fn delivered_to(&mut self, machine: usize) -> BTreeSet<usize> {
        self.note_delivered(machine);
        self.causes.delivered[&machine].clone()
    }

    pub(super) fn note_compaction(&mut self, machine: usize) {
        if self.world[machine].is_running() && !self.world[machine].is_complete() {
            self.note_delivered(machine);
            self.causes.at_incomplete_compactions.push(self.causes.delivered[&machine].clone());
        }
    }

    pub(super) fn note_start_of_step(&mut self, machine: usize) {
        self.causes.verified_before = self.verified_by(machine);
    }

    /// Notes what a machine that has just written to its folder had read.
    pub(super) fn note_causes(&mut self, machine: usize) {
        self.note_delivered(machine);
        let mut reading = Reading::default();
        if self.world[machine].is_running() {
            reading.verified.extend(self.truth.numbers_covered_by(&verified_positions(&self.world[machine])));
        }
        for &number in &self.causes.delivered[&machine] {
            let write = &self.truth.writes[number];
            // A machine's own writes count only where another machine's id ends in the same byte.
            if write.machine != self.world[machine].id {
                let latest = reading.at_most.entry(write.machine.last_byte()).or_default();
                *latest = write.wall.max(*latest);
            }
        }
        let passed = (0..self.truth.records.len()).filter(|number| !reading.verified.contains(number));
        let passed: Vec<_> = passed.filter(|&number| self.may_have_read(&reading, number)).collect();
        self.causes.passed_over.extend(passed);
        let new = self.causes.writers.len()..self.truth.records.len();
        let misdated: Vec<_> =
            new.filter(|&number| self.may_have_read(&self.causes.compacted_past, number)).collect();
        self.causes.passed_over.extend(misdated);
        if self.truth.compacted.contains(&self.world[machine].id) {
            for (&writer, &time) in &reading.at_most {
                let latest = self.causes.compacted_past.at_most.entry(writer).or_default();
                *latest = time.max(*latest);
            }
        }
        reading.verified.retain(|number| self.causes.verified_before.contains(number));
        self.causes.writers.resize(self.truth.records.len(), reading);
    }

    fn may_have_read(&self, reading: &Reading, number: usize) -> bool {
        let write = &self.truth.writes[number];
        reading.at_most.get(&write.machine.last_byte()) >= Some(&write.wall)
    }

    pub(super) fn check_conflicts(&mut self, machine: usize, present: &Value) {
        let listed = self.world[machine].conflicts("/");
        self.observe(machine);
        let Some(listed) = self.looked_back(machine, listed) else { return };
        let mut places = BTreeSet::<(&str, MachineId)>::new();
        let mut losers = BTreeSet::new();
        for conflict in &listed {
            let Some(number) = self.truth.told_by(&conflict.loser).pop() else {
                // Only the kept copy is left of a write that a twin's file has replaced.
                assert!(self.has_former_ids, "nobody wrote the loser of {conflict:?}");
                continue;
            };
            let is_first = places.insert((&conflict.path, self.truth.writes[number].machine));
            assert!(is_first || self.has_former_ids, "one machine has two losers at {}", conflict.path);
            losers.insert(number);
        }
        if self.has_former_ids || self.memories[machine].has_bad_cache {
            return;
        }
        let verified = self.verified_by(machine);
        if let Some(&number) = losers.iter().find(|&&number| self.is_known_as_purged(number, &verified)) {
            panic!("a write that is purged is listed as a conflict: {}", self.account_of(number));
        }
        let known = Model::new(verified.iter().map(|&number| &self.truth.records[number]), is_entry_name);
        // The record that keeps a dropped loser may be among the files that are still on their way.
        let is_complete = self.world[machine].is_complete()
            && self.tool.due(machine, "").is_empty()
            && self.has_read_every_log(machine);
        // A record is dropped once others stand in for it. Until those have arrived, a machine cannot know what it did.
        let kept = verified.iter().filter(|&&number| self.truth.is_kept(number));
        let still_logged = Model::new(kept.map(|&number| &self.truth.records[number]), is_entry_name);
        for &number in
            verified.difference(&losers).filter(|&&number| is_complete || self.is_surely_in_its_log(number))
        {
            let record = &self.truth.records[number];
            let is_lost = known.has_put_out_of_sight(record)
                && (is_complete || still_logged.has_put_out_of_sight(record))
                && present
                    .pointer(&pointer(&record.path))
                    .is_none_or(|shown| !super::checks::says(record, shown));
            let is_its_object = |&loser: &usize| {
                let object = &self.truth.records[loser];
                object.fact == Fact::Object && record.path.starts_with(&object.path)
            };
            let is_only_hidden = known.live(&record.path) == Some(record);
            let is_excused = losers.iter().any(is_its_object)
                || self.has_early_opponent(number, &verified)
                || is_only_hidden && self.may_be_uncovered(machine, number, &verified)
                || !is_complete && self.may_be_kept_by_its_opponent(number);
            let is_lost = is_lost && !is_excused;
            assert!(
                !(is_lost && self.cannot_be_settled(number)),
                "a write has lost in silence on {}: {}",
                super::letter(machine),
                self.account_of(number)
            );
        }
        if self.known_to(machine).is_some() {
            for &number in &losers {
                // What shows that it was overwritten knowingly may have been dropped, or not be announced yet.
                let record = &self.truth.records[number];
                let is_unread =
                    |(at, other): (usize, &Record)| bears_on(other, record) && !verified.contains(&at);
                let lacks_evidence = self.has_lost_its_answer(number)
                    || self.has_early_opponent(number, &verified)
                    || self.may_be_kept_on_a_guess(number)
                    || self.truth.records.iter().enumerate().any(is_unread);
                assert!(
                    lacks_evidence || self.has_unaware_opponent(number),
                    "an overwrite is called a conflict: {}",
                    self.account_of(number)
                );
            }
        }
        if losers.iter().any(|&number| !self.truth.is_kept(number)) {
            self.counts.add("a loser that has outlived its log");
        }
        self.counts.add(if listed.is_empty() {
            "no conflicts, held against the model"
        } else {
            "conflicts held against the model"
        });
    }

    /// Whether a `verified` record bears on a write, and has overtaken an earlier record of its own machine. That one may
    /// say what the machine had read.
    fn has_early_opponent(&self, number: usize, verified: &BTreeSet<usize>) -> bool {
        verified.iter().any(|&other| {
            let is_unread = |earlier: usize| {
                self.truth.writes[earlier].machine == self.truth.writes[other].machine
                    && !verified.contains(&earlier)
            };
            bears_on(&self.truth.records[other], &self.truth.records[number]) && (0..other).any(is_unread)
        })
    }

    /// Whether an incomplete machine compacted while it had a write and an opponent of it. It may have lacked the record of what
    /// the opponent's machine had read, and so kept the write as a loser. That stays listed once that machine has dropped the record.
    fn may_be_kept_on_a_guess(&self, number: usize) -> bool {
        let is_compacted_opponent = |&other: &usize| {
            let opponent = self.truth.writes[other].machine;
            bears_on(&self.truth.records[other], &self.truth.records[number])
                && opponent != self.truth.writes[number].machine
                && self.truth.compacted.contains(&opponent)
        };
        let had_both = |records: &BTreeSet<usize>| {
            records.contains(&number) && records.iter().any(is_compacted_opponent)
        };
        self.causes.at_incomplete_compactions.iter().any(had_both)
    }

    /// Whether a machine's folder holds a record above a write that its cache has yet to take. Conflicts are read from the
    /// folder, where that record may have replaced the value that hides the write.
    fn may_be_uncovered(&self, machine: usize, number: usize, verified: &BTreeSet<usize>) -> bool {
        let path = &self.truth.records[number].path;
        let unread = self.causes.delivered[&machine].difference(verified);
        let mut paths = unread.map(|&other| &self.truth.records[other].path);
        paths.any(|other| other.len() < path.len() && path.starts_with(other))
    }

    /// Whether the machine of an opponent has compacted since it received a write. It has then kept that write as a loser, and
    /// may have dropped the record which says that it had not read it before.
    fn may_be_kept_by_its_opponent(&self, number: usize) -> bool {
        let is_compacted_opponent = |(other, write): (&Record, &Write)| {
            bears_on(other, &self.truth.records[number])
                && write.machine != self.truth.writes[number].machine
                && self.truth.compacted.contains(&write.machine)
        };
        self.may_have_read(&self.causes.compacted_past, number)
            && self.truth.records.iter().zip(&self.truth.writes).any(is_compacted_opponent)
    }

    /// Whether no compaction can have dropped a record, or marked it as collected, as it does to free the content of a
    /// file or a large value.
    fn is_surely_in_its_log(&self, number: usize) -> bool {
        let names_content = matches!(&self.truth.records[number].fact, Fact::Value(value)
            if value.get("$file").is_some() || value.as_str().is_some_and(|text| text.starts_with("large ")));
        self.truth.is_kept(number) && !(names_content && self.has_compacted)
    }

    /// Whether a machine has verified all that the others have written. It calls itself complete until its next pass,
    /// whatever has been delivered since the last one.
    fn has_read_every_log(&self, machine: usize) -> bool {
        let verified = verified_positions(&self.world[machine]);
        let has_read_dead = |(id, written)| verified.get(id).is_some_and(|position| position.covers(written));
        self.departures.dead.iter().all(has_read_dead)
            && self.world.machines.iter().filter(|other| other.is_running()).all(|other| {
                verified
                    .get(&other.id)
                    .is_some_and(|position| position.covers(&verified_positions(other)[&other.id]))
            })
    }

    /// A record, and all that bear on it, for the message of a failure.
    fn account_of(&self, number: usize) -> String {
        let line = |at: usize| {
            let (Record { path, fact, version, .. }, write) =
                (&self.truth.records[at], &self.truth.writes[at]);
            let fate = if self.truth.is_kept(at) { "kept" } else { "dropped" };
            let knew =
                if self.causes.writers[at].verified.contains(&number) { ", having read it" } else { "" };
            format!(
                "{} {fact:?} at {version}, by {} at {}{knew}, {fate}",
                pointer(path),
                write.machine,
                write.wall
            )
        };
        let others = (0..self.truth.records.len())
            .filter(|&at| bears_on(&self.truth.records[at], &self.truth.records[number]));
        [number].into_iter().chain(others).map(line).collect::<Vec<_>>().join("\n    ")
    }

    /// Whether a leaf is its machine's last word on its path, and no other machine that touched the path had read it.
    fn cannot_be_settled(&self, number: usize) -> bool {
        let (record, write) = (&self.truth.records[number], &self.truth.writes[number]);
        let is_resolved = |(path, count): &(Path, usize)| record.path.starts_with(path) && number < *count;
        if !matches!(record.fact, Fact::Value(_) | Fact::Link(_))
            || self.is_purged(number)
            || self.has_purged_owner(record)
            || self.causes.passed_over.contains(&number)
            || self.causes.resolved.iter().any(is_resolved)
        {
            return false;
        }
        // Once a tombstone is gone, it may have been that of any machine which has compacted. So it is once the
        // container is gone that named the deleted entry as an owner.
        let has_lost_its_owner = !self.lost_owners(record).is_empty();
        let is_lost_tombstone = |(at, other): (usize, &Record)| {
            let remover = self.truth.writes[at].machine;
            // A compaction that only marks a large value as collected rewrites an index, and no log.
            let has_compacted = |id| self.truth.compacted.contains(&id) || self.has_rewritten_a_day(id);
            let others_have_compacted = || {
                let ids = self
                    .world
                    .machines
                    .iter()
                    .map(|other| other.id)
                    .chain(self.departures.dead.keys().copied());
                ids.filter(|&id| id != remover).any(has_compacted)
            };
            other.fact == Fact::Tombstone
                && bears_on(other, record)
                && (!self.truth.is_kept(at) || has_lost_its_owner)
                && others_have_compacted()
        };
        if self.truth.records.iter().enumerate().any(is_lost_tombstone) {
            return false;
        }
        let mut others = self.truth.records.iter().enumerate().filter(|(_, other)| bears_on(other, record));
        others.all(|(at, other)| {
            let is_its_equal = other.path == record.path && other.fact == record.fact;
            let is_unaware = match self.truth.writes[at].machine == write.machine {
                true => {
                    self.truth.is_written_before(at, number)
                        && (other.version < record.version
                            || other.fact == Fact::Object && other.version == record.version)
                }
                false => {
                    !self.may_have_read(&self.causes.writers[at], number)
                        && !self.is_misdated_as_knowing(at, number)
                        && !self.may_pass_for_own(at, number)
                }
            };
            is_unaware && !is_its_equal
        })
    }

    /// Whether the `opponent` of a write is by a dead machine whose id ends in the same byte. An heir's copy has only that byte to
    /// tell its first writer by, as history.md warns.
    fn may_pass_for_own(&self, opponent: usize, write: usize) -> bool {
        let [opponent, writer] = [opponent, write].map(|number| self.truth.writes[number].machine);
        opponent.last_byte() == writer.last_byte() && self.departures.dead.contains_key(&opponent)
    }

    /// Whether the writer of the `removal` later read the write `removed`, and then wrote with its clock set back to before
    /// the removal. What it then said that it had read is taken to hold for the removal too, as history.md warns.
    fn is_misdated_as_knowing(&self, removal: usize, removed: usize) -> bool {
        let removing = &self.truth.writes[removal];
        let is_misdated = |later: usize| {
            let write = &self.truth.writes[later];
            write.machine == removing.machine
                && write.wall < removing.wall
                && self.may_have_read(&self.causes.writers[later], removed)
        };
        matches!(self.truth.records[removal].fact, Fact::Clear | Fact::Tombstone)
            && (removal..self.truth.records.len()).any(is_misdated)
    }

    /// The owners, near or far, of the entries that a write lies in and whose containers have been dropped.
    fn lost_owners(&self, record: &Record) -> Vec<&Path> {
        let owners_of = |inside: &Path| -> Vec<(usize, &Path)> {
            let containers =
                self.truth.records.iter().enumerate().filter(|(_, other)| inside.starts_with(&other.path));
            let with_owner = containers.filter_map(|(at, other)| match &other.fact {
                Fact::Entry(Some(owner)) => Some((at, owner)),
                _ => None,
            });
            with_owner.collect()
        };
        let mut waiting = owners_of(&record.path);
        waiting.retain(|&(container, _)| !self.truth.is_kept(container));
        let mut owners = Vec::new();
        while let Some((_, owner)) = waiting.pop() {
            if !owners.contains(&owner) {
                owners.push(owner);
                waiting.extend(owners_of(owner));
            }
        }
        owners
    }

    /// Whether some record that bears on a write came from a machine that may not have read it.
    fn has_unaware_opponent(&self, number: usize) -> bool {
        let record = &self.truth.records[number];
        self.truth.records.iter().enumerate().any(|(at, other)| {
            let may_beat_it = other.version >= record.version || other.path != record.path;
            let is_opponent = bears_on(other, record)
                && may_beat_it
                && (other.fact != Fact::Object || other.path == record.path);
            is_opponent && (at < number || !self.causes.writers[at].verified.contains(&number))
        })
    }

    /// Each loser's path and version. It leaves out two kinds that are no conflict, but may be listed once the record
    /// that shows it has been dropped: a value that another machine wrote there too, and one that was cleared
    /// knowingly inside an entry that has since been deleted.
    fn losers(&self, machine: &Machine) -> Losers {
        let (all, model) = (&self.truth.records, self.truth.model());
        let has_an_equal = |&number: &usize| {
            all.iter().any(|other| {
                other.path == all[number].path && other.fact == all[number].fact && *other != all[number]
            })
        };
        let listed = machine.conflicts("/").expect("conflicts").into_iter();
        let is_cleared_in_dead_entry = |&number: &usize| {
            let clears_knowingly = |(at, other): (usize, &Record)| {
                let is_own = self.truth.writes[at].machine == self.truth.writes[number].machine;
                other.fact == Fact::Clear
                    && all[number].path.starts_with(&other.path)
                    && other.version > all[number].version
                    && (is_own || self.may_have_read(&self.causes.writers[at], number))
            };
            let is_dead = |entry: &Record| {
                matches!(entry.fact, Fact::Entry(_))
                    && all[number].path.starts_with(&entry.path)
                    && model.is_dead(&entry.path)
            };
            all.iter().enumerate().any(clears_knowingly) && all.iter().any(is_dead)
        };
        let is_doubtful = |number: &usize| has_an_equal(number) || is_cleared_in_dead_entry(number);
        let listed = listed.filter(|conflict| !self.truth.told_by(&conflict.loser).iter().any(is_doubtful));
        listed.map(|Conflict { path, loser, .. }| (path, loser.version)).collect()
    }

    /// What a new machine lists once everything is delivered, which every other machine must list too.
    pub(super) fn agreed_losers(&self) -> Listed {
        let all = self.losers(&self.world.machines[0].newcomer());
        let sure = all.iter().filter(|loser| self.is_sure(loser)).cloned().collect();
        let agreed = Listed { all, sure };
        for machine in self.world.machines.iter().filter(|_| !self.has_former_ids) {
            let what = format!("{} lists other conflicts than a new machine", machine.computer.name);
            self.assert_agrees(&self.losers(machine), &agreed, &what);
        }
        agreed
    }

    /// Fails unless `listed` has every sure loser that is `expected`, and no further one that is sure.
    pub(super) fn assert_agrees(&self, listed: &Losers, expected: &Listed, what: &str) {
        let account =
            |loser| self.number_of(loser).map_or(format!("{loser:?}"), |number| self.account_of(number));
        if let Some(loser) = expected.sure.difference(listed).next() {
            panic!("{what}: it lacks {}", account(loser));
        }
        if let Some(loser) = listed.difference(&expected.all).find(|loser| self.is_sure(loser)) {
            panic!("{what}: it adds {}", account(loser));
        }
    }

    fn is_sure(&self, loser: &Loser) -> bool {
        !self.number_of(loser).is_some_and(|number| {
            let record = &self.truth.records[number];
            // No list makes such an entry gone, so a machine that never had its container takes it for pending.
            let has_lost_its_entry = self.lies_in_dropped_entry_of_the_dead(record);
            self.has_lost_its_answer(number) || self.has_purged_owner(record) || has_lost_its_entry
        })
    }

    /// Whether a write lies in an entry that a dead machine made, and whose container is in no log any more.
    fn lies_in_dropped_entry_of_the_dead(&self, record: &Record) -> bool {
        self.truth.records.iter().enumerate().any(|(at, container)| {
            matches!(container.fact, Fact::Entry(_))
                && record.path.starts_with(&container.path)
                && self.departures.dead.contains_key(&self.truth.writes[at].machine)
                && !self.truth.is_kept(at)
        })
    }

    fn number_of(&self, loser: &Loser) -> Option<usize> {
        self.truth
            .records
            .iter()
            .position(|record| (pointer(&record.path), record.version.to_string()) == *loser)
    }

    /// Whether a machine that had read a write replaced or removed it, with a record that has since been dropped, or
    /// whose tie to the write has. Such a write was no conflict, but can look like one to a machine that never saw that.
    fn has_lost_its_answer(&self, number: usize) -> bool {
        let record = &self.truth.records[number];
        self.truth.records.iter().enumerate().any(|(at, other)| {
            let is_opponent =
                bears_on(other, record) && (other.fact != Fact::Object || other.path == record.path);
            let is_own = self.truth.writes[at].machine == self.truth.writes[number].machine;
            // Only if its version is the lower does the compaction's horizon fail to speak for it.
            let has_lost_its_tie = other.fact == Fact::Tombstone
                && other.version < record.version
                && self.lost_owners(record).iter().any(|owner| owner.starts_with(&other.path));
            is_opponent
                && at > number
                && (!self.truth.is_kept(at) || has_lost_its_tie)
                && (is_own || self.may_have_read(&self.causes.writers[at], number))
        })
    }
}
