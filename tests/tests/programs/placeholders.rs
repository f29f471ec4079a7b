//! Files whose reads fail or hang, as those of a cloud drive do while it cannot download them.

use leaflog_tests::cloud::{Drive, Fault};
use leaflog_tests::programs::{Agent, STOPPED, World, eventually};
use serde_json::{Value, json};

/// What a reader's status says of the machine called `evicted`.
fn evicted_as_seen_by(reader: &Agent) -> Value {
    let machines = reader.json(&["machine", "list", "--json"]);
    machines.as_array().unwrap().iter().find(|machine| machine["name"] == "evicted").unwrap().clone()
}

#[test]
fn a_placeholder_is_unreadable_blocks_no_service_and_recovers_without_a_restart() {
    for (file, fault) in
        [("000001.log", Fault::ReadHangs), ("000001.data", Fault::OpenHangs), ("index", Fault::ReadFails)]
    {
        println!("{file}: {fault:?}");
        let world = World::new();
        let (evicted, other, reader) = (world.machine("evicted"), world.machine("other"), world.machine("r"));
        evicted.ok(&["put", "/evicted", "1"]);
        let day = evicted.json(&["seal", "--json"])["sealed"].as_str().unwrap().replace('-', "/");
        let (part, drive) = (format!("{}/{day}/{file}", evicted.id()), Drive::of(&reader));
        drive.evict(&part, fault);
        reader.configure("poll_interval = '50ms'");
        let _service = reader.serve(&[]);

        let seen = evicted_as_seen_by(&reader);
        assert_eq!([&seen["state"], &seen["problems"][0]["reason"]], ["pending", "unreadable"]);
        assert!(seen["problems"][0]["file"].as_str().unwrap().ends_with(&part));
        reader.fails(&["get", "/evicted"], 4, "on their way");
        reader.ok(&["put", "/mine", "3"]);
        other.ok(&["put", "/other", "2"]);
        other.ok(&["wait", "--peer", "r", "--timeout", "60"]);
        assert_eq!(reader.json(&["get", "/"]), json!({"mine": 3, "other": 2}));
        evicted.fails(&["wait", "--peer", "r", "--timeout", "0"], 4, "r is not known to hold");
        assert!(reader.fails(&["doctor"], 4, "").stdout.contains("cannot be read"));
        assert_eq!(drive.hung(), usize::from(fault != Fault::ReadFails), "a file takes one thread at most");

        drive.download();
        eventually("the download", || (reader.run(&["get", "/evicted"]).stdout == "1\n").then_some(()));
        reader.ok(&["wait", "--timeout", "60"]);
        assert_eq!(world.machine("new").json(&["get", "/"]), reader.json(&["get", "/"]));
    }
}

#[test]
fn a_read_that_hangs_keeps_neither_a_command_nor_a_service_from_ending() {
    let world = World::new();
    let (evicted, reader) = (world.machine("evicted"), world.machine("reader"));
    evicted.ok(&["put", "/x", "1"]);
    reader.ok(&["sync"]);
    evicted.ok(&["put", "/x", "2"]);
    let drive = Drive::of(&reader);
    drive.evict(&format!("machines/{}/", evicted.id()), Fault::ReadHangs);

    assert_eq!(reader.fails(&["get", "/x"], 0, "not complete").stdout, "1\n");
    assert_eq!(evicted_as_seen_by(&reader)["problems"][0]["reason"], "unreadable");
    assert_eq!(reader.serve(&[]).process.stop(), STOPPED);
    drive.download();
    assert_eq!(reader.json(&["get", "/x", "--require-complete"]), 2);
}
