//! Adding to a counter, and setting it.

use leaflog::ErrorKind;
use leaflog_format::parts::PartKey;
use leaflog_tests::logs::records;
use leaflog_tests::world::{A, B, C, World};
use serde_json::json;

use crate::{losers, write};

fn add(world: &mut World, machine: usize, by: i64) {
    write(world, machine, |store| store.increment("/views", by));
}

fn parts(world: &World) -> usize {
    records(&world[A].folder()).into_iter().filter_map(|record| PartKey::parse(record.path.last()?)).count()
}

#[test]
fn five_views_on_two_machines_count_five() {
    let mut world = World::new(2);
    [A, A, A, B, B].into_iter().for_each(|machine| add(&mut world, machine, 1));
    assert_eq!(world.converged(), json!({"views": 5}));
    assert_eq!(losers(&world[A]), []);
    world.collect();
    assert_eq!(parts(&world), 2, "one total for each machine");
}

#[test]
fn a_number_that_two_machines_make_a_counter_counts_once() {
    let mut world = World::new(2);
    write(&mut world, A, |a| a.put("/views", &100));
    world.settle();
    add(&mut world, A, 1);
    add(&mut world, B, -10);
    assert_eq!(world.converged(), json!({"views": 91}));
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn a_setting_keeps_the_increments_that_it_has_not_seen() {
    let mut world = World::new(3);
    add(&mut world, A, 5);
    world.deliver(A, B);
    write(&mut world, B, |b| b.put("/views", &100));
    add(&mut world, A, 1);
    // C sets it again without ever having had A's total.
    add(&mut world, C, 0);
    world.deliver(B, C);
    write(&mut world, C, |c| c.put("/views", &0));
    assert_eq!(world.converged(), json!({"views": 1}));
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn of_two_settings_made_apart_one_is_a_conflict() {
    let mut world = World::new(2);
    add(&mut world, A, 5);
    world.settle();
    write(&mut world, A, |a| a.put("/views", &10));
    let winner = write(&mut world, B, |b| b.put("/views", &20));
    assert_eq!(world.converged(), json!({"views": 20}));
    assert_eq!(losers(&world[B]), [("/views".into(), json!(10))]);
    assert_eq!(world[A].conflicts("/").unwrap()[0].winner.version, winner);
    world.collect();
    assert_eq!(losers(&world[A].newcomer()), [("/views".into(), json!(10))]);
    world[A].resolve_with("/views", &30).unwrap();
    assert_eq!(world.converged(), json!({"views": 30}));
    assert_eq!(losers(&world[B]), []);
}

#[test]
fn a_machine_that_has_not_read_its_own_total_loses_none_of_it() {
    let mut world = World::new(1);
    add(&mut world, A, 5);
    world[A].seal().unwrap();
    world[A].lose_cache();
    (0..3).for_each(|_| add(&mut world, A, 1));
    assert_eq!(world.converged(), json!({"views": 8}));
    world.collect();
    assert_eq!(parts(&world), 2);
}

#[test]
fn only_a_whole_number_is_added_to_and_counts_are_exact() {
    let mut world = World::new(1);
    for value in [json!(1.5), json!("1"), json!({}), json!(null)] {
        write(&mut world, A, |a| a.put("/views", &value));
        assert_eq!(world[A].increment("/views", 1).unwrap_err().kind(), ErrorKind::Refused, "{value}");
    }
    write(&mut world, A, |a| a.remove("/views"));
    (0..3).for_each(|_| add(&mut world, A, i64::MAX));
    assert_eq!(world[A].get("/views").unwrap(), Some(3 * i128::from(i64::MAX)));
    write(&mut world, A, |a| a.put("/views", &i128::MAX));
    assert_eq!(world[A].increment("/views", 1).unwrap_err().kind(), ErrorKind::TooLarge);
}
