//! Runs the real programs as a user would, each machine with a home of its own in a temporary directory.

mod process;
mod service;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub use self::process::{Lines, Process, Ran, STOPPED, finish, write_program};
pub use self::service::{Response, Service, client};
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
            dir: tempfile::tempdir_in(dunce::canonicalize(env::temp_dir()).unwrap()).unwrap(),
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

impl Agent {
    /// The program, with this home and none of the tester's own settings.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env("LEAFLOG_HOME", &self.home).stdin(Stdio::null());
        command.env(cloud::VARIABLE, self.home.with_extension("cloud"));
        for name in ["LEAFLOG_COMPUTER", "LEAFLOG_FOLDER", "LEAFLOG_STORE", "LEAFLOG_LOG", "CLICOLOR_FORCE"] {
            command.env_remove(name);
        }
        command
    }

    /// The same home, with a program that first runs `setup` in a shell, such as `ulimit -n 1024`.
    #[cfg(unix)]
    pub fn after_shell(&self, setup: &str) -> Agent {
        let program = self.home.with_extension("sh");
        write_program(&program, format!("#!/bin/sh\n{setup} && exec '{}' \"$@\"\n", self.program.display()));
        Agent { home: self.home.clone(), program }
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
}
