//! Writes that lost to a concurrent one.

use leaflog::{Conflict, Revision};
use leaflog_tests::world::{A, B, Machine, World, difference};
use serde_json::{Value, json};

use crate::moment;

pub fn listed(machine: &Machine) -> Vec<String> {
    let side =
        |it: &Revision| format!("{} {}", it.machine, it.value.as_ref().map_or("rm", |value| value.get()));
    let line = |it: &Conflict| format!("{}: {} lost to {}", it.path, side(&it.loser), side(&it.winner));
    machine.conflicts("/").unwrap().iter().map(line).collect()
}

/// Delivers everything, and returns the conflicts that every machine and a new one agree on.
#[track_caller]
pub fn agreed(world: &mut World) -> Vec<String> {
    world.settle();
    let newcomer = world.stranger("newcomer");
    difference(&Default::default(), &world[A].files_in("machines"))
        .iter()
        .for_each(|file| newcomer.receive(file));
    newcomer.catch_up().unwrap();
    world.machines.iter().for_each(|machine| assert_eq!(listed(machine), listed(&newcomer)));
    listed(&newcomer)
}

/// Writes in turn, with nothing delivered. `null` removes.
pub fn apart(world: &mut World, writes: &[(usize, &str, Value)]) {
    for (machine, path, value) in writes {
        moment(world);
        if value.is_null() { world[*machine].remove(path) } else { world[*machine].put(path, value) }
            .unwrap();
    }
}

#[test]
fn an_overwrite_is_no_conflict_even_if_it_arrives_first() {
    let mut world = World::new(3);
    apart(&mut world, &[(A, "/x", json!(1)), (A, "/x", json!(2))]);
    world.deliver(A, B);
    apart(&mut world, &[(B, "/x", json!(3))]);
    world.deliver(B, 2);
    assert_eq!(agreed(&mut world), [""; 0]);
}

#[test]
fn equal_writes_are_no_conflict() {
    let mut world = World::new(2);
    apart(&mut world, &[(A, "/doc", json!({"a": 1, "b": 1})), (B, "/doc", json!({"a": 1, "b": 2}))]);
    assert_eq!(agreed(&mut world), ["/doc/b: a 1 lost to b 2"]);
    assert!(
        world[A].conflicts("/doc/a").unwrap().is_empty() && world[A].conflicts("/do").unwrap().is_empty()
    );
}

#[test]
fn only_the_last_of_a_run_of_writes_loses_however_long_the_winners_run_is() {
    let mut world = World::new(2);
    apart(&mut world, &[(A, "/x", json!(1)), (A, "/x", json!(2)), (B, "/x", json!(3)), (B, "/x", json!(4))]);
    assert_eq!(agreed(&mut world), ["/x: a 2 lost to b 4"]);
}

#[test]
fn a_conflict_is_settled_by_a_write_that_shows_that_it_was_seen() {
    for settling in [(A, "/x", json!(9)), (B, "/x", json!(1)), (B, "/x", json!(2)), (B, "/x", Value::Null)] {
        let mut world = World::new(2);
        apart(&mut world, &[(A, "/x", json!(1)), (B, "/x", json!(2))]);
        assert_eq!(agreed(&mut world), ["/x: a 1 lost to b 2"]);
        apart(&mut world, &[settling]);
        assert_eq!(agreed(&mut world), [""; 0]);
    }
}

#[test]
fn an_edit_loses_to_a_removal_that_had_not_seen_it() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"seen": 1, "edited": 1})).unwrap();
    let entry = world[A].add("/t", &json!({"seen": 1})).unwrap();
    world.settle();
    let late = format!("{entry}/late");
    let writes = [
        (A, "/doc/edited", json!(2)),
        (B, "/doc", Value::Null),
        (B, &*entry, Value::Null),
        (A, &*late, json!(3)),
    ];
    apart(&mut world, &writes);
    assert_eq!(
        agreed(&mut world),
        ["/doc/edited: a 2 lost to b rm".into(), format!("{late}: a 3 lost to b rm")]
    );
}

#[test]
fn an_object_that_a_concurrent_value_hides_is_a_conflict() {
    let mut world = World::new(2);
    apart(&mut world, &[(A, "/x", json!({"a": 1})), (B, "/x", json!(2))]);
    assert_eq!(agreed(&mut world), ["/x: a {} lost to b 2"]);
}
