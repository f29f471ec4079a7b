//! Looks up many paths that lie near each other, as those of one log do.

use leaflog_format::{Kind, PathRef};

use super::{Cached, ChildRows};
use crate::error::Result;
use crate::tree::{Node, Spot, View};

/// Remembers the way to the last path, and goes down to the next only from the lowest ancestor that the two share.
pub(crate) struct Descent<'a> {
    cached: &'a Cached,
    /// The tree that `cached` gives.
    pub view: View<'a>,
    last_path: Vec<u8>,
    /// The root and each path down to that one.
    ancestors: Vec<Ancestor<'a>>,
}

struct Ancestor<'a> {
    path_bytes: usize,
    spot: Spot,
    children: ChildRows<'a>,
    /// Whether the child that was last asked for is likely to be buried.
    was_last_removed: bool,
}

impl<'a> Descent<'a> {
    pub fn new(cached: &'a Cached, view: View<'a>) -> Self {
        Self { cached, view, last_path: Vec::new(), ancestors: Vec::new() }
    }

    /// The same as [`View::locate`].
    #[inline]
    pub fn locate(&mut self, path: PathRef) -> Result<(Spot, Node<'a>)> {
        let is_above = |ancestor: &Ancestor| {
            ancestor.path_bytes < path.bytes().len()
                && PathRef::trusted(&self.last_path[..ancestor.path_bytes]).contains(path)
        };
        self.ancestors.truncate(self.ancestors.iter().rposition(is_above).map_or(0, |lowest| lowest + 1));
        path.bytes().clone_into(&mut self.last_path);
        let mut found = Default::default();
        for at in path.descent().skip(self.ancestors.len()) {
            found = self.step_down(at)?;
        }
        Ok(found)
    }

    /// Goes from the last ancestor to its child at `path`, or else to a root.
    #[inline]
    fn step_down(&mut self, path: PathRef) -> Result<(Spot, Node<'a>)> {
        let parent = self.ancestors.last_mut();
        let (above, siblings) =
            parent.as_ref().map_or((Spot::default(), ChildRows::ROOTS), |it| (it.spot, it.children));
        // Children tend to be removed in runs, and a buried row is otherwise looked for last.
        let is_likely_buried =
            parent.as_ref().is_some_and(|it| it.was_last_removed) && siblings.below.is_spread();
        let buried = if is_likely_buried { self.cached.buried_row(path)? } else { None };
        let row = buried.map_or_else(|| self.cached.row_among(siblings, path), Ok)?;
        let node = row.node.decode()?;
        if let Some(parent) = parent {
            parent.was_last_removed =
                node.content.as_ref().map_or(node.clear.is_some(), |cell| cell.kind == Kind::Tombstone);
        }
        let spot = self.view.step(&above, path, &node)?;
        let children = ChildRows::of(path, row);
        self.ancestors.push(Ancestor {
            path_bytes: path.bytes().len(),
            spot,
            children,
            was_last_removed: false,
        });
        Ok((spot, node))
    }
}
