//! `agent doctor`, and machines that are copied or restored while the programs run.

use std::fs;

use leaflog::Store;
use leaflog_tests::programs::{World, deliver, eventually, files_in};
use serde_json::json;

use crate::commands::{both_ways, is_log, machine_with_a_late_file};

#[test]
fn doctor_names_litter_and_damage_and_a_repair_heals_it() {
    both_ways(|world, agent| {
        agent.ok(&["put", "/x", "1"]);
        agent.ok(&["seal"]);
        agent.ok(&["compact"]);
        assert_eq!(agent.ok(&["doctor"]), "All is well.\n");
        let log = files_in(&world.folder()).into_iter().find(|file| is_log(file)).unwrap();
        let litter = log.with_file_name(".DS_Store");
        fs::write(&litter, "").unwrap();
        assert_eq!(agent.json(&["doctor", "--json"])["findings"][0]["severity"], "note");

        fs::write(&log, vec![0; fs::read(&log).unwrap().len()]).unwrap();
        let shown = agent.fails(&["doctor"], 5, "damage").stdout;
        assert!(shown.starts_with("Damage: ") && shown.contains("agent doctor --repair"), "{shown}");
        assert!(agent.ok(&["doctor", "--repair"]).starts_with("Published 1 record again."));
        agent.ok(&["status", "--check"]);
        assert_eq!(world.machine("new").json(&["get", "/x", "--require-complete"]), 1);
        assert!(litter.exists());
    });
}

#[test]
fn a_repair_lists_what_no_copy_is_left_of() {
    let world = World::new();
    let agent = world.machine("a");
    for command in [&["put", "/x", "1"][..], &["seal"], &["compact"]] {
        agent.ok(command);
    }
    let log = files_in(&world.folder()).into_iter().find(|file| is_log(file)).unwrap();
    fs::write(&log, vec![0; fs::read(&log).unwrap().len()]).unwrap();
    fs::remove_dir_all(agent.home.join("cache")).unwrap();
    let shown = agent.fails(&["doctor", "--repair"], 5, "not everything").stdout;
    assert!(shown.lines().any(|line| line.starts_with("Lost: ") && line.contains(".log")), "{shown}");
    agent.fails(&["doctor", "--accept-loss"], 2, "--repair");
    assert!(agent.ok(&["doctor", "--repair", "--accept-loss"]).contains("Lost: "));
    agent.fails(&["get", "/x"], 3, "/x");
}

#[test]
fn doctor_says_what_to_do_about_a_late_file_and_a_home_inside_the_folder() {
    let world = World::new();
    let mut agent = machine_with_a_late_file(&world);
    let shown = agent.fails(&["doctor"], 4, "not complete").stdout;
    assert!(
        shown.contains("Files of desktop have not arrived") && shown.contains("--accept-loss"),
        "{shown}"
    );

    let inside = world.folder().join("home");
    fs::rename(std::mem::replace(&mut agent.home, inside.clone()), inside).unwrap();
    agent.fails(&["doctor"], 1, "must never be synced");
}

#[test]
fn a_copy_of_a_served_home_is_a_new_machine_and_leaves_that_service_alone() {
    let world = World::new();
    let (original, copy) = (world.machine("a"), world.agent("copy"));
    original.ok(&["put", "/before", "1"]);
    let (id, _service) = (original.id(), original.serve(&[]));
    eventually("a quiet moment to copy it", || {
        let files = || files_in(&original.home).into_iter().filter(|file| file.is_file()).collect::<Vec<_>>();
        let _ = fs::remove_dir_all(&copy.home);
        let copied = files().iter().try_for_each(|file| {
            let to = copy.home.join(file.strip_prefix(&original.home).unwrap());
            fs::create_dir_all(to.parent().unwrap()).and_then(|()| fs::copy(file, to).map(drop))
        });
        copied.ok()
    });
    let app = Store::options().catch_up(false).open(world.folder(), &copy.home).unwrap();
    copy.fails(&["wait", "--timeout", "0"], 4, "has the store");
    drop(app);

    copy.ok(&["put", "/copy", "2"]);
    assert!(copy.id() != id && original.id() == id);
    assert!(copy.ok(&["doctor"]).contains("was a copy of a"));
    assert_eq!(copy.ok(&["wait", "--peer", "a", "--timeout", "60"]), "a\n");
    assert_eq!(original.json(&["get", "/"]), json!({"before": 1, "copy": 2}));
}

#[test]
fn a_running_service_that_meets_its_twin_takes_a_new_id_and_goes_on() {
    let world = World::new();
    let (agent, peer) = (world.machine("a"), world.machine("peer"));
    agent.ok(&["put", "/before", "1"]);
    let (id, backup) = (agent.id(), world.path("backup"));
    let own = world.folder().join("machines").join(&id);

    // A disk image is restored: the state is as it was, down to its inodes, and the later files are not there yet.
    deliver(&agent.home, &backup.join("home"), |_| true);
    deliver(&own, &backup.join("own"), |_| true);
    agent.ok(&["put", "/first", "2"]);
    peer.ok(&["sync"]);
    fs::rename(&own, world.path("later")).unwrap();
    fs::rename(backup.join("own"), &own).unwrap();
    let peer_dir = world.folder().join("machines").join(peer.id());
    fs::rename(&peer_dir, world.path("peer-later")).unwrap();
    fs::remove_dir_all(agent.home.join("cache")).unwrap();
    deliver(&backup.join("home"), &agent.home, |_| true);

    agent.configure("poll_interval = '1h'");
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let events = service.events("/v1/watch/last", &[]);
    agent.ok(&["put", "/second", "3"]);
    assert_eq!(agent.id(), id);
    deliver(&world.path("later"), &own, |_| true);
    fs::rename(world.path("peer-later"), peer_dir).unwrap();
    eventually("a new id", || (agent.id() != id).then_some(()));

    assert_eq!(service.request("PUT", "/v1/data/third", &[], "4").status, 200);
    assert_eq!(agent.run_with(&["file", "put", "/file", "-"], "bytes").code, 0);
    peer.ok(&["put", "/last", "5"]);
    while let event = events.event()
        && event["value"] != 5
        && event["changes"][0]["value"] != 5
    {}
    peer.ok(&["doctor", "--repair"]);
    agent.ok(&["wait", "--peer", "peer", "--timeout", "60"]);
    agent.ok(&["wait", "--timeout", "60"]);
    assert_eq!(peer.ok(&["file", "get", "/file"]), "bytes");
    for machine in [&agent, &peer, &world.machine("new")] {
        eventually("every write", || {
            (machine.ok(&["ls"]) == "before\nfile\nfirst\nlast\nsecond\nthird\n").then_some(())
        });
    }
    assert!(service.log().contains("has taken a new id"));
    assert_eq!(agent.json(&["store", "list", "--json"])[0]["present"], true);
}

#[test]
fn accepting_a_loss_names_what_has_gone_unnoticed_and_nobody_is_told_to_wait_for_it() {
    let world = World::new();
    let (gone, survivor) = (world.machine("gone"), world.machine("survivor"));
    gone.run_with(&["file", "put", "/file", "-"], "content");
    gone.ok(&["seal"]);
    survivor.ok(&["sync"]);
    std::fs::remove_dir_all(world.folder().join("machines").join(gone.id()).join("objects/loose")).unwrap();

    let retired = survivor.fails(&["machine", "retire", "gone", "--accept-loss"], 0, "agent doctor --repair");
    assert!(retired.stdout.contains("Given up: machines/"), "{retired:?}");
    survivor.fails(&["file", "get", "/file"], 5, "has been given up");
    survivor.fails(&["export", world.path("export").to_str().unwrap()], 5, "has been given up");
}

#[test]
fn a_warning_that_starts_with_the_name_of_a_machine_keeps_its_spelling() {
    let world = World::new();
    let laptop = world.machine("laptop");
    let desktop = world.machine("desktop");
    laptop.ok(&["machine", "retire", "desktop"]);
    desktop.ok(&["put", "/late", "1"]);
    let ran = laptop.run(&["doctor"]);
    assert!(ran.stdout.contains("desktop is retired, but has written again"), "{ran:?}");
}
