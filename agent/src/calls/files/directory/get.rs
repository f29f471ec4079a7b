//! Reading out every file beneath a path, for `file get -r`.

use std::io::Write;

use leaflog_format::NodePath;
use serde::{Deserialize, Serialize};

use super::{Exclusions, Tally};
use crate::batch::parse_read_path;
use crate::calls::files::stream::{FileItem, Item, ItemSender};
use crate::calls::read::{Source, Subject};
use crate::calls::{Call, Caller, Io};
use crate::error::{Error, Result};
use crate::files::{FileInfo, FileReader};
use crate::store::{Snapshot, Store};
use crate::tree::{KeyRange, Shown, Spot, View};

/// Writes out every file beneath a path, going on past those that cannot be read. Its tally has only what it left out.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetDirectory {
    pub subject: Subject,
    pub source: Source,
    pub exclusions: Exclusions,
}

impl Call for GetDirectory {
    const NAME: &str = "file-get-directory";
    type Reply = Tally;

    fn run(self, store: &Store, io: &mut Io) -> Result<Tally> {
        let path = parse_read_path(&self.subject.path)?;
        let begin = |arrived| self.subject.check_complete(arrived, io.caller);
        self.source.stream(store, io.output, begin, |snapshot, to| {
            let mut walk = TreeWalk {
                snapshot,
                top: &path,
                exclusions: &self.exclusions,
                to: ItemSender(to),
                caller: io.caller,
                tally: Tally::default(),
                files_read: 0,
                last_reader: None,
            };
            snapshot.read_at(&path, |view, spot, shown| match shown {
                Shown::Object => walk.send_directory(view, &path, spot),
                _ => Err(Error::refused(format_args!(
                    "{path} is not an object, so it has no files in it; leave out -r"
                ))),
            })?;
            Ok(walk.tally)
        })
    }

    fn catches_up(&self) -> bool {
        !self.source.no_cache
    }
}

/// Walks the tree, and sends the files in it to the command.
struct TreeWalk<'a, W> {
    snapshot: &'a Snapshot,
    top: &'a NodePath,
    exclusions: &'a Exclusions,
    to: ItemSender<W>,
    caller: &'a dyn Caller,
    tally: Tally,
    files_read: u64,
    /// The reader of the previous file, from which the next one takes over.
    last_reader: Option<FileReader>,
}

impl<W: Write> TreeWalk<'_, W> {
    fn send_directory(&mut self, view: &View, dir: &NodePath, spot: &Spot) -> Result<()> {
        for child in view.children(dir.as_ref(), spot, KeyRange::ALL)? {
            let child = child?;
            let path = dir.child(&child.key);
            let name = child.key.into_owned();
            if self.exclusions.cover(self.top.as_ref(), path.as_ref(), child.shown == Shown::Object) {
                self.tally.excluded += 1;
                continue;
            }
            match child.shown {
                Shown::Leaf(cell) if cell.kind.is_file() => match self.snapshot.open_record(path, &cell) {
                    Ok(reader) => self.send_file(name, reader)?,
                    Err(error) => self.fail(&error),
                },
                Shown::Object => {
                    self.to.send_item(&Item::Enter(name)).map_err(Error::output)?;
                    self.send_directory(view, &path, &child.spot)?;
                }
                _ => {
                    self.tally.skipped += 1;
                    self.caller.warn(&format!("skipped {path}: it is not a file"));
                }
            }
        }
        self.to.send_item(&Item::Leave).map_err(Error::output)
    }

    fn send_file(&mut self, name: String, reader: FileReader) -> Result<()> {
        let reader = reader.after(self.last_reader.take());
        let reader = self.last_reader.insert(reader);
        let FileInfo { size, sha256, executable, private } = reader.info();
        let item =
            Item::File(FileItem { name, size, executable, private, modified: None, sha256: Some(sha256) });
        self.to.send_item(&item).map_err(Error::output)?;
        if let Err(error) = self.to.send_bytes(reader).map_err(Error::output)? {
            self.fail(&error.downcast().unwrap_or_else(Error::output));
        }
        self.files_read += 1;
        self.caller.progress("Files read", self.files_read, None);
        self.caller.check()
    }

    fn fail(&mut self, error: &Error) {
        self.caller.warn(&error.to_string());
        self.tally.add_failure(error.kind());
    }
}
