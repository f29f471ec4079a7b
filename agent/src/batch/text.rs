//! The operations on texts.

use super::{Batch, Op, Target};
use crate::error::Result;
use crate::limits::check_text_size;

#[derive(Clone, Debug)]
pub(crate) enum TextEdit {
    /// Makes the changes that lead to `text` from `base` or, without that, from the present text.
    Put { text: String, base: Option<String> },
    /// Its numbers count code points.
    Splice { at: usize, delete: usize, insert: String },
    /// A Yjs update, for the text with this id or for any.
    Update { id: Option<String>, bytes: Vec<u8> },
}

impl TextEdit {
    /// The length of what it may insert.
    pub(super) fn len(&self) -> usize {
        match self {
            TextEdit::Put { text, .. } | TextEdit::Splice { insert: text, .. } => text.len(),
            TextEdit::Update { bytes, .. } => bytes.len(),
        }
    }
}

impl Batch {
    fn edit_text(&mut self, path: &str, edit: TextEdit) -> Result<&mut Self> {
        check_text_size(edit.len())?;
        Ok(self.push(Op::Text(Target::parse(path)?, edit)))
    }

    /// Makes `path` a *text*, or edits the one that is there by the difference. A text reads as a string, and edits that machines
    /// make while they are apart all survive.
    ///
    /// `base` is the string that the edit began from. With it, what others have changed here since then is kept.
    pub fn put_text(&mut self, path: &str, text: &str, base: Option<&str>) -> Result<&mut Self> {
        self.edit_text(path, TextEdit::Put { text: text.into(), base: base.map(String::from) })
    }

    /// Deletes so many characters of the text at `path`, from the position `at`, and inserts others there. It makes a text of
    /// nothing or of a string. Both numbers count Unicode code points, as [`str::chars`] does.
    pub fn splice(&mut self, path: &str, at: usize, delete: usize, insert: &str) -> Result<&mut Self> {
        self.edit_text(path, TextEdit::Splice { at, delete, insert: insert.into() })
    }

    /// Applies a Yjs update, in version 1 of its encoding, to the text at `path`. The document's `Y.Text` is named `text`.
    ///
    /// The commit fails with [`Condition`](crate::ErrorKind::Condition) if the update builds on one that this machine lacks, or
    /// if the text no longer has the [`id`](crate::TextUpdate::id) that is given.
    pub fn update_text(&mut self, path: &str, update: &[u8], id: Option<&str>) -> Result<&mut Self> {
        self.edit_text(path, TextEdit::Update { id: id.map(String::from), bytes: update.into() })
    }
}
