//! Nothing that a peer writes, however well checksummed, stops this machine from reading and writing the rest.

use std::time::Duration;

use fastrand::Rng;
use leaflog::{ErrorKind, Event, Level, Severity};
use leaflog_format::index::Root;
use leaflog_format::objects::{Manifest, Part};
use leaflog_format::{
    BlobRef, Day, FileRef, Head, Kind, LogCursor, MachineId, NodePath, Position, Sha256, Time,
    decode_checked, encode_checked, names,
};
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::plant::{LAST_VERSION, reserved};
use leaflog_tests::world::{A, B, C, Machine, World};
use serde_json::{Value, json};

use crate::{read, warnings};

fn path(pointer: &str) -> NodePath {
    NodePath::parse(pointer).unwrap()
}

fn findings(machine: &Machine) -> String {
    machine
        .doctor()
        .unwrap()
        .findings
        .iter()
        .map(|found| format!("{} {}\n", found.what, found.advice))
        .collect()
}

/// A does all that a machine does, and exchanges writes with C.
#[track_caller]
fn assert_the_rest_works(world: &mut World, round: u64) {
    world.advance(HOUR);
    world[C].put("/sound/c", &round).unwrap();
    world.deliver(C, A);
    world[A].put("/sound/a", &round).unwrap();
    world[A].put_file("/file", &round.to_be_bytes()[..]).unwrap();
    world[A].pack_build(true).unwrap();
    world[A].sync().unwrap();
    world[A].maintain().unwrap();
    world[A].seal().unwrap();
    world[A].compact(false).unwrap();
    world[A].verify(Level::Content, false).unwrap();
    world[A].doctor().unwrap();
    world[A].conflicts("/sound").unwrap();
    let sound = json!({"a": round, "c": round});
    assert_eq!(world[A].snapshot_uncached().unwrap().get("/sound").unwrap(), Some(sound.clone()));
    world[A].start().unwrap();
    world[A].catch_up().unwrap();
    world.deliver(A, C);
    for machine in [A, C] {
        assert_eq!(read(&world[machine], "/sound"), Ok(sound.clone()));
        world[machine].status().unwrap();
    }
}

#[test]
fn a_value_that_is_not_json_costs_only_its_path() {
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    let large = |fill: u8| [&b"\""[..], &[fill; 70_000], b"\""].concat();
    let cases: [(&[u8], Option<u64>, &str); 7] = [
        (b"{not json", None, "is not JSON"),
        (b"1,\"other\":2", None, "is not JSON"),
        (b"[1,\n2]", None, "is not in the form"),
        (deep.as_bytes(), None, "is nested too deep"),
        (&large(0xff), Some(70_002), "is not UTF-8"),
        (&large(b'"'), Some(70_002), "is not JSON"),
        (&large(b'x'), Some(1 << 60), "is longer than any value may be"),
    ];
    // Beneath a key that starts with `$`, a value is also looked at while its record is taken in.
    for ((bytes, size, flaw), key) in cases.into_iter().flat_map(|case| [(case, "bad"), (case, "$link")]) {
        println!("{flaw} at {key}");
        let (mut world, bad) = (World::new(3), format!("/doc/{key}"));
        let mut watcher = world[A].subscribe("/doc", None).unwrap();
        watcher.next_timeout(Duration::ZERO).unwrap();
        match size {
            None => world[B].plant(&path(&bad), Kind::Value, bytes),
            Some(size) => world[B].plant_large(&path(&bad), bytes, size),
        }
        world[B].put("/later", &true).unwrap();
        world.deliver(B, A);
        assert_eq!(read(&world[A], "/later"), Ok(json!(true)));
        assert_eq!(watcher.next_timeout(Duration::ZERO).unwrap_err().kind(), ErrorKind::Damaged);
        let refusal = world[A].snapshot().write_json("/", &mut Vec::new()).unwrap_err().to_string();
        assert!(refusal.contains(&bad) && refusal.contains(flaw), "{refusal}");
        assert_eq!(world[A].snapshot().etag(&bad).unwrap_err().kind(), ErrorKind::Damaged);
        assert!(findings(&world[A]).contains(&format!("b wrote at {bad} {flaw}")), "{}", findings(&world[A]));

        world[A].put("/doc", &json!({key: 1})).unwrap();
        assert!(matches!(watcher.next_timeout(Duration::ZERO), Ok(Some(Event::Snapshot { .. }))));
        drop(watcher);
        assert_eq!(world[A].tree(), json!({"doc": {key: 1}, "later": true}));
        assert!(!findings(&world[A]).contains(flaw));
        world.deliver(B, C);
        assert_the_rest_works(&mut world, 1);
    }
}

#[test]
fn a_few_manifests_that_stand_for_an_exabyte_hold_up_no_catch_up() {
    let world = World::new(2);
    let store = |bytes: Vec<u8>| {
        let digest = Sha256::of(&bytes);
        // A file of one chunk is stored as the object with its own hash.
        world[B].put_file(&format!("/parts/{digest}"), &bytes[..]).unwrap();
        digest
    };
    let mut part = Part { digest: store(vec![7]), len: 1 };
    for level in 0..15 {
        part = Part { digest: store(Manifest { level, parts: vec![part; 16] }.encode()), len: part.len * 16 };
    }
    let blob = BlobRef { size: part.len, sha256: Sha256::default(), manifest: part.digest };
    world[B].plant(&path("/huge"), Kind::File, &FileRef { blob, executable: false, private: false }.encode());
    world.deliver(B, A);
    assert!(world[A].is_complete(), "{:?}", world[A].status());
    world[A].verify(Level::Content, true).unwrap();
    world[A].remove("/huge").unwrap();
    world[A].doctor().unwrap();
}

#[test]
fn the_last_version_costs_only_its_path() {
    let mut world = World::new(3);
    world[B].plant_at(LAST_VERSION, &path("/doc/stuck"), Kind::Value, b"1");
    world.settle();
    world[A].put("/doc/free", &2).unwrap();
    assert_eq!(read(&world[A], "/doc"), Ok(json!({"stuck": 1, "free": 2})));
    let refusal = world[A].put("/doc/stuck", &2).unwrap_err();
    assert!(refusal.kind() == ErrorKind::Refused && refusal.to_string().contains("/doc/stuck"), "{refusal}");
    assert!(findings(&world[A]).contains("after the year 3000, at /doc/stuck (by b)"));
    assert_the_rest_works(&mut world, 1);
}

#[test]
fn no_record_above_the_retirements_undoes_or_prevents_one() {
    let records = [(&["retired"][..], Kind::Value), (&["retired"], Kind::Clear), (&[], Kind::Clear)];
    for ((keys, kind), is_last) in records.into_iter().flat_map(|record| [(record, false), (record, true)]) {
        println!("{kind:?} at {keys:?}, with the last version: {is_last}");
        let mut world = World::new(3);
        world[A].retire("c").unwrap();
        let value: &[u8] = if kind == Kind::Value { b"1" } else { b"" };
        if is_last {
            world[B].plant_at(LAST_VERSION, &reserved(keys), kind, value);
        } else {
            world[B].plant(&reserved(keys), kind, value);
        }
        world.settle();
        assert!(warnings(&world[A]).contains("what b wrote at"), "{}", warnings(&world[A]));
        world.advance(HOUR);
        world[A].retire("b").unwrap();
        assert_eq!(warnings(&world[A]), "");
        let retired = world[A].status().unwrap().machines.into_iter().filter(|machine| machine.retired);
        assert_eq!(retired.count(), 2);
    }
}

/// A path at, above or beside a place that Leaflog uses in the reserved tree.
fn some_reserved_path(rng: &mut Rng, ids: &[String]) -> NodePath {
    let id = rng.choice(ids).unwrap().as_str();
    let epoch = rng.choice(["0", "1", "4294967295", "x"]).unwrap();
    let name = rng.choice(["notes", "../up", ""]).unwrap();
    let hex = "ab".repeat(rng.usize(..40));
    let places: [&[&str]; 11] = [
        &["retired", id],
        &["objects", id],
        &["births", id, "2026-09-15 x"],
        &["disowned", &hex],
        &["outbid", &hex],
        &["git", name, "head"],
        &["git", name, "floors", id],
        &["git", name, "refs", "refs/heads/main", id],
        &["git", name, "epochs", epoch, id, "packs", "0000000001-000000000000012-00000000"],
        &["git", name, "epochs", epoch, id, "moves", "refs/heads/main", "1-none"],
        &["git", name, "epochs", epoch, id, "starts", "none"],
    ];
    let place = rng.choice(places).unwrap();
    match rng.u8(..6) {
        0 | 1 => reserved(&place[..rng.usize(1..=place.len())]),
        2 => reserved(place).child("beneath"),
        _ => reserved(place),
    }
}

/// Nonsense, or a value that has the right shape for one place, with absurd numbers.
fn some_value(rng: &mut Rng, ids: &[String]) -> String {
    let (id, max, hash) = (rng.choice(ids).unwrap(), u64::MAX, "00".repeat(16));
    let pack = format!("{}/{id}/1/12/00000000", rng.choice([0, 1, u32::MAX]).unwrap());
    let tip = json!({"machine": id, "stamp": max, "id": "ab".repeat(20), "pack": pack});
    let info = json!({"format": "sha1", "objects": u32::MAX, "bytes": max, "hash": hash, "run_bytes": max, "run_hash": hash});
    let values = [
        json!([{"v": 2}]),
        json!([]),
        json!(null),
        json!(max),
        json!([u32::MAX]),
        json!(["no\nbranch"]),
        json!([{"root": pack}]),
        json!([{"stamp": max, "from": [tip], "to": tip}]),
        json!([{"tips": [tip], "seen": {id: max}, "kept": [[id, max]]}]),
        json!([{"pack": pack, "run_offset": max, "info": info, "bases": [{"id": tip["id"], "pack": pack}]}]),
        json!([{"day": "9999-12-30", "first_hash": hash, "first_ends": {}, "entries": []}]),
    ];
    if rng.u8(..8) == 0 {
        "{not json".into()
    } else {
        rng.choice(values).as_ref().map(Value::to_string).unwrap()
    }
}

#[test]
fn a_value_in_the_place_of_a_section_of_the_reserved_tree_is_named() {
    for section in ["retired", "objects", "births", "disowned", "outbid", "read", "examined", "losers", "git"]
    {
        let world = World::new(2);
        world[B].plant(&reserved(&[section]), Kind::Value, b"1");
        world.deliver(B, A);
        assert!(warnings(&world[A]).contains("what b wrote at"), "{section}: {}", warnings(&world[A]));
    }
}

#[test]
fn no_record_in_the_reserved_tree_stops_the_rest() {
    let seeds = std::env::var("LEAFLOG_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, mut world) = (&mut Rng::with_seed(seed), World::new(3));
        let mut ids: Vec<String> = world.machines.iter().map(|machine| machine.id.to_string()).collect();
        ids.push("00".repeat(8));
        for _ in 0..40 {
            let (at, value) = (some_reserved_path(rng, &ids), some_value(rng, &ids));
            match rng.u8(..10) {
                0 => world[B].plant(&at, Kind::Clear, b""),
                1 => world[B].plant(&at, Kind::Object, b""),
                2 => world[B].plant_large(&at, value.as_bytes(), value.len() as u64),
                3 => world[B].plant_large(&at, b"\xff", rng.choice([1, u64::MAX]).unwrap()),
                _ => world[B].plant(&at, Kind::Value, value.as_bytes()),
            }
        }
        world.deliver(B, A);
        world.deliver(B, C);
        assert!(warnings(&world[A]).contains("what b wrote at"), "{}", warnings(&world[A]));
        assert_the_rest_works(&mut world, 1);

        world[A].retire_accepting_loss("b").unwrap();
        assert_the_rest_works(&mut world, 2);
        assert!(world[A].is_complete(), "{:?}", world[A].status());
        assert!(!warnings(&world[A]).contains("not understood"), "{}", warnings(&world[A]));
    }
}

fn some_position(rng: &mut Rng) -> Position {
    let mut position = Position {
        root: rng.choice([0, 7, u64::MAX]).unwrap(),
        sealed: rng.choice([None, Day::new(0).ok(), Some(Day::MAX)]).unwrap(),
        ..Position::default()
    };
    for _ in 0..rng.u8(..3) {
        let day =
            rng.choice(["1970-01-01", "2026-09-15", "2026-09-16", "9999-12-30"]).unwrap().parse().unwrap();
        let log = rng.choice([0, 1, u32::MAX]).unwrap();
        position.open.entry(day).or_default().insert(log, rng.choice([0, 5, u32::MAX]).unwrap());
    }
    position
}

#[test]
fn no_head_root_or_receipt_stops_the_rest_and_retiring_its_writer_ends_it() {
    let seeds = std::env::var("LEAFLOG_SEEDS").map_or(30, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, mut world) = (&mut Rng::with_seed(seed), World::new(3));
        world[B].put("/old", &1).unwrap();
        world[B].seal().unwrap();
        world.advance(DAY);
        world[B].put("/new", &1).unwrap();
        world.settle();
        // A receipt for more than its reader wrote is the sign of a twin, which has tests of its own.
        let (id, named) = (world[B].id, [world[B].id, world[C].id, MachineId([7; 8])]);
        let (files, head_file) = (world[B].folder(), names::head_file(id));
        let root_file = format!("{}/index", world[B].dir());
        let mut head: Head = decode_checked(&files[&head_file]).unwrap();
        let (mut root, _) = Root::decode(&files[&root_file][..], id).unwrap();
        head.counter = rng.choice([head.counter + 1, u64::MAX]).unwrap();
        root.years.sequence += 1;
        for _ in 0..3 {
            match rng.u8(..9) {
                0 => head.root = u64::MAX,
                1 => head.day = rng.choice([None, Some(Day::MAX)]).unwrap(),
                2 => head.logs = vec![LogCursor { records: u32::MAX, data_bytes: u32::MAX, crc: 0 }; 3],
                3 => head.time = Time(u64::MAX),
                4 => root.years.sequence = u64::MAX,
                5 => root.years.parts[0].days = u32::MAX,
                6 => (root.sealed, root.horizon) = (Day::MAX, Time(u64::MAX)),
                7 => root.evidence.extend([(rng.choice(named).unwrap(), some_position(rng))]),
                _ => head.verified.extend([(rng.choice(named).unwrap(), some_position(rng))]),
            }
        }
        world[A].receive(&(head_file, Some(encode_checked(&head).into())));
        world[A].receive(&(root_file, Some(root.encode().0.into())));
        assert_the_rest_works(&mut world, 1);
        if !world[A].is_complete() {
            let blamed = |found: leaflog::Finding| {
                found.advice.contains(&id.to_string()) || found.what.contains(" b ")
            };
            assert!(world[A].doctor().unwrap().findings.into_iter().any(blamed), "{}", findings(&world[A]));
        }

        world[A].repair().unwrap();
        world[A].retire_accepting_loss("b").unwrap();
        assert_the_rest_works(&mut world, 2);
        assert!(world[A].is_complete(), "{:?}", world[A].status());
        assert_eq!(read(&world[A], "/absent"), Err(ErrorKind::NotFound));
        assert!(world[A].doctor().unwrap().findings.iter().all(|found| found.severity > Severity::Pending));
    }
}

#[test]
fn a_receipt_for_writes_that_were_never_made_costs_only_a_new_id() {
    let mut world = World::new(3);
    world[A].put("/mine", &1).unwrap();
    world.settle();
    let head_file = names::head_file(world[B].id);
    let mut head: Head = decode_checked(&world[B].folder()[&head_file]).unwrap();
    head.counter += 1;
    head.verified.insert(world[A].id, Position { root: u64::MAX, ..Position::default() });
    world[A].receive(&(head_file, Some(encode_checked(&head).into())));
    for round in 0..3 {
        assert_the_rest_works(&mut world, round);
    }
    assert!(warnings(&world[A]).contains("b has seen writes of it that it did not make"));
    assert_eq!((world[A].ids().len(), world[A].is_complete()), (2, true));
    assert_eq!(read(&world[C], "/mine"), Ok(json!(1)));
}
