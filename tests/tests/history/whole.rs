//! Whatever reads the past sees every write that the present has, or says that it cannot.

use leaflog::internals::{Clock, seal_around};
use leaflog::{Batch, ErrorKind, RestoreOptions};
use leaflog_format::Time;
use leaflog_tests::host::HOUR;
use leaflog_tests::world::{A, B, FOLDER, Machine, World, tree};
use serde_json::json;

use crate::{DAY, files, moment};

#[track_caller]
fn assert_the_past_is_pending(machine: &Machine, time: &str) {
    let before = machine.tree();
    let at = machine.snapshot_at(time).and_then(|snapshot| tree(&snapshot));
    let errors = [at.err(), machine.history("/doc").err(), machine.restore("/doc", time).err()];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Pending); 3]);
    assert_eq!(machine.tree(), before);
}

fn set_clock(machine: &Machine, days_ahead: u32, world: &World) {
    machine.computer.clock.set(Time(world.now().0 + (DAY * days_ahead).as_micros() as u64));
}

#[test]
fn a_restore_changes_nothing_while_any_file_that_it_has_read_is_out_of_the_folder() {
    for is_sealed in [false, true] {
        let mut world = World::new(2);
        world[A].put("/doc/title", &"by a").unwrap();
        world.settle();
        world[B].put("/doc/body", &"by b").unwrap();
        world[B].add("/doc/notes", &json!({"n": 1})).unwrap();
        if is_sealed {
            world[B].seal().unwrap();
        }
        world.settle();
        let (then, expected) = (moment(&mut world), world[A].tree());
        let needed =
            [".log", ".data", "index", "machine.json"].map(|suffix| files(&world[B], suffix)).concat();
        for name in needed {
            world[A].receive(&(name, None));
            assert_the_past_is_pending(&world[A], &then);
            world.copy(B, A);
        }
        assert_eq!(world[A].restore_with("/doc", &then, &RestoreOptions::default()).unwrap().version, None);
        assert_eq!(world.converged(), expected);
    }
}

#[test]
fn the_past_is_pending_while_a_peers_open_log_is_an_older_version_or_the_folder_is_away() {
    let mut world = World::new(2);
    world[B].put("/doc/body", &1).unwrap();
    let (older_log, older_head) = (world[B].own_file(".log"), world[B].own_file("head.json"));
    world[B].put("/doc/body", &2).unwrap();
    world.settle();
    let then = moment(&mut world);
    [older_log, older_head].into_iter().for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));
    assert_the_past_is_pending(&world[A], &then);
    world.copy(B, A);
    world[A].disk().rename(FOLDER, "/away");
    assert_the_past_is_pending(&world[A], &then);
}

#[test]
fn a_restore_waits_for_writes_that_are_announced_and_have_not_arrived() {
    let mut world = World::new(2);
    world[A].put("/doc/title", &"by a").unwrap();
    world[B].put("/doc/body", &"by b").unwrap();
    world[B].flush().unwrap();
    let (head, bytes) = world[B].own_file("head.json");
    world[A].receive(&(head, Some(bytes)));
    world[A].catch_up().unwrap();
    let then = moment(&mut world);
    assert_eq!(world[A].restore("/doc", &then).unwrap_err().kind(), ErrorKind::Pending);
    // A read gives what is here, and says that there is more.
    let snapshot = world[A].snapshot_at(&then).unwrap();
    assert_eq!(
        (tree(&snapshot).unwrap(), snapshot.is_complete()),
        (json!({"doc": {"title": "by a"}}), false)
    );
}

#[test]
fn a_write_during_a_seal_is_part_of_the_past() {
    let world = World::new(1);
    world[A].put("/doc/before", &1).unwrap();
    let meanwhile = || {
        let first = world[A].put("/doc/during", &"first").unwrap().version.unwrap();
        assert_eq!(world[A].restore_with("/doc", &first, &RestoreOptions::default()).unwrap().version, None);
        world[A].put("/doc/during", &"second").unwrap();
        assert_eq!(world[A].history("/doc/during").unwrap().len(), 2);
        world[A].restore("/doc", &first).unwrap();
    };
    seal_around(&world[A], meanwhile).unwrap();
    assert_eq!(world.converged(), json!({"doc": {"before": 1, "during": "first"}}));
}

#[test]
fn a_write_whose_own_log_has_been_rolled_back_is_part_of_the_past() {
    let mut world = World::new(1);
    world[A].put("/doc/body", &"first").unwrap();
    let then = moment(&mut world);
    world[A].put("/doc/body", &"second").unwrap();
    world[A].receive(&(world[A].own_file(".log").0, None));
    assert_eq!(world[A].snapshot_at(&then).unwrap().get("/doc/body").unwrap(), Some(json!("first")));
    assert_eq!(world[A].history("/doc/body").unwrap().len(), 2);
}

#[test]
fn what_only_the_cache_holds_of_a_machine_that_is_given_up_is_not_removed_by_a_restore() {
    let mut world = World::new(2);
    world[B].put("/doc/body", &"by b").unwrap();
    world.settle();
    let then = moment(&mut world);
    world[A].put("/doc/later", &1).unwrap();
    world[A].receive(&(world[B].own_file(".log").0, None));
    world[A].retire_accepting_loss("b").unwrap();
    world[A].restore("/doc", &then).unwrap();
    assert_eq!(world[A].tree(), json!({"doc": {"body": "by b"}}));
}

#[test]
fn a_compaction_under_a_wrong_clock_leaves_exactly_the_history_that_is_kept() {
    for wrong in [400 * 86_400_000_000, -3653 * 86_400_000_000_i64] {
        let mut world = World::new(2);
        world[A].put("/x", &1).unwrap();
        let early = moment(&mut world);
        world.settle();
        world[B].put("/x", &2).unwrap();
        world[A].computer.clock.set(Time(world.now().0.saturating_add_signed(wrong)));
        world.deliver(B, A);
        assert_eq!(world[A].compact(true).unwrap().records_dropped, 1);
        set_clock(&world[A], 0, &world);
        world.settle();

        moment(&mut world);
        world[B].put("/doc", &json!({"fresh": 1})).unwrap();
        let fresh = moment(&mut world);
        world[B].put("/doc", &json!({"fresh": 2})).unwrap();
        world[B].restore("/doc", &fresh).unwrap();
        assert_eq!(world[B].restore("/x", &early).unwrap_err().kind(), ErrorKind::Refused);
        assert_eq!(world.converged(), json!({"x": 2, "doc": {"fresh": 1}}));
    }
}

#[test]
fn a_machine_that_wrote_and_compacted_with_its_clock_far_ahead_costs_only_its_own_paths_their_history() {
    let mut world = World::new(2);
    world[A].put("/old", &json!({"replaced": 1, "removed": {"deep": 1}})).unwrap();
    moment(&mut world);
    set_clock(&world[A], 400, &world);
    world[A].put("/old", &json!({"replaced": 2})).unwrap();
    world[A].compact(true).unwrap();
    set_clock(&world[A], 0, &world);
    world.settle();

    world[B].put("/doc", &json!({"fresh": 1})).unwrap();
    let fresh = moment(&mut world);
    world[B].remove("/doc").unwrap();
    world[B].restore("/doc", &fresh).unwrap();
    for path in ["/old/replaced", "/old/removed", "/old", "/"] {
        assert_eq!(world[B].restore(path, &fresh).unwrap_err().kind(), ErrorKind::Refused, "{path}");
    }
    assert_eq!(world.converged(), json!({"old": {"replaced": 2}, "doc": {"fresh": 1}}));
}

#[test]
fn a_collection_is_not_listed_without_an_entry_that_was_compacted_away_under_a_wrong_clock() {
    let mut world = World::new(2);
    let [first, _] = [1, 2].map(|number| world[A].add("/tasks", &json!({"n": number})).unwrap());
    world.settle();
    let then = moment(&mut world);
    world[B].remove(&first).unwrap();
    world.settle();
    set_clock(&world[A], 400, &world);
    for number in [1, 2] {
        world[A].put("/beside", &number).unwrap();
    }
    world[A].compact(true).unwrap();
    set_clock(&world[A], 0, &world);
    world.settle();
    let tasks = world[B].snapshot_at(&then).unwrap().get::<serde_json::Value>("/tasks");
    assert_eq!(tasks.map_err(|error| error.kind()), Err(ErrorKind::Refused));
}

#[test]
fn a_restore_says_what_it_wrote_and_removed_and_a_dry_run_says_the_same() {
    let mut world = World::new(1);
    world[A]
        .put("/doc", &json!({"same": 1, "changed": 1, "removed": {"deep": 1, "empty": {}}, "flat": 1}))
        .unwrap();
    let entry = world[A].add("/doc/list", &json!({"n": 1})).unwrap();
    let then = moment(&mut world);
    world[A]
        .put("/doc", &json!({"same": 1, "changed": 2, "added": {"deep": 1}, "flat": {"n": 1}, "list": {}}))
        .unwrap();
    let (before, folder) = (world[A].tree(), world[A].folder());

    let mut options = RestoreOptions::default();
    options.dry_run = true;
    let planned = world[A].restore_with("/doc", &then, &options).unwrap();
    let wrote = |entry: &str| {
        let field = format!("{entry}/n");
        ["/doc/changed", "/doc/flat", &field, "/doc/removed/deep", "/doc/removed/empty"]
            .map(String::from)
            .to_vec()
    };
    assert_eq!((&planned.wrote, &planned.removed), (&wrote(&entry), &vec!["/doc/added".to_owned()]));
    assert_eq!((world[A].tree(), world[A].folder()), (before, folder));

    let restored = world[A].restore_with("/doc", &then, &RestoreOptions::default()).unwrap();
    assert_eq!((restored.wrote, restored.removed), (wrote(&restored.renamed[0].to), planned.removed));
}

#[test]
fn a_restore_that_is_retried_with_its_key_writes_once() {
    let mut world = World::new(1);
    let entry = world[A].add("/list", &json!({"n": 1})).unwrap();
    let then = world[A].computer.clock.now().to_string();
    moment(&mut world);
    world[A].remove(&entry).unwrap();
    let mut options = RestoreOptions::default();
    options.idempotency_key = Some("once".into());
    let first = world[A].restore_with(&entry, &then, &options).unwrap();
    world[A].lose_cache();
    assert_eq!(world[A].restore_with(&entry, &then, &options).unwrap(), first);
    assert_eq!(world.converged()["list"].as_object().unwrap().len(), 1);
}

#[test]
fn a_part_of_an_array_can_be_read_in_the_past_and_is_restored_only_with_the_whole() {
    let mut world = World::new(1);
    world[A].put("/list", &[1, 2]).unwrap();
    let then = moment(&mut world);
    world[A].put("/list", &[3]).unwrap();
    assert_eq!(world[A].snapshot_at(&then).unwrap().get("/list/1").unwrap(), Some(2));
    let refusals =
        [world[A].restore("/list/1", &then).unwrap_err(), world[A].history("/list/0").unwrap_err()];
    assert!(refusals.iter().all(|error| error.to_string().contains("part of an array")), "{refusals:?}");
}

#[test]
fn a_whole_array_and_a_large_value_have_a_history() {
    let mut world = World::new(1);
    let large = |letter: &str| json!(letter.repeat(70_000));
    world[A].put("/doc", &json!({"list": [1], "large": large("a")})).unwrap();
    let then = moment(&mut world);
    world[A].put("/doc", &json!({"list": [2], "large": large("b")})).unwrap();
    for path in ["/doc/list", "/doc/large"] {
        assert_eq!(world[A].history(path).unwrap().len(), 2, "{path}");
        world[A].restore(path, &then).unwrap();
    }
    assert_eq!(world.converged(), json!({"doc": {"list": [1], "large": large("a")}}));
}

#[test]
fn a_restore_waits_for_a_large_value_and_for_a_machine_file_that_have_never_arrived() {
    for withheld in ["/objects/", "machine.json"] {
        let mut world = World::new(1);
        world[A].put("/doc/title", &"by a").unwrap();
        world.join();
        world[B].put("/doc/body", &"x".repeat(70_000)).unwrap();
        world[B].flush().unwrap();
        let arriving = world.undelivered(B, A).into_iter().filter(|(name, _)| !name.contains(withheld));
        arriving.for_each(|delivery| world[A].receive(&delivery));
        world[A].catch_up().unwrap();
        let then = moment(&mut world);
        world[A].put("/doc/title", &"changed").unwrap();
        assert_eq!(world[A].restore("/doc", &then).unwrap_err().kind(), ErrorKind::Pending, "{withheld}");
    }
}

#[test]
fn the_past_is_never_short_of_this_machines_own_damaged_day() {
    let mut world = World::new(1);
    world[A].put("/doc/body", &"first").unwrap();
    world[A].put("/doc/body", &"second").unwrap();
    world[A].seal().unwrap();
    let then = moment(&mut world);
    world[A].stop();
    world[A].receive(&(world[A].own_file(".log").0, None));
    world[A].lose_cache();
    let errors = [world[A].history("/doc").err(), world[A].restore("/doc", &then).err()];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Pending); 2]);
}

#[test]
fn a_restore_reports_the_links_and_owned_entries_that_go_with_an_entry() {
    let mut world = World::new(1);
    world[A].put("/projects", &json!({})).unwrap();
    let then = moment(&mut world);
    let project = world[A].add("/projects", &json!({})).unwrap();
    let mut batch = Batch::new();
    batch.add_owned("/tasks", &json!({"n": 1}), &project).unwrap();
    batch.link("/current", &project).unwrap();
    let task = world[A].commit(batch).unwrap().added.remove(0);
    let mut removed = world[A].restore_with("/projects", &then, &RestoreOptions::default()).unwrap().removed;
    removed.sort();
    assert_eq!(removed, ["/current".to_owned(), project, task]);
}

#[test]
fn a_printed_time_gives_its_own_value_though_a_slower_clock_has_replaced_it() {
    let mut world = World::new(2);
    moment(&mut world);
    world[A].computer.clock.advance(HOUR);
    world[A].put("/x", &"first").unwrap();
    world.settle();
    world[B].put("/x", &"second").unwrap();
    world.settle();
    let history = world[A].history("/x").unwrap();
    let first = history.iter().find(|write| write.machine == "a").unwrap();
    assert_eq!(world[A].snapshot_at(&first.time).unwrap().get("/x").unwrap(), Some(json!("first")));
}
