//! Refs without compare-and-swap: pure functions over the records that each machine keeps of a ref.
//!
//! A tip stands until some machine that has seen it replaces it. Records only ever add to what is replaced,
//! so the order in which they arrive does not matter, and a push is never undone by one that did not know it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::packlog::{Move, ObjectId, PackId, RefRecord, Tip};
use leaflog_format::{MachineId, Time};
use serde::{Deserialize, Serialize};

/// What a ref is to point at.
#[derive(Clone, Copy)]
pub(super) struct RefTarget {
    pub id: ObjectId,
    pub peeled: Option<ObjectId>,
    pub pack: PackId,
}

/// Every machine's record of one ref.
#[derive(Clone, Debug, Default)]
pub(super) struct Ref(pub BTreeMap<MachineId, RefRecord>);

impl Ref {
    /// Whether no machine has replaced the tip that `machine` pushed at `stamp`. A machine has replaced a tip if its record
    /// has seen the tip, and does not list it as kept.
    fn stands(&self, machine: MachineId, stamp: u64) -> bool {
        self.0
            .values()
            .all(|record| record.seen.get(&machine) < Some(&stamp) || record.kept.contains(&(machine, stamp)))
    }

    /// The tips that nobody has replaced, newest first.
    pub fn tips(&self) -> Vec<Tip> {
        let all = self.0.values().flat_map(|record| &record.tips);
        let mut tips: Vec<Tip> = all.filter(|tip| self.stands(tip.machine, tip.stamp)).copied().collect();
        tips.sort_by_key(newest_first);
        tips
    }

    /// The record by which `me` replaces the tips that point at `replaced`, with `target` or with nothing.
    pub fn change(
        &self,
        me: MachineId,
        now: Time,
        replaced: &BTreeSet<ObjectId>,
        target: Option<RefTarget>,
    ) -> (RefRecord, Move) {
        let seen = self.0.values().flat_map(|record| record.seen.values());
        let stamp = seen.fold(now.0, |stamp, seen| stamp.max(seen.saturating_add(1)));
        self.change_at(me, stamp, replaced, target)
    }

    /// The record by which `me` makes a tip stand again. It keeps its age, and so takes no newer tip's name.
    pub fn restore(&self, me: MachineId, tip: Tip) -> (RefRecord, Move) {
        let target = RefTarget { id: tip.id, peeled: tip.peeled, pack: tip.pack };
        let (record, ref_move) = self.change_at(me, tip.stamp, &BTreeSet::new(), Some(target));
        (record, Move { from: vec![tip], ..ref_move })
    }

    fn change_at(
        &self,
        me: MachineId,
        stamp: u64,
        replaced: &BTreeSet<ObjectId>,
        target: Option<RefTarget>,
    ) -> (RefRecord, Move) {
        let mut record = RefRecord::default();
        for theirs in self.0.values() {
            for (&machine, &stamp) in &theirs.seen {
                let seen = record.seen.entry(machine).or_default();
                *seen = stamp.max(*seen);
            }
            record.kept.extend(theirs.kept.iter().filter(|&&(machine, stamp)| self.stands(machine, stamp)));
        }
        let stamp = record.seen.get(&me).map_or(stamp, |own| stamp.max(own.saturating_add(1)));
        record.seen.insert(me, stamp);

        let (from, others): (Vec<_>, Vec<_>) =
            self.tips().into_iter().partition(|tip| replaced.contains(&tip.id));
        for tip in &from {
            record.kept.remove(&(tip.machine, tip.stamp));
        }
        // A machine whose tip lost the name may push on top of the winner. Its earlier tip stays in its record.
        record.tips.extend(others.into_iter().filter(|tip| tip.machine == me));
        let to = target.map(|RefTarget { id, peeled, pack }| Tip { machine: me, stamp, id, peeled, pack });
        if let Some(tip) = to {
            record.kept.insert((me, stamp));
            record.tips.push(tip);
        }
        (record, Move { stamp, from, to })
    }
}

pub(super) fn newest_first(tip: &Tip) -> Reverse<(u64, MachineId)> {
    Reverse((tip.stamp, tip.machine))
}

/// The tips that a ref had before `tip` and since it was last deleted, newest first.
pub(super) fn earlier_tips(moves: &[Move], tip: &Tip) -> Vec<Tip> {
    let deletions = moves.iter().filter(|ref_move| ref_move.to.is_none() && ref_move.stamp < tip.stamp);
    let since = deletions.map(|deletion| deletion.stamp).max().unwrap_or(0);
    // A tip that a push replaced after the last deletion had survived that deletion, so it counts however old it is.
    let pushes = moves.iter().filter(|ref_move| ref_move.stamp > since && ref_move.to.is_some());
    let tips = pushes.flat_map(|push| push.from.iter().chain(&push.to));
    let mut tips: Vec<Tip> = tips.filter(|earlier| earlier.stamp < tip.stamp).copied().collect();
    tips.sort_by_key(newest_first);
    tips.dedup();
    tips
}

/// Why a tip has the name that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TipRole {
    /// It has the ref's own name.
    Main,
    /// It was replaced, and has the ref's name only while a newer tip is not complete.
    StandIn,
    /// It was pushed at the same time as the one that has the ref's name.
    Side,
    /// It is not complete, so git is not told of it. Its name serves only to delete it.
    Withheld,
}

/// A tip under the name that users know it by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Named {
    pub name: String,
    /// The full name of the ref that it was pushed to. For `refs/heads/main--laptop`, that is `refs/heads/main`.
    pub of: String,
    pub role: TipRole,
    pub tip: Tip,
}

impl Named {
    pub fn is_offered(&self) -> bool {
        self.role != TipRole::Withheld
    }
}

/// A name in `names` that git cannot hold beside `name`, because one would be the other's directory.
pub(super) fn clash<'a>(names: &'a BTreeSet<String>, name: &str) -> Option<&'a String> {
    let above = name.match_indices('/').find_map(|(end, _)| names.get(&name[..end]));
    above.or_else(|| beneath(names, name))
}

fn beneath<'a>(names: &'a BTreeSet<String>, name: &str) -> Option<&'a String> {
    let dir = format!("{name}/");
    names.range(dir.clone()..).next().filter(|below| below.starts_with(&dir))
}

/// Gives a name of its own to each tip that cannot have its ref's, and sorts by name.
pub(super) fn assign_names(tips: &mut [Named], mut machine_name: impl FnMut(MachineId) -> String) {
    let refs: BTreeSet<String> = tips.iter().map(|named| named.of.clone()).collect();
    let mut taken = refs.clone();
    for named in tips.iter_mut() {
        // Two machines can push `a` and `a/b` without seeing each other. A clone that was offered both would fail.
        if named.is_offered() && beneath(&refs, &named.of).is_some() {
            named.role = TipRole::Side;
        }
        if matches!(named.role, TipRole::Side | TipRole::Withheld) {
            let machine =
                machine_name(named.tip.machine).replace(|c: char| !c.is_alphanumeric() && c != '_', "-");
            let plain = format!("{}--{machine}", named.of);
            named.name.clone_from(&plain);
            let mut number = 1;
            while taken.contains(&named.name) || beneath(&taken, &named.name).is_some() {
                number += 1;
                named.name = format!("{plain}-{number}");
            }
            taken.insert(named.name.clone());
        }
    }
    tips.sort_by(|a, b| a.name.cmp(&b.name));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(number: usize) -> MachineId {
        MachineId([number as u8; 8])
    }

    fn target(number: usize) -> RefTarget {
        let pack = "0/0000000000000000/1/12/00000000".parse().unwrap();
        RefTarget { id: format!("{number:040x}").parse().unwrap(), peeled: None, pack }
    }

    fn ids(view: &Ref) -> BTreeSet<ObjectId> {
        view.tips().iter().map(|tip| tip.id).collect()
    }

    #[test]
    fn exactly_the_tips_that_nobody_replaced_stand_whatever_the_delivery_and_the_clocks() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut views = vec![Ref::default(); 3];
            let mut written: Vec<(MachineId, RefRecord)> = Vec::new();
            let mut standing = BTreeSet::new();
            let deliver = |view: &mut Ref, (from, record): &(MachineId, RefRecord)| {
                let known = view.0.entry(*from).or_default();
                if record.seen.get(from) > known.seen.get(from) {
                    known.clone_from(record);
                }
            };
            for step in 1..40 {
                let me = random.usize(..3);
                if let Some(record) = random.choice(&written).filter(|_| random.bool()) {
                    deliver(&mut views[me], record);
                    continue;
                }
                let replaced = ids(&views[me]).into_iter().filter(|_| random.bool()).collect();
                let to = (random.u8(..4) > 0).then(|| target(step));
                let (record, _) = views[me].change(machine(me), Time(random.u64(..100)), &replaced, to);
                standing = &standing - &replaced;
                standing.extend(to.map(|to| to.id));
                written.push((machine(me), record));
                deliver(&mut views[me], &written[written.len() - 1]);
                assert!(to.is_none_or(|to| views[me].tips()[0].id == to.id), "seed {seed}");
                assert!(ids(&views[me]).is_disjoint(&replaced), "seed {seed}");
            }
            for view in &mut views {
                random.shuffle(&mut written);
                for record in &written {
                    deliver(view, record);
                }
                assert_eq!(ids(view), standing, "seed {seed}");
            }
            assert!(views.iter().all(|view| view.tips() == views[0].tips()), "seed {seed}");
        }
    }

    #[test]
    fn a_push_after_one_from_a_clock_far_ahead_is_still_the_newest() {
        let mut view = Ref::default();
        for (me, now) in [(0, 1 << 50), (1, 5)] {
            let (record, _) = view.change(machine(me), Time(now), &BTreeSet::new(), Some(target(me)));
            view.0.insert(machine(me), record);
        }
        assert_eq!(view.tips().iter().map(|tip| tip.id).collect::<Vec<_>>(), [target(1).id, target(0).id]);
    }

    #[test]
    fn names_are_ones_that_git_can_hold_together() {
        let named = |of: &str, role| {
            let RefTarget { id, peeled, pack } = target(1);
            let tip = Tip { machine: machine(1), stamp: 1, id, peeled, pack };
            Named { name: of.into(), of: of.into(), role, tip }
        };
        let mut tips = [
            named("a", TipRole::Main),
            named("a/b", TipRole::Main),
            named("m", TipRole::Main),
            named("m", TipRole::Side),
            named("m", TipRole::Withheld),
            named("m--my-pc--", TipRole::Main),
        ];
        assign_names(&mut tips, |_| "my pc..".into());
        let names = tips.map(|named| named.name);
        assert_eq!(names, ["a--my-pc--", "a/b", "m", "m--my-pc--", "m--my-pc---2", "m--my-pc---3"]);
    }
}
