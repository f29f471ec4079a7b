//! The sections of the benchmark. Each runs its stores in turn, round after round, so that they share the
//! machine's good and bad moments.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;

use crate::data::Data;
use crate::disk;
use crate::probe::{EDITORS, Figures, NEWCOMER, Probe, Work, edits};
use crate::results::Results;
use crate::stores::leaflog::{self as ours, WRITER};
use crate::stores::{ENCRYPTED, LEAFLOG, PER_DOCUMENT, PER_FIELD, Store, mergeable};

/// Short work is repeated this many times as often.
pub const SHORT: usize = 5;

/// More than any store writes for one copy of the data.
const TOUCHED_BYTES: usize = 500_000_000;

pub fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let started = Instant::now();
    work().map(|done| (started.elapsed().as_secs_f64() * 1e3, done))
}

pub struct Bench<'a> {
    /// Holds the data and the stores of one size.
    pub dir: PathBuf,
    pub scale: usize,
    pub rounds: usize,
    /// If not empty, the only stores to run.
    pub only: &'a [String],
    pub results: &'a mut Results,
}

impl Bench<'_> {
    pub fn data(&self) -> Data {
        Data(self.dir.join("data"))
    }

    fn chosen(&self, stores: &[&'static str]) -> Vec<&'static str> {
        let is_chosen = |store: &&str| self.only.is_empty() || self.only.iter().any(|name| name == store);
        [LEAFLOG].iter().chain(stores).copied().filter(is_chosen).collect()
    }

    fn databases(&self) -> Vec<&'static str> {
        self.chosen(&[PER_FIELD, PER_DOCUMENT].concat())
    }

    pub fn spawn(&self, work: Work, store: &str, dir: &Path) -> Result<Figures> {
        if matches!(work, Work::Import | Work::Seal | Work::BuildCache | Work::Export) {
            // A virtual machine may hand idle memory back to its host, and then pays to touch it again.
            // Without this, small work would reuse what the last has just freed, and large work would not.
            drop(std::hint::black_box(vec![1u8; self.scale * TOUCHED_BYTES]));
        }
        Probe { work, store: store.into(), dir: dir.into(), data: self.data().0 }.spawn()
    }

    pub fn note(&mut self, name: &str, store: &str, figures: Figures) -> Result<()> {
        self.results.add(self.scale, name, store, figures)
    }

    pub fn measure(&mut self, name: &str, work: Work, store: &str, dir: &Path) -> Result<()> {
        let figures = self.spawn(work, store, dir)?;
        self.note(name, store, figures)
    }

    fn import_into(&self, store: &str, dir: &Path) -> Result<Figures> {
        disk::remove(dir)?;
        fs::create_dir_all(dir)?;
        disk::settle(dir)?;
        self.spawn(Work::Import, store, dir)
    }

    /// A store of the data alone, in a directory with this name. Leaflog's day is sealed.
    pub fn fresh(&self, store: &str, name: &str) -> Result<PathBuf> {
        let dir = self.dir.join(name);
        self.import_into(store, &dir)?;
        if store == LEAFLOG {
            self.spawn(Work::Seal, store, &dir)?;
        }
        Ok(disk::settle(&dir).map(|()| dir)?)
    }

    /// The store that the last import left, which nothing has written to since.
    fn imported(&self, store: &str) -> Result<PathBuf> {
        let dir = self.dir.join(store);
        if dir.exists() { Ok(dir) } else { self.fresh(store, store) }
    }

    pub fn import(&mut self) -> Result<()> {
        let json_bytes = fs::metadata(self.data().rows())?.len() as f64;
        for store in self.databases().repeat(self.rounds) {
            let dir = self.dir.join(store);
            let mut figures = self.import_into(store, &dir)?;
            let times_json = |dir: &Path| disk::bytes_in(dir).map(|bytes| bytes as f64 / json_bytes);
            if store == LEAFLOG {
                self.measure("seal", Work::Seal, store, &dir)?;
                figures.insert("home × JSON".into(), times_json(&dir.join(WRITER))?);
                figures.insert("folder and home × JSON".into(), times_json(&dir)?);
            }
            figures.insert(
                "× JSON".into(),
                times_json(&if store == LEAFLOG { ours::folder(&dir) } else { dir })?,
            );
            self.note("import", store, figures)?;
        }
        Ok(())
    }

    pub fn read(&mut self) -> Result<()> {
        for (name, work, rounds) in
            [("read", Work::Read, self.rounds), ("open", Work::Open, self.rounds * SHORT)]
        {
            for store in self.databases().repeat(rounds) {
                self.measure(name, work, store, &self.imported(store)?)?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        let stores = self.databases();
        let dirs = stores
            .iter()
            .map(|store| self.fresh(store, &format!("{store}, edited")))
            .collect::<Result<Vec<_>>>()?;
        for (store, dir) in stores.iter().zip(&dirs).cycle().take(stores.len() * self.rounds) {
            disk::settle(dir)?;
            self.measure("commit", Work::Commit, store, dir)?;
        }
        Ok(dirs.iter().try_for_each(|dir| disk::remove(dir))?)
    }

    /// Measures a machine that joins Leaflog's folder in `dir`, and then removes it.
    pub fn as_newcomer(&mut self, name: &str, work: Work, dir: &Path) -> Result<()> {
        let machines =
            || fs::read_dir(ours::folder(dir).join("machines"))?.map(|entry| Ok(entry?.path())).collect();
        let before: Result<BTreeSet<PathBuf>> = machines();
        disk::settle(dir)?;
        self.measure(name, work, LEAFLOG, dir)?;
        machines()?.difference(&before?).try_for_each(|joined| disk::remove(joined))?;
        Ok(disk::remove(&dir.join(NEWCOMER))?)
    }

    /// What only Leaflog does.
    pub fn folder(&mut self) -> Result<()> {
        let dir = self.imported(LEAFLOG)?;
        for _ in 0..self.rounds {
            self.as_newcomer("build cache", Work::BuildCache, &dir)?;
            self.measure("export", Work::Export, LEAFLOG, &dir)?;
            for _ in 0..SHORT {
                self.as_newcomer("first read", Work::FirstRead, &dir)?;
                self.measure("verify", Work::Verify, LEAFLOG, &dir)?;
            }
        }
        let unsealed = self.dir.join("unsealed");
        self.import_into(LEAFLOG, &unsealed)?;
        (0..self.rounds)
            .try_for_each(|_| self.as_newcomer("first read, unsealed", Work::FirstRead, &unsealed))?;
        Ok(disk::remove(&unsealed)?)
    }

    /// An encrypted store and a plain one take turns. Each round has new stores.
    pub fn encryption(&mut self) -> Result<()> {
        let dir = self.dir.join("paired");
        for store in [LEAFLOG, ENCRYPTED].repeat(self.rounds) {
            let mut figures = self.import_into(store, &dir)?;
            self.measure("paired seal", Work::Seal, store, &dir)?;
            figures.insert("folder MB".into(), disk::bytes_in(&ours::folder(&dir))? as f64 / 1e6);
            self.note("paired import", store, figures)?;
            for (name, work) in [
                ("paired read", Work::Read),
                ("paired open", Work::Open),
                ("paired build cache", Work::BuildCache),
                ("paired commit", Work::Commit),
            ] {
                disk::settle(&dir)?;
                self.measure(name, work, store, &dir)?;
            }
        }
        Ok(disk::remove(&dir)?)
    }

    pub fn merge(&mut self) -> Result<()> {
        let questions = self.data().questions()?;
        let asked = questions.asked();
        for store in self.chosen(&mergeable::NAMES) {
            if store == LEAFLOG {
                self.merge_leaflog(&asked)?;
                continue;
            }
            let dir = self.dir.join(store);
            let mut figures = self.import_into(store, &dir)?;
            figures.insert(
                "× JSON".into(),
                disk::bytes_in(&dir)? as f64 / fs::metadata(self.data().rows())?.len() as f64,
            );
            self.note("import", store, figures)?;
            for (number, editor) in EDITORS.into_iter().enumerate() {
                let mut replica = mergeable::new(store)?;
                replica.load(&fs::read(dir.join("snapshot"))?, &[])?;
                fs::write(dir.join(editor), replica.edit(&edits(&asked, number), editor)?)?;
            }
            for _ in 0..self.rounds {
                self.measure("open", Work::Open, store, &dir)?;
                self.measure("open merging", Work::OpenMerging, store, &dir)?;
            }
        }
        Ok(())
    }

    /// The writer's cache is put back before each round, so that each takes in all the edits.
    fn merge_leaflog(&mut self, asked: &[crate::data::Question]) -> Result<()> {
        let dir = self.fresh(LEAFLOG, "merging")?;
        let (cache, kept) = (dir.join(WRITER).join("cache"), dir.join("kept"));
        drop(ours::open(&dir, WRITER)?);
        disk::copy(&cache, &kept)?;
        let editors = EDITORS.map(|editor| ours::open(&dir, editor));
        for (number, store) in editors.into_iter().enumerate() {
            let store = store?;
            edits(asked, number)
                .into_iter()
                .try_for_each(|field| Store::commit(&store, field, EDITORS[number]))?;
        }
        for _ in 0..self.rounds * SHORT {
            disk::copy(&kept, &cache)?;
            disk::settle(&dir)?;
            self.measure("open merging", Work::OpenMerging, LEAFLOG, &dir)?;
        }
        Ok(disk::remove(&dir)?)
    }
}
