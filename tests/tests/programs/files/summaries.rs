//! The counts that `file put -r` and `file get -r` print are true, and an unchanged file costs nothing.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use leaflog_tests::programs::{World, fingerprint};
use serde_json::{Value, json};

use super::{
    listing, long_text, mode, object_files, stored_names, text, with_and_without_a_service, write, write_all,
};

fn counts(summary: &Value) -> Value {
    ["new", "changed", "unchanged", "removed", "skipped"]
        .map(|count| summary[count].clone())
        .into_iter()
        .collect()
}

#[test]
fn both_directions_count_new_changed_unchanged_removed_and_skipped() {
    with_and_without_a_service(|world, agent| {
        let dir = world.path("source");
        let copy = world.path("copy");
        let put = || counts(&agent.json(&["file", "put", "-r", "/dir", text(&dir), "--json"]));
        let get = || counts(&agent.json(&["file", "get", "-r", "/dir", text(&copy), "--json"]));
        write_all(&dir, &["edited", "same", "tool"]);
        assert_eq!([put(), get()], [json!([3, 0, 0, 0, 0]), json!([3, 0, 0, 0, 0])]);
        let written = fingerprint(&copy);
        assert_eq!([put(), get()], [json!([0, 0, 3, 0, 0]), json!([0, 0, 3, 0, 0])]);
        assert_eq!(fingerprint(&copy), written);

        write(&dir.join("edited"), "EDITED");
        write_all(&dir, &["sub/a", "sub/b"]);
        fs::set_permissions(dir.join("tool"), PermissionsExt::from_mode(0o755)).unwrap();
        symlink("same", dir.join("link")).unwrap();
        assert_eq!([put(), get()], [json!([2, 2, 1, 0, 1]), json!([2, 2, 1, 0, 0])]);
        fs::remove_file(dir.join("link")).unwrap();
        assert!(listing(&copy) == listing(&dir) && mode(&copy.join("tool")) & 0o100 != 0);

        // A file and a directory change places.
        fs::remove_dir_all(dir.join("sub")).unwrap();
        fs::remove_file(dir.join("same")).unwrap();
        write_all(&dir, &["sub", "same/inside"]);
        assert_eq!(put(), json!([1, 1, 2, 3, 0]));
    });
}

#[test]
fn a_tree_that_another_machine_has_stored_takes_no_bytes() {
    with_and_without_a_service(|world, agent| {
        let dir = world.path("source");
        write_all(&dir, &["short", "sub/short"]);
        write(&dir.join("empty"), "");
        write(&dir.join("long"), long_text(1));
        world.machine("b").ok(&["file", "put", "-r", "/dir", text(&dir)]);
        agent.ok(&["sync"]);
        let objects = object_files(world, "/objects/");
        let put = || counts(&agent.json(&["file", "put", "-r", "/dir", text(&dir), "--json"]));
        assert_eq!(put(), json!([0, 0, 4, 0, 0]));
        assert_eq!(object_files(world, "/objects/"), objects);

        // These keep their lengths, so only their bytes can tell.
        let edited = long_text(1)[..1_599_999].to_owned() + "!";
        write(&dir.join("long"), &edited);
        write(&dir.join("short"), "SHORT");
        assert_eq!(put(), json!([0, 2, 2, 0, 0]));
        assert!(agent.ok(&["file", "get", "/dir/long"]) == edited);
        assert_eq!(agent.ok(&["file", "get", "/dir/short"]), "SHORT");
    });
}

#[test]
fn a_file_of_another_machine_that_cannot_be_read_is_stored_again_once() {
    let world = World::new();
    let agent = world.machine("a");
    let dir = world.path("source");
    write(&dir.join("long"), long_text(1));
    world.machine("b").ok(&["file", "put", "-r", "/dir", text(&dir)]);
    fs::remove_file(&object_files(&world, ".pack")[0]).unwrap();
    let put = || agent.run(&["file", "put", "-r", "/dir", text(&dir)]);
    let ran = put();
    assert!(ran.code == 0 && ran.stderr.contains("had to be stored again"), "{ran:?}");
    assert_eq!(put().stderr, "");
    agent.ok(&["pack", "build"]);
    assert!(agent.ok(&["file", "get", "/dir/long"]) == long_text(1));
}

#[test]
fn a_directory_named_as_a_deleted_entry_is_skipped_and_the_rest_is_stored() {
    let world = World::new();
    let agent = world.machine("a");
    let dir = world.path("source");
    let entry = agent.ok(&["add", "/dir", "{}"]);
    agent.ok(&["rm", entry.trim()]);
    write_all(&dir, &[&format!("{}/sub/inside", &entry.trim()["/dir/".len()..]), "fine"]);
    let ran = agent.fails(&["file", "put", "-r", "/dir", text(&dir)], 1, "is deleted");
    assert!(ran.stdout.ends_with("1 new, 0 changed, 0 unchanged, 1 skipped\n"), "{ran:?}");
    assert_eq!(stored_names(&agent, "/dir"), ["fine"]);
}

#[test]
fn the_work_and_the_exit_code_do_not_depend_on_anybody_reading_the_summary() {
    with_and_without_a_service(|world, agent| {
        let unread = |arguments: &[&str]| {
            let (_, stdout) = std::io::pipe().unwrap();
            agent.command().args(arguments).stdout(stdout).output().unwrap().status.code().unwrap()
        };
        let dir = world.path("source");
        let copy = world.path("copy");
        write_all(&dir, &["a", "b", "c"]);
        assert_eq!(unread(&["file", "put", "-r", "/dir", text(&dir)]), 0);
        assert_eq!(unread(&["file", "get", "/dir/a", text(&world.path("single"))]), 0);
        assert_eq!(fs::read_to_string(world.path("single")).unwrap(), "a");
        fs::create_dir_all(copy.join("b")).unwrap();
        assert_eq!(unread(&["file", "get", "-r", "/dir", text(&copy)]), 1);
        assert_eq!(super::names_in(&copy), ["a", "c"]);
        assert_eq!(unread(&["export", text(&world.path("export"))]), 0);
        assert!(world.path("export/export.json").exists());
    });
}
