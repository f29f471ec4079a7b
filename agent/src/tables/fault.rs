//! What can go wrong between the tree and SQLite, and what a caller is told of it.

use rusqlite::ErrorCode;

use crate::error::{Error, ErrorKind};

pub(super) enum Fault {
    Sqlite(rusqlite::Error),
    Store(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

/// SQLite's words, without the statement that they are about.
pub(super) fn cause(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    }
}

/// Whether the computer has refused the work, so that neither the file nor the statement is to blame.
pub(super) fn is_of_the_system(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    matches!(
        error.sqlite_error_code(),
        Some(
            DiskFull
                | SystemIoFailure
                | OutOfMemory
                | CannotOpen
                | PermissionDenied
                | ReadOnly
                | DatabaseBusy
        )
    )
}

pub(super) fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

impl Fault {
    pub fn into_error(self) -> Error {
        let error = match self {
            Fault::Store(error) => return error,
            Fault::Sqlite(error) => error,
        };
        let (kind, advice) = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => {
                (ErrorKind::Busy, "; another program has locked their file, and must only read it")
            }
            Some(ErrorCode::DiskFull) => (ErrorKind::Io, "; free some space and try again"),
            Some(ErrorCode::TooBig) => (ErrorKind::TooLarge, "; a row may have 1 GB"),
            _ if is_damage(&error) => (ErrorKind::Cache, "; they are built anew, so try again"),
            _ => (ErrorKind::Io, ""),
        };
        Error::new(
            kind,
            format_args!("the tables in this machine's home cannot be used: {}{advice}", cause(&error)),
        )
    }
}
