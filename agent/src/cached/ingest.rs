//! Takes verified records into the cache. Merging is a maximum, so their order and repeats do not matter.

use std::collections::{BTreeMap, HashSet};

use bumpalo::Bump;
use leaflog_format::parts::{PartKey, Role};
use leaflog_format::{Day, Fact, Hash, Kind, MachineId, NodePath, PathRef, Version};

use super::changes::{ChangedPaths, Reach};
use super::families::{Arrival, Arrivals, Family, Field};
use super::garbage::{Cause, weight};
use super::keys::Space;
use super::{Cached, Edit};
use crate::error::Result;
use crate::tree::{Cell, Fate, Node, Origin, Source, Spot, View};

/// A merge takes about so many single records in one step, which bounds its memory.
const RECORDS_IN_A_STEP: usize = 70_000;

/// How to tell whether a path that has just been merged needs sweeping.
#[derive(Clone, Copy)]
enum SweepCheck {
    /// It does, since its new records may have killed, hidden or revealed something.
    Always,
    /// Its one record, or its new fields, have this version. Only what lies above the path can have killed them.
    Ancestors(Version),
    /// It is an entry whose new fields have this version. They are dead if the entry is.
    Entry(Version),
    /// It is an entry, or has a clear, so each of its records may be dead.
    AllRecords,
}

/// The parent of the last path that was merged. The next path is usually a sibling.
#[derive(Clone, Copy)]
struct Parent<'f> {
    path: PathRef<'f>,
    depth_of_children: usize,
    is_new: bool,
}

/// One step of a merge: the cache as it was before, and what the records have done so far.
struct Merging<'a, 'f> {
    before: &'a Cached,
    has_families: bool,
    changed: &'a mut ChangedPaths,
    to_check: Vec<(PathRef<'f>, SweepCheck)>,
    /// The paths that had no node before, so that nothing beneath them needs looking up.
    new_paths: HashSet<PathRef<'f>>,
    /// The owners that the merged containers name.
    owners: Vec<NodePath>,
    /// The paths beneath which there are new parts, each with how many.
    new_parts: BTreeMap<PathRef<'f>, u64>,
}

impl<'f> Merging<'_, 'f> {
    /// Notes what watchers and the sweep need to know, now that the node at `path` has gone from `old` to `new`.
    #[inline]
    fn note_outcome(&mut self, path: PathRef<'f>, old: Option<&Node>, new: &Node) -> Result<()> {
        let old_content = old.and_then(|old| old.content.as_ref());
        let old_clear = old.and_then(|old| old.clear.as_ref());
        let new_content = new.content.as_ref();
        let is_overwrite = old_content.zip(new_content).is_some_and(|(old, new)| {
            old.kind == Kind::Value && new.kind == Kind::Value && old.value != new.value
        });
        let is_leaf = |content: Option<&Cell>| content.is_some_and(|cell| cell.kind.is_leaf());
        let may_hide = old.is_some() && !is_leaf(old_content) && is_leaf(new_content);
        let is_new = |old: Option<&Cell>, new: Option<&Cell>| {
            new.is_some_and(|new| old.is_none_or(|old| new.rank_against(old, path).is_ne()))
        };
        let has_new_clear = is_new(old_clear, new.clear.as_ref());
        let has_new_content = is_new(old_content, new_content);
        if let Some(part) = new_content.filter(|cell| cell.kind == Kind::Part && has_new_content) {
            *self.new_parts.entry(part.subject(path)).or_default() += 1;
            return Ok(());
        }
        if has_new_clear {
            self.changed.add(path, Reach::Deep);
        } else if has_new_content {
            self.changed.add(path, if is_overwrite { Reach::Value } else { Reach::Node });
        }
        let is_entry = path.entry_name().is_some();
        let may_orphan_parts = has_new_content && old.is_some() && self.before.may_have_parts(path)?;
        if has_new_clear || may_hide || may_orphan_parts || has_new_content && is_entry {
            self.to_check.push((path, SweepCheck::Always));
            return Ok(());
        }
        // The value that was overwritten had not been swept, so a later one need not be.
        if is_overwrite && !is_entry {
            return Ok(());
        }
        let check = match (new_content, &new.clear) {
            (Some(content), None) if !is_entry => SweepCheck::Ancestors(content.version),
            _ => SweepCheck::AllRecords,
        };
        self.to_check.push((path, check));
        Ok(())
    }
}

impl Edit<'_> {
    /// Merges records of one log, which show all at once.
    pub fn merge<'f>(&mut self, origin: Origin, facts: impl Iterator<Item = Fact<'f>> + Clone) -> Result<()> {
        self.flush()?;
        self.note_reading(origin, facts.clone())?;
        self.note_lists(facts.clone())?;
        let before = self.cached.clone();
        let mut changed = ChangedPaths::new(&before)?;
        let mut facts = facts.peekable();
        let mut step = Vec::new();
        let mut records = 0;
        while let Some(fact) = facts.next() {
            changed.add_to_digest(fact.record.hash);
            records += fact.singles();
            step.push(fact);
            if records >= RECORDS_IN_A_STEP || facts.peek().is_none() {
                self.merge_step(origin, &step, &mut changed)?;
                step.clear();
                records = 0;
            }
        }
        self.log_changes(&before, origin.machine, changed)
    }

    fn merge_step(&mut self, origin: Origin, facts: &[Fact], changed: &mut ChangedPaths) -> Result<()> {
        let before = self.cached.clone();
        let paths = Bump::new();
        let mut arrivals = Arrivals::of(facts, origin, &paths);
        self.note_size(origin, facts.len(), arrivals.weight);
        let families = std::mem::take(&mut arrivals.families);
        let mut merging = Merging {
            before: &before,
            has_families: !families.is_empty(),
            changed,
            to_check: Vec::new(),
            new_paths: HashSet::new(),
            owners: Vec::new(),
            new_parts: BTreeMap::new(),
        };
        self.merge_each(&mut arrivals.others, &mut merging)?;
        for family in &families {
            if !self.pack_if_new(family, arrivals.fields_of(family), &mut merging)? {
                arrivals.break_up(family);
            }
        }
        self.merge_each(&mut arrivals.others, &mut merging)?;

        let Merging { changed, mut to_check, owners, new_parts, .. } = merging;
        for (head, count) in new_parts {
            self.note_parts(head, count)?;
            changed.add(head, Reach::Value);
            to_check.push((head, SweepCheck::Always));
        }
        self.flush()?;
        self.await_owners(&owners)?;
        let roots = self.to_sweep(&to_check)?;
        self.sweep(&before, roots, changed)
    }

    /// Merges a family in one step, if its parent is new and its `fields` fit in the parent's row. Says whether it did.
    fn pack_if_new<'f>(
        &mut self,
        family: &Family<'f>,
        fields: &[Field],
        merging: &mut Merging<'_, 'f>,
    ) -> Result<bool> {
        let parent = family.parent;
        let is_new = self.make_node(merging.before, parent, &mut merging.new_paths)?;
        if !is_new || !self.nodes.pack(family, fields) {
            return Ok(false);
        }
        merging.changed.add_with_children(parent, fields.len());
        let check = if parent.entry_name().is_some() { SweepCheck::Entry } else { SweepCheck::Ancestors };
        merging.to_check.push((parent, check(family.first.version)));
        Ok(true)
    }

    /// Merges records path by path, shallowest first, and takes them out of `records`.
    fn merge_each<'f>(
        &mut self,
        records: &mut Vec<Arrival<'f>>,
        merging: &mut Merging<'_, 'f>,
    ) -> Result<()> {
        let mut sorted = std::mem::take(records);
        sorted.sort_by_key(|arrival| (arrival.depth, arrival.path));
        let deepest = sorted.last().map_or(0, |last| last.depth);
        let mut parent: Option<Parent> = None;
        for arrivals in sorted.chunk_by(|a, b| a.path == b.path) {
            let Arrival { depth, path, .. } = arrivals[0];
            let is_sibling =
                parent.is_some_and(|last| last.depth_of_children == depth && last.path.contains(path));
            if !is_sibling && let Some(above) = path.parent() {
                let is_new = self.make_node(merging.before, above, &mut merging.new_paths)?;
                parent = Some(Parent { path: above, depth_of_children: depth, is_new });
            }
            let old =
                if parent.is_some_and(|parent| parent.is_new) { None } else { merging.before.node(path)? };
            let mut node = old.clone().unwrap_or_default();
            for arrival in arrivals {
                self.compete(path, &mut node, arrival.cell.clone())?;
            }
            if old.is_none() {
                self.add_node(path, &node);
                // Most paths are among the deepest. Those are not worth remembering, unless a family may lie beneath.
                if merging.has_families || depth < deepest {
                    merging.new_paths.insert(path);
                }
            } else if old.as_ref() != Some(&node) {
                self.nodes.replace(path, &node);
            }
            let container = node.content.as_ref().filter(|cell| cell.kind == Kind::Entry);
            if let Some(owner) = container.and_then(Cell::target) {
                merging.owners.push(owner.to_path());
            }
            merging.note_outcome(path, old.as_ref(), &node)?;
        }
        Ok(())
    }

    /// Gives `path` and its ancestors empty nodes where they have none, and says whether `path` had none before the
    /// merge. Paths are merged shallowest first, so this overwrites no node that the merge has made.
    fn make_node<'p>(
        &mut self,
        before: &Cached,
        path: PathRef<'p>,
        new_paths: &mut HashSet<PathRef<'p>>,
    ) -> Result<bool> {
        if new_paths.contains(&path) {
            return Ok(true);
        }
        if before.node(path)?.is_some() {
            return Ok(false);
        }
        if let Some(parent) = path.parent() {
            self.make_node(before, parent, new_paths)?;
        }
        self.add_node(path, &Node::default());
        new_paths.insert(path);
        Ok(true)
    }

    /// Gives a node to each of these owners, and to each entry that encloses one, even if it never arrives. What it
    /// owns is then swept if it turns out to be gone.
    fn await_owners(&mut self, owners: &[NodePath]) -> Result<()> {
        for entry in owners.iter().flat_map(|owner| owner.as_ref().descent()) {
            if let Some(name) = entry.entry_name()
                && self.cached.node(entry)?.is_none()
                && !self.cached.is_gone(entry, name)?
            {
                let cached = self.cached.clone();
                self.make_node(&cached, entry, &mut HashSet::new())?;
                self.flush()?;
            }
        }
        Ok(())
    }

    /// Stores the first node of a path, and notes the path if it is an entry or its key starts with `$`.
    #[inline]
    fn add_node(&mut self, path: PathRef, node: &Node) {
        self.nodes.add(path, node);
        if let Some(name) = path.entry_name() {
            self.set(&Space::Entry.of_entry(name, path.address().id()), path.bytes());
        } else if path.bytes().contains(&b'$') && path.key().starts_with('$') {
            self.set(&Space::DollarKey.key(&[]), &[]);
        }
    }

    /// Lets a record compete for its register, and accounts for the loser.
    fn compete<'f>(&mut self, path: PathRef, node: &mut Node<'f>, new: Cell<'f>) -> Result<()> {
        let register = node.register(new.kind);
        let Some(winner) = register else {
            self.add_referrer(path, &new);
            *register = Some(new);
            return Ok(());
        };
        let rank = new.rank_against(winner, path);
        if rank.is_eq() {
            return self.choose_copy(path, winner, new);
        }
        let loser = if rank.is_lt() {
            new
        } else {
            self.remove_referrer(path, winner);
            self.add_referrer(path, &new);
            std::mem::replace(winner, new)
        };
        // An overwrite that arrives out of order becomes a suspect too. `history::conflicts` tells the two apart.
        let differs = (loser.kind, &loser.value) != (winner.kind, &winner.value);
        if (loser.kind.is_leaf() || winner.kind.is_leaf()) && loser.version != winner.replaced && differs {
            self.suspect(path, &loser);
        }
        let is_setting = || PartKey::parse(path.key()).is_some_and(|key| key.role == Role::Setting);
        if loser.kind == Kind::Part && loser.version != winner.replaced && is_setting() {
            self.suspect(path, &loser);
        }
        self.note_garbage(path, &loser, Cause::BeatenBy(winner.batch_version()))
    }

    /// Leaves in `held` the one of two copies of a record that counts. That is this machine's latest, if it has one.
    fn choose_copy<'f>(&mut self, path: PathRef, held: &mut Cell<'f>, new: Cell<'f>) -> Result<()> {
        let is_mine = new.origin.machine == self.me;
        let is_same_machine = new.origin.machine == held.origin.machine;
        // A container that a twin has carried over says more than its creator's original: it names the carrier.
        let holds_original_container = new.kind == Kind::Entry
            && held.origin.machine != self.me
            && path.entry_name().is_some_and(|name| name.creator() == held.origin.machine.creator());
        let prefers_new = if is_same_machine {
            is_mine && new.origin > held.origin
        } else {
            is_mine || holds_original_container
        };
        let other = if prefers_new { std::mem::replace(held, new) } else { new };
        if is_same_machine && other.origin != held.origin {
            self.note_garbage(path, &other, Cause::CopiedInto(held.origin.day))?;
        }
        Ok(())
    }

    /// Notes that another machine's log has the record at `path` too, unless that record has been replaced meanwhile.
    pub fn use_copy(&mut self, path: PathRef, copy: &Cell) -> Result<()> {
        let cached = self.cached.clone();
        let Some(mut node) = cached.node(path)? else { return Ok(()) };
        let is_original =
            |held: &&mut Cell| held.origin.machine != self.me && copy.rank_against(held, path).is_eq();
        if let Some(held) = node.register(copy.kind).as_mut().filter(is_original) {
            held.origin = copy.origin;
            self.nodes.replace(path, &node);
        }
        self.flush_if_full()
    }

    /// Notes that `path` refers to an entry, if `cell` is a link or names an owner.
    fn add_referrer(&mut self, path: PathRef, cell: &Cell) {
        if let Some(key) = referrer_key(path, cell) {
            self.set(&key, &[]);
        }
    }

    pub(super) fn remove_referrer(&mut self, path: PathRef, cell: &Cell) {
        if let Some(key) = referrer_key(path, cell) {
            self.delete(&key);
        }
    }

    /// The merged paths that may have killed, hidden or revealed something, or that were dead or hidden on arrival.
    fn to_sweep(&self, to_check: &[(PathRef, SweepCheck)]) -> Result<Vec<NodePath>> {
        let view = View::new(&self.cached, self.objects);
        let is_dead_or_hidden =
            |spot: &Spot, version| spot.fate == Fate::Dead || version < spot.cleared || spot.is_hidden();
        let mut roots = Vec::new();
        let mut last_parent = None;
        let mut parent_spot = Spot::default();
        for &(path, check) in to_check {
            let needs_sweep = match (check, path.parent()) {
                (SweepCheck::Always, _) => true,
                (SweepCheck::Entry(version), _) => is_dead_or_hidden(&view.locate(path)?.0, version),
                (SweepCheck::Ancestors(version), Some(parent)) => {
                    if last_parent != Some(parent) {
                        parent_spot = view.locate(parent)?.0;
                        last_parent = Some(parent);
                    }
                    is_dead_or_hidden(&parent_spot, version) || parent_spot.hides_children()
                }
                _ => {
                    let (spot, node) = view.locate(path)?;
                    let oldest = node.cells().map(|cell| cell.version).min();
                    is_dead_or_hidden(&spot, oldest.unwrap_or(Version::LIMIT))
                }
            };
            if needs_sweep {
                roots.push(path.to_path());
            }
        }
        Ok(roots)
    }

    /// Notes a record whose content has been collected. It is garbage, and is not merged.
    pub fn skip_collected(&mut self, origin: Origin, fact: &Fact) -> Result<()> {
        let path = fact.payload.path;
        let record = Cell { kind: Kind::Value, ..Cell::of(fact, origin) };
        self.note_size(origin, 1, weight(path, &record));
        self.note_garbage(path, &record, Cause::BeatenBy(Version(0)))
    }

    /// Stores that, of the entries that `machine` made on `day`, all but the `listed` ones are gone, and sweeps those.
    /// Whether an index proves that is decided in `identity/gone.rs`.
    pub fn set_survivors(
        &mut self,
        machine: MachineId,
        day: Day,
        listed: impl Iterator<Item = Result<Hash>>,
    ) -> Result<()> {
        self.flush()?;
        let before = self.cached.clone();
        let creator = machine.creator();
        let marker = Space::Survivors.of_birth(&creator, day, &[]);
        self.delete_all(&marker)?;
        self.set(&marker, &[]);
        for id in listed {
            self.set(&Space::Survivors.of_birth(&creator, day, &id?.0), &[]);
            self.flush_if_full()?;
        }
        self.flush()?;

        let mut changed = ChangedPaths::new(&before)?;
        changed.add_to_digest(Hash::of(&marker));
        let mut roots = Vec::new();
        for row in before.scan(&Space::Entry.of_birth(&creator, day, &[])) {
            let (key, path) = row?;
            if self.cached.get(&Space::Survivors.key(&[&key[1..]]))?.is_none() {
                roots.push(PathRef::trusted(path).to_path());
            }
        }
        self.sweep(&before, roots, &mut changed)?;
        self.log_changes(&before, machine, changed)
    }
}

#[inline]
fn referrer_key(path: PathRef, cell: &Cell) -> Option<Vec<u8>> {
    Some(Space::Target.key(&[&cell.target()?.address().id().0, path.bytes()]))
}
