//! Random values of the format's types.

use fastrand::Rng;
use leaflog_format::parts::{HeadValue, PartKey, Role};
use leaflog_format::{
    Addresses, BlobRef, Day, EntryName, Facts, FileRef, Hash, Kind, LogCursor, LogId, MAX_INLINE_BYTES,
    MAX_LOG_NUMBER, MachineId, NodePath, Payload, Position, Sha256, Time, Version,
};

pub fn array<const N: usize>(rng: &mut Rng) -> [u8; N] {
    std::array::from_fn(|_| rng.u8(..))
}

pub fn machine(rng: &mut Rng) -> MachineId {
    MachineId(array(rng))
}

pub fn hash(rng: &mut Rng) -> Hash {
    Hash(array(rng))
}

pub fn day(rng: &mut Rng) -> Day {
    let last = Day::MAX.number();
    Day::new([0, last, rng.u32(..last), rng.u32(20_000..21_000)][rng.usize(..4)]).unwrap()
}

pub fn time(rng: &mut Rng) -> Time {
    Time(rng.u64(..Version::LIMIT.time().0))
}

pub fn version(rng: &mut Rng) -> Version {
    Version(rng.u64(1..Version::LIMIT.0))
}

pub fn log_id(rng: &mut Rng) -> LogId {
    let (number, revision) = (rng.u32(1..=MAX_LOG_NUMBER), rng.u32(1..4));
    LogId { machine: machine(rng), day: day(rng), number, revision }
}

pub fn cursor(rng: &mut Rng) -> LogCursor {
    LogCursor { records: rng.u32(..1 << 20), data_bytes: rng.u32(..1 << 30), crc: rng.u32(..) }
}

pub fn position(rng: &mut Rng) -> Position {
    let mut position =
        Position { root: rng.u64(..), root_hash: hash(rng), sealed: Some(day(rng)), ..Position::default() };
    (0..rng.u8(..4)).for_each(|_| position.include_log(day(rng), rng.u32(1..4), rng.u32(1..9)));
    position
}

pub fn file(rng: &mut Rng) -> FileRef {
    let blob = BlobRef { size: rng.u64(..), sha256: Sha256(array(rng)), manifest: Sha256(array(rng)) };
    FileRef { blob, executable: rng.bool(), private: rng.bool() }
}

/// Often a key that needs care.
pub fn key(rng: &mut Rng) -> String {
    let pieces = ["a", "b", ".", "~", "/", "0", "2", "\0", "\"", "\u{ff}", "e\u{301}", "🌿", "@"];
    (0..rng.usize(..3)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

/// A path that ends in an ordinary key.
pub fn path(rng: &mut Rng) -> NodePath {
    let parent = match rng.u8(..8) {
        0..4 => NodePath::root(),
        4 => entry(rng),
        _ => path(rng),
    };
    parent.child(&key(rng))
}

/// One of a few entries, so that records meet in them.
pub fn entry(rng: &mut Rng) -> NodePath {
    let parent = NodePath::root().child("entries");
    let name = EntryName::new(rng.u64(..4), Day::default(), MachineId([rng.u8(..3); 8]));
    parent.child(&name.text(parent.as_ref().address().id()))
}

/// Text that compresses, or that does not.
fn json(rng: &mut Rng) -> Vec<u8> {
    let len = if rng.u8(..50) == 0 { MAX_INLINE_BYTES - rng.usize(..2) * 30_000 } else { rng.usize(1..200) };
    if rng.bool() { vec![b'7'; len] } else { (0..len).map(|_| rng.u8(b'1'..=b'9')).collect() }
}

/// A batch, and beside it what each of its facts should say.
pub fn facts(rng: &mut Rng, count: usize) -> (Facts, Vec<(Kind, NodePath, Vec<u8>)>) {
    let (mut facts, mut addresses, mut said) = (Facts::default(), Addresses::default(), Vec::new());
    for _ in 0..count {
        let kind = Kind::new(rng.u8(1..=13)).unwrap();
        let path = match kind {
            Kind::Entry | Kind::Tombstone => entry(rng),
            Kind::Part => {
                let key = PartKey {
                    id: version(rng),
                    role: Role::Edit,
                    name: [rng.u8(..3); 8],
                    piece: rng.u16(..2),
                };
                path(rng).child(&key.text())
            }
            _ => path(rng),
        };
        let value = match kind {
            Kind::Clear | Kind::Object | Kind::Tombstone => Vec::new(),
            Kind::Entry if rng.bool() => Vec::new(),
            Kind::Entry | Kind::Link => entry(rng).as_ref().bytes().to_vec(),
            Kind::File | Kind::PrivateFile => file(rng).encode(),
            Kind::Bundle => b"\0\x02\xfe\xffa\xfe1".to_vec(),
            Kind::Large => file(rng).encode()[..72].to_vec(),
            Kind::Value | Kind::Part => json(rng),
            Kind::Text | Kind::Counter => {
                HeadValue { written: version(rng), start: rng.i128(..) }.encode(kind)
            }
        };
        let payload =
            Payload { kind, wall: time(rng), replaced: version(rng), path: path.as_ref(), value: &value };
        facts.write(&mut addresses, Version(rng.u64(1..20)), payload);
        said.push((kind, path, value));
    }
    (facts, said)
}
