//! Epochs: beginning one, and removing the logs of earlier ones once no machine can need them.
//!
//! An epoch changes no ref, so it cannot conflict with a push or a deletion. Each machine answers it with a
//! *floor*: a promise that none of its standing tips, and none of its later pushes, needs an earlier epoch.
//! That one record is the whole acknowledgement, so it cannot overtake a push that it should have covered.

use std::collections::BTreeSet;
use std::io::Read;

use leaflog_format::packlog::{Move, PackInfo, Start, parse_file_name, repository_dir};
use serde::{Deserialize, Serialize};

use super::packs::Packs;
use super::records::Records;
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
    let root = root.map(|info| take_pack(packs, epoch, NewPack { info, bases: Vec::new() }, &[], input));
    let root = root.transpose()?;
    let mut writes = packs.writes();
    root.iter().for_each(|root| writes.bookmark(root));
    writes.start(epoch, Start { root: root.map(|root| root.pack) });
    writes.commit().map(drop)
}

/// Deletes every tip that this machine has seen, and begins an empty epoch. A push that it has not seen
/// survives, as it does any deletion, and keeps the logs that it builds on.
pub(super) fn remove(packs: &mut Packs) -> Result<()> {
    let (me, now, epoch) =
        (packs.local.folder.me(), packs.local.host.clock.now(), next_epoch(&packs.records)?);
    let mut writes = packs.writes();
    for (name, records) in packs.records.refs()? {
        let tips: BTreeSet<_> = records.tips().iter().map(|tip| tip.id).collect();
        if !tips.is_empty() {
            let (record, step) = records.change(me, now, &tips, None);
            writes.ref_change(epoch, &name, &record, &step);
        }
    }
    writes.start(epoch, Start { root: None });
    writes.commit().map(drop)
}

/// Raises this machine's floor if it can, and removes its logs that no machine needs any more.
pub(super) fn retire(packs: &mut Packs) -> Result<Tidied> {
    let (local, records, name) = (packs.local, &packs.records, packs.records.name);
    let (me, latest) = (local.folder.me(), records.latest_epoch()?);
    let mut tidied = Tidied { epoch: latest, ..Tidied::default() };

    let (mut mine, mut emptied) = (Vec::new(), Vec::new());
    for (epoch, writers) in records.epochs()?.into_iter().filter(|(epoch, _)| *epoch < latest) {
        // Files without records are left by a crash, or were deleted and have come back.
        // Those that cannot be listed now cost only space, until the next time.
        let files = local.folder.list(&repository_dir(me, name, epoch)).unwrap_or_default();
        let values = records.paths_in(epoch, me)?;
        if !values.is_empty() || files.iter().any(|file| parse_file_name(file).is_some()) {
            mine.push((epoch, values));
        } else if writers.contains(&me) {
            emptied.push(epoch);
        }
    }
    let promised = records.floor(me)?;
    if mine.is_empty() && promised == latest {
        return Ok(tidied);
    }

    // A record that is not understood may be a ref, and need any of the logs.
    tidied.waiting_for = records.misfit_warnings()?;
    if !tidied.waiting_for.is_empty() {
        return Ok(tidied);
    }

    let refs = packs.records.refs()?;
    let (mut floor, mut needed) = (packs.list(&refs, None)?.epoch, latest);
    let tips = || refs.iter().flat_map(|(of, records)| records.tips().into_iter().map(move |tip| (of, tip)));
    for (of, tip) in tips() {
        let pack = packs.resolve(tip.place())?.pack;
        if let Some(lack) = packs.lack(pack)? {
            // It may never come, and then the last complete tip is all there is.
            tidied.waiting_for.push(format!("a push to {of} is not complete here ({lack})"));
            return Ok(tidied);
        }
        if pack.log.epoch < latest {
            tidied
                .waiting_for
                .push(format!("{of} is still in an earlier epoch; push to it or recompact again"));
        }
        needed = needed.min(pack.log.epoch);
        floor = if tip.machine == me { floor.min(pack.log.epoch) } else { floor };
    }

    let mut writes = packs.writes();
    if floor > promised {
        writes.floor(floor);
        // If a twin's record of the ref takes the place of this machine's, only a move still names the tip.
        for (of, tip) in tips().filter(|(_, tip)| tip.machine == me && tip.pack.log.epoch < floor) {
            writes.step(floor, of, &Move { stamp: tip.stamp, from: Vec::new(), to: Some(tip) });
        }
    }
    needed = needed.min(floor.max(promised));
    // Any of these machines may have a push on its way, however long it has been silent.
    for (machine, _) in packs.records.survey.awaitable().filter(|(machine, _)| *machine != me) {
        let theirs = packs.records.floor(machine)?;
        if theirs < latest {
            let machine = packs.records.machine_name(machine);
            tidied
                .waiting_for
                .push(format!("{machine} has yet to acknowledge epoch {latest}, or to be retired"));
        }
        needed = needed.min(theirs);
    }
    mine.retain(|(epoch, _)| *epoch < needed);
    // One by one, which spares what a twin has added unseen. The next epoch's end sweeps up those removals.
    for path in mine.iter_mut().flat_map(|(_, values)| values.drain(..)) {
        writes.remove(path);
    }
    let ends_later = |epoch: &u32| mine.iter().any(|(ended, _)| ended > epoch);
    emptied.into_iter().filter(ends_later).for_each(|epoch| writes.remove_part(epoch));
    // Bookmarks before files: a crash in between must not leave records that name logs which are gone.
    writes.commit()?;
    for (epoch, _) in mine {
        tidied.freed_bytes += local.remove_epoch(name, epoch)?;
    }
    Ok(tidied)
}
