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
use super::resolver::{Bytes, CopyPlace, Resolver};
use super::staged::Staged;
use super::table::{OpenFiles, Table};
use super::walk::BlobWalk;
use crate::error::{Error, ErrorKind, Result};
use crate::problem::Problem;

/// Writes any number of blobs, one after another. None is durable before [`finish`](Self::finish), and
/// after an error it must be dropped.
pub(crate) struct BlobWriter {
    chunker: Chunker,
    sink: ObjectSink,
    blobs: Vec<BlobRef>,
}

impl BlobWriter {
    pub fn new(objects: &Objects) -> Result<Self> {
        if !objects.folder.is_present() {
            return Err(objects.folder.absent());
        }
        let sink = ObjectSink {
            objects: objects.clone(),
            lease: objects.shared.leases.lease(None),
            resolver: Resolver::new(objects, objects.me(), objects.fresh_catalog(objects.me())),
            encoding: Jobs::new(),
            unfinished: HashSet::new(),
            loose_so_far: Vec::new(),
            pack: None,
            packs: Vec::new(),
            files: OpenFiles::new(&objects.folder),
            relied_on: BTreeSet::new(),
            has_mended: false,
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
        let mut walk = BlobWalk::new(blob, 0);
        let mut whole = sha2::Sha256::new();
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
fn next_objects(walk: &mut BlobWalk, from: &mut Resolver) -> Result<Vec<(Sha256, Bytes)>, Problem> {
    let mut digests = Vec::new();
    let Some(part) = walk.next(from, |manifest| digests.push(manifest))? else { return Ok(Vec::new()) };
    if from.read(&part.digest)?.len() as u64 != part.len {
        return Err(from.misdescribed(&part.digest));
    }
    digests.into_iter().chain([part.digest]).map(|digest| Ok((digest, from.read(&digest)?))).collect()
}

/// What became of an object that was offered.
enum Offered {
    /// The store has no copy.
    New(Encoded),
    /// The store has only bad copies.
    Mended(Encoded),
    /// A good copy is there already.
    Known(Sha256),
}

/// Takes the objects of a writer's blobs, and stores those of which this machine has no good copy.
struct ObjectSink {
    objects: Objects,
    lease: Lease,
    resolver: Resolver,
    encoding: Jobs<Offered>,
    /// The objects that have been offered, and that no table lists yet.
    unfinished: HashSet<Sha256>,
    /// New objects, while they are few enough to stay loose.
    loose_so_far: Vec<Encoded>,
    pack: Option<PackWriter>,
    /// The packs that this has finished.
    packs: Vec<Table>,
    files: OpenFiles,
    /// The files that the blobs need, new or not.
    relied_on: BTreeSet<String>,
    /// Whether it has stored something of which there was only a bad copy.
    has_mended: bool,
}

impl Drop for ObjectSink {
    fn drop(&mut self) {
        let shared = &self.objects.shared;
        shared.writers_ended.fetch_add(1, Ordering::Relaxed);
        shared.mended.fetch_or(self.has_mended, Ordering::Relaxed);
        shared.untidy.fetch_or(self.has_mended || !self.packs.is_empty(), Ordering::Relaxed);
    }
}

impl ObjectSink {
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
                return Offered::Known(digest);
            }
            let object = Encoded::new(&raw, digest, block_bytes);
            if copies.is_empty() { Offered::New(object) } else { Offered::Mended(object) }
        });
        self.store_encoded(DEPTH)
    }

    /// Reads the copies that the store has of an object, and keeps them from being swept. `None` stands for a copy
    /// that cannot be read.
    fn copies(&mut self, digest: &Sha256) -> Vec<Option<Encoded>> {
        let mut copies = Vec::new();
        for place in self.resolver.places(digest) {
            // The lease comes before the file is first opened: one that a sweep has removed must not be
            // read through an old descriptor and taken to be there.
            let name = self.resolver.file_name(digest, &place);
            if !self.relied_on.contains(&name) {
                let is_vouched_for = match &place {
                    CopyPlace::Packed(packed) => self.resolver.catalog.vouches_for(packed.pack.hash),
                    CopyPlace::Loose => self.objects.is_noted(digest),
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

    /// Takes the objects that are being encoded, oldest first, until only `keep` are left.
    fn store_encoded(&mut self, keep: usize) -> Result<()> {
        while let Some(outcome) = self.encoding.pop_beyond(keep) {
            match outcome {
                Offered::Known(digest) => {
                    self.unfinished.remove(&digest);
                }
                Offered::New(object) => self.loose_so_far.push(object),
                Offered::Mended(object) => {
                    self.has_mended = true;
                    self.loose_so_far.push(object);
                }
            }
            if self.is_bulk() {
                for object in std::mem::take(&mut self.loose_so_far) {
                    self.pack_object(&object)?;
                }
            }
        }
        Ok(())
    }

    /// Whether new objects go into packs. In an encrypted store all do, since a loose file is named after its content.
    fn is_bulk(&self) -> bool {
        self.objects.folder.is_encrypted()
            || self.loose_so_far.len() > self.objects.sizes.loose_objects
            || self.pack.is_some()
            || !self.packs.is_empty()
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
        for digest in pack.digests() {
            self.unfinished.remove(digest);
        }
        let hash = pack.finish(&mut self.lease)?.hash;
        let folder = &self.objects.folder;
        let me = self.objects.me();
        self.relied_on.insert(names::pack(me, hash));
        let table = Table::of_pack(folder, me, hash).map_err(|problem| {
            let advice = "check the disk and try again";
            Error::new(ErrorKind::Io, format_args!("{problem} just after it was written; {advice}"))
        })?;
        self.packs.push(table);
        Ok(())
    }

    fn finish(mut self) -> Result<Lease> {
        self.store_encoded(0)?;
        self.finish_pack()?;
        let objects = &self.objects;
        let loose: Vec<Sha256> = self.loose_so_far.iter().map(|object| object.digest).collect();
        objects.claim(loose.iter().map(|digest| &digest.0[..]))?;
        for object in std::mem::take(&mut self.loose_so_far) {
            let name = self.resolver.file_name(&object.digest, &CopyPlace::Loose);
            self.lease.hold(&name);
            objects.write_loose(&name, object, &mut self.lease)?;
            self.relied_on.insert(name);
        }
        objects.sync_names(self.relied_on.iter().map(String::as_str))?;
        loose.iter().try_for_each(|digest| objects.note_loose(digest))?;
        let packs: Vec<PackInfo> = self.packs.iter().map(|pack| pack.own_pack()).collect();
        if !packs.is_empty() {
            objects.update_ledger(|ledger| {
                ledger.current.packs.extend(packs);
                ledger.current.packs.sort_unstable();
                ledger.current.packs.dedup();
            })?;
        }
        // The ledger has these packs now, so dropping the sink must not report them as left over.
        self.packs.clear();
        Ok(std::mem::replace(&mut self.lease, objects.shared.leases.lease(None)))
    }
}
