//! Removing what no record needs. This is the only place where an object's last copy can go.
//!
//! The proof comes first: every reference resolves without the files that are to be removed. A writer
//! cannot add a reference to such a file afterwards, since it would hold the file's name, and a name that
//! has been held since before the proof is left alone.

use std::collections::BTreeSet;

use leaflog_format::objects::names;
use serde::{Deserialize, Serialize};

use super::authorship::Authored;
use super::examine::{Depth, Examiner};
use super::leases::LeaseWatch;
use super::operation::Operation;
use super::table::GenerationFiles;
use crate::error::{Error, IoContext, Result};
use crate::host::if_present;

/// How many audit records are kept.
const AUDIT_RECORDS: usize = 100;

/// What a sweep removes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Loose objects that the generation holds. The proof reads every byte.
    PackedLoose {
        /// Without this, the sweep only counts them.
        apply: bool,
        /// How many threads check the packed copies. With 0, the sweep chooses.
        workers: usize,
    },
    /// Earlier generations, and the packs that they alone needed.
    Replaced,
    /// Both, and loose objects that nothing refers to.
    Everything,
}

/// What retiring loose objects did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retirement {
    /// Whether files were to be removed; if not, the counts say what would be.
    pub applied: bool,
    /// The generation that was proved to hold the objects.
    pub generation: u64,
    /// How many threads checked the packed copies.
    pub workers: usize,
    /// Loose objects that were removed.
    pub retired: u64,
    /// Loose objects that stay: the generation lacks them, or they are in use.
    pub retained: u64,
    /// Packs that were removed.
    pub packs_removed: u64,
    /// Bytes of disk that the removed files took.
    pub bytes_freed: u64,
    /// Where the record of this run is, if it was applied.
    pub audit_record: Option<std::path::PathBuf>,
    /// In a dry run, the machines that an applied one would have to wait for.
    pub awaited: Vec<String>,
}

#[derive(Serialize)]
struct Audit<'a> {
    started: &'a str,
    finished: bool,
    /// How many more loose objects were about to be removed. If the run was cut off, any number of them have gone too.
    retiring: u64,
    error: Option<String>,
    #[serde(flatten)]
    report: &'a Retirement,
}

/// What a sweep did.
pub(super) struct Swept {
    pub report: Retirement,
    /// Whether something was left for later because it is in use.
    pub deferred: bool,
}

/// A sweep whose proof has passed.
pub(super) struct Sweep<'a> {
    pub operation: &'a Operation<'a>,
    pub watch: LeaseWatch,
    pub proof: Examiner<'a>,
    pub authored: Authored,
    pub report: Retirement,
    /// Whether a lease kept something that could otherwise have gone.
    pub deferred: bool,
    started: String,
}

impl Operation<'_> {
    /// Proves that the files of `scope` are not needed, and removes them. The caller has made sure that no peer is
    /// awaited.
    pub(super) fn sweep(&self, scope: Scope) -> Result<Swept> {
        let objects = self.objects;
        let watch = objects.shared.leases.watch();
        let (depth, applied) = match scope {
            Scope::PackedLoose { apply, .. } => (Depth::Rebuild, apply),
            Scope::Replaced | Scope::Everything => (Depth::Content, true),
        };
        let mut proof = Examiner::new(objects, objects.me(), depth);
        let health = proof.run(self.references, self.progress)?;
        if let Some(problem) = health.problems.into_iter().next() {
            return Err(
                Error::from(problem).within("nothing was removed, because the object store is not sound")
            );
        }
        // Only the ledger's generation is known to be durable, and to have been announced to peers.
        if health.generation != objects.ledger()?.current.generation {
            return Err(Error::refused("the last build did not finish; run `agent pack build` first"));
        }
        let report = Retirement { applied, generation: health.generation, ..Retirement::default() };
        let authored = objects.authored()?;
        let started = objects.host.clock.now().to_string();
        let mut sweep = Sweep { operation: self, watch, proof, authored, report, deferred: false, started };
        sweep.spare_open_blobs();
        if applied {
            sweep.remove_with_audit(scope)?;
        } else {
            sweep.remove(scope)?;
        }
        Ok(Swept { report: sweep.report, deferred: sweep.deferred })
    }

    /// Removes what an interrupted writer or build has left.
    pub(super) fn clear_temporaries(&self, watch: &LeaseWatch) -> Result<()> {
        let objects = self.objects;
        let me = objects.me();
        let root = names::root(me);
        for name in objects.folder.list(&root)?.iter().map(|name| format!("{root}/{name}")) {
            // Release 1 built a generation in a temporary directory.
            if name == names::candidate(me) {
                self.remove_generation(&name)?;
            } else if names::is_temporary(me, &name) {
                watch.unless_held(&name, || objects.folder.remove(&name))?;
            }
        }
        Ok(())
    }

    /// Removes a generation's directory, and returns the bytes freed.
    fn remove_generation(&self, dir: &str) -> Result<u64> {
        let mut freed = 0;
        for name in [names::META, names::OBJECTS, names::BLOCKS] {
            freed += self.objects.folder.remove_if(&format!("{dir}/{name}"), |_| true)?.unwrap_or(0);
        }
        self.objects.folder.remove_dir(dir)?;
        Ok(freed)
    }
}

impl Sweep<'_> {
    /// A file that has been deleted stays for whoever is still reading it.
    fn spare_open_blobs(&mut self) {
        let count = |proof: &Examiner| proof.needed.packs.len() + proof.needed.loose.len();
        let before = count(&self.proof);
        for blob in self.watch.blobs() {
            // A reader of something that is already gone has its own error.
            let _ = self.proof.locate(&blob);
        }
        self.deferred |= count(&self.proof) > before;
    }

    /// Keeps a record of the run in the state. It is written before the first removal, so even a killed run has one.
    fn remove_with_audit(&mut self, scope: Scope) -> Result<()> {
        let objects = self.operation.objects;
        let dir = objects.shared.state.join("audit");
        let now = objects.host.clock.now();
        let earlier = if_present(objects.host.fs.list(&dir)).at("list", &dir)?.unwrap_or_default();
        for name in earlier.iter().rev().skip(AUDIT_RECORDS - 1) {
            objects.host.fs.remove_file(&dir.join(name)).at("clear", &dir)?;
        }
        let path = dir.join(format!("{:020}-gen-{}.json", now.0, self.report.generation));
        self.report.audit_record = Some(path);
        self.announce_removal(0)?;
        let removed = self.remove(scope);
        let saved = self.save_audit(removed.is_ok(), 0, removed.as_ref().err().map(Error::to_string));
        removed.and(saved)
    }

    /// Brings the record of the run up to date, before so many more loose objects are removed.
    pub fn announce_removal(&self, loose_objects: u64) -> Result<()> {
        self.save_audit(false, loose_objects, None)
    }

    fn save_audit(&self, finished: bool, retiring: u64, error: Option<String>) -> Result<()> {
        let Some(path) = &self.report.audit_record else { return Ok(()) };
        let audit = Audit { started: &self.started, finished, retiring, error, report: &self.report };
        self.operation.objects.save_state(path, &audit)
    }

    fn remove(&mut self, scope: Scope) -> Result<()> {
        match scope {
            Scope::PackedLoose { workers, .. } => self.retire_loose(workers, scope),
            Scope::Replaced => self.remove_replaced(),
            Scope::Everything => {
                self.retire_loose(0, scope)?;
                self.remove_replaced()
            }
        }
    }

    fn remove_replaced(&mut self) -> Result<()> {
        let operation = self.operation;
        let objects = self.operation.objects;
        let folder = &objects.folder;
        let me = objects.me();
        // A pack that has been removed may come back and go again, so no build may rely on these from now on.
        objects.update_ledger(|ledger| ledger.built.clear())?;
        let indexed = self.proof.catalog.indexed().iter();
        let announced = objects.ledger()?.current.packs;
        let mut keep: BTreeSet<_> = indexed.chain(&self.proof.needed.packs).map(|pack| pack.hash).collect();
        for pack in announced {
            // One that is announced but not needed has to wait until a build has taken it off the list.
            self.deferred |= keep.insert(pack.hash);
        }
        // Generations go before their packs: one that is left should be whole.
        for number in operation.generations()?.into_iter().filter(|number| *number < self.report.generation) {
            let dir = names::generation(me, number);
            match self.watch.unless_held(&dir, || operation.remove_generation(&dir))? {
                Some(freed) => self.report.bytes_freed += freed,
                None => {
                    self.deferred = true;
                    if let Ok(meta) = GenerationFiles::within(&dir).read_meta(folder, number) {
                        keep.extend(meta.packs.iter().map(|pack| pack.hash));
                    }
                }
            }
        }
        let packs = folder.list(&names::packs_dir(me))?;
        let packs = packs.iter().filter_map(|name| names::parse_pack(name));
        for hash in packs.filter(|hash| !keep.contains(hash) && self.authored.has(&hash.0)) {
            (operation.progress)("packs removed", self.report.packs_removed)?;
            let name = names::pack(me, hash);
            match self.watch.unless_held(&name, || folder.remove_if(&name, |_| true))? {
                Some(freed) => {
                    self.report.packs_removed += u64::from(freed.is_some());
                    self.report.bytes_freed += freed.unwrap_or(0);
                }
                None => self.deferred = true,
            }
        }
        objects.fresh_catalog(me);
        Ok(())
    }
}
