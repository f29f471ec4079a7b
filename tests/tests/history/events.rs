//! Subscriptions. The simulator checks that events always add up to what `get` gives.

use std::time::Duration;

use leaflog::Subscription;
use leaflog_tests::world::{A, B, World};
use serde_json::{Value, json};

/// The events that are ready, without their cursors, and the last of those.
fn drain(subscription: &mut Subscription) -> (Value, String) {
    let (mut events, mut cursor) = (Vec::new(), String::new());
    while let Some(event) = subscription.next_timeout(Duration::ZERO).unwrap() {
        cursor = event.cursor().into();
        let mut event = serde_json::to_value(&event).unwrap();
        assert_eq!(event.as_object_mut().unwrap().remove("cursor").unwrap(), cursor);
        events.push(event);
    }
    (events.into(), cursor)
}

fn change(machine: &str, change: Value) -> Value {
    json!({"event": "change", "machine": machine, "changes": [change]})
}

#[test]
fn changes_above_and_beneath_the_path_are_cut_to_it_and_others_are_left_out() {
    let world = World::new(2);
    let mut watch = world[A].subscribe("/top/doc", None).unwrap();
    assert_eq!(drain(&mut watch).0, json!([{"event": "snapshot", "value": null, "exists": false}]));
    world[A].put("/top", &1).unwrap();
    world[A].put("/top", &json!({"doc": {"a": 1}, "other": 1})).unwrap();
    world[A].put("/top/other", &2).unwrap();
    world.deliver(A, B);
    world[B].put("/top/doc/b~1c", &json!(null)).unwrap();
    world.deliver(B, A);
    world[A].remove("/top").unwrap();
    let expected = json!([
        change("a", json!({"op": "put", "path": "/top/doc", "value": {"a": 1}})),
        change("b", json!({"op": "put", "path": "/top/doc/b~1c", "value": null})),
        change("a", json!({"op": "rm", "path": "/top/doc"})),
    ]);
    assert_eq!(drain(&mut watch).0, expected);
}

#[test]
fn a_cursor_outlives_a_restart_and_any_other_gives_a_snapshot() {
    let mut world = World::new(2);
    world[A].put("/x", &1).unwrap();
    world[B].put("/x", &7).unwrap();
    let cursor = drain(&mut world[A].subscribe("/x", None).unwrap()).1;
    world[A].put("/x", &2).unwrap();
    world[A].start().unwrap();
    let since = |machine: usize, cursor| drain(&mut world[machine].subscribe("/x", Some(cursor)).unwrap()).0;
    assert_eq!(since(A, &cursor), json!([change("a", json!({"op": "put", "path": "/x", "value": 2}))]));
    assert_eq!(since(A, "nonsense"), json!([{"event": "snapshot", "value": 2}]));
    assert_eq!(since(B, &cursor), json!([{"event": "snapshot", "value": 7}]));
}

#[test]
fn a_change_too_large_to_list_gives_a_snapshot_only_to_those_it_concerns() {
    let world = World::new(1);
    world[A].put("/big", &json!({})).unwrap();
    let mut watches = ["/big/k7", "/other"].map(|path| world[A].subscribe(path, None).unwrap());
    watches.iter_mut().for_each(|watch| _ = drain(watch));
    world[A].put("/big", &(0..3000).map(|n| (format!("k{n}"), n)).collect::<Value>()).unwrap();
    assert_eq!(
        watches.map(|mut watch| drain(&mut watch).0),
        [json!([{"event": "snapshot", "value": 7}]), json!([])]
    );
}

#[test]
fn a_waiting_reader_is_woken_by_a_write() {
    let world = World::new(1);
    let mut watch = world[A].subscribe("/", None).unwrap();
    drain(&mut watch);
    assert!(watch.next_timeout(Duration::from_millis(5)).unwrap().is_none());
    let waiting = std::thread::spawn(move || watch.next_timeout(Duration::MAX).unwrap());
    world[A].put("/x", &1).unwrap();
    assert!(waiting.join().unwrap().is_some());
}
