//! Texts and counters through the commands and over HTTP.

use std::fs;
use std::path::Path;
use std::process::Command;

use leaflog_tests::programs::{Agent, Ran, World, eventually, finish, require, write_program};
use serde_json::{Value, json};

const LISTEN: [&str; 2] = ["--http", "127.0.0.1:0"];

#[test]
fn the_commands_edit_a_text_and_add_to_a_counter() {
    let world = World::new();
    let (laptop, desktop) = (world.machine("laptop"), world.machine("desktop"));
    assert_eq!(laptop.run_with(&["text", "put", "/note", "-"], "one\ntwo\n").code, 0);
    let base = world.path("base.txt");
    fs::write(&base, desktop.run(&["text", "get", "/note"]).stdout).unwrap();
    laptop.ok(&["put", "/note", "--string", "one\ntwo\nthree\n"]);
    desktop.ok(&["text", "put", "/note", "ONE\ntwo\n", "--base", base.to_str().unwrap()]);
    laptop.ok(&["incr", "/views"]);
    desktop.ok(&["incr", "/views", "-3"]);
    assert_eq!(laptop.json(&["get", "/"]), json!({"note": "ONE\ntwo\nthree\n", "views": -2}));
    laptop.fails(&["incr", "/note"], 1, "no whole number");
    laptop.fails(&["text", "get", "/views"], 1, "neither a text nor a string");
    laptop.fails(&["text", "put", "/note", "-", "--base", "-"], 1, "stdin");
    for (line, cause) in [
        (r#"{"op": "incr", "path": "/views", "value": 1.5}"#, "whole number"),
        (r#"{"op": "splice", "path": "/note", "value": "a"}"#, "position"),
        (r#"{"op": "text", "path": "/note"}"#, "a string"),
        (r#"{"op": "put", "path": "/note", "value": "a", "base": "b"}"#, "only text"),
    ] {
        let ran = laptop.run_with(&["batch"], line);
        assert!(ran.code == 1 && ran.stderr.contains(cause), "{ran:?}");
    }
}

#[cfg(unix)]
fn edit_with(world: &World, agent: &Agent, script: &str) -> Ran {
    let editor = world.path("my editor");
    write_program(&editor, format!("#!/bin/sh\n{script}\n"));
    let mut command = agent.command();
    command
        .args(["text", "edit", "/note"])
        .env_remove("VISUAL")
        .env("EDITOR", format!("'{}' --wait", editor.display()));
    finish(&mut command, b"")
}

#[cfg(unix)]
#[test]
fn an_editor_keeps_what_is_written_while_it_is_open_and_never_loses_a_draft() {
    let world = World::new();
    let laptop = world.machine("laptop");
    assert_eq!(edit_with(&world, &laptop, r#"printf 'one two' > "$2""#).code, 0);
    let program = Path::new(laptop.command().get_program()).to_owned();
    let agent = format!("'{}' --home '{}'", program.display(), laptop.home.display());
    let meanwhile = format!(r#"{agent} text put /note 'one two three' && printf 'ONE two' > "$2""#);
    assert_eq!(edit_with(&world, &laptop, &meanwhile).code, 0);
    assert_eq!(laptop.json(&["get", "/note"]), "ONE two three");

    let failed = edit_with(&world, &laptop, r#"printf 'precious' > "$2"; exit 1"#);
    let draft = failed.stderr.trim_end().rsplit_once("what you typed is in ").expect("it names the draft").1;
    assert_eq!((failed.code, fs::read_to_string(draft).unwrap()), (1, "precious".into()));
    assert_eq!(laptop.json(&["get", "/note"]), "ONE two three");
    assert_eq!(
        fs::read_dir(Path::new(draft).parent().unwrap())
            .unwrap()
            .filter(|it| format!("{it:?}").contains("draft-"))
            .count(),
        1
    );
}

#[test]
fn the_routes_edit_a_text_count_and_stream_updates() {
    let world = World::new();
    let service = world.machine("laptop").serve(&LISTEN);
    assert_eq!(service.get("/v1/yjs/note").status, 404);
    assert_eq!(service.request("PUT", "/v1/text/note", &[], "one").status, 200);
    assert_eq!(
        service.request("PUT", "/v1/text/note", &[("Content-Type", "application/json")], "\"two\"").status,
        415
    );
    for _ in 0..2 {
        assert_eq!(
            service.request("POST", "/v1/incr/views?by=-4", &[("Idempotency-Key", "once")], "").status,
            200
        );
    }
    assert_eq!(service.get("/v1/data").json(), json!({"note": "one", "views": -4}));
    assert_eq!(service.get("/v1/yjs/views").status, 409);
    assert_eq!(service.get("/v1/yjs/note?state_vector=*").status, 400);
    assert_eq!(service.request("POST", "/v1/yjs/note", &[], "not an update").status, 400);
    assert_eq!(service.request("POST", "/v1/yjs/note?id=7", &[], [0, 0]).status, 412);

    let events = service.events("/v1/yjs/note?follow", &[]);
    let next_event = || loop {
        if let Some(name) = events.line().expect("the stream goes on").strip_prefix("event: ") {
            break name.to_owned();
        }
    };
    assert_eq!(next_event(), "sync");
    service.request("PUT", "/v1/text/note", &[], "one two");
    assert_eq!(next_event(), "update");
    service.request("DELETE", "/v1/data/note", &[], "");
    assert_eq!(next_event(), "gone");
}

#[test]
fn two_editors_on_real_yjs_and_their_two_services_agree() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("yjs");
    if !require("node")
        || !dir.join("node_modules").exists() && !require("what `npm ci` installs in tests/yjs")
    {
        return;
    }
    let world = World::new();
    let (laptop, desktop) = (world.machine("laptop"), world.machine("desktop"));
    laptop.ok(&["text", "put", "/note", "It begins with 😀."]);
    let services = [&laptop, &desktop].map(|machine| machine.serve(&LISTEN));
    eventually("the text to arrive", || (services[1].get("/v1/data/note").status == 200).then_some(()));
    let mut node = Command::new("node");
    node.arg(dir.join("editors.js"))
        .arg("1")
        .args(services.iter().flat_map(|service| [service.url(), service.token()]));
    let ran = finish(&mut node, b"");
    assert_eq!(ran.code, 0, "{ran:?}");
    let typed: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert!(typed.as_str().unwrap().len() > 500, "{typed}");
    drop(services);
    laptop.ok(&["compact", "--discard-history"]);
    assert_eq!(world.machine("new").json(&["get", "/note"]), typed);
}
