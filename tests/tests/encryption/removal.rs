//! Removing a stolen machine. The simulator of thefts plays the same in every order.

use std::collections::BTreeSet;

use leaflog::internals::{Credential, identity_of};
use leaflog::{ErrorKind, Membership, RecoveryKey, RemoveOptions, TakeOverOptions};
use leaflog_format::Hash;
use leaflog_format::encryption::{
    Claim, DataKey, Identity, KeyFile, MemberFile, Roster, Secret, SharedKeys, Statement, derive, names,
};
use leaflog_tests::encrypted::{Decryptor, is_key_file, recovery_secret};
use leaflog_tests::logs::holds;
use leaflog_tests::world::{A, B, C, Machine, World};
use serde_json::json;

use crate::{add_by_approval, assert_fails, encryption, give, outsider, read, remove, store_code};

/// Whether the keys of `thief` get `word` out of the folder of `member`.
fn can_read(thief: &Machine, member: &Machine, word: &str) -> bool {
    let plain = Decryptor::of(identity_of(thief)).decrypt(&member.files_in("machines"));
    plain.values().any(|bytes| holds(bytes, word))
}

#[test]
fn a_removed_machine_reads_nothing_new_and_writes_nothing_that_counts() {
    let mut world = World::encrypted(3);
    let entry = world[C].add("/list", &json!({"title": "stays"})).unwrap();
    world[C].put_file("/file", &b"content"[..]).unwrap();
    world[C].put("/mood", &"first").unwrap();
    world[C].put("/mood", &"second").unwrap();
    world[A].put("/old", &"old secret").unwrap();
    world[A].seal().unwrap();
    world.settle();
    let thief = world.machines.pop().unwrap();

    let removed = remove(&world[A], "c", |_| ()).unwrap();
    assert_eq!(removed.unaware, ["b"]);
    world.settle();
    assert_eq!(encryption(&world[A]).unaware_of_removal, [""; 0]);
    world[B].put("/new", &"new secret").unwrap();
    thief.put("/mood", &"forged").unwrap();
    thief.seal().unwrap();
    world.machines.iter().for_each(|member| give(&thief, member));

    let tree = world.converged();
    assert_eq!((&tree["mood"], tree.pointer(&entry)), (&json!("second"), Some(&json!({"title": "stays"}))));
    assert!(can_read(&thief, &world[A], "old secret") && !can_read(&thief, &world[A], "new secret"));
    let newcomer = world[B].newcomer();
    assert_eq!(read(&newcomer, "/file").unwrap(), b"content");
    assert_eq!(newcomer.history("/mood").unwrap().len(), 2);
    give(&world[A], &thief);
    assert_eq!(encryption(&thief).membership, Membership::Removed);
    assert_fails(thief.put("/x", &1), ErrorKind::Refused, "has been removed");
}

#[test]
fn only_the_stores_own_recovery_key_removes() {
    let world = World::encrypted(2);
    let attempt = world[A].remove_machine("b", &RecoveryKey::generate().unwrap(), &RemoveOptions::default());
    assert_fails(attempt, ErrorKind::Refused, "another store");
    assert!(remove(&world[A], "a", |_| ()).is_err());
    assert_fails(remove(&World::new(2)[A], "b", |_| ()), ErrorKind::Refused, "not encrypted");
    world[B].put("/x", &1).unwrap();
    assert_eq!(world.converged(), json!({"x": 1}));
}

#[test]
fn the_owner_decides_on_each_machine_that_the_stolen_one_admitted() {
    let mut world = World::encrypted(2);
    let phone = add_by_approval(&mut world, B, "phone");
    add_by_approval(&mut world, B, "spare");
    world.settle();
    assert_fails(remove(&world[A], "b", |_| ()), ErrorKind::Refused, "phone");
    assert_fails(remove(&world[A], "b", |it| it.keep = vec!["phone".into()]), ErrorKind::Refused, "spare");
    remove(&world[A], "b", |it| {
        (it.keep, it.also) = (vec!["phone".into(), "a".into()], vec!["spare".into()])
    })
    .unwrap();
    let spare = world.machines.pop().unwrap();
    give(&world[A], &world[phone]);
    world[phone].put("/x", &"new secret").unwrap();
    world.deliver(phone, A);
    assert_eq!(world[A].tree(), json!({"x": "new secret"}));
    assert!(!can_read(&spare, &world[A], "new secret") && !can_read(&world[B], &world[A], "new secret"));
}

#[test]
fn a_machine_that_the_remover_never_saw_is_cut_off_until_it_is_approved_again() {
    let mut world = World::encrypted(2);
    let phone = add_by_approval(&mut world, B, "phone");
    world[phone].put("/early", &1).unwrap();
    remove(&world[A], "b", |_| ()).unwrap();
    world.machines.remove(B);
    world.settle();
    let phone = &world[phone - 1];
    assert_fails(phone.put("/x", &1), ErrorKind::Refused, "that admitted this one has been removed");
    assert_eq!(encryption(&world[A]).awaiting_approval, [phone.id.to_string()]);

    world[A].approve(&encryption(phone).machine_code.unwrap()).unwrap();
    world.settle();
    phone.put("/late", &2).unwrap();
    assert_eq!(world.converged(), json!({"early": 1, "late": 2}));
}

#[test]
fn what_only_another_member_had_verified_stays_even_if_the_thief_destroys_its_files() {
    let mut world = World::encrypted(3);
    world[C].put("/seen by b", &1).unwrap();
    world.deliver(C, B);
    let thief = world.machines.pop().unwrap();
    remove(&world[A], "c", |_| ()).unwrap();
    world[B].receive(&(thief.dir(), None));
    assert_eq!(world.converged(), json!({"seen by b": 1}));
}

#[test]
fn a_store_code_waits_for_a_removal_that_the_cloud_withholds() {
    let world = World::encrypted(2);
    let mut newcomer = outsider(&world, A, "newcomer");
    remove(&world[A], "b", |_| ()).unwrap();
    let code = store_code(&world[A]);
    assert_fails(newcomer.join_with(&code), ErrorKind::Pending, "matches this store code");
    let key_files = world[A].files_in("machines").into_iter().filter(|(name, _)| is_key_file(name));
    key_files.for_each(|(name, bytes)| newcomer.receive(&(name, Some(bytes))));
    newcomer.join_with(&code).unwrap();
    assert_eq!(leaflog::internals::removed_keys(&newcomer), 1);
}

#[test]
fn a_removal_names_files_that_are_still_on_their_way_before_it_gives_them_up() {
    let world = World::encrypted(2);
    world[B].put("/late", &1).unwrap();
    world[B].flush().unwrap();
    let (name, head) = world[B].own_file("head.json");
    world[A].receive(&(name, Some(head)));
    assert_fails(remove(&world[A], "b", |_| ()), ErrorKind::Pending, "--accept-loss");
    assert_eq!(leaflog::internals::removed_keys(&world[A]), 0);
    assert!(!remove(&world[A], "b", |options| options.accept_loss = true).unwrap().given_up.is_empty());
    world[A].assert_shows(&json!({}));
}

#[test]
fn what_a_machine_wrote_after_an_earlier_take_over_is_copied_too() {
    let world = World::encrypted(2);
    world[A].take_over("b", &TakeOverOptions::default()).unwrap();
    world[B].put("/y", &1).unwrap();
    world[B].put("/y", &2).unwrap();
    world.deliver(B, A);
    remove(&world[A], "b", |_| ()).unwrap();
    assert_eq!(world[A].newcomer().history("/y").unwrap().len(), 2);
}

#[test]
fn a_thief_hides_no_member_by_retiring_or_forgetting_it() {
    let mut world = World::encrypted(3);
    add_by_approval(&mut world, C, "phone");
    world.settle();
    world[C].retire("b").unwrap();
    world[C].take_over("phone", &TakeOverOptions::default()).unwrap();
    world.deliver(C, A);
    world[A].sync().unwrap();
    world.deliver(A, C);
    world[C].forget("phone").unwrap();
    world.deliver(C, A);
    assert_fails(remove(&world[A], "c", |_| ()), ErrorKind::Refused, "phone");
    let mut unaware = remove(&world[A], "c", |it| it.keep = vec!["phone".into()]).unwrap().unaware;
    unaware.sort();
    assert_eq!(unaware, ["b", "phone"]);
}

#[test]
fn a_thief_cannot_make_the_file_with_its_removal_too_long_to_be_read() {
    let mut world = World::encrypted(3);
    let thief = world.machines.pop().unwrap();
    let (root, identity) = (recovery_secret().root(), identity_of(&thief));
    let member_file = MemberFile::decode(&thief.own_file("/member").1, root.id()).unwrap();
    let made_up = |number: u32| {
        DataKey::of_member(
            &Secret(derive("made up", &[&number.to_be_bytes()]).into()),
            root.id(),
            &BTreeSet::new(),
        )
    };
    let key_files = world[A].files_in("machines").into_iter().filter(|(name, _)| is_key_file(name));
    let statements = key_files.flat_map(|(_, bytes)| KeyFile::decode(&bytes, root.id()).unwrap().statements);
    let roster = Roster::of_checked(&root, statements);
    // Sealed to the two members that stay and to the recovery key, these are more than one file can hold.
    for numbers in [0..85_000, 85_000..170_000] {
        let keys =
            SharedKeys { name_key: recovery_secret().name_key(), data_keys: numbers.map(made_up).collect() };
        let bytes = KeyFile::encode(&root, &member_file, &identity, &roster, &keys, &[0; 32]);
        world[A].receive(&(names::key_file(thief.id, Hash::of(&bytes)), Some(bytes.into())));
    }
    remove(&world[A], "c", |_| ()).unwrap();
    world[A].put("/x", &1).unwrap();
    world.deliver(A, B);
    assert_eq!((leaflog::internals::removed_keys(&world[B]), world[B].tree()), (1, json!({"x": 1})));
}

#[test]
fn once_two_last_members_have_removed_each_other_the_recovery_key_is_told_so() {
    let world = World::encrypted(2);
    remove(&world[A], "b", |_| ()).unwrap();
    remove(&world[B], "a", |_| ()).unwrap();
    let mut newcomer = outsider(&world, A, "newcomer");
    world[B]
        .files_in(&world[B].dir())
        .into_iter()
        .for_each(|(name, bytes)| newcomer.receive(&(name, Some(bytes))));
    let joining = newcomer.join_with(&Credential::RecoveryKey(recovery_secret()));
    assert_fails(joining, ErrorKind::Refused, "every machine of the store");
}

#[test]
fn a_new_machine_removes_a_thief_who_has_filled_the_store_with_members() {
    let world = World::encrypted(1);
    world[A].put("/x", &1).unwrap();
    let (root, identity) = (recovery_secret().root(), identity_of(&world[A]));
    let member_file = MemberFile::decode(&world[A].own_file("/member").1, root.id()).unwrap();
    let genuine = KeyFile::decode(
        &world[A].files_in("machines").into_iter().find(|(name, _)| is_key_file(name)).unwrap().1,
        root.id(),
    );
    let genuine = genuine.unwrap().statements;
    let admit = |number: u32| {
        let spare = Identity::of(&Secret(derive("spare", &[&number.to_be_bytes()]).into()));
        Statement::new(root.id(), Claim::Admit(spare.public_keys()), &identity)
    };
    let mut files = Vec::new();
    for numbers in [0..3400, 3400..6800] {
        let roster = Roster::of_checked(&root, genuine.iter().cloned().chain(numbers.map(admit)));
        let keys = SharedKeys { name_key: recovery_secret().name_key(), data_keys: Vec::new() };
        let bytes = KeyFile::encode(&root, &member_file, &identity, &roster, &keys, &[0; 32]);
        let name = names::key_file(world[A].id, Hash::of(&bytes));
        files.push((name, Some(bytes.into())));
    }
    let mut owner = outsider(&world, A, "new");
    files.iter().for_each(|file| owner.receive(file));
    owner.join_with(&Credential::Create(recovery_secret())).unwrap();
    owner.catch_up().unwrap();
    assert_fails(owner.put("/y", &2), ErrorKind::Refused, "too many members");

    remove(&owner, "a", |_| ()).unwrap();
    owner.put("/y", &2).unwrap();
    owner.flush().unwrap();
    assert_eq!(owner.newcomer().tree(), json!({"x": 1, "y": 2}));
}

#[test]
fn keeping_this_machine_by_name_never_keeps_a_spare_that_has_taken_that_name() {
    let mut world = World::encrypted(3);
    let spare = add_by_approval(&mut world, C, "a");
    world.settle();
    assert_fails(remove(&world[A], "c", |it| it.keep = vec!["a".into()]), ErrorKind::Refused, "an id");
    let id = world[spare].id.to_string();
    assert_eq!(remove(&world[A], "c", |it| it.also = vec![id]).unwrap().machines.len(), 2);
}
