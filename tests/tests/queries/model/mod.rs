//! Random writes, deliveries, crashes and lost caches on two machines. After each step, tables and listings are held against
//! a plain model, which works them out from the JSON that `get` gives.

mod listings;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use leaflog::{Batch, ErrorKind, Store};
use leaflog_tests::programs::{World, deliver, files_in};
use serde_json::{Map, Value, json};

use crate::cache_of;

const STEPS: usize = 80;
const KEYS: [&str; 8] = ["a", "ab", "b", "c", "it's", "é", "$link", "z z"];
const FIELDS: [&str; 3] = ["n", "words", "inner"];
const WORDS: [&str; 4] = ["milk", "tea", "jam", "milk tea"];

struct Machine {
    folder: PathBuf,
    home: PathBuf,
    cache: PathBuf,
    store: Option<Store>,
}

impl Machine {
    fn store(&self) -> &Store {
        self.store.as_ref().expect("it runs")
    }

    /// Closes the store, does `meanwhile` to the cache's directory, and opens the store again.
    fn restart(&mut self, meanwhile: impl FnOnce(&Path)) {
        self.store = None;
        meanwhile(&self.cache);
        self.store = Some(Store::open(&self.folder, &self.home).unwrap());
    }
}

fn replace_dir(from: &Path, to: &Path) {
    if to.exists() {
        fs::remove_dir_all(to).unwrap();
    }
    if from.exists() {
        deliver(from, to, |_| true);
    }
}

fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

fn any_value(rng: &mut Rng) -> Value {
    match rng.u8(..12) {
        0..4 => json!(rng.i32(-2..12)),
        4 => json!(f64::from(rng.i32(-2..4)) + 0.5),
        5..8 => json!(pick(rng, &WORDS)),
        8 => pick(rng, &[None, Some(false), Some(true)]).into(),
        9 => json!([rng.u8(..3)]),
        _ => json!({"0": rng.u8(..3)}),
    }
}

fn any_row(rng: &mut Rng) -> Value {
    if rng.u8(..10) == 0 {
        return any_value(rng);
    }
    Map::from_iter((0..rng.usize(..5)).map(|_| (pick(rng, &FIELDS).to_owned(), any_value(rng)))).into()
}

struct Run {
    rng: Rng,
    machines: [Machine; 2],
    entries: Vec<String>,
    versions: Vec<String>,
}

impl Run {
    fn any_row_path(&mut self) -> String {
        match self.rng.choice(&self.entries).filter(|_| self.rng.u8(..3) == 0) {
            Some(entry) => entry.clone(),
            None => format!("{}/{}", pick(&mut self.rng, &tables::PATHS), pick(&mut self.rng, &KEYS)),
        }
    }

    fn add_operation(&mut self, batch: &mut Batch) -> leaflog::Result<()> {
        let row = self.any_row_path();
        let rng = &mut self.rng;
        let (field, top) = (format!("{row}/{}", pick(rng, &FIELDS)), pick(rng, &tables::PATHS));
        match (rng.u8(..40), rng.choice(&self.entries)) {
            (0..10, _) => batch.put(&row, &any_row(rng)),
            (10..18, _) => batch.put(&field, &any_value(rng)),
            (18..20, _) => batch.remove(&field),
            (20..24, _) => batch.remove(&row),
            (24..27, _) => batch.put_text(&field, pick(rng, &WORDS), None),
            (27..29, _) => batch.increment(&field, 1),
            (29..32, Some(owner)) => batch.add_owned(top, &json!({"n": 1, "words": "jam"}), owner),
            (32..34, Some(entry)) => batch.link(&field, entry),
            (34, _) => batch.remove(pick(rng, &[top, "/deep"])),
            (35, _) => batch.put(pick(rng, &[top, "/deep"]), &any_row(rng)),
            _ => batch.add(top, &json!({"n": rng.u8(..9)})),
        }
        .map(drop)
    }

    fn write(&mut self, machine: usize) -> leaflog::Result<()> {
        let mut batch = Batch::new();
        for _ in 0..self.rng.usize(1..4) {
            self.add_operation(&mut batch)?;
        }
        // With so many paths, the log of changes does not list the values.
        if self.rng.u8(..12) == 0 {
            let number = self.rng.u32(..);
            batch.put("/ballast", &Map::from_iter((0..2100).map(|key| (key.to_string(), json!(number)))))?;
        }
        let committed = self.machines[machine].store().commit(batch)?;
        self.entries.extend(committed.added);
        self.versions.extend(committed.version);
        Ok(())
    }

    /// Plays a sync tool that brings the other machine's files, or only some of them.
    fn receive(&mut self, machine: usize) -> leaflog::Result<()> {
        let (from, to) = (&self.machines[1 - machine], &self.machines[machine]);
        from.store().sync()?;
        let dir = Path::new("machines").join(from.store().status()?.machine.id);
        let is_whole = self.rng.bool();
        let mut chosen = files_in(&from.folder.join(&dir));
        chosen.retain(|_| is_whole || self.rng.bool());
        deliver(&from.folder.join(&dir), &to.folder.join(&dir), |file| {
            chosen.iter().any(|other| other == file)
        });
        to.store().catch_up().map(drop)
    }

    fn step(&mut self, machine: usize) -> leaflog::Result<()> {
        let row = self.any_row_path();
        let version = self.rng.choice(&self.versions).cloned().unwrap_or("1".into());
        let part = pick(&mut self.rng, &["index", "tables"]);
        let saved = self.machines[machine].home.with_extension(part);
        let store = || self.machines[machine].store();
        match self.rng.u8(..100) {
            0..55 => return self.write(machine),
            55..72 => return self.receive(machine),
            72..76 => _ = store().undo(&version, &Default::default())?,
            76..80 => _ = store().restore(&row, &version)?,
            80..82 => _ = store().purge(&row)?,
            82..84 => _ = store().compact(true)?,
            84..89 => self.machines[machine].restart(|cache| replace_dir(&cache.join(part), &saved)),
            // A power cut takes the cache or the tables back to an earlier state, each without regard to the other.
            89..96 => self.machines[machine].restart(|cache| replace_dir(&saved, &cache.join(part))),
            96..98 => self.machines[machine].restart(|cache| fs::remove_dir_all(cache).unwrap()),
            _ => store().sync()?,
        }
        Ok(())
    }
}

/// Returns how many rows it has compared.
fn play(seed: u64) -> usize {
    println!("seed {seed}");
    let world = World::new();
    let machines = ["a", "b"].map(|name| {
        let (folder, home) = (world.path(&format!("folder-{name}")), world.path(name));
        let store = Store::open(&folder, &home).unwrap();
        tables::add_to(&store);
        Machine { folder, home, cache: cache_of(&store), store: Some(store) }
    });
    let mut run = Run { rng: Rng::with_seed(seed), machines, entries: Vec::new(), versions: Vec::new() };
    let mut readers = [(); 2].map(|()| listings::Pager::new(&mut run.rng));
    let mut compared = 0;
    for _ in 0..STEPS {
        let machine = run.rng.usize(..2);
        if let Err(error) = run.step(machine) {
            let is_refusal = matches!(
                error.kind(),
                ErrorKind::Refused | ErrorKind::NotFound | ErrorKind::Pending | ErrorKind::Invalid
            );
            assert!(is_refusal, "{error:?}");
        }
        // Tables have to follow several steps at once too.
        if run.rng.u8(..3) > 0 {
            let store = run.machines[machine].store();
            compared += tables::check(store);
            (0..4).for_each(|_| listings::check(store, &mut run.rng));
            readers[machine].check_next_page(store, &mut run.rng);
        }
    }
    compared
}

/// The children of `path`, or `None` if no object is there.
fn children(store: &Store, path: &str) -> Option<Map<String, Value>> {
    let value = match store.get::<Value>(path) {
        Err(error) if error.kind() == ErrorKind::Pending => None,
        value => value.unwrap(),
    };
    // An object that has the one key `$link` may print in a wrapper.
    let mut object = value?.as_object()?.clone();
    Some(object.remove("$literal").map_or(object, |inner| inner.as_object().unwrap().clone()))
}

/// A field of a child. A link is one value, though it prints as an object.
fn field<'v>(child: &'v Value, name: &str) -> Option<&'v Value> {
    if name.starts_with('/') { child.pointer(name) } else { child.as_object()?.get(name) }
}

/// `LEAFLOG_QUERY_SEEDS` asks for more.
#[test]
fn tables_and_listings_agree_with_the_model() {
    let seeds = std::env::var("LEAFLOG_QUERY_SEEDS").map_or(8, |count| count.parse().unwrap());
    let compared: usize = (0..seeds).map(play).sum();
    assert!(compared > 100 * seeds as usize, "only {compared} rows were compared");
}
