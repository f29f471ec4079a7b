//! Pages of other origins. `apps/notes.rs` has real browsers.

use leaflog_tests::programs::{World, client};

const APP: &str = "http://localhost:5173";

#[test]
fn only_an_allowed_origin_gets_in_and_it_still_needs_a_token() {
    let world = World::new();
    let agent = world.machine("a");
    agent.configure("allow_origins = ['https://configured.example']");
    let service = agent.serve(&["--http", "127.0.0.1:0", "--allow-origin", "http://LOCALHOST:5173/"]);
    let allowed = |origin| {
        let response = service.request("PUT", "/v1/data/a", &[("Origin", origin)], "1");
        (response.status, response.header("access-control-allow-origin").map(str::to_owned))
    };
    assert_eq!(allowed(APP), (200, Some(APP.into())));
    for other in ["http://localhost:5174", "https://localhost:5173", "null", "https://configured.example"] {
        assert_eq!(allowed(other), (403, None), "{other}");
    }

    let without_token = |method: &str, route: &str, origin: &str| {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{route}", service.url()));
        let request = request.header("Origin", origin).header("Access-Control-Request-Method", "PATCH");
        client()
            .run(request.header("Access-Control-Request-Headers", "authorization").body(()).unwrap())
            .unwrap()
    };
    let preflight = without_token("OPTIONS", "/v1/data/a", APP);
    assert_eq!(preflight.headers()["access-control-allow-methods"], "PATCH");
    assert_eq!(preflight.headers()["access-control-allow-headers"], "authorization");
    assert_eq!(without_token("OPTIONS", "/v1/data/a", "http://localhost:5174").status(), 403);
    // The page can read why it is refused.
    let refused = without_token("GET", "/v1/data/a", APP);
    assert_eq!(
        (refused.status().as_u16(), &refused.headers()["access-control-allow-origin"]),
        (401, &APP.parse().unwrap())
    );
    assert_eq!(without_token("POST", "/dashboard/token", APP).status(), 403);
    let socket = [("Origin", "http://localhost:5174"), ("Upgrade", "websocket")];
    assert_eq!(service.request("GET", "/v1/watch", &socket, "").status, 403);

    drop(service);
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    assert_eq!(
        service.request("GET", "/v1/data/a", &[("Origin", "https://configured.example")], "").status,
        200
    );
}

#[test]
fn an_origin_that_cannot_work_is_refused_and_one_that_can_is_installed() {
    let world = World::new();
    let agent = world.machine("a");
    agent.fails(&["run", "--http", "127.0.0.1:0", "--allow-origin", "*"], 2, "is not an origin");
    agent.fails(&["run", "--allow-origin", APP], 1, "add --http");
    let install = [
        "service",
        "install",
        "--print",
        "--manager",
        "launchd",
        "--http",
        "127.0.0.1:7171",
        "--allow-origin",
        APP,
    ];
    assert!(agent.ok(&install).contains(APP));
}

#[test]
fn a_brief_watch_says_only_that_its_own_path_has_changed() {
    let world = World::new();
    let agent = world.machine("a");
    agent.ok(&["put", "/a/b", "1"]);
    let service = agent.serve(&["--http", "127.0.0.1:0"]);
    let (brief, full) = (service.events("/v1/watch/a?brief", &[]), service.events("/v1/watch/a", &[]));
    let next_event = |lines: &leaflog_tests::programs::Lines| -> Vec<String> {
        std::iter::from_fn(|| lines.line()).skip_while(|line| !line.starts_with("event:")).take(3).collect()
    };
    for change in [&["get", "/a"][..], &["rm", "/a"], &["put", "/a", "2"]] {
        agent.ok(change);
        assert_eq!(next_event(&brief), ["event: changed", &next_event(&full)[1], "data: {}"]);
        agent.ok(&["incr", "/other"]);
    }
}
