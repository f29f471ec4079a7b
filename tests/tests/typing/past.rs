//! Texts and counters in history, restores, undos, watches and exports.

use std::time::Duration;

use leaflog::{Event, HistoryOptions, Store};
use leaflog_tests::world::{A, B, Machine, World, tree};
use serde_json::{Value, json};

use crate::{commit, edit, losers, with_note, write};

fn values(machine: &Machine, path: &str) -> Vec<Value> {
    let value = |line: leaflog::Revision| {
        line.value.map_or(Value::Null, |json| serde_json::from_str(json.get()).unwrap())
    };
    machine.history(path).unwrap().into_iter().map(value).collect()
}

fn undo(world: &mut World, machine: usize, version: &str) -> Option<String> {
    world.advance(Duration::from_secs(1));
    world[machine].undo(version, &Default::default()).unwrap().version
}

#[test]
fn history_shows_the_whole_value_after_each_write() {
    let mut world = World::new(2);
    let plain = write(&mut world, A, |a| a.put("/note", "one"));
    let first = edit(&mut world, A, "one two");
    write(&mut world, A, |a| a.increment("/views", 2));
    world.settle();
    edit(&mut world, B, "one two three");
    write(&mut world, B, |b| b.increment("/views", 3));
    world.settle();
    assert_eq!(
        values(&world[A], "/"),
        [json!(5), json!("one two three"), json!(2), json!("one two"), json!("one")]
    );
    let lines = world[A].history("/note").unwrap();
    assert_eq!([&lines[0].machine, &lines[1].machine], [&world[B].computer.name, &world[A].computer.name]);
    let mut options = HistoryOptions::default();
    (options.limit, options.after) = (Some(1), Some(lines[0].cursor()));
    let page: Vec<_> =
        world[A].history_with("/note", &options).unwrap().map(|line| line.unwrap().version).collect();
    assert_eq!(page, [first.as_str()]);
    for (version, note) in [(plain, "one"), (first, "one two")] {
        assert_eq!(tree(&world[B].snapshot_at(&version).unwrap()).unwrap(), json!({"note": note}));
    }
    world.collect();
    assert_eq!(values(&world[A], "/note"), [json!("one two three")]);
    assert_eq!(values(&world[A], "/views")[0], json!(5));
}

#[test]
fn a_restore_brings_back_a_text_and_a_counter_as_such() {
    let mut world = World::new(2);
    let lines = r#"{"op": "text", "path": "/doc/body", "value": "b"} {"op": "incr", "path": "/doc/views", "value": 3}"#;
    let then = write(&mut world, A, |a| commit(a, lines));
    write(&mut world, A, |a| a.patch("/doc", &json!({"body": "other", "views": 9})));
    assert_eq!(
        world[A].restore_with("/doc", &then, &Default::default()).unwrap().wrote,
        ["/doc/body", "/doc/views"]
    );
    assert_eq!(world[A].tree(), json!({"doc": {"body": "b", "views": 3}}));
    assert_eq!(world[A].restore_with("/doc", &then, &Default::default()).unwrap().version, None);
    write(&mut world, A, |a| a.remove("/doc"));
    world[A].restore("/doc", &then).unwrap();
    world.settle();
    for (machine, body) in [(A, "a b"), (B, "b c")] {
        write(&mut world, machine, |store| store.put("/doc/body", body));
        write(&mut world, machine, |store| store.increment("/doc/views", 1));
    }
    assert_eq!(world.converged(), json!({"doc": {"body": "a b c", "views": 5}}));
}

#[test]
fn an_undo_takes_back_one_edit_and_one_increment_once() {
    let mut world = with_note(2, "one two three");
    let lines = r#"{"op": "text", "path": "/note", "value": "one 2 three"} {"op": "incr", "path": "/views", "value": 10}"#;
    let mistake = write(&mut world, A, |a| commit(a, lines));
    write(&mut world, A, |a| a.increment("/views", 1));
    world.settle();
    edit(&mut world, B, "one 2 three four");
    for machine in [A, B] {
        assert!(undo(&mut world, machine, &mistake).is_some());
    }
    assert_eq!(world.converged(), json!({"note": "one two three four", "views": 1}));
    assert_eq!(undo(&mut world, A, &mistake), None);
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn edits_are_undone_one_after_another_and_redone() {
    let mut world = World::new(1);
    let versions = ["a", "a b", "a", "a c"].map(|text| edit(&mut world, A, text));
    let mut undos = Vec::new();
    for (version, left) in versions.iter().rev().zip([json!("a"), json!("a b"), json!("a"), Value::Null]) {
        undos.extend(undo(&mut world, A, version));
        assert_eq!(world[A].tree()["note"], left);
    }
    for (version, redone) in undos.iter().rev().zip(["a", "a b", "a", "a c"]) {
        undo(&mut world, A, version);
        assert_eq!(world[A].tree()["note"], redone);
    }
}

#[test]
fn a_deleted_note_that_two_machines_bring_back_has_its_text_once() {
    let mut world = World::new(2);
    let lines = r#"{"op": "add", "path": "/notes", "value": {}}
        {"op": "text", "path": "$0/body", "value": "b"} {"op": "incr", "path": "$0/views", "value": 3}"#;
    let entry = commit(&world[A], lines).unwrap().added.concat();
    let removal = write(&mut world, A, |a| a.remove(&entry));
    world.settle();
    let mut back = String::new();
    for (machine, body) in [(A, "a b"), (B, "b c")] {
        back = world[machine].undo(&removal, &Default::default()).unwrap().renamed.remove(0).to;
        write(&mut world, machine, |store| store.patch(&back, &json!({"body": body})));
    }
    assert_eq!(world.converged().pointer(&back), Some(&json!({"body": "a b c", "views": 3})));
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn a_watcher_is_given_the_whole_string() {
    let mut world = with_note(2, "one");
    let mut events = world[A].subscribe("/", None).unwrap();
    events.next_timeout(Duration::ZERO).unwrap();
    edit(&mut world, B, "one two");
    world.settle();
    let Some(Event::Change { changes, .. }) = events.next_timeout(Duration::ZERO).unwrap() else {
        panic!("no change")
    };
    assert_eq!(json!(changes), json!([{"op": "put", "path": "/note", "value": "one two"}]));
}

#[test]
fn a_load_brings_back_texts_and_counters() {
    let dir = tempfile::tempdir().unwrap();
    let open = |name: &str| Store::open(dir.path().join(name), dir.path().join("homes").join(name)).unwrap();
    let (old, new, export) = (open("old"), open("new"), dir.path().join("export"));
    old.put("/doc", &json!({"title": "plain"})).unwrap();
    old.put_text("/doc/body", "a \"text\"", None).unwrap();
    old.increment("/doc/views", -4).unwrap();
    old.export(&export, &Default::default()).unwrap();
    let data = std::fs::read_to_string(export.join("data.jsonl")).unwrap();
    assert!(data.contains(r#"{"path":"/doc/body","kind":"text","value":"a \"text\""}"#), "{data}");
    new.load(&export, &Default::default()).unwrap();
    assert_eq!(new.get::<Value>("/").unwrap(), old.get("/").unwrap());
    let is_head = |path| leaflog::internals::id_at(&new, path).unwrap().is_some();
    assert_eq!(["/doc/title", "/doc/body", "/doc/views"].map(is_head), [false, true, true]);
}

#[test]
fn an_undo_leaves_a_counter_alone_that_has_been_set_since() {
    let mut world = World::new(1);
    write(&mut world, A, |a| a.increment("/views", 5));
    let increment = write(&mut world, A, |a| a.increment("/views", 7));
    let reset = write(&mut world, A, |a| a.put("/views", &0));
    assert_eq!(world[A].undo(&increment, &Default::default()).unwrap().left_alone, ["/views"]);
    assert_eq!(world[A].tree(), json!({"views": 0}));
    for (version, left) in [(reset, 12), (increment, 5)] {
        undo(&mut world, A, &version);
        assert_eq!(world[A].tree(), json!({"views": left}));
    }
}
