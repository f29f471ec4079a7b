//! Listings and SQL through the commands and over HTTP.

use std::process::Command;

use leaflog_tests::programs::{Agent, World, deliver, eventually, finish, require};
use serde_json::{Value, json};

const LISTEN: [&str; 2] = ["--http", "127.0.0.1:0"];

fn with_tasks(world: &World) -> Agent {
    let agent = world.machine("a");
    agent.ok(&["put", "/t", r#"{"a": {"n": 3, "m": 1}, "b": {"n": 1, "m": 1}, "c": {"n": 2, "m": 0}}"#]);
    agent
}

#[test]
fn ls_refuses_what_it_does_not_understand_and_warns_of_a_field_that_no_child_has() {
    let world = World::new();
    let agent = with_tasks(&world);
    let cursor =
        agent.json(&["ls", "/t", "--order-by", "n", "--limit", "1", "--cursor", "start"])["cursor"].clone();
    for (options, cause) in [
        (&["--where", "n==2"][..], "FIELD=JSON"),
        (&["--where", "due>2027-01-04"], "needs its quotes"),
        (&["--order-by", "/a//b"], "not a field"),
        (&["--fields", "n,"], "no list of fields"),
        (&["--order-by", "n", "--after", "gone"], "cursor"),
        (&["--cursor", ""], "no cursor"),
        (&["--order-by-desc", "n", "--cursor", cursor.as_str().unwrap()], "another order"),
    ] {
        agent.fails(&[&["ls", "/t"], options].concat(), 1, cause);
    }
    let ran = agent.run(&["ls", "/t", "--where", "n>=2", "--order-by", "dew", "--fields", "m,titel"]);
    assert_eq!(ran.stderr.lines().count(), 2, "{ran:?}");
    assert!(
        ran.code == 0 && ran.stderr.contains(r#"field "dew""#) && ran.stderr.contains(r#"field "titel""#)
    );
    assert_eq!(agent.ok(&["ls", "/t", "--order-by-desc", "m", "--order-by", "n", "--after", "b"]), "a\nc\n");
}

#[test]
fn csv_has_no_cell_that_a_spreadsheet_would_run() {
    let world = World::new();
    let agent = world.machine("a");
    let query = r#"SELECT :a AS "=name", '+1' b, '-x' c, '@x' d, ' =x' e, char(9) f, 'a;=1' g, 'say "hi"' h, -5 i, NULL j"#;
    let csv = agent.ok(&["sql", query, "--csv", "--text", "a==SUM(A1)"]);
    let lines = Vec::from_iter(csv.lines());
    assert!(lines[0].starts_with(r#""'=name","b""#), "{csv}");
    assert_eq!(
        lines[1],
        "\"'=SUM(A1)\",\"'+1\",\"'-x\",\"'@x\",\"' =x\",\"'\t\",\"a;=1\",\"say \"\"hi\"\"\",-5,\"\""
    );
}

#[test]
fn aligned_columns_cannot_steer_a_terminal() {
    let world = World::new();
    let printed =
        world.machine("a").ok(&["sql", "SELECT '@a' AS name, 1 AS n UNION ALL SELECT char(27) || '[2J', 22"]);
    assert_eq!(Vec::from_iter(printed.lines()), ["name       n", "@a         1", r"\u{1b}[2J  22"]);
}

#[test]
fn a_query_on_an_incomplete_store_warns_or_fails_on_request() {
    let world = World::new();
    with_tasks(&world);
    let copy = world.path("copy");
    deliver(&world.folder(), &copy, |file| file.extension().is_none_or(|extension| extension != "data"));
    let reader = world.machine_in("b", &copy);
    reader.ok(&["table", "add", "t", "/t"]);
    let ran = reader.run(&["sql", "SELECT count(*) FROM t"]);
    assert!(ran.code == 0 && ran.stderr.contains("not complete"), "{ran:?}");
    reader.fails(&["--require-complete", "sql", "SELECT count(*) FROM t"], 4, "not complete");
}

#[test]
fn the_routes_list_define_tables_and_query() {
    let world = World::new();
    let service = with_tasks(&world).serve(&LISTEN);
    let keys =
        |page: &Value| Vec::from_iter(page.as_array().unwrap().iter().map(|child| child["key"].clone()));
    let listing = "/v1/list/t?order_by_desc=m&order_by=n&where=n%3E0&fields=n,x%0Ay&limit=2&cursor=";
    let first = service.get(&format!("{listing}start"));
    assert_eq!(first.header("leaflog-unknown-fields"), Some("x%0Ay"));
    assert_eq!(
        (keys(&first.json()), &first.json()[0]["value"]),
        (vec![json!("b"), json!("a")], &json!({"n": 1}))
    );
    assert_eq!(
        keys(&service.get(&format!("{listing}{}", first.json()[1]["cursor"].as_str().unwrap())).json()),
        ["c"]
    );

    let send = |method, path: &str, body: Value| service.request(method, path, &[], body.to_string());
    let table = json!({"path": "/t", "columns": ["n", "dew"], "indexes": [["n"]]});
    let added = send("PUT", "/v1/tables/my%20t", table.clone()).json();
    assert_eq!(added, json!({"changed": true, "warnings": [r#"no child of /t has the field "dew""#]}));
    assert_eq!(send("PUT", "/v1/tables/my%20t", table).json()["changed"], false);
    assert_eq!(service.get("/v1/tables").json()[0]["name"], "my t");
    assert_eq!(send("PUT", "/v1/tables/u", json!({"path": "/t", "colums": []})).status, 400);

    let query =
        json!({"sql": r#"SELECT key, doc FROM "my t" WHERE n > :least ORDER BY n"#, "params": {"least": 1}});
    let answer = send("POST", "/v1/sql", query);
    assert_eq!(
        answer.json(),
        json!([{"key": "c", "doc": {"n": 2, "m": 0}}, {"key": "a", "doc": {"n": 3, "m": 1}}])
    );
    assert_eq!(answer.header("leaflog-complete"), Some("true"));
    assert_eq!(
        send("POST", "/v1/sql?csv", json!({"sql": "SELECT ? AS a", "params": ["=1"]})).text(),
        "\"a\"\n\"'=1\"\n"
    );
    assert_eq!(send("POST", "/v1/sql", json!({"sql": "SELECT nothing"})).status, 400);
    assert_eq!(send("POST", "/v1/sql", json!({"sql": r#"DELETE FROM "my t""#})).status, 409);
    assert_eq!([(); 2].map(|()| service.request("DELETE", "/v1/tables/my%20t", &[], "").status), [204, 404]);
}

#[test]
fn the_service_keeps_the_file_current_for_other_programs() {
    if !require("sqlite3") {
        return;
    }
    let world = World::new();
    let agent = with_tasks(&world);
    let _service = agent.serve(&[]);
    agent.ok(&["table", "add", "t", "/t", "--column", "n", "--search", "n"]);
    let file = agent.ok(&["table", "file"]);
    world.machine("b").ok(&["put", "/t/d/n", "4"]);
    eventually("the other machine's row in the file", || {
        let query = "SELECT key FROM t_search('4')";
        let ran = finish(Command::new("sqlite3").args(["-readonly", file.trim_end(), query]), b"");
        (ran.stdout == "d\n").then_some(())
    });
}

#[test]
fn tables_are_right_after_the_service_is_killed_while_it_follows() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["table", "add", "t", "/t", "--column", "n", "--index", "n", "--search", "n"]);
    for round in 0..6 {
        let mut service = agent.serve(&[]);
        let rows = serde_json::Map::from_iter(
            (0..1500).map(|key| ((key + round * 500).to_string(), json!({"n": round}))),
        );
        assert_eq!(agent.run_with(&["patch", "/t", "-"], Value::from(rows).to_string()).code, 0);
        std::thread::sleep(std::time::Duration::from_millis(round * 30));
        service.process.kill();
        let counts =
            format!("SELECT count(*) AS n, (SELECT count(*) FROM t_search('{round}')) AS found FROM t");
        assert_eq!(agent.json(&["sql", &counts, "--json"]), json!({"n": 1500 + round * 500, "found": 1500}));
    }
}
