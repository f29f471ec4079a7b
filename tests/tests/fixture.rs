//! A store that was written in format 1 opens whole, with and without its state.

use std::fs;
use std::path::{Path, PathBuf};

use leaflog::internals::Settings;
use leaflog::{Level, Store};
use leaflog_format::{MachineId, Sha256, decode_checked, encode_checked};
use leaflog_tests::host::{Computer, DAY};
use leaflog_tests::logs::abridge;
use leaflog_tests::programs::files_in;
use leaflog_tests::world::{FOLDER, Machine, STATE, tree};
use serde_json::{Value, json};

fn fixture(part: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1").join(part)
}

fn expected(part: &str) -> Value {
    serde_json::from_slice::<Value>(&fs::read(fixture("expected.json")).unwrap()).unwrap()[part].take()
}

/// The tree with the write that only the state's journal holds.
fn expected_with_state() -> Value {
    let mut tree = expected("tree");
    tree["queued"] = json!(true);
    tree
}

fn load(computer: &Computer, part: &str, to: &str) {
    for file in files_in(&fixture(part)) {
        computer
            .disk
            .put(Path::new(to).join(file.strip_prefix(fixture(part)).unwrap()), fs::read(&file).unwrap());
    }
}

/// A computer that has the folder, at the time when the fixture was written.
fn computer(name: &str) -> Computer {
    let computer = Computer::new(name, 99);
    computer.clock.set(serde_json::from_value(expected("now")).unwrap());
    load(&computer, "folder", FOLDER);
    computer
}

#[track_caller]
fn assert_reads_whole(store: &Store, expected: &Value) {
    store.sync().unwrap();
    assert!(store.is_complete(), "{:?}", store.status());
    assert_eq!(store.verify(Level::Content, true).unwrap().problems, []);
    for snapshot in [store.snapshot(), store.snapshot_uncached().unwrap()] {
        let mut found = tree(&snapshot).unwrap();
        abridge(&mut found);
        assert_eq!(found, *expected);
    }
    for (name, file) in expected["files"].as_object().unwrap() {
        let mut bytes = Vec::new();
        store.open_file(&format!("/files/{name}")).unwrap().copy_to(&mut bytes).unwrap();
        assert_eq!(Sha256::of(&bytes).to_string(), file["$file"]["sha256"]);
    }
}

#[test]
fn the_fixture_has_every_kind_of_file() {
    let names: Vec<_> =
        files_in(&fixture("")).iter().map(|file| file.to_str().unwrap().replace('\\', "/")).collect();
    let kinds = "machine.json head.json /2025/index /2025/merged- /12/merged- /30/index /000001.log /000001.data \
                 .r2.log /loose/ .pack /objects.idx /blocks.idx /index.meta.json /CURRENT .keeper 0000000001.idx \
                 /state.json /joined.json /journal/ /kept/ /last-log";
    let lacking: Vec<_> =
        kinds.split_whitespace().filter(|kind| !names.iter().any(|name| name.contains(kind))).collect();
    assert_eq!(lacking, [""; 0]);
}

#[test]
fn a_new_machine_reads_all_of_the_folder() {
    let machine = Machine::new(computer("new"), Settings::default());
    assert_reads_whole(&machine, &expected("tree"));
    let values =
        |path| machine.history(path).unwrap().into_iter().map(|write| write.value.unwrap().to_string());
    assert_eq!(values("/clash").collect::<Vec<_>>(), [r#""won""#, r#""lost""#]);
    assert_eq!(machine.conflicts("/clash").unwrap().len(), 1);
    assert_eq!(machine.status().unwrap().machines.iter().filter(|machine| machine.retired).count(), 1);
}

#[test]
fn its_owner_goes_on_from_its_state_under_the_same_id() {
    let computer = computer("a");
    load(&computer, "home/state/00000001", STATE);
    // A state knows the inode of a file beside it, and would otherwise see that it has been copied.
    let file = format!("{STATE}/state.json");
    let mut state: Value = decode_checked(&computer.disk.get(&file).unwrap()).unwrap();
    state.as_object_mut().unwrap().remove("checksum");
    state["anchor"] = computer.host().fs.stat(&Path::new(STATE).join("anchor")).unwrap().inode.into();
    computer.disk.put(&file, encode_checked(&state));
    let id: MachineId = serde_json::from_value(state["machine"]["id"].take()).unwrap();

    let machine = Machine::new(computer, Settings::default());
    assert_reads_whole(&machine, &expected_with_state());
    machine.computer.clock.advance(DAY * 400);
    assert!(machine.compact(true).unwrap().logs_rewritten > 0);
    assert_reads_whole(&machine.newcomer(), &expected_with_state());
    assert_eq!(machine.ids(), [id]);
}

#[cfg(unix)]
#[test]
fn the_programs_open_a_copy_of_its_home_and_git_clones_from_it() {
    use leaflog_tests::git::Repo;
    use leaflog_tests::programs::{World, deliver, require};

    let world = World::new();
    let agent = world.agent("copy");
    deliver(&fixture("folder"), &world.folder(), |_| true);
    deliver(&fixture("home"), &agent.home, |_| true);
    agent.ok(&["init", world.folder().to_str().unwrap()]);
    let mut found = agent.json(&["get", "/"]);
    abridge(&mut found);
    assert_eq!(found, expected_with_state());
    agent.ok(&["verify"]);
    if require("git") {
        assert_eq!(json!(Repo::cloned(&agent, "--mirror").refs()), expected("refs"));
    }
}
