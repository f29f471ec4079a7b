//! Bundles change how much is written, and no answer.

use fastrand::Rng;
use leaflog::{Batch, ImportOptions, Level};
use leaflog_format::{Kind, NodePath};
use leaflog_tests::host::DAY;
use leaflog_tests::logs::bundles;
use leaflog_tests::world::{A, B, Machine, World, tree};
use serde_json::{Map, Value, json};

use crate::SECOND;

fn own_bundles(machine: &Machine) -> Vec<(String, usize)> {
    bundles(&machine.files_in(&machine.dir()))
}

fn at(path: &str, members: usize) -> (String, usize) {
    (path.into(), members)
}

/// An object with so many keys, which all have this value.
fn fields(count: usize, value: &Value) -> Value {
    (0..count).map(|number| (format!("k{number}"), value.clone())).collect::<Map<_, _>>().into()
}

#[test]
fn a_new_document_is_one_bundle_but_for_its_long_values() {
    let world = World::new(1);
    let doc = json!({"a": 1, "b": {"c": [2], "d": {}}, "b2": null, "long": "x".repeat(5000)});
    assert_eq!(world[A].put("/doc", &doc).unwrap().records, 7);
    let entry = world[A].add("/doc", &json!({"e": 1, "f": 2})).unwrap();
    assert_eq!(own_bundles(&world[A]), [at("/doc", 6), at(&entry, 2)]);
    assert_eq!(world.converged()["doc"]["b"], doc["b"]);
}

#[test]
fn a_collection_gathers_no_bundles_but_a_flat_document_has_its_updates_bundled() {
    let world = World::new(1);
    world[A].put("/notes", &json!({})).unwrap();
    world[A].patch("/notes", &json!({"a": {"x": 1}, "b": {"x": 1}})).unwrap();
    world[A].patch("/notes", &json!({"count": 2, "title": "Notes"})).unwrap();
    world[A].patch("/notes/a", &json!({"x": 2, "y": 2})).unwrap();
    world[A].put("/wide", &fields(100, &json!(0))).unwrap();
    world[A].patch("/wide", &fields(5, &json!(1))).unwrap();
    assert_eq!(
        own_bundles(&world[A]),
        [at("/notes/a", 2), at("/notes/b", 2), at("/notes/a", 2), at("/wide", 101)]
    );
    world.converged();
}

#[test]
fn an_object_too_large_for_one_bundle_reads_the_same_in_every_way() {
    let world = World::new(2);
    let flat = fields(40_000, &json!("value"));
    let nested = fields(1500, &json!({"a": "x".repeat(30), "b": {"c": 1}}));
    world[A].put("/flat", &flat).unwrap();
    world[A].put("/nested", &nested).unwrap();
    let count_at = |path: &str| own_bundles(&world[A]).iter().filter(|(at, _)| at == path).count();
    assert!(count_at("/flat") > 5 && count_at("/nested") == 0 && count_at("/nested/k7") == 1);
    world[A].seal().unwrap();
    assert_eq!(world.converged(), json!({"flat": flat, "nested": nested}));
    let uncached = world[B].snapshot_uncached().unwrap();
    for key in ["k0", "k20000", "k39999", "k9999", "k1"] {
        assert_eq!(uncached.get(&format!("/flat/{key}")).unwrap(), Some(json!("value")));
    }
    assert_eq!(uncached.get::<Value>("/flat/k40000").unwrap(), None);
}

#[test]
fn a_merged_table_names_every_day_that_has_a_bundle() {
    let mut world = World::new(1);
    world[A].put("/d", &json!({"a": 1, "b": 1, "c": 1})).unwrap();
    world.advance(DAY);
    world[A].patch("/d", &json!({"a": 2, "c": 2})).unwrap();
    for days in [40, 400] {
        world.advance(DAY * days);
        world[A].put("/later", &days).unwrap();
        world[A].seal().unwrap();
        assert!(world[A].folder().keys().any(|name| name.contains("merged")));
        assert_eq!(world[A].snapshot_uncached().unwrap().get("/d/b").unwrap(), Some(1));
        assert_eq!(world.converged()["d"], json!({"a": 2, "b": 1, "c": 2}));
    }
}

#[test]
fn compaction_keeps_the_live_members_as_a_smaller_bundle_with_their_version() {
    let mut world = World::new(2);
    let version =
        world[A].put("/d", &json!({"kept": 1, "secret": "secret", "sub": {"x": 1}})).unwrap().version;
    world.advance(SECOND);
    world[A].remove("/d/secret").unwrap();
    world.collect();
    assert_eq!(own_bundles(&world[A]), [at("/d", 4)]);
    assert!(!world[A].folder().values().any(|bytes| bytes.windows(8).any(|text| text == b"\"secret\"")));
    assert_eq!(Some(&world[B].history("/d/sub/x").unwrap()[0].version), version.as_ref());
    assert_eq!(world.agreed(), json!({"d": {"kept": 1, "sub": {"x": 1}}}));
}

#[test]
fn garbage_is_counted_by_bytes() {
    let mut world = World::new(1);
    let mut rng = Rng::with_seed(0);
    let mut doc = fields(50, &json!(1));
    doc["long"] = (0..4000).map(|_| rng.alphanumeric()).collect::<String>().into();
    world[A].put("/d", &doc).unwrap();
    world[A].seal().unwrap();
    let compact_after_removing = |world: &mut World, key: &str| {
        world[A].remove(&format!("/d/{key}")).unwrap();
        world.advance(DAY * 31);
        world[A].seal().unwrap();
        world[A].compact(false).unwrap().records_copied
    };
    assert_eq!(compact_after_removing(&mut world, "k0"), 0, "one short member of one record is little");
    assert_eq!(compact_after_removing(&mut world, "long"), 50);
}

#[test]
fn a_member_and_a_single_record_break_a_tie_by_the_same_hash() {
    for value in 0..8 {
        let winners = [1, 2].map(|format| {
            let world = World::in_format(format, 2);
            let version = world[A].put("/d", &json!({"a": value, "b": 0})).unwrap().version.unwrap();
            world[B].plant_at(version.parse().unwrap(), &NodePath::parse("/d/a").unwrap(), Kind::Value, b"9");
            world.converged()
        });
        assert_eq!(winners[0], winners[1]);
    }
}

#[test]
fn later_operations_of_a_batch_meet_the_values_of_a_new_object() {
    let world = World::new(1);
    let mut batch = Batch::new();
    batch.put("/d", &json!({"a": 1, "b": 2, "c": {"d": 3}})).unwrap().test("/d/c/d", &3).unwrap();
    batch.remove("/d/a").unwrap().put("/e", &json!({"x": 1})).unwrap().remove("/e").unwrap();
    batch.add("/owners", &json!({"o": 1})).unwrap().add_owned("/owned", &json!({"p": 1}), "$0").unwrap();
    batch.remove("$0").unwrap();
    world[A].commit(batch).unwrap();
    assert_eq!(world.converged(), json!({"d": {"b": 2, "c": {"d": 3}}, "owned": {}, "owners": {}}));

    let mut batch = Batch::new();
    batch.put("/f", &json!({"a": 1})).unwrap().put("/f/a/b", &2).unwrap();
    assert!(world[A].commit(batch).unwrap_err().to_string().contains("/f/a is a value"));
}

fn document(rng: &mut Rng, depth: u8) -> Value {
    let field = |key: &str| {
        let value = if depth < 2 && rng.u8(..3) == 0 { document(rng, depth + 1) } else { rng.u8(..4).into() };
        (rng.u8(..3) > 0).then(|| (key.to_string(), value))
    };
    ["a", "ab", "b", "$c"].into_iter().filter_map(field).collect::<Map<_, _>>().into()
}

/// Has two machines write and meet, and returns all that they were told, and at the end all that they can tell.
fn answers_in(format: u32, seed: u64) -> Vec<Value> {
    let (mut world, mut rng) = (World::in_format(format, 2), Rng::with_seed(seed));
    let mut answers = Vec::new();
    let mut versions = Vec::new();
    for _ in 0..40 {
        world.advance([SECOND, SECOND, DAY * 3][rng.usize(..3)]);
        let machine = &world[rng.usize(..2)];
        let path = ["/a", "/b", "/a/a", "/a/ab", "/b/a/b"][rng.usize(..5)];
        let doc = document(&mut rng, 0);
        let committed = match rng.u8(..12) {
            0..3 => machine.put(path, &doc),
            3..6 => machine.patch(path, &doc),
            6 => machine.put(path, &7),
            7 => machine.remove(path),
            8 => machine.commit(Batch::new().add(path, &doc).unwrap().clone()),
            9 => {
                let mut options = ImportOptions::default();
                options.key = Some("id".into());
                let rows = json!([{"id": "a", "b": rng.u8(..)}, {"id": "r", "a": 1}]).to_string();
                answers.push(json!(machine.import(path, rows.as_bytes(), &options).ok()));
                continue;
            }
            _ => {
                world.settle();
                continue;
            }
        };
        versions.extend(committed.iter().filter_map(|done| done.version.clone()));
        answers.push(json!(committed.map_err(|error| error.to_string())));
    }
    answers.push(world.converged());
    assert_eq!(bundles(&world[A].folder()).is_empty(), format == 1);
    for machine in &world.machines {
        answers.push(json!([machine.history("/").unwrap(), machine.history("/a/ab").unwrap()]));
        answers.push(json!(machine.conflicts("/").unwrap()));
        answers.extend(versions.iter().map(|version| tree(&machine.snapshot_at(version).unwrap()).unwrap()));
        assert_eq!(machine.verify(Level::Content, true).unwrap().problems, []);
    }
    world.collect();
    answers.extend([
        world.agreed(),
        json!(world[A].conflicts("/").unwrap()),
        json!(world[B].history("/").unwrap()),
    ]);
    answers
}

#[test]
fn answers_history_and_conflicts_are_the_same_with_bundles_as_without() {
    for seed in 0..6 {
        println!("seed {seed}");
        let (without, with) = (answers_in(1, seed), answers_in(2, seed));
        assert_eq!(without.len(), with.len());
        without.iter().zip(&with).for_each(|(without, with)| assert_eq!(without, with));
    }
}
