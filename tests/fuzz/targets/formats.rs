//! Each decoder of `format` and `cache` by itself, and every question that can be asked of what it accepts.
//!
//! An input's first byte picks a file of the sample, whose bytes the rest replaces, or one of the `LOOSE` parsers.
#![no_main]

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use leaflog_cache::{Cache, Mapping, Storage, Tuning};
use leaflog_format::bytes::{Put, Reader};
use leaflog_format::index::{Branch, DayIndex, FileId, MergedTable, Part, Root, identify};
use leaflog_format::objects::{self, Current, Encoded, Footer, Manifest, Meta, ObjectRecord, TableRules};
use leaflog_format::packlog::{
    self, Bookmark, Content, ObjectFormat, RecordHead, RefRecord, Run, RunBuilder,
};
use leaflog_format::*;
use leaflog_fuzz::mutate::mutate;
use leaflog_fuzz::sample::{Files, SAMPLE};
use leaflog_fuzz::{plant_seeds, seal};

type Parser = fn(&[u8]) -> Option<()>;

/// Parsers of what is no file of the sample, each with an input that it accepts. They count down from 255.
const LOOSE: [(Parser, &[u8]); 8] = [
    (text, b"/a~1b/~2../@0000000000000000000000000000000"),
    (text, b"2026-09-15T12:00:00.5Z"),
    (text, b"000001.log"),
    (stored_path, b"\0\xffa\xff\xffb"),
    (manifest, b"LLM1\0\0\0\0\x01................................\0\0\0\0\0\0\0\x09"),
    (git_pack, b"PACK\0\0\0\x02\0\0\0\x03\x35\xe5\x03\x01\x70...................."),
    (git_run, b"....................\x01\0\0\0\0\0\0\0////////////////////\x03\xff\xff\xff\xff\xff\xff\xff"),
    (git_values, br#"{"tips":[],"seen":{"0123456789abcdef":1},"kept":[["0123456789abcdef",1]]}"#),
];

fn start() {
    for (name, bytes) in &SAMPLE.files {
        assert!(seal::all(name, bytes) == SAMPLE.files, "mending {name} does not follow the format");
    }
    assert!(LOOSE.iter().all(|(parser, seed)| parser(seed).is_some()));
    let loose = (0..=255).rev().zip(LOOSE).map(|(number, (_, seed))| [&[number], seed].concat());
    plant_seeds("formats", SAMPLE.seeds().chain(loose));
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| {
    if let Some((name, bytes)) = SAMPLE.pick(input) {
        file(name, bytes);
    } else if let [number, bytes @ ..] = input {
        LOOSE[usize::from(!number) % LOOSE.len()].0(bytes);
    }
});

fn file(name: &str, bytes: &[u8]) -> Option<()> {
    if name.ends_with(".run") || name.ends_with("/manifest") {
        return cache(seal::all(name, bytes));
    }
    let (mut bytes, (machine, parts)) = (bytes.to_vec(), seal::place(name)?);
    seal::own(name, &mut bytes);
    match parts[..] {
        ["machine.json"] => MachineFile::decode(&bytes).ok().map(drop),
        ["head.json"] => {
            decode_checked(&bytes).ok().map(|head: Head| positions(head.position(), head.verified.values()))
        }
        ["objects", "CURRENT"] => Current::decode(&bytes).ok().map(drop),
        ["objects", "loose", ..] => loose_object(&bytes),
        ["objects", "packs", _] => pack(&bytes),
        ["objects", generation, "index.meta.json"] => {
            let rules = Meta::decode(&bytes, objects::names::parse_generation(generation)?).ok()?.rules();
            let table = |table| &SAMPLE.files[&name.replace("index.meta.json", table)];
            tables(&rules, table("objects.idx"), table("blocks.idx"))
        }
        [ref dirs @ .., last] if last == "index" || names::parse_merged(last).is_some() => {
            let period =
                dirs.iter().try_fold(Period::All, |period, label| period.child(label.parse().ok()?))?;
            if last == "index" { index(machine, period, &bytes) } else { merged(&bytes) }
        }
        _ => log(name, bytes),
    }
}

fn positions<'a>(mut own: Position, others: impl Iterator<Item = &'a Position>) {
    for other in others {
        own.include(other);
        assert!(own.covers(other));
    }
}

fn log(name: &str, bytes: Vec<u8>) -> Option<()> {
    let (id, changed) = seal::log_of(name)?;
    let [mut records, data] = [LogPart::Records, LogPart::Data].map(|part| {
        if part == changed { &bytes } else { &SAMPLE.files[&format!("/folder/{}", id.file(part))] }.clone()
    });
    seal::log(LogCursor::start(&id), &mut records, &data, changed == LogPart::Data);
    let facts = LogCursor::start(&id).decode_batches(&LogBytes { records, data }).facts;
    for Fact { record, payload, .. } in facts.iter() {
        let _ = (
            record.id(),
            payload.wall.to_string(),
            record.version.time().day(),
            record.kind.blob(payload.value),
        );
        stored_path(payload.path.bytes()).expect("an accepted path");
    }
    // Each bundle that was accepted stands for single records that would be accepted too.
    let singles = facts.unbundled();
    assert_eq!(singles.len(), facts.singles());
    let written = LogCursor::start(&id).encode_batch(&singles);
    assert_eq!(LogCursor::start(&id).decode_batches(&written).facts, singles);
    // What was accepted can be copied, as compaction does.
    let copy = LogCursor::start(&id).encode_batch(&facts);
    assert_eq!(LogCursor::start(&id).decode_batches(&copy).facts, facts);
    Some(())
}

/// Whatever in a file could be an ID.
fn ids(bytes: &[u8]) -> impl Iterator<Item = Hash> {
    bytes.windows(16).step_by(4).take(256).map(|id| Hash(id.try_into().unwrap()))
}

fn id_of(bytes: &[u8]) -> Option<FileId> {
    let _ = identify(bytes);
    Some(FileId { hash: Hash(*bytes.last_chunk()?), bytes: bytes.len() as u64 })
}

fn index(machine: MachineId, period: Period, bytes: &[u8]) -> Option<()> {
    let index = id_of(bytes)?;
    let part = Part { period, index, max_version: Version(0), records: 0, days: 0 };
    match period {
        Period::All => {
            let (root, id) = Root::decode(bytes, machine).ok()?;
            assert_eq!(Root::decode(&root.encode().0[..], machine).unwrap().0, root);
            positions(root.position(id), root.evidence.values());
        }
        Period::Day(day) => {
            let index = DayIndex::open(bytes, machine, day, index).ok()?;
            let _ = (index.verify(), index.containers().count(), index.merged_rows().count());
            let mut places = index.large_values().unwrap_or_default();
            for id in ids(bytes) {
                let _ = (index.by_id(id), index.lacks_container(id), index.tombstones(*id.0.first_chunk()?));
                places.extend([index.by_parent(id), index.by_target(id)].into_iter().flatten().flatten());
            }
            for place in places {
                assert!(index.meta.log(place.log).is_some_and(|log| place.record < log.end.records));
                let _ = index.block(place);
            }
        }
        _ => {
            let branch = Branch::decode(bytes, machine, &part).ok()?;
            let (again, index) = branch.encode();
            assert_eq!(Branch::decode(&again[..], machine, &branch.as_part(index)).unwrap(), branch);
        }
    }
    Some(())
}

fn merged(bytes: &[u8]) -> Option<()> {
    let table = MergedTable::open(bytes, id_of(bytes)?).ok()?;
    ids(bytes).for_each(|id| drop((table.days_of_node(id), table.days_of_parent(id))));
    table.verify().ok()
}

fn loose_object(bytes: &[u8]) -> Option<()> {
    let stored = bytes.get(9..)?;
    let raw = zstd::bulk::decompress(stored, objects::MAX_OBJECT_BYTES).unwrap_or_else(|_| stored.into());
    let object = Encoded::from_loose(Sha256::of(&raw), bytes).ok()?;
    assert_eq!(object.decode().ok()?, raw);
    assert_eq!(object.with_block_bytes(64 << 10).unwrap().decode().unwrap(), raw);
    Some(())
}

fn manifest(bytes: &[u8]) -> Option<()> {
    let lengths = bytes
        .get(9..)?
        .as_chunks::<40>()
        .0
        .iter()
        .map(|part| u64::from_be_bytes(*part.last_chunk().unwrap()));
    assert_eq!(Manifest::decode(bytes, lengths.fold(0, u64::wrapping_add)).ok()?.encode(), bytes);
    Some(())
}

fn pack(bytes: &[u8]) -> Option<()> {
    let footer = Footer::read(bytes.last_chunk::<{ Footer::BYTES }>()?).ok()?;
    let (rules, start) = footer.rules(Hash::default(), bytes.len() as u64).ok()?;
    let (objects, blocks) = bytes[start as usize..].split_at(rules.objects_len() as usize);
    tables(&rules, objects, blocks)
}

fn tables(rules: &TableRules, objects: &[u8], blocks: &[u8]) -> Option<()> {
    let (mut objects, mut previous) = (Reader(objects), None);
    while let Ok(object) = ObjectRecord::read(&mut objects) {
        let _ = TableRules::check_order(previous.replace(object).as_ref(), &object);
        rules.check_object(&object).ok()?;
        let own = blocks.get(object.first_block as usize * objects::BlockRecord::BYTES..)?;
        for block in rules.read_blocks(&object, own).ok()? {
            assert!(block.offset + block.stored_len <= rules.packs[block.pack as usize].bytes);
        }
    }
    Some(())
}

fn stored_path(bytes: &[u8]) -> Option<()> {
    let path = PathRef::decode(bytes).ok()?;
    assert_eq!(path.descent().count(), path.depth() + 1);
    let _ = (path.address(), path.entry_name().map(|name| name.born()));
    assert!(path.is_reserved() || NodePath::parse(&path.to_string()).unwrap().as_ref() == path);
    Some(())
}

/// Pointers, times, ids and the names of files.
fn text(bytes: &[u8]) -> Option<()> {
    fn reads_back<T: std::str::FromStr + ToString + PartialEq>(text: &str) {
        assert!(text.parse::<T>().map_or(true, |value| value.to_string().parse().ok() == Some(value)));
    }
    let text = str::from_utf8(bytes).ok()?;
    let kinds = [
        reads_back::<Time>,
        reads_back::<Day>,
        reads_back::<Version>,
        reads_back::<MachineId>,
        reads_back::<Sha256>,
    ];
    kinds
        .into_iter()
        .chain([reads_back::<packlog::ObjectId>, reads_back::<packlog::PackId>] as [fn(&str); 2])
        .for_each(|kind| kind(text));
    let _ = (
        objects::names::parse_pack(text),
        objects::names::parse_generation(text),
        packlog::parse_file_name(text),
    );
    if let Some((log, part)) = LogId::parse(MachineId::default(), Day::default(), text) {
        assert!(log.file(part).ends_with(&format!("/{text}")));
    }
    NodePath::parse(text).ok().and_then(|path| stored_path(path.as_ref().bytes()));
    Some(())
}

/// A pack's header, and then heads of records with nothing between them.
fn git_pack(bytes: &[u8]) -> Option<()> {
    let format =
        [ObjectFormat::Sha256, ObjectFormat::Sha1][packlog::parse_pack_header(bytes).ok()? as usize % 2];
    let id = |seed: &[u8]| packlog::ObjectId::read(&mut Reader(&Sha256::of(seed).0), format).unwrap();
    let (records, mut heads, mut outside, mut at) = (&bytes[12..], Vec::new(), HashMap::new(), 0);
    while let Ok(head) = RecordHead::parse(&records[at..], format) {
        let reframed = head.as_reference_to(id(b""));
        assert_eq!(RecordHead::parse(&reframed, format).unwrap().content, Content::ReferenceDelta(id(b"")));
        if let Content::ReferenceDelta(base) = head.content {
            outside.insert(base, packlog::Kind::Blob);
        }
        heads.push((at as u64, head.content));
        at += head.len;
    }
    let mut builder = RunBuilder::new(outside);
    heads.into_iter().try_for_each(|(at, content)| builder.add(id(&at.to_be_bytes()), at, content)).ok()?;
    builder.finish().ok().map(drop)
}

fn git_run(bytes: &[u8]) -> Option<()> {
    let format = if bytes.len().is_multiple_of(28) { ObjectFormat::Sha1 } else { ObjectFormat::Sha256 };
    let rows = bytes.chunks(packlog::Entry::bytes(format));
    let objects = rows.filter(|row| !row.ends_with(&[0xFF; 7])).count() as u32;
    let (hash, run_hash) = (Hash::default(), Hash::of(bytes));
    let info =
        packlog::PackInfo { format, objects, bytes: 1 << 40, hash, run_bytes: bytes.len() as u64, run_hash };
    assert_eq!(Run::decode(bytes, &info).ok()?.encode(), bytes);
    Some(())
}

fn git_values(bytes: &[u8]) -> Option<()> {
    let _ = serde_json::from_slice::<Bookmark>(bytes).map(|bookmark| bookmark.ends());
    serde_json::from_slice::<RefRecord>(bytes).ok().map(drop)
}

/// The files of a cache, by their last names. Nothing can be written.
struct Fixed(Files);

impl Storage for Fixed {
    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.0.get(name).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn map(&self, name: &str) -> io::Result<Box<dyn Mapping>> {
        Ok(Box::new(self.read(name)?))
    }

    fn replace(&self, _: &str, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn io::Write>> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }

    fn sync(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Err(io::ErrorKind::ReadOnlyFilesystem.into())
    }
}

fn cache(files: Files) -> Option<()> {
    let files = files.into_iter().filter(|(name, _)| name.starts_with("/a/cache"));
    let files: Files = files.map(|(name, bytes)| (name.rsplit('/').next().unwrap().into(), bytes)).collect();
    let schema = *files["manifest"].get(b"leaflog cache 1\n".len())?;
    let (_, snapshot) = Cache::open(Arc::new(Fixed(files)), schema.into(), Tuning::default()).ok()?;
    for (key, _) in snapshot.range(b"", b"\xff", false).chain(snapshot.range(b"", b"\xff", true)).flatten() {
        let mut after = key.to_vec();
        after.put(b"\0");
        let _ = (
            snapshot.get(key),
            snapshot.range(&after, b"\xff", false).next(),
            snapshot.range(b"", key, true).next(),
        );
    }
    Some(())
}
