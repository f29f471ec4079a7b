//! Reversing one batch.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use leaflog::{Batch, ErrorKind, RestoreOptions};
use leaflog_tests::world::{A, B, Machine, World, tree};
use serde_json::{Value, json};

use crate::{DAY, moment, undo, version};

fn key(entry: &str) -> &str {
    entry.rsplit('/').next().unwrap()
}

#[test]
fn what_has_changed_again_is_left_alone_and_named() {
    let mut world = World::new(2);
    world[A].put("/doc", &json!({"a": 1, "b": 1, "gone": {"deep": 1}})).unwrap();
    let edit = version(&mut world, A, |a| a.put("/doc", &json!({"a": 2, "b": 2, "new": {"x": 1}})));
    world.settle();
    version(&mut world, B, |b| b.patch("/doc", &json!({"b": 3, "new": {"y": 3}})));

    let mut options = RestoreOptions::default();
    options.dry_run = true;
    let foreseen = world[B].undo(&edit, &options).unwrap();
    let undone = undo(&mut world, B, &edit);
    assert_eq!(undone.left_alone, ["/doc/b"]);
    assert_eq!((foreseen.wrote, foreseen.removed), (undone.wrote, undone.removed));
    assert_eq!(world.converged(), json!({"doc": {"a": 1, "b": 3, "gone": {"deep": 1}, "new": {"y": 3}}}));
    assert_eq!(undo(&mut world, A, &edit).version, None);
}

#[test]
fn a_key_does_not_return_into_an_object_that_has_been_removed_since() {
    let mut world = World::new(1);
    world[A].put("/doc", &json!({"a": 1, "b": 1})).unwrap();
    let removal = version(&mut world, A, |a| a.remove("/doc/a"));
    version(&mut world, A, |a| a.remove("/doc"));
    assert_eq!(undo(&mut world, A, &removal).left_alone, ["/doc/a"]);
    assert_eq!(world.converged(), json!({}));
}

#[test]
fn an_entry_with_a_later_edit_link_or_owned_entry_is_not_deleted() {
    for (later, named) in [
        (r#"{"op": "put", "path": "NOTE/title", "value": "b"}"#, "/title"),
        (r#"{"op": "put", "path": "NOTE/tag", "value": "b"}"#, "/tag"),
        (r#"{"op": "put", "path": "NOTE/tags", "value": {}}"#, "/tags"),
        (r#"{"op": "put", "path": "/pinned", "value": {"$link": "NOTE"}}"#, "/pinned"),
        (r#"{"op": "add", "path": "/comments", "value": {}, "owner": "NOTE"}"#, "/comments/@"),
    ] {
        let mut world = World::new(1);
        let note = world[A].add("/notes", &json!({"title": "a"})).unwrap();
        let birth = world[A].history(&note).unwrap().remove(0).version;
        let later =
            version(&mut world, A, |a| a.commit(Batch::from_json_lines(&later.replace("NOTE", &note))?));
        let before = world[A].tree();
        let error = world[A].undo(&birth, &Default::default()).unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.to_string().contains(named), "{error}");
        assert_eq!(world[A].tree(), before);

        undo(&mut world, A, &later);
        assert_eq!(undo(&mut world, A, &birth).removed, [note]);
    }
}

#[test]
fn two_machines_that_undo_a_deletion_apart_make_one_entry_in_its_old_place() {
    for format in [1, 2] {
        let mut world = World::in_format(format, 2);
        let mut batch = Batch::new();
        batch.add("/notes", &json!({"n": 1})).unwrap().add("/notes", &json!({"n": 2})).unwrap();
        batch
            .add_owned("/comments", &json!({"on": {"$link": "$0"}}), "$0")
            .unwrap()
            .link("/pinned", "$0")
            .unwrap();
        let old = world[A].commit(batch).unwrap().added;
        let deletion = version(&mut world, A, |a| a.remove(&old[0]));
        world.settle();

        let renamed = undo(&mut world, A, &deletion).renamed;
        assert_eq!(undo(&mut world, A, &deletion).version, None);
        assert_eq!(undo(&mut world, B, &deletion).renamed, renamed);
        let (note, link) = (&renamed[0].to, json!({"$link": renamed[0].to}));
        let notes = json!({key(note): {"n": 1}, key(&old[1]): {"n": 2}});
        let expected =
            json!({"notes": notes, "comments": {key(&renamed[1].to): {"on": link}}, "pinned": link});
        assert_eq!(world.converged(), expected);
        assert!(*note < old[1] && world[A].conflicts("/").unwrap().is_empty());
        world.collect();
        assert_eq!(world.converged(), expected);
    }
}

#[test]
fn a_late_undo_does_not_revive_what_the_first_undoer_has_deleted_again() {
    for removes_collection in [false, true] {
        let mut world = World::new(2);
        let note = world[A].add("/notes", &json!({"n": 1})).unwrap();
        let deletion = version(&mut world, A, |a| a.remove(&note));
        world.settle();
        let again = undo(&mut world, A, &deletion).renamed.remove(0).to;
        version(&mut world, A, |a| a.put(&format!("{again}/more"), &2));
        version(&mut world, A, |a| a.remove(if removes_collection { "/notes" } else { &again }));
        let expected = world[A].tree();
        assert_eq!(undo(&mut world, A, &deletion).left_alone, [note]);

        undo(&mut world, B, &deletion);
        assert_eq!(world.converged(), expected);
        world.collect();
        assert_eq!(world.converged(), expected);
    }
}

#[test]
fn a_repeated_undo_leaves_alone_what_has_been_done_again_on_purpose() {
    let mut world = World::new(1);
    world[A].put("/done", &false).unwrap();
    let note = world[A].add("/notes", &json!({"n": 1})).unwrap();
    let mut batch = Batch::new();
    batch.put("/done", &true).unwrap().remove(&note).unwrap();
    let first = version(&mut world, A, |a| a.commit(batch));
    undo(&mut world, A, &first);
    version(&mut world, A, |a| a.put("/done", &true));
    version(&mut world, A, |a| a.remove("/notes"));
    version(&mut world, A, |a| a.put("/notes/fresh", &1));
    let again = undo(&mut world, A, &first);
    assert_eq!((again.version, again.left_alone), (None, vec!["/done".to_owned(), note]));
}

#[test]
fn a_link_or_an_owned_entry_whose_place_has_been_cleared_since_stays_away_and_is_named() {
    let mut world = World::new(1);
    let mut batch = Batch::new();
    batch
        .add("/notes", &json!({}))
        .unwrap()
        .add_owned("/comments", &json!({}), "$0")
        .unwrap()
        .link("/pin", "$0")
        .unwrap();
    let old = world[A].commit(batch).unwrap().added;
    let deletion = version(&mut world, A, |a| a.remove(&old[0]));
    for path in ["/comments", "/pin"] {
        version(&mut world, A, |a| a.put(path, &5));
        version(&mut world, A, |a| a.remove(path));
    }
    version(&mut world, A, |a| a.put("/comments/fresh", &1));
    let undone = undo(&mut world, A, &deletion);
    assert_eq!(undone.left_alone, [&old[1], "/pin"]);
    assert_eq!(undo(&mut world, A, &undone.version.unwrap()).removed, [&*undone.renamed[0].to]);
}

#[test]
fn a_note_keeps_its_notebook_if_the_older_deletion_is_undone_first() {
    let mut world = World::new(1);
    let notebook = world[A].add("/notebooks", &json!({})).unwrap();
    let note = world[A].add("/notes", &json!({"in": {"$link": notebook}})).unwrap();
    let deletions = [notebook, note].map(|entry| version(&mut world, A, |a| a.remove(&entry)));
    let [notebook, note] = deletions.map(|deletion| undo(&mut world, A, &deletion).renamed.remove(0).to);
    assert_eq!(world[A].get(&note).unwrap(), Some(json!({"in": {"$link": notebook}})));
}

#[test]
fn the_past_has_no_entry_before_the_undo_that_brought_it_back() {
    let mut world = World::new(1);
    let note = world[A].add("/notes", &json!({"n": 1})).unwrap();
    let deletion = version(&mut world, A, |a| a.remove(&note));
    let (between, time) = (version(&mut world, A, |a| a.put("/x", &1)), moment(&mut world));
    let undone = undo(&mut world, A, &deletion);
    for at in [between, time] {
        assert_eq!(tree(&world[A].snapshot_at(&at).unwrap()).unwrap(), json!({"notes": {}, "x": 1}));
    }
    let history = world[A].history(&undone.renamed[0].to).unwrap();
    assert_eq!(
        BTreeSet::from_iter(history.into_iter().map(|write| write.version)),
        undone.version.into_iter().collect()
    );
}

#[test]
fn a_file_and_a_large_value_come_back_from_a_sealed_day() {
    let mut world = World::new(2);
    world[A].put_file("/d/file", &b"the old bytes"[..]).unwrap();
    world[A].put("/d/large", &"x".repeat(70_000)).unwrap();
    let before = world[A].tree();
    let removal = version(&mut world, A, |a| a.remove("/d"));
    world.advance(DAY);
    world[A].seal().unwrap();
    world.settle();
    undo(&mut world, B, &removal);
    world.collect();
    assert_eq!(world.converged(), before);
    assert_eq!(std::io::read_to_string(world[A].open_file("/d/file").unwrap()).unwrap(), "the old bytes");
}

#[test]
fn nothing_is_undone_that_is_unknown_compacted_purged_or_not_one_batch() {
    let mut world = World::new(2);
    let kind =
        |machine: &Machine, version: &str| machine.undo(version, &Default::default()).unwrap_err().kind();
    world[A].put("/x", &1).unwrap();
    let overwrite = version(&mut world, A, |a| a.put("/x", &2));
    assert_eq!(kind(&world[A], "2h"), ErrorKind::Invalid);
    assert_eq!(kind(&world[B], &overwrite), ErrorKind::NotFound);
    world.collect();
    assert_eq!(kind(&world[A], &overwrite), ErrorKind::Refused);

    version(&mut world, A, |a| a.put("/secret", &1));
    let removal = version(&mut world, A, |a| a.remove("/secret"));
    world[A].purge("/secret").unwrap();
    assert_eq!(kind(&world[A], &removal), ErrorKind::NotFound);

    world[B].computer.clock.advance(Duration::from_secs(600));
    world[B].put("/fast", &json!({"a": 1, "b": 1})).unwrap();
    world.settle();
    let shared = ["/fast/a", "/fast/b"].map(|path| version(&mut world, A, |a| a.put(path, &2)));
    assert_eq!((&shared[0], kind(&world[A], &shared[0])), (&shared[1], ErrorKind::Refused));
}

#[test]
fn batches_that_share_a_sync_have_versions_of_their_own() {
    let dir = tempfile::tempdir().unwrap();
    let store = leaflog::Store::open(dir.path().join("synced"), dir.path().join("home")).unwrap();
    let write = |thread| {
        (0..50).map(|n| store.put(&format!("/{thread}-{n}"), &1).unwrap().version).collect::<Vec<_>>()
    };
    let versions: BTreeSet<_> = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|thread| scope.spawn(move || write(thread))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(versions.len(), 400);
}

/// The paths of all objects in a tree, parents first.
fn objects(path: String, value: &Value, all: &mut Vec<String>) {
    if let Some(fields) = value.as_object().filter(|fields| !fields.contains_key("$link")) {
        all.push(path.clone());
        fields.iter().for_each(|(key, field)| objects(format!("{path}/{key}"), field, all));
    }
}

/// A tree as an undo has to give it back: each entry goes by the stamp in its name, and other empty objects do not count.
fn outline(value: &Value) -> Value {
    let short = |key: &str| if key.starts_with('@') { key[..14].to_owned() } else { key.to_owned() };
    match value {
        Value::String(link) => link.split('/').map(short).collect::<Vec<_>>().join("/").into(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| (short(key), outline(field)));
            Value::Object(fields.filter(|(key, field)| key.starts_with('@') || *field != json!({})).collect())
        }
        other => other.clone(),
    }
}

/// A batch of one operation on what `tree` has. Entries lie only in objects that are called `list`.
fn random_batch(rng: &mut Rng, tree: &Value) -> Batch {
    let mut all = Vec::new();
    objects(String::new(), tree, &mut all);
    let entries = Vec::from_iter(all.iter().filter(|path| key(path).starts_with('@')));
    let place = rng.choice(Vec::from_iter(all.iter().filter(|path| key(path) != "list"))).unwrap();
    let field = format!("{place}/{}", rng.choice(["a", "b"]).unwrap());
    let (list, number) = (format!("{place}/list"), rng.u32(..));
    let mut batch = Batch::new();
    match (rng.u8(..9), rng.choice(entries)) {
        (0, _) => batch.put(&field, &json!({"a": number, "b": {"a": number}})),
        (1, Some(entry)) => batch.link(&field, entry),
        (2, Some(entry)) => batch.add_owned(&list, &json!({"a": number}), entry),
        (3, Some(entry)) => batch.remove(entry),
        (4, _) => batch.remove(if rng.bool() { &field } else { &list }),
        (5 | 6, _) => batch.add(&list, &json!({"a": number})),
        _ => batch.put(&field, &number),
    }
    .unwrap();
    batch
}

#[test]
fn entries_come_back_beneath_a_leaf_that_has_records_beneath_it() {
    type Write = fn(&Machine) -> leaflog::Result<leaflog::Committed>;
    let put_value: Write = |machine| machine.put("/list", &5);
    let put_text: Write = |machine| {
        let mut batch = Batch::new();
        batch.remove("/list")?.put_text("/list", "a text", None)?;
        machine.commit(batch)
    };
    // A text has its parts beneath it, and a value hides what another machine writes there.
    let cases =
        [(put_text, None), (put_value, Some("/list/hidden")), (put_value, Some("/list/tasks/hidden"))];
    for (number, (replace, hidden)) in cases.into_iter().enumerate() {
        let mut world = World::new(2);
        world[A].add("/list/tasks", &json!({"title": "Milk"})).unwrap();
        world.settle();
        let before = outline(&world[A].tree());
        let replacement = version(&mut world, A, replace);
        if let Some(path) = hidden {
            version(&mut world, B, |b| b.put(path, &1));
        }
        world.settle();
        undo(&mut world, A, &replacement);
        world.settle();
        assert_eq!(outline(&world.converged()), before, "case {number}");
        assert_eq!(undo(&mut world, B, &replacement).version, None);
        // The text stays at hand as the loser of a conflict, as the hidden write may.
        let conflicts = world[A].conflicts("/").unwrap();
        assert!(conflicts.iter().all(|conflict| conflict.path == hidden.unwrap_or("/list")), "{conflicts:?}");
    }
}

#[test]
fn random_batches_are_undone_one_by_one_on_two_machines_and_each_undo_can_be_redone() {
    let seeds = std::env::var("LEAFLOG_UNDO_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new(2);
        let mut steps = Vec::new();
        for _ in 0..12 {
            world.advance(Duration::from_secs(1));
            let before = world[A].tree();
            let written = world[A].commit(random_batch(&mut rng, &before)).unwrap().version;
            steps.extend(written.map(|version| (version, outline(&before))));
            if rng.u8(..6) == 0 {
                world[A].seal().unwrap();
            }
        }
        for (version, before) in steps.into_iter().rev() {
            world.settle();
            let after = outline(&world[A].tree());
            let undone = undo(&mut world, A, &version);
            assert_eq!(outline(&world[A].tree()), before, "{undone:?}");
            assert_eq!(undo(&mut world, A, &version).version, None);
            if rng.bool() {
                assert_eq!(undo(&mut world, B, &version).renamed, undone.renamed);
            } else if let Some(version) = undone.version {
                let redone = undo(&mut world, A, &version);
                assert_eq!(outline(&world[A].tree()), after, "{redone:?}");
                undo(&mut world, A, &redone.version.unwrap());
            }
            world.settle();
            assert_eq!(outline(&world[B].tree()), before);
        }
        assert_eq!(outline(&world.converged()), json!({}));
    }
}
