//! Real Syncthing with other than its usual settings: rescans work, or the log and the status say why not.

use std::fs;

use leaflog_tests::programs::{Agent, World, eventually, require};
use leaflog_tests::syncthing::{FOLDER_ID, Mesh};

fn warnings(agent: &Agent) -> String {
    agent.json(&["status", "--json"])["warnings"].to_string()
}

fn await_warning(agent: &Agent, wanted: &str) {
    eventually(wanted, || warnings(agent).contains(wanted).then_some(()));
}

#[test]
fn rescans_work_with_another_marker_and_a_delay_in_fetching_is_named() {
    if !require("syncthing") {
        return;
    }
    let world = World::new();
    let mut mesh = Mesh::new(&world.path("mesh"), 1, 1);
    let top = mesh.devices[0].folder.clone();
    fs::rename(top.join(".stfolder"), top.join("my marker")).unwrap();
    mesh.devices[0].reconfigure(">.stfolder<", ">my marker<");
    mesh.devices[0].reconfigure(r#"fsWatcherEnabled="true""#, r#"fsWatcherEnabled="false""#);
    mesh.start(0);
    let device = &mesh.devices[0];
    let state = || device.api(&format!("db/status?folder={FOLDER_ID}")).unwrap_or_default();
    eventually("the first scan", || (state()["state"] == "idle").then_some(()));

    for (name, more) in [("a", String::new()), ("b", format!("folder_id = '{FOLDER_ID}'"))] {
        let agent = world.machine_in(name, &top.join("deep").join(name));
        // A folder that was once shared by itself still has its marker.
        fs::create_dir(top.join("deep").join(name).join(".stfolder")).unwrap();
        agent.configure(&(device.rescan_config() + &more));
        let service = agent.serve(&[]);
        agent.ok(&["put", "/x", "1"]);
        let listing = format!("db/browse?folder={FOLDER_ID}&prefix=deep/{name}");
        eventually("Syncthing to know of the log", || {
            device.api(&listing).filter(|files| files.to_string().contains(".log"))
        });
        assert!(!warnings(&agent).contains("Syncthing"));
        // Only version 2 has this delay.
        let has_delay = device.api("config/folders").unwrap()[0]["pullerDelayS"].as_f64() > Some(0.0);
        assert_eq!(service.log().contains("set `pullerDelayS`"), has_delay, "{}", service.log());
    }

    let agent = world.machine("elsewhere");
    for (config, cause) in [
        (device.rescan_config(), "it shares no folder that holds"),
        (device.rescan_config() + "folder_id = 'wrong'", "correct `folder_id`"),
        (device.rescan_config() + &format!("folder_id = '{FOLDER_ID}'"), "my marker"),
        (device.rescan_config().replace("api_key = '", "api_key = 'wrong"), "check `api_key`"),
    ] {
        agent.configure(&config);
        await_warning(&agent, cause);
    }
}

#[test]
fn https_for_the_gui_is_named_in_the_log_and_the_status() {
    if !require("syncthing") {
        return;
    }
    let world = World::new();
    let mut mesh = Mesh::new(&world.path("mesh"), 1, 1);
    let device = &mut mesh.devices[0];
    device.reconfigure(r#"tls="false""#, r#"tls="true""#);
    device.launch();
    let agent = world.machine_in("a", &device.folder);
    agent.configure(&device.rescan_config().replace("address = '", "address = 'https://"));
    await_warning(&agent, "the address is for HTTPS");
    agent.configure(&device.rescan_config());
    await_warning(&agent, "it insists on HTTPS");
    let service = agent.serve(&[]);
    await_warning(&agent, "Use HTTPS for GUI");
    eventually("the log to say so", || service.log().contains("it insists on HTTPS").then_some(()));
}

#[test]
fn the_warning_ends_by_itself_once_syncthing_answers() {
    if !require("syncthing") {
        return;
    }
    let world = World::new();
    let mut mesh = Mesh::new(&world.path("mesh"), 1, 1);
    let agent = world.machine_in("a", &mesh.devices[0].folder);
    mesh.start(0);
    mesh.stop(0);
    agent.configure(&format!("poll_interval = '100ms'\n{}", mesh.devices[0].rescan_config()));
    let _service = agent.serve(&[]);
    await_warning(&agent, "it does not answer");
    mesh.start(0);
    eventually("the warning to end", || (!warnings(&agent).contains("Syncthing")).then_some(()));
}
