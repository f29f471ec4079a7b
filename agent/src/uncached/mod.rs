//! Reading the folder itself, through its indexes: for `--no-cache`, and for all that looks into the past.
//!
//! What stays true:
//!
//! - The cache is never built, and nothing is written to the folder. Only an archive that is opened for
//!   [looking back](present) uses the cache and the journal.
//! - A file that is missing or short at its first use is a *gap*: it is left out of every later answer too,
//!   so a batch shows whole or not at all. A file that fails after it has been used is an error.
//! - Any gap, or any announced position that is not here, makes the archive incomplete.

mod day;
mod files;
mod large;
mod open;
mod present;
mod sealed;
mod search;
mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use leaflog_format::index::Root;
use leaflog_format::{Day, Head, MachineId, Position, Time};

use self::day::Indexed;
pub(crate) use self::day::{Found, records_of};
use self::files::Files;
use self::large::LargeValues;
use self::sealed::Sealed;
pub(crate) use self::source::{Moment, Tree};
use crate::error::Result;
use crate::identity::Retirement;
use crate::shared::Shared;
use crate::store::{Published, Snapshot, Store};
use crate::tree::View;

/// Every record that the folder holds, as its heads and roots stood when this was opened.
pub(crate) struct Archive {
    shared: Arc<Shared>,
    /// The state of the store whose every write this must see, if it is for looking back.
    present: Option<Arc<Published>>,
    files: Files,
    large: LargeValues,
    machines: BTreeMap<MachineId, Machine>,
    /// The ids that a machine has left. Their directories may mix the files of two twins.
    former_ids: BTreeSet<MachineId>,
    sealed: Sealed,
    /// For each machine, whether all its sealed days are present. Few reads need to know.
    with_every_day: OnceLock<BTreeSet<MachineId>>,
}

#[derive(Default)]
struct Machine {
    /// Whether its `machine.json` says that this code can read it.
    readable: bool,
    head: Option<Head>,
    root: Option<Root>,
    /// All that it or anyone else has announced of it.
    announced: Position,
    /// The days after the last that its root names.
    open: Vec<Arc<Indexed>>,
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
        Self::open_with(now, None)
    }

    fn open_with(now: &Published, present: Option<Arc<Published>>) -> Result<Arc<Archive>> {
        let (shared, folder) = (now.shared.clone(), &now.shared.folder);
        let mut machines: BTreeMap<MachineId, Machine> = BTreeMap::new();
        let mut former_ids = BTreeSet::new();
        let mut announcements = vec![(folder.me(), now.written.position())];
        for id in folder.machines()? {
            let machine = machines.entry(id).or_default();
            let Ok(Some(described)) = folder.machine_file(id) else { continue };
            machine.readable = true;
            former_ids.extend(described.predecessor);
            // The head before the root, which is the reverse of the order in which they are written.
            (machine.head, machine.root) = (folder.head(id).ok(), folder.root_index(id).ok().map(|it| it.0));
            announcements.extend(machine.head.iter().map(|head| (id, head.position())));
            if now.survey.machines.get(&id).is_some_and(|known| known.is_disbelieved()) {
                continue;
            }
            announcements.extend(machine.head.iter().flat_map(|head| head.verified.clone()));
            announcements.extend(machine.root.iter().flat_map(|root| root.evidence.clone()));
        }
        for (id, position) in announcements {
            machines.entry(id).or_default().announced.include(&position);
        }
        let (files, large) = (Files::new(folder.clone()), LargeValues::new(now, present.clone()));
        let mut archive = Archive {
            shared,
            present,
            files,
            large,
            machines: BTreeMap::new(),
            former_ids,
            sealed: Sealed::default(),
            with_every_day: OnceLock::new(),
        };
        for (&id, machine) in machines.iter_mut().filter(|(_, machine)| machine.readable) {
            machine.read_open_days(&archive, id)?;
        }
        archive.machines = machines;
        Ok(Arc::new(archive))
    }

    /// The tree at a moment of the past, or as it is.
    pub fn tree(self: &Arc<Self>, at: Option<Moment>) -> Tree {
        Tree { archive: self.clone(), at }
    }

    /// For each machine with a root, the time from which its part of history is whole.
    pub fn horizons(&self) -> impl Iterator<Item = (MachineId, Time)> {
        self.roots().map(|(machine, root)| (machine, root.horizon))
    }

    fn roots(&self) -> impl Iterator<Item = (MachineId, &Root)> {
        self.machines.iter().filter_map(|(&id, machine)| Some((id, machine.root.as_ref()?)))
    }

    /// Whether all that is announced is present. The first call looks at every sealed day.
    pub fn is_complete(self: &Arc<Self>) -> bool {
        let present = self.with_every_day.get_or_init(|| {
            self.machines.keys().copied().filter(|&machine| self.has_every_day(machine)).collect()
        });
        self.machines.iter().all(|(&id, machine)| {
            machine.has_announced && present.contains(&id) && !self.sealed.has_gap(id)
                || self.is_given_up(id, machine)
        })
    }

    /// Whether a machine has been retired with its missing files given up.
    fn is_given_up(self: &Arc<Self>, id: MachineId, machine: &Machine) -> bool {
        let retired = Retirement::of(&View::new(&self.tree(None), &self.shared.objects), id);
        matches!(retired, Ok(Some(how)) if how.accept_loss && (how.twin || how.at.covers(&machine.announced)))
    }
}

impl Machine {
    fn read_open_days(&mut self, archive: &Archive, id: MachineId) -> Result<()> {
        let mut held = Position::default();
        (held.root, held.sealed) =
            self.root.as_ref().map_or((0, None), |root| (root.sequence(), Some(root.sealed)));
        // A log may arrive before the head that announces it.
        let probes = [held.sealed.and_then(Day::next), Some(archive.shared.host.clock.now().day())];
        let own_day = self.head.as_ref().and_then(|head| head.day);
        let known = archive.present.as_ref().and_then(|now| now.survey.machines.get(&id));
        let in_cache = known.into_iter().flat_map(|known| known.open.keys());
        let days = self.announced.open.keys().chain(in_cache).copied();
        let days = days.chain(own_day).chain(probes.into_iter().flatten());
        let mut sound = self.head.is_some();
        for day in days.filter(|&day| Some(day) > held.sealed).collect::<BTreeSet<_>>() {
            let ends = self.head.as_ref().filter(|_| own_day == Some(day)).map_or(&[][..], |head| &head.logs);
            let Some((indexed, is_sound)) = open::open_day(archive, id, day, ends)? else {
                continue;
            };
            indexed
                .index
                .meta
                .logs
                .iter()
                .for_each(|log| held.include_log(day, log.id.number, log.end.records));
            sound &= is_sound;
            self.open.push(Arc::new(indexed));
        }
        self.has_announced = sound && held.covers(&self.announced);
        self.held = held;
        Ok(())
    }
}
