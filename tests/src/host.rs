//! A clock that moves only when told, and randomness that repeats.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leaflog::internals::{Clock, Host, Random};
use leaflog_format::Time;
use parking_lot::Mutex;

use crate::memfs::Disk;

/// Sixty minutes.
pub const HOUR: Duration = Duration::from_secs(3600);
/// Twenty-four hours.
pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// The wall time, and the time elapsed. Sleeping moves both at once.
pub struct ManualClock(Mutex<(Time, Duration)>);

impl Default for ManualClock {
    fn default() -> Self {
        ManualClock::at("2026-09-15T12:00:00Z".parse().expect("a valid time"))
    }
}

impl ManualClock {
    /// A clock that reads `now`.
    pub fn at(now: Time) -> Self {
        ManualClock(Mutex::new((now, Duration::ZERO)))
    }

    /// Lets time pass.
    pub fn advance(&self, duration: Duration) {
        let (now, elapsed) = &mut *self.0.lock();
        now.0 += duration.as_micros() as u64;
        *elapsed += duration;
    }

    /// Makes the wall clock jump, either way, with no time passing.
    pub fn set(&self, now: Time) {
        self.0.lock().0 = now;
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Time {
        self.0.lock().0
    }

    fn elapsed(&self) -> Duration {
        self.0.lock().1
    }
}

/// The same bytes for the same seed.
pub struct SeededRandom(Mutex<Rng>);

impl SeededRandom {
    /// A source that starts from `seed`.
    pub fn new(seed: u64) -> Self {
        SeededRandom(Mutex::new(Rng::with_seed(seed)))
    }

    /// A source that gives the same bytes as this one from now on.
    pub fn fork(&self) -> Self {
        Self::new(self.0.lock().get_seed())
    }
}

impl Random for SeededRandom {
    fn fill(&self, bytes: &mut [u8]) -> io::Result<()> {
        self.0.lock().fill(bytes);
        Ok(())
    }
}

/// A simulated computer, which outlives the processes on it.
#[derive(Clone)]
pub struct Computer {
    /// Tells it from others.
    pub name: String,
    /// Its disk.
    pub disk: Disk,
    /// Its clock.
    pub clock: Arc<ManualClock>,
    /// Its randomness, which goes on from one process to the next.
    pub random: Arc<SeededRandom>,
}

impl Computer {
    /// A computer with an empty disk.
    pub fn new(name: &str, seed: u64) -> Computer {
        let random = Arc::new(SeededRandom::new(seed));
        Computer { name: name.into(), disk: Disk::default(), clock: Arc::default(), random }
    }

    /// What a process that starts now gets. After a kill or a power cut, ask for a new one.
    pub fn host(&self) -> Host {
        Host {
            fs: self.disk.mount(),
            clock: self.clock.clone(),
            random: self.random.clone(),
            id: self.name.clone(),
        }
    }
}
