//! A headless browser, driven through the few commands of WebDriver that the tests need.

pub mod hands;
mod launch;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leaflog_tests::programs::{Lines, PATIENCE, Process, client};
use serde_json::{Value, json};

pub use self::launch::Make;

/// Firefox's driver gives no access to the console, so the page itself collects what goes wrong.
const COLLECT_ERRORS: &str = "window.collected ??= (errors => {
    for (const name of ['error', 'unhandledrejection', 'securitypolicyviolation']) {
        addEventListener(name, it => errors.push(`${name}: ${it.message ?? it.reason ?? it.violatedDirective}`));
    }
    return errors;
})([])";

pub struct Browser {
    make: Make,
    session: String,
    /// Where it saves downloads.
    pub downloads: PathBuf,
    /// Read to the end, so that the driver never writes to a closed pipe.
    _output: Lines,
    _driver: Process,
}

/// The driver's answer, or its message.
fn post(url: &str, body: &Value) -> Result<Value, String> {
    let mut response = client().post(url).content_type("application/json").send(body.to_string()).unwrap();
    let answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
    let value = answer["value"].clone();
    if response.status().is_success() { Ok(value) } else { Err(format!("{url}: {}", value["message"])) }
}

impl Browser {
    pub fn start(profile: &Path) -> Self {
        Self::start_with(profile, false)
    }

    /// One whose user prefers dark colours, or light ones.
    pub fn start_with(profile: &Path, is_dark: bool) -> Self {
        let make = Make::chosen();
        let (driver, output, port) = make.start_driver();
        let url = format!("http://127.0.0.1:{port}/session");
        let downloads = profile.with_extension("downloads");
        std::fs::create_dir_all(&downloads).unwrap();
        let wanted = make.capabilities(profile, &downloads, is_dark);
        let session = post(&url, &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        let session = format!("{url}/{}", session["sessionId"].as_str().unwrap());
        Self { make, session, downloads, _output: output, _driver: driver }
    }

    fn try_command(&self, name: &str, body: Value) -> Result<Value, String> {
        post(&format!("{}/{name}", self.session), &body)
    }

    #[track_caller]
    pub fn command(&self, name: &str, body: Value) -> Value {
        self.try_command(name, body).unwrap()
    }

    fn devtools(&self, name: &str, parameters: Value) -> Value {
        self.command("goog/cdp/execute", json!({"cmd": name, "params": parameters}))
    }

    pub fn visit(&self, url: &str) {
        self.command("url", json!({"url": url}));
        if self.make == Make::Firefox {
            self.evaluate(COLLECT_ERRORS);
        }
    }

    /// Opens an empty tab and turns to it. It returns the tab's handle.
    pub fn open_tab(&self) -> Value {
        let handle = self.command("window/new", json!({"type": "tab"}))["handle"].clone();
        self.turn_to(&handle);
        handle
    }

    pub fn turn_to(&self, tab: &Value) {
        self.command("window", json!({"handle": tab}));
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a JavaScript function makes of a value, which may be an element.
    pub fn apply(&self, function: &str, argument: &Value) -> Value {
        self.command(
            "execute/sync",
            json!({"script": format!("return ({function})(arguments[0])"), "args": [argument]}),
        )
    }

    /// Waits until an expression is neither null nor false, and returns its value.
    #[track_caller]
    pub fn wait_for(&self, what: &str, expression: &str) -> Value {
        let started = Instant::now();
        loop {
            let value = self.evaluate(expression);
            if !value.is_null() && value != false {
                return value;
            }
            if started.elapsed() > PATIENCE {
                let page = self.evaluate("document.body.innerText.slice(0, 4000)");
                panic!("gave up waiting for {what}:\n{}\n{:?}", page.as_str().unwrap(), self.errors());
            }
            std::thread::sleep(Duration::from_millis(30));
        }
    }

    /// Waits until the elements that `selector` finds show `wanted`, and returns all of their text.
    #[track_caller]
    pub fn see(&self, selector: &str, wanted: &str) -> String {
        let shown =
            format!("[...document.querySelectorAll({})].filter(it => it.checkVisibility())", json!(selector));
        let text = format!("[{shown}.map(it => it.innerText + it.title).join('\\n')]");
        let found = format!("{text}.find(text => text.includes({}))", json!(wanted));
        self.wait_for(&format!("`{wanted}` in {selector}"), &found).as_str().unwrap().into()
    }

    /// What the console has called an error since the last look.
    pub fn errors(&self) -> Vec<String> {
        if self.make == Make::Firefox {
            return serde_json::from_value(self.evaluate(&format!("({COLLECT_ERRORS}).splice(0)"))).unwrap();
        }
        let entries = self.command("se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().into()).collect()
    }

    /// Gives this tab a colour scheme and a width. Firefox keeps the scheme of its start, and has a least width.
    pub fn emulate(&self, scheme: &str, width: u32) {
        if self.make == Make::Firefox {
            self.command("window/rect", json!({"width": width, "height": 880}));
            return;
        }
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    /// The whole page, as PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let shot = if self.make == Make::Firefox {
            let response = client().get(format!("{}/moz/screenshot/full", self.session)).call();
            serde_json::from_reader::<_, Value>(response.unwrap().body_mut().as_reader()).unwrap()["value"]
                .clone()
        } else {
            let page =
                "({x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.scrollHeight})";
            let wanted = json!({"captureBeyondViewport": true, "clip": self.evaluate(page)});
            self.devtools("Page.captureScreenshot", wanted)["data"].clone()
        };
        data_encoding::BASE64.decode(shot.as_str().unwrap().as_bytes()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Ending the session is what closes the browser.
        let _ = client().delete(&self.session).call();
    }
}
