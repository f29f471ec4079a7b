//! What `file get` writes to: pipes, devices, links, disks that confuse names, and disks that are full.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};

use leaflog_tests::cloud::{Drive, Fault};
use leaflog_tests::programs::{World, files_in};

use super::{listing, long_text, names_in, shell, text, with_and_without_a_service, write, write_all};

#[test]
fn descriptors_pipes_and_devices_are_written_through_and_not_replaced() {
    with_and_without_a_service(|world, agent| {
        agent.run_with(&["file", "put", "/dir/file", "-"], "stored ");
        let ran = shell(
            world,
            agent,
            "{ printf 'before '; agent file get /dir/file /dev/stdout; printf 'after '; } > log &&
             agent file get /dir/file /dev/fd/3 3>> log && cat log &&
             agent file get /dir/file /dev/stdout && agent file get /dir/file /dev/null &&
             mkdir out && mkfifo out/file && { cat out/file & agent file get /dir/file out/file && wait; }",
        );
        assert_eq!((ran.code, &*ran.stdout), (0, "before stored after stored stored stored "), "{ran:?}");
        agent.fails(&["file", "get", "-r", "/dir", text(&world.path("out"))], 1, "a pipe or a device");
        assert!(world.path("out/file").metadata().unwrap().file_type().is_fifo());
        if cfg!(target_os = "linux") {
            agent.fails(&["file", "get", "/dir/file", "/dev/full"], 1, "No space left");
        }
    });
}

#[test]
fn a_named_link_stays_and_the_file_that_it_leads_to_is_written() {
    let world = World::new();
    let agent = world.machine("a");
    agent.run_with(&["file", "put", "/file", "-"], "stored");
    write(&world.path("real/old"), "old");
    for (link, to) in [("old", "real/old"), ("new", "real/new"), ("away", "unmounted/file"), ("loop", "loop")]
    {
        symlink(to, world.path(link)).unwrap();
    }
    agent.ok(&["file", "get", "/file", text(&world.path("old"))]);
    agent.ok(&["file", "get", "/file", text(&world.path("new"))]);
    agent.fails(&["file", "get", "/file", text(&world.path("away"))], 1, "unmounted/file");
    agent.fails(&["file", "get", "/file", text(&world.path("loop"))], 1, "links");
    agent.fails(&["file", "get", "/file", text(&world.path("absent/"))], 1, "there is no directory");
    assert!(["old", "new", "away", "loop"].iter().all(|link| world.path(link).is_symlink()));
    assert_eq!(listing(&world.path("real")), ["new", "old"].map(|name| (name.into(), "stored".into())));
}

#[test]
fn names_that_the_disk_takes_for_one_are_never_written_over_each_other() {
    let world = World::new();
    let agent = world.machine("a");
    for name in ["README", "Readme", "Sub/a", "sub/b", "É", "é"] {
        agent.run_with(&["file", "put", &format!("/dir/{name}"), "-"], name);
    }
    Drive::of(&agent).evict("folding", Fault::IgnoresCase);
    // The second run meets its own files, and the third one that is spelled as the later of two keys.
    write(&world.path("folding-too/Readme"), "older");
    for (dir, readme) in [("folding", "README"), ("folding", "README"), ("folding-too", "Readme")] {
        let ran =
            agent.fails(&["file", "get", "-r", "/dir", text(&world.path(dir))], 1, "skipped \"Readme\"");
        assert!(ran.stdout.starts_with("3 files written") && ran.stdout.ends_with("3 skipped\n"), "{ran:?}");
        let expected = [(readme, "README"), ("Sub/a", "Sub/a"), ("É", "É")];
        assert_eq!(listing(&world.path(dir)), expected.map(|(name, bytes)| (name.into(), bytes.into())));
    }
    if cfg!(target_os = "linux") {
        for _ in 0..2 {
            agent.ok(&["file", "get", "-r", "/dir", text(&world.path("exact"))]);
            assert_eq!(files_in(&world.path("exact")).len(), 6);
        }
    }
}

#[test]
fn a_file_that_does_not_fit_leaves_the_old_one_and_the_rest_goes_on() {
    let world = World::new();
    let agent = world.machine("a");
    let _service = agent.serve(&[]);
    write_all(&world.path("source"), &["a", "z"]);
    write(&world.path("source/long"), long_text(1));
    agent.ok(&["file", "put", "-r", "/dir", text(&world.path("source"))]);
    write(&world.path("out/long"), "old");
    for command in ["/dir/long out/long", "-r /dir out"] {
        let ran = shell(&world, &agent, &format!("ulimit -f 100; agent file get {command}"));
        assert!(ran.code == 1 && ran.stderr.contains("too large"), "{ran:?}");
        assert_eq!(fs::read_to_string(world.path("out/long")).unwrap(), "old");
    }
    assert_eq!(names_in(&world.path("out")), ["a", "long", "z"]);
}

#[test]
fn zeros_come_back_as_holes() {
    let world = World::new();
    let agent = world.machine("a");
    let mut image = vec![0; 32 << 20];
    for at in [5000, 8191, 8192, 20 << 20] {
        image[at] = 1;
    }
    write(&world.path("source/image"), &image);
    agent.ok(&["file", "put", "-r", "/dir", text(&world.path("source"))]);
    agent.ok(&["file", "get", "/dir/image", text(&world.path("single"))]);
    agent.ok(&["file", "get", "-r", "/dir", text(&world.path("all"))]);
    agent.ok(&["export", text(&world.path("export"))]);
    for copy in
        [world.path("single"), world.path("all/image"), files_in(&world.path("export/files")).remove(0)]
    {
        assert!(fs::read(&copy).unwrap() == image, "{copy:?}");
        // macOS makes no promise to keep a hole.
        assert!(copy.metadata().unwrap().blocks() * 512 < 1 << 20 || cfg!(target_os = "macos"), "{copy:?}");
    }
}
