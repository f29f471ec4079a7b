//! The real programs on file systems that refuse things, which `refusals.c` imitates.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use leaflog_tests::git::noise;
use leaflog_tests::programs::{Agent, Ran, World, files_in, fingerprint, finish, require};
use serde_json::Value;

/// An agent for which the files beneath one directory refuse one kind of call.
struct Refused<'a> {
    agent: &'a Agent,
    library: PathBuf,
    kind: &'static str,
    dir: PathBuf,
}

impl<'a> Refused<'a> {
    fn new(world: &World, agent: &'a Agent, kind: &'static str, dir: &Path) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/refusals.c");
        let library = world.path("refusals.so");
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&library, &source])
            .arg("-ldl")
            .status();
        assert!(built.unwrap().success());
        Self { agent, library, kind, dir: dir.into() }
    }

    fn refusing(&self, command: &mut Command, stdin: &[u8]) -> Ran {
        command.env("LD_PRELOAD", &self.library).env("REFUSE", self.kind).env("REFUSE_IN", &self.dir);
        finish(command, stdin)
    }

    fn run(&self, arguments: &[&str]) -> Ran {
        self.refusing(self.agent.command().args(arguments), &[])
    }

    #[track_caller]
    fn ok(&self, arguments: &[&str]) -> Ran {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "with {} refused, agent {arguments:?}: {ran:?}", self.kind);
        ran
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Joins, writes one of everything, deletes some, compacts and exports. It returns all that was warned of.
fn live_a_life(world: &World, agent: &Refused) -> String {
    let input = world.path("input");
    let mut warnings = agent.ok(&["init", text(&world.folder())]).stderr;
    for (number, name) in ["/first", "/second"].into_iter().enumerate() {
        fs::write(&input, noise(number as u64, 1 << 20)).unwrap();
        warnings += &agent.ok(&["file", "put", name, text(&input)]).stderr;
        warnings += &agent.ok(&["put", "/count", &number.to_string()]).stderr;
    }
    let export = world.path("export");
    let steps: [&[&str]; 6] = [
        &["pack", "build"],
        &["rm", "/first"],
        &["compact", "--discard-history"],
        &["sync"],
        &["verify", "--rehash"],
        &["export", text(&export)],
    ];
    steps.into_iter().for_each(|step| warnings += &agent.ok(step).stderr);
    let reader = world.machine("reader");
    assert_eq!(reader.json(&["get", "/count"]), 1);
    reader.ok(&["verify"]);
    warnings
}

#[test]
fn everything_works_where_nothing_can_be_synced() {
    let world = World::new();
    let agent = world.agent("a");
    assert_eq!(live_a_life(&world, &Refused::new(&world, &agent, "sync", &world.path(""))), "");
}

#[test]
fn everything_works_where_no_time_or_mode_can_be_set() {
    let world = World::new();
    let agent = world.agent("a");
    assert_eq!(live_a_life(&world, &Refused::new(&world, &agent, "metadata", &world.folder())), "");
}

#[test]
fn a_rename_is_tried_again_while_another_program_holds_the_file() {
    let world = World::new();
    let agent = world.agent("a");
    assert_eq!(live_a_life(&world, &Refused::new(&world, &agent, "held", &world.folder())), "");
}

#[test]
fn a_folder_that_refuses_deletions_costs_only_warnings() {
    let world = World::new();
    let agent = world.agent("a");
    let warnings = live_a_life(&world, &Refused::new(&world, &agent, "deletion", &world.folder()));
    for expected in ["files cannot be deleted", "could not delete the logs", "could not delete old packs"] {
        assert!(warnings.contains(expected), "{warnings}");
    }
    agent.ok(&["machine", "retire", "reader"]);
    assert!(agent.json(&["compact", "--json"])["bytes_freed"].as_u64() > Some(1 << 20));
}

#[test]
fn init_and_doctor_name_the_setting_of_a_mount_that_cannot_append() {
    let world = World::new();
    let agent = world.agent("a");
    let refused = Refused::new(&world, &agent, "append", &world.folder());
    assert!(refused.ok(&["init", text(&world.folder())]).stderr.contains("--vfs-cache-mode writes"));
    assert!(refused.ok(&["doctor"]).stdout.contains("--vfs-cache-mode writes"));
    assert_eq!(agent.ok(&["doctor"]), "All is well.\n");
}

#[test]
fn a_new_computer_reads_verifies_exports_and_clones_from_a_read_only_folder() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let writer = world.machine("writer");
    writer.ok(&["put", "/note", "1"]);
    writer.run_with(&["file", "put", "/file", "-"], "content");
    writer.ok(&["seal"]);
    writer.ok(&["put", "/note", "2"]);
    let programs = world.path("programs");
    fs::create_dir(&programs).unwrap();
    std::os::unix::fs::symlink(&writer.program, programs.join("git-remote-leaflog")).unwrap();
    let git = |agent: &Agent, script: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(world.path("")).env("LEAFLOG_HOME", &agent.home);
        command.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
        command.env("GIT_CONFIG_GLOBAL", "/dev/null");
        command
    };
    let script = "git init -q work; cd work; echo text > readme; git add readme; \
                  git -c user.name=writer -c user.email=writer@example.org commit -qm first; \
                  git push -q leaflog::code HEAD:refs/heads/main";
    let pushed = finish(&mut git(&writer, script), &[]);
    assert_eq!(pushed.code, 0, "{pushed:?}");
    writer.ok(&["repo", "recompact", "code"]);
    let before = fingerprint(&world.folder());

    let agent = world.agent("guest");
    let guest = Refused::new(&world, &agent, "writing", &world.folder());
    assert!(guest.ok(&["init", text(&world.folder())]).stdout.contains("only reads"));
    assert_eq!(guest.ok(&["get", "/note"]).stdout, "2\n");
    assert_eq!(guest.ok(&["get", "/note", "--no-cache", "--require-complete"]).stdout, "2\n");
    assert_eq!(guest.ok(&["file", "get", "/file", "-"]).stdout, "content");
    assert_eq!(guest.run(&["get", "/absent"]).code, 3);
    let export = world.path("export");
    let steps: [&[&str]; 7] = [
        &["verify", "--rehash"],
        &["doctor"],
        &["history", "/note"],
        &["status", "--check"],
        &["sync"],
        &["wait", "--timeout", "5"],
        &["export", text(&export)],
    ];
    steps.into_iter().for_each(|step| assert!(!guest.ok(step).stderr.contains("could not"), "{step:?}"));
    let cloned = guest.refusing(&mut git(&agent, "git clone -q leaflog::code clone; cat clone/readme"), &[]);
    assert_eq!(cloned.stdout, "text\n", "{cloned:?}");
    for write in [&["put", "/note", "3"][..], &["file", "put", "/other", "/dev/null"]] {
        let ran = guest.run(write);
        assert!(ran.code == 1 && ran.stderr.contains("only reads"), "{ran:?}");
    }
    assert_eq!(fingerprint(&world.folder()), before);

    // Another store in the folder's place is not joined by accident.
    fs::rename(world.folder(), world.path("aside")).unwrap();
    world.machine("stranger");
    agent.fails(&["put", "/note", "3"], 1, "only reads");
    fs::remove_dir_all(world.folder()).unwrap();
    fs::rename(world.path("aside"), world.folder()).unwrap();

    agent.ok(&["put", "/note", "3"]);
    assert_eq!(writer.json(&["get", "/note", "--require-complete"]), 3);
}

#[test]
fn a_full_home_still_answers_from_its_cache_with_a_warning() {
    let world = World::new();
    let [a, b] = ["a", "b"].map(|name| world.machine(name));
    a.ok(&["put", "/old", "1"]);
    b.ok(&["sync"]);
    a.ok(&["put", "/new", "2"]);
    let full = Refused::new(&world, &b, "space", &b.home);
    let old = full.ok(&["get", "/old"]);
    assert!(old.stdout == "1\n" && old.stderr.contains("free some space"), "{old:?}");
    assert_eq!(full.run(&["get", "/new"]).code, 4);
    let status: Value = serde_json::from_str(&full.ok(&["status", "--json"]).stdout).unwrap();
    assert!(
        status["complete"] == false && status["warnings"].to_string().contains("free some space"),
        "{status}"
    );
    assert_eq!(b.json(&["get", "/new"]), 2);
}

#[test]
fn a_lack_of_descriptors_is_named_and_is_never_damage_or_delay() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/x", "1"]);
    agent.ok(&["seal"]);
    let short = Refused::new(&world, &agent, "descriptors", &world.folder());
    for command in [&["doctor"][..], &["verify", "--rehash"], &["history", "/x"]] {
        let ran = short.run(command);
        assert!(ran.code == 1 && ran.stderr.contains("ulimit -n"), "{command:?}: {ran:?}");
    }
    agent.ok(&["status", "--check"]);
    assert!(files_in(&world.folder()).iter().all(|file| !text(file).contains("probe")));
}
