//! Answers "why is this folder so big?" for all machines' files.
//!
//! Each file is counted once, at its length in the folder. A log's bytes, with its part of the day's index, are shared out
//! among its records by their sizes before compression. The objects of a file or a large value count for its record.

mod machine;
mod remedies;
mod scale;
mod tally;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use leaflog_format::{MachineId, NodePath, names};
use serde::{Deserialize, Serialize};

use self::remedies::Remedies;
use self::tally::{Share, Tally};
use crate::batch::parse_read_path;
use crate::error::Result;
use crate::store::{Published, Store, absent};

/// What takes the space of the folder, or of one path in it. Each list has the largest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// All of it. For the root, that is the sum of `machines`.
    pub total: UsagePart,
    /// Whether all files could be read. If not, some bytes may be in the wrong class, or under no key.
    pub complete: bool,
    /// By the machine whose directory holds it.
    pub machines: Vec<UsagePart>,
    /// By the keys directly beneath the path, including those that have been removed. Stored files count here too.
    pub keys: Vec<UsagePart>,
    /// By stored file. A chunk that several files share counts for one of them.
    pub files: Vec<UsagePart>,
    /// By git repository, for the root.
    pub repositories: Vec<UsagePart>,
    /// Whether `keys` or `files` has been cut off at the limit.
    pub truncated: bool,
    /// For the root, the bytes of all else that the folder holds, such as a sync tool's old versions, by top-level name.
    pub other_bytes: BTreeMap<String, u64>,
}

/// The bytes of the folder that one thing takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UsagePart {
    /// The name of a machine or a repository, or a path.
    pub name: String,
    /// Those that the present state needs.
    pub live_bytes: u64,
    /// Those of values that have been replaced or removed.
    pub history_bytes: u64,
    /// Those of files and records that have been replaced by others, and wait only to be deleted.
    pub waiting_bytes: u64,
    /// How to free them, with the largest gain first.
    pub remedies: Vec<Remedy>,
}

/// A command that frees some of a [`UsagePart`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Remedy {
    /// `live`, `history` or `waiting`. Live bytes become history first.
    pub frees: String,
    /// The command, quoted for a POSIX shell.
    pub command: String,
    /// Where to run it, in words, unless any machine will do.
    pub on: Option<String>,
}

impl Store {
    /// What takes the space of `path` in the folder, on behalf of every machine. It reads all logs. At most `limit` keys and
    /// as many files are listed.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound) or [`Pending`](crate::ErrorKind::Pending) if the folder holds nothing of `path`.
    pub fn usage(&self, path: &str, limit: usize) -> Result<Usage> {
        let path = parse_read_path(path)?;
        self.with_published(|now| measure(now, &path, limit))
    }
}

fn measure(now: &Published, path: &NodePath, limit: usize) -> Result<Usage> {
    let folder = &now.shared.folder;
    if !folder.is_present() {
        return Err(folder.absent());
    }
    let mut tally = Tally::new(path);
    for machine in folder.machine_dirs()? {
        machine::measure(now, machine, &mut tally)?;
    }
    let total = tally.machines.values().fold(Share::default(), Share::plus);
    if path.as_ref().is_root() {
        measure_other_files(now, &mut tally);
    } else if total.bytes() == 0 {
        return Err(absent(path.as_ref(), now.survey.has_whole_tree).within("neither now nor in history"));
    }
    let remedies = Remedies::new(now, &tally.machines);
    let keys = tally.keys.finish();
    let truncated = keys.len().max(tally.files.len()) > limit;
    let of_path = |(path, share): (NodePath, Share)| remedies.for_path(&path, share);
    Ok(Usage {
        total: remedies.for_path(path, total),
        complete: tally.is_complete && now.is_complete(),
        machines: largest(tally.machines, usize::MAX)
            .map(|(id, share)| remedies.for_machine(id, share))
            .collect(),
        keys: largest(keys, limit).map(|(key, share)| of_path((path.child(&key), share))).collect(),
        files: largest(tally.files, limit).map(of_path).collect(),
        repositories: largest(tally.repositories, usize::MAX)
            .map(|(name, share)| remedies.for_repository(name, share))
            .collect(),
        truncated,
        other_bytes: tally.other,
    })
}

/// Equal shares stay in the order in which they come.
fn largest<K>(
    shares: impl IntoIterator<Item = (K, Share)>,
    limit: usize,
) -> impl Iterator<Item = (K, Share)> {
    let numbered = shares.into_iter().enumerate();
    numbered
        .k_smallest_by_key(limit, |(number, (_, share))| (Reverse(share.bytes()), *number))
        .map(|(_, named)| named)
}

/// Counts what lies outside the machines' directories.
fn measure_other_files(now: &Published, tally: &mut Tally) {
    let folder = &now.shared.folder;
    let mut list = |dir| folder.list(dir).inspect_err(|_| tally.is_complete = false).unwrap_or_default();
    let beside = list("").into_iter().filter(|name| name != names::MACHINES);
    let within = list(names::MACHINES).into_iter().filter(|name| name.parse::<MachineId>().is_err());
    for top in beside.chain(within.map(|name| format!("{}/{name}", names::MACHINES))) {
        let measured = folder.each_size(&top, |name, len| tally.add_other(&name, len));
        tally.is_complete &= measured.is_ok();
    }
}
