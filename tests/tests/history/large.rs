//! Beneath a path with many records, pages of history and deletions come from a scan of the logs. They must be the same.

use leaflog::{Batch, HistoryOptions};
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::{Value, json};

use crate::{key, undo, version};

/// Two machines write a large collection and a small one beside it, over several days, in every way that history lists.
fn busy_world(filler: usize) -> World {
    let mut world = World::new(2);
    let rows: Value = (0..filler).map(|number| (format!("row {number}"), json!({"n": number}))).collect();
    version(&mut world, A, |a| a.put("/big/rows", &rows));
    version(&mut world, A, |a| a.put("/big/keys", &json!({"a": 1, "b": {"c": 2}, "again": 3})));
    let mut batch = Batch::new();
    batch.add("/lists", &json!({})).unwrap().add_owned("/big/tasks", &json!({"n": 1}), "$0").unwrap();
    batch.add("/big/tasks", &json!({})).unwrap().add("/big/tasks", &json!({"n": 2})).unwrap();
    let added = world[A].commit(batch).unwrap().added;
    world.settle();
    let empty_removed = version(&mut world, B, |b| b.remove(&added[2]));
    version(&mut world, B, |b| b.remove(&added[3]));
    version(&mut world, B, |b| b.remove("/big/keys/again"));
    world[A].seal().unwrap();
    world[B].seal().unwrap();
    world.settle();
    for round in 0..12 {
        version(&mut world, round % 2, |machine| machine.put(&format!("/big/keys/{round}"), &round));
        version(&mut world, round % 2, |machine| machine.put("/beside", &round));
    }
    for text in ["Milk", "Milk and eggs"] {
        version(&mut world, A, |a| a.put_text("/big/note", text, None));
    }
    version(&mut world, A, |a| a.put("/big/keys/again", &4));
    for path in ["/big/keys/again", "/big/keys/b", "/lists", "/beside"] {
        version(&mut world, A, |a| a.remove(path));
    }
    world.settle();
    undo(&mut world, A, &empty_removed);
    world.settle();
    world
}

fn page(machine: &Machine, path: &str, limit: usize, after: Option<String>) -> Vec<leaflog::Revision> {
    let mut options = HistoryOptions::default();
    (options.limit, options.after) = (Some(limit), after);
    machine.history_with(path, &options).unwrap().map(Result::unwrap).collect()
}

#[test]
fn the_pages_of_a_large_history_add_up_to_the_whole() {
    let world = busy_world(1200);
    for path in ["/", "/big"] {
        let whole = world[B].history(path).unwrap();
        assert!(whole.len() > 2400 && whole[0].op == "add", "{:?}", whole[0]);
        let mut paged: Vec<leaflog::Revision> = Vec::new();
        for limit in [1, 2, 3, 7, 20, 100, 900, 2000] {
            paged.extend(page(&world[B], path, limit, paged.last().map(|last| last.cursor())));
        }
        assert_eq!(json!(paged), json!(whole));
    }
}

#[test]
fn a_large_collection_lists_the_same_deletions_as_a_small_one() {
    let listed = |filler, path| {
        let deleted = busy_world(filler)[B].deleted(path, &Default::default()).unwrap();
        // The names of entries differ between two worlds.
        deleted.iter().map(|one| one.path.split('@').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let in_big = ["/big/tasks/", "/big/keys/b", "/big/keys/again", "/big/keys/again", "/big/tasks/"];
    assert_eq!(listed(1200, "/big"), in_big);
    assert_eq!(listed(1, "/big"), in_big);
    assert_eq!(listed(1200, "/"), listed(1, "/"));
}

#[test]
fn a_large_object_is_listed_as_deleted_by_its_removal_and_an_earlier_one_by_its_replacement() {
    let mut world = busy_world(1200);
    let replacement = version(&mut world, A, |a| a.put("/big/rows", &1));
    let rows: Value = (0..1200).map(|number| (format!("new {number}"), json!(number))).collect();
    version(&mut world, A, |a| a.put("/big/rows", &rows));
    let removal = version(&mut world, A, |a| a.remove("/big/rows"));
    let deleted = world[A].deleted("/big/rows", &Default::default()).unwrap();
    assert_eq!(
        Vec::from_iter(deleted.iter().map(|one| (&*one.path, &one.version))),
        [("/big/rows", &removal), ("/big/rows", &replacement)]
    );
}

#[test]
fn a_missing_log_that_has_nothing_of_a_large_path_does_not_hide_its_past() {
    let mut world = World::new(1);
    let rows: Value = (0..1100).map(|number| (format!("r{number}"), json!(number))).collect();
    version(&mut world, A, |a| a.put("/big", &rows));
    version(&mut world, A, |a| a.remove("/big/r1"));
    world[A].seal().unwrap();
    let earlier = world[A].folder();
    version(&mut world, A, |a| a.put("/other", &1));
    world[A].seal().unwrap();
    let folder = world[A].folder();
    let log = folder.keys().find(|name| name.ends_with(".log") && !earlier.contains_key(*name)).unwrap();
    world[A].receive(&(log.clone(), None));
    assert_eq!(world[A].deleted("/big", &Default::default()).unwrap()[0].path, "/big/r1");
    assert_eq!(page(&world[A], "/big", 2, None)[0].op, "rm");
}

#[test]
fn the_keys_of_an_object_that_a_value_has_replaced_are_listed_as_deleted() {
    for filler in [0, 1100] {
        let mut world = World::new(1);
        let mut object: Value = (0..filler).map(|number| (format!("r{number}"), json!(number))).collect();
        object["a"] = json!({"b": 1});
        version(&mut world, A, |a| a.put("/object", &object));
        let replacement = version(&mut world, A, |a| a.put("/object", &"oops"));
        let deleted = world[A].deleted("/", &Default::default()).unwrap();
        assert_eq!(
            (deleted.len(), &*deleted[0].path, &deleted[0].version),
            (filler + 1, "/object/a", &replacement)
        );
        undo(&mut world, A, &replacement);
        assert_eq!(
            (world[A].get("/object").unwrap(), world[A].deleted("/", &Default::default()).unwrap().len()),
            (Some(object), 0)
        );
    }
}

#[test]
fn a_large_removal_that_was_undone_lists_exactly_what_the_undo_left_out() {
    for removes_one_by_one in [false, true] {
        let mut world = World::new(2);
        let rows: Value = (0..1000).map(|number| (key(number), json!({"n": number}))).collect();
        version(&mut world, A, |a| a.put("/rows", &rows));
        let owner = world[A].add("/lists", &json!({})).unwrap();
        let mut batch = Batch::new();
        batch.add_owned("/rows/tasks", &json!({"n": 1}), &owner).unwrap();
        batch.add("/rows/tasks", &json!({"n": 2})).unwrap();
        let owned = world[A].commit(batch).unwrap().added.remove(0);
        world.settle();

        // The remover knows neither. An empty object loses no conflict.
        version(&mut world, B, |b| b.put("/rows/k00980/late", &1));
        version(&mut world, B, |b| b.put("/rows/k00985/late", &json!({})));
        let removal = version(&mut world, A, |a| {
            let keys = rows.as_object().unwrap().keys().map(String::as_str).chain(["tasks"]);
            let each_key = keys.map(|key| format!("/rows/{key}"));
            let mut batch = Batch::new();
            for path in if removes_one_by_one { each_key.collect() } else { vec!["/rows".to_owned()] } {
                batch.remove(&path)?;
            }
            a.commit(batch)
        });
        version(&mut world, A, |a| a.put("/rows/k00990", &"in the way"));
        version(&mut world, A, |a| a.put("/rows/k00995", &"in the way, and then removed"));
        version(&mut world, A, |a| a.remove("/rows/k00995"));
        version(&mut world, A, |a| a.remove(&owner));
        undo(&mut world, A, &removal);
        world.settle();

        let deleted = world[B].deleted("/rows", &Default::default()).unwrap();
        let of_removal = deleted.iter().filter(|one| one.version == removal).map(|one| &*one.path);
        let left_out = ["/rows/k00980/late", "/rows/k00985/late", "/rows/k00990/n", "/rows/k00995", &owned];
        assert_eq!(Vec::from_iter(of_removal), left_out);
    }
}
