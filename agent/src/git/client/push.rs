//! Sending refs and their objects from a local repository to the store.
//!
//! Git leaves to a helper what a server would decide. The store has no objects unpacked, so ancestry is
//! judged here, and the store then checks that each ref is still what it was judged against.

use std::collections::HashMap;
use std::io;

use leaflog_format::packlog::ObjectId;

use super::Remote;
use super::config::Config;
use super::lookups::{Lookups, no_object, resolve};
use super::plan::{PushPlan, PushSource};
use super::program::Git;
use crate::error::Result;
use crate::git::Request;
use crate::git::listing::Listing;
use crate::git::requests::{NewPack, NewTip, Push, Pushed, Update};
use crate::git::update::ATOMIC_FAILURE;

/// One ref that is to change.
pub(super) struct Refspec {
    /// Any revision that names a local object, or `None` to delete the ref.
    pub source: Option<String>,
    pub name: String,
    pub force: bool,
}

#[derive(Default)]
pub(super) struct PushOptions {
    pub atomic: bool,
    pub dry_run: bool,
    pub progress: bool,
    /// From `--force-with-lease`: each of these refs may be forced, if it still points at this id.
    pub leases: HashMap<String, ObjectId>,
    /// The default branch to suggest, in place of the local repository's own.
    pub head: Option<String>,
}

/// What this side makes of a push, before the store is asked.
#[derive(Default)]
struct Judgement {
    /// For each refspec, why it is refused, if it is.
    refusals: Vec<Option<String>>,
    /// One for each refspec that is not refused.
    updates: Vec<Update>,
    /// The objects that those updates point at.
    sources: Vec<PushSource>,
}

impl Remote<'_> {
    pub(super) fn push(
        &mut self,
        git: &Git,
        listing: &Listing,
        specs: &[Refspec],
        options: &PushOptions,
    ) -> Result<Pushed> {
        listing.check_format(git.format)?;
        let mut local = Lookups::start(git, &Config::read(git)?)?;
        let Judgement { mut refusals, mut updates, sources } =
            judge(git, &mut local, listing, specs, options)?;
        if updates.is_empty() || options.atomic && updates.len() < specs.len() {
            for refusal in &mut refusals {
                refusal.get_or_insert(ATOMIC_FAILURE.into());
            }
            return Ok(Pushed { refusals, ..Pushed::default() });
        }

        let mut plan = PushPlan::new(git, listing);
        let (packed, bases) = plan.make(self, &mut local, &sources, options)?;
        for tip in updates.iter_mut().filter_map(|update| update.new.as_mut()) {
            tip.pack = plan.stored.get(&tip.id).copied();
        }
        let push = Request::Push(Push {
            epoch: listing.epoch,
            format: git.format,
            heads: heads(git, listing, &updates, options),
            updates,
            pack: packed.as_ref().map(|packed| NewPack { info: packed.info, bases }),
            atomic: options.atomic,
            dry_run: options.dry_run,
        });
        let pushed: Pushed = match &packed {
            Some(packed) => self.stream(push, &mut packed.as_input()?, &mut io::sink())?,
            None => self.ask(push)?,
        };
        // The store answers only for the updates that it was sent, so its answers fill the gaps between the refusals.
        let mut answers = pushed.refusals.iter().cloned();
        let refusals =
            refusals.into_iter().map(|refusal| refusal.or_else(|| answers.next().flatten())).collect();
        Ok(Pushed { refusals, ..pushed })
    }
}

fn judge(
    git: &Git,
    local: &mut Lookups,
    listing: &Listing,
    specs: &[Refspec],
    options: &PushOptions,
) -> Result<Judgement> {
    let mut tips_of: HashMap<&str, Vec<ObjectId>> = HashMap::new();
    for named in &listing.tips {
        tips_of.entry(&named.of).or_default().push(named.tip.id);
    }
    let mut judgement = Judgement::default();
    let revisions = Vec::from_iter(specs.iter().filter_map(|spec| spec.source.as_deref()));
    let mut ids = resolve(git, &revisions)?.into_iter();
    for spec in specs {
        let id = spec.source.as_ref().and_then(|_| ids.next());
        let source = id.map(|id| find_source(local, id)).transpose()?;
        let old = listing.find(&spec.name).filter(|named| named.is_offered()).map(|named| named.tip.id);
        let refusal = refusal(git, local, spec, old, source, options)?;
        judgement.refusals.push(refusal.map(String::from));
        if refusal.is_some() {
            continue;
        }
        // If the branch is split, the update also replaces each other tip that it descends from.
        let mut merged = Vec::new();
        for &other in tips_of.get(spec.name.as_str()).into_iter().flatten() {
            if Some(other) != old
                && let Some(new) = source
                && descends(git, local, other, new)?
            {
                merged.push(other);
            }
        }
        let new = source.map(|PushSource { object, peeled }| NewTip {
            id: object.id,
            peeled: Some(peeled.id).filter(|&peeled| peeled != object.id),
            pack: None,
        });
        judgement.updates.push(Update { name: spec.name.clone(), old, new, merged });
        judgement.sources.extend(source);
    }
    Ok(judgement)
}

fn find_source(local: &mut Lookups, id: ObjectId) -> Result<PushSource> {
    let (object, peeled) = local.find(id)?.zip(local.peel(id)?).ok_or_else(|| no_object(id))?;
    Ok(PushSource { object, peeled })
}

fn descends(git: &Git, local: &mut Lookups, old: ObjectId, new: PushSource) -> Result<bool> {
    let both_commits = new.object.is_commit && local.find(old)?.is_some_and(|old| old.is_commit);
    Ok(old == new.object.id || both_commits && git.is_ancestor(old, new.object.id)?)
}

/// Why an update is refused, where possible in the words that git turns into its usual advice.
fn refusal(
    git: &Git,
    local: &mut Lookups,
    spec: &Refspec,
    old: Option<ObjectId>,
    new: Option<PushSource>,
    options: &PushOptions,
) -> Result<Option<&'static str>> {
    let lease = options.leases.get(&spec.name).map(|&expected| Some(expected).filter(|id| !id.is_null()));
    if !spec.force && lease.is_some_and(|expected| expected != old) {
        return Ok(Some("stale info"));
    }
    let Some(new) = new else { return Ok(None) };
    if spec.name.starts_with("refs/heads/") && !new.object.is_commit {
        return Ok(Some("a branch must point at a commit"));
    }
    let Some(old) = old.filter(|&old| old != new.object.id && !spec.force && lease.is_none()) else {
        return Ok(None);
    };
    Ok(match local.peel(old)? {
        _ if spec.name.starts_with("refs/tags/") => Some("already exists"),
        None => Some("fetch first"),
        Some(old) if !old.is_commit || !new.peeled.is_commit => Some("needs force"),
        Some(old) => (!git.is_ancestor(old.id, new.peeled.id)?).then_some("non-fast forward"),
    })
}

/// The pushed branches that could be the default one, best first.
fn heads(git: &Git, listing: &Listing, updates: &[Update], options: &PushOptions) -> Vec<String> {
    if listing.head.as_ref().is_some_and(|head| listing.find(head).is_some()) {
        return Vec::new();
    }
    // On a detached HEAD there is no current branch, and this fails.
    let current = options.head.clone().or_else(|| git.run(&["symbolic-ref", "--quiet", "HEAD"], "").ok());
    let favourites =
        [current.as_deref().unwrap_or_default().trim_end(), "refs/heads/main", "refs/heads/master"];
    let names = updates.iter().filter(|update| update.new.is_some()).map(|update| update.name.clone());
    let mut heads: Vec<String> = names.filter(|name| name.starts_with("refs/heads/")).collect();
    heads.sort_by_key(|name| favourites.iter().position(|best| best == name).unwrap_or(favourites.len()));
    heads
}
