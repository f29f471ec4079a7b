//! Taking a push. On this machine it is a compare-and-swap; across machines, [`refs`](super::refs) merges.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use leaflog_format::Hash;
use leaflog_format::packlog::{Bookmark, ObjectId, Run};

use super::listing::Listing;
use super::packs::Packs;
use super::pipe_failed;
use super::refs::{Named, RefTarget, TipRole, clash};
use super::requests::{NewPack, NewTip, Push, Pushed, Update};
use super::split_warning::deletion_warning;
use crate::error::{Error, ErrorKind, Result};

const MAX_REF_NAME_BYTES: usize = 1000;
/// Git's own words for an update that fails only because another one did.
pub(super) const ATOMIC_FAILURE: &str = "atomic push failure";

/// What a push does to one ref.
#[derive(Default)]
struct RefChange {
    replaced: BTreeSet<ObjectId>,
    new: Option<NewTip>,
}

/// The changes of a push, by the name of the ref.
type RefChanges<'a> = BTreeMap<&'a str, RefChange>;

pub(super) fn push(packs: &mut Packs, push: Push, input: &mut dyn Read) -> Result<Pushed> {
    let me = packs.me();
    let mut refs = packs.records.refs()?;
    let listing = packs.list(&refs, Some(push.format))?;
    listing.check_format(push.format)?;
    if push.epoch < packs.records.floor(me)? {
        return Err(Error::new(ErrorKind::Condition, "the repository was recompacted meanwhile; push again"));
    }
    let (changes, mut refusals) = decide(&listing, &push.updates);
    let is_abandoned = push.atomic && refusals.iter().any(Option::is_some);
    if is_abandoned {
        for refusal in &mut refusals {
            refusal.get_or_insert(ATOMIC_FAILURE.into());
        }
    }
    if is_abandoned || push.dry_run || changes.is_empty() {
        return Ok(Pushed { refusals, ..Pushed::default() });
    }

    // The pack is durable before any record names it.
    let new_pack = take_pack_if_needed(packs, push.epoch, push.pack, &changes, input)?;
    let mut writes = packs.writes();
    if let Some(bookmark) = &new_pack {
        writes.bookmark(bookmark);
    }

    let now = packs.pack_logs.host.clock.now();
    let mut warnings = Vec::new();
    for (&name, change) in &changes {
        let target = change.new.map(|tip| target_of(tip, new_pack.as_ref())).transpose()?;
        let records = refs.entry(name.into()).or_default();
        let (record, ref_move) = records.change(me, now, &change.replaced, target);
        writes.ref_change(push.epoch, name, &record, &ref_move);
        records.0.insert(me, record);
        let replaced_main = listing.find(name).is_some_and(|main| change.replaced.contains(&main.tip.id));
        if change.new.is_none() && replaced_main && !records.tips().is_empty() {
            warnings.push(format!(
                "{name} was split, and its other tip now has the name; delete it again if need be"
            ));
        }
    }
    for side in deleted_side_tips(&listing, &push.updates, &changes) {
        warnings.push(deletion_warning(side, &packs.records));
    }
    let stands = |name: &String| refs.get(name).is_some_and(|records| !records.tips().is_empty());
    if !listing.head.as_ref().is_some_and(stands)
        && let Some(name) = push.heads.iter().find(|name| stands(name))
    {
        writes.head(name);
    }
    writes.commit()?;
    Ok(Pushed { refusals, warnings, may_replace_lost_pack: !listing.is_complete() })
}

/// Appends the push's pack, unless the repository has every new tip already. The packs that hold such tips must be
/// complete.
fn take_pack_if_needed(
    packs: &mut Packs,
    epoch: u32,
    pack: Option<NewPack>,
    changes: &RefChanges,
    input: &mut dyn Read,
) -> Result<Option<Bookmark>> {
    let mut brought = Vec::new();
    for tip in changes.values().filter_map(|change| change.new) {
        match tip.pack {
            Some(stored) => packs.require(stored)?,
            None => brought.push(tip.id),
        }
    }
    match pack {
        Some(pack) if !brought.is_empty() => take_pack(packs, epoch, pack, &brought, input).map(Some),
        _ => Ok(None),
    }
}

fn target_of(NewTip { id, peeled, pack }: NewTip, new_pack: Option<&Bookmark>) -> Result<RefTarget> {
    match pack.or(new_pack.map(|bookmark| bookmark.pack)) {
        Some(pack) => Ok(RefTarget { id, peeled, pack }),
        None => Err(Error::invalid(format_args!("the push lacks {id}"))),
    }
}

/// The tips with names such as `main--laptop` that a push deletes.
fn deleted_side_tips<'a>(listing: &'a Listing, updates: &[Update], changes: &RefChanges) -> Vec<&'a Named> {
    let is_replaced =
        |side: &Named| changes.get(&*side.of).is_some_and(|change| change.replaced.contains(&side.tip.id));
    let deletions = updates.iter().filter(|update| update.new.is_none());
    let tips = deletions.filter_map(|update| listing.find(&update.name));
    tips.filter(|named| named.role == TipRole::Side && is_replaced(named)).collect()
}

/// What the updates do to each ref, and for each update why it is refused.
fn decide<'a>(listing: &'a Listing, updates: &'a [Update]) -> (RefChanges<'a>, Vec<Option<String>>) {
    // A name that the same push deletes is free for use as a directory.
    let mut names: BTreeSet<String> = listing.tips.iter().map(|named| named.of.clone()).collect();
    for update in updates.iter().filter(|update| update.new.is_none()) {
        names.remove(&update.name);
    }
    let mut changes = RefChanges::new();
    let mut refusals = Vec::new();
    for update in updates {
        let refusal = refusal(listing, &names, update);
        let named = listing.find(&update.name);
        if refusal.is_none() && (named.is_some() || update.new.is_some()) {
            let change = changes.entry(named.map_or(&update.name, |named| &named.of)).or_default();
            change.replaced.extend(named.map(|named| named.tip.id));
            change.replaced.extend(&update.merged);
            change.new = change.new.or(update.new);
            if update.new.is_some() {
                names.insert(update.name.clone());
            }
        }
        refusals.push(refusal);
    }
    // Giving up a late push does not delete its ref: the tip that stood in for it stays.
    for (name, change) in changes.iter_mut().filter(|(_, change)| change.new.is_none()) {
        let mut late = listing.tips.iter().filter(|named| named.of == *name && !named.is_offered());
        if let Some(Named { role: TipRole::StandIn, tip, .. }) = listing.find(name)
            && late.all(|named| change.replaced.contains(&named.tip.id))
        {
            change.new = Some(NewTip { id: tip.id, peeled: tip.peeled, pack: Some(tip.pack) });
        }
    }
    (changes, refusals)
}

/// Why an update cannot be made, if it cannot. `names` are the refs that a new one must not clash with.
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
        (Some((TipRole::Side | TipRole::Withheld, of)), Some(_)) => Some(format!(
            "this name is kept for another tip of {of}; merge it there, or push it under a new name"
        )),
        (Some((TipRole::StandIn, _)) | None, None) => {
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
    let lacks_bases = pack.bases.is_empty() && run.outside().next().is_some();
    if lacks_bases || pack.bases.iter().any(|base| base.pack.log.epoch != epoch) {
        return Err(refuse(&"it builds on objects outside its repository"));
    }
    for base in &pack.bases {
        packs.require(base.pack)?;
    }
    let last = packs.records.last_bookmark(epoch, packs.me())?;
    packs.pack_logs.append(packs.records.name, epoch, last.as_ref(), pack, &run_bytes, input)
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
