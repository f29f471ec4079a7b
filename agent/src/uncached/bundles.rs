//! Finds members in the bundles that an index lists.
//!
//! Neighbouring lookups mostly need the same bundles, so the last few stay open. An object with very many keys has more
//! bundles than that, so the first and last member of each long one are remembered too, and most need not be read again.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use leaflog_format::index::Hit;
use leaflog_format::{Addresses, Hash, Kind, LogId, Member, Members, NodePath, PathRef};
use lru::LruCache;
use parking_lot::Mutex;

use super::Found;
use crate::problem::Problem;

const MAX_OPEN_BUNDLES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const LONG_BUNDLE_BYTES: usize = 16 << 10;

/// The IDs under which an index lists the bundles that can hold a record at or beneath `path`, apart from those that lie
/// beneath `path` themselves.
pub(super) fn bundle_ids(path: PathRef) -> Vec<Hash> {
    if path.is_reserved() {
        return Vec::new();
    }
    let mut addresses = Addresses::default();
    // The root has no bundles.
    path.descent().skip(1).map(|at| addresses.of(at).bundle_id()).collect()
}

impl Found {
    /// One member of this record, which is a bundle.
    fn member(&self, member: &Member) -> Found {
        let path = [self.path.as_ref().bytes(), member.below].concat();
        Found::cached(PathRef::trusted(&path), &self.cell.member(member))
    }

    /// This record or, if it is a bundle, each of its members.
    pub fn singles(self) -> Vec<Found> {
        match self.cell.kind {
            Kind::Bundle => Members::of(&self.cell.value).map(|member| self.member(&member)).collect(),
            _ => vec![self],
        }
    }

    /// This record or, if it is a bundle, its first member. That is the object at the bundle's path if the bundle has it.
    pub fn first_single(self) -> Found {
        let first = Members::of(&self.cell.value).next().filter(|_| self.cell.kind == Kind::Bundle);
        first.map(|member| self.member(&member)).unwrap_or(self)
    }
}

pub(super) struct OpenBundle {
    record: Found,
    /// For each member, how many bytes of the value are left at its start.
    starts: Vec<u32>,
}

impl OpenBundle {
    fn new(record: Found) -> Self {
        let mut starts = Vec::new();
        // A faulty index may list any record as a bundle.
        let mut members =
            Members::of(if record.cell.kind == Kind::Bundle { &record.cell.value } else { &[] });
        while let (left, Some(_)) = (members.rest().len(), members.next()) {
            starts.push(left as u32);
        }
        Self { record, starts }
    }

    fn members_from(&self, start: u32) -> Members<'_> {
        let value = &self.record.cell.value;
        Members::resume(&value[value.len() - start as usize..])
    }

    /// The members at and beneath `path`, each with the rest of its own path after that.
    fn within<'b>(&'b self, path: PathRef<'b>) -> impl Iterator<Item = (&'b [u8], Member<'b>)> {
        let bundle = self.record.path.as_ref();
        let below = bundle.contains(path).then(|| &path.bytes()[bundle.bytes().len()..]);
        below.into_iter().flat_map(move |below| {
            let is_before = |&start: &u32| {
                self.members_from(start)
                    .next()
                    .is_some_and(|member| Member::order(member.below, below).is_lt())
            };
            let start = self.starts.get(self.starts.partition_point(is_before)).copied().unwrap_or(0);
            self.members_from(start).map_while(move |member| {
                let rest = member.below.strip_prefix(below).filter(|rest| matches!(rest, [] | [0xFF, ..]))?;
                Some((rest, member))
            })
        })
    }

    /// The member at `path`.
    pub fn at(&self, path: PathRef) -> Option<Found> {
        let (_, member) = self.within(path).next().filter(|(rest, _)| rest.is_empty())?;
        Some(self.record.member(&member))
    }

    /// The member at each child of `parent` whose key `is_wanted` or, for a child that has none, the first beneath it.
    pub fn children<'b>(
        &'b self,
        parent: PathRef<'b>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> impl Iterator<Item = Found> {
        let mut last_key = None;
        self.within(parent).filter_map(move |(rest, member)| {
            let key = rest.split(|&byte| byte == 0xFF).nth(1)?;
            (last_key.replace(key) != Some(key) && is_wanted(key)).then(|| self.record.member(&member))
        })
    }

    /// The paths of its first and its last member.
    fn span(&self) -> Option<[NodePath; 2]> {
        let path_at = |&start: &u32| Some(self.record.member(&self.members_from(start).next()?).path);
        Some([path_at(self.starts.first()?)?, path_at(self.starts.last()?)?])
    }
}

/// Which members of a bundle a lookup needs.
#[derive(Clone, Copy)]
pub(super) enum Needed<'p> {
    At(PathRef<'p>),
    Beneath(PathRef<'p>),
}

impl Needed<'_> {
    /// Whether any of them can lie between the paths of a bundle's first and last member.
    fn may_be_within(self, [first, last]: &[NodePath; 2]) -> bool {
        let is_before = |a: PathRef, b: PathRef| Member::order(a.bytes(), b.bytes()).is_lt();
        match self {
            Needed::Beneath(path) if path.contains(first.as_ref()) => true,
            Needed::At(path) | Needed::Beneath(path) => {
                !is_before(path, first.as_ref()) && !is_before(last.as_ref(), path)
            }
        }
    }
}

/// What an archive remembers of the bundles that it has read, by their rows in an index.
pub(super) struct Bundles {
    open: Mutex<LruCache<(LogId, Hit), Arc<OpenBundle>>>,
    spans: Mutex<HashMap<(LogId, Hit), [NodePath; 2]>>,
}

impl Default for Bundles {
    fn default() -> Self {
        Self { open: LruCache::new(MAX_OPEN_BUNDLES).into(), spans: Mutex::default() }
    }
}

impl Bundles {
    /// The bundle with this `row`, unless it is known to have nothing that is `needed`. `read` gives its record.
    pub fn open_for(
        &self,
        needed: Needed,
        row: (LogId, Hit),
        read: impl FnOnce() -> Result<Found, Problem>,
    ) -> Result<Option<Arc<OpenBundle>>, Problem> {
        if self.spans.lock().get(&row).is_some_and(|span| !needed.may_be_within(span)) {
            return Ok(None);
        }
        if let Some(bundle) = self.open.lock().get(&row) {
            return Ok(Some(bundle.clone()));
        }
        let bundle = Arc::new(OpenBundle::new(read()?));
        if bundle.record.cell.value.len() >= LONG_BUNDLE_BYTES {
            self.spans.lock().extend(bundle.span().map(|span| (row, span)));
        }
        self.open.lock().put(row, bundle.clone());
        Ok(Some(bundle))
    }
}
