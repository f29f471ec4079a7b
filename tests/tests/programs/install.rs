//! `service install` and `dashboard`, in a scratch user directory, with stand-ins for the programs they start.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use leaflog_tests::programs::{Agent, Ran, World, files_in, finish, write_program};

/// Runs a command whose `PATH` has only stand-ins, which note their arguments in `calls`.
fn run_in_scratch(world: &World, agent: &Agent, arguments: &[&str]) -> Ran {
    if fs::create_dir(world.path("bin")).is_ok() {
        for name in ["systemctl", "xdg-open"] {
            write_program(&world.path("bin").join(name), "#!/bin/sh\necho \"$*\" >> \"$HOME/../calls\"\n");
        }
        fs::create_dir(world.path("user")).unwrap();
    }
    let mut command = agent.command();
    command.env_clear().env("HOME", world.path("user")).env("PATH", world.path("bin"));
    finish(command.arg("--home").arg(&agent.home).args(arguments), b"")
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
        "--user daemon-reload\n--user enable --now leaflog-folder.service\n--user disable --now leaflog-folder.service\n"
    );

    fs::remove_file(world.path("bin/systemctl")).unwrap();
    let failed = run(&["service", "install"]);
    assert!(
        failed.code == 1 && failed.stderr.contains("`systemctl --user daemon-reload` failed"),
        "{failed:?}"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn the_browser_gets_the_token_in_a_private_file_and_not_as_an_argument() {
    let world = World::new();
    let agent = world.machine("a");
    assert!(run_in_scratch(&world, &agent, &["dashboard"]).stderr.contains("agent run --http"));
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let url = format!("{}/#token={}", service.url(), service.token());
    assert_eq!(agent.ok(&["token"]).trim(), service.token());
    assert_eq!(agent.ok(&["dashboard", "--print"]).trim(), url);
    assert_eq!(run_in_scratch(&world, &agent, &["dashboard"]).code, 0);
    let page = fs::read_to_string(world.path("calls")).unwrap();
    assert!(fs::read_to_string(page.trim()).unwrap().contains(&url) && !page.contains(service.token()));
    assert_eq!(fs::metadata(page.trim()).unwrap().permissions().mode() & 0o077, 0);
    assert!(!service.log().contains(service.token()));
}
