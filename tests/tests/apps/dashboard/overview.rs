//! Getting in, the verdict, and an empty store.

use std::fs;
use std::sync::Arc;

use leaflog::internals::{Host, Setup};
use leaflog_tests::host::{DAY, ManualClock};
use leaflog_tests::programs::{World, files_in};

use super::page::{Page, Way};
use super::{has_browser, serve};
use crate::{other_computer, withhold};

in_both_ways!(the_verdict_follows_the_folder, an_empty_store_says_how_to_begin);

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

#[test]
#[cfg(target_os = "linux")]
fn the_link_that_the_command_opens_lets_the_page_in_once() {
    if !super::has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("a");
    let _service = serve(&agent);
    fs::create_dir(world.path("bin")).unwrap();
    leaflog_tests::programs::write_program(
        &world.path("bin/xdg-open"),
        "#!/bin/sh\necho \"$1\" > \"$0.link\"\n",
    );
    assert_eq!(
        leaflog_tests::programs::finish(agent.command().arg("dashboard").env("PATH", world.path("bin")), b"")
            .code,
        0
    );
    let link = fs::read_to_string(world.path("bin/xdg-open.link")).unwrap();

    let browser = crate::browser::Browser::start(&world.path("profile"));
    browser.visit(link.trim());
    browser.see("#live", "Live");
    assert!(!browser.evaluate("location.href").to_string().contains("ticket"));
    browser.evaluate("sessionStorage.clear()");
    browser.visit("about:blank");
    browser.visit(link.trim());
    browser.see("#outage", "This page needs its token");
}

fn the_verdict_follows_the_folder(way: Way) {
    let world = World::new();
    let folder = world.path("Sync/notes");
    let laptop = world.machine_in("laptop", &folder);
    laptop.configure("poll_interval = \"1s\"");
    let [desktop, server] = ["desktop", "server"].map(|name| other_computer(&world, &folder, name));
    write_past(&desktop, "desktop", (1..60).rev().filter(|day| day % 7 < 4 && day % 5 > 0));
    write_past(&server, "server", (2..170).rev().step_by(11));
    let (desktop, server) = (desktop.open().unwrap(), server.open().unwrap());
    laptop.ok(&["put", "/settings", r#"{"theme": "light", "font": 14}"#]);
    desktop.put("/settings/theme", &"dark").unwrap();
    server.put("/backups/last", &"ok").unwrap();
    let server_dir = folder.join("machines").join(server.status().unwrap().machine.id);
    drop(server);
    let (late, late_bytes) = withhold(&server_dir, "data");
    desktop.sync().unwrap();
    // A service that follows its folder to a new place listens anew, so it needs a port of its own.
    let address = serve(&laptop).url().replace("http://", "");
    let _service = laptop.serve(&["--http", &address]);
    let page = Page::open(&world, &laptop, way);

    page.see("#verdict h2", "1 conflict needs a decision");
    page.see("#verdict", "also verified on desktop");
    page.see(
        ".machine .problems",
        &format!("missing machines/{}", server_dir.file_name().unwrap().display()),
    );
    page.see(".calendar .pending", ": pending");
    page.inspect("overview");
    laptop.ok(&["resolve", "/settings/theme"]);
    desktop.sync().unwrap();
    page.see("#verdict h2", "Waiting for files from server");
    page.go("Data", &[]);
    page.see("#incomplete", "Some files are late");
    page.choose("#incomplete", "See which");

    fs::write(late, late_bytes).unwrap();
    page.see("#verdict h2", "Your data is safe");
    page.see("#verdict", "Behind: server");
    assert_eq!(page.evaluate("document.title"), "Your data is safe · Leaflog");
    page.inspect("safe");

    let oldest = files_in(&server_dir).into_iter().find(|file| file.ends_with("000001.log")).unwrap();
    fs::write(&oldest, vec![1; fs::read(&oldest).unwrap().len()]).unwrap();
    laptop.run(&["verify"]);
    page.see("#verdict h2", "Files from server are damaged");
    page.see(".machine", "1 day damaged");
    page.inspect("damaged");
    page.go("Data", &[]);
    page.choose("#tabs", "History");
    page.see("#data", "are damaged or missing");
    page.go("Overview", &[]);

    drop(desktop);
    fs::rename(&folder, world.path("moved")).unwrap();
    laptop.run(&["sync"]);
    page.see("#verdict h2", "The folder is missing");
    page.inspect("missing");
    #[cfg(unix)]
    {
        follow(&world, &laptop, &page.see("#verdict code", "NEW-PLACE").replace("NEW-PLACE", "moved"));
        page.wait_for("the new place", "document.querySelector('#where').title.endsWith('moved')");
    }
}

/// Runs a command that the page has advised.
#[cfg(unix)]
#[track_caller]
fn follow(world: &World, agent: &leaflog_tests::programs::Agent, advice: &str) {
    let ran = leaflog_tests::programs::finish(&mut super::shell(world, agent, advice), b"");
    assert_eq!(ran.code, 0, "{advice}: {ran:?}");
}

fn an_empty_store_says_how_to_begin(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);
    page.see("#welcome", "This store is empty");
    page.see("#second-computer", "agent init FOLDER --join");
    let advice = page.see("#welcome > :first-child code", "--folder");
    page.inspect("empty");
    page.choose("#welcome", "Add data");
    page.see("#node", "Nothing is here yet");
    page.go("Repositories", &[]);
    page.see("#repositories", "There is no repository yet");
    page.go("Overview", &[]);
    assert!(advice.ends_with("put /greeting --string Hello"), "{advice}");
    #[cfg(unix)]
    {
        follow(&world, &agent, &advice);
        page.gone("#welcome");
        assert_eq!(agent.json(&["get", "/greeting"]), "Hello");
    }
}

#[test]
fn an_advised_command_comes_with_its_button_or_with_the_way_to_run_it() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let laptop = world.machine("laptop");
    let namesake = other_computer(&world, &world.folder(), "other").open().unwrap();
    namesake.put("/note", &1).unwrap();
    namesake.rename("laptop").unwrap();
    let namesakes_dir = world.folder().join("machines").join(namesake.status().unwrap().machine.id);
    drop(namesake);
    let _service = serve(&laptop);
    let page = Page::open(&world, &laptop, Way::Mouse);

    page.see("#verdict", "To run it on this computer, start it with");
    #[cfg(unix)]
    {
        follow(
            &world,
            &laptop,
            &format!(
                "{} machine rename mine",
                page.see("#verdict code:last-child", "--home").lines().last().unwrap()
            ),
        );
        page.wait_for(
            "the warning to go",
            "!document.querySelector('#verdict').innerText.includes('everal machines')",
        );
    }

    withhold(&namesakes_dir, "data");
    page.go("Data", &[]);
    page.choose("#tabs", "History");
    page.see("#data", "are not in the folder just now");
    page.choose("#data", "Check");
    page.element("#check");
}
