//! Stored files.

use std::fs;

use leaflog_tests::git::noise;
use leaflog_tests::programs::World;
use serde_json::json;

use super::page::{Page, Way};
use super::serve;

in_both_ways!(files_are_uploaded_previewed_and_downloaded);

const PICTURE: &str = r##"<svg xmlns="http://www.w3.org/2000/svg" width="240" height="160" onload="top.ran = 1">
<script>top.ran = 1; sessionStorage.ran = 1</script><circle cx="120" cy="80" r="60" fill="#2f9e62"/></svg>"##;

fn files_are_uploaded_previewed_and_downloaded(way: Way) {
    let world = World::new();
    let agent = world.machine("laptop");
    assert_eq!(
        agent
            .run_with(&["file", "put", "/docs/<b>..~1not a picture.png", "-"], "<script>ran = 1</script>")
            .code,
        0
    );
    let _service = serve(&agent);
    let page = Page::open(&world, &agent, way);
    let upload = |name: &str, bytes: &[u8]| {
        fs::write(world.path(name), bytes).unwrap();
        // A driver cannot work the system's file chooser, which this button opens.
        page.tab_to(&page.element("button:has(+ input[type=file])"));
        page.type_into("input[type=file]", world.path(name).to_str().unwrap());
    };

    page.go("Files", &[]);
    let (name, bytes) = ("plan é #1 100%.pdf", noise(1, 1_500_000));
    upload(name, &bytes);
    page.see("#notice", &format!("Uploaded /files/{name}"));
    upload("leaf.svg", PICTURE.as_bytes());
    assert!(page.see("#files", "1–3 of 3 files").contains("1.5\u{a0}MB"));
    page.inspect("files");
    page.choose("#files", &format!("Download {name}"));
    let (saved_as, saved) = page.downloaded();
    assert!(saved_as.starts_with("plan é #1 100") && saved == bytes, "{saved_as}");

    upload(name, b"another plan");
    page.see("dialog", "Replace what is there?");
    assert_eq!(agent.json(&["get", &format!("/files/{name}")])["$file"]["size"], 1_500_000);
    page.confirm("Replace", "Uploaded");
    assert_eq!(agent.ok(&["file", "get", &format!("/files/{name}")]), "another plan");

    agent.ok(&["put", "/files/taken/key", "1"]);
    upload("taken", b"a file");
    page.see("dialog", "An object goes with all that is in it");
    page.confirm("Replace", "Uploaded /files/taken");
    assert_eq!(agent.ok(&["file", "get", "/files/taken"]), "a file");

    page.choose("#files", "/files/leaf.svg");
    page.wait_for("the picture", "document.querySelector('.preview')?.naturalWidth === 240");
    // Such an address has no origin even in a tab of its own, which a `blob:` address would have.
    assert!(page.read(".preview", "src").as_str().unwrap().starts_with("data:image/svg+xml"));
    assert_eq!(page.evaluate("sessionStorage.ran"), json!(null));
    page.inspect("file");

    page.go("Data", &["docs", "<b>../not a picture.png"]);
    page.see("#node", "There is no preview");
    page.choose("#node", "Download");
    let (saved_as, saved) = page.downloaded();
    assert!(saved_as.ends_with("not a picture.png") && saved == b"<script>ran = 1</script>", "{saved_as}");
    page.inspect("file-without-preview");
}
