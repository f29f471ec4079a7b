//! What this machine remembers of its own object store, in `state`, and the `CURRENT` that follows from it.

use std::path::Path;

use leaflog_format::objects::{Current, Meta, PackInfo, names};
use serde::{Deserialize, Serialize};

use super::Objects;
use super::catalog::read_current;
use super::upkeep::Awaiting;
use crate::error::{IoContext, Result};
use crate::host::if_present;

/// The contents of `ledger.json`. If that is lost, the machine only has to check and to wait again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Ledger {
    /// What `CURRENT` should say.
    pub current: Current,
    /// The length of its generation's packs together.
    pub indexed_bytes: u64,
    /// The engine's revision when a build last compared the references with the files.
    pub surveyed: Option<u64>,
    /// Whether the last build left packs for later, because the disk had no room for their copies.
    pub has_postponed: bool,
    pub awaiting: Option<Awaiting>,
    /// The packs that a build has finished, until that build ends. If it is killed, the next one goes on with them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub built: Vec<PackInfo>,
}

impl Objects {
    /// Replaces a JSON file in `state`.
    pub(super) fn save_state(&self, path: &Path, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value).expect("numbers and text serialise");
        self.host.fs.create_private_dirs(path.parent().unwrap_or(path)).at("write", path)?;
        self.host.fs.replace(path, &bytes).at("write", path)
    }

    fn saved_ledger(&self) -> Result<Option<Ledger>> {
        let path = self.shared.state.join("ledger.json");
        let bytes = if_present(self.host.fs.read(&path, Meta::MAX_BYTES)).at("read", &path)?;
        // One that does not parse is as good as lost, which costs only time.
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn load_ledger(&self) -> Result<Ledger> {
        let anew = || Ledger { current: self.published_current().unwrap_or_default(), ..Ledger::default() };
        Ok(self.saved_ledger()?.unwrap_or_else(anew))
    }

    /// The length of this machine's packs in use. It neither reads the folder nor waits for anyone who does.
    pub fn pack_bytes(&self) -> Result<u64> {
        let Ledger { current, indexed_bytes, .. } = self.saved_ledger()?.unwrap_or_default();
        Ok(current.packs.iter().fold(indexed_bytes, |sum, pack| sum.saturating_add(pack.bytes)))
    }

    /// Whether files that nothing needs are still there, because a peer or a reader is awaited or the disk had no room.
    pub fn has_leftovers(&self) -> Result<bool> {
        let ledger = self.ledger()?;
        Ok(ledger.awaiting.is_some() || ledger.has_postponed)
    }

    fn published_current(&self) -> Option<Current> {
        // A `CURRENT` that cannot be read counts as none, and so is published again.
        read_current(&self.folder, self.me()).ok()
    }

    pub(super) fn ledger(&self) -> Result<Ledger> {
        let mut slot = self.shared.ledger.lock();
        let ledger = slot.take().map_or_else(|| self.load_ledger(), Ok)?;
        Ok(slot.insert(ledger).clone())
    }

    /// Changes the ledger durably, and then publishes `CURRENT` unless the folder has one as new.
    /// A newer one may be a twin's. If each twin outbid the other with no change to tell of, they would never stop.
    pub(super) fn update_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> Result<T> {
        let mut slot = self.shared.ledger.lock();
        let old = slot.take().map_or_else(|| self.load_ledger(), Ok)?;
        let mut new = old.clone();
        let result = change(&mut new);
        let published_counter = self.published_current().map_or(0, |current| current.counter);
        if new.current != old.current {
            new.current.counter = published_counter.max(old.current.counter).saturating_add(1);
        }
        if new != old {
            self.save_state(&self.shared.state.join("ledger.json"), &new)?;
        }
        let current = &slot.insert(new).current;
        if current.counter > published_counter {
            self.folder.replace(&names::current(self.me()), &current.encode())?;
        }
        Ok(result)
    }
}
