//! Tokens for a part of the tree. Whatever lies outside that part has the word `SECRET` in its path or its value.

use std::fs;

use leaflog_tests::programs::{Agent, Response, Service, World, deliver, files_in};
use serde_json::{Value, json};

const SECRET: &str = "SECRET";

/// A machine with data inside and outside `/app/notes`, and its service, which is asked with a token for that path.
fn start(world: &World, options: &[&str]) -> (Agent, Service) {
    let agent = world.machine("a");
    agent.ok(&[
        "put",
        "/app",
        r#"{"notes": {"t": {"a": {"n": 1}}}, "notes2": {"t": {"a": {"n": "SECRET"}}}}"#,
    ]);
    agent.ok(&["table", "add", "own", "/app/notes/t", "--column", "n", "--search", "n"]);
    agent.ok(&["table", "add", "other", "/app/notes2/t", "--column", "SECRET=n"]);
    let mut service = agent.serve(&["--http", "127.0.0.1:0"]);
    service.use_token(&agent.ok(&[&["token", "add", "app", "--path", "/app/notes/"], options].concat()));
    (agent, service)
}

#[track_caller]
fn says_nothing_secret(response: Response) -> Response {
    assert!(!response.text().contains(SECRET), "{}", response.text());
    response
}

fn batch(service: &Service, operation: Value) -> Response {
    service.request("POST", "/v1/batch", &[], operation.to_string())
}

/// Each route of the description, with whether it is said to take a token for a part.
fn described_routes(service: &Service) -> Vec<(String, String, bool)> {
    let description = service.get("/v1/openapi.json").json();
    let mut routes = Vec::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            routes.push((
                method.to_uppercase(),
                path.clone(),
                operation["security"].to_string().contains("partToken"),
            ));
        }
    }
    assert!(routes.len() > 30);
    routes
}

#[test]
fn no_route_reaches_outside_the_part() {
    let world = World::new();
    let (agent, service) = start(&world, &[]);
    let before = agent.ok(&["history", "/", "--json"]);
    let outside = ["", "app", "app/notes2", "app%2Fnotes2/t", "app/notes~1t", "app/Notes", "elsewhere"];
    for (method, route, takes_token) in described_routes(&service) {
        let paths = match (takes_token, route.contains("{path}")) {
            (true, true) => &outside[..],
            (true, false) => &[],
            (false, _) => &["app/notes"],
        };
        for path in paths {
            let url = route.replace("{path}", path).replace("{name}", "own");
            let response = says_nothing_secret(service.request(&method, &url, &[], ""));
            assert_eq!(
                (response.status, &response.json()["kind"]),
                (403, &json!("forbidden")),
                "{method} {url}"
            );
        }
    }
    for url in
        ["/dashboard/node/app/notes", "/command", "/v1/data/app/notes/%2E%2E/notes2", "/v1/data/app/notes//"]
    {
        assert!([400, 403].contains(&says_nothing_secret(service.get(url)).status), "{url}");
    }
    for op in ["put", "patch", "add", "test"] {
        assert_eq!(
            batch(&service, json!({"op": op, "path": "/app/notes2", "value": {}})).status,
            403,
            "{op}"
        );
    }
    for op in ["rm", "incr", "test"] {
        let operations =
            json!([{"op": "put", "path": "/app/notes/x", "value": 1}, {"op": op, "path": "/app/n"}]);
        assert_eq!(batch(&service, operations).status, 403, "{op}");
    }
    assert_eq!(agent.ok(&["history", "/", "--json"]), before);
    assert_eq!(service.request("PUT", "/v1/data/app/notes/x", &[], "1").status, 200);
    assert_eq!(service.get("/v1/data/app/notes").json(), json!({"t": {"a": {"n": 1}}, "x": 1}));
}

#[test]
fn a_token_that_only_reads_cannot_write_by_any_route() {
    let world = World::new();
    let (_, service) = start(&world, &["--read-only"]);
    for (method, route, _) in described_routes(&service) {
        if method != "GET" && route != "/v1/sql" {
            let url = route.replace("{path}", "app/notes/t").replace("{name}", "own");
            assert_eq!(service.request(&method, &url, &[], "").status, 403, "{method} {url}");
        }
    }
    assert_eq!(
        service.request("POST", "/v1/sql", &[], r#"{"sql": "SELECT n FROM own"}"#).json(),
        json!([{"n": 1}])
    );
}

#[test]
fn links_owners_and_the_hashes_of_files_lead_nowhere_outside() {
    let world = World::new();
    let (agent, service) = start(&world, &[]);
    let add = |words: &[&str]| agent.ok(&[&["add"], words].concat()).trim().to_owned();
    let outside = add(&["/outside", r#"{"a": "SECRET"}"#]);
    agent.run_with(&["file", "put", "/file", "-"], SECRET);
    let foreign =
        [json!({"$link": outside}), json!({"$link": "/outside/none"}), agent.json(&["get", "/file"])];
    for value in foreign {
        for op in ["put", "patch", "add"] {
            let response =
                batch(&service, json!({"op": op, "path": "/app/notes/x", "value": {"a": {"b": value}}}));
            assert_eq!(response.status, 403, "{op} {value}");
        }
        assert_eq!(service.request("POST", "/v1/resolve/app/notes/x", &[], value.to_string()).status, 403);
    }
    assert_eq!(
        batch(&service, json!({"op": "add", "path": "/app/notes", "value": {}, "owner": outside})).status,
        403
    );

    // What the user has put there can be saved again, and the part's own files can be copied.
    agent.ok(&["link", "/app/notes/doc/link", &outside]);
    service.request("PUT", "/v1/files/app/notes/doc/file", &[], "own");
    let doc = service.get("/v1/data/app/notes/doc").json();
    assert_eq!(batch(&service, json!({"op": "put", "path": "/app/notes/doc", "value": doc})).status, 200);
    assert_eq!(
        batch(&service, json!({"op": "put", "path": "/app/notes/copy", "value": doc["file"]})).status,
        200
    );
    assert_eq!(says_nothing_secret(service.get("/v1/data/app/notes/doc/link/a")).status, 404);

    let owner = add(&["/app/notes/owners", "{}"]);
    let middle = add(&["/app/notes/middle", "{}", "--owner", &owner]);
    let owned = add(&["/SECRET", "{}", "--owner", &middle]);
    agent.ok(&["link", "/SECRET/link", &owner]);
    assert_eq!(service.get(&format!("/v1/refs{owner}")).json(), json!([middle]));
    for (method, url, body) in [
        ("DELETE", format!("/v1/data{owner}"), ""),
        ("DELETE", "/v1/data/app/notes".into(), ""),
        ("PUT", "/v1/data/app/notes/owners".into(), "1"),
        ("PUT", "/v1/data/app/notes/owners".into(), "{}"),
        ("PATCH", "/v1/data/app/notes".into(), r#"{"owners": null}"#),
        ("PUT", "/v1/files/app/notes/owners?force".into(), "bytes"),
    ] {
        assert_eq!(
            says_nothing_secret(service.request(method, &url, &[], body)).status,
            403,
            "{method} {url}"
        );
    }
    agent.ok(&["get", &owned]);
    agent.ok(&["rm", &owned]);
    assert_eq!(service.request("DELETE", &format!("/v1/data{owner}"), &[], "").status, 200);
}

#[test]
fn sql_knows_only_the_tables_of_the_part() {
    let world = World::new();
    let (agent, service) = start(&world, &[]);
    agent.ok(&["table", "add", "json_tree", "/app/notes2/t"]);
    let sql = |sql: &str| service.request("POST", "/v1/sql", &[], json!({"sql": sql}).to_string());
    assert_eq!(says_nothing_secret(service.get("/v1/tables")).json().as_array().unwrap().len(), 1);
    let allowed =
        "WITH other AS (SELECT n FROM own_search('1')) SELECT count(*) AS n FROM other, json_each('[1, 2]')";
    assert_eq!(sql(allowed).json(), json!([{"n": 2}]));
    for shape in [
        "SELECT * FROM #",
        "SELECT count(*) FROM main.#",
        "SELECT 1 FROM own NATURAL JOIN [#]",
        "SELECT 1 IN #",
    ] {
        let [existing, imagined] = ["other", "never"].map(|table| sql(&shape.replace('#', table)));
        assert_eq!(
            (existing.status, existing.text().replace("other", "never")),
            (400, imagined.text().into()),
            "{shape}"
        );
    }
    for query in [
        "SELECT * FROM sqlite_master",
        "SELECT 1 FROM (SELECT 'other' AS name) NATURAL JOIN [SQLite_Schema]",
        "SELECT * FROM pragma_table_info('ot' || 'her')",
        "PRAGMA/**/table_list",
        "SELECT name FROM 'dbstat'",
        "SELECT * FROM leaflog_tables",
        "SELECT * FROM leaflog_unread",
        "SELECT * FROM json_tree",
        "SELECT 1; SELECT * FROM other",
    ] {
        assert!([400, 403].contains(&says_nothing_secret(sql(query)).status), "{query}");
    }
}

#[test]
fn events_history_and_conflicts_say_nothing_of_writes_above_or_beside_the_part() {
    let world = World::new();
    let (agent, service) = start(&world, &[]);
    let owner = agent.ok(&["add", "/SECRET", "{}"]);
    let owned = agent.ok(&["add", "/app/notes/owned", "{}", "--owner", owner.trim()]);
    agent.ok(&["sync"]);
    let apart = world.path("apart");
    deliver(&world.folder(), &apart, |_| true);
    let other = world.machine_in("b", &apart);
    other.ok(&["put", "/app/notes/t/a/n", "2"]);
    other.ok(&["put", &format!("{}/n", owned.trim()), "2"]);

    let events = service.events("/v1/watch/app/notes", &[]);
    let next_event = || std::iter::from_fn(|| events.line()).find(|line| line.starts_with("data:")).unwrap();
    next_event();
    for change in [
        &["rm", owner.trim()][..],
        &["put", "/app", r#"["SECRET"]"#],
        &["put", "/app", r#"{"notes": {}, "x": "SECRET"}"#],
    ] {
        agent.ok(change);
        assert!(!next_event().contains(SECRET));
    }
    agent.ok(&["put", "/app", r#""SECRET""#]);
    let id = other.id();
    deliver(&apart, &world.folder(), |file| {
        file.to_string_lossy().contains(&format!("machines{}{id}", std::path::MAIN_SEPARATOR))
    });
    agent.ok(&["wait"]);
    for route in ["history", "deleted?values", "conflicts"] {
        let (route, query) = route.split_once('?').unwrap_or((route, ""));
        let report = says_nothing_secret(service.get(&format!("/v1/{route}/app/notes?{query}")));
        assert!(!report.json().as_array().unwrap().is_empty(), "{route}");
    }
    assert!(agent.ok(&["conflicts", "/app/notes", "--json"]).contains(SECRET));
    assert_eq!(says_nothing_secret(service.request("PUT", "/v1/data/app/notes", &[], "1")).status, 409);
}

#[test]
fn an_error_of_the_store_names_no_file_and_an_idempotency_key_is_the_tokens_own() {
    let world = World::new();
    let (agent, mut service) = start(&world, &[]);
    let key = [("Idempotency-Key", "same")];
    assert_eq!(service.request("PUT", "/v1/files/app/notes/f", &key, "x".repeat(100_000)).status, 200);
    let own = service.use_token(&agent.ok(&["token"]));
    assert_eq!(service.request("PUT", "/v1/data/x", &key, "1").status, 200);
    for file in files_in(&world.folder()).iter().filter(|file| file.iter().any(|part| part == "objects")) {
        fs::remove_file(file).unwrap();
    }
    assert!(service.get("/v1/files/app/notes/f").text().contains("machines/"));
    service.use_token(&own);
    let failed = service.get("/v1/files/app/notes/f");
    assert!(failed.status >= 500 && !failed.text().contains("machines/"), "{}", failed.text());
}

#[test]
fn a_token_is_listed_without_its_secret_and_revoking_it_ends_its_streams() {
    let world = World::new();
    let (agent, mut service) = start(&world, &[]);
    agent.fails(&["token", "add", "app", "--path", "/"], 1, "already");
    agent.fails(&["token", "add", "bad", "--path", "notes"], 1, "is not a path");
    agent.fails(&["token", "revoke", "none"], 3, "no token");
    let listed = agent.json(&["token", "list", "--json"]);
    assert_eq!(
        (&listed[0]["name"], &listed[0]["path"], &listed[0]["read_only"]),
        (&json!("app"), &json!("/app/notes"), &json!(false))
    );
    let secret = service.token().to_owned();
    let holds_secret = |file: &std::path::PathBuf| {
        fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(&secret))
    };
    assert!(!files_in(&world.path("")).iter().any(holds_secret));

    drop(service);
    service = agent.serve(&["--http", "127.0.0.1:0"]);
    service.use_token(&secret);
    let events = service.events("/v1/watch/app/notes", &[]);
    while !events.line().unwrap().starts_with("data:") {}
    agent.ok(&["token", "revoke", "app"]);
    agent.ok(&["put", "/app/notes/x", "1"]);
    assert!(std::iter::from_fn(|| events.line()).all(|line| line.is_empty()));
    assert_eq!(service.get("/v1/data/app/notes").status, 401);
    assert_eq!(agent.json(&["token", "list", "--json"]), json!([]));
}
