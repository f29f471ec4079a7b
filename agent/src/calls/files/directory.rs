//! Storing a whole directory, and reading one out, in bounded memory.

use std::io::{BufReader, Write};

use leaflog_format::{FileRef, Kind, NodePath, Time};
use serde::{Deserialize, Serialize};

use super::stale::{self, Incoming};
use super::stream::{Item, ItemReceiver, ItemSender, broke_off};
use crate::batch::{Batch, Op, parse_path, parse_read_path};
use crate::calls::read::{Source, Subject};
use crate::calls::{Call, Caller, Io, warn_if_queued};
use crate::error::{Error, ErrorKind, Result};
use crate::files::FileReader;
use crate::json::Doc;
use crate::objects::BlobWriter;
use crate::store::{Snapshot, Store};
use crate::tree::{KeyRange, Shown, Spot, View};

/// A batch is committed once its records take about this much memory, or its files have this many bytes.
const BATCH_MEMORY: usize = 16 << 20;
const BATCH_FILE_BYTES: u64 = 1 << 30;
/// What a record takes beyond its path.
const RECORD_MEMORY: usize = 512;
const BUFFER_BYTES: usize = 256 << 10;

/// What was stored or read out.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub files: u64,
    pub bytes: u64,
    /// How many files and directories were left out. The command has been warned of each.
    pub failed: u64,
    /// The kind of the last failure, unless an earlier one was damage.
    pub cause: Option<ErrorKind>,
}

impl Tally {
    pub fn add_file(&mut self, bytes: u64) {
        self.files += 1;
        self.bytes += bytes;
    }

    fn fail(&mut self, error: &Error, caller: &dyn Caller) {
        caller.warn(&error.to_string());
        self.failed += 1;
        if self.cause != Some(ErrorKind::Damaged) {
            self.cause = Some(error.kind());
        }
    }
}

/// Stores the directory that the input describes. What else is beneath the path stays.
#[derive(Serialize, Deserialize)]
pub(crate) struct PutDirectory {
    pub path: String,
}

/// Files whose bytes go into the same packs, and whose records into the same batch.
struct FileBatch {
    writer: BlobWriter,
    batch: Batch,
    /// Files of the present directory, which become one operation.
    fields: Vec<(String, Doc)>,
    /// All the files and directories of the batch.
    incoming: Vec<Incoming>,
    /// About how much memory the records take.
    memory: usize,
    file_bytes: u64,
}

impl FileBatch {
    fn new(store: &Store) -> Result<Self> {
        let writer = BlobWriter::new(&store.shared().objects)?;
        Ok(Self {
            writer,
            batch: Batch::new(),
            fields: Vec::new(),
            incoming: Vec::new(),
            memory: 0,
            file_bytes: 0,
        })
    }

    fn is_full(&self) -> bool {
        self.memory >= BATCH_MEMORY || self.file_bytes >= BATCH_FILE_BYTES
    }

    fn add_directory(&mut self, dir: &NodePath) {
        self.incoming.push(Incoming { path: dir.clone(), content: None, modified: None });
    }

    /// Adds a file whose bytes have been written. `dir` is the present directory.
    fn add_file(&mut self, dir: &NodePath, name: String, file: FileRef, modified: Option<Time>) {
        self.memory += RECORD_MEMORY + dir.as_ref().bytes().len() + name.len();
        self.file_bytes += file.blob.size;
        self.incoming.push(Incoming { path: dir.child(&name), content: Some(file.blob), modified });
        self.fields.push((name, Doc::File(file)));
    }

    /// Turns the files that have been added since the last call into one operation on `dir`.
    fn close_directory(&mut self, dir: &NodePath) {
        let mut fields = std::mem::take(&mut self.fields);
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        fields.dedup_by(|a, b| a.0 == b.0);
        self.memory += RECORD_MEMORY + dir.as_ref().bytes().len();
        self.batch.push(Op::Merge(dir.clone().into(), Doc::Object(fields)));
    }

    fn commit(self, store: &Store, caller: &dyn Caller) -> Result<()> {
        let _staged = self.writer.finish()?;
        let forced = false;
        let warnings = stale::warnings(store, &self.incoming, forced)?;
        store.commit(self.batch)?;
        warnings.iter().for_each(|warning| caller.warn(warning));
        Ok(())
    }
}

impl Call for PutDirectory {
    const NAME: &str = "file-put-directory";
    type Reply = Tally;

    fn run(self, store: &Store, io: &mut Io) -> Result<Tally> {
        let top = parse_path(&self.path)?;
        store.rehearse(Batch::new().push(Op::Merge(top.clone().into(), Doc::Object(Vec::new()))))?;
        let mut from = ItemReceiver::new(BufReader::with_capacity(BUFFER_BYTES, &mut *io.input));
        let mut batch = FileBatch::new(store)?;
        let mut tally = Tally::default();
        let mut dir = top.clone();
        batch.add_directory(&top);
        loop {
            let dir_fits = dir.as_ref().is_within_limits();
            let item = from.next_item().map_err(broke_off)?;
            if dir_fits && matches!(item, Item::Enter(_) | Item::Leave) {
                batch.close_directory(&dir);
            }
            match item {
                Item::Enter(name) => {
                    dir.push(&name);
                    if dir.as_ref().is_within_limits() {
                        batch.add_directory(&dir);
                    } else if dir_fits {
                        tally.fail(&too_deep(&dir), io.caller);
                    }
                }
                Item::Leave if dir == top => break,
                Item::Leave => {
                    dir.pop();
                }
                // The warning about a directory that does not fit stands for all that is in it.
                Item::File { .. } if !dir_fits => {}
                Item::File { name, .. } if !dir.child(&name).as_ref().is_within_limits() => {
                    tally.fail(&too_deep(&dir.child(&name)), io.caller);
                }
                Item::File { name, executable, modified } => {
                    batch.writer.read_from(&mut from)?;
                    let blob = batch.writer.end_blob()?;
                    if from.was_whole() {
                        batch.add_file(&dir, name, FileRef { blob, executable }, modified);
                        tally.add_file(blob.size);
                        io.caller.progress("Files stored", tally.files, None);
                    }
                }
            }
            if batch.is_full() && dir.as_ref().is_within_limits() {
                batch.close_directory(&dir);
                batch.commit(store, io.caller)?;
                batch = FileBatch::new(store)?;
            }
        }
        batch.commit(store, io.caller)?;
        warn_if_queued(store, io);
        Ok(tally)
    }
}

fn too_deep(path: &NodePath) -> Error {
    Error::new(ErrorKind::TooLarge, format_args!("skipped {path}: its path is too deep or too long"))
}

/// Writes out every file beneath a path, going on past those that cannot be read.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetDirectory {
    pub subject: Subject,
    pub source: Source,
}

impl Call for GetDirectory {
    const NAME: &str = "file-get-directory";
    type Reply = Tally;

    fn run(self, store: &Store, io: &mut Io) -> Result<Tally> {
        let path = parse_read_path(&self.subject.path)?;
        let begin = |complete| self.subject.check_complete(complete, io.caller);
        self.source.stream(store, io.output, begin, |snapshot, to| {
            let mut walk = TreeWalk {
                snapshot,
                to: ItemSender(to),
                caller: io.caller,
                tally: Tally::default(),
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
    to: ItemSender<W>,
    caller: &'a dyn Caller,
    tally: Tally,
    /// The reader of the previous file, from which the next one takes over.
    last_reader: Option<FileReader>,
}

impl<W: Write> TreeWalk<'_, W> {
    fn send_directory(&mut self, view: &View, dir: &NodePath, spot: &Spot) -> Result<()> {
        for child in view.children(dir.as_ref(), spot, KeyRange::ALL)? {
            let child = child?;
            let path = dir.child(&child.key);
            let name = child.key.into_owned();
            match child.shown {
                Shown::Leaf(cell) if cell.kind == Kind::File => {
                    self.send_file(name, self.snapshot.open_record(path, &cell)?)?;
                }
                Shown::Object => {
                    self.to.send_item(&Item::Enter(name)).map_err(Error::output)?;
                    self.send_directory(view, &path, &child.spot)?;
                }
                _ => self.caller.warn(&format!("skipped {path}: it is not a file")),
            }
        }
        self.to.send_item(&Item::Leave).map_err(Error::output)
    }

    fn send_file(&mut self, name: String, reader: FileReader) -> Result<()> {
        let reader = reader.after(self.last_reader.take());
        let reader = self.last_reader.insert(reader);
        let info = reader.info();
        let item = Item::File { name, executable: info.executable, modified: None };
        self.to.send_item(&item).map_err(Error::output)?;
        match self.to.send_bytes(reader).map_err(Error::output)? {
            Ok(()) => self.tally.add_file(info.size),
            Err(error) => self.tally.fail(&error.downcast().unwrap_or_else(Error::output), self.caller),
        }
        self.caller.progress("Files read", self.tally.files, None);
        self.caller.check()
    }
}
