//! Sending refs and their objects from a local repository to the store.
//!
//! Git leaves to a helper what a server would decide. The store has no objects unpacked, so ancestry is
//! judged here, and the store then checks that each ref is still what it was judged against.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;

use leaflog_format::packlog::{ObjectId, PackId, Place};

use super::Remote;
use super::pack::{Packed, Range};
use super::program::{Git, Lookups, Object, lines, parse_id};
use crate::error::{Error, Result};
use crate::git::Request;
use crate::git::listing::Listing;
use crate::git::refs::Named;
use crate::git::requests::{NewPack, NewTip, Push, Pushed, Update};
use crate::git::update::ATOMIC_FAILURE;

/// How many commits are looked up in the store at a time.
const LOOKUP_BATCH: usize = 10_000;

/// One ref that is to change.
pub(super) struct Refspec {
    /// Anything that names a local object; nothing for a deletion.
    pub source: Option<String>,
    pub name: String,
    pub force: bool,
}

#[derive(Default)]
pub(super) struct PushOptions {
    pub atomic: bool,
    pub dry_run: bool,
    pub progress: bool,
    /// Refs that may be forced, if they point at this.
    pub leases: HashMap<String, ObjectId>,
    /// The default branch to suggest, in place of the local repository's own.
    pub head: Option<String>,
}

/// A local object that a ref is to point at.
#[derive(Clone, Copy)]
struct Source {
    object: Object,
    peeled: Object,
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
        let mut local = git.lookups()?;
        let mut tips_of: HashMap<&str, Vec<&Named>> = HashMap::new();
        listing.tips.iter().for_each(|named| tips_of.entry(&named.of).or_default().push(named));

        let (mut updates, mut sources, mut refusals) = (Vec::new(), Vec::new(), Vec::new());
        for spec in specs {
            let source = spec.source.as_ref().map(|source| find_source(&mut local, source)).transpose()?;
            let old = listing.find(&spec.name).filter(|named| named.is_offered()).map(|named| named.tip.id);
            let refusal = refusal(git, &mut local, spec, old, source, options)?;
            refusals.push(refusal.map(String::from));
            if refusal.is_some() {
                continue;
            }
            let mut merged = Vec::new();
            for other in tips_of.get(spec.name.as_str()).into_iter().flatten().map(|named| named.tip.id) {
                if Some(other) != old
                    && source.map_or(Ok(false), |new| descends(git, &mut local, other, new))?
                {
                    merged.push(other);
                }
            }
            let new = source.map(|Source { object, peeled }| NewTip {
                id: object.id,
                peeled: Some(peeled.id).filter(|&peeled| peeled != object.id),
                pack: None,
            });
            updates.push(Update { name: spec.name.clone(), old, new, merged });
            sources.extend(source);
        }
        if updates.is_empty() || options.atomic && updates.len() < specs.len() {
            refusals.iter_mut().for_each(|refusal| _ = refusal.get_or_insert(ATOMIC_FAILURE.into()));
            return Ok(Pushed { refusals, ..Pushed::default() });
        }

        let mut plan = Plan::new(git, listing);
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
        let mut answers = pushed.refusals.iter().cloned();
        let refusals =
            refusals.into_iter().map(|refusal| refusal.or_else(|| answers.next().flatten())).collect();
        Ok(Pushed { refusals, ..pushed })
    }
}

fn find_source(local: &mut Lookups, source: &str) -> Result<Source> {
    let missing = || Error::refused(format_args!("{source} names no object in this repository"));
    let object = local.find(source)?.ok_or_else(missing)?;
    Ok(Source { object, peeled: local.find(format_args!("{}^{{}}", object.id))?.ok_or_else(missing)? })
}

fn descends(git: &Git, local: &mut Lookups, old: ObjectId, new: Source) -> Result<bool> {
    let both_commits = new.object.is_commit && local.find(old)?.is_some_and(|old| old.is_commit);
    Ok(old == new.object.id || both_commits && git.is_ancestor(old, new.object.id)?)
}

/// Why an update is refused, where possible in the words that git turns into its usual advice.
fn refusal(
    git: &Git,
    local: &mut Lookups,
    spec: &Refspec,
    old: Option<ObjectId>,
    new: Option<Source>,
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
    Ok(match local.find(format_args!("{old}^{{}}"))? {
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

/// Works out what a push must bring, and which stored commits it builds on.
struct Plan<'a> {
    git: &'a Git,
    /// Only packs of the push's own epoch can be built on.
    tips: Vec<Place>,
    roots: &'a [PackId],
    /// Local objects that the store is known to have, with all that they reach.
    stored: BTreeMap<ObjectId, PackId>,
}

impl<'a> Plan<'a> {
    fn new(git: &'a Git, listing: &'a Listing) -> Self {
        let tips = listing.offered().map(|named| named.tip.place());
        let tips = tips.filter(|tip| tip.pack.log.epoch == listing.epoch).collect();
        Self { git, tips, roots: &listing.roots, stored: BTreeMap::new() }
    }

    /// The pack, if one is needed, and its bases. Afterwards each source is in the pack or in `stored`.
    fn make(
        &mut self,
        remote: &mut Remote,
        local: &mut Lookups,
        sources: &[Source],
        options: &PushOptions,
    ) -> Result<(Option<Packed>, Vec<Place>)> {
        if sources.is_empty() {
            return Ok((None, Vec::new()));
        }
        let walk = remote.walk(&self.tips, |id| Ok(local.find(id)?.is_some()))?;
        self.stored = walk.common;
        let unseen = walk.lacking.iter().chain(self.roots).copied().collect();
        let sources: Vec<_> =
            sources.iter().filter(|new| !self.stored.contains_key(&new.object.id)).collect();
        let commits = sources.iter().filter(|new| new.peeled.is_commit).map(|new| new.peeled.id).collect();
        let (new_commits, mut edges) = self.new_commits(remote, &commits, unseen)?;

        let is_old = |object: Object| object.is_commit && !new_commits.contains(&object.id);
        let tips: BTreeSet<_> =
            sources.iter().filter(|new| !is_old(new.object)).map(|new| new.object.id).collect();
        edges.extend(
            sources.iter().filter(|new| !new.object.is_commit && is_old(new.peeled)).map(|new| new.peeled.id),
        );
        let mut bases = edges.clone();
        for commit in self.git.shallow_commits()?.intersection(&new_commits) {
            bases.extend(
                self.recorded_parents(*commit)?.into_iter().filter(|parent| !new_commits.contains(parent)),
            );
        }
        self.require(remote, bases.iter().copied())?;
        if options.dry_run {
            return Ok((None, Vec::new()));
        }

        let mut packed = None;
        if !tips.is_empty() {
            remote.transport.release();
            packed = Range { tips: &tips, bases: &edges }.pack_thin(self.git, options.progress)?;
        }
        let ids = sources.iter().map(|new| new.object.id);
        self.require(remote, ids.filter(|&id| !packed.as_ref().is_some_and(|packed| packed.holds(id))))?;
        Ok((packed, bases.into_iter().map(|id| Place { id, pack: self.stored[&id] }).collect()))
    }

    /// The commits that `from` reach and the store lacks, and their parents that it has.
    ///
    /// The packs `unseen` end in commits that are not here, but may begin with some that are.
    fn new_commits(
        &mut self,
        remote: &mut Remote,
        from: &BTreeSet<ObjectId>,
        unseen: BTreeSet<PackId>,
    ) -> Result<(HashSet<ObjectId>, BTreeSet<ObjectId>)> {
        let mut asked = HashSet::new();
        'narrowed: loop {
            let revisions = lines("", from) + &lines("^", self.stored.keys());
            let listed = self.git.run(&["rev-list", "--boundary", "--stdin"], &revisions)?;
            let (mut commits, mut edges) = (Vec::new(), BTreeSet::new());
            for line in listed.lines() {
                match line.strip_prefix('-') {
                    Some(edge) => _ = edges.insert(parse_id(edge)?),
                    None => commits.push(parse_id(line)?),
                }
            }
            for batch in commits.chunks(LOOKUP_BATCH).filter(|_| !unseen.is_empty()) {
                let ids: Vec<_> = batch.iter().copied().filter(|&id| asked.insert(id)).collect();
                let found: Vec<Place> =
                    remote.ask(Request::Locate { ids, within: unseen.clone(), deep: false })?;
                if !found.is_empty() {
                    self.stored.extend(found.iter().map(|place| (place.id, place.pack)));
                    continue 'narrowed;
                }
            }
            return Ok((commits.into_iter().collect(), edges));
        }
    }

    /// The parents that a commit names, even if a shallow clone has left them out.
    fn recorded_parents(&self, commit: ObjectId) -> Result<Vec<ObjectId>> {
        let text = self.git.run(&["cat-file", "commit", &commit.to_string()], "")?;
        text.lines().skip(1).map_while(|line| line.strip_prefix("parent ")).map(parse_id).collect()
    }

    /// Finds objects in the store, and fails if it lacks one.
    fn require(&mut self, remote: &mut Remote, ids: impl Iterator<Item = ObjectId>) -> Result<()> {
        let ids: BTreeSet<_> = ids.filter(|id| !self.stored.contains_key(id)).collect();
        let within = self.tips.iter().map(|tip| tip.pack).chain(self.roots.iter().copied()).collect();
        let found = remote.locate(ids.iter().copied().collect(), within)?;
        self.stored.extend(found.iter().map(|place| (place.id, place.pack)));
        match ids.iter().find(|id| !self.stored.contains_key(id)) {
            None => Ok(()),
            Some(id) => Err(Error::refused(format_args!(
                "shallow update not allowed: the push builds on {id}, which the store does not have; \
                 run `git fetch --unshallow` where this clone came from, and push again"
            ))),
        }
    }
}
