//! The counts in the summary of a command with -r.

use serde::{Deserialize, Serialize};

use crate::error::ErrorKind;

/// How a file that is now in its place compares with what was there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    New,
    Changed,
    Unchanged,
}

/// What was stored or written. The command and its call each count their own part, and `--json` prints the sum.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// The files that are new, changed or unchanged.
    pub files: u64,
    /// Their total length.
    pub bytes: u64,
    pub new: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// The files that were in the store, and no longer are.
    pub removed: u64,
    /// What was left out with a warning. Here and below, a directory counts once, whatever is in it.
    pub skipped: u64,
    /// Those of the skipped that make the command fail.
    pub failed: u64,
    /// What was left out because of `--exclude`.
    pub excluded: u64,
    /// The kind of the last failure, unless an earlier one was damage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<ErrorKind>,
}

impl Tally {
    pub fn add_file(&mut self, outcome: Outcome, bytes: u64) {
        self.files += 1;
        self.bytes += bytes;
        match outcome {
            Outcome::New => self.new += 1,
            Outcome::Changed => self.changed += 1,
            Outcome::Unchanged => self.unchanged += 1,
        }
    }

    pub fn add_failure(&mut self, kind: ErrorKind) {
        self.skipped += 1;
        self.failed += 1;
        if self.cause != Some(ErrorKind::Damaged) {
            self.cause = Some(kind);
        }
    }

    /// Adds what the sender of the files has left out to this tally, which is their receiver's.
    pub fn with_omissions_of(self, sender: Self) -> Self {
        Self {
            skipped: self.skipped + sender.skipped,
            failed: self.failed + sender.failed,
            excluded: self.excluded + sender.excluded,
            cause: sender.cause.or(self.cause),
            ..self
        }
    }
}
