//! Undoing mistakes.

use leaflog_tests::programs::World;
use serde_json::{Value, json};

use super::page::{Page, Way};
use super::{HTML, has_browser, serve};

in_both_ways!(
    history_shows_what_changed_and_takes_it_back,
    what_was_deleted_from_a_large_collection_is_found_and_comes_back
);

fn history_shows_what_changed_and_takes_it_back(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    let essay = |end| json!(format!("{}{end}", "Many words. ".repeat(1000))).to_string();
    agent.ok(&["put", "/notes", r#"{"today": "Water the fern at noon", "price": 1.10}"#]);
    agent.ok(&["put", "/notes/today", r#""Water the fig at noon""#]);
    agent.ok(&["put", "/notes/html", &json!(HTML).to_string()]);
    agent.ok(&["put", "/notes/price", "2.50"]);
    agent.ok(&["put", "/essay", &essay("Yes")]);
    agent.ok(&["put", "/essay", &essay("No")]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);

    page.go("Data", &["notes"]);
    page.choose("#tabs", "History");
    assert_eq!(page.see("#history del", "fern"), "1.10\nfern");
    assert_eq!(page.see("#history ins", "fig"), "2.50\nfig");
    page.see("#history", HTML);
    page.inspect("history");
    page.choose(".batch:nth-child(3)", "Undo…");
    page.see("dialog", "/notes/today");
    page.inspect("undo");
    page.confirm("Undo", "Undone");
    assert_eq!(
        (agent.json(&["get", "/notes/today"]), agent.ok(&["get", "/notes/price"])),
        (json!("Water the fern at noon"), "2.50\n".into())
    );

    page.element(".batch:nth-child(5)");
    page.choose(".batch:last-child", "View as it was");
    assert!(!page.see("#node", "1.10").contains("html"));
    page.inspect("earlier-state");
    page.choose("#data", "Restore this…");
    page.see("dialog", "Deletes 1 path");
    page.confirm("Restore", "Restored");
    assert_eq!(agent.ok(&["get", "/notes"]).trim(), r#"{"price":1.10,"today":"Water the fern at noon"}"#);
    page.choose("#notice", "Undo");
    page.confirm("Undo", "Undone");
    assert_eq!(agent.json(&["get", "/notes/html"]), HTML);

    page.go("Data", &["essay"]);
    page.choose("#tabs", "History");
    page.choose(".batch", "Only the start is compared. Read on");
    page.see("#history del", "Yes");
    page.choose(".batch:last-child", "Restore to here…");
    page.confirm("Restore", "Restored");
    assert_eq!(agent.ok(&["get", "/essay"]).trim(), essay("Yes"));
}

fn what_was_deleted_from_a_large_collection_is_found_and_comes_back(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/first", r#""before all else""#]);
    let lost = agent.ok(&["add", "/tasks", &json!({"title": "Repot the fig", "note": HTML}).to_string()]);
    let rows: Value = (0..1500)
        .map(|number| (format!("t{number:04}"), json!({"title": format!("Task {number}")})))
        .collect();
    assert_eq!(agent.run_with(&["patch", "/tasks", "-"], rows.to_string()).code, 0);
    agent.ok(&["rm", lost.trim()]);
    let removals: String = (0..30)
        .map(|number| format!("{}\n", json!({"op": "rm", "path": format!("/tasks/t{number:04}")})))
        .collect();
    assert_eq!(agent.run_with(&["batch"], removals).code, 0);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);

    page.go("Data", &["tasks"]);
    page.choose("#tabs", "Deleted");
    assert!(!page.see("#deleted", "Task 19").contains("Repot"));
    page.choose(".pager", "Older ›");
    assert!(page.see("#deleted", "Repot the fig").contains("Task 20"));
    page.inspect("deleted");
    page.choose("#deleted", "Bring back /tasks/t0021");
    assert!(page.see("dialog", "Writes 30 paths").contains("Bring back all"));
    page.choose("dialog", "Bring back only this…");
    page.see("dialog", "Writes 1 path");
    page.confirm("Restore", "Restored");
    assert_eq!(agent.ok(&["ls", "/tasks", "--prefix", "t002"]), "t0021\n");

    page.fill(".search input", "repot");
    page.choose(".search", "Search");
    page.gone(".deletion + .deletion");
    page.choose("#deleted", "Bring back…");
    page.confirm("Bring back", "It is back as /tasks/@");
    page.see("#deleted", "Nothing that was deleted here contains that");
    assert_eq!(agent.json(&["ls", "/tasks", "--prefix", "@", "--values"])["value"]["note"], HTML);

    // An earlier state has pages too.
    page.choose("#tabs", "History");
    page.choose(".batch:nth-child(3)", "View as it was");
    page.choose(".pager", "Next ›");
    assert!(!page.see("#node", "Task 55").contains("Task 54"));
    page.choose(".pager", "‹ Previous");
    assert!(!page.see("#node", "Task 30").contains("Task 55"));
    page.fill("#search input", "t149");
    page.choose("#search", "Search");
    assert!(!page.see("#node", "Task 1499").contains("Task 30"));
    page.see("#data", "This is an earlier state, of");

    // One write of many paths does not stand between the reader and the writes before it.
    page.go("Data", &[]);
    page.choose("#tabs", "History");
    page.choose("#history", "Skip to the writes before it");
    page.see("#history", "before all else");
}

#[test]
fn replacing_an_object_by_a_value_asks_first_and_its_keys_can_be_found_again() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/tasks", r#"{"a": {"title": "needle"}}"#]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);

    page.go("Data", &["tasks"]);
    page.choose("#tools", "Edit");
    page.fill("#editor textarea", "7");
    page.choose("#editor", "Save");
    page.see("dialog", "Replace all that is in /tasks?");
    assert_eq!(agent.json(&["get", "/tasks/a/title"]), "needle");
    page.confirm("Replace", "Saved /tasks");
    page.choose("#tabs", "History");
    page.see("#history", "replaced an object");
    page.choose("#tabs", "Deleted");
    page.see("#deleted", "needle");
    page.choose("#deleted", "Bring back…");
    page.confirm("Bring back", "Brought back");
    assert_eq!(agent.json(&["get", "/tasks/a/title"]), "needle");
}

#[test]
fn a_restore_deletes_nothing_that_its_question_did_not_list() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/settings/font", "14"]);
    agent.ok(&["put", "/settings/font", "16"]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);

    page.go("Data", &["settings"]);
    page.choose("#tabs", "History");
    page.choose(".batch:last-child", "Restore to here…");
    page.see("dialog", "Writes 1 path");
    // A request that blocks the page leaves it no moment to learn of the write before the click.
    let token = json!(format!("Bearer {}", agent.ok(&["token"]).trim()));
    page.evaluate(&format!(
        "(call => (call.open('PUT', '/v1/data/settings/fresh', false), call.setRequestHeader('Authorization', {token}), \
         call.send('1'), document.querySelector('dialog .primary').click()))(new XMLHttpRequest())"
    ));
    page.see("dialog [role=alert]", "the data has changed meanwhile");
    assert_eq!(agent.json(&["get", "/settings"]), json!({"font": 16, "fresh": 1}));
}

#[test]
fn a_document_is_found_in_a_collection_that_was_deleted_whole_and_history_goes_back_to_a_time() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    let people: Value = (0..1500)
        .map(|number| (format!("p{number:04}"), json!({"name": format!("Miller {number}")})))
        .collect();
    assert_eq!(agent.run_with(&["put", "/people", "-"], people.to_string()).code, 0);
    agent.ok(&["rm", "/people"]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);

    page.go("Data", &[]);
    page.choose("#tabs", "Deleted");
    page.fill(".search input", "miller 1234");
    page.choose(".search", "Search");
    page.choose("#deleted", "/people/p1234/name");
    page.choose("#crumbs", "p1234");
    page.see("#node", "name");
    page.choose("#data", "Restore this…");
    page.confirm("Restore", "Restored");
    assert_eq!(agent.json(&["get", "/people"]), json!({"p1234": {"name": "Miller 1234"}}));

    page.choose("#tabs", "History");
    for (time, listed) in [("2001-02-03T04:05", "No earlier write"), ("2201-02-03T04:05", "Miller 1234")] {
        // Each browser has its own way of typing into such a field.
        let field = "document.querySelector('#time input')";
        page.evaluate(&format!("({field}.value = '{time}', {field}.dispatchEvent(new Event('input')))"));
        page.choose("#time", "Go back to this time");
        page.see("#history", listed);
    }
}
