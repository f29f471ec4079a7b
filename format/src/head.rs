//! The two JSON files of a machine, `machine.json` and `head.json`, and the positions that they exchange.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::bytes::{Malformed, ensure};
use crate::{Day, Hash, LogCursor, MachineId, Time};

/// The newest format that this code reads and writes.
pub const FORMAT: u32 = 2;
/// The oldest.
pub const FIRST_FORMAT: u32 = 1;
/// The longest JSON file.
pub const MAX_JSON_BYTES: u64 = 16 << 20;

const CHECKSUM_FIELD_BYTES: usize = r#","checksum":""}"#.len() + 32 + 1;

fn checksum_field(body: &[u8]) -> String {
    format!(",\"checksum\":\"{}\"}}\n", Hash::of(body))
}

/// A JSON object on one line, whose last field is the hash of all the bytes before that field.
pub fn encode_checked(object: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(object).expect("plain data is always JSON");
    assert_eq!(bytes.pop(), Some(b'}'), "only objects carry a checksum");
    bytes.extend(checksum_field(&bytes).bytes());
    bytes
}

/// Reads what [`encode_checked`] wrote.
pub fn decode_checked<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let object = decode_json(bytes)?;
    let (body, field) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_FIELD_BYTES));
    ensure(field == checksum_field(body).as_bytes(), "it does not match its checksum").map(|()| object)
}

fn decode_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    serde_json::from_slice(bytes).map_err(|error| {
        if error.is_eof() { Malformed::Short } else { Malformed::Invalid("it is not the expected JSON") }
    })
}

/// `machine.json`, which is written again only when the machine moves to another format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineFile {
    /// The format of everything in the machine's directory.
    pub format: u32,
    /// What else a reader must understand.
    pub features: Vec<String>,
    /// The machine.
    pub id: MachineId,
    /// The machine that this one took over from.
    pub predecessor: Option<MachineId>,
    /// Whether a user has upgraded the store to this format, so that every machine that can is to follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upgraded: bool,
}

impl MachineFile {
    /// Reads the file; `None` if it needs a newer reader, whatever else is in it.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        #[derive(Deserialize)]
        struct Needs {
            format: u32,
            #[serde(default)]
            features: Vec<String>,
        }
        let needs: Needs = decode_json(bytes)?;
        (needs.format <= FORMAT && needs.features.is_empty()).then(|| decode_checked(bytes)).transpose()
    }
}

/// How far one machine's files go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// The sequence number of its root; 0 before the first.
    pub root: u64,
    /// The hash of that root.
    pub root_hash: Hash,
    /// The last day that the root names.
    pub sealed: Option<Day>,
    /// For later days, how many records each log has, by its number.
    pub open: BTreeMap<Day, BTreeMap<u32, u32>>,
}

impl Position {
    /// How many records of one log this includes.
    pub fn records(&self, day: Day, log: u32) -> u32 {
        if self.sealed >= Some(day) {
            return u32::MAX;
        }
        self.open.get(&day).and_then(|logs| logs.get(&log)).copied().unwrap_or(0)
    }

    /// Each log of a later day: the day, its number, and its count of records.
    pub fn logs(&self) -> impl Iterator<Item = (Day, u32, u32)> {
        self.open.iter().flat_map(|(&day, logs)| logs.iter().map(move |(&log, &records)| (day, log, records)))
    }

    /// Whether whoever holds this also holds everything in `other`.
    pub fn covers(&self, other: &Position) -> bool {
        self.root >= other.root && other.logs().all(|(day, log, records)| self.records(day, log) >= records)
    }

    /// Raises this to cover the first `records` of a log.
    pub fn include_log(&mut self, day: Day, log: u32, records: u32) {
        if self.records(day, log) < records {
            self.open.entry(day).or_default().insert(log, records);
        }
    }

    /// Raises this to cover `other` too.
    pub fn include(&mut self, other: &Position) {
        if other.root > self.root {
            (self.root, self.root_hash, self.sealed) = (other.root, other.root_hash, other.sealed);
            self.open.retain(|&day, _| Some(day) > other.sealed);
        }
        other.logs().for_each(|(day, log, records)| self.include_log(day, log, records));
    }
}

/// `head.json`: what a machine has written, and what it has verified of the others.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    /// The machine.
    pub id: MachineId,
    /// Rises with each replacement of the file.
    pub counter: u64,
    /// What people call the machine.
    pub name: String,
    /// A hash of its computer's identity, which two homes on one computer share.
    pub host: Hash,
    /// Its clock when it wrote this.
    pub time: Time,
    /// The sequence number of its root; 0 before the first.
    pub root: u64,
    /// Its open day.
    pub day: Option<Day>,
    /// The end of each log of that day, starting with log 1.
    pub logs: Vec<LogCursor>,
    /// Its receipts.
    pub verified: BTreeMap<MachineId, Position>,
    /// Present if it keeps files on demand: the receipts that it would give if it had the files' bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_demand: Option<BTreeMap<MachineId, Position>>,
    /// The newest format that its program reads. A program that reads only the first does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reads: Option<u32>,
}

impl Head {
    /// Whether its writer can read this format.
    pub fn can_read(&self, format: u32) -> bool {
        self.reads.unwrap_or(FIRST_FORMAT) >= format
    }

    /// Its receipts of both kinds.
    pub fn receipts(&self) -> impl Iterator<Item = (&MachineId, &Position)> {
        self.verified.iter().chain(self.on_demand.iter().flatten())
    }

    /// How far it has read the records of `machine`, by a receipt of either kind.
    pub fn acknowledged(&self, machine: MachineId) -> Position {
        let mut read = Position::default();
        self.receipts().filter(|(named, _)| **named == machine).for_each(|(_, given)| read.include(given));
        read
    }

    /// What the machine announces of itself.
    pub fn position(&self) -> Position {
        let logs = || (1..).zip(&self.logs).map(|(number, end)| (number, end.records)).collect();
        Position {
            root: self.root,
            open: self.day.map(|day| (day, logs())).into_iter().collect(),
            ..Position::default()
        }
    }
}
