//! The indexes that this process has built for logs of open days, kept so that the next look at the past need not build them again.
//!
//! Nothing here is trusted. Whoever takes an index first checks that the logs still have the bytes that it lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use leaflog_format::LogId;
use leaflog_format::index::Part;
use parking_lot::Mutex;

use super::ScratchBytes;

/// A day index that is not a file of the folder.
#[derive(Clone)]
pub(crate) struct BuiltIndex {
    pub bytes: Arc<ScratchBytes>,
    /// Its length, its hash and its highest version.
    pub part: Part,
}

/// Whoever builds the index holds the lock meanwhile, so that others wait for it and do not build it too.
type Slot = Arc<Mutex<Option<BuiltIndex>>>;

/// Each index, by the first of its logs.
#[derive(Default)]
pub(crate) struct KeptIndexes(Mutex<BTreeMap<LogId, Slot>>);

impl KeptIndexes {
    pub fn slot(&self, first_log: LogId) -> Slot {
        self.0.lock().entry(first_log).or_default().clone()
    }

    /// Drops each index for whose first log `is_useless` holds.
    pub fn drop_if(&self, is_useless: impl Fn(&LogId) -> bool) {
        self.0.lock().retain(|first_log, _| !is_useless(first_log));
    }
}
