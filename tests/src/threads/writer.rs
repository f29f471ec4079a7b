//! A thread that alone writes one document and one list, and holds each answer against what it has written.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use leaflog::{Batch, ErrorKind, RestoreOptions, Store};
use leaflog_format::MAX_INLINE_BYTES;
use serde_json::{Value, json};

use super::{CONTESTED, Round};

pub(super) fn document(writer: usize) -> String {
    format!("/document{writer}")
}

pub(super) struct Writer<'a> {
    round: &'a Round,
    number: usize,
    rng: Rng,
    /// Each version of its document, with the state that it gave. Every state has its own `count`.
    past: Vec<(String, Value)>,
    /// The entries of its list, by key.
    entries: BTreeMap<String, Value>,
    has_list: bool,
}

impl<'a> Writer<'a> {
    pub fn new(round: &'a Round, number: usize, rng: Rng) -> Self {
        Self { round, number, rng, past: Vec::new(), entries: BTreeMap::new(), has_list: false }
    }

    fn store(&self) -> &'a Store {
        &self.round.world[self.number % 2]
    }

    fn list(&self) -> String {
        format!("/list{}", self.number)
    }

    /// Returns the paths that it owns, with what must be there in the end.
    pub fn run(mut self, steps: usize) -> [(String, Option<Value>); 2] {
        self.edit();
        for _ in 0..steps {
            // Each of its writes has a time of its own.
            self.round.let_time_pass(Duration::from_millis(1));
            match self.rng.u8(..16) {
                0..6 => self.edit(),
                6..9 => self.restore(),
                9..11 => self.look_back(),
                11..14 => self.change_list(),
                _ => _ = self.store().put(CONTESTED, &self.rng.u64(..)).expect("put"),
            }
            let shown = self.store().get::<Value>(&document(self.number)).expect("get");
            assert_eq!(shown.as_ref(), Some(self.present()), "a writer does not read what it wrote");
            std::thread::sleep(Duration::from_micros(self.rng.u64(..3000)));
        }
        let list = self.has_list.then(|| json!(self.entries));
        [(document(self.number), Some(self.present().clone())), (self.list(), list)]
    }

    fn present(&self) -> &Value {
        &self.past.last().expect("it has written").1
    }

    fn edit(&mut self) {
        let mut state = self.past.last().map_or(json!({}), |(_, state)| state.clone());
        let count = self.past.len() as u64;
        let key = format!("field{}", self.rng.u8(..4));
        match self.rng.u8(..8) {
            0 => _ = state.as_object_mut().expect("a document is an object").remove(&key),
            1 => state[key] = json!({"nested": count}),
            2 => state[key] = json!(format!("{count:-<64}").repeat(MAX_INLINE_BYTES / 64 + 1)),
            _ => state[key] = json!(count),
        }
        state["count"] = json!(count);
        // A reader may see it before the call returns.
        self.round.states[self.number].lock().insert(count, state.clone());
        let version = self.store().put(&document(self.number), &state).expect("put").version;
        self.past.push((version.expect("its count has changed"), state));
        self.round.count("a write");
    }

    /// An earlier version, and half of the time the last one.
    fn earlier(&mut self) -> (String, Value) {
        let among = if self.rng.bool() { 1 } else { self.past.len() };
        self.past[self.past.len() - 1 - self.rng.usize(..among)].clone()
    }

    /// The answer of a look back, unless compaction has dropped that state or is replacing its files.
    #[track_caller]
    fn if_kept<T>(&self, answer: leaflog::Result<T>) -> Option<T> {
        match answer {
            Err(error) if error.kind() == ErrorKind::Refused && error.to_string().contains("whole") => {
                self.round.count("a state that compaction had dropped");
                None
            }
            answer => self.round.unless_pending(answer),
        }
    }

    fn restore(&mut self) {
        let (version, state) = self.earlier();
        let restored =
            self.store().restore_with(&document(self.number), &version, &RestoreOptions::default());
        let Some(restored) = self.if_kept(restored) else { return };
        assert_eq!(restored.version.is_some(), state != *self.present(), "{restored:?}");
        self.past.extend(restored.version.map(|version| (version, state)));
        self.round.count("a restore");
    }

    fn look_back(&mut self) {
        let (version, state) = self.earlier();
        let path = document(self.number);
        let then = self.store().snapshot_at(&version).and_then(|snapshot| snapshot.get::<Value>(&path));
        if let Some(then) = self.if_kept(then) {
            assert_eq!(then, Some(state), "the past differs from what was written");
            self.round.count("a past state");
        }
        if let Some(history) = self.round.unless_pending(self.store().history(&format!("{path}/count"))) {
            assert_eq!(
                history.first().map(|latest| &latest.version),
                self.past.last().map(|(version, _)| version)
            );
            assert!(
                history.iter().all(|write| self.past.iter().any(|(version, _)| *version == write.version))
            );
            self.round.count("a history");
        }
    }

    fn change_list(&mut self) {
        if let Some(key) = self.rng.choice(self.entries.keys()).filter(|_| self.rng.bool()).cloned() {
            self.store().remove(&format!("{}/{key}", self.list())).expect("remove");
            self.entries.remove(&key);
            return;
        }
        let fields = json!({"n": self.rng.u32(..)});
        let mut batch = Batch::new();
        batch.add(&self.list(), &fields).expect("add").idempotency_key(&self.rng.u128(..).to_string());
        // A key holds for a day, which must not pass between the two.
        let _same_day = self.round.calendar.read();
        let added = self.store().commit(batch.clone()).expect("commit").added;
        assert_eq!(
            self.store().commit(batch).expect("retry").added,
            added,
            "a retry has added another entry"
        );
        self.entries.insert(added[0].rsplit('/').next().expect("a path has a key").into(), fields);
        self.has_list = true;
    }
}
