//! Calls: the part of each command that needs the store.
//!
//! A call runs in the service if there is one, and otherwise in the command's own process. It is the same
//! code either way, and reaches its command only through [`Io`].

pub(crate) mod client;
pub(crate) mod files;
pub(crate) mod follow;
pub(crate) mod list;
pub(crate) mod membership;
pub(crate) mod pack;
pub(crate) mod past;
pub(crate) mod read;
pub(crate) mod repo;
mod resumable;
pub(crate) mod succession;
pub(crate) mod tables;
pub(crate) mod terminal;
pub(crate) mod tokens;
pub(crate) mod transfer;
pub(crate) mod upkeep;
pub(crate) mod wait;
pub(crate) mod wire;
pub(crate) mod write;

use std::cell::Cell;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::store::{Arrived, Store};

/// The least time between two reports of progress.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

macro_rules! calls {
    ($($call:ty),* $(,)?) => {
        /// Runs the call that has this name, from and to JSON.
        pub(crate) fn dispatch(name: &str, arguments: &[u8], store: &Store, io: &mut Io) -> Result<Vec<u8>> {
            // If two calls have one name, the compiler warns of an unreachable pattern.
            match name {
                $(<$call>::NAME => run_encoded::<$call>(arguments, store, io),)*
                _ => Err(Error::refused("the service is older than this command; restart the service")),
            }
        }
    };
}

calls![
    files::DescribeFile,
    files::GetFile,
    files::PutFile,
    files::directory::GetDirectory,
    files::directory::PutDirectory,
    list::List,
    membership::Approve,
    membership::PlanRemoval,
    membership::RecoverKeys,
    membership::Remove,
    pack::BuildPacks,
    pack::ExaminePacks,
    pack::RetireLoose,
    past::History,
    past::ListDeleted,
    past::Purge,
    past::Resolve,
    past::Restore,
    past::Undo,
    read::Conflicts,
    read::Get,
    read::Refs,
    read::RequireComplete,
    read::Watch,
    repo::AskRepository,
    repo::ListRepositories,
    succession::Forget,
    succession::TakeOver,
    tables::AddTable,
    tables::ListTables,
    tables::RemoveTable,
    tables::Sql,
    tables::UpdateTables,
    tokens::AddToken,
    tokens::ListTokens,
    tokens::RevokeToken,
    transfer::Export,
    transfer::Import,
    transfer::Load,
    upkeep::Compact,
    upkeep::Doctor,
    upkeep::GetService,
    upkeep::GetStatus,
    upkeep::Measure,
    upkeep::Rename,
    upkeep::Retire,
    upkeep::Seal,
    upkeep::SyncNow,
    upkeep::Upgrade,
    upkeep::Verify,
    wait::Poll,
    write::Commit,
    write::CommitEach,
];

fn run_encoded<C: Call>(arguments: &[u8], store: &Store, io: &mut Io) -> Result<Vec<u8>> {
    let call: C = wire::decode(arguments)?;
    io.caller.wait_for_turn(call.demand())?;
    wire::encode(&call.run(store, io)?)
}

/// What a piece of work needs. The service runs only a few of each kind at once.
pub(crate) enum Demand {
    /// It never waits for a turn.
    Slight,
    /// It reads what is at this path from the cache, and holds its values in memory.
    Read(String),
    /// It searches the folder's indexes, with dozens of files open.
    Search,
    /// It runs SQL on the tables.
    Query,
    /// It reads all of the folder.
    Check,
    /// It looks whether a wait is over, which a crowd may do at the same moment.
    Poll,
}

/// Work on the store. It may block: in the service it has a thread of its own.
pub(crate) trait Call: Serialize + DeserializeOwned {
    /// Its name on the socket.
    const NAME: &str;
    /// What it gives back.
    type Reply: Serialize + DeserializeOwned;

    fn run(self, store: &Store, io: &mut Io) -> Result<Self::Reply>;

    /// Whether, without a service, the folder is read before it runs.
    fn catches_up(&self) -> bool {
        true
    }

    /// A call that reads its input must leave this as it is, since it would keep its turn while its command stalls.
    fn demand(&self) -> Demand {
        Demand::Slight
    }
}

/// A call's streams, and the command behind them.
pub(crate) struct Io<'a> {
    /// If the command dies, reading this fails. So a cut input is never taken for a whole one.
    pub input: &'a mut dyn Read,
    pub output: &'a mut dyn Write,
    pub caller: &'a dyn Caller,
}

impl Io<'_> {
    /// Shows the command what is being counted and how far the count is, and fails once the command is gone.
    fn reporter(&self) -> impl Fn(&str, u64) -> Result<()> {
        let last_report = Cell::new(None::<Instant>);
        move |label, done| {
            if last_report.get().is_some_and(|at| at.elapsed() < REPORT_INTERVAL) {
                return Ok(());
            }
            last_report.set(Some(Instant::now()));
            self.caller.progress(label, done, None);
            self.caller.check()
        }
    }
}

/// The command that made a call.
pub(crate) trait Caller: Sync {
    /// Shows how far the work is. It is cheap enough for an inner loop. If the label ends in "bytes", the numbers
    /// are shown as sizes.
    fn progress(&self, label: &str, done: u64, total: Option<u64>);
    fn warn(&self, message: &str);
    /// Tells a person who is waiting what for.
    fn note(&self, _message: &str) {}
    /// Fails once the command is gone, or the service is stopping.
    fn check(&self) -> Result<()>;
    /// The service that runs the call, if one does.
    fn service(&self) -> Option<&RunningService>;
    /// Returns once the call may start, which outside a service is at once.
    fn wait_for_turn(&self, _demand: Demand) -> Result<()> {
        Ok(())
    }
}

/// How to reach a running service.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RunningService {
    pub socket: String,
    /// The URL of the loopback listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<String>,
    pub pid: u32,
    pub version: String,
}

/// Warns the command if what it has just written has not reached the folder.
pub(crate) fn warn_if_queued(store: &Store, io: &Io) {
    if let Some(why) = &store.published().written.queued {
        io.caller.warn(&format!("the write is safe, but queued on this machine: {why}"));
    }
}

/// Warns a command that is about to read if records are missing. It fails if anything is missing, and the command requires that
/// the store is complete.
fn check_complete(arrived: Arrived, required: bool, caller: &dyn Caller) -> Result<()> {
    check_complete_with(arrived, required, &mut |warning| caller.warn(warning))
}

pub(crate) fn check_complete_with(
    arrived: Arrived,
    required: bool,
    warn: &mut dyn FnMut(&str),
) -> Result<()> {
    if arrived != Arrived::Everything && required {
        return Err(incomplete());
    }
    if arrived == Arrived::Part {
        warn("the store is not complete here, so this may be out of date; see `agent status`");
    }
    Ok(())
}

pub(crate) fn incomplete() -> Error {
    Error::new(ErrorKind::Pending, "the store is not complete here; `agent status` says what is missing")
}

pub(crate) fn stopping() -> Error {
    Error::new(ErrorKind::Busy, "the service is stopping; run the command again")
}
