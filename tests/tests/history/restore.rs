//! Bringing a state back.

use leaflog::{Batch, ErrorKind};
use leaflog_tests::world::{A, B, World};
use serde_json::json;

use crate::moment;

#[test]
fn plain_data_comes_back_as_one_new_write() {
    let mut world = World::new(2);
    let old =
        json!({"kept": 1, "changed": 1, "removed": {"deep": {}}, "big": "x".repeat(70_000), "$link": 1});
    world[A].put("/doc", &old).unwrap();
    let then = moment(&mut world);
    world[A].put("/doc", &json!({"kept": 1, "changed": 2, "added": 3})).unwrap();
    world[A].put("/later", &1).unwrap();
    world.settle();
    assert_eq!(world[B].restore("/doc", &then).unwrap(), []);
    assert_eq!(world.converged(), json!({"doc": old, "later": 1}));

    world[B].restore("/later", &then).unwrap();
    assert_eq!(world[B].restore("/later", &then).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(world.converged(), json!({"doc": old}));
}

#[test]
fn a_dead_entry_returns_under_a_new_name_with_what_it_owned_and_its_links() {
    let mut world = World::new(2);
    let mut batch = Batch::new();
    batch.add("/tasks", &json!({"title": "a"})).unwrap().add("$0/steps", &json!({"n": 1})).unwrap();
    batch
        .add_owned("/notes", &json!({"text": "hi"}), "$1")
        .unwrap()
        .add_owned("/notes", &json!({}), "$0")
        .unwrap();
    batch.link("/pinned", "$0").unwrap().link("/moved", "$0").unwrap().link("$0/note", "$2").unwrap();
    let old = world[A].commit(batch).unwrap().added;
    let then = moment(&mut world);
    world[A].remove(&old[3]).unwrap();
    world[A].put("/moved", &"on").unwrap();
    world[A].remove(&old[0]).unwrap();
    world.settle();

    let inside = world[B].restore(&format!("{}/title", old[0]), &then).unwrap_err();
    assert!(inside.kind() == ErrorKind::Refused && inside.to_string().contains(&old[0]), "{inside}");
    let renamed = world[B].restore(&old[0], &then).unwrap();
    assert_eq!(renamed.iter().map(|it| &it.from).collect::<Vec<_>>(), old[..3].iter().collect::<Vec<_>>());
    let key = |at: usize| renamed[at].to.rsplit('/').next().unwrap();
    let task = json!({"title": "a", "steps": {key(1): {"n": 1}}, "note": {"$link": renamed[2].to}});
    let expected = json!({"tasks": {key(0): task}, "notes": {key(2): {"text": "hi"}}, "pinned": {"$link": renamed[0].to}, "moved": "on"});
    assert_eq!(world.converged(), expected);

    world[A].remove(&renamed[0].to).unwrap();
    assert_eq!(world.converged(), json!({"tasks": {}, "notes": {}, "moved": "on"}));
}

#[test]
fn live_entries_keep_their_names_and_one_whose_owner_stays_deleted_returns_without_it() {
    let mut world = World::new(1);
    let (owner, live) =
        (world[A].add("/owners", &json!({})).unwrap(), world[A].add("/t", &json!({"n": 1})).unwrap());
    let mut batch = Batch::new();
    batch.add_owned("/t", &json!({"n": 2, "of": {"$link": owner}}), &owner).unwrap();
    world[A].commit(batch).unwrap();
    let then = moment(&mut world);
    world[A].patch(&live, &json!({"n": 5})).unwrap();
    world[A].add("/t", &json!({"n": 3})).unwrap();
    world[A].remove(&owner).unwrap();

    let renamed = world[A].restore("/t", &then).unwrap();
    let expected = json!({&live[3..]: {"n": 1}, &renamed[0].to[3..]: {"n": 2}});
    assert_eq!(world.converged(), json!({"owners": {}, "t": expected}));
}

#[test]
fn a_file_of_another_machine_comes_back_with_its_bytes() {
    let mut world = World::new(2);
    world[A].put_file("/f", &b"the old bytes"[..]).unwrap();
    let then = moment(&mut world);
    world[A].remove("/f").unwrap();
    world.settle();
    world[B].restore("/", &then).unwrap();
    world.collect();
    let mut bytes = Vec::new();
    world[A].open_file("/f").unwrap().copy_to(&mut bytes).unwrap();
    assert_eq!(bytes, b"the old bytes");
}
