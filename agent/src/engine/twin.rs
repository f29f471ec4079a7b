//! Twins.

use leaflog_format::{LogId, LogPart};

use super::Engine;
use crate::error::{Error, Result};

pub(super) struct Sign(String);

impl Sign {
    pub fn file(name: &str) -> Self {
        Self(format!("{name} is not one that this machine wrote"))
    }

    pub fn records_in(log: &LogId) -> Self {
        Self(format!("{} has records that this machine did not write", log.file(LogPart::Records)))
    }

    pub fn receipt(from: &str) -> Self {
        Self(format!("{from} has seen more of this machine than it wrote"))
    }

    pub fn error(&self) -> Error {
        Error::refused(format_args!("this machine has been cloned or restored: {}", self.0))
    }
}

impl Engine {
    pub(super) fn meet_twin(&mut self, sign: Sign) -> Error {
        self.twin.get_or_insert(sign).error()
    }

    pub(super) fn check_whereabouts(&mut self) -> Result<()> {
        Ok(())
    }

    pub(super) fn leave_if_twin(&mut self) -> Result<()> {
        self.twin.as_ref().map_or(Ok(()), |sign| Err(sign.error()))
    }
}
