//! Texts as Yjs documents, for editors: what an editor lacks, and then each new update.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use leaflog_format::parts::PartKey;
use leaflog_format::{Kind, NodePath, PathRef};

use crate::batch::parse_read_path;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Published, Store, absent};
use crate::tree::parts::updates;
use crate::tree::{Cell, Shown, View, flawed};
use crate::yjs;

/// What a Yjs document lacks of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TextUpdate {
    /// Tells this text from others that were or will be at its path. It is the same on every machine.
    pub id: String,
    /// A Yjs update, in version 1 of its encoding. The document's `Y.Text` is named `text`.
    pub update: Vec<u8>,
    /// The text's state vector on this machine. An editor [sends back](crate::Batch::update_text) what it has beyond that.
    pub state_vector: Vec<u8>,
}

/// The updates of one text, as they come. It keeps the store open.
#[derive(Debug)]
pub struct TextSubscription {
    store: Store,
    path: NodePath,
    id: String,
    /// The updates that its reader has.
    given: HashSet<PartKey>,
}

impl Store {
    /// Gives what a Yjs document with this `state_vector` lacks of the text at `path`, and follows the text from there. No bytes
    /// at all stand for an empty document.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) or [`Pending`](ErrorKind::Pending) if nothing is at `path`, and
    /// [`Refused`](ErrorKind::Refused) if that is not a text.
    pub fn subscribe_to_text(
        &self,
        path: &str,
        state_vector: &[u8],
    ) -> Result<(TextUpdate, TextSubscription)> {
        let path = parse_read_path(path)?;
        let since = yjs::state_vector(state_vector)
            .ok_or_else(|| Error::invalid("that is no state vector of Yjs"))?;
        self.with_published(|now| {
            let view = now.view();
            let head = match view.read(path.as_ref())?.1 {
                Shown::Leaf(head) if head.kind == Kind::Text => head,
                Shown::Absent => return Err(absent(path.as_ref(), now.survey.has_whole_tree)),
                _ => {
                    return Err(Error::refused(format_args!(
                        "{path} is not a text; `agent text put` makes it one"
                    )));
                }
            };
            let id = head.id().to_string();
            let read = view.with_text(path.as_ref(), &head, |text| {
                let (update, state_vector) = (text.document().since(&since), text.document().state_vector());
                (TextUpdate { id: id.clone(), update, state_vector }, text.is_whole())
            });
            let (first, is_whole) = read?.map_err(|flaw| flawed(flaw).within(&path))?;
            let mut subscription =
                TextSubscription { store: self.clone(), path: path.clone(), id, given: HashSet::new() };
            // An update that waits for another is not in the first one. It comes with all the rest, which a document ignores.
            if is_whole {
                let parts = view.parts_of(path.as_ref(), &head)?;
                subscription.given =
                    updates(&parts).iter().flatten().flat_map(|update| update.keys()).collect();
            }
            Ok((first, subscription))
        })
    }

    /// The same, without following the text.
    pub fn text_update(&self, path: &str, state_vector: &[u8]) -> Result<TextUpdate> {
        Ok(self.subscribe_to_text(path, state_vector)?.0)
    }
}

impl TextSubscription {
    /// The next Yjs updates, or none if there are none within `timeout`. Some may say nothing that the reader does not have,
    /// such as its own edits. Other machines' edits come as [`Store::catch_up`] finds them.
    ///
    /// # Errors
    ///
    /// [`NotFound`](ErrorKind::NotFound) once the text has been removed or replaced.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Vec<Vec<u8>>> {
        let store = self.store.clone();
        let started = Instant::now();
        loop {
            let seen = store.published();
            let news = store.with_published(|now| self.poll(now))?;
            let left = timeout.saturating_sub(started.elapsed());
            if !news.is_empty() || left.is_zero() {
                return Ok(news);
            }
            store.wait_for_change(&seen, left);
        }
    }

    fn poll(&mut self, now: &Published) -> Result<Vec<Vec<u8>>> {
        let view = now.view();
        let parts = view.parts_of(self.path.as_ref(), &self.head(&view, self.path.as_ref())?)?;
        let new: Vec<_> = parts.iter().filter(|part| !self.given.contains(&part.key)).cloned().collect();
        let unsound = |flaw| flawed(flaw).within(&self.path);
        let mut new = updates(&new).into_iter().collect::<Result<Vec<_>, _>>().map_err(unsound)?;
        new.sort_by_key(|update| update.rank());
        let news = new
            .iter()
            .map(|update| update.sound_bytes().map(<[u8]>::to_vec))
            .collect::<Result<_, _>>()
            .map_err(unsound)?;
        let present = parts.iter().map(|part| part.key).filter(|key| self.given.contains(key));
        self.given = present.chain(new.iter().flat_map(|update| update.keys())).collect();
        Ok(news)
    }

    fn head<'v>(&self, view: &View<'v>, path: PathRef) -> Result<Cell<'v>> {
        match view.read(path)?.1 {
            Shown::Leaf(head) if head.kind == Kind::Text && head.id().to_string() == self.id => Ok(head),
            _ => Err(Error::new(
                ErrorKind::NotFound,
                format_args!("the text at {path} has been removed or replaced"),
            )),
        }
    }
}
