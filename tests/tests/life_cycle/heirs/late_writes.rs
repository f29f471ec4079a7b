//! A machine that has written more than its heir knew of, or was not dead at all.

use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C, tiny_world};
use serde_json::json;

use super::{content_left, forget, give, give_all, options, put_files, take_over, world_and_doomed};
use crate::{holds, large, read};

#[test]
fn a_machine_that_was_not_dead_takes_a_new_id_and_keeps_its_later_writes() {
    let mut world = tiny_world(3);
    let mut tool = Tool::default();
    let entry = world[C].add("/list", &json!({"title": "early"})).unwrap();
    world[C].put_file("/early", large("early").as_bytes()).unwrap();
    tool.settle(&world);
    let mut living = world.machines.pop().unwrap();
    living.put(&format!("{entry}/title"), "late").unwrap();
    living.put("/large", &large("late")).unwrap();
    living.put_file("/late", &b"stored while away"[..]).unwrap();
    take_over(&world[A], &living);
    forget(&mut world, A, &living);

    let old_id = living.id;
    living.forgotten.insert(old_id);
    world.machines.push(living);
    tool.settle(&world);
    assert_ne!(world[C].current_id(), old_id);
    assert!(world[C].status().unwrap().warnings.concat().contains("a has taken it over"));
    let tree = world.agreed();
    assert_eq!(
        (tree.pointer(&entry), &tree["large"]),
        (Some(&json!({"title": "late"})), &json!(large("late")))
    );
    let newcomer = world[B].newcomer();
    assert_eq!(read(&newcomer, "/late").unwrap(), b"stored while away");
    assert_eq!(read(&newcomer, "/early").unwrap(), large("early").as_bytes());
}

#[test]
fn two_machines_that_forget_each_other_while_apart_lose_nothing() {
    let mut world = tiny_world(2);
    let mut tool = Tool::default();
    world[A].put_file("/of-a", large("a").as_bytes()).unwrap();
    world[B].put_file("/of-b", large("b").as_bytes()).unwrap();
    tool.settle(&world);
    let before = world.agreed();
    for (heir, other) in [(A, B), (B, A)] {
        world.allow_forgetting(world[other].id);
        take_over(&world[heir], &world[other]);
        world[heir].forget(&world[other].id.to_string()).unwrap();
    }
    tool.settle(&world);
    assert_eq!(world.agreed(), before);
    let newcomer = world[A].newcomer();
    assert_eq!(
        [read(&newcomer, "/of-a").unwrap(), read(&newcomer, "/of-b").unwrap()],
        ["a", "b"].map(|it| large(it).into_bytes())
    );
}

#[test]
fn a_log_that_has_grown_since_it_was_forgotten_is_read_and_stays_until_it_is_taken_over_too() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    dead.put("/y", &2).unwrap();
    give(&dead, &world[A]);
    assert_eq!(world.converged(), json!({"x": 1, "y": 2}));
    assert_eq!(content_left(&world[A], &dead).len(), 2);
    assert!(world[A].status().unwrap().warnings.concat().contains("--accept-loss"));

    assert!(world[A].take_over("c", &options(|_| ())).is_err());
    world[A].take_over("c", &options(|it| it.accept_loss = true)).unwrap();
    forget(&mut world, A, &dead);
    assert_eq!(content_left(&world[A], &dead), [""; 0]);
    assert_eq!(super::sound(&world), json!({"x": 1, "y": 2}));
}

#[test]
fn a_peer_logs_again_what_only_it_has_of_a_log_that_the_heir_gave_up() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    dead.put_file("/file", &b"content"[..]).unwrap();
    give(&dead, &world[B]);
    world[B].sync().unwrap();
    world.deliver(B, A);
    world[A].take_over("c", &options(|it| it.accept_loss = true)).unwrap();
    forget(&mut world, A, &dead);
    assert_eq!(world.converged()["x"], 1);
    assert_eq!(read(&world[A], "/file").unwrap(), b"content");
}

#[test]
fn a_purge_is_not_finished_while_objects_are_left_that_came_after_the_forgetting() {
    let (mut world, dead) = world_and_doomed(1);
    dead.put_file("/key", &b"hunter2-horse"[..]).unwrap();
    dead.flush().unwrap();
    let mut without_objects = dead.files_in(&dead.dir());
    without_objects.retain(|name, _| !name.contains("/objects/"));
    put_files(&world[A], &dead.dir(), &without_objects);
    world[A].purge("/key").unwrap();
    world[A].take_over("b", &options(|it| it.accept_loss = true)).unwrap();
    forget(&mut world, A, &dead);
    assert_eq!(world[A].status().unwrap().purges, []);

    give(&dead, &world[A]);
    world.settle();
    let status = world[A].status().unwrap();
    assert_eq!(status.purges[0].out_of_reach, ["b"]);
    assert!(status.warnings.concat().contains("have arrived since it was forgotten"));
    forget(&mut world, A, &dead);
    assert_eq!(world[A].status().unwrap().purges, []);
    assert!(!world[A].disk().files("/").values().any(|bytes| holds(bytes, "hunter2-horse")));
}

#[test]
fn a_purge_reaches_the_old_journals_of_a_machine_that_was_not_dead() {
    let mut world = tiny_world(2);
    let mut tool = Tool::default();
    world[B].put("/password", "hunter2-horse").unwrap();
    world[B].put("/large", &large("hunter2-horse")).unwrap();
    tool.settle(&world);
    world[A].purge("/password").unwrap();
    world[A].purge("/large").unwrap();
    take_over(&world[A], &world[B]);
    world.allow_forgetting(world[B].id);
    world[A].forget("b").unwrap();
    tool.settle(&world);
    for machine in &world.machines {
        assert_eq!(machine.status().unwrap().purges, []);
        let files = machine.disk().files("/").into_iter().filter(|(_, bytes)| holds(bytes, "hunter2-horse"));
        assert_eq!(Vec::from_iter(files.map(|(name, _)| name)), [""; 0]);
    }
}
