//! A page of history in which each write comes with the value that it replaced.

use leaflog_format::{Kind, Version};

use super::Revision;
use super::past::Past;
use super::places::parse_cursor;
use super::revisions::revisions;
use crate::batch::{parse_path, parse_read_path};
use crate::error::{Error, ErrorKind, Result};
use crate::store::Store;
use crate::tree::View;

/// One write, and what showed at its path just before.
pub(crate) struct Change {
    pub revision: Revision,
    pub before: Before,
}

/// What a write replaced.
pub(crate) enum Before {
    Nothing,
    /// There was an object, which may be of any size.
    Object,
    /// There was a value with this JSON text.
    Value(String),
    /// History no longer has that state.
    Unknown,
}

impl Store {
    /// Builds the indexes of the open days, which this process then keeps.
    pub(crate) fn prepare_history(&self) -> Result<()> {
        self.look_back(|_, _| Ok(()))
    }

    /// At most `limit` of the writes that [`Store::history`] lists, from the one after the [cursor](Revision::cursor) on.
    pub(crate) fn changes(&self, path: &str, after: Option<&str>, limit: usize) -> Result<Vec<Change>> {
        let path = parse_read_path(path)?;
        let after = after.map(parse_cursor).transpose()?;
        self.look_back_scanning(|now, archive| {
            let before = |revision: &Revision| {
                let version: Version = revision.version.parse().map_err(Error::invalid)?;
                let [past, _] = Past::around(now, archive, version)?;
                value_at(&View::new(&past, &now.shared.objects), &revision.path)
            };
            let change = |revision: Result<Revision>| {
                let revision = revision?;
                let before = match before(&revision) {
                    Err(error) if matches!(error.kind(), ErrorKind::Refused | ErrorKind::Damaged) => {
                        Before::Unknown
                    }
                    before => before?,
                };
                Ok(Change { revision, before })
            };
            revisions(now, archive, &path, after.as_deref(), Some(limit))?.map(change).collect()
        })
    }
}

/// It never looks beneath the path, where there may be any number of children.
fn value_at(view: &View, path: &str) -> Result<Before> {
    let path = parse_path(path)?;
    let (spot, node) = view.locate(path.as_ref())?;
    Ok(match spot.live(&node).filter(|_| !spot.is_hidden()) {
        Some(cell) if cell.kind.is_leaf() => {
            Before::Value(view.leaf_doc(path.as_ref(), cell)?.to_json().into_owned())
        }
        Some(cell) if cell.kind == Kind::Object => Before::Object,
        _ => Before::Nothing,
    })
}
