//! Two computers that believe they are one machine.

use leaflog::{Batch, Severity};
use leaflog_tests::host::{DAY, HOUR};
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, C, Machine, STATE, World};
use serde_json::json;

use crate::{assert_has_all_kinds, findings, warnings, world, write_all_kinds};

/// A and B, with some history, and a tool that has seen it all.
fn settled(keeps_conflicts: bool) -> (World, Tool) {
    let (world, mut tool) = (world(2), Tool::default());
    tool.keeps_conflicts = keeps_conflicts;
    write_all_kinds(&world[A], "sealed");
    world[A].seal().unwrap();
    write_all_kinds(&world[A], "open");
    tool.settle(&world);
    (world, tool)
}

fn id(machine: &Machine) -> String {
    machine.status().unwrap().machine.id
}

/// Checks all machines and a new one, before and after everything has been collected.
#[track_caller]
fn assert_everywhere(world: &World, tool: &mut Tool, tags: &[&str]) {
    for _ in 0..3 {
        tool.settle(world);
        world.agreed();
        for machine in world.machines.iter().chain([&world[B].newcomer()]) {
            tags.iter().for_each(|tag| assert_has_all_kinds(machine, tag));
        }
        world.machines.iter().for_each(|machine| _ = machine.compact(true).unwrap());
    }
}

/// What a twin does before it can hear of the other.
#[derive(Clone, Copy, Debug)]
enum Then {
    Nothing,
    Seals,
    Compacts,
}

fn both_twins_write(keeps_conflicts: bool) {
    let thens = [Then::Nothing, Then::Seals, Then::Compacts];
    for pair in thens.into_iter().flat_map(|first| thens.map(|second| [first, second])) {
        println!("{pair:?}");
        let (mut world, mut tool) = settled(keeps_conflicts);
        tool.add_twin(&mut world, A);
        let old = id(&world[A]);
        for ((twin, tag), then) in [(A, "first"), (C, "second")].into_iter().zip(pair) {
            world.advance(HOUR);
            world[twin].put("/last", &0).unwrap();
            world[twin].put("/last", tag).unwrap();
            write_all_kinds(&world[twin], tag);
            match then {
                Then::Nothing => world[twin].flush().unwrap(),
                Then::Seals => drop(world[twin].seal().unwrap()),
                Then::Compacts => assert!(world[twin].compact(true).unwrap().logs_rewritten > 0),
            }
        }
        assert_everywhere(&world, &mut tool, &["sealed", "open", "first", "second"]);
        assert_eq!(world[B].tree()["last"], "second");
        assert!(id(&world[A]) != id(&world[C]) && ![id(&world[A]), id(&world[C])].contains(&old));
        for twin in [A, C] {
            assert!(warnings(&world[twin]).contains("was a twin"), "{}", warnings(&world[twin]));
            assert_eq!(findings(&world[twin], Severity::Damage), "");
        }
    }
}

#[test]
fn both_twins_keep_their_writes_when_the_tool_overwrites() {
    both_twins_write(false);
}

#[test]
fn both_twins_keep_their_writes_when_the_tool_keeps_conflict_copies() {
    both_twins_write(true);
}

#[test]
fn a_home_on_another_computer_takes_a_new_id_before_it_writes() {
    let (mut world, mut tool) = settled(false);
    let mut copy = world[A].fork(7);
    copy.computer.name = "copy".into();
    copy.start().unwrap();
    world.machines.push(copy);
    tool.held.insert(C, tool.held[&A].clone());
    let (old, before) = (id(&world[A]), world[A].files_in(&world[A].dir()));
    write_all_kinds(&world[C], "second");
    assert_eq!(world[C].files_in(&world[A].dir()), before);
    write_all_kinds(&world[A], "first");

    assert_everywhere(&world, &mut tool, &["sealed", "open", "first", "second"]);
    assert_eq!((id(&world[A]), warnings(&world[A])), (old, String::new()));
    assert!(warnings(&world[C]).contains("another computer"), "{}", warnings(&world[C]));
}

#[test]
fn a_copied_state_publishes_the_writes_that_never_reached_the_folder() {
    let (mut world, mut tool) = settled(false);
    let (folder, old) = (world[A].folder(), id(&world[A]));
    world[A].put("/only-in-the-journal", &true).unwrap();
    world[A].stop();
    let state = world[A].disk().files(STATE);
    world[A].disk().remove("/home");
    state.into_iter().for_each(|(name, bytes)| world[A].disk().put(format!("{STATE}/{name}"), bytes));
    let rollback = leaflog_tests::world::difference(&world[A].folder(), &folder);
    rollback.iter().for_each(|file| world[A].receive(file));
    world[A].start().unwrap();

    assert_everywhere(&world, &mut tool, &["sealed", "open"]);
    assert_eq!(world[B].tree()["only-in-the-journal"], true);
    assert_ne!(id(&world[A]), old);
}

#[test]
fn a_lost_state_leads_to_a_new_id_and_loses_nothing_that_was_published() {
    let (mut world, mut tool) = settled(false);
    let old = id(&world[A]);
    world[A].stop();
    world[A].assert_wrote_only_its_own();
    world[A].disk().remove(STATE);
    world[A].setup().init(Some("again"), true).unwrap();
    world[A].start().unwrap();
    write_all_kinds(&world[A], "later");
    assert_everywhere(&world, &mut tool, &["sealed", "open", "later"]);
    assert_ne!(id(&world[A]), old);
}

#[test]
fn a_restored_backup_that_syncs_first_keeps_all_that_was_written_since() {
    let (mut world, mut tool) = settled(false);
    let (backup, held) = (world[A].fork(7), tool.held[&A].clone());
    write_all_kinds(&world[A], "since");
    world.advance(DAY);
    world[A].maintain().unwrap();
    tool.settle(&world);

    world[A] = backup;
    world[A].computer.clock.set(world.now());
    tool.held.insert(A, held);
    tool.update(A, &world[A], "");
    world[A].start().unwrap();
    write_all_kinds(&world[A], "later");
    assert_everywhere(&world, &mut tool, &["sealed", "open", "since", "later"]);
}

#[test]
fn an_entry_is_not_gone_because_a_restored_backup_sealed_its_day_without_it() {
    for keeps_conflicts in [false, true] {
        let (mut world, mut tool) = settled(keeps_conflicts);
        let (backup, held) = (world[A].fork(7), tool.held[&A].clone());
        let entry = world[A].add("/tasks", &json!({"n": 1})).unwrap();
        world[A].seal().unwrap();
        tool.settle(&world);
        let mut batch = Batch::new();
        batch.add_owned("/notes", &json!({"n": 2}), &entry).unwrap();
        world[B].commit(batch).unwrap();
        tool.settle(&world);
        let expected = world[B].tree();

        world.advance(HOUR);
        world[A] = backup;
        world[A].computer.clock.set(world.now());
        tool.held.insert(A, held);
        world[A].start().unwrap();
        world[A].put("/x", &1).unwrap();
        world[A].put("/x", &2).unwrap();
        assert!(world[A].compact(true).unwrap().logs_rewritten > 0);
        tool.scan(A, &world[A]);
        tool.update(B, &world[B], "");
        world[B].catch_up().unwrap();
        assert!(warnings(&world[B]).contains("two histories"), "{}", warnings(&world[B]));
        world[B].compact(true).unwrap();
        tool.settle(&world);
        world[B].compact(true).unwrap();
        assert_eq!(
            (&world[B].tree()["tasks"], &world[B].tree()["notes"]),
            (&expected["tasks"], &expected["notes"])
        );
        assert!(findings(&world[B], Severity::Damage).contains("/tasks/"));

        let repair = world[B].repair().unwrap();
        assert_eq!((repair.lost.len(), &repair.renamed[0].from), (0, &entry));
        assert_everywhere(&world, &mut tool, &["sealed", "open"]);
        let values =
            |key: &str| world[A].tree()[key].as_object().unwrap().values().cloned().collect::<Vec<_>>();
        assert_eq!((values("tasks"), values("notes")), (vec![json!({"n": 1})], vec![json!({"n": 2})]));
    }
}

#[test]
fn an_entry_that_a_twin_deleted_stays_deleted() {
    for twin in [A, C] {
        let (mut world, mut tool) = settled(false);
        let entries = ["/old", "/new"].map(|under| {
            world[A].seal().unwrap();
            world[A].add(under, &json!({"n": 1})).unwrap()
        });
        tool.settle(&world);
        tool.add_twin(&mut world, A);
        entries.iter().for_each(|entry| _ = world[twin].remove(entry).unwrap());
        write_all_kinds(&world[A], "first");
        write_all_kinds(&world[C], "second");
        assert_everywhere(&world, &mut tool, &["first", "second"]);
        world.machines.iter().for_each(|machine| assert!(machine.repair().unwrap().renamed.is_empty()));
        tool.settle(&world);
        let tree = world.agreed();
        for under in ["old", "new"] {
            assert!(tree[under].as_object().is_none_or(|left| left.is_empty()), "{}", tree[under]);
        }
    }
}

#[test]
fn all_agree_on_entries_that_only_an_overwritten_index_calls_gone() {
    let (mut world, mut tool) = settled(false);
    let deleted = world[A].add("/deleted", &json!({"n": 1})).unwrap();
    world[A].seal().unwrap();
    tool.settle(&world);
    tool.add_twin(&mut world, A);
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world[A].remove(&deleted).unwrap();
    world[A].compact(true).unwrap();
    tool.scan(A, &world[A]);
    tool.update(B, &world[B], "");
    world[B].sync().unwrap();

    world.advance(HOUR);
    let kept = world[C].add("/kept", &json!({"n": 2})).unwrap();
    world[C].seal().unwrap();
    assert_everywhere(&world, &mut tool, &["sealed", "open"]);
    let tree = world.agreed();
    assert_eq!(tree["deleted"], json!({}));
    assert_eq!(Vec::from_iter(tree["kept"].as_object().unwrap().values()), [&json!({"n": 2})]);
    assert_eq!(tree.pointer(&kept), None, "it has a new name");
}

#[test]
fn a_repair_renames_the_entries_of_a_twin_that_is_lost_before_the_other_compacts() {
    let (mut world, mut tool) = settled(false);
    tool.add_twin(&mut world, A);
    let owner = world[C].add("/kept", &json!({"n": 1})).unwrap();
    let mut batch = Batch::new();
    batch.add_owned("/owned", &json!({"n": 2}), &owner).unwrap();
    world[C].commit(batch).unwrap();
    world[C].link("/link", &owner).unwrap();
    world.advance(HOUR);
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world[A].compact(true).unwrap();
    world[A].put("/x", &3).unwrap();
    world[A].flush().unwrap();
    tool.scan(A, &world[A]);
    // The twin learns of the other from its head alone, and is lost before any index comes.
    tool.update(C, &world[C], &format!("{}/head.json", world[A].dir()));
    world[C].sync().unwrap();
    let lost = world.machines.pop().unwrap();
    lost.files_in(&lost.dir()).into_iter().for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));
    tool.settle(&world);
    assert_eq!(world.agreed()["kept"], json!({}));
    assert!(findings(&world[B], Severity::Pending).contains(&owner));

    assert!(world[B].repair().unwrap().renamed.is_empty(), "the twin may yet do it");
    world[B].retire(&id(&lost)).unwrap();
    let renamed = world[B].repair().unwrap().renamed;
    assert_eq!((renamed.len(), &renamed[0].from), (2, &owner));
    assert_everywhere(&world, &mut tool, &["sealed", "open"]);
    assert!(world[B].repair().unwrap().renamed.is_empty());
    let tree = world.agreed();
    assert_eq!(tree.pointer(&renamed[0].to), Some(&json!({"n": 1})));
    assert_eq!(tree.pointer(&renamed[1].to), Some(&json!({"n": 2})));
    assert_eq!(tree["link"], json!({"$link": renamed[0].to}));
    assert_eq!(findings(&world[A], Severity::Pending), "");
}

#[test]
fn a_reader_of_both_twins_lets_go_of_a_renamed_entry_that_was_collected_while_it_was_away() {
    let (mut world, mut tool) = settled(false);
    tool.add_twin(&mut world, A);
    let mut exchange = |from: usize, to: usize| {
        tool.scan(from, &world[from]);
        tool.update(to, &world[to], "");
        world[to].sync().unwrap();
    };
    let entry = world[C].add("/kept", &json!({"n": 1})).unwrap();
    exchange(C, B);
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world[A].compact(true).unwrap();
    exchange(A, B);
    assert!(world[B].tree().pointer(&entry).is_some());
    exchange(A, C);
    world[C].compact(true).unwrap();

    assert_everywhere(&world, &mut tool, &["sealed", "open"]);
    let tree = world.agreed();
    assert_eq!(Vec::from_iter(tree["kept"].as_object().unwrap().values()), [&json!({"n": 1})]);
    assert_eq!(tree.pointer(&entry), None, "it has a new name");
}

#[test]
fn a_renamed_entry_takes_along_what_a_value_hides() {
    let (mut world, mut tool) = settled(false);
    tool.add_twin(&mut world, A);
    let entry = world[C].add("/kept", &json!({"n": 1})).unwrap();
    world[C].link("/link", &entry).unwrap();
    world[C].flush().unwrap();
    world.advance(HOUR);
    world[B].put("/kept", &"hides").unwrap();
    world[B].flush().unwrap();
    tool.scan(B, &world[B]);
    tool.update(C, &world[C], &world[B].dir());
    world[C].sync().unwrap();
    assert_eq!(world[C].tree()["kept"], "hides");

    world.advance(HOUR);
    world[A].put("/x", &1).unwrap();
    world[A].put("/x", &2).unwrap();
    world[A].compact(true).unwrap();
    tool.scan(C, &world[C]);
    tool.scan(A, &world[A]);
    tool.update(C, &world[C], "");
    world[C].sync().unwrap();
    // A has not seen the value, so its object takes the value's place and clears nothing.
    world[A].patch("/kept", &json!({})).unwrap();

    assert_everywhere(&world, &mut tool, &["sealed", "open"]);
    let tree = world.agreed();
    assert_eq!(Vec::from_iter(tree["kept"].as_object().unwrap().values()), [&json!({"n": 1})]);
    assert_eq!(tree.pointer(&entry), None, "it has a new name");
    assert_eq!(tree.pointer(tree["link"]["$link"].as_str().unwrap()), Some(&json!({"n": 1})));
}

#[test]
fn a_machine_that_was_away_drops_a_collected_entry_without_any_index_of_the_twins() {
    let (mut world, mut tool) = settled(false);
    let entry = world[A].add("/deleted", &json!({"n": 1})).unwrap();
    world[A].seal().unwrap();
    tool.settle(&world);
    world[A].remove(&entry).unwrap();
    world[A].compact(true).unwrap();
    tool.scan(A, &world[A]);
    tool.add_twin(&mut world, A);
    for twin in [A, C] {
        world[twin].put("/x", &twin).unwrap();
        world[twin].flush().unwrap();
    }
    for (from, to) in [(A, C), (C, A)].repeat(2) {
        tool.scan(from, &world[from]);
        tool.update(to, &world[to], "");
        world[to].sync().unwrap();
    }

    for twin in [A, C] {
        tool.scan(twin, &world[twin]);
        tool.update(B, &world[B], &world[twin].dir());
    }
    world[B].sync().unwrap();
    assert_eq!(world[B].tree()["deleted"], json!({}));
    assert_everywhere(&world, &mut tool, &["sealed", "open"]);
}
