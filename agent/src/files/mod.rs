//! Files in the tree: storing and reading them, and what ties the object store to the engine.

mod adopt;
mod feature;
mod misplaced;
mod packing;
#[cfg(any(feature = "service", feature = "internals"))]
pub(crate) mod range;
mod reader;
mod sparse;
mod writer;

use std::io::Read;

use leaflog_format::objects::names;
use leaflog_format::{FileRef, MachineId, NodePath};
use serde::{Deserialize, Serialize};

pub(crate) use self::feature::Files;
pub(crate) use self::packing::Packing;
pub use self::reader::FileReader;
pub(crate) use self::sparse::SparseWriter;
pub use self::writer::{FileWriter, StagedFile};
use crate::batch::{Batch, parse_read_path};
use crate::error::{Error, ErrorKind, Result};
use crate::objects::BlobReader;
use crate::problem::Problem;
use crate::replica::Known;
use crate::store::{Published, Snapshot, Store};
use crate::tree::{Cell, Shown};

/// What the tree says of a stored file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its length in bytes.
    pub size: u64,
    /// The SHA-256 of its bytes, in hex.
    pub sha256: String,
    /// Whether it is a program.
    pub executable: bool,
    /// Whether only its owner could read it. Its JSON has this only if it is true.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}

impl From<FileRef> for FileInfo {
    fn from(FileRef { blob, executable, private }: FileRef) -> Self {
        Self { size: blob.size, sha256: blob.sha256.to_string(), executable, private }
    }
}

impl Store {
    /// Stores all that `from` gives as the file at `path`, durably and in bounded memory.
    ///
    /// # Errors
    ///
    /// As [`Store::commit`], and [`Refused`](ErrorKind::Refused) while the folder is missing.
    pub fn put_file(&self, path: &str, mut from: impl Read) -> Result<FileInfo> {
        self.rehearse(Batch::new().put(path, &())?)?;
        let mut writer = self.create_file()?;
        writer.read_from(&mut from)?;
        let file = writer.finish()?;
        self.put(path, &file)?;
        Ok(file.info())
    }

    /// Begins a file whose bytes are written bit by bit, and which can then be put anywhere in a batch.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let dir = tempfile::tempdir()?;
    /// # let store = leaflog::Store::open(dir.path().join("synced"), dir.path().join("private"))?;
    /// use std::io::Write;
    ///
    /// let mut writer = store.create_file()?;
    /// writer.write_all(b"date,amount\n")?;
    /// let report = writer.finish()?;
    /// store.add("/reports", &serde_json::json!({"title": "March", "csv": &report}))?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) while the folder is missing.
    pub fn create_file(&self) -> Result<FileWriter> {
        FileWriter::new(self)
    }

    /// Opens the file at `path`, as [`Snapshot::open_file`] does.
    pub fn open_file(&self, path: &str) -> Result<FileReader> {
        self.with_snapshot(|now| now.open_file(path))
    }
}

impl Snapshot {
    /// Opens the file at `path`, whether or not its bytes have arrived.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) or [`Pending`](ErrorKind::Pending) if nothing is there, and
    /// [`Refused`](ErrorKind::Refused) if something else is.
    pub fn open_file(&self, path: &str) -> Result<FileReader> {
        let path = parse_read_path(path)?;
        self.read_at(&path, |_, _, shown| match shown {
            Shown::Leaf(cell) if cell.kind.is_file() => self.open_record(path.clone(), &cell),
            Shown::Leaf(_) => {
                Err(Error::refused(format_args!("{path} is a value, not a file; `get` prints it")))
            }
            _ => Err(Error::refused(format_args!(
                "{path} is an object, not a file; `file get -r` writes out its files"
            ))),
        })
    }

    /// Opens the file that a record names.
    pub(crate) fn open_record(&self, path: NodePath, cell: &Cell) -> Result<FileReader> {
        let file = cell.kind.file(&cell.value);
        let file = file.ok_or_else(|| {
            Error::new(ErrorKind::Damaged, format_args!("the record of {path} names no file"))
        })?;
        Ok(FileReader::new(&self.shared().objects, path, cell.origin.machine, file))
    }
}

/// Each path whose bytes cannot be read whole, with why. Only machines that have one of these `problems` in their
/// objects, or that have been given up, are looked at.
pub(crate) fn unreadable(now: &Published, problems: &[Problem]) -> Result<Vec<(NodePath, Problem)>> {
    let is_suspect = |(id, known): &(&MachineId, &Known)| {
        let root = names::root(**id);
        known.is_given_up()
            || problems.iter().any(|problem| problem.damaged && problem.file.starts_with(&root))
    };
    let suspects: Vec<_> = now
        .survey
        .machines
        .iter()
        .filter(is_suspect)
        .map(|(id, _)| *id)
        .filter(|&id| !now.shared.objects.is_on_demand(id))
        .collect();
    let mut found = Vec::new();
    let mut last_reader = None;
    if suspects.is_empty() {
        return Ok(found);
    }
    now.view().each_live(&mut |path, cell| {
        if let Some(blob) = cell.kind.blob(&cell.value).filter(|_| suspects.contains(&cell.origin.machine)) {
            let reader =
                BlobReader::new(&now.shared.objects, cell.origin.machine, &blob).after(last_reader.take());
            let reader = last_reader.insert(reader);
            let mut chunks = std::iter::from_fn(|| reader.next_chunk().transpose());
            if let Some(problem) = chunks.find_map(Result::err) {
                found.push((path.to_path(), problem));
            }
        }
        Ok(())
    })?;
    Ok(found)
}
