//! Running `git` on one repository. Names and ids travel on its standard input, never as arguments.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Output, Stdio};

use leaflog_format::packlog::{ObjectFormat, ObjectId};
use tempfile::TempDir;

use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::git::pipe_failed;
use crate::host::if_present;

/// What would make git look at some other repository than the one that `GIT_DIR` names.
const LOCATION_VARIABLES: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// A local git repository.
pub(super) struct Git {
    dir: PathBuf,
    /// The directory that holds the repository, if Leaflog made it with [`Git::scratch`].
    scratch: Option<TempDir>,
    pub format: ObjectFormat,
    pub objects: PathBuf,
    shallow_file: PathBuf,
}

/// An object that a repository has.
#[derive(Clone, Copy)]
pub(super) struct Object {
    pub id: ObjectId,
    pub is_commit: bool,
}

impl Git {
    /// The repository whose `GIT_DIR` this is.
    pub fn at(dir: &Path) -> Result<Self> {
        let arguments =
            ["rev-parse", "--show-object-format", "--git-path", "objects", "--git-path", "shallow"];
        let answer = text(Command::new("git").env("GIT_DIR", dir).args(arguments), "")?;
        let [format, objects, shallow_file] = answer.lines().collect::<Vec<_>>()[..] else {
            return Err(unexpected(&answer));
        };
        let format = format.parse().map_err(|broken| Error::refused(format_args!("{format} is {broken}")))?;
        let absolute = |path| std::path::absolute(path).at("find", Path::new(path));
        Ok(Self {
            dir: dir.into(),
            scratch: None,
            format,
            objects: absolute(objects)?,
            shallow_file: absolute(shallow_file)?,
        })
    }

    /// An empty bare repository in `temp_dir`, which is removed when this is dropped.
    pub fn scratch(format: ObjectFormat, temp_dir: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("leaflog-git-").tempdir_in(temp_dir);
        let dir = dir.at("create a directory in", temp_dir)?;
        let objects = dir.path().join("objects");
        let shallow_file = dir.path().join("shallow");
        let git = Self { dir: dir.path().into(), scratch: Some(dir), format, objects, shallow_file };
        git.run(&["init", "--quiet", "--bare", "--template=", &format!("--object-format={format}")], "")?;
        Ok(git)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        // History is stored as it is, not as replacements and grafts make it look here.
        command.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_GRAFT_FILE", "");
        command.env("GIT_DIR", &self.dir);
        if self.scratch.is_some() {
            for variable in LOCATION_VARIABLES {
                command.env_remove(variable);
            }
            command.args(["-c", "core.fsync=none"]);
        }
        command.args(arguments);
        command
    }

    /// What git prints, given `input`.
    pub fn run(&self, arguments: &[&str], input: &str) -> Result<String> {
        text(&mut self.command(arguments), input)
    }

    /// Whether git, given `input`, ends with success.
    pub fn succeeds(&self, arguments: &[&str], input: &str) -> Result<bool> {
        Ok(output(&mut self.command(arguments), input.as_bytes())?.status.success())
    }

    pub fn is_ancestor(&self, old: ObjectId, new: ObjectId) -> Result<bool> {
        self.succeeds(&["merge-base", "--is-ancestor", &old.to_string(), &new.to_string()], "")
    }

    /// The commits whose parents were left out of this repository.
    pub fn shallow_commits(&self) -> Result<HashSet<ObjectId>> {
        let listed = if_present(std::fs::read_to_string(&self.shallow_file));
        listed.at("read", &self.shallow_file)?.unwrap_or_default().lines().map(parse_id).collect()
    }

    pub fn lookups(&self) -> Result<Lookups> {
        let mut command = self.command(&["cat-file", "--batch-check=%(objectname) %(objecttype)"]);
        // A partial clone would otherwise go and fetch what it is asked about, perhaps through this very helper.
        let (child, input, output) = spawn_piped(command.env("GIT_NO_LAZY_FETCH", "1"))?;
        Ok(Lookups { child, input: Some(input), output: BufReader::new(output) })
    }
}

/// A running `git cat-file`, which says what a repository has.
pub(super) struct Lookups {
    child: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Lookups {
    /// The object that `revision` names, if the repository has it.
    pub fn find(&mut self, revision: impl Display) -> Result<Option<Object>> {
        let input = self.input.as_mut().expect("it is open until this is dropped");
        input.write_all(format!("{revision}\n").as_bytes()).map_err(pipe_failed)?;
        let mut line = String::new();
        self.output.read_line(&mut line).map_err(pipe_failed)?;
        match line.trim_end().rsplit_once(' ').ok_or_else(|| unexpected(&line))? {
            (_, "missing" | "ambiguous") => Ok(None),
            (id, kind) => Ok(Some(Object { id: parse_id(id)?, is_commit: kind == "commit" })),
        }
    }
}

impl Drop for Lookups {
    fn drop(&mut self) {
        self.input = None;
        // It ends at the end of its input, and has nothing more to say.
        let _ = self.child.wait();
    }
}

/// Starts git with pipes for its input and output. Its errors and progress go where ours do.
pub(super) fn spawn_piped(command: &mut Command) -> Result<(Child, ChildStdin, ChildStdout)> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(cannot_start)?;
    let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both were asked for");
    Ok((child, input, output))
}

/// Waits for a git that was started with [`spawn_piped`].
pub(super) fn finish(mut child: Child, name: &str) -> Result<()> {
    if child.wait().map_err(pipe_failed)?.success() { Ok(()) } else { Err(failed(name)) }
}

pub(super) fn failed(name: &str) -> Error {
    Error::refused(format_args!("`git {name}` failed, for the reason that it gave above"))
}

fn output(command: &mut Command, input: &[u8]) -> Result<Output> {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(cannot_start)?;
    let mut to_git = child.stdin.take().expect("it was asked for");
    std::thread::scope(|scope| {
        // If git stops reading, its exit status says why.
        scope.spawn(move || to_git.write_all(input));
        child.wait_with_output().map_err(pipe_failed)
    })
}

/// What `command` prints, given `input`. If it fails, the error has git's own words.
pub(super) fn text(command: &mut Command, input: impl AsRef<[u8]>) -> Result<String> {
    let ended = output(command, input.as_ref())?;
    if !ended.status.success() {
        let said = [ended.stderr, ended.stdout].concat();
        let said = String::from_utf8_lossy(&said);
        return Err(Error::refused(format_args!("git failed: {}", said.trim_end())));
    }
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}

/// One line for each item, after `prefix`.
pub(super) fn lines(prefix: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| format!("{prefix}{item}\n")).collect()
}

pub(super) fn parse_id(text: &str) -> Result<ObjectId> {
    text.parse().map_err(|_| unexpected(text))
}

pub(super) fn unexpected(said: &str) -> Error {
    Error::refused(format_args!(
        "git said {said:?}, which Leaflog does not understand; it needs git 2.31 or later"
    ))
}

fn cannot_start(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, format_args!("cannot run git: {error}; install it and put it on the PATH"))
}
