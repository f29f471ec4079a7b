//! The one file that says which runs make up the cache: a magic, LEB128 numbers, and a CRC-32 of both.

use crate::fields::{Fields, put_number};
use crate::run::RunId;

pub(crate) const NAME: &str = "manifest";
/// Changes with the layout of the manifest or of a run.
const MAGIC: &[u8] = b"leaflog cache 2\n";

pub(crate) struct Manifest {
    /// What the caller means by its keys and values.
    pub schema: u32,
    /// Above the number of every run written so far.
    pub next_number: u64,
    /// Oldest first.
    pub runs: Vec<RunId>,
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        put_number(&mut out, self.schema.into());
        put_number(&mut out, self.next_number);
        for run in &self.runs {
            put_number(&mut out, run.number);
            put_number(&mut out, run.checksum.into());
        }
        out.extend(crc32fast::hash(&out).to_le_bytes());
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Manifest> {
        let (body, checksum) = bytes.split_last_chunk()?;
        if crc32fast::hash(body) != u32::from_le_bytes(*checksum) {
            return None;
        }
        let mut fields = Fields(body.strip_prefix(MAGIC)?);
        let (schema, next_number) = (fields.number()?.try_into().ok()?, fields.number()?);
        let mut runs = Vec::new();
        while !fields.0.is_empty() {
            runs.push(RunId { number: fields.number()?, checksum: fields.number()?.try_into().ok()? });
        }
        Some(Manifest { schema, next_number, runs })
    }
}
