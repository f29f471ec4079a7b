//! Work and space that must not grow with what a store has been through.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use leaflog::internals::{Clock, Settings, Tuning};
use leaflog::{Batch, Level, ListOptions, Store};
use leaflog_tests::host::{DAY, HOUR, ManualClock};
use leaflog_tests::memfs::{Call, Op};
use leaflog_tests::world::{A, B, CACHE, FOLDER, Machine, World};
use serde_json::{Value, json};

fn first_key(machine: &Machine, path: &str) -> Option<String> {
    let mut options = ListOptions::default();
    options.limit = Some(1);
    let mut first = None;
    let mut note = |child: leaflog::Child| {
        first = Some(child.key);
        Ok(())
    };
    machine.snapshot().list(path, &options, &mut note).unwrap();
    first
}

fn cache_bytes(machine: &mut Machine) -> usize {
    machine.start().unwrap();
    machine.disk().files(format!("{CACHE}/index")).values().map(|bytes| bytes.len()).sum()
}

/// Each page of the cache is checked when it is first read. So a read that finds no damage has not touched a damaged page.
#[test]
fn a_listing_does_not_step_over_what_has_been_removed() {
    let mut world = World::new(1);
    let key = |number: usize| format!("item-{number:05}");
    let items = (0..3000).map(|number| (key(number), json!({"n": number, "more": {"nested": true}})));
    world[A].put("/queue", &items.collect::<Value>()).unwrap();
    let mut batch = Batch::new();
    (0..2999).for_each(|number| _ = batch.remove(&format!("/queue/{}", key(number))).unwrap());
    world[A].commit(batch).unwrap();
    world[A].stop();

    let mut spoilt = 0;
    for (name, bytes) in world[A].disk().files(CACHE) {
        let places = bytes.windows(10).enumerate().filter(|(_, found)| *found == key(700).as_bytes());
        for (at, _) in places {
            world[A].disk().rot(format!("{CACHE}/{name}"), |bytes| bytes[at + 9] ^= 1);
            spoilt += 1;
        }
    }
    assert!(spoilt > 0, "the removal is in the cache");
    world[A].start().unwrap();
    assert_eq!(first_key(&world[A], "/queue"), Some(key(2999)));
}

#[test]
fn what_was_removed_shows_again_when_it_is_written_again() {
    let mut world = World::new(2);
    world[B].settings.cache = Tuning::tiny();
    world[B].start().unwrap();
    let nested = json!({"deep": {"n": 1}});
    world[A].put("/queue", &json!({"a": nested, "b": nested, "c": nested, "d": nested})).unwrap();
    let entry = world[A].add("/queue", &nested).unwrap();
    world.settle();
    for path in ["/queue/a", "/queue/b", "/queue/c", &entry] {
        world[A].remove(path).unwrap();
    }
    // This machine has not seen the removals. Its later write beneath one of them has no record at the removed path.
    world.advance(DAY);
    world[B].put("/queue/a/deep/n", &2).unwrap();
    world[B].put(&format!("{entry}/deep/n"), &2).unwrap();
    world[A].put("/queue/c", &3).unwrap();
    assert_eq!(world.converged(), json!({"queue": {"a": {"deep": {"n": 2}}, "c": 3, "d": nested}}));
    assert_eq!(first_key(&world[A], "/queue").as_deref(), Some("a"));
}

#[test]
fn the_log_for_watchers_is_bounded_in_bytes() {
    let mut world = World::new(1);
    for edit in 0..500 {
        world[A].put("/note", &format!("{edit}{}", "x".repeat(60_000))).unwrap();
    }
    let bytes = cache_bytes(&mut world[A]);
    assert!(bytes < 12 << 20, "the cache has {bytes} bytes after 30 MB of edits");
}

#[test]
fn what_the_cache_keeps_of_machines_grows_with_their_number_and_not_with_its_square() {
    let [few, many] = [6, 24].map(|machines| {
        let mut world = World::new(machines);
        for machine in &world.machines {
            machine.put(&format!("/{}", machine.id), &1).unwrap();
            machine.seal().unwrap();
        }
        world.settle();
        world[A].lose_cache();
        world[A].start().unwrap();
        world[A].sync().unwrap();
        world[A].stop();
        let newest = world[A]
            .disk()
            .files(CACHE)
            .into_values()
            .map(|bytes| bytes.windows(b"root_hash".len()).filter(|found| found == b"root_hash").count());
        newest.max().unwrap()
    });
    assert!(few > 0 && many < few * 6, "{few} positions with 6 machines, and {many} with 24");
}

#[test]
fn a_commit_does_not_wait_while_another_machines_large_values_are_read() {
    let world = World::new(2);
    for number in 0..3 {
        let mut rng = fastrand::Rng::with_seed(number);
        let text: String = std::iter::repeat_with(|| rng.alphanumeric()).take(500_000).collect();
        world[B].put(&format!("/large/{number}"), &text).unwrap();
    }
    world[B].flush().unwrap();
    world.copy(B, A);

    // The commit runs in the middle of the first copy that is made. It would never end if the engine were locked there.
    let store = leaflog::Store::clone(&world[A]);
    let once = std::sync::Once::new();
    world[A].disk().before_each_call(move |call| {
        if call.op == Op::Rename && call.path.starts_with(format!("{CACHE}/values")) {
            once.call_once(|| {
                let (done, is_done) = std::sync::mpsc::channel();
                let store = store.clone();
                std::thread::spawn(move || done.send(store.put("/meanwhile", &1).map(drop)));
                is_done.recv_timeout(std::time::Duration::from_secs(60)).expect("the commit waits").unwrap();
            });
        }
        Ok(())
    });
    world[A].catch_up().unwrap();
    world[A].disk().unhook();
    assert_eq!(world[A].get("/meanwhile").unwrap(), Some(1));
    assert_eq!(world.converged()["large"].as_object().unwrap().len(), 3);
}

#[test]
fn the_first_commit_after_midnight_leaves_a_large_day_to_the_upkeep() {
    let mut world = World::new(1);
    let mut rng = fastrand::Rng::with_seed(0);
    let text = |_| std::iter::repeat_with(|| rng.alphanumeric()).take(50_000).collect::<String>();
    let texts: Vec<_> = (0..40).map(text).collect();
    world[A]
        .put(
            "/texts",
            &texts.into_iter().enumerate().map(|(at, text)| (at.to_string(), text)).collect::<Value>(),
        )
        .unwrap();
    let until_midnight = DAY - std::time::Duration::from_micros(world.now().0 % DAY.as_micros() as u64);
    world.advance(until_midnight - crate::SECOND);
    world[A].maintain().unwrap();
    world.advance(crate::SECOND * 2);

    let is_sealed = || world[A].folder().keys().any(|name| name.ends_with("/index"));
    world[A].put("/late", &1).unwrap();
    assert!(!is_sealed());
    world[A].maintain().unwrap();
    assert!(is_sealed());
    assert_eq!(world.converged()["late"], 1);
}

#[test]
fn a_peer_keeps_no_copy_of_the_large_values_that_have_been_overwritten() {
    let world = World::new(2);
    for edit in 0..20 {
        world[A].put("/note", &format!("{edit}{}", "x".repeat(200_000))).unwrap();
    }
    world[A].flush().unwrap();
    world.copy(A, B);
    world[B].catch_up().unwrap();
    assert_eq!(world[B].disk().files(format!("{CACHE}/values")).len(), 1);
}

#[test]
fn a_catch_up_ends_although_a_log_of_very_many_fields_waits_for_a_value() {
    let mut world = World::new(2);
    world[A].settings.history_window = std::time::Duration::ZERO;
    world[A].start().unwrap();
    let row: Value = (0..60).map(|field| (field.to_string(), 0)).collect();
    let mut batch = Batch::new();
    batch.put("/rows", &(0..9000).map(|key| (key.to_string(), &row)).collect::<BTreeMap<_, _>>()).unwrap();
    batch.put("/value", &"a".repeat(120_000)).unwrap();
    world[A].commit(batch).unwrap();
    world[A].put("/value", &"b".repeat(120_000)).unwrap();
    world[A].seal().unwrap();
    // This marks the first value as collected, and a log with such a mark cannot be taken up in the middle.
    world[A].compact(false).unwrap();
    world.copy(A, B);
    world[B].disk().remove(format!("{FOLDER}/{}/objects", world[A].dir()));

    world[B].catch_up().unwrap();
    assert_eq!(world[B].get("/rows/1/1").unwrap(), Some(0));
    assert!(!world[B].is_complete());
}

#[test]
fn a_store_stays_complete_while_it_reads_its_rewritten_logs_back_in_steps() {
    let settings =
        Settings { records_per_pass: 4, log_bytes: 1000, cache: Tuning::tiny(), ..Settings::default() };
    let mut world = World::empty(1, settings, ManualClock::default().now());
    world.join();
    for round in 0..3 {
        for row in 0..40 {
            world[A]
                .put(&format!("/rows/{row}"), &json!({"row": row, "round": round, "again": round}))
                .unwrap();
        }
    }
    world.settle();
    let before = world[A].tree();
    let store: &Store = &world[A];
    std::thread::scope(|scope| {
        let compaction = scope.spawn(|| store.compact(true).unwrap());
        while !compaction.is_finished() {
            assert!(store.is_complete());
        }
        assert!(compaction.join().unwrap().records_dropped >= 160);
    });
    assert_eq!(world[A].tree(), before);
    assert_eq!(world[A].compact(true).unwrap().logs_rewritten, 0);
}

fn merged_tables(machine: &Machine) -> usize {
    machine.folder().keys().filter(|name| name.contains("merged-")).count()
}

/// A has finished a month of many records, and has put off its merged table. It has been started again since.
fn with_a_table_due() -> World {
    let mut world = World::new(2);
    let items = (0..17_000).map(|number| (format!("item-{number}"), json!({"n": number})));
    world[A].put("/items", &items.collect::<Value>()).unwrap();
    world.advance(40 * DAY);
    world[A].maintain().unwrap();
    world[A].put("/next-month", &1).unwrap();
    world[A].seal().unwrap();
    assert_eq!(merged_tables(&world[A]), 0);
    world.deliver(A, B);
    assert_eq!(world[B].snapshot_uncached().unwrap().get("/items/item-7/n").unwrap(), Some(7));
    world[A].start().unwrap();
    world
}

fn is_new_sealed_file(call: &Call) -> bool {
    call.op == Op::OpenWrite && call.path.to_string_lossy().contains("draft-")
}

#[test]
fn a_merged_table_that_cannot_be_built_is_warned_of_and_tried_again_only_later() {
    let mut world = with_a_table_due();
    let is_warned_of =
        |machine: &Machine| machine.status().unwrap().warnings.iter().any(|it| it.contains("merged table"));
    world[A].disk().before_each_call(|call| {
        if is_new_sealed_file(call) { Err(std::io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    world[A].maintain().unwrap();
    world[A].disk().unhook();
    world[A].maintain().unwrap();
    assert!(is_warned_of(&world[A]));
    assert_eq!(merged_tables(&world[A]), 0);

    world.advance(HOUR);
    world[A].sync().unwrap();
    assert!(!is_warned_of(&world[A]));
    assert_eq!(merged_tables(&world[A]), 1);
}

#[test]
fn a_large_merged_table_is_left_to_the_upkeep_which_builds_it_while_commits_go_on() {
    let world = with_a_table_due();
    // This commit would never return if the engine were held for the build.
    let store = Store::clone(&world[A]);
    let has_written = AtomicBool::new(false);
    world[A].disk().before_each_call(move |call| {
        if is_new_sealed_file(call) && !has_written.swap(true, Ordering::Relaxed) {
            store.put("/meanwhile", &true).unwrap();
        }
        Ok(())
    });
    world[A].maintain().unwrap();
    world[A].disk().unhook();
    assert_eq!(merged_tables(&world[A]), 1);
    world.settle();
    assert_eq!(world[B].get("/meanwhile").unwrap(), Some(true));
    assert_eq!(world[B].snapshot_uncached().unwrap().get("/items/item-7/n").unwrap(), Some(7));
    assert!(world[B].verify(Level::Content, true).unwrap().problems.is_empty());
}
