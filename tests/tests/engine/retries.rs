//! A retry with its idempotency key gets the first answer, and writes nothing.

use std::cell::RefCell;

use leaflog::{Batch, Committed, ErrorKind};
use leaflog_format::Time;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, CACHE, FOLDER, Machine, STATE, World};
use serde_json::json;

fn add(machine: &Machine) -> leaflog::Result<Committed> {
    let mut batch = Batch::new();
    batch.add("/list", &json!({"n": 1}))?.idempotency_key("add");
    machine.commit(batch)
}

fn put(machine: &Machine) -> leaflog::Result<Committed> {
    let mut batch = Batch::new();
    batch.put("/doc", &json!({"n": 1}))?.idempotency_key("put");
    machine.commit(batch)
}

/// Makes a request that writes and one that changes nothing, and retries both after `mishap`.
#[track_caller]
fn assert_retries_change_nothing(mishap: impl FnOnce(&mut Machine)) {
    let mut world = World::new(1);
    let machine = &mut world[A];
    machine.put("/doc", &json!({"n": 1})).unwrap();
    let unchanged = put(machine).unwrap();
    assert_eq!(unchanged.records, 0);
    machine.put("/doc/n", &2).unwrap();
    let added = add(machine).unwrap();
    let tree = machine.tree();
    mishap(machine);
    machine.sync().unwrap();
    assert_eq!((add(machine).unwrap(), put(machine).unwrap()), (added, unchanged));
    assert_eq!(machine.tree(), tree);
}

fn let_the_journal_go(machine: &mut Machine) {
    machine.seal().unwrap();
    machine.sync().unwrap();
    assert!(machine.disk().files(STATE).keys().all(|name| !name.contains("/journal/")));
}

fn set_clock(machine: &Machine, days: i64) {
    let now = machine.setup().host.clock.now();
    machine.computer.clock.set(Time(now.0.checked_add_signed(days * DAY.as_micros() as i64).unwrap()));
}

#[test]
fn a_retry_of_a_request_that_changed_nothing_overwrites_no_later_write() {
    assert_retries_change_nothing(|_| ());
}

#[test]
fn a_retry_after_a_seal_and_the_loss_of_the_cache_adds_no_second_entry() {
    assert_retries_change_nothing(|machine| {
        let_the_journal_go(machine);
        machine.lose_cache();
    });
}

#[test]
fn a_retry_after_a_power_cut_or_damage_to_the_cache_writes_nothing() {
    assert_retries_change_nothing(|machine| {
        machine.cut_power(None);
        machine.start().unwrap();
    });
    assert_retries_change_nothing(|machine| {
        let_the_journal_go(machine);
        machine.stop();
        for name in machine.disk().files(CACHE).keys() {
            machine.disk().rot(format!("{CACHE}/{name}"), |bytes| bytes.fill(7));
        }
        machine.start().unwrap();
    });
}

#[test]
fn a_retry_under_a_new_machine_id_writes_nothing() {
    assert_retries_change_nothing(|machine| {
        machine.stop();
        let anchor = format!("{STATE}/anchor");
        machine.disk().remove(&anchor);
        machine.disk().put(&anchor, Vec::new());
        machine.lose_cache();
        machine.sync().unwrap();
        assert_eq!(machine.ids().len(), 2);
    });
}

#[test]
fn a_retry_after_the_clock_has_jumped_writes_nothing() {
    for days in [-400, 400] {
        assert_retries_change_nothing(|machine| {
            set_clock(machine, days);
            machine.maintain().unwrap();
        });
    }
    // It is wrong at a start, and is then corrected.
    assert_retries_change_nothing(|machine| {
        machine.stop();
        set_clock(machine, 400);
        machine.start().unwrap();
        machine.maintain().unwrap();
        set_clock(machine, -400);
    });
}

#[test]
fn an_answer_lasts_for_a_day_and_then_its_space_comes_back() {
    let mut world = World::new(1);
    let first = add(&world[A]).unwrap();
    world.advance(HOUR * 23);
    world[A].maintain().unwrap();
    assert_eq!(add(&world[A]).unwrap(), first);
    let is_stored = |machine: &Machine| {
        let files = machine.disk().files(format!("{STATE}/answers"));
        files.values().any(|bytes| String::from_utf8_lossy(bytes).contains(&first.added[0]))
    };
    assert!(is_stored(&world[A]));
    world.advance(HOUR * 2);
    world[A].maintain().unwrap();
    assert!(!is_stored(&world[A]));
    assert_ne!(add(&world[A]).unwrap().added, first.added);
}

#[test]
fn a_request_with_a_key_that_changes_nothing_writes_nothing_to_the_folder() {
    let mut world = World::new(1);
    world[A].put("/doc", &json!({"n": 1})).unwrap();
    let_the_journal_go(&mut world[A]);
    world[A].disk().take_written();
    put(&world[A]).unwrap();
    world[A].sync().unwrap();
    world[A].stop();
    assert!(world[A].disk().take_written().iter().all(|path| !path.starts_with(FOLDER)));
}

#[test]
fn the_digest_of_a_request_is_the_same_in_every_release() {
    let world = World::new(1);
    let lines = r#"{"op": "add", "path": "/list", "value": {"a": [1.10]}} {"op": "rm", "path": "/b"}
                   {"op": "patch", "path": "/c", "value": {"$link": "$0"}} {"op": "test", "path": "$0/d"}"#;
    let mut batch = Batch::from_json_lines(lines).unwrap();
    batch.idempotency_key("key");
    world[A].commit(batch).unwrap();
    let journal = world[A].disk().get(super::journal::frames(&world[A]).0).unwrap();
    let journal = String::from_utf8_lossy(&journal);
    assert_eq!(&journal.split_once(r#""digest":""#).unwrap().1[..32], "7ddb8e808d49cd06ae946f84aa1a994e");
}

#[test]
fn damaged_answers_refuse_requests_with_a_key_and_no_others() {
    let mut world = World::new(1);
    let first = add(&world[A]).unwrap();
    world[A].stop();
    let dir = format!("{STATE}/answers");
    for name in world[A].disk().files(&dir).keys() {
        let mut copy = world[A].fork(1);
        copy.disk().rot(format!("{dir}/{name}"), |bytes| bytes.iter_mut().for_each(|byte| *byte ^= 1));
        copy.start().unwrap();
        let error = add(&copy).unwrap_err();
        assert!(error.kind() == ErrorKind::Damaged && crate::with_slashes(&error).contains(&dir), "{error}");
        copy.put("/other", &1).unwrap();
        copy.sync().unwrap();
        copy.disk().remove(&dir);
        // The journal still has this one.
        assert_eq!(add(&copy).unwrap(), first);
    }
}

#[test]
fn requests_with_keys_survive_every_fault() {
    let mut world = World::new(1);
    world[A].put("/doc", &json!({"n": 1})).unwrap();
    world[A].stop();
    let answers = RefCell::new(None);
    let work = |machine: &Machine| {
        answers.replace(Some((put(machine)?, add(machine)?.added)));
        machine.flush()
    };
    sweep(&world[A], work, |machine, _| {
        machine.put("/doc/n", &2).unwrap();
        let again = (put(machine).unwrap(), add(machine).unwrap().added);
        if let Some(first) = answers.take() {
            assert_eq!(again, first);
            assert_eq!(machine.tree()["doc"]["n"], 2);
        }
        assert_eq!(machine.tree()["list"].as_object().unwrap().len(), 1);
    });
}
