//! Texts and counters. To the merge each is an ordinary leaf, its *head*, with *parts* beneath it that never show. A reader
//! *folds* the parts into a string or a number.
//!
//! A part lives only while the head with its id does. That id is the head's version, which is not that of its batch but the
//! lowest that beats what the writer found at the path. So two machines that start a counter at one path while they are apart
//! write the same head, and their increments add up. And once a head has lost, no later record can bring its id back.

mod counter;
mod folds;
mod squash;
mod updates;
mod write_counter;
mod write_head;
mod write_text;

use std::collections::BTreeMap;

use leaflog_format::parts::{HeadValue, PartKey, Piece, Role};
use leaflog_format::{Kind, PathRef, Version};

pub(crate) use self::counter::count;
pub(crate) use self::folds::{Folded, Folds};
pub(crate) use self::updates::updates;
pub(super) use self::write_head::Overwriting;
use super::ValueFlaw;
use super::{Cell, KeyRange, Node, PIECES, Spot, View, is_of_kept_loser};
use crate::error::Result;
use crate::json::quote;

/// One record beneath a head.
#[derive(Clone, Debug)]
pub(crate) struct Part<'a> {
    pub key: PartKey,
    pub cell: Cell<'a>,
}

impl<'a> Part<'a> {
    /// The part that a record with this key is, if it is one.
    pub fn of(key: &str, cell: Cell<'a>) -> Option<Self> {
        Some(Self { key: PartKey::parse(key).filter(|_| cell.kind == Kind::Part)?, cell })
    }

    /// What its head ranks by.
    pub fn head(&self) -> (Version, Kind) {
        (self.key.id, self.key.role.head())
    }

    /// The version of what has removed or replaced its head for good, at the path with this spot and node.
    pub fn orphaned_by(&self, spot: &Spot, node: &Node) -> Option<Version> {
        // No writer dates a part before its head. A clear could take such a part and leave the head.
        if self.key.id < spot.cleared || self.cell.version < self.key.id {
            return Some(spot.cleared);
        }
        let content = node.content.as_ref();
        content.filter(|content| (content.version, content.kind) > self.head()).map(Cell::batch_version)
    }
}

/// Why a part is garbage, though no record of its register beats it.
#[derive(Clone, Copy)]
pub(crate) enum Doom {
    /// The record with this version has removed or replaced its head.
    Orphaned(Version),
    /// The squash with this version holds all of it.
    Squashed(Version),
}

impl Doom {
    pub fn version(self) -> Version {
        let (Doom::Orphaned(version) | Doom::Squashed(version)) = self;
        version
    }
}

/// Judges the children of one path, one by one. It looks at the parts only once it meets one.
#[derive(Default)]
pub(crate) struct Dooms(Option<BTreeMap<PartKey, Doom>>);

impl Dooms {
    /// Why the child of `parent` with this key and node is garbage, if it is a part that is.
    #[inline]
    pub fn of(&mut self, view: &View, parent: PathRef, key: &str, node: &Node) -> Result<Option<Doom>> {
        let is_part = node.content.as_ref().is_some_and(|cell| cell.kind == Kind::Part);
        let Some(key) = is_part.then(|| PartKey::parse(key)).flatten() else { return Ok(None) };
        let doomed = match &mut self.0 {
            Some(doomed) => doomed,
            unknown => unknown.insert(view.doomed_parts(parent, &[])?),
        };
        Ok(doomed.get(&key).copied())
    }
}

impl Cell<'_> {
    /// What a head holds. Its length has been checked with the rest of its record.
    pub(super) fn head_value(&self) -> HeadValue {
        HeadValue::decode(self.kind, &self.value).unwrap_or_default()
    }

    /// The number that the counter with this head was made from.
    pub fn start_of_counter(&self) -> i128 {
        self.head_value().start
    }

    /// The id of a head. One that is only staged has the version that it is to get in the place of its batch's.
    pub fn id(&self) -> Version {
        Some(self.head_value().written)
            .filter(|&planned| self.is_staged() && planned > Version(0))
            .unwrap_or(self.version)
    }

    /// The version of the oldest write that this record at `path` holds anything of. Only a squash holds older ones,
    /// and so does a piece of a text that is kept as the loser of a conflict.
    pub fn oldest_version(&self, path: PathRef) -> Version {
        if is_of_kept_loser(path) && path.keys().nth(3) == Some(PIECES) {
            return self.replaced;
        }
        let piece = self.is_squash(path).then(|| Piece::decode(Role::Squash, &self.value).ok()).flatten();
        piece.map_or(self.version, |piece| piece.oldest.min(self.version))
    }

    /// The path that users know this record at `path` by. For a part, it is that of its head.
    #[inline]
    pub fn subject<'p>(&self, path: PathRef<'p>) -> PathRef<'p> {
        if self.kind == Kind::Part { path.parent().unwrap_or(path) } else { path }
    }

    pub fn is_squash(&self, path: PathRef) -> bool {
        self.kind == Kind::Part && PartKey::parse(path.key()).is_some_and(|key| key.role == Role::Squash)
    }
}

impl<'a> View<'a> {
    /// The parts directly beneath `path`, dead or alive, in the order of their keys.
    pub fn parts(&self, path: PathRef) -> Result<Vec<Part<'a>>> {
        let range = KeyRange { until: Some(vec![PartKey::PREFIX + 1]), ..KeyRange::default() };
        let part = |(key, node): (std::borrow::Cow<str>, Node<'a>)| Part::of(&key, node.content?);
        self.source.children(path, &range)?.filter_map(|child| child.map(part).transpose()).collect()
    }

    /// The parts of the head at `path`.
    pub fn parts_of(&self, path: PathRef, head: &Cell) -> Result<Vec<Part<'a>>> {
        let (id, mut parts) = (head.id(), self.parts(path)?);
        parts.retain(|part| part.head() == (id, head.kind) && part.cell.version >= id);
        Ok(parts)
    }

    /// Which of the parts beneath `path` are garbage because of their head or of a squash. It judges `others` too, which
    /// the source may have swept out.
    pub fn doomed_parts(&self, path: PathRef, others: &[Part<'a>]) -> Result<BTreeMap<PartKey, Doom>> {
        let (spot, node) = self.locate(path)?;
        let mut parts = self.parts(path)?;
        if !others.is_empty() {
            parts.extend_from_slice(others);
            keep_winners(&mut parts);
        }
        let mut doomed = BTreeMap::new();
        parts.retain(|part| {
            let orphaned_by = part.orphaned_by(&spot, &node);
            doomed.extend(orphaned_by.map(|version| (part.key, Doom::Orphaned(version))));
            orphaned_by.is_none()
        });
        let lowest = parts.iter().map(|part| part.cell.version).min();
        let may_hold_others = |part: &Part| part.key.role == Role::Squash && Some(part.cell.version) > lowest;
        if parts.iter().any(may_hold_others) {
            let updates: Vec<_> = updates(&parts).into_iter().flatten().collect();
            for (update, squash) in updates.iter().zip(updates::holders(&updates)) {
                doomed.extend(
                    squash.into_iter().flat_map(|by| update.keys().map(move |key| (key, Doom::Squashed(by)))),
                );
            }
        }
        Ok(doomed)
    }

    /// Lets `look` see the text with this head, unless one of its updates has a flaw.
    pub fn with_text<T>(
        &self,
        path: PathRef,
        head: &Cell,
        look: impl FnOnce(&mut Folded) -> T,
    ) -> Result<Result<T, ValueFlaw>> {
        let parts = self.parts_of(path, head)?;
        let folds = self.texts.folds();
        Ok(folds.fold(path, head.id(), &parts, None).map(|mut folded| {
            let seen = look(&mut folded);
            folds.keep(path, folded);
            seen
        }))
    }

    /// The JSON of the text or counter with this head, or its flaw.
    pub(super) fn fold(&self, path: PathRef, head: &Cell) -> Result<Result<String, ValueFlaw>> {
        if head.kind == Kind::Text {
            return self.with_text(path, head, |folded| quote(folded.string()));
        }
        Ok(count(head.start_of_counter(), &self.parts_of(path, head)?).map(|count| count.to_string()))
    }
}

/// Leaves the latest record of each key.
pub(crate) fn keep_winners(parts: &mut Vec<Part>) {
    parts.sort_by_key(|part| (part.key, std::cmp::Reverse(part.cell.version)));
    parts.dedup_by_key(|part| part.key);
}
