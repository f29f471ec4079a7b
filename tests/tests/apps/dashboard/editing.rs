//! Changing data.

use leaflog_format::{Addresses, Facts, Kind, NodePath, Payload, Version};
use leaflog_tests::programs::World;
use serde_json::json;

use super::page::{Page, Way};
use super::{HTML, NUMBERS, has_browser, serve};
use crate::browser::hands::ESCAPE;
use crate::other_computer;

in_both_ways!(values_are_added_edited_and_deleted_without_overwriting_or_losing_anything);

fn values_are_added_edited_and_deleted_without_overwriting_or_losing_anything(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/notes", &format!(r#"{{"list": {NUMBERS}, "crlf": "a\r\nb", "today": "Buy milk"}}"#)]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);

    page.go("Data", &["notes"]);
    page.choose("#tools", "Add a value");
    page.fill("#adder [name=key]", "today");
    page.fill("#adder textarea", HTML);
    page.choose("#adder", "Add");
    page.see("#adder [role=alert]", "That key is taken");
    page.inspect("add");
    page.fill("#adder [name=key]", "a/b ~");
    page.choose("#adder", "Add");
    page.see("#notice", "Added");
    assert_eq!(agent.json(&["get", "/notes/a~1b ~0"]), HTML);

    // An object is edited as JSON. What is not changed keeps its digits and its carriage return.
    page.choose("#tools", "Edit");
    let json = page.read("#editor textarea", "value").as_str().unwrap().replace("Buy milk", "Buy bread");
    page.fill("#editor textarea", "{oops");
    page.choose("#editor", "Save");
    page.see("#editor [role=alert]", "This is not JSON");
    assert_eq!(page.read("#editor textarea", "value"), "{oops");
    page.fill("#editor textarea", &json.replace("\n", "").replace("  ", ""));
    page.choose("#editor", "Save");
    page.see("#node", "Buy bread");
    assert_eq!(
        (agent.ok(&["get", "/notes/list"]).trim(), agent.json(&["get", "/notes/crlf"])),
        (NUMBERS, json!("a\r\nb"))
    );

    page.choose("#node", "today");
    page.see("#value", "Buy bread");
    page.choose("#tools", "Edit");
    page.fill("#editor textarea", "Buy bread\nand jam");
    agent.ok(&["put", "/notes/today", r#""Buy rye bread""#]);
    page.go("Files", &[]);
    page.choose("#unsaved", "/notes/today");
    page.element("#editor");
    page.command("refresh", json!({}));
    page.choose("#editor", "Save");
    page.see("#editor [role=alert]", "Nothing was saved");
    page.see("#editor mark", "rye");
    assert_eq!(agent.json(&["get", "/notes/today"]), "Buy rye bread");
    page.inspect("edit");
    page.choose("#editor", "Save mine in its place");
    page.see("#value", "and jam");
    assert_eq!(agent.json(&["get", "/notes/today"]), "Buy bread\nand jam");

    page.choose("#tools", "Delete…");
    page.element("dialog[open]");
    agent.ok(&["put", "/notes/today", r#""Changed again""#]);
    page.choose("dialog", "Delete");
    page.see("dialog [role=alert]", "Nothing was deleted");
    page.press(&[ESCAPE]);
    page.gone("dialog");
    assert_eq!(page.evaluate("document.activeElement.textContent"), "Delete…");
    page.choose("#tools", "Delete…");
    page.confirm("Delete", "Deleted /notes/today");
    agent.fails(&["get", "/notes/today"], 3, "nothing is at");

    page.choose("#tools", "Add a value");
    page.choose("#adder", "JSON");
    page.choose("#adder", page.read("#adder .choice", "textContent").as_str().unwrap());
    page.fill("#adder textarea", r#"{"price": 2.50}"#);
    page.choose("#adder", "Add");
    page.see("#notice", "Added /notes/@");
    assert!(agent.ok(&["get", "/notes"]).contains(r#"{"price":2.50}"#));
}

#[test]
fn a_damaged_value_hides_no_neighbour_and_can_be_replaced_or_deleted() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let agent = world.machine("laptop");
    agent.ok(&["put", "/doc/good", r#""sound""#]);
    let setup = other_computer(&world, &world.folder(), "faulty");
    let faulty = setup.clone().open().unwrap();
    let (wall, mut facts) = (setup.host.clock.now(), Facts::default());
    let version =
        Version::next(wall, Version(0), faulty.status().unwrap().machine.id.parse().unwrap()).unwrap();
    for path in ["/doc/a", "/doc/b"].map(|path| NodePath::parse(path).unwrap()) {
        let payload =
            Payload { kind: Kind::Value, wall, replaced: Version(0), path: path.as_ref(), value: b"{no" };
        facts.write(&mut Addresses::default(), version, payload);
    }
    leaflog::internals::plant(&faulty, &facts).unwrap();
    drop(faulty);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, Way::Mouse);

    page.go("Data", &["doc"]);
    assert!(page.see("#node", "sound").contains("is not JSON"));
    page.choose("#node", "a");
    page.see("#node [role=alert]", "is not JSON");
    page.choose("#tools", "Edit");
    page.fill("#editor textarea", "mended");
    page.choose("#editor", "Save");
    page.see("#value", "mended");
    page.go("Data", &["doc", "b"]);
    page.choose("#tools", "Delete…");
    page.confirm("Delete", "Deleted /doc/b");
    assert_eq!(agent.json(&["get", "/doc"]), json!({"a": "mended", "good": "sound"}));
    page.choose("#tabs", "History");
    page.see("#history", "mended");
    page.choose("#tabs", "Deleted");
    page.see("#deleted", "/doc/b");
}
