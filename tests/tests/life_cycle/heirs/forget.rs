//! What forgetting deletes, and when it refuses to.

use leaflog::{ErrorKind, Level, Severity};
use leaflog_tests::host::DAY;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, B, FOLDER, Machine};
use serde_json::json;

use super::{content_left, forget, give, give_all, put_files, sound, take_over, world_and_doomed};
use crate::{holds, kind, large, read};

#[test]
fn forgetting_is_refused_until_all_is_taken_over_and_every_peer_has_the_copies_however_long_that_takes() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    give_all(&dead, &world);
    assert!(world[A].forget("c").unwrap_err().to_string().contains("take-over"));
    take_over(&world[A], &dead);
    world.advance(DAY * 400);
    let error = world[A].forget("c").unwrap_err();
    assert!(error.kind() == ErrorKind::Pending && error.to_string().contains("by b"), "{error}");
    world.settle();
    assert!(world[B].forget("c").unwrap_err().to_string().contains("taken over by a"));

    dead.put("/y", &2).unwrap();
    give_all(&dead, &world);
    assert!(world[A].forget("c").unwrap_err().to_string().contains("again"));
    assert_eq!(take_over(&world[A], &dead).live_records, 1);
    forget(&mut world, A, &dead);
    assert_eq!(sound(&world), json!({"x": 1, "y": 2}));
    assert_eq!(content_left(&world[B], &dead), [""; 0]);
}

#[test]
fn nothing_is_forgotten_if_the_copies_have_rotted() {
    let (mut world, dead) = world_and_doomed(1);
    dead.put_file("/file", large("file").as_bytes()).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    world.allow_forgetting(dead.id);
    let (pack, _) = world[A].own_file(".pack");
    world[A].disk().rot(format!("{FOLDER}/{pack}"), |bytes| bytes[100] ^= 1);
    assert_eq!(kind(world[A].forget("b")), ErrorKind::Damaged);
    assert_eq!(read(&world[A], "/file").unwrap(), large("file").as_bytes());
}

#[test]
fn files_that_come_back_are_deleted_again_even_after_the_heir_has_gone_but_litter_stays() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put_file("/file", large("file").as_bytes()).unwrap();
    dead.seal().unwrap();
    dead.put("/x", &1).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    let heir = world.machines.remove(A);
    let mut files = dead.files_in(&dead.dir());
    let litter = format!("{}/objects/packs/My notes.txt", dead.dir());
    files.insert(litter.clone(), b"mine".to_vec().into());
    put_files(&world[A], &dead.dir(), &files);
    world[A].sync().unwrap();
    assert_eq!(content_left(&world[A], &dead), [litter]);
    assert_eq!(world[A].tree(), heir.tree());
}

#[test]
fn a_peer_checks_the_bytes_of_an_inherited_file_where_they_now_are() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put_file("/file", &b"content"[..]).unwrap();
    give_all(&dead, &world);
    take_over(&world[A], &dead);
    forget(&mut world, A, &dead);
    let copy = world[B].files_in(&world[A].dir()).into_keys().find(|name| name.contains("/loose/")).unwrap();
    world[B].receive(&(copy.clone(), None));
    let problems = world[B].verify(Level::Presence, false).unwrap().problems;
    assert_eq!(Vec::from_iter(problems.into_iter().map(|problem| problem.file)), [copy]);
}

#[test]
fn a_purge_reaches_a_dead_machines_files_once_it_is_taken_over_and_forgotten() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/login", &json!({"user": "ann", "password": "hunter2-horse"})).unwrap();
    dead.put_file("/login/key", &b"hunter2-horse"[..]).unwrap();
    dead.seal().unwrap();
    dead.put("/login/hint", "hunter2-horse").unwrap();
    give_all(&dead, &world);
    world[A].retire("c").unwrap();
    world[A].purge("/login").unwrap();
    world.settle();
    assert_eq!(world[B].status().unwrap().purges[0].out_of_reach, ["c"]);

    take_over(&world[A], &dead);
    assert!(!world[A].files_in(&world[A].dir()).values().any(|bytes| holds(bytes, "hunter2-horse")));
    forget(&mut world, A, &dead);
    for machine in &world.machines {
        assert_eq!(machine.status().unwrap().purges, []);
        assert!(!machine.disk().files("/").values().any(|bytes| holds(bytes, "hunter2-horse")));
    }
}

#[test]
fn the_doctor_and_space_lead_from_a_silent_machine_with_garbage_to_a_forgotten_one() {
    let advice = |machine: &Machine| {
        let findings = machine.doctor().unwrap().findings;
        assert!(findings.iter().all(|finding| finding.severity == Severity::Note), "{findings:?}");
        let usage = machine.usage("/", 1).unwrap();
        assert!(usage.complete);
        let remedies = usage.machines.into_iter().filter(|it| it.name == "b").flat_map(|it| it.remedies);
        let of_doctor = String::from_iter(findings.into_iter().map(|finding| finding.advice));
        [of_doctor, remedies.map(|it| it.command).collect()]
            .map(|text| ["take-over", "forget"].map(|it| text.contains(it)))
    };
    let (mut world, dead) = world_and_doomed(1);
    dead.put_file("/file", large("file").as_bytes()).unwrap();
    dead.put("/x", &1).unwrap();
    give_all(&dead, &world);
    world.advance(DAY * 100);
    world[A].put("/y", &1).unwrap();
    world[A].sync().unwrap();
    assert_eq!(advice(&world[A]), [[false, false]; 2]);
    world[A].remove("/file").unwrap();
    assert_eq!(advice(&world[A]), [[true, true], [true, false]]);
    take_over(&world[A], &dead);
    assert_eq!(advice(&world[A]), [[false, true]; 2]);
    forget(&mut world, A, &dead);
    assert_eq!(advice(&world[A]), [[false, false]; 2]);
}

#[test]
fn forgetting_that_is_interrupted_anywhere_is_finished_by_the_next_sync_or_has_deleted_nothing() {
    let (mut world, dead) = world_and_doomed(1);
    dead.put_file("/file", &b"content"[..]).unwrap();
    dead.seal().unwrap();
    dead.put("/x", &1).unwrap();
    give(&dead, &world[A]);
    take_over(&world[A], &dead);
    let (tree, files) = (world[A].tree(), content_left(&world[A], &dead));
    world.allow_forgetting(dead.id);
    world[A].stop();
    let runs = sweep(
        &world[A],
        |machine| machine.forget("b").map(drop),
        |machine, is_acknowledged| {
            let is_forgotten = machine.status().unwrap().machines.iter().any(|it| it.forgotten);
            assert!(is_forgotten || !is_acknowledged);
            assert_eq!(content_left(machine, &dead), if is_forgotten { Vec::new() } else { files.clone() });
            let newcomer = machine.newcomer();
            newcomer.assert_shows(&tree);
            assert_eq!(read(&newcomer, "/file").unwrap(), b"content");
        },
    );
    assert!(runs > 100, "{runs}");
}
