//! Listing what has been removed.

use leaflog::{Batch, DeletedOptions};
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::json;

use crate::{undo, version};

fn listed(machine: &Machine, path: &str, options: &DeletedOptions) -> Vec<(String, String)> {
    machine.deleted(path, options).unwrap().into_iter().map(|one| (one.path, one.version)).collect()
}

#[test]
fn only_what_is_still_absent_is_listed_newest_first_and_in_pages() {
    let mut world = World::new(2);
    world[A].put("/d", &json!({"gone": null, "back": 1, "object": {"a": 1}})).unwrap();
    let note = world[A].add("/d", &json!({"title": "Milk"})).unwrap();
    let [gone, _, object, entry] = ["/d/gone", "/d/back", "/d/object", &note]
        .map(|path| (path.to_owned(), version(&mut world, A, |a| a.remove(path))));
    version(&mut world, A, |a| a.patch("/d", &json!({"back": 2})));
    world.settle();
    let mut options = DeletedOptions::default();
    assert_eq!(listed(&world[B], "/", &options), [entry.clone(), object.clone(), gone.clone()]);
    assert_eq!(listed(&world[B], "/d/object/a", &options), [("/d/object/a".into(), object.1.clone())]);

    options.values = true;
    let all = serde_json::to_value(world[B].deleted("/d", &options).unwrap()).unwrap();
    assert_eq!(
        (&all[0]["value"], &all[0]["machine"], all[2].get("value")),
        (&json!({"title": "Milk"}), &json!("a"), Some(&json!(null)))
    );
    (options.limit, options.after) = (Some(1), Some(format!("{}{}", entry.1, entry.0)));
    assert_eq!(listed(&world[B], "/", &options), std::slice::from_ref(&object));

    undo(&mut world, B, &entry.1);
    assert_eq!(listed(&world[B], "/", &Default::default()), [object, gone]);
    world.collect();
    assert_eq!(listed(&world[B], "/", &Default::default()), []);
}

#[test]
fn an_entry_that_went_with_its_owner_is_listed_with_the_version_of_that_removal() {
    let mut world = World::new(1);
    let mut batch = Batch::new();
    batch.add("/lists", &json!({})).unwrap().add_owned("/tasks", &json!({"n": 1}), "$0").unwrap();
    let added = world[A].commit(batch).unwrap().added;
    let removal = version(&mut world, A, |a| a.remove("/lists"));
    assert_eq!(listed(&world[A], "/tasks", &Default::default()), [(added[1].clone(), removal.clone())]);
    assert_eq!(undo(&mut world, A, &removal).renamed.len(), 2);
    assert_eq!(listed(&world[A], "/", &Default::default()), []);
}

#[test]
fn a_collection_that_is_made_again_is_listed_by_what_it_lacks_and_an_entry_only_once() {
    let mut world = World::new(1);
    let notes = [1, 2].map(|n| world[A].add("/notes", &json!({"n": n})).unwrap());
    let removal = version(&mut world, A, |a| a.remove("/notes"));
    world[A].add("/notes", &json!({"n": 3})).unwrap();
    let both = notes.map(|note| (note, removal.clone()));
    let mut options = DeletedOptions::default();
    assert_eq!(listed(&world[A], "/", &options), both);
    options.after = Some(format!("{removal}{}", both[0].0));
    assert_eq!(listed(&world[A], "/", &options), both[1..]);

    let back = undo(&mut world, A, &removal).renamed.remove(0).to;
    let again = version(&mut world, A, |a| a.remove(&back));
    assert_eq!(listed(&world[A], "/", &Default::default()), [(back, again)]);
}
