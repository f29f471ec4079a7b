//! `service install` and `dashboard`, in a scratch user directory, with stand-ins for the programs they start.

use std::fs;
use std::process::Command;

use leaflog_tests::programs::{Agent, Ran, World, files_in, finish, write_program};
#[cfg(target_os = "linux")]
use leaflog_tests::programs::{client, eventually, require};

/// Runs a command whose `PATH` has only stand-ins, which note their arguments in `calls`.
fn run_in_scratch(world: &World, agent: &Agent, arguments: &[&str]) -> Ran {
    finish(&mut in_scratch(world, agent, arguments), b"")
}

fn in_scratch(world: &World, agent: &Agent, arguments: &[&str]) -> Command {
    if fs::create_dir(world.path("bin")).is_ok() {
        for name in ["systemctl", "xdg-open"] {
            write_program(&world.path("bin").join(name), "#!/bin/sh\necho \"$*\" >> \"$HOME/../calls\"\n");
        }
        fs::create_dir(world.path("user")).unwrap();
    }
    let mut command = agent.command();
    command.env_clear().env("HOME", world.path("user")).env("PATH", world.path("bin"));
    command.arg("--home").arg(&agent.home).args(arguments);
    command
}

#[test]
fn print_shows_each_platforms_file_with_odd_paths_quoted_and_does_nothing() {
    let world = World::new();
    let agent = world.machine("a b%c$d&<e>");
    for (manager, expected) in [
        ("systemd", r#"home-a b%%c$$d&<e>" "--store" "folder" "run" "--http" "127.0.0.1:7171""#),
        ("launchd", "home-a b%c$d&amp;&lt;e&gt;</string>\n    <string>--store</string>"),
        ("windows", r#"home-a b%c$d&amp;&lt;e&gt;" "--store" "folder" "run""#),
    ] {
        let arguments = ["service", "install", "--print", "--manager", manager, "--http", "127.0.0.1:7171"];
        let ran = run_in_scratch(&world, &agent, &arguments);
        assert!(ran.code == 0 && ran.stdout.contains(expected), "{ran:?}");
    }
    assert!(
        run_in_scratch(&world, &agent, &["service", "uninstall", "--print"]).stdout.starts_with("Would run")
    );
    assert!(files_in(&world.path("user")).is_empty() && !world.path("calls").exists());
}

#[test]
#[cfg(target_os = "linux")]
fn install_writes_and_enables_a_unit_and_uninstall_takes_it_away() {
    let world = World::new();
    let agent = world.machine("a");
    let run = |arguments: &[&str]| run_in_scratch(&world, &agent, arguments);
    let unit = world.path("user/.config/systemd/user/leaflog-folder.service");
    assert_eq!(run(&["service", "install"]).code, 0);
    assert_eq!(fs::read_to_string(&unit).unwrap(), run(&["service", "install", "--print"]).stdout);
    assert_eq!(run(&["service", "uninstall"]).code, 0);
    assert!(!unit.exists() && run(&["service", "uninstall"]).stdout.contains("not installed"));
    assert_eq!(
        fs::read_to_string(world.path("calls")).unwrap(),
        format!(
            "--user enable {}\n--user daemon-reload\n--user restart leaflog-folder.service\n\
             --user disable --now leaflog-folder.service\n",
            unit.display()
        )
    );

    fs::remove_file(world.path("bin/systemctl")).unwrap();
    let failed = run(&["service", "install"]);
    assert!(failed.code == 1 && failed.stderr.contains("leaflog-folder.service` failed"), "{failed:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_unit_does_not_depend_on_the_config_directory_of_the_shell() {
    let world = World::new();
    let agent = world.machine("a");
    let config = world.path("elsewhere");
    let of_release_1 = config.join("systemd/user/leaflog-folder.service");
    fs::create_dir_all(of_release_1.parent().unwrap()).unwrap();
    fs::write(&of_release_1, "").unwrap();
    let mut install = in_scratch(&world, &agent, &["service", "install"]);
    install.env("XDG_CONFIG_HOME", &config).env("LEAFLOG_COMPUTER", "50% \"mine\"");
    assert_eq!(finish(&mut install, b"").code, 0);

    let unit = fs::read_to_string(world.path("user/.config/systemd/user/leaflog-folder.service")).unwrap();
    let config_line = format!("Environment=\"XDG_CONFIG_HOME={}\"", config.display());
    for line in
        [&config_line, r#"Environment="LEAFLOG_COMPUTER=50%% \"mine\"""#, "UnsetEnvironment=XDG_STATE_HOME"]
    {
        assert!(unit.lines().any(|found| found == line), "{line} is not in {unit}");
    }
    assert!(!of_release_1.exists());
    assert!(run_in_scratch(&world, &agent, &["service", "uninstall"]).stdout.starts_with("Removed"));
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_accepts_the_unit_whatever_the_programs_path_holds() {
    if !require("systemd-analyze") {
        return;
    }
    let world = World::new();
    let mut agent = world.machine("it's; $a %h");
    fs::copy(&agent.program, world.path("agent")).unwrap();
    for name in ["o'brien", r#"say "hi" a=b"#, r"back\slash", "$HOME %h * é ;"] {
        fs::create_dir(world.path(name)).unwrap();
        agent.program = world.path(name).join("agent");
        fs::hard_link(world.path("agent"), &agent.program).unwrap();
        // A child that another test is starting may hold the copy open for a moment, which keeps it from being run.
        let mut print = in_scratch(&world, &agent, &["service", "install", "--print"]);
        let unit = eventually("the copy to run", || print.output().ok()).stdout;
        assert!(String::from_utf8_lossy(&unit).contains("ExecStart="));
        let file = world.path("leaflog-test.service");
        fs::write(&file, unit).unwrap();
        let verified = finish(Command::new("systemd-analyze").arg("verify").arg(&file), b"");
        assert!(verified.code == 0 && !verified.stderr.contains("leaflog-test"), "{name}: {verified:?}");
    }
}

#[test]
fn the_launchd_agent_may_download_files_and_open_many_and_its_start_can_fail() {
    let world = World::new();
    let agent = world.machine("a");
    let ran = run_in_scratch(&world, &agent, &["service", "install", "--print", "--manager", "launchd"]);
    assert!(ran.stdout.contains("<key>MaterializeDatalessFiles</key>\n  <true/>"), "{ran:?}");
    assert!(ran.stdout.contains("<key>NumberOfFiles</key><integer>10240</integer>"), "{ran:?}");
    assert!(
        ran.stderr.contains("`launchctl bootstrap gui/") && !ran.stderr.contains("launchctl load"),
        "{ran:?}"
    );
}

#[test]
fn the_windows_task_has_normal_priority_no_window_and_no_limits() {
    let world = World::new();
    let agent = world.machine("a");
    let arguments = ["service", "install", "--print", "--manager", "windows"];
    let task = run_in_scratch(&world, &agent, &arguments).stdout;
    for wanted in [
        "<Priority>4<",
        r#"service.log" "--no-console"<"#,
        "<ExecutionTimeLimit>PT0S<",
        "<DisallowStartIfOnBatteries>false<",
        "<StopIfGoingOnBatteries>false<",
    ] {
        assert!(task.contains(wanted), "{wanted} is not in {task}");
    }
    let _service = agent.serve(&["--log-file", world.path("log").to_str().unwrap(), "--no-console"]);
    agent.ok(&["put", "/x", "1"]);

    let refused = run_in_scratch(&world, &world.machine("%HOME%"), &arguments);
    assert!(refused.code == 1 && refused.stderr.contains("would replace %HOME%"), "{refused:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_browser_gets_a_link_that_works_once_and_not_the_token() {
    let world = World::new();
    let agent = world.machine("a");
    assert!(run_in_scratch(&world, &agent, &["dashboard"]).stderr.contains("agent run --http"));
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(agent.ok(&["token"]).trim(), service.token());
    assert_eq!(
        agent.ok(&["dashboard", "--print"]).trim(),
        format!("{}/#token={}", service.url(), service.token())
    );
    let new_ticket = || {
        assert_eq!(run_in_scratch(&world, &agent, &["dashboard"]).code, 0);
        let links = fs::read_to_string(world.path("calls")).unwrap();
        assert!(!links.contains(service.token()));
        links.lines().last().unwrap().strip_prefix(&format!("{}/#ticket=", service.url())).unwrap().to_owned()
    };
    let offer = |route: &str, ticket: &str| {
        let request = client().post(format!("{}{route}", service.url()));
        let mut response = request.header("Authorization", format!("Bearer {ticket}")).send_empty().unwrap();
        response.status().is_success().then(|| response.body_mut().read_to_string().unwrap())
    };
    let ticket = new_ticket();
    assert_eq!([offer("/dashboard/token", "wrong"), offer("/v1/batch", &ticket)], [None, None]);
    assert_eq!(offer("/dashboard/token", &ticket).as_deref(), Some(service.token()));
    assert_eq!(offer("/dashboard/token", &ticket), None);

    let ticket = new_ticket();
    let file = files_in(&agent.home).into_iter().find(|file| file.ends_with("ticket")).unwrap();
    fs::File::open(file).unwrap().set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(offer("/dashboard/token", &ticket), None);
    assert!(!service.log().contains(service.token()));
}

#[test]
#[cfg(all(target_os = "linux", target_endian = "little"))]
fn a_link_works_only_if_the_table_of_connections_shows_its_own_user() {
    let row = |from: &str, to: &str, user: u32, inode: u32| {
        format!("   1: {from} {to} 01 00000000:00000000 00:00000000 00000000 {user:5}        0 {inode} 1\n")
    };
    let admits = |user, table: &str| {
        let [peer, listener] = ["127.0.0.1:40000", "127.0.0.1:7171"].map(|text| text.parse().unwrap());
        leaflog::internals::is_connection_of(user, table, peer, listener)
    };
    let (peer, listener) = ("0100007F:9C40", "0100007F:1C03");
    let mapped = |address| format!("0000000000000000FFFF0000{address}");
    let services_end = row(listener, peer, 1000, 7);
    assert!(admits(1000, &(services_end.clone() + &row(peer, listener, 1000, 8))));
    assert!(admits(1000, &row(&mapped(peer), &mapped(listener), 1000, 8)));
    for (case, rest) in [
        ("no row", String::new()),
        ("another user", row(peer, listener, 1001, 8)),
        ("root", row(peer, listener, 0, 8)),
        ("the same port of another address", row("0200007F:9C40", listener, 1000, 8)),
        ("a row that is cut short", format!("   1: {peer} {listener} 01")),
    ] {
        assert!(!admits(1000, &(services_end.clone() + &rest)), "{case}");
    }
    assert!(!admits(1000, ""));
    assert!(!admits(0, &row(peer, listener, 0, 0)), "a closed socket is nobody's");
}
