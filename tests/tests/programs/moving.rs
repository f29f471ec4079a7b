//! A folder that is moved, copied, reached through a link, or merged with another.

use std::fs;
use std::time::{Duration, SystemTime};

use leaflog_tests::programs::{World, deliver, files_in};

#[test]
fn init_in_a_copy_says_how_to_move_and_the_machine_then_moves() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/x", "1"]);
    let id = agent.id();
    let copy = world.path("other-provider");
    deliver(&world.folder(), &copy, |_| true);
    agent.ok(&["put", "/y", "2"]);
    let copy = copy.to_str().unwrap();
    agent.fails(&["init", copy], 0, "--move");
    agent.fails(&["init", copy, "--move"], 1, "is short");
    deliver(&world.folder(), copy.as_ref(), |_| true);
    assert!(agent.ok(&["init", copy, "--move"]).contains("has moved"));
    fs::remove_dir_all(world.folder()).unwrap();

    agent.ok(&["put", "/z", "3"]);
    assert_eq!(agent.id(), id);
    assert_eq!(agent.json(&["store", "list", "--json"]).as_array().unwrap().len(), 1);
    let reader = world.machine_in("reader", copy.as_ref());
    assert_eq!(reader.json(&["get", "/"]), serde_json::json!({"x": 1, "y": 2, "z": 3}));
    agent.fails(&["init", world.path("elsewhere").to_str().unwrap(), "--move"], 1, "is no copy");
}

#[test]
fn init_at_a_moved_folder_says_that_it_has_moved() {
    let world = World::new();
    let agent = world.machine("a");
    let moved = world.path("moved");
    fs::rename(world.folder(), &moved).unwrap();
    let outcome = agent.json(&["init", moved.to_str().unwrap(), "--json"]);
    assert_eq!(outcome["moved_from"], world.folder().to_str().unwrap());
    assert!(agent.ok(&["init", moved.to_str().unwrap()]).contains("already joined"));
}

#[test]
#[cfg(unix)]
fn a_folder_that_has_left_a_link_in_its_place_works_under_both_names() {
    let world = World::new();
    let agent = world.machine("a");
    let moved = world.path("moved");
    fs::rename(world.folder(), &moved).unwrap();
    std::os::unix::fs::symlink(&moved, world.folder()).unwrap();
    agent.ok(&["put", "/x", "1"]);
    for name in [world.folder(), moved] {
        assert_eq!(agent.json(&["get", "/x", "--no-cache", "--folder", name.to_str().unwrap()]), 1);
    }
    assert_eq!(agent.ok(&["doctor"]), "All is well.\n");
}

#[test]
fn the_status_warns_of_two_stores_in_one_folder_but_not_of_a_machine_that_has_joined() {
    let world = World::new();
    let [first, second] = ["first", "second"].map(|name| world.machine_in(name, &world.path(name)));
    first.ok(&["put", "/x", "1"]);
    second.ok(&["put", "/y", "2"]);
    world.machine_in("joiner", &world.path("first")).ok(&["put", "/z", "3"]);
    assert!(!first.ok(&["status"]).contains("Warning"));
    deliver(&world.path("second"), &world.path("first"), |_| true);
    for _ in 0..2 {
        let status = first.ok(&["status"]);
        assert!(status.contains("the writes of second") && status.contains("two stores"), "{status}");
    }
}

#[test]
fn the_status_warns_of_two_machines_with_one_name() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.machine(name));
    b.ok(&["machine", "rename", "a"]);
    assert!(a.ok(&["status"]).contains("several machines are called a"));
    a.ok(&["machine", "retire", &b.id()]);
    let status = a.ok(&["status"]);
    assert!(!status.contains("several machines") && status.contains("this machine's logs only"), "{status}");
}

#[test]
fn many_puts_in_a_row_date_the_head_later_each_time_but_not_far_ahead() {
    let world = World::new();
    let agent = world.machine("a");
    let head = files_in(&world.folder()).into_iter().find(|file| file.ends_with("head.json")).unwrap();
    let mut last = SystemTime::UNIX_EPOCH;
    for number in 0..40 {
        agent.ok(&["put", "/x", &number.to_string()]);
        let modified = head.metadata().unwrap().modified().unwrap();
        assert!(last < modified && modified < SystemTime::now() + Duration::from_secs(31));
        last = modified;
    }
}
