//! The object store: large values and files, as chunks named by their SHA-256.
//!
//! What stays true:
//!
//! - A machine's records refer only to its own objects, and those are durable before the folder has the record.
//! - No bytes are served before they match their name, so an index can be wrong but cannot mislead.
//! - A loose file or a pack can be read by itself. A generation only spares readers from asking each pack
//!   in turn, so files may arrive in any order.
//! - Building only adds files. Only a sweep removes any, after proving that no reference needs them.
//! - The disk is touched only from the caller's thread, in an order that other threads cannot change.

mod announcement;
mod arrival;
mod authorship;
mod build;
mod catalog;
mod chunker;
mod examine;
mod findings;
mod jobs;
mod leases;
mod ledger;
mod operation;
mod pack;
mod plan;
mod reader;
mod repair;
mod resolver;
mod retire;
mod staged;
mod sweep;
mod table;
mod texts;
mod upkeep;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use leaflog_format::objects::names;
use leaflog_format::{BlobRef, MachineId};
use parking_lot::Mutex;

pub(crate) use self::announcement::{announced_generation, announcement_path, is_announcement};
pub(crate) use self::arrival::Checker;
pub(crate) use self::build::Effort;
pub use self::build::PackBuild;
use self::catalog::Catalog;
pub use self::examine::PackHealth;
pub(crate) use self::examine::{Blobs, Depth};
use self::leases::{Lease, Leases};
use self::ledger::Ledger;
pub(crate) use self::operation::{Operation, Progress, References, UNWATCHED};
pub(crate) use self::reader::BlobReader;
pub(crate) use self::retire::MAX_WORKERS;
pub(crate) use self::staged::{Adoption, Staged};
pub use self::sweep::Retirement;
pub(crate) use self::sweep::Scope;
pub(crate) use self::upkeep::Announcer;
pub(crate) use self::writer::Writer;
use crate::error::Result;
use crate::folder::{Findings, Folder};
use crate::host::Host;
use crate::problem::Problem;
use crate::settings::{ObjectSizes, Setup};
use crate::sorter::Sorter;

/// Every machine's objects for reading, and this machine's for writing.
#[derive(Clone)]
pub(crate) struct Objects {
    host: Host,
    folder: Folder,
    findings: Arc<Findings>,
    sizes: ObjectSizes,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    /// This machine's private directory for the object store.
    state: PathBuf,
    /// Where references are sorted.
    scratch: PathBuf,
    /// Where the private copies of large values are.
    texts: texts::Places,
    /// What was last seen of each machine's packs.
    catalogs: Mutex<BTreeMap<MachineId, Arc<Catalog>>>,
    leases: Arc<Leases>,
    staged: staged::Registry,
    /// Held by whatever builds or sweeps.
    operation: Mutex<()>,
    claiming: Mutex<()>,
    /// Read when it is first needed.
    ledger: Mutex<Option<Ledger>>,
    /// Directories whose own names this process has made durable.
    durable_dirs: Mutex<BTreeSet<String>>,
    temporaries: AtomicU64,
    snags: Mutex<arrival::Snags>,
    schedule: Mutex<upkeep::Schedule>,
    /// How many writers have ended.
    writers: AtomicU64,
    /// Since upkeep last looked, a writer has left packs that nothing needs, or has met damage.
    untidy: AtomicBool,
    /// A writer has stored an object again because its copy was damaged.
    mended: AtomicBool,
}

impl Objects {
    /// Touches no file.
    pub fn new(
        setup: &Setup,
        folder: Folder,
        findings: Arc<Findings>,
        state: PathBuf,
        scratch: PathBuf,
    ) -> Self {
        let texts = texts::Places::new(&setup.state, &setup.cache);
        let shared = Arc::new(Shared { state, scratch, texts, ..Shared::default() });
        Self { host: setup.host.clone(), folder, findings, sizes: setup.settings.objects, shared }
    }

    /// A whole blob of `machine`, checked.
    pub fn read(&self, machine: MachineId, blob: &BlobRef) -> Result<Vec<u8>, Problem> {
        let mut reader = BlobReader::new(self, machine, blob);
        let mut bytes = Vec::new();
        while let Some(chunk) = reader.next_chunk()? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    /// Says whether waiting may mend a problem. An object's name vouches for its bytes.
    fn judge(&self, machine: MachineId, problem: Problem) -> Problem {
        if !self.folder.is_present() {
            return problem;
        }
        self.folder.judge(machine, problem, self.host.clock.now())
    }

    fn sorter<const N: usize>(&self) -> Sorter<N> {
        Sorter::new(self.host.fs.clone(), &self.shared.scratch)
    }

    /// How many loose objects are worth a new generation. Its index is sent again whole, so a large store
    /// waits for more.
    fn loose_limit(&self, catalog: &Catalog) -> u64 {
        let indexed = catalog.generation.as_ref().map_or(0, |(_, table)| table.rules.objects);
        (indexed / 256).max(self.sizes.loose_objects as u64 * 8)
    }

    fn me(&self) -> MachineId {
        self.folder.me()
    }

    /// A name for something that is about to be written, which no sweep removes while `lease` lives.
    fn temporary(&self, lease: &mut Lease) -> String {
        let number = self.shared.temporaries.fetch_add(1, Ordering::Relaxed);
        let name = names::temporary(self.me(), number);
        lease.hold(&name);
        name
    }

    /// Makes the names of `files` durable, with those of the directories above them: an earlier process
    /// may have died between making one and syncing it.
    fn sync_names<'a>(&self, files: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let parent = |name: &'a str| name.rsplit_once('/').map_or("", |(dir, _)| dir);
        let root = names::root(self.me());
        let by_dir: BTreeMap<&str, &str> = files.into_iter().map(|file| (parent(file), file)).collect();
        for (mut dir, file) in by_dir {
            self.folder.sync_name(file)?;
            while dir.starts_with(&root) && !self.shared.durable_dirs.lock().contains(dir) {
                self.folder.sync_name(dir)?;
                dir = parent(dir);
            }
            let above = std::iter::successors(Some(parent(file)), |dir| Some(parent(dir)));
            let above = above.take_while(|dir| dir.starts_with(&root)).map(String::from);
            self.shared.durable_dirs.lock().extend(above);
        }
        Ok(())
    }
}
