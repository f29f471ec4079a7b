//! Headless Chromium, driven through the few commands of WebDriver that the tests need.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use leaflog_tests::programs::{Lines, PATIENCE, Process, client};
use serde_json::{Value, json};

pub struct Browser {
    session: String,
    /// Read to the end, so that the driver never writes to a closed pipe.
    _output: Lines,
    _driver: Process,
}

fn post(url: &str, body: &Value) -> Value {
    let mut response = client().post(url).content_type("application/json").send(body.to_string()).unwrap();
    let answer: Value = serde_json::from_reader(response.body_mut().as_reader()).unwrap();
    assert!(response.status().is_success(), "{url} {body}: {}", answer["value"]["message"]);
    answer["value"].clone()
}

#[cfg(unix)]
fn is_root() -> bool {
    // SAFETY: it takes no argument and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

impl Browser {
    pub fn start(profile: &Path) -> Self {
        let mut driver = Process::start(Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()));
        let output = driver.lines();
        let port = std::iter::from_fn(|| output.line()).find_map(|line| {
            Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        let url = format!("http://127.0.0.1:{}/session", port.expect("chromedriver starts"));
        let flags = "headless disable-gpu disable-quic no-first-run no-proxy-server disable-background-networking \
                     disable-component-update disable-sync disable-dev-shm-usage hide-scrollbars";
        let mut arguments: Vec<_> = flags.split(' ').map(String::from).collect();
        arguments.push("host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        arguments.push(format!("user-data-dir={}", profile.display()));
        // Chromium's sandbox refuses to start as root.
        #[cfg(unix)]
        arguments.extend(is_root().then(|| "no-sandbox".into()));
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = post(&url, &json!({"capabilities": {"alwaysMatch": wanted}}));
        let session = format!("{url}/{}", session["sessionId"].as_str().unwrap());
        Self { session, _output: output, _driver: driver }
    }

    fn command(&self, name: &str, body: Value) -> Value {
        post(&format!("{}/{name}", self.session), &body)
    }

    fn devtools(&self, name: &str, parameters: Value) -> Value {
        self.command("goog/cdp/execute", json!({"cmd": name, "params": parameters}))
    }

    pub fn visit(&self, url: &str) {
        self.command("url", json!({"url": url}));
    }

    /// The value of a JavaScript expression.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until the elements that `selector` finds show `wanted`, and returns all of their text.
    #[track_caller]
    pub fn see(&self, selector: &str, wanted: &str) -> String {
        let shown =
            format!("[...document.querySelectorAll({})].filter(it => it.checkVisibility())", json!(selector));
        let started = Instant::now();
        loop {
            let text = self.evaluate(&format!("{shown}.map(it => it.innerText + it.title).join('\\n')"));
            let text = text.as_str().unwrap();
            if text.contains(wanted) {
                return text.into();
            }
            assert!(
                started.elapsed() < PATIENCE,
                "{selector} lacks `{wanted}`:\n{text}\n{:?}",
                self.errors()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Clicks the link or button within `selector` that has this text.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.see(selector, text);
        // Found and clicked in one step, since a live page may replace the element in between.
        let all = format!("[...document.querySelectorAll('{selector} :is(a, button)')]");
        let click = format!("{all}.some(it => it.textContent === {} && (it.click(), true))", json!(text));
        // The text may show in the page before, as part of a value.
        leaflog_tests::programs::eventually(text, || (self.evaluate(&click) == true).then_some(()));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        let found = self.command("element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap();
        self.command(&format!("element/{id}/value"), json!({"text": text}));
    }

    /// What the console has called an error since the last look.
    pub fn errors(&self) -> Vec<String> {
        let entries = self.command("se/log", json!({"type": "browser"}));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().into()).collect()
    }

    pub fn emulate(&self, scheme: &str, width: u32) {
        self.devtools(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen);
    }

    /// The whole page, as PNG.
    pub fn screenshot(&self) -> Vec<u8> {
        let page =
            "({x: 0, y: 0, scale: 1, width: innerWidth, height: document.documentElement.scrollHeight})";
        let shot = self.devtools(
            "Page.captureScreenshot",
            json!({"captureBeyondViewport": true, "clip": self.evaluate(page)}),
        );
        data_encoding::BASE64.decode(shot["data"].as_str().unwrap().as_bytes()).unwrap()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Ending the session is what closes Chromium.
        let _ = client().delete(&self.session).call();
    }
}
