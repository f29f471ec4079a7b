//! The paths at which a write may have lost to a concurrent one. The cache keeps only winners, so it cannot be sure;
//! `history::conflicts` looks closer. A path that is no suspect has no conflict, unless a loser has been kept for it.

use leaflog_format::{NodePath, PathRef};

use super::keys::Space;
use super::{Cached, Edit};
use crate::error::Result;
use crate::tree::Cell;

/// A suspect path, as one state of the cache has it.
pub(crate) struct Suspect {
    pub path: NodePath,
    /// The hash of the write that last made the path a suspect, or [`REVIEWED`].
    cause: Vec<u8>,
}

/// Takes the place of the cause once a suspect has been looked at.
const REVIEWED: &[u8] = b"reviewed";

impl Suspect {
    pub fn is_reviewed(&self) -> bool {
        self.cause == REVIEWED
    }
}

impl Cached {
    pub fn is_suspect(&self, path: PathRef) -> Result<bool> {
        Ok(self.get(&Space::Suspect.key(&[path.bytes()]))?.is_some())
    }

    /// The suspects at and beneath `path`.
    pub fn suspects<'a>(&'a self, path: PathRef<'a>) -> impl Iterator<Item = Result<Suspect>> + 'a {
        let rows = self.scan(&Space::Suspect.key(&[path.bytes()]));
        let suspects = rows.map(|row| {
            let (key, cause) = row?;
            Ok(Suspect { path: PathRef::trusted(&key[1..]).to_path(), cause: cause.to_vec() })
        });
        // The keys of `/ab` start as those of `/a` do.
        suspects.filter(move |found: &Result<Suspect>| {
            found.as_ref().map_or(true, |suspect| path.contains(suspect.path.as_ref()))
        })
    }
}

impl Edit<'_> {
    /// Notes that `loser` does not show at `path`, and may not have been known to whoever replaced it.
    pub(super) fn suspect(&mut self, path: PathRef, loser: &Cell) {
        if !path.is_reserved() {
            self.set(&Space::Suspect.key(&[loser.subject(path).bytes()]), &loser.hash(path).0);
        }
    }

    /// Notes that a suspect has been looked at, and forgets it unless it `stays`. If another write has lost there
    /// since, it stays as a new one.
    pub fn review_suspect(&mut self, suspect: &Suspect, stays: bool) -> Result<()> {
        let key = Space::Suspect.key(&[suspect.path.as_ref().bytes()]);
        if self.cached.get(&key)? == Some(&suspect.cause) {
            if stays { self.set(&key, REVIEWED) } else { self.delete(&key) }
        }
        self.flush_if_full()
    }
}
