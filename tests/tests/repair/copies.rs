//! What the programs say about copies when it is in doubt which computer a machine is on.

use leaflog::internals::{Host, Settings, Setup};
use leaflog_tests::programs::{Agent, World, finish};

const ONE_COPY: [&str; 5] = ["wait", "--copies", "1", "--timeout", "0"];

/// Runs a command that must succeed, with the variable that says which computer this is.
#[track_caller]
fn on_computer(agent: &Agent, computer: &str, arguments: &[&str]) {
    let ran = finish(agent.command().env("LEAFLOG_COMPUTER", computer).args(arguments), b"");
    assert_eq!(ran.code, 0, "{ran:?}");
}

fn machine_on(world: &World, name: &str, computer: &str) -> Agent {
    let agent = world.machine(name);
    on_computer(&agent, computer, &["sync"]);
    agent
}

/// The home of `agent`, as a program on a system with this machine id would open it.
fn setup_on(world: &World, agent: &Agent, id: &str) -> Setup {
    let states = std::fs::read_dir(agent.home.join("state")).unwrap();
    let state = states.map(|entry| entry.unwrap().path()).find(|path| path.is_dir()).unwrap();
    let cache = agent.home.join("cache").join(state.file_name().unwrap());
    let host = Host { id: id.into(), ..Host::real() };
    Setup { host, folder: world.folder(), state, cache, settings: Settings::default() }
}

#[test]
fn a_run_that_cannot_read_the_machine_id_adds_no_machine_and_no_copy() {
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/x", "1"]);
    for _ in 0..2 {
        let store = setup_on(&world, &agent, "").open().unwrap();
        store.sync().unwrap();
        assert_eq!(store.holders(&store.mark()).unwrap(), []);
        drop(store);
        agent.fails(&ONE_COPY, 4, "0 of 1");
    }
    assert_eq!(agent.json(&["machine", "list", "--json"]).as_array().unwrap().len(), 1);
}

#[test]
fn no_wait_ends_on_the_word_of_a_former_id() {
    let world = World::new();
    let agent = machine_on(&world, "laptop", "old");
    agent.ok(&["put", "/x", "1"]);
    on_computer(&agent, "new", &["sync"]);

    agent.fails(&ONE_COPY, 4, "laptop is a former id");
    agent.fails(&["wait", "--peer", "laptop", "--timeout", "0"], 4, "laptop is a former id");
    let status = agent.ok(&["status"]);
    assert!(status.contains("no, a former id") && status.contains("No other computer"), "{status}");
}

#[test]
fn a_wait_says_what_to_set_for_a_peer_whose_computer_is_unknown() {
    let world = World::new();
    let agent = machine_on(&world, "laptop", "laptop-computer");
    agent.ok(&["put", "/x", "1"]);
    let sync_container = |id: &str| {
        let host = Host { id: id.into(), ..Host::real() };
        let (state, cache) = (world.path("container-state"), world.path("container-cache"));
        let setup = Setup { host, folder: world.folder(), state, cache, settings: Settings::default() };
        setup.init(Some("container"), true).unwrap();
        setup.open().unwrap().sync().unwrap();
    };
    sync_container("");
    let ran =
        agent.fails(&ONE_COPY, 4, "container holds them, but its computer cannot be told from this one");
    assert!(ran.stderr.contains("LEAFLOG_COMPUTER"), "{ran:?}");
    assert!(agent.ok(&["status"]).contains("LEAFLOG_COMPUTER"));

    sync_container("given:nas");
    assert_eq!(agent.ok(&ONE_COPY), "container\n");
}

#[test]
fn the_wait_the_status_and_the_metrics_count_each_other_computer_once() {
    let world = World::new();
    let agent = machine_on(&world, "laptop", "here");
    agent.ok(&["put", "/x", "1"]);
    for (name, computer) in [("app", "here"), ("backup", "nas"), ("photos", "nas")] {
        machine_on(&world, name, computer);
    }

    let listed = agent.ok(&ONE_COPY);
    assert!(listed.contains("backup") && !listed.contains("app"), "{listed}");
    agent.fails(&["wait", "--copies", "2", "--timeout", "0"], 4, "its computer is counted already");
    let status = agent.json(&["status", "--json"]);
    let holders = status["holders"].as_array().unwrap();
    assert_eq!(holders.iter().filter(|holder| holder["is_copy"] == true).count(), 1);
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    assert!(service.get("/metrics").text().contains("\nleaflog_copies 1\n"));
}
