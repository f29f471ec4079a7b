//! Over real Syncthing, and the rescans that are asked of it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use leaflog_tests::programs::{World, eventually, require};
use leaflog_tests::syncthing::Mesh;
use serde_json::json;

#[test]
fn two_services_converge_over_real_syncthing() {
    if !require("syncthing") {
        return;
    }
    let world = World::new();
    let mut mesh = Mesh::new(&world.path("mesh"), 2, 1);
    mesh.start(0);
    mesh.start(1);
    // One machine asks for rescans; the other relies on Syncthing's own watcher.
    let a = world.machine_in("a", &mesh.devices[0].folder.join("store"));
    let b = world.machine_in("b", &mesh.devices[1].folder.join("store"));
    a.configure(&mesh.devices[0].rescan_config());
    let services = [a.serve(&[]), b.serve(&[])];

    a.ok(&["put", "/doc", r#"{"a": 1, "both": "first"}"#]);
    b.ok(&["patch", "/doc", r#"{"b": 2, "both": "second"}"#]);
    a.ok(&["seal"]);
    a.ok(&["put", "/doc/after", "3"]);
    assert_eq!(a.ok(&["wait", "--peer", "b", "--timeout", "90"]), "b\n");
    assert_eq!(b.ok(&["wait", "--peer", "a", "--timeout", "90"]), "a\n");
    for agent in [&a, &b] {
        agent.ok(&["wait", "--timeout", "90"]);
        assert_eq!(agent.json(&["get", "/doc"]), json!({"a": 1, "after": 3, "b": 2, "both": "second"}));
    }
    assert_eq!(mesh.conflict_copies(), Vec::<std::path::PathBuf>::new());
    assert!(!services[0].log().contains("did not rescan"), "{}", services[0].log());
}

#[test]
fn a_write_asks_for_a_rescan_of_its_files_and_survives_a_refusal() {
    let world = World::new();
    std::fs::create_dir_all(world.path("shared/.stfolder")).unwrap();
    let agent = world.machine_in("a", &world.path("shared/my store"));
    let stand_in = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = stand_in.local_addr().unwrap();
    agent.configure(&format!("[syncthing]\naddress = '{address}'\napi_key = 'key'\nfolder_id = 'id'"));
    let (seen, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in stand_in.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = seen.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"));
            let _ =
                stream.write_all(b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        }
    });
    let asked = || {
        let request = eventually("a rescan", || requests.try_iter().find(|request| request.contains(".log")));
        assert!(
            request.starts_with("POST /rest/db/scan?folder=id&sub=my%20store%2Fmachines%2F"),
            "{request}"
        );
        assert!(request.to_lowercase().contains("x-api-key: key"), "{request}");
    };
    agent.ok(&["put", "/x", "1"]);
    asked();
    let service = agent.serve(&[]);
    for number in ["2", "3"] {
        agent.ok(&["put", "/x", number]);
        asked();
    }
    assert_eq!(service.log().matches("did not rescan").count(), 1, "{}", service.log());
    assert_eq!(agent.json(&["get", "/x"]), 3);
}

#[test]
fn the_warning_stays_until_a_rescan_succeeds() {
    let world = World::new();
    let agent = world.machine("a");
    let stand_in = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = stand_in.local_addr().unwrap();
    agent.configure(&format!("poll_interval = '100ms'\n[syncthing]\naddress = '{address}'\napi_key = 'key'"));
    let folders = json!([{"id": "id", "path": world.folder()}]).to_string();
    let shared = Arc::new((AtomicBool::new(false), AtomicUsize::new(0)));
    let (is_mended, listings) = &*shared.clone();
    std::thread::spawn(move || {
        let (is_mended, listings) = &*shared;
        for mut stream in stand_in.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: String = lines.take_while(|line| !line.is_empty()).collect();
            let is_listing = head.starts_with("GET");
            listings.fetch_add(is_listing.into(), Ordering::SeqCst);
            let status = if is_listing || is_mended.load(Ordering::SeqCst) { 200 } else { 500 };
            let length = folders.len();
            let _ = write!(
                stream,
                "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{folders}"
            );
        }
    });
    let _service = agent.serve(&[]);
    let is_warned = || agent.json(&["status", "--json"])["warnings"].to_string().contains("it answers 500");
    agent.ok(&["put", "/x", "1"]);
    eventually("the warning", || is_warned().then_some(()));
    let before = listings.load(Ordering::SeqCst);
    eventually("several more probes", || {
        assert!(is_warned());
        (listings.load(Ordering::SeqCst) > before + 5).then_some(())
    });
    is_mended.store(true, Ordering::SeqCst);
    eventually("the warning to end", || (!is_warned()).then_some(()));
}
