//! Takes verified records into the cache. Merging is a maximum, so their order and repeats do not matter.

use std::collections::HashSet;

use leaflog_format::{Creator, Day, Fact, Hash, Kind, MachineId, NodePath, PathRef, Version};

use super::changes::{Dirty, Reach};
use super::garbage::Cause;
use super::keys::Space;
use super::{Cached, Edit, families};
use crate::error::Result;
use crate::tree::{Cell, Fate, Node, Origin, Source, Spot, View};

/// Why a merged path may need sweeping.
#[derive(Clone, Copy)]
enum Doubt {
    /// It may have killed, hidden or revealed something.
    ReachesDown,
    /// Only what lies above it can have killed its one record or its new fields, which have this version.
    Inherited(Version),
    /// It is an entry, or has a clear.
    Own,
    /// It is an entry with new fields of this version.
    Entered(Version),
}

/// What the records of one merge have done so far.
#[derive(Default)]
struct Merging<'f> {
    dirty: Dirty,
    merged: Vec<(PathRef<'f>, Doubt)>,
    /// Nodes that had no row, so that nothing beneath them needs looking up.
    fresh: HashSet<PathRef<'f>>,
    owners: Vec<NodePath>,
    has_families: bool,
}

impl Edit<'_> {
    /// Merges records of one log, which show all at once.
    pub fn merge(&mut self, origin: Origin, facts: &[Fact]) -> Result<()> {
        self.flush()?;
        self.note_reading(origin, facts)?;
        let before = self.cached.clone();
        let (families, others) = families::split(facts);
        let mut merging = Merging { has_families: !families.is_empty(), ..Merging::default() };
        self.merge_each(&before, origin, others, &mut merging)?;
        let mut unpacked = Vec::new();
        for family in families {
            let (parent, members) = (family.parent, family.members);
            if !(self.make_row(&before, parent, &mut merging.fresh)? && self.nodes.pack(&family, origin)) {
                unpacked.extend(members);
                continue;
            }
            members.iter().for_each(|member| merging.dirty.mix(member.record.hash));
            merging.dirty.add_with_children(parent, members.len());
            let doubt = match parent.entry_name() {
                Some(_) => Doubt::Entered(members[0].record.version),
                None => Doubt::Inherited(members[0].record.version),
            };
            merging.merged.push((parent, doubt));
        }
        self.merge_each(&before, origin, unpacked, &mut merging)?;

        let Merging { mut dirty, merged, owners, .. } = merging;
        self.flush()?;
        self.await_owners(&owners)?;
        let roots = self.to_sweep(&merged)?;
        self.sweep(&before, roots, &mut dirty)?;
        self.log_changes(&before, origin.machine, dirty)
    }

    /// Merges records path by path.
    fn merge_each<'f>(
        &mut self,
        before: &Cached,
        origin: Origin,
        facts: Vec<&Fact<'f>>,
        merging: &mut Merging<'f>,
    ) -> Result<()> {
        let Merging { dirty, merged, fresh, owners, has_families } = merging;
        let mut sorted: Vec<_> =
            facts.into_iter().map(|fact| (fact.payload.path.depth(), fact.payload.path, fact)).collect();
        sorted.sort_by_key(|&(depth, path, _)| (depth, path));
        let (mut parent, deepest) = (None, sorted.last().map_or(0, |last| last.0));
        for group in sorted.chunk_by(|a, b| a.1 == b.1) {
            let path = group[0].1;
            let parent_is_fresh = match parent {
                Some((depth, last, is_fresh)) if depth == group[0].0 && PathRef::contains(last, path) => {
                    is_fresh
                }
                _ => match path.parent() {
                    Some(above) => parent.insert((group[0].0, above, self.make_row(before, above, fresh)?)).2,
                    None => false,
                },
            };
            let old = if parent_is_fresh { None } else { before.node(path)? };
            let mut node = old.clone().unwrap_or_default();
            for (.., fact) in group {
                self.compete(path, &mut node, Cell::of(fact, origin))?;
                dirty.mix(fact.record.hash);
            }
            if old.is_none() {
                self.note_new_row(path);
                // The deepest paths are most of all, and are nobody's parents here.
                fresh.extend(Some(path).filter(|_| *has_families || group[0].0 < deepest));
            }
            if let Some(owner) =
                node.content.as_ref().filter(|cell| cell.kind == Kind::Entry).and_then(Cell::target)
            {
                owners.push(owner.to_path());
            }
            if old.as_ref() != Some(&node) {
                self.nodes.change(path, Some(&node), old.is_none());
            }
            let values = [old.as_ref(), Some(&node)].map(|node| {
                node?.content.as_ref().filter(|cell| cell.kind == Kind::Value).map(|cell| &cell.value)
            });
            let is_overwrite = matches!(values, [Some(old), Some(new)] if old != new);
            let is_leaf = |node: &Node| node.content.as_ref().is_some_and(|cell| cell.kind.is_leaf());
            let may_hide = old.as_ref().is_some_and(|old| !is_leaf(old)) && is_leaf(&node);
            let rank = |cell: &Option<Cell>| cell.as_ref().map(Cell::rank);
            let (old_clear, old_content) =
                old.map_or((None, None), |old| (rank(&old.clear), rank(&old.content)));
            let cleared = old_clear != rank(&node.clear);
            let changed = cleared || old_content != rank(&node.content);
            if changed {
                let reach = if is_overwrite { Reach::Value } else { Reach::Node };
                dirty.add(path, if cleared { Reach::Deep } else { reach });
            }
            let is_entry = path.entry_name().is_some();
            merged.push(match (node.content, node.clear) {
                _ if cleared || may_hide || changed && is_entry => (path, Doubt::ReachesDown),
                // The value that it beat had not been swept.
                _ if is_overwrite && !is_entry => continue,
                (Some(content), None) if !is_entry => (path, Doubt::Inherited(content.version)),
                _ => (path, Doubt::Own),
            });
        }
        Ok(())
    }

    /// Gives `path` and its ancestors rows if they have none, and says whether it had none.
    /// Paths come shallowest first, so one that has records here has been dealt with.
    fn make_row<'p>(
        &mut self,
        before: &Cached,
        path: PathRef<'p>,
        fresh: &mut HashSet<PathRef<'p>>,
    ) -> Result<bool> {
        if fresh.contains(&path) {
            return Ok(true);
        }
        if before.node(path)?.is_some() {
            return Ok(false);
        }
        path.parent().map(|parent| self.make_row(before, parent, fresh)).transpose()?;
        self.nodes.change(path, Some(&Node::default()), true);
        self.note_new_row(path);
        fresh.insert(path);
        Ok(true)
    }

    /// Gives rows to the entries that these owners are or lie in, even if they never arrive, so that what
    /// they own is swept when they turn out to be gone.
    fn await_owners(&mut self, owners: &[NodePath]) -> Result<()> {
        for entry in owners.iter().flat_map(|owner| owner.as_ref().descent()) {
            if let Some(name) = entry.entry_name()
                && self.cached.node(entry)?.is_none()
                && !self.cached.is_gone(entry, name)?
            {
                let cached = self.cached.clone();
                self.make_row(&cached, entry, &mut HashSet::new())?;
                self.flush()?;
            }
        }
        Ok(())
    }

    fn note_new_row(&mut self, path: PathRef) {
        if let Some(name) = path.entry_name() {
            self.set(&Space::Entry.of_entry(name, path.address().id()), path.bytes());
        } else if path.bytes().contains(&b'$') && path.key().starts_with('$') {
            self.set(&Space::Dollar.key(&[]), &[]);
        }
    }

    /// Lets a record compete for its register, and accounts for the loser.
    fn compete<'f>(&mut self, path: PathRef, node: &mut Node<'f>, new: Cell<'f>) -> Result<()> {
        let register = node.register(new.kind);
        let Some(old) = register else {
            self.set_target(path, &new, true);
            *register = Some(new);
            return Ok(());
        };
        if old.rank() == new.rank() {
            // A copy. Of this machine's own, the latest is the one that counts.
            let (mine, both_mine) = (new.origin.machine == self.me, new.origin.machine == old.origin.machine);
            // Of a container, one that a twin has carried over says more than the original.
            let is_carried = new.kind == Kind::Entry
                && old.origin.machine != self.me
                && path.entry_name().is_some_and(|name| name.creator() == old.origin.machine.creator());
            let earlier = if mine && (!both_mine || new.origin > old.origin) || is_carried && !both_mine {
                std::mem::replace(old, new)
            } else {
                new
            };
            return if both_mine && earlier.origin != old.origin {
                self.note_garbage(&earlier, Cause::CopiedInto(old.origin.day))
            } else {
                Ok(())
            };
        }
        let loser = if old.rank() > new.rank() {
            new
        } else {
            self.set_target(path, old, false);
            self.set_target(path, &new, true);
            std::mem::replace(old, new)
        };
        // Overwrites that arrive out of order are noted too; `conflicts` looks closer.
        let differs = (loser.kind, &loser.value) != (old.kind, &old.value);
        if (loser.kind.is_leaf() || old.kind.is_leaf()) && loser.version != old.replaced && differs {
            self.suspect(path, &loser);
        }
        self.note_garbage(&loser, Cause::BeatenBy(old.version))
    }

    pub(super) fn set_target(&mut self, path: PathRef, cell: &Cell, present: bool) {
        if let Some(target) = cell.target() {
            let key = Space::Target.key(&[&target.address().id().0, path.bytes()]);
            if present { self.set(&key, &[]) } else { self.delete(&key) }
        }
    }

    /// The merged paths that may have killed, hidden or revealed something, or that were dead or hidden on arrival.
    fn to_sweep(&self, merged: &[(PathRef, Doubt)]) -> Result<Vec<NodePath>> {
        let (view, mut roots) = (View::new(&self.cached, self.objects), Vec::new());
        let mut parent = (None, Spot::default());
        for &(path, doubt) in merged {
            let is_dead =
                |spot: &Spot, version| spot.fate == Fate::Dead || version < spot.cleared || spot.is_hidden();
            let is_root = match (doubt, path.parent()) {
                (Doubt::ReachesDown, _) => true,
                (Doubt::Entered(version), _) => is_dead(&view.locate(path)?.0, version),
                (Doubt::Inherited(version), Some(above)) => {
                    if parent.0 != Some(above) {
                        parent = (Some(above), view.locate(above)?.0);
                    }
                    is_dead(&parent.1, version) || parent.1.hides_children()
                }
                _ => {
                    let (spot, node) = view.locate(path)?;
                    is_dead(&spot, node.cells().map(|cell| cell.version).min().unwrap_or(Version::LIMIT))
                }
            };
            roots.extend(is_root.then(|| path.to_path()));
        }
        Ok(roots)
    }

    /// Notes a record whose content has been collected. It is garbage, and is not merged.
    pub fn skip_collected(&mut self, origin: Origin, fact: &Fact) -> Result<()> {
        self.note_garbage(&Cell { kind: Kind::Value, ..Cell::of(fact, origin) }, Cause::BeatenBy(Version(0)))
    }

    /// Takes in a rewritten day index: of the entries born that day, all but `listed` are gone.
    pub fn set_survivors(
        &mut self,
        machine: MachineId,
        day: Day,
        listed: impl Iterator<Item = Result<Hash>>,
    ) -> Result<()> {
        self.flush()?;
        let (before, creator): (_, Creator) = (self.cached.clone(), machine.creator());
        let marker = Space::Survivors.of_birth(&creator, day, &[]);
        self.delete_all(&marker)?;
        self.set(&marker, &[]);
        for id in listed {
            self.set(&Space::Survivors.of_birth(&creator, day, &id?.0), &[]);
            self.flush_if_full()?;
        }
        self.flush()?;

        let (mut dirty, mut roots) = (Dirty::default(), Vec::new());
        dirty.mix(Hash::of(&marker));
        for row in before.scan(&Space::Entry.of_birth(&creator, day, &[])) {
            let (key, path) = row?;
            if self.cached.get(&Space::Survivors.key(&[&key[1..]]))?.is_none() {
                roots.push(PathRef::trusted(path).to_path());
            }
        }
        self.sweep(&before, roots, &mut dirty)?;
        self.log_changes(&before, machine, dirty)
    }
}
