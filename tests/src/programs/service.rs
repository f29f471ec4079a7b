//! Runs `agent run`, and talks to it over HTTP.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use serde_json::Value;

use super::{Agent, Lines, PATIENCE, Process, eventually};

impl Agent {
    /// Starts `agent run` with these arguments, and waits until it answers.
    pub fn serve(&self, arguments: &[&str]) -> Service {
        let log = self.home.with_extension("log");
        let mut process =
            Process::start(self.command().arg("run").args(arguments).stderr(File::create(&log).unwrap()));
        let (announcement, state) = eventually("the service to start", || {
            assert!(process.is_running(), "the service ended: {}", fs::read_to_string(&log).unwrap());
            fs::read_dir(self.home.join("state")).ok()?.flatten().find_map(|state| {
                let announcement: Value =
                    serde_json::from_slice(&fs::read(state.path().join("service.json")).ok()?).ok()?;
                (announcement["pid"] == process.id()).then(|| (announcement, state.path()))
            })
        });
        let token = fs::read_to_string(state.join("token")).unwrap_or_default();
        Service { process, log, announcement, token, client: client() }
    }
}

/// An HTTP client that uses no proxy, and takes any status as an answer.
pub fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    config.timeout_recv_response(Some(PATIENCE)).build().into()
}

/// A running `agent run`.
pub struct Service {
    /// Its process.
    pub process: Process,
    log: PathBuf,
    announcement: Value,
    token: String,
    client: ureq::Agent,
}

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// The status code.
    pub status: u16,
    /// The whole body.
    pub body: Vec<u8>,
    headers: ureq::http::HeaderMap,
}

impl Service {
    /// The loopback listener, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        self.announcement["http"].as_str().expect("the service was started with --http")
    }

    /// The path of the private socket.
    pub fn socket(&self) -> &Path {
        self.announcement["socket"].as_str().unwrap().as_ref()
    }

    /// The token of the loopback listener.
    pub fn token(&self) -> &str {
        &self.token
    }

    /// Has later requests send another token, and returns the one that they sent before.
    pub fn use_token(&mut self, token: &str) -> String {
        std::mem::replace(&mut self.token, token.trim().to_owned())
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Makes a request with the token, and reads the whole response.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Response {
        let (head, body) = self.send(method, path, headers, body.as_ref()).into_parts();
        let body = body.into_with_config().read_to_vec().unwrap();
        Response { status: head.status.as_u16(), body, headers: head.headers }
    }

    /// A plain `GET`.
    pub fn get(&self, path: &str) -> Response {
        self.request("GET", path, &[], "")
    }

    /// Opens a stream of server-sent events.
    pub fn events(&self, path: &str, headers: &[(&str, &str)]) -> Lines {
        let response = self.send("GET", path, headers, &[]);
        assert_eq!(
            (response.status().as_u16(), response.body().mime_type()),
            (200, Some("text/event-stream"))
        );
        Lines::of(response.into_body().into_reader())
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> ureq::http::Response<ureq::Body> {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url()));
        let request = request.header("Authorization", format!("Bearer {}", self.token));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = match body {
            [] => self.client.run(request.body(()).unwrap()),
            body => self.client.run(request.body(body).unwrap()),
        };
        response.unwrap_or_else(|error| panic!("{method} {path}: {error}\n{}", self.log()))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.process.stop();
        }
    }
}

impl Response {
    /// One header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The body as text.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }
}
