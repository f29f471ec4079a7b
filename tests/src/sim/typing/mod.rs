//! People who type into texts and add to counters, and now and then remove or replace one.
//!
//! Every character that is typed is one that nobody has typed before, and every increment is another power of two. So a value
//! says which writes are in it, and how often. The model in [`checks`] goes by those alone, and knows nothing of Yjs.

mod checks;

use std::collections::{BTreeMap, BTreeSet};

use leaflog::internals::{Clock, id_at, purge_around};
use leaflog::{Batch, ErrorKind, Store};
use leaflog_format::{MachineId, Time};
use serde_json::json;

use super::users::keys;
use super::{Sim, upkeep};

/// A long edit has so many of this character, which takes several records.
const FILLER: char = '.';
const FILLER_LENGTH: usize = 70_000;
/// Increments have the bits below this one. What a counter is set to, or made from, has only those from it up.
const SETTING_BIT: u32 = 62;

/// What people have done.
#[derive(Default)]
pub struct Typing {
    writes: Vec<Write>,
    endings: Vec<Ending>,
    /// Every character that has been typed, or put in a plain string, by its path.
    typed: BTreeMap<String, BTreeSet<char>>,
    entries: Vec<String>,
    /// The path and the version of each loser that a resolution may have settled.
    resolved: Vec<(String, u64)>,
    purged: Vec<String>,
    letters: u32,
    increments: u32,
    settings: i128,
}

/// An edit, an increment or a setting.
#[derive(Clone, Debug, Default)]
struct Write {
    path: String,
    machine: MachineId,
    wall: Time,
    /// Its version and the id of its text or counter, if it was acknowledged.
    acknowledged: Option<(u64, u64)>,
    inserted: BTreeSet<char>,
    deleted: BTreeSet<char>,
    /// The characters that the text had before it.
    found: BTreeSet<char>,
    increment: i128,
    /// The value that it set, and the count that it replaced.
    setting: Option<(i128, i128)>,
}

/// A write that may have removed or replaced what is at and beneath its path.
struct Ending {
    path: String,
    machine: MachineId,
    wall: Time,
    /// How many edits, increments and settings came before it.
    writes_before: usize,
    /// For each last byte of an id, the latest time among the writes that it may have read.
    may_have_read: BTreeMap<u8, Time>,
}

fn letters(string: &str) -> BTreeSet<char> {
    string.chars().filter(|letter| !letter.is_ascii()).collect()
}

pub fn write(sim: &mut Sim, machine: usize) {
    let path = sim.place();
    let is_counter = path.ends_with('n') != sim.chance(25);
    match sim.rng.u8(..100) {
        0..7 => end(sim, machine, path),
        7..11 => add(sim, machine),
        _ if is_counter => count(sim, machine, path),
        _ => edit(sim, machine, path, ""),
    }
}

pub fn write_long(sim: &mut Sim, machine: usize) {
    sim.counts.add("an edit of several records");
    edit(sim, machine, "/t".into(), &FILLER.to_string().repeat(FILLER_LENGTH));
}

/// Deletes some characters and types others, in one of the ways that there are.
fn edit(sim: &mut Sim, machine: usize, path: String, filler: &str) {
    let id = sim.id_at(machine, &path);
    let read = sim.world[machine].get::<String>(&path);
    // The commit may read this machine's own logs first. A string without a base would then replace a text that was never seen.
    let needs_base = read.as_ref().is_err_and(|error| error.kind() == ErrorKind::Pending);
    let old = read.ok().flatten().unwrap_or_default();
    let mut new: Vec<char> = old.chars().collect();
    let mut batch = Batch::new();
    // Where filler is both kept and typed, a difference may take the characters between for moved ones.
    let is_by_splices = sim.rng.bool() || !filler.is_empty() && !old.is_empty();
    for _ in 0..sim.pick(&[1, 1, 2]) {
        let at = if new.len() > 100 { sim.pick(&[0, new.len()]) } else { sim.rng.usize(..=new.len()) };
        let delete = sim.pick(&[0, 0, 0, 1, 2, FILLER_LENGTH]).min(new.len() - at);
        let typed: String =
            (0..sim.pick(&[0, 1, 1, 2, 3])).map(|_| sim.new_letter()).chain(filler.chars()).collect();
        if is_by_splices {
            batch.splice(&path, at, delete, &typed).expect("a splice");
        }
        new.splice(at..at + delete, typed.chars());
        sim.typing().typed.entry(path.clone()).or_default().extend(letters(&typed));
    }
    let new = String::from_iter(new);
    // A put of a string edits only what is a text already.
    match sim.rng.u8(..3) {
        _ if is_by_splices => {}
        0 if id.is_some() && !old.is_empty() => _ = batch.put(&path, &new).expect("a put"),
        choice if choice == 1 || needs_base => _ = batch.put_text(&path, &new, Some(&old)).expect("a put"),
        _ => _ = batch.put_text(&path, &new, None).expect("a put"),
    }
    let (found, left) = (letters(&old), letters(&new));
    let write = Write { inserted: &left - &found, deleted: &found - &left, found, ..Write::default() };
    sim.say(machine, format!("edits {path}: +{:?} -{:?}", write.inserted, write.deleted));
    let holds_another_value =
        old.is_empty() && sim.get(machine, &keys(&path)).is_some_and(|value| !value.is_string());
    if !is_by_splices && holds_another_value {
        sim.note_ending(machine, &path);
    }
    if sim.commit_write(machine, &path, batch, write) && id.is_some() && sim.is_steady(machine) {
        assert_eq!(
            sim.world[machine].get::<String>(&path).expect("get"),
            Some(new),
            "an edit does not read back"
        );
    }
}

/// Adds to a counter, or sets it.
fn count(sim: &mut Sim, machine: usize, path: String) {
    let old = sim.world[machine].get::<i128>(&path).ok().flatten();
    let id = sim.id_at(machine, &path);
    let is_setting = id.is_some() && old.is_some() && sim.chance(5);
    let typing = sim.typing();
    let (mut batch, mut write) = (Batch::new(), Write::default());
    let expected = if is_setting {
        typing.settings += 1 << SETTING_BIT;
        write.setting = Some((typing.settings, old.unwrap_or(0)));
        batch.put(&path, &typing.settings).expect("a put");
        typing.settings
    } else if typing.increments < SETTING_BIT {
        write.increment = 1 << typing.increments;
        typing.increments += 1;
        batch.increment(&path, write.increment as i64).expect("an increment");
        old.unwrap_or(0) + write.increment
    } else {
        return;
    };
    sim.say(machine, format!("takes {path} from {:#x} to {expected:#x}", old.unwrap_or(0)));
    // A new head may bring to light the parts that have come before another machine's head with that id.
    if sim.commit_write(machine, &path, batch, write) && id.is_some() && sim.is_steady(machine) {
        assert_eq!(sim.world[machine].get(&path).expect("get"), Some(expected), "a count does not read back");
    }
}

/// Removes a path or its parent, or puts a plain value there.
fn end(sim: &mut Sim, machine: usize, mut path: String) {
    let mut batch = Batch::new();
    match sim.rng.u8(..6) {
        0 => _ = batch.put(&path, &[true]).expect("a put"),
        1 | 2 if path.ends_with('t') => {
            let string = String::from_iter([sim.new_letter(), sim.new_letter()]);
            sim.typing().typed.entry(path.clone()).or_default().extend(letters(&string));
            batch.remove(&path).and_then(|batch| batch.put(&path, &string)).expect("a put");
        }
        1 | 2 => {
            sim.typing().settings += 1 << SETTING_BIT;
            let number = sim.typing().settings;
            batch.remove(&path).and_then(|batch| batch.put(&path, &number)).expect("a put");
        }
        choice => {
            path.truncate(path.rfind('/').filter(|&at| at > 0 && choice == 3).unwrap_or(path.len()));
            batch.remove(&path).expect("a removal");
        }
    }
    sim.say(machine, format!("ends {path}: {batch:?}"));
    sim.note_ending(machine, &path);
    sim.commit_unless_refused(machine, batch);
}

fn add(sim: &mut Sim, machine: usize) {
    let mut batch = Batch::new();
    batch.add("/notes", &json!({})).expect("an add");
    let added = sim.commit_unless_refused(machine, batch).map(|done| done.added).unwrap_or_default();
    sim.say(machine, format!("adds {added:?}"));
    sim.typing().entries.extend(added);
}

pub fn resolve(sim: &mut Sim, machine: usize) {
    let listed = sim.world[machine].conflicts("/");
    let Some(listed) = sim.looked_back(machine, listed) else { return };
    let Some(path) = sim.rng.choice(&listed).map(|conflict| conflict.path.clone()) else { return };
    sim.say(machine, format!("resolves {path}"));
    for conflict in listed.iter().filter(|conflict| conflict.path.starts_with(&path)) {
        let version = conflict.loser.version.parse().expect("a version");
        sim.typing().resolved.push((conflict.path.clone(), version));
    }
    let resolved = sim.world[machine].resolve(&path);
    if !sim.is_steady(machine) {
        return upkeep::sync(sim, machine);
    }
    resolved.expect("resolve");
    let left = sim.world[machine].conflicts(&path);
    let left = sim.looked_back(machine, left).unwrap_or_default();
    assert!(left.is_empty(), "{left:?} outlives its resolution");
    sim.counts.add("a conflict resolved");
}

pub fn purge(sim: &mut Sim, machine: usize) {
    let mut path = sim.place();
    path.truncate(path.rfind('/').filter(|&at| at > 0 && sim.chance(3)).unwrap_or(path.len()));
    sim.catch_up(machine);
    sim.observe(machine);
    sim.say(machine, format!("purges {path}"));
    sim.note_ending(machine, &path);
    sim.typing().purged.push(path.clone());
    let store = Store::clone(&sim.world[machine]);
    match purge_around(&store, &path, || sim.observe(machine)) {
        Ok(_) => sim.counts.add("a purge"),
        Err(error) if error.kind() == ErrorKind::Refused => {
            sim.say(machine, format!("  is refused: {error}"))
        }
        Err(error) if error.to_string().contains("new id") => drop(sim.expect::<()>(machine, Err(error))),
        Err(error) => drop(sim.looked_back::<()>(machine, Err(error))),
    }
    if sim.has_twin(machine) {
        upkeep::sync(sim, machine);
    }
}

impl Sim {
    fn typing(&mut self) -> &mut Typing {
        self.typing.as_mut().expect("people type in this seed")
    }

    /// A path that mostly holds a text if it ends in `t`, and a counter if it ends in `n`.
    fn place(&mut self) -> String {
        let entries = self.typing().entries.clone();
        let entry = self.rng.choice(entries).unwrap_or_default();
        format!("{}/{}", self.pick(&["", "", "/doc", &entry]), self.pick(&["t", "t", "n"]))
    }

    /// Every other one takes two units in UTF-16.
    fn new_letter(&mut self) -> char {
        self.typing().letters += 1;
        let number = self.typing().letters;
        char::from_u32([0x4E00, 0x2_0000][number as usize % 2] + number).expect("a character")
    }

    fn id_at(&self, machine: usize, path: &str) -> Option<u64> {
        id_at(&self.world[machine], path).expect("read an id")
    }

    /// Whether a commit leaves the machine's tree as it was, apart from the write itself.
    fn is_steady(&self, machine: usize) -> bool {
        let store = &self.world[machine];
        !self.faulty
            && !self.has_twin(machine)
            && !self.memories[machine].has_bad_cache
            && store.is_complete()
    }

    fn note_ending(&mut self, machine: usize, path: &str) {
        let mut may_have_read = BTreeMap::<u8, Time>::new();
        for number in self.delivered_to(machine) {
            let latest = may_have_read.entry(self.truth.records[number].version as u8).or_default();
            *latest = self.truth.writes[number].wall.max(*latest);
        }
        let (id, wall) = (self.world[machine].current_id(), self.world[machine].computer.clock.now());
        let writes_before = self.typing().writes.len();
        let ending = Ending { path: path.into(), machine: id, wall, writes_before, may_have_read };
        self.typing().endings.push(ending);
    }

    fn commit_unless_refused(&mut self, machine: usize, batch: Batch) -> Option<leaflog::Committed> {
        let committed = match self.world[machine].commit(batch) {
            Err(error) if error.kind() == ErrorKind::Refused => {
                self.say(machine, format!("  is refused: {error}"));
                return None;
            }
            result => self.expect(machine, result)?,
        };
        self.say(machine, format!("  {committed:?}"));
        Some(committed)
    }

    /// Says whether it was acknowledged.
    fn commit_write(&mut self, machine: usize, path: &str, batch: Batch, mut write: Write) -> bool {
        write.path = path.into();
        write.wall = self.world[machine].computer.clock.now();
        let committed = self.commit_unless_refused(machine, batch);
        let version = committed.as_ref().and_then(|done| done.version.as_ref()?.parse().ok());
        write.acknowledged = version.and_then(|version| Some((version, self.id_at(machine, path)?)));
        write.machine = self.world[machine].current_id();
        self.typing().writes.push(write);
        if committed.as_ref().is_some_and(|done| done.queued.is_some()) && !self.faulty {
            upkeep::sync(self, machine);
            return false;
        }
        committed.is_some()
    }
}
