//! People who look back and restore, and the checks of what they are told.
//!
//! The model knows every record and when it was written, so it can give any past state. A machine that is not
//! complete cannot be held to one exact answer. It is held between two bounds instead: it shows nothing that nobody
//! had written by then, and it lacks nothing that it has verified and that nothing could have replaced by then.

use std::collections::{BTreeMap, BTreeSet};

use leaflog::internals::{Clock, verified_positions};
use leaflog::{ErrorKind, Renamed, RestoreOptions, Restored, Revision};
use leaflog_format::{Time, Version};
use serde_json::{Value, json};

use super::Sim;
use super::checks::{each_fact, may_be_hidden, says};
use super::truth::{Truth, is_entry_name};
use super::users::keys;
use crate::logs::{abridge, abridged};
use crate::model::{Fact, Model, Path, Record, pointer};
use crate::world::tree;

/// A moment that a user names.
#[derive(Clone, Copy)]
enum Moment {
    Time(Time),
    Version(Version),
}

impl Moment {
    fn time(self) -> Time {
        match self {
            Moment::Time(time) => time,
            Moment::Version(version) => version.time(),
        }
    }
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Moment::Time(time) => time.fmt(f),
            Moment::Version(version) => version.fmt(f),
        }
    }
}

/// Brings back an earlier state of one path, after a dry run.
pub fn restore(sim: &mut Sim, machine: usize) {
    sim.catch_up(machine);
    sim.observe(machine);
    let Some(moment) = sim.moment() else { return };
    let mut path = sim.path(machine);
    path.truncate(sim.pick(&[0, 1, 1, 1, 2, 2, 9]));
    if sim.chance(5) {
        path = sim.rng.choice(sim.entries.clone()).unwrap_or(path);
    }
    sim.say(machine, format!("restores {} to {moment}", pointer(&path)));
    let then = sim.check_past(machine, moment);
    let before = sim.get(machine, &[]);
    let is_unnoticed_twin = sim.is_only_copy(machine);
    let mut options = RestoreOptions::default();
    options.dry_run = true;
    let planned = sim.world[machine].restore_with(&pointer(&path), &moment.to_string(), &options);
    let restored =
        sim.world[machine].restore_with(&pointer(&path), &moment.to_string(), &RestoreOptions::default());
    sim.removed.insert(path.clone());
    let after = sim.get(machine, &[]);
    let has_steady_cache = !sim.memories[machine].has_bad_cache && !sim.has_twin(machine);
    let restored = match restored {
        Ok(restored) => restored,
        Err(error) => {
            sim.say(machine, format!("  is refused: {error}"));
            let expected = [ErrorKind::Refused, ErrorKind::NotFound, ErrorKind::Pending, ErrorKind::Damaged];
            assert!(expected.contains(&error.kind()), "a restore failed: {error:?}");
            assert!(!has_steady_cache || before == after, "a restore that failed has changed the tree");
            return sim.counts.add("a restore refused");
        }
    };
    sim.say(machine, format!("  {restored:?}"));
    if is_unnoticed_twin {
        sim.restored_by_twins.extend(restored.wrote.iter().cloned());
    }
    sim.entries.extend(restored.renamed.iter().map(|entry| keys(&entry.to)));
    sim.owe(machine, restored.version.as_ref().and_then(|version| version.parse().ok()), 1);
    if sim.has_twin(machine) {
        // It may have met its twin's records, and then it logs the batch under its next id.
        return super::upkeep::sync(sim, machine);
    }
    if let (true, Some(then), Some(before), Some(after)) = (has_steady_cache, then, before, after) {
        let planned = planned.expect("a dry run fails where the restore succeeds");
        assert_eq!(under_old_names(&restored), (planned.wrote, planned.removed), "a dry run misleads");
        check_restored(&path, &restored, [&then, &before, &after]);
        sim.counts.add("a restore held against the model");
    }
}

/// A path with each entry's key changed as `renamed` says.
fn renaming(path: &str, renamed: &BTreeMap<String, String>) -> String {
    pointer(&keys(path).iter().map(|key| renamed.get(key).unwrap_or(key).clone()).collect::<Path>())
}

fn last_key(path: &str) -> String {
    keys(path).pop().expect("an entry is not the root")
}

fn under_old_names(restored: &Restored) -> (Vec<String>, Vec<String>) {
    let old_keys =
        restored.renamed.iter().map(|Renamed { from, to, .. }| (last_key(to), last_key(from))).collect();
    (restored.wrote.iter().map(|path| renaming(path, &old_keys)).collect(), restored.removed.clone())
}

fn value_at<'a>(tree: &'a Value, path: &str) -> Option<&'a Value> {
    tree.pointer(path.trim_end_matches('/'))
}

/// The path holds what it held then, and the report accounts for every leaf that has changed beneath it.
fn check_restored(path: &Path, restored: &Restored, [then, before, after]: [&Value; 3]) {
    let new_keys =
        restored.renamed.iter().map(|Renamed { from, to, .. }| (last_key(from), last_key(to))).collect();
    let expected = value_at(then, &pointer(path)).and_then(|value| with_new_names(value, &new_keys, after));
    let is_dead_link = expected.is_none() && value_at(then, &pointer(path)).is_some();
    if !is_dead_link {
        let found = value_at(after, &renaming(&pointer(path), &new_keys));
        assert_eq!(found, expected.as_ref(), "a restore gives another state than there was");
    }
    let is_reported = |leaf: &Path, among: &[String]| {
        among
            .iter()
            .any(|above| above == "/" || leaf.starts_with(&keys(above)) || keys(above).starts_with(leaf))
    };
    each_fact(before, &mut Path::new(), &mut |leaf, value| {
        // A link or an entry may also go with an entry that the report names.
        let may_follow = value.get("$link").is_some() || leaf.iter().any(|key| is_entry_name(key));
        if value_at(after, &pointer(leaf)) != Some(value) && !may_follow {
            let is_named = is_reported(leaf, &restored.wrote) || is_reported(leaf, &restored.removed);
            assert!(is_named, "a restore has changed {} in silence", pointer(leaf));
        }
    });
}

/// `value` with its entries renamed, and without the links whose entries are not in `tree`.
fn with_new_names(value: &Value, new_keys: &BTreeMap<String, String>, tree: &Value) -> Option<Value> {
    if let Some(target) = value.get("$link").and_then(Value::as_str) {
        let target = renaming(target, new_keys);
        return Some(json!({"$link": target})).filter(|_| may_exist(tree, &target));
    }
    let Some(fields) = value.as_object().filter(|fields| !fields.contains_key("$file")) else {
        return Some(value.clone());
    };
    let field = |(key, field): (&String, &Value)| {
        Some((new_keys.get(key).unwrap_or(key).clone(), with_new_names(field, new_keys, tree)?))
    };
    Some(Value::Object(fields.iter().filter_map(field).collect()))
}

/// Whether an entry is in the tree or, if it is hidden beneath a value, a link in the tree points at it.
fn may_exist(tree: &Value, entry: &str) -> bool {
    let mut is_linked = false;
    each_fact(tree, &mut Path::new(), &mut |_, value| is_linked |= *value == json!({"$link": entry}));
    is_linked || tree.pointer(entry).is_some()
}

impl Truth {
    /// The numbers of the records that a line of history may tell of.
    pub(super) fn told_by(&self, revision: &Revision) -> Vec<usize> {
        let version: u64 = revision.version.parse().expect("a write has a version");
        let path = if revision.path == "/" { Path::new() } else { keys(&revision.path) };
        let value = revision.value.as_ref().map(|text| abridged(text.get()));
        let is_its_deed = |record: &Record| match (&record.fact, &*revision.op, &value) {
            (Fact::Clear | Fact::Tombstone, "rm", None) | (Fact::Entry(_), "add", _) => true,
            (Fact::Object, "put", Some(value)) => *value == json!({}),
            (Fact::Value(_) | Fact::Link(_), "put", Some(value)) => says(record, value),
            // Content outside the logs is not kept for ever.
            (_, "put", None) => record.names_content(),
            _ => false,
        };
        let is_meant =
            |record: &Record| record.version == version && record.path == path && is_its_deed(record);
        (0..self.records.len()).filter(|&number| is_meant(&self.records[number])).collect()
    }
}

impl Sim {
    /// The time or the version of some write, and mostly of a recent one.
    fn moment(&mut self) -> Option<Moment> {
        let count = self.truth.records.len();
        let among = self.pick(&[3, 10, count]).min(count);
        let at = self.rng.choice(count - among..count)?;
        Some(match self.rng.bool() {
            true => Moment::Time(self.truth.writes[at].wall),
            false => Moment::Version(Version(self.truth.records[at].version)),
        })
    }

    /// The answer to a look back. It may fail only where the folder is not as the machine has read it.
    #[track_caller]
    pub(super) fn looked_back<T>(&mut self, machine: usize, answer: leaflog::Result<T>) -> Option<T> {
        let error = match answer {
            Ok(answer) => return Some(answer),
            Err(error) => error,
        };
        let has_every_file = self.tool.due(machine, "").is_empty() && self.placeholders.is_empty();
        let is_sound = has_every_file
            && self.world[machine].is_complete()
            && !self.has_former_ids
            && !self.has_yet_to_hear_of_heir(machine);
        assert!(
            matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged) && !is_sound,
            "a look back failed: {error:?}"
        );
        self.counts.add("a look back that is pending");
        None
    }

    /// The numbers of the records that a machine has verified. Among twins, a position does not say which those are.
    pub(super) fn verified_by(&self, machine: usize) -> BTreeSet<usize> {
        let memory = &self.memories[machine];
        if !self.shared_ids.is_empty() || memory.has_foreign_cache {
            return BTreeSet::new();
        }
        self.truth.numbers_covered_by(&verified_positions(&self.world[machine])).collect()
    }

    /// Holds the history, and one past state, against the model.
    pub(super) fn check_looking_back(&mut self, machine: usize, present: &Value) {
        self.check_history(machine, present);
        if let Some(moment) = self.moment() {
            self.check_past(machine, moment);
        }
    }

    fn check_history(&mut self, machine: usize, present: &Value) {
        let history = self.world[machine].history("/");
        self.observe(machine);
        let Some(history) = self.looked_back(machine, history) else { return };
        let mut told = BTreeSet::new();
        for revision in &history {
            let meant = self.truth.told_by(revision);
            assert!(!meant.is_empty(), "history tells of a write that nobody made: {revision:?}");
            told.extend(meant);
        }
        if self.memories[machine].has_bad_cache {
            return;
        }
        let verified = self.verified_by(machine);
        if let Some(&number) = told.iter().find(|&&number| self.is_known_as_purged(number, &verified)) {
            panic!("history tells of a write that is purged: {:?}", self.truth.records[number]);
        }
        each_fact(present, &mut Path::new(), &mut |path, value| {
            let is_its_write = |&number: &usize| {
                self.truth.records[number].path == *path && says(&self.truth.records[number], value)
            };
            // Compaction may have moved a purge and its removal apart, so that only the purge has arrived.
            let awaits_its_removal = || {
                let mut purged = (0..self.truth.records.len()).filter(|&number| self.is_purged(number));
                purged.any(|number| is_its_write(&number))
            };
            assert!(
                told.iter().any(is_its_write) || awaits_its_removal(),
                "history lacks the present value of {}",
                pointer(path)
            );
        });
        // A record that has been replaced may be left only as a copy, in a log that has not arrived.
        let positions = verified_positions(&self.world[machine]);
        let is_here =
            |number: &&usize| self.truth.is_kept_within(**number, &positions) && !self.is_purged(**number);
        for number in verified.difference(&told).filter(is_here) {
            let record = &self.truth.records[*number];
            // The clear that lets a value replace an object is told as that value.
            let is_told_as = |&other: &usize| {
                (self.truth.records[other].version, &self.truth.records[other].path)
                    == (record.version, &record.path)
            };
            assert!(record.fact == Fact::Clear && told.iter().any(is_told_as), "history lacks {record:?}");
        }
        self.counts.add("history held against the model");
    }

    /// The tree at `moment`, unless the machine says that it cannot give it.
    fn check_past(&mut self, machine: usize, moment: Moment) -> Option<Value> {
        let past = self.world[machine].snapshot_at(&moment.to_string()).and_then(|snapshot| tree(&snapshot));
        self.observe(machine);
        let mut past = match past {
            Err(error) if error.kind() == ErrorKind::Refused => {
                assert!(self.has_compacted, "the past is refused, though nobody has compacted: {error}");
                return None;
            }
            // The snapshot is of a cache that has since been rebuilt.
            Err(error) if error.kind() == ErrorKind::Cache && self.memories[machine].has_bad_cache => {
                return None;
            }
            past => self.looked_back(machine, past)?,
        };
        abridge(&mut past);
        let truth = &self.truth;
        let is_by_then = |&number: &usize| match moment {
            Moment::Time(time) => {
                // A write whose version was raised to just past that time came after a write of that time.
                let wall = truth.writes[number].wall;
                let raised = Version(truth.records[number].version).time().0;
                wall == time || wall < time && !(time.0 + 1..time.0 + 1000).contains(&raised)
            }
            Moment::Version(version) => truth.records[number].version <= version.0,
        };
        let by_then: Vec<usize> = (0..truth.records.len()).filter(is_by_then).collect();
        each_fact(&past, &mut Path::new(), &mut |path, value| {
            let wrote_it =
                |&number: &usize| truth.records[number].path == *path && says(&truth.records[number], value);
            assert!(
                by_then.iter().any(wrote_it),
                "nobody had written {value} at {} by {moment}",
                pointer(path)
            );
        });
        if self.memories[machine].has_bad_cache {
            return Some(past);
        }

        let verified = self.verified_by(machine);
        // What a purge covers is no part of the past. A machine that has not heard of it may have that or not.
        let (purged, by_then): (Vec<usize>, Vec<usize>) =
            by_then.into_iter().partition(|&number| self.is_purged(number));
        if !purged.iter().all(|&number| self.is_known_as_purged(number, &verified)) {
            return Some(past);
        }
        if !purged.is_empty() {
            self.counts.add("a past state without what is purged");
        }
        let records = |numbers: &mut dyn Iterator<Item = &usize>| {
            Model::new(numbers.map(|&number| &truth.records[number]), is_entry_name)
        };
        let everything = records(&mut by_then.iter());
        let known = records(&mut by_then.iter().filter(|number| verified.contains(number)));
        // Where a horizon lies in the future, what has been dropped may be missing without a word.
        let clock = self.world[machine].computer.clock.now();
        // A horizon is a time, so it cannot part two machines' versions of one microsecond either.
        let is_ahead = |version: u64| match moment {
            Moment::Version(asked) if Version(version).time() == asked.time() => version > asked.0,
            _ => Version(version).time() > clock.max(moment.time()),
        };
        let has_future =
            self.has_had_a_wrong_date || truth.records.iter().any(|record| is_ahead(record.version));
        let may_lack_dropped = self.has_compacted && has_future;
        let is_dropped = |number: &usize| !truth.is_kept(*number) || truth.records[*number].names_content();
        if may_lack_dropped && by_then.iter().any(is_dropped) {
            return None;
        }
        let (known_tree, whole_tree) = (known.tree(), everything.tree());
        let is_exact =
            self.known_to(machine).is_some() && by_then.iter().all(|number| verified.contains(number));
        each_fact(&known_tree, &mut Path::new(), &mut |path, value| {
            let record = known.live(path).expect("what shows is live");
            let stands =
                everything.live(path) == Some(record) && whole_tree.pointer(&pointer(path)).is_some();
            if stands && !may_be_hidden(&truth.records, path) {
                let found = past.pointer(&pointer(path));
                let is_there = found.is_some_and(|found| says(record, found));
                assert!(is_there, "the past at {moment} has {found:?} at {}, and not {value}", pointer(path));
            }
        });
        if is_exact {
            assert_eq!(past, known_tree, "the past at {moment} differs from the model");
        }
        self.counts.add(if is_exact {
            "a past state that equals the model"
        } else {
            "a past state held within bounds"
        });
        Some(past)
    }
}
