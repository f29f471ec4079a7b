//! Runs the real programs as a user would, each machine with a home of its own in a temporary directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;
use tempfile::TempDir;

use crate::cloud;

/// How long a test waits for something that should happen. Only a failing test takes this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Whether an outside program is installed. If not, the test says that it is skipped, or fails under CI.
pub fn require(program: &str) -> bool {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    if env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| dir.join(&file).is_file()) {
        return true;
    }
    assert!(env::var("CI").as_deref() != Ok("true"), "{program} is not installed, and CI skips nothing");
    // Straight to stderr: the harness hides what a passing test prints.
    let test = thread::current().name().unwrap_or_default().to_owned();
    std::io::stderr().write_all(format!("SKIPPED {test}: {program} is not installed\n").as_bytes()).unwrap();
    false
}

/// Asks until there is an answer, and fails the test if none comes.
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep((started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
}

/// Every file beneath `dir`, in order.
pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|found| found.path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Plays a sync tool that copies the files which `wanted` picks.
pub fn deliver(from: &Path, to: &Path, wanted: impl Fn(&Path) -> bool) {
    for file in files_in(from).into_iter().filter(|file| wanted(file)) {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(&file, copy).unwrap();
    }
}

/// What tells whether anything beneath `dir` was written: each file's name, length and modified time.
pub fn fingerprint(dir: &Path) -> Vec<(PathBuf, u64, std::time::SystemTime)> {
    let describe =
        |file: PathBuf| file.metadata().and_then(|found| Ok((file, found.len(), found.modified()?))).ok();
    files_in(dir).into_iter().filter_map(describe).collect()
}

/// A temporary directory for homes and folders.
pub struct World {
    dir: TempDir,
    program: PathBuf,
    kept_on_failure: bool,
}

impl Drop for World {
    fn drop(&mut self) {
        self.dir.disable_cleanup(self.kept_on_failure && thread::panicking());
    }
}

impl Default for World {
    fn default() -> Self {
        Self::new()
    }
}

impl World {
    /// With the `test-agent` that Cargo builds beside the tests.
    pub fn new() -> Self {
        let name = format!("test-agent{}", env::consts::EXE_SUFFIX);
        let this = env::current_exe().unwrap();
        let program = this.ancestors().skip(1).map(|dir| dir.join(&name)).find(|file| file.is_file());
        Self::running(program.expect("test-agent is built"))
    }

    /// With another build of the `agent` program.
    pub fn running(program: PathBuf) -> Self {
        Self {
            dir: tempfile::tempdir_in(env::temp_dir().canonicalize().unwrap()).unwrap(),
            program,
            kept_on_failure: false,
        }
    }

    /// Leaves the directory behind after a panic, as evidence.
    pub fn kept_on_failure(mut self) -> Self {
        self.kept_on_failure = true;
        self
    }

    /// A name inside the temporary directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The folder that [`machine`](Self::machine) joins.
    pub fn folder(&self) -> PathBuf {
        self.path("folder")
    }

    /// A home that has joined nothing.
    pub fn agent(&self, name: &str) -> Agent {
        Agent { home: self.path(&format!("home-{name}")), program: self.program.clone() }
    }

    /// A machine on the shared folder, as if the sync tool were instant.
    pub fn machine(&self, name: &str) -> Agent {
        self.machine_in(name, &self.folder())
    }

    /// A machine on a folder of its own choice.
    pub fn machine_in(&self, name: &str, folder: &Path) -> Agent {
        fs::create_dir_all(folder).unwrap();
        let agent = self.agent(name);
        agent.ok(&["init", folder.to_str().unwrap(), "--name", name]);
        agent
    }
}

/// The `agent` program with one home.
#[derive(Clone)]
pub struct Agent {
    /// Its home.
    pub home: PathBuf,
    /// The program's file.
    pub program: PathBuf,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    /// The exit code; -1 after a signal.
    pub code: i32,
    /// Its results.
    pub stdout: String,
    /// Its warnings and errors.
    pub stderr: String,
}

impl Agent {
    /// The program, with this home and none of the tester's own settings.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("LEAFLOG_HOME", &self.home).stdin(Stdio::null());
        command.env(cloud::VARIABLE, self.home.with_extension("cloud"));
        for name in ["LEAFLOG_FOLDER", "LEAFLOG_STORE", "LEAFLOG_LOG", "CLICOLOR_FORCE"] {
            command.env_remove(name);
        }
        command
    }

    /// Runs a command to its end.
    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.run_with(arguments, "")
    }

    /// Runs a command with this on its stdin.
    pub fn run_with(&self, arguments: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
        finish(self.command().args(arguments), stdin.as_ref())
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let ran = self.run(arguments);
        assert_eq!(ran.code, 0, "agent {arguments:?}: {}", ran.stderr);
        ran.stdout
    }

    /// The output, as JSON, of a command that must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        let stdout = self.ok(arguments);
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in {stdout}"))
    }

    /// Runs a command that must exit with `code` and say `cause`.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str], code: i32, cause: &str) -> Ran {
        let ran = self.run(arguments);
        assert!(ran.code == code && ran.stderr.contains(cause), "agent {arguments:?}: {ran:?}");
        ran
    }

    /// Starts a command, and leaves it running.
    pub fn start(&self, arguments: &[&str]) -> Process {
        Process::start(self.command().args(arguments).stdout(Stdio::piped()))
    }

    /// The id of its machine, as it is now.
    pub fn id(&self) -> String {
        self.json(&["status", "--json"])["machine"]["id"].as_str().unwrap().to_owned()
    }

    /// Replaces the home's `config.toml`.
    pub fn configure(&self, text: &str) {
        fs::write(self.home.join("config.toml"), text).unwrap();
    }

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

/// Runs any command to its end, with this on its stdin.
pub fn finish(command: &mut Command, stdin: &[u8]) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Writes a program that can be run at once. Were it written by this process, a child that another test is
/// starting could still hold it open for writing.
pub fn write_program(file: &Path, bytes: impl AsRef<[u8]>) {
    let mut shell = Command::new("sh");
    let written = finish(shell.args(["-c", r#"cat > "$0" && chmod 755 "$0""#]).arg(file), bytes.as_ref());
    assert_eq!(written.code, 0, "{written:?}");
}

/// A running program, which is killed when this is dropped.
pub struct Process {
    /// The program.
    pub child: Child,
}

impl Process {
    /// Starts it.
    pub fn start(command: &mut Command) -> Self {
        Self { child: command.spawn().unwrap() }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it prints from now on.
    pub fn lines(&mut self) -> Lines {
        Lines::of(self.child.stdout.take().expect("stdout is a pipe"))
    }

    /// Waits for its exit code; -1 after a signal.
    pub fn wait(&mut self) -> i32 {
        eventually("a program to end", || self.child.try_wait().unwrap()).code().unwrap_or(-1)
    }

    /// Asks it to end, as a service manager does, and waits for its exit code.
    pub fn stop(&mut self) -> i32 {
        if self.is_running() {
            #[cfg(unix)]
            // SAFETY: it takes no pointer. The child has not been reaped, so the id is still its own.
            unsafe {
                libc::kill(self.id() as libc::pid_t, libc::SIGTERM);
            }
            #[cfg(windows)]
            self.child.kill().unwrap();
        }
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The lines of a stream, as they come.
pub struct Lines(mpsc::Receiver<String>);

impl Lines {
    /// Reads `stream` on a thread.
    pub fn of(stream: impl Read + Send + 'static) -> Self {
        let (to, from) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| to.send(line))
        });
        Self(from)
    }

    /// The next line; `None` at the end of the stream.
    #[track_caller]
    pub fn line(&self) -> Option<String> {
        let line = self.0.recv_timeout(PATIENCE);
        assert!(line != Err(mpsc::RecvTimeoutError::Timeout), "gave up waiting for a line");
        line.ok()
    }

    /// The next event, of JSON Lines or of server-sent events.
    #[track_caller]
    pub fn event(&self) -> Value {
        loop {
            let line = self.line().expect("the stream goes on");
            let json = line.strip_prefix("data: ").unwrap_or(&line);
            if json.starts_with('{') {
                return serde_json::from_str(json).unwrap();
            }
        }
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
