//! A write that loses can be found until somebody decides, whatever compaction does.

use leaflog::{Batch, ErrorKind, Revision};
use leaflog_format::Time;
use leaflog_tests::logs::records;
use leaflog_tests::world::{A, B, C, World};
use serde_json::{Value, json};

use crate::conflicts::{agreed, apart, listed};
use crate::{DAY, moment};

const NONE: [&str; 0] = [];

/// Two machines whose conflict at `/x` everybody has heard of. A's 1 has lost to B's 2.
fn in_conflict(machines: usize) -> World {
    let mut world = World::new(machines);
    apart(&mut world, &[(A, "/x", json!(1)), (B, "/x", json!(2))]);
    assert_eq!(agreed(&mut world), ["/x: a 1 lost to b 2"]);
    moment(&mut world);
    world
}

fn value(revision: &Revision) -> Value {
    serde_json::from_str(revision.value.as_ref().unwrap().get()).unwrap()
}

fn folder_bytes(world: &World) -> usize {
    let is_data =
        |name: &str| name.ends_with(".log") || name.ends_with(".data") || name.contains("/objects/");
    world[A].files_in("machines").iter().filter(|(name, _)| is_data(name)).map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn a_loser_is_still_listed_after_half_a_year_of_upkeep() {
    let mut world = in_conflict(2);
    for _ in 0..26 {
        world.advance(DAY * 7);
        world.machines.iter().for_each(|machine| _ = machine.maintain().unwrap());
        world.settle();
    }
    assert_eq!(world[A].history("/x").unwrap().len(), 1, "the loser's log was never compacted");
    assert_eq!(agreed(&mut world), ["/x: a 1 lost to b 2"]);
}

#[test]
fn discarding_history_keeps_every_kind_of_loser_and_says_so() {
    let mut world = World::new(2);
    let entry = world[A].add("/t", &json!({})).unwrap();
    let large = json!("x".repeat(70_000));
    apart(
        &mut world,
        &[(A, "/small", json!([1])), (A, "/large", large.clone()), (A, "/link", json!({"$link": entry}))],
    );
    world[A].put_file("/file", &b"the bytes that lost"[..]).unwrap();
    apart(&mut world, &["/small", "/large", "/link", "/file"].map(|path| (B, path, json!(0))));
    let before = agreed(&mut world);
    assert_eq!(world[A].compact(true).unwrap().conflicts_kept, 4);
    world.collect();
    assert_eq!(agreed(&mut world), before);

    let newcomer = world[A].newcomer();
    assert_eq!(value(&newcomer.conflicts("/large").unwrap()[0].loser), large);
    assert_eq!(newcomer.snapshot().refs(&entry).unwrap(), NONE);
    newcomer.resolve_with("/file", &value(&newcomer.conflicts("/file").unwrap()[0].loser)).unwrap();
    let mut bytes = Vec::new();
    newcomer.open_file("/file").unwrap().copy_to(&mut bytes).unwrap();
    assert_eq!(bytes, b"the bytes that lost");
}

#[test]
fn a_compaction_comes_to_rest_while_the_content_of_a_loser_is_on_its_way() {
    let mut world = World::new(2);
    world[A].put_file("/file", &b"the bytes that lost"[..]).unwrap();
    world[A].sync().unwrap();
    world.advance(DAY);
    world[B].put("/file", &1).unwrap();
    world[B].put("/file", &2).unwrap();
    let (objects, logs): (Vec<_>, Vec<_>) =
        world.undelivered(A, B).into_iter().partition(|(name, _)| name.contains("/objects/"));
    assert!(!objects.is_empty());
    logs.iter().for_each(|file| world[B].receive(file));

    let done = world[B].compact(true).unwrap();
    assert!((1..4).contains(&done.logs_rewritten), "{done:?}");
    let before = world[B].folder();
    world[B].compact(true).unwrap();
    assert!(world[B].folder() == before, "a second compaction has written again");
    assert_eq!(agreed(&mut world).len(), 1);
}

#[test]
fn an_edit_is_listed_if_its_entry_was_collected_by_a_machine_that_had_heard_of_no_other() {
    let mut world = World::new(1);
    let entry = world[A].add("/t", &json!({})).unwrap();
    world[A].sync().unwrap();
    assert_eq!(world.join(), B);
    world.deliver(A, B);
    world[B].put(&format!("{entry}/note"), &"unseen").unwrap();
    world.advance(DAY);
    world[A].remove(&entry).unwrap();
    world[A].compact(true).unwrap();
    assert_eq!(world[A].status().unwrap().machines.len(), 1);

    world.settle();
    let listed = world[B].newcomer().conflicts("/").unwrap();
    assert_eq!(listed.iter().map(|conflict| value(&conflict.loser)).collect::<Vec<_>>(), [json!("unseen")]);
}

#[test]
fn a_kept_loser_stays_listed_when_the_clock_of_its_winner_is_set_back() {
    // The clock goes back to before B last said what it had read, or only to before its removal.
    for set_back in [3 * DAY, DAY / 2] {
        let mut world = World::new(2);
        world[A].put("/users/ann", &"Ann").unwrap();
        world.advance(DAY);
        world[B].put("/other", &1).unwrap();
        world[B].put("/other", &2).unwrap();
        world.advance(DAY);
        world[B].put("/users/bob", &"Bob").unwrap();
        world[B].remove("/users").unwrap();
        world.settle();
        world[A].compact(true).unwrap();
        world[B].computer.clock.set(Time(world.now().0 - set_back.as_micros() as u64));
        world[B].remove("/other").unwrap();
        world.settle();
        assert_eq!(world[A].conflicts("/users/ann").unwrap().len(), 1, "set back by {set_back:?}");
    }
}

#[test]
fn a_write_that_a_removal_never_saw_is_listed_though_an_earlier_one_has_a_higher_version() {
    let mut world = World::new(2);
    world[B].computer.clock.advance(DAY);
    world[B].put("/users/ann", &1).unwrap();
    world.settle();
    // This takes a version above B's, which lies in A's future.
    world[A].put("/users/ann", &2).unwrap();
    world.settle();
    world.advance(DAY / 24);
    world[A].put("/users/bob", &"unseen").unwrap();
    world[B].remove("/users").unwrap();
    world.settle();
    for machine in [&world[A], &world[B], &world[A].newcomer()] {
        let listed = machine.conflicts("/").unwrap();
        assert_eq!(listed.iter().map(|conflict| &conflict.path).collect::<Vec<_>>(), ["/users/bob"]);
    }
}

#[test]
fn a_write_that_a_removal_never_saw_is_listed_though_an_earlier_one_has_the_same_version() {
    let mut world = World::new(2);
    world[B].computer.clock.advance(DAY);
    world[B].put("/user", &json!({"name": 1, "mail": 1})).unwrap();
    world.settle();
    let seen = world[A].put("/user/name", &2).unwrap();
    world.settle();
    world.advance(DAY / 24);
    assert_eq!(world[A].put("/user/mail", &"unseen").unwrap().version, seen.version);
    world[B].remove("/user").unwrap();
    world.settle();
    for machine in [&world[A], &world[B], &world[A].newcomer()] {
        let listed = machine.conflicts("/").unwrap();
        assert_eq!(listed.iter().map(|conflict| &conflict.path).collect::<Vec<_>>(), ["/user/mail"]);
    }
}

#[test]
fn a_conflict_stays_listed_when_the_clock_of_its_winner_is_set_back() {
    let mut world = World::new(2);
    let start = world.now();
    world[A].put("/users/ann", &"Ann").unwrap();
    world.advance(DAY);
    world[B].put("/users/bob", &"Bob").unwrap();
    world[B].put("/other", &1).unwrap();
    world[B].remove("/users").unwrap();
    world.settle();
    world[B].computer.clock.set(start);
    world[B].remove("/other").unwrap();
    world.settle();
    assert_eq!(world[A].conflicts("/users/ann").unwrap().len(), 1);
}

#[test]
fn a_write_that_a_removal_never_saw_is_listed_though_the_remover_wrote_later() {
    let mut world = World::new(2);
    world[A].put("/users/ann", &"Ann").unwrap();
    apart(&mut world, &[(B, "/users/bob", json!("Bob")), (B, "/users", Value::Null)]);
    assert_eq!(agreed(&mut world), [r#"/users/ann: a "Ann" lost to b rm"#]);
    world.collect();
    assert_eq!(agreed(&mut world), [r#"/users/ann: a "Ann" lost to b rm"#]);
}

#[test]
fn a_third_machine_that_has_read_the_loser_and_compacted_does_not_hide_it() {
    let mut world = World::new(3);
    apart(&mut world, &[(A, "/users/ann", json!("Ann")), (A, "/x", json!(1))]);
    world.deliver(A, C);
    apart(&mut world, &[(C, "/other", json!(1)), (C, "/other", json!(2))]);
    apart(
        &mut world,
        &[
            (B, "/users/bob", json!("Bob")),
            (B, "/users", Value::Null),
            (B, "/x", json!(2)),
            (B, "/x", json!(3)),
        ],
    );
    [B, C].into_iter().for_each(|machine| assert!(world[machine].compact(true).unwrap().records_dropped > 0));
    assert_eq!(agreed(&mut world), [r#"/users/ann: a "Ann" lost to b rm"#, "/x: a 1 lost to b 3"]);
}

#[test]
fn a_value_is_listed_if_another_took_the_place_of_the_object_that_its_machine_has_compacted_away() {
    let mut world = World::new(2);
    world[B].put("/z", &json!({"k": 1})).unwrap();
    world.settle();
    apart(&mut world, &[(B, "/z", json!(14)), (B, "/z", json!(15))]);
    world[B].compact(true).unwrap();
    apart(&mut world, &[(A, "/z/k", json!(2)), (A, "/z", json!(13))]);
    assert!(agreed(&mut world).contains(&"/z: b 15 lost to a 13".to_string()));
}

#[test]
fn the_same_removal_is_no_conflict_if_it_had_seen_the_write() {
    let mut world = World::new(2);
    world[A].put("/users/ann", &"Ann").unwrap();
    world.settle();
    apart(&mut world, &[(B, "/users/bob", json!("Bob")), (B, "/users", Value::Null)]);
    assert_eq!(agreed(&mut world), NONE);
    world.collect();
    assert_eq!(agreed(&mut world), NONE);
}

#[test]
fn a_loser_that_arrives_after_its_rival_was_compacted_away_is_listed() {
    let mut world = World::new(2);
    apart(&mut world, &[(A, "/x", json!(1)), (B, "/x", json!(2)), (B, "/x", json!(3))]);
    assert_eq!(world[B].compact(true).unwrap().records_dropped, 1);
    assert_eq!(agreed(&mut world), ["/x: a 1 lost to b 3"]);
    world.collect();
    assert_eq!(agreed(&mut world), ["/x: a 1 lost to b 3"]);
}

#[test]
fn an_overwrite_does_not_become_a_conflict_when_it_is_compacted_away() {
    let mut world = World::new(3);
    apart(&mut world, &[(A, "/x", json!(1))]);
    world.deliver(A, B);
    apart(&mut world, &[(B, "/x", json!(2))]);
    world.deliver(B, C);
    apart(&mut world, &[(C, "/x", json!(3))]);
    world.deliver(C, B);
    assert!(world[B].compact(true).unwrap().records_dropped > 0);
    assert_eq!(agreed(&mut world), NONE);
}

#[test]
fn a_machine_that_has_not_received_the_loser_cannot_settle_it() {
    for unaware in [(C, "/x", json!(9)), (B, "/x", json!(2)), (B, "/x", Value::Null)] {
        let mut world = World::new(3);
        apart(&mut world, &[(A, "/x", json!(1)), (B, "/x", json!(2))]);
        world.deliver(B, C);
        apart(&mut world, std::slice::from_ref(&unaware));
        assert_eq!(agreed(&mut world).len(), 1, "{unaware:?}");
    }
}

#[test]
fn an_edit_is_listed_when_it_dies_with_its_owner_or_in_an_entry_that_is_long_gone() {
    let mut world = World::new(2);
    let owner = world[B].add("/projects", &json!({})).unwrap();
    let mut batch = Batch::new();
    batch.add_owned("/tasks", &json!({"seen": 1}), &owner).unwrap();
    let task = world[B].commit(batch).unwrap().added.remove(0);
    world.settle();
    let edited = format!("{task}/edited");
    apart(&mut world, &[(A, &edited, json!(2)), (B, &owner, Value::Null)]);
    world.deliver(A, B);
    assert_eq!(listed(&world[B]), [format!("{edited}: a 2 lost to b rm")]);
    world.collect();
    assert_eq!(agreed(&mut world), [format!("{edited}: a 2 lost to b rm")]);
    world[A].resolve(&task).unwrap();

    let entry = world[B].add("/tasks", &json!({"seen": 1})).unwrap();
    world.settle();
    let edited = format!("{entry}/edited");
    apart(&mut world, &[(B, &entry, Value::Null)]);
    world[B].compact(true).unwrap();
    apart(&mut world, &[(A, &edited, json!(3))]);
    assert_eq!(agreed(&mut world), [format!("{edited}: a 3 lost to  rm")]);
}

#[test]
fn an_edit_that_a_concurrent_value_hides_is_listed() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"body": 1})).unwrap();
    world.settle();
    apart(&mut world, &[(B, "/doc", json!("flat")), (A, "/doc/body", json!(2))]);
    assert_eq!(agreed(&mut world), [r#"/doc/body: a 2 lost to b "flat""#]);
    world[B].resolve("/doc").unwrap();
    world.collect();
    assert_eq!(agreed(&mut world), NONE);
}

#[test]
fn resolving_works_on_any_machine_before_and_after_compaction() {
    for (machine, compacts_first) in [A, B, C].into_iter().flat_map(|it| [(it, false), (it, true)]) {
        for merged in [None, Some(3)] {
            let mut world = in_conflict(3);
            if compacts_first {
                world.collect();
            }
            let resolved = match merged {
                Some(value) => world[machine].resolve_with("/x", &value),
                None => world[machine].resolve("/x"),
            };
            assert_eq!(resolved.unwrap().settled, ["/x"]);
            assert_eq!(agreed(&mut world), NONE);
            world.collect();
            assert_eq!(agreed(&mut world), NONE);
            assert_eq!(world.converged(), json!({"x": merged.unwrap_or(2)}));
        }
    }
}

#[test]
fn resolving_settles_only_what_has_arrived_and_writes_nothing_where_there_is_no_conflict() {
    let mut world = World::new(3);
    apart(&mut world, &[(A, "/x", json!(1)), (C, "/x", json!(7)), (B, "/x", json!(2))]);
    world.deliver(A, B);
    world[B].resolve("/x").unwrap();
    assert_eq!(world[B].resolve_with("/x", &3).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(agreed(&mut world), ["/x: c 7 lost to b 2"]);
}

#[test]
fn the_other_ways_of_settling_work_on_a_kept_loser_and_outlast_their_own_records() {
    for settling in [(A, "/x", json!(9)), (B, "/x", json!(1)), (B, "/x", json!(2)), (B, "/x", Value::Null)] {
        let mut world = in_conflict(2);
        world.collect();
        apart(&mut world, std::slice::from_ref(&settling));
        assert_eq!(agreed(&mut world), NONE, "{settling:?}");
        apart(&mut world, &[(B, "/x", json!(4)), (B, "/x", json!(5))]);
        world.collect();
        assert_eq!(agreed(&mut world), NONE, "{settling:?}");
    }
}

#[test]
fn a_path_keeps_one_loser_for_each_machine_however_often_they_clash() {
    let mut world = World::new(3);
    let mut sizes = Vec::new();
    for round in 10..22 {
        let writes = [A, C, B].map(|machine| (machine, "/x", json!(format!("{machine} {round}"))));
        apart(&mut world, &writes);
        world.collect();
        let expected = [("a", A), ("c", C)]
            .map(|(name, it)| format!(r#"/x: {name} "{it} {round}" lost to b "1 {round}""#));
        assert_eq!(agreed(&mut world), expected);
        sizes.push(folder_bytes(&world));
    }
    assert!(sizes[11] < sizes[2] * 3 / 2, "{sizes:?}");
    assert_eq!(records(&world[A].files_in("machines")).len(), 1);
}

#[test]
fn a_settled_loser_gives_its_space_back() {
    let mut world = World::new(2);
    let mut rng = fastrand::Rng::with_seed(1);
    let large: String = std::iter::repeat_with(|| rng.alphanumeric()).take(100_000).collect();
    apart(&mut world, &[(A, "/x", json!(large)), (B, "/x", json!(2))]);
    world.collect();
    assert!(folder_bytes(&world) > 70_000);
    world[B].resolve("/x").unwrap();
    world.collect();
    assert!(folder_bytes(&world) < 5_000, "{}", folder_bytes(&world));
}

#[test]
fn the_base_is_what_both_sides_replaced_while_history_has_it() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"x": "older", "y": "before"})).unwrap();
    apart(&mut world, &[(A, "/doc/x", json!("base"))]);
    world.settle();
    apart(
        &mut world,
        &[(A, "/doc/x", json!("a1")), (A, "/doc/x", json!("a2")), (A, "/doc/y", json!("edited"))],
    );
    apart(&mut world, &[(B, "/doc/x", json!("b1")), (B, "/doc/x", json!("b2")), (B, "/doc/y", Value::Null)]);
    apart(&mut world, &[(A, "/new", json!(1)), (B, "/new", json!(2))]);
    world.settle();
    let bases = |world: &World| {
        world[B].conflicts("/").unwrap().iter().map(|it| it.base.as_ref().map(value)).collect::<Vec<_>>()
    };
    assert_eq!(bases(&world), [Some(json!("base")), Some(json!("before")), None]);
    world.collect();
    assert_eq!(bases(&world), [None, None, None]);
}

#[test]
fn nothing_is_dropped_while_the_records_that_decide_a_conflict_are_out_of_the_folder() {
    let mut world = in_conflict(2);
    world[A].receive(&(world[B].own_file(".log").0, None));
    assert_eq!(world[A].conflicts("/").unwrap_err().kind(), ErrorKind::Pending);
    assert_eq!(world[A].compact(true).unwrap_err().kind(), ErrorKind::Pending);
    world.collect();
    assert_eq!(agreed(&mut world), ["/x: a 1 lost to b 2"]);
}

#[test]
fn upkeep_raises_no_alarm_while_the_records_that_decide_a_conflict_are_out_of_the_folder() {
    let mut world = in_conflict(2);
    world[A].receive(&(world[B].own_file(".log").0, None));
    assert_eq!(world[A].conflicts("/").unwrap_err().kind(), ErrorKind::Pending);
    world.advance(DAY);
    world[A].maintain().unwrap();
    let warnings = world[A].status().unwrap().warnings;
    assert!(!warnings.iter().any(|warning| warning.contains("could not")), "{warnings:?}");
}

#[test]
fn a_write_into_a_deleted_entry_stays_listed_though_its_machine_had_cleared_the_list_by_a_later_clock() {
    let world = World::new(2);
    let start = world.now();
    world[A].put("/list/first", &1).unwrap();
    world[A].computer.clock.advance(2 * DAY);
    world[A].remove("/list").unwrap();
    world.settle();
    let entry = world[B].add("/list", &json!({"x": 0})).unwrap();
    world.settle();
    world[A].computer.clock.set(start);
    world[A].computer.clock.advance(DAY);
    world[B].remove(&entry).unwrap();
    world[A].put(&format!("{entry}/x"), &"unseen").unwrap();
    world.settle();
    world.collect();
    for machine in [&world[A], &world[B], &world[A].newcomer()] {
        assert_eq!(machine.conflicts(&entry).unwrap().len(), 1);
    }
}

#[test]
fn a_loser_is_listed_though_upkeep_ran_before_the_winners_word_on_what_it_had_read_arrived() {
    let mut world = World::new(3);
    apart(&mut world, &[(A, "/users/ann", json!("Ann"))]);
    // B's first overwrite says that it has read nothing of A. Its removal, in the next day's log, does not repeat that.
    apart(&mut world, &[(B, "/x", json!(1)), (B, "/x", json!(2))]);
    world.advance(DAY);
    apart(&mut world, &[(B, "/users/bob", json!("Bob")), (B, "/users", Value::Null)]);
    world.deliver(A, C);
    let second_day = world.undelivered(B, C).into_iter().filter(|(name, _)| name.contains("/09/16/"));
    second_day.for_each(|file| world[C].receive(&file));
    world[C].catch_up().unwrap();
    assert_eq!(world[C].tree(), json!({}));
    assert!(world[C].is_complete(), "nothing has announced B's first day");

    world[C].compact(false).unwrap();
    assert_eq!(agreed(&mut world), [r#"/users/ann: a "Ann" lost to b rm"#]);
}

#[test]
fn a_write_counts_as_read_while_a_later_batch_of_the_same_instant_waits_for_its_large_value() {
    let mut world = World::new(2);
    world[B].computer.clock.advance(DAY);
    apart(&mut world, &[(B, "/text", json!("old"))]);
    world.settle();
    // A's clock stands still. Its second write gets a version above B's, but the record in which that batch says what A
    // has read gets the version of the first write.
    moment(&mut world);
    world[A].put("/users/ann", &"Ann").unwrap();
    world[A].put("/text", &"long ".repeat(100_000)).unwrap();
    world[A].flush().unwrap();
    let logs = world.undelivered(A, B).into_iter().filter(|(name, _)| !name.contains("/objects/"));
    logs.for_each(|file| world[B].receive(&file));
    world[B].catch_up().unwrap();
    assert_eq!(world[B].tree(), json!({"text": "old", "users": {"ann": "Ann"}}));

    apart(&mut world, &[(B, "/users/bob", json!("Bob")), (B, "/users", Value::Null)]);
    assert_eq!(agreed(&mut world), NONE);
}
