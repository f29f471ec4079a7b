//! Inputs that change while they are read, or that are empty because the program behind them has failed.

use std::fs::{self, File};
use std::path::Path;
use std::thread;

use leaflog_tests::cloud::{Drive, Fault};
use leaflog_tests::programs::{Agent, Ran, World, eventually};

use super::{long_text, shell, stored_names, text, with_and_without_a_service, write, write_all};

/// Runs a command, and calls `change` once it has read the start of the file called `moving`.
fn changed_midway(agent: &Agent, drive: &Drive, arguments: &[&str], change: impl FnOnce()) -> Ran {
    let hung = drive.hung();
    drive.evict("moving", Fault::HangsMidway);
    thread::scope(|scope| {
        let running = scope.spawn(|| agent.run(arguments));
        eventually("the start to be read", || (drive.hung() > hung).then_some(()));
        change();
        drive.download();
        running.join().unwrap()
    })
}

#[test]
fn a_file_that_is_rewritten_grows_shrinks_or_is_replaced_while_it_is_read_is_read_again() {
    let changes: [fn(&Path); 4] = [
        |file| write(file, long_text(2)),
        |file| write(file, long_text(3) + "more"),
        |file| File::options().write(true).open(file).unwrap().set_len(5).unwrap(),
        |file| {
            write(&file.with_extension("new"), "another");
            fs::rename(file.with_extension("new"), file).unwrap();
        },
    ];
    with_and_without_a_service(|world, agent| {
        let drive = Drive::of(agent);
        let dir = world.path("source");
        let file = dir.join("moving");
        for change in changes {
            for arguments in
                [&["file", "put", "/dir/moving", text(&file)][..], &["file", "put", "-r", "/dir", text(&dir)]]
            {
                agent.ok(&["rm", "/dir"]);
                write(&file, long_text(1));
                let ran = changed_midway(agent, &drive, arguments, || change(&file));
                assert_eq!((ran.code, &*ran.stderr), (0, ""));
                assert!(ran.stdout.is_empty() || ran.stdout.starts_with("1 file stored"), "{ran:?}");
                assert!(agent.ok(&["file", "get", "/dir/moving"]) == fs::read_to_string(&file).unwrap());
            }
        }
    });
}

#[test]
fn a_file_that_never_stands_still_is_skipped_and_its_stored_version_stays() {
    with_and_without_a_service(|world, agent| {
        let dir = world.path("source");
        write_all(&dir, &["moving"]);
        agent.ok(&["file", "put", "-r", "/dir", text(&dir)]);
        write_all(&dir, &["still"]);
        Drive::of(agent).evict("moving", Fault::Grows);
        agent.fails(&["file", "put", "/dir/moving", text(&dir.join("moving"))], 1, "changed each time");
        agent.fails(
            &["file", "put", "-r", "/dir", text(&dir), "--replace"],
            1,
            "moving: it changed each time",
        );
        assert_eq!(stored_names(agent, "/dir"), ["moving", "still"]);
        assert_eq!(agent.ok(&["file", "get", "/dir/moving"]), "moving");
    });
}

#[test]
fn files_that_vanish_during_the_run_are_skipped_and_not_removed() {
    with_and_without_a_service(|world, agent| {
        let dir = world.path("source");
        write_all(&dir, &["moving", "next", "other/inside", "still"]);
        agent.ok(&["file", "put", "-r", "/dir", text(&dir)]);
        write(&dir.join("moving"), long_text(1));
        let arguments = ["file", "put", "-r", "/dir", text(&dir), "--replace"];
        let ran = changed_midway(agent, &Drive::of(agent), &arguments, || {
            write(&dir.join("moving"), "");
            fs::remove_file(dir.join("moving")).unwrap();
            fs::remove_file(dir.join("next")).unwrap();
            fs::remove_dir_all(dir.join("other")).unwrap();
        });
        assert!(ran.code == 1 && ran.stdout.ends_with("1 unchanged, 3 skipped\n"), "{ran:?}");
        assert_eq!(stored_names(agent, "/dir"), ["moving", "next", "other/inside", "still"]);
        assert_eq!(agent.ok(&["file", "get", "/dir/moving"]), "moving");
    });
}

#[test]
fn replace_keeps_what_is_written_to_the_store_during_the_run() {
    let world = World::new();
    let agent = world.machine("a");
    let _service = agent.serve(&[]);
    let dir = world.path("source");
    write_all(&dir, &["deleted", "rewritten"]);
    agent.ok(&["file", "put", "-r", "/dir", text(&dir)]);
    fs::remove_dir_all(&dir).unwrap();
    // This is more than the pipe and the buffers hold, so the call has begun by the time that the next file is read.
    write(&dir.join("first"), long_text(1));
    write(&dir.join("moving"), long_text(2));
    let arguments = ["file", "put", "-r", "/dir", text(&dir), "--replace"];
    let ran = changed_midway(&agent, &Drive::of(&agent), &arguments, || {
        for path in ["/dir/added", "/dir/rewritten"] {
            assert_eq!(agent.run_with(&["file", "put", path, "-"], "meanwhile").code, 0);
        }
    });
    assert!(ran.code == 0 && ran.stderr.contains("kept /dir/rewritten"), "{ran:?}");
    assert_eq!(stored_names(&agent, "/dir"), ["added", "first", "moving", "rewritten"]);
}

#[test]
fn an_import_whose_file_changes_while_it_is_read_takes_only_the_new_version() {
    with_and_without_a_service(|world, agent| {
        let file = world.path("moving.jsonl");
        let rows = |ids: std::ops::Range<u32>| -> String {
            ids.map(|id| format!("{{\"id\": {id}, \"text\": \"{}\"}}\n", "x".repeat(50_000))).collect()
        };
        write(&file, rows(100..200));
        let arguments = ["import", "/rows", text(&file), "--key", "id"];
        let ran = changed_midway(agent, &Drive::of(agent), &arguments, || write(&file, rows(200..202)));
        assert_eq!((ran.code, &*agent.ok(&["ls", "/rows"])), (0, "200\n201\n"), "{ran:?}");
    });
}

#[test]
fn stdin_that_is_a_file_is_stored_from_where_others_have_left_it() {
    with_and_without_a_service(|world, agent| {
        write(&world.path("input"), "heading\nbody\n");
        let ran =
            shell(world, agent, "{ read heading; agent file put /body -; } < input && agent file get /body");
        assert_eq!(ran.stdout, "body\n", "{ran:?}");
    });
}

#[test]
fn an_empty_dump_over_last_nights_is_warned_of_with_the_way_back() {
    with_and_without_a_service(|world, agent| {
        let put = |bytes: &str| agent.run_with(&["file", "put", "/backups/shop.sql", "-"], bytes);
        assert_eq!([put("").stderr, put("").stderr, put("last night").stderr], ["", "", ""]);
        let ran = put("");
        assert!(ran.code == 0 && ran.stderr.contains("is now replaced by an empty file"), "{ran:?}");
        let command = ran.stderr.split('`').nth(1).unwrap().replace("FILE", "-");
        assert_eq!(shell(world, agent, &command).stdout, "last night");

        put("tonight");
        write(&world.path("backups/shop.sql"), "");
        let ran = agent.run(&["file", "put", "-r", "/backups", text(&world.path("backups"))]);
        assert!(ran.code == 0 && ran.stderr.contains("/backups/shop.sql, which this machine"), "{ran:?}");
    });
}
