//! How much work of each kind runs at once, which bounds the service's memory and descriptors.
//!
//! Each kind has a queue of its own, served in order of arrival, so a crowd of one kind holds up no other. Work that has a
//! turn may wait for its client only for as long as nobody else wants that turn.

use std::sync::Arc;
use std::time::Duration;

use leaflog_format::{Kind, PathRef};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::batch::parse_read_path;
use crate::calls::Demand;
use crate::error::{Error, Result};
use crate::service::blocking;
use crate::store::Store;
use crate::tree::Node;

/// A file transfer needs a turn only if it is longer than this. So does a JSON body.
pub(super) const SMALL_BODY_BYTES: usize = 1 << 20;
/// A read is small if it meets no large value, and no more than this many nodes and bytes.
const SMALL_READ_NODES: usize = 1000;
const SMALL_READ_BYTES: usize = 256 << 10;
/// How often work that waits for its client looks whether its turn is wanted.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// The queues. Commands have one set, and HTTP has another.
pub(in crate::service) struct Turns {
    store: Store,
    reads: Arc<Queue>,
    /// For watchers' snapshots, which are reads too.
    snapshots: Arc<Queue>,
    /// Lets small reads and snapshots pass a crowd of large ones.
    small_reads: Arc<Queue>,
    searches: Arc<Queue>,
    queries: Arc<Queue>,
    checks: Arc<Queue>,
    polls: Arc<Queue>,
    /// For putting together the changes that a watcher is sent.
    pub(super) events: Arc<Queue>,
    /// For holding a large JSON body in memory.
    pub(super) large_bodies: Arc<Queue>,
    /// For sending or receiving a large file.
    pub(super) transfers: Arc<Queue>,
}

impl Turns {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            reads: Queue::new(8),
            snapshots: Queue::new(4),
            small_reads: Queue::new(8),
            searches: Queue::new(3),
            queries: Queue::new(4),
            checks: Queue::new(3),
            polls: Queue::new(4),
            events: Queue::new(4),
            large_bodies: Queue::new(2),
            transfers: Queue::new(96),
        }
    }

    pub(super) async fn take(&self, demand: Demand) -> Option<Turn> {
        let queue = match demand {
            Demand::Slight => return None,
            Demand::Read(path) => return Some(self.take_to_read(&self.reads, path).await),
            Demand::Search => &self.searches,
            Demand::Query => &self.queries,
            Demand::Check => &self.checks,
            Demand::Poll => &self.polls,
        };
        Some(queue.take().await)
    }

    pub(super) async fn take_for_snapshot(&self, path: String) -> Turn {
        self.take_to_read(&self.snapshots, path).await
    }

    /// Finding out whether a read is small has its cost, so that is done only if `queue` is full.
    async fn take_to_read(&self, queue: &Arc<Queue>, path: String) -> Turn {
        if queue.free.available_permits() == 0 {
            let turn = self.small_reads.take().await;
            let store = self.store.clone();
            if blocking(move || must_be_small(&store, &path)).await.is_ok() {
                return turn;
            }
        }
        queue.take().await
    }
}

/// The error serves only to end the walk early.
fn must_be_small(store: &Store, path: &str) -> Result<()> {
    let path = parse_read_path(path)?;
    let mut nodes = 0;
    let mut bytes = 0;
    let mut count = |_: PathRef, node: &Node| {
        nodes += 1;
        bytes += node.content.as_ref().map_or(0, |cell| cell.value.len());
        let is_large_value = node.content.as_ref().is_some_and(|cell| cell.kind == Kind::Large);
        let is_large = is_large_value || nodes > SMALL_READ_NODES || bytes > SMALL_READ_BYTES;
        if is_large { Err(Error::refused("it is large")) } else { Ok(()) }
    };
    store.read(|view| {
        // The path may lead into an array, which is then read whole.
        view.source.descend(path.as_ref(), &mut count)?;
        view.walk(&mut path.clone(), &Node::default(), &mut count)
    })
}

pub(super) struct Queue {
    free: Arc<Semaphore>,
    /// Each task that waits holds a clone, so the count is right even if a wait is given up.
    waiting: Arc<()>,
}

pub(super) struct Turn {
    queue: Arc<Queue>,
    _permit: OwnedSemaphorePermit,
}

impl Queue {
    fn new(turns: usize) -> Arc<Self> {
        Arc::new(Self { free: Arc::new(Semaphore::new(turns)), waiting: Arc::default() })
    }

    pub async fn take(self: &Arc<Self>) -> Turn {
        let _waiting = self.waiting.clone();
        let permit = self.free.clone().acquire_owned().await.expect("nothing closes the semaphore");
        Turn { queue: self.clone(), _permit: permit }
    }

    fn is_wanted(&self) -> bool {
        self.free.available_permits() == 0 && Arc::strong_count(&self.waiting) > 1
    }
}

/// Ends once `patience` has passed and other work is waiting for `turn`. Without a turn it never ends.
pub(super) async fn wanted_after(turn: Option<&Turn>, patience: Duration) {
    let Some(turn) = turn else { return std::future::pending().await };
    tokio::time::sleep(patience).await;
    while !turn.queue.is_wanted() {
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
