//! Runs the Rust examples. The others need the `agent` program, and are run by `tests/tests/apps`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn two_machines_converge_and_a_late_file_is_pending() {
    let story = output(&mut Command::new(env!("CARGO_BIN_EXE_two-machines")));
    let mut rest = story.as_str();
    for step in [
        r#"laptop reads /settings: {"font":14,"theme":"dark"}"#,
        r#"desktop reads /settings: {"font":14,"theme":"dark"}"#,
        "desktop reads /note: not found",
        "desktop reads /note: pending",
        "desktop says laptop is pending",
        ".data is ",
        r#"desktop reads /note: "buy milk""#,
        "desktop says laptop is complete",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("`{step}` is not next in:\n{story}")).1;
    }
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn two_machines_share_a_to_do_list_and_a_third_watches_it() {
    let dir = tempfile::tempdir().unwrap();
    let todo = |machine: &str, arguments: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_todo"));
        command.current_dir(&dir).args(["synced", machine]).args(arguments);
        command
    };
    output(&mut todo("laptop", &["add", "Buy", "milk"]));
    let mut watcher = Running(todo("tablet", &["watch"]).stdout(Stdio::piped()).spawn().unwrap());
    let (lines, (sender, watched)) =
        (BufReader::new(watcher.0.stdout.take().unwrap()).lines(), mpsc::channel());
    std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
    let see = |wanted: &str| while watched.recv_timeout(Duration::from_secs(60)).expect(wanted) != wanted {};
    see("1. [ ] Buy milk");

    assert_eq!(output(&mut todo("desktop", &["add", "Call home"])), "1. [ ] Buy milk\n2. [ ] Call home\n");
    output(&mut todo("desktop", &["done", "1"]));
    assert_eq!(output(&mut todo("laptop", &["list"])), "1. [x] Buy milk\n2. [ ] Call home\n");
    assert_eq!(output(&mut todo("laptop", &["clear"])), "1. [ ] Call home\n");
    assert!(!todo("laptop", &["done", "2"]).output().unwrap().status.success());
    see("1. [ ] Call home");
}

#[test]
fn the_library_as_these_examples_use_it_needs_no_async_runtime() {
    let tree =
        ["tree", "--offline", "--package", env!("CARGO_PKG_NAME"), "--edges", "normal", "--prefix", "none"];
    let crates = output(Command::new(env!("CARGO")).args(tree));
    assert!(
        crates.contains("leaflog-format") && !crates.contains("tokio") && !crates.contains("futures"),
        "{crates}"
    );
}
