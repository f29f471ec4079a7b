//! Refuses a batch that is past the limits, before planning spends time and memory on it.

use super::{Batch, Op, Target};
use crate::error::Result;
use crate::json::Doc;
use crate::limits::{Allowance, check_text_size};

impl Batch {
    /// Fails if the fields that the operations name are too many, or too long, for one batch.
    pub(crate) fn check_size(&self) -> Result<()> {
        let mut left = Allowance::WHOLE;
        for op in &self.ops {
            match op {
                Op::Put(at, doc)
                | Op::Patch(at, doc)
                | Op::Merge(at, doc)
                | Op::Add { under: at, doc, .. } => {
                    let path_bytes = match at {
                        Target::Path(path) => path.as_ref().bytes().len(),
                        Target::Added(_, rest) => rest.len(),
                    };
                    count_fields(&mut left, path_bytes, doc)?;
                }
                Op::Text(_, edit) => check_text_size(edit.len())?,
                // An import and a load cut their own batches.
                Op::Row { .. }
                | Op::AddNamed { .. }
                | Op::Remove(_)
                | Op::Increment { .. }
                | Op::Test(..)
                | Op::IfMatch(..)
                | Op::IfNoneMatch(..) => {}
            }
        }
        Ok(())
    }
}

fn count_fields(left: &mut Allowance, path_bytes: usize, doc: &Doc) -> Result<()> {
    left.take(path_bytes, if let Doc::Value(text) = doc { text.len() } else { 0 })?;
    let Doc::Object(fields) = doc else { return Ok(()) };
    fields.iter().try_for_each(|(key, value)| count_fields(left, path_bytes + 1 + key.len(), value))
}
