//! The example app in real browsers, on two services whose folders real Syncthing carries. With `SCREENSHOTS=DIR` the test also saves
//! what it sees.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use leaflog_tests::programs::{Agent, Lines, Process, Service, World, eventually, require};
use leaflog_tests::syncthing::Mesh;
use serde_json::json;

use crate::browser::Browser;

const HTML: &str = r#"<img src=x onerror="window.ran=1">"#;
/// An image of one pixel.
const GIF: &[u8] = b"GIF89a\x01\0\x01\0\x80\0\0\x20\x90\x50\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
const DRAWING: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="80" height="40"><script>top.ran=1</script><rect width="80" height="40" fill="teal"/></svg>"#;
/// WebDriver's codes for Ctrl with Home, and with End. The last code lets go of Ctrl.
const TO_START: &str = "\u{e009}\u{e011}\u{e000}";
const TO_END: &str = "\u{e009}\u{e010}\u{e000}";

/// Serves the app's files on a port of its own, as a development server would.
struct Site {
    origin: String,
    _output: Lines,
    _server: Process,
}

impl Site {
    fn start(files: &Path) -> Self {
        let mut python = Command::new("python3");
        python.args(["-u", "-m", "http.server", "0", "--bind", "127.0.0.1", "--directory"]).arg(files);
        let mut server = Process::start(python.stdout(Stdio::piped()).stderr(Stdio::null()));
        let output = server.lines();
        let origin =
            output.line().unwrap().split(['(', ')']).nth(1).unwrap().trim_end_matches('/').to_owned();
        Self { origin, _output: output, _server: server }
    }
}

struct Computer {
    browser: Browser,
    service: Service,
    agent: Agent,
}

impl Computer {
    fn start(world: &World, name: &str, device: &leaflog_tests::syncthing::Device, site: &Site) -> Self {
        let agent = world.machine_in(name, &device.folder);
        agent.configure(&device.rescan_config());
        let service = agent.serve(&["--http", "127.0.0.1:0", "--allow-origin", &site.origin]);
        let browser = Browser::start(&world.path(&format!("profile-{name}")));
        browser.visit(&site.origin);
        browser.see("#sign-in", "A token");
        browser.evaluate(&format!("document.querySelector('#service').value = {}", json!(service.url())));
        browser.type_into("#token", &agent.ok(&["token", "add", "notes-app", "--path", "/notes"]));
        browser.see("aside", "To do");
        Self { browser, service, agent }
    }

    fn type_and_save(&self, keys: &str, body: &str, text: &str) {
        self.browser.type_into(".cm-content", keys);
        eventually("the edit to be saved", || (self.agent.json(&["get", body]) == text).then_some(()));
        self.browser.see("#saved", "Saved");
    }
}

/// The app's files, if it has been built and the programs that the test needs are installed.
fn built_app() -> Option<PathBuf> {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/notes/public");
    let is_built =
        files.join("dist/app.js").exists() || require("what `npm run build` makes in examples/notes");
    (is_built && ["chromedriver", "syncthing", "python3"].into_iter().all(require)).then_some(files)
}

#[test]
fn two_browsers_type_into_one_note_while_apart_and_end_with_the_same_text() {
    let Some(files) = built_app() else { return };
    let world = World::new();
    let site = Site::start(&files);
    let mut mesh = Mesh::new(&world.path("mesh"), 2, 1);
    (0..2).for_each(|device| mesh.start(device));
    let laptop = Computer::start(&world, "laptop", &mesh.devices[0], &site);
    let desktop = Computer::start(&world, "desktop", &mesh.devices[1], &site);

    laptop.browser.type_into("#new-note input", &format!("{HTML}\n"));
    laptop.browser.see("#saved", "Saved");
    let body = format!("/notes/pages/{}/body", laptop.agent.ok(&["ls", "/notes/pages"]).trim());
    laptop.type_and_save("milk", &body, "milk");
    desktop.browser.click("#notes", HTML);
    desktop.browser.see(".cm-content", "milk");

    (0..2).for_each(|device| mesh.stop(device));
    laptop.type_and_save(&format!("{TO_START}Buy "), &body, "Buy milk");
    desktop.type_and_save(&format!("{TO_END} and crème"), &body, "milk and crème");
    (0..2).for_each(|device| mesh.start(device));
    for computer in [&laptop, &desktop] {
        assert_eq!(computer.browser.see(".cm-content", "Buy milk and crème"), "Buy milk and crème");
        assert_eq!(computer.agent.json(&["get", &body]), "Buy milk and crème");
    }

    share_tasks_and_attachments(&world, &laptop.browser, &desktop.browser);
    if let Some(dir) = std::env::var_os("SCREENSHOTS") {
        fs::write(Path::new(&dir).join("notes.png"), desktop.browser.screenshot()).unwrap();
    }
    assert_eq!(desktop.browser.evaluate("window.ran"), json!(null));
    assert!(mesh.conflict_copies().is_empty());

    // Four copies of the page have more streams than a browser has connections for one address.
    let add_frames = "[1, 2, 3].map(() => document.body.append(Object.assign(document.createElement('iframe'), \
                      {src: location.href.replace('#', `?${Math.random()}#`)})))";
    laptop.browser.evaluate(add_frames);
    laptop.type_and_save(&format!("{TO_END}!"), &body, "Buy milk and crème!");
    let copies = "[0, 1, 2].every(n => frames[n].document.body?.textContent.includes('crème!'))";
    eventually("each copy to show the edit", || (laptop.browser.evaluate(copies) == true).then_some(()));

    drop(laptop.service);
    laptop.browser.see("#saved", "Offline");
    laptop.browser.see("#problem", "the service does not answer");
}

fn share_tasks_and_attachments(world: &World, laptop: &Browser, desktop: &Browser) {
    for title in ["Done soon", HTML] {
        laptop.type_into("#new-task input", &format!("{title}\n"));
        laptop.see("#tasks", title);
    }
    desktop.see("#tasks", HTML);
    desktop.evaluate("document.querySelector('#tasks input').click()");
    eventually("the task to go", || (!laptop.see("#tasks", HTML).contains("Done soon")).then_some(()));

    for (name, bytes) in [("a ~dot.gif", GIF), ("drawing.svg", DRAWING.as_bytes())] {
        fs::write(world.path(name), bytes).unwrap();
        laptop.type_into("#attach", world.path(name).to_str().unwrap());
    }
    let widths = "[...document.querySelectorAll('#attachments img')].map(image => image.naturalWidth)";
    eventually("the images to show", || (desktop.evaluate(widths) == json!([1, 80])).then_some(()));
}
