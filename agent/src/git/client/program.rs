//! Running `git` on one repository. Names and ids travel on its standard input, never as arguments.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Output, Stdio};

use leaflog_format::packlog::{ObjectFormat, ObjectId};

use super::temporary::TemporaryDir;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::git::pipe_failed;
use crate::host::if_present;

/// What would make git look at some other repository than the one that `GIT_DIR` names.
const LOCATION_VARIABLES: [&str; 9] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_REFERENCE_BACKEND",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// A local git repository.
pub(super) struct Git {
    dir: PathBuf,
    /// The directory that holds the repository, if Leaflog made it with [`Git::scratch`].
    scratch: Option<TemporaryDir>,
    pub format: ObjectFormat,
    pub objects: PathBuf,
    is_shallow: bool,
}

impl Git {
    /// The repository whose `GIT_DIR` this is.
    pub fn at(dir: &Path) -> Result<Self> {
        let arguments =
            ["rev-parse", "--show-object-format", "--is-shallow-repository", "--git-path", "objects"];
        let answer = bytes(git_command().env("GIT_DIR", dir).args(arguments), b"")?;
        // The path comes last, since it may have a line end in it.
        let [format, is_shallow, objects] = answer.splitn(3, |&byte| byte == b'\n').collect::<Vec<_>>()[..]
        else {
            return Err(unexpected(&String::from_utf8_lossy(&answer)));
        };
        let format = String::from_utf8_lossy(format);
        let format = format.parse().map_err(|broken| Error::refused(format_args!("{format} is {broken}")))?;
        let is_shallow = is_shallow == b"true";
        Ok(Self { dir: dir.into(), scratch: None, format, objects: parse_path(objects)?, is_shallow })
    }

    /// An empty bare repository in `temp_dir`, which is removed when this is dropped.
    pub fn scratch(format: ObjectFormat, temp_dir: &Path) -> Result<Self> {
        let dir = TemporaryDir::create_in(temp_dir).at("create a directory in", temp_dir)?;
        let objects = dir.path().join("objects");
        let git = Self { dir: dir.path().into(), scratch: Some(dir), format, objects, is_shallow: false };
        git.run(&["init", "--quiet", "--bare", "--template=", &format!("--object-format={format}")], "")?;
        Ok(git)
    }

    pub fn is_scratch(&self) -> bool {
        self.scratch.is_some()
    }

    /// Git as the user runs it: with replace refs and grafts, and free to fetch what a partial clone lacks.
    pub fn command_as_user(&self, arguments: &[&str]) -> Command {
        let mut command = git_command();
        // `git config` would read only the file that `GIT_CONFIG` names, which no other command heeds.
        command.env("GIT_DIR", &self.dir).env_remove("GIT_CONFIG");
        if self.is_scratch() {
            for variable in LOCATION_VARIABLES {
                command.env_remove(variable);
            }
            // The user's hooks are for the user's repositories. This directory does not exist.
            let mut no_hooks = OsString::from("core.hooksPath=");
            no_hooks.push(self.dir.join("hooks"));
            command.args(["-c", "core.fsync=none", "-c"]).arg(no_hooks);
        }
        command.args(arguments);
        command
    }

    /// Git that sees history as it is, not as replacements and grafts make it look here. It may fetch what a partial clone
    /// lacks, perhaps through this very helper, so the store must be released while it runs.
    pub fn command_that_may_fetch(&self, arguments: &[&str]) -> Command {
        // In older versions the setting overrules the variable.
        let mut command = self.command_as_user(&["-c", "core.useReplaceRefs=false"]);
        command.env("GIT_NO_REPLACE_OBJECTS", "1").env("GIT_GRAFT_FILE", "").args(arguments);
        command
    }

    /// Git that sees history as it is, and fetches nothing. So a fetch never starts another.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.command_that_may_fetch(arguments);
        // Versions before 2.45 do not know the first variable.
        command.env("GIT_NO_LAZY_FETCH", "1").env("GIT_ALLOW_PROTOCOL", "none");
        command
    }

    /// As [`command`](Self::command), but with the objects of `other` in place of this repository's own.
    pub fn command_with_objects_of(&self, other: &Git, arguments: &[&str]) -> Command {
        const ALTERNATES: &str = "GIT_ALTERNATE_OBJECT_DIRECTORIES";
        let mut command = self.command(arguments);
        command.env("GIT_OBJECT_DIRECTORY", &other.objects);
        command.envs(std::env::var_os(ALTERNATES).map(|dirs| (ALTERNATES, dirs)));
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
        if !self.is_shallow {
            return Ok(HashSet::new());
        }
        let file = parse_path(&bytes(&mut self.command(&["rev-parse", "--git-path", "shallow"]), b"")?)?;
        let listed = if_present(std::fs::read_to_string(&file));
        listed.at("read", &file)?.unwrap_or_default().lines().map(parse_id).collect()
    }
}

#[cfg(not(windows))]
fn git_command() -> Command {
    Command::new("git")
}

/// Windows opens a window for git if this process has no console to share, as the service has not.
#[cfg(windows)]
fn git_command() -> Command {
    use std::os::windows::process::CommandExt;
    const CREATE_NO_WINDOW: u32 = 0x0800_0000;
    let mut command = Command::new("git");
    // SAFETY: it takes no argument. It gives 0 if the process has no console.
    if unsafe { windows_sys::Win32::System::Console::GetConsoleCP() } == 0 {
        command.creation_flags(CREATE_NO_WINDOW);
    }
    command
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
    Ok(String::from_utf8_lossy(&bytes(command, input.as_ref())?).into_owned())
}

/// As [`text`], for output that need not be UTF-8.
fn bytes(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let ended = output(command, input)?;
    if !ended.status.success() {
        let said = [ended.stderr, ended.stdout].concat();
        let said = String::from_utf8_lossy(&said);
        return Err(Error::refused(format_args!("git failed: {}", said.trim_end())));
    }
    Ok(ended.stdout)
}

/// The absolute form of a path that git has printed as its last line.
fn parse_path(line: &[u8]) -> Result<PathBuf> {
    let path = line.strip_suffix(b"\n").unwrap_or(line);
    #[cfg(unix)]
    let path = PathBuf::from(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(path));
    #[cfg(windows)]
    let path = PathBuf::from(&*String::from_utf8_lossy(path));
    std::path::absolute(&path).at("find", &path)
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
