//! Machines that each have their own copy of the folder. The test plays the sync tool between them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leaflog::internals::{Clock, Credential, Joined, ObjectSizes, Settings, Setup};
use leaflog::{Problem, Snapshot, Store};
use leaflog_format::{MachineId, Time};
use serde_json::Value;

use crate::encrypted::{self, MountedStore, is_key_file};
use crate::host::{Computer, ManualClock};
pub use crate::memfs::FOLDER;
use crate::memfs::{Bytes, Disk};

/// Where each machine keeps its state.
pub const STATE: &str = "/home/state";
/// Where each machine keeps its cache.
pub const CACHE: &str = "/home/cache";

/// The first machine of a [`World`].
pub const A: usize = 0;
/// The second.
pub const B: usize = 1;
/// The third.
pub const C: usize = 2;

/// Files by their names within the folder.
pub type Files = BTreeMap<String, Bytes>;

/// What a sync tool carries: a name, with the file's bytes or with `None` for its deletion.
pub type Delivery = (String, Option<Bytes>);

/// A computer with one store, which is open unless it has been stopped. It derefs to that [`Store`].
pub struct Machine {
    /// Its disk and clock.
    pub computer: Computer,
    /// What the next start uses.
    pub settings: Settings,
    /// Its id when it last started.
    pub id: MachineId,
    /// The machines whose files it may delete, because the test has had them forgotten.
    pub forgotten: BTreeSet<MachineId>,
    /// Whether its store is encrypted. [`FOLDER`] is then the store's own directory.
    pub is_encrypted: bool,
    store: Option<Store>,
}

impl std::ops::Deref for Machine {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store.as_ref().expect("the machine is stopped")
    }
}

impl Machine {
    /// Starts the store on this computer, and creates it first if need be.
    pub fn new(computer: Computer, settings: Settings) -> Machine {
        let mut machine = Machine::blank(computer, settings, false);
        machine.setup().init(Some(&machine.computer.name), false).expect("init");
        machine.start().expect("open");
        machine
    }

    /// A computer that has an empty folder, and has not joined.
    pub fn blank(computer: Computer, settings: Settings, is_encrypted: bool) -> Machine {
        computer.disk.create_dirs(FOLDER);
        if is_encrypted {
            computer.disk.create_dirs(encrypted::store_dir());
        }
        let (id, forgotten) = Default::default();
        Machine { computer, settings, id, forgotten, is_encrypted, store: None }
    }

    /// Joins the encrypted store, and starts.
    pub fn join_with(&mut self, credential: &Credential) -> leaflog::Result<Joined> {
        let joined = self.setup().init_encrypted(Some(&self.computer.name), credential)?;
        self.start().map(|()| joined)
    }

    /// Joins the encrypted store with its recovery key. It is shown the key files of the `others` for that, and then has none
    /// of their files, as a new machine of a plain store has none.
    fn with_keys_of(computer: Computer, settings: Settings, others: &[&Machine]) -> Machine {
        let mut machine = Machine::blank(computer, settings, true);
        let files = others.iter().flat_map(|other| other.files_in("machines"));
        files
            .filter(|(name, _)| is_key_file(name))
            .for_each(|(name, bytes)| machine.receive(&(name, Some(bytes))));
        machine.join_with(&Credential::Create(encrypted::recovery_secret())).expect("init");
        let names = machine.files_in("machines").into_keys();
        let dirs = names.filter_map(|name| Some(name.split_once("/keys/")?.0.to_owned()));
        dirs.filter(|dir| *dir != machine.dir()).for_each(|dir| machine.receive(&(dir, None)));
        machine.lose_cache();
        machine
    }

    /// A stopped copy of the whole computer, as a disk image taken now would give.
    pub fn fork(&self, seed: u64) -> Machine {
        let computer = Computer { disk: self.disk().fork(), ..Computer::new(&self.computer.name, seed) };
        computer.clock.set(self.computer.clock.now());
        Machine {
            computer,
            settings: self.settings.clone(),
            id: self.id,
            forgotten: self.forgotten.clone(),
            is_encrypted: self.is_encrypted,
            store: None,
        }
    }

    /// A new machine that has been given all of this one's folder, and has caught up.
    pub fn newcomer(&self) -> Machine {
        let (computer, settings) = (Computer::new("newcomer", u64::MAX), self.settings.clone());
        let mut newcomer = match self.is_encrypted {
            true => Machine::with_keys_of(computer, settings, &[self]),
            false => Machine::new(computer, settings),
        };
        newcomer.forgotten.clone_from(&self.forgotten);
        newcomer.computer.clock.set(self.computer.clock.now());
        self.files_in("machines")
            .into_iter()
            .for_each(|(name, bytes)| newcomer.receive(&(name, Some(bytes))));
        newcomer.catch_up().expect("catch up");
        newcomer
    }

    /// Its disk.
    pub fn disk(&self) -> &Disk {
        &self.computer.disk
    }

    /// The parameters of a process that starts now.
    pub fn setup(&self) -> Setup {
        let (mut host, settings) = (self.computer.host(), self.settings.clone());
        if self.is_encrypted {
            host.fs = Arc::new(MountedStore(host.fs));
        }
        let folder = if self.is_encrypted { encrypted::TOP } else { FOLDER };
        Setup { host, folder: folder.into(), state: STATE.into(), cache: CACHE.into(), settings }
    }

    /// Whether its store is open.
    pub fn is_running(&self) -> bool {
        self.store.is_some()
    }

    /// Stops cleanly, if it is running.
    pub fn stop(&mut self) {
        self.store = None;
    }

    /// Stops cleanly if it is running, and opens the store again. It does not catch up.
    pub fn start(&mut self) -> leaflog::Result<()> {
        self.stop();
        self.store = Some(self.setup().open()?);
        self.id = self.setup().machine()?.expect("an open store has an id");
        Ok(())
    }

    /// Cuts the power, as [`Disk::cut_power`] does, and leaves the machine stopped.
    pub fn cut_power(&mut self, luck: Option<&mut Rng>) {
        self.disk().cut_power(luck);
        self.stop();
    }

    /// Stops, deletes the cache, and starts again. It does not catch up.
    pub fn lose_cache(&mut self) {
        self.stop();
        self.disk().remove(CACHE);
        self.start().expect("open");
    }

    /// Each id that it has had, oldest first. Finding out makes no file call that counts or fails.
    pub fn ids(&self) -> Vec<MachineId> {
        #[derive(serde::Deserialize)]
        struct Named {
            id: MachineId,
        }
        #[derive(serde::Deserialize)]
        struct State {
            ancestors: Vec<Named>,
            machine: Named,
        }
        let state = self.disk().get(format!("{STATE}/state.json"));
        match state.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(State { ancestors, machine }) => {
                ancestors.iter().chain([&machine]).map(|named| named.id).collect()
            }
            None => vec![self.id],
        }
    }

    /// Its id now, which is not the one that it started with if it has since met a twin.
    pub fn current_id(&self) -> MachineId {
        self.ids().pop().expect("a machine has an id")
    }

    /// The directory that it writes, within the folder.
    pub fn dir(&self) -> String {
        format!("machines/{}", self.current_id())
    }

    /// Its whole copy of the folder.
    pub fn folder(&self) -> Files {
        self.disk().files(FOLDER)
    }

    /// What it holds beneath one directory of the folder, without the temporary files that sync tools skip.
    pub fn files_in(&self, dir: &str) -> Files {
        let files = self.disk().files(Path::new(FOLDER).join(dir)).into_iter();
        let files = files.filter(|(name, _)| !name.contains("~syncthing~"));
        files.map(|(name, bytes)| (format!("{dir}/{name}"), bytes)).collect()
    }

    /// Changes its copy of the folder as a sync tool would. The store is not told.
    pub fn receive(&self, (name, bytes): &Delivery) {
        let path = Path::new(FOLDER).join(name);
        match bytes {
            Some(bytes) => self.disk().put(path, bytes.clone()),
            None => self.disk().remove(path),
        }
    }

    /// The whole tree, as its cache has it.
    pub fn tree(&self) -> Value {
        self.get("/").expect("read the tree").expect("the root is always there")
    }

    /// Each file that its status names.
    pub fn problems(&self) -> Vec<Problem> {
        self.status().expect("status").machines.into_iter().flat_map(|machine| machine.problems).collect()
    }

    /// The first of its own files whose name ends in `suffix`.
    #[track_caller]
    pub fn own_file(&self, suffix: &str) -> (String, Bytes) {
        self.files_in(&self.dir()).into_iter().find(|(name, _)| name.ends_with(suffix)).expect("no such file")
    }

    /// Checks that it is complete and shows `expected`, with and without its cache.
    #[track_caller]
    pub fn assert_shows(&self, expected: &Value) {
        let name = &self.computer.name;
        assert!(self.is_complete(), "{name} is not complete: {:?}", self.status());
        assert_eq!(self.tree(), *expected, "{name} differs");
        let uncached = self.snapshot_uncached().and_then(|snapshot| tree(&snapshot));
        assert_eq!(uncached.expect("read without the cache"), *expected, "{name} differs without its cache");
    }

    /// Checks that since the last such check it has changed nothing in the folder but its own directory, apart from deleting
    /// files of machines that are [forgotten](Self::forgotten). It says whether it has changed anything.
    pub fn assert_wrote_only_its_own(&self) -> bool {
        let mut written = self.disk().take_written();
        let changed = self.disk().take_changed();
        written.retain(|path| path.starts_with(FOLDER));
        if written.is_empty() {
            return false;
        }
        let own: Vec<PathBuf> =
            self.ids().iter().map(|id| format!("{FOLDER}/machines/{id}").into()).collect();
        for path in written {
            let is_own = |own: &PathBuf| path.starts_with(own) || own.starts_with(&path);
            let is_forgotten = |id: &MachineId| path.starts_with(format!("{FOLDER}/machines/{id}"));
            let may_be_deleted = self.forgotten.iter().any(is_forgotten) && !changed.contains(&path);
            assert!(own.iter().any(is_own) || may_be_deleted, "{} wrote {path:?}", self.computer.name);
        }
        true
    }
}

/// Settled machines whose objects are tiny, so that a few kilobytes fill several packs.
pub fn tiny_world(machines: usize) -> World {
    let settings = Settings { objects: ObjectSizes::tiny(), ..Settings::default() };
    let mut world = World::empty(0, settings, ManualClock::default().now());
    (0..machines).for_each(|_| _ = world.join());
    world.settle();
    world
}

/// The whole tree of a snapshot.
pub fn tree(snapshot: &Snapshot) -> leaflog::Result<Value> {
    Ok(snapshot.get("/")?.expect("the root is always there"))
}

/// What turns the files `old` into the files `new`.
pub fn difference(old: &Files, new: &Files) -> Vec<Delivery> {
    let changed = new.iter().filter(|(name, bytes)| old.get(*name) != Some(bytes));
    let deleted = old.keys().filter(|name| !new.contains_key(*name)).map(|name| (name.clone(), None));
    changed.map(|(name, bytes)| (name.clone(), Some(bytes.clone()))).chain(deleted).collect()
}

/// Several machines, indexed by [`A`], [`B`], [`C`] and so on. Nothing moves between them unasked.
pub struct World {
    /// In the order in which they joined.
    pub machines: Vec<Machine>,
    /// What a machine that joins gets.
    pub settings: Settings,
    /// Whether the machines that join from now on do so with the recovery key of an encrypted store.
    pub is_encrypted: bool,
    rng: Rng,
    now: Time,
}

impl Index<usize> for World {
    type Output = Machine;

    fn index(&self, machine: usize) -> &Machine {
        &self.machines[machine]
    }
}

impl IndexMut<usize> for World {
    fn index_mut(&mut self, machine: usize) -> &mut Machine {
        &mut self.machines[machine]
    }
}

impl World {
    /// Machines named `a`, `b` and so on, which have heard of each other, at noon on 15 September 2026.
    pub fn new(machines: usize) -> World {
        World::in_format(leaflog_format::FORMAT, machines)
    }

    /// The same, in a store of this format.
    pub fn in_format(format: u32, machines: usize) -> World {
        let settings = Settings { format_of_new_store: format, ..Settings::default() };
        let mut world = World::empty(0, settings, ManualClock::default().now());
        (0..machines).for_each(|_| _ = world.join());
        world.settle();
        world
    }

    /// The same, in an encrypted store.
    pub fn encrypted(machines: usize) -> World {
        let mut world = World::empty(0, Settings::default(), ManualClock::default().now());
        world.is_encrypted = true;
        (0..machines).for_each(|_| _ = world.join());
        world.settle();
        world
    }

    /// A world that no machine has joined yet.
    pub fn empty(seed: u64, settings: Settings, now: Time) -> World {
        World { machines: Vec::new(), settings, is_encrypted: false, rng: Rng::with_seed(seed), now }
    }

    /// Adds a machine, whose folder holds nothing of the others, and returns its index.
    pub fn join(&mut self) -> usize {
        let machine = self.stranger(&char::from(b'a' + self.machines.len() as u8).to_string());
        self.machines.push(machine);
        self.machines.len() - 1
    }

    /// A new machine that is no part of the world: nobody else will hear of it.
    pub fn stranger(&mut self, name: &str) -> Machine {
        let computer = Computer::new(name, self.rng.u64(..));
        computer.clock.set(self.now);
        let mut machine = match self.is_encrypted {
            true => Machine::with_keys_of(computer, self.settings.clone(), &Vec::from_iter(&self.machines)),
            false => Machine::new(computer, self.settings.clone()),
        };
        machine.forgotten = self.machines.iter().flat_map(|other| &other.forgotten).copied().collect();
        machine
    }

    /// Lets every machine delete the files of this id from now on.
    pub fn allow_forgetting(&mut self, id: MachineId) {
        self.machines.iter_mut().for_each(|machine| _ = machine.forgotten.insert(id));
    }

    /// What a correct clock reads.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Lets time pass on every machine.
    pub fn advance(&mut self, duration: Duration) {
        self.now.0 += duration.as_micros() as u64;
        self.machines.iter().for_each(|machine| machine.computer.clock.advance(duration));
    }

    /// What `to` still lacks of `from`'s own directory.
    pub fn undelivered(&self, from: usize, to: usize) -> Vec<Delivery> {
        let dir = self[from].dir();
        difference(&self[to].files_in(&dir), &self[from].files_in(&dir))
    }

    /// Makes `to`'s copy of `from`'s directory equal to the original, and says whether it differed.
    /// Neither store is told: `from` may not have published its head, and `to` has yet to catch up.
    pub fn copy(&self, from: usize, to: usize) -> bool {
        let deliveries = self.undelivered(from, to);
        deliveries.iter().for_each(|delivery| self[to].receive(delivery));
        !deliveries.is_empty()
    }

    /// Has `from` publish its head, copies its directory to `to`, and has `to` catch up.
    pub fn deliver(&self, from: usize, to: usize) {
        self[from].flush().expect("flush");
        self.copy(from, to);
        self[to].catch_up().expect("catch up");
    }

    /// Syncs every machine and delivers everything, receipts too, until nothing changes.
    pub fn settle(&self) {
        let count = self.machines.len();
        for _ in 0..10 {
            let mut changed = false;
            for from in 0..count {
                self[from].sync().expect("sync");
                (0..count).filter(|&to| to != from).for_each(|to| changed |= self.copy(from, to));
            }
            if !changed {
                return;
            }
        }
        panic!("the machines never stop writing to the folder");
    }

    /// Has every machine compact with no regard for history, until nothing more can go.
    pub fn collect(&self) {
        for _ in 0..10 {
            self.settle();
            let work = |machine: &Machine| machine.compact(true).expect("compact");
            if self
                .machines
                .iter()
                .map(work)
                .map(|done| done.logs_rewritten + done.files_deleted)
                .sum::<u64>()
                == 0
            {
                return self.settle();
            }
        }
        panic!("the machines never stop compacting");
    }

    /// Settles, and returns what [`agreed`](Self::agreed) does.
    #[track_caller]
    pub fn converged(&self) -> Value {
        self.settle();
        self.agreed()
    }

    /// The tree, after checking that all machines and a new one are complete and agree on it, with and
    /// without their caches, and that nobody wrote outside their own directory.
    #[track_caller]
    pub fn agreed(&self) -> Value {
        self.machines.iter().for_each(|machine| _ = machine.catch_up().expect("catch up"));
        let agreed = self[A].tree();
        for machine in self.machines.iter().chain([&self[A].newcomer()]) {
            machine.assert_shows(&agreed);
            machine.assert_wrote_only_its_own();
        }
        agreed
    }
}
