//! The one error type. Its kind says what a caller can do next; its text names the cause and the next step.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::problem::Problem;

/// The result of anything that Leaflog does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was not done.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is not well formed: broken JSON, a bad path. Nothing was written.
    Invalid,
    /// The input is past one of the stated limits. Nothing was written.
    TooLarge,
    /// The input is well formed, but the store is not in a state to take it. Nothing was written.
    Refused,
    /// There is no such thing, and the store is complete.
    NotFound,
    /// It is not here yet, and files are known to be on their way. Ask again later.
    Pending,
    /// A file does not hold what it should.
    Damaged,
    /// A condition did not hold. Nothing was written.
    Condition,
    /// Another process has this machine's state open.
    Busy,
    /// The operating system refused or failed.
    Io,
    /// The cache is damaged. It is rebuilt at once, so the same call can be made again.
    Cache,
}

impl Error {
    /// The error for a writer of the caller's that has failed.
    pub(crate) fn output(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, format_args!("cannot write the output: {error}"))
    }

    /// Whether it only says that a file of the folder is late or damaged.
    pub(crate) fn is_about_a_file(&self) -> bool {
        matches!(self.kind(), ErrorKind::Pending | ErrorKind::Damaged)
    }

    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// The same kind of error, with `context` in front of its text.
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{context}: {}", self.message))
    }

    /// The same kind of error, with `more` after its text.
    pub(crate) fn and(self, more: impl fmt::Display) -> Self {
        Self::new(self.kind, format_args!("{}; {more}", self.message))
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        if problem.damaged {
            Self::new(ErrorKind::Damaged, format_args!("{problem}; run `agent verify` to see all damage"))
        } else {
            Self::new(ErrorKind::Pending, format_args!("{problem}; `agent wait` returns once it has arrived"))
        }
    }
}

impl From<leaflog_cache::Error> for Error {
    fn from(error: leaflog_cache::Error) -> Self {
        let damaged = matches!(error, leaflog_cache::Error::Damaged { .. });
        Self::new(if damaged { ErrorKind::Cache } else { ErrorKind::Io }, error)
    }
}

/// Names the action and the file in an operating-system error.
pub(crate) trait IoContext<T> {
    /// `action` is a verb, such as "write".
    fn at(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn at(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    "; free some space and try again"
                }
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    "; give this user access to it, or mount it for writing, and try again"
                }
                _ => "",
            };
            Error::new(ErrorKind::Io, format_args!("cannot {action} {}: {error}{advice}", path.display()))
        })
    }
}
