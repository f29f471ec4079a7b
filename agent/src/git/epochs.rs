//! Epochs: beginning one, and removing the logs of earlier ones once no machine can need them.
//!
//! An epoch changes no ref, so it cannot conflict with a push or a deletion. Each machine answers it with a
//! *floor*: a promise that none of its standing tips, and none of its later pushes, needs an earlier epoch.
//! That one record is the whole acknowledgement, so it cannot overtake a push that it should have covered.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use leaflog_format::NodePath;
use leaflog_format::packlog::{Move, PackInfo, Start, parse_file_name};
use serde::{Deserialize, Serialize};

use super::packs::Packs;
use super::records::{Records, Writes};
use super::requests::NewPack;
use super::update::take_pack;
use crate::error::{Error, Result};

/// What became of a repository's earlier epochs on this machine.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tidied {
    /// The latest epoch.
    pub epoch: u32,
    /// The length of this machine's logs that were removed.
    pub freed_bytes: u64,
    /// Why earlier logs stay for now.
    pub waiting_for: Vec<String>,
}

fn next_epoch(records: &Records) -> Result<u32> {
    let next = records.latest_epoch()?.checked_add(1);
    next.ok_or_else(|| Error::refused("the repository has run out of epochs; push it under another name"))
}

/// Begins an epoch. Tips that `root` does not hold stay where they are, and keep their epoch's logs.
pub(super) fn begin(packs: &mut Packs, root: Option<PackInfo>, input: &mut dyn Read) -> Result<()> {
    let epoch = next_epoch(&packs.records)?;
    let mut writes = packs.writes();
    let mut start = Start { root: None };
    if let Some(info) = root {
        let bookmark = take_pack(packs, epoch, NewPack { info, bases: Vec::new() }, &[], input)?;
        writes.bookmark(&bookmark);
        start.root = Some(bookmark.pack);
    }
    writes.start(epoch, start);
    writes.commit().map(drop)
}

/// Deletes every tip that this machine has seen, and begins an empty epoch. A push that it has not seen
/// survives, as it does any deletion, and keeps the logs that it builds on.
pub(super) fn remove(packs: &mut Packs) -> Result<()> {
    let now = packs.pack_logs.host.clock.now();
    let epoch = next_epoch(&packs.records)?;
    let mut writes = packs.writes();
    for (name, records) in packs.records.refs()? {
        let tips: BTreeSet<_> = records.tips().iter().map(|tip| tip.id).collect();
        if !tips.is_empty() {
            let (record, ref_move) = records.change(packs.me(), now, &tips, None);
            writes.ref_change(epoch, &name, &record, &ref_move);
        }
    }
    writes.start(epoch, Start { root: None });
    writes.commit().map(drop)
}

/// Raises this machine's floor if it can, and removes its logs that no machine needs any more.
pub(super) fn move_on(packs: &mut Packs) -> Result<Tidied> {
    let me = packs.me();
    let latest = packs.records.latest_epoch()?;
    let mut tidied = Tidied { epoch: latest, ..Tidied::default() };
    let own_parts = OwnParts::before(packs, latest)?;
    let old_floor = packs.records.floor(me)?;
    // Nobody waits for a guest, so it has no floor.
    if own_parts.filled.is_empty() && old_floor == latest || packs.pack_logs.folder.is_guest() {
        return Ok(tidied);
    }

    // A record that is not understood may be a ref, and need any of the logs.
    tidied.waiting_for = packs.records.misfit_warnings()?;
    if !tidied.waiting_for.is_empty() {
        return Ok(tidied);
    }

    let refs = packs.records.refs()?;
    let tips =
        || refs.iter().flat_map(|(name, records)| records.tips().into_iter().map(move |tip| (name, tip)));
    let mut floor = packs.list(&refs, None)?.epoch;
    let mut lowest_of_tips = latest;
    for (name, tip) in tips() {
        let pack = packs.resolve(tip.place())?.pack;
        if let Some(lack) = packs.lack(pack)? {
            // The push may never come. The last complete tip is then all there is, so its logs must stay.
            tidied.waiting_for.push(format!("a push to {name} is not complete here ({lack})"));
            return Ok(tidied);
        }
        if pack.log.epoch < latest {
            let reason = format!("{name} is still in an earlier epoch; push to it or recompact again");
            tidied.waiting_for.push(reason);
        }
        lowest_of_tips = lowest_of_tips.min(pack.log.epoch);
        if tip.machine == me {
            floor = floor.min(pack.log.epoch);
        }
    }

    let mut writes = packs.writes();
    if floor > old_floor {
        writes.floor(floor);
        // If a twin's record of the ref takes the place of this machine's, only a move still names the tip.
        for (name, tip) in tips().filter(|(_, tip)| tip.machine == me && tip.pack.log.epoch < floor) {
            writes.add_move(floor, name, &Move { stamp: tip.stamp, from: Vec::new(), to: Some(tip) });
        }
    }
    let lowest_of_peers = lowest_floor_of_peers(packs, &mut tidied)?;
    let first_needed = floor.max(old_floor).min(lowest_of_tips).min(lowest_of_peers);
    let removed = own_parts.remove_values(first_needed, &mut writes);
    // The bookmarks go before the files, so that a crash in between leaves no record of a log that is gone.
    writes.commit()?;
    for epoch in removed {
        tidied.freed_bytes += packs.pack_logs.remove_epoch(packs.records.name, epoch)?;
    }
    Ok(tidied)
}

/// The lowest floor of the peers that are not retired, and at most the latest epoch. Adds each peer that is behind to
/// `tidied`. Any of them may have a push on its way, however long it has been silent.
fn lowest_floor_of_peers(packs: &Packs, tidied: &mut Tidied) -> Result<u32> {
    let latest = tidied.epoch;
    let mut lowest = latest;
    for (peer, _) in packs.records.survey.awaitable().filter(|(machine, _)| *machine != packs.me()) {
        let floor = packs.records.floor(peer)?;
        if floor < latest {
            let name = packs.records.machine_name(peer);
            tidied
                .waiting_for
                .push(format!("{name} has yet to acknowledge epoch {latest}, or to be retired"));
        }
        lowest = lowest.min(floor);
    }
    Ok(lowest)
}

/// This machine's parts of a repository's earlier epochs.
#[derive(Default)]
struct OwnParts {
    /// The epochs in which it still has values or logs, with the path of each value.
    filled: BTreeMap<u32, Vec<NodePath>>,
    /// The epochs whose values it has removed one by one, which has left an empty part.
    emptied: Vec<u32>,
}

impl OwnParts {
    fn before(packs: &Packs, latest: u32) -> Result<Self> {
        let me = packs.me();
        let mut parts = Self::default();
        for (epoch, writers) in packs.records.epochs()?.into_iter().filter(|(epoch, _)| *epoch < latest) {
            // Files without records are left by a crash, or were deleted and have come back.
            // Those that cannot be listed now cost only space, until the next time.
            let files = packs
                .pack_logs
                .folder
                .list(&packs.pack_logs.folder.repository_dir(me, packs.records.name, epoch))
                .unwrap_or_default();
            let values = packs.records.paths_in(epoch, me)?;
            if !values.is_empty() || files.iter().any(|file| parse_file_name(file).is_some()) {
                parts.filled.insert(epoch, values);
            } else if writers.contains(&me) {
                parts.emptied.push(epoch);
            }
        }
        Ok(parts)
    }

    /// Adds to `writes` the removal of the values of each epoch before `first_needed`, and returns those epochs.
    fn remove_values(self, first_needed: u32, writes: &mut Writes) -> Vec<u32> {
        let mut removed = Vec::new();
        for (epoch, values) in self.filled.into_iter().filter(|(epoch, _)| *epoch < first_needed) {
            // The values go one by one, which spares any that a twin has added unseen.
            for path in values {
                writes.remove(path);
            }
            removed.push(epoch);
        }
        // Each such removal is a record too. Once a later epoch goes, one removal of the whole part replaces them.
        for epoch in self.emptied.into_iter().filter(|epoch| removed.iter().any(|later| later > epoch)) {
            writes.remove_part(epoch);
        }
        removed
    }
}
