//! A deleted entry's name is never used again, so a batch that brings entries back adds a *successor* for each. This
//! works out the order of those additions, and where each old path lies afterwards.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use leaflog_format::{NodePath, PathRef};
use serde::{Deserialize, Serialize};

use crate::batch::{Committed, Target};

/// An entry that has come back under another name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Renamed {
    /// The path that it had.
    pub from: String,
    /// The path that it has now.
    pub to: String,
}

pub(super) struct Renaming {
    /// The entries' old paths, in their old order but each after its owner and those that enclose it.
    pub order: Vec<NodePath>,
    /// Each entry's place in `order`. The batch calls the successor of the first `$0`, and so on.
    numbers: HashMap<NodePath, usize>,
}

impl Renaming {
    /// Takes each entry with its owner.
    pub fn of(owners: &BTreeMap<NodePath, Option<NodePath>>) -> Self {
        let mut waiting: Vec<&NodePath> = owners.keys().collect();
        waiting.sort_by_key(|path| Reverse(path.as_ref().entry_name()));
        let mut met = HashSet::new();
        let mut order = Vec::new();
        let mut numbers = HashMap::new();
        while let Some(&entry) = waiting.last() {
            met.insert(entry);
            let needed = entry.as_ref().descent().map(PathRef::to_path).chain(owners[entry].clone());
            let mut needed = needed.filter_map(|path| owners.get_key_value(&path));
            if let Some((first, _)) = needed.find(|(path, _)| !met.contains(path)) {
                waiting.push(first);
                continue;
            }
            waiting.pop();
            if !numbers.contains_key(entry) {
                numbers.insert(entry.clone(), order.len());
                order.push(entry.clone());
            }
        }
        Self { order, numbers }
    }

    /// How the batch spells a link to the successor of `entry`, if it has one.
    pub fn link_to(&self, entry: &NodePath) -> Option<String> {
        self.numbers.get(entry).map(|number| format!("${number}"))
    }

    /// Where `path` is once the entries have been added.
    pub fn place(&self, path: PathRef) -> Target {
        match path.descent().filter_map(|above| Some((above, *self.numbers.get(&above.to_path())?))).last() {
            Some((entry, number)) => {
                Target::Added(number, path.to_string().split_off(entry.to_string().len()))
            }
            None => path.to_path().into(),
        }
    }

    /// Where the successor of `entry` is added.
    pub fn place_above(&self, entry: &NodePath) -> Target {
        self.place(entry.as_ref().parent().unwrap_or(entry.as_ref()))
    }

    /// The new names that such a batch has given.
    pub fn renamed(&self, committed: Committed) -> Vec<Renamed> {
        let names = self.order.iter().zip(committed.added);
        names.map(|(from, to)| Renamed { from: from.to_string(), to }).collect()
    }
}
