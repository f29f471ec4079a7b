//! One record as the merge sees it, whether its log has it by itself or in a bundle.

use std::borrow::Cow;
use std::cmp::Ordering;

use leaflog_format::{Day, Fact, Hash, Kind, LogId, MachineId, Member, PathRef, Payload, Time, Version};

/// The log that holds a record, whatever its revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    pub machine: MachineId,
    pub day: Day,
    pub log: u32,
}

impl From<LogId> for Origin {
    fn from(log: LogId) -> Self {
        Self { machine: log.machine, day: log.day, log: log.number }
    }
}

/// One record, without its path. It competes for one of the path's two *registers*: clears for one, and all other
/// kinds for the other.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cell<'a> {
    pub kind: Kind,
    pub version: Version,
    /// The hash of its payload, if it is a single record. A member of a bundle has none until [`Cell::hash`] is asked.
    pub stored_hash: Option<Hash>,
    /// Its writer's clock.
    pub wall: Time,
    /// The highest version that its writer knew it to replace or remove, or zero.
    pub replaced: Version,
    pub origin: Origin,
    pub value: Cow<'a, [u8]>,
}

impl<'a> Cell<'a> {
    /// The record of a fact. For a bundle that is the bundle itself, which must not enter the merge.
    pub fn of(fact: &Fact<'a>, origin: Origin) -> Self {
        let Fact { record, payload, .. } = fact;
        Self {
            kind: record.kind,
            version: record.version,
            stored_hash: Some(record.hash),
            wall: payload.wall,
            replaced: payload.replaced,
            origin,
            value: payload.value.into(),
        }
    }

    /// One `member` of this record, which is a bundle.
    #[inline]
    pub fn member<'m>(&self, member: &Member<'m>) -> Cell<'m> {
        let Member { replaced, value, .. } = *member;
        Cell { kind: member.kind(), stored_hash: None, replaced, value: value.into(), ..*self }
    }

    /// The payload that this record has in a log, or would have if it were in no bundle.
    pub fn payload<'p>(&'p self, path: PathRef<'p>) -> Payload<'p> {
        Payload { kind: self.kind, wall: self.wall, replaced: self.replaced, path, value: &self.value }
    }

    /// The hash of that payload.
    pub fn hash(&self, path: PathRef) -> Hash {
        self.stored_hash.unwrap_or_else(|| self.payload(path).hash())
    }

    /// Compares it with another record at the same `path`. The highest version wins the register, then the highest kind,
    /// and then the highest hash. Two records of equal rank are copies of each other.
    #[inline]
    pub fn rank_against(&self, other: &Cell, path: PathRef) -> Ordering {
        (self.version, self.kind).cmp(&(other.version, other.kind)).then_with(|| {
            let is_same = self.stored_hash.is_none() && self.payload(path) == other.payload(path);
            if is_same { Ordering::Equal } else { self.hash(path).cmp(&other.hash(path)) }
        })
    }

    /// Whether its version was raised above its writer's clock, in order to beat what it replaced.
    pub fn has_raised_version(&self) -> bool {
        self.version.time() > self.wall
    }

    /// Whether its version is lower than that of its batch. That is so for most [heads](super::parts), and for the container of
    /// an entry that an undo has brought back (see `history/undo/successors.rs`).
    pub fn is_backdated(&self) -> bool {
        self.batch_version() > self.version
    }

    /// The version of the batch that wrote it. A backdated container has that in the place of what it replaced.
    #[inline]
    pub fn batch_version(&self) -> Version {
        match self.kind {
            Kind::Entry => self.version.max(self.replaced),
            Kind::Text | Kind::Counter => self.version.max(self.head_value().written),
            _ => self.version,
        }
    }

    /// The last byte of the id of the machine that first wrote it.
    #[inline]
    pub fn writer(&self) -> u8 {
        if self.kind.is_head() { self.batch_version().writer() } else { self.version.writer() }
    }

    /// A link's target or an entry's owner.
    pub fn target(&self) -> Option<PathRef<'_>> {
        self.kind.target(&self.value)
    }

    /// A copy that owns its value.
    pub fn to_owned(&self) -> Cell<'static> {
        Cell { value: self.value.to_vec().into(), ..*self }
    }

    pub(super) fn borrowed(&self) -> Cell<'_> {
        Cell { value: (*self.value).into(), ..*self }
    }
}
