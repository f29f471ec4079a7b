//! Real threads on two machines: writers, watchers, readers, seals, compaction, passes, restores and checks, all at once.
//!
//! The [simulator](crate::sim) runs each call to its end, so it cannot find a fault between two calls that overlap.
//! Here a seed fixes what each thread does, and the scheduler chooses the order. Each [writer](writer) owns a part of
//! the tree, so it knows every state that its part has had, whatever the others do.

mod observers;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use leaflog::internals::{CheckIntervals, Clock, ObjectSizes, Settings, Tuning};
use leaflog::{Error, ErrorKind};
use parking_lot::{Mutex, RwLock};
use serde_json::Value;

use self::writer::Writer;
use crate::host::{DAY, HOUR, ManualClock};
use crate::sim::Counts;
use crate::world::{A, B, World};

/// Two on each machine.
const WRITERS: usize = 4;
/// How many things each of them does.
const STEPS: usize = 40;
/// The path that every writer writes, so that there are conflicts.
const CONTESTED: &str = "/contested";

/// What the threads of one round share.
struct Round {
    world: World,
    /// Each state that each writer's document has had or is about to have, by its count of changes.
    states: [Mutex<BTreeMap<u64, Value>>; WRITERS],
    /// Whether compaction drops history at once.
    discards_history: bool,
    /// Is held for writing while a whole day passes.
    calendar: RwLock<()>,
    writers_are_done: AtomicBool,
    counts: Mutex<Counts>,
}

/// Lets the other threads end, even if a writer fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Plays one seed, and panics if a check fails.
pub fn run(seed: u64) -> Counts {
    let mut rng = Rng::with_seed(seed);
    let round = Round::new(&mut rng);
    let last_states: Vec<_> = std::thread::scope(|scope| {
        let round = &round;
        let _ending = Ending(&round.writers_are_done);
        for machine in [A, B] {
            for task in [Round::carry, Round::keep_up, Round::compact, observers::check, observers::resolve] {
                let mut rng = rng.fork();
                scope.spawn(move || round.repeat(&mut rng, |rng| task(round, machine, rng)));
            }
            let mut rng = rng.fork();
            scope.spawn(move || observers::read_and_watch(round, machine, &mut rng));
        }
        let writers = (0..WRITERS).map(|number| Writer::new(round, number, rng.fork()));
        let writers: Vec<_> = writers.map(|writer| scope.spawn(|| writer.run(STEPS))).collect();
        writers.into_iter().flat_map(|writer| writer.join().expect("a writer has failed")).collect()
    });
    round.check_end(&last_states);
    round.counts.into_inner()
}

impl Round {
    fn new(rng: &mut Rng) -> Self {
        let settings = Settings {
            checks: Some(CheckIntervals {
                presence: Duration::from_secs(1),
                content: Duration::from_secs(2),
            }),
            history_window: [HOUR, DAY * 30][rng.usize(..2)],
            wide_index: rng.bool(),
            files_on_demand: false,
            log_bytes: [1000, 1 << 20][rng.usize(..2)],
            records_per_pass: [10, 1 << 19][rng.usize(..2)],
            cache: if rng.bool() { Tuning::tiny() } else { Tuning::default() },
            objects: ObjectSizes::default(),
            format_of_new_store: leaflog_format::FORMAT,
        };
        let mut world = World::empty(rng.u64(..), settings, ManualClock::default().now());
        (0..2).for_each(|_| _ = world.join());
        world.settle();
        let (states, calendar, writers_are_done, counts) = Default::default();
        Self { world, states, discards_history: rng.u8(..3) == 0, calendar, writers_are_done, counts }
    }

    fn count(&self, case: &'static str) {
        self.counts.lock().add(case);
    }

    fn let_time_pass(&self, time: Duration) {
        self.world.machines.iter().for_each(|machine| machine.computer.clock.advance(time));
    }

    /// Does `task` again and again, with short pauses, until the writers are done.
    fn repeat(&self, rng: &mut Rng, mut task: impl FnMut(&mut Rng)) {
        while !self.writers_are_done.load(Ordering::SeqCst) {
            task(rng);
            std::thread::sleep(Duration::from_micros(rng.u64(..10_000)));
        }
    }

    /// The answer to a call that needs files of the other machine, or old files of this one. Those are replaced
    /// while it runs, so it may have to be made again.
    #[track_caller]
    fn unless_pending<T>(&self, answer: Result<T, Error>) -> Option<T> {
        match answer {
            Err(error) if error.kind() == ErrorKind::Pending => {
                self.count("a call that was pending");
                None
            }
            answer => Some(answer.expect("a call has failed")),
        }
    }

    /// Brings a machine the other one's files in any order, and has it read them.
    fn carry(&self, machine: usize, rng: &mut Rng) {
        let mut deliveries = self.world.undelivered(1 - machine, machine);
        rng.shuffle(&mut deliveries);
        deliveries.iter().for_each(|delivery| self.world[machine].receive(delivery));
        self.world[machine].catch_up().expect("catch up");
        self.count("a pass");
    }

    fn keep_up(&self, machine: usize, rng: &mut Rng) {
        let store = &self.world[machine];
        match rng.u8(..8) {
            0 => {
                let _no_retry_is_under_way = self.calendar.write();
                self.let_time_pass(DAY);
            }
            1..4 => store.seal().map(|day| day.map_or((), |_| self.count("a seal"))).expect("seal"),
            4..6 => store.sync().expect("sync"),
            _ => _ = self.unless_pending(store.maintain()),
        }
    }

    fn compact(&self, machine: usize, rng: &mut Rng) {
        let compacted = self.unless_pending(self.world[machine].compact(self.discards_history && rng.bool()));
        if compacted.is_some_and(|done| done.logs_rewritten > 0) {
            self.count("a compaction that rewrote logs");
        }
    }

    /// Every machine, and a new one, ends with each writer's last state and with the same conflicts.
    fn check_end(&self, last_states: &[(String, Option<Value>)]) {
        // Upkeep that met late files shows as a warning until it has had another turn.
        self.world.settle();
        self.let_time_pass(HOUR);
        for machine in &self.world.machines {
            machine.maintain().expect("maintain");
        }
        let tree = self.world.converged();
        for (path, state) in last_states {
            assert_eq!(tree.pointer(path), state.as_ref(), "{path} is not as its writer left it");
        }
        let losers = |store: &leaflog::Store| {
            let conflicts = store.conflicts("/").expect("conflicts").into_iter();
            conflicts.map(|conflict| (conflict.path, conflict.loser.version)).collect::<Vec<_>>()
        };
        let agreed = losers(&self.world[A].newcomer());
        assert!(
            agreed.iter().all(|(path, _)| path == CONTESTED),
            "a path with one writer has a conflict: {agreed:?}"
        );
        for machine in &self.world.machines {
            assert_eq!(losers(machine), agreed);
            let findings = machine.doctor().expect("doctor").findings;
            assert!(findings.is_empty(), "{findings:?}");
        }
    }
}
