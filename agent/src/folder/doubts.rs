//! What readers have failed to read, until the engine has looked into it.
//!
//! A failed read proves nothing: the reader may hold an old snapshot, whose files compaction has since replaced. So a
//! reader only raises a *doubt*. The next pass verifies that file or those bytes again, against the present state, and
//! the status names whatever fails then.

use std::collections::BTreeSet;

use leaflog_format::NodePath;
use parking_lot::Mutex;

use crate::error::Error;

#[derive(Default)]
pub(crate) struct Doubts(Mutex<Doubted>);

#[derive(Default)]
pub(crate) struct Doubted {
    /// The names of logs, indexes and merged tables.
    pub files: BTreeSet<String>,
    /// The paths of records whose bytes lie outside the logs.
    pub records: BTreeSet<NodePath>,
}

impl Doubts {
    pub fn doubt_file(&self, name: &str) {
        self.0.lock().files.insert(name.into());
    }

    /// Doubts the file that an error is about, if it is about one.
    pub fn doubt_file_of(&self, error: &Error) {
        if let Some(name) = error.file() {
            self.doubt_file(name);
        }
    }

    pub fn doubt_record(&self, path: &NodePath) {
        self.0.lock().records.insert(path.clone());
    }

    pub fn is_empty(&self) -> bool {
        let doubted = self.0.lock();
        doubted.files.is_empty() && doubted.records.is_empty()
    }

    pub fn take(&self) -> Doubted {
        std::mem::take(&mut self.0.lock())
    }
}
