//! Files between machines.

use leaflog::{ErrorKind, Reason};
use leaflog_tests::world::{A, B, C};
use serde_json::json;

use crate::*;

fn b_holds_the_writes_of_a(world: &World) -> bool {
    world[B].sync().unwrap();
    world.deliver(B, A);
    world[A].holders(&world[A].mark()).unwrap()[0].holds
}

#[test]
fn a_file_shows_before_its_bytes_but_no_receipt_covers_it_until_they_are_right() {
    let world = world(2);
    let bytes = put(&world[A], "/file", 1, LARGE);
    world[A].flush().unwrap();
    let (late, pack) = objects(&world[A], ".pack").pop_last().unwrap();
    world.undelivered(A, B).iter().filter(|(name, _)| *name != late).for_each(|file| world[B].receive(file));
    let mut flipped = pack.to_vec();
    flipped[100] ^= 1;
    let cut = pack[..pack.len() / 2].to_vec();
    for (state, reason) in
        [(None, Reason::Missing), (Some(cut), Reason::Short), (Some(flipped), Reason::Mismatched)]
    {
        world[B].receive(&(late.clone(), state.map(Into::into)));
        assert!(!b_holds_the_writes_of_a(&world), "{reason}");
        assert_eq!(world[B].open_file("/file").unwrap().info().size, LARGE as u64);
        let error = read(&world[B], "/file").unwrap_err();
        assert!(error.to_string().contains(&late), "{error}");
        assert_eq!(error.kind() == ErrorKind::Pending, reason != Reason::Mismatched);
        assert!(!world[B].is_complete());
        for problems in [world[B].problems(), world[B].verify(Level::Content, false).unwrap().problems] {
            assert_eq!((names(&problems), problems[0].reason), (vec![&*late], reason));
        }
    }
    world.copy(A, B);
    assert!(b_holds_the_writes_of_a(&world));
    assert_reads(&world[B], "/file", &bytes);
    assert_eq!(world[B].problems(), []);
}

#[test]
fn an_unreadable_pack_is_pending_until_it_can_be_read() {
    let world = world(2);
    let bytes = put(&world[A], "/file", 1, MEDIUM);
    let (pack, _) = objects(&world[A], ".pack").pop_last().unwrap();
    world[B].disk().set_unreadable(on_disk(&pack), true);
    world.deliver(A, B);
    assert_eq!(kind(read(&world[B], "/file")), ErrorKind::Pending);
    assert_eq!(world[B].problems()[0].reason, Reason::Unreadable);
    world[B].disk().set_unreadable(on_disk(&pack), false);
    assert!(b_holds_the_writes_of_a(&world));
    assert_reads(&world[B], "/file", &bytes);
}

#[test]
fn packs_generations_current_and_deletions_arrive_in_any_order() {
    let mut world = world(2);
    let mut files = vec![put(&world[A], "/0", 0, SMALL), put(&world[A], "/1", 1, MEDIUM)];
    world[A].pack_build(true).unwrap();
    world.settle();
    files.extend([put(&world[A], "/2", 2, SMALL), put(&world[A], "/3", 3, MEDIUM)]);
    world[A].retire("b").unwrap();
    world[A].pack_build(false).unwrap();
    world[A].pack_retire_loose(true, 0).unwrap();
    world[A].flush().unwrap();
    let mut deliveries = world.undelivered(A, B);
    assert!(deliveries.iter().filter(|(_, bytes)| bytes.is_none()).count() >= 5);
    world[B].stop();
    for seed in 0..40 {
        let mut b = world[B].fork(seed);
        b.start().unwrap();
        fastrand::Rng::with_seed(seed).shuffle(&mut deliveries);
        for delivery in &deliveries {
            b.receive(delivery);
            b.catch_up().unwrap();
            for (number, bytes) in files.iter().enumerate() {
                match read(&b, &format!("/{number}")) {
                    Ok(read) => assert!(read == *bytes, "seed {seed}"),
                    Err(error) if error.kind() == ErrorKind::NotFound => assert!(number >= 2, "seed {seed}"),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Pending, "seed {seed}: {error}"),
                }
            }
        }
        assert!(b.is_complete(), "seed {seed}: {:?}", b.problems());
        files.iter().enumerate().for_each(|(number, bytes)| assert_reads(&b, &format!("/{number}"), bytes));
    }
}

#[test]
fn a_copy_of_a_peers_file_has_its_own_bytes_however_they_were_cut() {
    let mut world = world(2);
    world[B].settings.objects = ObjectSizes::default();
    world[B].start().unwrap();
    let bytes = put(&world[A], "/file", 1, LARGE);
    world.settle();
    world[B].put("/copy", &world[B].tree()["file"]).unwrap();
    world[A].remove("/file").unwrap();
    world.collect();
    assert!(objects(&world[A], ".pack").is_empty());
    assert_reads(&world[A], "/copy", &bytes);
    world.converged();
}

#[test]
fn a_document_can_be_saved_while_its_file_is_on_its_way_but_the_file_cannot_be_copied() {
    let world = world(2);
    put(&world[A], "/doc/photo", 1, MEDIUM);
    world[A].flush().unwrap();
    let records = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains("/objects/"));
    records.for_each(|delivery| world[B].receive(&delivery));
    world[B].catch_up().unwrap();
    let mut doc = world[B].tree()["doc"].clone();
    doc["title"] = json!("Cat");
    assert_eq!(world[B].put("/doc", &doc).unwrap().records, 1);
    assert_eq!(kind(world[B].put("/copy", &doc)), ErrorKind::Pending);
    assert_eq!(object_bytes(&world[B]), 0);
}

/// Two machines store the same file, and one of them deletes and collects it while the other is away.
#[test]
fn the_same_file_on_two_machines_outlives_one_deletion_and_is_freed_after_the_second() {
    let mut world = world(3);
    let bytes = put(&world[A], "/of-a", 1, LARGE);
    put(&world[B], "/of-b", 1, LARGE);
    world[A].remove("/of-a").unwrap();
    for _ in 0..3 {
        world[A].compact(true).unwrap();
        world.deliver(A, C);
        world.advance(leaflog_tests::host::DAY * 31);
    }
    assert!(object_bytes(&world[A]) < 1000, "{} bytes are left", object_bytes(&world[A]));
    world.converged();
    world.machines.iter().for_each(|machine| assert_reads(machine, "/of-b", &bytes));

    world[B].remove("/of-b").unwrap();
    world.collect();
    assert_eq!(world.converged(), json!({}));
    for machine in &world.machines {
        let left: usize = machine.folder().values().map(|bytes| bytes.len()).sum();
        assert!(
            left < LARGE / 4 && machine.folder().keys().all(|name| !name.ends_with(".pack")),
            "{left} bytes"
        );
    }
}

#[test]
fn a_file_whose_bytes_are_late_makes_no_other_path_pending() {
    let world = world(2);
    put(&world[A], "/photo", 1, MEDIUM);
    world[A].flush().unwrap();
    let deliver_records = || {
        let records = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains("/objects/"));
        records.for_each(|delivery| world[B].receive(&delivery));
        world[B].catch_up().unwrap();
    };
    deliver_records();
    let status = world[B].status().unwrap();
    assert!(status.tree_complete && !status.complete);
    assert_eq!(world[B].get::<u8>("/absent").unwrap(), None);
    assert_eq!(kind(world[B].snapshot().etag("/absent")), ErrorKind::NotFound);
    assert_eq!(kind(read(&world[B], "/absent")), ErrorKind::NotFound);
    assert_eq!(kind(read(&world[B], "/photo")), ErrorKind::Pending);

    // The whole batch of a large value waits for its text, and any path could be in that batch.
    world[A].put("/doc", &json!({"title": "Long", "text": "x".repeat(70_000)})).unwrap();
    world[A].flush().unwrap();
    deliver_records();
    assert!(!world[B].status().unwrap().tree_complete);
    assert_eq!(kind(world[B].get::<String>("/doc/title")), ErrorKind::Pending);
}
