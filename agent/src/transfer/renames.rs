//! Makes the entries of an export. They get new names, because a name says which machine created the entry and when, and
//! that machine decides when the entry is gone. Only a store that has never known those machines may keep the names.

use std::collections::HashMap;

use leaflog_format::{NodePath, PathRef};

use super::ReportProgress;
use super::steps::{BATCH_BYTES, BATCH_FIELDS, lead_up_to};
use crate::batch::{Batch, Op, Target, parse_path};
use crate::error::{Error, Result};
use crate::history::Renamed;
use crate::json::Doc;
use crate::store::Store;

struct Entry {
    path: NodePath,
    owner: Option<NodePath>,
    line: u64,
}

#[derive(Default)]
pub(super) struct Renames {
    /// Once [`order`](Self::order) has run, these are in the order in which they will be made.
    entries: Vec<Entry>,
    /// Each entry's place in `entries`, by the bytes of its old path.
    numbers: HashMap<Box<[u8]>, usize>,
    /// The new paths of the entries that have been made so far.
    made: Vec<NodePath>,
    keeps_names: bool,
}

impl Renames {
    pub fn new(keeps_names: bool) -> Self {
        Self { keeps_names, ..Self::default() }
    }

    pub fn note(&mut self, path: NodePath, owner: Option<NodePath>, line: u64) -> Result<()> {
        if let Some(first) = self.numbers.insert(path.as_ref().bytes().into(), self.entries.len()) {
            let line = self.entries[first].line;
            return Err(Error::invalid(format_args!("this entry is already on line {line}")));
        }
        self.entries.push(Entry { path, owner, line });
        Ok(())
    }

    /// The number of the entry at `path`. It is an error if there is none.
    pub fn require(&self, path: PathRef) -> Result<usize> {
        let missing = || Error::invalid(format_args!("no line makes {path} an entry"));
        self.numbers.get(path.bytes()).copied().ok_or_else(missing)
    }

    /// The number of the innermost entry at or above `path`, and its old path.
    fn enclosing<'p>(&self, path: PathRef<'p>) -> Option<(usize, PathRef<'p>)> {
        let mut upwards = std::iter::successors(Some(path), |path| path.parent());
        upwards.find_map(|above| Some((*self.numbers.get(above.bytes())?, above)))
    }

    /// Puts the entries in the order of their names, which is that of their age, except that an owner or an
    /// enclosing entry always comes first.
    pub fn order(&mut self) -> Result<()> {
        let mut waiting: Vec<_> = (0..self.entries.len()).collect();
        waiting.sort_by_key(|&number| std::cmp::Reverse(self.entries[number].path.as_ref().key()));
        let mut places = vec![None; waiting.len()];
        let mut begun = vec![false; waiting.len()];
        let mut placed = 0;
        while let Some(number) = waiting.pop() {
            let Entry { path, owner, line } = &self.entries[number];
            let fault = |error: Error| error.within(format_args!("line {line}"));
            let owner =
                owner.as_ref().map(|owner| self.require(owner.as_ref())).transpose().map_err(fault)?;
            let enclosing =
                path.as_ref().parent().and_then(|parent| self.enclosing(parent)).map(|(number, _)| number);
            begun[number] = true;
            match owner.into_iter().chain(enclosing).find(|&needed| places[needed].is_none()) {
                Some(needed) if begun[needed] => {
                    return Err(fault(Error::invalid("its owners form a circle")));
                }
                Some(needed) => waiting.extend([number, needed]),
                None if places[number].is_none() => {
                    places[number] = Some(placed);
                    placed += 1;
                }
                None => {}
            }
        }
        for number in self.numbers.values_mut() {
            *number = places[*number].expect("each has been placed");
        }
        self.entries.sort_by_cached_key(|entry| self.numbers[entry.path.as_ref().bytes()]);
        Ok(())
    }

    /// Creates every entry, empty, and returns how many records that took.
    pub fn make(&mut self, store: &Store, progress: ReportProgress) -> Result<u64> {
        let mut records = 0;
        while self.made.len() < self.entries.len() {
            progress("entries", self.made.len() as u64, Some(self.entries.len() as u64))?;
            let committed = store.commit(self.next_batch())?;
            records += committed.records as u64;
            for path in &committed.added {
                self.made.push(parse_path(path)?);
            }
        }
        Ok(records)
    }

    /// A batch that adds as many of the remaining entries as fit.
    fn next_batch(&self) -> Batch {
        let mut batch = Batch::new();
        let mut last_parent = None;
        let mut bytes = 0;
        for Entry { path, owner, .. } in &self.entries[self.made.len()..] {
            let parent = path.as_ref().parent().expect("the root is no entry");
            // With `--merge`, the store may have a value where the entry's parent must be an object.
            if last_parent.replace(parent) != Some(parent) && self.enclosing(parent).is_none() {
                batch.ops.append(&mut lead_up_to(&NodePath::root(), path).ops);
            }
            let owner = owner.as_ref().map(|owner| self.target(owner.as_ref()));
            batch.push(if self.keeps_names {
                Op::AddNamed { at: path.clone().into(), owner }
            } else {
                Op::Add { under: self.target(parent), doc: Doc::Object(Vec::new()), owner }
            });
            bytes += path.as_ref().bytes().len() as u64;
            if batch.ops.len() as u64 >= BATCH_FIELDS || bytes >= BATCH_BYTES {
                break;
            }
        }
        batch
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
        for key in path.keys().skip(old.depth()) {
            renamed.push(key);
        }
        renamed
    }

    pub fn finish(self) -> Vec<Renamed> {
        drop(self.numbers);
        let pairs = self.entries.into_iter().zip(self.made).filter(|(entry, made)| entry.path != *made);
        pairs.map(|(entry, made)| Renamed { from: entry.path.to_string(), to: made.to_string() }).collect()
    }
}
