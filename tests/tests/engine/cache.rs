//! The cache is speed, and nothing else.

use leaflog::internals::Tuning;
use leaflog_tests::host::DAY;
use leaflog_tests::world::{A, B, CACHE, FOLDER, World};
use serde_json::json;

use crate::read;

#[test]
fn a_deleted_or_damaged_cache_costs_only_time() {
    let mut world = World::new(2);
    world[B].settings.cache = Tuning::tiny();
    world[B].start().unwrap();
    for number in 0..12 {
        world[number % 2].add("/tasks", &json!({"n": number, "text": "x".repeat(200)})).unwrap();
        if number % 5 == 0 {
            world[number % 2].seal().unwrap();
        }
    }
    let expected = world.converged();
    world[B].stop();
    let files = world[B].disk().files(CACHE);
    assert!(files.len() >= 2, "{:?}", files.keys());
    for (name, bytes) in files {
        let flip = |at: usize| (0..).zip(&*bytes).map(|(index, byte)| byte ^ u8::from(index == at)).collect();
        let flipped = (0..10).map(|tenth| Some(flip(bytes.len() * tenth / 10)));
        let others =
            [None, Some(Vec::new()), Some(bytes[..bytes.len() / 2].to_vec()), Some(vec![0; bytes.len()])];
        for (case, damaged) in flipped.chain(others).enumerate() {
            println!("case {case} of {name}");
            let mut machine = world[B].fork(0);
            match damaged {
                Some(bytes) => machine.disk().put(format!("{CACHE}/{name}"), bytes),
                None => machine.disk().remove(format!("{CACHE}/{name}")),
            }
            machine.start().unwrap();
            machine.sync().unwrap();
            machine.assert_shows(&expected);
            assert!(!machine.assert_wrote_only_its_own(), "the folder was written");
        }
    }
}

#[test]
fn a_cache_that_is_deleted_under_a_running_store_costs_only_time() {
    let mut world = World::new(2);
    world[A].settings.cache = Tuning::tiny();
    world[A].start().unwrap();
    for number in 0..30 {
        world[number % 2].put(&format!("/{number}"), &"x".repeat(500)).unwrap();
        world.deliver(B, A);
        if number % 7 == 0 {
            world[A].disk().remove(CACHE);
        }
    }
    world[A].start().unwrap();
    assert_eq!(world.converged().as_object().unwrap().len(), 30);
}

#[test]
fn a_warm_read_after_300_sealed_days_makes_under_60_calls_on_the_folder_and_writes_nothing() {
    let mut world = World::new(2);
    for day in 0..300 {
        world[A].put(&format!("/days/{day}"), &day).unwrap();
        world.advance(DAY);
    }
    world[A].seal().unwrap();
    world.settle();
    assert_eq!(world[B].status().unwrap().machines.iter().map(|of| of.days.verified).sum::<u32>(), 300);
    for machine in &mut world.machines {
        machine.stop();
        let (value, mut calls) = machine.disk().clone().trace(|| {
            machine.start().unwrap();
            machine.catch_up().unwrap();
            let value = read(machine, "/days/7");
            machine.stop();
            value
        });
        calls.retain(|call| call.path.starts_with(FOLDER));
        println!("{} made {} calls", machine.computer.name, calls.len());
        assert_eq!(value, Ok(json!(7)));
        assert!(calls.len() < 60 && !calls.iter().any(|call| call.op.writes()), "{calls:#?}");
    }
}

#[test]
fn a_new_cache_keeps_what_it_has_read_through_a_power_cut() {
    let mut world = World::new(2);
    world[A].put("/x", &1).unwrap();
    world[A].flush().unwrap();
    world[B].lose_cache();
    world.copy(A, B);
    // The first attempt creates the cache's directory, and does not get to sync its name.
    world[B].disk().before_each_call(|call| {
        let is_sync_of_name = call.op == leaflog_tests::memfs::Op::SyncDir && call.path.ends_with("cache");
        if is_sync_of_name { Err(std::io::ErrorKind::Other.into()) } else { Ok(()) }
    });
    assert!(world[B].catch_up().is_err());
    world[B].disk().unhook();
    world[B].catch_up().unwrap();
    for name in world[B].files_in(&world[A].dir()).into_keys().filter(|name| name.ends_with(".log")) {
        world[B].receive(&(name, None));
    }
    world[B].cut_power(None);
    world[B].start().unwrap();
    assert_eq!(world[B].get::<u32>("/x").unwrap(), Some(1));
}
