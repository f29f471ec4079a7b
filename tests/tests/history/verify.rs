//! The three levels of checking, and what is remembered of them.

use std::path::Path;

use leaflog::{Batch, Level, Reason};
use leaflog_tests::world::{A, B, FOLDER, World};
use serde_json::json;

use crate::{DAY, files};

/// A has a finished month with a day index of several pages, a large value, a later day and an open one.
fn world() -> World {
    let mut world = World::new(2);
    // An entry is a record by itself, where the fields of one object would share a bundle.
    let mut batch = Batch::new();
    (0..750).for_each(|n| _ = batch.add("/rows", &json!({"n": n})).unwrap());
    world[A].commit(batch).unwrap();
    for value in ["x".repeat(70_000), "open".into()] {
        world.advance(DAY * 31);
        world[A].put("/x", &value).unwrap();
    }
    world.settle();
    world
}

fn named(world: &World, level: Level, rehash: bool) -> Vec<String> {
    world[B].verify(level, rehash).unwrap().problems.into_iter().map(|problem| problem.file).collect()
}

#[test]
fn a_flipped_byte_in_any_file_is_named_at_the_level_that_covers_it() {
    let world = world();
    assert!(!files(&world[A], ".idx").is_empty());
    for name in files(&world[A], "") {
        let flip = || {
            world[B].disk().rot(Path::new(FOLDER).join(&name), |bytes| {
                let at = bytes.len() * 2 / 3;
                bytes[at] ^= 1;
            })
        };
        flip();
        let is_content = name.ends_with(".log") || name.ends_with(".data") || name.contains("/loose/");
        assert_eq!(named(&world, Level::Integrity, true).is_empty(), is_content, "{name}");
        assert_eq!(named(&world, Level::Content, true), [&*name]);
        flip();
        assert_eq!(named(&world, Level::Content, true), [""; 0], "{name}");
    }
}

#[test]
fn presence_names_a_missing_or_short_log_and_so_does_the_status() {
    let world = world();
    let (logs, data) = (files(&world[A], ".log"), files(&world[A], ".data"));
    world[B].receive(&(logs[0].clone(), None));
    world[B].receive(&(data[2].clone(), Some(vec![0; 3].into())));
    assert_eq!(named(&world, Level::Integrity, false), [""; 0]);
    let found = world[B].verify(Level::Presence, false).unwrap().problems;
    let found: Vec<_> = found.iter().map(|it| (&it.file, it.reason, it.damaged)).collect();
    assert_eq!(found, [(&logs[0], Reason::Missing, false), (&data[2], Reason::Short, false)]);
    assert!(!world[B].is_complete());
    world.deliver(A, B);
    assert!(world[B].is_complete());
}

#[test]
fn a_file_is_hashed_once_until_it_changes_or_is_asked_for_again() {
    let world = world();
    let hashed = |rehash| world[B].verify(Level::Content, rehash).unwrap().hashed_bytes;
    let (first, again) = (hashed(false), hashed(false));
    assert!(again * 10 < first && hashed(true) == first, "{first} bytes, then {again}");

    let name = files(&world[A], ".log").remove(0);
    let path = Path::new(FOLDER).join(&name);
    let good = world[B].disk().get(&path).unwrap();
    world[B].disk().put(&path, good.clone());
    assert_eq!(hashed(false), again + good.len() as u64);

    world[B].disk().rot(&path, |bytes| bytes[0] ^= 1);
    assert_eq!(named(&world, Level::Content, false), [""; 0]);
    assert_eq!(named(&world, Level::Content, true), [&*name]);
    assert_eq!(named(&world, Level::Content, false), [&*name]);
}
