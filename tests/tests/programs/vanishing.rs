//! A folder that is unmounted, or that something else stands in for.

use std::fs;

use leaflog_tests::programs::{World, eventually, fingerprint};
use serde_json::json;

#[test]
fn a_vanished_folder_is_no_deletion_and_work_resumes_when_it_is_back() {
    for served in [false, true] {
        println!("with a service: {served}");
        let world = World::new();
        let (agent, other) = (world.machine("a"), world.machine("b"));
        world.machine_in("stranger", &world.path("another")).ok(&["put", "/foreign", "0"]);
        other.ok(&["put", "/theirs", "0"]);
        agent.configure("poll_interval = '20ms'");
        let mut service = served.then(|| agent.serve(&[]));
        agent.ok(&["put", "/before", "1"]);
        let (id, mut tree) = (agent.id(), json!({"theirs": 0, "before": 1}));
        let mut work_without_it = |key: &str| {
            agent.fails(&["put", &format!("/{key}"), "2"], 0, "queued");
            tree[key] = 2.into();
            agent.fails(&["sync"], 1, "missing");
            agent.fails(&["file", "put", "/file", "-"], 1, "missing");
            assert!(agent.fails(&["status", "--check"], 4, "").stdout.contains("mount it or move it back"));
            assert!(agent.fails(&["doctor"], 4, "").stdout.contains("is missing"));
            assert!(agent.fails(&["doctor", "--repair"], 4, "").stdout.contains("is missing"));
            assert_eq!(agent.json(&["get", "/"]), tree);
        };

        fs::rename(world.folder(), world.path("away")).unwrap();
        work_without_it("nothing");
        assert!(!world.folder().exists());

        fs::create_dir(world.folder()).unwrap();
        work_without_it("empty");
        fs::remove_dir(world.folder()).expect("nothing is created in its place");

        fs::rename(world.path("another"), world.folder()).unwrap();
        let foreign = fingerprint(&world.folder());
        drop(service.take());
        service = served.then(|| agent.serve(&[]));
        work_without_it("another");
        assert_eq!(fingerprint(&world.folder()), foreign);
        fs::rename(world.folder(), world.path("another")).unwrap();

        fs::rename(world.path("away"), world.folder()).unwrap();
        if service.is_none() {
            agent.ok(&["sync"]);
        }
        eventually("the queued writes", || (other.json(&["get", "/"]) == tree).then_some(()));
        other.ok(&["put", "/after", "3"]);
        eventually("new writes", || (agent.run(&["get", "/after"]).stdout == "3\n").then_some(()));
        agent.ok(&["wait", "--timeout", "60"]);
        assert_eq!(world.machine("new").json(&["get", "/"]), agent.json(&["get", "/"]));
        assert_eq!(agent.id(), id);
    }
}
