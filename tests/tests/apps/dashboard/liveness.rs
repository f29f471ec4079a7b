//! The page is current, or says plainly that it is not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leaflog_tests::programs::{Process, Service, World, client};
use serde_json::{Value, json};

use super::page::{Page, Way};
use super::{has_browser, serve, shell};
use crate::browser::hands::ENTER;
use crate::other_computer;

in_both_ways!(a_service_that_hangs_or_ends_is_reported_and_found_again_by_the_advice);

fn signal(service: &Service, signal: libc::c_int) {
    // SAFETY: it takes no pointer. The service has not been reaped, so the id is still its own.
    assert_eq!(unsafe { libc::kill(service.process.id() as libc::pid_t, signal) }, 0);
}

/// So many keys with their numbers.
fn numbered(count: usize) -> String {
    (0..count).map(|number| (format!("key {number:03}"), json!(number))).collect::<Value>().to_string()
}

#[test]
fn ten_tabs_all_load_at_their_place_and_stay_current() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/note", r#""first""#]);
    let service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);
    page.go("Data", &["note"]);
    let address = page.evaluate("location.href");
    assert!(!address.to_string().contains(service.token()));
    let open = |_| {
        let tab = page.open_tab();
        page.visit(address.as_str().unwrap());
        page.see("#value", "first");
        tab
    };
    let tabs: Vec<_> = (0..10).map(open).collect();
    agent.ok(&["put", "/note", r#""second""#]);
    for tab in &tabs {
        page.turn_to(tab);
        page.see("#value", "second");
        page.see("#live", "Live");
    }
    assert_eq!(page.evaluate("[localStorage.length, document.cookie]"), json!([0, ""]));
}

fn a_service_that_hangs_or_ends_is_reported_and_found_again_by_the_advice(way: Way) {
    let world = World::new();
    // With two stores in the home and odd characters in the folder's name, only a complete and quoted command works.
    let folder = world.path("my notes; it's $HOME");
    let agent = world.machine_in("laptop", &folder);
    agent.ok(&["put", "/many", &numbered(40)]);
    let desktop = other_computer(&world, &folder, "desktop").open().unwrap();
    desktop.sync().unwrap();
    let service = agent.serve(&["--http", "127.0.0.1:0", "--allow-origin", "http://[::1]:5173"]);
    let url = service.url().to_owned();
    let page = Page::open(&world, &agent, way);
    agent.ok(&["init", world.path("another").to_str().unwrap()]);
    page.see("#headline", "Your data is safe");
    page.go("Data", &["many"]);
    page.see("#node", "key 024");

    page.evaluate("scrollTo(0, 9999)");
    signal(&service, libc::SIGSTOP);
    page.see("#alarm", "The service is not answering");
    assert!(!page.evaluate("document.title + document.body.innerText").to_string().contains("safe"));
    let in_sight = "[scrollY > 0, document.elementFromPoint(200, 70).closest('#alarm') !== null]";
    assert_eq!(page.evaluate(in_sight), json!([true, true]));
    page.see("#outage", "It seems to hang");
    signal(&service, libc::SIGCONT);
    page.see("#live", "Live");

    drop(service);
    page.see("#outage", "Start it with");
    page.choose("#node", "key 003");
    page.see("#crumbs", "key 003");
    assert!(!page.see("#node", "cannot be shown while the service is not answering").contains("key 004"));
    page.inspect("offline");

    let advice = page.read("#outage code", "textContent");
    let mut again = shell(&world, &agent, &format!("exec {}", advice.as_str().unwrap()));
    let _service = Process::start(again.stderr(std::process::Stdio::null()));
    page.see("#value", "3");
    page.see("#headline", "Your data is safe");
    let from_app =
        client().get(format!("{url}/v1/status")).header("Origin", "http://[::1]:5173").call().unwrap();
    assert_eq!(from_app.headers()["Access-Control-Allow-Origin"], "http://[::1]:5173");
}

#[test]
fn a_view_that_waits_long_for_its_answer_is_not_called_live() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["table", "add", "tasks", "/tasks"]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);
    page.go("SQL", &[]);
    page.fill(
        "#sql textarea",
        "WITH RECURSIVE endless AS (SELECT 1 UNION ALL SELECT 1 FROM endless) SELECT count(*) FROM endless",
    );
    page.choose("#sql", "Run");
    page.see("#live", "Updating…");
    page.go("Data", &[]);
    page.see("#live", "Live");
}

#[test]
fn no_click_and_no_focus_is_lost_while_an_app_writes() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/many", &numbered(500)]);
    let service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);
    page.go("Data", &["many"]);

    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _done = SetOnDrop(&is_done);
        let (is_done, url, token) = (&is_done, service.url(), service.token());
        scope.spawn(move || {
            for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let put = leaflog_tests::programs::client().put(format!("{url}/v1/data/many/key%20499"));
                put.header("Authorization", format!("Bearer {token}"))
                    .send(format!("\"round {round}\""))
                    .unwrap();
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        // One element serves throughout. The driver would refuse one that had been rebuilt.
        let next = page.control(".pager", "Next ›");
        (0..8).for_each(|_| page.click_slowly(&next, 300));
        page.see(".pager", "201–225 of 500");
        (0..11).for_each(|_| page.press(&[ENTER]));
        page.see(".pager", "476–500 of 500");
        let before = page.see("#node", "round");
        page.wait_for(
            "a refresh",
            &format!("document.querySelector('#node').innerText !== {}", json!(before)),
        );
        assert_eq!(page.apply("it => it === document.activeElement", &next), true);

        // A list that grows at its top holds still under the pointer, and says that it is behind.
        page.choose("#tabs", "History");
        // It grows until the focus is in it, so only then is its first row known.
        page.tab_to(&page.control("#history", "Undo…"));
        let undo = page.control("#history", "Undo…");
        page.tab_to(&undo);
        page.see(".pager", "Show what has changed");
        assert_eq!(
            page.apply("it => it === document.querySelector('.batch button:last-child')", &undo),
            true
        );
    });
}
