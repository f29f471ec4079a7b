//! The page's own routes, without a browser.

use std::path::Path;

use leaflog_tests::programs::{World, client, files_in};
use serde_json::{Value, json};

use super::serve;

const READS: [&str; 8] =
    ["overview", "commands", "conflict-count", "prepare-history", "node/", "search/", "changes/", "deleted/"];
const JOBS: [&str; 7] = [
    "rename?name=b",
    "retire?machine=b",
    "take-over?machine=b",
    "forget?machine=b",
    "approve?code=b",
    "doctor?",
    "compact?",
];

#[test]
fn every_route_needs_the_token_and_refuses_what_it_does_not_know() {
    let world = World::new();
    let agent = world.machine("a");
    let service = serve(&agent);
    let reads = READS.map(|route| ("GET", format!("/dashboard/{route}?")));
    for (method, route) in reads.into_iter().chain(JOBS.map(|route| ("POST", format!("/dashboard/{route}"))))
    {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{route}", service.url()));
        assert_eq!(client().run(request.body(()).unwrap()).unwrap().status(), 401, "{route}");
        let unknown = service.request(method, &format!("{route}&typo=1"), &[], "");
        assert!(unknown.status == 400 && unknown.text().contains("`typo`"), "{route}: {}", unknown.text());
        if method == "POST" {
            assert_eq!(service.request(method, &route, &[], "{}").status, 400, "{route}");
        }
    }
    assert_eq!(agent.json(&["status", "--json"])["machine"]["name"], "a");
}

#[test]
fn every_file_of_the_page_is_served_without_the_token_under_a_strict_policy() {
    let world = World::new();
    let service = serve(&world.machine("a"));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../agent/src/service/dashboard");
    let mut files = files_in(&source);
    // The types are only for the type checker.
    files.retain(|file| file.extension().is_some_and(|it| it != "md") && !file.ends_with("types.js"));
    assert!(files.len() > 40);
    for file in files {
        let name = file.strip_prefix(&source).unwrap().to_str().unwrap().replace('\\', "/");
        let route = if name == "index.html" { "/".into() } else { format!("/dashboard/{name}") };
        let response = client().get(format!("{}{route}", service.url())).call().unwrap();
        assert_eq!(response.status(), 200, "{name} is not in the list of assets");
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    }
}

#[test]
fn a_check_tells_of_each_step_before_its_reply() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/a", "1"]);
    agent.ok(&["seal"]);
    let answer = serve(&agent).request("POST", "/dashboard/doctor", &[], "");
    let lines: Vec<Value> = answer.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.contains(&json!({"step": "Reading each day's files", "done": 0, "total": 1})), "{lines:?}");
    assert!(lines.len() > 4 && lines.last().unwrap()["reply"]["findings"].is_array(), "{lines:?}");
}

#[test]
fn a_search_finds_text_however_it_is_stored() {
    let world = World::new();
    let agent = world.machine("a");
    let large = format!("{}Größe", "x".repeat(70_000));
    let values = format!(
        r#"{{"escaped": "Gr\u00f6\u00dfe", "list": ["gr\u00d6\u00dfe"], "large": "{large}", "größe": "no"}}"#
    );
    assert_eq!(agent.run_with(&["put", "/a", "-"], values).code, 0);
    agent.ok(&["text", "put", "/a/text", "GRÖßE"]);
    let found = serve(&agent).get("/dashboard/search/a?text=gr%C3%B6%C3%9Fe").json();
    let keys: Vec<_> =
        found["matches"].as_array().unwrap().iter().map(|it| it["key"].as_str().unwrap()).collect();
    assert_eq!((keys, &found["total"]), (vec!["escaped", "large", "list", "text"], &json!(4)));
    assert_eq!(found["matches"][1]["context"], format!("…{}Größe", "x".repeat(40)));
}
