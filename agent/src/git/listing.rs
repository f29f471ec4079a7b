//! What a repository offers to git on this machine: only tips whose packs are complete here.

use std::collections::{BTreeMap, HashSet};

use leaflog_format::packlog::{ObjectFormat, PackId, Tip};
use serde::{Deserialize, Serialize};

use super::packs::{Lack, Packs};
use super::refs::{Named, Ref, TipRole, assign_names, earlier_tips, newest_first};
use super::split_warning::split_warning;
use crate::error::{Error, Result};

/// A repository's tips, each with the pack to take it from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    /// Whether it has refs, or packs that are not on their way out.
    pub exists: bool,
    /// The object format of the tips, if there are any.
    pub format: Option<ObjectFormat>,
    /// The default branch, which may be gone.
    pub head: Option<String>,
    /// Sorted by name.
    pub tips: Vec<Named>,
    /// Where this machine's pushes go.
    pub epoch: u32,
    /// The complete roots of that epoch.
    pub roots: Vec<PackId>,
    pub warnings: Vec<String>,
}

impl Listing {
    pub fn offered(&self) -> impl Iterator<Item = &Named> {
        self.tips.iter().filter(|named| named.is_offered())
    }

    pub fn find(&self, name: &str) -> Option<&Named> {
        self.tips.binary_search_by(|named| named.name.as_str().cmp(name)).ok().map(|at| &self.tips[at])
    }

    pub fn is_complete(&self) -> bool {
        self.tips.iter().all(Named::is_offered)
    }

    /// Refuses a local repository whose objects are named in another way.
    pub fn check_format(&self, format: ObjectFormat) -> Result<()> {
        match self.format {
            Some(stored) if stored != format => Err(Error::refused(format_args!(
                "the repository in the store has {stored} objects and this one has {format}; git cannot mix \
                 them, so use another repository name"
            ))),
            _ => Ok(()),
        }
    }

    /// Whether a ref has a tip that is not complete.
    pub fn withholds(&self, name: &str) -> bool {
        self.tips.iter().any(|named| named.of == name && !named.is_offered())
    }
}

/// A tip that is not complete, and why.
type LateTip = (Tip, Lack);

impl Packs<'_> {
    /// Gives each standing tip its name. The `preferred` format matters only if two machines each began the repository,
    /// in different formats.
    pub fn list(&mut self, refs: &BTreeMap<String, Ref>, preferred: Option<ObjectFormat>) -> Result<Listing> {
        let all: Vec<Tip> = refs.values().flat_map(Ref::tips).collect();
        let oldest = all.iter().max_by_key(|tip| newest_first(tip)).map(|tip| tip.id.format());
        let format = preferred.filter(|&format| all.iter().any(|tip| tip.id.format() == format)).or(oldest);

        let mut tips = Vec::new();
        let mut lacks = BTreeMap::new();
        for (name, records) in refs {
            let standing = records.tips().into_iter().filter(|tip| Some(tip.id.format()) == format);
            let (complete, late) = self.part_by_completeness(standing)?;
            let mut add = |role, tip| tips.push(Named { name: name.clone(), of: name.clone(), role, tip });
            let stand_in = match late.first() {
                Some((newest, _)) => self.stand_in(name, newest, complete.first())?,
                None => None,
            };
            if let Some(tip) = stand_in {
                add(TipRole::StandIn, tip);
            }
            for (rank, tip) in complete.into_iter().enumerate() {
                add(if rank == 0 && stand_in.is_none() { TipRole::Main } else { TipRole::Side }, tip);
            }
            for (tip, lack) in late {
                add(TipRole::Withheld, tip);
                lacks.insert(tip.id, lack);
            }
        }
        assign_names(&mut tips, |machine| self.records.machine_name(machine));

        let epoch = self.push_epoch(&tips)?;
        let roots = self.roots.iter().map(|root| root.pack).filter(|root| root.log.epoch == epoch).collect();
        let exists = !tips.is_empty() || self.records.has_packs_since(self.records.latest_epoch()?)?;
        let head = self.records.head()?;
        let mut listing = Listing { exists, format, head, tips, epoch, roots, warnings: Vec::new() };
        listing.warnings = Vec::from_iter(listing.tips.iter().filter_map(|named| match named.role {
            TipRole::Side => Some(split_warning(named, &listing.tips, &self.records, self.me())),
            TipRole::Withheld => Some(self.late_warning(&listing, named, &lacks[&named.tip.id])),
            TipRole::Main | TipRole::StandIn => None,
        }));
        if let Some(other) = all.iter().map(|tip| tip.id.format()).find(|&other| Some(other) != format) {
            listing.warnings.push(format!(
                "another machine began this repository with {other} objects; only a {other} repository is \
                 shown those refs, and can fetch or delete them"
            ));
        }
        self.remember()?;
        self.report_failed()?;
        Ok(listing)
    }

    /// The complete tips and the others, each still newest first, and no object twice.
    fn part_by_completeness(&mut self, tips: impl Iterator<Item = Tip>) -> Result<(Vec<Tip>, Vec<LateTip>)> {
        let mut complete = Vec::new();
        let mut late = Vec::new();
        for tip in tips {
            let tip = Tip { pack: self.resolve(tip.place())?.pack, ..tip };
            match self.lack(tip.pack)? {
                None => complete.push(tip),
                Some(lack) => late.push((tip, lack)),
            }
        }
        let mut ids = HashSet::new();
        complete.retain(|tip| ids.insert(tip.id));
        late.retain(|(tip, _)| ids.insert(tip.id));
        Ok((complete, late))
    }

    /// The last complete tip before `late`, if that is newer than the best one that still stands.
    fn stand_in(&mut self, name: &str, late: &Tip, best: Option<&Tip>) -> Result<Option<Tip>> {
        if best.is_some_and(|best| best.stamp >= late.stamp) {
            return Ok(None);
        }
        for tip in earlier_tips(&self.records.moves(name, 0)?, late) {
            if best.is_some_and(|best| best.stamp >= tip.stamp || best.id == tip.id) {
                break;
            }
            let pack = self.resolve(tip.place())?.pack;
            if tip.id.format() == late.id.format() && self.lack(pack)?.is_none() {
                return Ok(Some(Tip { pack, ..tip }));
            }
        }
        Ok(None)
    }

    /// The epoch that this machine pushes into: the latest that has a complete root or tip, or that began empty. It is
    /// never below the machine's floor.
    fn push_epoch(&self, tips: &[Named]) -> Result<u32> {
        let empty = self.records.starts()?.into_iter().filter(|(_, start)| start.root.is_none());
        let packs = tips.iter().filter(|named| named.is_offered()).map(|named| named.tip.pack);
        let epochs = packs.chain(self.roots.iter().map(|root| root.pack)).map(|pack| pack.log.epoch);
        let floor = self.records.floor(self.me())?;
        Ok(epochs.chain(empty.map(|(epoch, _)| epoch)).fold(floor, u32::max))
    }

    fn late_warning(&self, listing: &Listing, named: &Named, lack: &Lack) -> String {
        let ref_name = &named.of;
        let machine = self.records.machine_name(named.tip.machine);
        let meanwhile = match listing.find(ref_name) {
            Some(offered) => format!("the last complete tip, {:.10}, is offered", offered.tip.id),
            None => "the ref is left out".into(),
        };
        format!(
            "{machine}'s push of {:.10} to {ref_name} is still arriving, or is damaged ({lack}); {meanwhile}",
            named.tip.id
        )
    }
}
