//! How much one write may hold. The limits on paths and nesting belong to the format.

use leaflog_format::{MAX_DATA_BYTES, MAX_INLINE_BYTES, MAX_LOG_RECORDS};

use crate::error::{Error, ErrorKind, Result};

/// The longest string or array, as JSON text. It is also the most JSON that is read into memory at once.
pub(crate) const MAX_VALUE_BYTES: usize = 64 << 20;
/// The longest text, as UTF-8. Even with every character escaped, its JSON is within [`MAX_VALUE_BYTES`].
pub(crate) const MAX_TEXT_BYTES: usize = 8 << 20;
/// A batch may take half of a log, because it never spans logs, and may be added to one that is not empty.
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
        check_value_size(value_bytes)?;
        let bytes = FIELD_BYTES + path_bytes + value_bytes.min(MAX_INLINE_BYTES);
        if self.fields == 0 || self.bytes < bytes {
            let limits =
                format!("a batch may have {MAX_BATCH_FIELDS} fields and {} MiB", MAX_BATCH_BYTES >> 20);
            return Err(too_large(&limits, "use `agent import`"));
        }
        self.fields -= 1;
        self.bytes -= bytes;
        Ok(())
    }
}

/// Refuses a string or an array whose JSON text has more than [`MAX_VALUE_BYTES`].
pub(crate) fn check_value_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        let limit = format!("a string or array may have {} MiB", MAX_VALUE_BYTES >> 20);
        return Err(too_large(&limit, "store it as a file"));
    }
    Ok(())
}

/// Refuses a text, or a Yjs update, of more than [`MAX_TEXT_BYTES`].
pub(crate) fn check_text_size(bytes: usize) -> Result<()> {
    if bytes > MAX_TEXT_BYTES {
        let limit = format!("a text, or an update of one, may have {} MiB", MAX_TEXT_BYTES >> 20);
        return Err(too_large(&limit, "store it as a file"));
    }
    Ok(())
}

fn too_large(limit: &str, alternative: &str) -> Error {
    Error::new(ErrorKind::TooLarge, format_args!("{limit}; split it, or {alternative}"))
}
