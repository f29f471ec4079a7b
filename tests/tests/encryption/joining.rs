//! The ways into an encrypted store, and what keeps everybody else out.

use leaflog::internals::{Credential, Joined};
use leaflog::{ErrorKind, Level, Membership};
use leaflog_format::encryption::{RecoverySecret, names};
use leaflog_tests::encrypted::{self, TOP, is_key_file, recovery_secret};
use leaflog_tests::host::Computer;
use leaflog_tests::tool::Tool;
use leaflog_tests::world::{A, B, FOLDER, Machine, STATE, World};
use serde_json::{Value, json};

use crate::{add_by_approval, applicant, assert_fails, encryption, give, outsider, read, store_code};

#[test]
fn a_newcomer_reads_and_writes_nothing_until_a_member_approves_its_code() {
    let world = World::encrypted(1);
    world[A].put("/diary", &"dear").unwrap();
    let phone = applicant(&world, A, "phone");
    give(&world[A], &phone);
    assert_eq!(encryption(&phone).membership, Membership::AwaitingApproval);
    assert_eq!(encryption(&world[A]).awaiting_approval, [phone.id.to_string()]);
    assert_fails(phone.put("/x", &1), ErrorKind::Refused, "waits for approval");
    assert_eq!(phone.get::<Value>("/diary").unwrap_err().kind(), ErrorKind::Pending);
    assert!(world[A].is_complete(), "a request must not make the members wait");

    let code = encryption(&phone).machine_code.unwrap();
    assert!(world[A].approve(&code).unwrap());
    assert!(!world[A].approve(&code).unwrap());
    give(&world[A], &phone);
    phone.put("/x", &1).unwrap();
    phone.flush().unwrap();
    give(&phone, &world[A]);
    assert_eq!(encryption(&world[A]).awaiting_approval, [""; 0]);
    for machine in [&world[A], &phone] {
        machine.assert_shows(&json!({"diary": "dear", "x": 1}));
    }
}

#[test]
fn a_code_approves_only_the_machine_that_shows_it() {
    let mut world = World::encrypted(1);
    let intruder = applicant(&world, A, "intruder");
    world.join();
    let mut own = outsider(&world, A, "own");
    own.join_with(&store_code(&world[A])).unwrap();
    let code = encryption(&own).machine_code.unwrap();
    assert_fails(world[A].approve(&code), ErrorKind::Pending, "no machine with this code");
    assert_fails(world[A].approve(&code[1..]), ErrorKind::Invalid, "mistyped");
    let wrong_kind = encryption(&world[A]).store_code.unwrap();
    assert_fails(world[A].approve(&wrong_kind), ErrorKind::Invalid, "this is a store code");

    give(&own, &world[A]);
    world[A].approve(&code).unwrap();
    [&own, &intruder].into_iter().for_each(|machine| give(&world[A], machine));
    assert_eq!(encryption(&own).membership, Membership::Member);
    assert_eq!(encryption(&intruder).membership, Membership::AwaitingApproval);
}

#[test]
fn keys_reach_a_machine_through_any_member_and_in_any_order() {
    let mut world = World::encrypted(2);
    let phone = add_by_approval(&mut world, A, "phone");
    let tablet = add_by_approval(&mut world, B, "tablet");
    world[phone].put("/phone", &1).unwrap();
    world[tablet].put("/tablet", &2).unwrap();
    world[phone].flush().unwrap();
    // The tablet cannot read the phone yet, and must take that neither for damage nor for the whole store.
    give(&world[A], &world[tablet]);
    give(&world[phone], &world[tablet]);
    assert!(!world[tablet].is_complete());
    assert_ne!(world[tablet].get::<Value>("/phone").ok(), Some(None));
    assert_eq!(world.converged(), json!({"phone": 1, "tablet": 2}));
}

#[test]
fn another_stores_key_joins_nothing_and_writes_nothing() {
    let world = World::encrypted(1);
    let mut outsider = outsider(&world, A, "outsider");
    let other_key = RecoverySecret([8; 20].into());
    let joining = outsider.join_with(&Credential::RecoveryKey(other_key.clone()));
    assert_fails(joining, ErrorKind::Refused, "belongs to another store");
    let creating = outsider.join_with(&Credential::Create(other_key));
    assert_fails(creating, ErrorKind::Refused, "already holds an encrypted store");
    assert!(outsider.setup().init(None, false).is_err());
    assert_eq!(outsider.folder(), world[A].folder());
    assert_eq!(outsider.join_with(&Credential::RecoveryKey(recovery_secret())).unwrap(), Joined::Others);
}

#[test]
fn no_key_or_code_joins_a_plain_store() {
    let (plain, code) = (World::new(1), store_code(&World::encrypted(1)[A]));
    for credential in [Credential::RecoveryKey(recovery_secret()), code] {
        let mut outsider = Machine::blank(Computer::new("outsider", 5), plain.settings.clone(), false);
        plain[A].folder().into_iter().for_each(|(name, bytes)| outsider.receive(&(name, Some(bytes))));
        assert_fails(outsider.join_with(&credential), ErrorKind::Refused, "is not encrypted");
        assert_eq!(outsider.folder(), plain[A].folder());
    }
}

#[test]
fn plaintext_and_other_stores_in_the_folder_are_named_and_never_read() {
    let (world, plain) = (World::encrypted(1), World::new(1));
    plain[A].put("/forged", &true).unwrap();
    plain[A].flush().unwrap();
    let disk = world[A].disk();
    disk.remove(format!("{TOP}/{}", names::MARKER));
    let other_store = names::store_dir(RecoverySecret([8; 20].into()).root().id());
    for (name, bytes) in plain[A].folder() {
        let stranger = name.replace(&plain[A].id.to_string(), "00000000000000aa");
        disk.put(format!("{FOLDER}/{stranger}"), bytes.clone());
        disk.put(format!("{TOP}/{name}"), bytes.clone());
        disk.put(format!("{TOP}/{other_store}/{name}"), bytes);
    }
    world[A].sync().unwrap();
    assert_eq!(world[A].tree(), json!({}));
    let warnings = world[A].status().unwrap().warnings.join("\n");
    for cause in ["which is not encrypted", "another encrypted store", "machines/00000000000000aa"] {
        assert!(warnings.contains(cause), "{warnings}");
    }
}

#[test]
fn a_state_that_has_lost_its_keys_refuses_to_start_and_never_writes_plaintext() {
    let mut world = World::encrypted(1);
    world[A].stop();
    world[A].disk().remove(format!("{STATE}/keys.json"));
    let before = world[A].folder();
    assert_fails(world[A].start(), ErrorKind::Damaged, "keys.json");
    assert_eq!(world[A].folder(), before);
}

#[test]
fn a_machine_publishes_its_lost_member_file_and_key_file_again() {
    let world = World::encrypted(2);
    world[A].put_file("/file", &b"content"[..]).unwrap();
    world.settle();
    for machine in &world.machines {
        let names = machine.files_in("machines").into_keys();
        let lost = names.filter(|name| is_key_file(name) || name.ends_with("/member"));
        lost.for_each(|name| machine.receive(&(name, None)));
    }
    world.converged();
    assert_eq!(read(&world[B].newcomer(), "/file").unwrap(), b"content");
}

#[test]
fn twins_need_no_approval_and_both_keep_their_writes() {
    let (mut world, mut tool) = (World::encrypted(2), Tool::default());
    world[A].put("/before", &0).unwrap();
    tool.settle(&world);
    tool.add_twin(&mut world, A);
    let twin = world.machines.len() - 1;
    world[A].put("/original", &1).unwrap();
    world[twin].put("/twin", &2).unwrap();
    tool.settle(&world);
    for machine in world.machines.iter().chain([&world[B].newcomer()]) {
        machine.assert_shows(&json!({"before": 0, "original": 1, "twin": 2}));
        assert_eq!(encryption(machine).awaiting_approval, [""; 0]);
    }
    assert_ne!(world[A].current_id(), world[twin].current_id());
}

#[test]
fn the_recovery_key_reads_a_folder_that_cannot_be_written() {
    let world = World::encrypted(1);
    world[A].put_file("/file", &b"content"[..]).unwrap();
    let mut guest = outsider(&world, A, "guest");
    guest.disk().before_each_call(|call| {
        let is_in_folder = call.path.starts_with(FOLDER) || call.path.starts_with(encrypted::TOP);
        if is_in_folder && call.op.writes() {
            Err(std::io::ErrorKind::ReadOnlyFilesystem.into())
        } else {
            Ok(())
        }
    });
    assert_eq!(guest.join_with(&Credential::RecoveryKey(recovery_secret())).unwrap(), Joined::AsGuest);
    guest.catch_up().unwrap();
    assert_eq!(read(&guest, "/file").unwrap(), b"content");
    assert_eq!(guest.verify(Level::Content, true).unwrap().problems, []);
    assert_fails(guest.put("/x", &1), ErrorKind::Refused, "only reads");
}

#[test]
fn another_member_repeats_an_approval_whose_key_file_has_been_lost() {
    let world = World::encrypted(2);
    let phone = applicant(&world, A, "phone");
    let before = world[A].files_in("machines");
    world[A].approve(&encryption(&phone).machine_code.unwrap()).unwrap();
    world.deliver(A, B);
    let approval = world[A]
        .files_in("machines")
        .into_keys()
        .filter(|name| is_key_file(name) && !before.contains_key(name));
    approval.for_each(|name| world[B].receive(&(name, None)));
    world[B].sync().unwrap();
    give(&world[B], &phone);
    assert_eq!(encryption(&phone).membership, Membership::Member);
}
