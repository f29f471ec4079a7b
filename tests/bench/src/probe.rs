//! One measurement in a process of its own, so that it starts with nothing open and its memory is its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leaflog::{ExportOptions, Level};
use serde::{Deserialize, Serialize};

use crate::data::{Answers, Data, KEY, Question};
use crate::disk;
use crate::stores::leaflog::{self as ours, WRITER};
use crate::stores::{self, Store, mergeable};

/// The machines that edit apart, and how many edits each makes.
pub const EDITORS: [&str; 3] = ["editor-1", "editor-2", "editor-3"];
pub const EDITS: usize = 1000;
/// The home of a machine that has just joined.
pub const NEWCOMER: &str = "newcomer";
const COMMITS: usize = 4000;
const WRITERS: usize = 16;
/// The memory that the questions take, which is not the store's.
const BEFORE: &str = "before MB";

/// Figures by name. A name ends in its unit.
pub type Figures = BTreeMap<String, f64>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Work {
    Import,
    Seal,
    Open,
    Read,
    Commit,
    /// Opens with the editors' writes to take in.
    OpenMerging,
    /// The first read of a newcomer, through the folder's indexes.
    FirstRead,
    BuildCache,
    Verify,
    Export,
}

#[derive(Serialize, Deserialize)]
pub struct Probe {
    pub work: Work,
    pub store: String,
    pub dir: PathBuf,
    pub data: PathBuf,
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let started = Instant::now();
    work().map(|done| (done, started.elapsed().as_secs_f64()))
}

/// A process's anonymous and its mapped resident memory, in MB.
fn memory(process: &str) -> Option<[f64; 2]> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let field = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)?.trim_end_matches("kB").trim().parse().ok())
    };
    Some([field("RssAnon:")?, field("RssFile:")?].map(|kib: f64| kib * 1024.0 / 1e6))
}

/// The fields that one editor sets. They differ from the others' and are never a document's key.
pub fn edits<'a>(asked: &[Question<'a>], editor: usize) -> Vec<Question<'a>> {
    let mut seen = std::collections::HashSet::new();
    let distinct = asked.iter().copied().filter(|question| question.1 != KEY && seen.insert(*question));
    distinct.skip(editor * EDITS).take(EDITS).collect()
}

impl Probe {
    /// Runs this in a child, and adds the peaks of its memory, sampled every 4 ms and at its end.
    pub fn spawn(&self) -> Result<Figures> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut child =
            command.arg("--probe").arg(serde_json::to_string(self)?).stdout(Stdio::piped()).spawn()?;
        let mut peaks = [0f64; 2];
        while child.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_millis(4));
            let now = memory(&child.id().to_string()).unwrap_or_default();
            peaks = [peaks[0].max(now[0]), peaks[1].max(now[1])];
        }
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "{:?} failed for {}", self.work, self.store);
        let mut figures: Figures = serde_json::from_slice(&output.stdout)?;
        for (name, peak) in ["own MB", "mapped MB"].into_iter().zip(peaks) {
            figures.entry(name.into()).and_modify(|at_end| *at_end = at_end.max(peak));
        }
        let before = figures.remove(BEFORE).unwrap_or_default();
        figures.entry("own MB".into()).and_modify(|peak| *peak -= before);
        Ok(figures)
    }

    /// The child's part.
    pub fn run(&self) -> Result<()> {
        let mut figures = Figures::new();
        let mut note = |name: &str, figure: f64| {
            let memory = ["own MB", "mapped MB"].into_iter().zip(memory("self").unwrap_or_default());
            for (name, figure) in memory.chain([(name, figure)]) {
                figures.entry(name.into()).and_modify(|peak| *peak = peak.max(figure)).or_insert(figure);
            }
        };
        let data = Data(self.data.clone());
        if mergeable::NAMES.contains(&&*self.store) {
            self.mergeable(&data, &mut note)?;
        } else {
            self.store(&data, &mut note)?;
        }
        Ok(serde_json::to_writer(std::io::stdout(), &figures)?)
    }

    fn store(&self, data: &Data, note: &mut dyn FnMut(&str, f64)) -> Result<()> {
        let (dir, open) = (&self.dir, || stores::open(&self.store, &self.dir));
        if let Work::Import = self.work {
            note("s", timed(|| open()?.import(&data.rows()))?.1);
            return Ok(());
        }
        let questions = data.questions()?;
        let asked = questions.asked();
        let (package, edited) = (asked[0].0, edits(&asked, 2)[EDITS - 1]);
        note(BEFORE, memory("self").unwrap_or_default()[0]);
        let first_read = |store: Box<dyn Store>, question, expected: &str| {
            let mut found = String::new();
            store.fields(&[question], &mut |value| found = value)?;
            ensure!(found == expected, "a wrong answer: {found}");
            Ok(store)
        };
        match self.work {
            Work::Import => unreachable!("it needs no questions, whose memory would count"),
            Work::Open => note("ms", timed(|| first_read(open()?, (package, KEY), package))?.1 * 1e3),
            Work::OpenMerging => note("ms", timed(|| first_read(open()?, edited, EDITORS[2]))?.1 * 1e3),
            Work::Read => read(&*open()?, &asked, questions.expected()?, note)?,
            Work::Commit => commit(&*open()?, &asked, note)?,
            Work::BuildCache => {
                let build =
                    || first_read(Box::new(ours::open(dir, NEWCOMER)?), (package, KEY), package).map(drop);
                note("s", timed(build)?.1);
            }
            Work::FirstRead => {
                let options = leaflog::Store::options().catch_up(false);
                let (store, joining) = timed(|| Ok(options.open(ours::folder(dir), dir.join(NEWCOMER))?))?;
                let (found, reading) =
                    timed(|| Ok(store.snapshot_uncached()?.get::<String>(&ours::path((package, KEY)))?))?;
                ensure!(found.as_deref() == Some(package), "a wrong answer: {found:?}");
                note("ms", (joining + reading) * 1e3);
                note("without joining ms", reading * 1e3);
            }
            Work::Seal => {
                let store = ours::open(dir, WRITER)?;
                note("s", timed(|| store.seal()?.context("no day was open"))?.1);
            }
            Work::Verify => verify(dir, note)?,
            Work::Export => {
                let (store, to) = (ours::open(dir, WRITER)?, dir.join("export"));
                note("s", timed(|| Ok(store.export(&to, &ExportOptions::default())?))?.1);
                ensure!(disk::bytes_in(&to)? >= fs::metadata(data.rows())?.len(), "the export is short");
                fs::remove_dir_all(to)?;
            }
        }
        Ok(())
    }

    fn mergeable(&self, data: &Data, note: &mut dyn FnMut(&str, f64)) -> Result<()> {
        let (mut replica, snapshot) = (mergeable::new(&self.store)?, self.dir.join("snapshot"));
        if let Work::Import = self.work {
            let save = |bytes: Vec<u8>| {
                File::create(&snapshot).and_then(|mut file| file.write_all(&bytes).and(file.sync_all()))
            };
            note("s", timed(|| Ok(save(replica.import(&data.rows())?)?))?.1);
            return Ok(());
        }
        let questions = data.questions()?;
        let asked = questions.asked();
        let (editors, question, expected) = match self.work {
            Work::OpenMerging => (&EDITORS[..], edits(&asked, 2)[EDITS - 1], EDITORS[2]),
            _ => (&[][..], (asked[0].0, KEY), asked[0].0),
        };
        note(BEFORE, memory("self").unwrap_or_default()[0]);
        let (found, seconds) = timed(|| {
            let updates = editors
                .iter()
                .map(|editor| fs::read(self.dir.join(editor)))
                .collect::<Result<Vec<_>, _>>()?;
            replica.load(&fs::read(&snapshot)?, &updates)?;
            Ok(replica.field(question))
        })?;
        ensure!(found.as_deref() == Some(expected), "a wrong answer: {found:?}");
        note("ms", seconds * 1e3);
        Ok(())
    }
}

/// The first pass also pays for mapping pages in and, in Leaflog, for checking them.
fn read(
    store: &dyn Store,
    asked: &[Question],
    expected: (Answers, Answers),
    note: &mut dyn FnMut(&str, f64),
) -> Result<()> {
    for name in ["first fields /s", "fields /s"] {
        let mut answers = Answers::default();
        note(name, asked.len() as f64 / timed(|| store.fields(asked, &mut |value| answers.field(&value)))?.1);
        ensure!(answers == expected.0, "wrong fields");
    }
    let mut answers = Answers::default();
    note(
        "documents /s",
        asked.len() as f64 / timed(|| store.documents(asked, &mut |found| answers.document(&found)))?.1,
    );
    ensure!(answers == expected.1, "wrong documents");
    Ok(())
}

fn commit(store: &dyn Store, asked: &[Question], note: &mut dyn FnMut(&str, f64)) -> Result<()> {
    let fields: Vec<_> = asked.iter().copied().filter(|question| question.1 != KEY).take(COMMITS).collect();
    for (name, writers) in [("one writer /s", 1), ("16 writers /s", WRITERS)] {
        let value = format!("edited {}", fastrand::u64(..));
        let write = |share: &[Question]| share.iter().try_for_each(|&field| store.commit(field, &value));
        let ((), seconds) = timed(|| {
            std::thread::scope(|scope| {
                let threads: Vec<_> =
                    fields.chunks(COMMITS / writers).map(|share| scope.spawn(|| write(share))).collect();
                threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
            })
        })?;
        let mut right = 0;
        store.fields(&fields, &mut |found| right += usize::from(found == value))?;
        ensure!(right == COMMITS, "a commit was lost");
        note(name, COMMITS as f64 / seconds);
    }
    Ok(())
}

/// BLAKE3 is given each file already in memory, and one core.
fn verify(dir: &Path, note: &mut dyn FnMut(&str, f64)) -> Result<()> {
    let store = ours::open(dir, WRITER)?;
    let (found, seconds) = timed(|| Ok(store.verify(Level::Content, true)?))?;
    let (mut bytes, mut hashing) = (0, 0.0);
    // The object store's few bytes go by SHA-256.
    let is_object = |file: &PathBuf| file.iter().any(|part| part == "objects");
    for file in disk::files_in(&ours::folder(dir))?.into_iter().filter(|file| !is_object(file)) {
        let content = fs::read(file)?;
        bytes += content.len() as u64;
        hashing += timed(|| Ok(std::hint::black_box(blake3::hash(&content))))?.1;
    }
    ensure!(found.problems.is_empty() && found.hashed_bytes == bytes, "not all was verified: {found:?}");
    note("s", seconds);
    note("MB/s", bytes as f64 / seconds / 1e6);
    note("BLAKE3 MB/s", bytes as f64 / hashing / 1e6);
    Ok(())
}
