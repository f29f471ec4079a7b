//! Why a machine may not write under its id any more.

use leaflog_format::{LogId, LogPart};
use serde::{Deserialize, Serialize};

use crate::error::Error;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Sign {
    pub why: String,
    /// Whether the id has two histories already. If not, the state is a copy that has written nothing yet.
    #[serde(rename = "twin")]
    pub is_twin: bool,
    /// Whether it is only treated as a twin, because another machine has taken it over.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_taken_over: bool,
}

impl Sign {
    fn twin(why: String) -> Self {
        Self { why, is_twin: true, is_taken_over: false }
    }

    pub fn copied_state(why: &str) -> Self {
        Self { why: why.into(), is_twin: false, is_taken_over: false }
    }

    pub fn taken_over_by(heir: &str) -> Self {
        Self { why: format!("{heir} has taken it over"), is_twin: true, is_taken_over: true }
    }

    pub fn foreign_file(name: &str) -> Self {
        Self::twin(format!("{name} is not one that it wrote"))
    }

    pub fn foreign_records(log: &LogId) -> Self {
        Self::twin(format!("{} has records that it did not write", log.file(LogPart::Records)))
    }

    pub fn foreign_receipt(from: &str) -> Self {
        Self::twin(format!("{from} has seen writes of it that it did not make"))
    }

    pub fn retired_by_twin() -> Self {
        Self::twin("its twin has said so".into())
    }

    /// What work under the old id fails with.
    pub fn error(&self) -> Error {
        let why = &self.why;
        let what = if self.is_taken_over { "was thought to be gone" } else { "has been cloned or restored" };
        Error::refused(format_args!("this machine {what} ({why}) and takes a new id; try again"))
    }
}
