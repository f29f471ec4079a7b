//! `agent repo`, the route, export and load, and real Syncthing.

use std::fs;
use std::path::Path;

use leaflog_tests::git::{Repo, page};
use leaflog_tests::programs::{World, require};
use leaflog_tests::syncthing::Mesh;
use serde_json::json;

use crate::rig::{MAIN, Site};

#[test]
fn a_repository_is_listed_verified_recompacted_and_removed() {
    let world = World::new();
    let agent = world.machine("laptop");
    assert_eq!(agent.json(&["repo", "list", "--json"]), json!([]));
    for command in ["verify", "recompact", "rm"] {
        agent.fails(&["repo", command, "notes"], 3, "there is no repository named notes");
    }
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let repo = Repo::init(&agent, "");
    let tip = repo.commit("f", page(1));
    repo.ok("push origin main");

    let listed = agent.json(&["repo", "list", "--json"]);
    assert_eq!(service.get("/v1/repos").json(), listed);
    let (notes, main) = (&listed[0], &listed[0]["refs"][0]);
    assert_eq!(
        json!([notes["name"], notes["head"], main["id"], main["machine"]]),
        json!(["notes", MAIN, tip, "laptop"])
    );
    assert!(agent.ok(&["repo", "list"]).contains("by laptop"));
    assert!(agent.ok(&["repo", "verify", "notes"]).contains("1 pack with 3 objects"));
    assert_eq!(agent.json(&["get", "/"]), json!({}));

    let tidied = agent.json(&["repo", "recompact", "notes", "--json"]);
    assert_eq!(tidied, json!({"epoch": 1, "freed_bytes": notes["bytes"], "waiting_for": []}));
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), tip);
    agent.ok(&["repo", "rm", "notes"]);
    assert_eq!(
        (agent.json(&["repo", "list", "--json"]), crate::rig::logs_in(&world.folder())),
        (json!([]), vec![])
    );
    agent.ok(&["status", "--check"]);
}

#[test]
fn verify_and_status_name_a_damaged_log() {
    let world = World::new();
    let [a, b] = &Site::several(&world, ["a", "b"]);
    let repo = Repo::init(&a.agent, "");
    repo.commit("f", page(1));
    repo.ok("push origin main");
    Site::settle(&[a, b]);
    let copy = a.copy_at(b, &a.logs()[0]);
    let mut bytes = fs::read(&copy).unwrap();
    bytes[40] ^= 1;
    fs::write(&copy, bytes).unwrap();
    let status = b.agent.run(&["status", "--check"]);
    assert!(status.code >= 4 && status.stdout.contains("0000000001.keeper"), "{status:?}");
    for command in [&["repo", "verify", "notes"][..], &["verify"]] {
        let ran = b.agent.run(command);
        assert!(ran.code >= 4 && ran.stdout.contains("0000000001.keeper"), "{command:?}: {ran:?}");
    }
    a.deliver_but(b, &[]);
    b.agent.ok(&["status", "--check"]);
    b.agent.ok(&["verify"]);
}

#[test]
fn export_and_load_carry_repositories_as_bundles() {
    let world = World::new();
    let (from, to) = (world.machine("a"), world.machine_in("b", &world.path("other")));
    let repo = Repo::init(&from, "--object-format=sha256");
    repo.commit("f", page(1));
    repo.ok("tag --annotate --message=release v1");
    repo.ok("switch --create trunk");
    repo.ok("push --mirror origin");
    let export = world.path("export");
    from.ok(&["export", export.to_str().unwrap()]);
    to.ok(&["load", export.to_str().unwrap()]);
    to.ok(&["load", "--merge", export.to_str().unwrap()]);
    assert_eq!(Repo::cloned(&to, "--mirror").refs(), Repo::cloned(&from, "--mirror").refs());
    assert_eq!(Repo::cloned(&to, "").ok("branch --show-current"), "trunk");
}

#[test]
fn leaflogs_own_repository_crosses_real_syncthing() {
    if !require("syncthing") {
        return;
    }
    let world = World::new();
    let mut mesh = Mesh::new(&world.path("mesh"), 2, 1);
    let [a, b] = [("a", 0), ("b", 1)].map(|(name, device)| {
        mesh.start(device);
        let agent = world.machine_in(name, &mesh.devices[device].folder.join("store"));
        agent.configure(&mesh.devices[device].rescan_config());
        agent
    });
    let _services = [a.serve(&[]), b.serve(&[])];

    let (repo, source) = (Repo::init(&a, ""), Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
    let mut fetch = repo.command("-c safe.directory=* pull");
    let has_history = fetch.arg(source).arg("HEAD").output().unwrap().status.success();
    if !has_history || repo.ok("rev-parse --is-shallow-repository") == "true" {
        // An archive or a shallow checkout has only the files.
        repo.ok("switch --orphan files");
        let mut add = repo.command("--work-tree");
        assert!(add.arg(source).args(["add", "--all"]).status().unwrap().success());
        repo.ok("commit --message=files");
    }
    repo.ok("push origin HEAD:refs/heads/main");
    a.ok(&["wait", "--peer", "b", "--timeout", "90"]);
    let clone = Repo::cloned(&b, "");
    assert_eq!(clone.id("HEAD"), repo.id("HEAD"));
    assert!(clone.dir().join("agent/src/git/mod.rs").is_file());
    assert_eq!(mesh.conflict_copies(), Vec::<std::path::PathBuf>::new());
}
