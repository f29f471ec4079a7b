//! Writing and reading files on one machine.

use std::io::{self, Read, Seek, SeekFrom, Write};

use leaflog::ErrorKind;
use leaflog_format::Sha256;
use leaflog_tests::host::HOUR;
use leaflog_tests::world::{A, FOLDER};
use serde_json::{Value, json};

use crate::*;

#[test]
fn files_of_every_size_read_back_and_show_their_size_and_digest() {
    let world = world(1);
    for len in [0, 1, 255, 256, 257, 1024, 4096, 4097, 16_384, 16_385, LARGE] {
        for bytes in [noise(len as u64, len), vec![0; len]] {
            world[A].put_file("/file", &bytes[..]).unwrap();
            assert_reads(&world[A], "/file", &bytes);
            let shown = &world[A].tree()["file"]["$file"];
            assert_eq!((&shown["size"], &shown["sha256"]), (&json!(len), &json!(Sha256::of(&bytes))));
        }
    }
    assert_sound(&world[A]);
}

#[test]
fn a_reader_seeks_anywhere_and_a_short_read_costs_few_calls() {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, LARGE);
    let (mut reader, mut rng) = (world[A].open_file("/file").unwrap(), fastrand::Rng::with_seed(7));
    for _ in 0..200 {
        let (start, len) = (rng.usize(..LARGE + 10), rng.usize(..6000));
        reader.seek(SeekFrom::Start(start as u64)).unwrap();
        let mut part = Vec::new();
        (&mut reader).take(len as u64).read_to_end(&mut part).unwrap();
        assert!(part == bytes[start.min(LARGE)..(start + len).min(LARGE)], "seed 7: {len} bytes at {start}");
    }
    assert!(reader.seek(SeekFrom::End(-1 - LARGE as i64)).is_err());

    let mut reader = world[A].open_file("/file").unwrap();
    reader.seek(SeekFrom::End(-1)).unwrap();
    let (last, calls) = world[A].disk().trace(|| reader.bytes().next().unwrap().unwrap());
    assert!(last == bytes[LARGE - 1] && calls.len() < 30, "{} calls", calls.len());
}

#[test]
fn how_the_bytes_are_handed_over_makes_no_difference() {
    let world = world(1);
    let bytes = put(&world[A], "/whole", 1, LARGE);
    let (stored, mut writer) = (objects(&world[A], ""), world[A].create_file().unwrap());
    bytes.chunks(777).for_each(|piece| writer.write_all(piece).unwrap());
    world[A].put("/pieces", &writer.finish().unwrap()).unwrap();
    assert_eq!(world[A].tree()["pieces"], world[A].tree()["whole"]);
    assert!(objects(&world[A], "") == stored, "the same content was written again");
}

#[test]
fn an_insertion_adds_little_and_text_is_compressed() {
    let world = world(1);
    let mut bytes = put(&world[A], "/file", 1, 4 * LARGE);
    let before = object_bytes(&world[A]);
    bytes.splice(2 * LARGE..2 * LARGE, *b"inserted");
    world[A].put_file("/file", &bytes[..]).unwrap();
    let edited = object_bytes(&world[A]);
    assert!(edited - before < 12_000, "{} bytes were added", edited - before);
    assert_reads(&world[A], "/file", &bytes);

    let text: String = (0..4000).map(|line| format!("this is line {line:>11}\n")).collect();
    world[A].put_file("/text", text.as_bytes()).unwrap();
    assert!(object_bytes(&world[A]) - edited < text.len() / 2);
}

#[test]
fn a_staged_file_joins_a_document_and_outlasts_a_collection_before_its_commit() {
    let world = world(1);
    put(&world[A], "/old", 1, MEDIUM);
    world[A].remove("/old").unwrap();
    let stage = |bytes: &[u8]| {
        let mut writer = world[A].create_file().unwrap();
        writer.set_executable(true);
        writer.write_all(bytes).unwrap();
        writer.finish().unwrap()
    };
    let contents = [noise(1, MEDIUM), noise(2, MEDIUM), noise(3, SMALL)];
    let staged = contents.each_ref().map(|bytes| stage(bytes));
    world.collect();
    let entry = world[A].add("/mail", &json!({"0": &staged[0], "1": &staged[1], "2": &staged[2]})).unwrap();
    drop(staged);
    world.collect();
    for (number, bytes) in contents.iter().enumerate() {
        assert_reads(&world[A], &format!("{entry}/{number}"), bytes);
    }
    assert!(world[A].open_file(&format!("{entry}/0")).unwrap().info().executable);
    assert_sound(&world[A]);
}

#[test]
fn input_that_fails_stores_nothing_and_its_packs_are_collected() {
    struct Failing;
    impl Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the camera was unplugged"))
        }
    }
    let world = world(1);
    let error = world[A].put_file("/file", noise(1, LARGE).chain(Failing)).unwrap_err();
    assert!(error.to_string().contains("unplugged"), "{error}");
    assert_eq!(world[A].tree(), json!({}));
    assert!(object_bytes(&world[A]) > 0);
    world[A].maintain().unwrap();
    assert_eq!(object_bytes(&world[A]), 0);
}

#[test]
fn what_is_not_a_file_or_cannot_become_one_is_refused_before_any_byte_is_stored() {
    let world = world(1);
    world[A].put("/value", &1).unwrap();
    assert_eq!(kind(world[A].open_file("/value")), ErrorKind::Refused);
    assert_eq!(kind(world[A].open_file("/")), ErrorKind::Refused);
    assert_eq!(kind(world[A].open_file("/nothing")), ErrorKind::NotFound);
    for (path, why) in
        [("/value/x", ErrorKind::Refused), ("/", ErrorKind::Refused), ("x", ErrorKind::Invalid)]
    {
        assert_eq!(kind(world[A].put_file(path, &b"bytes"[..])), why);
    }
    assert_eq!(object_bytes(&world[A]), 0);
}

#[test]
fn a_printed_file_can_be_put_elsewhere_but_a_made_up_one_cannot() {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, MEDIUM);
    let printed = world[A].tree()["file"].clone();
    world[A].put("/copy", &printed).unwrap();
    world[A].remove("/file").unwrap();
    world.collect();
    assert_reads(&world[A], "/copy", &bytes);

    let other = json!(Sha256::of(b"other"));
    for (field, value) in [("sha256", &other), ("manifest", &other), ("size", &json!(5)), ("size", &json!(0))]
    {
        let mut forged = printed.clone();
        forged["$file"][field] = value.clone();
        assert!(world[A].put("/forged", &forged).is_err(), "{forged}");
    }
    assert_eq!(world[A].get::<Value>("/forged").unwrap(), None);
    assert_sound(&world[A]);
}

#[test]
fn earlier_versions_are_in_the_history_and_can_be_read_and_restored() {
    let mut world = world(1);
    let first = put(&world[A], "/file", 1, MEDIUM);
    world.advance(HOUR * 2);
    put(&world[A], "/file", 2, MEDIUM);
    world[A].seal().unwrap();
    world[A].compact(false).unwrap();
    let mut old = Vec::new();
    world[A].snapshot_at("1h").unwrap().open_file("/file").unwrap().copy_to(&mut old).unwrap();
    assert!(old == first);
    world[A].restore("/file", "1h").unwrap();
    world.collect();
    assert_reads(&world[A], "/file", &first);
    assert!(object_bytes(&world[A]) < 2 * MEDIUM);
}

#[test]
fn without_the_folder_files_are_refused_and_nothing_is_created_or_taken_for_damage() {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, MEDIUM);
    let mut begun = world[A].create_file().unwrap();
    begun.write_all(&noise(2, LARGE)).unwrap();
    let disk = world[A].disk();
    disk.rename(FOLDER, "/away");
    disk.create_dirs(FOLDER);

    assert!(begun.finish().is_err());
    assert_eq!(kind(world[A].put_file("/new", &b"bytes"[..])), ErrorKind::Refused);
    assert_eq!(kind(world[A].pack_build(true)), ErrorKind::Refused);
    assert_eq!(kind(world[A].pack_doctor()), ErrorKind::Refused);
    assert_eq!(kind(world[A].pack_retire_loose(true, 0)), ErrorKind::Refused);
    assert_eq!(kind(read(&world[A], "/file")), ErrorKind::Pending);
    world[A].catch_up().unwrap();
    assert_eq!(disk.files(FOLDER).len(), 0);

    disk.rename("/away", FOLDER);
    world[A].sync().unwrap();
    assert_reads(&world[A], "/file", &bytes);
    put(&world[A], "/new", 2, LARGE);
    assert_sound(&world[A]);
}
