//! What a reader concludes from a succession, when only some of the files have reached it.

use leaflog::ErrorKind;
use leaflog_tests::world::{A, B};
use serde_json::json;

use super::{forget, give, give_all, give_without, options, put_files, take_over, world_and_doomed};
use crate::kind;

fn is_log(name: &str) -> bool {
    leaflog_tests::logs::log_of(name).is_some()
}

#[test]
fn a_reader_that_has_the_succession_but_not_the_copies_reads_the_old_files() {
    let (world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    dead.seal().unwrap();
    give(&dead, &world[A]);
    take_over(&world[A], &dead);
    give_without(&world[A], &world[B], |name| name.contains("/09/15/0"));
    assert!(world[B].status().unwrap().machines.iter().any(|machine| machine.heirs == ["a"]));
    give(&dead, &world[B]);
    assert_eq!(world[B].get("/x").unwrap(), Some(1));
}

#[test]
fn the_copies_of_an_heirs_heir_stand_for_the_first_machines_files_too() {
    let (mut world, first) = world_and_doomed(2);
    first.put("/x", &1).unwrap();
    first.seal().unwrap();
    give_all(&first, &world);
    take_over(&world[B], &first);
    world.settle();
    let second = world.machines.pop().unwrap();
    take_over(&world[A], &second);
    forget(&mut world, A, &second);

    for dir in [first.dir(), second.dir()] {
        let mut only_json = world[A].files_in(&dir);
        only_json.retain(|name, _| name.ends_with(".json"));
        put_files(&world[A], &dir, &only_json);
    }
    world[A].newcomer().assert_shows(&json!({"x": 1}));
}

#[test]
fn a_log_that_the_heir_gave_up_is_read_if_it_comes_after_all() {
    let (world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    give_without(&dead, &world[A], is_log);
    world[A].take_over("c", &options(|it| it.accept_loss = true)).unwrap();
    assert_eq!(world.converged(), json!({}));
    give(&dead, &world[B]);
    assert_eq!(world[B].get("/x").unwrap(), Some(1));
}

#[test]
fn what_is_announced_beyond_a_succession_is_awaited_until_the_machine_is_forgotten() {
    let (world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    world.settle();
    dead.put("/y", &2).unwrap();
    give_without(&dead, &world[B], is_log);
    assert_eq!(kind(world[B].get::<u8>("/y")), ErrorKind::Pending);
    give(&dead, &world[B]);
    world[B].assert_shows(&json!({"x": 1, "y": 2}));
}
