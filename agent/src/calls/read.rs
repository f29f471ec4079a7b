//! Calls that read the tree.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::resumable::{self, Resumable};
use super::{Call, Caller, Demand, Io, check_complete, incomplete};
use crate::error::{Error, Result};
use crate::history::Conflict;
use crate::store::{Arrived, Snapshot, Store};

/// The path that a command reads, and whether the command was given `--require-complete`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub path: String,
    pub require_complete: bool,
}

/// Which state of the tree is read, and how.
#[derive(Clone, Default, Serialize, Deserialize, clap::Args)]
pub(crate) struct Source {
    /// Read the tree as it was: RFC 3339, a date, an age such as 2h, or a version
    #[arg(long, value_name = "TIME", conflicts_with = "no_cache")]
    pub at: Option<String>,
    /// Read the folder's indexes, and neither use nor build the cache
    #[arg(long)]
    pub no_cache: bool,
}

impl Source {
    /// The tree at that time or, without one, as it is.
    pub fn at(time: Option<String>) -> Self {
        Self { at: time, no_cache: false }
    }

    pub fn demand(&self, path: &str) -> Demand {
        if self.at.is_some() || self.no_cache { Demand::Search } else { Demand::Read(path.into()) }
    }

    /// Calls `read` with a snapshot of that state. If `read` meets damage in the cache, or files of the folder are
    /// replaced beneath it, it is called again with a new snapshot.
    pub fn read<T>(&self, store: &Store, mut read: impl FnMut(Snapshot) -> Result<T>) -> Result<T> {
        match &self.at {
            Some(time) => store.read_folder(|| read(store.snapshot_at(time)?)),
            None if self.no_cache => store.read_folder(|| read(store.snapshot_uncached()?)),
            None => store.with_snapshot(read),
        }
    }

    /// As [`read`](Self::read), for a read that writes to `to` as it goes. All that arrives there is of one
    /// state. `begin` is told how much of that state has arrived, before anything is sent.
    pub fn stream<T>(
        &self,
        store: &Store,
        to: &mut dyn Write,
        mut begin: impl FnMut(Arrived) -> Result<()>,
        mut write: impl FnMut(&Snapshot, &mut dyn Write) -> Result<T>,
    ) -> Result<T> {
        let mut output = Resumable::new(to);
        let mut had_arrived = None;
        self.read(store, |snapshot| {
            let arrived = snapshot.arrived();
            if had_arrived.replace(arrived) != Some(arrived) {
                if output.has_sent() {
                    return Err(Error::output(resumable::data_changed()));
                }
                begin(arrived)?;
            }
            output.attempt(|to| write(&snapshot, to))
        })
    }

    /// As [`stream`](Self::stream), to a command. To learn whether the folder is complete, a read without the cache would
    /// have to open every sealed day. So unless the command requires that, it is warned only if its own read lacked a file.
    pub(super) fn stream_to_command(
        &self,
        store: &Store,
        subject: &Subject,
        io: &mut Io,
        mut write: impl FnMut(&Snapshot, &mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let check = |arrived| subject.check_complete(arrived, io.caller);
        if !self.no_cache || subject.require_complete {
            return self.stream(store, io.output, check, write);
        }
        let mut output = Resumable::new(io.output);
        let mut arrived = Arrived::Everything;
        let outcome = self.read(store, |snapshot| {
            let written = output.attempt(|to| write(&snapshot, to));
            arrived = snapshot.arrived_so_far();
            written
        });
        check(arrived).and(outcome)
    }
}

impl Subject {
    /// Warns the command, or fails, unless enough has `arrived` of the state that it is about to read.
    pub fn check_complete(&self, arrived: Arrived, caller: &dyn Caller) -> Result<()> {
        check_complete(arrived, self.require_complete, caller)
    }
}

/// Fails unless the store is complete.
#[derive(Serialize, Deserialize)]
pub(crate) struct RequireComplete;

impl Call for RequireComplete {
    const NAME: &str = "require-complete";
    type Reply = ();

    fn run(self, store: &Store, _: &mut Io) -> Result<()> {
        if store.is_complete() { Ok(()) } else { Err(incomplete()) }
    }
}

/// Writes the JSON at a path, or its tag.
#[derive(Serialize, Deserialize)]
pub(crate) struct Get {
    pub subject: Subject,
    pub source: Source,
    pub etag: bool,
}

impl Call for Get {
    const NAME: &str = "get";
    type Reply = ();

    fn run(self, store: &Store, io: &mut Io) -> Result<()> {
        let path = &self.subject.path;
        self.source.stream_to_command(store, &self.subject, io, |snapshot, to| {
            if self.etag {
                to.write_all(snapshot.etag(path)?.as_bytes()).map_err(Error::output)
            } else {
                snapshot.write_json(path, to)
            }
        })
    }

    fn catches_up(&self) -> bool {
        !self.source.no_cache
    }

    fn demand(&self) -> Demand {
        self.source.demand(&self.subject.path)
    }
}

pub(crate) fn json_line(to: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *to, value)?;
    to.write_all(b"\n")
}

/// Writes a line for each event. It replies with the cursor to go on from.
///
/// A service answers it with its own watchers, until it stops. Without one, it ends once it has read the folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct Watch {
    pub subject: Subject,
    pub since: Option<String>,
    /// Whether this is the command's first call, which says if the store is incomplete.
    pub first: bool,
}

impl Call for Watch {
    const NAME: &str = "watch";
    type Reply = Option<String>;

    fn run(self, store: &Store, io: &mut Io) -> Result<Option<String>> {
        let mut cursor = self.since;
        // A new watch starts with a snapshot, which should hold what has arrived. A watch that resumes from a cursor
        // should see it arrive as changes, so it subscribes before the folder is read.
        if cursor.is_none() {
            store.catch_up()?;
        }
        let mut subscription = store.subscribe(&self.subject.path, cursor.as_deref())?;
        if cursor.is_some() {
            store.catch_up()?;
        }
        if self.first {
            self.subject.check_complete(store.arrived(), io.caller)?;
        }
        while io.caller.check().is_ok()
            && let Some(event) = subscription.next_timeout(Duration::ZERO)?
        {
            json_line(io.output, &event).and_then(|()| io.output.flush()).map_err(Error::output)?;
            cursor = Some(event.cursor().to_owned());
        }
        Ok(cursor)
    }

    fn catches_up(&self) -> bool {
        false
    }
}

/// Declares a call that reports on one path.
macro_rules! report {
    ($call:ident, $name:literal, $demand:expr, $reply:ty, $read:expr) => {
        #[derive(Serialize, Deserialize)]
        pub(crate) struct $call(pub Subject);

        impl Call for $call {
            const NAME: &str = $name;
            type Reply = $reply;

            fn run(self, store: &Store, io: &mut Io) -> Result<$reply> {
                self.0.check_complete(store.arrived(), io.caller)?;
                $read(store, &self.0.path)
            }

            fn demand(&self) -> Demand {
                $demand(self.0.path.clone())
            }
        }
    };
}

report!(Conflicts, "conflicts", |_| Demand::Search, Vec<Conflict>, Store::conflicts);
report!(Refs, "refs", Demand::Read, Vec<String>, |store: &Store, entry| store
    .with_snapshot(|snapshot| snapshot.refs(entry)));
