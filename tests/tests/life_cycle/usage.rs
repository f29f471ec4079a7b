//! What takes the folder's space.

use leaflog::{ErrorKind, Usage, UsagePart};
use leaflog_tests::git::noise;
use leaflog_tests::host::DAY;
use leaflog_tests::world::{A, B, Machine, tiny_world};
use serde_json::json;

use crate::kind;

fn bytes(part: &UsagePart) -> u64 {
    part.live_bytes + part.history_bytes + part.waiting_bytes
}

fn named<'a>(parts: &'a [UsagePart], name: &str) -> &'a UsagePart {
    parts.iter().find(|part| part.name == name).unwrap_or_else(|| panic!("no {name} in {parts:?}"))
}

/// The usage of the root, after checking that it accounts for each byte of the folder once.
#[track_caller]
fn whole(machine: &Machine) -> Usage {
    let usage = machine.usage("/", 100).unwrap();
    let in_folder: usize = machine.folder().values().map(|bytes| bytes.len()).sum();
    assert_eq!(bytes(&usage.total) + usage.other_bytes.values().sum::<u64>(), in_folder as u64);
    assert_eq!(usage.machines.iter().map(bytes).sum::<u64>(), bytes(&usage.total));
    usage
}

#[test]
fn a_removed_file_goes_from_live_to_history_to_waiting_and_then_takes_nothing() {
    let mut world = tiny_world(2);
    world[B].put_file("/videos/long", &noise(1, 100_000)[..]).unwrap();
    world[B].put_file("/videos/copy", &noise(1, 100_000)[..]).unwrap();
    world[B].seal().unwrap();
    world.advance(DAY * 40);
    world[A].put("/notes", &json!({"a": 1, "b": 2})).unwrap();
    world[B].put("/count", &3).unwrap();
    world[B].seal().unwrap();
    world.settle();
    let usage = whole(&world[A]);
    assert!(usage.complete && usage.other_bytes.is_empty());
    assert_eq!((usage.total.history_bytes, usage.total.waiting_bytes), (0, 0));
    assert_eq!((&*usage.machines[0].name, &*usage.keys[0].name), ("b", "/videos"));
    let live = usage.keys[0].live_bytes;
    assert!((100_000..130_000).contains(&live), "shared chunks count once: {live}");

    world[A].remove("/videos").unwrap();
    world.settle();
    let usage = whole(&world[A]);
    assert_eq!(named(&usage.keys, "/videos").history_bytes, live);
    let remedy = &named(&usage.machines, "b").remedies[0];
    assert_eq!((&*remedy.command, remedy.on.as_deref()), ("agent compact --discard-history", Some("b")));

    world[B].compact(true).unwrap();
    assert!(whole(&world[B]).total.waiting_bytes >= 100_000);
    world.collect();
    let total = whole(&world[A]).total;
    assert!(total.live_bytes < 20_000 && total.history_bytes + total.waiting_bytes == 0, "{total:?}");
}

#[test]
fn a_purge_is_never_advised_for_a_file_whose_live_chunks_count_for_another() {
    let world = tiny_world(1);
    world[A].put_file("/a", &noise(1, 50_000)[..]).unwrap();
    world[A].put_file("/b", &noise(2, 50_000)[..]).unwrap();
    world[A].put_file("/b", &noise(1, 50_000)[..]).unwrap();
    world[A].put_file("/removed", &noise(3, 50_000)[..]).unwrap();
    world[A].remove("/removed").unwrap();
    let Usage { keys, files, .. } = whole(&world[A]);
    let commands = keys.iter().chain(&files).flat_map(|part| &part.remedies).map(|remedy| &*remedy.command);
    let mut purges = Vec::from_iter(commands.filter(|command| command.contains("purge")));
    purges.dedup();
    assert_eq!(purges, ["agent purge /removed"]);
}

#[test]
fn a_path_is_broken_down_by_its_own_keys_and_files() {
    let world = tiny_world(1);
    for (number, path) in (1..).zip(["/photos/2025/a", "/photos/2026/b", "/photos/2026/c", "/music"]) {
        world[A].put_file(path, &noise(number, number as usize * 10_000)[..]).unwrap();
    }
    let usage = world[A].usage("/photos", 2).unwrap();
    let names = |parts: &[UsagePart]| Vec::from_iter(parts.iter().map(|part| part.name.clone()));
    assert_eq!(names(&usage.keys), ["/photos/2026", "/photos/2025"]);
    assert_eq!(names(&usage.files), ["/photos/2026/c", "/photos/2026/b"]);
    assert!(usage.truncated);
    assert_eq!(bytes(&usage.total), bytes(named(&whole(&world[A]).keys, "/photos")));
    assert_eq!(kind(world[A].usage("/fotos", 2)), ErrorKind::NotFound);
}

#[test]
fn other_files_a_retired_machine_and_a_missing_log_are_told_apart() {
    let world = tiny_world(2);
    world[B].put("/x", &1).unwrap();
    world[B].put("/x", &2).unwrap();
    world[B].seal().unwrap();
    world.settle();
    world[A].retire("b").unwrap();
    world[A].receive(&(".stversions/machines/old.log".into(), Some(vec![0; 5000].into())));
    world[A].receive(&(format!("{}/notes.txt", world[B].dir()), Some(vec![0; 70].into())));
    let usage = whole(&world[A]);
    assert_eq!(Vec::from_iter(usage.other_bytes), [(".stversions".into(), 5000), ("machines".into(), 70)]);
    let retired = named(&usage.machines, "b");
    assert!(retired.history_bytes > 0);
    let commands = Vec::from_iter(retired.remedies.iter().map(|remedy| remedy.command.as_str()));
    assert!(matches!(commands[..], [only] if only.starts_with("agent machine take-over ")), "{commands:?}");

    world[A].receive(&(world[B].own_file(".data").0, None));
    assert!(!whole(&world[A]).complete);
}

#[test]
fn a_path_stays_one_word_in_a_command() {
    let world = tiny_world(1);
    world[A].put("/a b; rm $(x)", &1).unwrap();
    world[A].put("/nul\0", &1).unwrap();
    let keys = whole(&world[A]).keys;
    assert_eq!(named(&keys, "/a b; rm $(x)").remedies[0].command, "agent rm '/a b; rm $(x)'");
    assert!(named(&keys, "/nul\0").remedies.is_empty());
}
