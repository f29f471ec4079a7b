//! What the logs in a folder hold, as records of the plain model.

use std::collections::BTreeSet;

use leaflog_format::index::{DayIndex, identify};
use leaflog_format::{
    Day, Facts, Kind, LogBytes, LogCursor, LogId, LogPart, LogRead, MAX_INLINE_BYTES, PathRef, Period,
    Sha256, Time, names,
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

/// If a file of the folder is a day's index, the logs that it lists without any record.
pub fn emptied_logs(name: &str, bytes: &[u8]) -> Vec<LogId> {
    let Some((machine, Period::Day(day), "index")) = names::place_of(name) else { return Vec::new() };
    let index = identify(bytes).and_then(|file| DayIndex::open(bytes, machine, day, file));
    let logs = index.map(|index| index.meta.logs).unwrap_or_default();
    logs.iter().filter(|log| log.end.records == 0).map(|log| log.id).collect()
}

/// One of the users' records, where its log has it.
pub struct Logged {
    /// Its number in the log, which the members of a bundle share.
    pub number: u32,
    /// The number of its batch.
    pub batch: usize,
    /// Its writer's clock.
    pub wall: Time,
    /// What it says.
    pub record: Record,
}

/// The users' records in one log's whole batches, in order. A bundle gives the single records that it stands for.
pub fn read_log(files: &Files, log: &LogId) -> Vec<Logged> {
    let read = decode(files, log);
    let mut all = Vec::new();
    for (number, fact) in (0..).zip(read.facts.iter()).filter(|(_, fact)| !fact.payload.path.is_reserved()) {
        let batch = read.batch_ends.partition_point(|end| end.records <= number);
        let mut alone = Facts::default();
        alone.copy(&fact);
        let wall = fact.payload.wall;
        all.extend(alone.unbundled().iter().map(|single| Logged {
            number,
            batch,
            wall,
            record: record(&single),
        }));
    }
    all
}

/// Each path that a purge in one log names, with the purge's version. The purged path comes before the entries that it owned.
pub fn purged_paths(files: &Files, log: &LogId) -> Vec<(Path, u64)> {
    let read = decode(files, log);
    let is_of_purge = |fact: &leaflog_format::Fact| {
        let path = keys(fact.payload.path);
        fact.payload.path.is_reserved() && path.len() == 4 && path[0] == "purges" && path[2] == "paths"
    };
    let named = |fact: leaflog_format::Fact| {
        let text: String = serde_json::from_slice(fact.payload.value).expect("it is a string");
        let bytes = data_encoding::BASE64.decode(text.as_bytes()).expect("it is base 64");
        (keys(PathRef::decode(&bytes).expect("it is a path")), fact.record.version.0)
    };
    read.facts.iter().filter(is_of_purge).map(named).collect()
}

/// The path of each record of the reserved tree in all logs among `files`, in the order of the logs.
pub fn reserved_paths(files: &Files) -> Vec<Path> {
    let mut all = Vec::new();
    for log in files.keys().filter(|name| name.ends_with(".log")).filter_map(|name| log_of(name)) {
        let read = decode(files, &log);
        let reserved = read.facts.iter().filter(|fact| fact.payload.path.is_reserved());
        all.extend(reserved.map(|fact| keys(fact.payload.path)));
    }
    all
}

/// The path of each bundle in all logs among `files`, with how many members it has.
pub fn bundles(files: &Files) -> Vec<(String, usize)> {
    let mut all = Vec::new();
    for log in files.keys().filter(|name| name.ends_with(".log")).filter_map(|name| log_of(name)) {
        let read = decode(files, &log);
        let bundles = read.facts.iter().filter(|fact| fact.record.kind == Kind::Bundle);
        all.extend(bundles.map(|fact| (fact.payload.path.to_string(), fact.singles())));
    }
    all
}

fn decode(files: &Files, log: &LogId) -> LogRead {
    let part = |part| files.get(&log.file(part)).map(|bytes| bytes.to_vec()).unwrap_or_default();
    let bytes = LogBytes { records: part(LogPart::Records), data: part(LogPart::Data) };
    LogCursor::start(log).decode_batches(&bytes)
}

/// The users' records in all logs among `files`, whether an index names them or not.
pub fn records(files: &Files) -> Vec<Record> {
    let logs = files.keys().filter(|name| name.ends_with(".log")).filter_map(|name| log_of(name));
    logs.flat_map(|log| read_log(files, &log)).map(|logged| logged.record).collect()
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

/// The value of some JSON text that holds no object, abridged.
pub fn abridged(text: &str) -> Value {
    if text.len() > MAX_INLINE_BYTES {
        return large(Sha256::of(text.as_bytes()));
    }
    serde_json::from_str(text).expect("it is JSON")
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
        Kind::File | Kind::PrivateFile => {
            Fact::Value(json!({"$file": kind.file(value).expect("a file is well formed")}))
        }
        // The plain model does not fold them. `sim/typing` has a model of its own.
        Kind::Text | Kind::Counter | Kind::Part => Fact::Value(Value::Null),
        Kind::Bundle => unreachable!("it has been taken apart"),
    };
    let (version, tie) = (logged.record.version.0, (kind as u8, logged.record.hash.0));
    Record { path: keys(logged.payload.path), fact, version, tie }
}

/// The kind of each record in these files.
pub fn kinds(files: &Files) -> Vec<Kind> {
    let logs = files.keys().filter(|name| name.ends_with(".log")).filter_map(|name| log_of(name));
    logs.flat_map(|log| Vec::from_iter(decode(files, &log).facts.iter().map(|fact| fact.payload.kind)))
        .collect()
}

/// The top keys of the reserved tree under which these files hold any record.
pub fn reserved_sections(files: &Files) -> BTreeSet<String> {
    let mut sections = BTreeSet::new();
    for log in files.keys().filter(|name| name.ends_with(".log")).filter_map(|name| log_of(name)) {
        for fact in decode(files, &log).facts.iter().filter(|fact| fact.payload.path.is_reserved()) {
            sections.extend(fact.payload.path.keys().next().map(String::from));
        }
    }
    sections
}

/// Whether `word` is in these bytes, or in any zstd frame among them.
pub fn holds(bytes: &[u8], word: impl AsRef<[u8]>) -> bool {
    let has_word = |bytes: &[u8]| memchr::memmem::find(bytes, word.as_ref()).is_some();
    let unpacked = |start: usize| {
        let length = zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]).ok()?;
        zstd::decode_all(&bytes[start..start + length]).ok()
    };
    has_word(bytes)
        || memchr::memmem::find_iter(bytes, &zstd::zstd_safe::MAGICNUMBER.to_le_bytes())
            .filter_map(unpacked)
            .any(|frame| has_word(&frame))
}
