//! Day indexes, merged tables, Bloom filters, and the indexes above them.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use leaflog_format::bytes::Reader;
use leaflog_format::index::{
    Branch, DayIndex, DayMeta, DayRows, FileId, Filter, Hit, LogEntry, MergedRef, MergedTable, MergedWriter,
    NARROW_ROW_BYTES, Part, Place, Root, WIDE_ROW_BYTES,
};
use leaflog_format::{
    Day, Fact, Hash, Kind, LogBytes, LogCursor, LogId, LogRead, MachineId, Malformed, Payload, Period,
    decode_block,
};

use crate::{for_seeds, garbled, generate};

const MACHINE: MachineId = MachineId([7; 8]);

struct SealedDay {
    meta: DayMeta,
    logs: BTreeMap<u32, (LogBytes, LogRead)>,
    bytes: Vec<u8>,
    part: Part,
}

impl SealedDay {
    fn new<const N: usize>(rng: &mut Rng, day: Day, most_records: usize) -> SealedDay {
        let (mut rows, mut ids, mut others) = (DayRows::<N>::default(), Vec::new(), Vec::new());
        let (mut entries, mut logs) = (Vec::new(), BTreeMap::new());
        for number in [1, 2, 5] {
            let id = LogId { machine: MACHINE, day, number, revision: rng.u32(1..3) };
            // A log that was compacted away has no records.
            let count = if rng.u8(..4) == 0 { 0 } else { rng.usize(..most_records) };
            let mut end = LogCursor::start(&id);
            let bytes = end.encode_batch(&generate::facts(rng, count).0);
            let read = LogCursor::start(&id).decode_batches(&bytes);
            let added = rows.add_log(number, &read, &|_| true);
            ids.extend(added.0);
            others.extend(added.1);
            entries.push(LogEntry {
                first_end: end,
                id,
                end,
                records_hash: Hash::of(&bytes.records),
                data_hash: Hash::of(&bytes.data),
                copied_into: (0..rng.u32(..3)).map(|n| Day::new(day.number() + n + 1).unwrap()).collect(),
                collected: (0..rng.u8(..3)).map(|n| Hash([n; 16])).collect(),
            });
            logs.insert(number, (bytes, read));
        }
        let meta = DayMeta {
            machine: MACHINE,
            day,
            revision: rng.u32(1..3),
            first_hash: generate::hash(rng),
            sealed_at: generate::time(rng),
            wide: N == WIDE_ROW_BYTES,
            logs: entries,
        };
        let mut bytes = Vec::new();
        let mut writer = rows.writer(&mut bytes);
        ids.sort_unstable();
        others.sort_unstable();
        ids.iter().for_each(|row| writer.id_row(row).unwrap());
        others.iter().for_each(|row| writer.other_row(row).unwrap());
        let part = writer.finish(&meta).unwrap();
        SealedDay { meta, logs, bytes, part }
    }

    fn of_either_form(rng: &mut Rng, day: u32, most_records: usize) -> SealedDay {
        let new =
            if rng.bool() { SealedDay::new::<WIDE_ROW_BYTES> } else { SealedDay::new::<NARROW_ROW_BYTES> };
        new(rng, Day::new(day).unwrap(), most_records)
    }

    fn open<'a>(&self, bytes: &'a [u8]) -> Result<DayIndex<&'a [u8]>, Malformed> {
        DayIndex::open(bytes, MACHINE, self.meta.day, self.part.index)
    }

    fn facts(&self) -> BTreeMap<Place, Fact<'_>> {
        let places = |log| (0..).map(move |record| Place { log, record });
        self.logs.iter().flat_map(|(&log, (_, read))| places(log).zip(read.facts.iter())).collect()
    }
}

#[test]
fn the_by_id_table_finds_every_record_and_its_payload_in_both_forms() {
    for_seeds(12, |rng| {
        let day = SealedDay::of_either_form(rng, 20_000, 250);
        let (index, facts) = (day.open(&day.bytes).unwrap(), day.facts());
        assert_eq!((&index.meta, index.verify(), day.part.records), (&day.meta, Ok(()), facts.len() as u64));
        let mut registers = BTreeMap::<Hash, Vec<Hash>>::new();
        facts.values().for_each(|fact| registers.entry(fact.record.id()).or_default().push(fact.record.hash));
        for (id, mut expected) in registers {
            let payload_hash = |hit| match hit {
                Hit::Narrow(version, place) => {
                    let blocks = day.logs[&place.log].1.blocks.iter();
                    let block = blocks.rev().find(|block| block.first_record <= place.record);
                    assert_eq!(
                        (index.block(place).ok().as_ref(), version),
                        (block, facts[&place].record.version)
                    );
                    facts[&place].record.hash
                }
                Hit::Wide { record, log, block, offset } => {
                    let mut raw = Vec::new();
                    decode_block(&mut Reader(&day.logs[&log].0.data[block as usize..]), &mut raw).unwrap();
                    Payload::decode(&record, &raw[offset as usize..][..record.payload_bytes as usize])
                        .unwrap();
                    record.hash
                }
            };
            let mut found: Vec<_> = index.by_id(id).unwrap().into_iter().map(payload_hash).collect();
            found.sort();
            expected.sort();
            assert_eq!(found, expected);
            assert_eq!(index.by_id(generate::hash(rng)), Ok(Vec::new()));
        }
    });
}

#[test]
fn the_by_parent_table_leads_to_every_child_also_one_that_is_only_implied() {
    for_seeds(30, |rng| {
        let day = SealedDay::of_either_form(rng, 20_000, 30);
        let (index, facts) = (day.open(&day.bytes).unwrap(), day.facts());
        for (place, fact) in &facts {
            assert!(index.by_parent(fact.record.address.parent).unwrap().contains(place));
            for child in fact.payload.path.descent().skip(1) {
                let edges = index.by_parent(child.address().parent).unwrap();
                assert!(edges.iter().any(|edge| child.contains(facts[edge].payload.path)), "{child} is lost");
            }
        }
    });
}

#[test]
fn the_tables_of_entries_hold_exactly_their_links_containers_and_tombstones() {
    for_seeds(60, |rng| {
        let day = SealedDay::of_either_form(rng, 20_000, 30);
        let (index, facts) = (day.open(&day.bytes).unwrap(), day.facts());
        let of_kind = |kind| facts.iter().filter(move |(_, fact)| fact.record.kind == kind);
        let mut containers: Vec<_> = of_kind(Kind::Entry).map(|(_, fact)| fact.record.id()).collect();
        containers.sort();
        assert_eq!(index.containers().collect::<Result<Vec<_>, _>>().as_ref(), Ok(&containers));

        let entry = generate::entry(rng);
        let (id, creator) = (entry.as_ref().address().id(), entry.as_ref().entry_name().unwrap().creator());
        assert_eq!(index.lacks_container(id), Ok(!containers.contains(&id)));
        let pointing = facts
            .iter()
            .filter(|(_, fact)| fact.record.kind.target(fact.payload.value) == Some(entry.as_ref()));
        assert_eq!(index.by_target(id), Ok(pointing.map(|(place, _)| *place).collect()));
        let by_creator = of_kind(Kind::Tombstone)
            .filter(|(_, fact)| fact.payload.path.entry_name().unwrap().creator() == creator);
        let tombstones: BTreeSet<_> = by_creator.map(|(place, fact)| (fact.record.id(), *place)).collect();
        assert_eq!(index.tombstones(creator), Ok(tombstones.into_iter().collect()));
    });
}

#[test]
fn a_garbled_day_index_fails_its_check_and_never_gives_a_wrong_answer() {
    let mut opened = 0;
    for_seeds(6, |rng| {
        let day = SealedDay::of_either_form(rng, 20_000, 500);
        let (whole, facts) = (day.open(&day.bytes).unwrap(), day.facts());
        assert!(DayIndex::open(&day.bytes[..], MACHINE, Day::default(), day.part.index).is_err());
        for _ in 0..50 {
            let bytes = garbled(&day.bytes, rng);
            let Ok(index) = day.open(&bytes) else { continue };
            assert!(index.verify().is_err());
            for record in facts.values().step_by(20).map(|fact| fact.record) {
                let (id, parent) = (record.id(), record.address.parent);
                assert!(index.by_id(id).ok().is_none_or(|hits| Ok(hits) == whole.by_id(id)));
                assert!(
                    index.by_parent(parent).ok().is_none_or(|edges| Ok(edges) == whole.by_parent(parent))
                );
            }
            opened += 1;
        }
    });
    assert!(opened > 20, "only {opened} had their damage outside the first page and the trailer");
}

#[test]
fn a_merged_table_names_the_days_of_each_highest_record_and_of_each_parent() {
    for_seeds(20, |rng| {
        let days: Vec<_> = (20_000..20_004).map(|day| SealedDay::of_either_form(rng, day, 40)).collect();
        let (mut rows, mut bytes) = (Vec::new(), Vec::new());
        let (mut versions, mut parents) =
            (BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for day in &days {
            rows.extend(day.open(&day.bytes).unwrap().merged_rows().map(Result::unwrap));
            for Fact { record, payload, .. } in day.facts().into_values() {
                // Bundles never beat one another, so the table names the day of each.
                versions
                    .entry(record.id())
                    .or_default()
                    .entry(Some(record.version).filter(|_| record.kind != Kind::Bundle))
                    .or_default()
                    .insert(day.meta.day);
                payload.path.descent().skip(1).for_each(|child| {
                    _ = parents.entry(child.address().parent).or_default().insert(day.meta.day)
                });
            }
        }
        rows.sort_unstable();
        let mut writer = MergedWriter::new(&mut bytes, rows.len());
        rows.iter().for_each(|row| writer.row(row).unwrap());
        let file = writer.finish().unwrap();
        let table = MergedTable::open(&bytes[..], file).unwrap();
        for (id, mut by_version) in versions {
            assert_eq!(table.days_of_node(id), Ok(by_version.pop_last().unwrap().1.into_iter().collect()));
        }
        for (parent, days) in parents {
            assert_eq!(table.days_of_parent(parent), Ok(days.into_iter().collect()));
        }
        assert_eq!(table.days_of_node(generate::hash(rng)), Ok(Vec::new()));
        assert!(MergedTable::open(&garbled(&bytes, rng)[..], file).and_then(|table| table.verify()).is_err());
    });
}

fn branch(rng: &mut Rng, period: Period) -> Branch {
    let file = |rng: &mut Rng| FileId { hash: generate::hash(rng), bytes: rng.u64(..) };
    let mut branch = Branch::new(MACHINE, period);
    branch.sequence = rng.u64(..);
    branch.merged = rng.bool().then(|| MergedRef { file: file(rng), records: rng.u64(..) });
    for _ in 0..rng.u8(..20) {
        let label = rng.u16(1..32) + if period == Period::All { 2000 } else { 0 };
        let Some(period) = period.child(label) else { continue };
        let (index, max_version) = (file(rng), generate::version(rng));
        branch.set(Part { period, index, max_version, records: rng.u64(..), days: rng.u32(..) });
    }
    branch
}

#[test]
fn a_year_or_month_index_reads_back_only_as_the_file_that_its_parent_names() {
    for_seeds(200, |rng| {
        let period = Period::down_to(generate::day(rng))[rng.usize(1..3)];
        let (branch, other) = (branch(rng, period), branch(rng, period));
        let (bytes, file) = branch.encode();
        let part = branch.as_part(file);
        assert_eq!(Branch::decode(&bytes[..], MACHINE, &part), Ok(branch));
        assert!(Branch::decode(&other.encode().0[..], MACHINE, &part).is_err());
        assert!(Branch::decode(&bytes[..], generate::machine(rng), &part).is_err());
        (0..10).for_each(|_| assert!(Branch::decode(&garbled(&bytes, rng)[..], MACHINE, &part).is_err()));
    });
}

#[test]
fn a_root_reads_back_and_any_change_to_it_is_refused() {
    for_seeds(200, |rng| {
        let root = Root {
            years: branch(rng, Period::All),
            sealed: generate::day(rng),
            horizon: generate::time(rng),
            evidence: (0..rng.u8(..4)).map(|_| (generate::machine(rng), generate::position(rng))).collect(),
        };
        let (bytes, file) = root.encode();
        assert_eq!(Root::decode(&bytes[..], MACHINE), Ok((root, file)));
        assert!(Root::decode(&bytes[..], generate::machine(rng)).is_err());
        (0..10).for_each(|_| assert!(Root::decode(&garbled(&bytes, rng)[..], MACHINE).is_err()));
    });
}

/// If this fails after a change of crate or platform, filters in existing folders would hide records.
#[test]
fn the_bloom_filter_has_these_exact_bytes() {
    let mut filter = Filter::new(8);
    (0..8).for_each(|n| filter.insert(Hash([n; 16])));
    let golden = concat!(
        "01",                                                               // the crate's version of the layout
        "0a00000000000000",                                                 // bytes of bitmap
        "07000000",                                                         // hash functions
        "6c6561666c6f6720626c6f6f6d20312e4c4541464c4f4720424c4f4f4d20322e", // the seed
        "77ad2d4253d101bb8957",
    );
    assert_eq!(data_encoding::HEXLOWER.encode(filter.bytes()), golden);
}

#[test]
fn a_bloom_filter_never_denies_a_key_and_seldom_invents_one() {
    for_seeds(3, |rng| {
        let keys: Vec<_> = (0..2000).map(|_| generate::hash(rng)).collect();
        let mut filter = Filter::new(keys.len());
        keys.iter().for_each(|key| filter.insert(*key));
        let filter = Filter::decode(filter.bytes().to_vec()).unwrap();
        assert!(keys.iter().all(|key| filter.may_contain(*key)));
        let invented = (0..5000).filter(|_| filter.may_contain(generate::hash(rng))).count();
        assert!(invented < 100, "{invented} in 5000");
    });
}

#[test]
fn a_garbled_bloom_filter_is_refused_or_still_works_as_a_set() {
    for_seeds(2000, |rng| {
        if let Ok(mut filter) = Filter::decode(garbled(Filter::new(4).bytes(), rng)) {
            let key = generate::hash(rng);
            filter.insert(key);
            assert!(filter.may_contain(key));
        }
    });
}
