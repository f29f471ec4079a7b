//! Storing blobs. A few new objects are left loose; more go straight into packs, however many blobs they
//! belong to, so that a bulk write takes few files and few syncs.

use std::collections::{BTreeSet, HashSet};
use std::io::Read;
use std::sync::atomic::Ordering;

use leaflog_format::objects::{Encoded, PackInfo, names};
use leaflog_format::{BlobRef, Sha256};
use sha2::Digest;

use super::Objects;
use super::chunker::Chunker;
use super::jobs::{DEPTH, Jobs};
use super::leases::Lease;
use super::pack::PackWriter;
use super::reader::Walk;
use super::resolver::{Bytes, Place, Resolver};
use super::staged::Staged;
use super::table::{OpenFiles, Table};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::StreamedFile;
use crate::problem::Problem;

/// Writes any number of blobs, one after another. None is durable before [`finish`](Self::finish), and
/// after an error it must be dropped.
pub(crate) struct Writer {
    chunker: Chunker,
    sink: Sink,
    blobs: Vec<BlobRef>,
}

impl Writer {
    pub fn new(objects: &Objects) -> Result<Self> {
        if !objects.folder.is_present() {
            return Err(objects.folder.absent());
        }
        let sink = Sink {
            objects: objects.clone(),
            lease: objects.shared.leases.lease(None),
            resolver: Resolver::new(objects, objects.me(), objects.fresh_catalog(objects.me())),
            encoding: Jobs::new(),
            unfinished: HashSet::new(),
            few: Vec::new(),
            pack: None,
            packs: Vec::new(),
            files: OpenFiles::new(&objects.folder),
            relied_on: BTreeSet::new(),
            mends: false,
        };
        Ok(Self { chunker: Chunker::new(objects.sizes), sink, blobs: Vec::new() })
    }

    /// Adds all that `from` gives to the current blob.
    pub fn read_from(&mut self, from: &mut dyn Read) -> Result<()> {
        let failed =
            |error| Error::new(ErrorKind::Io, format_args!("cannot read the bytes to store: {error}"));
        while self.chunker.fill(from).map_err(failed)? {
            self.chunker.cut(&mut |digest, raw| self.sink.add(digest, raw))?;
        }
        Ok(())
    }

    /// Ends the current blob and begins another.
    pub fn end_blob(&mut self) -> Result<BlobRef> {
        let blob = self.chunker.end(&mut |digest, raw| self.sink.add(digest, raw))?;
        self.blobs.push(blob);
        Ok(blob)
    }

    /// Takes a blob object by object, so that it keeps its name however it was cut. The inner error is
    /// that of the source, after which this writer can go on.
    pub(super) fn copy_blob(&mut self, from: &mut Resolver, blob: &BlobRef) -> Result<Result<()>> {
        let (mut walk, mut whole) = (Walk::new(blob, 0), sha2::Sha256::new());
        loop {
            let objects = match next_objects(&mut walk, from) {
                Ok(objects) => objects,
                Err(problem) => return Ok(Err(problem.into())),
            };
            let Some((_, chunk)) = objects.last() else { break };
            whole.update(&**chunk);
            objects.into_iter().try_for_each(|(digest, bytes)| self.sink.add(digest, bytes.to_vec()))?;
        }
        if Sha256(whole.finalize().into()) != blob.sha256 {
            return Ok(Err(Error::invalid("its manifest does not list the bytes that its sha256 names")));
        }
        self.blobs.push(*blob);
        Ok(Ok(()))
    }

    /// Makes the ended blobs durable.
    pub fn finish(self) -> Result<Staged> {
        let objects = self.sink.objects.clone();
        Ok(objects.stage(self.blobs, self.sink.finish()?))
    }
}

/// The next chunk, after the manifests that lead to it; nothing at the blob's end.
fn next_objects(walk: &mut Walk, from: &mut Resolver) -> Result<Vec<(Sha256, Bytes)>, Problem> {
    let mut digests = Vec::new();
    let Some(part) = walk.next(from, |manifest| digests.push(manifest))? else { return Ok(Vec::new()) };
    if from.read(&part.digest)?.len() as u64 != part.len {
        return Err(from.misdescribed(&part.digest));
    }
    digests.into_iter().chain([part.digest]).map(|digest| Ok((digest, from.read(&digest)?))).collect()
}

/// What became of an object that was offered.
enum Outcome {
    /// With whether there was a bad copy.
    New(Encoded, bool),
    /// A good copy is there already.
    Known(Sha256),
}

struct Sink {
    objects: Objects,
    lease: Lease,
    resolver: Resolver,
    encoding: Jobs<Outcome>,
    /// The objects that have been offered, and that no table lists yet.
    unfinished: HashSet<Sha256>,
    /// New objects, while they are few enough to stay loose.
    few: Vec<Encoded>,
    pack: Option<PackWriter>,
    /// The packs that this has finished.
    packs: Vec<Table>,
    files: OpenFiles,
    /// The files that the blobs need, new or not.
    relied_on: BTreeSet<String>,
    /// Whether it has stored something of which there was only a bad copy.
    mends: bool,
}

impl Drop for Sink {
    fn drop(&mut self) {
        let shared = &self.objects.shared;
        shared.writers.fetch_add(1, Ordering::Relaxed);
        shared.mended.fetch_or(self.mends, Ordering::Relaxed);
        shared.untidy.fetch_or(self.mends || !self.packs.is_empty(), Ordering::Relaxed);
    }
}

impl Sink {
    fn add(&mut self, digest: Sha256, raw: Vec<u8>) -> Result<()> {
        let mut packs = self.packs.iter();
        if packs.any(|pack| matches!(pack.find(&mut self.files, &digest), Ok(Some(_))))
            || !self.unfinished.insert(digest)
        {
            return Ok(());
        }
        let copies = self.copies(&digest);
        let block_bytes = self.objects.sizes.block_bytes;
        self.encoding.push(raw.len(), move || {
            // A damaged copy does not count, so writing a file again heals it.
            if copies.iter().flatten().any(|copy| copy.decode().is_ok()) {
                return Outcome::Known(digest);
            }
            Outcome::New(Encoded::new(&raw, digest, block_bytes), !copies.is_empty())
        });
        self.drain(DEPTH)
    }

    /// Reads the copies that the store has of an object, and keeps them from being swept.
    fn copies(&mut self, digest: &Sha256) -> Vec<Option<Encoded>> {
        let mut copies = Vec::new();
        for place in self.resolver.places(digest) {
            // The lease comes before the file is first opened: one that a sweep has removed must not be
            // read through an old descriptor and taken to be there.
            let name = self.resolver.file_name(digest, &place);
            if !self.relied_on.contains(&name) {
                let is_vouched_for = match &place {
                    Place::Packed(packed) => self.resolver.catalog.vouches_for(packed.pack.hash),
                    Place::Loose => self.objects.is_noted(digest),
                };
                if !is_vouched_for {
                    continue;
                }
                self.lease.hold(&name);
                // A link would not travel to other machines.
                if !self.objects.folder.stat(&name).is_ok_and(|found| found.is_file()) {
                    copies.push(None);
                    continue;
                }
                self.relied_on.insert(name);
            }
            // A copy that cannot be fetched counts as damaged, so the object is stored again.
            copies.push(self.resolver.fetch(digest, &place).ok());
        }
        copies
    }

    fn drain(&mut self, keep: usize) -> Result<()> {
        while let Some(outcome) = self.encoding.pop_beyond(keep) {
            match outcome {
                Outcome::Known(digest) => drop(self.unfinished.remove(&digest)),
                Outcome::New(object, mends) => {
                    self.mends |= mends;
                    self.few.push(object);
                }
            }
            if self.is_bulk() {
                for object in std::mem::take(&mut self.few) {
                    self.pack_object(&object)?;
                }
            }
        }
        Ok(())
    }

    fn is_bulk(&self) -> bool {
        self.few.len() > self.objects.sizes.loose_objects || self.pack.is_some() || !self.packs.is_empty()
    }

    fn pack_object(&mut self, object: &Encoded) -> Result<()> {
        let pack = match &mut self.pack {
            Some(pack) => pack,
            None => self.pack.insert(PackWriter::create(&self.objects, &mut self.lease)?),
        };
        pack.add(object)?;
        if pack.is_full() { self.finish_pack() } else { Ok(()) }
    }

    fn finish_pack(&mut self) -> Result<()> {
        let Some(pack) = self.pack.take() else { return Ok(()) };
        pack.digests().for_each(|digest| _ = self.unfinished.remove(digest));
        let hash = pack.finish(&mut self.lease)?.hash;
        let (folder, me) = (&self.objects.folder, self.objects.me());
        self.relied_on.insert(names::pack(me, hash));
        let table = Table::of_pack(folder, me, hash);
        self.packs.push(table.map_err(|problem| {
            Error::new(
                ErrorKind::Io,
                format_args!("{problem} just after it was written; check the disk and try again"),
            )
        })?);
        Ok(())
    }

    fn finish(mut self) -> Result<Lease> {
        self.drain(0)?;
        self.finish_pack()?;
        let objects = &self.objects;
        let loose: Vec<Sha256> = self.few.iter().map(|object| object.digest).collect();
        objects.claim(loose.iter().map(|digest| &digest.0[..]))?;
        for object in std::mem::take(&mut self.few) {
            let name = self.resolver.file_name(&object.digest, &Place::Loose);
            self.lease.hold(&name);
            objects.write_loose(&name, object, &mut self.lease)?;
            self.relied_on.insert(name);
        }
        objects.sync_names(self.relied_on.iter().map(String::as_str))?;
        loose.iter().try_for_each(|digest| objects.note_loose(digest))?;
        let packs: Vec<PackInfo> = self.packs.iter().map(|pack| pack.rules.packs[0]).collect();
        if !packs.is_empty() {
            objects.update_ledger(|ledger| {
                ledger.current.packs.extend(packs);
                ledger.current.packs.sort_unstable();
                ledger.current.packs.dedup();
            })?;
        }
        self.packs.clear();
        Ok(std::mem::replace(&mut self.lease, objects.shared.leases.lease(None)))
    }
}

impl Objects {
    /// Writes a loose file, whose name the caller must sync. Two writers may store one object at once, so
    /// each has a temporary name of its own.
    fn write_loose(&self, name: &str, object: Encoded, lease: &mut Lease) -> Result<()> {
        let temporary = self.temporary(lease);
        let mut output = StreamedFile::create(&self.folder, temporary.clone())?;
        output.buffer = object.into_loose().expect("it has just been encoded");
        output.finish()?;
        self.folder.rename(&temporary, name)
    }
}
