//! Runs the examples of `docs/queries.md`, and compares what they print.
#![cfg(unix)]

use std::process::Command;

use leaflog_tests::programs::{World, finish, require};

const PAGE: &str = include_str!("../../../docs/queries.md");

#[test]
fn each_example_prints_what_the_manual_shows() {
    if !require("jq") || !require("sqlite3") {
        return;
    }
    let blocks = PAGE.split("```").filter_map(|block| block.strip_prefix("console"));
    let examples = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
    assert!(examples.len() > 10);
    for is_served in [false, true] {
        let world = World::new();
        let agent = world.machine("a");
        let _service = is_served.then(|| agent.serve(&[]));
        for example in &examples {
            let (line, expected) = example.split_once('\n').unwrap_or((example, ""));
            let mut shell = Command::new("sh");
            shell
                .args(["-c", &format!(r#"agent() {{ "$PROGRAM" "$@"; }}; {line}"#)])
                .current_dir(world.path(""));
            let ran = finish(shell.env("PROGRAM", &agent.program).env("LEAFLOG_HOME", &agent.home), b"");
            assert_eq!(
                (ran.code, ran.stdout.trim_end(), &*ran.stderr),
                (0, expected.trim_end(), ""),
                "{line}"
            );
        }
    }
}
