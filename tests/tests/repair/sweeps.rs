//! Taking a new id and repairing, with each file call broken in turn.

use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{A, Machine};
use serde_json::json;

use crate::world;

#[test]
fn a_twin_that_is_interrupted_while_it_takes_a_new_id_keeps_its_writes() {
    let mut world = world(1);
    world[A].add("/before", &json!({"n": 0})).unwrap();
    let mut twin = world[A].fork(7);
    twin.start().unwrap();
    twin.put("/theirs", &1).unwrap();
    twin.stop();
    world[A].add("/mine", &json!({"n": 2})).unwrap();
    let mut expected = world[A].tree();
    expected["theirs"] = json!(1);
    world[A].stop();
    twin.folder().into_iter().for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));

    let runs = sweep(
        &world[A],
        |machine| machine.sync(),
        |machine: &Machine, _| {
            machine.assert_shows(&expected);
            machine.newcomer().assert_shows(&expected);
        },
    );
    assert!(runs > 100, "{runs}");
}
