//! Notices that storing a file probably loses something: it is empty where the old one was not, it replaces a JSON
//! value, or it replaces another machine's version which its user has never seen.
//!
//! The last is no conflict, since this machine had the record that it replaces. But a file on a disk does not say
//! which version it came from, so two signs stand in: its bytes are those of an earlier version, or it was last
//! changed before the other version was stored. A file that was fetched and then edited shows neither.

use std::cell::OnceCell;
use std::sync::Arc;

use leaflog_format::{BlobRef, Kind, MachineId, NodePath, PathRef, Time, Version};

use crate::error::Result;
use crate::store::{Published, Store};
use crate::tree::{Cell, KeyRange, Shown};
use crate::uncached::Archive;

/// A file or a directory that is about to be stored.
pub(super) struct Incoming {
    pub path: NodePath,
    /// The file's bytes, or `None` for a directory.
    pub content: Option<BlobRef>,
    /// When the file was last changed, if that is known.
    pub modified: Option<Time>,
}

/// The warnings to give once `incoming` is stored. Ask just before the commit, since storing bytes takes long.
/// `forced` says that the user means a file to replace an object.
pub(super) fn warnings(store: &Store, incoming: &[Incoming], forced: bool) -> Result<Vec<String>> {
    store.with_published(|now| {
        let check = StaleCheck { now, archive: OnceCell::new(), forced };
        incoming.iter().filter_map(|incoming| check.warning(incoming).transpose()).collect()
    })
}

struct StaleCheck<'a> {
    now: &'a Published,
    /// The history, which is opened only once another machine's file is replaced.
    archive: OnceCell<Result<Arc<Archive>>>,
    forced: bool,
}

impl StaleCheck<'_> {
    fn warning(&self, incoming: &Incoming) -> Result<Option<String>> {
        let path = incoming.path.as_ref();
        let view = self.now.view();
        match view.read(path)? {
            // That is what a program which has failed leaves in a pipe.
            (_, Shown::Leaf(old)) if is_emptied(&old, incoming) => {
                Ok(Some(self.describe(path, &old, "an empty file")))
            }
            (_, Shown::Leaf(old))
                if old.origin.machine != self.now.shared.folder.me()
                    || !old.kind.is_file() && !self.forced =>
            {
                Ok(self.doubtful_replacement(incoming, &old).map(|what| self.describe(path, &old, &what)))
            }
            (spot, Shown::Object) if incoming.content.is_some() && !self.forced => {
                let first_child = view.children(path, &spot, KeyRange::ALL)?.next().transpose()?;
                Ok(first_child.map(|_| {
                    format!(
                        "{path} was a directory, and is now a file; `agent history {}` lists what was in it, \
                         and `agent file get -r --at VERSION` gets that back",
                        shell_word(path)
                    )
                }))
            }
            _ => Ok(None),
        }
    }

    /// What a warning calls `incoming`, if there is a sign that it was not made from `old`.
    fn doubtful_replacement(&self, incoming: &Incoming, old: &Cell) -> Option<String> {
        let Some(content) = incoming.content else { return Some("a directory".into()) };
        if !old.kind.is_file() {
            return Some("a file".into());
        }
        let old_content = old.kind.blob(&old.value)?.sha256;
        if old_content == content.sha256 {
            return None;
        }
        let archive = self.archive.get_or_init(|| Archive::open(self.now)).clone();
        let writes = match archive.and_then(|archive| archive.register(incoming.path.as_ref(), Kind::File)) {
            Ok(writes) => writes,
            Err(error) => {
                return Some(format!("a copy that could not be compared with its history ({error})"));
            }
        };
        let has_content =
            |cell: &Cell, sha256| cell.kind.blob(&cell.value).is_some_and(|blob| blob.sha256 == sha256);
        if writes.iter().any(|write| has_content(&write.cell, content.sha256)) {
            return Some("an earlier version of it".into());
        }
        // Storing the same bytes again does not make them newer.
        let repeats = writes.iter().rev().take_while(|write| has_content(&write.cell, old_content));
        let first_stored = repeats.map(|write| write.cell.wall).fold(old.wall, Time::min);
        let is_older = incoming.modified.is_some_and(|modified| modified < first_stored);
        is_older.then(|| "a copy that was last changed before then".into())
    }

    fn describe(&self, path: PathRef, old: &Cell, replacement: &str) -> String {
        let machine = name_of(self.now, old.origin.machine);
        let command = if old.kind.is_file() {
            format!("agent file get {} FILE", shell_word(path))
        } else {
            format!("agent get {}", shell_word(path))
        };
        format!(
            "{path}, which {machine} stored at {}, is now replaced by {replacement}; \
             `{command} --at {}` gets the other version back",
            old.wall, old.version
        )
    }
}

fn is_emptied(old: &Cell, incoming: &Incoming) -> bool {
    incoming.content.is_some_and(|content| content.size == 0)
        && old.kind.blob(&old.value).is_some_and(|content| content.size > 0)
}

/// The warning that `file`, which another `machine` stored, has been removed, alone or with the directory `removed`.
/// All that was removed was there at `version`.
pub(super) fn removal(
    now: &Published,
    removed: PathRef,
    file: PathRef,
    machine: MachineId,
    version: Version,
) -> String {
    let word = shell_word(removed);
    let (how, arguments) = if removed == file {
        (String::new(), format!("{word} FILE"))
    } else {
        (format!(" with all of {removed}"), format!("-r {word} DIR"))
    };
    format!(
        "{file}, which {} stored, is now removed{how}; `agent file get {arguments} --at {version}` gets it back",
        name_of(now, machine)
    )
}

fn name_of(now: &Published, machine: MachineId) -> String {
    if machine == now.shared.folder.me() {
        return "this machine".into();
    }
    now.name_of(machine)
}

/// A path as it can be pasted into a shell.
fn shell_word(path: PathRef) -> String {
    let text = path.to_string();
    if text.chars().all(|letter| letter.is_alphanumeric() || "/._-@".contains(letter)) {
        return text;
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}
