//! Gives the entries of an export new names. A name says who created the entry and when, so none can be reused.

use std::collections::HashMap;

use leaflog_format::{NodePath, PathRef};

use super::Progress;
use super::steps::{BATCH_BYTES, BATCH_FIELDS, lead_up_to};
use crate::Renamed;
use crate::batch::{Batch, Op, Target, parse_path};
use crate::error::{Error, Result};
use crate::json::Doc;
use crate::store::Store;

struct Entry {
    path: NodePath,
    owner: Option<NodePath>,
    line: u64,
}

#[derive(Default)]
pub(super) struct Renames {
    /// After [`order`](Self::order), in the order in which they are made.
    entries: Vec<Entry>,
    /// Each one's place in `entries`, by the bytes of its old path.
    numbers: HashMap<Box<[u8]>, usize>,
    /// The paths of those that have been made.
    made: Vec<NodePath>,
}

impl Renames {
    pub fn note(&mut self, path: NodePath, owner: Option<NodePath>, line: u64) -> Result<()> {
        if let Some(first) = self.numbers.insert(path.as_ref().bytes().into(), self.entries.len()) {
            return Err(Error::invalid(format_args!(
                "this entry is already on line {}",
                self.entries[first].line
            )));
        }
        self.entries.push(Entry { path, owner, line });
        Ok(())
    }

    /// Fails unless `path` is one of the entries.
    pub fn require(&self, path: PathRef) -> Result<usize> {
        let missing = || Error::invalid(format_args!("no line makes {path} an entry"));
        self.numbers.get(path.bytes()).copied().ok_or_else(missing)
    }

    /// The innermost entry at or above `path`, and its old path.
    fn enclosing<'p>(&self, path: PathRef<'p>) -> Option<(usize, PathRef<'p>)> {
        let mut upwards = std::iter::successors(Some(path), |path| path.parent());
        upwards.find_map(|above| Some((*self.numbers.get(above.bytes())?, above)))
    }

    /// Puts the entries in the order of their names, which is that of their age, except that an owner or an
    /// enclosing entry always comes first.
    pub fn order(&mut self) -> Result<()> {
        let mut waiting: Vec<_> = (0..self.entries.len()).collect();
        waiting.sort_by_key(|&number| std::cmp::Reverse(self.entries[number].path.as_ref().key()));
        let (mut places, mut begun, mut placed) = (vec![None; waiting.len()], vec![false; waiting.len()], 0);
        while let Some(number) = waiting.pop() {
            let Entry { path, owner, line } = &self.entries[number];
            let fault = |error: Error| error.within(format_args!("line {line}"));
            let owner =
                owner.as_ref().map(|owner| self.require(owner.as_ref())).transpose().map_err(fault)?;
            let enclosing =
                path.as_ref().parent().and_then(|parent| self.enclosing(parent)).map(|found| found.0);
            begun[number] = true;
            match owner.into_iter().chain(enclosing).find(|&needed| places[needed].is_none()) {
                Some(needed) if begun[needed] => {
                    return Err(fault(Error::invalid("its owners form a circle")));
                }
                Some(needed) => waiting.extend([number, needed]),
                None if places[number].is_none() => (places[number], placed) = (Some(placed), placed + 1),
                None => {}
            }
        }
        self.numbers.values_mut().for_each(|number| *number = places[*number].expect("each has been placed"));
        self.entries.sort_by_cached_key(|entry| self.numbers[entry.path.as_ref().bytes()]);
        Ok(())
    }

    /// Creates every entry, empty.
    pub fn make(&mut self, store: &Store, progress: Progress) -> Result<u64> {
        let mut records = 0;
        while self.made.len() < self.entries.len() {
            progress("entries", self.made.len() as u64, Some(self.entries.len() as u64))?;
            let (mut batch, mut last_parent, mut bytes) = (Batch::new(), None, 0);
            for Entry { path, owner, .. } in &self.entries[self.made.len()..] {
                let parent = path.as_ref().parent().expect("the root is no entry");
                // In a store that is merged into, a value may be in the way.
                if last_parent.replace(parent) != Some(parent) && self.enclosing(parent).is_none() {
                    batch.ops.append(&mut lead_up_to(&NodePath::root(), path).ops);
                }
                let owner = owner.as_ref().map(|owner| self.target(owner.as_ref()));
                batch.push(Op::Add { under: self.target(parent), doc: Doc::Object(Vec::new()), owner });
                bytes += path.as_ref().bytes().len() as u64;
                if batch.ops.len() as u64 >= BATCH_FIELDS || bytes >= BATCH_BYTES {
                    break;
                }
            }
            let committed = store.commit(batch)?;
            records += committed.records as u64;
            self.made
                .extend(committed.added.iter().map(|path| parse_path(path)).collect::<Result<Vec<_>>>()?);
        }
        Ok(records)
    }

    /// Where `path` is for the batch that makes the next entries.
    fn target(&self, path: PathRef) -> Target {
        match self.enclosing(path) {
            Some((number, old)) if number >= self.made.len() => {
                Target::Added(number - self.made.len(), path.to_string().split_off(old.to_string().len()))
            }
            _ => self.renamed(path).into(),
        }
    }

    /// The new place of `path`, all of whose entries have been made.
    pub fn renamed(&self, path: PathRef) -> NodePath {
        let Some((number, old)) = self.enclosing(path) else { return path.to_path() };
        let mut renamed = self.made[number].clone();
        path.keys().skip(old.depth()).for_each(|key| renamed.push(key));
        renamed
    }

    pub fn finish(self) -> Vec<Renamed> {
        drop(self.numbers);
        let pairs = self.entries.into_iter().zip(self.made);
        pairs.map(|(entry, made)| Renamed { from: entry.path.to_string(), to: made.to_string() }).collect()
    }
}
