//! Recovering from what a twin or a lost file did to a repository. Each step says whether it wrote anything.

use std::collections::{BTreeSet, HashMap};

use leaflog_format::MachineId;
use leaflog_format::packlog::{
    Bookmark, Kind, LogId, ObjectId, PackId, Place, Tip, parse_file_name, repository_dir,
};

use super::packs::Packs;
use super::requests::NewPack;
use crate::error::Result;
use crate::packlog::append::remove_logs;
use crate::packlog::logs::{Extent, find_copy};
use crate::problem::Reason;

/// Appends again each of these packs that a spare log or, if `salvaging`, a conflict copy holds, and makes
/// the new pack its heir. Returns how many there were.
fn append_again(packs: &mut Packs, originals: Vec<Bookmark>, salvaging: bool) -> Result<u64> {
    let (local, name, mut writes) = (packs.local, packs.records.name, packs.writes());
    let (mut copies, mut lasts) = (HashMap::<PackId, PackId>::new(), HashMap::<u32, Bookmark>::new());
    for original in originals {
        let LogId { epoch, machine, .. } = original.pack.log;
        let folders = [&local.spares(machine), &local.folder];
        let folders = if salvaging { &folders[..] } else { &folders[..1] };
        let Some([log, index]) = find_copy(folders, name, &original) else { continue };
        let run = index.read(original.run_offset, original.info.run_bytes as usize)?;
        let base =
            |base: &Place| Place { pack: copies.get(&base.pack).copied().unwrap_or(base.pack), ..*base };
        let pack = NewPack { info: original.info, bases: original.bases.iter().map(base).collect() };
        let last = match lasts.remove(&epoch) {
            None => packs.records.last_bookmark(epoch, local.folder.me())?,
            last => last,
        };
        let copy =
            local.append(name, epoch, last.as_ref(), pack, &run, &mut Extent::records(&log, &original))?;
        copies.insert(original.pack, copy.pack);
        writes.bookmark(&copy);
        writes.bookmark(&Bookmark { heirs: vec![copy.pack], ..original });
        lasts.insert(epoch, copy);
    }
    writes.commit().map(|_| copies.len() as u64)
}

/// Twins append to the same logs, and the folder keeps the bytes of only one. So a machine that has taken
/// a new id appends its spare packs again.
pub(super) fn carry_packs_over(packs: &mut Packs) -> Result<bool> {
    let (local, name) = (packs.local, packs.records.name);
    let (mut spared, mut originals) = (Vec::new(), Vec::new());
    for &id in &packs.records.survey.former_ids {
        for (epoch, _) in packs.records.epochs()? {
            if !local.spares(id).list(&repository_dir(id, name, epoch))?.is_empty() {
                spared.push((id, epoch));
                originals.extend(packs.records.expected(epoch, id)?);
            }
        }
    }
    let wrote = append_again(packs, originals, false)? > 0;
    // Until then, a bookmark of a spare pack may still come.
    if packs.records.survey.complete {
        spared
            .into_iter()
            .try_for_each(|(id, epoch)| remove_logs(&local.spares(id), name, epoch).map(drop))?;
    }
    Ok(wrote)
}

/// Takes from conflict copies the packs that the logs have lost, whichever machine wrote them.
pub(super) fn salvage(packs: &mut Packs) -> Result<u64> {
    let mut lost = Vec::new();
    for (epoch, writer) in packs.records.parts(0)? {
        lost.extend(packs.records.expected(epoch, writer)?);
    }
    lost.retain(|bookmark| packs.check(bookmark).is_err_and(|problem| problem.reason != Reason::Unreadable));
    append_again(packs, lost, true)
}

/// Twins write one record of a ref, so one's push looks as if it had replaced the other's. Their moves have
/// different keys, though, and a tip that no move replaced is pushed again under the new id.
pub(super) fn bring_tips_back(packs: &mut Packs) -> Result<bool> {
    let survey = &packs.records.survey;
    let is_twin = |id: &MachineId| {
        survey.machines.get(id).and_then(|known| known.retired.as_ref()).is_some_and(|how| how.twin)
    };
    restore_tips(packs, &Vec::from_iter(survey.former_ids.iter().copied().filter(is_twin)))
}

/// Pushes again each tip of these machines that does not stand, and that no move replaced.
pub(super) fn restore_tips(packs: &Packs, machines: &[MachineId]) -> Result<bool> {
    // Otherwise the move that replaced it may only be late.
    if machines.is_empty() || !packs.records.survey.complete {
        return Ok(false);
    }
    // Below this machine's floor, others may have removed the move that replaced it.
    let (me, mut writes) = (packs.local.folder.me(), packs.writes());
    let (floor, latest) = (packs.records.floor(me)?, packs.records.latest_epoch()?);
    for (name, mut records) in packs.records.refs()? {
        let (moves, standing) = (packs.records.moves(&name, floor)?, records.tips());
        let key = |tip: &Tip| (tip.stamp, tip.machine, tip.id);
        let mut settled: BTreeSet<_> =
            moves.iter().flat_map(|step| &step.from).chain(&standing).map(key).collect();
        let mut lost = Vec::from_iter(moves.iter().filter_map(|step| step.to));
        lost.retain(|tip| machines.contains(&tip.machine) && settled.insert(key(tip)));
        lost.sort_by_key(key);
        for tip in lost {
            let (record, step) = records.restore(me, tip);
            writes.ref_change(latest, &name, &record, &step);
            records.0.insert(me, record);
        }
    }
    writes.commit()
}

/// Stops expecting each lost pack of this machine's that has been pushed again.
pub(super) fn name_heirs(packs: &mut Packs) -> Result<bool> {
    let refs = packs.records.refs()?;
    let listing = packs.list(&refs, None)?;
    let survey = packs.records.survey.clone();
    let named = BTreeSet::from_iter(
        survey.machines.values().flat_map(|known| &known.problems).map(|problem| &problem.file),
    );
    let mine = BTreeSet::from_iter(survey.former_ids.iter().copied().chain([packs.local.folder.me()]));
    for (epoch, id) in packs.records.parts(0)?.into_iter().filter(|(_, id)| mine.contains(id)) {
        let dir = repository_dir(id, packs.records.name, epoch);
        let numbers =
            named.iter().filter_map(|file| parse_file_name(file.strip_prefix(&dir)?.strip_prefix('/')?));
        for number in BTreeSet::from_iter(numbers) {
            packs.check_log(LogId { epoch, machine: id, number })?;
        }
    }
    let mut lost = packs.failed()?;
    lost.retain(|bookmark| mine.contains(&bookmark.pack.log.machine));
    if lost.is_empty() || !listing.is_complete() {
        return Ok(false);
    }
    let mut pushed = HashMap::<PackId, BTreeSet<ObjectId>>::new();
    for name in refs.keys() {
        for tip in packs.records.moves(name, 0)?.into_iter().filter_map(|step| step.to) {
            pushed.entry(tip.pack).or_default().insert(tip.id);
        }
    }
    let (within, mut writes) = (listing.offered().map(|named| named.tip.pack).collect(), packs.writes());
    for bookmark in lost {
        // A later push may have built on any of its commits.
        let run = packs.logs.run(&bookmark);
        let rows = run
            .iter()
            .flat_map(|run| run.entries())
            .filter(|row| matches!(row.kind, Kind::Commit | Kind::Tag));
        let mut ids = pushed.remove(&bookmark.pack).unwrap_or_default();
        ids.extend(rows.map(|row| row.id));
        let places = packs.locate(Vec::from_iter(ids.iter().copied()), &within, true)?;
        let heirs = BTreeSet::from_iter(places.iter().map(|place| place.pack));
        if !ids.is_empty()
            && places.len() == ids.len()
            && heirs.iter().all(|heir| heir.log.epoch >= bookmark.pack.log.epoch)
        {
            writes.bookmark(&Bookmark { heirs: Vec::from_iter(heirs), ..Bookmark::clone(&bookmark) });
        }
    }
    writes.commit()
}
