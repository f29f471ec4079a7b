//! Nothing that users wrote, no hash of it and no key ever shows in the folder, not even in a temporary file or a name.

use std::collections::BTreeSet;
use std::sync::Arc;

use data_encoding::{BASE64, HEXLOWER};
use leaflog_format::packlog::repository_id;
use leaflog_format::{Hash, Sha256};
use leaflog_tests::encrypted::{TOP, recovery_secret};
use leaflog_tests::git::{Repo, noise};
use leaflog_tests::host::DAY;
use leaflog_tests::logs::holds;
use leaflog_tests::programs::require;
use leaflog_tests::world::{A, B, FOLDER, Machine, STATE, World};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::remove;

/// Every name and every content that a folder has had.
type Seen = Arc<Mutex<BTreeSet<Vec<u8>>>>;

const SMALL_FILE: &[u8] = b"marked small file";

/// Looks at the whole folder before each file call that could hide what an earlier one wrote. It also notes
/// each name that is only looked for, which a file server would see.
fn watch(machine: &Machine, seen: &Seen) {
    let (disk, seen) = (machine.disk().clone(), seen.clone());
    machine.disk().before_each_call(move |call| {
        if call.path.starts_with(FOLDER) {
            seen.lock().insert(call.path.to_str().unwrap().into());
        }
        if call.op.writes() {
            let files = disk.files(FOLDER).into_iter().chain(disk.files(TOP));
            seen.lock().extend(files.flat_map(|(name, bytes)| [name.into_bytes(), bytes.to_vec()]));
        }
        Ok(())
    });
}

/// Has the machines write every kind of file, and returns what must not show, each with a description.
fn use_every_feature(world: &mut World) -> Vec<(&'static str, Vec<u8>)> {
    let long_file = noise(1, 1_200_000);
    world[A].rename("marked machine").unwrap();
    world[A].put("/marked key", &json!({"field": "marked value"})).unwrap();
    world[A].put("/large", &"marked large value ".repeat(4000)).unwrap();
    world[A].put_file("/small", SMALL_FILE).unwrap();
    world[A].put_file("/long", &long_file[..]).unwrap();
    let repo = Repo::default();
    repo.ok("init --initial-branch=main");
    let commit = repo.commit("page", "text");
    repo.push_into(&world[A], "main");
    world[A].pack_build(false).unwrap();
    world[A].put("/replaced", &1).unwrap();
    for _ in 0..2 {
        world.advance(DAY * 20);
        world[A].put("/replaced", &world.now().0).unwrap();
        world[A].seal().unwrap();
    }
    world.collect();

    let texts = ["marked machine", "marked key", "marked value", "marked large value", "refs/heads/main"];
    let mut marks = Vec::from_iter(texts.map(|text| (text, text.as_bytes().to_vec())));
    marks.extend([
        ("a small file", SMALL_FILE.to_vec()),
        ("a piece of a long file", long_file[1_100_000..1_100_032].to_vec()),
        ("the digest of a file", Sha256::of(SMALL_FILE).0.to_vec()),
        ("the hash of a key", Hash::of(b"marked key").0.to_vec()),
        ("the id of a repository", repository_id("notes", 0).0.to_vec()),
        ("the id of a commit", HEXLOWER.decode(commit.as_bytes()).unwrap()),
    ]);
    marks
}

/// The secrets in a machine's state, and the recovery key.
fn secrets_of(machine: &Machine) -> Vec<(&'static str, Vec<u8>)> {
    let saved = machine.disk().get(format!("{STATE}/keys.json")).unwrap();
    let held = &serde_json::from_slice::<Value>(&saved).unwrap()["held"];
    let keys = held["data_keys"].as_object().unwrap().values().chain([&held["secret"], &held["name_key"]]);
    let keys = keys.map(|key| ("a key", BASE64.decode(key.as_str().unwrap().as_bytes()).unwrap()));
    let recovery = [recovery_secret().0.to_vec(), recovery_secret().text().as_bytes().to_vec()];
    keys.chain(recovery.map(|form| ("the recovery key", form))).collect()
}

fn shows(seen: &Seen, mark: &[u8]) -> bool {
    let forms = [mark.to_vec(), HEXLOWER.encode(mark).into(), BASE64.encode(mark).into()];
    seen.lock().iter().any(|bytes| forms.iter().any(|form| holds(bytes, form)))
}

#[test]
fn no_version_of_any_file_or_name_shows_a_value_a_key_or_a_hash() {
    if !require("git") {
        return;
    }
    let (mut world, seen) = (World::encrypted(2), Seen::default());
    world.machines.iter().for_each(|machine| watch(machine, &seen));
    let mut marks = use_every_feature(&mut world);
    remove(&world[B], "marked machine", |_| ()).unwrap();
    world[B].seal().unwrap();
    marks.extend(world.machines.iter().flat_map(secrets_of));
    for kind in ["~syncthing~", "merged-", ".keeper", ".pack", "objects.idx", ".log", "/keys/"] {
        assert!(shows(&seen, kind.as_bytes()), "no file with {kind} in its name was written");
    }
    let shown = marks.iter().filter(|(_, mark)| shows(&seen, mark)).map(|(what, _)| *what);
    assert_eq!(Vec::from_iter(shown), [""; 0]);
}

#[test]
fn the_same_search_finds_every_mark_in_a_plain_store() {
    if !require("git") {
        return;
    }
    let (mut world, seen) = (World::new(2), Seen::default());
    watch(&world[A], &seen);
    let marks = use_every_feature(&mut world);
    let hidden = marks.iter().filter(|(_, mark)| !shows(&seen, mark)).map(|(what, _)| *what);
    assert_eq!(Vec::from_iter(hidden), [""; 0]);
}

#[test]
fn the_same_file_gets_unrelated_pack_names_on_two_machines_and_packs_of_near_lengths_look_alike() {
    let world = World::encrypted(3);
    for (machine, len) in world.machines.iter().zip([100_000, 100_000, 100_050]) {
        machine.put_file("/file", &noise(1, len)[..]).unwrap();
    }
    let packs = Vec::from_iter(world.machines.iter().map(|machine| machine.own_file(".pack")));
    assert_eq!(BTreeSet::from_iter(packs.iter().map(|(name, _)| name.rsplit('/').next())).len(), 3);
    assert_eq!(BTreeSet::from_iter(packs.iter().map(|(_, bytes)| bytes.len())).len(), 1);
}
