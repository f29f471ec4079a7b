//! Each stated limit, just past its edge, in a process whose memory and processor time are capped.

use std::fs;
use std::process::Command;

use leaflog_tests::programs::{Agent, Ran, World, finish};

const MIB: usize = 1 << 20;

/// Runs a command that the system ends if it takes more than this memory, or a minute of processor time.
fn capped(agent: &Agent, mebibytes: usize, arguments: &[&str], stdin: &str) -> Ran {
    let script = format!(r#"ulimit -d {} && ulimit -t 60 && exec "$0" "$@""#, mebibytes << 10);
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).arg(&agent.program).arg("--home").arg(&agent.home).args(arguments);
    finish(shell.env_remove("LEAFLOG_FOLDER").env_remove("LEAFLOG_STORE"), stdin.as_bytes())
}

#[track_caller]
fn refused(agent: &Agent, mebibytes: usize, arguments: &[&str], stdin: &str, limit: &str) {
    let before = agent.ok(&["get", "/", "--etag"]);
    let Ran { code, stderr, .. } = capped(agent, mebibytes, arguments, stdin);
    assert!(code == 1 && stderr.contains(limit), "{}: {code} {stderr:.500}", arguments[0]);
    assert_eq!(agent.ok(&["get", "/", "--etag"]), before);
}

#[track_caller]
fn accepted(agent: &Agent, arguments: &[&str], stdin: &str) {
    let Ran { code, stderr, .. } = capped(agent, 64, arguments, stdin);
    assert_eq!(code, 0, "{}: {stderr:.500}", arguments[0]);
}

fn nested(open: &str, close: &str, depth: usize) -> String {
    format!("{}1{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn nesting_ends_at_128() {
    let world = World::new();
    let agent = world.machine("laptop");
    for command in ["put", "patch", "import"] {
        let (array, object) = (format!("/{command}-array"), format!("/{command}-object"));
        accepted(&agent, &[command, &array, "-"], &nested("[", "]", 128));
        refused(&agent, 64, &[command, &array, "-"], &nested("[", "]", 129), "128 deep");
        refused(&agent, 64, &[command, &array, "-"], &nested("[", "]", 200_000), "128 deep");
        accepted(&agent, &[command, &object, "-"], &nested(r#"{"a":"#, "}", 127));
        refused(&agent, 64, &[command, &object, "-"], &nested(r#"{"a":"#, "}", 128), "128 keys");
        refused(&agent, 64, &[command, &object, "-"], &nested(r#"{"a":"#, "}", 20_000), "128");
    }
    let skipped = format!(r#"{{"skipped": {}, "in": 1}}"#, nested("[", "]", 40_000));
    refused(&agent, 64, &["import", "/x", "-", "--select", "/in"], &skipped, "nested too deeply");
}

#[test]
fn a_path_ends_at_128_keys_and_32768_bytes() {
    let world = World::new();
    let agent = world.machine("laptop");
    accepted(&agent, &["put", &"/a".repeat(128), "1"], "");
    refused(&agent, 64, &["put", &"/b".repeat(129), "1"], "", "128 keys");
    refused(&agent, 64, &["add", &"/b".repeat(128), "{}"], "", "128 keys");

    // A path has one byte for its root, and one before each key.
    let key = "é".repeat(16_383);
    accepted(&agent, &["put", &format!("/{key}"), "1"], "");
    refused(&agent, 64, &["put", &format!("/{key}x"), "1"], "", "32768 bytes");
    let escaped = r"\u00e9".repeat(16_382);
    accepted(&agent, &["import", "/i", "-"], &format!(r#"{{"{escaped}": 1}}"#));
    refused(&agent, 64, &["import", "/i", "-"], &format!(r#"{{"{escaped}x": 1}}"#), "32768 bytes");
    refused(
        &agent,
        64,
        &["import", "/i", "-"],
        &format!(r#"{{"{}": 1}}"#, "k".repeat(MIB)),
        "this key is longer",
    );
}

#[test]
fn a_value_ends_at_64_mib() {
    let world = World::new();
    let agent = world.machine("laptop");
    let (string, file) = (format!(r#""{}""#, "v".repeat(64 * MIB - 1)), world.path("value.json"));
    fs::write(&file, &string).unwrap();
    refused(&agent, 256, &["import", "/v", file.to_str().unwrap()], "", "64 MiB");
    refused(&agent, 256, &["put", "/v", "-"], &string, "64 MiB");
    refused(&agent, 256, &["batch", "/dev/zero"], "", "64 MiB");
}

#[test]
fn a_batch_ends_at_2097152_fields_and_512_mib() {
    let world = World::new();
    let agent = world.machine("laptop");
    let object = |fields: usize, value: &str| {
        let members: Vec<_> = (0..fields).map(|key| format!(r#""{key:05}":{value}"#)).collect();
        format!("{{{}}}", members.join(","))
    };
    // With the object itself, that is one field too many.
    refused(&agent, 512, &["put", "/f", "-"], &object(1 << 14, &object(127, "0")), "2097152 fields");
    // Each field counts its whole path and 100 more bytes, so a short input is enough.
    let path = format!("/{}", "k".repeat(32_768 - 109));
    refused(&agent, 64, &["put", &path, "-"], &object(1 << 14, "0"), "512 MiB");
}

#[test]
fn a_name_ends_at_100_bytes() {
    let world = World::new();
    let agent = world.machine("laptop");
    let name = "é".repeat(50);
    accepted(&agent, &["machine", "rename", &name], "");
    refused(&agent, 64, &["machine", "rename", &format!("{name}x")], "", "100 bytes");
    agent.fails(&["repo", "verify", &name], 3, "no repository");
    refused(&agent, 64, &["repo", "verify", &format!("{name}x")], "", "100 bytes");
}
