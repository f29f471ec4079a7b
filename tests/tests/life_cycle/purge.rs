//! `purge`, on disks in memory.

use std::time::Duration;

use leaflog::internals::{Clock, Tuning};
use leaflog::{ErrorKind, Event};
use leaflog_format::{Kind, NodePath, Version};
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::plant::reserved;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, B, C, Machine, World, tiny_world, tree};
use serde_json::json;

use crate::{add_owned, holds, kind, large, read};

const SECRET: &str = "hunter2-correct-horse";

/// The files, in the folder and in the home, in which a machine has the secret.
fn traces(machine: &Machine) -> Vec<String> {
    machine
        .disk()
        .files("/")
        .into_iter()
        .filter(|(_, bytes)| holds(bytes, SECRET))
        .map(|(name, _)| name)
        .collect()
}

fn unfinished(machine: &Machine) -> Vec<Vec<String>> {
    machine.status().unwrap().purges.into_iter().map(|purge| purge.waiting_for).collect()
}

#[track_caller]
fn assert_forgotten(world: &World) {
    world.converged();
    for machine in &world.machines {
        assert_eq!(machine.status().unwrap().purges, [], "{}", machine.computer.name);
        assert_eq!(machine.status().unwrap().warnings, [""; 0]);
        assert_eq!(traces(machine), [""; 0], "{}", machine.computer.name);
    }
}

/// Writes the secret beneath `path` as a value, in a bundle, as a large value, and as a loose and a packed file.
fn write_in_every_form(machine: &Machine, path: &str) {
    machine.put(&format!("{path}/value"), SECRET).unwrap();
    machine.put(&format!("{path}/document"), &json!({"user": "ann", "password": SECRET})).unwrap();
    machine.put(&format!("{path}/large"), &large(SECRET)).unwrap();
    machine.put_file(&format!("{path}/loose"), SECRET.as_bytes()).unwrap();
    machine.put_file(&format!("{path}/packed"), &large(SECRET).as_bytes()[1000..30_000]).unwrap();
}

fn values_in_history(machine: &Machine, path: &str) -> Vec<String> {
    machine.history(path).unwrap().into_iter().filter_map(|write| Some(write.value?.get().into())).collect()
}

#[test]
fn no_folder_and_no_home_has_a_trace_of_a_purged_value_in_any_form() {
    let mut world = tiny_world(3);
    write_in_every_form(&world[A], "/vault/a");
    let kept = large("public");
    world[A].put_file("/kept", kept.as_bytes()).unwrap();
    world[A].seal().unwrap();
    world.settle();
    write_in_every_form(&world[B], "/vault/b");
    // The restart puts each cache into its files.
    world.settle();
    world.machines.iter_mut().for_each(|machine| machine.start().unwrap());
    let before = traces(&world[B]).join(" ");
    for place in [".data", ".pack", "/loose/", "/journal/", "state/values/", "cache/values/", ".run"] {
        assert!(before.contains(place), "the search cannot see into {place}: {before}");
    }

    let purged = world[C].purge("/vault").unwrap();
    assert!(purged.found);
    assert_eq!(purged.progress.waiting_for, ["a", "b"]);
    assert_forgotten(&world);
    assert_eq!(read(&world[B], "/kept").unwrap(), kept.as_bytes());
}

#[test]
fn a_secret_that_has_been_removed_is_purged_all_the_same() {
    let world = tiny_world(2);
    world[A].put("/login", &json!({"user": "ann", "password": SECRET})).unwrap();
    world[A].remove("/login/password").unwrap();
    world.settle();
    assert!(world[B].purge("/login/password").unwrap().found);
    assert_forgotten(&world);
    assert_eq!(world[A].tree(), json!({"login": {"user": "ann"}}));
    assert!(!world[B].purge("/logni").unwrap().found);
}

#[test]
fn other_history_stays_even_in_the_same_log_and_bundle() {
    let mut world = tiny_world(2);
    world[A].put("/login", &json!({"user": "ann", "password": SECRET})).unwrap();
    world.advance(HOUR);
    let then = world[A].computer.clock.now().to_string();
    world.advance(HOUR);
    world[A].put("/login/user", "bob").unwrap();
    world[A].purge("/login/password").unwrap();
    world[A].put("/login/password", "first").unwrap();
    world[A].put("/login/password", "second").unwrap();
    assert_forgotten(&world);
    for machine in &world.machines {
        assert_eq!(tree(&machine.snapshot_at(&then).unwrap()).unwrap(), json!({"login": {"user": "ann"}}));
        assert_eq!(values_in_history(machine, "/login/password"), [r#""second""#, r#""first""#]);
    }
}

#[test]
fn history_and_restore_forget_at_once_what_an_absent_machine_still_holds() {
    let mut world = tiny_world(2);
    world[A].put("/password", SECRET).unwrap();
    world.settle();
    world.advance(HOUR);
    world[B].purge("/password").unwrap();
    world[B].sync().unwrap();
    assert_eq!(values_in_history(&world[B], "/"), [""; 0]);
    assert_eq!(tree(&world[B].snapshot_at("30m").unwrap()).unwrap(), json!({}));
    assert_eq!(kind(world[B].restore("/password", "30m")), ErrorKind::NotFound);
    assert_eq!(unfinished(&world[B]), [["a"]]);

    world[B].retire("a").unwrap();
    let purge = world[B].status().unwrap().purges.remove(0);
    assert_eq!((purge.waiting_for, purge.out_of_reach), (vec![], vec!["a".to_owned()]));

    // A retired machine that comes back carries the purge out all the same.
    world.converged();
    assert_eq!(world.machines.iter().flat_map(traces).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_write_that_the_purger_had_not_seen_is_purged_and_is_no_conflict() {
    let mut world = tiny_world(3);
    write_in_every_form(&world[A], "/vault");
    world.advance(HOUR);
    world[B].purge("/vault").unwrap();
    world.deliver(B, C);
    world[C].sync().unwrap();
    // Both are done before the secret reaches them.
    world.deliver(A, B);
    world.deliver(A, C);
    assert!(world[B].conflicts("/").unwrap().is_empty());
    assert_forgotten(&world);
}

#[test]
fn the_kept_loser_of_a_conflict_is_purged_and_other_conflicts_stay() {
    let mut world = tiny_world(3);
    write_in_every_form(&world[A], "/vault");
    world[A].put("/note", "of a").unwrap();
    world.advance(HOUR);
    for path in ["/vault/value", "/vault/large", "/vault/packed", "/note"] {
        world[B].put(path, "of b").unwrap();
    }
    world.collect();
    assert_eq!(world[C].conflicts("/").unwrap().len(), 4);
    world[C].purge("/vault").unwrap();
    assert_forgotten(&world);
    for machine in &world.machines {
        let paths: Vec<_> =
            machine.conflicts("/").unwrap().into_iter().map(|conflict| conflict.path).collect();
        assert_eq!(paths, ["/note"]);
    }
}

#[test]
fn the_entries_that_an_entry_owns_are_purged_with_it_even_if_they_were_deleted_before() {
    let world = tiny_world(2);
    let patient = world[A].add("/patients", &json!({"name": SECRET})).unwrap();
    let visit = add_owned(&world[A], "/visits", json!({"note": SECRET}), &patient);
    add_owned(&world[A], "/bills", json!({"for": SECRET}), &visit);
    let cancelled = add_owned(&world[A], "/visits", json!({"note": SECRET}), &patient);
    world[A].remove(&cancelled).unwrap();
    let other = world[A].add("/visits", &json!({"note": "public"})).unwrap();
    world[A].link("/last", &patient).unwrap();
    world.settle();
    world[B].purge(&patient).unwrap();
    assert_forgotten(&world);
    assert_eq!(world[A].get::<String>(&format!("{other}/note")).unwrap().unwrap(), "public");
}

#[test]
fn an_entry_cannot_be_purged_before_it_has_arrived_but_can_after_it_is_gone() {
    let mut world = tiny_world(2);
    let task = world[A].add("/tasks", &json!({"title": "Milk"})).unwrap();
    assert_eq!(kind(world[B].purge(&task)), ErrorKind::Refused);
    world.settle();
    world[B].put(&format!("{task}/title"), SECRET).unwrap();
    world.settle();
    world[A].remove(&task).unwrap();
    world[A].compact(true).unwrap();
    world.settle();
    world.advance(HOUR);
    world[A].purge(&task).unwrap();
    assert_forgotten(&world);
}

#[test]
fn a_later_edit_inside_a_purged_entry_is_a_conflict() {
    let mut world = tiny_world(2);
    let task = world[A].add("/tasks", &json!({"title": SECRET})).unwrap();
    world.settle();
    world[A].purge("/tasks").unwrap();
    world.advance(HOUR);
    world[B].put(&format!("{task}/done"), &true).unwrap();
    world.deliver(B, A);
    let lost =
        |machine: &Machine| Vec::from_iter(machine.conflicts("/").unwrap().into_iter().map(|it| it.path));
    assert_eq!(lost(&world[A]), [format!("{task}/done")]);
    assert_forgotten(&world);
    assert_eq!(lost(&world[B]), [format!("{task}/done")]);
}

#[test]
fn a_machine_is_not_done_while_an_old_file_waits_for_a_peer_and_the_upkeep_finishes_it() {
    let mut world = tiny_world(2);
    world[A].put("/password", SECRET).unwrap();
    world.settle();
    assert_eq!(world[A].purge("/password").unwrap().progress.waiting_for, ["a", "b"]);
    world[A].sync().unwrap();
    assert!(!traces(&world[A]).is_empty());
    assert_eq!(unfinished(&world[A]), [["a", "b"]]);

    world.advance(DAY * 31);
    world[A].maintain().unwrap();
    assert_eq!(unfinished(&world[A]), [["b"]]);
    assert_eq!(traces(&world[A]), [""; 0]);
}

#[test]
fn a_machine_is_not_done_while_an_old_pack_waits_for_a_peer() {
    let world = tiny_world(2);
    world[A].put_file("/secret", large(SECRET).as_bytes()).unwrap();
    world.settle();
    let reader = world[A].open_file("/secret").unwrap();
    world[A].purge("/secret").unwrap();
    for _ in 0..8 {
        world[A].sync().unwrap();
        let is_done = !unfinished(&world[A]).concat().contains(&"a".to_owned());
        assert!(!is_done || traces(&world[A]).is_empty(), "{:?}", traces(&world[A]));
        // B is sent no object, so it can acknowledge the logs but not the new generation.
        let is_object = |name: &str| name.contains("/objects/");
        world
            .undelivered(A, B)
            .iter()
            .filter(|(name, _)| !is_object(name))
            .for_each(|file| world[B].receive(file));
        world[B].sync().unwrap();
        world.copy(B, A);
    }
    drop(reader);
    assert_forgotten(&world);
}

#[test]
fn the_purge_of_a_file_finishes_on_a_machine_that_keeps_writing() {
    let world = tiny_world(2);
    world[A].put_file("/secret", large(SECRET).as_bytes()).unwrap();
    world.settle();
    world[A].purge("/secret").unwrap();
    for round in 0..6 {
        world[A].put("/round", &round).unwrap();
        world[A].sync().unwrap();
        world.copy(A, B);
        world[B].sync().unwrap();
        world.copy(B, A);
    }
    assert_eq!(unfinished(&world[A]), [[""; 0]; 0]);
    assert_eq!(traces(&world[A]), [""; 0]);
}

#[test]
fn upkeep_alone_finishes_a_purge_within_seconds() {
    let mut world = tiny_world(2);
    world[B].put("/password", SECRET).unwrap();
    world.settle();
    world[B].maintain().unwrap();
    world[A].purge("/password").unwrap();
    for (from, to) in [(A, B), (B, A)].repeat(5) {
        world.advance(Duration::from_secs(3));
        world.copy(from, to);
        world[to].catch_up().unwrap();
        world[to].maintain().unwrap();
    }
    assert_eq!(world[A].status().unwrap().purges, []);
    assert_eq!(traces(&world[B]), [""; 0]);
}

#[test]
fn a_late_file_does_not_start_a_finished_purge_again() {
    let world = tiny_world(2);
    world[A].put("/password", SECRET).unwrap();
    world[A].purge("/password").unwrap();
    assert_forgotten(&world);
    let mut watcher = world[B].subscribe("/", None).unwrap();
    watcher.next_timeout(Duration::ZERO).unwrap().unwrap();
    world[A].put("/later", &1).unwrap();
    world[A].sync().unwrap();
    let heads = world.undelivered(A, B).into_iter().filter(|(name, _)| name.ends_with("head.json"));
    heads.for_each(|head| world[B].receive(&head));
    world[B].sync().unwrap();
    assert!(!world[B].is_complete());
    world.settle();
    // A purge empties the log of changes, and a watcher then gets a new snapshot.
    let event = watcher.next_timeout(Duration::ZERO).unwrap();
    assert!(matches!(event, Some(Event::Change { .. })), "{event:?}");
}

#[test]
fn a_damaged_log_that_a_repair_has_left_is_named_and_the_purge_waits_for_its_deletion() {
    let mut world = tiny_world(1);
    world[A].put("/password", SECRET).unwrap();
    world[A].seal().unwrap();
    world.advance(DAY * 40);
    world[A].maintain().unwrap();
    let (log, _) = world[A].own_file("/000001.log");
    let (data, _) = world[A].own_file("/000001.data");
    world[A].receive(&(log, None));
    world[A].repair().unwrap();

    assert_eq!(world[A].purge("/password").unwrap().progress.waiting_for, ["a"]);
    assert!(world[A].status().unwrap().warnings.concat().contains(&data));
    world[A].receive(&(data, None));
    assert_forgotten(&world);
}

#[test]
fn a_retired_machine_that_has_only_read_is_named_as_out_of_reach() {
    let world = tiny_world(2);
    world[A].put("/password", SECRET).unwrap();
    world.settle();
    world[A].retire("b").unwrap();
    assert_eq!(world[A].purge("/password").unwrap().progress.out_of_reach, ["b"]);
}

#[test]
fn a_machine_that_logs_a_purged_record_again_is_no_longer_done() {
    let mut world = tiny_world(2);
    let version = world[A].put("/password", SECRET).unwrap().version.unwrap();
    world[A].purge("/password").unwrap();
    assert_forgotten(&world);

    // A repair can do this while its new cache has yet to meet the purge.
    world[A].lose_cache();
    let path = NodePath::parse("/password").unwrap();
    world[A].plant_at(
        Version(version.parse().unwrap()),
        &path,
        Kind::Value,
        json!(SECRET).to_string().as_bytes(),
    );
    world[A].sync().unwrap();
    world.deliver(A, B);
    assert_eq!(unfinished(&world[B]), [["a"]]);
    assert_forgotten(&world);
}

#[test]
fn a_repair_brings_back_nothing_that_is_purged_and_a_new_cache_keeps_none_of_it() {
    let mut world = tiny_world(2);
    world[A].put("/password", SECRET).unwrap();
    world.settle();
    let old_logs = world[A].files_in(&world[A].dir()).into_iter().filter(|(name, _)| name.contains("000001"));
    let copies: Vec<_> =
        old_logs.map(|(name, bytes)| (name.replace("000001", "000001 (conflict)"), bytes)).collect();
    world[B].purge("/password").unwrap();
    world[B].lose_cache();
    world[B].sync().unwrap();
    assert!(traces(&world[B]).iter().all(|name| name.starts_with("folder/")), "{:?}", traces(&world[B]));
    assert_forgotten(&world);

    copies.iter().for_each(|(name, bytes)| world[B].receive(&(name.clone(), Some(bytes.clone()))));
    assert_eq!(world[B].repair().unwrap().recovered, 0);
    copies.into_iter().for_each(|(name, _)| world[B].receive(&(name, None)));
    assert_forgotten(&world);
}

#[test]
fn a_large_cache_is_cleaned_by_a_merge_that_commits_do_not_wait_for() {
    let mut world = tiny_world(1);
    world[A].settings.cache = Tuning::tiny();
    world[A].start().unwrap();
    world[A].put("/password", SECRET).unwrap();
    (0..300).for_each(|number| _ = world[A].put(&format!("/filler/{number}"), &number).unwrap());
    world[A].maintain().unwrap();
    assert_eq!(world[A].purge("/password").unwrap().progress.waiting_for, [""; 0]);
    assert_eq!(traces(&world[A]), [""; 0]);
}

#[test]
fn a_finished_purge_causes_no_more_writes_and_a_second_does_not_reopen_it() {
    let mut world = tiny_world(2);
    world[A].put("/keys", &json!({"one": SECRET, "two": 2})).unwrap();
    world[A].purge("/keys/one").unwrap();
    assert_forgotten(&world);
    let before = world[A].folder();
    world[A].lose_cache();
    world[A].sync().unwrap();
    assert!(world[A].folder() == before);

    world[A].purge("/keys/two").unwrap();
    assert_eq!(
        Vec::from_iter(world[A].status().unwrap().purges.into_iter().map(|purge| purge.path)),
        ["/keys/two"]
    );
}

#[test]
fn the_root_a_part_of_an_array_and_a_store_of_format_1_are_refused() {
    let world = tiny_world(1);
    world[A].put("/list", &json!([SECRET])).unwrap();
    for path in ["/", "/list/0"] {
        assert_eq!(kind(world[A].purge(path)), ErrorKind::Refused, "{path}");
    }
    let old = World::in_format(1, 1);
    assert!(old[A].purge("/x").unwrap_err().to_string().contains("agent upgrade"));
}

#[test]
fn a_purge_without_its_removal_drops_nothing_that_is_live_and_a_senseless_one_is_named() {
    let world = tiny_world(2);
    world[A].put("/x", &1).unwrap();
    world[B].plant(&reserved(&["purges", "1", "paths", "0"]), Kind::Value, br#""AP94""#);
    world[B].plant(&reserved(&["purges", "2", "paths", "0"]), Kind::Value, b"7");
    assert_eq!(world.converged(), json!({"x": 1}));
    assert!(world[A].status().unwrap().warnings.concat().contains("not understood"));
}

#[test]
fn a_purge_that_is_interrupted_anywhere_is_finished_by_the_next_sync_or_was_never_written() {
    let mut world = tiny_world(1);
    world[A].put("/login", &json!({"user": "ann", "password": SECRET})).unwrap();
    world[A].put_file("/login/key", SECRET.as_bytes()).unwrap();
    world[A].put_file("/kept", &b"public"[..]).unwrap();
    world[A].stop();
    let runs = sweep(
        &world[A],
        |machine| machine.purge("/login").map(drop),
        |machine, is_acknowledged| {
            assert_eq!(read(machine, "/kept").unwrap(), b"public");
            if machine.tree().get("login").is_some() {
                return assert!(!is_acknowledged);
            }
            assert_eq!(machine.status().unwrap().purges, []);
            assert_eq!(traces(machine), [""; 0]);
        },
    );
    assert!(runs > 100, "{runs}");
}

#[test]
fn a_kept_loser_that_the_purger_had_not_seen_is_no_conflict_from_the_moment_the_purge_arrives() {
    let mut world = tiny_world(3);
    let purger = world.machines.pop().unwrap();
    world[A].put("/password", SECRET).unwrap();
    world.advance(HOUR);
    world[B].put("/password", "of b").unwrap();
    world.collect();
    assert_eq!(world[A].conflicts("/").unwrap().len(), 1);
    purger.computer.clock.advance(DAY);
    purger.purge("/password").unwrap();
    world.machines.push(purger);
    world.copy(C, A);
    world[A].catch_up().unwrap();
    assert!(world[A].conflicts("/").unwrap().is_empty());
}

#[test]
fn a_machine_that_says_it_is_done_has_no_large_value_left_in_its_cache() {
    let world = tiny_world(2);
    world[A].put("/vault/password", &large(SECRET)).unwrap();
    world.settle();
    let is_cached = || traces(&world[B]).iter().any(|name| name.contains("cache/values/"));
    assert!(is_cached());
    assert_eq!(world[B].purge("/vault").unwrap().progress.waiting_for, ["a"]);
    assert!(!is_cached());
}

#[test]
fn a_machine_counts_as_done_only_with_the_root_that_shows_it() {
    let mut world = tiny_world(2);
    world[A].put("/password", SECRET).unwrap();
    world[A].seal().unwrap();
    world.settle();
    world.advance(DAY);
    world[A].purge("/password").unwrap();
    // The old log goes once B has acknowledged the new root. A copy of B does that, so that B itself still lacks it.
    let behind = world[B].fork(7);
    world.deliver(A, B);
    world[B].sync().unwrap();
    world.deliver(B, A);
    world[B] = behind;
    world[B].start().unwrap();
    world[A].sync().unwrap();
    assert_eq!(unfinished(&world[A]), Vec::<Vec<String>>::new());
    let root = format!("{}/index", world[A].dir());
    let deliveries = world.undelivered(A, B);
    let early = deliveries.iter().filter(|(name, bytes)| *name != root && bytes.is_some());
    early.for_each(|file| world[B].receive(file));
    world[B].catch_up().unwrap();
    assert_eq!(unfinished(&world[B])[0][0], "a");
}

#[test]
fn a_machine_is_not_done_while_records_are_missing() {
    let world = tiny_world(2);
    world[B].put("/password", SECRET).unwrap();
    world[B].flush().unwrap();
    let deliveries = world.undelivered(B, A);
    deliveries.iter().filter(|(name, _)| name.ends_with("head.json")).for_each(|head| world[A].receive(head));
    assert_eq!(world[A].purge("/password").unwrap().progress.waiting_for, ["a", "b"]);
}
