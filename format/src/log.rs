//! A log and its data file: batches of records, and their payloads in blocks.
//!
//! Each record's CRC continues the one before it, and the first continues that of the log's own name. So
//! a record is valid only in its place, and the last CRC read stands for everything before it.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use crate::bytes::{Malformed, Put, Reader, ensure};
use crate::{Addresses, Facts, Hash, LogId, MAX_PAYLOAD_BYTES, PathRef, Payload, RECORD_BYTES, Record};

/// The most records that a log may hold.
pub const MAX_LOG_RECORDS: u32 = 1 << 22;
/// The most bytes that a log's payloads may have, compressed or not.
pub const MAX_DATA_BYTES: u32 = 1 << 30;
/// The length of the two lengths that open a block.
pub const BLOCK_HEAD_BYTES: usize = 8;
/// The length of a record in [`LogBytes::outline`].
pub const OUTLINE_BYTES: usize = 12;

/// A block has at most this many bytes of payloads, unless it has only one.
const BLOCK_BYTES: usize = 64 << 10;
const COMPRESS_FROM_BYTES: usize = 512;
const ZSTD_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<zstd::zstd_safe::CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<zstd::zstd_safe::DCtx<'static>> = RefCell::default();
}

/// A place between two batches of a log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogCursor {
    /// Records before it.
    pub records: u32,
    /// Bytes of the data file before it.
    pub data_bytes: u32,
    /// The CRC that the next record continues.
    pub crc: u32,
}

/// One of a log's two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogPart {
    /// The `.log` file.
    Records,
    /// The `.data` file.
    Data,
}

/// Bytes for the ends of a log's two files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogBytes {
    /// For the `.log` file.
    pub records: Vec<u8>,
    /// For the `.data` file.
    pub data: Vec<u8>,
}

impl LogBytes {
    /// The bytes of one file.
    pub fn part(&self, part: LogPart) -> &[u8] {
        match part {
            LogPart::Records => &self.records,
            LogPart::Data => &self.data,
        }
    }

    /// The part of each record that does not follow from its payload: its version, kind, flag and length.
    pub fn outline(&self) -> impl ExactSizeIterator<Item = [u8; OUTLINE_BYTES]> {
        let records = self.records.as_chunks::<RECORD_BYTES>().0.iter();
        records.map(|record| std::array::from_fn(|at| record[if at < 8 { 32 + at } else { 48 + at }]))
    }

    /// The bytes that follow `start`, from their [`outline`](Self::outline) and their data. They are as they were if
    /// [`Facts::write`] made every record.
    pub fn from_outline(mut start: LogCursor, outline: &[u8], data: Vec<u8>) -> Result<Self, Malformed> {
        let (mut blocks, mut addresses) = (Reader(&data), Addresses::default());
        let (mut records, mut block, mut used) = (Vec::new(), Vec::new(), 0);
        for part in outline.as_chunks::<OUTLINE_BYTES>().0 {
            let (record, ends_batch) =
                Record::decode(&[&[0; 32], &part[..8], &[0; 16], &part[8..]].concat())?;
            if used == block.len() {
                block.clear();
                used = decode_block(&mut blocks, &mut block).map(|_| 0)?;
            }
            let raw = Reader(&block[used..]).take(record.payload_bytes as usize)?;
            let address = addresses.of(Payload::split(raw).and_then(|it| PathRef::decode(it.path.bytes()))?);
            start.put_record(&Record { address, hash: Hash::of(raw), ..record }, ends_batch, &mut records);
            used += raw.len();
        }
        Ok(Self { records, data })
    }
}

/// Where a block is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockPlace {
    /// The record whose payload comes first in it.
    pub first_record: u32,
    /// Its offset in the data file.
    pub offset: u32,
}

/// Whole batches that were read from a log.
#[derive(Debug, Default)]
pub struct LogRead {
    /// Their records.
    pub facts: Facts,
    /// For each batch, the place after it.
    pub batch_ends: Vec<LogCursor>,
    /// Their blocks.
    pub blocks: Vec<BlockPlace>,
    /// Why what follows them, if anything does, is not a batch.
    pub stopped: Option<(LogPart, Malformed)>,
}

type CheckPayload = fn(&Record, &[u8]) -> Result<(), Malformed>;

/// The CRC of some bytes whose own is `crc`, followed by `bytes`.
pub fn continue_crc(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

impl LogCursor {
    /// The start of a log.
    pub fn start(log: &LogId) -> Self {
        Self { records: 0, data_bytes: 0, crc: crc32fast::hash(log.file(LogPart::Records).as_bytes()) }
    }

    /// How long one of the files is up to here.
    pub fn offset(&self, part: LogPart) -> u64 {
        match part {
            LogPart::Records => u64::from(self.records) * RECORD_BYTES as u64,
            LogPart::Data => self.data_bytes.into(),
        }
    }

    /// How long the two files are together up to here.
    pub fn bytes(&self) -> u64 {
        self.offset(LogPart::Records) + self.offset(LogPart::Data)
    }

    /// Writes twelve bytes.
    pub fn write(&self, to: &mut Vec<u8>) {
        [self.records, self.data_bytes, self.crc].into_iter().for_each(|field| to.put_u32(field));
    }

    /// Reads what [`LogCursor::write`] wrote.
    pub fn read(from: &mut Reader) -> Result<Self, Malformed> {
        let cursor = Self { records: from.u32()?, data_bytes: from.u32()?, crc: from.u32()? };
        ensure(cursor.is_within_limits(), "a log is too long").map(|()| cursor)
    }

    /// Whether a log may be this long.
    pub fn is_within_limits(&self) -> bool {
        self.records <= MAX_LOG_RECORDS && self.data_bytes <= MAX_DATA_BYTES
    }

    /// Appends a record that continues this place's CRC. Only the CRC moves on.
    #[inline]
    fn put_record(&mut self, record: &Record, ends_batch: bool, to: &mut Vec<u8>) {
        let bytes = record.encode(ends_batch);
        self.crc = continue_crc(self.crc, &bytes);
        to.put(&bytes);
        to.put_u32(self.crc);
    }

    /// The bytes that append `facts` as one batch. Moves past them.
    pub fn encode_batch(&mut self, facts: &Facts) -> LogBytes {
        let data = Vec::with_capacity(facts.payloads.len() / 2);
        let mut out = LogBytes { records: Vec::with_capacity(facts.len() * RECORD_BYTES), data };
        let (mut block_start, mut block_end) = (0, 0);
        for (number, record) in facts.records.iter().enumerate() {
            self.put_record(record, number + 1 == facts.len(), &mut out.records);
            if block_end - block_start + record.payload_bytes as usize > BLOCK_BYTES {
                encode_block(&facts.payloads[block_start..block_end], &mut out.data);
                block_start = block_end;
            }
            block_end += record.payload_bytes as usize;
        }
        encode_block(&facts.payloads[block_start..block_end], &mut out.data);
        self.records += facts.len() as u32;
        self.data_bytes += out.data.len() as u32;
        out
    }

    /// Reads every whole batch at the start of `bytes`, which follow this place, and moves past them.
    pub fn decode_batches(&mut self, bytes: &LogBytes) -> LogRead {
        self.decode_batches_with(bytes, |record, raw| Payload::decode(record, raw).map(drop))
    }

    /// The same for a data file that is known to be as this program wrote it, so that no payload needs checking again.
    pub fn decode_own_batches(&mut self, bytes: &LogBytes) -> LogRead {
        self.decode_batches_with(bytes, |_, raw| Payload::split(raw).map(drop))
    }

    fn decode_batches_with(&mut self, bytes: &LogBytes, check: CheckPayload) -> LogRead {
        let (mut records, mut data) = (Reader(&bytes.records), Reader(&bytes.data));
        let mut read = LogRead::default();
        while !records.0.is_empty() {
            let kept = (read.facts.records.len(), read.facts.payloads.len(), read.blocks.len());
            match self.decode_batch(&mut records, &mut data, &mut read, check) {
                Ok(end) => {
                    *self = end;
                    read.batch_ends.push(end);
                }
                Err(reason) => {
                    read.facts.records.truncate(kept.0);
                    read.facts.payloads.truncate(kept.1);
                    read.blocks.truncate(kept.2);
                    read.stopped = Some(reason);
                    return read;
                }
            }
        }
        read.stopped = (!data.0.is_empty()).then_some((LogPart::Records, Malformed::Short));
        read
    }

    /// How many records at the start of `bytes`, which follow this place, match their CRCs.
    pub fn valid_records(mut self, bytes: &[u8]) -> usize {
        let matches = |record: &&[u8]| {
            self.crc = continue_crc(self.crc, &record[..60]);
            record[60..] == self.crc.to_be_bytes()
        };
        bytes.chunks_exact(RECORD_BYTES).take_while(matches).count()
    }

    fn decode_batch(
        mut self,
        records: &mut Reader,
        data: &mut Reader,
        read: &mut LogRead,
        check: CheckPayload,
    ) -> Result<LogCursor, (LogPart, Malformed)> {
        let first = read.facts.len();
        self.decode_records(records, &mut read.facts.records).map_err(|why| (LogPart::Records, why))?;
        self.decode_payloads(data, first, read, check).map_err(|why| (LogPart::Data, why))?;
        Ok(self)
    }

    /// Reads the record that continues this place's CRC, and whether it ends its batch. Only the CRC moves on.
    #[inline]
    pub fn decode_record(&mut self, from: &mut Reader) -> Result<(Record, bool), Malformed> {
        let bytes = from.array::<60>()?;
        self.crc = continue_crc(self.crc, &bytes);
        ensure(from.u32()? == self.crc, "a record does not match its CRC")?;
        Record::decode(&bytes)
    }

    fn decode_records(&mut self, from: &mut Reader, to: &mut Vec<Record>) -> Result<(), Malformed> {
        for _ in self.records..MAX_LOG_RECORDS {
            let (record, ends_batch) = self.decode_record(from)?;
            to.push(record);
            if ends_batch {
                return Ok(());
            }
        }
        Err(Malformed::Invalid("a log is too long"))
    }

    fn decode_payloads(
        &mut self,
        from: &mut Reader,
        first: usize,
        read: &mut LogRead,
        check: CheckPayload,
    ) -> Result<(), Malformed> {
        let Facts { records, payloads } = &mut read.facts;
        let mut start = payloads.len();
        for record in &records[first..] {
            if start == payloads.len() {
                read.blocks.push(BlockPlace { first_record: self.records, offset: self.data_bytes });
                self.data_bytes += decode_block(from, payloads)? as u32;
                ensure(
                    self.is_within_limits() && payloads.len() <= MAX_DATA_BYTES as usize,
                    "a log is too long",
                )?;
            }
            let end = start + record.payload_bytes as usize;
            check(record, payloads.get(start..end).ok_or(Malformed::Invalid("a payload spans blocks"))?)?;
            self.records += 1;
            start = end;
        }
        ensure(start == payloads.len(), "a block spans batches")
    }
}

fn encode_block(raw: &[u8], to: &mut Vec<u8>) {
    if raw.is_empty() {
        return;
    }
    // zstd fails when its output would not fit, which is when it saves nothing.
    let mut packed = Vec::with_capacity(if raw.len() < COMPRESS_FROM_BYTES { 0 } else { raw.len() - 1 });
    let smaller = packed.capacity() > 0
        && COMPRESSOR
            .with_borrow_mut(|zstd| zstd.compress(&mut packed, raw, ZSTD_LEVEL))
            .is_ok_and(|len| len < raw.len());
    let stored = if smaller { &packed } else { raw };
    to.put_len(stored.len());
    to.put_len(raw.len());
    to.put(stored);
}

/// The whole length of the block that opens with these [`BLOCK_HEAD_BYTES`].
pub fn block_len(head: &[u8]) -> Result<usize, Malformed> {
    block_head(&mut Reader(head)).map(|(stored, _)| BLOCK_HEAD_BYTES + stored)
}

fn block_head(from: &mut Reader) -> Result<(usize, usize), Malformed> {
    let (stored, raw) = (from.u32()? as usize, from.u32()? as usize);
    ensure(0 < stored && stored <= raw && raw <= MAX_PAYLOAD_BYTES, "a block has impossible lengths")?;
    Ok((stored, raw))
}

/// Appends the payloads of the next block to `to`, and returns how many bytes the block took.
pub fn decode_block(from: &mut Reader, to: &mut Vec<u8>) -> Result<usize, Malformed> {
    let (stored_len, raw_len) = block_head(from)?;
    let stored = from.take(stored_len)?;
    if stored_len == raw_len {
        to.put(stored);
    } else {
        let start = to.len();
        to.resize(start + raw_len, 0);
        let written = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&mut to[start..], stored));
        ensure(written == Ok(raw_len), "a block does not decompress")?;
    }
    Ok(BLOCK_HEAD_BYTES + stored_len)
}
