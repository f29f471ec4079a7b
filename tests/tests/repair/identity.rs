//! A machine keeps its id unless its home has been moved or copied, and only another computer is a copy.

use std::path::Path;

use leaflog::Location;
use leaflog::internals::GIVEN_ID_PREFIX;
use leaflog_format::{Hash, Head, decode_checked, encode_checked};
use leaflog_tests::world::{A, B, C, FOLDER, Machine, STATE, World};
use serde_json::{Value, json};

/// What a failed look-up of the machine id gives.
const UNKNOWN: &str = "";

/// Restarts a machine on a system that gives this id for the computer, and has it catch up.
fn restart_on(machine: &mut Machine, computer: &str) {
    machine.computer.name = computer.into();
    machine.start().unwrap();
    machine.sync().unwrap();
}

fn given(name: &str) -> String {
    format!("{GIVEN_ID_PREFIX}{name}")
}

/// Machines called `a`, `b` and so on, each of which joined on a computer with the id that is given for it.
fn world_on(computers: &[&str]) -> World {
    let mut world = World::new(0);
    for (computer, name) in computers.iter().zip(["a", "b", "c", "d"]) {
        let index = world.join();
        let machine = &mut world[index];
        machine.stop();
        machine.disk().remove("/home");
        machine.disk().remove(format!("{FOLDER}/machines"));
        machine.computer.name = computer.to_string();
        machine.setup().init(Some(name), false).unwrap();
        machine.start().unwrap();
    }
    world[A].put("/x", &1).unwrap();
    world.settle();
    world
}

/// The number of copies of a machine's writes, on which its status and its holders must agree.
#[track_caller]
fn copies(machine: &Machine) -> usize {
    let holders = machine.holders(&machine.mark()).unwrap();
    let copies = holders.iter().filter(|holder| holder.is_copy).count();
    let machines = machine.status().unwrap().machines;
    assert_eq!(machines.iter().any(|machine| machine.holds_my_writes && !machine.same_host), copies > 0);
    // Programs written against release 1 have only these two fields to go by.
    assert_eq!(holders.iter().any(|holder| holder.holds && !holder.same_host), copies > 0);
    copies
}

#[track_caller]
fn location(machine: &Machine, name: &str) -> Location {
    let holders = machine.holders(&machine.mark()).unwrap();
    holders.iter().find(|holder| holder.name == name).unwrap().location
}

/// Stops a machine and changes its `state.json`.
fn edit_state(machine: &mut Machine, change: impl FnOnce(&mut Value)) {
    machine.stop();
    let file = format!("{STATE}/state.json");
    let mut state: Value = decode_checked(&machine.disk().get(&file).unwrap()).unwrap();
    state.as_object_mut().unwrap().remove("checksum");
    change(&mut state);
    machine.disk().put(&file, encode_checked(&state));
}

/// Stops a machine, and gives it the state and the head that release 1 wrote when it took `id` for the computer's.
fn as_left_by_release_1(machine: &mut Machine, id: &str) {
    let mut head = Head::default();
    edit_state(machine, |state| {
        state.as_object_mut().unwrap().remove("computer").unwrap();
        head = serde_json::from_value(state["head"].take()).unwrap();
        head.host = Hash::of(format!("leaflog host {id}").as_bytes());
        head.counter += 1;
        state["head"] = json!(head);
    });
    machine.disk().put(Path::new(FOLDER).join(machine.dir()).join("head.json"), encode_checked(&head));
}

/// Stops a machine, and puts copies in the place of its state's files.
fn copy_state(machine: &mut Machine) {
    machine.stop();
    let files = machine.disk().files(STATE);
    machine.disk().remove(STATE);
    for (name, bytes) in files {
        machine.disk().put(format!("{STATE}/{name}"), bytes);
    }
}

fn host_name() -> String {
    gethostname::gethostname().into_string().unwrap()
}

#[test]
fn a_failed_look_up_changes_no_id_in_either_direction() {
    for first in ["laptop", UNKNOWN, "uninitialized"] {
        let mut world = world_on(&[first]);
        let ids = world[A].ids();
        for computer in [UNKNOWN, "laptop", "uninitialized", "laptop", &"0".repeat(32), UNKNOWN] {
            restart_on(&mut world[A], computer);
            world[A].put("/on", computer).unwrap();
            assert_eq!(world[A].ids(), ids, "from {first:?} to {computer:?}");
            assert_eq!(copies(&world[A]), 0);
        }
        restart_on(&mut world[A], "desktop");
        assert_eq!(world[A].ids().len(), 2, "a move is still noticed");
    }
}

#[test]
fn a_failed_look_up_neither_makes_a_copy_nor_loses_one() {
    let mut world = world_on(&["laptop", "laptop", "desktop"]);
    for machine in [A, B, C] {
        restart_on(&mut world[machine], UNKNOWN);
        world[A].put("/x", &machine).unwrap();
        world.settle();
        assert_eq!(copies(&world[A]), 1);
        assert_eq!(location(&world[A], "b"), Location::ThisComputer);
    }
}

#[test]
fn a_state_of_release_1_keeps_its_id_whether_or_not_it_fell_back_to_the_host_name() {
    // "a" is the machine's name, which is the host name that it had when it joined.
    for saved in ["laptop", &host_name(), "a", "uninitialized"] {
        for look_ups in [[UNKNOWN, "laptop", UNKNOWN], ["laptop", UNKNOWN, "laptop"]] {
            let mut world = world_on(&["laptop", "laptop", "desktop"]);
            as_left_by_release_1(&mut world[A], saved);
            for computer in look_ups {
                restart_on(&mut world[A], computer);
                world.settle();
                assert_eq!(world[A].ids().len(), 1, "from {saved:?} through {look_ups:?}");
                assert_ne!(location(&world[A], "b"), Location::OtherComputer);
                assert_ne!(location(&world[B], "a"), Location::OtherComputer);
            }
            assert_eq!(copies(&world[A]), 1);
            assert_eq!(crate::warnings(&world[C]), "");
        }
    }
}

#[test]
fn a_state_of_release_1_on_another_computer_still_takes_a_new_id() {
    let mut world = world_on(&["laptop"]);
    as_left_by_release_1(&mut world[A], "laptop");
    restart_on(&mut world[A], UNKNOWN);
    restart_on(&mut world[A], "desktop");
    assert_eq!(world[A].ids().len(), 2);
}

#[test]
fn a_home_of_release_1_that_gives_this_host_name_or_a_placeholder_is_no_copy() {
    for saved in [&host_name(), "uninitialized"] {
        let mut world = world_on(&["laptop", "desktop"]);
        assert_eq!(copies(&world[A]), 1);
        as_left_by_release_1(&mut world[B], saved);
        world.copy(B, A);
        world[A].catch_up().unwrap();
        assert_eq!((copies(&world[A]), location(&world[A], "b")), (0, Location::Unknown));
    }
}

#[test]
fn a_machine_whose_computer_is_unknown_is_no_copy_and_has_none_until_it_is_told() {
    let mut world = world_on(&[UNKNOWN, "desktop", UNKNOWN]);
    assert_eq!([A, B, C].map(|machine| copies(&world[machine])), [0, 0, 0]);

    restart_on(&mut world[A], &given("nas"));
    world.settle();
    assert_eq!([A, B, C].map(|machine| copies(&world[machine])), [1, 1, 0]);
    assert_eq!(world[A].ids().len(), 1);
}

#[test]
fn a_given_computer_outlasts_runs_that_lack_it_and_equals_the_same_machine_id() {
    let mut world = world_on(&["image-1", "nas"]);
    for computer in [&given("nas"), "image-2", UNKNOWN, &given("nas")] {
        restart_on(&mut world[A], computer);
        world.settle();
        assert_eq!(world[A].ids().len(), 1, "on {computer:?}");
        assert_eq!(location(&world[B], "a"), Location::ThisComputer);
    }
    restart_on(&mut world[A], &given("other-nas"));
    assert_eq!(world[A].ids().len(), 2);
}

#[test]
fn clones_that_share_a_machine_id_are_one_computer_until_they_are_told_apart() {
    let mut world = world_on(&["laptop", "image", "image"]);
    assert_eq!([A, B].map(|machine| copies(&world[machine])), [1, 1]);
    restart_on(&mut world[C], &given("second-clone"));
    world.settle();
    assert_eq!([A, B].map(|machine| copies(&world[machine])), [2, 2]);
}

#[test]
fn a_former_id_is_no_copy_for_its_own_machine_or_for_another() {
    let mut world = world_on(&["laptop", "desktop"]);
    world[B].put("/y", &1).unwrap();
    world.settle();
    restart_on(&mut world[A], "laptop-reinstalled");
    assert_eq!(location(&world[A], "a"), Location::FormerId);
    let holders = world[A].holders(&world[A].mark()).unwrap();
    assert!(holders.iter().all(|holder| holder.holds == (holder.name == "b")), "{holders:?}");

    world.settle();
    assert_eq!([A, B].map(|machine| copies(&world[machine])), [1, 1]);
    assert_eq!(location(&world[B], "a"), Location::FormerId);
}

#[test]
fn another_home_on_a_computer_that_got_a_new_id_is_no_copy() {
    let mut world = world_on(&["laptop", "laptop"]);
    restart_on(&mut world[A], "laptop-reinstalled");
    assert_eq!((copies(&world[A]), location(&world[A], "b")), (0, Location::Unknown));
    restart_on(&mut world[B], "laptop-reinstalled");
    world.settle();
    assert_eq!(copies(&world[A]), 0);
}

#[test]
fn an_original_that_goes_on_is_a_copy_for_the_home_that_was_copied_from_it() {
    let mut world = world_on(&["laptop"]);
    let mut copy = world[A].fork(7);
    restart_on(&mut copy, "desktop");
    assert_eq!(copies(&copy), 0);
    world.machines.push(copy);
    world.settle();
    assert_eq!([A, B].map(|machine| copies(&world[machine])), [1, 1]);
}

/// Release 1 saved 0 as the file id of every state on Windows.
#[test]
fn a_state_that_saved_no_file_id_keeps_its_id_and_a_later_copy_of_it_is_noticed() {
    let mut world = world_on(&["laptop"]);
    edit_state(&mut world[A], |state| state["anchor"] = json!(0));
    restart_on(&mut world[A], "laptop");
    assert_eq!(world[A].ids().len(), 1);

    copy_state(&mut world[A]);
    restart_on(&mut world[A], "laptop");
    assert_eq!(world[A].ids().len(), 2);
    assert!(crate::warnings(&world[A]).contains("copied or restored"));
}

#[test]
fn a_copied_home_is_noticed_where_the_computer_is_unknown() {
    let mut world = world_on(&["laptop", "desktop"]);
    copy_state(&mut world[A]);
    restart_on(&mut world[A], UNKNOWN);
    world.settle();
    assert_eq!(world[A].ids().len(), 2);
    assert_eq!(copies(&world[A]), 0, "the copy may be on the desktop");
}
