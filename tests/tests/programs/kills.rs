//! The real service, killed again and again while clients write.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use leaflog_tests::programs::{Agent, World, client, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};

const KILLS: usize = 200;
const WRITERS: usize = 3;
/// Under way in two rounds of ten.
const UPKEEP: [&[&str]; 2] = [&["seal"], &["compact", "--discard-history"]];
/// Each writer takes turns among this many documents, so that there is garbage to compact.
const SLOTS: u64 = 20;

/// Its fields must show together or not at all. Some are too large for a log.
fn document(number: u64) -> Value {
    let filler = number.to_string().repeat(if number % 97 == 1 { 70_000 } else { 3 });
    json!({"first": number, "filler": filler, "last": number})
}

#[track_caller]
fn assert_holds(agent: &Agent, acknowledged: &BTreeMap<String, u64>, options: &[&str]) {
    let tree = agent.json(&[&["get", "/", "--require-complete"], options].concat());
    for (path, least) in acknowledged {
        let found = tree.pointer(path).unwrap_or_else(|| panic!("{path} is lost"));
        let number = found["first"].as_u64().unwrap();
        assert!(number >= *least, "{path} went back from {least} to {number}");
        assert!(*found == document(number), "{path} holds part of a batch");
    }
}

#[test]
fn the_service_survives_200_kills_under_load() {
    let seed = std::env::var("LEAFLOG_SEED").map_or(fastrand::u64(..), |seed| seed.parse().unwrap());
    println!("LEAFLOG_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let world = World::new();
    let agent = world.machine("a");
    let (acknowledged, next, count) = (Mutex::new(BTreeMap::new()), AtomicU64::new(0), AtomicU64::new(0));
    for round in 0..KILLS {
        let mut service = agent.serve(&["--http", "127.0.0.1:0"]);
        // Before any new write can cover a loss.
        for (path, least) in random.choose_multiple(acknowledged.lock().clone(), 3) {
            let found = service.get(&format!("/v1/data{path}/last"));
            assert!(found.json().as_u64() >= Some(least), "round {round}: {path}: {}", found.text());
        }
        let (url, bearer) = (service.url().to_owned(), format!("Bearer {}", service.token()));
        let before = count.load(Relaxed);
        let write = |writer: usize| {
            let client = client();
            loop {
                let number = next.fetch_add(1, Relaxed);
                let path = format!("/w{writer}/{}", number % SLOTS);
                let request = client.put(format!("{url}/v1/data{path}")).header("Authorization", &bearer);
                let Ok(mut response) = request.send(document(number).to_string()) else { return };
                assert_eq!(response.status(), 200, "{:?}", response.body_mut().read_to_string());
                acknowledged.lock().insert(path, number);
                count.fetch_add(1, Relaxed);
            }
        };
        let upkeep = UPKEEP.get(round % 10);
        thread::scope(|scope| {
            (0..WRITERS).for_each(|writer| drop(scope.spawn(move || write(writer))));
            if let Some(upkeep) = upkeep {
                scope.spawn(|| agent.run(upkeep));
            }
            eventually("a write", || (count.load(Relaxed) > before).then_some(()));
            thread::sleep(Duration::from_micros(random.u64(..20_000)));
            service.process.child.kill().unwrap();
        });
        assert_eq!(service.process.wait(), if cfg!(windows) { 1 } else { -1 }, "{}", service.log());
        if round % 10 == 5 {
            assert_holds(&agent, &acknowledged.lock(), &[]);
        }
    }
    println!("{} writes were acknowledged", count.into_inner());
    agent.ok(&["sync"]);
    agent.ok(&["verify", "--rehash"]);
    let acknowledged = acknowledged.into_inner();
    assert_holds(&agent, &acknowledged, &["--no-cache"]);
    assert_holds(&world.machine("new"), &acknowledged, &[]);
    assert_eq!(
        agent.json(&["machine", "list", "--json"]).as_array().unwrap().len(),
        2,
        "a kill makes no twin"
    );
}
