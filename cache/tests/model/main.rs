//! Holds the cache against a `BTreeMap`, on a disk that fails, loses power and rots.

mod disk;

use std::collections::BTreeMap;
use std::sync::Arc;

use disk::Disk;
use fastrand::Rng;
use leaflog_cache::{Cache, Change, Error, LongMerge, Merging, Snapshot, Tuning};

type Model = BTreeMap<Vec<u8>, Vec<u8>>;
type Batch = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

const ABOVE_ALL: &[u8] = &[0xff; 9];

fn open(disk: &Disk) -> (Cache, Snapshot) {
    Cache::open(Arc::new(disk.clone()), 1, Tuning::tiny()).unwrap()
}

fn key(rng: &mut Rng) -> Vec<u8> {
    (0..rng.usize(..6)).map(|_| [0, 1, b'a', 0xff][rng.usize(..4)]).collect()
}

fn batch(rng: &mut Rng) -> Batch {
    let (rows, deletions) = (1 << rng.u32(..8), [0.0, 0.1, 0.7][rng.usize(..3)]);
    let value = |rng: &mut Rng| {
        let len = if rng.u8(..) == 0 { 9000 } else { 40 };
        (rng.f32() >= deletions).then(|| vec![rng.u8(..); rng.usize(..len)])
    };
    (0..rows).map(|_| (key(rng), value(rng))).collect()
}

fn numbered(numbers: impl Iterator<Item = u32>, value: Option<&[u8]>) -> Batch {
    numbers.map(|number| (number.to_be_bytes().to_vec(), value.map(Vec::from))).collect()
}

fn changes(batch: &Batch) -> Vec<Change<'_>> {
    batch.iter().map(|(key, value)| (&key[..], value.as_deref())).collect()
}

fn apply(model: &mut Model, batch: Batch) {
    for (key, value) in batch {
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
}

fn contents(snapshot: &Snapshot) -> Result<Model, Error> {
    snapshot
        .range(&[], ABOVE_ALL, false)
        .map(|row| row.map(|(key, value)| (key.into(), value.into())))
        .collect()
}

/// Panics on a wrong answer, and passes on an error.
fn probe(snapshot: &Snapshot, model: &Model, rng: &mut Rng) -> Result<(), Error> {
    let (from, until, reverse) = (key(rng), key(rng), rng.bool());
    for key in [&from, &until] {
        assert_eq!(snapshot.get(key)?, model.get(key).map(Vec::as_slice));
    }
    let within = model.range(from.clone()..).take_while(|(key, _)| **key < until);
    let mut expected: Vec<_> = within.map(|(key, value)| (&key[..], &value[..])).collect();
    if !reverse {
        expected.reverse();
    }
    for row in snapshot.range(&from, &until, reverse) {
        assert_eq!(Some(row?), expected.pop());
    }
    assert_eq!(expected, []);
    Ok(())
}

/// A checkpointed cache of several runs.
fn filled(rng: &mut Rng) -> (Disk, Model) {
    let (disk, mut model) = (Disk::default(), Model::new());
    let (mut cache, mut snapshot) = open(&disk);
    while model.is_empty() || disk.state().files.len() < 3 {
        let batch = batch(rng);
        cache.write(&mut snapshot, &changes(&batch)).unwrap();
        cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
        apply(&mut model, batch);
    }
    (disk, model)
}

#[test]
fn it_reads_as_a_plain_map_through_failures_and_power_cuts() {
    let mut failures = 0;
    let mut long_merges = 0;
    for seed in 0..60 {
        println!("seed {seed}");
        let (rng, disk) = (&mut Rng::with_seed(seed), Disk::default());
        let (mut cache, mut snapshot) = open(&disk);
        let mut model = Model::new();
        let mut earlier = (snapshot.clone(), model.clone());
        let mut may_open_as = vec![Model::new()];
        let mut begun = None;
        let mut merged = None;
        for _ in 0..120 {
            cache.put_off_long_merges(seed % 3 > 0 && rng.u8(..8) > 0);
            let fail_at = disk.state().calls + rng.u64(1..60);
            disk.state().fail_at = Some(fail_at);
            let batch = batch(rng);
            let outcome = match rng.u8(..26) {
                0..10 => cache.write(&mut snapshot, &changes(&batch)).map(|()| apply(&mut model, batch)),
                10..12 => {
                    snapshot.apply(&changes(&batch));
                    apply(&mut model, batch);
                    Ok(())
                }
                12..15 => {
                    may_open_as.push(model.clone());
                    let merging = if rng.bool() { Merging::Lazy } else { Merging::Eager };
                    cache.checkpoint(&mut snapshot, merging).map(|()| may_open_as = vec![model.clone()])
                }
                15..18 => {
                    earlier = (snapshot.clone(), model.clone());
                    Ok(())
                }
                18 => {
                    (snapshot, model) = earlier.clone();
                    Ok(())
                }
                // A long merge goes its three steps, with anything else between them.
                19..25 => {
                    if let Some(mut merged) = merged.take() {
                        long_merges += 1;
                        // Its failure may have come at an earlier step.
                        let finished = cache.finish_long_merge(&mut snapshot, &mut merged);
                        assert!(matches!(finished, Ok(()) | Err(Error::Io(_))), "{finished:?}");
                    } else if begun.is_some() {
                        merged = begun.take().map(LongMerge::run);
                    } else {
                        begun = cache.begin_long_merge(&snapshot);
                    }
                    Ok(())
                }
                _ => {
                    (begun, merged) = (None, None);
                    disk.state().fail_at = None;
                    disk.cut_power(rng);
                    (cache, snapshot) = open(&disk);
                    model = contents(&snapshot).unwrap();
                    assert!(may_open_as.contains(&model), "it did not open at a checkpoint");
                    Ok(())
                }
            };
            if let Err(error) = outcome {
                assert!(matches!(error, Error::Io(_)) && disk.state().calls >= fail_at, "{error}");
                failures += 1;
            }
            probe(&snapshot, &model, rng).unwrap();
            probe(&earlier.0, &earlier.1, rng).unwrap();
        }
        assert_eq!(contents(&snapshot).unwrap(), model);
    }
    assert!(failures > 50, "only {failures} calls failed");
    assert!(long_merges > 30, "only {long_merges} long merges were finished");
}

#[test]
fn damage_is_an_error_or_an_empty_cache_and_never_a_wrong_answer() {
    let (mut emptied, mut refused) = (0, 0);
    for seed in 0..20 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (whole, model) = filled(rng);
        for _ in 0..40 {
            let disk = whole.copy();
            {
                let mut state = disk.state();
                let bytes = &mut rng.choice(state.files.values_mut()).unwrap().bytes;
                let at = rng.usize(..bytes.len());
                match rng.u8(..5) {
                    0 => bytes.truncate(at),
                    1 => bytes[..at].fill(0),
                    2 => bytes.insert(at, 0),
                    _ => bytes[at] ^= 1 << rng.u8(..8),
                }
            }
            let (mut cache, mut snapshot) = open(&disk);
            if contents(&snapshot).is_ok_and(|found| found.is_empty()) {
                emptied += 1;
                continue;
            }
            let mut results: Vec<_> = (0..10).map(|_| probe(&open(&disk).1, &model, rng)).collect();
            // A merge must not turn damage into a run with good checksums.
            let deletions = numbered(0x0202_0000..0x0202_0400, None);
            results.push(cache.write(&mut snapshot, &changes(&deletions)));
            results.push(contents(&snapshot).map(|found| assert_eq!(found, model)));
            for error in results.into_iter().filter_map(Result::err) {
                assert!(matches!(error, Error::Damaged(_)), "{error}");
                refused += 1;
            }
        }
    }
    assert!(emptied > 100 && refused > 100, "{emptied} emptied, {refused} refused");
}

#[test]
fn rows_out_of_order_under_a_good_checksum_are_not_merged() {
    let disk = Disk::default();
    let (mut cache, mut snapshot) = open(&disk);
    snapshot.apply(&[(b"first", Some(b"")), (b"second", Some(b""))]);
    cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
    for (_, run) in disk.state().files.iter_mut().filter(|(name, _)| name.ends_with(".run")) {
        let directory = u32::from_le_bytes(*run.bytes[run.bytes.len() - 8..].first_chunk().unwrap());
        let page_end = run.bytes.len() - 8 - directory as usize - 4;
        let (page, checksum) = run.bytes.split_at_mut(page_end);
        page[2..7].copy_from_slice(b"third");
        checksum[..4].copy_from_slice(&crc32fast::hash(page).to_le_bytes());
    }
    let (mut cache, mut snapshot) = open(&disk);
    let error = cache.write(&mut snapshot, &changes(&numbered(0..1000, Some(b"v")))).unwrap_err();
    assert_eq!(error.to_string(), "the cache is damaged: a run has rows out of order");
}

#[test]
fn a_deleted_directory_is_damage_and_the_cache_can_start_again() {
    let (disk, model) = filled(&mut Rng::with_seed(1));
    let (mut cache, mut snapshot) = open(&disk);
    disk.state().files.clear();
    assert_eq!(contents(&snapshot).unwrap(), model);
    snapshot.apply(&[(b"k", Some(b"v"))]);
    assert!(matches!(cache.checkpoint(&mut snapshot, Merging::Eager), Err(Error::Damaged(_))));

    let mut snapshot = cache.empty();
    snapshot.apply(&[(b"k", Some(b"v"))]);
    cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
    assert_eq!(contents(&open(&disk).1).unwrap(), Model::from([(b"k".into(), b"v".into())]));
}

#[test]
fn another_schema_opens_empty_and_its_checkpoint_clears_the_old_runs() {
    let (disk, _) = filled(&mut Rng::with_seed(2));
    let (mut cache, mut snapshot) = Cache::open(Arc::new(disk.clone()), 2, Tuning::tiny()).unwrap();
    assert!(contents(&snapshot).unwrap().is_empty());
    snapshot.apply(&[(b"k", Some(b"v"))]);
    cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
    assert_eq!(disk.state().files.len(), 2);
}

#[test]
fn opening_writes_nothing_and_an_idle_checkpoint_touches_nothing() {
    let (disk, _) = filled(&mut Rng::with_seed(3));
    let before = disk.state().files.clone();
    let (mut cache, mut snapshot) = open(&disk);
    let calls = disk.state().calls;
    cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
    assert_eq!(disk.state().calls, calls);
    assert!(disk.state().files == before);
}

#[test]
fn runs_stay_few_and_deleted_rows_give_their_space_back() {
    let disk = Disk::default();
    let bytes = || disk.state().files.values().map(|file| file.bytes.len()).sum::<usize>();
    let (mut cache, mut snapshot) = open(&disk);
    for start in (0..10_000).step_by(50) {
        cache.write(&mut snapshot, &changes(&numbered(start..start + 50, Some(&[7; 50])))).unwrap();
        assert!(disk.state().files.len() <= 40);
    }
    cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
    assert!(disk.state().files.len() <= 8);
    let peak = bytes();
    for start in (100..10_000).step_by(50) {
        cache.write(&mut snapshot, &changes(&numbered(start..start + 50, None))).unwrap();
    }
    cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
    assert_eq!(contents(&snapshot).unwrap().len(), 100);
    assert!(bytes() < peak / 20, "{} of {peak} bytes are left", bytes());
}

#[test]
fn rows_beyond_the_reach_of_one_part_are_found() {
    let (mut cache, mut snapshot) = Cache::open(Arc::new(Disk::default()), 1, Tuning::default()).unwrap();
    let batch = numbered(0..5, Some(&vec![7; 6 << 20]));
    cache.write(&mut snapshot, &changes(&batch)).unwrap();
    for (key, value) in &batch {
        assert!(snapshot.get(key).unwrap() == value.as_deref());
    }
}

#[test]
fn a_long_merge_is_put_off_and_outlives_the_writes_and_checkpoints_beside_it() {
    let disk = Disk::default();
    let runs = || disk.state().files.len() - 1;
    let (mut cache, mut snapshot) = open(&disk);
    let mut write = |cache: &mut Cache, start: u32| {
        cache.write(&mut snapshot, &changes(&numbered(start..start + 100, Some(&[7; 50])))).unwrap();
        cache.checkpoint(&mut snapshot, Merging::Eager).unwrap();
        snapshot.clone()
    };
    cache.put_off_long_merges(true);
    let before = (0..8).fold(cache.empty(), |_, number| write(&mut cache, number * 100));
    assert_eq!(runs(), 8);

    let mut merged = cache.begin_long_merge(&before).unwrap().run();
    cache.put_off_long_merges(false);
    let mut after = write(&mut cache, 800);
    cache.finish_long_merge(&mut after, &mut merged).unwrap();
    cache.checkpoint(&mut after, Merging::Eager).unwrap();
    assert_eq!(runs(), 2);
    assert_eq!(contents(&open(&disk).1).unwrap().len(), 900);
}
