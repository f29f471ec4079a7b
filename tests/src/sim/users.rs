//! People who write and read. They use three keys, so that they keep meeting.

use std::collections::BTreeMap;

use leaflog::internals::verified_positions;
use leaflog::{Batch, Committed, ErrorKind};
use leaflog_format::{MAX_INLINE_BYTES, MachineId, Position};
use serde_json::{Value, json};

use super::Sim;
use super::truth::is_entry_name;
use crate::logs::abridge;
use crate::model::{self, Edit, Fact, Model, Path, Record, pointer};

const KEYS: [&str; 3] = ["x", "y", "z"];

pub fn write(sim: &mut Sim, machine: usize) {
    if sim.typing.is_some() {
        return super::typing::write(sim, machine);
    }
    let mut edits = Vec::new();
    for _ in 0..sim.pick(&[1, 1, 1, 2, 3]) {
        edits.push(sim.edit(machine, &edits));
    }
    commit(sim, machine, edits);
}

/// Puts a value that is too long for a log, alone or beside a small one.
pub fn write_large(sim: &mut Sim, machine: usize) {
    if sim.typing.is_some() {
        return super::typing::write_long(sim, machine);
    }
    let large = sim.large_value();
    let value = if sim.rng.bool() { large } else { json!({"x": large, "y": sim.value(1)}) };
    let path = sim.path(machine);
    sim.counts.add("a large value written");
    commit(sim, machine, vec![(path, Edit::Put(value))]);
}

fn commit(sim: &mut Sim, machine: usize, mut edits: Vec<(Path, Edit)>) {
    let batch = batch(&edits).expect("the edits are well formed");
    for (path, edit) in &mut edits {
        if let Edit::Put(value) | Edit::Patch(value) | Edit::Add(value, _) = edit {
            abridge(value);
        }
        sim.say(machine, describe(path, edit));
    }
    for (path, _) in edits.iter().filter(|(_, edit)| matches!(edit, Edit::Remove | Edit::Put(_))) {
        sim.removed.insert(path.iter().take_while(|key| add_number(key).is_none()).cloned().collect());
    }
    let known = sim.known_to(machine).map(|known| known.into_iter().cloned().collect::<Vec<_>>());
    let read_before = read_of_others(sim, machine);
    let committed = match sim.world[machine].commit(batch) {
        Err(error) if error.kind() == ErrorKind::Refused => None,
        result => match sim.expect(machine, result) {
            None => return,
            committed => committed,
        },
    };
    let version = committed.as_ref().and_then(|done| done.version.as_ref()?.parse().ok());
    match &committed {
        Some(Committed { records, added, .. }) => {
            sim.say(machine, format!("  {records} records at {}: {}", version.unwrap_or(0), added.join(" ")));
            sim.owe(machine, version, *records);
            name_entries(&mut edits, added);
            sim.entries.extend(added.iter().map(|entry| keys(entry)));
        }
        None => sim.say(machine, "  is refused"),
    }
    if sim.faulty {
        return;
    }
    if let Some(why) = committed.as_ref().and_then(|done| done.queued.as_ref()) {
        // It may have met a twin's records, and then it logs the batch under its next id.
        sim.say(machine, format!("  is queued: {why}"));
        return super::upkeep::sync(sim, machine);
    }
    if let (Some(_), Some((path, Edit::Put(value)))) = (&committed, edits.last()) {
        assert_eq!(sim.get(machine, path).as_ref(), Some(value), "a put does not read back");
    }
    // A commit that meets a damaged cache builds a new one, and may thereby read more than was known.
    if let Some(known) = known.filter(|_| read_of_others(sim, machine) == read_before) {
        check_plan(sim, machine, &known, &edits, committed.is_some());
    }
}

/// How far a machine has verified each of the others.
fn read_of_others(sim: &Sim, machine: usize) -> BTreeMap<MachineId, Position> {
    let mut positions = verified_positions(&sim.world[machine]);
    positions.remove(&sim.world[machine].id);
    positions
}

/// A machine that knows exactly `known` must refuse what the model refuses, and else give the model's tree.
fn check_plan(sim: &mut Sim, machine: usize, known: &[Record], edits: &[(Path, Edit)], accepted: bool) {
    let planned = model::plan(&known.iter().collect::<Vec<_>>(), is_entry_name, edits);
    assert_eq!(accepted, planned.is_ok(), "the model and the engine differ on whether to refuse");
    let newest =
        |(path, fact): (Path, Fact)| Record { path, fact, version: u64::MAX, tie: Default::default() };
    let new: Vec<_> = planned.into_iter().flat_map(|(net, _)| net).map(newest).collect();
    let expected = Model::new(known.iter().chain(&new), is_entry_name).tree();
    let Some(tree) = sim.get(machine, &[]) else { return };
    assert_eq!(tree, expected, "a batch has another effect than in the model");
    sim.counts.add("a batch held against the model");
}

/// Reads one path with and without the cache.
pub fn read(sim: &mut Sim, machine: usize) {
    let path = sim.path(machine);
    sim.say(machine, format!("reads {}, with and without its cache", pointer(&path)));
    if let Some(whole) = sim.get(machine, &[]) {
        let expected = whole.pointer(&pointer(&path));
        assert_eq!(sim.get(machine, &path).as_ref(), expected, "a part differs from the whole");
    }
    sim.check_uncached(machine);
}

impl Sim {
    /// Notes that a batch was acknowledged.
    pub(super) fn owe(&mut self, machine: usize, version: Option<u64>, records: usize) {
        // What has queued may have to be carried over to a new id, and then overwritten records are not.
        if self.is_only_copy(machine) && records > 0 {
            self.owed.clear();
        }
        self.owed.extend(version.map(|version| (version, records)));
    }

    /// Mostly one that shows on this machine.
    fn entry(&mut self, machine: usize) -> Option<Path> {
        let shown = self.memories[machine].entries();
        let choices = if shown.is_empty() || self.chance(10) { self.entries.clone() } else { shown };
        self.rng.choice(choices)
    }

    /// A path that is not an entry's.
    pub(super) fn path(&mut self, machine: usize) -> Path {
        let mut path = if self.chance(3) { self.entry(machine).unwrap_or_default() } else { Path::new() };
        (0..self.pick(&[1, 1, 1, 2, 2, 3])).for_each(|_| path.push(self.pick(&KEYS).into()));
        path
    }

    /// Nearly always one that has not been used, so that a value says which write it came from.
    fn value(&mut self, depth: usize) -> Value {
        self.values += 1;
        match self.rng.u8(..200) {
            0..80 if depth < 2 => self.object(depth),
            80..95 => Value::Null,
            95..105 => json!([true]),
            105 => self.large_value(),
            _ => self.values.into(),
        }
    }

    fn large_value(&mut self) -> Value {
        self.values += 1;
        format!("{:-<64}", self.values).repeat(MAX_INLINE_BYTES / 64 + 1).into()
    }

    fn object(&mut self, depth: usize) -> Value {
        let field = |key: &&str| self.rng.bool().then(|| (key.to_string(), self.value(depth + 1)));
        Value::Object(KEYS.iter().filter_map(field).collect())
    }

    /// Until it is committed, the entry of a batch's `n`th add is called `@n`.
    fn edit(&mut self, machine: usize, earlier: &[(Path, Edit)]) -> (Path, Edit) {
        let added: Vec<_> = earlier.iter().filter(|(_, edit)| matches!(edit, Edit::Add(..))).collect();
        let fresh = self.rng.choice(&added).map(|(path, _)| path.clone());
        let entry = fresh.clone().filter(|_| self.rng.bool()).or_else(|| self.entry(machine));
        let path = match fresh.filter(|_| self.chance(3)) {
            Some(entry) => [entry, vec![self.pick(&KEYS).into()]].concat(),
            None => self.path(machine),
        };
        match (self.rng.u8(..100), entry) {
            (0..16, Some(entry)) => (entry, Edit::Remove),
            (16..22, Some(entry)) => (entry, Edit::Patch(self.object(0))),
            (22..25, Some(entry)) => (entry, Edit::Put(self.object(0))),
            (25..33, Some(entry)) => (path, Edit::Link(entry)),
            (0..55, owner) => {
                let under = if self.chance(3) { path } else { vec!["list".into()] };
                let edit = Edit::Add(self.object(1), owner.filter(|_| self.chance(3)));
                ([under, vec![format!("@{}", added.len())]].concat(), edit)
            }
            (55..65, _) => (path, Edit::Remove),
            (65, _) => (vec!["list".into()], Edit::Remove),
            (66, _) => (Path::new(), self.pick(&[Edit::Remove, Edit::Put(json!({"x": [true]}))])),
            (67..77, _) => (path, Edit::Patch(self.value(0))),
            _ => (path, Edit::Put(self.value(0))),
        }
    }
}

pub(super) fn keys(pointer: &str) -> Path {
    pointer.split('/').skip(1).map(String::from).collect()
}

fn add_number(key: &str) -> Option<usize> {
    key.strip_prefix('@').filter(|number| number.len() == 1)?.parse().ok()
}

/// A path as a batch spells it.
fn target(path: &[String]) -> String {
    match path.iter().enumerate().rev().find_map(|(at, key)| Some((at, add_number(key)?))) {
        Some((at, number)) => [&[format!("${number}")], &path[at + 1..]].concat().join("/"),
        None => pointer(path),
    }
}

fn batch(edits: &[(Path, Edit)]) -> leaflog::Result<Batch> {
    let mut batch = Batch::new();
    batch.allow_root();
    for (path, edit) in edits {
        let under = || target(&path[..path.len() - 1]);
        match edit {
            Edit::Put(value) => batch.put(&target(path), value),
            Edit::Patch(value) => batch.patch(&target(path), value),
            Edit::Remove => batch.remove(&target(path)),
            Edit::Link(entry) => batch.link(&target(path), &target(entry)),
            Edit::Add(fields, None) => batch.add(&under(), fields),
            Edit::Add(fields, Some(owner)) => batch.add_owned(&under(), fields, &target(owner)),
        }?;
    }
    Ok(batch)
}

fn name_entries(edits: &mut [(Path, Edit)], added: &[String]) {
    for (path, edit) in edits {
        let other = match edit {
            Edit::Link(entry) | Edit::Add(_, Some(entry)) => &mut entry[..],
            _ => &mut [],
        };
        for key in path.iter_mut().chain(other) {
            if let Some(name) = add_number(key).and_then(|number| keys(&added[number]).pop()) {
                *key = name;
            }
        }
    }
}

fn describe(path: &[String], edit: &Edit) -> String {
    let path = pointer(path);
    match edit {
        Edit::Put(value) => format!("put {path} {value}"),
        Edit::Patch(value) => format!("patch {path} {value}"),
        Edit::Remove => format!("rm {path}"),
        Edit::Link(entry) => format!("link {path} {}", pointer(entry)),
        Edit::Add(fields, None) => format!("add {path} {fields}"),
        Edit::Add(fields, Some(owner)) => format!("add {path} {fields} --owner {}", pointer(owner)),
    }
}
