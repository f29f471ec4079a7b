//! A watcher on each machine: applying its events to its snapshot always gives what `get` does.

use std::time::Duration;

use leaflog::{Change, ErrorKind, Event, Store};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::logs::abridge;

/// It keeps its cursor through restarts, crashes and lost caches.
#[derive(Default)]
pub struct Watcher {
    /// The key of the root that it follows; `None` for the root itself.
    pub key: Option<&'static str>,
    cursor: Option<String>,
    value: Option<Value>,
}

fn parse(json: &RawValue) -> Value {
    let mut value = serde_json::from_str(json.get()).expect("an event holds JSON");
    abridge(&mut value);
    value
}

impl Watcher {
    /// Takes all events, and returns how many were changes; `None` if one is pending.
    pub fn follow(&mut self, store: &Store) -> Option<u64> {
        let watched = format!("/{}", self.key.unwrap_or_default());
        let (mut events, mut count) =
            (store.subscribe(&watched, self.cursor.as_deref()).expect("subscribe"), 0);
        loop {
            let event = match events.next_timeout(Duration::ZERO) {
                Ok(Some(event)) => event,
                Ok(None) => break,
                Err(error) if matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged) => return None,
                Err(error) => panic!("a watch failed: {error:?}"),
            };
            self.cursor = Some(event.cursor().into());
            match event {
                Event::Snapshot { value, exists, .. } => self.value = exists.then(|| parse(&value)),
                Event::Change { changes, .. } => {
                    changes.iter().for_each(|change| self.apply(&watched, change));
                    count += 1;
                }
                _ => panic!("an unknown event: {event:?}"),
            }
        }
        Some(count)
    }

    /// What its events add up to.
    pub fn shown(&self) -> Option<&Value> {
        self.value.as_ref()
    }

    pub fn assert_shows(&self, tree: &Value) {
        let expected = self.key.map_or(Some(tree), |key| tree.get(key));
        assert_eq!(self.value.as_ref(), expected, "the events of {:?} do not add up to its value", self.key);
    }

    fn apply(&mut self, watched: &str, change: &Change) {
        let (path, new) = match change {
            Change::Put { path, value } => (path, Some(parse(value))),
            Change::Remove { path } => (path, None),
            _ => panic!("an unknown change: {change:?}"),
        };
        if path == watched {
            self.value = new;
            return;
        }
        let below = path.strip_prefix(watched.trim_end_matches('/')).and_then(|below| below.rsplit_once('/'));
        let (parent, key) = below.expect("a change lies outside the watched path");
        let parent = self.value.as_mut().and_then(|value| value.pointer_mut(parent)?.as_object_mut());
        let parent = parent.unwrap_or_else(|| panic!("{path} changes, but its parent is no object"));
        match new {
            Some(value) => parent.insert(key.into(), value),
            None => parent.remove(key),
        };
    }
}
