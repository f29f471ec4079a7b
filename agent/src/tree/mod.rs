//! What records mean: the merge, the JSON that it gives, and the records that an operation needs.
//!
//! Nothing here knows where records come from. The cache, the folder's indexes and a batch that is being
//! planned are each a [`Source`], so one set of rules serves them all.

mod arrays;
mod cell;
mod confined;
mod field;
pub(crate) mod keys;
mod leaf;
mod list;
mod net;
pub(crate) mod parts;
mod plain;
mod plan;
mod records;
mod render;
mod staged;
mod unstaged;
mod verbatim;
mod view;
mod write;

use std::borrow::Cow;

use leaflog_format::{BlobRef, EntryName, Kind, MachineId, NodePath, PathRef};

pub(crate) use self::cell::{Cell, Origin};
pub(crate) use self::field::Field;
pub(crate) use self::leaf::{ValueFlaw, flawed};
pub(crate) use self::list::Listing;
pub use self::list::{Child, Comparison, Filter, ListOptions, Order};
pub(crate) use self::plain::Plain;
pub(crate) use self::plan::{Author, Plan, plan};
pub(crate) use self::view::{Fate, Remover, Shown, ShownChild, Spot, View};
use crate::error::Result;

/// The key of the reserved tree beneath which the losers of conflicts are kept. It is the only part of that tree that holds
/// users' values.
pub(crate) const LOSERS: &str = "losers";

/// The key in a loser's place beneath which the pieces of a text or a count are kept.
pub(crate) const PIECES: &str = "pieces";

/// The key of the reserved tree beneath which heirs list the entries that are not gone.
pub(crate) const LISTS: &str = "lists";

/// Whether a record at `path` is part of a kept loser.
pub(crate) fn is_of_kept_loser(path: PathRef) -> bool {
    path.is_reserved() && path.keys().next() == Some(LOSERS)
}

/// The winners of a path's two registers. It has neither if only records beneath it are known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Node<'a> {
    pub content: Option<Cell<'a>>,
    pub clear: Option<Cell<'a>>,
}

impl<'a> Node<'a> {
    /// The register that records of this kind compete for.
    pub fn register(&mut self, kind: Kind) -> &mut Option<Cell<'a>> {
        if kind == Kind::Clear { &mut self.clear } else { &mut self.content }
    }

    /// Keeps `cell` if it beats its register's winner. `path` is the node's.
    pub fn offer(&mut self, path: PathRef, cell: Cell<'a>) {
        let register = self.register(cell.kind);
        if register.as_ref().is_none_or(|winner| cell.rank_against(winner, path).is_gt()) {
            *register = Some(cell);
        }
    }

    pub fn cells(&self) -> impl Iterator<Item = &Cell<'a>> {
        self.content.iter().chain(&self.clear)
    }
}

/// Chooses among a node's children, by the bytes of their keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyRange {
    pub from: Vec<u8>,
    /// Exclusive.
    pub until: Option<Vec<u8>>,
    pub reverse: bool,
    /// Whether the source may leave out children that it knows cannot show.
    pub may_skip_dead: bool,
}

impl KeyRange {
    pub const ALL: &KeyRange =
        &KeyRange { from: Vec::new(), until: None, reverse: false, may_skip_dead: false };

    /// The part of this range from `key` on, in its own direction.
    pub fn starting_at(self, key: &str) -> Self {
        if self.reverse {
            Self { until: Some([key.as_bytes(), b"\0"].concat()), ..self }
        } else {
            Self { from: key.into(), ..self }
        }
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        (self.from.is_empty() || *self.from <= *key) && self.until.as_ref().is_none_or(|until| *key < **until)
    }
}

/// Children with their keys, in the order asked for.
pub(crate) type Children<'a> = Box<dyn Iterator<Item = Result<(Cow<'a, str>, Node<'a>)>> + 'a>;

/// Gives what no one record holds: the text of a large value, which its record only names, and texts that are folded already.
pub(crate) trait LargeTexts {
    /// The JSON text that `writer` has logged as `blob`.
    fn text(&self, writer: MachineId, blob: &BlobRef) -> Result<Vec<u8>>;

    fn folds(&self) -> &parts::Folds;
}

/// A set of records, by path.
pub(crate) trait Source {
    fn node(&self, path: PathRef) -> Result<Option<Node<'_>>>;

    /// Visits the node of the root and of each path down to `path`, and returns the last. A missing one is empty.
    fn descend(
        &self,
        path: PathRef,
        visit: &mut dyn FnMut(PathRef, &Node) -> Result<()>,
    ) -> Result<Node<'_>> {
        path.descent().try_fold(Node::default(), |_, at| {
            let node = self.node(at)?.unwrap_or_default();
            visit(at, &node)?;
            Ok(node)
        })
    }

    /// What shows at `path`, if it is quick to see that the merge has nothing to decide.
    fn plain(&self, _path: PathRef) -> Result<Option<Plain<'_>>> {
        Ok(None)
    }

    /// Each child that has a record at or beneath it, dead or alive.
    fn children(&self, parent: PathRef, range: &KeyRange) -> Result<Children<'_>>;

    /// Whether the entry is gone, by the rule in `identity/gone.rs`.
    fn is_gone(&self, entry: PathRef, name: EntryName) -> Result<bool>;

    /// Paths that link to the entry or that it owns, and perhaps some that once did.
    fn referrers(&self, entry: PathRef) -> Result<Vec<NodePath>>;
}
