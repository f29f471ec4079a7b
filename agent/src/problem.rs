//! A file of the folder that cannot be used yet. Late is different from broken, so this is not an error.

use std::{fmt, io};

use leaflog_format::Malformed;
use serde::{Deserialize, Serialize};

/// Why a file is not verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Reason {
    /// It is not there.
    Missing,
    /// It has fewer bytes than its writer announced.
    Short,
    /// Reading it fails or hangs, as a cloud placeholder's does.
    Unreadable,
    /// Its bytes are not those that its writer announced.
    Mismatched,
    /// A cloud drive has taken its bytes off this disk, and they have not come back.
    Evicted,
}

impl Reason {
    /// Whether nothing is known against the file's bytes, which are merely out of reach.
    pub(crate) fn may_be_whole(self) -> bool {
        matches!(self, Reason::Unreadable | Reason::Evicted)
    }
}

/// A file that is not verified, and why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Problem {
    /// Its path within the folder, with `/` between the parts. In an encrypted store, it counts from the store's
    /// [directory](crate::Encryption::directory).
    pub file: String,
    /// What is wrong with it.
    pub reason: Reason,
    /// Whether waiting is not expected to mend it.
    pub damaged: bool,
    /// For a file that is unreadable, what the operating system has said, or which key is lacking.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

impl Problem {
    pub(crate) fn new(file: impl Into<String>, reason: Reason) -> Self {
        Self { file: file.into(), reason, damaged: false, cause: None }
    }

    pub(crate) fn unreadable(file: impl Into<String>, cause: &str) -> Self {
        Self { cause: Some(cause.into()), ..Self::new(file, Reason::Unreadable) }
    }

    pub(crate) fn io(file: impl Into<String>, error: &io::Error) -> Self {
        let reason = match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => Reason::Missing,
            io::ErrorKind::FileTooLarge => Reason::Mismatched,
            _ => Reason::Unreadable,
        };
        Self { cause: (reason == Reason::Unreadable).then(|| error.to_string()), ..Self::new(file, reason) }
    }

    pub(crate) fn malformed(file: impl Into<String>, malformed: Malformed) -> Self {
        Self::new(file, if malformed == Malformed::Short { Reason::Short } else { Reason::Mismatched })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Reason::Missing => "missing",
            Reason::Short => "short",
            Reason::Unreadable => "unreadable",
            Reason::Mismatched => "mismatched",
            Reason::Evicted => "evicted",
        })
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}", self.file, self.reason)?;
        match &self.cause {
            _ if self.damaged => write!(f, " (damaged)"),
            Some(cause) => write!(f, " ({cause})"),
            None => Ok(()),
        }
    }
}
