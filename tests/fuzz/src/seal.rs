//! Makes changed files pass their checksums, so that the fuzzer reaches what lies behind those.

use std::collections::BTreeMap;

use leaflog_format::bytes::{Put, Reader};
use leaflog_format::objects::Footer;
use leaflog_format::packlog::HEADER_BYTES;
use leaflog_format::{Day, Hash, LogCursor, LogId, LogPart, MachineId, PathRef, decode_block};
use memchr::memmem;

use crate::sample::{Files, SAMPLE};

const CACHE_MAGIC: &[u8] = b"leaflog cache";

/// The machine, and the parts of the name below its directory.
pub fn place(name: &str) -> Option<(MachineId, Vec<&str>)> {
    let mut parts = name.strip_prefix("/folder/machines/")?.split('/');
    Some((parts.next()?.parse().ok()?, parts.collect()))
}

/// The log that a file belongs to.
pub fn log_of(name: &str) -> Option<(LogId, LogPart)> {
    let (machine, parts) = place(name)?;
    let [year, month, day, file] = parts[..] else { return None };
    LogId::parse(
        machine,
        Day::from_date(year.parse().ok()?, month.parse().ok()?, day.parse().ok()?).ok()?,
        file,
    )
}

/// Mends the checksums that a file has of itself. The sample's file of that name says what kind it is.
pub fn own(name: &str, bytes: &mut Vec<u8>) {
    let model = &SAMPLE.files[name];
    match name.rsplit_once('.').map(|(_, extension)| extension) {
        _ if model.starts_with(b"LEAFLG") && place(name).is_some() => index(model, bytes),
        _ if model.starts_with(CACHE_MAGIC) => cache_manifest(bytes),
        _ if model.starts_with(b"{") => json(bytes),
        _ if name.contains("/journal/") => journal(bytes),
        Some("run") => cache_run(bytes),
        Some("pack") => pack(bytes),
        _ => None,
    };
}

fn json(bytes: &mut Vec<u8>) -> Option<()> {
    bytes.truncate(memmem::rfind(bytes, br#","checksum""#)?);
    bytes.extend(format!(",\"checksum\":\"{}\"}}\n", Hash::of(bytes)).bytes());
    Some(())
}

fn index(model: &[u8], bytes: &mut [u8]) -> Option<()> {
    let trailer_of = |file: &[u8]| {
        let footer = file.len().checked_sub(20)?;
        footer.checked_sub(Reader(&file[footer..]).u32().ok()? as usize)
    };
    // Bytes were added or removed either before the trailer or in it.
    let (usual, footer) = (trailer_of(model)?, bytes.len().checked_sub(20)?);
    let starts_there = |&at: &usize| at + 4 <= footer && bytes[at..at + 4] == model[usual..usual + 4];
    let start = trailer_of(bytes).into_iter().chain([usual]).find(starts_there)?;
    let (body, rest) = bytes.split_at_mut(start);
    let (trailer, footer) = rest.split_at_mut(footer - start);
    let hashes = 4 + 8 * usize::from(trailer[3]);
    if hashes > 4 {
        trailer.get_mut(hashes - 8..hashes)?.copy_from_slice(&(start as u64).to_be_bytes());
    }
    for (page, hash) in body.chunks(16 << 10).zip(trailer.get_mut(hashes + 4..)?.chunks_exact_mut(16)) {
        hash.copy_from_slice(&Hash::of(page).0);
    }
    footer.copy_from_slice(&[&(trailer.len() as u32).to_be_bytes()[..], &Hash::of(trailer).0].concat());
    Some(())
}

fn pack(bytes: &mut Vec<u8>) -> Option<()> {
    let end = bytes.len().checked_sub(Footer::BYTES)?;
    let mut footer = Footer::read(&bytes[end..]).ok()?;
    let (rules, start) = footer.rules(Hash::default(), bytes.len() as u64).ok()?;
    let (objects, blocks) = bytes[start as usize..end].split_at(rules.objects_len() as usize);
    (footer.objects_hash, footer.blocks_hash) = (Hash::of(objects), Hash::of(blocks));
    bytes.truncate(end);
    footer.write(bytes);
    Some(())
}

/// Mends each frame, and the batch in it.
fn journal(mut bytes: &mut [u8]) -> Option<()> {
    let (mut crc, mut log_crcs) = (0, BTreeMap::new());
    loop {
        let head = bytes.split_off_mut(..8)?;
        let body = bytes.split_off_mut(..Reader(head).u32().ok().filter(|len| *len > 0)? as usize)?;
        // The batch follows the frame's version and place.
        body.get_mut(21..).and_then(|batch| batch_in_frame(batch, &mut log_crcs));
        let mut hasher = crc32fast::Hasher::new_with_initial(crc);
        hasher.update(body);
        crc = hasher.finalize();
        head[4..].copy_from_slice(&crc.to_be_bytes());
    }
}

fn batch_in_frame(body: &mut [u8], log_crcs: &mut BTreeMap<u32, u32>) -> Option<()> {
    let mut from = Reader(body);
    let (number, mut start) = (from.u32().ok()?, LogCursor::read(&mut from).ok()?);
    let _answer = from.take(20).and_then(|_| from.sized()).ok()?;
    // The records of an original batch are made anew from their outline, CRCs and all.
    from.u8().ok().filter(|&flags| flags & 1 == 0)?;
    let at = body.len() - from.0.len() + 4;
    let (mut records, data) = (from.sized().ok()?.to_vec(), from.sized().ok()?);
    start.crc = log_crcs.get(&number).copied().unwrap_or(start.crc);
    let end = log(start, &mut records, data, true);
    log_crcs.insert(number, end.crc);
    body[at..at + records.len()].copy_from_slice(&records);
    body[12..16].copy_from_slice(&start.crc.to_be_bytes());
    body[24..28].copy_from_slice(&end.crc.to_be_bytes());
    Some(())
}

fn cache_manifest(bytes: &mut [u8]) -> Option<()> {
    let (body, crc) = bytes.split_last_chunk_mut()?;
    *crc = crc32fast::hash(body).to_le_bytes();
    Some(())
}

fn cache_run(bytes: &mut [u8]) -> Option<()> {
    let (rest, crc) = bytes.split_last_chunk_mut()?;
    let (rest, len) = rest.split_last_chunk_mut()?;
    let (body, directory) = rest.split_at_mut(rest.len().checked_sub(u32::from_le_bytes(*len) as usize)?);
    let (pages, crcs) = body.split_at_mut(body.len().checked_sub(4 * body.len().div_ceil(1028))?);
    for (page, crc) in pages.chunks(1024).zip(crcs.as_chunks_mut().0) {
        *crc = crc32fast::hash(page).to_le_bytes();
    }
    *crc = crc32fast::hash(directory).to_le_bytes();
    Some(())
}

/// Gives records the hashes of their payloads and their CRCs, and returns where the log ends. With `follow`,
/// a record also takes the kind and address that its payload implies.
pub fn log(start: LogCursor, records: &mut [u8], data: &[u8], follow: bool) -> LogCursor {
    let (mut blocks, mut payloads) = (Reader(data), Vec::new());
    while payloads.len() < 1 << 20 && decode_block(&mut blocks, &mut payloads).is_ok() {}
    let (mut payloads, mut end) = (Reader(&payloads), start);
    end.data_bytes += data.len() as u32;
    for record in records.as_chunks_mut::<64>().0 {
        let payload = payloads.take(u32::from_be_bytes([0, record[57], record[58], record[59]]) as usize);
        let payload = payload.unwrap_or_default();
        record[40..56].copy_from_slice(&Hash::of(payload).0);
        let mut fields = Reader(payload.get(17..).unwrap_or_default());
        if let (true, Ok(path)) =
            (follow, fields.u16().and_then(|len| PathRef::decode(fields.take(len.into())?)))
        {
            record[..32].copy_from_slice([path.address().parent.0, path.address().name.0].as_flattened());
            record[56] = payload[0] << 4 | record[56] & 0x0F;
        }
        let mut crc = crc32fast::Hasher::new_with_initial(end.crc);
        crc.update(&record[..60]);
        (end.records, end.crc) = (end.records + 1, crc.finalize());
        record[60..].copy_from_slice(&end.crc.to_be_bytes());
    }
    end
}

/// A data file with the same blocks, none of them compressed.
pub fn inflate(data: &[u8]) -> Vec<u8> {
    let (mut blocks, mut block, mut inflated) = (Reader(data), Vec::new(), Vec::new());
    while decode_block(&mut blocks, &mut block).is_ok() {
        inflated.put_len(block.len());
        inflated.put_sized(&std::mem::take(&mut block));
    }
    inflated
}

/// The data file that has the bookmarks, with the hashes that other bytes in a pack log or its index would have.
fn bookmarks(name: &str, bytes: &[u8], ends: &[usize]) -> (&'static str, Vec<u8>) {
    let starts = [HEADER_BYTES as usize].into_iter().chain(ends.iter().copied());
    let extents: Vec<_> = starts.zip(ends).map(|(start, &end)| start..end).collect();
    let hashes = |bytes: &[u8]| -> Vec<_> {
        extents.iter().map(|at| Hash::of(bytes.get(at.clone()).unwrap_or_default()).to_string()).collect()
    };
    let (old, new) = (hashes(&SAMPLE.files[name]), hashes(bytes));
    let logs = SAMPLE.files.iter().filter(|(name, _)| name.ends_with(".data"));
    let mut logs = logs.map(|(name, data)| (name.as_str(), inflate(data)));
    let (name, mut data) = logs.find(|(_, data)| memmem::find(data, old[0].as_bytes()).is_some()).unwrap();
    old.iter().zip(new).for_each(|(old, new)| replace(&mut data, old.as_bytes(), new.as_bytes()));
    (name, data)
}

/// The ways in which other files refer to this one.
fn references(name: &str, bytes: &[u8]) -> Vec<Vec<u8>> {
    if name.ends_with(".run") {
        let crc = bytes.last_chunk().map_or(0, |crc| u32::from_le_bytes(*crc));
        let digits = (32 - crc.leading_zeros()).div_ceil(7);
        let digit = |at: u32| (crc >> (7 * at)) as u8 & 0x7F | if at + 1 < digits { 0x80 } else { 0 };
        return vec![(0..digits).map(digit).collect()];
    }
    let is_index = SAMPLE.files[name].starts_with(b"LEAFLG");
    let hash = bytes.last_chunk().filter(|_| is_index).map_or_else(|| Hash::of(bytes), |hash| Hash(*hash));
    let mut with_length = hash.0.to_vec();
    with_length.put_u64(bytes.len() as u64);
    vec![with_length, hash.0.into(), hash.to_string().into()]
}

fn references_to_end(end: LogCursor) -> Vec<Vec<u8>> {
    let mut binary = Vec::new();
    end.write(&mut binary);
    vec![binary, serde_json::to_vec(&end).unwrap()]
}

fn replace(bytes: &mut Vec<u8>, old: &[u8], new: &[u8]) {
    let found: Vec<_> = memmem::find_iter(bytes, old).collect();
    found.iter().rev().for_each(|&at| drop(bytes.splice(at..at + old.len(), new.iter().copied())));
}

/// The sample's files with other bytes in one, and with every hash that leads to it mended, up to the root.
pub fn all(name: &str, bytes: &[u8]) -> Files {
    if let Some(ends) = SAMPLE.push_ends.get(name).filter(|_| bytes != SAMPLE.files[name]) {
        let (log, data) = bookmarks(name, bytes, ends);
        return all(log, &data).into_iter().chain([(name.into(), bytes.into())]).collect();
    }
    let (mut files, mut changes) = (SAMPLE.files.clone(), Vec::new());
    let mut changed = vec![name.to_owned()];
    own(name, files.entry(name.into()).insert_entry(bytes.into()).into_mut());
    if let Some((id, part)) = log_of(name) {
        let [records, data] =
            [LogPart::Records, LogPart::Data].map(|part| format!("/folder/{}", id.file(part)));
        let old =
            log(LogCursor::start(&id), &mut SAMPLE.files[&records].clone(), &SAMPLE.files[&data], false);
        let payloads = files[&data].clone();
        let new =
            log(LogCursor::start(&id), files.get_mut(&records).unwrap(), &payloads, part == LogPart::Data);
        changes.extend(references_to_end(old).into_iter().zip(references_to_end(new)));
        // A wide index repeats each record, with the hash of its payload.
        let hashes =
            |files: &Files| Vec::from_iter(files[&records].chunks_exact(64).map(|it| it[40..56].to_vec()));
        changes
            .extend(hashes(&SAMPLE.files).into_iter().zip(hashes(&files)).filter(|_| part == LogPart::Data));
        changed = vec![records, data];
    }
    for name in &changed {
        changes.extend(references(name, &SAMPLE.files[name]).into_iter().zip(references(name, &files[name])));
    }
    let mut renames = Vec::new();
    for at in 0.. {
        let Some((old, new)) = changes.get(at).cloned() else { break };
        for (name, bytes) in files.iter_mut().filter(|(name, _)| old != new && !changed.contains(name)) {
            if memmem::find(bytes, &old).is_some() {
                let before = references(name, bytes);
                replace(bytes, &old, &new);
                own(name, bytes);
                changes.extend(before.into_iter().zip(references(name, bytes)));
            }
        }
        renames.extend(
            String::from_utf8(old).ok().zip(String::from_utf8(new).ok()).filter(|(old, _)| old.len() == 32),
        );
    }
    let renamed = |name: String| renames.iter().fold(name, |name, (old, new)| name.replace(old, new));
    files.into_iter().map(|(name, bytes)| (renamed(name), bytes)).collect()
}
