//! Paths, names, and the JSON files.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use leaflog_format::names::parse_merged;
use leaflog_format::{
    Addresses, Day, EntryName, FORMAT, Head, LogId, LogPart, MachineFile, NodePath, PathRef, Period, Version,
    decode_checked, encode_checked,
};

use crate::{for_seeds, garbled, generate};

fn assert_text_reads_back<T: Display + FromStr + PartialEq + Debug>(value: T) {
    assert_eq!(value.to_string().parse().ok(), Some(value));
}

#[test]
fn ids_dates_times_and_versions_read_back_from_their_text() {
    for_seeds(500, |rng| {
        assert_text_reads_back(generate::machine(rng));
        assert_text_reads_back(generate::hash(rng));
        assert_text_reads_back(generate::file(rng).blob.sha256);
        assert_text_reads_back(generate::time(rng));
        assert_text_reads_back(generate::version(rng));
        let day = generate::day(rng);
        assert_text_reads_back(day);
        let (year, month, day_of_month) = day.date();
        assert_eq!(Day::from_date(year, month, day_of_month), Ok(day));
        for pair in Period::down_to(day).windows(2) {
            assert_eq!(pair[0].child(pair[1].label()), Some(pair[1]));
        }
    });
}

#[test]
fn the_next_version_is_above_its_floor_and_not_before_now() {
    for_seeds(500, |rng| {
        let (now, floor, machine) = (generate::time(rng), generate::version(rng), generate::machine(rng));
        let next = Version::next(now, floor, machine).unwrap();
        assert!(next > floor && next.time() >= now && next < Version::LIMIT);
        assert_eq!(Version::next(now, Version(Version::LIMIT.0 - 1), machine), None);
    });
}

#[test]
fn any_keys_survive_a_pointer_and_the_stored_form() {
    for_seeds(2000, |rng| {
        let keys: Vec<String> = (0..rng.usize(..4)).map(|_| generate::key(rng)).collect();
        let path = keys.iter().fold(NodePath::root(), |path, key| path.child(key));
        assert_eq!(path.keys().collect::<Vec<_>>(), keys);
        assert_eq!(PathRef::decode(path.as_ref().bytes()), Ok(path.as_ref()));
        let pointer = path.to_string();
        assert_eq!(NodePath::parse(&pointer).as_ref(), Ok(&path));
        assert!(
            keys.is_empty() || pointer.split('/').skip(1).all(|segment| !["", ".", ".."].contains(&segment))
        );

        if let Ok(other) = NodePath::parse(&String::from_utf8_lossy(&garbled(pointer.as_bytes(), rng))) {
            assert_eq!(NodePath::parse(&other.to_string()), Ok(other));
        }
    });
}

#[test]
fn an_address_depends_on_its_path_and_on_nothing_else() {
    for_seeds(20, |rng| {
        let (mut addresses, mut seen) = (Addresses::default(), std::collections::BTreeMap::new());
        for _ in 0..200 {
            let path = generate::path(rng);
            let address = addresses.of(path.as_ref());
            assert_eq!(address, path.as_ref().address());
            assert_eq!(address.parent, path.as_ref().parent().unwrap().address().id());
            assert_eq!(seen.entry(address.id()).or_insert(path.clone()), &path);
        }
        assert_ne!(NodePath::root().as_ref().address(), NodePath::reserved().as_ref().address());
    });
}

#[test]
fn an_entry_name_sorts_by_its_stamp_and_is_a_plain_key_under_any_other_parent() {
    for_seeds(500, |rng| {
        let (stamp, born, machine) = (rng.u64(..u64::MAX), generate::day(rng), generate::machine(rng));
        let (name, parent) = (EntryName::new(stamp, born, machine), generate::path(rng));
        assert_eq!((name.born(), name.creator()), (born, machine.creator()));
        let parent_id = parent.as_ref().address().id();
        let text = name.text(parent_id);
        assert_eq!(parent.child(&text).as_ref().entry_name(), Some(name));
        assert_eq!(parent.child("other").child(&text).as_ref().entry_name(), None);
        assert_eq!(EntryName::parse(&garbled(text.as_bytes(), rng), || parent_id), None);
        assert!(text < EntryName::new(stamp + 1, generate::day(rng), generate::machine(rng)).text(parent_id));
    });
}

#[test]
fn only_the_exact_name_of_a_file_parses() {
    for_seeds(500, |rng| {
        let (log, part) = (generate::log_id(rng), [LogPart::Records, LogPart::Data][rng.usize(..2)]);
        let (file, parse) = (log.file(part), |name: &str| LogId::parse(log.machine, log.day, name));
        let (dir, name) = file.rsplit_once('/').unwrap();
        assert_eq!(parse(name), Some((log, part)));
        for litter in [format!("+{name}"), format!("{name} 2"), name.to_uppercase(), "000001.r1.log".into()] {
            assert_eq!(parse(&litter), None);
        }
        let other = String::from_utf8_lossy(&garbled(name.as_bytes(), rng)).into_owned();
        assert!(parse(&other).is_none_or(|(log, part)| log.file(part) == format!("{dir}/{other}")));

        let hash = generate::hash(rng);
        let file = Period::Year(2026).merged_file(log.machine, hash);
        let name = file.rsplit_once('/').unwrap().1;
        assert_eq!(parse_merged(name), Some(hash));
        assert_ne!(parse_merged(&String::from_utf8_lossy(&garbled(name.as_bytes(), rng))), Some(hash));
    });
}

#[test]
fn a_head_reads_back_and_any_change_to_it_is_refused() {
    for_seeds(300, |rng| {
        let head = Head {
            id: generate::machine(rng),
            counter: rng.u64(..),
            name: generate::key(rng),
            host: generate::hash(rng),
            time: generate::time(rng),
            root: rng.u64(..),
            day: rng.bool().then(|| generate::day(rng)),
            logs: (0..rng.u8(..4)).map(|_| generate::cursor(rng)).collect(),
            verified: (0..rng.u8(..4)).map(|_| (generate::machine(rng), generate::position(rng))).collect(),
            on_demand: rng.bool().then(|| [(generate::machine(rng), generate::position(rng))].into()),
            reads: rng.bool().then(|| rng.u32(..)),
        };
        let bytes = encode_checked(&head);
        assert_eq!(decode_checked(&bytes), Ok(head));
        (0..10).for_each(|_| assert!(decode_checked::<Head>(&garbled(&bytes, rng)).is_err()));
    });
}

#[test]
fn a_machine_file_reads_back_unless_it_is_changed_or_newer() {
    for_seeds(300, |rng| {
        let predecessor = rng.bool().then(|| generate::machine(rng));
        let file = MachineFile {
            format: FORMAT,
            features: Vec::new(),
            id: generate::machine(rng),
            predecessor,
            upgraded: rng.bool(),
        };
        let bytes = encode_checked(&file);
        assert_eq!(MachineFile::decode(&bytes), Ok(Some(file.clone())));
        assert!(!matches!(MachineFile::decode(&garbled(&bytes, rng)), Ok(Some(_))));
        let newer = MachineFile { format: FORMAT + 1, ..file.clone() };
        for unknown in [newer, MachineFile { features: vec!["encryption".into()], ..file }] {
            assert_eq!(MachineFile::decode(&encode_checked(&unknown)), Ok(None));
        }
    });
}
