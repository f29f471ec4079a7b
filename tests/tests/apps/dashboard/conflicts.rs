//! Settling conflicts.

use leaflog_tests::programs::World;
use serde_json::json;

use super::page::{Page, Way};
use super::{HTML, Pair, has_browser, serve};
use crate::browser::hands::ESCAPE;

in_both_ways!(conflicts_are_in_the_verdict_show_their_difference_and_are_settled);

fn conflicts_are_in_the_verdict_show_their_difference_and_are_settled(way: Way) {
    let world = World::new();
    let pair = Pair::new(&world);
    let Pair { laptop, desktop, .. } = &pair;
    let letter = |day| {
        format!("{}We meet on {day} at noon.", "Dear all, the ferns are doing well this year. ".repeat(20))
    };
    laptop.ok(&["put", "/a letter", "--string", &letter("some day")]);
    let task = laptop.ok(&["add", "/tasks", r#"{"title": "Repot"}"#]).trim().to_owned();
    pair.meet();
    desktop.ok(&["put", &format!("{task}/title"), r#""Repot the fig""#]);
    for (agent, day, html, price) in [(desktop, "Monday", HTML, "1.10"), (laptop, "Friday", "plain", "2")] {
        agent.ok(&["put", "/a letter", "--string", &letter(day)]);
        agent.ok(&["put", "/html", "--string", html]);
        agent.ok(&["put", "/price", price]);
    }
    laptop.ok(&["rm", &task]);
    pair.meet();
    let _service = serve(laptop);
    let page = Page::open(&world, laptop, way);

    page.see("#verdict h2", "4 conflicts need a decision");
    page.choose("#verdict", "Settle 4 conflicts");
    assert_eq!(page.see(".conflict:first-child mark", "Monday"), "Friday\nMonday");
    page.see("#conflicts", HTML);
    assert!(page.read(".conflict .value", "offsetWidth").as_u64() > Some(280));
    page.inspect("conflicts");

    page.choose(".conflict:nth-child(3)", "Keep this one instead…");
    page.see("dialog", "This cannot be undone");
    page.confirm("Settle", "Settled /price");
    assert_eq!(laptop.ok(&["get", "/price"]), "1.10\n");
    page.see("#headline", "3 conflicts");

    page.choose(".conflict:last-child", "Save it elsewhere…");
    page.fill("dialog input", "/price");
    page.choose("dialog", "Save and settle");
    page.see("dialog [role=alert]", "Something is at that path already");
    page.fill("dialog input", "/saved");
    page.confirm("Save and settle", "The other value is at /saved");
    assert_eq!(laptop.json(&["get", "/saved"]), "Repot the fig");

    // What is written while the question is open is not overwritten.
    page.choose(".conflict:nth-child(2)", "Keep this one instead…");
    page.element("dialog[open]");
    laptop.ok(&["put", "/html", r#""newer""#]);
    page.choose("dialog", "Settle");
    page.see("dialog [role=alert]", "Nothing was settled");
    page.press(&[ESCAPE]);
    page.see("#conflicts", "newer");
    page.choose(".conflict:nth-child(2)", "Keep this one…");
    page.confirm("Settle", "Settled /html");
    assert_eq!(laptop.json(&["get", "/html"]), "newer");

    page.choose(".conflict", "Write a merged value");
    assert_eq!(page.read(".merge textarea", "value"), letter("Friday"));
    page.fill(".merge textarea", "Monday or Friday");
    page.choose(".merge", "Save and settle…");
    page.inspect("merge");
    page.confirm("Settle", "Settled /a letter");
    page.see("#conflicts", "No conflict is open");
    pair.meet();
    assert_eq!(
        (desktop.json(&["get", "/a letter"]), desktop.json(&["conflicts", "--json"])),
        (json!("Monday or Friday"), json!([]))
    );
}

#[test]
fn a_file_an_object_and_a_deleted_key_that_lost_can_each_be_had_back() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let pair = Pair::new(&world);
    let Pair { laptop, desktop, .. } = &pair;
    laptop.ok(&["put", "/gone/key", "1"]);
    pair.meet();
    for (agent, bytes, value) in [(desktop, "this", r#"{"hidden": "but kept"}"#), (laptop, "that", "7")] {
        assert_eq!(agent.run_with(&["file", "put", "/file.txt", "-"], bytes).code, 0);
        agent.ok(&["put", "/object", value]);
    }
    desktop.ok(&["put", "/gone/key", "2"]);
    laptop.ok(&["rm", "/gone"]);
    pair.meet();
    let _service = serve(laptop);
    let page = Page::open(&world, laptop, Way::Mouse);

    page.go("Conflicts", &[]);
    page.choose(".conflict:last-child", "Open it as it was");
    page.see("#node", "but kept");
    page.choose("#data", "Restore this…");
    let warning = page.see("dialog", "May settle the open conflicts here");
    assert!(!warning.contains("file.txt"), "{warning}");
    page.confirm("Restore", "Restored");
    assert_eq!(laptop.json(&["get", "/object/hidden"]), "but kept");

    page.go("Conflicts", &[]);
    let files = page.see(".conflict:first-child .value", "A file of 4");
    assert_ne!(files.lines().next(), files.lines().last());
    page.inspect("other-conflicts");
    page.choose(".conflict:first-child", "Open it as it was");
    page.choose("#node", "Download");
    assert_eq!(page.downloaded(), ("file.txt".into(), b"this".to_vec()));
    page.go("Conflicts", &[]);
    page.choose(".conflict:nth-child(2)", "Keep this one instead…");
    page.confirm("Settle", "Settled /gone/key");
    page.choose(".conflict:first-child", "Keep this one instead…");
    page.confirm("Settle", "Settled /file.txt");
    assert_eq!(
        (laptop.ok(&["file", "get", "/file.txt"]), laptop.json(&["get", "/gone/key"])),
        ("this".into(), json!(2))
    );
}

#[test]
fn an_object_that_won_shows_its_keys_and_none_that_came_later_is_overwritten() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let pair = Pair::new(&world);
    let Pair { laptop, desktop, .. } = &pair;
    desktop.ok(&["put", "/x", r#""plain""#]);
    laptop.ok(&["put", "/x", r#"{"a": {"kept": 1}}"#]);
    pair.meet();
    let _service = serve(laptop);
    let page = Page::open(&world, laptop, Way::Mouse);

    page.go("Conflicts", &[]);
    page.see(".conflict", "kept");
    page.choose(".conflict", "Write a merged value");
    assert!(page.read(".merge textarea", "value").to_string().contains("kept"));
    page.choose(".merge", "Save and settle…");
    page.element("dialog[open]");
    laptop.ok(&["put", "/x/later", "2"]);
    page.choose("dialog", "Settle");
    page.see("dialog [role=alert]", "Nothing was settled");
    assert_eq!(laptop.json(&["get", "/x"]), json!({"a": {"kept": 1}, "later": 2}));

    // What was typed outlasts its conflict.
    page.press(&[ESCAPE]);
    laptop.ok(&["resolve", "/x"]);
    page.choose("#conflicts", "Go on with it as an edit");
    page.choose("#editor", "Save");
    page.see("#editor", "later");
}

#[test]
fn two_images_that_conflict_are_shown_side_by_side() {
    if !has_browser() {
        return;
    }
    let world = World::new();
    let pair = Pair::new(&world);
    for (agent, width) in [(&pair.desktop, 120), (&pair.laptop, 200)] {
        let image = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="90" onload="top.ran = 1"><circle r="80"/></svg>"#
        );
        assert_eq!(agent.run_with(&["file", "put", "/leaf.svg", "-"], image).code, 0);
    }
    pair.meet();
    let _service = serve(&pair.laptop);
    let page = Page::open(&world, &pair.laptop, Way::Mouse);

    page.go("Conflicts", &[]);
    let widths = "[...document.querySelectorAll('.conflict .preview')].map(it => it.naturalWidth).join()";
    page.wait_for("the winner and then the loser", &format!("{widths} === '200,120'"));
    page.inspect("conflicting-images");
}
