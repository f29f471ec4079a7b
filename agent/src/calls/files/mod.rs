//! Calls about files and the object store.

pub(crate) mod directory;
mod stale;
pub(crate) mod stream;

use std::io::{self, Read};

use leaflog_format::Time;
use serde::{Deserialize, Serialize};

use self::stale::Incoming;
use super::read::{Source, Subject};
use super::write::Guards;
use super::{Call, Caller, Io, warn_if_queued};
use crate::FileInfo;
use crate::batch::Batch;
use crate::batch::Committed;
use crate::batch::parse_path;
use crate::error::{Error, Result};
use crate::files::Packing;
use crate::files::range::ByteRange;
use crate::objects::Depth;
use crate::objects::{PackBuild, PackHealth, Retirement};
use crate::store::Store;
use crate::tree::{KeyRange, Shown};

/// How much is read out between two reports of progress.
const STEP_BYTES: u64 = 4 << 20;

/// Stores the input as a file.
#[derive(Serialize, Deserialize)]
pub(crate) struct PutFile {
    pub path: String,
    pub executable: bool,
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
    /// Says that it replaced another machine's version, which may be newer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

impl PutFile {
    fn batch(&self, value: &impl Serialize) -> Result<Batch> {
        let mut batch = Batch::new();
        if let Some(tag) = &self.guards.if_match {
            batch.if_match(&self.path, tag)?;
        }
        if self.guards.if_absent {
            batch.if_absent(&self.path)?;
        }
        batch.put(&self.path, value)?;
        if let Some(key) = &self.guards.idempotency_key {
            batch.idempotency_key(key);
        }
        Ok(batch)
    }

    /// Whatever can be refused before the first byte is.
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
        writer.read_from(from)?;
        let file = writer.finish()?;
        let path = parse_path(&self.path)?;
        let incoming = Incoming { path, content: Some(file.file.blob), modified: self.modified };
        // Whoever names a tag knows what is replaced.
        let names_a_tag = self.guards.if_match.as_deref().is_some_and(|tag| tag != "*");
        let warning =
            if names_a_tag { None } else { stale::warnings(store, &[incoming], self.guards.force)?.pop() };
        let committed = store.commit(self.batch(&file)?)?;
        // A retry under an idempotency key has replaced nothing.
        let shows = || store.open_file(&self.path).is_ok_and(|now| now.info() == file.info());
        Ok(Stored { committed, file: file.info(), warning: warning.filter(|_| shows()) })
    }
}

impl Call for PutFile {
    const NAME: &str = "file-put";
    type Reply = Stored;

    fn run(self, store: &Store, io: &mut Io) -> Result<Stored> {
        self.check(store)?;
        let mut input = Counted { from: io.input, caller: io.caller, done: 0, total: self.size };
        let stored = self.store(store, &mut input)?;
        if let Some(warning) = &stored.warning {
            io.caller.warn(warning);
        }
        warn_if_queued(store, io);
        Ok(stored)
    }
}

/// Shows how much of the input has been read.
struct Counted<'a> {
    from: &'a mut dyn Read,
    caller: &'a dyn Caller,
    done: u64,
    total: Option<u64>,
}

impl Read for Counted<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = self.from.read(into)?;
        self.done += len as u64;
        self.caller.progress("Storing bytes", self.done, self.total);
        Ok(len)
    }
}

/// Writes out a file's bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetFile {
    pub subject: Subject,
    pub source: Source,
    pub range: Option<ByteRange>,
}

impl Call for GetFile {
    const NAME: &str = "file-get";
    type Reply = FileInfo;

    fn run(self, store: &Store, io: &mut Io) -> Result<FileInfo> {
        let mut reader = self.source.read(store, |snapshot| {
            self.subject.check(snapshot.is_complete(), io.caller)?;
            snapshot.open_file(&self.subject.path)
        })?;
        let info = reader.info();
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

/// Does work on the object store that shows its progress, and stops when the command is gone.
fn pack<T>(store: &Store, io: &Io, work: impl FnOnce(Packing) -> Result<T>) -> Result<T> {
    let told = std::cell::Cell::new(None::<std::time::Instant>);
    work(Packing::watched(store, &|label, done| {
        if told.get().is_some_and(|at| at.elapsed().as_millis() < 50) {
            return Ok(());
        }
        told.set(Some(std::time::Instant::now()));
        io.caller.progress(label, done, None);
        io.caller.check()
    }))
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Build {
    pub incremental: bool,
}

impl Call for Build {
    const NAME: &str = "pack-build";
    type Reply = PackBuild;

    fn run(self, store: &Store, io: &mut Io) -> Result<PackBuild> {
        pack(store, io, |packing| packing.build(self.incremental))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Examine;

impl Call for Examine {
    const NAME: &str = "pack-doctor";
    type Reply = PackHealth;

    fn run(self, store: &Store, io: &mut Io) -> Result<PackHealth> {
        pack(store, io, |packing| packing.examine(Depth::Rebuild))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RetireLoose {
    pub apply: bool,
    pub workers: usize,
}

impl Call for RetireLoose {
    const NAME: &str = "pack-retire-loose";
    type Reply = Retirement;

    fn run(self, store: &Store, io: &mut Io) -> Result<Retirement> {
        pack(store, io, |packing| packing.retire_loose(self.apply, self.workers))
    }
}
