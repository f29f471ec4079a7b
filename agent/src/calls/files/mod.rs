//! Calls that store files and read them out.

pub(crate) mod directory;
mod stale;
pub(crate) mod stream;

use std::io::{self, Read};

use leaflog_format::{Kind, Time};
use serde::{Deserialize, Serialize};

use self::stale::Incoming;
use super::read::{Source, Subject};
use super::write::Guards;
use super::{Call, Caller, Io, warn_if_queued};
use crate::batch::{Batch, Committed, parse_path};
use crate::error::{Error, ErrorKind, Result};
use crate::files::FileInfo;
use crate::files::range::ByteRange;
use crate::store::Store;
use crate::tree::{KeyRange, Shown};

/// How much is read out between two reports of progress.
const STEP_BYTES: u64 = 4 << 20;

/// Stores the input as a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct PutFile {
    pub path: String,
    pub executable: bool,
    pub private: bool,
    /// Whether the input, such as a pipe, has no mode. The file is then as private as the one that it replaces.
    pub lacks_mode: bool,
    /// The input's length, if that is known.
    pub size: Option<u64>,
    /// When the input was last changed, if that is known.
    pub modified: Option<Time>,
    /// With `force`, the file may replace an object that has children.
    pub guards: Guards,
}

/// What storing a file did.
#[derive(Serialize, Deserialize)]
pub(crate) struct Stored {
    #[serde(flatten)]
    pub file: FileInfo,
    #[serde(flatten)]
    pub committed: Committed,
    /// Says that it is empty where the old file was not, or replaced another machine's version which may be newer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl PutFile {
    fn batch(&self, value: &impl Serialize) -> Result<Batch> {
        let mut batch = self.guards.batch_with_conditions(&self.path)?;
        batch.put(&self.path, value)?;
        // With `force`, the file may replace entries that own others.
        batch.confined_to = self.guards.token.as_ref().map(|token| token.part().clone());
        if let Some(key) = &self.guards.idempotency_key {
            batch.idempotency_key(key);
        }
        Ok(batch)
    }

    /// Refuses whatever can be refused before the first byte of the input is read.
    pub fn check(&self, store: &Store) -> Result<()> {
        let path = parse_path(&self.path)?;
        if path.as_ref().is_root() {
            return Err(Error::refused("the root cannot be a file; give the file a name, as in /photo.jpg"));
        }
        // A retry gets the first answer, whatever has become of its conditions.
        if let Some(key) = &self.guards.idempotency_key
            && store.has_answered(key)?
        {
            return Ok(());
        }
        if self.private && !can_hold_private_files(store) {
            return Err(Error::needs_upgrade("a private file"));
        }
        store.rehearse(&self.batch(&())?)?;
        let has_children = store.read(|view| match view.read(path.as_ref())? {
            (spot, Shown::Object) => Ok(view.children(path.as_ref(), &spot, KeyRange::ALL)?.next().is_some()),
            _ => Ok(false),
        })?;
        if has_children && !self.guards.force {
            return Err(Error::refused(format_args!(
                "the file would replace all that is in {path}; name a path within it, or force the write if you mean it"
            )));
        }
        Ok(())
    }

    pub fn store(&self, store: &Store, from: &mut dyn Read) -> Result<Stored> {
        let mut writer = store.create_file()?;
        writer.set_executable(self.executable);
        writer.set_private(self.private);
        writer.read_from(from)?;
        let file = writer.finish()?;
        // Reading the input may have taken long, and something else may be at the path by now.
        self.check(store)?;
        let path = parse_path(&self.path)?;
        let incoming = Incoming { path, content: Some(file.file.blob), modified: self.modified };
        // Whoever names a tag knows what is replaced.
        let names_a_tag = self.guards.if_match.as_deref().is_some_and(|tag| tag != "*");
        let warning =
            if names_a_tag { None } else { stale::warnings(store, &[incoming], self.guards.force)?.pop() };
        let committed = store.commit(self.batch(&file)?)?;
        // If the file is not in the tree, this was a retry under an idempotency key, and has replaced nothing.
        let is_in_tree = || store.open_file(&self.path).is_ok_and(|found| found.info() == file.info());
        Ok(Stored { committed, file: file.info(), warning: warning.filter(|_| is_in_tree()) })
    }
}

impl Call for PutFile {
    const NAME: &str = "file-put";
    type Reply = Stored;

    fn run(mut self, store: &Store, io: &mut Io) -> Result<Stored> {
        self.private |= self.lacks_mode && store.open_file(&self.path).is_ok_and(|old| old.info().private);
        // The command has only looked at the file's mode, and has not insisted on it.
        let loses_privacy = self.private && !can_hold_private_files(store);
        self.private &= !loses_privacy;
        self.check(store)?;
        let mut input = InputWithProgress { from: io.input, caller: io.caller, done: 0, total: self.size };
        let stored = self.store(store, &mut input)?;
        if let Some(warning) = &stored.warning {
            io.caller.warn(warning);
        }
        if loses_privacy {
            io.caller.warn(PRIVACY_NOT_KEPT);
        }
        warn_if_queued(store, io);
        Ok(stored)
    }
}

const PRIVACY_NOT_KEPT: &str = "a store of format 1 does not remember which files only their owner could read, so others may \
    be able to read them once they are restored; to keep that, run `agent upgrade` and store them again";

fn can_hold_private_files(store: &Store) -> bool {
    store.format() >= Kind::PrivateFile.format()
}

/// Shows how much of the input has been read.
struct InputWithProgress<'a> {
    from: &'a mut dyn Read,
    caller: &'a dyn Caller,
    done: u64,
    total: Option<u64>,
}

impl Read for InputWithProgress<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.from.read(into)?;
        self.done += len as u64;
        self.caller.progress("Storing bytes", self.done, self.total);
        Ok(len)
    }
}

/// Says what the tree holds of a file, without its bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct DescribeFile {
    pub path: String,
    pub source: Source,
}

impl Call for DescribeFile {
    const NAME: &str = "file-describe";
    type Reply = FileInfo;

    fn run(self, store: &Store, _: &mut Io) -> Result<FileInfo> {
        self.source.read(store, |snapshot| Ok(snapshot.open_file(&self.path)?.info()))
    }

    fn catches_up(&self) -> bool {
        !self.source.no_cache
    }
}

/// Writes out a file's bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetFile {
    pub subject: Subject,
    pub source: Source,
    pub range: Option<ByteRange>,
    /// The hash that the file must still have, for a reader that has begun on it before.
    pub sha256: Option<String>,
}

impl Call for GetFile {
    const NAME: &str = "file-get";
    type Reply = FileInfo;

    fn run(self, store: &Store, io: &mut Io) -> Result<FileInfo> {
        let mut reader = self.source.read(store, |snapshot| {
            self.subject.check_complete(snapshot.arrived(), io.caller)?;
            snapshot.open_file(&self.subject.path)
        })?;
        let info = reader.info();
        if self.sha256.is_some_and(|expected| expected != info.sha256) {
            let message = format!("the file at {} has been replaced since it was opened", self.subject.path);
            return Err(Error::new(ErrorKind::Condition, message));
        }
        let range = self.range.map_or(Some(0..info.size), |range| range.within(info.size));
        let range = range.ok_or_else(|| past_the_end(info.size))?;
        reader.check_presence(range.clone())?;
        for start in range.clone().step_by(STEP_BYTES as usize) {
            io.caller.check()?;
            io.caller.progress("Reading bytes", start - range.start, Some(range.end - range.start));
            reader.copy_range(start..range.end.min(start.saturating_add(STEP_BYTES)), io.output)?;
        }
        Ok(info)
    }

    fn catches_up(&self) -> bool {
        !self.source.no_cache
    }
}

pub(crate) fn past_the_end(size: u64) -> Error {
    Error::invalid(format_args!("the range has none of the file's {size} bytes, which count from 0"))
}
