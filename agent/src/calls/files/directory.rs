//! Storing a whole directory, and reading one out, in bounded memory.

use std::io::{self, BufReader, Write};

use leaflog_format::{FileRef, Kind, NodePath};
use serde::{Deserialize, Serialize};

use super::stale::{self, Incoming};
use super::stream::{Item, Receiver, Sender};
use crate::batch::Batch;
use crate::batch::{Op, parse_path, parse_read_path};
use crate::calls::read::{Source, Subject};
use crate::calls::{Call, Caller, Io, output_failed, warn_if_queued};
use crate::error::{Error, ErrorKind, Result};
use crate::files::FileReader;
use crate::json::Doc;
use crate::objects::Writer;
use crate::store::Snapshot;
use crate::store::Store;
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
    /// Files and directories that could not be, each of which has had its warning.
    pub failed: u64,
    /// The worst cause of that.
    pub cause: Option<ErrorKind>,
}

impl Tally {
    fn fail(&mut self, error: &Error, caller: &dyn Caller) {
        caller.warn(&error.to_string());
        self.failed += 1;
        self.cause = self.cause.filter(|kind| *kind == ErrorKind::Damaged).or(Some(error.kind()));
    }
}

/// Stores the directory that the input describes. What else is beneath the path stays.
#[derive(Serialize, Deserialize)]
pub(crate) struct PutDirectory {
    pub path: String,
}

/// Files whose bytes go into the same packs, and whose records into the same batch.
struct Lot {
    writer: Writer,
    batch: Batch,
    /// Files of the present directory, which become one operation.
    fields: Vec<(String, Doc)>,
    /// All its files and directories.
    incoming: Vec<Incoming>,
    memory: usize,
    bytes: u64,
}

impl Lot {
    fn new(store: &Store) -> Result<Self> {
        let writer = Writer::new(&store.shared().objects)?;
        Ok(Self {
            writer,
            batch: Batch::new(),
            fields: Vec::new(),
            incoming: Vec::new(),
            memory: 0,
            bytes: 0,
        })
    }

    fn close_directory(&mut self, dir: &NodePath) {
        let mut fields = std::mem::take(&mut self.fields);
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        fields.dedup_by(|a, b| a.0 == b.0);
        self.memory += RECORD_MEMORY + dir.as_ref().bytes().len();
        self.batch.push(Op::Merge(dir.clone().into(), Doc::Object(fields)));
    }

    fn commit(self, store: &Store, caller: &dyn Caller) -> Result<()> {
        let _staged = self.writer.finish()?;
        let warnings = stale::warnings(store, &self.incoming, false)?;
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
        let mut from = Receiver::new(BufReader::with_capacity(BUFFER_BYTES, &mut *io.input));
        let (mut lot, mut tally, mut dir) = (Lot::new(store)?, Tally::default(), top.clone());
        lot.incoming.push(Incoming { path: top.clone(), content: None, modified: None });
        let too_deep = |path: &NodePath| {
            Error::new(ErrorKind::TooLarge, format_args!("skipped {path}: its path is too deep or too long"))
        };
        loop {
            let fits = dir.as_ref().is_within_limits();
            match from.item().map_err(|error| Error::refused(format_args!("the files broke off: {error}")))? {
                Item::Enter(name) => {
                    if fits {
                        lot.close_directory(&dir);
                    }
                    dir.push(&name);
                    if dir.as_ref().is_within_limits() {
                        lot.incoming.push(Incoming { path: dir.clone(), content: None, modified: None });
                    } else if fits {
                        tally.fail(&too_deep(&dir), io.caller);
                    }
                }
                Item::Leave => {
                    if fits {
                        lot.close_directory(&dir);
                    }
                    if dir == top {
                        return lot
                            .commit(store, io.caller)
                            .map(|()| tally)
                            .inspect(|_| warn_if_queued(store, io));
                    }
                    dir.pop();
                }
                Item::File { .. } if !fits => {}
                Item::File { name, .. } if !dir.child(&name).as_ref().is_within_limits() => {
                    tally.fail(&too_deep(&dir.child(&name)), io.caller);
                }
                Item::File { name, executable, modified } => {
                    lot.writer.read_from(&mut from)?;
                    let blob = lot.writer.end_blob()?;
                    if from.was_whole() {
                        lot.memory += RECORD_MEMORY + dir.as_ref().bytes().len() + name.len();
                        lot.bytes += blob.size;
                        lot.incoming.push(Incoming { path: dir.child(&name), content: Some(blob), modified });
                        lot.fields.push((name, Doc::File(FileRef { blob, executable })));
                        (tally.files, tally.bytes) = (tally.files + 1, tally.bytes + blob.size);
                        io.caller.progress("Files stored", tally.files, None);
                    }
                }
            }
            if (lot.memory >= BATCH_MEMORY || lot.bytes >= BATCH_FILE_BYTES)
                && dir.as_ref().is_within_limits()
            {
                lot.close_directory(&dir);
                lot.commit(store, io.caller)?;
                lot = Lot::new(store)?;
            }
        }
    }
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
        let begin = |complete| self.subject.check(complete, io.caller);
        self.source.stream(store, io.output, begin, |snapshot, to| {
            let mut walk =
                Walk { snapshot, to: Sender(to), caller: io.caller, tally: Tally::default(), last: None };
            snapshot.read_at(&path, |view, spot, shown| match shown {
                Shown::Object => walk.directory(view, &path, spot),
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

struct Walk<'a, W> {
    snapshot: &'a Snapshot,
    to: Sender<W>,
    caller: &'a dyn Caller,
    tally: Tally,
    last: Option<FileReader>,
}

impl<W: Write> Walk<'_, W> {
    fn directory(&mut self, view: &View, dir: &NodePath, spot: &Spot) -> Result<()> {
        for child in view.children(dir.as_ref(), spot, KeyRange::ALL)? {
            let child = child?;
            let (path, name) = (dir.child(&child.key), child.key.into_owned());
            match child.shown {
                Shown::Leaf(cell) if cell.kind == Kind::File => {
                    let reader = self.snapshot.open_record(path, &cell)?.after(self.last.take());
                    let reader = self.last.insert(reader);
                    let info = reader.info();
                    let item = Item::File { name, executable: info.executable, modified: None };
                    self.to.item(&item).map_err(output_failed)?;
                    match self.to.bytes(reader).map_err(output_failed)?.map_err(io::Error::downcast::<Error>)
                    {
                        Ok(()) => {
                            (self.tally.files, self.tally.bytes) =
                                (self.tally.files + 1, self.tally.bytes + info.size)
                        }
                        Err(error) => self.tally.fail(&error.unwrap_or_else(output_failed), self.caller),
                    }
                    self.caller.progress("Files read", self.tally.files, None);
                    self.caller.check()?;
                }
                Shown::Object => {
                    self.to.item(&Item::Enter(name)).map_err(output_failed)?;
                    self.directory(view, &path, &child.spot)?;
                }
                _ => self.caller.warn(&format!("skipped {path}: it is not a file")),
            }
        }
        self.to.item(&Item::Leave).map_err(output_failed)
    }
}
