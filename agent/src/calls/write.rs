//! Calls that change the tree. The HTTP routes build their batches here too.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Call, Io, warn_if_queued};
use crate::batch::{Batch, Committed, Op, Target};
use crate::error::{Error, ErrorKind, Result};
use crate::json::fault::located;
use crate::json::{Doc, Markers};
use crate::store::Store;
use crate::tokens::Token;

/// One write, with its values as JSON text.
#[derive(Serialize, Deserialize)]
pub(crate) enum Change {
    Put {
        path: String,
        json: String,
    },
    Patch {
        path: String,
        json: String,
    },
    Remove {
        path: String,
    },
    Add {
        path: String,
        json: String,
        owner: Option<String>,
    },
    Link {
        path: String,
        entry: String,
    },
    Text {
        path: String,
        text: String,
        base: Option<String>,
    },
    /// A Yjs update.
    TextUpdate {
        path: String,
        update: Vec<u8>,
        id: Option<String>,
    },
    Increment {
        path: String,
        by: i64,
    },
    /// A batch, as JSON Lines of operations.
    Lines(String),
    /// Writes nothing, and only checks the conditions on this path.
    Nothing {
        path: String,
    },
}

impl Change {
    /// Whether it has JSON, in which `$link` and the like may or may not be markers.
    pub fn has_json(&self) -> bool {
        matches!(self, Change::Put { .. } | Change::Patch { .. } | Change::Add { .. } | Change::Lines(_))
    }
}

/// What must hold for a write, and what it may do.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Guards {
    pub if_match: Option<String>,
    pub if_absent: bool,
    /// Tags that the value must not have. Only HTTP has this condition.
    #[serde(skip)]
    pub unless_tagged: Vec<String>,
    /// Allows the root to be replaced or removed.
    pub force: bool,
    /// Takes `$link`, `$file` and `$literal` in its values for keys like any other.
    #[serde(default)]
    pub literal: bool,
    pub idempotency_key: Option<String>,
    /// The token that the write has come with, if that is for a part of the tree. Only HTTP has one.
    #[serde(skip)]
    pub token: Option<Arc<Token>>,
}

impl Guards {
    /// Keeps a batch within the token's part of the tree, if there is a token.
    fn confine(&self, store: &Store, mut batch: Batch) -> Result<Batch> {
        if let Some(token) = &self.token {
            token.confine(store, &mut batch)?;
        }
        Ok(batch)
    }

    /// Starts a batch with the conditions, which are about `path`.
    pub(super) fn batch_with_conditions(&self, path: &str) -> Result<Batch> {
        let mut batch = Batch::new();
        if let Some(tag) = &self.if_match {
            batch.if_match(path, tag)?;
        }
        if self.if_absent {
            batch.if_absent(path)?;
        }
        for tag in &self.unless_tagged {
            batch.push(Op::IfNoneMatch(Target::parse(path)?, tag.clone()));
        }
        Ok(batch)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    pub change: Change,
    pub guards: Guards,
}

impl Commit {
    pub fn batch(&self, store: &Store) -> Result<Batch> {
        let markers = Markers::plain_if(self.guards.literal);
        let value = |json| value_for_batch(json, markers);
        let mut batch = match &self.change {
            Change::Put { path, .. }
            | Change::Patch { path, .. }
            | Change::Remove { path }
            | Change::Add { path, .. }
            | Change::Link { path, .. }
            | Change::Text { path, .. }
            | Change::TextUpdate { path, .. }
            | Change::Increment { path, .. }
            | Change::Nothing { path } => self.guards.batch_with_conditions(path)?,
            Change::Lines(lines) => Batch::from_json_lines_with(lines, markers)?,
        };
        match &self.change {
            Change::Put { path, json } => batch.put(path, &value(json)?)?,
            Change::Patch { path, json } => batch.patch(path, &value(json)?)?,
            Change::Remove { path } => batch.remove(path)?,
            Change::Add { path, json, owner: None } => batch.add(path, &value(json)?)?,
            Change::Add { path, json, owner: Some(owner) } => batch.add_owned(path, &value(json)?, owner)?,
            Change::Link { path, entry } => batch.link(path, entry)?,
            Change::Text { path, text, base } => batch.put_text(path, text, base.as_deref())?,
            Change::TextUpdate { path, update, id } => batch.update_text(path, update, id.as_deref())?,
            Change::Increment { path, by } => batch.increment(path, *by)?,
            Change::Nothing { .. } | Change::Lines(_) => &mut batch,
        };
        if self.guards.force {
            batch.allow_root();
        }
        if let Some(key) = &self.guards.idempotency_key {
            batch.idempotency_key(key);
        }
        self.guards.confine(store, batch)
    }
}

/// The value as `get` would print it, which is how a batch takes it.
fn value_for_batch(json: &str, markers: Markers) -> Result<Cow<'_, RawValue>> {
    let given = parse_json(json)?;
    if markers == Markers::Interpreted {
        return Ok(Cow::Borrowed(given));
    }
    let wrapped = Doc::from_raw_with(given, markers)?.to_json().into_owned();
    RawValue::from_string(wrapped).map(Cow::Owned).map_err(Error::invalid)
}

/// Checks a patch whose sender has not said that it is a merge patch. `[]` is how a JSON Patch says "no change", but
/// as a merge patch it would replace the whole value.
pub(crate) fn refuse_empty_json_patch(json: &str) -> Result<()> {
    if serde_json::from_str::<[(); 0]>(json.trim_start_matches('\u{feff}')).is_ok() {
        return Err(Error::invalid(
            "[] is an empty JSON Patch (RFC 6902), but a patch here is a JSON Merge Patch (RFC 7396), in which {} \
             changes nothing; to store an empty array, use put",
        ));
    }
    Ok(())
}

fn parse_json(json: &str) -> Result<&RawValue> {
    // Editors on Windows start a file with a byte-order mark.
    let json = json.trim_start_matches('\u{feff}');
    serde_json::from_str(json).map_err(|error| {
        let is_text = !json.trim_start().starts_with(['{', '[']);
        let advice = if is_text { r#"; text needs double quotes, in a shell '"like this"'"# } else { "" };
        Error::invalid(format_args!("the value is not JSON: {}{advice}", located(&error, json)))
    })
}

impl Call for Commit {
    const NAME: &str = "commit";
    type Reply = Committed;

    fn run(self, store: &Store, io: &mut Io) -> Result<Committed> {
        let batch = self.batch(store)?;
        // The text of a large batch need not stay in memory beside it.
        drop(self);
        let committed = store.commit(batch)?;
        warn_if_queued(store, io);
        Ok(committed)
    }
}

/// Several writes, in order. Each succeeds or fails by itself, but they share a sync.
#[derive(Serialize, Deserialize)]
pub(crate) struct CommitEach(pub Vec<Commit>);

impl Call for CommitEach {
    const NAME: &str = "commit-each";
    type Reply = Vec<Result<Committed, (ErrorKind, String)>>;

    fn run(self, store: &Store, io: &mut Io) -> Result<Self::Reply> {
        let answers = store.commit_each(self.0.into_iter().map(|commit| commit.batch(store)).collect());
        warn_if_queued(store, io);
        Ok(answers
            .into_iter()
            .map(|answer| answer.map_err(|error| (error.kind(), error.to_string())))
            .collect())
    }
}
