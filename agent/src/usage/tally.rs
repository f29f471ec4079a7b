//! The sums that a measurement of the folder adds up.

use std::collections::BTreeMap;

use compact_str::CompactString;
use leaflog_format::{MachineId, NodePath, PathRef};

/// So many shares of keys are listed before those of the same key are first joined.
const UNSORTED_KEYS: usize = 1 << 20;

/// Why some bytes are in the folder.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Live,
    History,
    Waiting,
}

/// The bytes of one thing, by [`Class`].
#[derive(Clone, Copy, Default)]
pub(super) struct Share([u64; 3]);

impl Share {
    pub fn of(self, class: Class) -> u64 {
        self.0[class as usize]
    }

    pub fn bytes(self) -> u64 {
        self.0.into_iter().fold(0, u64::saturating_add)
    }

    pub fn add(&mut self, class: Class, bytes: u64) {
        self.0[class as usize] = self.of(class).saturating_add(bytes);
    }

    pub fn plus(self, other: &Share) -> Share {
        Share(std::array::from_fn(|class| self.0[class].saturating_add(other.0[class])))
    }
}

/// Whose bytes some bytes are, within the path that is being measured.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner<K = CompactString> {
    /// They belong to the path itself or, for the root, to Leaflog's own files and records.
    Top,
    /// They belong at or beneath the child with this key.
    Key(K),
}

impl Owner {
    pub fn as_deref(&self) -> Owner<&str> {
        match self {
            Owner::Top => Owner::Top,
            Owner::Key(key) => Owner::Key(key),
        }
    }
}

impl Owner<&str> {
    pub fn into_owned(self) -> Owner {
        match self {
            Owner::Top => Owner::Top,
            Owner::Key(key) => Owner::Key(key.into()),
        }
    }
}

/// The share of each key. A list that is sorted now and then takes a million keys several times faster than a map does,
/// above all when a short key needs no memory of its own.
#[derive(Default)]
pub(super) struct SharesByKey {
    shares: Vec<(CompactString, Share)>,
    /// How many different keys there were when the list was last sorted.
    distinct: usize,
}

impl SharesByKey {
    fn add(&mut self, shares: impl IntoIterator<Item = (CompactString, Share)>) {
        self.shares.extend(shares);
        if self.shares.len() > UNSORTED_KEYS.max(2 * self.distinct) {
            self.join_repeated_keys();
        }
    }

    fn join_repeated_keys(&mut self) {
        self.shares.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.shares.dedup_by(|(key, more), (kept_key, kept)| {
            let is_repeated = key == kept_key;
            if is_repeated {
                *kept = kept.plus(more);
            }
            is_repeated
        });
        self.distinct = self.shares.len();
    }

    /// Each key once and in order, with its share.
    pub fn finish(mut self) -> Vec<(CompactString, Share)> {
        self.join_repeated_keys();
        self.shares
    }
}

pub(super) struct Tally<'a> {
    path: &'a NodePath,
    pub machines: BTreeMap<MachineId, Share>,
    pub keys: SharesByKey,
    pub files: BTreeMap<NodePath, Share>,
    pub repositories: BTreeMap<String, Share>,
    pub other: BTreeMap<String, u64>,
    pub is_complete: bool,
}

impl<'a> Tally<'a> {
    pub fn new(path: &'a NodePath) -> Self {
        let (machines, keys, files, repositories, other) = Default::default();
        Self { path, machines, keys, files, repositories, other, is_complete: true }
    }

    /// Whether the whole folder is being measured.
    pub fn is_of_root(&self) -> bool {
        self.path.as_ref().is_root()
    }

    /// Whose bytes those of a record at `path` are; `None` if the record is outside what is being measured.
    pub fn owner_of<'p>(&self, path: PathRef<'p>) -> Option<Owner<&'p str>> {
        let measured = self.path.as_ref();
        if path.is_reserved() || !measured.contains(path) {
            return self.is_of_root().then_some(Owner::Top);
        }
        Some(
            measured
                .key_towards(path)
                .and_then(|key| str::from_utf8(key).ok())
                .map_or(Owner::Top, Owner::Key),
        )
    }

    pub fn add(&mut self, machine: MachineId, owner: Owner, class: Class, bytes: u64) {
        self.machines.entry(machine).or_default().add(class, bytes);
        if let Owner::Key(key) = owner {
            let mut share = Share::default();
            share.add(class, bytes);
            self.keys.add([(key, share)]);
        }
    }

    /// An empty tally of the same path, in which another thread can count a log.
    pub fn for_log(&self) -> Self {
        Self::new(self.path)
    }

    /// Adds what has been counted [for a log](Self::for_log).
    pub fn add_log(&mut self, log: Tally) {
        for (machine, share) in log.machines {
            let sum = self.machines.entry(machine).or_default();
            *sum = sum.plus(&share);
        }
        self.keys.add(log.keys.shares);
    }

    /// Adds bytes that belong to no path. They count only for the root.
    pub fn add_without_path(&mut self, machine: MachineId, class: Class, bytes: u64) {
        if self.is_of_root() {
            self.add(machine, Owner::Top, class, bytes);
        }
    }

    /// Adds a file that is not Leaflog's.
    pub fn add_other(&mut self, name: &str, bytes: u64) {
        if self.is_of_root() && bytes > 0 {
            let top = name.split('/').next().unwrap_or(name);
            *self.other.entry(top.into()).or_default() += bytes;
        }
    }
}
