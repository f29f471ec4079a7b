//! Records, payloads, blocks and logs.

use fastrand::Rng;
use leaflog_format::bytes::Reader;
use leaflog_format::{
    Facts, Hash, Kind, LogBytes, LogCursor, LogId, Payload, RECORD_BYTES, Record, block_len, decode_block,
};

use crate::{for_seeds, garbled, generate};

/// A log of a few batches, with the facts and the place after each number of them, from none to all.
fn log(rng: &mut Rng, id: &LogId, most_records: usize) -> (LogBytes, Vec<(Facts, LogCursor)>) {
    let (mut bytes, mut prefixes) = (LogBytes::default(), vec![(Facts::default(), LogCursor::start(id))]);
    for _ in 0..rng.usize(1..5) {
        let (count, (mut facts, mut cursor)) =
            (rng.usize(1..=most_records), prefixes.last().unwrap().clone());
        let (batch, _) = generate::facts(rng, count);
        let appended = cursor.encode_batch(&batch);
        bytes.records.extend(appended.records);
        bytes.data.extend(appended.data);
        facts.append(batch);
        prefixes.push((facts, cursor));
    }
    (bytes, prefixes)
}

#[test]
fn a_fact_reads_back_with_its_kind_path_value_and_address() {
    for_seeds(100, |rng| {
        let (facts, said) = generate::facts(rng, 20);
        let id = generate::log_id(rng);
        let read = LogCursor::start(&id).decode_batches(&LogCursor::start(&id).encode_batch(&facts));
        assert_eq!(read.facts.len(), said.len());
        for (fact, (kind, path, value)) in read.facts.iter().zip(said) {
            assert_eq!(
                (fact.record.kind, fact.payload.path, fact.payload.value),
                (kind, path.as_ref(), &value[..])
            );
            assert_eq!(fact.record.address, path.as_ref().address());
            let has_own_id = matches!(kind, Kind::Clear | Kind::Bundle);
            assert_eq!(fact.record.id() != path.as_ref().address().id(), has_own_id);
            let ends_batch = rng.bool();
            assert_eq!(Record::decode(&fact.record.encode(ends_batch)), Ok((*fact.record, ends_batch)));
        }
    });
}

#[test]
fn a_log_reads_back_from_the_end_of_any_batch() {
    for_seeds(40, |rng| {
        let id = generate::log_id(rng);
        let (bytes, prefixes) = log(rng, &id, 60);
        let (all, end) = prefixes.last().unwrap();
        for (before, start) in &prefixes {
            let records = bytes.records[start.records as usize * RECORD_BYTES..].to_vec();
            let (mut cursor, mut facts) = (*start, before.clone());
            let read = cursor.decode_batches(&LogBytes {
                records,
                data: bytes.data[start.data_bytes as usize..].to_vec(),
            });
            for block in &read.blocks {
                let stored = &bytes.data[block.offset as usize..];
                assert_eq!(decode_block(&mut Reader(stored), &mut Vec::new()), block_len(stored));
            }
            facts.append(read.facts);
            assert!(facts == *all);
            assert_eq!((cursor, read.stopped), (*end, None));
        }
    });
}

#[test]
fn a_cut_or_garbled_log_gives_only_whole_true_batches() {
    let mut stopped = 0;
    for_seeds(200, |rng| {
        let id = generate::log_id(rng);
        let (whole, prefixes) = log(rng, &id, 6);
        for _ in 0..10 {
            let mut bytes = whole.clone();
            let part = if rng.bool() { &mut bytes.records } else { &mut bytes.data };
            *part = garbled(part, rng);
            let mut cursor = LogCursor::start(&id);
            let read = cursor.decode_batches(&bytes);
            assert!((read.facts, cursor) == prefixes[read.batch_ends.len()]);
            assert!(
                read.stopped.is_some() || cursor == prefixes.last().unwrap().1,
                "it stopped and gave no reason"
            );
            stopped += usize::from(read.stopped.is_some());
        }
    });
    // A few bits of a zstd frame mean nothing.
    assert!(stopped > 1900, "only {stopped} were noticed");
}

#[test]
fn a_log_under_another_name_holds_nothing() {
    for_seeds(20, |rng| {
        let id = generate::log_id(rng);
        let (bytes, _) = log(rng, &id, 3);
        let others = [
            LogId { number: id.number + 1, ..id },
            LogId { revision: id.revision + 1, ..id },
            LogId { machine: generate::machine(rng), ..id },
        ];
        for other in others {
            assert!(LogCursor::start(&other).decode_batches(&bytes).facts.is_empty());
        }
    });
}

#[test]
fn a_garbled_payload_with_a_matching_hash_is_refused_or_well_formed() {
    let (mut refused, mut accepted) = (0, 0);
    for_seeds(3000, |rng| {
        let (facts, _) = generate::facts(rng, 1);
        let data = LogCursor::default().encode_batch(&facts).data;
        let mut raw = Vec::new();
        decode_block(&mut Reader(&data), &mut raw).unwrap();
        let (record, raw) = (*facts.iter().next().unwrap().record, garbled(&raw, rng));
        assert!(Payload::decode(&record, &raw).is_err());
        let record = Record { hash: Hash::of(&raw), payload_bytes: raw.len() as u32, ..record };
        let Ok(payload) = Payload::decode(&record, &raw) else { return refused += 1 };
        let mut again = Facts::default();
        again.write(&mut Default::default(), record.version, payload);
        assert_eq!(again.iter().next().unwrap().record.hash, record.hash);
        accepted += 1;
    });
    assert!(refused > 500 && accepted > 500, "{refused} refused, {accepted} accepted");
}

#[test]
fn a_record_that_decodes_encodes_to_the_same_bytes() {
    let mut accepted = 0;
    for_seeds(2000, |rng| {
        let bytes = garbled(&generate::facts(rng, 1).0.iter().next().unwrap().record.encode(true), rng);
        if let Ok((record, ends_batch)) = Record::decode(&bytes) {
            assert_eq!(record.encode(ends_batch)[..], bytes);
            accepted += 1;
        }
    });
    assert!((500..1900).contains(&accepted), "{accepted} accepted");
}

#[test]
fn cursors_and_file_references_read_back_and_refuse_a_wrong_length() {
    for_seeds(100, |rng| {
        let (cursor, mut bytes) = (generate::cursor(rng), Vec::new());
        cursor.write(&mut bytes);
        assert_eq!(LogCursor::read(&mut Reader(&bytes)), Ok(cursor));
        assert!(LogCursor::read(&mut Reader(&bytes[..rng.usize(..12)])).is_err());

        let file = generate::file(rng);
        let mut bytes = file.encode();
        assert_eq!((file.kind().file(&bytes), file.kind().blob(&bytes)), (Some(file), Some(file.blob)));
        bytes.resize(if rng.bool() { rng.usize(..73) } else { 74 }, 0);
        assert_eq!(file.kind().file(&bytes), None);
    });
}
