//! A deterministic simulator: the real engine on 2 to 5 disks in memory, with users, clocks, a sync tool and
//! mishaps all drawn from one seed.
//!
//! Each step takes an action of [`PEOPLE`] or [`SURROUNDINGS`] on one machine, and then checks the invariants there. To play something
//! new, write a `fn(&mut Sim, usize)` and list it. Whatever it logs reaches the model by itself.

mod carry;
mod checks;
mod conflicts;
mod files;
mod heirs;
mod mishaps;
mod past;
mod purges;
mod truth;
mod twins;
mod typing;
mod upkeep;
mod users;
mod watch;

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use leaflog::internals::{Clock, ObjectSizes, Settings, Tuning};
use leaflog_format::MachineId;

use self::checks::Memory;
use self::conflicts::Causes;
use self::heirs::Departures;
use self::truth::Truth;
use self::typing::Typing;
pub(crate) use self::watch::Watcher;
use crate::encrypted::{Decryptor, recovery_secret};
use crate::host::{DAY, HOUR, ManualClock};
use crate::logs::{emptied_logs, log_of};
use crate::memfs::Bytes;
use crate::model::Path;
use crate::tool::Tool;
use crate::world::{Delivery, Files, Machine, World};

type Action = fn(&mut Sim, usize);

/// What people can do in a step, and how often. Each seed leaves out some of the rarer actions and favours others.
const PEOPLE: &[(u32, Action)] = &[
    (30, users::write),
    (2, users::write_large),
    (3, users::read),
    (4, past::restore),
    (3, conflicts::resolve),
];
/// What they do in its place, in the seeds of [`run_typing`].
const PEOPLE_WHO_TYPE: &[(u32, Action)] =
    &[(60, typing::write), (2, typing::write_long), (2, typing::resolve)];
const PURGES_OF_TEXTS: &[(u32, Action)] = &[(3, typing::purge), (8, upkeep::sync)];

/// What else a step can do.
const SURROUNDINGS: &[(u32, Action)] = &[
    (14, carry::everything),
    (8, carry::one_machine),
    (12, carry::some_files),
    (8, carry::all_but_a_day),
    (4, carry::old_versions),
    (3, carry::garbled_file),
    (1, carry::placeholder),
    (1, carry::absence),
    (10, upkeep::compact),
    (3, upkeep::seal),
    (4, upkeep::sync),
    (4, upkeep::let_time_pass),
    (2, upkeep::idle),
    (1, upkeep::join),
    (4, mishaps::fault),
    (3, mishaps::lose_cache),
    (1, mishaps::damage_cache),
    (1, mishaps::folder_away),
    (1, mishaps::wrong_clock),
    (2, mishaps::own_files_go_back),
    (1, mishaps::own_file_damaged),
];

/// What every other seed adds to them.
const FILES: &[(u32, Action)] =
    &[(12, files::store), (3, files::copy), (4, files::read), (5, files::pack), (3, files::retire)];
/// What one seed in three adds.
const COPIES: &[(u32, Action)] = &[(2, twins::copy), (6, twins::restore)];
/// What another one in three adds.
const TWINS: &[(u32, Action)] =
    &[(1, twins::copy), (2, twins::restore), (3, twins::twin), (4, twins::roll_back)];
/// What one seed in seven adds.
const THREADS: &[(u32, Action)] = &[(8, upkeep::seal_amid_work), (6, mishaps::fault_amid_seal)];

/// What two seeds in eleven add, unless they have those or stay in format 1.
const PURGES: &[(u32, Action)] = &[(5, purges::purge), (8, upkeep::sync)];

/// What three seeds in seventeen add, unless they stay in format 1.
const HEIRS: &[(u32, Action)] =
    &[(8, heirs::die), (12, heirs::take_over), (2, heirs::take_over_amid_fault), (10, heirs::forget)];
/// What one of those three adds too.
const MISTAKEN_HEIRS: &[(u32, Action)] = &[(4, heirs::take_over_the_living)];

/// What the seeds add that begin in format 1 and move on.
const UPGRADES: &[(u32, Action)] = &[(8, upkeep::upgrade)];

/// The formats in which a history is played.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formats {
    /// Format 1 throughout.
    First,
    /// Format 1, until some machine upgrades the store.
    Both,
    /// Format 2 throughout.
    Second,
    /// The same, in an encrypted store.
    Encrypted,
}

const MAX_MACHINES: usize = 5;

/// How often each hard case was reached.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts(pub BTreeMap<&'static str, u64>);

impl Counts {
    pub(crate) fn add(&mut self, case: &'static str) {
        *self.0.entry(case).or_default() += 1;
    }

    /// Adds the counts of another run.
    pub fn merge(&mut self, other: &Counts) {
        other.0.iter().for_each(|(case, count)| *self.0.entry(case).or_default() += count);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(case, count)| writeln!(f, "{count:>10}  {case}"))
    }
}

/// What one seed did.
#[derive(Debug, PartialEq)]
pub struct Run {
    /// A line for each event.
    pub history: Vec<String>,
    /// The hard cases in it.
    pub counts: Counts,
    /// The check that failed or the engine's panic, which ended the history.
    pub failure: Option<String>,
}

/// Plays one seed to its end.
pub fn run(seed: u64) -> Run {
    use Formats::{Both, First, Second};
    run_in([First, Both, Both, Second, Second][(seed % 5) as usize], seed)
}

/// The same, in these formats whatever the seed.
pub fn run_in(formats: Formats, seed: u64) -> Run {
    use Formats::First;
    let sim = Sim::new(seed, formats);
    let upgrades = if formats == Formats::Both { UPGRADES } else { &[] };
    let threads = if seed % 7 == 2 { THREADS } else { &[] };
    let has_purges = matches!(seed % 11, 5 | 6) && threads.is_empty() && formats != First;
    let actions = [
        PEOPLE,
        SURROUNDINGS,
        [&[], FILES][(seed % 2) as usize],
        [&[], COPIES, TWINS][(seed % 3) as usize],
        threads,
        upgrades,
        if has_purges { PURGES } else { &[] },
        if matches!(seed % 17, 4..=6) && formats != First { HEIRS } else { &[] },
        if seed % 17 == 6 && formats != First { MISTAKEN_HEIRS } else { &[] },
    ];
    sim.run(&actions.concat())
}

/// Plays a seed in which people edit texts and counters. One in eight is in an encrypted store.
pub fn run_typing(seed: u64) -> Run {
    let mut sim = Sim::new(seed, if seed % 8 == 7 { Formats::Encrypted } else { Formats::Second });
    sim.typing = Some(Typing::default());
    let actions = [
        PEOPLE_WHO_TYPE,
        SURROUNDINGS,
        [&[], COPIES, TWINS][(seed % 3) as usize],
        if seed % 7 == 2 { THREADS } else { &[] },
        // A purge waits for a seal, and the simulator does the work during a seal on the sealing thread.
        if seed % 5 == 1 && seed % 7 != 2 { PURGES_OF_TEXTS } else { &[] },
        if matches!(seed % 17, 4..=7) { HEIRS } else { &[] },
        if seed % 17 == 6 { MISTAKEN_HEIRS } else { &[] },
    ];
    sim.run(&actions.concat())
}

/// What a panic has said.
pub(crate) fn message_of(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic").to_string()
}

/// What the history calls a machine.
fn letter(machine: usize) -> char {
    char::from(b'a' + machine as u8)
}

struct Sim {
    rng: Rng,
    formats: Formats,
    /// Whether every second machine keeps files on demand.
    has_small_disks: bool,
    world: World,
    tool: Tool,
    truth: Truth,
    /// Lets the checks read an encrypted store's files.
    decryptor: Option<RefCell<Decryptor>>,
    /// Present if people type and count, in the place of writing plain values.
    typing: Option<Typing>,
    causes: Causes,
    departures: Departures,
    /// What the checks remember of each machine.
    memories: Vec<Memory>,
    /// The last bytes that a writer gave each file that may only grow.
    grown: BTreeMap<String, Bytes>,
    /// Batches that were acknowledged and have not been seen in a log: their versions and sizes.
    owed: Vec<(u64, usize)>,
    /// Every entry that has been added.
    entries: Vec<Path>,
    /// Every path at or beneath which a user may have deleted an entry.
    removed: BTreeSet<Path>,
    /// The step until which each machine sends and gets nothing.
    away_until: BTreeMap<usize, usize>,
    placeholders: Vec<(usize, String)>,
    /// Each machine's directory in the folder, with each computer that has written there.
    writers: BTreeSet<(String, usize)>,
    backups: BTreeMap<usize, Machine>,
    /// The ids that twins have had.
    shared_ids: BTreeSet<MachineId>,
    /// Each file of such an id, with the machines that have written it since there were twins.
    twins_files: BTreeMap<String, BTreeSet<usize>>,
    /// The paths that a twin has restored before it noticed the other, which may collect the files' chunks meanwhile.
    restored_by_twins: BTreeSet<String>,
    /// Whether any machine has been cloned or restored.
    has_former_ids: bool,
    /// Whether any machine has compacted, or has had the chance to.
    has_compacted: bool,
    /// Whether any clock has been wrong by years.
    has_had_a_wrong_date: bool,
    /// Whether a disk has been told to fail, so that calls may.
    faulty: bool,
    step: usize,
    values: u64,
    history: Vec<String>,
    counts: Counts,
}

impl Sim {
    fn new(seed: u64, formats: Formats) -> Sim {
        let mut rng = Rng::with_seed(seed);
        // Near the end of a month or of a year, so that merged tables are written.
        let mut start = ManualClock::default().now();
        start.0 += (DAY * [0, 14, 106][rng.usize(..3)]).as_micros() as u64;
        let mut world = World::empty(rng.u64(..), Settings::default(), start);
        world.is_encrypted = formats == Formats::Encrypted;
        Sim {
            decryptor: world.is_encrypted.then(|| Decryptor::of(recovery_secret().identity()).into()),
            world,
            rng,
            formats,
            has_small_disks: matches!(seed % 13, 1 | 2),
            tool: Tool::default(),
            truth: Truth::default(),
            typing: None,
            causes: Causes::default(),
            departures: Departures::default(),
            memories: Vec::new(),
            grown: BTreeMap::new(),
            owed: Vec::new(),
            entries: Vec::new(),
            removed: BTreeSet::new(),
            away_until: BTreeMap::new(),
            placeholders: Vec::new(),
            writers: BTreeSet::new(),
            backups: BTreeMap::new(),
            shared_ids: BTreeSet::new(),
            twins_files: BTreeMap::new(),
            restored_by_twins: BTreeSet::new(),
            has_former_ids: false,
            has_compacted: false,
            has_had_a_wrong_date: false,
            faulty: false,
            step: 0,
            values: 0,
            history: Vec::new(),
            counts: Counts::default(),
        }
    }

    fn run(mut self, actions: &[(u32, Action)]) -> Run {
        let failure = catch_unwind(AssertUnwindSafe(|| self.play(actions))).err().map(message_of);
        Run { history: self.history, counts: self.counts, failure }
    }

    fn play(&mut self, actions: &[(u32, Action)]) {
        self.tool.keeps_conflicts = self.rng.bool();
        (0..self.pick(&[2, 2, 3, 3, 3, 4])).for_each(|_| self.add_machine());
        let vary =
            |&(weight, _): &(u32, _)| weight * self.pick(if weight < 8 { &[0, 1, 1, 3] } else { &[1, 1, 2] });
        let weights: Vec<u32> = actions.iter().map(vary).collect();
        let lots: Vec<Action> = actions
            .iter()
            .zip(weights)
            .flat_map(|(&(_, action), weight)| std::iter::repeat_n(action, weight as usize))
            .collect();
        for step in 1..=self.rng.usize(20..100) {
            self.step = step;
            let pause = Duration::from_millis(self.pick(&[0, 1, 700, 5_000, 60_000]));
            self.world.advance(pause);
            let (machine, action) = (self.rng.usize(..self.world.machines.len()), self.pick(&lots));
            self.note_start_of_step(machine);
            action(self, machine);
            self.observe(machine);
            self.check(machine);
        }
        if self.typing.is_some() { self.finish_typing() } else { self.finish() }
    }

    fn has_room(&self) -> bool {
        self.world.machines.len() < MAX_MACHINES
    }

    fn add_machine(&mut self) {
        self.world.settings = Settings {
            checks: None,
            format_of_new_store: if matches!(self.formats, Formats::First | Formats::Both) { 1 } else { 2 },
            history_window: self.pick(&[Duration::ZERO, HOUR, DAY * 30]),
            wide_index: self.rng.bool(),
            files_on_demand: self.has_small_disks && self.world.machines.len() % 2 == 1,
            log_bytes: self.pick(&[300, 1000, 1 << 20]),
            records_per_pass: self.pick(&[3, 1 << 19, 1 << 19, 1 << 19]),
            cache: if self.chance(4) { Tuning::tiny() } else { Tuning::default() },
            objects: ObjectSizes::tiny(),
        };
        let machine = self.world.join();
        let skew = self.pick(&[Duration::ZERO, Duration::ZERO, Duration::from_secs(3), HOUR * 13]);
        self.world[machine].computer.clock.advance(skew);
        let mut memory = Memory::default();
        memory.watcher.key = self.pick(&[None, None, Some("x"), Some("list")]);
        self.memories.push(memory);
        self.say(machine, format!("joins as {}", self.world[machine].id));
        self.observe(machine);
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// True one time in `odds`.
    fn chance(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn say(&mut self, machine: usize, what: impl fmt::Display) {
        self.history.push(format!("{:>3} {} {what}", self.step, letter(machine)));
    }

    /// The result of a call that may fail only on a failing disk.
    #[track_caller]
    fn expect<T>(&mut self, machine: usize, result: leaflog::Result<T>) -> Option<T> {
        let error = match result {
            Ok(done) => return Some(done),
            Err(error) => error,
        };
        let met_its_twin = self.has_twin(machine) && error.to_string().contains("new id");
        assert!(self.faulty || met_its_twin, "a call failed for no reason: {error:?}");
        // Scratch files are numbered across the whole process, so their names would differ in a replay.
        let message = error.to_string();
        let in_scratch = message.split_once("scratch").map(|(start, _)| format!("{start}scratch"));
        self.say(machine, format!("  fails: {}", in_scratch.as_ref().unwrap_or(&message)));
        None
    }

    fn catch_up(&mut self, machine: usize) {
        self.say(machine, "catches up");
        let result = self.world[machine].catch_up();
        self.expect(machine, result);
    }

    /// What one version of a file holds. In an encrypted store, that is its plaintext, as far as its pages are right.
    fn plaintext(&self, name: &str, stored: &Bytes) -> Bytes {
        self.decryptor.as_ref().map_or(stored.clone(), |it| it.borrow_mut().plaintext(name, stored))
    }

    /// The logs among some files, with their plaintext.
    fn logs_in(&self, files: &Files) -> Files {
        let logs = files.iter().filter(|(name, _)| log_of(name).is_some());
        logs.map(|(name, stored)| (name.clone(), self.plaintext(name, stored))).collect()
    }

    /// Lets the sync tool and the model see what a machine has written.
    fn observe(&mut self, machine: usize) {
        if !self.world[machine].assert_wrote_only_its_own() {
            return self.note_delivered(machine);
        }
        let mut changes = self.tool.scan(machine, &self.world[machine]);
        if let Some(decryptor) = &self.decryptor {
            decryptor.borrow_mut().learn(&self.tool.held[&machine]);
            for (name, bytes) in &mut changes {
                *bytes = bytes.as_ref().map(|stored| self.plaintext(name, stored));
            }
        }
        self.writers.extend(self.world[machine].ids().iter().map(|id| (format!("machines/{id}"), machine)));
        changes.iter().for_each(|change| self.check_growth(change));
        self.note_twins_files(machine, &changes);
        // A log that is rewritten to nothing has no new files, and only its day's index tells of it.
        let logs_in = |(name, bytes): &Delivery| match bytes {
            Some(bytes) => log_of(name).into_iter().chain(emptied_logs(name, bytes)).collect(),
            None => Vec::new(),
        };
        let mut logs: Vec<_> = changes.iter().flat_map(logs_in).collect();
        // Copies before the rewrites that rest on them.
        logs.sort_by_key(|log| (log.revision, *log));
        logs.dedup();
        self.truth.look_at(&self.logs_in(&self.tool.held[&machine]), logs, &mut self.counts);
        self.note_causes(machine);
    }
}
