//! Every record that has ever been in a log, and where. Nothing is collected here.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{LogId, MachineId, Position, Time};

use super::Counts;
use crate::logs::{Logged, purged_paths, read_log};
use crate::model::{Fact, Model, Path, Record};
use crate::world::Files;

/// No key that a simulated user makes up starts like a generated name.
pub fn is_entry_name(key: &str) -> bool {
    key.starts_with('@')
}

/// Who first logged a record, and when by that machine's clock.
pub struct Write {
    pub machine: MachineId,
    pub wall: Time,
    /// In which look at the machine's logs it turned up.
    look: usize,
}

#[derive(Default)]
pub struct Truth {
    pub records: Vec<Record>,
    /// One for each record.
    pub writes: Vec<Write>,
    /// Each path that a purge names, with the version of that purge.
    pub purged: BTreeSet<(Path, u64)>,
    /// The machines that have rewritten a log.
    pub compacted: BTreeSet<MachineId>,
    /// For each record, the first revision of each log that it was written or copied to, and its number there.
    places: Vec<Vec<(LogId, u32)>>,
    /// For each record, the log that it was first written to, and the number of its batch there.
    batches: Vec<(LogId, usize)>,
    by_rank: BTreeMap<(u64, (u8, [u8; 16])), usize>,
    /// How often the simulator has looked at a machine's logs.
    looks: usize,
    /// The records in the latest revision of each log.
    contents: BTreeMap<LogId, (u32, BTreeSet<usize>)>,
}

impl Truth {
    pub fn model(&self) -> Model<'_> {
        Model::new(&self.records, is_entry_name)
    }

    /// The records that a machine holds, or holds the reason for dropping, at these positions.
    pub fn covered_by(&self, positions: &BTreeMap<MachineId, Position>) -> Vec<&Record> {
        self.numbers_covered_by(positions).map(|number| &self.records[number]).collect()
    }

    /// The same, by their numbers among the records.
    pub fn numbers_covered_by(
        &self,
        positions: &BTreeMap<MachineId, Position>,
    ) -> impl Iterator<Item = usize> {
        self.numbers_where(|log, number| {
            positions.get(&log.machine).is_some_and(|at| at.records(log.day, log.number) > number)
        })
    }

    /// The records that were written or copied to a place, in the first revision of a log, that `is_meant`.
    pub fn numbers_where(&self, is_meant: impl Fn(&LogId, u32) -> bool) -> impl Iterator<Item = usize> {
        (0..self.records.len())
            .filter(move |&at| self.places[at].iter().any(|(log, number)| is_meant(log, *number)))
    }

    /// Whether the latest revision of some log still holds a record.
    pub fn is_kept(&self, number: usize) -> bool {
        self.places[number].iter().any(|(log, _)| self.contents[log].1.contains(&number))
    }

    /// Whether the log to which a record was first written has not been rewritten.
    pub fn is_in_its_first_log(&self, number: usize) -> bool {
        self.contents[&self.batches[number].0].0 == 1
    }

    /// Whether it is still held at a place that lies within these positions.
    pub fn is_kept_within(&self, number: usize, positions: &BTreeMap<MachineId, Position>) -> bool {
        self.places[number].iter().any(|(log, at)| {
            let is_within =
                positions.get(&log.machine).is_some_and(|it| it.records(log.day, log.number) > *at);
            is_within && self.contents[log].1.contains(&number)
        })
    }

    /// Each value that was written in one batch with the entry that holds it, after that entry's path.
    pub fn first_fields(&self) -> impl Iterator<Item = (&[String], &Record)> {
        let all = || self.records.iter().zip(&self.batches);
        let entries: BTreeMap<_, _> = all()
            .filter(|(record, _)| matches!(record.fact, Fact::Entry(_)))
            .map(|(entry, batch)| (&entry.path[..], batch))
            .collect();
        all().filter(|(record, _)| matches!(record.fact, Fact::Value(_))).filter_map(move |(field, batch)| {
            let entry = &field.path[..=field.path.iter().rposition(|key| is_entry_name(key))?];
            (entries.get(entry) == Some(&batch)).then_some((entry, field))
        })
    }

    /// Whether one machine has surely written the `first` record before the `second`. Records that were queued turn up in
    /// one look, and then only those in one log are in order.
    pub fn is_written_before(&self, first: usize, second: usize) -> bool {
        first < second
            && (self.writes[first].look < self.writes[second].look
                || self.batches[first].0 == self.batches[second].0)
    }

    /// Is told that `heir` has taken over `machine`. Readers then go by the copies, so the machine's own logs keep nothing.
    pub fn note_take_over(&mut self, machine: MachineId, heir: MachineId) {
        self.compacted.insert(heir);
        for (_, content) in self.contents.iter_mut().filter(|(log, _)| log.machine == machine) {
            *content = (u32::MAX, BTreeSet::new());
        }
    }

    /// Takes in the logs that one machine has changed since the last look.
    pub fn look_at(&mut self, files: &Files, logs: Vec<LogId>, counts: &mut Counts) {
        self.looks += 1;
        logs.into_iter().for_each(|log| self.read(files, log, counts));
    }

    fn read(&mut self, files: &Files, log: LogId, counts: &mut Counts) {
        let (first, mut held) = (LogId { revision: 1, ..log }, BTreeSet::new());
        self.purged.extend(purged_paths(files, &log));
        for Logged { number, batch, wall, record } in read_log(files, &log) {
            let index = *self.by_rank.entry(record.rank()).or_insert(self.records.len());
            if index == self.records.len() {
                assert_eq!(log, first, "a rewritten log holds a new record: {record:?}");
                self.records.push(record);
                self.writes.push(Write { machine: log.machine, wall, look: self.looks });
                self.places.push(Vec::new());
                self.batches.push((log, batch));
            }
            if log == first && !self.places[index].contains(&(log, number)) {
                self.places[index].push((log, number));
            }
            held.insert(index);
        }
        let (revision, before) = self.contents.entry(first).or_insert((1, BTreeSet::new()));
        if log == first {
            return before.extend(held);
        }
        if log.revision <= *revision {
            return;
        }
        self.compacted.insert(log.machine);
        for &left_out in before.difference(&held) {
            let places = &self.places[left_out];
            let (is_original, is_last) = (places[0].0 == first, places[places.len() - 1].0 == first);
            match self.records[left_out].fact {
                Fact::Entry(_) => counts.add("an entry gone"),
                Fact::Tombstone if is_last => counts.add("a tombstone dropped"),
                _ if !is_original && !is_last => counts.add("a chain of two rewrites"),
                _ => {}
            }
        }
        (*revision, *before) = (log.revision, held);
    }
}
