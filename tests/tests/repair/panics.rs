//! A panic never leaves a half-changed engine in use.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use leaflog::Store;
use leaflog::internals::in_background;
use leaflog_tests::memfs::{Call, Op};
use leaflog_tests::programs::eventually;
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::json;

use crate::read;

/// Makes the first call that is `chosen` panic, without a message. The flag is set once it has.
fn panic_at(machine: &Machine, chosen: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Arc<AtomicBool> {
    let has_panicked = Arc::new(AtomicBool::new(false));
    let flag = has_panicked.clone();
    machine.disk().before_each_call(move |call| {
        if chosen(call) && !flag.swap(true, Ordering::SeqCst) {
            resume_unwind(Box::new("a panic that the test asked for"));
        }
        Ok(())
    });
    has_panicked
}

fn is_halt<T>(outcome: leaflog::Result<T>) -> bool {
    outcome.is_err_and(|error| error.to_string().contains("the store has stopped"))
}

#[test]
fn a_panic_at_any_step_loses_no_acknowledged_write_and_saves_nothing_half_changed() {
    let world = World::new(2);
    world[A].put("/before", &0).unwrap();
    world[B].put("/peer", &0).unwrap();
    world[B].flush().unwrap();
    world.copy(B, A);
    let large = "x".repeat(70_000);
    let (mut halts, mut survivals) = (0, 0);
    for step in 0.. {
        println!("step {step}");
        let mut machine = world[A].fork(step);
        machine.start().unwrap();
        let calls = AtomicU64::new(0);
        let has_panicked = panic_at(&machine, move |_| calls.fetch_add(1, Ordering::SeqCst) == step);
        let mut acknowledged = vec![("/before", json!(0))];
        let work = catch_unwind(AssertUnwindSafe(|| {
            machine.catch_up().unwrap();
            for (path, value) in [("/small", json!(1)), ("/large", json!(large)), ("/before", json!(0))] {
                machine.put(path, &value).unwrap();
                acknowledged.push((path, value));
            }
            machine.compact(true).unwrap();
        }));
        assert_eq!(work.is_err(), has_panicked.load(Ordering::SeqCst));
        if work.is_ok() {
            machine.disk().unhook();
            break;
        }
        if is_halt(machine.status()) {
            halts += 1;
            machine.disk().take_written();
            assert!(
                is_halt(machine.put("/after", &2)) && is_halt(machine.catch_up()) && is_halt(machine.flush())
            );
            assert!(
                is_halt(machine.get::<u8>("/before")) && is_halt(machine.snapshot().get::<u8>("/before"))
            );
            assert!(is_halt(machine.holders(&machine.mark())));
            machine.stop();
            assert_eq!(machine.disk().take_written(), [].into());
        } else {
            // The panic was outside the engine, and has ended only its own call.
            survivals += 1;
            machine.put("/after", &2).unwrap();
            acknowledged.push(("/after", json!(2)));
            machine.compact(true).unwrap();
        }
        machine.start().unwrap();
        machine.sync().unwrap();
        acknowledged.push(("/peer", json!(0)));
        for (path, value) in acknowledged {
            assert!(read(&machine, path) == Ok(value), "{path} is lost");
        }
        assert_eq!(machine.ids().len(), 1);
        machine.newcomer().assert_shows(&machine.tree());
    }
    assert!(halts > 100 && survivals > 10, "{halts} halts, {survivals} survivals");
}

#[test]
fn no_writer_or_watcher_hangs_after_a_panic() {
    let mut world = World::new(1);
    let mut watcher = world[A].subscribe("/quiet", None).unwrap();
    watcher.next_timeout(Duration::ZERO).unwrap();
    let syncs = AtomicU64::new(0);
    panic_at(&world[A], move |call| call.op == Op::Sync && syncs.fetch_add(1, Ordering::SeqCst) == 50);
    let (store, (acknowledge, acknowledged)) = (Store::clone(&world[A]), mpsc::channel());
    std::thread::scope(|scope| {
        let watching = scope.spawn(move || watcher.next_timeout(Duration::from_secs(86_400)));
        let write = |writer: u32| {
            for number in 0.. {
                let path = format!("/writes/{writer}-{number}");
                match store.put(&path, &true) {
                    Ok(_) => acknowledge.send(path).unwrap(),
                    refused => return assert!(is_halt(refused)),
                }
            }
        };
        let writers: Vec<_> = (0..6).map(|writer| scope.spawn(move || write(writer))).collect();
        let panics = writers.into_iter().filter_map(|writer| writer.join().err());
        assert_eq!(panics.count(), 1);
        assert!(is_halt(watching.join().unwrap()));
    });
    drop(store);
    world[A].start().unwrap();
    let acknowledged: Vec<String> = acknowledged.try_iter().collect();
    assert!(acknowledged.len() > 20);
    acknowledged.iter().for_each(|path| assert_eq!(read(&world[A], path), Ok(json!(true))));
}

#[test]
fn a_panic_in_the_background_thread_is_not_silent() {
    let mut world = World::new(2);
    world[A].put("/mine", &1).unwrap();
    world[B].put("/theirs", &2).unwrap();
    world[B].flush().unwrap();
    world.copy(B, A);
    let theirs = world[B].id.to_string();
    panic_at(&world[A], move |call| call.op == Op::Read && call.path.to_string_lossy().contains(&theirs));
    let store = in_background(Store::clone(&world[A])).unwrap();
    eventually("the store to halt", || is_halt(store.get::<u8>("/mine")).then_some(()));
    drop(store);
    world[A].start().unwrap();
    assert_eq!(world.converged(), json!({"mine": 1, "theirs": 2}));
}
