//! A machine with a small disk reads the other machines' objects only when a user asks for a file or a large value.
//!
//! Those objects may be left out of its sync, or be placeholders that download when they are read. So all work that nobody
//! has asked for must ask here before it reads any.

use leaflog_format::{BlobRef, MachineId, PathRef};

use super::Objects;
use crate::error::{Error, ErrorKind, Result};
use crate::tree::parts::Folds;
use crate::tree::{LargeTexts, is_of_kept_loser};

impl Objects {
    /// Whether the objects of `machine` are read only on demand.
    pub fn is_on_demand(&self, machine: MachineId) -> bool {
        self.on_demand && machine != self.me()
    }

    /// Whether that holds for the content of a record that `writer` has logged at `path`. It does not for the rare large
    /// values of Leaflog's own bookkeeping, which the engine needs. The kept loser of a conflict is a user's value.
    pub fn is_content_on_demand(&self, writer: MachineId, path: PathRef) -> bool {
        self.is_on_demand(writer) && (!path.is_reserved() || is_of_kept_loser(path))
    }
}

/// The texts of large values, without those that would have to be fetched on demand.
pub(crate) struct TextsAtHand<'a>(pub &'a Objects);

impl LargeTexts for TextsAtHand<'_> {
    fn folds(&self) -> &Folds {
        self.0.folds()
    }

    fn text(&self, writer: MachineId, blob: &BlobRef) -> Result<Vec<u8>> {
        if !self.0.is_on_demand(writer) {
            return LargeTexts::text(self.0, writer, blob);
        }
        self.0.private_text(blob).ok_or_else(|| {
            Error::new(
                ErrorKind::Pending,
                "this machine has yet to fetch a large value; `get` it, and try again",
            )
        })
    }
}
