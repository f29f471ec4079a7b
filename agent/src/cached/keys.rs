//! The keys of the cache. Nodes have those of [`tree::keys`](crate::tree::keys), and every other key starts with a
//! [`Space`].

use leaflog_format::bytes::Reader;
use leaflog_format::{Day, EntryName, Hash, MachineId, Period};

use crate::tree::Origin;
use crate::tree::keys::FIRST_FREE_BYTE;
pub use crate::tree::keys::{children, with_node};

/// Changes when anything in the cache changes its meaning; an older cache is then rebuilt.
pub const SCHEMA: u32 = 3;

/// The first byte of a key that is no node's. The comment on each names the other parts of its keys (or says "alone"
/// if there are none), and then what its rows hold. The order of the variants is stored.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Space {
    /// Alone: how far each machine has been read.
    Progress = FIRST_FREE_BYTE,
    /// Machine, period: the hash of a month or year index beneath which all is verified.
    Branch,
    /// Machine, day: what has been taken from a sealed day.
    Day,
    /// The rows of [`Verified`](crate::folder::Verified).
    Verified,
    /// Target's ID, referrer's path: a link or an owner.
    Target,
    /// Creator, birth day, ID: the path of an entry that has a node here.
    Entry,
    /// Creator, birth day: the cache has that day's list of survivors (see `identity/gone.rs`). A key that goes on
    /// with an ID is one entry of that list.
    Survivors,
    /// Origin, record number: a record whose bytes outside the logs are not verified yet.
    AwaitedBytes,
    /// Own origin, payload hash: content that a record names in this machine's object store.
    Blob,
    /// Own origin, version, payload hash: when that record was first seen to be garbage.
    Garbage,
    /// Own origin: how much of that log is garbage.
    Tally,
    /// Path: a write there may have lost to a concurrent one.
    Suspect,
    /// Sequence number: what changed for watchers.
    Change,
    /// Alone: the cursor after the last change, and a digest of the records that have arrived since.
    Cursor,
    /// Alone: some key starts with `$`, so some object may print inside `{"$literal": ...}`.
    DollarKey,
    /// Idempotency key: the answer that release 1 gave it. These rows are read only to move them into the state.
    Answer,
    /// As `Entry`: an entry that is gone here, though another id than its creator's has carried it over.
    Disowned,
    /// Alone: how far this machine has read each other machine's writes.
    Awareness,
    /// Path: a large value has been there, and may still be.
    Large,
    /// Origin, payload hash: a record of a machine that is given up, whose large value has not come.
    PassedOver,
    /// Own origin: how many of that log's records have been merged, and their weight.
    LogSize,
    /// Alone: the sequence number of the oldest change that is kept, and the length of all that are.
    KeptChanges,
    /// A node's key: the row of a node that cannot show (see `cached/buried.rs`).
    Buried,
    /// As `AwaitedBytes`: a record whose content this machine does not await, since it keeps files on demand.
    OnDemand,
    /// Alone: how far this machine has got with the purges that it knows of.
    Purging,
    /// Alone: how often records of lists of survivors have been merged (see `identity/lists.rs`).
    ListChanges,
    /// Alone: how far this machine has got with its duties to the machines that have been taken over.
    Duties,
    /// Alone: for each forgotten machine, whether any log or object was left in its directory at the last look.
    Leftovers,
    /// Path: parts have been merged beneath it, and how many since a squash was last considered.
    Parts,
    /// Alone: a change that is too large to list for watchers still names its paths, since tables follow it.
    ListsPaths,
}

impl Space {
    pub fn key(self, parts: &[&[u8]]) -> Vec<u8> {
        let mut key = Vec::with_capacity(48);
        key.push(self as u8);
        for part in parts {
            key.extend_from_slice(part);
        }
        key
    }

    pub fn of_day(self, machine: MachineId, day: Day) -> Vec<u8> {
        self.key(&[&machine.0, &day.number().to_be_bytes()])
    }

    pub fn of_log(self, origin: Origin, rest: &[u8]) -> Vec<u8> {
        self.key(&[&origin.machine.0, &origin.day.number().to_be_bytes(), &origin.log.to_be_bytes(), rest])
    }

    pub fn of_birth(self, creator: &[u8], born: Day, entry: &[u8]) -> Vec<u8> {
        self.key(&[creator, &born.number().to_be_bytes(), entry])
    }

    pub fn of_entry(self, name: EntryName, id: Hash) -> Vec<u8> {
        self.of_birth(&name.creator(), name.born(), &id.0)
    }
}

/// The origin in a key that [`Space::of_log`] made, and what follows it.
pub fn origin(key: &[u8]) -> Option<(Origin, &[u8])> {
    let mut from = Reader(key.get(1..)?);
    let origin = Origin {
        machine: MachineId(from.array().ok()?),
        day: Day::read(&mut from).ok()?,
        log: from.u32().ok()?,
    };
    Some((origin, from.0))
}

pub fn branch(machine: MachineId, period: Period) -> Vec<u8> {
    let is_year = matches!(period, Period::Year(_));
    Space::Branch.key(&[&machine.0, &period.first_day().number().to_be_bytes(), &[is_year.into()]])
}

/// The first key after all those that start with `prefix`, which opens with a [`Space`].
pub fn after(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|&byte| byte != 0xFF).unwrap_or(0);
    [&prefix[..last], &[prefix[last] + 1]].concat()
}
