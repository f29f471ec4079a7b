//! Compaction gives space back, and never changes an answer.

use fastrand::Rng;
use leaflog::{Batch, ErrorKind};
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::logs::records;
use leaflog_tests::model::Fact;
use leaflog_tests::world::{A, B, C, Delivery, Machine, World, difference, tree};
use serde_json::{Value, json};

use crate::{name, read};

fn folder_bytes(machine: &Machine) -> usize {
    machine.folder().values().map(|bytes| bytes.len()).sum()
}

fn count(machine: &Machine, is_meant: impl Fn(&Fact) -> bool) -> usize {
    records(&machine.folder()).iter().filter(|record| is_meant(&record.fact)).count()
}

fn is_secret(fact: &Fact) -> bool {
    matches!(fact, Fact::Value(Value::String(text)) if text.starts_with("secret"))
}

/// Logs are searched with their payloads decompressed, and every file as it is.
fn assert_no_trace_of_deletions(machine: &Machine) {
    assert_eq!(count(machine, |fact| *fact == Fact::Tombstone || is_secret(fact)), 0);
    for (name, bytes) in machine.folder() {
        assert!(!bytes.windows(6).any(|text| text == b"secret"), "{name} holds a deleted value");
    }
}

fn add_secrets(machine: &Machine, count: usize) -> Vec<String> {
    let mut batch = Batch::new();
    (0..count)
        .for_each(|number| _ = batch.add("/tasks", &json!({"text": format!("secret {number}")})).unwrap());
    machine.commit(batch).unwrap().added
}

fn remove_all(machine: &Machine, entries: &[String]) {
    let mut batch = Batch::new();
    entries.iter().for_each(|entry| _ = batch.remove(entry).unwrap());
    machine.commit(batch).unwrap();
}

#[test]
fn patching_an_entry_does_not_cost_it_its_container() {
    let world = World::new(2);
    let entry = world[A].add("/tasks", &json!({"n": 1})).unwrap();
    world[A].patch(&entry, &json!({"n": 2})).unwrap();
    assert!(world[A].compact(true).unwrap().logs_rewritten > 0);
    assert_eq!(world.converged(), json!({"tasks": {name(&entry): {"n": 2}}}));
}

#[test]
fn copies_show_though_the_last_record_of_their_batch_was_garbage() {
    let world = World::new(2);
    world[A].patch("/", &json!({"a": 1, "b": 1, "z": 1})).unwrap();
    world[A].seal().unwrap();
    world[A].put("/z", &2).unwrap();
    assert_eq!(world[A].compact(true).unwrap().records_copied, 2);
    assert_eq!(world.converged(), json!({"a": 1, "b": 1, "z": 2}));
}

#[test]
fn an_old_record_that_is_copied_past_a_newer_one_does_not_win_without_the_cache() {
    let mut world = World::new(2);
    world[A].patch("/", &json!({"x": 1, "a": 1, "b": 1, "c": 1})).unwrap();
    world[A].patch("/", &json!({"a": 2, "b": 2, "c": 2})).unwrap();
    world[A].patch("/", &json!({"a": null, "b": null, "c": null})).unwrap();
    world[A].seal().unwrap();
    world.advance(DAY * 31);
    world[A].put("/x", &2).unwrap();
    world[A].seal().unwrap();
    // The first day is due for the sake of its other keys, and x=1 is inside the history window.
    for _ in 0..2 {
        world.advance(DAY);
        world[A].compact(false).unwrap();
        world[A].seal().unwrap();
        assert_eq!(world.converged(), json!({"x": 2}));
    }
    world[A].compact(false).unwrap();
    assert_eq!(count(&world[A], |fact| *fact == Fact::Value(json!(1))), 1, "only x=1 is kept, for history");
}

#[test]
fn a_link_stays_hidden_once_its_cleared_target_is_forgotten() {
    let mut world = World::new(2);
    let entry = world[A].add("/t", &json!({})).unwrap();
    world[A].link("/l", &entry).unwrap();
    world[A].remove("/t").unwrap();
    assert_eq!(world.converged(), json!({}));
    world.collect();
    assert_eq!(count(&world[A], |fact| matches!(fact, Fact::Entry(_))), 0);
    assert_eq!(world.converged(), json!({}));
    world[A].lose_cache();
    assert_eq!(world.converged(), json!({}));
}

#[test]
fn nothing_is_dropped_on_the_word_of_a_day_that_no_root_names() {
    let world = World::new(3);
    world[B].put("/x", &1).unwrap();
    world.settle();
    world[A].put("/x", &2).unwrap();
    world[A].seal().unwrap();
    let of_the_day = world.undelivered(A, B).into_iter().filter(|(name, _)| name.contains("/2026/09/15/"));
    of_the_day.for_each(|delivery| world[B].receive(&delivery));
    world[B].compact(true).unwrap();

    let mut reader = world[C].fork(0);
    world.undelivered(B, C).iter().for_each(|delivery| reader.receive(delivery));
    reader.lose_cache();
    reader.catch_up().unwrap();
    let found = read(&reader, "/x");
    assert!(found == Ok(json!(1)) || found == Err(ErrorKind::Pending), "{found:?}");
    assert_eq!(world.converged(), json!({"x": 2}));
}

#[test]
fn a_log_that_is_rewritten_twice_still_waits_for_its_copies() {
    let world = World::new(1);
    let (kept, deleted) =
        (world[A].add("/t", &json!({"n": 1})).unwrap(), world[A].add("/t", &json!({})).unwrap());
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world[A].compact(true).unwrap();
    world[A].remove(&deleted).unwrap();
    world.collect();
    world[A].own_file("/15/000001.r3.log");

    let reader = world[A].newcomer();
    for (late, bytes) in world[A].folder().into_iter().filter(|(name, _)| name.ends_with(".data")) {
        let mut reader = reader.fork(0);
        reader.receive(&(late.clone(), None));
        reader.lose_cache();
        reader.catch_up().unwrap();
        let uncached = reader.snapshot_uncached().and_then(|snapshot| snapshot.get(&kept));
        for found in [reader.get::<Value>(&kept), uncached] {
            let found = found.map_err(|error| error.kind());
            assert!(
                found == Ok(Some(json!({"n": 1}))) || found == Err(ErrorKind::Pending),
                "{late}: {found:?}"
            );
        }
        reader.receive(&(late, Some(bytes)));
        reader.catch_up().unwrap();
        reader.assert_shows(&json!({"t": {name(&kept): {"n": 1}}, "x": 2}));
    }
}

/// A reader's state follows from the files that it has and the order in which they came. Each set of files is
/// tried on a new reader, and a warm one gets them in many orders.
#[test]
fn a_live_key_never_reads_as_absent_while_a_compaction_arrives() {
    let mut world = World::new(2);
    world[A].patch("/", &json!({"live": 1, "dead": 1})).unwrap();
    world[A].put("/dead", &2).unwrap();
    world[A].seal().unwrap();
    world.settle();
    let mut new = world[A].newcomer();
    new.lose_cache();
    new.stop();
    world[A].compact(true).unwrap();
    world.advance(DAY * 31);
    world[A].sync().unwrap();
    let changes = world.undelivered(A, B);
    assert!(changes.iter().any(|(_, bytes)| bytes.is_none()), "the old log is deleted");

    for set in 0..1_u32 << changes.len() {
        let mut reader = new.fork(0);
        (0..)
            .zip(&changes)
            .filter(|(bit, _)| set >> bit & 1 == 1)
            .for_each(|(_, change)| reader.receive(change));
        reader.start().unwrap();
        reader.catch_up().unwrap();
        let found = read(&reader, "/live");
        assert!(found == Ok(json!(1)) || found == Err(ErrorKind::Pending), "set {set:b}: {found:?}");
    }
    for seed in 0..4 * changes.len() {
        let (mut reader, mut order) = (world[B].fork(0), changes.clone());
        let never: Delivery = order.remove(seed % changes.len());
        Rng::with_seed(seed as u64).shuffle(&mut order);
        reader.start().unwrap();
        for change in &order {
            reader.receive(change);
            reader.catch_up().unwrap();
            assert_eq!(read(&reader, "/live"), Ok(json!(1)), "seed {seed}");
        }
        if never.1.is_some() && !never.0.ends_with("head.json") {
            let named = reader.problems();
            assert!(named.iter().any(|problem| problem.file == never.0), "{}: {named:?}", never.0);
        }
        reader.put("/other", &"work").unwrap();
        reader.compact(true).unwrap();
    }
    assert_eq!(world.converged(), json!({"live": 1, "dead": 2}));
}

#[test]
fn the_folder_levels_off_while_entries_come_and_go() {
    const EACH_DAY: usize = 10_000;
    let mut world = World::new(2);
    for machine in &mut world.machines {
        machine.settings.history_window = HOUR;
        machine.start().unwrap();
    }
    (0..100).for_each(|number| _ = world[A].add("/tasks", &json!({"stays": number})).unwrap());
    let pass_a_day = |world: &mut World| {
        world.advance(DAY);
        world.machines.iter().for_each(|machine| _ = machine.maintain().unwrap());
        world.settle();
    };
    let mut sizes = Vec::new();
    for _ in 0..6 {
        let entries = add_secrets(&world[A], EACH_DAY);
        world.deliver(A, B);
        remove_all(&world[B], &entries);
        world.settle();
        pass_a_day(&mut world);
        sizes.push((folder_bytes(&world[A]), count(&world[A], |fact| *fact == Fact::Tombstone)));
    }
    let (fourth, last) = (sizes[3], sizes[5]);
    assert!(last.0 < fourth.0 + fourth.0 / 20 && last.1 <= fourth.1 && last.1 <= 2 * EACH_DAY, "{sizes:?}");
    (0..5).for_each(|_| pass_a_day(&mut world));
    assert_no_trace_of_deletions(&world[A]);
    assert_eq!(world.converged()["tasks"].as_object().unwrap().len(), 100);
}

#[test]
fn an_entry_stays_deleted_when_a_machine_returns_after_a_year_with_old_files() {
    let mut world = World::new(3);
    let entry = world[A].add("/tasks", &json!({"text": "secret"})).unwrap();
    world[A].seal().unwrap();
    world.settle();
    let absent = world.machines.pop().unwrap();
    absent.patch(&entry, &json!({"text": "edited offline"})).unwrap();
    absent.put("/other", &"survives").unwrap();

    world[B].remove(&entry).unwrap();
    for _ in 0..2 {
        world.collect();
        world.advance(DAY * 183);
    }
    world.collect();
    assert_no_trace_of_deletions(&world[B]);

    absent.computer.clock.advance(DAY * 366);
    absent.sync().unwrap();
    let old_files = difference(&Default::default(), &absent.folder());
    old_files.iter().for_each(|delivery| world[B].receive(delivery));
    world[B].catch_up().unwrap();
    let expected = json!({"tasks": {}, "other": "survives"});
    assert_eq!(world[B].tree(), expected);

    // The newest versions win in the end, but the deleted logs stay.
    for machine in [A, B] {
        let newest = difference(&Default::default(), &world[A].folder());
        newest.iter().for_each(|delivery| world[machine].receive(delivery));
    }
    world[B].sync().unwrap();
    assert_eq!(tree(&world[B].snapshot_uncached().unwrap()).unwrap(), expected);
    world[B].newcomer().assert_shows(&expected);
    world.machines.push(absent);
    assert_eq!(world.converged(), expected);
}

#[test]
fn five_thousand_deleted_entries_leave_under_two_percent_and_no_trace() {
    let world = World::new(2);
    let entries: Vec<_> = (0..50).flat_map(|_| add_secrets(&world[A], 100)).collect();
    world.deliver(A, B);
    entries.chunks(100).for_each(|some| remove_all(&world[B], some));
    world.settle();
    let peak = folder_bytes(&world[A]);
    assert_eq!(count(&world[A], is_secret), 5000);
    world.collect();
    let left = folder_bytes(&world[A]);
    println!("{left} bytes are left of {peak}");
    assert!(left * 50 < peak);
    assert_no_trace_of_deletions(&world[A]);
    assert_eq!(world.converged(), json!({"tasks": {}}));
}
