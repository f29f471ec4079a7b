//! Files that come late, in part or in any order, and what the machines say meanwhile.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use leaflog::{ErrorKind, ListOptions};
use leaflog_format::Period;
use leaflog_tests::host::DAY;
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, Delivery, FOLDER, World, difference};
use serde_json::json;

use crate::{SECOND, read};

#[test]
fn a_batch_shows_whole_or_not_at_all_at_every_prefix_of_its_files() {
    let world = World::new(2);
    let fields = json!({"a": 1, "b": 2, "c": 3, "d": 4, "e": 5});
    world[A].put("/doc", &fields).unwrap();
    let (log, data) = (world[A].own_file(".log"), world[A].own_file(".data"));
    let prefix = |(name, bytes): &(String, _), len: Option<usize>| -> Delivery {
        let bytes: &Vec<u8> = std::sync::Arc::as_ref(bytes);
        (name.clone(), len.map(|len| bytes[..len].to_vec().into()))
    };
    let without_data = (0..=log.1.len()).map(|len| (Some(len), None));
    let with_data = (0..log.1.len()).map(|len| (Some(len), Some(data.1.len())));
    let with_log = (0..data.1.len()).map(|len| (Some(log.1.len()), Some(len)));
    for (log_len, data_len) in without_data.chain(with_data).chain(with_log) {
        world[B].receive(&prefix(&log, log_len));
        world[B].receive(&prefix(&data, data_len));
        world[B].catch_up().unwrap();
        assert_eq!(world[B].tree(), json!({}), "at {log_len:?} and {data_len:?} bytes");
    }
    world[B].receive(&prefix(&data, Some(data.1.len())));
    world[B].catch_up().unwrap();
    assert_eq!(read(&world[B], "/doc"), Ok(fields.clone()));
    assert_eq!(world.converged(), json!({"doc": fields}));
}

#[test]
fn every_version_of_every_file_in_any_order_ends_in_one_tree() {
    let (mut world, mut tool, mut rng) = (World::new(3), Tool::default(), Rng::with_seed(1));
    let mut entries = Vec::new();
    for step in 0..36 {
        let machine = step % 3;
        world[machine].put(&format!("/keys/{}/{}", rng.u8(..3), rng.u8(..3)), &step).unwrap();
        match step % 5 {
            0 | 1 => entries.push(world[machine].add("/tasks", &json!({"n": step})).unwrap()),
            2 => drop(world[machine].remove(&entries[rng.usize(..entries.len())]).unwrap()),
            3 => drop(world[machine].remove(&format!("/keys/{}", rng.u8(..3))).unwrap()),
            _ => drop(world[machine].compact(true).unwrap()),
        }
        world.advance(DAY * rng.u32(..2) * 9 + SECOND);
        tool.scan(machine, &world[machine]);
        if step % 4 == 0 {
            tool.settle(&world);
        }
    }
    tool.settle(&world);
    let expected = world.agreed();
    let versions =
        tool.history("").flat_map(|(name, all)| all.iter().map(|bytes| (name.clone(), bytes.clone())));
    let versions: Vec<Delivery> = versions.collect();
    for seed in 0..8 {
        println!("seed {seed}");
        let (reader, mut rng) = (world.stranger("reader"), Rng::with_seed(seed));
        let (mut any, mut newest) = (versions.clone(), tool.due(usize::MAX, ""));
        rng.shuffle(&mut any);
        rng.shuffle(&mut newest);
        for some in any.chunks(6).chain(newest.chunks(3)) {
            some.iter().for_each(|delivery| reader.receive(delivery));
            reader.catch_up().unwrap();
        }
        reader.assert_shows(&expected);
    }
}

#[test]
fn a_reader_stays_close_behind_a_steady_writer_though_only_still_files_travel() {
    const PER_SECOND: usize = 20;
    let mut world = World::new(2);
    let (mut files, mut changed_at, mut worst_lag) = (world[A].folder(), BTreeMap::new(), 0);
    for second in 1..=180 {
        for write in 0..PER_SECOND {
            world[A].put(&format!("/readings/{second}/{write}"), &true).unwrap();
            world[A].maintain().unwrap();
            world.advance(Duration::from_millis(50));
        }
        let before = std::mem::replace(&mut files, world[A].folder());
        changed_at.extend(difference(&before, &files).into_iter().map(|(name, _)| (name, second)));
        let still = world.undelivered(A, B).into_iter().filter(|(name, _)| changed_at[name] + 10 <= second);
        still.for_each(|delivery| world[B].receive(&delivery));
        world[B].catch_up().unwrap();
        let count =
            |second| world[B].snapshot().count(&format!("/readings/{second}"), &ListOptions::default());
        let first_gap = (second.max(40) - 39..=second).find(|&second| count(second).ok() != Some(PER_SECOND));
        worst_lag = worst_lag.max(second - first_gap.unwrap_or(second));
    }
    assert!(worst_lag <= 20, "b was {worst_lag} s behind");
    assert!(files.keys().filter(|name| name.ends_with(".log")).count() <= 8, "{:?}", files.keys());
    world.settle();
    assert_eq!(world[B].tree(), world[A].tree());
}

#[test]
fn upkeep_makes_the_directories_of_coming_days_and_removes_those_that_stayed_empty() {
    let mut world = World::new(2);
    let days: Vec<_> = std::iter::successors(Some(world.now().day()), |day| day.next()).take(5).collect();
    let dirs_after_upkeep = |world: &World| {
        world[A].catch_up().unwrap();
        world[A].maintain().unwrap();
        let dir = |&day| format!("{FOLDER}/{}", Period::Day(day).dir(world[A].id));
        Vec::from_iter(days.iter().map(|day| world[A].disk().mount().stat(dir(day).as_ref()).is_ok()))
    };
    assert_eq!(dirs_after_upkeep(&world), [true, false, false, false, false], "joining makes the first");
    world.advance(SECOND * 60);
    assert_eq!(dirs_after_upkeep(&world), [true, true, false, false, false]);
    world.advance(DAY);
    world[A].put("/a", &1).unwrap();
    assert_eq!(dirs_after_upkeep(&world), [false, true, true, false, false]);
    world.advance(DAY * 2);
    assert_eq!(dirs_after_upkeep(&world), [false, true, false, true, true]);
    assert_eq!(world.converged(), json!({"a": 1}));
}

#[test]
fn settled_machines_read_restart_and_idle_without_touching_the_folder() {
    let mut world = World::new(3);
    for machine in &world.machines {
        machine.put(&format!("/sealed/{}", machine.id), &1).unwrap();
        machine.seal().unwrap();
        machine.add("/open", &json!({})).unwrap();
    }
    let expected = world.converged();
    for hours in 0..6 {
        // After the second round the date changes, which seals the open days once.
        if hours == 2 {
            world.advance(DAY);
            world.machines.iter().for_each(|machine| _ = machine.maintain().unwrap());
            world.converged();
        }
        world.advance(if hours < 2 { SECOND * 3600 } else { DAY * 20 });
        for machine in &mut world.machines {
            if hours % 2 == 0 {
                machine.start().unwrap()
            } else {
                machine.lose_cache()
            }
            machine.sync().unwrap();
            machine.maintain().unwrap();
            machine.assert_shows(&expected);
            machine.status().unwrap();
            machine.start().unwrap();
            assert!(!machine.assert_wrote_only_its_own(), "{} wrote in round {hours}", machine.computer.name);
        }
    }
}

#[test]
fn a_peer_holds_my_writes_only_once_it_has_them_all_and_has_said_so() {
    let world = World::new(2);
    world[A].put("/first", &1).unwrap();
    world[A].flush().unwrap();
    let part = world.undelivered(A, B);
    world[A].put("/second", &2).unwrap();
    world[A].flush().unwrap();
    let mark = world[A].mark();
    let of_b = || {
        world[A].catch_up().unwrap();
        let holder = world[A].holders(&mark).unwrap().remove(0);
        (holder.holds, holder.holds_up_to)
    };
    assert_eq!(of_b(), (false, None));

    part.iter().for_each(|delivery| world[B].receive(delivery));
    world[B].sync().unwrap();
    world.copy(B, A);
    let partly = (false, Some("record 1 of 2026-09-15".into()));
    assert_eq!(of_b(), partly);

    world.copy(A, B);
    world[B].sync().unwrap();
    assert_eq!(of_b(), partly);

    world[A].put("/after the wait began", &3).unwrap();
    world.copy(B, A);
    assert_eq!(of_b(), (true, Some("record 2 of 2026-09-15".into())));
    world.converged();
}

#[test]
fn a_file_that_is_announced_and_late_makes_reads_pending_and_is_named() {
    let world = World::new(2);
    world[A].put("/x", &1).unwrap();
    world[A].seal().unwrap();
    let files = world.undelivered(A, B);
    for (late, _) in &files {
        let mut reader = world[B].fork(0);
        reader.start().unwrap();
        files.iter().filter(|(name, _)| name != late).for_each(|delivery| reader.receive(delivery));
        reader.catch_up().unwrap();
        if late.ends_with("head.json") {
            assert_eq!(read(&reader, "/x"), Ok(json!(1)));
            continue;
        }
        assert_eq!(read(&reader, "/y"), Err(ErrorKind::Pending), "without {late}");
        assert!(
            reader.problems().iter().any(|problem| problem.file == *late),
            "{late}: {:?}",
            reader.problems()
        );
    }
    assert_eq!(world.converged(), json!({"x": 1}));
}
