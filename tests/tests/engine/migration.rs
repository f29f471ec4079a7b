//! A state of release 1 opens whole.
//!
//! Release 1 wrote `fixtures/state-1`. Its machine sealed a day that its peer has not acknowledged, wrote in the next,
//! lost its folder, queued four more writes, and was killed. Each of the three parts has a batch from [`request`].

use std::fs;
use std::path::{Path, PathBuf};

use leaflog::internals::Settings;
use leaflog::{Batch, ErrorKind};
use leaflog_format::{decode_checked, encode_checked};
use leaflog_tests::host::Computer;
use leaflog_tests::programs::files_in;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::{FOLDER, Machine, STATE};
use serde_json::{Value, json};

use super::journal::{frames, refusal};

fn fixture(part: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/state-1").join(part)
}

fn expected() -> Value {
    serde_json::from_slice(&fs::read(fixture("expected.json")).unwrap()).unwrap()
}

fn saved_state(computer: &Computer) -> Value {
    decode_checked(&computer.disk.get(format!("{STATE}/state.json")).unwrap()).unwrap()
}

/// The machine of the fixture, stopped, and not yet opened by this release.
fn old_machine() -> Machine {
    let mut machine = Machine::new(Computer::new("a", 1), Settings::default());
    machine.stop();
    let computer = &machine.computer;
    for (part, to) in [("folder", FOLDER), ("state", STATE)] {
        computer.disk.remove(to);
        for file in files_in(&fixture(part)) {
            let name = file.strip_prefix(fixture(part)).unwrap();
            computer.disk.put(Path::new(to).join(name), fs::read(&file).unwrap());
        }
    }
    // A state knows the inode of a file beside it, and would otherwise see that it has been copied.
    let mut state = saved_state(computer);
    state.as_object_mut().unwrap().remove("checksum");
    state["anchor"] = computer.host().fs.stat(&Path::new(STATE).join("anchor")).unwrap().inode.into();
    computer.disk.put(format!("{STATE}/state.json"), encode_checked(&state));
    computer.disk.write_back();
    machine
}

fn request(key: &str) -> leaflog::Result<Batch> {
    let mut batch = Batch::new();
    match key {
        "sealed" => batch.add("/list", &json!({"text": "é \"1\"\n", "n": [1.10]}))?,
        "queued" => batch.add("/list", &json!({"queued": true}))?,
        _ => {
            batch.if_absent("/a")?.put("/a", &1)?.test("/a", &1)?.if_match("/a", "*")?;
            batch.add("/list", &json!({}))?.add_owned("$0/parts", &json!({}), "$0")?.link("/link", "$0")?;
            batch.patch("/b", &json!({"c": true}))?.remove("/a")?
        }
    };
    batch.idempotency_key(key);
    Ok(batch)
}

#[track_caller]
fn assert_is_whole(machine: &Machine) {
    for (key, added) in expected()["added"].as_object().unwrap() {
        assert_eq!(json!(machine.commit(request(key).unwrap()).unwrap().added), *added);
    }
    machine.sync().unwrap();
    let mut tree = machine.newcomer().tree();
    assert_eq!(machine.tree(), tree);
    tree.as_object_mut().unwrap().remove("new");
    assert_eq!(tree.as_object_mut().unwrap().remove("large"), Some(json!("x".repeat(70_000))));
    assert_eq!(tree, expected()["tree"]);
    assert_eq!(machine.ids().len(), 1);
}

#[test]
fn a_state_of_release_1_opens_with_its_queued_writes_and_its_answers() {
    let mut machine = old_machine();
    machine.start().unwrap();
    assert_is_whole(&machine);
    // The journal now has frames of both versions.
    machine.put("/new", &1).unwrap();
    machine.cut_power(None);
    machine.lose_cache();
    assert_is_whole(&machine);
    assert_eq!(machine.get("/new").unwrap(), Some(1));
    let mut other = Batch::new();
    other.put("/other", &1).unwrap().idempotency_key("open");
    assert_eq!(machine.commit(other).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn release_1_refuses_a_state_before_it_has_a_frame_that_release_1_would_misread() {
    let mut machine = old_machine();
    machine.start().unwrap();
    machine.put("/new", &1).unwrap();
    machine.cut_power(None);
    // Release 1 refuses a state in which this is above 1, and reads a folder only if it is not.
    assert_eq!(saved_state(&machine.computer)["machine"]["format"], 2);
    let published: Value = decode_checked(&machine.own_file("machine.json").1).unwrap();
    assert_eq!(published["format"], 1);
}

#[test]
fn the_migration_survives_every_fault() {
    let work = |machine: &Machine| machine.put("/new", &1).map(drop);
    sweep(&old_machine(), work, |machine, acknowledged| {
        assert_is_whole(machine);
        assert!(!acknowledged || machine.get("/new").unwrap() == Some(1));
    });
}

#[test]
fn damage_in_the_middle_of_a_journal_of_release_1_is_an_error() {
    let mut machine = old_machine();
    let (path, frames) = frames(&machine);
    machine.disk().rot(&path, |bytes| bytes[frames[2].end - 1] ^= 1);
    let message = refusal(&mut machine, ErrorKind::Damaged);
    assert!(message.contains(&path) && message.contains("open this home once with release 1"), "{message}");
}
