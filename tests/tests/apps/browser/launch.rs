//! Starts a headless browser that reaches nothing but this computer.

use std::path::Path;
use std::process::{Command, Stdio};

use leaflog_tests::programs::{Lines, Process};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Make {
    Chromium,
    Firefox,
}

impl Make {
    /// Chromium, unless `TEST_BROWSER=firefox` is set.
    pub fn chosen() -> Self {
        match std::env::var("TEST_BROWSER").as_deref() {
            Ok("firefox") => Self::Firefox,
            Ok("chromium") | Err(_) => Self::Chromium,
            Ok(other) => panic!("TEST_BROWSER is {other}, and not chromium or firefox"),
        }
    }

    pub fn driver(self) -> &'static str {
        if self == Self::Firefox { "geckodriver" } else { "chromedriver" }
    }

    /// Starts the driver, and returns it with its output and its port.
    pub fn start_driver(self) -> (Process, Lines, String) {
        let mut command = Command::new(self.driver());
        command.arg("--port=0").stdout(Stdio::piped());
        if self == Self::Firefox {
            command.arg("--websocket-port=0").stderr(Stdio::null());
        }
        let mut driver = Process::start(&mut command);
        let output = driver.lines();
        let words = if self == Self::Firefox { "Listening on 127.0.0.1:" } else { "successfully on port " };
        let port = std::iter::from_fn(|| output.line())
            .find_map(|line| Some(line.split_once(words)?.1.trim_end_matches('.').to_owned()));
        (driver, output, port.expect("the driver starts"))
    }

    /// What a session asks of the driver. Only Firefox has to be told at its start whether it `is_dark`.
    pub fn capabilities(self, profile: &Path, downloads: &Path, is_dark: bool) -> Value {
        if self == Self::Firefox {
            firefox(profile, downloads, is_dark)
        } else {
            chromium(profile, downloads)
        }
    }
}

#[cfg(unix)]
fn is_root() -> bool {
    // SAFETY: it takes no argument and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

fn chromium(profile: &Path, downloads: &Path) -> Value {
    let flags = "headless disable-gpu disable-quic no-first-run no-proxy-server disable-background-networking \
                 disable-component-update disable-sync disable-dev-shm-usage hide-scrollbars";
    let mut arguments: Vec<_> = flags.split(' ').map(String::from).collect();
    arguments.push("host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
    arguments.push(format!("user-data-dir={}", profile.display()));
    // Chromium's sandbox refuses to start as root.
    #[cfg(unix)]
    arguments.extend(is_root().then(|| "no-sandbox".into()));
    let preferences = json!({
        "download.default_directory": downloads,
        "profile.default_content_setting_values.automatic_downloads": 1,
    });
    json!({
        "goog:chromeOptions": {"args": arguments, "prefs": preferences},
        "goog:loggingPrefs": {"browser": "SEVERE"},
    })
}

fn firefox(profile: &Path, downloads: &Path, is_dark: bool) -> Value {
    std::fs::create_dir_all(profile).unwrap();
    let preferences = json!({
        // No name is looked up, so only addresses that are given as numbers can be reached.
        "network.dns.disabled": true,
        "network.proxy.type": 0,
        "network.trr.mode": 5,
        "network.captive-portal-service.enabled": false,
        "network.connectivity-service.enabled": false,
        "app.update.disabledForTesting": true,
        "app.normandy.enabled": false,
        "extensions.update.enabled": false,
        "media.gmp-manager.updateEnabled": false,
        "datareporting.policy.dataSubmissionEnabled": false,
        "toolkit.telemetry.enabled": false,
        "browser.safebrowsing.downloads.enabled": false,
        "browser.download.folderList": 2,
        "browser.download.dir": downloads,
        "browser.download.alwaysOpenPanel": false,
        // Otherwise a PDF that is downloaded opens in a tab, which takes the keyboard.
        "pdfjs.disabled": true,
        "layout.css.prefers-color-scheme.content-override": if is_dark { 0 } else { 1 },
    });
    json!({"moz:firefoxOptions": {"args": ["-headless", "-profile", profile], "prefs": preferences}})
}
