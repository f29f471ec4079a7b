use super::*;
use crate::{Hash, MachineId, Malformed, Sha256};

fn rules() -> TableRules {
    let packs = vec![PackInfo { hash: Hash([1; 16]), bytes: 1000 }; 2];
    TableRules { objects: 2, blocks: 3, block_bytes: 256, packs }
}

/// An object of two blocks that keeps to [`rules`].
fn sound() -> (ObjectRecord, [BlockRecord; 2]) {
    let digest = Sha256([5; 32]);
    let first = BlockRecord {
        pack: 0,
        offset: 0,
        stored_len: 256,
        raw_offset: 0,
        raw_len: 256,
        digest,
        encoding: Encoding::Raw,
    };
    let last = BlockRecord {
        offset: 256,
        stored_len: 20,
        raw_offset: 256,
        raw_len: 44,
        encoding: Encoding::Zstd,
        ..first
    };
    (ObjectRecord { digest, raw_len: 300, first_block: 1, block_count: 2 }, [first, last])
}

fn verdict(change: impl FnOnce(&mut ObjectRecord, &mut [BlockRecord; 2])) -> Result<(), Malformed> {
    let (mut object, mut blocks) = sound();
    change(&mut object, &mut blocks);
    let mut bytes = Vec::new();
    blocks.iter().for_each(|block| block.write(&mut bytes));
    rules().check_object(&object)?;
    rules().read_blocks(&object, &bytes).map(|read| assert_eq!(read, blocks))
}

#[test]
fn records_have_their_stated_widths_and_field_order() {
    let (object, [_, block]) = sound();
    let (mut object_bytes, mut block_bytes) = (Vec::new(), Vec::new());
    object.write(&mut object_bytes);
    BlockRecord { pack: 7, ..block }.write(&mut block_bytes);
    let hex = |bytes: &[u8]| data_encoding::HEXLOWER.encode(bytes);
    let digest = "05".repeat(32);
    assert_eq!((object_bytes.len(), block_bytes.len()), (52, 69));
    assert_eq!(hex(&object_bytes), format!("{digest}{:016x}{:016x}{:08x}", 300, 1, 2));
    assert_eq!(
        hex(&block_bytes),
        format!("{:08x}{:016x}{:016x}{:016x}{:016x}{digest}00", 7, 256, 20, 256, 44)
    );
}

#[test]
fn each_rule_for_an_object_and_its_blocks_rejects_by_itself() {
    type Change = fn(&mut ObjectRecord, &mut [BlockRecord; 2]);
    let cases: [(Change, &str); 13] = [
        (|object, _| object.raw_len = 0, "an object's length is out of range"),
        (|object, _| object.raw_len = u64::MAX, "an object's length is out of range"),
        (|object, _| object.block_count = u32::MAX, "an object's block count is wrong"),
        (|object, _| object.first_block = 2, "an object's blocks lie outside the table"),
        (|object, _| object.first_block = u64::MAX, "an object's blocks lie outside the table"),
        (|_, blocks| blocks[1].raw_offset = 255, "the blocks do not make up their object"),
        (|_, blocks| blocks[1].raw_len = 45, "the blocks do not make up their object"),
        (|_, blocks| blocks[0].stored_len = 255, "a block's stored length is wrong"),
        (|_, blocks| blocks[1].stored_len = u64::MAX, "a block's stored length is wrong"),
        (|_, blocks| blocks[0].pack = 2, "a block is in a pack that is not listed"),
        (|_, blocks| blocks[1].pack = 1, "an object spans packs"),
        (|_, blocks| blocks[1].offset = 981, "a block lies outside its pack"),
        (|_, blocks| blocks[1].offset = u64::MAX, "a block lies outside its pack"),
    ];
    assert_eq!(verdict(|_, blocks| blocks[1].offset = 980), Ok(()));
    for (change, why) in cases {
        assert_eq!(verdict(change), Err(Malformed::Invalid(why)));
    }
}

#[test]
fn objects_must_be_sorted_distinct_and_follow_each_other() {
    let (before, _) = sound();
    let after = |byte, first_block| {
        TableRules::check_order(
            Some(&before),
            &ObjectRecord { digest: Sha256([byte; 32]), first_block, ..before },
        )
    };
    assert_eq!(after(6, 3), Ok(()));
    assert_eq!(after(5, 3), Err(Malformed::Invalid("an object is listed twice")));
    assert_eq!(after(4, 3), Err(Malformed::Invalid("the objects are not sorted")));
    assert_eq!(
        after(6, 2),
        Err(Malformed::Invalid("an object's blocks do not follow those of the one before"))
    );
}

#[test]
fn no_cut_or_changed_byte_of_a_json_file_goes_unnoticed() {
    let current = Current { counter: 3, generation: 2, packs: rules().packs };
    let file = current.encode();
    assert_eq!(Current::decode(&file), Ok(current));
    for at in 0..file.len() {
        assert!(Current::decode(&file[..at]).is_err(), "{at} bytes");
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert!(Current::decode(&changed).is_err(), "byte {at}");
    }
}

#[test]
fn a_loose_file_that_is_cut_or_changed_gives_no_other_bytes() {
    let raw = b"leaf ".repeat(200);
    let digest = Sha256::of(&raw);
    let file = Encoded::new(&raw, digest, 256).into_loose().unwrap();
    let read = |file: &[u8]| Encoded::from_loose(digest, file)?.decode();
    assert!(file.len() < 100);
    assert_eq!(read(&file).as_ref(), Ok(&raw));
    for at in 0..file.len() {
        assert_eq!(read(&file[..at]), Err(Malformed::Short));
        let mut changed = file.clone();
        changed[at] ^= 0xff;
        assert!(read(&changed).is_err(), "byte {at}");
    }
}

#[test]
fn a_manifest_must_add_up_to_what_names_it() {
    let manifest = |lens: &[u64]| Manifest {
        level: 1,
        parts: lens.iter().map(|&len| Part { digest: Sha256([9; 32]), len }).collect(),
    };
    assert_eq!(Manifest::decode(&manifest(&[3, 4]).encode(), 7), Ok(manifest(&[3, 4])));
    for lens in [&[3, 5][..], &[7, 0], &[u64::MAX, 8], &[]] {
        assert!(Manifest::decode(&manifest(lens).encode(), 7).is_err(), "{lens:?}");
    }
}

#[test]
fn litter_is_not_taken_for_one_of_our_names() {
    let (machine, pack) = (MachineId([1; 8]), names::pack_name(Hash([0xab; 16])));
    assert_eq!(names::parse_pack(&pack), Some(Hash([0xab; 16])));
    for litter in [format!("../{pack}"), format!("{pack} 2"), pack.replace("ab", "AB"), "pack-.pack".into()] {
        assert_eq!(names::parse_pack(&litter), None, "{litter}");
    }
    assert_eq!(names::parse_generation("gen-12"), Some(12));
    for litter in ["gen-012", "gen-+12", "gen-12 2", "gen-18446744073709551615"] {
        assert_eq!(names::parse_generation(litter), None, "{litter}");
    }
    assert!(names::is_temporary(machine, &names::temporary(machine, 4)));
    assert!(!names::is_temporary(machine, &format!("{}/draft-4.tmp", names::root(machine))));
}
