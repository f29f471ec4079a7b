//! Storing an older copy of a file over another machine's edit is never silent.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use leaflog_tests::programs::{Agent, World};

use crate::commands::both_ways;
use crate::http::listen;

const HOUR: Duration = Duration::from_secs(3600);

/// Writes a file that was last changed at `modified`.
fn write(file: &Path, text: &str, modified: SystemTime) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
    File::options().write(true).open(file).unwrap().set_modified(modified).unwrap();
}

fn earlier() -> SystemTime {
    SystemTime::now() - HOUR
}

fn later() -> SystemTime {
    SystemTime::now() + HOUR
}

/// Stores a file or a directory, after reading what has arrived, and returns the warnings.
#[track_caller]
fn store(agent: &Agent, path: &str, from: &Path) -> String {
    agent.ok(&["sync"]);
    let mut arguments = vec!["file", "put", path, from.to_str().unwrap()];
    if from.is_dir() {
        arguments.push("-r");
    }
    let ran = agent.run(&arguments);
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.stderr
}

#[test]
fn an_older_copy_of_a_directory_names_the_edit_that_it_replaces_and_how_to_get_it_back() {
    both_ways(|world, b| {
        let a = world.machine("desktop");
        let (of_a, of_b) = (world.path("of-a"), world.path("of-b"));
        for dir in [&of_a, &of_b] {
            // A fresh copy of old bytes: only history can tell.
            write(&dir.join("sub/plan.txt"), "first", later());
            write(&dir.join("same.txt"), "same", earlier());
        }
        assert_eq!(store(&a, "/docs", &of_a), "");
        write(&of_a.join("sub/plan.txt"), "edited", earlier());
        assert_eq!(store(&a, "/docs", &of_a), "");

        let warning = store(b, "/docs", &of_b);
        assert_eq!(warning.lines().count(), 1, "{warning}");
        assert!(warning.contains("/docs/sub/plan.txt, which desktop stored"), "{warning}");
        let command = warning.split('`').nth(1).unwrap().replace("FILE", "-");
        assert_eq!(b.ok(&command.split(' ').skip(1).collect::<Vec<_>>()), "edited");
        assert_eq!(store(b, "/docs", &of_b), "");
    });
}

#[test]
fn a_file_that_was_changed_before_the_other_version_was_stored_is_warned_of() {
    both_ways(|world, b| {
        let a = world.machine("desktop");
        let (of_a, of_b) = (world.path("of-a/my plan"), world.path("of-b/my plan"));
        write(&of_a, "edited", earlier());
        write(&of_b, "never stored", earlier());
        store(&a, "/my plan", &of_a);
        assert!(store(b, "/my plan", &of_b).contains("agent file get '/my plan' FILE --at"));
        store(&a, "/docs", of_a.parent().unwrap());
        assert!(store(b, "/docs", of_b.parent().unwrap()).contains("/docs/my plan, which desktop"));
    });
}

#[test]
fn editing_the_newer_version_gives_no_warning() {
    both_ways(|world, b| {
        let a = world.machine("desktop");
        let dir = world.path("docs");
        for (round, agent) in [&a, b, &a, b].into_iter().enumerate() {
            write(&dir.join("plan.txt"), &format!("round {round}"), later());
            assert_eq!(store(agent, "/docs", &dir), "");
            assert_eq!(store(agent, "/plan.txt", &dir.join("plan.txt")), "");
        }
    });
}

#[test]
fn a_file_and_a_directory_do_not_replace_each_other_in_silence() {
    both_ways(|world, b| {
        let a = world.machine("desktop");
        write(&world.path("of-a/one/inside"), "kept", later());
        write(&world.path("of-a/two"), "kept", later());
        write(&world.path("of-b/one"), "other", later());
        write(&world.path("of-b/two/inside"), "other", later());
        store(&a, "/docs", &world.path("of-a"));
        let warnings = store(b, "/docs", &world.path("of-b"));
        assert!(
            warnings.contains("/docs/one was a directory") && warnings.contains("/docs/two, which"),
            "{warnings}"
        );
    });
}

#[test]
fn an_earlier_version_that_is_put_over_http_has_a_warning_in_its_answer() {
    let world = World::new();
    let (a, b) = (world.machine("desktop"), world.machine("laptop"));
    for text in ["first", "edited"] {
        assert_eq!(a.run_with(&["file", "put", "/plan", "-"], text).code, 0);
    }
    b.ok(&["sync"]);
    let answer = listen(&b).request("PUT", "/v1/files/plan", &[], "first").json();
    assert!(answer["warning"].as_str().unwrap().contains("an earlier version"), "{answer}");
}
