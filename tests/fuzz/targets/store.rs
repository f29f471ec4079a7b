//! The whole engine, on a store in which one file is the fuzzer's and every checksum that leads to it holds.
//!
//! The file may be of the folder, or the journal, state or cache of a machine. Any answer will do, but no panic.
#![no_main]

use std::io;

use leaflog::{Level, ListOptions, Snapshot, Store};
use leaflog_fuzz::host::{Computer, DAY};
use leaflog_fuzz::mutate::mutate;
use leaflog_fuzz::sample::{SAMPLE, open};
use leaflog_fuzz::{plant_seeds, repository, seal};

fn computer_with(name: &str, bytes: &[u8]) -> Computer {
    let computer = SAMPLE.computer();
    for (name, bytes) in seal::all(name, bytes) {
        if SAMPLE.files.get(&name) != Some(&bytes) {
            computer.disk.put(name, bytes);
        }
    }
    computer
}

/// Shows that changed bytes do get past the checksums: of a sealed log, and of a pack log.
fn start() {
    let newcomer = |name: &str, bytes: &[u8]| {
        let store = open(&computer_with(name, bytes), "newcomer").unwrap();
        assert!(store.sync().is_ok() && store.is_complete(), "{name}: {:?}", store.status());
        store
    };
    let (old, new) = (b"as written", b"as changed");
    let find = |(name, bytes): (&'static String, &Vec<u8>)| Some((name, memchr::memmem::find(bytes, old)?));
    let (name, at) = SAMPLE.files.iter().filter(|(name, _)| name.ends_with(".data")).find_map(find).unwrap();
    let mut bytes = SAMPLE.files[name].clone();
    bytes[at..at + new.len()].copy_from_slice(new);
    assert_eq!(newcomer(name, &bytes).get::<String>("/plain").unwrap().unwrap(), "as changed");

    let (name, mut bytes) =
        SAMPLE.files.clone().into_iter().find(|(name, _)| name.ends_with(".keeper")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    assert!(repository::answers(&newcomer(&name, &bytes), &SAMPLE.clone));
    plant_seeds("store", SAMPLE.seeds());
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    let Some((name, bytes)) = SAMPLE.pick(input) else { return };
    let computer = computer_with(name, bytes);
    // The newcomer first, since the writer puts its own files right.
    for machine in if name.starts_with("/folder") { &["newcomer", "a"][..] } else { &["a"] } {
        let Ok(store) = open(&computer, machine) else { continue };
        read(&store);
        if *machine == "a" {
            let _ = store.repair();
        }
        let _ = (store.put("/x/y", &2), store.add("/tasks", &serde_json::json!({})), store.remove("/lists"));
        computer.clock.advance(DAY);
        let _ = (store.maintain(), store.compact(true), store.status());
    }
});

fn read(store: &Store) {
    let _ = (store.sync(), store.status(), store.history("/"), store.conflicts("/"));
    let snapshots = [Ok(store.snapshot()), store.snapshot_uncached(), store.snapshot_at("1h")];
    snapshots.into_iter().flatten().for_each(|snapshot| read_tree(&snapshot));
    repository::answers(store, &SAMPLE.clone);
    let _ = store.verify(Level::Content, true);
}

fn read_tree(snapshot: &Snapshot) {
    let _ = snapshot.write_json("/", &mut io::sink());
    let _ = snapshot
        .list("/tasks", &ListOptions::default(), &mut |task| snapshot.refs(&task.path).map(drop).or(Ok(())));
    for file in ["/packed", "/loose"] {
        let _ = snapshot.open_file(file).and_then(|mut file| file.copy_to(&mut io::sink()));
    }
}
