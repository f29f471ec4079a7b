//! The real programs on encrypted stores.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use leaflog::{ErrorKind, RecoveryKey, Store};
use leaflog_tests::git::{Repo, noise};
use leaflog_tests::logs::holds;
use leaflog_tests::programs::{Agent, World, deliver, eventually, files_in, fingerprint, require};
use serde_json::json;

use crate::assert_fails;

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Creates the world's store on the machine `laptop`, with the recovery key in the file `key`.
fn create(world: &World) -> Agent {
    let (laptop, folder, key) = (world.agent("laptop"), world.folder(), world.path("key"));
    laptop.ok(&["init", text(&folder), "--name", "laptop", "--encrypt", "--recovery-key-file", text(&key)]);
    laptop
}

fn join(world: &World, name: &str) -> Agent {
    let (agent, folder, key) = (world.agent(name), world.folder(), world.path("key"));
    agent.ok(&["init", text(&folder), "--name", name, "--join", "--recovery-key-file", text(&key)]);
    agent
}

fn any_file_holds(dir: &Path, word: &str) -> bool {
    files_in(dir).iter().filter_map(|file| fs::read(file).ok()).any(|bytes| holds(&bytes, word))
}

fn mode(file: &Path) -> u32 {
    file.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn the_recovery_key_goes_into_a_new_private_file_outside_the_folder_and_nowhere_else() {
    let world = World::new();
    let (folder, key_file) = (world.folder(), world.path("key"));
    let init = |key: &Path| {
        world.agent("other").run(&[
            "init",
            text(&world.path("other")),
            "--encrypt",
            "--recovery-key-file",
            text(key),
        ])
    };
    assert!(init(&world.path("other/key")).stderr.contains("in a synced folder"));
    let laptop = create(&world);
    let key = fs::read_to_string(&key_file).unwrap();
    assert!(init(&key_file).stderr.contains("may hold another store's recovery key"));
    assert_eq!((fs::read_to_string(&key_file).unwrap(), mode(&key_file)), (key.clone(), 0o600));
    let keys = files_in(&laptop.home).into_iter().find(|file| file.ends_with("keys.json")).unwrap();
    assert_eq!(mode(&keys), 0o600);
    assert!(!any_file_holds(&folder, key.trim()) && !any_file_holds(&laptop.home, key.trim()));
    assert!(laptop.ok(&["status"]).contains("yes, with the store code"));
    assert!(world.agent("plain").ok(&["init", text(&world.path("plain"))]).contains("not encrypted"));
}

#[test]
fn a_wrong_key_a_mistyped_one_and_none_are_each_named_and_never_repeated() {
    let world = World::new();
    create(&world);
    let (desk, folder) = (world.agent("desk"), world.folder());
    let key = fs::read_to_string(world.path("key")).unwrap().trim().to_owned();
    let mistyped = format!("{}{}", if key.starts_with('2') { '3' } else { '2' }, &key[1..]);
    let before = fingerprint(&folder);
    for (given, cause) in [
        (RecoveryKey::generate().unwrap().reveal(), "belongs to another store"),
        (mistyped, "one of its characters is wrong"),
        (key[..20].to_owned(), "groups of four"),
    ] {
        let ran = desk.run_with(&["init", text(&folder), "--join", "--recovery-key-file", "-"], &given);
        assert!(
            ran.code != 0 && ran.stderr.contains(cause) && !ran.stderr.contains(&given[5..19]),
            "{ran:?}"
        );
    }
    let pasted = desk.run(&["init", text(&folder), "--join", "--recovery-key-file", &key]);
    assert!(pasted.stderr.contains("and not the key") && !pasted.stderr.contains(&key), "{pasted:?}");
    desk.fails(&["init", text(&folder)], 1, "encrypted");
    desk.fails(&["init", text(&folder), "--join"], 1, "--recovery-key-file");
    assert_eq!(fingerprint(&folder), before);
}

#[test]
fn a_running_service_approves_and_removes_and_starts_again_unattended() {
    let world = World::new();
    let (laptop, phone, folder) = (create(&world), world.agent("phone"), world.folder());
    let log = world.path("log");
    let mut service = laptop.serve(&["--log-file", text(&log)]);
    let code = laptop.json(&["status", "--json"])["encryption"]["store_code"].take();
    let asked = phone.json(&[
        "init",
        text(&folder),
        "--name",
        "phone",
        "--join",
        "--store-code",
        code.as_str().unwrap(),
        "--json",
    ]);
    assert_eq!(asked["outcome"], "awaiting-approval");
    phone.fails(&["put", "/x", "1"], 1, "waits for approval");
    eventually("the request", || laptop.ok(&["status"]).contains("Waiting for approval").then_some(()));
    laptop.ok(&["machine", "approve", asked["machine_code"].as_str().unwrap()]);
    phone.ok(&["put", "/x", "1"]);

    let key_file = world.path("key");
    let removed =
        laptop.json(&["machine", "remove", "phone", "--recovery-key-file", text(&key_file), "--json"]);
    assert_eq!(removed["machines"][0]["name"], "phone");
    phone.fails(&["put", "/x", "2"], 1, "has been removed");
    service.process.stop();
    let service = laptop.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(service.get("/v1/data/x").json(), json!(1));
    assert_eq!(service.get("/v1/status").json()["encryption"]["membership"], "member");
    assert!(!fs::read_to_string(log).unwrap().contains(fs::read_to_string(key_file).unwrap().trim()));
}

#[test]
fn writes_queue_while_the_folder_is_swapped_for_a_plain_one() {
    let world = World::new();
    let (laptop, folder) = (create(&world), world.folder());
    fs::rename(&folder, world.path("away")).unwrap();
    world.machine("cloud").ok(&["put", "/forged", "1"]);
    let before = fingerprint(&folder);
    laptop.ok(&["put", "/diary", "\"dear diary\""]);
    let status = laptop.run(&["status"]);
    assert!(format!("{}{}", status.stdout, status.stderr).contains("holds another store"), "{status:?}");
    assert_ne!(laptop.run(&["init", text(&folder)]).code, 0);
    assert_eq!(fingerprint(&folder), before);

    fs::remove_dir_all(&folder).unwrap();
    fs::rename(world.path("away"), &folder).unwrap();
    laptop.ok(&["sync"]);
    assert_eq!(join(&world, "desk").json(&["get", "/"]), json!({"diary": "dear diary"}));
}

#[test]
fn encrypt_copies_values_entries_files_and_repositories_and_leaves_the_old_store() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let laptop = world.machine_in("laptop", &world.path("plain"));
    laptop.ok(&["add", "/tasks", r#"{"title": "marked task"}"#]);
    assert_eq!(laptop.run_with(&["file", "put", "/file", "-"], "marked file").code, 0);
    let repo = Repo::init(&laptop, "");
    repo.commit("page", "text");
    repo.ok("push origin main");
    let tree = laptop.json(&["get", "/"]);
    laptop.fails(&["encrypt", text(&world.path("plain"))], 1, "never encrypted in place");
    let key_in_old_folder = world.path("plain/key");
    laptop.fails(
        &["encrypt", text(&world.folder()), "--recovery-key-file", text(&key_in_old_folder)],
        1,
        "in a synced folder",
    );
    laptop.fails(&["encrypt", text(&world.folder()), "--json"], 1, "--recovery-key-file");

    laptop.ok(&["encrypt", text(&world.folder()), "--recovery-key-file", text(&world.path("key"))]);
    let desk = join(&world, "desk");
    assert_eq!(desk.json(&["get", "/"]), tree);
    assert_eq!(desk.ok(&["file", "get", "/file", "-"]), "marked file");
    assert_eq!(
        Repo::cloned(&desk, "--mirror").refs(),
        repo.refs().into_iter().filter(|(name, _)| name.starts_with("refs/heads/")).collect()
    );
    assert!(any_file_holds(&world.path("plain"), "marked") && !any_file_holds(&world.folder(), "marked"));
    assert_eq!(laptop.json(&["--store", "plain", "get", "/"]), tree);
}

#[test]
fn encrypt_names_what_it_leaves_out_and_then_does_not_advise_deleting_the_old_store() {
    let world = World::new();
    let old = world.path("plain");
    let other = world.machine_in("other", &old);
    assert_eq!(other.run_with(&["file", "put", "/late", "-"], noise(1, 300_000)).code, 0);
    fs::remove_dir_all(old.join("machines").join(other.id()).join("objects")).unwrap();
    let laptop = world.machine_in("laptop", &old);
    let (folder, key) = (world.folder(), world.path("key"));
    let encrypt = ["encrypt", text(&folder), "--recovery-key-file", text(&key), "--allow-incomplete"];
    laptop.fails(&[&encrypt[..], &["--require-complete"]].concat(), 4, "not complete");

    let said = laptop.run(&encrypt).stderr;
    assert!(
        said.contains("left out /late")
            && said.contains("keep the old folder")
            && !said.contains("delete the old"),
        "{said}"
    );
}

#[test]
fn an_export_is_refused_into_a_folder_that_has_moved_behind_a_link() {
    let world = World::new();
    let laptop = create(&world);
    fs::rename(world.folder(), world.path("other-disk")).unwrap();
    std::os::unix::fs::symlink(world.path("other-disk"), world.folder()).unwrap();
    laptop.fails(&["export", text(&world.folder().join("backup"))], 1, "in a synced folder");
}

#[test]
fn the_library_creates_joins_and_opens_again_without_a_key() {
    let world = World::new();
    let (folder, key) = (world.folder(), RecoveryKey::generate().unwrap());
    Store::options().encrypt(&key).open(&folder, world.path("a")).unwrap().put("/x", &1).unwrap();
    assert_fails(Store::open(&folder, world.path("b")), ErrorKind::Refused, "encrypted");
    let b = Store::options().recovery_key(&key).open(&folder, world.path("b")).unwrap();
    let code = b.status().unwrap().encryption.unwrap().store_code.unwrap();
    let c = Store::options().store_code(code).open(&folder, world.path("c")).unwrap();
    b.approve(&c.status().unwrap().encryption.unwrap().machine_code.unwrap()).unwrap();
    c.sync().unwrap();
    for store in [Store::open(&folder, world.path("a")).unwrap(), b, c] {
        assert_eq!(store.get::<u8>("/x").unwrap(), Some(1));
    }
    assert!(!format!("{key:?}").contains(&key.reveal()[..9]));
}

#[test]
fn a_stray_pack_log_with_a_high_number_spoils_no_push() {
    if !require("git") {
        return;
    }
    let world = World::new();
    let laptop = create(&world);
    let repo = Repo::init(&laptop, "");
    repo.commit("page", "text");
    repo.ok("push origin main");
    let log = files_in(&world.folder()).into_iter().find(|file| text(file).ends_with(".keeper")).unwrap();
    for number in [9_999_999_999, u64::MAX] {
        fs::write(log.with_file_name(format!("{number}.keeper")), "").unwrap();
    }
    // A pack of this length gets a log of its own.
    for seed in 0..2 {
        repo.commit("page", noise(seed, 4_500_000));
        repo.ok("push origin main");
    }
    assert_eq!(Repo::cloned(&join(&world, "desk"), "").id("HEAD"), repo.id("HEAD"));
}

#[test]
fn neither_an_export_nor_the_recovery_key_goes_where_the_cloud_reads_it() {
    let world = World::new();
    let laptop = create(&world);
    fs::create_dir_all(world.path("Sync/.stfolder")).unwrap();
    for place in ["folder/backup", "new/../folder/backup", "Sync/backup"] {
        laptop.fails(&["export", text(&world.path(place))], 1, "an export is not encrypted");
    }
    let (dir, key) = (world.path("Sync/diary"), world.path("Sync/key"));
    let init = ["init", text(&dir), "--encrypt", "--recovery-key-file", text(&key)];
    world.agent("other").fails(&init, 1, "in a synced folder");
}

#[test]
fn a_computer_that_came_too_early_is_told_that_it_writes_plaintext_and_can_move_over() {
    let world = World::new();
    create(&world).ok(&["put", "/diary/a", "1"]);
    let (folder, export) = (world.path("early"), world.path("moving"));
    let early = world.machine_in("early", &folder);
    early.ok(&["put", "/diary/b", "2"]);
    deliver(&world.folder(), &folder, |file| !file.ends_with("machines"));
    for command in ["status", "doctor"] {
        assert!(format!("{:?}", early.run(&[command])).contains("is plaintext"), "{command}");
    }
    early.ok(&["export", text(&export)]);
    early.ok(&["store", "forget", "early"]);
    fs::remove_dir_all(folder.join("machines")).unwrap();
    early.ok(&["init", text(&folder), "--join", "--recovery-key-file", text(&world.path("key"))]);
    early.ok(&["load", text(&export), "--merge"]);
    assert_eq!(early.json(&["get", "/diary/b"]), 2);
    assert_eq!(early.json(&["status", "--json"])["encryption"]["membership"], "member");
}

#[test]
fn the_doctors_advice_brings_back_a_folder_that_has_been_wiped() {
    let world = World::new();
    let laptop = create(&world);
    laptop.ok(&["put", "/x", "1"]);
    fs::remove_dir_all(world.folder()).unwrap();
    fs::create_dir(world.folder()).unwrap();
    let advice = laptop.run(&["doctor"]).stdout;
    let dir = advice.split_once("create the directory `").unwrap().1.split_once('`').unwrap().0;
    fs::create_dir_all(world.folder().join(dir)).unwrap();
    laptop.ok(&["doctor", "--repair"]);
    assert!(world.folder().join("machines").is_file());
    assert_eq!(join(&world, "desk").json(&["get", "/"]), json!({"x": 1}));
}
