//! The log of what changed for watchers, in the order of arrival on this machine.
//!
//! A cursor is a sequence number and a hash of all the steps up to it. So a cursor from before a crash or a rebuild
//! of the cache is honoured exactly when the same records have arrived in the same order.
//!
//! Records that change nothing when they arrive have no step, but they may change what a later one means: a tombstone can come
//! before its entry. So they go into the hash of the next step.

use std::collections::BTreeMap;
use std::fmt;

use leaflog_format::bytes::{Malformed, Put, Reader};
use leaflog_format::{Hash, MachineId, NodePath, PathRef};

use super::keys::Space;
use super::{Cached, Edit, bad_row};
use crate::error::{ErrorKind, Result};
use crate::objects::TextsAtHand;
use crate::tree::{Shown, Spot, View};

/// The log keeps the last steps, as long as they are within both of these limits.
const KEPT_STEPS: u64 = 4096;
const KEPT_BYTES: u64 = 4 << 20;
/// A step with more paths or text than this says only where it changed, and watchers read that anew.
const MAX_PATHS: usize = 2048;
const MAX_TEXT_BYTES: usize = 256 << 10;
/// Where tables follow the log, such a step names each path as long as they come to no more than this. Otherwise it names only
/// the path above them all, and the tables beneath that are built anew.
const MAX_BYTES_OF_PATHS: usize = 2 << 20;
/// What a step has for each path, apart from the path and its text.
const BYTES_BESIDE_A_PATH: usize = 9;

/// A place in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cursor {
    sequence: u64,
    chain: Hash,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.sequence, self.chain)
    }
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Cursor> {
        let (sequence, chain) = text.split_once('-')?;
        Some(Cursor { sequence: sequence.parse().ok()?, chain: chain.parse().ok()? })
    }
}

/// What happened at one path.
#[derive(Clone, Copy)]
pub(crate) enum Effect<'a> {
    Removed,
    Put(&'a [u8]),
    /// The new text is too long to list, or could not be read.
    Unlisted,
}

/// Reads one path of a step, as [`Edit::log_changes`] has written it.
fn read_effect<'a>(from: &mut Reader<'a>) -> Result<(PathRef<'a>, Effect<'a>), Malformed> {
    let path = PathRef::trusted(from.sized()?);
    let is_listed = from.u8()? != 0;
    let effect = match from.sized()? {
        _ if !is_listed => Effect::Unlisted,
        [] => Effect::Removed,
        text => Effect::Put(text),
    };
    Ok((path, effect))
}

/// What one arrival changed.
pub(crate) struct Step<'a> {
    pub cursor: Cursor,
    pub machine: MachineId,
    pub effects: Vec<(PathRef<'a>, Effect<'a>)>,
}

/// What follows a cursor.
pub(crate) enum NextStep<'a> {
    Nothing,
    Step(Step<'a>),
    /// The cursor is too old, or is not of this log.
    Unknown,
}

impl Cached {
    /// The cursor of this state.
    pub fn cursor(&self) -> Result<Cursor> {
        Ok(self.end_of_log()?.0)
    }

    /// The cursor, and the digest of the records that have arrived since its step. A cache of release 1 has no such digest.
    fn end_of_log(&self) -> Result<(Cursor, u128)> {
        let read = |mut from: Reader| -> Result<_, Malformed> {
            let cursor = Cursor { sequence: from.u64()?, chain: Hash(from.array()?) };
            Ok((cursor, from.array().map_or(0, u128::from_be_bytes)))
        };
        let end = self.get(&Space::Cursor.key(&[]))?.map(Reader).map(read).transpose();
        Ok(end.map_err(bad_row)?.unwrap_or_default())
    }

    pub fn lists_paths_of_large_changes(&self) -> Result<bool> {
        Ok(self.get(&Space::ListsPaths.key(&[]))?.is_some())
    }

    /// The first step before the one numbered `next`, and the length of all. A cache that release 1 has built does not say.
    fn count_steps(&self, next: u64) -> Result<(u64, u64)> {
        self.scan(&Space::Change.key(&[])).try_fold((next, 0), |(oldest, bytes), row| {
            Ok((oldest.saturating_sub(1), bytes + row?.1.len() as u64))
        })
    }

    pub fn step_after(&self, cursor: Cursor) -> Result<NextStep<'_>> {
        let sequence = cursor.sequence.wrapping_add(1);
        let Some(row) = self.get(&step_key(sequence))? else {
            return Ok(if self.cursor()? == cursor { NextStep::Nothing } else { NextStep::Unknown });
        };
        let read = || -> Result<NextStep, Malformed> {
            let mut from = Reader(row);
            if from.array()? != cursor.chain.0 {
                return Ok(NextStep::Unknown);
            }
            let _digest = from.array::<16>()?;
            let machine = MachineId(from.array()?);
            let effects = from.list(read_effect)?;
            Ok(NextStep::Step(Step { cursor: Cursor { sequence, chain: Hash::of(row) }, machine, effects }))
        };
        read().map_err(bad_row)
    }
}

/// How much may have changed at a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// One value has taken the place of another, or a text or a counter has a new part.
    Value,
    /// The path may have appeared, disappeared, or changed between a leaf and an object.
    Node,
    /// Paths beneath it may have changed too, even if it stays an object.
    Deep,
}

/// The users' paths where an arrival may have changed what shows.
#[derive(Default)]
pub(super) struct ChangedPaths {
    paths: Vec<(NodePath, Reach)>,
    /// The deepest path that contains them all, even those that did not fit in `paths`.
    common: Option<NodePath>,
    /// How many paths have changed, including the children of new objects.
    count: usize,
    /// How many more bytes of paths are kept once they are too many to list with their values.
    spare_bytes: usize,
    /// The sum of the hashes of the records that arrived. It goes into the cursor.
    digest: u128,
}

impl ChangedPaths {
    pub fn new(cached: &Cached) -> Result<Self> {
        let spare_bytes = if cached.lists_paths_of_large_changes()? { MAX_BYTES_OF_PATHS } else { 0 };
        Ok(Self { spare_bytes, ..Self::default() })
    }

    /// Whether `paths` lacks some.
    fn has_overflowed(&self) -> bool {
        self.count > MAX_PATHS && self.spare_bytes == 0
    }

    pub fn add_to_digest(&mut self, hash: Hash) {
        self.digest = self.digest.wrapping_add(u128::from_be_bytes(hash.0));
    }

    pub fn add(&mut self, path: PathRef, reach: Reach) {
        if path.is_reserved() {
            return;
        }
        let common = self.common.get_or_insert_with(|| path.to_path());
        while !common.as_ref().contains(path) {
            common.pop();
        }
        self.count += 1;
        if self.count > MAX_PATHS {
            self.spare_bytes = self.spare_bytes.saturating_sub(path.bytes().len() + BYTES_BESIDE_A_PATH);
        }
        if !self.has_overflowed() {
            self.paths.push((path.to_path(), reach));
        }
    }

    /// Adds a path that had nothing, and now has so many children.
    pub fn add_with_children(&mut self, path: PathRef, children: usize) {
        if !path.is_reserved() {
            self.count += children;
        }
        self.add(path, Reach::Deep);
    }
}

/// Compares two states of the tree.
struct Difference<'a> {
    before: View<'a>,
    after: View<'a>,
    /// Whether any object may print inside `{"$literal": ...}`. A change to one key can then change its whole text.
    may_be_wrapped: bool,
}

impl<'a> Difference<'a> {
    /// The highest place at or above `path` that has to be replaced, and what shows there now.
    fn find<'p>(&self, path: PathRef<'p>, reach: Reach) -> Result<Option<(PathRef<'p>, Spot, Shown<'a>)>> {
        // Whatever has changed above it is listed on its own account.
        if reach == Reach::Value && !self.may_be_wrapped {
            let (spot, shown) = self.after.read(path)?;
            return Ok(matches!(shown, Shown::Leaf(_)).then_some((path, spot, shown)));
        }
        let mut old_spot = Spot::default();
        let mut spot = Spot::default();
        for at in path.descent() {
            let down = |view: &View<'a>, spot: &mut Spot| {
                let node = view.source.node(at)?.unwrap_or_default();
                *spot = view.step(spot, at, &node)?;
                view.shown(at, spot, node)
            };
            let differs = match (down(&self.before, &mut old_spot)?, down(&self.after, &mut spot)?) {
                (Shown::Object, Shown::Object) => {
                    let wrapped = self.may_be_wrapped
                        && (self.before.is_wrapped(at, &old_spot)? || self.after.is_wrapped(at, &spot)?);
                    if !(wrapped || reach == Reach::Deep && at == path) {
                        continue;
                    }
                    Some(Shown::Object)
                }
                (Shown::Absent, Shown::Absent) => None,
                (Shown::Leaf(old), Shown::Leaf(new))
                    if old.kind == new.kind
                        && old.value == new.value
                        && (reach != Reach::Value || at != path) =>
                {
                    None
                }
                (_, shown) => Some(shown),
            };
            return Ok(differs.map(|shown| (at, spot, shown)));
        }
        Ok(None)
    }

    /// Each changed path with its new text: empty if it is absent, `None` if it is not listed.
    fn effects(&self, changed: &ChangedPaths) -> Result<BTreeMap<NodePath, Option<Vec<u8>>>> {
        if changed.count > MAX_PATHS && !changed.has_overflowed() {
            return Ok(changed.paths.iter().map(|(path, _)| (path.clone(), None)).collect());
        }
        let overflow =
            changed.common.clone().filter(|_| changed.has_overflowed()).map(|common| [(common, Reach::Deep)]);
        let mut room = if overflow.is_some() { 0 } else { MAX_TEXT_BYTES };
        let mut effects = BTreeMap::new();
        for (path, reach) in overflow.as_ref().map_or(&changed.paths[..], |common| common) {
            if path.as_ref().descent().any(|above| effects.contains_key(&above.to_path())) {
                continue;
            }
            let Some((at, spot, shown)) = self.find(path.as_ref(), *reach)? else { continue };
            let mut text = BoundedText { text: Vec::new(), room };
            let text = match self.after.write(at, &spot, &shown, &mut text) {
                Ok(()) => Some(text.text),
                Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
                Err(_) => None,
            };
            room = text.as_ref().map_or(0, |text| room - text.len());
            effects.insert(at.to_path(), text);
        }
        let all: Vec<NodePath> = effects.keys().cloned().collect();
        let has_listed_ancestor = |path: PathRef| {
            path.parent()
                .into_iter()
                .flat_map(PathRef::descent)
                .any(|above| all.binary_search_by(|other| other.as_ref().cmp(&above)).is_ok())
        };
        effects.retain(|path, _| !has_listed_ancestor(path.as_ref()));
        Ok(effects)
    }
}

/// Takes text until it has no more room.
struct BoundedText {
    text: Vec<u8>,
    room: usize,
}

impl std::io::Write for BoundedText {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.text.write(&bytes[..bytes.len().min(self.room - self.text.len())])
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Edit<'_> {
    /// Appends the step from `before` to the present state, unless nothing shows differently.
    pub(super) fn log_changes(
        &mut self,
        before: &Cached,
        machine: MachineId,
        changed: ChangedPaths,
    ) -> Result<()> {
        let may_be_wrapped = self.cached.get(&Space::DollarKey.key(&[]))?.is_some();
        let texts = TextsAtHand(self.objects);
        let before = View::new(before, &texts);
        let after = View::new(&self.cached, &texts);
        let effects = Vec::from_iter(Difference { before, after, may_be_wrapped }.effects(&changed)?);
        let (last, digest_so_far) = self.cached.end_of_log()?;
        let digest = digest_so_far.wrapping_add(changed.digest);
        if effects.is_empty() {
            self.set_end_of_log(last, digest);
            return Ok(());
        }
        let mut row = [&last.chain.0[..], &digest.to_be_bytes(), &machine.0].concat();
        row.put_list(&effects, |to, (path, text)| {
            to.put_sized(path.as_ref().bytes());
            to.push(text.is_some().into());
            to.put_sized(text.as_deref().unwrap_or_default());
        });
        let sequence = last.sequence.wrapping_add(1);
        self.set(&step_key(sequence), &row);
        self.set_end_of_log(Cursor { sequence, chain: Hash::of(&row) }, 0);
        self.expire_steps(sequence, row.len() as u64)
    }

    fn set_end_of_log(&mut self, Cursor { sequence, chain }: Cursor, digest: u128) {
        self.set(
            &Space::Cursor.key(&[]),
            &[&sequence.to_be_bytes()[..], &chain.0, &digest.to_be_bytes()].concat(),
        );
    }

    pub fn list_paths_of_large_changes(&mut self, is_wanted: bool) {
        let key = Space::ListsPaths.key(&[]);
        if is_wanted { self.set(&key, &[]) } else { self.delete(&key) }
    }

    /// Drops every step. A watcher that has not had them all is given the present value instead.
    pub fn forget_changes(&mut self) -> Result<()> {
        self.delete(&Space::KeptChanges.key(&[]));
        self.delete_all(&Space::Change.key(&[]))
    }

    /// Drops the oldest steps until the log is within its limits again, now that it has a `newest` step of so many bytes.
    fn expire_steps(&mut self, newest: u64, newest_bytes: u64) -> Result<()> {
        let key = Space::KeptChanges.key(&[]);
        let read = |mut from: Reader| -> Result<_, Malformed> { Ok((from.u64()?, from.u64()?)) };
        let kept = self.cached.get(&key)?.map(Reader).map(read).transpose().map_err(bad_row)?;
        let (mut oldest, mut bytes) = kept.map_or_else(|| self.cached.count_steps(newest), Ok)?;
        bytes += newest_bytes;
        while oldest < newest && (newest - oldest >= KEPT_STEPS || bytes > KEPT_BYTES) {
            let expired = step_key(oldest);
            bytes = bytes.saturating_sub(self.cached.get(&expired)?.map_or(0, |row| row.len() as u64));
            self.delete(&expired);
            oldest += 1;
        }
        self.set(&key, [oldest.to_be_bytes(), bytes.to_be_bytes()].as_flattened());
        Ok(())
    }
}

fn step_key(sequence: u64) -> Vec<u8> {
    Space::Change.key(&[&sequence.to_be_bytes()])
}
