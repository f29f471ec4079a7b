//! Each rule of the resolver, broken by itself in a generation whose hashes and checksum are right.

use leaflog_format::Hash;
use leaflog_format::encode_checked;
use leaflog_tests::world::A;
use serde_json::{Value, json};

use crate::*;

struct Generation {
    meta: Value,
    objects: Vec<u8>,
    blocks: Vec<u8>,
}

fn set(table: &mut [u8], offset: usize, value: u64) {
    table[offset..offset + 8].copy_from_slice(&value.to_be_bytes());
}

/// The files that the doctor names after the change. The packs' own tables must still serve the file.
fn named_after(change: impl FnOnce(&mut Generation)) -> Vec<String> {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, LARGE / 2);
    world[A].pack_build(true).unwrap();
    let dir = format!("{}/objects/gen-1/", world[A].dir());
    let file = |name| world[A].folder()[&format!("{dir}{name}")].to_vec();
    let meta = serde_json::from_slice(&file("index.meta.json")).unwrap();
    let mut generation = Generation { meta, objects: file("objects.idx"), blocks: file("blocks.idx") };
    change(&mut generation);
    let Generation { mut meta, objects, blocks } = generation;
    (meta["objects_hash"], meta["blocks_hash"]) = (json!(Hash::of(&objects)), json!(Hash::of(&blocks)));
    meta.as_object_mut().unwrap().remove("checksum");
    for (name, bytes) in
        [("index.meta.json", encode_checked(&meta)), ("objects.idx", objects), ("blocks.idx", blocks)]
    {
        world[A].receive(&(format!("{dir}{name}"), Some(bytes.into())));
    }
    let problems = world[A].pack_doctor().unwrap().problems;
    assert_reads(&world[A], "/file", &bytes);
    problems.iter().map(|problem| problem.file.replace(&dir, "")).collect()
}

#[track_caller]
fn assert_rejected(file: &str, change: impl FnOnce(&mut Generation)) {
    assert_eq!(named_after(change), [file]);
}

#[test]
fn a_generation_that_is_only_written_again_is_accepted() {
    assert_eq!(named_after(|_| {}), [""; 0]);
}

#[test]
fn tables_of_the_wrong_size_are_rejected() {
    assert_rejected("objects.idx", |it| it.objects.truncate(it.objects.len() - 1));
    assert_rejected("objects.idx", |it| it.objects.extend([0; 52]));
    assert_rejected("blocks.idx", |it| it.blocks.truncate(it.blocks.len() - 69));
    assert_rejected("blocks.idx", |it| {
        it.blocks.extend_from_within(..69);
        it.meta["blocks"] = json!(it.blocks.len() / 69);
    });
}

#[test]
fn counts_sizes_and_versions_out_of_range_are_rejected() {
    let wrong = [("blocks", json!(u64::MAX)), ("objects", json!(1u64 << 40)), ("block_size", json!(0))];
    let foreign = [
        ("block_size", json!(1 << 21)),
        ("version", json!(4)),
        ("kind", json!("pack-v2")),
        ("generation", json!(2)),
    ];
    for (field, value) in wrong.into_iter().chain(foreign) {
        assert_rejected("index.meta.json", |it| it.meta[field] = value);
    }
}

#[test]
fn unsafe_pack_names_are_rejected() {
    for template in ["../NAME", "/tmp/NAME", "packs/NAME", "..\\NAME", "NAME/..", "NAME\0", ""] {
        assert_rejected("index.meta.json", |it| {
            let name = &mut it.meta["packs"][0]["name"];
            *name = json!(template.replace("NAME", name.as_str().unwrap()));
        });
    }
}

#[test]
fn unsorted_and_repeated_objects_are_rejected() {
    assert_rejected("objects.idx", |it| it.objects[..32].fill(0xFF));
    assert_rejected("objects.idx", |it| it.objects.copy_within(..32, 52));
}

#[test]
fn object_lengths_out_of_range_are_rejected() {
    for len in [0, (1 << 20) + 1, u64::MAX] {
        assert_rejected("objects.idx", |it| set(&mut it.objects, 32, len));
    }
}

#[test]
fn bad_block_ranges_are_rejected() {
    for first_block in [1, 1 << 40, u64::MAX] {
        assert_rejected("objects.idx", |it| set(&mut it.objects, 40, first_block));
    }
    assert_rejected("objects.idx", |it| it.objects[48..52].fill(0));
    assert_rejected("objects.idx", |it| it.objects[48..52].fill(0xFF));
}

#[test]
fn blocks_that_do_not_make_up_their_object_are_rejected() {
    assert_rejected("blocks.idx", |it| set(&mut it.blocks, 20, 1));
    assert_rejected("blocks.idx", |it| set(&mut it.blocks, 28, 1));
    assert_rejected("blocks.idx", |it| set(&mut it.blocks, 12, u64::MAX));
    assert_rejected("blocks.idx", |it| it.blocks[68] = 2);
    assert_rejected("blocks.idx", |it| {
        let is_continued = |block: &&mut [u8]| block[20..28] != [0; 8];
        let block = it.blocks.chunks_mut(69).find(is_continued).unwrap();
        block[3] ^= 1;
        set(block, 4, 0);
    });
}

#[test]
fn reads_outside_a_pack_are_rejected() {
    assert_rejected("blocks.idx", |it| set(&mut it.blocks, 4, 1 << 20));
    assert_rejected("blocks.idx", |it| set(&mut it.blocks, 4, u64::MAX));
    assert_rejected("blocks.idx", |it| it.blocks[2] = 1);
    assert_rejected("blocks.idx", |it| it.meta["packs"][0]["bytes"] = json!(100));
}
