//! A file that only its owner could read is restored so.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use leaflog_tests::programs::{Agent, World, deliver, files_in};

use super::{mode, text, with_and_without_a_service, write};

fn write_with_mode(path: &Path, bits: u32) {
    write(path, path.file_name().unwrap().as_encoded_bytes());
    fs::set_permissions(path, Permissions::from_mode(bits)).unwrap();
}

/// A new machine on a copy of the store that release 1 has written.
fn machine_of_format_1(world: &World) -> Agent {
    let folder = world.path("format-1");
    deliver(&Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1/folder"), &folder, |_| true);
    world.machine_in("new", &folder)
}

#[test]
fn a_private_file_is_restored_private_alone_in_a_directory_and_over_an_open_one() {
    with_and_without_a_service(|world, agent| {
        let agent = &agent.after_shell("umask 022");
        let (source, target) = (world.path("source"), world.path("target"));
        let modes = [("key", 0o600, 0o600), ("script", 0o700, 0o700), ("group", 0o640, 0o644)];
        modes.iter().for_each(|(name, bits, _)| write_with_mode(&source.join(name), *bits));
        agent.ok(&["file", "put", "-r", "/dir", text(&source)]);
        assert_eq!(agent.json(&["get", "/dir/key"])["$file"]["private"], true);
        assert_eq!(agent.json(&["get", "/dir/group"])["$file"].get("private"), None);

        write_with_mode(&target.join("key"), 0o644);
        let counts = agent.json(&["file", "get", "-r", "/dir", text(&target), "--json"]);
        assert_eq!((&counts["changed"], &counts["new"]), (&1.into(), &2.into()));
        modes.iter().for_each(|(name, _, bits)| assert_eq!(mode(&target.join(name)), *bits, "{name}"));

        agent.ok(&["file", "put", "/alone", text(&source.join("key"))]);
        write_with_mode(&world.path("open"), 0o666);
        for name in ["new", "open"] {
            agent.ok(&["file", "get", "/alone", text(&world.path(name))]);
            assert_eq!(mode(&world.path(name)), 0o600);
        }

        write_with_mode(&source.join("key"), 0o644);
        assert_eq!(agent.json(&["file", "put", "-r", "/dir", text(&source), "--json"])["changed"], 1);
        assert_eq!(agent.json(&["get", "/dir/key"])["$file"].get("private"), None);
    });
}

#[test]
fn a_store_of_format_1_takes_a_private_file_with_a_warning_until_it_is_upgraded() {
    let world = World::new();
    let agent = machine_of_format_1(&world);
    let key = world.path("source/key");
    write_with_mode(&key, 0o600);
    for arguments in [
        &["file", "put", "/key", text(&key)][..],
        &["file", "put", "-r", "/dir", text(&world.path("source"))],
    ] {
        let ran = agent.run(arguments);
        assert!(ran.code == 0 && ran.stderr.contains("run `agent upgrade`"), "{}", ran.stderr);
    }
    assert_eq!(agent.json(&["get", "/key"])["$file"].get("private"), None);

    agent.fails(&["upgrade"], 1, "have not said that they can read format 2");
    let ran = agent.run(&["upgrade", "--force"]);
    assert!(
        ran.stdout.starts_with("Upgraded to format 2.") && ran.stderr.contains("doctor --repair"),
        "{}",
        ran.stderr
    );
    assert_eq!(agent.json(&["status", "--json"])["format"], 2);
    agent.ok(&["file", "put", "/key", text(&key)]);
    assert_eq!(agent.json(&["get", "/key"])["$file"]["private"], true);
}

#[test]
fn a_file_from_stdin_is_as_private_as_the_one_that_it_replaces() {
    let world = World::new();
    let agent = world.machine("a");
    write_with_mode(&world.path("key"), 0o600);
    agent.ok(&["file", "put", "/key", text(&world.path("key"))]);
    for path in ["/key", "/other"] {
        assert_eq!(agent.run_with(&["file", "put", path, "-"], "new").code, 0);
        assert_eq!(agent.json(&["get", path])["$file"].get("private").is_some(), path == "/key");
    }
}

#[test]
fn an_export_keeps_a_file_private_and_a_store_of_format_1_refuses_it_whole() {
    let world = World::new();
    let (agent, export) = (world.machine("a").after_shell("umask 022"), world.path("export"));
    write_with_mode(&world.path("key"), 0o600);
    agent.ok(&["add", "/entries", "{}"]);
    agent.ok(&["file", "put", "/key", text(&world.path("key"))]);
    agent.ok(&["export", text(&export)]);
    assert_eq!(Vec::from_iter(files_in(&export.join("files")).iter().map(|file| mode(file))), [0o600]);

    let older = machine_of_format_1(&world);
    let before = older.ok(&["get", "/"]);
    older.fails(&["load", text(&export)], 1, "agent upgrade");
    assert_eq!(older.ok(&["get", "/"]), before);
}
