//! The same live data after five machines have written daily for ten years.
//!
//! The years pass on a clock of the benchmark's own, which takes Leaflog's test hooks.
//! What is measured, before and after, uses only the public library.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leaflog::internals::{Clock, Host, Settings, Setup};
use leaflog_format::Time;

use crate::disk;
use crate::probe::{Figures, Work};
use crate::sections::Bench;
use crate::stores::LEAFLOG;
use crate::stores::leaflog::{self as ours, WRITER};

const HOMES: [&str; 5] = [WRITER, "second", "third", "fourth", "fifth"];
const DAYS: usize = 3653;
const WRITES_A_DAY: usize = 3;
/// Upkeep looks at every file of its machine, so doing it daily would make the years take hours.
const UPKEEP_DAYS: usize = 28;
/// How many different fields are written, over and over.
const WORKING_SET: usize = 1000;
const DAY: Duration = Duration::from_secs(86_400);

struct Calendar(AtomicU64);

impl Clock for Calendar {
    fn now(&self) -> Time {
        Time(self.0.load(Relaxed))
    }

    fn elapsed(&self) -> Duration {
        Duration::from_micros(self.now().0)
    }
}

impl Calendar {
    fn advance(&self, duration: Duration) {
        self.0.fetch_add(duration.as_micros() as u64, Relaxed);
    }
}

fn only_dir(dir: &Path) -> io::Result<PathBuf> {
    let mut dirs = fs::read_dir(dir)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    dirs.next().ok_or_else(|| io::ErrorKind::NotFound.into())
}

impl Bench<'_> {
    /// Makes both stores. It takes minutes and measures nothing, so it is done once.
    pub fn age(&mut self) -> Result<()> {
        if self.dir.join("aged/done").exists() {
            return Ok(());
        }
        for (name, days) in [("young", 0), ("aged", DAYS)] {
            let (dir, real) = (self.dir.join(name), Host::real());
            disk::remove(&dir)?;
            let calendar =
                Arc::new(Calendar((real.clock.now().0 - (DAY * days as u32).as_micros() as u64).into()));
            let open = |home: &str| {
                drop(leaflog::Store::options().catch_up(false).open(ours::folder(&dir), dir.join(home))?);
                let state = only_dir(&dir.join(home).join("state"))?;
                let cache = dir.join(home).join("cache").join(state.file_name().context("no store")?);
                let (host, folder) = (Host { clock: calendar.clone(), ..real.clone() }, ours::folder(&dir));
                Ok(Setup { host, folder, state, cache, settings: Settings::default() }.open()?)
            };
            let stores = HOMES.into_iter().map(open).collect::<Result<Vec<_>>>()?;
            crate::stores::Store::import(&stores[0], &self.data().rows())?;
            stores[0].seal()?;
            self.write_daily(&stores, &calendar, days)?;
            stores.iter().try_for_each(|store| store.seal().map(drop))?;
            stores.iter().try_for_each(|store| store.maintain().map(drop))?;
            stores.iter().chain(&stores).try_for_each(leaflog::Store::sync)?;
            ensure!(stores.iter().all(leaflog::Store::is_complete), "the machines are not complete");
        }
        Ok(fs::write(self.dir.join("aged/done"), "")?)
    }

    /// Each machine writes a few fields again with the values that they have. That seals its day before.
    fn write_daily(&self, stores: &[leaflog::Store], calendar: &Calendar, days: usize) -> Result<()> {
        let questions = self.data().questions()?;
        let mut paths = questions.asked().into_iter().take(WORKING_SET).map(ours::path).cycle();
        for day in 0..days {
            for store in stores {
                store.catch_up()?;
                for path in paths.by_ref().take(WRITES_A_DAY) {
                    store.put(&path, &store.get::<String>(&path)?.context("no such field")?)?;
                }
                if day % UPKEEP_DAYS == 0 {
                    store.maintain()?;
                }
            }
            calendar.advance(DAY);
            if day % 365 == 0 {
                eprintln!("year {} of 10", day / 365);
            }
        }
        Ok(())
    }

    pub fn aged(&mut self) -> Result<()> {
        self.age()?;
        for name in ["young", "aged"].repeat(self.rounds) {
            let dir = self.dir.join(name);
            self.measure(&format!("{name} read"), Work::Read, LEAFLOG, &dir)?;
            for _ in 0..5 {
                self.measure(&format!("{name} open"), Work::Open, LEAFLOG, &dir)?;
                self.as_newcomer(&format!("{name} first read"), Work::FirstRead, &dir)?;
            }
            let files = disk::files_in(&ours::folder(&dir))?.len() as f64;
            self.note(name, LEAFLOG, Figures::from([("files".into(), files)]))?;
        }
        Ok(())
    }
}
