//! Without a service, commands take turns with the store, and none holds it while it waits for another.

use std::io::{Read, Write};
use std::process::Stdio;

use leaflog::Store;
use leaflog_tests::programs::{Lines, Process, STOPPED, World};
use serde_json::json;

#[test]
fn commands_started_at_once_all_succeed() {
    let world = World::new();
    let agent = world.machine("a");
    let puts: Vec<_> = (0..12).map(|number| agent.start(&["put", &format!("/n/{number}"), "1"])).collect();
    assert!(puts.into_iter().all(|mut put| put.wait() == 0));
    assert_eq!(agent.json(&["ls", "/n", "--count"]), 12);
}

#[test]
fn a_command_says_that_it_is_waiting_and_notices_a_service() {
    let world = World::new();
    let agent = world.machine("a");
    let app = Store::open(world.folder(), &agent.home).unwrap();
    let mut service = Process::start(agent.command().arg("run").stderr(Stdio::null()));
    let mut put = Process::start(agent.command().args(["put", "/x", "1"]).stderr(Stdio::piped()));
    assert!(Lines::of(put.child.stderr.take().unwrap()).line().unwrap().contains("waiting for its turn"));
    agent.fails(&["wait", "--timeout", "0"], 4, "has the store");
    drop(app);
    assert_eq!(put.wait(), 0);
    assert_eq!(agent.json(&["get", "/x"]), 1);
    assert_eq!(service.stop(), STOPPED);
}

#[test]
fn a_command_that_waits_for_its_input_or_its_reader_does_not_hold_the_store() {
    let world = World::new();
    let agent = world.machine("a");
    assert_eq!(agent.run_with(&["put", "/big", "--string", "-"], "x".repeat(2 << 20)).code, 0);
    let mut put = Process::start(agent.command().args(["put", "/slow", "-"]).stdin(Stdio::piped()));
    let mut get = agent.start(&["get", "/big"]);
    let mut unread = get.child.stdout.take().unwrap();
    unread.read_exact(&mut [0]).unwrap();

    assert_eq!(agent.start(&["put", "/other", "1"]).wait(), 0);
    put.child.stdin.take().unwrap().write_all(b"2").unwrap();
    assert_eq!((put.wait(), agent.json(&["get", "/slow"])), (0, json!(2)));
    assert_eq!(unread.read_to_end(&mut Vec::new()).unwrap(), (2 << 20) + 2);
}

#[test]
fn watch_goes_on_while_a_service_comes_and_goes() {
    let world = World::new();
    let agent = world.machine("a");
    let mut watch = agent.start(&["watch", "/n"]);
    let events = watch.lines();
    let expect = |number: u32| {
        agent.ok(&["put", "/n", &number.to_string()]);
        while let event = events.event()
            && event["value"] != number
            && event["changes"][0]["value"] != number
        {}
    };
    expect(1);
    let service = agent.serve(&[]);
    expect(2);
    drop(service);
    expect(3);
    let mut service = agent.serve(&[]);
    expect(4);
    service.process.child.kill().unwrap();
    service.process.wait();
    expect(5);

    drop(events);
    agent.ok(&["put", "/n", "6"]);
    // Windows tells that a pipe's reader has gone only when the pipe is written to.
    #[cfg(windows)]
    for number in (7..100).take_while(|_| watch.is_running()) {
        agent.ok(&["put", "/n", &number.to_string()]);
    }
    assert_eq!(watch.wait(), 0, "it ends once nobody reads it");
}

#[test]
fn machines_that_create_one_new_folder_at_once_all_succeed() {
    let world = World::new();
    for round in 0..20 {
        let start = std::sync::Barrier::new(4);
        let open = |machine| {
            start.wait();
            Store::open(world.path(&format!("{round}/a/b/c")), world.path(&format!("home-{round}-{machine}")))
                .map(drop)
        };
        std::thread::scope(|scope| {
            let machines = [0, 1, 2, 3].map(|machine| scope.spawn(move || open(machine)));
            machines.into_iter().for_each(|machine| machine.join().unwrap().unwrap());
        });
    }
}
