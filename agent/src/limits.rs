//! How much one write may hold. The limits on paths and nesting belong to the format.

use leaflog_format::{MAX_DATA_BYTES, MAX_INLINE_BYTES, MAX_LOG_RECORDS};

use crate::batch::{Batch, Op, Target};
use crate::error::{Error, ErrorKind, Result};
use crate::json::Doc;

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

    fn take_doc(&mut self, path_bytes: usize, doc: &Doc) -> Result<()> {
        self.take(path_bytes, if let Doc::Value(text) = doc { text.len() } else { 0 })?;
        let Doc::Object(fields) = doc else { return Ok(()) };
        fields.iter().try_for_each(|(key, value)| self.take_doc(path_bytes + 1 + key.len(), value))
    }
}

/// Refuses a batch that names too much, before planning spends time and memory on it.
pub(crate) fn check_batch(batch: &Batch) -> Result<()> {
    let mut left = Allowance::WHOLE;
    batch.ops.iter().try_for_each(|op| match op {
        Op::Put(at, doc) | Op::Patch(at, doc) | Op::Merge(at, doc) | Op::Add { under: at, doc, .. } => {
            match at {
                Target::Path(path) => left.take_doc(path.as_ref().bytes().len(), doc),
                Target::Added(_, rest) => left.take_doc(rest.len(), doc),
            }
        }
        // An import cuts its own batches.
        Op::Row { .. } | Op::Remove(_) | Op::Test(..) | Op::IfMatch(..) => Ok(()),
    })
}
