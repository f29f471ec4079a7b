//! Taking a push. On this machine it is a compare-and-swap; across machines, [`refs`](super::refs) merges.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use leaflog_format::Hash;
use leaflog_format::packlog::{Bookmark, ObjectId, Run};

use super::listing::Listing;
use super::packs::Packs;
use super::pipe_failed;
use super::refs::{Named, Role, Target, clash};
use super::requests::{NewPack, NewTip, Push, Pushed, Update};
use super::split_warning::deletion_warning;
use crate::error::{Error, ErrorKind, Result};

const MAX_REF_NAME_BYTES: usize = 1000;
/// Git's own words for an update that fails only because another one did.
pub(super) const ATOMIC_FAILURE: &str = "atomic push failure";

#[derive(Default)]
struct Change {
    replaced: BTreeSet<ObjectId>,
    new: Option<NewTip>,
}

pub(super) fn push(packs: &mut Packs, push: Push, input: &mut dyn Read) -> Result<Pushed> {
    let (me, mut refs) = (packs.local.folder.me(), packs.records.refs()?);
    let listing = packs.list(&refs, Some(push.format))?;
    listing.check_format(push.format)?;
    if push.epoch < packs.records.floor(me)? {
        return Err(Error::new(ErrorKind::Condition, "the repository was recompacted meanwhile; push again"));
    }
    let (changes, mut refusals) = decide(&listing, &push.updates);
    let abandoned = push.atomic && refusals.iter().any(Option::is_some);
    if abandoned {
        refusals.iter_mut().for_each(|refusal| _ = refusal.get_or_insert(ATOMIC_FAILURE.into()));
    }
    if abandoned || push.dry_run || changes.is_empty() {
        return Ok(Pushed { refusals, ..Pushed::default() });
    }

    let tips = || changes.values().filter_map(|change| change.new);
    tips().filter_map(|tip| tip.pack).try_for_each(|pack| packs.require(pack))?;
    let brought: Vec<ObjectId> = tips().filter(|tip| tip.pack.is_none()).map(|tip| tip.id).collect();
    let mut writes = packs.writes();
    // The pack is durable before any record names it.
    let mut new_pack = None;
    if let Some(pack) = push.pack.filter(|_| !brought.is_empty()) {
        let bookmark = take_pack(packs, push.epoch, pack, &brought, input)?;
        writes.bookmark(&bookmark);
        new_pack = Some(bookmark.pack);
    }

    let (now, mut warnings) = (packs.local.host.clock.now(), Vec::new());
    for (&name, change) in &changes {
        let target = change.new.map(|NewTip { id, peeled, pack }| {
            let pack = pack.or(new_pack).ok_or_else(|| Error::invalid(format_args!("the push lacks {id}")));
            pack.map(|pack| Target { id, peeled, pack })
        });
        let records = refs.entry(name.into()).or_default();
        let (record, step) = records.change(me, now, &change.replaced, target.transpose()?);
        writes.ref_change(push.epoch, name, &record, &step);
        records.0.insert(me, record);
        let replaced_main = listing.find(name).is_some_and(|main| change.replaced.contains(&main.tip.id));
        if change.new.is_none() && replaced_main && !records.tips().is_empty() {
            warnings.push(format!(
                "{name} was split, and its other tip now has the name; delete it again if need be"
            ));
        }
    }
    for update in push.updates.iter().filter(|update| update.new.is_none()) {
        let Some(side) = listing.find(&update.name).filter(|named| named.role == Role::Side) else {
            continue;
        };
        let is_deleted = changes.get(&*side.of).is_some_and(|change| change.replaced.contains(&side.tip.id));
        if is_deleted {
            let pusher = packs.records.machine_name(side.tip.machine);
            warnings.push(deletion_warning(side, &pusher));
        }
    }
    let stands = |name: &String| refs.get(name).is_some_and(|records| !records.tips().is_empty());
    if !listing.head.as_ref().is_some_and(stands) {
        push.heads.iter().find(|name| stands(name)).into_iter().for_each(|name| writes.head(name));
    }
    writes.commit()?;
    Ok(Pushed { refusals, warnings, may_heal: !listing.is_complete() })
}

/// What the updates do to each ref, and for each update why it is refused.
fn decide<'a>(
    listing: &'a Listing,
    updates: &'a [Update],
) -> (BTreeMap<&'a str, Change>, Vec<Option<String>>) {
    // A name that the same push deletes is free for use as a directory.
    let mut names: BTreeSet<String> = listing.tips.iter().map(|named| named.of.clone()).collect();
    for update in updates.iter().filter(|update| update.new.is_none()) {
        names.remove(&update.name);
    }
    let mut changes: BTreeMap<&str, Change> = BTreeMap::new();
    let refusals = updates.iter().map(|update| {
        let refusal = refusal(listing, &names, update);
        let named = listing.find(&update.name);
        if refusal.is_none() && (named.is_some() || update.new.is_some()) {
            let change = changes.entry(named.map_or(&update.name, |named| &named.of)).or_default();
            change.replaced.extend(named.map(|named| named.tip.id));
            change.replaced.extend(&update.merged);
            change.new = change.new.or(update.new);
            names.extend(update.new.map(|_| update.name.clone()));
        }
        refusal
    });
    let refusals = refusals.collect();
    // Giving up a late push does not delete its ref: the tip that stood in for it stays.
    for (name, change) in changes.iter_mut().filter(|(_, change)| change.new.is_none()) {
        let mut late = listing.tips.iter().filter(|named| named.of == *name && !named.is_offered());
        if let Some(Named { role: Role::StandIn, tip, .. }) = listing.find(name)
            && late.all(|named| change.replaced.contains(&named.tip.id))
        {
            change.new = Some(NewTip { id: tip.id, peeled: tip.peeled, pack: Some(tip.pack) });
        }
    }
    (changes, refusals)
}

fn refusal(listing: &Listing, names: &BTreeSet<String>, update: &Update) -> Option<String> {
    let Update { name, old, new, .. } = update;
    let named = listing.find(name);
    let is_plain =
        !name.contains(|c: char| c.is_ascii_control() || c == ' ') && name.len() <= MAX_REF_NAME_BYTES;
    if !is_plain || name.strip_prefix("refs/").is_none_or(str::is_empty) {
        return Some(format!("a ref's name starts with refs/ and has at most {MAX_REF_NAME_BYTES} bytes"));
    }
    if named.filter(|named| named.is_offered()).map(|named| named.tip.id) != *old {
        return Some("fetch first".into());
    }
    match (named.map(|named| (named.role, &named.of)), new) {
        (Some((Role::Side | Role::Withheld, of)), Some(_)) => Some(format!(
            "this name is kept for another tip of {of}; merge it there, or push it under a new name"
        )),
        (Some((Role::StandIn, _)) | None, None) => {
            let late = listing.tips.iter().find(|late| late.of == *name && !late.is_offered())?;
            Some(format!(
                "a newer push is still arriving; wait for it, or give it up by deleting {}",
                late.name
            ))
        }
        (None, Some(_)) => {
            clash(names, name).map(|other| format!("{other} exists; delete it or use another name"))
        }
        _ => None,
    }
}

/// Appends a pack that holds `tips`, unless it builds on anything but complete packs of its own epoch.
pub(super) fn take_pack(
    packs: &mut Packs,
    epoch: u32,
    pack: NewPack,
    tips: &[ObjectId],
    input: &mut dyn Read,
) -> Result<Bookmark> {
    let refuse = |why: &dyn std::fmt::Display| Error::invalid(format_args!("the pack is refused: {why}"));
    let mut run_bytes = Vec::new();
    input.take(pack.info.run_bytes).read_to_end(&mut run_bytes).map_err(pipe_failed)?;
    if Hash::of(&run_bytes) != pack.info.run_hash {
        return Err(refuse(&"its index changed on the way to the store"));
    }
    let run = Run::decode(&run_bytes, &pack.info).map_err(|broken| refuse(&broken))?;
    if let Some(tip) = tips.iter().find(|tip| run.entries().binary_search_by_key(tip, |row| &row.id).is_err())
    {
        return Err(refuse(&format_args!("it lacks {tip}")));
    }
    let unfounded = pack.bases.is_empty() && run.outside().next().is_some();
    if unfounded || pack.bases.iter().any(|base| base.pack.log.epoch != epoch) {
        return Err(refuse(&"it builds on objects outside its repository"));
    }
    pack.bases.iter().try_for_each(|base| packs.require(base.pack))?;
    let last = packs.records.last_bookmark(epoch, packs.local.folder.me())?;
    packs.local.append(packs.records.name, epoch, last.as_ref(), pack, &run_bytes, input)
}

pub(super) fn set_head(packs: &Packs, listing: &Listing, branch: &str) -> Result<()> {
    let name = format!("refs/heads/{}", branch.strip_prefix("refs/heads/").unwrap_or(branch));
    if !listing.tips.iter().any(|named| named.of == name) {
        let message = format!("{} has no branch {branch}; push it first", packs.records.name);
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    let mut writes = packs.writes();
    writes.head(&name);
    writes.commit().map(drop)
}
