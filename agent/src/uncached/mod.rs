//! Reading the folder itself, through its indexes: for `--no-cache`, and for all that looks into the past.
//!
//! What stays true:
//!
//! - The cache is never built, and nothing is written to the folder. Only an archive that is opened for
//!   [looking back](present) uses the cache and the journal.
//! - A file that is missing or short at its first use is a *gap*: it is left out of every later answer too,
//!   so a batch shows whole or not at all. A file that fails after it has been used is an error.
//! - Any gap, or any announced position that is not here, makes the archive incomplete.

mod block;
mod bundles;
mod day;
mod estates;
mod files;
mod indexer;
mod known_dead;
mod large;
mod open_day;
mod present;
mod scan;
mod sealed;
mod search;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use leaflog_format::index::Root;
use leaflog_format::{Day, Head, MachineId, Period, Position, Time};

pub(crate) use self::block::records_of;
use self::bundles::Bundles;
pub(crate) use self::day::Found;
use self::day::IndexedDay;
use self::estates::KnownLists;
use self::files::ArchiveFiles;
use self::sealed::SealedPeriods;
pub(crate) use self::source::{Moment, Tree};
use crate::error::Result;
use crate::purges::Purges;
use crate::replica::Known;
use crate::shared::Shared;
use crate::sorter::Sorter;
use crate::store::{Published, Snapshot, Store};

/// Every record that the folder holds, as its heads and roots stood when this was opened.
pub(crate) struct Archive {
    shared: Arc<Shared>,
    /// If the archive is for looking back, the state of the store that it looks back from, whose every write it must see.
    present: Option<Arc<Published>>,
    /// The purges of that state. What they cover is left out, even while some machine's logs still hold it.
    purges: Purges,
    /// Whether the cache of that state has taken in every record that the archive has.
    is_level_with_cache: bool,
    /// See [`Archive::forgo_scans`].
    forgoes_scans: AtomicBool,
    files: ArchiveFiles,
    bundles: Bundles,
    /// The machines whose missing large values are no longer awaited.
    lost_values_given_up: BTreeSet<MachineId>,
    machines: BTreeMap<MachineId, ArchivedMachine>,
    /// The ids that a machine has left. Their directories may mix the files of two twins.
    former_ids: BTreeSet<MachineId>,
    sealed: SealedPeriods,
    lists: KnownLists,
    /// The machines whose sealed days are all present. Few reads need to know, so it is worked out on demand.
    with_every_day: OnceLock<BTreeSet<MachineId>>,
}

/// What the folder holds of one machine.
#[derive(Default)]
struct ArchivedMachine {
    /// Whether its `machine.json` says that this code can read it.
    is_readable: bool,
    head: Option<Head>,
    root: Option<Root>,
    /// Whether nothing beneath that root is read, because an heir has copied it.
    is_inherited: bool,
    /// All that it or anyone else has announced of it.
    announced: Position,
    /// The days after the last that its root names. Each has an index for each group of its logs.
    open: Vec<IndexedDay>,
    /// How far its root and those days go.
    held: Position,
    /// Whether its head, root and open days cover `announced`.
    has_announced: bool,
}

impl Store {
    /// The tree as the folder's files give it, without the cache. Each read goes through the indexes, so it
    /// suits a few reads on a machine that has not caught up. Writes that are still queued are not in it.
    pub fn snapshot_uncached(&self) -> Result<Snapshot> {
        Ok(Archive::open(&self.published())?.tree(None).snapshot())
    }
}

impl Archive {
    /// Reads each machine's head, root and open days.
    pub fn open(now: &Published) -> Result<Arc<Archive>> {
        Self::open_with(now, None, &BTreeSet::new())
    }

    /// The archive is as if the machines that are `left_out` had never been.
    fn open_with(
        now: &Published,
        present: Option<Arc<Published>>,
        left_out: &BTreeSet<MachineId>,
    ) -> Result<Arc<Archive>> {
        let folder = &now.shared.folder;
        if present.is_none() {
            // It may come before any pass.
            folder.learn_keys()?;
        }
        let mut machines: BTreeMap<MachineId, ArchivedMachine> = BTreeMap::new();
        let mut former_ids = BTreeSet::new();
        let mut announcements = Vec::new();
        if !folder.is_guest() {
            announcements.push((folder.me(), now.written.position()));
        }
        for id in folder.machines()? {
            let machine = machines.entry(id).or_default();
            let Ok(Some(described)) = folder.machine_file(id) else { continue };
            machine.is_readable = true;
            former_ids.extend(described.predecessor);
            // The head is read before the root, which is the reverse of the order in which they are written.
            machine.head = folder.head(id).ok();
            machine.root = folder.root_index(id).ok().map(|(root, _)| root);
            if let Some(head) = &machine.head {
                announcements.push((id, head.position()));
            }
            if now.survey.machines.get(&id).is_some_and(Known::is_disbelieved) {
                continue;
            }
            announcements
                .extend(machine.head.iter().flat_map(Head::receipts).map(|(&id, seen)| (id, seen.clone())));
            announcements.extend(machine.root.iter().flat_map(|root| root.evidence.clone()));
        }
        for (id, position) in announcements {
            if !folder.is_shut_out(id) {
                machines.entry(id).or_default().announced.include(&position);
            } else if position != Position::default() {
                // Nothing is awaited of it but an heir's copies.
                machines.entry(id).or_default();
            }
        }
        machines.retain(|id, _| !left_out.contains(id));
        let given_up = now.survey.machines.iter().filter(|(_, known)| known.passes_over_lost_values());
        let mut archive = Archive {
            shared: now.shared.clone(),
            purges: present.as_ref().map(|now| Purges::of(&now.view())).transpose()?.unwrap_or_default(),
            present,
            is_level_with_cache: false,
            forgoes_scans: AtomicBool::new(false),
            files: ArchiveFiles::new(folder.clone()),
            bundles: Bundles::default(),
            lost_values_given_up: given_up.map(|(&id, _)| id).collect(),
            machines: BTreeMap::new(),
            former_ids,
            sealed: SealedPeriods::default(),
            lists: KnownLists::default(),
            with_every_day: OnceLock::new(),
        };
        for (&id, machine) in machines.iter_mut().filter(|(_, machine)| machine.is_readable) {
            machine.read_open_days(&archive, id, now.survey.machines.get(&id))?;
        }
        archive.is_level_with_cache = left_out.is_empty()
            && now.survey.has_whole_tree
            && machines
                .iter()
                .all(|(&id, machine)| present::position_in_cache(now, id).covers(&machine.held));
        archive.machines = machines;
        Ok(Arc::new(archive))
    }

    /// Whether a purge covers this record, so that it is no part of history.
    pub fn is_purged(&self, found: &Found) -> bool {
        self.purges.cover(found.path.as_ref(), found.cell.oldest_version(found.path.as_ref()))
    }

    /// A sorter for whoever goes through more of the archive than fits in memory.
    pub fn sorter(&self) -> Sorter<Vec<u8>> {
        Sorter::new(self.shared.host.fs.clone(), &self.shared.scratch())
    }

    /// The tree at a moment of the past, or as it is.
    pub fn tree(self: &Arc<Self>, at: Option<Moment>) -> Tree {
        Tree { archive: self.clone(), at }
    }

    /// For each machine with a root, the time from which its part of history is whole.
    pub fn horizons(&self) -> impl Iterator<Item = (MachineId, Time)> {
        self.machines.iter().filter_map(|(&id, machine)| Some((id, machine.root.as_ref()?.horizon)))
    }

    /// The time from which all of history is whole.
    pub fn horizon(&self) -> Time {
        self.horizons().map(|(_, horizon)| horizon).max().unwrap_or_default()
    }

    /// The roots beneath which records are looked for.
    fn roots(&self) -> impl Iterator<Item = (MachineId, &Root)> {
        self.machines.iter().filter_map(|(&id, machine)| Some((id, machine.root_to_read()?)))
    }

    /// Whether all that is announced is present. The first call looks at every sealed day.
    pub fn is_complete(self: &Arc<Self>) -> bool {
        let with_every_day = self.with_every_day.get_or_init(|| {
            self.machines.keys().copied().filter(|&machine| self.has_every_day(machine)).collect()
        });
        self.is_complete_given(|machine| with_every_day.contains(&machine))
    }

    /// Whether the heads, roots and open days are all present, and so is every sealed file that a lookup has needed.
    pub fn is_complete_so_far(self: &Arc<Self>) -> bool {
        self.is_complete_given(|_| true)
    }

    fn is_complete_given(self: &Arc<Self>, has_every_day: impl Fn(MachineId) -> bool) -> bool {
        self.machines.iter().all(|(&id, machine)| {
            let is_whole = machine.has_announced && has_every_day(id) && !self.sealed.has_gap(id);
            is_whole || self.is_given_up(id)
        })
    }
}

impl Drop for Archive {
    /// A gap may be a file that was verified once, and has been lost since.
    fn drop(&mut self) {
        for (machine, period) in self.sealed.gaps() {
            self.shared.folder.doubts().doubt_file(&period.index_file(machine));
            if period == Period::All {
                // What has failed may be the scratch file of a kept index.
                self.shared.kept_indexes.drop_if(|log| log.machine == machine);
            }
        }
    }
}

impl ArchivedMachine {
    fn root_to_read(&self) -> Option<&Root> {
        self.root.as_ref().filter(|_| !self.is_inherited)
    }

    /// Fills `open`, `held` and `has_announced`. `known` is what the passes have found of this machine.
    fn read_open_days(&mut self, archive: &Archive, id: MachineId, known: Option<&Known>) -> Result<()> {
        if let Some(root) = &self.root {
            self.held.root = root.sequence();
            self.held.sealed = Some(root.sealed);
        }
        if let Some(known) = known.filter(|known| known.estate.held.is_some()) {
            self.is_inherited = known.estate.unread().root >= self.held.root;
            self.held.include(&known.estate.copied);
        }
        let mut is_sound = self.head.is_some();
        for day in self.possible_open_days(archive, known) {
            let ends = match &self.head {
                Some(head) if head.day == Some(day) => &head.logs[..],
                _ => &[],
            };
            for group in archive.index_open_day(id, day, ends)? {
                for log in &group.indexed.index.meta.logs {
                    self.held.include_log(day, log.id.number, log.end.records);
                }
                is_sound &= group.is_sound;
                self.open.push(group.indexed);
            }
        }
        self.has_announced = is_sound && self.held.covers(&self.announced);
        Ok(())
    }

    /// The days after the last sealed one in which the machine may have logs.
    fn possible_open_days(&self, archive: &Archive, known: Option<&Known>) -> BTreeSet<Day> {
        let sealed = self.held.sealed;
        let mut days = BTreeSet::from_iter(self.announced.open.keys().copied());
        days.extend(self.head.as_ref().and_then(|head| head.day));
        // A log may arrive before the head that announces it, and a pass may have found it on an earlier date.
        days.extend(known.iter().flat_map(|known| known.open.keys()));
        days.extend(sealed.and_then(Day::next));
        days.insert(archive.shared.host.clock.now().day());
        days.retain(|&day| Some(day) > sealed);
        days
    }
}
