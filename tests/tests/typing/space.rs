//! What edits take in the folder.

use leaflog_format::parts::{PartKey, Role};
use leaflog_tests::logs::records;
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::json;

use crate::{with_note, write};

fn folder_bytes(machine: &Machine) -> usize {
    machine.folder().values().map(|bytes| bytes.len()).sum()
}

fn squashes(machine: &Machine) -> usize {
    let keys =
        records(&machine.folder()).into_iter().filter_map(|record| PartKey::parse(record.path.last()?));
    keys.filter(|key| key.role == Role::Squash && key.piece == 0).count()
}

#[test]
fn a_one_word_edit_of_35_kilobytes_adds_at_most_300_bytes_with_its_index() {
    const EDITS: usize = 100;
    let mut world = World::new(1);
    let body = format!("{}/body", world[A].add("/notes", &json!({})).unwrap());
    let mut words: Vec<_> = (0..4400).map(|number| format!("w{number:06}")).collect();
    write(&mut world, A, |a| a.put_text(&body, &words.join(" "), None));
    world[A].seal().unwrap();
    let before = folder_bytes(&world[A]);
    for number in 0..EDITS {
        words[number * 43] = "changed".into();
        // Each command is a process of its own, and so a client of its own.
        world[A].start().unwrap();
        write(&mut world, A, |a| a.put_text(&body, &words.join(" "), None));
    }
    world[A].seal().unwrap();
    let each = (folder_bytes(&world[A]) - before) / EDITS;
    println!("{each} bytes");
    assert!(each <= 300, "{each}");
}

#[test]
fn many_edits_are_squashed_by_one_machine_and_stay_in_history() {
    let mut world = with_note(2, "");
    let mut text = String::new();
    for number in 0..600 {
        text += &format!("{number} ");
        write(&mut world, A, |a| a.put_text("/note", &text, None));
    }
    world.deliver(A, B);
    world[B].sync().unwrap();
    assert_eq!(squashes(&world[B]), 0);
    assert_eq!(world.converged(), json!({"note": text}));
    assert_eq!(squashes(&world[B]), 1);
    assert_eq!(world[B].history("/note").unwrap().len(), 601);
    for machine in &world.machines {
        assert_eq!(machine.doctor().unwrap().findings.len(), 0, "{:?}", machine.doctor());
    }
}
