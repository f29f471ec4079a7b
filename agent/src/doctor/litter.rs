//! The names in the folder that Leaflog did not choose.

use leaflog_format::{LogId, MachineId, Period, names};

use crate::folder::Folder;
use crate::host::FileKind;
use crate::problem::Reason;

/// The object store and the pack logs nest no deeper than this.
const MAX_DEPTH: usize = 4;

#[derive(Default)]
pub(super) struct Litter {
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
        let is_copy = name.starts_with(|first: char| first.is_ascii_digit())
            || ["index", "head", "machine", "merged-", "pack-", "CURRENT"]
                .iter()
                .any(|stem| name.starts_with(stem))
            || name.to_lowercase().contains("conflict");
        if is_copy { &mut self.conflict_copies } else { &mut self.other }.push(format!("{dir}/{name}"));
    }

    fn look_in_tree(&mut self, folder: &Folder, machine: MachineId, period: Period) {
        let dir = period.dir(machine);
        for name in self.list(folder, &dir) {
            let path = format!("{dir}/{name}");
            let child = name
                .parse()
                .ok()
                .and_then(|label| period.child(label))
                .filter(|child| child.dir(machine) == path);
            match (child, period, name.as_str()) {
                (Some(child), ..) => self.look_in_tree(folder, machine, child),
                (_, Period::All, "objects" | "git") => self.look_in_store(folder, &path, MAX_DEPTH),
                (_, _, "index") | (_, Period::All, "machine.json" | "head.json") => {}
                (_, Period::Year(_) | Period::Month(..), name) if names::parse_merged(name).is_some() => {}
                (_, Period::Day(day), name) if LogId::parse(machine, day, name).is_some() => {}
                _ => self.add(&dir, &name),
            }
        }
    }

    fn look_in_store(&mut self, folder: &Folder, dir: &str, depth: usize) {
        for name in self.list(folder, dir) {
            let is_plain = name
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte));
            let (path, is_odd) = (
                format!("{dir}/{name}"),
                name.starts_with('.') || name.ends_with(".ini") || name.contains("conflict"),
            );
            if name != "CURRENT" && (is_odd || !is_plain) {
                self.add(dir, &name);
            } else if depth > 0
                && !name.contains('.')
                && folder.stat(&path).is_ok_and(|stat| stat.kind == FileKind::Dir)
            {
                self.look_in_store(folder, &path, depth - 1);
            }
        }
    }
}
