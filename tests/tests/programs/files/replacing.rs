//! `file put -r --replace` removes what the directory lacks, and nothing else.

use std::fs;
use std::os::unix::fs::symlink;

use leaflog_tests::cloud::{Drive, Fault};
use leaflog_tests::programs::World;

use super::{shell, stored_names, text, with_and_without_a_service, write, write_all};

#[test]
fn replace_mirrors_renames_and_deletions_at_every_depth() {
    with_and_without_a_service(|world, agent| {
        let dir = world.path("source");
        write_all(&dir, &["old name", "gone/a", "gone/deep/b", "sub/gone", "sub/kept"]);
        agent.ok(&["file", "put", "-r", "/dir", text(&dir)]);
        agent.ok(&["file", "put", "-r", "/beside", text(&dir)]);
        fs::rename(dir.join("old name"), dir.join("new name")).unwrap();
        fs::remove_dir_all(dir.join("gone")).unwrap();
        fs::remove_file(dir.join("sub/gone")).unwrap();

        let ran = agent.run(&["file", "put", "-r", "/dir", text(&dir), "--replace"]);
        let summary = "2 files stored, 16 B: 1 new, 0 changed, 1 unchanged, 4 removed\n";
        assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, summary, ""));
        assert_eq!(agent.ok(&["ls", "/dir"]), "new name\nsub\n");
        assert_eq!(stored_names(agent, "/dir"), ["new name", "sub/kept"]);
        assert_eq!(stored_names(agent, "/beside").len(), 5);
    });
}

#[test]
fn replace_keeps_what_is_excluded_unreadable_skipped_or_no_file() {
    with_and_without_a_service(|world, agent| {
        let dir = world.path("source");
        let kept = ["build/out", "fine", "gone/deep/a.log", "linked/inside", "unreadable", "x.log"];
        write_all(&dir, &kept);
        write_all(&dir, &["gone/deep/b", "gone/c", "noted/d"]);
        agent.ok(&["file", "put", "-r", "/dir", text(&dir)]);
        agent.ok(&["put", "/dir/noted/note", "1"]);
        let entry = agent.ok(&["add", "/dir", "{}"]);
        for gone in ["build", "gone", "linked", "noted"] {
            fs::remove_dir_all(dir.join(gone)).unwrap();
        }
        symlink("elsewhere", dir.join("linked")).unwrap();
        Drive::of(agent).evict("source/unreadable", Fault::ReadFails);

        let options = ["--replace", "--exclude", "*.log", "--exclude", "build/"];
        let ran = agent.fails(
            &[&["file", "put", "-r", "/dir", text(&dir)][..], &options].concat(),
            1,
            "unreadable",
        );
        assert!(ran.stdout.ends_with("1 unchanged, 3 removed, 2 skipped, 1 excluded\n"), "{ran:?}");
        assert!(ran.stderr.contains("and 1 more: --replace removes only files"), "{ran:?}");
        assert_eq!(stored_names(agent, "/dir"), kept);
        assert_eq!(
            [agent.ok(&["get", "/dir/noted/note"]), agent.ok(&["get", entry.trim()])],
            ["1\n", "{}\n"]
        );
    });
}

#[test]
fn replace_needs_force_at_the_root_and_with_a_directory_that_has_no_files() {
    let world = World::new();
    let agent = world.machine("a");
    let dir = world.path("disk");
    write_all(&dir, &["photo"]);
    agent.fails(&["file", "put", "-r", "/", text(&dir), "--replace"], 1, "add --force");
    agent.fails(&["file", "put", "/photo", text(&dir.join("photo")), "--replace"], 2, "--recursive");
    agent.ok(&["file", "put", "-r", "/dir", text(&dir), "--replace"]);
    fs::remove_file(dir.join("photo")).unwrap();
    agent.fails(&["file", "put", "-r", "/dir", text(&dir), "--replace"], 1, "its disk is mounted");
    assert_eq!(stored_names(&agent, "/dir"), ["photo"]);
    agent.ok(&["file", "put", "-r", "/", text(&dir), "--replace", "--force"]);
    assert_eq!(agent.ok(&["get", "/"]), "{}\n");
}

#[test]
fn removing_another_machines_files_is_warned_of_with_the_way_back() {
    let world = World::new();
    let desktop = world.machine("desktop");
    let laptop = world.machine("laptop");
    write_all(&world.path("newer"), &["both", "new/a", "new/b", "single"]);
    write_all(&world.path("older"), &["both"]);
    desktop.ok(&["file", "put", "-r", "/dir", text(&world.path("newer"))]);
    let ran = laptop.run(&["file", "put", "-r", "/dir", text(&world.path("older")), "--replace"]);
    assert!(ran.code == 0 && ran.stderr.contains("/dir/single, which desktop stored"), "{ran:?}");
    for command in ran.stderr.split('`').skip(1).step_by(2) {
        assert_eq!(shell(&world, &laptop, command).code, 0, "{command}");
    }
    assert_eq!(super::names_in(&world.path("DIR")), ["a", "b"]);
    assert_eq!(fs::read_to_string(world.path("FILE")).unwrap(), "single");
}

#[test]
fn a_directory_replaces_no_value_in_silence() {
    let world = World::new();
    let (agent, dir) = (world.machine("a"), world.path("dir"));
    write(&dir.join("setting"), "a file");
    write(&dir.join("list/inside"), "a file");
    agent.ok(&["put", "/top", r#"{"setting": "precious", "list": [1, 2]}"#]);
    agent.fails(&["file", "put", "-r", "/top/list", text(&dir), "--replace"], 1, "is no directory");
    let warnings =
        agent.fails(&["file", "put", "-r", "/top", text(&dir)], 0, "agent get /top/setting --at").stderr;
    assert!(warnings.contains("agent get /top/list --at"), "{warnings}");
}
