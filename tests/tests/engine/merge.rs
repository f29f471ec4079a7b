//! What keys, objects and removals mean, on one machine and between two.

use std::collections::BTreeMap;
use std::fmt::Debug;

use leaflog::{Batch, ErrorKind};
use leaflog_tests::host::DAY;
use leaflog_tests::world::{A, B, World};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{SECOND, read};

#[test]
fn two_machines_that_create_one_object_keep_both_sets_of_keys() {
    let world = World::new(2);
    world[A].put("/settings", &json!({"theme": "dark"})).unwrap();
    world[B].put("/settings", &json!({"font": {"size": 12}})).unwrap();
    assert_eq!(world.converged(), json!({"settings": {"theme": "dark", "font": {"size": 12}}}));
}

#[test]
fn saving_a_whole_document_writes_only_what_differs() {
    let world = World::new(2);
    let document = json!({"title": "old", "tags": ["a"], "draft": true});
    world[A].put("/doc", &document).unwrap();
    world.settle();
    assert_eq!(world[B].put("/doc", &document).unwrap().version, None);
    assert_eq!(
        world[A].put("/doc", &json!({"title": "new", "tags": ["a"], "draft": true})).unwrap().records,
        1
    );
    assert_eq!(world[B].put("/doc", &json!({"title": "old", "tags": ["b"]})).unwrap().records, 2);
    assert_eq!(world.converged(), json!({"doc": {"title": "new", "tags": ["b"]}}));
}

#[test]
fn putting_or_patching_an_unchanged_value_still_beats_an_earlier_concurrent_edit() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"x": 1, "y": 1})).unwrap();
    world.settle();
    world[B].put("/doc", &json!({"x": 2, "y": 2})).unwrap();
    world.advance(SECOND);
    world[A].put("/doc/x", &1).unwrap();
    world[A].patch("/doc", &json!({"y": 1})).unwrap();
    assert_eq!(world.converged(), json!({"doc": {"x": 1, "y": 1}}));
}

#[test]
fn an_edit_made_after_seeing_a_value_beats_it_whatever_the_clocks_say() {
    let world = World::new(2);
    world[A].computer.clock.advance(DAY * 1000);
    world[A].patch("/", &json!({"edited": 1, "removed": {"deep": 1}, "cleared": 1})).unwrap();
    world[A].remove("/cleared").unwrap();
    world.settle();
    world[B].put("/edited", &2).unwrap();
    world[B].remove("/removed").unwrap();
    world[B].put("/cleared/again", &2).unwrap();
    assert_eq!(world.converged(), json!({"edited": 2, "cleared": {"again": 2}}));
}

#[test]
fn a_removal_is_one_record_and_spares_only_later_edits() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"x": 1, "deep": {"y": 1, "z": 1}})).unwrap();
    world.settle();
    world[B].put("/doc/earlier", &2).unwrap();
    world.advance(SECOND);
    assert_eq!(world[A].remove("/doc").unwrap().records, 1);
    world.advance(SECOND);
    world[B].put("/doc/deep/y", &2).unwrap();
    assert_eq!(world.converged(), json!({"doc": {"deep": {"y": 2}}}));
}

#[test]
fn a_value_hides_concurrent_children_without_deleting_them() {
    let mut world = World::new(3);
    world[A].put("/x", &json!({"child": 1})).unwrap();
    world.advance(SECOND);
    world[B].put("/x", &"value").unwrap();
    world.deliver(B, A);
    assert_eq!(read(&world[A], "/x"), Ok(json!("value")));
    assert_eq!(read(&world[A], "/x/child"), Err(ErrorKind::NotFound));
    world[A].compact(true).unwrap();
    world.advance(SECOND);
    world[2].put("/x", &json!({"other": 2})).unwrap();
    assert_eq!(world.converged(), json!({"x": {"child": 1, "other": 2}}));
}

#[test]
fn replacing_a_value_by_an_object_clears_what_it_hid() {
    let mut world = World::new(2);
    world[A].put("/x", &json!({"hidden": 1})).unwrap();
    world.advance(SECOND);
    world[B].put("/x", &"value").unwrap();
    world.settle();
    world[B].put("/x", &json!({})).unwrap();
    assert_eq!(world.converged(), json!({"x": {}}));
}

#[test]
fn a_write_beneath_a_value_is_refused_by_name_with_its_whole_batch() {
    let world = World::new(1);
    world[A].put("/a/list", &[1, 2]).unwrap();
    let mut batch = Batch::new();
    batch.put("/fine", &1).unwrap().put("/a/list/0/x", &1).unwrap();
    let error = world[A].commit(batch).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains("/a/list is a value"), "{error}");
    assert_eq!(world.converged(), json!({"a": {"list": [1, 2]}}));
}

#[test]
fn a_batch_that_writes_and_then_removes_leaves_nothing() {
    let world = World::new(2);
    let mut batch = Batch::new();
    batch.patch("/a/b", &1).unwrap().remove("/a").unwrap();
    batch.put("/c/old", &1).unwrap().remove("/c").unwrap().put("/c/new", &2).unwrap();
    world[A].commit(batch).unwrap();
    assert_eq!(world.converged(), json!({"c": {"new": 2}}));
}

#[test]
fn keys_digits_and_null_come_back_exactly() {
    let world = World::new(2);
    let text = "{\"\":null,\"K\":1.10,\"a/~b\":[1e400],\"e\u{301}\":-0,\"k\":123456789012345678901234567890,\"\u{e9}\":{}}";
    world[A].put("/doc", &RawValue::from_string(text.into()).unwrap()).unwrap();
    world.settle();
    for snapshot in [world[B].snapshot(), world[B].snapshot_uncached().unwrap()] {
        assert_eq!(snapshot.get::<Box<RawValue>>("/doc").unwrap().unwrap().get(), text);
    }
}

#[test]
fn a_removed_value_does_not_hide_a_later_write_beneath_it() {
    let mut world = World::new(2);
    world[B].put("/x/early", &1).unwrap();
    world.advance(SECOND);
    world[A].put("/x", &"value").unwrap();
    world.advance(SECOND);
    world[A].commit(Batch::new().allow_root().remove("/").unwrap().clone()).unwrap();
    world.advance(SECOND);
    world[B].put("/x/late", &2).unwrap();
    assert_eq!(world.converged(), json!({"x": {"late": 2}}));
}

#[test]
fn a_flat_object_reads_as_any_type_that_its_text_does() {
    #[derive(serde::Deserialize, Debug, PartialEq)]
    enum Shape {
        Circle(u8),
    }
    fn same<T: DeserializeOwned + PartialEq + Debug>(text: &str) {
        let world = World::new(1);
        world[A].put("/x", &RawValue::from_string(text.into()).unwrap()).unwrap();
        assert_eq!(world[A].get::<T>("/x").ok(), serde_json::from_str(text).ok().map(Some), "{text}");
    }
    same::<Value>(r#"{"a":"\n\"","b":[1,{"c":null}],"é":1e2}"#);
    same::<Value>(r#"{"$literal":{"$link":"/a"}}"#);
    same::<BTreeMap<u8, bool>>(r#"{"1":true,"2":false}"#);
    same::<Option<BTreeMap<String, u8>>>(r#"{"a":1}"#);
    same::<BTreeMap<String, u8>>(r#"{"a":1,"b":"two"}"#);
    same::<Shape>(r#"{"Circle":1}"#);
    same::<Shape>(r#"{"Circle":1,"Square":2}"#);
}

#[test]
fn writers_that_share_a_sync_are_each_answered_as_if_alone() {
    let world = World::new(2);
    let store = &world[A];
    store.put("/own", &json!({})).unwrap();
    for round in 0..40 {
        let path = format!("/contended/{round}");
        store.put(&format!("{path}/below"), &0).unwrap();
        let write = |writer: usize| {
            store.put(&format!("/own/{writer}"), &round).unwrap();
            match writer {
                0 => store.put(&path, &"value"),
                _ => store.put(&format!("{path}/{}", writer % 2), &writer),
            }
        };
        std::thread::scope(|scope| {
            for writer in (0..8).map(|writer| scope.spawn(move || write(writer))).collect::<Vec<_>>() {
                let refusal = writer.join().unwrap().err().map(|error| error.kind());
                assert!(matches!(refusal, None | Some(ErrorKind::Refused)), "{refusal:?}");
            }
        });
        // Whatever was written beneath the value came before it, and so was removed and not just hidden.
        assert_eq!(read(store, &path), Ok(json!("value")));
        assert_eq!(store.put(&path, &json!({})).unwrap().records, 1);
    }
    let own: BTreeMap<_, _> = (0..8).map(|writer| (writer.to_string(), 39)).collect();
    assert_eq!(world.converged()["own"], json!(own));
}
