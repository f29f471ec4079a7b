//! Says in the log how far this machine had read the others when it replaced or removed something.
//!
//! A record names only the highest version that it replaced. That cannot tell these two histories apart:
//!
//! 1. A puts `/users/ann`. B reads that, puts `/users/bob`, and removes `/users`.
//! 2. The same, but B has not yet received Ann.
//!
//! B's removal names Bob's version in both. So B also writes `read/<its id>` in the reserved tree, in the same batch,
//! whenever that has changed. Only in the first history does it reach the time at which A wrote.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{Addresses, Fact, Facts, Kind, MachineId, NodePath, Payload, Time, Version};
use serde::{Deserialize, Serialize};

use super::keys::Space;
use super::{Cached, Edit};
use crate::error::Result;
use crate::tree::{Cell, Origin, Source};

/// How many unread batches a statement may list. It has to fit in one value.
const MOST_EXCEPTIONS: usize = 1024;

/// For each writer, the latest wall time among its writes that have been read.
///
/// A writer is named by the last byte of its id. Each version ends in that byte, so it still names the first writer
/// after a repair or a twin has copied the record into another machine's log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReadUpTo {
    times: BTreeMap<u8, Time>,
    /// The versions of batches that are known not to have been read, since they wait for a large value.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    except: BTreeSet<Version>,
    /// In a statement that is made after the clock has been set back: the latest wall time of the machine's earlier writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_had_reached: Option<Time>,
}

/// The machine that makes a statement, and what its clock says.
pub(crate) struct Speaker {
    pub id: MachineId,
    /// The time of the writes that the statement is for.
    pub wall: Time,
    /// The latest wall time of its earlier writes.
    pub latest_write: Time,
}

impl ReadUpTo {
    /// Whether the write with this version and wall time may be among those that have been read.
    pub fn covers(&self, version: Version, wall: Time) -> bool {
        self.times.get(&version.writer()).is_some_and(|&latest| latest >= wall)
            && !self.except.contains(&version)
    }

    fn raise(&mut self, writer: u8, wall: Time) {
        let latest = self.times.entry(writer).or_insert(wall);
        *latest = wall.max(*latest);
    }

    /// Raises its times to those of an `earlier` statement.
    pub fn include(&mut self, earlier: &ReadUpTo) {
        for (&writer, &wall) in &earlier.times {
            self.raise(writer, wall);
        }
    }
}

/// What the passes over the folder know of another machine.
pub(crate) struct Peer<'a> {
    pub id: MachineId,
    /// The latest that its clock has been seen to read.
    pub latest_time: Time,
    /// The versions of its batches that wait for a large value.
    pub waiting: &'a BTreeSet<Version>,
}

/// The two things that a machine says of what it has read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Statement {
    /// What its writes from now on are made with knowledge of.
    Read,
    /// What it had read when it last looked for conflicts, before it compacted.
    Examined,
}

/// What this machine has read so far. It may be ahead of the machine's last statement.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Awareness {
    /// The machine whose own writes are not counted.
    reader: MachineId,
    read: ReadUpTo,
    /// Whether the cache already held records when counting began, as one of release 1 does.
    began_late: bool,
}

impl Cached {
    /// What the machine `me` has read, given the row that is `saved` in [`Space::Awareness`].
    fn awareness(&self, saved: Option<Awareness>, me: MachineId, now: Time) -> Result<Awareness> {
        let Some(mut awareness) = saved else {
            let began_late = self.node(NodePath::root().as_ref())?.is_some();
            return Ok(Awareness { reader: me, read: ReadUpTo::default(), began_late });
        };
        // A machine that has taken a new id knows all that it wrote under the old one.
        if awareness.reader != me {
            awareness.read.raise(awareness.reader.last_byte(), now);
            awareness.reader = me;
        }
        Ok(awareness)
    }
}

impl Edit<'_> {
    /// Counts records that are about to be merged.
    pub(super) fn note_reading<'f>(
        &mut self,
        origin: Origin,
        facts: impl Iterator<Item = Fact<'f>>,
    ) -> Result<()> {
        let key = Space::Awareness.key(&[]);
        let saved: Option<Awareness> = self.cached.json(&key)?;
        let mut awareness = self.cached.awareness(saved.clone(), self.me, self.now)?;
        for fact in facts {
            let writer = Cell::of(&fact, origin).writer();
            let is_mine = origin.machine == self.me && writer == self.me.last_byte();
            if !is_mine && !fact.payload.path.is_reserved() {
                awareness.read.raise(writer, fact.payload.wall);
            }
        }
        if saved.as_ref() != Some(&awareness) {
            self.set_json(&key, &awareness);
        }
        Ok(())
    }
}

impl Statement {
    pub fn path(self, machine: MachineId) -> NodePath {
        let section = match self {
            Statement::Read => "read",
            Statement::Examined => "examined",
        };
        NodePath::reserved().child(section).child(&machine.to_string())
    }
}

/// What the record of a [`Statement`] says, if it is well formed.
pub(crate) fn stated_awareness(cell: &Cell) -> Option<ReadUpTo> {
    let [read]: [ReadUpTo; 1] = serde_json::from_slice(&cell.value).ok()?;
    Some(read)
}

impl Cached {
    /// Adds to `facts` the record by which a machine says what this cache has read, unless it has said just that already.
    pub fn state_awareness<'p>(
        &self,
        statement: Statement,
        Speaker { id: me, wall, latest_write }: Speaker,
        peers: impl Iterator<Item = Peer<'p>>,
        facts: &mut Facts,
    ) -> Result<()> {
        let path = statement.path(me);
        let last = self.node(path.as_ref())?.and_then(|node| node.content);
        let stated = last.as_ref().and_then(stated_awareness);
        let awareness = self.awareness(self.json(&Space::Awareness.key(&[]))?, me, wall)?;
        let mut read = awareness.read;
        // A cache that has been rebuilt may hold less than this machine once read.
        if let Some(stated) = &stated {
            read.include(stated);
        }
        for peer in peers.filter(|peer| peer.id != me) {
            if awareness.began_late && stated.is_none() {
                read.raise(peer.id.last_byte(), peer.latest_time);
            }
            read.except.extend(peer.waiting.iter().take(MOST_EXCEPTIONS - read.except.len()));
        }
        // Readers match writes to these records by wall time, so a clock that has gone back needs a new one.
        let last_wall = last.as_ref().map_or(Time(0), |last| last.wall);
        let is_dated_right = statement == Statement::Examined || last_wall <= wall;
        let says_the_same =
            stated.is_some_and(|stated| stated.times == read.times && stated.except == read.except);
        if says_the_same && is_dated_right {
            return Ok(());
        }
        if statement == Statement::Read {
            read.clock_had_reached = Some(latest_write.max(last_wall)).filter(|&reached| reached > wall);
        }
        let replaced = last.map_or(Version(0), |last| last.version);
        // Only a record of another writer can be at the last version. It must not stop the user's write.
        let Some(version) = Version::next(wall, replaced, me) else { return Ok(()) };
        // The array makes it one value, where an object would be merged key by key.
        let value = serde_json::to_vec(&[read]).expect("plain data is always JSON");
        let payload = Payload { kind: Kind::Value, wall, replaced, path: path.as_ref(), value: &value };
        facts.write(&mut Addresses::default(), version, payload);
        Ok(())
    }
}
