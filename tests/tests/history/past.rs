//! Earlier states and earlier writes.

use leaflog::{ErrorKind, HistoryOptions, Revision};
use leaflog_format::Time;
use leaflog_tests::world::{A, B, World, tree};
use serde_json::json;

use crate::{DAY, moment};

fn lines(revisions: &[Revision]) -> Vec<String> {
    let line = |it: &Revision| {
        format!("{} {} {} {}", it.machine, it.op, it.path, it.value.as_ref().map_or("-", |value| value.get()))
    };
    revisions.iter().map(line).collect()
}

#[test]
fn every_earlier_state_can_be_read_through_open_days_sealed_days_and_merged_tables() {
    let seed = 11;
    println!("seed {seed}");
    let (mut world, mut rng) = (World::new(2), fastrand::Rng::with_seed(seed));
    let (mut states, mut entries) = (vec![(moment(&mut world), json!({}))], Vec::new());
    for step in 0..60 {
        let (machine, key) = (&world[rng.usize(..2)], format!("/k{}", rng.u8(..4)));
        match rng.u8(..5) {
            0 => _ = machine.remove(&key).unwrap(),
            1 => entries.push(machine.add("/t", &json!({"n": step})).unwrap()),
            2 if !entries.is_empty() => {
                _ = machine.remove(&entries.swap_remove(rng.usize(..entries.len()))).unwrap()
            }
            3 => _ = machine.put(&key, &json!({"n": step, format!("f{}", step % 3): null})).unwrap(),
            _ => _ = machine.put(&key, &step).unwrap(),
        }
        if rng.u8(..3) == 0 {
            machine.seal().unwrap();
            world.advance(DAY * rng.u32(1..25));
        }
        world.settle();
        states.push((moment(&mut world), world[A].tree()));
    }
    assert!(!crate::files(&world[A], ".idx").is_empty());
    for (time, state) in states {
        assert_eq!(tree(&world[B].snapshot_at(&time).unwrap()).unwrap(), state, "at {time}");
    }
}

#[test]
fn a_version_or_an_age_names_a_moment_too() {
    let mut world = World::new(1);
    let first = world[A].put("/x", &1).unwrap().version.unwrap();
    world.advance(DAY);
    world[A].put("/x", &2).unwrap();
    let at = |time: &str| world[A].snapshot_at(time).unwrap().get::<u8>("/x").unwrap();
    assert_eq!([at(&first), at("2h"), at("0s"), at("2d")], [Some(1), Some(1), Some(2), None]);
    assert_eq!(world[A].snapshot_at("yesterday").err().unwrap().kind(), ErrorKind::Invalid);
}

#[test]
fn a_write_whose_version_was_raised_by_a_bad_clock_is_found_at_its_own_time() {
    let world = World::new(2);
    world[A].computer.clock.set(Time(2_200_000_000_000_000));
    world[A].put("/x", &"from the future").unwrap();
    world.settle();
    world[B].put("/x", &"now").unwrap();
    assert_eq!(world[B].snapshot_at("0s").unwrap().get("/x").unwrap(), Some(json!("now")));
    world.converged();
}

#[test]
fn a_time_before_what_compaction_has_dropped_is_refused_on_every_machine() {
    let mut world = World::new(2);
    world[A].put("/x", &1).unwrap();
    let early = moment(&mut world);
    world[A].put("/x", &2).unwrap();
    world.collect();
    let late = moment(&mut world);
    for machine in [A, B] {
        let error = world[machine].snapshot_at(&early).err().unwrap();
        assert!(
            error.kind() == ErrorKind::Refused && error.to_string().contains("whole only from"),
            "{error}"
        );
        assert_eq!(world[machine].snapshot_at(&late).unwrap().get("/x").unwrap(), Some(2));
        assert_eq!(lines(&world[machine].history("/x").unwrap()), ["a put /x 2"]);
    }
}

#[test]
fn history_has_the_writes_at_and_beneath_a_path_and_the_removals_above_it() {
    let mut world = World::new(2);
    world[A].put("/top", &json!({"doc": {"a": 1}, "other": 0})).unwrap();
    world[A].seal().unwrap();
    for (machine, path, value) in [(B, "/top/doc/a", json!(null)), (A, "/top/doc", json!("flat"))] {
        world.settle();
        moment(&mut world);
        world[machine].put(path, &value).unwrap();
    }
    world.settle();
    moment(&mut world);
    world[B].remove("/top").unwrap();
    world.settle();
    let history = world[A].history("/top/doc").unwrap();
    let expected = [
        "b rm /top -",
        "a put /top/doc \"flat\"",
        "b put /top/doc/a null",
        "a put /top/doc {}",
        "a put /top/doc/a 1",
    ];
    assert_eq!(lines(&history), expected);
    let through_json: Vec<Revision> =
        serde_json::from_str(&serde_json::to_string(&history).unwrap()).unwrap();
    assert_eq!(lines(&through_json), expected);
    assert_eq!(
        world[B].snapshot_at(&history[2].version).unwrap().get("/top/doc").unwrap(),
        Some(json!({"a": null}))
    );
}

#[test]
fn history_is_pending_rather_than_short_while_a_log_has_left_the_folder() {
    let world = World::new(2);
    world[A].put("/x", &1).unwrap();
    world[A].seal().unwrap();
    world.settle();
    world[B].receive(&(crate::files(&world[A], ".log").remove(0), None));
    assert_eq!(world[B].history("/x").unwrap_err().kind(), ErrorKind::Pending);
    assert_eq!(world[B].restore("/x", "0s").unwrap_err().kind(), ErrorKind::Pending);
    assert_eq!(world[B].get("/x").unwrap(), Some(1));
}

#[test]
fn pages_of_any_length_add_up_to_the_whole_history() {
    let mut world = World::new(2);
    for round in 0..3 {
        // The keys are such that the order of paths by their keys is not the order of their bytes.
        let document =
            json!({"a": {"z": round, "": round}, "a b": round, "ab": round, "a\u{0}": round, "é/~": round});
        world[round % 2].put("/doc", &document).unwrap();
        world[round % 2].put("/doc/a", &round).unwrap();
        world[round % 2].remove("/doc").unwrap();
        world.advance(DAY);
        world.settle();
    }
    let whole = world[A].history("/").unwrap();
    let first_batch = whole.iter().rev().take(8).rev().map(|write| write.path.as_str());
    let by_keys =
        ["/doc", "/doc/a", "/doc/a/~2", "/doc/a/z", "/doc/a\u{0}", "/doc/a b", "/doc/ab", "/doc/é~1~0"];
    assert_eq!(Vec::from_iter(first_batch), by_keys);
    for limit in [1, 2, 7, 100] {
        let mut options = HistoryOptions::default();
        options.limit = Some(limit);
        let mut paged: Vec<Revision> = Vec::new();
        loop {
            let page: Vec<_> = world[B].history_with("/", &options).unwrap().map(Result::unwrap).collect();
            assert_eq!(page.len(), limit.min(whole.len() - paged.len()));
            let Some(last) = page.last() else { break };
            options.after = Some(last.cursor());
            paged.extend(page);
        }
        assert_eq!(json!(paged), json!(whole));
    }
    for wrong in ["", "12", "/doc", "twelve/doc", "12/~x"] {
        let mut options = HistoryOptions::default();
        options.after = Some(wrong.into());
        assert_eq!(world[A].history_with("/", &options).err().unwrap().kind(), ErrorKind::Invalid, "{wrong}");
    }
}
