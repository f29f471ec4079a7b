//! Following one path: a snapshot, and then each change in the order of its arrival on this machine.

use std::time::{Duration, Instant};

use leaflog_format::{NodePath, PathRef};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::batch::parse_read_path;
use crate::cached::bad_row;
use crate::cached::changes::{Cursor, Effect, NextStep};
use crate::error::Result;
use crate::json::Doc;
use crate::store::{Published, Store};
use crate::tree::Shown;

/// What a [`Subscription`] gives. Applying each change to the last snapshot gives what [`Store::get`] does.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event {
    /// The whole value. It comes first, and again whenever the changes cannot be listed.
    #[non_exhaustive]
    Snapshot {
        /// Where to go on from.
        cursor: String,
        /// The value's JSON; `null` if there is none.
        value: Box<RawValue>,
        /// Whether there is a value.
        #[serde(skip_serializing_if = "Clone::clone")]
        exists: bool,
    },
    /// What one arrival changed.
    #[non_exhaustive]
    Change {
        /// Where to go on from.
        cursor: String,
        /// The name of the machine whose records arrived.
        machine: String,
        /// No path in it lies beneath another.
        changes: Vec<Change>,
    },
}

/// A change at or beneath the watched path. Paths are from the root of the store.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Change {
    /// The path now has this value.
    Put {
        /// Where.
        path: String,
        /// Its JSON.
        value: Box<RawValue>,
    },
    /// The path now has no value.
    #[serde(rename = "rm")]
    Remove {
        /// Where.
        path: String,
    },
}

impl Event {
    /// What to give [`Store::subscribe`] to go on after this event, even after a restart.
    pub fn cursor(&self) -> &str {
        let (Event::Snapshot { cursor, .. } | Event::Change { cursor, .. }) = self;
        cursor
    }
}

/// The events of one path. It buffers nothing, so a slow reader costs nothing; it keeps the store open.
#[derive(Debug)]
pub struct Subscription {
    store: Store,
    path: NodePath,
    /// `None` while a snapshot is due.
    cursor: Option<Cursor>,
    /// Whether the reader is known to hold no value.
    absent: bool,
    /// Whether its reader wants only to know that something has changed. A snapshot then does not read the value.
    is_brief: bool,
}

impl Store {
    /// Follows `path`, starting with a snapshot, or after the event whose cursor is `since`. A cursor that is
    /// too old, or not of this machine, gives a snapshot too. Other machines' writes come as
    /// [`Store::catch_up`] finds them.
    pub fn subscribe(&self, path: &str, since: Option<&str>) -> Result<Subscription> {
        let path = parse_read_path(path)?;
        let cursor = since.and_then(Cursor::parse);
        Ok(Subscription { store: self.clone(), path, cursor, absent: false, is_brief: false })
    }
}

impl Subscription {
    /// The next event, or `None` if there is none within `timeout`.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let store = self.store.clone();
        let started = Instant::now();
        loop {
            let seen = store.published();
            let event = store.with_published(|now| self.poll(now))?;
            let left = timeout.saturating_sub(started.elapsed());
            if event.is_some() || left.is_zero() {
                return Ok(event);
            }
            store.wait_for_change(&seen, left);
        }
    }

    /// The next event that is ready. It is a snapshot if the changes since the cursor are not known one by one.
    fn poll(&mut self, now: &Published) -> Result<Option<Event>> {
        match self.poll_change(now)? {
            None if self.cursor.is_none() => self.snapshot(now).map(Some),
            change => Ok(change),
        }
    }

    /// Has each snapshot say that there is no value, so that it costs the same however much is at the path.
    #[cfg(feature = "service")]
    pub(crate) fn leave_out_snapshots(&mut self) {
        self.is_brief = true;
    }

    /// The next event if it is ready and is a change, which unlike a snapshot is never large.
    #[cfg(feature = "service")]
    pub(crate) fn next_change(&mut self) -> Result<Option<Event>> {
        self.store.clone().with_published(|now| self.poll_change(now))
    }

    /// The watched path, if the next event is known to be a snapshot of it.
    #[cfg(feature = "service")]
    pub(crate) fn due_snapshot(&self) -> Option<String> {
        self.cursor.is_none().then(|| self.path.to_string())
    }

    fn poll_change(&mut self, now: &Published) -> Result<Option<Event>> {
        while let Some(cursor) = self.cursor {
            let step = match now.cached.step_after(cursor)? {
                NextStep::Nothing => return Ok(None),
                NextStep::Unknown => break,
                NextStep::Step(step) => step,
            };
            let effects = step.effects.iter().filter(|(path, _)| path.overlaps(self.path.as_ref()));
            let changes = effects.map(|&(path, effect)| self.change(path, effect));
            let Some(changes) = changes.collect::<Result<Option<Vec<_>>>>()? else { break };
            self.cursor = Some(step.cursor);
            let absent = matches!(&changes[..], [Change::Remove { path }] if *path == self.path.to_string());
            if changes.is_empty() || absent && self.absent {
                continue;
            }
            self.absent = absent;
            let machine = if step.machine == now.shared.folder.me() {
                now.survey.name.clone()
            } else {
                let known = now.survey.machines.get(&step.machine);
                known.map_or_else(|| step.machine.to_string(), |known| known.name(step.machine))
            };
            return Ok(Some(Event::Change { cursor: step.cursor.to_string(), machine, changes }));
        }
        self.cursor = None;
        Ok(None)
    }

    /// What an effect at, above or beneath the watched path means for that path; `None` if the effect is unlisted.
    fn change(&self, at: PathRef, effect: Effect) -> Result<Option<Change>> {
        let is_above = at.depth() < self.path.as_ref().depth();
        let path = if is_above { self.path.to_string() } else { at.to_string() };
        let text = match effect {
            Effect::Unlisted => return Ok(None),
            Effect::Removed => None,
            Effect::Put(text) if is_above => {
                let whole = Doc::parse(str::from_utf8(text).map_err(bad_row)?)?;
                let part = whole.part(self.path.keys().skip(at.depth()))?;
                part.map(|doc| doc.to_json().into_owned())
            }
            Effect::Put(text) => Some(String::from_utf8(text.to_vec()).map_err(bad_row)?),
        };
        Ok(Some(match text {
            Some(text) => Change::Put { path, value: RawValue::from_string(text).map_err(bad_row)? },
            None => Change::Remove { path },
        }))
    }

    fn snapshot(&mut self, now: &Published) -> Result<Event> {
        let view = now.view();
        let cursor = now.cached.cursor()?;
        let path = self.path.as_ref();
        let value = match view.read(path)? {
            _ if self.is_brief => None,
            (_, Shown::Absent) => {
                let text = view.part_of_array(path)?.map(|part| part.to_json().into_owned());
                text.map(RawValue::from_string).transpose().map_err(bad_row)?
            }
            (spot, shown) => Some(view.raw(path, &spot, &shown)?),
        };
        let exists = value.is_some();
        let value = value.unwrap_or_else(|| RawValue::NULL.to_owned());
        self.cursor = Some(cursor);
        self.absent = !exists && !self.is_brief;
        Ok(Event::Snapshot { cursor: cursor.to_string(), value, exists })
    }
}
