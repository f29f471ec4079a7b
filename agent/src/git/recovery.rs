//! Recovering from what a twin or a lost file did to a repository. Each step says whether, or how much, it wrote.

use std::collections::{BTreeSet, HashMap};

use leaflog_format::MachineId;
use leaflog_format::packlog::{Bookmark, Kind, LogId, ObjectId, PackId, Place, Tip, parse_file_name};

use super::packs::{Packs, SearchScope};
use super::records::is_expected;
use super::requests::NewPack;
use crate::error::Result;
use crate::packlog::append::remove_logs;
use crate::packlog::logs::{Extent, LogFiles, find_copy};
use crate::replica::Known;

/// Where to look for a good copy of a pack.
#[derive(Clone, Copy)]
enum LookIn {
    Spares,
    SparesAndFolder,
}

/// Appends again each of these packs that has a good copy, and makes the new pack its heir. In the folder, a conflict copy
/// serves too. Returns how many packs it has appended.
fn append_again(packs: &mut Packs, originals: Vec<Bookmark>, look_in: LookIn) -> Result<u64> {
    let pack_logs = packs.pack_logs;
    let name = packs.records.name;
    let mut writes = packs.writes();
    let mut copies = HashMap::<PackId, PackId>::new();
    // The records do not show the new bookmarks until `writes` is committed.
    let mut last_by_epoch = HashMap::<u32, Bookmark>::new();
    for original in originals {
        let LogId { epoch, machine, .. } = original.pack.log;
        let spares = pack_logs.spares(machine);
        let found = match look_in {
            LookIn::Spares => find_copy(&[&spares], name, &original),
            LookIn::SparesAndFolder => find_copy(&[&spares, &pack_logs.folder], name, &original),
        };
        let Some(LogFiles { log, index }) = found else { continue };
        let run = index.read(original.run_offset, original.info.run_bytes as usize)?;
        let base =
            |base: &Place| Place { pack: copies.get(&base.pack).copied().unwrap_or(base.pack), ..*base };
        let pack = NewPack { info: original.info, bases: original.bases.iter().map(base).collect() };
        let last = match last_by_epoch.remove(&epoch) {
            None => packs.records.last_bookmark(epoch, packs.me())?,
            last => last,
        };
        let copy = pack_logs.append(
            name,
            epoch,
            last.as_ref(),
            pack,
            &run,
            &mut Extent::records(&log, &original),
        )?;
        copies.insert(original.pack, copy.pack);
        writes.bookmark(&copy);
        writes.bookmark(&Bookmark { heirs: vec![copy.pack], ..original });
        last_by_epoch.insert(epoch, copy);
    }
    writes.commit()?;
    Ok(copies.len() as u64)
}

/// Twins append to the same logs, and the folder keeps the bytes of only one. So a machine that has taken
/// a new id appends its spare packs again.
pub(super) fn carry_packs_over(packs: &mut Packs) -> Result<bool> {
    let pack_logs = packs.pack_logs;
    let name = packs.records.name;
    let mut parts_with_spares = Vec::new();
    let mut originals = Vec::new();
    for &id in &packs.records.survey.former_ids {
        for (epoch, _) in packs.records.epochs()? {
            if !pack_logs.spares(id).list(&pack_logs.folder.repository_dir(id, name, epoch))?.is_empty() {
                parts_with_spares.push((id, epoch));
                originals.extend(packs.records.expected(epoch, id)?);
            }
        }
    }
    let wrote = append_again(packs, originals, LookIn::Spares)? > 0;
    // The spares stay until the store is complete, because the bookmark of one of their packs may still come.
    if packs.records.survey.complete {
        for (id, epoch) in parts_with_spares {
            remove_logs(&pack_logs.spares(id), name, epoch)?;
        }
    }
    Ok(wrote)
}

/// Takes from conflict copies the packs that the logs have lost, whichever machine wrote them.
pub(super) fn salvage(packs: &mut Packs) -> Result<u64> {
    let mut lost = Vec::new();
    for (epoch, writer) in packs.records.parts(0)? {
        lost.extend(packs.records.expected(epoch, writer)?);
    }
    lost.retain(|bookmark| packs.check(bookmark).is_err_and(|problem| !problem.reason.may_be_whole()));
    append_again(packs, lost, LookIn::SparesAndFolder)
}

/// What taking over a machine's packs comes to.
#[derive(Default)]
pub(crate) struct InheritedPacks {
    pub packs: u64,
    pub bytes: u64,
    /// The repositories in which some pack has no good copy.
    pub incomplete: Vec<String>,
}

/// Appends again every pack that is expected of `machine`, or in a dry run only counts them.
pub(super) fn inherit(
    packs: &mut Packs,
    machine: MachineId,
    dry_run: bool,
    done: &mut InheritedPacks,
) -> Result<()> {
    let mut originals = Vec::new();
    for (epoch, _) in packs.records.epochs()? {
        originals.extend(packs.records.expected(epoch, machine)?);
    }
    let expected = originals.len() as u64;
    let spares = packs.pack_logs.spares(machine);
    originals.retain(|original| {
        find_copy(&[&spares, &packs.pack_logs.folder], packs.records.name, original).is_some()
    });
    done.bytes = originals.iter().map(|original| original.info.bytes).fold(done.bytes, u64::saturating_add);
    let appended = if dry_run {
        originals.len() as u64
    } else {
        append_again(packs, originals, LookIn::SparesAndFolder)?
    };
    done.packs += appended;
    if appended < expected {
        done.incomplete.push(packs.records.name.into());
    }
    Ok(())
}

/// Has each bookmark whose heir is a pack of `machine` name that pack's own heirs instead. Readers follow only a few steps,
/// and every computer that replaces another would add one.
pub(super) fn shorten_lines_of_heirs(packs: &mut Packs, machine: MachineId) -> Result<bool> {
    let mut writes = packs.writes();
    for (epoch, writer) in packs.records.parts(0)? {
        for bookmark in packs.records.all_bookmarks(epoch, writer)? {
            let mut heirs = Vec::new();
            for &heir in &bookmark.heirs {
                let inherited = packs
                    .records
                    .bookmark(heir)?
                    .filter(|it| heir.log.machine == machine && !is_expected(it));
                heirs.extend(inherited.map_or(vec![heir], |inherited| inherited.heirs));
            }
            if heirs != bookmark.heirs {
                writes.bookmark(&Bookmark { heirs, ..bookmark });
            }
        }
    }
    writes.commit()
}

/// Twins write one record of a ref, so one's push looks as if it had replaced the other's. Their moves have
/// different keys, though, and a tip that no move replaced is pushed again under the new id.
pub(super) fn restore_tips_of_twins(packs: &mut Packs) -> Result<bool> {
    let survey = &packs.records.survey;
    let is_twin = |id: &MachineId| survey.machines.get(id).is_some_and(Known::is_left_by_twins);
    restore_tips(packs, &Vec::from_iter(survey.former_ids.iter().copied().filter(is_twin)))
}

/// Pushes again each tip of these machines that does not stand, and that no move replaced.
pub(super) fn restore_tips(packs: &Packs, machines: &[MachineId]) -> Result<bool> {
    // While the store is incomplete, the move that replaced a tip may only be late.
    if machines.is_empty() || !packs.records.survey.complete {
        return Ok(false);
    }
    let me = packs.me();
    let mut writes = packs.writes();
    let floor = packs.records.floor(me)?;
    let latest = packs.records.latest_epoch()?;
    for (name, mut records) in packs.records.refs()? {
        // Below this machine's floor, others may have removed the move that replaced a tip.
        let moves = packs.records.moves(&name, floor)?;
        let standing = records.tips();
        let key = |tip: &Tip| (tip.stamp, tip.machine, tip.id);
        let mut settled: BTreeSet<_> =
            moves.iter().flat_map(|ref_move| &ref_move.from).chain(&standing).map(key).collect();
        let mut lost = Vec::from_iter(moves.iter().filter_map(|ref_move| ref_move.to));
        lost.retain(|tip| machines.contains(&tip.machine) && settled.insert(key(tip)));
        lost.sort_by_key(key);
        for tip in lost {
            let (record, ref_move) = records.restore(me, tip);
            writes.ref_change(latest, &name, &record, &ref_move);
            records.0.insert(me, record);
        }
    }
    writes.commit()
}

/// Stops expecting each lost pack of this machine's that has been pushed again.
pub(super) fn name_heirs(packs: &mut Packs) -> Result<bool> {
    let refs = packs.records.refs()?;
    let listing = packs.list(&refs, None)?;
    let own_ids = BTreeSet::from_iter(packs.records.survey.former_ids.iter().copied().chain([packs.me()]));
    check_logs_with_problems(packs, &own_ids)?;
    let mut lost = packs.failed()?;
    lost.retain(|bookmark| own_ids.contains(&bookmark.pack.log.machine));
    if lost.is_empty() || !listing.is_complete() {
        return Ok(false);
    }
    let mut pushed = HashMap::<PackId, BTreeSet<ObjectId>>::new();
    for name in refs.keys() {
        for tip in packs.records.moves(name, 0)?.into_iter().filter_map(|ref_move| ref_move.to) {
            pushed.entry(tip.pack).or_default().insert(tip.id);
        }
    }
    let within = listing.offered().map(|named| named.tip.pack).collect();
    let mut writes = packs.writes();
    for bookmark in lost {
        // A later push may have built on any of its commits.
        let mut ids = pushed.remove(&bookmark.pack).unwrap_or_default();
        if let Ok(run) = packs.logs.run(&bookmark) {
            let rows = run.entries().iter().filter(|row| matches!(row.kind, Kind::Commit | Kind::Tag));
            ids.extend(rows.map(|row| row.id));
        }
        let places = packs.locate(Vec::from_iter(ids.iter().copied()), &within, SearchScope::WithBases)?;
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

/// Checks each log of these machines in which the last pass has found a problem.
fn check_logs_with_problems(packs: &mut Packs, machines: &BTreeSet<MachineId>) -> Result<()> {
    let survey = packs.records.survey.clone();
    let problems = survey.machines.values().flat_map(|known| &known.problems);
    let files = BTreeSet::from_iter(problems.map(|problem| &problem.file));
    for (epoch, machine) in packs.records.parts(0)?.into_iter().filter(|(_, id)| machines.contains(id)) {
        let dir = packs.pack_logs.folder.repository_dir(machine, packs.records.name, epoch);
        let numbers =
            files.iter().filter_map(|file| parse_file_name(file.strip_prefix(&dir)?.strip_prefix('/')?));
        for number in BTreeSet::from_iter(numbers) {
            packs.check_log(LogId { epoch, machine, number })?;
        }
    }
    Ok(())
}
