//! What very large writes cost: memory on both sides, and the time for which a peer's commits wait.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use leaflog_tests::programs::{Process, World};
use serde_json::{Value, json};

use crate::measure::{HTTP, peak_memory, summary, time};

const FIELDS: usize = 500_000;
const FIELDS_IN_A_DOCUMENT: usize = 10;

/// The operations of a batch, given a text to put into each of its values.
type Shape = fn(&str) -> Vec<Value>;

const SHAPES: [(&str, Shape); 3] =
    [("documents", documents), ("one-object", one_object), ("operations", operations)];

fn put(path: &str, value: Value) -> Value {
    json!({"op": "put", "path": path, "value": value})
}

fn fields(count: usize, text: &str) -> impl Iterator<Item = (String, String)> {
    (0..count).map(move |number| (format!("key{number}"), format!("{text} {number}")))
}

fn documents(text: &str) -> Vec<Value> {
    let document = |(key, text): (String, String)| {
        put(&format!("/all/{key}"), fields(FIELDS_IN_A_DOCUMENT, &text).collect())
    };
    fields(FIELDS / FIELDS_IN_A_DOCUMENT, text).map(document).collect()
}

fn one_object(text: &str) -> Vec<Value> {
    vec![put("/all", fields(FIELDS, text).collect())]
}

fn operations(text: &str) -> Vec<Value> {
    fields(FIELDS, text).map(|(key, text)| put(&format!("/all/{key}"), text.into())).collect()
}

fn lines(operations: impl IntoIterator<Item = Value>) -> String {
    operations.into_iter().map(|operation| format!("{operation}\n")).collect()
}

/// Runs a command to its end, and returns the most memory of its own that it was seen to have, in MB.
fn peak_of(command: &mut Command) -> f64 {
    let mut process = Process::start(command.stdout(Stdio::null()));
    let peak = peak_memory(process.id(), || process.is_running());
    assert_eq!(process.wait(), 0);
    peak
}

/// One batch of half a million fields in each shape, first as new data and then with every value changed.
pub fn batch(world: &World) {
    let input = world.path("batch.jsonl");
    for (name, shape) in SHAPES {
        let folder = world.path(name);
        let [writer, peer] =
            ["writer", "peer"].map(|role| world.machine_in(&format!("{name}-{role}"), &folder));
        for round in ["new", "changed"] {
            fs::write(&input, lines(shape(round))).unwrap();
            let writing = peak_of(writer.command().arg("batch").stdin(File::open(&input).unwrap()));
            let reading = peak_of(peer.command().arg("sync"));
            assert!(peer.ok(&["get", "/all/key7"]).contains(round));
            println!("{name}, {round}: {writing:.0} MB on the writer, {reading:.0} MB on a peer");
        }
    }
}

/// A service commits 50 times a second, while 200 MB of large values come from another machine, 50 MB in each batch.
pub fn arrival(world: &World) {
    let [writer, reader] = ["writer", "reader"].map(|name| world.machine(name));
    let service = reader.serve(HTTP);
    let mut waits = Vec::new();
    thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let mut rng = fastrand::Rng::with_seed(0);
            for batch in 0..4 {
                let large_value = |number| {
                    let text: String =
                        std::iter::repeat_with(|| rng.alphanumeric()).take(5_000_000).collect();
                    put(&format!("/large/{batch}-{number}"), text.into())
                };
                assert_eq!(writer.run_with(&["batch"], lines((0..10).map(large_value))).code, 0);
            }
            writer.ok(&["wait", "--peer", "reader", "--timeout", "300"]);
        });
        while !writing.is_finished() {
            let url = format!("/v1/data/meanwhile/{}", waits.len());
            waits.push(time(|| assert_eq!(service.request("PUT", &url, &[], "1").status, 200)));
            thread::sleep(Duration::from_millis(20));
        }
    });
    assert_eq!(reader.json(&["ls", "/large", "--count"]), 40);
    println!("writes meanwhile: {}", summary(waits));
}
