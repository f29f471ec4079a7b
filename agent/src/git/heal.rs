//! Recovering from what a twin or a lost file did to a repository. Each step says whether it wrote anything.

use std::collections::{BTreeSet, HashMap};

use leaflog_format::packlog::{
    Bookmark, Kind, LogId, ObjectId, PackId, Place, Tip, parse_file_name, repository_dir,
};

use super::append::remove_logs;
use super::logs::Logs;
use super::packs::Packs;
use super::refs::Target;
use super::requests::NewPack;
use crate::error::Result;

/// The lowest epoch that this machine has not given up, under any of its ids.
fn floor(packs: &Packs) -> Result<u32> {
    let mut ids = packs.records.former_ids().into_iter().chain([packs.local.folder.me()]);
    ids.try_fold(0, |floor, id| Ok(packs.records.floor(id)?.max(floor)))
}

/// Twins append to the same logs, and the folder keeps the bytes of only one. So a machine that has taken
/// a new id appends its spare packs again, and makes the copies the heirs of the originals.
pub(super) fn carry_packs_over(packs: &mut Packs) -> Result<bool> {
    let (local, name, former) = (packs.local, packs.records.name, packs.records.former_ids());
    let (mut writes, floor) = (packs.writes(), floor(packs)?);
    let (mut copies, mut lasts) = (HashMap::<PackId, PackId>::new(), HashMap::<u32, Bookmark>::new());
    let parts = Vec::from_iter(packs.records.parts(0)?.into_iter().filter(|(_, id)| former.contains(id)));
    for &(epoch, id) in parts.iter().filter(|(epoch, _)| *epoch >= floor) {
        let spares = local.spares(id);
        if spares.list(&repository_dir(id, name, epoch))?.is_empty() {
            continue;
        }
        let mut spare = Logs::new(&spares, name);
        for original in packs.records.bookmarks(epoch, id)?.into_iter().filter(|found| found.heirs.is_empty())
        {
            let Ok([records, run]) = spare.read(&original) else { continue };
            let base =
                |base: &Place| Place { pack: copies.get(&base.pack).copied().unwrap_or(base.pack), ..*base };
            let pack = NewPack { info: original.info, bases: original.bases.iter().map(base).collect() };
            let last = match lasts.remove(&epoch) {
                None => packs.records.last_bookmark(epoch, local.folder.me())?,
                last => last,
            };
            let copy = local.append(name, epoch, last.as_ref(), pack, &run, &mut &records[..])?;
            copies.insert(original.pack, copy.pack);
            writes.bookmark(&copy);
            writes.bookmark(&Bookmark { heirs: vec![copy.pack], ..original });
            lasts.insert(epoch, copy);
        }
    }
    let wrote = writes.commit()?;
    // Until then, a bookmark of a spare pack may still come.
    if packs.records.survey.complete {
        parts
            .into_iter()
            .try_for_each(|(epoch, id)| remove_logs(&local.spares(id), name, epoch).map(drop))?;
    }
    Ok(wrote)
}

/// Twins write one record of a ref, so one's push looks as if it had replaced the other's. Their moves have
/// different keys, though, and a tip that no move replaced is pushed again under the new id.
pub(super) fn bring_tips_back(packs: &mut Packs) -> Result<bool> {
    let (survey, mut twins) = (packs.records.survey.clone(), packs.records.former_ids());
    twins.retain(|id| survey.machines.get(id).is_some_and(|known| known.retired.is_some()));
    // Otherwise the move that replaced it may only be late.
    if twins.is_empty() || !survey.complete {
        return Ok(false);
    }
    let (me, now, floor, mut writes) =
        (packs.local.folder.me(), packs.local.host.clock.now(), floor(packs)?, packs.writes());
    for (name, mut records) in packs.records.refs()? {
        let (moves, standing) = (packs.records.moves(&name, floor)?, records.tips());
        let key = |tip: &Tip| (tip.machine, tip.stamp, tip.id);
        let settled: BTreeSet<_> =
            moves.iter().flat_map(|step| &step.from).chain(&standing).map(key).collect();
        let pushed = moves.iter().filter_map(|step| step.to);
        for tip in pushed.filter(|tip| twins.contains(&tip.machine) && !settled.contains(&key(tip))) {
            let target = Target { id: tip.id, peeled: tip.peeled, pack: tip.pack };
            let (record, mut step) = records.change(me, now, &BTreeSet::new(), Some(target));
            step.from.push(tip);
            writes.ref_change(floor.max(tip.pack.log.epoch), &name, &record, &step);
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
    let mine = BTreeSet::from_iter(packs.records.former_ids().into_iter().chain([packs.local.folder.me()]));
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
