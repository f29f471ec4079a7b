//! The object store: large values and files, as chunks named by their SHA-256.
//!
//! An object is a *loose* file, or lies in a *pack*. A *generation* is one index of all of a machine's packs, and the
//! file `CURRENT` names the latest generation and the packs that were written since. A *blob* is the bytes of one file
//! or large value, and a *reference* is a record that needs a blob. A *build* makes a new generation, and a *sweep*
//! removes the files that no reference needs.
//!
//! These rules always hold:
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
mod generation;
mod jobs;
mod leases;
mod ledger;
mod loose;
mod measure;
mod on_demand;
mod operation;
mod pack;
mod pack_hashes;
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
mod walk;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use leaflog_format::objects::names;
use leaflog_format::{BlobRef, MachineId};
use parking_lot::Mutex;

pub(crate) use self::announcement::{announced_generation, announcement_path, is_announcement};
pub(crate) use self::arrival::ArrivalChecker;
pub(crate) use self::build::Effort;
pub use self::build::PackBuild;
use self::catalog::Catalog;
pub use self::examine::PackHealth;
pub(crate) use self::examine::{Blobs, Depth};
use self::leases::{Lease, Leases};
use self::ledger::Ledger;
pub(crate) use self::measure::Measurer;
pub(crate) use self::on_demand::TextsAtHand;
pub(crate) use self::operation::{OnProgress, Operation, References, UNWATCHED};
pub(crate) use self::reader::BlobReader;
pub(crate) use self::retire::MAX_WORKERS;
pub(crate) use self::staged::{Adoption, Staged};
pub use self::sweep::Retirement;
pub(crate) use self::sweep::Scope;
pub(crate) use self::upkeep::Announcer;
pub(crate) use self::writer::BlobWriter;
use crate::error::{Error, Result};
use crate::folder::{Findings, Folder};
use crate::host::Host;
use crate::problem::Problem;
use crate::settings::{ObjectSizes, Setup};
use crate::sorter::Sorter;
use crate::tree::parts::Folds;

/// Every machine's objects for reading, and this machine's for writing.
#[derive(Clone)]
pub(crate) struct Objects {
    host: Host,
    folder: Folder,
    findings: Arc<Findings>,
    sizes: ObjectSizes,
    on_demand: bool,
    shared: Arc<SharedState>,
    folds: Arc<Folds>,
}

/// What all clones of one [`Objects`] have in common.
#[derive(Default)]
struct SharedState {
    /// This machine's private directory for the object store.
    state: PathBuf,
    /// Where references are sorted.
    scratch: PathBuf,
    /// Where the private copies of large values are.
    texts: texts::TextDirs,
    /// What was last seen of each machine's packs.
    catalogs: Mutex<BTreeMap<MachineId, Arc<Catalog>>>,
    leases: Arc<Leases>,
    staged: staged::Registry,
    /// Held by whatever builds or sweeps.
    operation: Mutex<()>,
    /// Held while the list of the files that this machine has written is appended to.
    claiming: Mutex<()>,
    /// Read when it is first needed.
    ledger: Mutex<Option<Ledger>>,
    /// Directories whose own names this process has made durable.
    durable_dirs: Mutex<BTreeSet<String>>,
    /// The number in the name of the next temporary file.
    next_temporary: AtomicU64,
    failed_offsets: Mutex<arrival::FailedOffsets>,
    /// The machines whose missing files a user has given up on.
    given_up: Mutex<BTreeSet<MachineId>>,
    schedule: Mutex<upkeep::UpkeepSchedule>,
    writers_ended: AtomicU64,
    /// Since upkeep last looked, a writer has left packs that nothing needs, or has met damage.
    untidy: AtomicBool,
    /// A writer has stored an object again because its copy was damaged.
    mended: AtomicBool,
}

impl Objects {
    /// This touches no file.
    pub fn new(
        setup: &Setup,
        folder: Folder,
        findings: Arc<Findings>,
        state: PathBuf,
        scratch: PathBuf,
    ) -> Self {
        let texts = texts::TextDirs::new(&setup.state, &setup.cache);
        // The numbers differ from those of earlier processes, whose leftovers the folder may refuse to delete.
        let next_temporary = AtomicU64::new(setup.host.clock.now().0);
        let shared =
            Arc::new(SharedState { state, scratch, texts, next_temporary, ..SharedState::default() });
        Self {
            host: setup.host.clone(),
            folder,
            findings,
            sizes: setup.settings.objects,
            on_demand: setup.settings.files_on_demand,
            shared,
            folds: Arc::new(Folds::new(setup.host.random.clone())),
        }
    }

    /// Reads a whole blob of `machine`, and checks it.
    pub fn read(&self, machine: MachineId, blob: &BlobRef) -> Result<Vec<u8>, Problem> {
        let mut reader = BlobReader::new(self, machine, blob);
        let mut bytes = Vec::new();
        while let Some(chunk) = reader.next_chunk()? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    pub fn set_given_up(&self, machines: BTreeSet<MachineId>) {
        *self.shared.given_up.lock() = machines;
    }

    /// The error for a user who cannot read a file of `machine`. Nobody should wait for what has been given up.
    pub fn error_of_read(&self, machine: MachineId, problem: Problem) -> Error {
        let is_lost =
            !problem.reason.may_be_whole() && self.folder.is_present() && !self.is_on_demand(machine);
        if is_lost && self.shared.given_up.lock().contains(&machine) {
            return Error::from(Problem { damaged: true, ..problem })
                .and("its machine has been given up, so store the file again or remove it");
        }
        if self.is_on_demand(machine) {
            Error::of_file_on_demand(problem, &names::root(machine))
        } else {
            problem.into()
        }
    }

    /// Marks a problem as damage if waiting will not mend it. Nothing is damage while the folder is away.
    fn judge(&self, machine: MachineId, problem: Problem) -> Problem {
        if !self.folder.is_present() {
            return problem;
        }
        self.folder.judge(machine, problem, self.host.clock.now())
    }

    fn sorter<const N: usize>(&self) -> Sorter<[u8; N]> {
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
        let number = self.shared.next_temporary.fetch_add(1, Ordering::Relaxed);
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
