//! The dashboard, in real Chromium. With `SCREENSHOTS=DIR` the test also saves what it sees.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use leaflog::Store;
use leaflog::internals::{Host, Setup};
use leaflog_tests::host::{DAY, ManualClock};
use leaflog_tests::programs::{Agent, World, files_in, finish, require};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::{other_computer, withhold};

const HTML: &str = r#"<img src=x onerror="window.ran=1"></td><script>window.ran=1</script>"#;

fn save(browser: &Browser, name: &str) {
    let Some(dir) = std::env::var_os("SCREENSHOTS") else { return };
    for (scheme, width, suffix) in [("dark", 390, "-phone"), ("dark", 1160, "-dark"), ("light", 1160, "")] {
        browser.emulate(scheme, width);
        fs::write(Path::new(&dir).join(format!("{name}{suffix}.png")), browser.screenshot()).unwrap();
    }
}

/// Has a machine write and seal on some of the past days.
fn write_past(setup: &Setup, name: &str, days_ago: impl Iterator<Item = u32>) {
    let (today, clock) = (setup.host.clock.now(), Arc::new(ManualClock::default()));
    let mut days_ago =
        days_ago.map(|days| leaflog_format::Time(today.0 - (DAY * days).as_micros() as u64)).peekable();
    clock.set(*days_ago.peek().unwrap());
    let store =
        Setup { host: Host { clock: clock.clone(), ..setup.host.clone() }, ..setup.clone() }.open().unwrap();
    for time in days_ago {
        clock.set(time);
        store.put(&format!("/journal/{}/{name}", time.day()), &"Watered the ferns").unwrap();
        store.seal().unwrap();
    }
}

fn push_a_repository(world: &World, agent: &Agent) {
    let script = "git init -qb main && git commit -q --allow-empty --no-gpg-sign -m First && git push -q leaflog::notes main";
    let mut shell = std::process::Command::new("sh");
    fs::create_dir(world.path("work")).unwrap();
    fs::copy(&agent.program, world.path("work/git-remote-leaflog")).unwrap();
    shell.current_dir(world.path("work")).args(["-c", &format!("PATH=$PWD:$PATH; {script}")]);
    for role in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{role}_NAME"), "Test").env(format!("GIT_{role}_EMAIL"), "test@example.org");
    }
    let ran = finish(shell.env("LEAFLOG_HOME", &agent.home), b"");
    assert_eq!(ran.code, 0, "{ran:?}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_link_that_the_command_opens_lets_the_page_in_once() {
    if !require("chromedriver") {
        return;
    }
    let world = World::new();
    let agent = world.machine("a");
    let _service = agent.serve(&["--http", "127.0.0.1:0"]);
    fs::create_dir(world.path("bin")).unwrap();
    leaflog_tests::programs::write_program(
        &world.path("bin/xdg-open"),
        "#!/bin/sh\necho \"$1\" > \"$0.link\"\n",
    );
    assert_eq!(finish(agent.command().arg("dashboard").env("PATH", world.path("bin")), b"").code, 0);
    let link = fs::read_to_string(world.path("bin/xdg-open.link")).unwrap();

    let browser = Browser::start(&world.path("profile"));
    browser.visit(link.trim());
    browser.see("#live", "Live");
    assert!(!browser.evaluate("location.href").to_string().contains("ticket"));
    browser.evaluate("sessionStorage.clear()");
    browser.visit("about:blank");
    browser.visit(link.trim());
    browser.see("#verdict", "This page needs its token");
}

#[test]
fn the_dashboard_tells_the_truth_live_and_shows_users_text_as_text() {
    if !require("chromedriver") || !require("git") {
        return;
    }
    let world = World::new();
    let folder = world.path("Sync/notes");
    let laptop = world.machine_in("laptop", &folder);
    let [desktop, server] = ["desktop", "server"].map(|name| other_computer(&world, &folder, name));
    write_past(&desktop, "desktop", (1..60).rev().filter(|day| day % 7 < 4 && day % 5 > 0));
    write_past(&server, "server", (2..170).rev().step_by(11));
    let (desktop, server) = (desktop.open().unwrap(), server.open().unwrap());
    laptop.ok(&["put", "/settings", r#"{"theme": "light", "font": 14, "zoom": 1.10}"#]);
    laptop.ok(&["add", "/tasks", r#"{"title": "Repot the fig"}"#]);
    desktop.put("/settings/theme", &"dark").unwrap();
    desktop.put_file("/plan.pdf", &[7; 48_000][..]).unwrap();
    push_a_repository(&world, &laptop);
    server.put("/backups/last", &"ok").unwrap();
    let server_dir = folder.join("machines").join(server.status().unwrap().machine.id);
    drop(server);
    let (late, late_bytes) = withhold(&server_dir, "data");
    desktop.sync().unwrap();

    let service = laptop.serve(&["--http", "127.0.0.1:0"]);
    let browser = Browser::start(&world.path("profile"));
    browser.emulate("light", 1160);
    browser.visit(service.url());
    browser.see("#verdict", "This page needs its token");
    browser.visit(laptop.ok(&["dashboard", "--print"]).trim());
    browser.see("#verdict h1", "Waiting for files from server");
    assert!(!browser.evaluate("location.href").to_string().contains(service.token()));
    browser.see(
        ".machine .problems",
        &format!("missing machines/{}", server_dir.file_name().unwrap().display()),
    );
    browser.see(".calendar .pending", ": pending");
    browser.see("#verdict", "also verified on desktop");
    browser.see("#repositories", "notes");
    assert!(browser.see("#conflicts", "/settings/theme").contains(r#""light""#));
    browser.see("#node", "file, 48.0\u{a0}kB");
    browser.click("#node", "settings");
    browser.see("#history", "1.10");
    save(&browser, "pending");

    fs::write(late, late_bytes).unwrap();
    browser.see("#verdict h1", "Your data is safe");
    browser.see("#verdict", "Behind: server");
    browser.errors();
    browse(&browser, &desktop);

    let background = |scheme| {
        browser.emulate(scheme, 390);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), 390);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("dark"), background("light"));
    let loaded = browser.evaluate("performance.getEntriesByType('resource').map(it => it.name)");
    assert!(loaded.as_array().unwrap().iter().all(|url| url.as_str().unwrap().starts_with(service.url())));
    assert_eq!(browser.errors(), [""; 0]);

    let address = service.url().trim_start_matches("http://").to_owned();
    drop(service);
    browser.see("#verdict h1", "The service is not answering");
    let _service = laptop.serve(&["--http", &address]);
    browser.see("#verdict h1", "Your data is safe");

    let oldest = files_in(&server_dir).into_iter().find(|file| file.ends_with("000001.log")).unwrap();
    fs::write(&oldest, vec![1; fs::read(&oldest).unwrap().len()]).unwrap();
    laptop.run(&["verify"]);
    browser.see("#verdict h1", "Files from server are damaged");
    browser.see(".machine", "1 day damaged");
    save(&browser, "damaged");

    fs::rename(&folder, world.path("unmounted")).unwrap();
    laptop.run(&["sync"]);
    browser.see("#verdict h1", "The folder is missing");
    save(&browser, "missing");
}

#[test]
fn once_a_machine_whose_files_never_came_is_retired_the_page_names_the_next_step() {
    if !require("chromedriver") {
        return;
    }
    let world = World::new();
    let laptop = world.machine("laptop");
    let server = other_computer(&world, &world.folder(), "server").open().unwrap();
    server.put("/backups/last", &"ok").unwrap();
    let server_dir = world.folder().join("machines").join(server.status().unwrap().machine.id);
    drop(server);
    withhold(&server_dir, "data");

    let _service = laptop.serve(&["--http", "127.0.0.1:0"]);
    let browser = Browser::start(&world.path("profile"));
    browser.visit(laptop.ok(&["dashboard", "--print"]).trim());
    assert!(!browser.see("#verdict", "machine retire NAME").contains("--accept-loss"));

    laptop.ok(&["machine", "retire", "server"]);
    browser.see("#verdict h1", "Files from server never came");
    browser.see("#verdict", "machine retire NAME --accept-loss");

    laptop.ok(&["machine", "retire", "server", "--accept-loss"]);
    assert!(!browser.see("#verdict h1", "only on this computer").contains("server"));
}

/// Walks the tree while another machine changes it.
fn browse(browser: &Browser, desktop: &Store) {
    let many: Value = (0..60).map(|number| (format!("key {number:02}"), json!(number))).collect();
    desktop.put("/odd", &json!({HTML: {"..": HTML, "": "?#%"}, "many": many})).unwrap();
    desktop.rename("<b>desk</b>").unwrap();
    desktop.sync().unwrap();
    browser.see("#machines", "<b>desk</b>");
    browser.click("#crumbs", "root");
    for key in ["odd", HTML, ".."] {
        browser.click("#node", key);
    }
    let quoted = json!(HTML).to_string();
    browser.see("#node pre", &quoted);
    browser.see("#history", &quoted);
    browser.see("#crumbs", HTML);
    assert_eq!(
        browser.evaluate("[window.ran, document.querySelector('main :is(img, script, b)')]"),
        json!([null, null])
    );
    save(browser, "html");

    browser.click("#crumbs", "odd");
    browser.click("#node", "many");
    assert!(!browser.see("#node", "key 24").contains("key 25"));
    browser.click("#pages", "Next ›");
    assert!(!browser.see("#node", "key 25").contains("key 24"));
    browser.type_into("#prefix", "key 5");
    assert!(!browser.see("#node", "key 59").contains("key 49"));
    desktop.put("/odd/many/key 55", &"changed").unwrap();
    desktop.flush().unwrap();
    browser.see("#node", "changed");
}
