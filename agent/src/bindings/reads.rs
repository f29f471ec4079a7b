//! The requests that read the tree, its past and its tables.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::request::{Context, Seconds};
use crate::calls::Io;
use crate::calls::files::{DescribeFile, GetFile};
use crate::calls::follow::follow;
use crate::calls::list::{List, Selection, SortFields};
use crate::calls::past::{History, ListDeleted};
use crate::calls::read::{Get, Source};
use crate::calls::tables::{Format, Sql, query_with};
use crate::error::Result;
use crate::files::FileInfo;
use crate::files::range::ByteRange;
use crate::history::{Deleted, DeletedOptions, HistoryOptions};
use crate::tree::Order;

/// A path, now or `at` an earlier time.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    path: String,
    at: Option<String>,
}

/// JSON Lines as a JSON array. No line has a line break of its own.
fn array_of(lines: String) -> String {
    format!("[{}]", lines.trim_end().replace('\n', ","))
}

impl Place {
    pub fn get(self, context: &mut Context, etag: bool) -> Result<String> {
        context.printed(Get { subject: context.subject(self.path)?, source: Source::at(self.at), etag })
    }

    pub fn describe_file(self, context: &mut Context) -> Result<FileInfo> {
        context.call(DescribeFile { path: self.path, source: Source::at(self.at) })
    }
}

/// The options of `ls`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Children {
    path: String,
    at: Option<String>,
    prefix: Option<String>,
    after: Option<String>,
    before: Option<String>,
    reverse: bool,
    limit: Option<usize>,
    cursor: Option<String>,
    /// Each as `--where` takes it.
    filters: Vec<String>,
    order: Vec<Order>,
    values: bool,
    fields: Option<Vec<String>>,
}

impl Children {
    /// With `count`, it gives only their number.
    pub fn run(self, context: &mut Context, count: bool) -> Result<String> {
        let Self { path, at, prefix, after, before, reverse, limit, cursor, filters, order, values, fields } =
            self;
        let values = values && fields.is_none();
        let fields = Vec::from_iter(fields.map(|fields| serde_json::json!(fields).to_string()));
        let order = SortFields(order);
        let selection = Selection {
            prefix,
            after,
            before,
            reverse,
            limit,
            cursor,
            filters,
            order,
            values,
            fields,
            count,
        };
        let lines = context.printed(List {
            subject: context.subject(path)?,
            source: Source::at(at),
            selection,
            json: true,
        })?;
        Ok(if count { lines } else { array_of(lines) })
    }
}

/// A page of a path's past.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Past {
    path: String,
    limit: Option<usize>,
    after: Option<String>,
}

impl Past {
    pub fn history(self, context: &mut Context) -> Result<String> {
        let options = HistoryOptions { limit: self.limit, after: self.after };
        context.printed(History { subject: context.subject(self.path)?, options }).map(array_of)
    }

    pub fn deleted(self, context: &mut Context) -> Result<Vec<Deleted>> {
        let options = DeletedOptions { limit: self.limit, after: self.after, values: true };
        context.call(ListDeleted { subject: context.subject(self.path)?, options })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Statement {
    sql: String,
    params: Option<Box<RawValue>>,
    timeout: Option<Seconds>,
}

impl Statement {
    pub fn run(self, context: &mut Context) -> Result<String> {
        let mut query = query_with(&self.sql, self.params.as_deref())?;
        if let Some(Seconds(limit)) = self.timeout {
            query = query.time_limit(limit);
        }
        let require_complete = context.app.handle.opened()?.require_complete;
        context.printed(Sql { query, format: Format::JsonArray, require_complete })
    }
}

/// Its output is a line for each event.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Watching {
    path: String,
    since: Option<String>,
}

impl Watching {
    pub fn run(self, context: &mut Context) -> Result<()> {
        let (access, caller) = (&context.app.handle.opened()?.access, context.app);
        follow(context.subject(self.path)?, self.since, context.output, caller, |call, output| {
            access.call_service(call, &mut Io { input: &mut std::io::empty(), output, caller })
        })
    }
}

/// Its output is the bytes of a file, from `start` on.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Download {
    path: String,
    at: Option<String>,
    #[serde(default)]
    start: u64,
    sha256: Option<String>,
}

impl Download {
    pub fn run(self, context: &mut Context) -> Result<FileInfo> {
        let range = (self.start > 0).then_some(ByteRange::Between(self.start, u64::MAX));
        context.transfer(GetFile {
            subject: context.subject(self.path)?,
            source: Source::at(self.at),
            range,
            sha256: self.sha256,
        })
    }
}
