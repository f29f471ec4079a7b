//! Where `export` and `load` write.

use std::fs;

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{World, require};

use super::shell;

#[test]
fn a_dash_is_never_the_name_of_a_directory() {
    let world = World::new();
    let agent = world.machine("a");
    for command in ["export -", "load -", "file put -r /dir -", "file get -r / -"] {
        let ran = shell(&world, &agent, &format!("agent {command}"));
        assert!(ran.code == 1 && ran.stderr.contains("name a directory"), "{ran:?}");
    }
    fs::create_dir(world.path("-")).expect("no command has made it");
    let ran = shell(
        &world,
        &agent,
        "echo 1 | agent import /n - && echo 2 | agent file put /f - && agent file get /f -",
    );
    assert!(ran.code == 0 && ran.stdout.ends_with("2\n"), "{ran:?}");
}

#[test]
fn export_and_load_use_the_temporary_directory_of_the_command_and_not_of_the_service() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.commit("file", "content");
    repo.ok("push origin main");
    let _service = agent.serve(&[]);
    fs::create_dir(world.path("roomy")).unwrap();
    for command in ["export backup", "load --merge backup"] {
        let ran = shell(&world, &agent, &format!("export TMPDIR=absent; agent {command}"));
        assert!(ran.code == 1 && ran.stderr.contains(super::text(&world.path("absent"))), "{ran:?}");
        let ran = shell(&world, &agent, &format!("export TMPDIR=roomy; agent {command}"));
        assert_eq!(ran.code, 0, "{ran:?}");
    }
}
