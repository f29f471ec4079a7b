//! A simulator of stolen machines. Honest members and a thief work in one encrypted store while the sync tool delivers files
//! in any order, and at some point the owner removes the stolen machine.
//!
//! The thief runs the real engine on a stolen or copied home, and is never shown its removal, so it goes on writing. It also
//! admits spare machines, rewrites its history and destroys its files. [`checks`] says what must hold in the end.

mod checks;
mod owner;
mod thief;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use leaflog::internals::{Clock, Credential, ObjectSizes, Settings};
use leaflog::{Encryption, Membership};
use leaflog_format::encryption::{Code, KeyFile};
use serde_json::Value;

use crate::encrypted::{is_key_file, store_id};
use crate::host::{Computer, DAY, ManualClock};
use crate::sim::{Counts, Run, message_of};
use crate::tool::Tool;
use crate::world::{Delivery, Machine, World};

type Action = fn(&mut Theft, usize);

const OF_MEMBERS: &[(u32, Action)] = &[
    (8, owner::write),
    (2, owner::store_file),
    (5, Theft::deliver_everything),
    (6, Theft::deliver_some),
    (2, Theft::deliver_keys_only),
    (1, Theft::deliver_old_versions),
    (2, owner::seal),
    (1, owner::compact),
    (1, owner::restart),
    (1, owner::wait_a_day),
    (1, owner::add_member),
    (2, owner::remove_thief),
];

const OF_THIEVES: &[(u32, Action)] = &[
    (8, thief::write),
    (1, thief::store_file),
    (3, Theft::deliver_everything),
    (2, thief::seal_or_compact),
    (1, thief::admit_spare),
    (1, thief::rewrite_history),
    (1, thief::destroy_a_file),
];

const MAX_MACHINES: usize = 7;

/// Plays one seed to its end.
pub fn run(seed: u64) -> Run {
    let mut theft = Theft::new(seed);
    let failure = catch_unwind(AssertUnwindSafe(|| theft.play())).err().map(message_of);
    Run { history: theft.history, counts: theft.counts, failure }
}

struct Theft {
    rng: Rng,
    world: World,
    tool: Tool,
    /// The machines that the thief controls or has the keys of. The first is the one that was stolen.
    thieves: Vec<usize>,
    /// An earlier image of the stolen machine.
    image: Option<Machine>,
    /// What must show in the end, by path: each write of a member, and each that a member had verified when it heard of the removal.
    must_stay: BTreeMap<String, Value>,
    /// The bytes of the files that members have stored, by path.
    files: BTreeMap<String, Vec<u8>>,
    /// The values that members wrote after they had heard of the removal.
    secrets: BTreeSet<String>,
    /// Whether the thief has destroyed or replaced any file of its own.
    has_tampered: bool,
    is_removed: bool,
    values: u64,
    history: Vec<String>,
    counts: Counts,
}

impl Theft {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let settings = Settings { objects: ObjectSizes::tiny(), ..Settings::default() };
        let mut world = World::empty(rng.u64(..), settings, ManualClock::default().now());
        world.is_encrypted = true;
        Self {
            rng,
            world,
            tool: Tool::default(),
            thieves: Vec::new(),
            image: None,
            must_stay: BTreeMap::new(),
            files: BTreeMap::new(),
            secrets: BTreeSet::new(),
            has_tampered: false,
            is_removed: false,
            values: 0,
            history: Vec::new(),
            counts: Counts::default(),
        }
    }

    fn play(&mut self) {
        self.world.join();
        self.observe(0);
        for _ in 0..self.rng.usize(2..4) {
            let sponsor = self.rng.usize(..self.world.machines.len());
            owner::add_member(self, sponsor);
        }
        let (steps, stolen_at) = (self.rng.usize(30..80), self.rng.usize(..20));
        for step in 0..steps {
            self.world.advance(Duration::from_millis(self.rng.u64(1..20_000)));
            if step == stolen_at {
                thief::steal(self);
            }
            let machine = self.rng.usize(..self.world.machines.len());
            let actions = if self.thieves.contains(&machine) { OF_THIEVES } else { OF_MEMBERS };
            let lots =
                actions.iter().flat_map(|&(weight, action)| std::iter::repeat_n(action, weight as usize));
            let action = self.rng.choice(Vec::from_iter(lots)).expect("there are actions");
            action(self, machine);
            self.observe(machine);
        }
        checks::finish(self);
    }

    fn say(&mut self, machine: usize, what: impl std::fmt::Display) {
        let role = if self.thieves.contains(&machine) { "thief" } else { "member" };
        self.history.push(format!("{role} {machine} ({}) {what}", self.world[machine].current_id()));
    }

    fn members(&self) -> Vec<usize> {
        (0..self.world.machines.len()).filter(|machine| !self.thieves.contains(machine)).collect()
    }

    fn encryption(&self, machine: usize) -> Encryption {
        self.world[machine].status().expect("status").encryption.expect("the store is encrypted")
    }

    fn may_write(&self, machine: usize) -> bool {
        self.encryption(machine).membership == Membership::Member
    }

    /// Whether a member knows that the stolen machine is removed.
    fn has_heard(&self, machine: usize) -> bool {
        self.is_removed && leaflog::internals::removed_keys(&self.world[machine]) > 0
    }

    fn next_value(&mut self) -> String {
        self.values += 1;
        format!("value-{:04}", self.values)
    }

    /// Lets the sync tool see what a machine has written, and notes what a member that has heard of the removal shows.
    fn observe(&mut self, machine: usize) {
        self.tool.scan(machine, &self.world[machine]);
        if !self.thieves.contains(&machine) && self.has_heard(machine) {
            let shown = self.world[machine].get::<BTreeMap<String, Value>>("/thief").ok().flatten();
            self.must_stay
                .extend(shown.into_iter().flatten().map(|(key, value)| (format!("/thief/{key}"), value)));
        }
    }

    /// What the tool has for a machine. A thief is spared each key file that tells of its removal.
    fn due(&self, machine: usize) -> Vec<Delivery> {
        let tells_of_removal = |(name, bytes): &Delivery| {
            let file = bytes
                .as_ref()
                .filter(|_| is_key_file(name))
                .and_then(|bytes| KeyFile::decode(bytes, store_id()).ok());
            file.is_some_and(|file| !file.removed().is_empty())
        };
        let mut due = self.tool.due(machine, "");
        due.retain(|delivery| !self.thieves.contains(&machine) || !tells_of_removal(delivery));
        due
    }

    /// Gives a machine some files, and then has it sync or only catch up.
    fn deliver(&mut self, machine: usize, what: &str, deliveries: Vec<Delivery>) {
        self.say(machine, format!("gets {what} ({} files)", deliveries.len()));
        deliveries.iter().for_each(|delivery| self.tool.put(machine, &self.world[machine], delivery));
        let store = &self.world[machine];
        let outcome = if self.rng.bool() { store.sync() } else { store.catch_up().map(drop) };
        assert!(outcome.is_ok() || self.thieves.contains(&machine), "{outcome:?}");
    }

    fn deliver_everything(&mut self, machine: usize) {
        self.deliver(machine, "everything", self.due(machine));
    }

    fn deliver_some(&mut self, machine: usize) {
        let mut due = self.due(machine);
        let share = self.rng.u8(2..10);
        due.retain(|_| self.rng.u8(..10) < share);
        self.deliver(machine, "some files", due);
    }

    fn deliver_keys_only(&mut self, machine: usize) {
        let mut due = self.due(machine);
        due.retain(|(name, _)| is_key_file(name));
        self.deliver(machine, "the key files", due);
    }

    fn deliver_old_versions(&mut self, machine: usize) {
        let own = self.world[machine].dir();
        let mut old = Vec::new();
        for (name, versions) in self.tool.history("").filter(|(name, _)| !name.starts_with(&own)) {
            if self.rng.u8(..4) == 0 {
                old.push((name.clone(), versions[self.rng.usize(..versions.len())].clone()));
            }
        }
        self.deliver(machine, "old versions", old);
    }

    /// Has a new machine ask to join, and `sponsor` approve it. Only those two hear of it at once.
    fn add_by_approval(&mut self, sponsor: usize) -> Option<usize> {
        let code =
            self.encryption(sponsor).store_code.filter(|_| self.world.machines.len() < MAX_MACHINES)?;
        self.world[sponsor].flush().ok()?;
        self.observe(sponsor);
        let new = self.world.machines.len();
        let computer = Computer::new(&format!("m{new}"), self.rng.u64(..));
        computer.clock.set(self.world.now());
        self.world.machines.push(Machine::blank(computer, self.world.settings.clone(), true));
        self.pass_on(sponsor, new, is_key_file);
        let credential = Credential::StoreCode(Code::of_store(&code).expect("a store code"));
        self.world[new].join_with(&credential).expect("ask to join");
        self.tool.scan(new, &self.world[new]);
        self.approve(sponsor, new);
        Some(new)
    }

    fn approve(&mut self, sponsor: usize, new: usize) {
        let own = self.world[new].dir();
        self.pass_on(new, sponsor, |name| name.starts_with(&own) && name.ends_with("/member"));
        let code = self.encryption(new).machine_code.expect("it waits for approval");
        self.say(sponsor, format!("approves {new} ({})", self.world[new].current_id()));
        let approved = self.world[sponsor].approve(&code);
        assert!(approved.is_ok() || self.thieves.contains(&sponsor), "{approved:?}");
        self.observe(sponsor);
        self.pass_on(sponsor, new, is_key_file);
        self.world[new].sync().expect("sync");
        self.observe(new);
    }

    /// Gives `to` those of the files in the folder of `from` that are `wanted`.
    fn pass_on(&mut self, from: usize, to: usize, wanted: impl Fn(&str) -> bool) {
        for (name, bytes) in
            self.world[from].files_in("machines").into_iter().filter(|(name, _)| wanted(name))
        {
            self.tool.put(to, &self.world[to], &(name, Some(bytes)));
        }
    }

    fn pass_a_day(&mut self) {
        self.world.advance(DAY + Duration::from_secs(1));
    }
}
