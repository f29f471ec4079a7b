//! Editing a text, and what ordinary writes do to one.

use leaflog::{Batch, ErrorKind, ListOptions};
use leaflog_tests::world::{A, B, C, World};
use serde_json::json;

use crate::{commit, edit, losers, with_note, write};

#[test]
fn edits_of_opposite_ends_both_survive() {
    let mut world = with_note(2, "Buy milk. Call home.");
    edit(&mut world, A, "Buy oat milk. Call home.");
    write(&mut world, B, |b| b.put("/note", "Buy milk. Call home today."));
    assert_eq!(world.converged(), json!({"note": "Buy oat milk. Call home today."}));
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn a_string_that_two_machines_make_a_text_is_there_once() {
    let mut world = World::new(2);
    write(&mut world, A, |a| a.put("/note", "one two"));
    world.settle();
    edit(&mut world, A, "zero one two");
    edit(&mut world, B, "one two three");
    for machine in [A, B] {
        write(&mut world, machine, |store| store.put_text("/new", "the same", None));
    }
    assert_eq!(world.converged(), json!({"note": "zero one two three", "new": "the same"}));
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn texts_that_are_started_apart_at_one_path_are_joined() {
    let mut world = World::new(2);
    edit(&mut world, A, "From A. ");
    edit(&mut world, B, "From B. ");
    let note = world.converged()["note"].take();
    assert!(note == "From A. From B. " || note == "From B. From A. ", "{note}");
}

#[test]
fn a_base_keeps_an_edit_that_came_while_the_user_was_typing() {
    let mut world = with_note(2, "one two three");
    edit(&mut world, B, "one two three four");
    world.settle();
    write(&mut world, A, |a| a.put_text("/note", "ONE two three", Some("one two three")));
    assert_eq!(world.converged(), json!({"note": "ONE two three four"}));
}

#[test]
fn a_stale_document_cannot_undo_an_edit() {
    let mut world = World::new(2);
    write(&mut world, A, |a| {
        commit(
            a,
            r#"{"op": "text", "path": "/doc/part/body", "value": "old"} {"op": "incr", "path": "/doc/views"}"#,
        )
    });
    world.settle();
    write(&mut world, B, |b| b.put("/doc/part/body", "old and new"));
    let present = world.converged();
    for stale in [
        json!({"part": {"body": "old"}, "views": 1}),
        json!({"part": {"body": "old and new"}, "views": 0}),
        json!({"part": {"body": "old and new"}}),
        json!({"part": {"body": {"a": 1}}, "views": 1}),
        json!({"part": 5, "views": 1}),
        json!({"views": 1}),
        json!(5),
    ] {
        let error = world[A].put("/doc", &stale).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused, "{stale}");
        assert!(error.to_string().contains("at /doc/"), "{error}");
        let mut any = Batch::new();
        any.if_match("/doc", "*").unwrap().put("/doc", &stale).unwrap();
        assert_eq!(world[A].commit(any).unwrap_err().kind(), ErrorKind::Refused);
    }
    assert_eq!(world[A].tree(), present);

    let saved =
        world[A].put("/doc", &json!({"part": {"body": "old and new"}, "views": 1, "title": "T"})).unwrap();
    assert_eq!(saved.records, 1);
    let mut informed = Batch::new();
    let tag = world[A].snapshot().etag("/doc").unwrap();
    informed.if_match("/doc", &tag).unwrap().put("/doc", &json!({"part": {"body": "new"}})).unwrap();
    write(&mut world, A, |a| a.commit(informed));
    write(&mut world, B, |b| b.patch("/doc", &json!({"part": {"body": "old and new!"}})));
    assert_eq!(world.converged(), json!({"doc": {"part": {"body": "new!"}}}));
}

#[test]
fn positions_count_code_points() {
    let mut world = with_note(1, "a👩‍🔬e\u{301}z");
    let splice = |at, delete, value| json!({"op": "splice", "path": "/note", "at": at, "delete": delete, "value": value});
    write(&mut world, A, |a| commit(a, &format!("{} {}", splice(2, 2, "!"), splice(4, 1, "\u{300}"))));
    assert_eq!(world.converged(), json!({"note": "a👩!e\u{300}z"}));
    for (at, delete) in [(7, 0), (6, 1), (1, usize::MAX)] {
        let error = commit(&world[A], &splice(at, delete, "x").to_string()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Refused && error.to_string().contains("has 6 code points"),
            "{error}"
        );
    }
}

#[test]
fn one_batch_can_make_replace_and_edit_a_text() {
    let world = with_note(1, "old");
    let lines = r#"{"op": "rm", "path": "/note"}
        {"op": "text", "path": "/note", "value": "ab"}
        {"op": "splice", "path": "/note", "at": 1, "value": "-"}
        {"op": "test", "path": "/note", "value": "a-b"}
        {"op": "add", "path": "/list", "value": {"body": "x"}}
        {"op": "splice", "path": "$0/body", "at": 1, "value": "y"}
        {"op": "text", "path": "/gone", "value": "never"}
        {"op": "rm", "path": "/gone"}"#;
    let added = commit(&world[A], lines).unwrap().added.concat();
    assert_eq!(world.converged(), json!({"note": "a-b", "list": {&added["/list/".len()..]: {"body": "xy"}}}));
}

#[test]
fn a_batch_that_fails_leaves_no_trace_in_later_edits() {
    let mut world = with_note(2, "one");
    edit(&mut world, A, "one two");
    let failing =
        r#"{"op": "text", "path": "/note", "value": "one two lost"} {"op": "test", "path": "/note"}"#;
    assert_eq!(commit(&world[A], failing).unwrap_err().kind(), ErrorKind::Condition);
    edit(&mut world, A, "one two three");
    assert_eq!(world.converged(), json!({"note": "one two three"}));
}

#[test]
fn a_text_has_no_children_and_gives_way_to_other_values() {
    let mut world = with_note(1, "text");
    assert_eq!(world[A].put("/note/key", &1).unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(world[A].snapshot().count("/", &ListOptions::default()).unwrap(), 1);
    for value in [json!({}), json!({"a": 1}), json!([1]), json!(null)] {
        write(&mut world, A, |a| a.put("/note", &value));
        assert_eq!(world.converged(), json!({"note": value}));
        if value.is_object() {
            assert_eq!(world[A].put_text("/note", "oops", None).unwrap_err().kind(), ErrorKind::Refused);
            write(&mut world, A, |a| a.remove("/note"));
        }
        edit(&mut world, A, "again");
        assert_eq!(world.converged(), json!({"note": "again"}));
    }
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn an_edit_waits_for_the_one_that_it_builds_on() {
    let mut world = with_note(3, "a");
    edit(&mut world, A, "a b");
    world.deliver(A, B);
    edit(&mut world, B, "a b c");
    world.deliver(B, C);
    assert_eq!(world[C].tree(), json!({"note": "a"}));
    assert!(!world[C].is_complete());
    edit(&mut world, C, "0 a");
    assert_eq!(world.converged(), json!({"note": "0 a b c"}));
}

#[test]
fn a_text_may_be_longer_than_a_record_but_has_a_limit() {
    let mut rng = fastrand::Rng::with_seed(1);
    let long: String =
        (0..200_000).map(|_| rng.choice("abc \n\"é😀".chars().collect::<Vec<_>>()).unwrap()).collect();
    let mut world = with_note(2, &long);
    edit(&mut world, A, &format!("start {long}"));
    edit(&mut world, B, &format!("{long} end"));
    world.collect();
    assert_eq!(world.converged(), json!({"note": format!("start {long} end")}));
    let mut batch = Batch::new();
    batch.splice("/note", 0, 0, &"x".repeat((8 << 20) - 100)).unwrap();
    assert_eq!(world[A].commit(batch).unwrap_err().kind(), ErrorKind::TooLarge);
}

#[test]
fn a_store_of_format_1_asks_for_an_upgrade() {
    let world = World::in_format(1, 1);
    for refused in [world[A].put_text("/note", "a", None), world[A].increment("/views", 1)] {
        assert!(refused.unwrap_err().to_string().contains("agent upgrade"));
    }
}

#[test]
fn an_entry_keeps_its_texts_and_counters_under_a_new_name() {
    let mut world = World::new(2);
    let lines = r#"{"op": "add", "path": "/list", "value": {}}
        {"op": "text", "path": "$0/body", "value": "b"} {"op": "incr", "path": "$0/views", "value": 3}"#;
    let old = commit(&world[A], lines).unwrap().added.concat();
    let new = leaflog::internals::rename_entry(&world[A], &old).unwrap().remove(0).to;
    world.settle();
    for (machine, body) in [(A, "a b"), (B, "b c")] {
        write(&mut world, machine, |store| store.patch(&new, &json!({"body": body})));
        write(&mut world, machine, |store| store.increment(&format!("{new}/views"), 1));
    }
    assert_eq!(world.converged().pointer(&new), Some(&json!({"body": "a b c", "views": 5})));
}

#[test]
fn a_word_that_two_machines_change_becomes_both_and_never_a_third() {
    let mut world = with_note(2, "price 100");
    edit(&mut world, A, "price 150");
    edit(&mut world, B, "price 200");
    let note = world.converged()["note"].take();
    assert!(note == "price 150 200" || note == "price 200 150", "{note}");
}

#[test]
fn thousands_of_splices_fit_in_one_batch() {
    let world = with_note(1, "");
    let mut batch = Batch::new();
    (0..5000).for_each(|at| _ = batch.splice("/note", at, 0, "a").unwrap());
    world[A].commit(batch).unwrap();
    assert_eq!(world.converged(), json!({"note": "a".repeat(5000)}));
}
