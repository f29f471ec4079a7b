//! `export` and `load`.

use std::fs;
use std::process::Command;

use leaflog::{Batch, ErrorKind, ExportOptions, LoadOptions, Renamed, Store};
use leaflog_tests::programs::{World, files_in, finish, require};
use serde_json::json;

use crate::{open, text, withhold};

fn add_owned(store: &Store, path: &str, title: &str, owner: &str) -> String {
    let mut batch = Batch::new();
    batch.add_owned(path, &json!({"title": title}), owner).unwrap();
    store.commit(batch).unwrap().added.concat()
}

/// `text` with the old name of each entry replaced by its new one.
fn with_new_names(text: String, renamed: &[Renamed]) -> String {
    let name = |path: &str| path.rsplit('/').next().unwrap().to_owned();
    renamed.iter().fold(text, |text, it| text.replace(&name(&it.from), &name(&it.to)))
}

#[test]
fn a_loaded_store_shows_the_same_tree_with_the_same_order_links_and_owners() {
    let world = World::new();
    let (old, new, dir) = (open(&world, "old"), open(&world, "new"), world.path("export"));
    let odd = r#"{"": {"..": 1.10, "a/b~": null, "\n": {}}, "n": 12345678901234567890123,
        "data": {"$literal": {"$link": "/not/a/link"}}, "twice": {"$literal": {"$literal": 1}}}"#;
    old.import("/odd", odd.as_bytes(), &Default::default()).unwrap();
    let wide: serde_json::Value =
        (0..40).map(|key| (key.to_string(), json!({"x": "y".repeat(3000)}))).collect();
    old.put("/large", &json!({"wide": wide, "value": "z".repeat(100_000)})).unwrap();
    let nested = serde_json::value::RawValue::from_string("[".repeat(128) + &"]".repeat(128)).unwrap();
    old.put(&"/deep".repeat(128), &nested).unwrap();

    // Owners come later in the export than what they own, and links than their targets or earlier.
    let list = old.add("/z-lists", &json!({"title": "Shopping"})).unwrap();
    let milk = add_owned(&old, "/tasks", "Milk", &list);
    let unowned = old.add("/tasks", &json!({"title": "Taxes", "after": {"$link": milk}})).unwrap();
    let note = add_owned(&old, &format!("{milk}/notes/~2"), "Oat", &unowned);
    old.add("/", &json!({})).unwrap();
    old.link("/a-link", &note).unwrap();
    old.link(&format!("{milk}/self"), &milk).unwrap();
    let deleted = old.add("/tasks", &json!({"title": "Deleted"})).unwrap();
    old.link("/dangling", &deleted).unwrap();
    old.remove(&deleted).unwrap();

    assert!(old.export(&dir, &Default::default()).unwrap().complete);
    let renamed = new.load(&dir, &Default::default()).unwrap().renamed;
    assert_eq!(renamed.len(), 5);
    assert!(text(&new, "/") == with_new_names(text(&old, "/"), &renamed));

    old.remove(&list).unwrap();
    new.remove(&with_new_names(list, &renamed)).unwrap();
    assert!(!text(&new, "/").contains("Milk"));
    assert!(text(&new, "/") == with_new_names(text(&old, "/"), &renamed));
}

#[test]
fn a_load_changes_what_a_store_has_only_when_told_to_merge() {
    let world = World::new();
    let (old, new, dir) = (open(&world, "old"), open(&world, "new"), world.path("export"));
    old.put("/settings", &json!({"theme": "dark"})).unwrap();
    old.add("/tasks", &json!({})).unwrap();
    old.export(&dir, &Default::default()).unwrap();
    assert_eq!(old.export(&dir, &Default::default()).unwrap_err().kind(), ErrorKind::Refused);

    new.patch("/", &json!({"settings": {"theme": "light", "font": 14}, "tasks": 0})).unwrap();
    let before = text(&new, "/");
    assert!(new.load(&dir, &Default::default()).unwrap_err().to_string().contains("already has /settings"));
    assert_eq!(text(&new, "/"), before);
    let mut options = LoadOptions::default();
    options.merge = true;
    let task = &new.load(&dir, &options).unwrap().renamed[0].to;
    assert_eq!(
        (text(&new, "/settings"), text(&new, task)),
        (r#"{"font":14,"theme":"dark"}"#.into(), "{}".into())
    );
}

#[test]
fn a_broken_export_is_refused_before_the_first_write() {
    let world = World::new();
    let (store, dir) = (open(&world, "store"), world.path("export"));
    let load = |lines: &[&str], stated: usize| {
        let manifest =
            json!({"format": 1, "complete": true, "lines": stated, "repositories": [], "skipped": []});
        fs::write(dir.join("export.json"), manifest.to_string()).unwrap();
        fs::write(dir.join("data.jsonl"), format!("\u{feff}{}", lines.join("\r\n\r\n"))).unwrap();
        store.load(&dir, &Default::default()).map_err(|error| error.to_string())
    };
    fs::create_dir(&dir).unwrap();
    assert!(store.load(&dir, &Default::default()).unwrap_err().to_string().contains("has no export.json"));
    let good = r#"{"path": "/e/1", "entry": true, "value": {"a": 1}}"#;
    for (bad, cause) in [
        (r#"{"path": "/b", "val"#, "cut short"),
        (r#"{"path": "b", "value": 1}"#, "not a path"),
        (r#"{"path": "/", "value": {}}"#, "the root"),
        (r#"{"path": "/b"}"#, "missing field `value`"),
        (r#"{"path": "/b", "value": {"$link": "/e/2"}}"#, "no line makes /e/2 an entry"),
        (r#"{"path": "/e/2", "entry": true, "owner": "/e/3", "value": {}}"#, "no line makes /e/3 an entry"),
        (r#"{"path": "/e/2", "entry": true, "owner": "/e/2", "value": {}}"#, "circle"),
        (r#"{"path": "/e/2", "entry": true, "value": 1}"#, "always an object"),
        (good, "already on line 1"),
    ] {
        let error = load(&[good, bad], 2).unwrap_err();
        assert!(["line 3", cause, "nothing was written"].iter().all(|part| error.contains(part)), "{error}");
    }
    assert!(load(&[good], 2).unwrap_err().contains("has 1 lines, not 2"));
    assert_eq!(text(&store, "/"), "{}");
    assert_eq!(text(&store, &load(&[good], 1).unwrap().renamed[0].to), r#"{"a":1}"#);
}

#[test]
fn an_incomplete_store_is_exported_only_on_request_and_says_so() {
    let world = World::new();
    world.machine("desktop").ok(&["put", "/late", "1"]);
    withhold(&world.folder(), "data");
    let (laptop, dir) = (open(&world, "folder"), world.path("export"));
    laptop.put("/here", &2).unwrap();
    assert_eq!(laptop.export(&dir, &Default::default()).unwrap_err().kind(), ErrorKind::Pending);
    assert!(!dir.exists());

    let mut options = ExportOptions::default();
    options.allow_incomplete = true;
    assert!(!laptop.export(&dir, &options).unwrap().complete);
    let new = world.machine_in("new", &world.path("new"));
    assert!(new.run(&["load", dir.to_str().unwrap()]).stderr.contains("may lack data"));
    assert_eq!(new.json(&["get", "/"]), json!({"here": 2}));
}

#[test]
fn files_travel_by_their_content_and_a_changed_or_late_one_is_noticed() {
    let world = World::new();
    let (old, new, dir) = (open(&world, "folder"), open(&world, "new"), world.path("export"));
    let mut random = fastrand::Rng::with_seed(1);
    let film: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect();
    let entry = old.add("/albums", &json!({})).unwrap();
    let files =
        [("/~2../film", &film[..]), ("/copy", &film), ("/empty", b""), (&format!("{entry}/cover"), b"cover")];
    files.iter().for_each(|(path, bytes)| drop(old.put_file(path, *bytes).unwrap()));
    assert_eq!(old.export(&dir, &Default::default()).unwrap().files, 3);

    let copy =
        files_in(&dir.join("files")).into_iter().find(|file| fs::read(file).unwrap() == b"cover").unwrap();
    fs::write(&copy, "rover").unwrap();
    assert_eq!(new.load(&dir, &Default::default()).unwrap_err().kind(), ErrorKind::Damaged);
    assert_eq!(text(&new, "/"), "{}");
    fs::write(&copy, "cover").unwrap();
    let renamed = new.load(&dir, &Default::default()).unwrap().renamed;
    assert_eq!(text(&new, "/"), with_new_names(text(&old, "/"), &renamed));
    for (path, bytes) in files {
        let mut read = Vec::new();
        new.open_file(&with_new_names(path.into(), &renamed)).unwrap().copy_to(&mut read).unwrap();
        assert!(read == bytes, "{path}");
    }

    old.flush().unwrap();
    withhold(&world.folder(), "pack");
    let (other, partial) = (world.machine("other"), world.path("partial"));
    other.fails(&["export", partial.to_str().unwrap()], 4, "--allow-incomplete");
    let ran = other.run(&["export", partial.to_str().unwrap(), "--allow-incomplete"]);
    assert!(ran.code == 0 && ran.stderr.contains("left out /copy"), "{ran:?}");
    let rest = open(&world, "rest");
    assert!(!rest.load(&partial, &Default::default()).unwrap().complete);
    assert!(rest.open_file("/copy").is_err() && rest.open_file("/empty").is_ok());
}

#[test]
fn a_repository_travels_as_a_bundle_that_git_can_clone() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        command.current_dir(world.path("")).args([
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.org",
        ]);
        let ran = finish(command.args(arguments), b"");
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.stdout
    };
    git(&["init", "-b", "trunk", "work"]);
    git(&["-C", "work", "commit", "--allow-empty", "--no-gpg-sign", "-m", "First"]);
    git(&["-C", "work", "branch", "side"]);
    fs::create_dir_all(world.path("first/repositories")).unwrap();
    git(&["-C", "work", "bundle", "create", "../first/repositories/a.bundle", "--all"]);
    let repositories = [json!({"name": "notes", "bundle": "a.bundle", "head": "refs/heads/trunk"})];
    let manifest =
        json!({"format": 1, "complete": true, "lines": 0, "repositories": repositories, "skipped": []});
    fs::write(world.path("first/export.json"), manifest.to_string()).unwrap();
    fs::write(world.path("first/data.jsonl"), "").unwrap();

    // Through the service, whose working directory is not the command's.
    let agent = world.machine("laptop");
    let _service = agent.serve(&[]);
    let run = |arguments: &[&str]| finish(agent.command().current_dir(world.path("")).args(arguments), b"");
    assert_eq!(run(&["load", "first"]).stderr, "note: loaded 0 records, 0 files and 1 git bundle\n");
    assert!(run(&["load", "first"]).stderr.contains("already has the repository notes"));
    assert_eq!(run(&["export", "second"]).stdout, "Exported 0 lines, 0 files and 1 git bundle to second\n");
    git(&["clone", "second/repositories/1-notes.bundle", "clone"]);
    assert_eq!(git(&["-C", "clone", "branch", "--show-current"]), "trunk\n");
    assert_eq!(git(&["-C", "clone", "rev-parse", "origin/side"]), git(&["-C", "work", "rev-parse", "side"]));
}
