//! What an heir copies, and when it refuses to.

use leaflog::ErrorKind;
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::logs::records;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, B, Machine, World, tree};
use serde_json::json;

use super::{
    content_left, forget, give, give_all, give_without, options, sound, take_over, world_and_doomed,
};
use crate::{add_owned, holds, kind, large, read};

fn advance(world: &mut World, dead: &Machine, time: std::time::Duration) {
    world.advance(time);
    dead.computer.clock.advance(time);
}

#[test]
fn all_that_a_machine_wrote_goes_on_under_its_heir_with_the_same_names() {
    let (mut world, dead) = world_and_doomed(2);
    let project = dead.add("/projects", &json!({"title": "Garden"})).unwrap();
    let task = add_owned(&dead, "/tasks", json!({"title": "Seeds"}), &project);
    dead.link("/pinned", &task).unwrap();
    dead.put("/large", &large("text")).unwrap();
    dead.put_file("/packed", large("file").as_bytes()).unwrap();
    dead.seal().unwrap();
    dead.put_file("/loose", &b"still in the open day"[..]).unwrap();
    give_all(&dead, &world);
    let before = world[B].tree();

    take_over(&world[A], &dead);
    assert!(forget(&mut world, A, &dead).bytes_freed > 1000);
    assert_eq!(sound(&world), before);
    for machine in world.machines.iter().chain([&world[B].newcomer()]) {
        assert_eq!(content_left(machine, &dead), [""; 0]);
        assert_eq!(read(machine, "/packed").unwrap(), large("file").as_bytes());
        assert_eq!(read(machine, "/loose").unwrap(), b"still in the open day");
    }
    world[B].remove(&project).unwrap();
    assert_eq!(sound(&world).get("pinned"), None);
}

#[test]
fn history_within_the_window_goes_on_under_its_first_writers_name_and_older_history_is_refused() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/note", "ancient").unwrap();
    let long_ago = world.now();
    advance(&mut world, &dead, HOUR);
    dead.remove("/note").unwrap();
    advance(&mut world, &dead, DAY * 40);
    dead.put("/recent", "first").unwrap();
    let entry = dead.add("/list", &json!({"title": "deleted lately"})).unwrap();
    let lately = world.now();
    advance(&mut world, &dead, DAY);
    dead.put("/recent", "second").unwrap();
    dead.remove(&entry).unwrap();
    give_all(&dead, &world);

    assert_eq!(take_over(&world[A], &dead).dropped_records, 1);
    forget(&mut world, A, &dead);
    for machine in world.machines.iter().chain([&world[B].newcomer()]) {
        let writers =
            Vec::from_iter(machine.history("/recent").unwrap().into_iter().map(|write| write.machine));
        assert_eq!(writers, ["c", "c"]);
        let past = tree(&machine.snapshot_at(&lately.to_string()).unwrap()).unwrap();
        assert_eq!(
            (&past["recent"], past.pointer(&entry)),
            (&json!("first"), Some(&json!({"title": "deleted lately"})))
        );
        assert_eq!(kind(machine.snapshot_at(&long_ago.to_string())), ErrorKind::Refused);
        assert!(!machine.folder().values().any(|bytes| holds(bytes, "ancient")));
    }
}

#[test]
fn a_conflict_stays_listed_even_if_history_is_discarded() {
    let (mut world, dead) = world_and_doomed(2);
    dead.put("/note", "lost").unwrap();
    world.advance(HOUR);
    world[B].put("/note", "won").unwrap();
    give_all(&dead, &world);
    world.settle();
    world[A].take_over("c", &options(|it| it.discard_history = true)).unwrap();
    forget(&mut world, A, &dead);
    let conflicts = world[B].newcomer().conflicts("/").unwrap();
    let losers = Vec::from_iter(
        conflicts.iter().map(|it| (&*it.loser.machine, it.loser.value.as_ref().unwrap().get())),
    );
    assert_eq!(losers, [("c", "\"lost\"")]);
}

#[test]
fn a_dry_run_counts_the_same_and_writes_nothing_and_a_second_take_over_has_nothing_to_do() {
    let (world, dead) = world_and_doomed(1);
    dead.put("/x", &1).unwrap();
    dead.put("/x", &2).unwrap();
    dead.put_file("/file", &[7; 500][..]).unwrap();
    give_all(&dead, &world);
    world[A].sync().unwrap();
    let folder = world[A].folder();
    let planned = world[A].take_over("b", &options(|it| it.dry_run = true)).unwrap();
    assert_eq!(world[A].folder(), folder);
    assert_eq!((planned.history_records, planned.file_bytes), (1, 500));
    assert_eq!(take_over(&world[A], &dead), planned);

    let logged = records(&world[A].folder()).len();
    assert_eq!(take_over(&world[A], &dead).earlier_heirs, ["a"]);
    assert_eq!(records(&world[A].folder()).len(), logged);
}

#[test]
fn a_reader_that_has_the_copies_needs_none_of_the_old_files_and_one_that_lacks_them_is_pending() {
    let (world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    dead.seal().unwrap();
    dead.put("/y", &2).unwrap();
    give(&dead, &world[A]);
    take_over(&world[A], &dead);

    let copies = |name: &String| name.contains("/09/15/0");
    world.undelivered(A, B).iter().filter(|(name, _)| !copies(name)).for_each(|late| world[B].receive(late));
    world[B].catch_up().unwrap();
    assert_eq!(kind(world[B].get::<u8>("/x")), ErrorKind::Pending);
    world.deliver(A, B);
    world[B].assert_shows(&json!({"x": 1, "y": 2}));
    assert_eq!(content_left(&world[B], &dead), [""; 0]);
}

#[test]
fn a_take_over_is_refused_where_it_could_lose_something() {
    let (mut world, dead) = world_and_doomed(1);
    dead.put_file("/file", &[7; 500][..]).unwrap();
    dead.put("/x", &1).unwrap();
    give(&dead, &world[A]);
    let loose = world[A].files_in(&dead.dir()).into_keys().find(|name| name.contains("/objects/")).unwrap();
    world[A].receive(&(loose, None));
    let error = world[A].take_over("b", &options(|_| ())).unwrap_err();
    assert!(error.to_string().contains("--accept-loss"), "{error}");
    assert_eq!(world[A].status().unwrap().machines.iter().map(|it| it.heirs.len()).sum::<usize>(), 0);
    assert_eq!(kind(world[A].take_over("a", &options(|_| ()))), ErrorKind::Refused);
    assert_eq!(kind(world[A].take_over("nobody", &options(|_| ()))), ErrorKind::NotFound);

    for dry_run in [true, false] {
        let done =
            world[A].take_over("b", &options(|it| (it.accept_loss, it.dry_run) = (true, dry_run))).unwrap();
        assert!(done.lost.concat().contains("/file") && done.file_bytes == 0, "{done:?}");
    }
    assert_eq!(world[A].newcomer().get("/x").unwrap(), Some(1));

    world[A].settings.files_on_demand = true;
    world[A].start().unwrap();
    assert!(world[A].take_over("b", &options(|_| ())).unwrap_err().to_string().contains("on demand"));
    let old = World::in_format(1, 2);
    assert!(old[A].take_over("b", &options(|_| ())).unwrap_err().to_string().contains("agent upgrade"));
}

#[test]
fn a_take_over_waits_for_the_files_of_other_machines_too() {
    let (world, dead) = world_and_doomed(2);
    dead.put("/x", &1).unwrap();
    give(&dead, &world[A]);
    world[B].put_file("/file", &b"on its way"[..]).unwrap();
    give_without(&world[B], &world[A], |name| name.contains("/objects/"));
    let error = world[A].take_over("c", &options(|_| ())).unwrap_err();
    assert!(error.kind() == ErrorKind::Pending && error.to_string().contains("not complete"), "{error}");
}

#[test]
fn the_former_id_of_twins_is_taken_over_like_any_other() {
    let mut world = leaflog_tests::world::tiny_world(2);
    let mut tool = leaflog_tests::tool::Tool::default();
    world[A].put("/old", "to be removed").unwrap();
    world[A].put_file("/file", large("file").as_bytes()).unwrap();
    world[A].seal().unwrap();
    tool.settle(&world);
    let former = world[A].id;
    tool.add_twin(&mut world, A);
    world[A].put("/one", &1).unwrap();
    world[2].put("/two", &2).unwrap();
    tool.settle(&world);
    let before = world.agreed();

    world[B].take_over(&former.to_string(), &options(|_| ())).unwrap();
    tool.settle(&world);
    world.allow_forgetting(former);
    world[B].forget(&former.to_string()).unwrap();
    tool.settle(&world);
    assert_eq!(world.agreed(), before);
    assert!(
        !world[A].files_in(&format!("machines/{former}")).values().any(|bytes| holds(bytes, "to be removed"))
    );
    assert_eq!(read(&world[A].newcomer(), "/file").unwrap(), large("file").as_bytes());
}

#[test]
fn a_take_over_that_is_interrupted_anywhere_changes_no_answer_and_can_be_repeated() {
    let (mut world, dead) = world_and_doomed(1);
    dead.add("/list", &json!({"title": "stays"})).unwrap();
    dead.put_file("/file", &b"content"[..]).unwrap();
    dead.seal().unwrap();
    dead.put("/x", &1).unwrap();
    give(&dead, &world[A]);
    let before = world[A].tree();
    world.allow_forgetting(dead.id);
    world[A].stop();
    let runs = sweep(
        &world[A],
        |machine| machine.take_over("b", &options(|_| ())).map(drop),
        |machine, is_acknowledged| {
            assert_eq!(machine.tree(), before);
            let again = take_over(machine, &dead);
            assert!(!is_acknowledged || again.earlier_heirs == ["a"]);
            machine.forget("b").unwrap();
            let newcomer = machine.newcomer();
            newcomer.assert_shows(&before);
            assert_eq!(read(&newcomer, "/file").unwrap(), b"content");
        },
    );
    assert!(runs > 100, "{runs}");
}
