//! How much one write may hold. The limits on paths and nesting belong to the format.

use leaflog_format::{MAX_DATA_BYTES, MAX_INLINE_BYTES, MAX_LOG_RECORDS};

use crate::error::{Error, ErrorKind, Result};

/// The longest string or array, as JSON text. It is also the most JSON that is read into memory at once.
pub(crate) const MAX_VALUE_BYTES: usize = 64 << 20;
/// A batch never spans logs, and may be added to one that is not empty.
const MAX_BATCH_FIELDS: usize = MAX_LOG_RECORDS as usize / 2;
const MAX_BATCH_BYTES: usize = MAX_DATA_BYTES as usize / 2;
/// More than a payload needs besides its path and value.
const FIELD_BYTES: usize = 100;

/// What is left of a batch's limits.
pub(crate) struct Allowance {
    fields: usize,
    bytes: usize,
}

impl Allowance {
    pub const WHOLE: Self = Self { fields: MAX_BATCH_FIELDS, bytes: MAX_BATCH_BYTES };

    /// Counts one field, by the lengths of its full path and of its value.
    pub fn take(&mut self, path_bytes: usize, value_bytes: usize) -> Result<()> {
        if value_bytes > MAX_VALUE_BYTES {
            let limit = format!("a string or array may have {} MiB", MAX_VALUE_BYTES >> 20);
            return Err(Error::new(
                ErrorKind::TooLarge,
                format_args!("{limit}; split it, or store it as a file"),
            ));
        }
        let bytes = FIELD_BYTES + path_bytes + value_bytes.min(MAX_INLINE_BYTES);
        let (Some(fields), Some(bytes)) = (self.fields.checked_sub(1), self.bytes.checked_sub(bytes)) else {
            let limits =
                format!("a batch may have {MAX_BATCH_FIELDS} fields and {} MiB", MAX_BATCH_BYTES >> 20);
            return Err(Error::new(
                ErrorKind::TooLarge,
                format_args!("{limits}; split it, or use `agent import`"),
            ));
        };
        *self = Self { fields, bytes };
        Ok(())
    }
}
