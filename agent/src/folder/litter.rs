//! The names in the folder that Leaflog did not choose.

use leaflog_format::{MachineId, Period, names};

use super::evicted::is_stub;
use super::{Folder, Role};
use crate::host::TEMPORARY_PREFIX;
use crate::problem::Reason;

/// The object store and the pack logs nest no deeper than this.
const MAX_DEPTH: usize = 4;

#[derive(Default)]
pub(crate) struct Litter {
    /// Those that start as one of Leaflog's names does, which is how every sync tool names a conflict copy.
    pub conflict_copies: Vec<String>,
    pub other: Vec<String>,
    /// The directories that could not be listed, and so may hold more.
    pub unlisted: Vec<String>,
}

impl Litter {
    pub fn find(folder: &Folder) -> Self {
        let mut litter = Self::default();
        for name in litter.list(folder, names::MACHINES) {
            match name.parse() {
                Ok(machine) => litter.look_in_tree(folder, machine, Period::All),
                Err(_) => litter.add(names::MACHINES, &name),
            }
        }
        litter
    }

    /// The litter in one machine's directory.
    pub fn of_machine(folder: &Folder, machine: MachineId) -> Self {
        let mut litter = Self::default();
        litter.look_in_tree(folder, machine, Period::All);
        litter
    }

    fn list(&mut self, folder: &Folder, dir: &str) -> Vec<String> {
        folder.list(dir).unwrap_or_else(|problem| {
            // Otherwise there is no such directory.
            if problem.reason == Reason::Unreadable {
                self.unlisted.push(problem.file);
            }
            Vec::new()
        })
    }

    fn add(&mut self, dir: &str, name: &str) {
        const STEMS: [&str; 6] = ["index", "head", "machine", "merged-", "pack-", "CURRENT"];
        // The status names an evicted file by its own name. Leaflog's temporary files are in use, or are left from a crash
        // and go with the next upkeep. And Syncthing's are files on their way.
        if is_stub(name)
            || name.starts_with(TEMPORARY_PREFIX)
            || name.starts_with(".syncthing.") && name.ends_with(".tmp")
        {
            return;
        }
        let is_copy = name.starts_with(|first: char| first.is_ascii_digit())
            || STEMS.iter().any(|stem| name.starts_with(stem))
            || name.to_lowercase().contains("conflict");
        let list = if is_copy { &mut self.conflict_copies } else { &mut self.other };
        list.push(format!("{dir}/{name}"));
    }

    fn look_in_tree(&mut self, folder: &Folder, machine: MachineId, period: Period) {
        let dir = period.dir(machine);
        for name in self.list(folder, &dir) {
            let path = format!("{dir}/{name}");
            let child = name.parse().ok().and_then(|label| period.child(label));
            if let Some(child) = child.filter(|child| child.dir(machine) == path) {
                self.look_in_tree(folder, machine, child);
                continue;
            }
            match (period, name.as_str()) {
                (Period::All, "objects" | "git") => self.look_in_store(folder, &path, MAX_DEPTH),
                (Period::All, "machine.json" | "head.json") => {}
                (Period::All, "keys") if folder.is_encrypted() => self.look_in_store(folder, &path, 0),
                (Period::All, "member") if folder.is_encrypted() => {}
                _ if Role::of(&path) == Role::Other => self.add(&dir, &name),
                _ => {}
            }
        }
    }

    fn look_in_store(&mut self, folder: &Folder, dir: &str, depth: usize) {
        for name in self.list(folder, dir) {
            let is_plain = name
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte));
            let is_odd = name.starts_with('.') || name.ends_with(".ini") || name.contains("conflict");
            let path = format!("{dir}/{name}");
            if name != "CURRENT" && (is_odd || !is_plain) {
                self.add(dir, &name);
            } else if depth > 0 && !name.contains('.') && folder.stat(&path).is_ok_and(|found| found.is_dir())
            {
                self.look_in_store(folder, &path, depth - 1);
            }
        }
    }
}
