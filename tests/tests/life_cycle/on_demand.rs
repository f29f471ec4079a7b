//! A machine that keeps files on demand. Here that is B.

use leaflog::{ErrorKind, Level};
use leaflog_tests::git::noise;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::world::{A, B, World, tiny_world};
use serde_json::json;

use crate::{kind, large, read};

fn set_on_demand(world: &mut World, on_demand: bool) {
    world[B].settings.files_on_demand = on_demand;
    world[B].start().unwrap();
}

fn with_small_disk() -> World {
    let mut world = tiny_world(2);
    set_on_demand(&mut world, true);
    world
}

/// Lets the two exchange all but A's objects.
fn settle_without_objects(world: &World) {
    for _ in 0..4 {
        world[A].sync().unwrap();
        let wanted = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains("/objects/"));
        wanted.for_each(|delivery| world[B].receive(&delivery));
        world[B].sync().unwrap();
        world.copy(B, A);
    }
    world[A].sync().unwrap();
}

fn b_is_a_copy(world: &World) -> bool {
    world[A].holders(&world[A].mark()).unwrap()[0].is_copy
}

fn write_content(world: &World) {
    world[A].put("/doc", &json!({"title": "Long", "text": large("word")})).unwrap();
    world[A].put_file("/photo", &noise(1, 20_000)[..]).unwrap();
    world[A].pack_build(true).unwrap();
}

#[test]
fn without_any_pack_it_is_complete_and_sound_but_no_copy() {
    let world = with_small_disk();
    world[A].put("/small", &1).unwrap();
    settle_without_objects(&world);
    assert!(b_is_a_copy(&world));

    write_content(&world);
    settle_without_objects(&world);
    assert!(world[B].is_complete(), "{:?}", world[B].status());
    assert_eq!(world[B].get::<String>("/doc/title").unwrap().unwrap(), "Long");
    assert_eq!(world[B].snapshot_uncached().unwrap().get::<u8>("/absent").unwrap(), None);
    assert_eq!(kind(world[B].get::<String>("/doc/text")), ErrorKind::Pending);
    let error = read(&world[B], "/photo").unwrap_err();
    assert!(error.kind() == ErrorKind::Pending && error.to_string().contains("on demand"), "{error}");
    assert!(error.to_string().contains(&format!("download {}/objects,", world[A].dir())), "{error}");
    assert!(world[B].status().unwrap().files_on_demand);
    assert_eq!(world[B].verify(Level::Content, true).unwrap().problems, []);
    assert!(world[B].doctor().unwrap().findings.is_empty());
    assert!(world[B].is_complete() && !b_is_a_copy(&world));
    assert!(world[A].holders(&world[A].mark()).unwrap()[0].files_on_demand);

    world.settle();
    assert_eq!(read(&world[B], "/photo").unwrap(), noise(1, 20_000));
    assert_eq!(world[B].get::<String>("/doc/text").unwrap().unwrap(), large("word"));
    world.settle();
    assert!(!b_is_a_copy(&world), "what it has fetched may be evicted again");
}

#[test]
fn no_work_that_nobody_has_asked_for_opens_another_machines_objects() {
    let mut world = with_small_disk();
    world[B].settings.checks = Some(Default::default());
    world[B].start().unwrap();
    write_content(&world);
    world[A].put_file("/contested", &noise(2, 9000)[..]).unwrap();
    world[A].flush().unwrap();
    world.advance(HOUR);
    world[B].put("/contested", "first").unwrap();
    world[B].put("/contested", "second").unwrap();
    world.copy(A, B);
    let b = &world[B];
    let ((), calls) = b.disk().trace(|| {
        b.sync().unwrap();
        b.put("/doc", &json!({"title": "Short", "text": "replaced"})).unwrap();
        for _ in 0..3 {
            b.computer.clock.advance(DAY);
            b.maintain().unwrap();
        }
        b.compact(true).unwrap();
        b.usage("/", 10).unwrap();
        b.repair().unwrap();
    });
    assert!(b.status().unwrap().checks.content_finished.is_some());
    let of_a = format!("{}/objects/", world[A].dir());
    let opened = calls.iter().filter(|call| format!("{:?}", call.op).starts_with("Open"));
    assert_eq!(
        opened.map(|call| &call.path).find(|path| path.to_string_lossy().replace('\\', "/").contains(&of_a)),
        None
    );

    world.collect();
    let conflict = world[B].conflicts("/contested").unwrap().remove(0);
    world[A].put("/loser", &conflict.loser.value.unwrap()).unwrap();
    assert_eq!(read(&world[A], "/loser").unwrap(), noise(2, 9000));
}

#[test]
fn it_does_not_hold_up_the_freeing_of_space() {
    let world = with_small_disk();
    write_content(&world);
    world[A].put_file("/stays", &noise(3, 9000)[..]).unwrap();
    world[A].remove("/photo").unwrap();
    for _ in 0..3 {
        world[A].compact(true).unwrap();
        settle_without_objects(&world);
    }
    let total = world[A].usage("/", 10).unwrap().total;
    assert_eq!((total.history_bytes, total.waiting_bytes), (0, 0));
}

#[test]
fn a_change_of_the_setting_changes_what_is_awaited_and_whether_it_is_a_copy() {
    let mut world = tiny_world(2);
    write_content(&world);
    world[A].seal().unwrap();
    world.settle();
    assert!(b_is_a_copy(&world));
    set_on_demand(&mut world, true);
    world.settle();
    assert!(!b_is_a_copy(&world));

    world[B].receive(&(format!("{}/objects", world[A].dir()), None));
    world[B].lose_cache();
    settle_without_objects(&world);
    assert!(world[B].is_complete());
    set_on_demand(&mut world, false);
    settle_without_objects(&world);
    assert!(!world[B].is_complete() && !b_is_a_copy(&world));
    world.settle();
    assert!(world[B].is_complete() && b_is_a_copy(&world));
}

#[test]
fn a_condition_on_a_large_value_holds_once_that_has_been_read() {
    let world = with_small_disk();
    write_content(&world);
    world.settle();
    let replace = || {
        let mut batch = leaflog::Batch::new();
        batch.test("/doc/text", &large("word")).unwrap().put("/doc/text", "short").unwrap();
        world[B].commit(batch)
    };
    assert_eq!(kind(replace()), ErrorKind::Pending);
    world[B].snapshot().etag("/doc").unwrap();
    replace().unwrap();
}
