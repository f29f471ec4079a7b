//! Links in the folder, which must not lead a write or a deletion out of it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use leaflog_tests::programs::{Agent, World, deliver, files_in};
use serde_json::json;

fn contents(dir: &Path) -> Vec<(Vec<u8>, PathBuf)> {
    files_in(dir).into_iter().map(|file| (fs::read(&file).unwrap(), file)).collect()
}

/// Each kind of work that writes to the folder or deletes from it. Any of them may be refused.
fn work(agent: &Agent, round: u32) {
    agent.ok(&["put", &format!("/kept/{round}"), "1"]);
    agent.run_with(&["file", "put", "/file", "-"], round.to_string());
    for command in [
        &["pack", "build"][..],
        &["pack", "retire-loose", "--apply"],
        &["compact", "--discard-history"],
        &["doctor", "--repair"],
    ] {
        let ran = agent.run(command);
        assert!([0, 1, 4, 5].contains(&ran.code), "{command:?}: {ran:?}");
    }
}

/// A machine with a sealed day, an open one, a pack and a loose object; and its directory.
fn busy_machine(world: &World) -> (Agent, PathBuf) {
    let agent = world.machine("a");
    work(&agent, 0);
    assert_eq!(agent.run_with(&["file", "put", "/loose", "-"], "loose").code, 0);
    let own = world.folder().join("machines").join(agent.id());
    (agent, own)
}

#[test]
fn a_link_in_the_place_of_a_file_is_never_written_through() {
    let world = World::new();
    let ((agent, own), outside) = (busy_machine(&world), world.path("outside"));
    deliver(&own, &outside, |_| true);
    let victim = outside.join("victim");
    fs::write(&victim, "precious").unwrap();
    for (number, file) in files_in(&own).iter().enumerate() {
        fs::remove_file(file).unwrap();
        symlink(outside.join(file.strip_prefix(&own).unwrap()), file).unwrap();
        let name = file.file_name().unwrap().to_str().unwrap();
        let temporary = file.with_file_name(format!("~syncthing~leaflog-{name}.tmp"));
        let is_hard = name == "head.json" || number % 2 == 0;
        if is_hard { fs::hard_link(&victim, temporary) } else { symlink(&victim, temporary) }.unwrap();
        if name == "000001.log" {
            symlink(outside.join("new"), file.with_file_name("000002.log")).unwrap();
        }
    }
    let before = contents(&outside);
    work(&agent, 1);
    assert!(contents(&outside) == before);
    assert_eq!(world.machine("b").json(&["get", "/kept"]), json!({"0": 1, "1": 1}));
}

#[test]
fn a_link_in_the_place_of_a_directory_is_named_and_never_followed() {
    let world = World::new();
    let ((agent, own), outside) = (busy_machine(&world), world.path("outside"));
    let open_day = files_in(&own).into_iter().rfind(|file| file.ends_with("000001.log")).unwrap();
    let year = open_day.ancestors().nth(3).unwrap().to_owned();
    for (round, dir) in (1..).zip([year, own.join("objects/loose"), own.join("objects"), own]) {
        println!("{}", dir.display());
        fs::rename(&dir, &outside).unwrap();
        symlink(&outside, &dir).unwrap();
        let before = contents(&outside);
        work(&agent, round);
        if round == 1 {
            assert!(agent.ok(&["status"]).contains("is not a real directory"));
        }
        assert!(contents(&outside) == before);
        fs::remove_file(&dir).unwrap();
        fs::rename(&outside, &dir).unwrap();
        agent.ok(&["sync"]);
    }
    assert_eq!(world.machine("b").json(&["ls", "/kept", "--count"]), 5);
}

#[test]
fn a_folder_whose_machines_is_a_link_is_not_joined() {
    let world = World::new();
    for dir in [world.folder(), world.path("outside")] {
        fs::create_dir(dir).unwrap();
    }
    symlink(world.path("outside"), world.folder().join("machines")).unwrap();
    world.agent("a").fails(&["init", world.folder().to_str().unwrap()], 1, "not a real directory");
    fs::remove_dir(world.path("outside")).expect("it is still empty");
}
