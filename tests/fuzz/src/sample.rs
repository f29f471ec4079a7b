//! A small store in memory that has every kind of file, always with the same bytes.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use leaflog::internals::git::Call;
use leaflog::internals::{Clock, ObjectSizes, Settings, Setup};
use leaflog::{Batch, Result, Store};
use serde_json::json;

use crate::host::{Computer, DAY};
use crate::{repository, seal};

/// Bytes by their absolute path.
pub type Files = BTreeMap<String, Vec<u8>>;

pub struct Sample {
    /// The computer of two machines, `a` and `b`. Neither is running.
    computer: Computer,
    /// The folder's files, and those of the home of `a`.
    pub files: Files,
    /// The length of the pack log, and of its index, after each push.
    pub push_ends: BTreeMap<String, Vec<usize>>,
    /// What a clone of the repository asks.
    pub clone: Vec<Call>,
}

pub static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let computer = Computer::new("sample", 1);
    let mut push_ends = BTreeMap::<_, Vec<_>>::new();
    let note_ends = || {
        for (name, bytes) in computer.disk.files("/folder").iter().filter(|(name, _)| name.contains("/git/"))
        {
            push_ends.entry(format!("/folder/{name}")).or_default().push(bytes.len());
        }
    };
    let clone = write(&computer, note_ends).expect("the sample can be written");
    let files =
        computer.disk.files("/").into_iter().map(|(name, bytes)| (format!("/{name}"), bytes.to_vec()));
    let mut files: Files =
        files.filter(|(name, bytes)| !name.starts_with("/b/") && !bytes.is_empty()).collect();
    // Most of a journal is zeros that wait for frames.
    for (_, bytes) in files.iter_mut().filter(|(name, _)| name.contains("/journal/")) {
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0) + 64);
    }
    Sample { computer, files, push_ends, clone }
});

impl Sample {
    /// A copy of the computer, to do with as one likes.
    pub fn computer(&self) -> Computer {
        let copy = Computer { disk: self.computer.disk.fork(), ..Computer::new("sample", 2) };
        copy.clock.set(self.computer.clock.now());
        copy
    }

    /// The file that an input's first byte picks, and the rest of the input.
    pub fn pick<'a>(&self, input: &'a [u8]) -> Option<(&str, &'a [u8])> {
        let (&number, rest) = input.split_first()?;
        Some((self.files.keys().nth(number.into())?, rest))
    }

    /// For each file, the input that picks it and leaves it as it is. Payloads also come uncompressed.
    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        assert!(self.files.len() < 200);
        (0..).zip(&self.files).flat_map(|(number, (name, bytes))| {
            let forms = [Some(bytes.clone()), name.ends_with(".data").then(|| seal::inflate(bytes))];
            forms.into_iter().flatten().map(move |bytes| [vec![number], bytes].concat())
        })
    }
}

/// Opens the store as the machine `name`, which joins if it has not.
pub fn open(computer: &Computer, name: &str) -> Result<Store> {
    let objects = ObjectSizes {
        chunk_bytes: 1024,
        manifest_parts: 4,
        block_bytes: 512,
        loose_objects: 2,
        ..Default::default()
    };
    let settings = Settings { wide_index: name == "b", objects, ..Settings::default() };
    let [state, cache] = ["state", "cache"].map(|part| format!("/{name}/{part}").into());
    let setup = Setup { host: computer.host(), folder: "/folder".into(), state, cache, settings };
    computer.disk.create_dirs("/folder");
    if setup.machine()?.is_none() {
        setup.init(Some(name), false)?;
    }
    setup.open()
}

/// An empty store, complete, on a computer of its own.
pub fn fresh() -> Store {
    let store = open(&Computer::new("fresh", 1), "a").unwrap();
    store.catch_up().unwrap();
    store
}

fn write(computer: &Computer, after_push: impl FnMut()) -> Result<Vec<Call>> {
    let (a, b) = (open(computer, "a")?, open(computer, "b")?);
    let mut batch = Batch::new();
    batch.add("/lists", &json!({"n": 1}))?.add_owned("/tasks", &json!({}), "$0")?.link("/link", "$1")?;
    let gone = a.commit(batch.add("/tasks", &json!({"n": 2}))?.put("/x/y", &[1])?.clone())?.added.remove(2);
    b.put("/x/y", "lost or won")?;
    b.seal()?;
    a.sync()?;
    b.sync()?;
    b.remove(&gone)?;
    b.seal()?;
    a.put_file("/packed", (0..700).map(|n| format!("{n} ")).collect::<String>().as_bytes())?;
    a.pack_build(true)?;
    a.compact(true)?;

    // A later month gives the first a merged table.
    computer.clock.advance(DAY * 31);
    a.put("/plain", "as written")?;
    a.put("/x", &json!({"z": "compressed ".repeat(60), "large": "l".repeat(66_000)}))?;
    // Each of these is a bundle, and the last is one whose members say what they have replaced.
    a.put("/doc", &json!({"a": 1, "b": {"c": [2], "d": {}}, "e": 3, "f": 4}))?;
    a.put("/flat", &json!({"a": 1, "b": 2}))?;
    a.put("/flat", &json!({"a": 3, "b": 4, "c": 5}))?;
    a.seal()?;
    computer.clock.advance(DAY);
    a.put("/open", &json!({"a": 1, "b": {"c": 2}}))?;
    a.put_file("/loose", &b"a small file"[..])?;
    a.remove("/x/z")?;
    a.add("/tasks", &json!({"open": true}))?;
    a.sync()?;
    b.sync()?;
    let clone = repository::push(&b, after_push)?;
    b.sync()?;
    a.sync()?;
    // The last write is not announced, so the next start replays the journal.
    drop((a, b));
    let a = open(computer, "a")?;
    a.commit(Batch::new().put("/x/last", &true)?.idempotency_key("key").clone())?;
    computer.disk.kill();
    Ok(clone)
}
