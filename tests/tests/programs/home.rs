//! The home: joining, several stores, the configuration, and folders that move or go missing.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use leaflog::{ErrorKind, Store};
use leaflog_tests::programs::{World, deliver, eventually, files_in, fingerprint, finish, write_program};
use serde_json::json;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn init_says_whether_it_created_or_joined() {
    let world = World::new();
    let (a, b, folder) = (world.agent("a"), world.agent("b"), world.folder());
    a.fails(&["get", "/"], 1, "agent init");
    a.fails(&["init", text(&folder), "--join"], 1, text(&folder));
    fs::write(world.path("file"), "").unwrap();
    a.fails(&["init", text(&world.path("file"))], 1, "file");
    assert!(!folder.exists());
    assert_eq!(a.json(&["store", "list", "--json"]), json!([]));

    assert!(a.ok(&["init", text(&folder)]).starts_with("Created"));
    assert!(a.ok(&["init", text(&folder)]).contains("already"));
    a.fails(&["init", text(&folder), "--name", "new"], 0, "machine rename");
    assert!(b.ok(&["init", text(&folder), "--join"]).starts_with("Joined"));
    assert_eq!(fs::read_dir(folder.join("machines")).unwrap().count(), 2);
    assert_eq!(a.home.join("state").metadata().unwrap().mode() & 0o077, 0);
}

#[test]
fn inits_at_once_on_one_home_make_one_machine() {
    let world = World::new();
    let agent = world.agent("a");
    let inits: Vec<_> = (0..4).map(|_| agent.start(&["init", text(&world.folder())])).collect();
    assert!(inits.into_iter().all(|mut init| init.wait() == 0));
    assert_eq!(fs::read_dir(world.folder().join("machines")).unwrap().count(), 1);
}

#[test]
fn a_home_inside_the_folder_is_refused_even_through_a_link() {
    let world = World::new();
    fs::create_dir(world.folder()).unwrap();
    symlink(world.folder(), world.path("link")).unwrap();
    for home in [world.folder().join("home"), world.path("link/deep/home"), world.folder()] {
        world.agent("a").fails(
            &["init", text(&world.folder()), "--home", text(&home)],
            1,
            "inside the folder",
        );
    }
    assert_eq!(fs::read_dir(world.folder()).unwrap().count(), 0);
}

#[test]
fn without_a_home_the_platforms_places_are_used() {
    let world = World::new();
    let mut command = world.agent("a").command();
    command.env_clear().env("HOME", world.path("user")).args(["init", text(&world.folder())]);
    assert_eq!(finish(&mut command, b"").code, 0);
    let files = files_in(&world.path("user"));
    assert!(
        ["leaflog/config.toml", "joined.json"].iter().all(|end| files.iter().any(|file| file.ends_with(end)))
    );
}

#[test]
fn among_several_stores_a_command_never_guesses() {
    let world = World::new();
    let agent = world.machine_in("a", &world.path("My Notes"));
    agent.fails(&["init", text(&world.path("other")), "--alias", "my-notes"], 1, "already has the alias");
    agent.fails(&["init", text(&world.path("other")), "--alias", "../up"], 1, "cannot be an alias");
    agent.ok(&["init", text(&world.path("other")), "--alias", "work"]);
    agent.fails(&["put", "/x", "0"], 1, "my-notes, work");
    agent.fails(&["get", "/", "--store", "play"], 1, "my-notes, work");
    agent.ok(&["put", "/x", "1", "--store", "work"]);
    agent.ok(&["--folder", text(&world.path("My Notes")), "put", "/x", "2"]);
    agent.fails(&["get", "/x", "--store", "work", "--folder", "any"], 2, "cannot be used with");
    let mut against_the_environment = agent.command();
    against_the_environment
        .env("LEAFLOG_STORE", "work")
        .args(["get", "/x", "--folder"])
        .arg(world.path("My Notes"));
    assert_eq!(finish(&mut against_the_environment, b"").stdout, "2\n");

    agent.configure("# mine\nwide_index = true\n");
    agent.ok(&["store", "default", "work"]);
    assert!(
        fs::read_to_string(agent.home.join("config.toml")).unwrap().contains("# mine\nwide_index = true")
    );
    assert_eq!(agent.json(&["get", "/x"]), 1);
    let listed = agent.json(&["store", "list", "--json"]);
    assert_eq!([&listed[0]["default"], &listed[1]["default"]], [false, true]);

    let machine = agent.json(&["status", "--json"])["machine"]["id"].clone();
    let service = agent.serve(&[]);
    agent.fails(&["store", "forget", "work"], 1, "stop it first");
    drop(service);
    agent.ok(&["store", "forget", "work"]);
    assert_eq!(agent.json(&["get", "/x"]), 2);
    assert_eq!(agent.json(&["init", text(&world.path("other")), "--json"])["machine"], machine);
    assert_eq!(agent.json(&["get", "/x", "--store", "other"]), 1);
}

#[test]
fn a_moved_folder_keeps_its_machine_and_a_copy_does_not() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/x", "1"]);
    let machine = agent.json(&["status", "--json"])["machine"]["id"].clone();
    agent.configure("poll_interval = '100ms'");
    let _service = agent.serve(&[]);
    let moved = world.path("moved");
    fs::rename(world.folder(), &moved).unwrap();
    assert_eq!(agent.json(&["init", text(&moved), "--json"])["machine"], machine);
    eventually("the service to follow", || {
        let status: serde_json::Value =
            serde_json::from_str(&agent.run(&["status", "--json"]).stdout).ok()?;
        (status["folder"] == text(&moved) && status["service"]["running"] == true).then_some(())
    });
    assert_eq!(agent.run(&["put", "/y", "2"]).stderr, "");
    assert_eq!(world.machine_in("b", &moved).json(&["get", "/"]), json!({"x": 1, "y": 2}));

    let copy = world.path("copy");
    deliver(&moved, &copy, |_| true);
    agent.fails(&["--folder", text(&copy), "get", "/"], 1, "has not joined");
    assert_ne!(agent.json(&["init", text(&copy), "--json"])["machine"], machine);
}

#[test]
fn a_read_only_folder_is_named_and_loses_nothing() {
    let world = World::new();
    let mut agent = world.agent("a");
    fs::create_dir(world.folder()).unwrap();
    // Permissions do not bind root, so root runs the program as nobody.
    let is_root = world.folder().metadata().unwrap().uid() == 0;
    write_program(&world.path("agent"), fs::read(&agent.program).unwrap());
    agent.program = world.path("agent");
    let run = |arguments: &[&str]| {
        let mut command = agent.command();
        if is_root {
            command.uid(65534).gid(65534);
        }
        finish(command.args(arguments), b"")
    };
    let permit = |dir: &Path, mode| fs::set_permissions(dir, Permissions::from_mode(mode)).unwrap();
    permit(&world.path(""), 0o777);
    permit(&world.folder(), 0o555);
    let refused = run(&["init", text(&world.folder())]);
    assert!(refused.code == 1 && refused.stderr.contains("give this user access"), "{refused:?}");

    permit(&world.folder(), 0o777);
    assert_eq!(run(&["init", text(&world.folder())]).code, 0);
    let own = fs::read_dir(world.folder().join("machines")).unwrap().next().unwrap().unwrap().path();
    let down_to_today =
        |dir: &PathBuf| fs::read_dir(dir).unwrap().flatten().map(|it| it.path()).find(|it| it.is_dir());
    let own: Vec<_> = std::iter::successors(Some(own), down_to_today).collect();
    own.iter().for_each(|dir| permit(dir, 0o555));
    let queued = run(&["put", "/x", "1"]);
    assert!(
        queued.code == 0 && queued.stderr.contains("queued") && queued.stderr.contains("access"),
        "{queued:?}"
    );
    own.iter().for_each(|dir| permit(dir, 0o755));
    assert_eq!(run(&["sync"]).code, 0);
    assert_eq!(world.machine("b").json(&["get", "/x"]), 1);
}

#[test]
fn a_mistake_in_the_config_is_named() {
    let world = World::new();
    let agent = world.machine("a");
    agent.configure("\nhistory_window = 'a while'");
    agent.fails(&["get", "/"], 1, "config.toml: line 2");
    agent.configure("default_store = 'folder'\nhttp = '0.0.0.0:7171'");
    agent.fails(&["service", "install", "--print"], 1, "loopback");
}

#[test]
fn the_history_window_of_the_config_is_obeyed() {
    let world = World::new();
    let agent = world.machine("a");
    let many: serde_json::Map<_, _> =
        (0..3000).map(|number| (format!("key-{number}"), json!(number))).collect();
    assert_eq!(agent.run_with(&["put", "/many", "-"], json!(many).to_string()).code, 0);
    agent.ok(&["seal"]);
    agent.ok(&["rm", "/many"]);
    let revisions_after_compacting = || {
        for step in ["seal", "compact", "seal", "compact"] {
            agent.ok(&[step]);
        }
        agent.ok(&["history", "/many/key-1234", "--json"]).matches("\"value\": 1234").count()
    };
    assert_eq!(revisions_after_compacting(), 1);
    agent.configure("[stores.folder]\nhistory_window = '0s'");
    assert_eq!(revisions_after_compacting(), 0);
}

#[test]
fn reading_writes_nothing_to_the_folder_and_no_cache_builds_none() {
    let world = World::new();
    let (a, b) = (world.machine("a"), world.machine("b"));
    a.ok(&["put", "/x", "1"]);
    a.ok(&["seal"]);
    let (folder, cache) = (fingerprint(&world.folder()), fingerprint(&b.home.join("cache")));
    assert_eq!(b.json(&["get", "/x", "--no-cache"]), 1);
    assert_eq!(fingerprint(&b.home.join("cache")), cache);
    for arguments in
        [&["get", "/x"][..], &["ls"], &["status"], &["history", "/x"], &["conflicts"], &["verify"]]
    {
        b.ok(arguments);
    }
    assert_eq!(fingerprint(&world.folder()), folder);
    let warm = fingerprint(&b.home);
    b.ok(&["get", "/x"]);
    assert_eq!(fingerprint(&b.home), warm);
}

#[test]
fn an_embedded_store_with_a_background_thread_reads_and_acknowledges_unasked() {
    let world = World::new();
    let (agent, home) = (world.machine("a"), world.path("app"));
    let store = Store::options().name("app").background(true).open(world.folder(), &home).unwrap();
    assert_eq!(Store::open(world.folder(), &home).err().unwrap().kind(), ErrorKind::Busy);
    agent.ok(&["put", "/x", "1"]);
    assert_eq!(agent.ok(&["wait", "--peer", "app", "--timeout", "60"]), "app\n");
    assert_eq!(store.get::<u32>("/x").unwrap(), Some(1));

    drop(store);
    fs::rename(world.folder(), world.path("away")).unwrap();
    assert_eq!(Store::open(world.folder(), &home).unwrap().get::<u32>("/x").unwrap(), Some(1));
    assert!(!world.folder().exists());
}
