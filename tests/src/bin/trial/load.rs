//! What the machines of a soak do, and the ledger of all that was acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use leaflog_tests::programs::{Agent, Ran, finish};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// What a command says when its service was stopped under it, or the sync tool took a file away to replace it.
const INTERRUPTED: [&str; 3] =
    ["the service stopped", "the service is stopping", "the repository changed meanwhile"];

#[derive(Default)]
pub struct Ledger {
    /// What each path must hold; `None` if it was deleted.
    values: BTreeMap<String, Option<Value>>,
    files: BTreeMap<String, Vec<u8>>,
    entries: BTreeSet<String>,
    tips: BTreeMap<String, String>,
    /// How often each kind of work was acknowledged.
    pub done: BTreeMap<&'static str, u32>,
    /// Failures that nothing explains.
    pub failures: Vec<String>,
}

/// One machine's user.
pub struct User<'a> {
    pub name: String,
    pub agent: &'a Agent,
    pub ledger: &'a Mutex<Ledger>,
    pub random: fastrand::Rng,
    /// A directory of its own, which is also its git repository.
    pub desk: PathBuf,
}

impl User<'_> {
    pub fn act(&mut self) {
        let (kind, outcome) = match self.random.u32(..100) {
            0..35 => ("put", self.put()),
            35..45 => ("rm", self.remove()),
            45..52 => ("contended patch", self.contend()),
            52..68 => ("add", self.add()),
            68..80 => ("rm of any machine's entry", self.remove_entry()),
            80..87 => ("file put", self.store_file()),
            87..90 => ("rm of a file", self.remove_file()),
            90..95 => ("git push", self.push()),
            95 => ("seal", self.command(&["seal"]).map(drop)),
            96 => ("pack build", self.command(&["pack", "build"]).map(drop)),
            97 => ("pack retire-loose", self.command(&["pack", "retire-loose", "--apply"]).map(drop)),
            _ => ("compact", self.command(&["compact", "--discard-history"]).map(drop)),
        };
        if outcome.is_some() {
            *self.ledger.lock().done.entry(kind).or_default() += 1;
        }
    }

    /// Repeats work until its outcome is known, and gives its output if it was acknowledged.
    fn insist(&self, what: &[&str], work: impl Fn() -> Ran) -> Option<String> {
        loop {
            match work() {
                ran if ran.code == 0 => return Some(ran.stdout.trim().to_owned()),
                ran if INTERRUPTED.iter().any(|text| ran.stderr.contains(text)) => {
                    thread::sleep(Duration::from_millis(100));
                }
                // Upkeep may wait for files that are on their way.
                ran if ran.code == 4 && ["pack", "compact"].contains(&what[0]) => return None,
                ran => {
                    let failure = format!("{} {what:?}: {ran:?}", self.name);
                    println!("unexpected: {failure}");
                    self.ledger.lock().failures.push(failure);
                    return None;
                }
            }
        }
    }

    fn command(&self, arguments: &[&str]) -> Option<String> {
        self.insist(arguments, || self.agent.run(arguments))
    }

    fn own_path(&mut self, area: &str, choices: u32) -> String {
        format!("/{area}/{}/{}", self.name, self.random.u32(..choices))
    }

    fn put(&mut self) -> Option<()> {
        // One in thirty is too large for a log.
        let len = if self.random.u32(..30) == 0 { 70_000 } else { self.random.usize(..200) };
        let text: String = (0..len).map(|_| self.random.alphanumeric()).collect();
        let (path, value) = (self.own_path("values", 150), json!({"n": self.random.u32(..), "text": text}));
        self.command(&["put", &path, &value.to_string()])?;
        self.ledger.lock().values.insert(path, Some(value));
        Some(())
    }

    fn remove(&mut self) -> Option<()> {
        let path = self.own_path("values", 150);
        self.ledger.lock().values.get(&path)?.as_ref()?;
        self.delete(path)
    }

    fn remove_file(&mut self) -> Option<()> {
        let path = self.own_path("files", 20);
        self.ledger.lock().files.remove(&path)?;
        self.delete(path)
    }

    fn delete(&self, path: String) -> Option<()> {
        self.command(&["rm", &path])?;
        self.ledger.lock().values.insert(path, None);
        Some(())
    }

    /// Any of these writes may win, so the machines need only agree.
    fn contend(&mut self) -> Option<()> {
        let patch = json!({self.random.u32(..5).to_string(): self.random.u32(..)});
        self.command(&["patch", "/contended", &patch.to_string()]).map(drop)
    }

    fn add(&mut self) -> Option<()> {
        let value = json!({"by": self.name, "n": self.random.u32(..)});
        let entry = self.command(&["add", "/entries", &value.to_string()])?;
        let mut ledger = self.ledger.lock();
        ledger.values.insert(entry.clone(), Some(value));
        ledger.entries.insert(entry).then_some(())
    }

    fn remove_entry(&mut self) -> Option<()> {
        let entry = self.random.choice(&self.ledger.lock().entries)?.clone();
        (self.agent.run(&["get", &entry]).code == 0 && self.ledger.lock().entries.remove(&entry))
            .then_some(())?;
        self.delete(entry)
    }

    fn store_file(&mut self) -> Option<()> {
        let (path, file) = (self.own_path("files", 20), self.desk.join("upload"));
        let mut bytes = vec![0; self.random.usize(..600_000)];
        self.random.fill(&mut bytes);
        fs::write(&file, &bytes).unwrap();
        self.command(&["file", "put", &path, file.to_str().unwrap()])?;
        let mut ledger = self.ledger.lock();
        ledger.values.remove(&path);
        ledger.files.insert(path, bytes);
        Some(())
    }

    fn push(&mut self) -> Option<()> {
        let (file, line) = (format!("{}.txt", self.random.u32(..5)), self.random.u64(..).to_string());
        let git = |arguments: &[&str]| self.insist(arguments, || git(self.agent, &self.desk, arguments));
        fs::write(self.desk.join(&file), line).unwrap();
        git(&["init", "--quiet", "--initial-branch", &self.name])?;
        git(&["add", &file])?;
        git(&["commit", "--message", "Change a line"])?;
        git(&["push", "leaflog::code", &self.name])?;
        let tip = git(&["rev-parse", "HEAD"])?;
        self.ledger.lock().tips.insert(self.name.clone(), tip);
        Some(())
    }
}

fn git(agent: &Agent, dir: &Path, arguments: &[&str]) -> Ran {
    let path = env::var_os("PATH").unwrap_or_default();
    let path = agent.program.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
    let mut command = Command::new("git");
    command.env_clear().env("PATH", env::join_paths(path).unwrap()).env("LEAFLOG_HOME", &agent.home);
    command.args(["-c", "user.name=soak", "-c", "user.email=soak@example.invalid"]);
    finish(command.current_dir(dir).args(arguments), b"")
}

impl Ledger {
    /// Holds one machine against the ledger, and returns its whole tree. `scratch` is a free name.
    pub fn check(&self, agent: &Agent, scratch: &Path) -> Value {
        let (tree, machine) = (agent.json(&["get", "/", "--require-complete"]), agent.home.display());
        for (path, value) in &self.values {
            assert!(tree.pointer(path) == value.as_ref(), "{machine} has the wrong thing at {path}");
        }
        assert!(agent.json(&["get", "/", "--no-cache"]) == tree, "{machine} differs without its cache");
        fs::create_dir(scratch).unwrap();
        for (number, (path, bytes)) in self.files.iter().enumerate() {
            let copy = scratch.join(number.to_string());
            agent.ok(&["file", "get", path, copy.to_str().unwrap()]);
            assert!(fs::read(copy).unwrap() == *bytes, "{machine} has other bytes at {path}");
        }
        let git = |arguments: &[&str]| {
            let ran = git(agent, scratch, arguments);
            assert_eq!(ran.code, 0, "{machine}: git {arguments:?}: {}", ran.stderr);
            ran.stdout
        };
        if !self.tips.is_empty() {
            git(&["clone", "--mirror", "leaflog::code", "clone"]);
            git(&["-C", "clone", "fsck", "--full"]);
        }
        for (branch, tip) in &self.tips {
            assert_eq!(git(&["-C", "clone", "rev-parse", branch]).trim(), tip, "{machine}: branch {branch}");
        }
        agent.ok(&["verify", "--rehash"]);
        tree
    }

    pub fn summary(&self) -> String {
        let live = self.values.values().flatten().count();
        let (deleted, files, branches) = (self.values.len() - live, self.files.len(), self.tips.len());
        format!("{live} values, {deleted} deletions, {files} files and {branches} branches")
    }
}
