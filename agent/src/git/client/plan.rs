//! Working out what a push must bring, and which stored commits it builds on.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use leaflog_format::packlog::{ObjectId, PackId, Place};

use super::Remote;
use super::lookups::{Lookups, Object};
use super::pack::{PackRange, TemporaryPack};
use super::program::{Git, lines, parse_id};
use super::push::PushOptions;
use crate::error::{Error, Result};
use crate::git::Request;
use crate::git::listing::Listing;

/// How many commits are looked up in the store at a time.
const LOOKUP_BATCH: usize = 10_000;

/// A local object that a ref is to point at.
#[derive(Clone, Copy)]
pub(super) struct PushSource {
    pub object: Object,
    /// What an annotated tag leads to in the end. For any other object, it is that object.
    pub peeled: Object,
}

pub(super) struct PushPlan<'a> {
    git: &'a Git,
    /// The offered tips in the push's own epoch. Packs of other epochs cannot be built on.
    tips: Vec<Place>,
    roots: &'a [PackId],
    /// Local objects that the store is known to have, with all that they reach.
    pub stored: BTreeMap<ObjectId, PackId>,
}

impl<'a> PushPlan<'a> {
    pub fn new(git: &'a Git, listing: &'a Listing) -> Self {
        let tips = listing.offered().map(|named| named.tip.place());
        let tips = tips.filter(|tip| tip.pack.log.epoch == listing.epoch).collect();
        Self { git, tips, roots: &listing.roots, stored: BTreeMap::new() }
    }

    /// The pack, if one is needed, and its bases. Afterwards each source is in the pack or in `stored`.
    pub fn make(
        &mut self,
        remote: &mut Remote,
        local: &mut Lookups,
        sources: &[PushSource],
        options: &PushOptions,
    ) -> Result<(Option<TemporaryPack>, Vec<Place>)> {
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
            packed = PackRange { git: self.git, tips: &tips, bases: &edges, show_progress: options.progress }
                .pack_thin()?;
        }
        let ids = sources.iter().map(|new| new.object.id);
        self.require(remote, ids.filter(|&id| !packed.as_ref().is_some_and(|packed| packed.holds(id))))?;
        Ok((packed, bases.into_iter().map(|id| Place { id, pack: self.stored[&id] }).collect()))
    }

    /// The commits that `from` reach and the store lacks, and their parents that it has.
    ///
    /// The packs `unseen` end in commits that the local repository lacks, but may begin with some that it has. Each time
    /// the store finds such commits, the listing starts again without them.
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
            let mut commits = Vec::new();
            let mut edges = BTreeSet::new();
            for line in listed.lines() {
                match line.strip_prefix('-') {
                    Some(edge) => {
                        edges.insert(parse_id(edge)?);
                    }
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
