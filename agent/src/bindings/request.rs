//! The table of requests. Each is an object with one key, such as `{"get": {"path": "/settings"}}`.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::handle::App;
use super::open::Open;
use super::reads::{Children, Download, Past, Place, Statement, Watching};
use super::writes::{Resolution, Restoration, Reversal, Upload, Writing, commit_each};
use crate::calls::membership::Approve;
use crate::calls::read::{Conflicts, Refs, Subject};
use crate::calls::tables::{AddTable, ListTables, RemoveTable};
use crate::calls::upkeep::{GetStatus, SyncNow};
use crate::calls::wait::Goal;
use crate::calls::write::Commit;
use crate::calls::{Call, Caller, Io};
use crate::error::{Error, Result};
use crate::json::fault::cause;
use crate::membership::RecoveryKey;
use crate::order::sort_key;
use crate::tables::Table;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Request {
    Open(Open),
    Get(Place),
    Etag(Place),
    List(Children),
    Count(Children),
    Refs { path: String },
    Watch(Watching),
    Commit(Writing),
    CommitEach(Vec<String>),
    FileInfo(Place),
    ReadFile(Download),
    WriteFile(Upload),
    Sql(Statement),
    AddTable(Table),
    Tables {},
    RemoveTable { name: String },
    History(Past),
    Deleted(Past),
    Conflicts { path: String },
    Resolve(Resolution),
    Restore(Restoration),
    Undo(Reversal),
    Status {},
    Sync {},
    Wait { copies: Option<usize>, peers: Vec<String>, timeout: Option<Seconds> },
    Approve { code: String },
    // These two need no store.
    SortKey { after: Option<String>, before: Option<String> },
    NewRecoveryKey {},
}

/// A length of time, as a number of seconds.
#[derive(Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        Duration::try_from_secs_f64(seconds).map(Self).map_err(|_| "a timeout is negative, or too long")
    }
}

/// Whom a request runs for, and its streams.
pub(super) struct Context<'a> {
    pub app: &'a App,
    input: &'a mut dyn Read,
    pub output: &'a mut dyn Write,
}

impl Context<'_> {
    /// What a read of `path` asks for.
    pub fn subject(&self, path: String) -> Result<Subject> {
        Ok(Subject { path, require_complete: self.app.handle.opened()?.require_complete })
    }

    pub fn call<C: Call>(&mut self, call: C) -> Result<C::Reply> {
        self.call_until(call, None)
    }

    fn call_until<C: Call>(&mut self, call: C, deadline: Option<Instant>) -> Result<C::Reply> {
        let mut io = Io { input: self.input, output: self.output, caller: self.app };
        self.app.handle.opened()?.access.call(call, deadline, &mut io)
    }

    /// Makes a call that streams a file.
    pub fn transfer<C: Call>(&mut self, call: C) -> Result<C::Reply> {
        let mut io = Io { input: self.input, output: self.output, caller: self.app };
        self.app.handle.opened()?.access.transfer(call, &mut io)
    }

    /// Makes a call, and gives what it prints.
    pub fn printed<C: Call<Reply = ()>>(&self, call: C) -> Result<String> {
        let mut output = Collected { bytes: Vec::new(), caller: self.app };
        Context { app: self.app, input: &mut io::empty(), output: &mut output }.call(call)?;
        String::from_utf8(output.bytes).map_err(Error::invalid)
    }
}

/// Takes a call's output for as long as somebody waits for it.
struct Collected<'a> {
    bytes: Vec<u8>,
    caller: &'a dyn Caller,
}

impl Write for Collected<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.caller.check().map_err(io::Error::other)?;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn json(value: impl Serialize) -> Result<String> {
    serde_json::to_string(&value).map_err(Error::invalid)
}

/// Reads a request, or a part of one.
pub(super) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| Error::invalid(format_args!("an argument is wrong: {}", cause(&error))))
}

impl Request {
    /// Gives its value as JSON.
    pub fn run(self, app: &App, input: &mut dyn Read, output: &mut dyn Write) -> Result<String> {
        let context = &mut Context { app, input, output };
        match self {
            Self::Open(open) => json(open.run(context)?),
            Self::Get(place) => place.get(context, false),
            Self::Etag(place) => json(place.get(context, true)?),
            Self::List(children) => children.run(context, false),
            Self::Count(children) => children.run(context, true),
            Self::Refs { path } => json(context.call(Refs(context.subject(path)?))?),
            Self::Watch(watching) => json(watching.run(context)?),
            Self::Commit(writing) => json(context.call(Commit::from(writing))?),
            Self::CommitEach(writes) => json(commit_each(&writes, context)?),
            Self::FileInfo(place) => json(place.describe_file(context)?),
            Self::ReadFile(download) => json(download.run(context)?),
            Self::WriteFile(upload) => json(upload.run(context)?),
            Self::Sql(statement) => statement.run(context),
            Self::AddTable(table) => {
                let added = context.call(AddTable(table))?;
                added.warnings.iter().for_each(|warning| app.warn(warning));
                json(added.changed)
            }
            Self::Tables {} => json(context.call(ListTables)?),
            Self::RemoveTable { name } => json(context.call(RemoveTable(name))?),
            Self::History(past) => past.history(context),
            Self::Deleted(past) => json(past.deleted(context)?),
            Self::Conflicts { path } => json(context.call(Conflicts(context.subject(path)?))?),
            Self::Resolve(resolution) => json(resolution.run(context)?),
            Self::Restore(restoration) => json(restoration.run(context)?),
            Self::Undo(reversal) => json(reversal.run(context)?),
            Self::Status {} => json(context.call(GetStatus)?),
            Self::Sync {} => json(context.call(SyncNow)?),
            Self::Wait { copies, peers, timeout } => {
                let timeout = timeout.map(|Seconds(timeout)| timeout);
                let waited = Goal { copies, peers }
                    .wait(timeout, app, |poll, deadline| context.call_until(poll, deadline))?;
                json(waited.holders)
            }
            Self::Approve { code } => json(context.call(Approve(code))?),
            Self::SortKey { after, before } => json(sort_key(after.as_deref(), before.as_deref())?),
            Self::NewRecoveryKey {} => json(RecoveryKey::generate()?.reveal()),
        }
    }
}
