//! The patterns of `--exclude`.

use leaflog_tests::programs::World;

use super::{names_in, stored_names, text, write, write_all};

const NAMES: [&str; 6] = ["a.log", "build/out", "cafe\u{301}", "src/b.log", "src/build", "src/deep/c.log"];

#[test]
fn a_pattern_leaves_out_the_same_files_when_they_are_stored_and_when_they_are_written() {
    let world = World::new();
    let agent = world.machine("a");
    let _service = agent.serve(&[]);
    let dir = world.path("source");
    write_all(&dir, &NAMES);
    agent.ok(&["file", "put", "-r", "/all/of it", text(&dir)]);
    let cases: [(&[&str], &[&str]); 9] = [
        (&["*.log"], &["a.log", "src/b.log", "src/deep/c.log"]),
        (&["/*.log"], &["a.log"]),
        (&["src/*.log"], &["src/b.log"]),
        (&["src/**/*.log"], &["src/b.log", "src/deep/c.log"]),
        (&["build"], &["build/out", "src/build"]),
        (&["build/"], &["build/out"]),
        (&["./build", "deep"], &["build/out", "src/deep/c.log"]),
        (&["*.log", "!b.*"], &["a.log", "src/deep/c.log"]),
        (&["caf\u{e9}"], &["cafe\u{301}"]),
    ];
    for (number, (patterns, left_out)) in cases.into_iter().enumerate() {
        let expected: Vec<_> = NAMES.into_iter().filter(|name| !left_out.contains(name)).collect();
        let options: Vec<_> = patterns.iter().flat_map(|pattern| ["--exclude", pattern]).collect();
        let path = format!("/{number}");
        let copy = world.path(&number.to_string());
        let stored =
            agent.json(&[&["file", "put", "-r", "--json", &path, text(&dir)][..], &options].concat());
        let written =
            agent.json(&[&["file", "get", "-r", "--json", "/all/of it", text(&copy)][..], &options].concat());
        assert_eq!(stored_names(&agent, &path), expected, "{patterns:?}");
        assert_eq!(names_in(&copy), expected, "{patterns:?}");
        assert!(stored == written && stored["excluded"] == left_out.len(), "{stored} {written}");
    }
}

#[test]
fn a_pattern_that_could_never_match_is_refused() {
    let world = World::new();
    let agent = world.machine("a");
    let dir = world.path("source");
    write_all(&dir, &["private"]);
    let refuses = |pattern: &str, code, cause| {
        agent.fails(&["file", "put", "-r", "/dir", text(&dir), "--exclude", pattern], code, cause);
    };
    refuses("[a", 2, "invalid range");
    refuses("", 2, "a name or a path within");
    refuses("../source/private", 2, "a name or a path within");
    refuses(text(&dir.join("private")), 1, "write ./private");
    agent.fails(&["file", "get", "/dir/private", "--exclude", "x"], 2, "--recursive");
    agent.fails(&["get", "/dir"], 3, "nothing is at");
}

#[test]
fn a_pattern_that_would_not_mean_what_it_seems_to_is_refused() {
    let world = World::new();
    let (agent, dir) = (world.machine("a"), world.path("dir"));
    ["a1", "b1", "secret"].iter().for_each(|name| write(&dir.join(name), "stored"));
    let (whole_name, other_name) = (dir.join("secret"), dir.join("../dir"));
    agent.ok(&["file", "put", "-r", "/top", text(&dir), "--exclude", "[^a]1"]);
    assert_eq!(agent.ok(&["ls", "/top"]), "a1\nsecret\n");

    write(&whole_name, "edited");
    for command in ["put", "get"] {
        for pattern in [text(&whole_name), "/top/secret"] {
            agent.fails(
                &["file", command, "-r", "/top", text(&other_name), "--exclude", pattern],
                1,
                "write ./secret",
            );
        }
        agent.fails(
            &["file", command, "-r", "/top", text(&dir), "--exclude", "[[:alpha:]]"],
            2,
            "not supported",
        );
    }
    assert_eq!(std::fs::read_to_string(whole_name).unwrap(), "edited");
    assert_eq!(agent.ok(&["file", "get", "/top/secret"]), "stored");
}
