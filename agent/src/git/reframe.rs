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
use crate::packlog::logs::{CHUNK_BYTES, Extent, Logs, MAX_OPEN_LOGS};
use crate::problem::{Problem, Reason};

struct Record {
    offset: u64,
    id: ObjectId,
    wanted: bool,
}

/// The records of a pack that cannot be sent whole.
type Plan = Option<Vec<Record>>;

/// Writes one pack with the objects of `packs`, which come bases first. The trailer is written only if
/// every byte read was right, and git keeps no pack without one.
pub(super) fn reframe(
    logs: &mut Logs,
    packs: &[Bookmark],
    format: ObjectFormat,
    to: &mut dyn Write,
) -> Result<()> {
    // Opened now, a log can be read to the end even if an epoch removes it meanwhile.
    let mut held = Vec::new();
    for same_log in packs.chunk_by(|a, b| a.pack.log == b.pack.log).take(MAX_OPEN_LOGS) {
        held.push((same_log[0].pack.log, logs.open(same_log[0].pack.log)?));
    }
    let (objects, plans) = plan(logs, packs)?;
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
    for (bookmark, plan) in packs.iter().zip(plans) {
        let files = match held.iter().find(|(log, _)| *log == bookmark.pack.log) {
            Some((_, files)) => files.clone(),
            None => logs.open(bookmark.pack.log)?,
        };
        let mut extent = Extent::records(&files[0], bookmark);
        match plan {
            None => extent.copy(bookmark.info.bytes, &mut send)?,
            Some(records) => copy_wanted(&mut extent, bookmark, &records, &mut send)?,
        }
        extent.check(bookmark.info.hash)?;
    }
    to.write_all(&trailer.finalize()).and_then(|()| to.flush()).map_err(pipe_failed)
}

/// How many objects will be sent, and what of each pack.
fn plan(logs: &mut Logs, packs: &[Bookmark]) -> Result<(u64, Vec<Plan>), Problem> {
    if let [only] = packs {
        return Ok((only.info.objects.into(), vec![None]));
    }
    let (mut objects, mut plans, mut present) = (0, Vec::new(), HashSet::new());
    for bookmark in packs {
        let mut records = Vec::new();
        for entry in logs.run(bookmark)?.entries() {
            // A base outside the pack is in an earlier one, or else the receiver has it.
            let wanted = present.insert(entry.id);
            records.extend(entry.offset.map(|offset| Record { offset, id: entry.id, wanted }));
        }
        let wanted = records.iter().filter(|record| record.wanted).count();
        objects += wanted as u64;
        plans.push((wanted < records.len()).then(|| {
            records.sort_unstable_by_key(|record| record.offset);
            records
        }));
    }
    Ok((objects, plans))
}

fn copy_wanted(
    extent: &mut Extent,
    bookmark: &Bookmark,
    records: &[Record],
    send: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let broken = extent.file.problem(Reason::Mismatched);
    let ends = records.iter().skip(1).map(|next| next.offset).chain([bookmark.info.bytes]);
    let mut start = Vec::new();
    for (record, end) in records.iter().zip(ends) {
        let len = end - record.offset;
        if !record.wanted {
            extent.copy(len, |_| Ok::<_, Problem>(()))?;
            continue;
        }
        start.clear();
        extent.copy(len.min(RECORD_HEAD_MAX_BYTES as u64), |bytes| {
            start.extend_from_slice(bytes);
            Ok::<_, Problem>(())
        })?;
        let head = RecordHead::parse(&start, bookmark.info.format).map_err(|_| broken.clone())?;
        if let Content::OffsetDelta(distance) = head.content {
            let base = record.offset.checked_sub(distance);
            let base = base.and_then(|base| records.binary_search_by_key(&base, |row| row.offset).ok());
            send(&head.as_reference_to(records[base.ok_or_else(|| broken.clone())?].id))?;
            send(&start[head.len..])?;
        } else {
            send(&start)?;
        }
        extent.copy(len - start.len() as u64, &mut *send)?;
    }
    Ok(())
}
