//! The records by which one machine takes over another, and what a reader concludes from them.
//!
//! The machine that takes over is the *heir*. It logs the other's records again, and then writes a *succession*. A reader
//! that has the heir's copies *holds* that succession, and no longer needs the files that it covers.
//!
//! ```text
//! heirs/<machine>/<heir>           a succession
//! forgotten/<machine>/at           the position up to which the machine's files are to be deleted
//! forgotten/<machine>/files/<0-f>  those of the files that cannot be told by that position
//! ```

use std::collections::BTreeMap;
use std::str::FromStr;

use leaflog_format::{MachineId, NodePath, Position};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::batch::Op;
use crate::error::Result;
use crate::json::Doc;
use crate::tree::{KeyRange, Shown, View};

/// What an heir says once its copies are in its logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Succession {
    /// How far the files of the machine went that has been taken over.
    pub at: Position,
    /// The heir's own position that covers the copies.
    pub copies: Position,
    /// Whether the heir had all of `at`. If not, the rest has been given up, and other machines may still have some of it.
    pub whole: bool,
    /// What the machine was called, if its head is no longer read because it is shut out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// What has become of one machine's files. The default is that of a machine which nobody has taken over.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Estate {
    /// By heir.
    pub successions: BTreeMap<MachineId, Succession>,
    /// How far its files have been forgotten, if they have.
    pub forgotten: Option<Position>,
    /// All that the successions cover which this reader holds, if it holds any.
    pub held: Option<Position>,
    /// The part of that which the heirs had whole.
    pub copied: Position,
    /// Whether it has been forgotten, and every heir has been given up since. Waiting then brings nothing.
    pub is_abandoned: bool,
}

/// The children of `parent` whose keys are a `K`.
pub(super) fn keys_beneath<K: FromStr>(view: &View, parent: &NodePath) -> Result<Vec<K>> {
    let mut keys = Vec::new();
    for child in view.children(parent.as_ref(), &view.locate(parent.as_ref())?.0, KeyRange::ALL)? {
        keys.extend(child?.key.parse().ok());
    }
    Ok(keys)
}

/// The value that [`put`] has written. One of another shape counts as absent, and the status names it.
pub(crate) fn value_at<T: DeserializeOwned>(view: &View, path: &NodePath) -> Result<Option<T>> {
    let Shown::Leaf(cell) = view.read(path.as_ref())?.1 else { return Ok(None) };
    Ok(view.parse::<[T; 1]>(&cell)?.map(|[value]| value))
}

/// Writes a value in an array of one, so that it is replaced as a whole and does not merge field by field.
pub(crate) fn put(path: NodePath, value: &impl Serialize) -> Op {
    let text = serde_json::to_string(&[value]).expect("plain data is always JSON");
    Op::Put(path.into(), Doc::Value(text.into()))
}

fn heirs() -> NodePath {
    NodePath::reserved().child("heirs")
}

impl Succession {
    pub fn path(machine: MachineId, heir: MachineId) -> NodePath {
        heirs().child(&machine.to_string()).child(&heir.to_string())
    }
}

impl Estate {
    /// Where the records are that say how a machine has been forgotten.
    pub fn place_of_forgetting(machine: MachineId) -> NodePath {
        NodePath::reserved().child("forgotten").child(&machine.to_string())
    }

    /// Each machine that has been taken over, with no succession held yet.
    pub fn all(view: &View) -> Result<BTreeMap<MachineId, Self>> {
        let mut all = BTreeMap::new();
        for machine in keys_beneath::<MachineId>(view, &heirs())? {
            let mut estate = Self::default();
            for heir in keys_beneath(view, &heirs().child(&machine.to_string()))? {
                let succession =
                    value_at(view, &Succession::path(machine, heir))?.filter(|_| heir != machine);
                estate.successions.extend(succession.map(|succession| (heir, succession)));
            }
            if estate.is_taken_over() {
                estate.forgotten = value_at(view, &Self::place_of_forgetting(machine).child("at"))?;
                all.insert(machine, estate);
            }
        }
        Ok(all)
    }

    /// Works out which successions a reader holds. `verified` gives what it has read of a machine, and `is_given_up` says whether
    /// it no longer awaits a machine that has this estate.
    ///
    /// Holding a succession counts as having read what it covers, and that may include the copies of an earlier heir. So this
    /// goes on until nothing changes.
    pub fn weigh_all(
        estates: &mut BTreeMap<MachineId, Self>,
        verified: impl Fn(MachineId) -> Position,
        is_given_up: impl Fn(MachineId, Option<&Self>) -> bool,
    ) {
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for machine in Vec::from_iter(estates.keys().copied()) {
                let estate = &estates[&machine];
                let (mut held, mut copied) = (estate.held.clone(), estate.copied.clone());
                for (&heir, succession) in &estate.successions {
                    let mut has = verified(heir);
                    estates.get(&heir).inspect(|of_heir| has.include(&of_heir.copied));
                    if has.covers(&succession.copies) {
                        held.get_or_insert_default().include(&succession.at);
                        if succession.whole {
                            copied.include(&succession.at);
                        }
                    }
                }
                let is_abandoned = estate.forgotten.is_some()
                    && estate.successions.keys().all(|heir| is_given_up(*heir, estates.get(heir)));
                let estate = estates.entry(machine).or_default();
                has_changed |=
                    (&held, &copied, is_abandoned) != (&estate.held, &estate.copied, estate.is_abandoned);
                (estate.held, estate.copied, estate.is_abandoned) = (held, copied, is_abandoned);
            }
        }
    }

    pub fn is_taken_over(&self) -> bool {
        !self.successions.is_empty()
    }

    /// Whether this reader has all of the machine's data that it will get from an heir.
    pub fn is_settled(&self) -> bool {
        self.held.is_some() || self.is_abandoned
    }

    /// Whether the successions that this reader holds cover a position of the machine.
    pub fn holds(&self, position: &Position) -> bool {
        self.held.as_ref().is_some_and(|held| held.covers(position))
    }

    /// Whether the missing files of a machine of which this much is `announced` no longer count. Once it has been forgotten,
    /// that holds even for files that no succession covers.
    pub fn excuses(&self, announced: &Position) -> bool {
        self.is_settled() && (self.forgotten.is_some() || self.holds(announced))
    }

    /// The part of its files that is not read any more, since it has been copied or deleted.
    pub fn unread(&self) -> Position {
        let mut unread = self.copied.clone();
        self.forgotten.iter().filter(|_| self.held.is_some()).for_each(|deleted| unread.include(deleted));
        unread
    }

    /// All that any succession covers, held or not.
    pub fn covered(&self) -> Position {
        let mut covered = Position::default();
        self.successions.values().for_each(|succession| covered.include(&succession.at));
        covered
    }
}
