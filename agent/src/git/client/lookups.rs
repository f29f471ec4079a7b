//! Asking a local repository which objects it has.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout};

use leaflog_format::packlog::ObjectId;

use super::config::Config;
use super::program::{Git, lines, parse_id, spawn_piped, text, unexpected};
use crate::error::{Error, Result};
use crate::git::pipe_failed;

/// An object that a repository has.
#[derive(Clone, Copy)]
pub(super) struct Object {
    pub id: ObjectId,
    pub is_commit: bool,
}

/// A running `git cat-file`, which says what a repository has, and never fetches what it lacks.
pub(super) struct Lookups {
    child: Child,
    input: Option<ChildStdin>,
    output: BufReader<ChildStdout>,
    /// For a partial clone, the repository through which its objects are seen.
    _view: Option<Git>,
}

impl Lookups {
    pub fn start(git: &Git, config: &Config) -> Result<Self> {
        // Asked for an object that a partial clone lacks, git goes to fetch it, and older versions fail if they may not.
        // An empty repository that borrows the clone's objects has no remote to fetch from.
        let view =
            config.is_partial_clone().then(|| Git::scratch(git.format, &std::env::temp_dir())).transpose()?;
        let arguments = ["cat-file", "--batch-check=%(objectname) %(objecttype)"];
        let mut command = match &view {
            Some(view) => view.command_with_objects_of(git, &arguments),
            None => git.command(&arguments),
        };
        let (child, input, output) = spawn_piped(&mut command)?;
        Ok(Self { child, input: Some(input), output: BufReader::new(output), _view: view })
    }

    /// The object with this id, if the repository has it.
    pub fn find(&mut self, id: ObjectId) -> Result<Option<Object>> {
        self.ask(id)
    }

    /// What the annotated tag with this id leads to in the end. For any other object, it is that object.
    pub fn peel(&mut self, id: ObjectId) -> Result<Option<Object>> {
        self.ask(format_args!("{id}^{{}}"))
    }

    fn ask(&mut self, revision: impl Display) -> Result<Option<Object>> {
        let input = self.input.as_mut().expect("it is open until this is dropped");
        input.write_all(format!("{revision}\n").as_bytes()).map_err(pipe_failed)?;
        let mut line = String::new();
        self.output.read_line(&mut line).map_err(pipe_failed)?;
        match line.trim_end().rsplit_once(' ').ok_or_else(|| unexpected(&line))? {
            (_, "missing") => Ok(None),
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

/// The id of each revision, as the user's own git reads it. With a replace ref or a graft, `HEAD~1` need not be the parent
/// that the commit names.
pub(super) fn resolve(git: &Git, revisions: &[&str]) -> Result<Vec<ObjectId>> {
    if revisions.is_empty() {
        return Ok(Vec::new());
    }
    let mut command = git.command_as_user(&["cat-file", "--batch-check=%(objectname)"]);
    let answers = text(&mut command, lines("", revisions))?;
    let mut answers = answers.lines();
    let id_of = |revision| answers.next().and_then(|id| id.parse().ok()).ok_or_else(|| no_object(revision));
    revisions.iter().map(id_of).collect()
}

pub(super) fn no_object(revision: impl Display) -> Error {
    Error::refused(format_args!("{revision} names no object in this repository"))
}
