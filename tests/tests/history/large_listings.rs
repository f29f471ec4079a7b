//! A listing of the past passes over most records of a large collection, and over the keys that were already removed.

use std::path::Path;

use fastrand::Rng;
use leaflog::{Batch, DeletedOptions, ErrorKind, Snapshot};
use leaflog_tests::world::{A, B, FOLDER, World};
use serde_json::{Value, json};

use crate::{files, key, moment, version, write_separate_rows};

/// The keys and values of `/rows` that these options of a listing choose.
fn listed(snapshot: &Snapshot, mut options: Value) -> leaflog::Result<Vec<(String, String)>> {
    options["values"] = true.into();
    let mut children = Vec::new();
    let listing = snapshot.list("/rows", &serde_json::from_value(options).unwrap(), &mut |child| {
        children.push((child.key, child.value.unwrap().get().to_owned()));
        Ok(())
    });
    match listing {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(children),
    }
}

/// Writes or removes a run of keys, adds entries, or removes the whole collection.
fn random_batch(rng: &mut Rng, present: &[(String, String)]) -> Batch {
    let mut batch = Batch::new();
    let start = rng.usize(..1200);
    let mut run: Vec<_> =
        (start..start + rng.usize(1..900)).map(|number| format!("/rows/{}", key(number))).collect();
    if rng.bool() {
        rng.shuffle(&mut run);
    }
    match rng.u8(..10) {
        0..3 => run.iter().for_each(|path| _ = batch.put(path, &rng.u8(..)).unwrap()),
        3 => run.iter().for_each(|path| _ = batch.put(path, &json!({"n": rng.u8(..)})).unwrap()),
        4 => (0..rng.usize(1..200)).for_each(|number| _ = batch.add("/rows", &json!({"n": number})).unwrap()),
        5 => _ = batch.remove("/rows").unwrap(),
        _ => {
            let (front, back) = present.split_at(rng.usize(..=present.len()));
            for (key, _) in if rng.bool() { front } else { back } {
                batch.remove(&format!("/rows/{key}")).unwrap();
            }
        }
    }
    batch
}

#[test]
fn each_page_of_an_earlier_collection_is_what_it_was_then() {
    for seed in 0..6 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let mut world = World::new(2);
        let mut states = Vec::<(String, Vec<_>)>::new();
        for _ in 0..8 {
            let machine = rng.usize(..2);
            world[machine].commit(random_batch(rng, states.last().map_or(&[], |(_, rows)| rows))).unwrap();
            if rng.u8(..3) == 0 {
                world[machine].seal().unwrap();
            }
            world.settle();
            let rows = listed(&world[A].snapshot(), json!({})).unwrap();
            states.push((moment(&mut world), rows));

            for (time, rows) in &states {
                let then = world[rng.usize(..2)].snapshot_at(time).unwrap();
                let page = |options| listed(&then, options).unwrap();
                let border = key(rng.usize(..2000));
                let after = rows.iter().filter(|(key, _)| *key > border);
                let before = rows.iter().rev().filter(|(key, _)| *key < border);
                assert!(page(json!({"limit": 25})).iter().eq(rows.iter().take(25)));
                assert!(page(json!({"limit": 25, "after": border})).iter().eq(after.take(25)));
                assert!(
                    page(json!({"limit": 25, "before": border, "reverse": true})).iter().eq(before.take(25))
                );
            }
        }
        for (time, rows) in &states {
            assert_eq!(listed(&world[A].snapshot_at(time).unwrap(), json!({})).unwrap(), *rows);
        }
    }
}

#[test]
fn a_key_that_is_back_in_a_log_which_the_cache_has_not_read_is_listed() {
    let mut world = World::new(2);
    write_separate_rows(&world[A], 2000);
    let first = format!("/rows/{}", key(0));
    version(&mut world, A, |a| a.remove(&first));
    world.settle();
    version(&mut world, A, |a| a.put(&first, &"back"));
    world[A].flush().unwrap();
    world.copy(A, B);
    let then = moment(&mut world);
    let first_key = |snapshot| listed(&snapshot, json!({"limit": 1})).unwrap().remove(0).0;
    assert_eq!(first_key(world[B].snapshot()), key(1));
    assert_eq!(first_key(world[B].snapshot_at(&then).unwrap()), key(0));
}

#[test]
fn no_flipped_byte_hides_a_key_from_a_listing_that_passes_over_records() {
    let mut world = World::new(1);
    write_separate_rows(&world[A], 300);
    world[A].seal().unwrap();
    let then = moment(&mut world);
    // The cache then has none of the keys.
    world[A].remove("/rows").unwrap();
    let page = || listed(&world[A].snapshot_at(&then)?, json!({"after": key(200), "limit": 25}));
    let expected = page().unwrap();
    assert_eq!(expected.len(), 25);
    let data = Path::new(FOLDER).join(&files(&world[A], ".data")[0]);
    for at in 0..world[A].disk().get(&data).unwrap().len() {
        let flip = || world[A].disk().rot(&data, |bytes| bytes[at] ^= 1);
        flip();
        assert!(page().ok().is_none_or(|found| found == expected), "byte {at}");
        flip();
    }
}

#[test]
fn the_pages_of_many_deletions_add_up_to_the_whole_though_most_removals_have_been_reversed() {
    let mut world = World::new(1);
    let keys = |numbers: std::ops::Range<usize>, value: Value| -> Value {
        numbers.map(|number| (key(number), value.clone())).collect()
    };
    version(&mut world, A, |a| a.put("/rows", &keys(0..1500, json!(1))));
    for removed in [0..30, 500..530, 600..1300] {
        version(&mut world, A, |a| a.patch("/rows", &keys(removed, Value::Null)));
    }
    // More of the newest removals are reversed than a first search takes.
    version(&mut world, A, |a| a.patch("/rows", &keys(605..1290, json!(2))));
    let whole = world[A].deleted("/rows", &Default::default()).unwrap();
    assert_eq!(whole.len(), 75);
    let mut paged: Vec<leaflog::Deleted> = Vec::new();
    for limit in [1, 2, 7, 10, 20, 100] {
        let mut options = DeletedOptions::default();
        (options.limit, options.after) =
            (Some(limit), paged.last().map(|last| format!("{}{}", last.version, last.path)));
        let page = world[A].deleted("/rows", &options).unwrap();
        assert_eq!(page.len(), limit.min(whole.len() - paged.len()));
        paged.extend(page);
    }
    assert_eq!(json!(paged), json!(whole));
}
