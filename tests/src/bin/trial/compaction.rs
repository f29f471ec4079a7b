//! A service compacts a long history, while it is asked to read and write.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use leaflog_tests::programs::{World, files_in};
use serde_json::{Map, Value, json};

use crate::measure::{megabytes, peak_memory, summary, time};

const ROUNDS: usize = 10;
const FIELDS: usize = 10;

/// Each round overwrites every field, except in a few rows that have stopped changing. So each log keeps some
/// live records, which have to be copied.
fn row(number: usize, round: usize) -> Value {
    let value = |field| json!(format!("{number} {field} {}", round.min(number % 100)));
    Value::Object((0..FIELDS).map(|field| (format!("field{field}"), value(field))).collect::<Map<_, _>>())
}

/// All the history is in one day, which is the hardest case: its index is built, and then built again.
pub fn run(world: &World, rows: usize) {
    let (agent, file) = (world.machine("a"), world.path("rows.jsonl"));
    for round in 0..ROUNDS {
        let line =
            |number: usize| format!("{}\n", json!({"key": number.to_string(), "row": row(number, round)}));
        fs::write(&file, (0..rows).map(line).collect::<String>()).unwrap();
        agent.ok(&["import", "/rows", file.to_str().unwrap(), "--key", "key", "--select", "/row"]);
    }
    let describe_folder = |when: &str| {
        let files = files_in(&world.folder());
        let logs = files.iter().filter(|file| file.extension().is_some_and(|extension| extension == "log"));
        let length = |file: &PathBuf| file.metadata().unwrap().len();
        let (records, bytes) = (logs.map(length).sum::<u64>() / 64, files.iter().map(length).sum::<u64>());
        println!("{when}: {records} records, {bytes} bytes");
    };
    describe_folder("before");

    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let (mut reads, mut writes, mut own) = (Vec::new(), Vec::new(), 0f64);
    let took = time(|| {
        let mut compaction = agent.start(&["compact", "--discard-history"]);
        let is_done = AtomicBool::new(false);
        let goes_on = || {
            thread::sleep(Duration::from_millis(100));
            !is_done.load(Ordering::Relaxed)
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                while goes_on() {
                    let number = reads.len() * 7919 % rows;
                    let url = format!("/v1/data/rows/{number}");
                    reads.push(time(|| assert_eq!(service.get(&url).json(), row(number, ROUNDS - 1))));
                }
            });
            scope.spawn(|| {
                while goes_on() {
                    let path = format!("/meanwhile/{}", writes.len());
                    writes.push(time(|| drop(agent.ok(&["put", &path, "1"]))));
                }
            });
            own = peak_memory(service.process.id(), || compaction.is_running());
            is_done.store(true, Ordering::Relaxed);
        });
        assert_eq!(compaction.wait(), 0);
    });
    let resident = megabytes(service.process.id(), "VmHWM");
    println!(
        "compaction: {took:.1?}, at most {own:.0} MB of its own, and {resident:.0} MB with mapped files"
    );
    assert_eq!(agent.json(&["ls", "/meanwhile", "--count"]), writes.len());
    for (what, times) in [("reads", reads), ("writes", writes)] {
        println!("{what} meanwhile: {}", summary(times));
    }
    describe_folder("after");
    agent.ok(&["verify"]);
}
