//! A sync tool that remembers every version of every file, and delivers whichever it is told to.

use std::collections::BTreeMap;

use crate::memfs::Bytes;
use crate::world::{Delivery, Files, Machine, World, difference};

/// The tool's memory. Machines are numbered as in their [`World`].
#[derive(Clone, Default)]
pub struct Tool {
    /// Oldest first, with `None` for a deletion.
    versions: BTreeMap<String, Vec<Option<Bytes>>>,
    /// What it last saw in, or put into, each machine's folder.
    pub held: BTreeMap<usize, Files>,
    /// Whether a version that is replaced by one that was not made from it stays, under a conflict name.
    pub keeps_conflicts: bool,
}

impl Tool {
    /// Takes what has changed in a machine's folder as the newest versions, and returns it.
    pub fn scan(&mut self, index: usize, machine: &Machine) -> Vec<Delivery> {
        let now = machine.files_in("machines");
        let before = self.held.remove(&index).unwrap_or_default();
        let mut changes = difference(&before, &now);
        // An object that has come back and is stored again has the same bytes. A tool sees its new time.
        let own_objects = format!("{}/objects/", machine.dir());
        let is_rewritten = |(name, bytes): &(&String, &Bytes)| {
            name.starts_with(&own_objects)
                && before.get(*name).is_some_and(|old| old == *bytes && !Bytes::ptr_eq(old, bytes))
        };
        changes
            .extend(now.iter().filter(is_rewritten).map(|(name, bytes)| (name.clone(), Some(bytes.clone()))));
        for (name, bytes) in &changes {
            let newest = self.newest(name).cloned();
            // Where one machine deletes a file that another has changed, sync tools keep the change.
            let is_of_forgotten =
                machine.forgotten.iter().any(|id| name.starts_with(&format!("machines/{id}/")));
            let deletes_old_version =
                is_of_forgotten && bytes.is_none() && newest.as_ref() != before.get(name);
            if newest == *bytes || deletes_old_version {
                continue;
            }
            if self.keeps_conflicts && newest.is_some() && newest.as_ref() != before.get(name) {
                self.versions.insert(conflict_name(name, self.versions.len()), vec![newest]);
            }
            self.versions.entry(name.clone()).or_default().push(bytes.clone());
        }
        self.held.insert(index, now);
        changes
    }

    /// Each file that there has ever been beneath `dir`, with its versions.
    pub fn history<'a>(&'a self, dir: &'a str) -> impl Iterator<Item = (&'a String, &'a [Option<Bytes>])> {
        let files = self.versions.range(dir.to_string()..).take_while(move |(name, _)| name.starts_with(dir));
        files.map(|(name, versions)| (name, &versions[..]))
    }

    /// Starts one more machine from an image of another's disk, which nothing tells from the original.
    pub fn add_twin(&mut self, world: &mut World, original: usize) {
        let mut twin = world[original].fork(7);
        twin.start().expect("open");
        self.held.insert(world.machines.len(), self.held[&original].clone());
        world.machines.push(twin);
    }

    /// The newest version of a file, unless that is its deletion.
    pub fn newest(&self, name: &str) -> Option<&Bytes> {
        self.versions.get(name)?.last()?.as_ref()
    }

    /// The newest versions beneath `dir` that a machine lacks.
    pub fn due(&self, index: usize, dir: &str) -> Vec<Delivery> {
        let held = |name| self.held.get(&index).and_then(|files| files.get(name));
        let newest = self.history(dir).map(|(name, versions)| (name, &versions[versions.len() - 1]));
        let lacked = newest.filter(|(name, bytes)| held(*name) != bytes.as_ref());
        lacked.map(|(name, bytes)| (name.clone(), bytes.clone())).collect()
    }

    /// Changes a machine's folder. Whatever the bytes are, they do not become a version.
    pub fn put(&mut self, index: usize, machine: &Machine, delivery: &Delivery) {
        machine.receive(delivery);
        let held = self.held.entry(index).or_default();
        match delivery.clone() {
            (name, Some(bytes)) => held.insert(name, bytes),
            (name, None) => held.remove(&name),
        };
    }

    /// Gives a machine the newest version of everything beneath `dir`, and says whether it lacked any.
    pub fn update(&mut self, index: usize, machine: &Machine, dir: &str) -> bool {
        let due = self.due(index, dir);
        due.iter().for_each(|delivery| self.put(index, machine, delivery));
        !due.is_empty()
    }

    /// As [`World::settle`], but any machine may have changed any file.
    pub fn settle(&mut self, world: &World) {
        let machines = || world.machines.iter().enumerate();
        machines().for_each(|(index, machine)| drop(self.scan(index, machine)));
        for _ in 0..20 {
            let mut changed = false;
            for (index, machine) in machines() {
                changed |= self.update(index, machine, "");
                machine.sync().expect("sync");
                changed |= !self.scan(index, machine).is_empty();
            }
            if !changed {
                return;
            }
        }
        panic!("the machines never stop writing to the folder");
    }
}

/// What Syncthing calls the losing version of a file.
pub fn conflict_name(name: &str, number: usize) -> String {
    let (stem, extension) = name.split_at(name.rfind('.').unwrap_or(name.len()));
    format!("{stem}.sync-conflict-20260915-{number:06}-ABCDEFG{extension}")
}
