//! The dashboard in a browser, with somebody in front of it.

use std::fs;
use std::ops::Deref;
use std::path::Path;

use leaflog_tests::programs::{Agent, World, eventually, files_in};
use serde_json::{Value, json};

use crate::browser::Browser;
use crate::browser::hands::{ARROW_DOWN, BACKSPACE, CONTROL, ENTER};

const DESK_WIDTH: u32 = 1160;
const PHONE_WIDTH: u32 = 360;
const AXE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboard/node_modules/axe-core/axe.min.js");

/// How the page is used.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// With a mouse, in a wide window, in light colours.
    Mouse,
    /// With nothing but the keyboard, at a phone's width, in dark colours.
    Keyboard,
}

pub struct Page {
    browser: Browser,
    way: Way,
}

impl Deref for Page {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl Page {
    /// Opens the dashboard of the service that `agent` runs.
    pub fn open(world: &World, agent: &Agent, way: Way) -> Self {
        let page = Self { browser: Browser::start_with(&world.path("profile"), way == Way::Keyboard), way };
        page.fit();
        page.visit(agent.ok(&["dashboard", "--print"]).trim());
        page.see("#live", "Live");
        page
    }

    fn fit(&self) {
        match self.way {
            Way::Mouse => self.emulate("light", DESK_WIDTH),
            Way::Keyboard => self.emulate("dark", PHONE_WIDTH),
        }
    }

    /// Follows the link, presses the button or ticks the box that has this text.
    #[track_caller]
    pub fn choose(&self, selector: &str, text: &str) {
        match self.way {
            Way::Mouse => self.click(selector, text),
            Way::Keyboard => self.choose_by_keyboard(selector, text),
        }
        // The page draws a new place a moment after the click. Until then the next step would find the controls of the old one.
        self.evaluate("new Promise(drawn => setTimeout(() => setTimeout(drawn, 10), 10))");
    }

    #[track_caller]
    fn choose_by_keyboard(&self, selector: &str, text: &str) {
        let control = eventually(&format!("the focus on {text}"), || {
            Some(self.control(selector, text)).filter(|control| self.try_to_tab_to(control).is_ok())
        });
        let key = match self.apply("it => it.control?.type ?? ''", &control).as_str() {
            Some("radio") if self.apply("it => it.control.checked", &control) == false => ARROW_DOWN,
            Some("radio" | "checkbox") => ' ',
            _ => ENTER,
        };
        self.press(&[key]);
    }

    /// Goes to a view, and from there through these links in turn.
    #[track_caller]
    pub fn go(&self, view: &str, keys: &[&str]) {
        let link = format!(
            "[...document.querySelectorAll('#views a')].find(it => it.text.startsWith('{view}'))?.text"
        );
        self.choose("#views", self.wait_for(view, &link).as_str().unwrap());
        self.see("#views [aria-current]", view);
        for key in keys {
            self.choose("#node", key);
            self.see("#crumbs a:last-child", key);
        }
    }

    /// Answers the open question with its button, and waits for the notice.
    #[track_caller]
    pub fn confirm(&self, button: &str, notice: &str) {
        self.choose("dialog", button);
        self.gone("dialog");
        self.see("#notice", notice);
    }

    /// Replaces what a field holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        let field = self.element(selector);
        if self.way == Way::Keyboard {
            self.tab_to(&field);
        } else {
            self.type_into(selector, " ");
        }
        self.press(&[CONTROL, 'a']);
        self.press(&[BACKSPACE]);
        self.type_into(selector, text);
    }

    #[track_caller]
    pub fn element(&self, selector: &str) -> Value {
        self.wait_for(selector, &format!("document.querySelector({})", json!(selector)))
    }

    /// A property of the first element that `selector` finds.
    #[track_caller]
    pub fn read(&self, selector: &str, property: &str) -> Value {
        // It is found and read in one step, since a live page may replace it in between.
        let read = format!("(it => it && [it.{property}])(document.querySelector({}))", json!(selector));
        self.wait_for(selector, &read)[0].take()
    }

    #[track_caller]
    pub fn gone(&self, selector: &str) {
        self.wait_for(&format!("{selector} to go"), &format!("!document.querySelector({})", json!(selector)));
    }

    /// Waits for a download, and takes it away. It returns the file's name and bytes.
    pub fn downloaded(&self) -> (String, Vec<u8>) {
        let is_whole = |file: &Path| {
            let name = file.file_name().unwrap().to_string_lossy();
            let is_temporary =
                name.starts_with('.') || name.ends_with(".crdownload") || name.ends_with(".part");
            !is_temporary && file.metadata().is_ok_and(|found| found.len() > 0)
        };
        let file = eventually("a download", || match &files_in(&self.downloads)[..] {
            [file] if is_whole(file) => Some(file.clone()),
            _ => None,
        });
        let bytes = fs::read(&file).unwrap();
        fs::remove_file(&file).unwrap();
        (file.file_name().unwrap().to_string_lossy().into(), bytes)
    }

    /// Checks what must hold of every view. With `SCREENSHOTS=DIR`, it also saves pictures under this name.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        self.gone(".loading");
        let injected = "[window.ran, document.querySelector('body :is(img[src=x], script, b)')]";
        assert_eq!(self.evaluate(injected), json!([null, null]), "{name} took users' text for HTML");
        let too_wide = "[document.documentElement, ...document.querySelectorAll('dialog')]
            .filter(it => it.scrollWidth > it.clientWidth).map(it => it.tagName)";
        assert_eq!(self.evaluate(too_wide), json!([]), "{name} is wider than the window");
        let foreign = "performance.getEntriesByType('resource').map(it => it.name).filter(it => !it.startsWith(location.origin))";
        assert_eq!(self.evaluate(foreign), json!([]), "{name} loaded something from outside");
        // The console also lists each refusal by the service, of which the page expects some.
        let mut errors = self.errors();
        errors.retain(|error| !error.contains("Failed to load resource"));
        assert_eq!(errors, [""; 0], "{name}");
        self.check_accessibility(name);
        if let Some(dir) = std::env::var_os("SCREENSHOTS") {
            self.save(Path::new(&dir), name);
        }
    }

    #[track_caller]
    fn check_accessibility(&self, name: &str) {
        let Ok(axe) = fs::read_to_string(AXE) else {
            assert!(
                std::env::var("CI").as_deref() != Ok("true"),
                "axe is not installed, and CI skips nothing"
            );
            return eprintln!("SKIPPED the accessibility of {name}: run `npm ci --prefix tests/dashboard`");
        };
        if self.evaluate("Boolean(window.axe)") == false {
            self.command("execute/sync", json!({"script": axe, "args": []}));
        }
        let violations = "window.axe.run({preload: false, resultTypes: ['violations']}).then(({violations}) => violations
            .map(it => `${it.impact} ${it.id}: ${it.nodes.map(node => node.html + node.failureSummary).join('; ')}`))";
        assert_eq!(self.evaluate(violations), json!([]), "{name}");
    }

    fn save(&self, dir: &Path, name: &str) {
        let save = |suffix| fs::write(dir.join(format!("{name}{suffix}.png")), self.screenshot()).unwrap();
        self.evaluate("scrollTo(0, 0)");
        if self.way == Way::Keyboard {
            return save("-phone");
        }
        save("");
        self.emulate("dark", DESK_WIDTH);
        save("-dark");
        self.fit();
    }
}
