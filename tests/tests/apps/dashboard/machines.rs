//! Looking after machines, the folder and its space.

use std::fs;

use leaflog_tests::git::noise;
use leaflog_tests::programs::{World, files_in};
use serde_json::json;

use super::page::{Page, Way};
use super::{has_browser, serve};
use crate::{other_computer, withhold};

in_both_ways!(
    machines_are_renamed_retired_given_up_taken_over_and_forgotten,
    a_computer_that_waits_is_in_the_verdict_and_is_approved,
    damage_is_found_and_repaired_and_space_is_shown_and_freed,
);

fn machines_are_renamed_retired_given_up_taken_over_and_forgotten(way: Way) {
    let world = World::new();
    let laptop = world.machine("laptop");
    let [old, server] =
        ["old", "server"].map(|name| other_computer(&world, &world.folder(), name).open().unwrap());
    old.put("/kept", &"from the old one").unwrap();
    old.seal().unwrap();
    server.put("/backups/last", &"ok").unwrap();
    let [old_dir, server_dir] =
        [old, server].map(|store| world.folder().join("machines").join(store.status().unwrap().machine.id));
    withhold(&server_dir, "data");
    let _service = serve(&laptop);
    let page = Page::open(&world, &laptop, way);

    page.choose("#verdict", "retire it or take it over");
    page.choose("#machines", "Rename: laptop");
    page.fill("dialog input", "old");
    page.choose("dialog", "Rename");
    page.see("dialog [role=alert]", "Another machine has that name");
    page.fill("dialog input", "<b>lap</b>");
    page.confirm("Rename", "This machine is now <b>lap</b>");
    assert_eq!(laptop.json(&["status", "--json"])["machine"]["name"], "<b>lap</b>");
    page.see("#machines", "<b>lap</b>");
    page.inspect("machines");

    page.choose("#machines", "Retire: server");
    page.see("dialog", "This cannot be undone");
    page.confirm("Retire", "Retired server");
    page.see("#headline", "Files from server never came");
    page.choose("#machines", "Give up missing files: server");
    page.see("dialog", "This cannot be undone");
    page.confirm("Give them up", "000001.data");
    assert_eq!(laptop.json(&["status", "--json"])["complete"], true);

    page.choose("#machines", "Take over: old");
    assert!(page.see("dialog", "This copies").contains("This cannot be undone"));
    page.inspect("take-over");
    page.confirm("Take over", "Took over old");
    let has_logs = || files_in(&old_dir).iter().any(|file| file.extension().is_some_and(|it| it == "log"));
    page.choose("#machines", "Forget: old");
    page.see("dialog", "This cannot be undone");
    assert!(has_logs());
    page.confirm("Delete its files", "Forgot old");
    page.see("#machines", "forgotten");
    assert!(!has_logs());
    assert_eq!(laptop.json(&["get", "/kept"]), "from the old one");
}

#[test]
fn a_machine_whose_files_are_missing_is_taken_over_only_if_their_loss_is_accepted() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let laptop = world.machine("laptop");
    let server = other_computer(&world, &world.folder(), "server").open().unwrap();
    server.put("/backups/last", &"ok").unwrap();
    let server_dir = world.folder().join("machines").join(server.status().unwrap().machine.id);
    drop(server);
    withhold(&server_dir, "data");
    let _service = serve(&laptop);
    let page = Page::open(&world, &laptop, Way::Mouse);

    page.go("Machines", &[]);
    page.choose("#machines", "Take over: server");
    page.element("dialog [role=alert]");
    assert_eq!(page.read("dialog .danger", "ariaDisabled"), "true");
    page.choose("dialog", "Go ahead without its files that have not arrived, and give those up");
    page.see("dialog", "This would be given up");
    page.confirm("Take over", "Took over server");
    page.see("#machines", "taken over by laptop");
}

fn a_computer_that_waits_is_in_the_verdict_and_is_approved(way: Way) {
    let world = World::new();
    let (laptop, desktop) = (world.agent("laptop"), world.agent("desktop"));
    let [folder, key] = [world.folder(), world.path("key")].map(|path| path.to_str().unwrap().to_owned());
    laptop.ok(&["init", &folder, "--name", "laptop", "--encrypt", "--recovery-key-file", &key]);
    let _service = serve(&laptop);
    let page = Page::open(&world, &laptop, way);

    let advice = page.read("#second-computer code", "textContent");
    let words =
        advice.as_str().unwrap().split(' ').skip(1).map(|word| if word == "FOLDER" { &folder } else { word });
    let asked = desktop.json(&Vec::from_iter(words.chain(["--name", "desktop", "--json"])));
    laptop.ok(&["sync"]);
    page.see("#verdict h2", "1 computer waits for approval");
    page.choose("#verdict", "approve it");
    page.choose("#approvals", "Approve…");
    page.fill("dialog input", "WRONG");
    page.choose("dialog", "Approve");
    page.see("dialog [role=alert]", "mistyped");
    page.inspect("approve");
    desktop.fails(&["put", "/x", "1"], 1, "waits for approval");
    page.fill("dialog input", asked["machine_code"].as_str().unwrap());
    page.confirm("Approve", "Approved");
    page.gone("#approvals");
    desktop.ok(&["put", "/x", "1"]);
}

fn damage_is_found_and_repaired_and_space_is_shown_and_freed(way: Way) {
    let world = World::new();
    let laptop = world.machine("laptop");
    let desktop = other_computer(&world, &world.folder(), "desktop").open().unwrap();
    desktop.put("/<b>notes", &json!({"today": "Water the fern"})).unwrap();
    desktop.seal().unwrap();
    let desktop_dir = world.folder().join("machines").join(desktop.status().unwrap().machine.id);
    for (seed, path, len) in
        [(1, "/photos/fern.jpg", 300_000), (2, "/photos/fig.jpg", 500_000), (3, "/plan.pdf", 200_000)]
    {
        assert_eq!(laptop.run_with(&["file", "put", path, "-"], noise(seed, len)).code, 0);
    }
    laptop.ok(&["rm", "/photos/fig.jpg"]);
    let _service = serve(&laptop);
    let page = Page::open(&world, &laptop, way);

    page.go("Space", &[]);
    let by_key = page.see(".chart", "/<b>notes");
    assert!(by_key.starts_with("/photos\n80"), "{by_key}");
    let shares = page.read(".chart .meter", "ariaLabel").to_string();
    assert!(shares.starts_with("\"30") && shares.contains("live, 50"), "{shares}");
    page.inspect("space");
    page.choose("#view", "Free what is due");
    page.see("#notice", "history once it is old enough");
    assert!(laptop.ok(&["ls", "/photos", "--deleted"]).contains("fig.jpg"));
    page.choose("#view", "Discard history…");
    page.see("dialog", "This cannot be undone");
    page.confirm("Discard history", "once the other machines have synced");
    assert_eq!(laptop.ok(&["ls", "/photos", "--deleted"]), "");
    page.choose(".chart", "/photos");
    page.see("#space", "/photos/fern.jpg");
    laptop.ok(&["put", "/more", "1"]);
    page.see("#measured", "The data has changed since");

    page.go("Machines", &[]);
    page.choose("#check", "Check");
    assert!(page.see("#check", "All is well").contains("Reading each day's files"));
    let (log, bytes) = withhold(&desktop_dir, "data");
    fs::write(&log, vec![1; bytes.len()]).unwrap();
    page.choose("#check", "Check");
    page.see("#check .findings", "000001.data");
    page.choose("#check", "Repair");
    page.see("#check", "Published");
    page.inspect("repair");
    page.choose("#check", "Give up what is lost…");
    page.see("dialog", "This cannot be undone");
    page.choose("dialog", "Give it up");
    page.see("#check", "No record had to be published again");
    // A new machine has only the folder, in which the repair has put the value again.
    assert_eq!(world.machine("new").json(&["get", "/<b>notes/today"]), "Water the fern");
}
