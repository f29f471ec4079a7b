//! Finding the packs that a local repository lacks, by walking back from the tips until it has the commit.
//! The work follows what is new, not the history behind it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use leaflog_format::packlog::{ObjectId, PackId, Place};

use super::Remote;
use crate::error::Result;
use crate::git::Request;
use crate::git::requests::Link;

/// Each request asks for this many times the packs of the one before, since most walks end at once.
const PAGE_GROWTH: usize = 8;

#[derive(Default)]
pub(super) struct PackWalk {
    /// The packs that the local repository lacks, bases first.
    pub lacking: Vec<PackId>,
    /// How many objects they hold.
    pub objects: u64,
    /// Where the walk stopped: objects that both sides have.
    pub common: BTreeMap<ObjectId, PackId>,
}

impl Remote<'_> {
    /// Walks back from the objects `from`, and stops at each that the local repository `has`.
    pub(super) fn walk(
        &mut self,
        from: &[Place],
        mut has: impl FnMut(ObjectId) -> Result<bool>,
    ) -> Result<PackWalk> {
        let mut walk = PackWalk::default();
        let mut links = HashMap::<PackId, Link>::new();
        let mut places = from.to_vec();
        let mut queue = VecDeque::new();
        let mut lacking = BTreeSet::new();
        let mut limit = 1;
        loop {
            for Place { id, pack } in places {
                if has(id)? {
                    walk.common.insert(id, pack);
                } else if lacking.insert(pack) {
                    queue.push_back(pack);
                }
            }
            let Some(&pack) = queue.front() else { break };
            if !links.contains_key(&pack) {
                let from: Vec<PackId> =
                    queue.iter().filter(|pack| !links.contains_key(pack)).copied().collect();
                let page: Vec<Link> = self.ask(Request::Ancestry { limit: limit.max(from.len()), from })?;
                links.extend(page.into_iter().map(|link| (link.pack, link)));
                limit = limit.saturating_mul(PAGE_GROWTH);
            }
            queue.pop_front();
            walk.objects += u64::from(links[&pack].objects);
            places = links[&pack].bases.clone();
        }

        walk.lacking = bases_first(&lacking, &links);
        Ok(walk)
    }

    /// The places of those `ids` that are in `within`, or in any pack that those build on.
    pub(super) fn locate(&mut self, ids: Vec<ObjectId>, within: BTreeSet<PackId>) -> Result<Vec<Place>> {
        if ids.is_empty() { Ok(Vec::new()) } else { self.ask(Request::Locate { ids, within, deep: true }) }
    }
}

/// Orders `packs` so that each comes after those that it builds on.
fn bases_first(packs: &BTreeSet<PackId>, links: &HashMap<PackId, Link>) -> Vec<PackId> {
    enum Visit {
        Enter(PackId),
        Leave(PackId),
    }
    let mut ordered = Vec::new();
    let mut entered = HashSet::new();
    let mut stack: Vec<_> = packs.iter().rev().copied().map(Visit::Enter).collect();
    while let Some(visit) = stack.pop() {
        match visit {
            Visit::Enter(pack) if packs.contains(&pack) && entered.insert(pack) => {
                stack.push(Visit::Leave(pack));
                stack.extend(links[&pack].bases.iter().map(|base| Visit::Enter(base.pack)));
            }
            Visit::Enter(_) => {}
            Visit::Leave(pack) => ordered.push(pack),
        }
    }
    ordered
}
