//! The invariants: those that hold after every step, and those that hold once everything is delivered.

use std::collections::{BTreeMap, BTreeSet};

use leaflog::ErrorKind;
use leaflog::internals::{has_whole_tree, verified_positions};
use leaflog_format::{MachineId, Period, names};
use serde_json::{Value, json};

use super::truth::is_entry_name;
use super::watch::Watcher;
use super::{Formats, Sim, files, upkeep};
use crate::logs::{abridge, bundles, log_of, records};
use crate::memfs::Bytes;
use crate::model::{Fact, Model, Path, Record, pointer};
use crate::world::{A, Delivery, Machine, tree};

/// What a machine has shown since its cache was last lost.
#[derive(Default)]
pub struct Memory {
    /// Each leaf and entry that shows, with the lowest version that it can have.
    pub shown: BTreeMap<Path, u64>,
    /// The lowest version that each path may show from now on.
    pub floors: BTreeMap<Path, u64>,
    /// A damaged cache is dropped when the damage is met, which may be at any time.
    pub has_bad_cache: bool,
    /// A cache that outlives a restore may hold writes that the restored folder does not announce.
    pub has_foreign_cache: bool,
    pub watcher: Watcher,
}

impl Memory {
    pub fn entries(&self) -> Vec<Path> {
        self.shown.keys().filter(|path| path.last().is_some_and(|key| is_entry_name(key))).cloned().collect()
    }

    pub fn forget(&mut self) {
        self.shown.clear();
        self.floors.clear();
    }
}

/// Calls `visit` with each leaf of a tree, and each entry.
pub(super) fn each_fact(value: &Value, path: &mut Path, visit: &mut dyn FnMut(&Path, &Value)) {
    let fields = value.as_object().filter(|fields| !fields.keys().any(|key| key.starts_with('$')));
    if fields.is_none() || path.last().is_some_and(|key| is_entry_name(key)) {
        visit(path, value);
    }
    for (key, child) in fields.into_iter().flatten() {
        path.push(key.clone());
        each_fact(child, path, visit);
        path.pop();
    }
}

pub(super) fn says(record: &Record, value: &Value) -> bool {
    match &record.fact {
        Fact::Value(written) => written == value,
        Fact::Link(target) => json!({"$link": pointer(target)}) == *value,
        Fact::Entry(_) => true,
        Fact::Object | Fact::Tombstone | Fact::Clear => false,
    }
}

/// Whether anyone ever wrote a leaf above the path.
pub(super) fn may_be_hidden(all: &[Record], path: &Path) -> bool {
    let is_leaf = |record: &Record| matches!(record.fact, Fact::Value(_) | Fact::Link(_));
    all.iter().any(|above| above.path.len() < path.len() && path.starts_with(&above.path) && is_leaf(above))
}

impl Sim {
    /// What a machine's cache has at a path. Absent must mean that its tree is complete, and pending that it is not.
    pub(super) fn get(&mut self, machine: usize, path: &[String]) -> Option<Value> {
        let read = self.world[machine].get::<Value>(&pointer(path));
        let complete = has_whole_tree(&self.world[machine]);
        match read {
            Ok(Some(mut value)) => {
                abridge(&mut value);
                return Some(value);
            }
            Ok(None) => assert!(complete, "an incomplete machine calls a path absent"),
            // The bytes of a large value are read from the folder, which may have lost them again.
            Err(error) if matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged) => {
                assert!(!complete || error.to_string().contains("/objects/"), "{error}");
                self.counts.add("a pending read");
            }
            Err(error) => panic!("a read failed: {error:?}"),
        }
        None
    }

    /// The records that decide a machine's tree, if it calls that complete. A position does not say which of
    /// two twins it is in.
    pub(super) fn known_to(&self, machine: usize) -> Option<Vec<&Record>> {
        let store = &self.world[machine];
        let is_exact = self.shared_ids.is_empty() && !self.memories[machine].has_foreign_cache;
        (has_whole_tree(store) && self.owed.is_empty() && is_exact)
            .then(|| self.truth.covered_by(&verified_positions(store)))
    }

    pub(super) fn check(&mut self, machine: usize) {
        if self.typing.is_some() {
            return self.check_typing(machine);
        }
        for (version, count) in self.owed.drain(..) {
            let logged = self.truth.records.iter().filter(|record| record.version == version).count();
            assert!(
                logged >= count,
                "{logged} of the {count} acknowledged records at {version} are in a log"
            );
        }
        let Some(tree) = self.get(machine, &[]) else { return };
        // The read may have met a damaged cache, and the rebuild may have published files again.
        self.observe(machine);
        match self.known_to(machine) {
            Some(known) => {
                assert_eq!(
                    tree,
                    Model::new(known, is_entry_name).tree(),
                    "a complete machine differs from the model"
                );
                self.counts.add("a complete machine held against the model");
            }
            None => assert_eq!(self.get(machine, &["never written".into()]), None),
        }
        self.check_forwards(machine, &tree);
        self.check_entries_whole(&tree);
        // Now and then the watcher falls some steps behind.
        if !self.chance(3) {
            self.check_watcher(machine, tree.clone());
        }
        self.check_looking_back(machine, &tree);
        self.check_conflicts(machine, &tree);
    }

    pub(super) fn check_watcher(&mut self, machine: usize, tree: Value) {
        let Some(changes) = self.memories[machine].watcher.follow(&self.world[machine]) else { return };
        // The watcher may be the first to meet damage in the cache, and the new cache may hold less.
        let tree = if self.memories[machine].has_bad_cache { self.get(machine, &[]) } else { Some(tree) };
        tree.inspect(|tree| self.memories[machine].watcher.assert_shows(tree));
        if changes > 0 {
            self.counts.add("a watcher's changes held against get");
        }
    }

    /// Each leaf and entry of a tree, with the lowest and highest versions at which it was written.
    fn sources(&self, tree: &Value) -> BTreeMap<Path, (u64, u64)> {
        let mut sources = BTreeMap::new();
        each_fact(tree, &mut Path::new(), &mut |path, value| {
            let written =
                self.truth.records.iter().filter(|record| record.path == *path && says(record, value));
            let versions = written.map(|record| record.version);
            let range = versions.clone().min().zip(versions.max());
            sources.insert(
                path.clone(),
                range.unwrap_or_else(|| panic!("nobody wrote {value} at {}", pointer(path))),
            );
        });
        sources
    }

    /// Nothing gives way to something older, goes without a cause, or returns after its deletion.
    fn check_forwards(&mut self, machine: usize, tree: &Value) {
        let sources = self.sources(tree);
        // An entry that one twin's rewritten index lacks is away until the other has given it a new name.
        let has_orphans = self.shared_ids.iter().any(|&twin| self.has_rewritten_a_day(twin));
        let (memory, all) = (&mut self.memories[machine], &self.truth.records);
        if memory.has_bad_cache {
            memory.forget();
        }
        for (path, &version) in memory.shown.iter().filter(|(path, _)| !sources.contains_key(*path)) {
            if may_be_hidden(all, path) {
                continue;
            }
            let model = self.truth.model();
            // A twin may have put an object in a leaf's place at the very same version.
            let is_same = |record: &Record| record.version == version && record.fact != Fact::Object;
            let stands = model.live(path).is_some_and(is_same) && model.read(path).is_some();
            let is_link = |record: &Record| matches!(record.fact, Fact::Link(_));
            if stands
                && has_orphans
                && (path.iter().any(|key| is_entry_name(key)) || model.live(path).is_some_and(is_link))
            {
                continue;
            }
            assert!(!stands, "{} has vanished", pointer(path));
            memory.floors.insert(path.clone(), version + 1);
        }
        memory.shown.clear();
        for (path, (lowest, highest)) in sources {
            let floor = memory.floors.entry(path.clone()).or_default();
            assert!(highest >= *floor, "{} has gone back to version {highest}", pointer(&path));
            *floor = lowest.max(*floor);
            memory.shown.insert(path, lowest);
        }
    }

    /// An entry shows with each field that it was added with and still has, wherever compaction has moved them.
    fn check_entries_whole(&self, tree: &Value) {
        if self.has_former_ids || !self.shared_ids.is_empty() {
            return;
        }
        let (sources, all, model) = (self.sources(tree), &self.truth.records, self.truth.model());
        for (entry, field) in self.truth.first_fields() {
            if !sources.contains_key(entry) || sources.contains_key(&field.path) {
                continue;
            }
            let stands = model.live(&field.path) == Some(field) && model.read(&field.path).is_some();
            assert!(
                !stands || may_be_hidden(all, &field.path),
                "an entry shows without {}",
                pointer(&field.path)
            );
        }
    }

    pub(super) fn has_rewritten_a_day(&self, machine: MachineId) -> bool {
        let is_later_revision = |name: &str, stored: &Bytes| {
            let Some((_, Period::Day(day), "index")) = names::place_of(name) else { return false };
            let bytes = self.plaintext(name, stored);
            // How the trailer of a day's first index describes it.
            let first = [&machine.0[..], &day.number().to_be_bytes(), &1u32.to_be_bytes()].concat();
            !bytes.windows(first.len()).any(|window| window == first)
        };
        let dir = names::machine_dir(machine);
        self.tool
            .history(&dir)
            .any(|(name, versions)| versions.iter().flatten().any(|bytes| is_later_revision(name, bytes)))
    }

    /// A read without the cache gives only what was written, or says that it is pending.
    pub(super) fn check_uncached(&mut self, machine: usize) {
        match self.world[machine].snapshot_uncached().and_then(|snapshot| tree(&snapshot)) {
            Ok(mut tree) => {
                abridge(&mut tree);
                self.sources(&tree);
                self.check_entries_whole(&tree);
            }
            Err(error) => {
                assert!(matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged), "{error:?}")
            }
        }
    }

    /// Under one name, a log's bytes only grow.
    pub(super) fn check_growth(&mut self, (name, bytes): &Delivery) {
        let has_one_writer = log_of(name).is_some_and(|log| !self.shared_ids.contains(&log.machine));
        let Some(new) = bytes.as_ref().filter(|_| has_one_writer && !self.faulty) else { return };
        let old = self.grown.entry(name.clone()).or_default();
        assert!(new.starts_with(old) || old.starts_with(new), "{name} has changed, and not by growing");
        if new.len() > old.len() {
            *old = new.clone();
        }
    }

    /// Delivers everything, and holds all machines against the model. Sometimes it then has them collect.
    pub(super) fn finish(&mut self) {
        self.step += 1;
        self.fetch_placeholders();
        self.until_quiet(upkeep::sync);
        if self.repair_for_lost_twins() {
            self.until_quiet(upkeep::sync);
        }
        if !self.departures.is_empty() {
            self.check_agreement();
        }
        if self.finish_departures() | self.retire_what_delays_purges() {
            self.until_quiet(upkeep::sync);
        }
        self.check_agreement();
        self.check_tombstones();
        self.check_purges_finished();
        self.count_histories_of_twins();
        let losers = self.agreed_losers();
        if !self.chance(3) {
            return;
        }
        self.has_compacted = true;
        self.until_quiet(|sim, machine| {
            sim.say(machine, "compacts, discarding history");
            sim.world[machine].compact(true).expect("compact");
        });
        self.check_agreement();
        let kept = self.agreed_losers();
        // Nobody compacts the files of a former id.
        if self.has_former_ids {
            return;
        }
        self.assert_agrees(&kept.all, &losers, "compaction has changed the conflicts");
        let (model, mut seen) = (self.truth.model(), BTreeSet::new());
        for record in records(&self.logs_in(&self.tool.held[&A])) {
            let is_needed = match record.fact {
                Fact::Clear => true,
                Fact::Tombstone => self.is_unlisted_tombstone(&record),
                Fact::Entry(_) => !model.is_dead(&record.path),
                _ => model.live(&record.path) == Some(&record),
            };
            assert!(
                // Two heirs each keep a copy.
                is_needed && (seen.insert(record.rank()) || !self.departures.is_empty()),
                "garbage outlives a full collection: {record:?}"
            );
        }
        (0..self.world.machines.len()).for_each(|machine| files::check_collected(self, machine));
        self.counts.add("a full collection");
    }

    /// The engine deletes an entry unasked only as it gives it a new name, or if it is dead already.
    fn check_tombstones(&mut self) {
        let all = &self.truth.records;
        for tombstone in all.iter().filter(|record| record.fact == Fact::Tombstone) {
            if self.removed.iter().any(|above| tombstone.path.starts_with(above)) {
                continue;
            }
            let is_new_name =
                |new: &Record| matches!(new.fact, Fact::Entry(_)) && new.version == tombstone.version;
            if all.iter().any(is_new_name) {
                self.counts.add("an entry given a new name");
                continue;
            }
            let without = Model::new(all.iter().filter(|record| *record != tombstone), is_entry_name);
            assert!(without.is_dead(&tombstone.path), "nobody deleted {}", pointer(&tombstone.path));
        }
    }

    pub(super) fn until_quiet(&mut self, work: super::Action) {
        let machines = 0..self.world.machines.len();
        for _ in 0..20 {
            let mut changed = false;
            for machine in machines.clone() {
                self.say(machine, "gets everything");
                changed |= self.tool.update(machine, &self.world[machine], "");
                work(self, machine);
                self.observe(machine);
                self.check(machine);
            }
            if !changed && machines.clone().all(|machine| self.tool.due(machine, "").is_empty()) {
                return;
            }
        }
        let due = machines.flat_map(|machine| self.tool.due(machine, "")).map(|(name, _)| name);
        panic!("the machines never stop writing to the folder: {:?}", BTreeSet::from_iter(due));
    }

    fn check_agreement(&mut self) {
        let mut agreed = self.world.agreed();
        abridge(&mut agreed);
        assert_eq!(
            agreed,
            self.truth.model().tree(),
            "the machines agree with each other, but not with the model"
        );
        (0..self.world.machines.len()).for_each(|machine| files::check_all_read(self, machine));
        self.check_formats();
    }

    /// All machines end in one format, and none has written a bundle unless that is the second.
    fn check_formats(&mut self) {
        let format = |machine: &Machine| machine.status().expect("status").format;
        let formats: BTreeSet<_> = self.world.machines.iter().map(format).collect();
        assert_eq!(formats.len(), 1, "the machines differ in their formats");
        let bundles = bundles(&self.logs_in(&self.tool.held[&A]));
        assert!(bundles.is_empty() || formats.contains(&2), "a store of format 1 has a bundle");
        assert!(self.formats != Formats::First || formats.contains(&1), "nobody has upgraded the store");
        if bundles.iter().any(|&(_, members)| members == 1) {
            self.counts.add("a bundle compacted to one member");
        }
    }
}
