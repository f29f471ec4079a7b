//! A place in a day's journal. The writer has written up to one, and the cache has read up to one.

use serde::{Deserialize, Serialize};

/// A place between two frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JournalCursor {
    pub offset: u64,
    /// The CRC of the frame that ends here, from which that of the next one continues.
    pub crc: u32,
}
