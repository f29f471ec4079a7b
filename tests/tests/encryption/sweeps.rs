//! A fault at each file call of the work that encryption changes or adds.

use data_encoding::BASE64;
use leaflog::Membership;
use leaflog::internals::removed_keys;
use leaflog_tests::git::noise;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, B, World};
use serde_json::json;

use crate::{applicant, encryption, give, remove};

#[test]
fn an_append_that_rewrites_the_last_page_and_starts_another_survives_every_fault() {
    let mut world = World::encrypted(1);
    let (early, late) = (BASE64.encode(&noise(1, 12_000)), BASE64.encode(&noise(2, 12_000)));
    world[A].put("/early", &early).unwrap();
    world[A].stop();
    let runs = sweep(
        &world[A],
        |machine| machine.put("/late", &late).and_then(|_| machine.flush()),
        |machine, is_acknowledged| {
            let tree = machine.tree();
            assert_eq!(tree["early"], early);
            assert!(tree["late"] == late || tree["late"].is_null() && !is_acknowledged);
            machine.newcomer().assert_shows(&tree);
        },
    );
    assert!(runs > 30, "{runs}");
}

#[test]
fn an_approval_that_is_interrupted_anywhere_can_be_repeated() {
    let mut world = World::encrypted(1);
    world[A].put("/x", &1).unwrap();
    let phone = applicant(&world, A, "phone");
    let code = encryption(&phone).machine_code.unwrap();
    world[A].stop();
    let runs = sweep(
        &world[A],
        |machine| machine.approve(&code).map(drop),
        |machine, is_acknowledged| {
            if !is_acknowledged {
                machine.approve(&code).unwrap();
            }
            let mut phone = phone.fork(3);
            phone.start().unwrap();
            give(machine, &phone);
            assert_eq!(encryption(&phone).membership, Membership::Member);
            phone.assert_shows(&json!({"x": 1}));
        },
    );
    assert!(runs > 30, "{runs}");
}

#[test]
fn a_removal_that_is_interrupted_anywhere_loses_nothing_and_finishes_by_itself() {
    let mut world = World::encrypted(2);
    world[B].put("/x", &1).unwrap();
    let (before, stolen) = (world.converged(), world[B].dir());
    world[A].stop();
    let runs = sweep(
        &world[A],
        |machine| remove(machine, "b", |_| ()).map(drop),
        |machine, is_acknowledged| {
            if removed_keys(machine) == 0 {
                assert!(!is_acknowledged);
                return assert_eq!(machine.tree(), before);
            }
            machine.receive(&(stolen.clone(), None));
            machine.newcomer().assert_shows(&before);
        },
    );
    assert!(runs > 100, "{runs}");
}
