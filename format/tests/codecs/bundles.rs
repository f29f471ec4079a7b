//! Bundles, and the single records that they stand for.

use fastrand::Rng;
use leaflog_format::{
    Addresses, BundleWriter, Facts, Kind, LogCursor, LogId, MAX_DEPTH, MAX_PATH_BYTES, MachineId, Member,
    NodePath, Payload, Time, Version,
};

use crate::{for_seeds, garbled, generate};

/// Whether a reader takes a bundle with this value at this path.
fn is_read(path: &NodePath, value: &[u8]) -> bool {
    let payload =
        Payload { kind: Kind::Bundle, wall: Time(1), replaced: Version(0), path: path.as_ref(), value };
    let mut facts = Facts::default();
    facts.write(&mut Addresses::default(), Version(1), payload);
    reads_back(&facts)
}

fn reads_back(facts: &Facts) -> bool {
    let bytes = LogCursor::default().encode_batch(facts);
    LogCursor::default().decode_batches(&bytes).facts == *facts
}

/// The bundles of some members beneath one path, and the same as single records.
fn bundles_and_singles(rng: &mut Rng) -> (Facts, Facts) {
    let root = generate::path(rng);
    let (version, wall) = (Version(rng.u64(1..20)), generate::time(rng));
    let count = if rng.u8(..10) == 0 { 2000 } else { rng.usize(1..20) };
    let beneath = |number: usize| {
        (0..rng.u8(1..4))
            .fold(root.clone(), |path, _| path.child(&format!("{}{}", generate::key(rng), number % 97)))
    };
    let mut paths: Vec<_> = (0..count).map(beneath).collect();
    paths.sort_by(|a, b| a.keys().cmp(b.keys()));
    paths.dedup();

    let (mut bundles, mut singles, mut addresses) =
        (Facts::default(), Facts::default(), Addresses::default());
    let mut writer = BundleWriter::new(&mut bundles, &mut addresses, version, wall, root.as_ref());
    for path in &paths {
        let value = if rng.bool() { Vec::new() } else { "é".repeat(rng.usize(1..100)).into_bytes() };
        let replaced = if rng.bool() { Version(0) } else { Version(rng.u64(..)) };
        let member =
            Member { below: &path.as_ref().bytes()[root.as_ref().bytes().len()..], replaced, value: &value };
        writer.push(member);
        let payload = Payload { kind: member.kind(), wall, replaced, path: path.as_ref(), value: &value };
        singles.write(&mut Addresses::default(), version, payload);
    }
    writer.finish();
    (bundles, singles)
}

#[test]
fn bundles_stand_for_exactly_the_records_that_went_into_them() {
    let mut most_bundles = 0;
    for_seeds(100, |rng| {
        let (bundles, singles) = bundles_and_singles(rng);
        assert!(reads_back(&bundles));
        assert_eq!(bundles.unbundled(), singles);
        assert_eq!(bundles.singles(), singles.len());
        most_bundles = most_bundles.max(bundles.len());
    });
    assert!(most_bundles > 1, "no bundle was ever full");
}

#[test]
fn a_garbled_bundle_is_refused_or_stands_for_valid_records() {
    for_seeds(2000, |rng| {
        let (bundles, _) = bundles_and_singles(rng);
        let bundle = bundles.iter().next().unwrap();
        let mut changed = Facts::default();
        let value = garbled(bundle.payload.value, rng);
        changed.write(&mut Addresses::default(), Version(1), Payload { value: &value, ..bundle.payload });
        assert!(!reads_back(&changed) || reads_back(&changed.unbundled()));
    });
}

#[test]
fn a_bundle_that_breaks_a_rule_is_refused() {
    let doc = NodePath::root().child("doc");
    let example = b"\0\x04\xfe\xffa\xfe1\xffb\xfe\xffb\xffc\xfe2";
    assert!(is_read(&doc, example));
    assert!(!is_read(&NodePath::root(), b"\0\x01\xffa\xfe1"));
    assert!(!is_read(&NodePath::reserved().child("doc"), example));
    for value in [
        &b"\0\0"[..],
        b"\0\x02\xffa\xfe1",
        b"\0\x01\xfe1",
        b"\0\x01a\xfe1",
        b"\0\x01\xffa",
        b"\0\x01\xffa\xfd1\xfe1",
        b"\0\x01\xff\xc3\xfe1",
        b"\0\x01\xffa\xfe\xc3",
        b"\0\x02\xffa\xfe1\xffa\xfe2",
        b"\0\x02\xffb\xfe1\xffa\xfe2",
    ] {
        assert!(!is_read(&doc, value), "{value:?}");
    }

    let entry = generate::entry(&mut Rng::with_seed(0));
    assert!(is_read(&entry, b"\0\x01\xffa\xfe1"));
    assert!(!is_read(&entry, b"\0\x01\xfe"), "an entry is no plain object");
    let member = [b"\0\x01\xff", entry.as_ref().key().as_bytes(), b"\xfe1"].concat();
    assert!(is_read(&doc, &member));
    assert!(!is_read(&entry.as_ref().parent().unwrap().to_path(), &member), "an entry is no value");

    let deepest = (0..MAX_DEPTH).fold(NodePath::root(), |path, _| path.child("k"));
    let longest = NodePath::root().child(&"k".repeat(MAX_PATH_BYTES - 2));
    for path in [deepest, longest] {
        assert!(is_read(&path, b"\0\x01\xfe"));
        assert!(!is_read(&path, b"\0\x01\xff\xfe1"));
    }
}

/// The worked examples in `docs/format.md` are what the code writes.
#[test]
fn the_examples_of_the_manual_have_the_right_bytes() {
    let manual = include_str!("../../../docs/format.md");
    let (_, examples) = manual.split_once("## Worked examples").unwrap();
    let bytes_of = |listing: &str| {
        let digits = listing.lines().flat_map(|line| line.split("   ").next().unwrap().split(' '));
        data_encoding::HEXLOWER.decode(digits.collect::<String>().as_bytes()).unwrap()
    };
    let printed: Vec<_> = examples.split("```").skip(1).step_by(2).map(bytes_of).collect();

    let machine: MachineId = "0123456789abcdef".parse().unwrap();
    let wall: Time = "2026-09-15T12:00:00Z".parse().unwrap();
    let version = Version::next(wall, Version(0), machine).unwrap();
    let [theme, todo] = ["theme", "todo"].map(|key| NodePath::root().child(key));
    let mut single = Facts::default();
    let payload =
        Payload { kind: Kind::Value, wall, replaced: Version(0), path: theme.as_ref(), value: b"\"dark\"" };
    single.write(&mut Addresses::default(), version, payload);
    let mut bundled = Facts::default();
    let mut addresses = Addresses::default();
    let mut writer = BundleWriter::new(&mut bundled, &mut addresses, version, wall, todo.as_ref());
    for (below, value) in [(&b""[..], &b""[..]), (b"\xffdone", b"false"), (b"\xfftitle", b"\"Milk\"")] {
        writer.push(Member { below, replaced: Version(0), value });
    }
    writer.finish();

    let written = [single, bundled].map(|facts| {
        let bytes = LogCursor::start(&LogId::first(machine, wall.day(), 1)).encode_batch(&facts);
        [bytes.records, bytes.data]
    });
    assert_eq!(printed, written.concat());
}
