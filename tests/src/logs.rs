//! What the logs in a folder hold, as records of the plain model.

use leaflog_format::{
    Day, FileRef, Kind, LogBytes, LogCursor, LogId, LogPart, MAX_INLINE_BYTES, PathRef, Sha256,
};
use serde_json::{Value, json};

use crate::model::{Fact, Path, Record};
use crate::world::Files;

/// The log that a file of the folder is part of, if it is.
pub fn log_of(name: &str) -> Option<LogId> {
    let ["machines", machine, year, month, day, file] = name.split('/').collect::<Vec<_>>()[..] else {
        return None;
    };
    let day = Day::from_date(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()?;
    Some(LogId::parse(machine.parse().ok()?, day, file)?.0)
}

/// The records of one log's whole batches, in order, each after the number of its batch. `None` stands for one
/// in the reserved tree.
pub fn read_log(files: &Files, log: &LogId) -> Vec<Option<(usize, Record)>> {
    let part = |part| files.get(&log.file(part)).map(|bytes| bytes.to_vec()).unwrap_or_default();
    let bytes = LogBytes { records: part(LogPart::Records), data: part(LogPart::Data) };
    let read = LogCursor::start(log).decode_batches(&bytes);
    let batch = |number: u32| read.batch_ends.partition_point(|end| end.records <= number);
    let facts = (0..).zip(read.facts.iter());
    facts
        .map(|(number, fact)| (!fact.payload.path.is_reserved()).then(|| (batch(number), record(&fact))))
        .collect()
}

/// The users' records in all logs among `files`, whether an index names them or not.
pub fn records(files: &Files) -> Vec<Record> {
    let logs = files.keys().filter(|name| name.ends_with(".log")).filter_map(|name| log_of(name));
    logs.flat_map(|log| read_log(files, &log)).flatten().map(|(_, record)| record).collect()
}

/// Replaces each string that is too long for a log by what stands for it in these records.
pub fn abridge(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(abridge),
        Value::String(text) if text.len() > MAX_INLINE_BYTES => {
            *value = large(Sha256::of(value.to_string().as_bytes()));
        }
        _ => {}
    }
}

fn large(text: Sha256) -> Value {
    format!("large {text:.8}").into()
}

fn keys(path: PathRef) -> Path {
    path.keys().map(String::from).collect()
}

fn record(logged: &leaflog_format::Fact) -> Record {
    let (kind, value) = (logged.record.kind, logged.payload.value);
    let fact = match kind {
        Kind::Clear => Fact::Clear,
        Kind::Object => Fact::Object,
        Kind::Tombstone => Fact::Tombstone,
        Kind::Entry => Fact::Entry(kind.target(value).map(keys)),
        Kind::Link => Fact::Link(keys(kind.target(value).expect("a link has a target"))),
        Kind::Value => Fact::Value(serde_json::from_slice(value).expect("a value is JSON")),
        Kind::Large => Fact::Value(large(kind.blob(value).expect("a large value has a blob").sha256)),
        Kind::File => Fact::Value(json!({"$file": FileRef::decode(value).expect("a file is well formed")})),
    };
    let (version, tie) = (logged.record.version.0, (kind as u8, logged.record.hash.0));
    Record { path: keys(logged.payload.path), fact, version, tie }
}
