//! The map as it stood at one moment.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;

use crate::initials::Initials;
use crate::merge::{Merge, Source};
use crate::policy::Size;
use crate::run::{Cursor, KeyHash, Run, RunId};
use crate::{Change, Error};

/// The whole map, as a value: cloning takes constant time, and a change to one clone leaves the others alone.
#[derive(Clone)]
pub struct Snapshot {
    /// Oldest first.
    pub(crate) runs: Arc<[Arc<Run>]>,
    /// Changes newer than every run.
    tail: OrdMap<Arc<[u8]>, Option<Arc<[u8]>>>,
    pub(crate) tail_size: Size,
    tail_initials: Initials,
}

impl Snapshot {
    pub(crate) fn of(runs: Vec<Arc<Run>>) -> Snapshot {
        Snapshot {
            runs: runs.into(),
            tail: OrdMap::new(),
            tail_size: Size::default(),
            tail_initials: Initials::default(),
        }
    }

    pub(crate) fn run_ids(&self) -> Vec<RunId> {
        self.runs.iter().map(|run| run.id).collect()
    }

    pub(crate) fn run_sizes(&self) -> Vec<Size> {
        self.runs.iter().map(|run| run.size).collect()
    }

    /// The value of a key. Fails only with [`Error::Damaged`].
    pub fn get(&self, key: &[u8]) -> Result<Option<&[u8]>, Error> {
        if self.tail_initials.may_have(key)
            && let Some(value) = self.tail.get(key)
        {
            return Ok(value.as_deref());
        }
        find(&self.runs, key)
    }

    /// Whether any key may have this first byte. It is much quicker than a lookup.
    #[inline]
    pub fn may_have_keys_that_start_with(&self, byte: u8) -> bool {
        self.tail_initials.may_have(&[byte]) || self.runs.iter().any(|run| run.initials.may_have(&[byte]))
    }

    /// The keys from `from` up to but not including `until`, with their values. It ends after an error,
    /// which is always [`Error::Damaged`].
    pub fn range<'a>(
        &'a self,
        from: &[u8],
        until: &[u8],
        reverse: bool,
    ) -> impl Iterator<Item = Result<(&'a [u8], &'a [u8]), Error>> + use<'a> {
        let mut state = Some(self.seek(from, until, reverse));
        let end = if reverse { from } else { until }.to_vec();
        std::iter::from_fn(move || {
            let Some(Ok(merge)) = &mut state else { return state.take()?.err().map(Err) };
            while merge.peek().is_some_and(|key| if reverse { *key >= *end } else { *key < *end }) {
                match merge.next() {
                    Ok(Some((key, Some(value)))) => return Some(Ok((key, value))),
                    Ok(_) => {}
                    Err(error) => {
                        state = None;
                        return Some(Err(error));
                    }
                }
            }
            None
        })
    }

    /// Makes changes in order, in memory only.
    pub fn apply(&mut self, changes: &[(&[u8], Option<&[u8]>)]) {
        for &(key, value) in changes {
            let replaced = if value.is_none() && self.runs.is_empty() {
                self.tail.remove(key)
            } else {
                self.tail_size += Size::of((key, value));
                self.tail_initials.add(key);
                self.tail.insert(key.into(), value.map(Arc::from))
            };
            if let Some(old) = replaced {
                self.tail_size -= Size::of((key, old.as_deref()));
            }
        }
    }

    /// Lets the pages read so far leave this process's resident memory, so that long work does not add them up.
    pub fn release(&self) {
        self.runs.iter().for_each(|run| run.release());
    }

    /// Checks every page against its checksum, even one that has passed before. Fails only with [`Error::Damaged`].
    pub fn check_again(&self) -> Result<(), Error> {
        let checked = self.runs.iter().try_for_each(|run| run.check_all());
        self.release();
        checked
    }

    fn seek(&self, from: &[u8], until: &[u8], reverse: bool) -> Result<Merge<'_>, Error> {
        let mut merge = Merge::new(reverse);
        if from >= until {
            return Ok(merge);
        }
        for run in self.runs.iter() {
            let cursor = if reverse { Cursor::reverse(run, until) } else { Cursor::forward(run, from) };
            merge.push(Source::Run(cursor?))?;
        }
        if !self.tail.is_empty() {
            let rows = self.tail_rows(from, Bound::Excluded(until));
            merge.push(Source::Memory(if reverse { Box::new(rows.rev()) } else { Box::new(rows) }))?;
        }
        Ok(merge)
    }

    pub(crate) fn tail_rows<'a>(
        &'a self,
        from: &[u8],
        until: Bound<&[u8]>,
    ) -> impl DoubleEndedIterator<Item = Change<'a>> + use<'a> {
        let rows = self.tail.range::<_, [u8]>((Bound::Included(from), until));
        rows.map(|(key, value)| (&**key, value.as_deref()))
    }
}

/// The value that these runs, of which the oldest comes first, give to a key.
#[inline]
pub(crate) fn find<'a>(runs: &'a [Arc<Run>], key: &[u8]) -> Result<Option<&'a [u8]>, Error> {
    let hash = KeyHash::of(key);
    for run in runs.iter().rev().filter(|run| run.initials.may_have(key)) {
        if let Some((_, value)) = run.get(key, hash)? {
            return Ok(value);
        }
    }
    Ok(None)
}
