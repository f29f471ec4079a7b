//! The updates of a text, joined from their pieces, and the rule by which a squash makes garbage of others.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::cmp::Reverse;

use leaflog_format::parts::{PartKey, PartName, Piece, Role, Squash, Stamp};
use leaflog_format::{Hash, Version};

use super::Part;
use crate::tree::Cell;
use crate::tree::leaf::ValueFlaw;
use crate::yjs::{Outline, UpdateFlaw};

pub(super) const BAD_PART: ValueFlaw = "has a part that is not well formed";
pub(super) const BAD_UPDATE: ValueFlaw = "is a text with an edit that is no sound Yjs update";

/// An edit or a squash.
pub(crate) struct Update<'p> {
    /// The key of its first piece.
    pub key: PartKey,
    /// The record of its first piece.
    pub record: &'p Cell<'p>,
    pieces: u16,
    ordinal: u16,
    /// The version of the oldest write that it holds anything of.
    pub oldest: Version,
    /// Itself if it is an edit, and otherwise the latest edit of each writer that it holds, in the order of the writers.
    pub edits: Vec<Stamp>,
    bytes: Cow<'p, [u8]>,
    /// Where the Yjs update starts in `bytes`.
    start: usize,
    outline: OnceCell<Result<Outline, UpdateFlaw>>,
}

/// The updates among `parts` of which every piece is there.
pub(crate) fn updates<'p>(parts: &'p [Part<'p>]) -> Vec<Result<Update<'p>, ValueFlaw>> {
    let is_same_update = |a: &Part, b: &Part| PartKey { piece: b.key.piece, ..a.key } == b.key;
    let mut sorted: Vec<_> =
        parts.iter().filter(|part| matches!(part.key.role, Role::Edit | Role::Squash)).collect();
    sorted.sort_by_key(|part| part.key);
    sorted
        .chunk_by(|a, b| is_same_update(a, b))
        .filter_map(|pieces| Update::join(pieces).transpose())
        .collect()
}

impl<'p> Update<'p> {
    fn join(parts: &[&'p Part<'p>]) -> Result<Option<Self>, ValueFlaw> {
        let piece = |part: &'p Part| Piece::decode(part.key.role, &part.cell.value).map_err(|_| BAD_PART);
        let (Part { key, cell: record }, first) = (parts[0], piece(parts[0])?);
        if parts.iter().any(|part| part.key.piece >= first.count) {
            return Err(BAD_PART);
        }
        // A twin that carries records over may log the pieces in two batches.
        if parts.len() < first.count.into() {
            return Ok(None);
        }
        let mut bytes = Cow::Borrowed(first.bytes);
        for part in &parts[1..] {
            bytes.to_mut().extend_from_slice(piece(part)?.bytes);
        }
        let (edits, start, oldest) = if key.role == Role::Squash {
            let Squash { mut edits, update } = Squash::decode(&bytes).map_err(|_| BAD_PART)?;
            edits.sort_by_key(|edit| (edit.version.writer(), edit.version));
            (edits, bytes.len() - update.len(), first.oldest)
        } else {
            let stamp = Stamp { version: record.version, wall: record.wall, machine: record.origin.machine };
            (vec![stamp], 0, record.version)
        };
        let (pieces, ordinal, outline) = (first.count, first.ordinal, OnceCell::new());
        Ok(Some(Self { key: *key, record, pieces, ordinal, oldest, edits, bytes, start, outline }))
    }

    /// The Yjs update.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    /// The same, if it passes the checks.
    pub fn sound_bytes(&self) -> Result<&[u8], ValueFlaw> {
        self.outline().map(|_| self.bytes()).map_err(|_| BAD_UPDATE)
    }

    pub fn hash(&self) -> Hash {
        Hash::of(self.bytes())
    }

    pub fn is_squash(&self) -> bool {
        self.key.role == Role::Squash
    }

    /// An update is written with a higher rank than all that its writer had read of the text.
    pub fn rank(&self) -> (Version, Reverse<Role>, u16, PartName) {
        (self.record.version, Reverse(self.key.role), self.ordinal, self.key.name)
    }

    pub fn outline(&self) -> Result<&Outline, UpdateFlaw> {
        self.outline.get_or_init(|| Outline::of(self.bytes())).as_ref().map_err(|flaw| *flaw)
    }

    /// The keys of all its pieces.
    pub fn keys(&self) -> impl Iterator<Item = PartKey> + use<> {
        let key = self.key;
        (0..self.pieces).map(move |piece| PartKey { piece, ..key })
    }

    /// Whether it is a squash with a higher version than `other`, and has all its insertions and deletions.
    fn holds(&self, other: &Update) -> bool {
        self.is_squash()
            && self.key.id == other.key.id
            && self.record.version > other.record.version
            && self.outline().is_ok_and(|own| other.outline().is_ok_and(|other| own.holds(other)))
            && other.edits.iter().all(|edit| self.remembers(edit))
    }

    /// Whether it names this edit or a later one of its writer. An edit may say nothing that others had not said, and still
    /// lose a conflict, so its record stays until a squash has seen it.
    fn remembers(&self, edit: &Stamp) -> bool {
        let after = self.edits.partition_point(|own| own.version.writer() <= edit.version.writer());
        let latest = self.edits[..after].last().map(|own| own.version);
        latest.is_some_and(|latest| latest.writer() == edit.version.writer() && latest >= edit.version)
    }
}

/// For each update, the version of the lowest squash that holds it.
pub(super) fn holders(updates: &[Update]) -> Vec<Option<Version>> {
    let squashes: Vec<_> = updates.iter().filter(|update| update.is_squash()).collect();
    let holder = |update| {
        squashes.iter().filter(|squash| squash.holds(update)).map(|squash| squash.record.version).min()
    };
    updates.iter().map(holder).collect()
}
