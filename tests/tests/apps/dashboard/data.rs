//! Reading and searching data.

use leaflog_tests::programs::World;
use serde_json::{Value, json};

use super::page::{Page, Way};
use super::{HTML, NUMBERS, serve};
use crate::browser::hands::ARROW_DOWN;

in_both_ways!(
    values_and_keys_show_as_they_are_and_the_address_keeps_the_place,
    values_are_found_by_their_content_and_by_sql,
);

fn values_and_keys_show_as_they_are_and_the_address_keeps_the_place(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    let spaced = "  two  spaces\n\tand a \"tab\" ";
    let long = format!("{}the very end", "é words ".repeat(12_000));
    let many: Value = (0..60).map(|number| (format!("key {number:02}"), json!(number))).collect();
    let odd = json!({
        HTML: {"..": HTML}, "": "empty key", " padded ": spaced, "a/b~c?#%+&": "signs", "line\nbreak": "a\u{202e}b\0",
        "long": long, "many": many,
    });
    assert_eq!(agent.run_with(&["put", "/odd", "-"], odd.to_string()).code, 0);
    agent.ok(&["put", "/odd/numbers", NUMBERS]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);

    page.go("Data", &["odd"]);
    let keys = page.see(".key", "numbers");
    assert!(["\"\"\n", "\" padded \"", r#""line\nbreak""#].iter().all(|key| keys.contains(key)), "{keys}");
    page.see("#node", "aU+202EbU+0000");
    page.inspect("data");
    let value_at = |keys: &[&str]| {
        page.go("Data", &[&["odd"], keys].concat());
        page.read("#value", "innerText")
    };
    assert_eq!(value_at(&[HTML, ".."]), HTML);
    page.inspect("data-value");
    assert_eq!(value_at(&["\" padded \""]), spaced);
    assert_eq!(value_at(&["\"\""]), "empty key");
    assert_eq!(value_at(&["a/b~c?#%+&"]), "signs");
    assert_eq!(
        value_at(&["numbers"]),
        "[\n  1.10,\n  12345678901234567890123,\n  {\n    \"2\": 1e2,\n    \"1\": []\n  }\n]"
    );
    assert!(!value_at(&["long"]).to_string().contains("the very end"));
    page.choose("#value", "Read on");
    assert_eq!(page.see("#value", "the very end"), long);

    page.go("Data", &["odd", "many"]);
    page.choose(".pager", "Next ›");
    assert!(!page.see("#node", "26–50 of 60").contains("key 24"));
    page.command("refresh", json!({}));
    page.choose("#node", "key 30");
    page.see("#value", "30");
    page.command("back", json!({}));
    page.see("#node", "26–50 of 60");
    page.choose(".pager", "‹ Previous");
    page.see("#node", "1–25 of 60");
    page.choose("#tools", "Show as JSON");
    page.see("#value", "{\n  \"key 00\": 0,");
}

fn values_are_found_by_their_content_and_by_sql(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    let task = |number: usize| {
        let title = if number.is_multiple_of(4) {
            format!("Water the FERN \"É{number}\"")
        } else {
            format!("Task {number}")
        };
        (format!("t{number:04}"), json!({"title": title, "done": number.is_multiple_of(3)}))
    };
    let tasks: Value = (0..1200).map(task).collect();
    assert_eq!(agent.run_with(&["put", "/tasks", "-"], tasks.to_string()).code, 0);
    agent.ok(&["put", "/tasks/t0001/title", &json!(HTML).to_string()]);
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);

    page.go("Data", &[]);
    assert!(!page.see("#views", "Data").contains("SQL"));
    page.fill("#search input", "fern \"é");
    page.choose("#search", "Search");
    page.see("#node", "1–25 of 300 matches");
    page.see("#node mark", "FERN \"É");
    page.choose(".pager", "Next ›");
    page.see("#node", "/tasks/t0100/title");
    page.inspect("search");
    page.fill("#search input", "<b>B");
    page.choose("#search", "Search");
    assert!(page.see("#node", "1–1 of 1 match").contains("</td><b>b</b>"));

    page.go("Data", &["tasks"]);
    page.tab_to(&page.element("#search select"));
    page.press(&[ARROW_DOWN]);
    page.fill("#search input", "t119");
    page.choose("#search", "Search");
    page.see("#node", "1–10 of 10");

    agent.ok(&["table", "add", "tasks", "/tasks", "--column", "title", "--column", "done:boolean"]);
    page.command("refresh", json!({}));
    page.go("SQL", &[]);
    page.choose("#sql", "tasks");
    page.see("#results", "1–50");
    page.choose("#results", "Next ›");
    page.see("#results", "t0099");
    page.fill("#sql textarea", "SELECT nothing FROM tasks");
    page.choose("#sql", "Run");
    page.see("#results [role=alert]", "syntax error");
    page.fill(
        "#sql textarea",
        r#"SELECT path, title, done, 9007199254740993 AS "<b>n</b>" FROM tasks ORDER BY key LIMIT 3"#,
    );
    page.choose("#sql", "Run");
    let rows = page.see("#results", "1–3 of 3");
    assert!([HTML, "9007199254740993", "<b>n</b>"].iter().all(|text| rows.contains(text)), "{rows}");
    page.inspect("sql");
    page.choose("#results", "Download as CSV");
    let csv = String::from_utf8(page.downloaded().1).unwrap();
    assert!(csv.contains(r#""/tasks/t0002","Task 2","false",9007199254740993"#), "{csv}");
}
