//! Which of one machine's generations and packs can be used, as of one look at its directory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use leaflog_format::objects::{Current, Meta, PackInfo, names};
use leaflog_format::{Hash, MachineId};

use super::Objects;
use super::table::Table;
use crate::folder::{FileVersion, Folder};
use crate::problem::{Problem, Reason};

/// The outcome of checking a table, which holds while its files look the same.
type CheckedTable = (Vec<FileVersion>, Result<Arc<Table>, Problem>);

#[derive(Clone, Default)]
pub(super) struct Catalog {
    /// The highest generation whose index is whole. Some of its packs may be missing.
    pub generation: Option<(u64, Arc<Table>)>,
    /// The tables of the packs that have been announced since.
    pub packs: Vec<Arc<Table>>,
    /// The tables of all other packs: early ones, unfinished writes, and removed ones that have come back.
    pub strays: Vec<Arc<Table>>,
    /// The newest `CURRENT` that has been seen.
    pub current: Current,
    /// Files that may hold an object which is found nowhere, the likeliest first.
    pub problems: Vec<Problem>,
    /// What is wrong with the generation that `CURRENT` names, unless a later one is whole.
    pub index_problem: Option<Problem>,
    /// The tables that were checked, by the name of their first file.
    checked: BTreeMap<String, CheckedTable>,
}

impl Catalog {
    /// A catalog of nothing but `generation` and its packs.
    pub fn only(number: u64, generation: Arc<Table>) -> Self {
        Self { generation: Some((number, generation)), ..Self::default() }
    }

    /// All tables but those of strays.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.generation.iter().map(|(_, table)| table).chain(&self.packs)
    }

    /// The packs of the generation.
    pub fn indexed(&self) -> &[PackInfo] {
        self.generation.as_ref().map_or(&[], |(_, table)| &table.rules.packs)
    }

    /// The packs that `CURRENT` adds to the generation, unless it is older than that.
    pub fn announced(&self) -> &[PackInfo] {
        let outdated = self.generation.as_ref().is_some_and(|(number, _)| *number > self.current.generation);
        if outdated { &[] } else { &self.current.packs }
    }

    /// Whether the machine that wrote a pack is known to mean to keep it. A removed file that has come back
    /// may go again at any time, so a writer must not come to depend on any other pack.
    pub fn vouches_for(&self, hash: Hash) -> bool {
        let is_live = self.generation.as_ref().is_some_and(|(number, _)| *number >= self.current.generation);
        self.indexed().iter().filter(|_| is_live).chain(self.announced()).any(|pack| pack.hash == hash)
    }

    fn load(folder: &Folder, machine: MachineId, current: Current, old: &Catalog) -> Self {
        let mut new = Self { current, ..Self::default() };
        new.index_problem = new.load_generation(folder, machine, old);
        new.load_packs(folder, machine, old);
        new.problems.extend(new.index_problem.clone());
        new
    }

    /// Finds the highest generation that is whole. If `CURRENT` names a higher one, it returns what is wrong with that.
    fn load_generation(&mut self, folder: &Folder, machine: MachineId, old: &Catalog) -> Option<Problem> {
        let listed = self.list(folder, &names::root(machine));
        let mut numbers: BTreeSet<u64> =
            listed.iter().filter_map(|name| names::parse_generation(name)).collect();
        if self.current.generation > 0 {
            numbers.insert(self.current.generation);
        }
        let mut awaited = None;
        for number in numbers.into_iter().rev() {
            let dir = names::generation(machine, number);
            let files = [names::META, names::OBJECTS, names::BLOCKS].map(|name| format!("{dir}/{name}"));
            match self.check(folder, old, &files, || Table::of_generation(folder, &dir, number)) {
                Ok(table) => {
                    self.generation = Some((number, table));
                    break;
                }
                Err(problem) if number == self.current.generation => awaited = Some(problem),
                // A generation that `CURRENT` does not name is on its way in or out, and nothing depends on it.
                Err(_) => {}
            }
        }
        awaited
    }

    fn load_packs(&mut self, folder: &Folder, machine: MachineId, old: &Catalog) {
        let listed = self.list(folder, &names::packs_dir(machine));
        let mut packs: BTreeMap<_, _> =
            listed.iter().filter_map(|name| Some((names::parse_pack(name)?, None))).collect();
        packs.extend(self.announced().iter().map(|pack| (pack.hash, Some(pack.bytes))));
        for indexed in self.indexed() {
            packs.remove(&indexed.hash);
        }
        let mut unannounced = Vec::new();
        for (hash, announced) in packs {
            let file = [names::pack(machine, hash)];
            match (self.check(folder, old, &file, || Table::of_pack(folder, machine, hash)), announced) {
                (Ok(table), Some(_)) => self.packs.push(table),
                (Ok(table), None) => self.strays.push(table),
                (Err(problem), Some(bytes)) => self.problems.push(with_known_len(folder, problem, bytes)),
                (Err(problem), None) => unannounced.push(problem),
            }
        }
        self.problems.extend(unannounced);
    }

    fn list(&mut self, folder: &Folder, dir: &str) -> Vec<String> {
        folder.list(dir).unwrap_or_else(|problem| {
            self.problems.push(problem);
            Vec::new()
        })
    }

    /// Opens the table in `files`, unless `old` has done so and they have not changed since.
    fn check(
        &mut self,
        folder: &Folder,
        old: &Catalog,
        files: &[String],
        open: impl FnOnce() -> Result<Table, Problem>,
    ) -> Result<Arc<Table>, Problem> {
        let versions = files.iter().map(|file| folder.stat(file)).collect::<Result<Vec<_>, _>>()?;
        let table = match old.checked.get(&files[0]) {
            Some((same, table)) if *same == versions => table.clone(),
            _ => open().map(Arc::new),
        };
        // A file that the sync tool has not downloaded may become readable without looking any different.
        if table.as_ref().err().is_none_or(|problem| problem.reason != Reason::Unreadable) {
            self.checked.insert(files[0].clone(), (versions, table.clone()));
        }
        table
    }
}

pub(super) fn read_current(folder: &Folder, machine: MachineId) -> Result<Current, Problem> {
    let name = names::current(machine);
    Current::decode(&folder.read(&name, Meta::MAX_BYTES)?).map_err(|why| Problem::malformed(&name, why))
}

/// Corrects the reason of a pack's problem. A pack without a footer looks short, but one that has the length that
/// was announced is mismatched.
fn with_known_len(folder: &Folder, problem: Problem, announced: u64) -> Problem {
    match folder.stat(&problem.file) {
        Ok(found) if problem.reason != Reason::Unreadable => Problem {
            reason: if found.len() < announced { Reason::Short } else { Reason::Mismatched },
            ..problem
        },
        _ => problem,
    }
}

impl Objects {
    /// The last catalog of `machine`, which may be out of date.
    pub(super) fn catalog(&self, machine: MachineId) -> Arc<Catalog> {
        let known = self.shared.catalogs.lock().get(&machine).cloned();
        known.unwrap_or_else(|| self.fresh_catalog(machine))
    }

    /// Looks at the directory again, and reads every table even if its files look the same.
    pub(super) fn rechecked_catalog(&self, machine: MachineId) -> Arc<Catalog> {
        if let Some(old) = self.shared.catalogs.lock().get_mut(&machine) {
            *old = Arc::new(Catalog { checked: BTreeMap::new(), ..Catalog::clone(old) });
        }
        self.fresh_catalog(machine)
    }

    /// Looks at the directory again. No lock is held meanwhile, since a read may hang while the sync tool downloads.
    pub(super) fn fresh_catalog(&self, machine: MachineId) -> Arc<Catalog> {
        let old = self.shared.catalogs.lock().get(&machine).cloned().unwrap_or_default();
        // With neither a ledger nor `CURRENT`, the packs are found by listing them. Writers and `verify` report the loss.
        let ledger = if machine == self.me() { self.ledger().ok() } else { None };
        let current =
            ledger.map(|ledger| ledger.current).or_else(|| read_current(&self.folder, machine).ok());
        let current = current.filter(|current| current.counter >= old.current.counter);
        let current = current.unwrap_or_else(|| old.current.clone());
        let new = Arc::new(Catalog::load(&self.folder, machine, current, &old));
        self.shared.catalogs.lock().insert(machine, new.clone());
        new
    }
}
