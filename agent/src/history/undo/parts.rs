//! Reverses an edit of a text, or a change to a counter, and keeps all that has been typed or counted since.

use leaflog_format::parts::{Role, name_of};
use leaflog_format::{Kind, PathRef};

use super::reversal::Reversal;
use crate::batch::{Op, TextEdit};
use crate::error::Result;
use crate::json::Doc;
use crate::tree::Shown;
use crate::tree::parts::Part;

impl Reversal<'_> {
    /// Says whether it has dealt with `path`, which it does if the batch changed a text or counter that is still there.
    pub fn reverse_parts(
        &mut self,
        path: PathRef,
        before: Option<&Doc>,
        after: Option<&Doc>,
    ) -> Result<bool> {
        let Some((present, Shown::Leaf(head))) = self.present(path)? else { return Ok(false) };
        let Shown::Leaf(then) = self.after.read(path)?.1 else { return Ok(false) };
        let Some(after) = after.filter(|_| head.kind.is_head() && head.kind == then.kind) else {
            return Ok(false);
        };
        let now = self.restoration.now.leaf_doc(present.as_ref(), &head)?;
        // One that an undo has brought back has another id, and perhaps another path.
        let is_same_one = head.version == then.version || self.undos.includes(head.batch_version());
        let old = match before {
            Some(before) => before.to_json(),
            None if head.kind == Kind::Counter && !now.same(after) => "0".into(),
            None => return Ok(false),
        };
        let new = after.to_json();
        let parts = self.restoration.now.parts_of(present.as_ref(), &head)?;
        let is_set_since = |part: &Part| {
            part.key.role == Role::Setting && self.undos.is_later_change(part.cell.version, self.version)
        };
        if parts.iter().any(is_set_since) {
            self.left_alone.insert(path.to_path());
            return Ok(true);
        }
        let op = if head.kind == Kind::Counter {
            let by =
                old.parse::<i128>().ok().zip(new.parse().ok()).and_then(|(old, new)| old.checked_sub(new));
            let total = Some(name_of(format!("undo {}", self.version).as_bytes()));
            by.map(|by| Op::Increment { at: present.into(), by, total })
        } else {
            let strings = serde_json::from_str(&old).ok().zip(serde_json::from_str(&new).ok());
            strings.map(|(text, base)| Op::Text(present.into(), TextEdit::Put { text, base: Some(base) }))
        };
        let Some(op) = op.filter(|_| is_same_one) else { return Ok(false) };
        // The value cannot tell whether the batch has been undone before.
        if old != new && self.undos.of_batch(self.version).next().is_none() {
            self.edits.push(op);
        }
        Ok(true)
    }
}
