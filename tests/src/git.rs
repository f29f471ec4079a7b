//! Drives the real `git`, with none of the tester's own settings.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use leaflog::Store;
use leaflog::internals::git::Client;
use tempfile::TempDir;

#[cfg(unix)]
use crate::programs::{Agent, write_program};
use crate::programs::{Ran, finish};

/// Object ids by the full names of their refs.
pub type Refs = BTreeMap<String, String>;

/// A temporary directory to run git in. It need not be a repository yet.
pub struct Repo {
    root: TempDir,
    variables: Vec<(&'static str, OsString)>,
    /// Commands get rising dates that do not depend on the clock, so that ids repeat from run to run.
    commands: Cell<u64>,
}

impl Default for Repo {
    fn default() -> Self {
        let root = TempDir::new().unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        Self { root, variables: Vec::new(), commands: Cell::new(0) }
    }
}

impl Repo {
    /// Pushes a branch or a tag to the repository `notes` of a store that this process has open.
    #[track_caller]
    pub fn push_into(&self, store: &Store, name: &str) {
        let name = self.ok(&format!("rev-parse --symbolic-full-name {name}"));
        let client = Client { name: "notes", make: &|call, output| call.make(store, output) };
        let commands = format!("list for-push\npush {name}:{name}\n\n");
        let (answers, _) = client.converse(Some(&self.dir().join(".git")), &commands).unwrap();
        assert!(answers.contains(&format!("ok {name}")), "{answers}");
    }

    /// An empty directory in which `leaflog::` URLs reach the store of `agent`.
    #[cfg(unix)]
    pub fn beside(agent: &Agent) -> Self {
        let mut repo = Self::default();
        let bin = repo.root.path();
        std::os::unix::fs::symlink(&agent.program, bin.join("git-remote-leaflog")).unwrap();
        let path = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([bin.to_owned()].into_iter().chain(env::split_paths(&path))).unwrap();
        repo.variables = vec![("PATH", path), ("LEAFLOG_HOME", agent.home.clone().into())];
        repo
    }

    /// A new repository whose `origin` is `leaflog::notes`.
    #[cfg(unix)]
    pub fn init(agent: &Agent, options: &str) -> Self {
        let repo = Self::beside(agent);
        repo.ok(&format!("init --initial-branch=main {options}"));
        repo.ok("remote add origin leaflog::notes");
        repo
    }

    /// A clone of `leaflog::notes` that has passed `git fsck --strict`.
    #[cfg(unix)]
    #[track_caller]
    pub fn cloned(agent: &Agent, options: &str) -> Self {
        let repo = Self::beside(agent);
        repo.ok(&format!("clone {options} leaflog::notes ."));
        repo.fsck();
        repo
    }

    /// Puts a shell script of this name first in the `PATH` of a repository that was made [`beside`](Self::beside) an agent.
    #[cfg(unix)]
    pub fn install(&self, name: &str, script: &str) {
        let file = self.root.path().join(name);
        // It may be a link to the real program, which must not be written through.
        let _ = fs::remove_file(&file);
        write_program(&file, format!("#!/bin/sh\n{script}\n"));
    }

    /// Sets an environment variable for all later commands.
    pub fn set_variable(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    /// The directory that git runs in.
    pub fn dir(&self) -> PathBuf {
        self.root.path().join("work")
    }

    /// Git with these arguments, which are separated by white space.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new("git");
        command.args(arguments.split_whitespace()).current_dir(self.dir()).env_clear();
        command.envs(["PATH", "SYSTEMROOT"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
        command.env("HOME", self.root.path()).env("GIT_CONFIG_NOSYSTEM", "1").envs(self.variables.clone());
        let date = format!("{} +0000", 1_700_000_000 + self.commands.replace(self.commands.get() + 1));
        for role in ["AUTHOR", "COMMITTER"] {
            let identity = [("NAME", "test"), ("EMAIL", "test@example.invalid"), ("DATE", &date)];
            command.envs(identity.map(|(field, value)| (format!("GIT_{role}_{field}"), value)));
        }
        command
    }

    /// Runs git to its end.
    pub fn run(&self, arguments: &str) -> Ran {
        finish(&mut self.command(arguments), b"")
    }

    /// The output of a command that must succeed, given `input`, without its last line end.
    #[track_caller]
    pub fn feed(&self, arguments: &str, input: impl AsRef<[u8]>) -> String {
        let ran = finish(&mut self.command(arguments), input.as_ref());
        assert_eq!(ran.code, 0, "git {arguments}: {ran:?}");
        ran.stdout.trim_end().into()
    }

    /// The output of a command that must succeed, without its last line end.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        self.feed(arguments, "")
    }

    /// Runs a command that must succeed and say `words` on stderr.
    #[track_caller]
    pub fn says(&self, arguments: &str, words: &str) {
        let ran = self.run(arguments);
        assert!(ran.code == 0 && ran.stderr.contains(words), "git {arguments}: {ran:?}");
    }

    /// Runs a command that must fail and say `cause` on stderr.
    #[track_caller]
    pub fn fails(&self, arguments: &str, cause: &str) {
        let ran = self.run(arguments);
        assert!(ran.code != 0 && ran.stderr.contains(cause), "git {arguments}: {ran:?}");
    }

    /// Commits a file with this content, and returns the commit.
    #[track_caller]
    pub fn commit(&self, file: impl AsRef<Path>, content: impl AsRef<[u8]>) -> String {
        let file = self.dir().join(file);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, content).unwrap();
        self.ok("add --all");
        self.ok("-c maintenance.auto=false commit --allow-empty --message=change");
        self.id("HEAD")
    }

    /// The object that a revision names.
    #[track_caller]
    pub fn id(&self, revision: &str) -> String {
        self.ok(&format!("rev-parse --verify {revision}"))
    }

    /// Its own refs.
    pub fn refs(&self) -> Refs {
        parse_refs(&self.run("show-ref").stdout)
    }

    /// The refs of `leaflog::notes`.
    #[track_caller]
    pub fn remote_refs(&self) -> Refs {
        parse_refs(&self.ok("ls-remote leaflog::notes"))
    }

    /// Checks it with `git fsck --strict`.
    #[track_caller]
    pub fn fsck(&self) {
        self.ok("fsck --strict --full --no-dangling");
    }
}

/// Reads lines of an id and a name, and leaves out `HEAD` and what tags point at.
pub fn parse_refs(listing: &str) -> Refs {
    let pairs = listing.lines().filter_map(|line| line.split_once(char::is_whitespace));
    let refs = pairs.filter(|(_, name)| name.starts_with("refs/") && !name.ends_with("^{}"));
    refs.map(|(id, name)| (name.into(), id.into())).collect()
}

/// Text that is long enough for git to store a change to it as a delta.
pub fn page(first_line: impl std::fmt::Display) -> String {
    (0..60)
        .fold(format!("{first_line}\n"), |text, line| text + &format!("line {line} says {}\n", line * 7919))
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
