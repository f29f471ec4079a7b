//! Serving many packs as one: a fresh header, their records, and a fresh trailer.
//!
//! Git refuses a pack that holds an object twice, which any reverted edit brings about. It also refuses one
//! that holds an object on which, through other deltas, that very record builds. So a record is left out if
//! an earlier pack holds its object or builds on it. A pack that loses nothing is copied byte for byte; in
//! one that does, the offsets have moved, so its offset deltas are sent as reference deltas.

use std::collections::HashSet;
use std::io::{BufWriter, Write};

use leaflog_format::packlog::{
    Bookmark, Content, ObjectFormat, ObjectId, RECORD_HEAD_MAX_BYTES, RecordHead, pack_header,
};
use sha2::digest::DynDigest;

use super::pipe_failed;
use crate::error::{Error, ErrorKind, Result};
use crate::packlog::logs::{CHUNK_BYTES, Extent, LogReader, MAX_OPEN_LOGS};
use crate::problem::{Problem, Reason};

/// One object of a stored pack.
struct PackRecord {
    offset: u64,
    id: ObjectId,
    is_wanted: bool,
}

/// What is sent of one stored pack.
enum PackSelection {
    Whole,
    /// Only those of these records that are wanted. They are sorted by offset.
    Part(Vec<PackRecord>),
}

/// Writes one pack with the objects of `packs`, which come bases first. The trailer is written only if
/// every byte read was right, and git keeps no pack without one.
pub(super) fn reframe(
    logs: &mut LogReader,
    packs: &[Bookmark],
    format: ObjectFormat,
    to: &mut dyn Write,
) -> Result<()> {
    // A log that is opened now can be read to its end, even if its machine removes the epoch meanwhile.
    let mut opened = Vec::new();
    for same_log in packs.chunk_by(|a, b| a.pack.log == b.pack.log).take(MAX_OPEN_LOGS) {
        opened.push((same_log[0].pack.log, logs.open(same_log[0].pack.log)?));
    }
    let (objects, selections) = select(logs, packs)?;
    let objects = u32::try_from(objects)
        .map_err(|_| Error::new(ErrorKind::TooLarge, "a git pack cannot hold this many objects"))?;

    let mut trailer: Box<dyn DynDigest> = match format {
        ObjectFormat::Sha1 => Box::new(sha1::Sha1::default()),
        ObjectFormat::Sha256 => Box::new(sha2::Sha256::default()),
    };
    let mut to = BufWriter::with_capacity(CHUNK_BYTES, to);
    let mut send = |bytes: &[u8]| {
        trailer.update(bytes);
        to.write_all(bytes).map_err(pipe_failed)
    };
    send(&pack_header(objects))?;
    for (bookmark, selection) in packs.iter().zip(selections) {
        let files = match opened.iter().find(|(log, _)| *log == bookmark.pack.log) {
            Some((_, files)) => files.clone(),
            None => logs.open(bookmark.pack.log)?,
        };
        let mut extent = Extent::records(&files.log, bookmark);
        match selection {
            PackSelection::Whole => extent.copy(bookmark.info.bytes, &mut send)?,
            PackSelection::Part(records) => copy_wanted(&mut extent, bookmark, &records, &mut send)?,
        }
        extent.check(bookmark.info.hash)?;
    }
    to.write_all(&trailer.finalize()).map_err(pipe_failed)?;
    to.flush().map_err(pipe_failed)
}

/// How many objects will be sent, and what of each pack.
fn select(logs: &mut LogReader, packs: &[Bookmark]) -> Result<(u64, Vec<PackSelection>), Problem> {
    if let [only] = packs {
        return Ok((only.info.objects.into(), vec![PackSelection::Whole]));
    }
    let mut objects = 0;
    let mut selections = Vec::new();
    let mut receiver_has = HashSet::new();
    for bookmark in packs {
        let mut records = Vec::new();
        for entry in logs.run(bookmark)?.entries() {
            // An entry without an offset is a base outside the pack. An earlier pack has it, or else the receiver does.
            let is_wanted = receiver_has.insert(entry.id);
            if let Some(offset) = entry.offset {
                records.push(PackRecord { offset, id: entry.id, is_wanted });
            }
        }
        let wanted = records.iter().filter(|record| record.is_wanted).count();
        objects += wanted as u64;
        if wanted == records.len() {
            selections.push(PackSelection::Whole);
        } else {
            records.sort_unstable_by_key(|record| record.offset);
            selections.push(PackSelection::Part(records));
        }
    }
    Ok((objects, selections))
}

/// Sends the wanted records, with each offset delta turned into a reference delta. The others are only hashed.
fn copy_wanted(
    extent: &mut Extent,
    bookmark: &Bookmark,
    records: &[PackRecord],
    send: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let broken = extent.file.problem(Reason::Mismatched);
    let ends = records.iter().skip(1).map(|next| next.offset).chain([bookmark.info.bytes]);
    let mut first_bytes = Vec::new();
    for (record, end) in records.iter().zip(ends) {
        let len = end - record.offset;
        if !record.is_wanted {
            extent.copy(len, |_| Ok::<_, Problem>(()))?;
            continue;
        }
        first_bytes.clear();
        extent.copy(len.min(RECORD_HEAD_MAX_BYTES as u64), |bytes| {
            first_bytes.extend_from_slice(bytes);
            Ok::<_, Problem>(())
        })?;
        let head = RecordHead::parse(&first_bytes, bookmark.info.format).map_err(|_| broken.clone())?;
        if let Content::OffsetDelta(distance) = head.content {
            let base = record.offset.checked_sub(distance);
            let base = base.and_then(|base| records.binary_search_by_key(&base, |row| row.offset).ok());
            send(&head.as_reference_to(records[base.ok_or_else(|| broken.clone())?].id))?;
            send(&first_bytes[head.len..])?;
        } else {
            send(&first_bytes)?;
        }
        extent.copy(len - first_bytes.len() as u64, &mut *send)?;
    }
    Ok(())
}
