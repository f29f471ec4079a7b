//! The one error type. Its kind says what a caller can do next; its text names the cause and the next step.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::host::is_out_of_descriptors;
use crate::problem::{Problem, Reason};

/// What to do about a file that is evicted.
pub(crate) const EVICTED_ADVICE: &str =
    "have the sync tool download it and keep the folder on this disk, with \"Keep Downloaded\" or the like";
/// What to do when no more files can be opened.
pub(crate) const DESCRIPTOR_ADVICE: &str = "raise the limit on open files, for example with `ulimit -n 1024`";

/// The result of anything that Leaflog does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something was not done.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    detail: Option<Box<Detail>>,
}

/// What Leaflog's own code may need to know of an error, beyond its kind.
#[derive(Clone, Debug)]
enum Detail {
    /// It is about this file of the folder.
    File(String),
    /// The operating system has given this.
    System(io::ErrorKind),
    /// A file that is no longer needed could not be deleted.
    Tidying,
    /// An encrypted store cannot be joined without a key or a code.
    NeedsCredential,
    /// The request reaches beyond what its token allows.
    Forbidden,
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

    /// The file of the folder that it is about, if it is about one.
    pub(crate) fn file(&self) -> Option<&str> {
        if let Detail::File(file) = self.detail.as_deref()? { Some(file) } else { None }
    }

    fn system_kind(&self) -> Option<io::ErrorKind> {
        if let Detail::System(kind) = self.detail.as_deref()? { Some(*kind) } else { None }
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        matches!(self.system_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    /// Whether a disk is read-only, at least for this user.
    pub(crate) fn is_read_only(&self) -> bool {
        matches!(
            self.system_kind(),
            Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)
        )
    }

    /// Whether it only says that a file which is no longer needed has stayed.
    pub(crate) fn is_of_tidying(&self) -> bool {
        matches!(self.detail.as_deref(), Some(Detail::Tidying))
    }

    /// The same error, for which [`is_of_tidying`](Self::is_of_tidying) holds.
    pub(crate) fn of_tidying(self) -> Self {
        self.with(Detail::Tidying)
    }

    fn with(self, detail: Detail) -> Self {
        Self { detail: Some(Box::new(detail)), ..self }
    }

    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), detail: None }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    /// The refusal to join the encrypted store in `folder` as if it were a plain one.
    pub(crate) fn needs_credential(folder: &Path) -> Self {
        Self::refused(format_args!(
            "the store in {} is encrypted; join it with --join and --recovery-key-file, or with --join and the \
             --store-code that `agent status` shows on a member",
            folder.display()
        ))
        .with(Detail::NeedsCredential)
    }

    pub(crate) fn is_for_want_of_credential(&self) -> bool {
        matches!(self.detail.as_deref(), Some(Detail::NeedsCredential))
    }

    /// The refusal of a request that reaches beyond what its token allows.
    pub(crate) fn forbidden(message: impl fmt::Display) -> Self {
        Self::refused(message).with(Detail::Forbidden)
    }

    pub(crate) fn is_forbidden(&self) -> bool {
        matches!(self.detail.as_deref(), Some(Detail::Forbidden))
    }

    /// The refusal of `what`, which the store's format cannot hold.
    pub(crate) fn needs_upgrade(what: &str) -> Self {
        Self::refused(format_args!("{what} needs format 2, and this store has format 1; run `agent upgrade`"))
    }

    /// The same kind of error, with `context` in front of its text.
    pub(crate) fn within(self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// The same kind of error, with `more` after its text.
    pub(crate) fn and(self, more: impl fmt::Display) -> Self {
        Self { message: format!("{}; {more}", self.message), ..self }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let (kind, advice) = match problem.reason {
            _ if problem.damaged => (ErrorKind::Damaged, "run `agent verify` to see all damage"),
            Reason::Evicted => (ErrorKind::Pending, EVICTED_ADVICE),
            _ => (ErrorKind::Pending, "`agent wait` returns once it has arrived"),
        };
        Self::new(kind, format_args!("{problem}; {advice}")).with(Detail::File(problem.file))
    }
}

impl Error {
    /// The error for a file that this machine does not await, so that `agent wait` would not help.
    pub(crate) fn of_file_on_demand(problem: Problem, objects_dir: &str) -> Self {
        if problem.damaged {
            return problem.into();
        }
        // Without that directory's indexes, it is not known which file in it has the bytes.
        let advice = format!(
            "this machine keeps files on demand, so have the sync tool download {objects_dir}, and try again"
        );
        Self::new(ErrorKind::Pending, format_args!("{problem}; {advice}")).with(Detail::File(problem.file))
    }
}

impl From<leaflog_cache::Error> for Error {
    fn from(error: leaflog_cache::Error) -> Self {
        match &error {
            leaflog_cache::Error::Io(cause) => Self::of_system(
                format_args!("the cache in this machine's home cannot be used: {cause}"),
                cause,
            ),
            leaflog_cache::Error::Damaged(_) => Self::new(ErrorKind::Cache, error),
        }
    }
}

impl Error {
    /// The error for a refusal by the operating system, with the cure if there is a usual one.
    pub(crate) fn of_system(message: impl fmt::Display, cause: &io::Error) -> Self {
        let error = Self::new(ErrorKind::Io, message).with(Detail::System(cause.kind()));
        if error.is_out_of_space() {
            error.and("free some space and try again")
        } else if error.is_read_only() {
            error.and("give this user access to it, or mount it for writing, and try again")
        } else if is_out_of_descriptors(cause) {
            error.and(DESCRIPTOR_ADVICE)
        } else {
            error
        }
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
            Error::of_system(format_args!("cannot {action} {}: {error}", path.display()), &error)
        })
    }
}
