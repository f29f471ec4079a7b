//! Entries, owners and links.

use leaflog::{Batch, ErrorKind};
use leaflog_tests::world::{A, B, C, World};
use serde_json::json;

use crate::{SECOND, name, read};

#[test]
fn deleting_an_entry_is_final_even_against_a_later_edit() {
    let mut world = World::new(2);
    let entry = world[A].add("/tasks", &json!({"done": false})).unwrap();
    world.settle();
    world[A].remove(&entry).unwrap();
    world.advance(SECOND);
    world[B].patch(&entry, &json!({"done": true, "more": {"x": 1}})).unwrap();
    assert_eq!(world.converged(), json!({"tasks": {}}));
    assert_eq!(world[B].patch(&entry, &json!({"done": true})).unwrap_err().kind(), ErrorKind::Refused);
}

#[test]
fn a_deletion_reaches_what_the_entry_owns_and_hides_links_to_either() {
    let world = World::new(2);
    let project = world[A].add("/projects", &json!({})).unwrap();
    world.settle();
    let mut batch = Batch::new();
    batch.add_owned("/tasks", &json!({}), &project).unwrap().add_owned("/notes", &json!({}), "$0").unwrap();
    batch.link("/pins/project", &project).unwrap().link("/pins/note", "$1").unwrap();
    let added = world[B].commit(batch).unwrap().added;
    assert_eq!(world[B].snapshot().refs(&project).unwrap(), ["/pins/project", &added[0]]);
    assert_eq!(read(&world[B], "/pins/note"), Ok(json!({"$link": added[1]})));
    world[A].remove(&project).unwrap();
    assert_eq!(world.converged(), json!({"projects": {}, "tasks": {}, "notes": {}, "pins": {}}));
}

#[test]
fn a_removal_above_kills_the_entries_that_are_older_than_it() {
    let mut world = World::new(2);
    let older = world[B].add("/tasks", &json!({})).unwrap();
    world[A].put("/tasks", &json!({})).unwrap();
    world.advance(SECOND);
    world[A].remove("/tasks").unwrap();
    world.advance(SECOND);
    world[B].patch(&older, &json!({"edited": "later"})).unwrap();
    let newer = world[B].add("/tasks", &json!({})).unwrap();
    assert_eq!(world.converged(), json!({"tasks": {name(&newer): {}}}));
}

#[test]
fn fields_that_arrive_before_their_entry_are_pending() {
    let world = World::new(3);
    let entry = world[A].add("/tasks", &json!({"by": "a"})).unwrap();
    world.deliver(A, B);
    world[B].patch(&entry, &json!({"seen": true})).unwrap();
    world[B].sync().unwrap();
    world.deliver(B, C);
    assert_eq!(read(&world[C], &format!("{entry}/seen")), Err(ErrorKind::Pending));
    assert_eq!(world[C].patch(&entry, &json!({"x": 1})).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(world.converged(), json!({"tasks": {name(&entry): {"by": "a", "seen": true}}}));
}

#[test]
fn names_sort_by_birth_and_are_ordinary_keys_anywhere_else() {
    let world = World::new(1);
    let entries: Vec<_> =
        (0..20).map(|number| world[A].add("/tasks", &json!({"n": number})).unwrap()).collect();
    assert!(entries.is_sorted());
    let elsewhere = format!("/by-task/{}", name(&entries[0]));
    world[A].put(&elsewhere, &1).unwrap();
    world[A].remove(&elsewhere).unwrap();
    world[A].put(&elsewhere, &2).unwrap();
    assert_eq!(world[A].put(&entries[0], &2).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(world.converged()["by-task"], json!({name(&entries[0]): 2}));
}

#[test]
fn independent_edits_survive_and_the_loser_of_a_clash_is_listed() {
    let mut world = World::new(2);
    let shared = world[A].add("/tasks", &json!({"title": "", "due": "", "state": "open"})).unwrap();
    world.settle();
    let of_a = world[A].add("/tasks", &json!({"by": "a"})).unwrap();
    world[A].patch(&shared, &json!({"title": "from a", "state": "done"})).unwrap();
    world.advance(SECOND);
    let of_b = world[B].add("/tasks", &json!({"by": "b"})).unwrap();
    world[B].patch(&shared, &json!({"due": "from b", "state": "dropped"})).unwrap();
    let merged = json!({"title": "from a", "due": "from b", "state": "dropped"});
    let tasks = json!({name(&shared): merged, name(&of_a): {"by": "a"}, name(&of_b): {"by": "b"}});
    assert_eq!(world.converged(), json!({"tasks": tasks}));
    for machine in &world.machines {
        let conflicts = serde_json::to_value(machine.conflicts("/").unwrap()).unwrap();
        assert_eq!(conflicts.as_array().unwrap().len(), 1, "{conflicts}");
        assert_eq!(conflicts[0]["path"], format!("{shared}/state"));
        assert!(conflicts.to_string().contains("\"done\""), "{conflicts}");
    }
}
