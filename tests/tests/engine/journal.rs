//! No damage to a journal, and no version that is not understood, costs a commit in silence.

use std::ops::Range;

use leaflog::ErrorKind;
use leaflog_format::{decode_checked, encode_checked};
use leaflog_tests::world::{A, B, FOLDER, Machine, STATE, World};
use serde_json::{Value, json};

/// The path of the only journal of a machine, and where each of its frames lies.
pub fn frames(machine: &Machine) -> (String, Vec<Range<usize>>) {
    let files = machine.disk().files(STATE);
    let (name, bytes) = files.iter().rfind(|(name, _)| name.contains("/journal/")).unwrap();
    let mut frames = Vec::new();
    let mut start = 0;
    while let len @ 1.. = u32::from_be_bytes(bytes[start..start + 4].try_into().unwrap()) {
        frames.push(start..start + 8 + len as usize);
        start += 8 + len as usize;
    }
    (format!("{STATE}/{name}"), frames)
}

/// Changes the body of the last frame, and gives it the right CRC.
fn rewrite_last_frame(machine: &Machine, change: impl FnOnce(&mut [u8])) {
    let (path, frames) = frames(machine);
    let [.., before, last] = &frames[..] else { panic!("too few frames") };
    machine.disk().rot(path, |bytes| {
        change(&mut bytes[last.start + 8..last.end]);
        let previous = u32::from_be_bytes(bytes[before.start + 4..before.start + 8].try_into().unwrap());
        let mut crc = crc32fast::Hasher::new_with_initial(previous);
        crc.update(&bytes[last.start + 8..last.end]);
        bytes[last.start + 4..last.start + 8].copy_from_slice(&crc.finalize().to_be_bytes());
    });
}

/// A has crashed with three commits that only its journal holds, and that its saved state does not count.
fn crashed_with_queued_writes() -> World {
    let mut world = World::new(2);
    world[A].disk().rename(FOLDER, "/away");
    for key in ["/a", "/b", "/c"] {
        world[A].put(key, &1).unwrap();
    }
    world[A].disk().kill();
    world[A].stop();
    world[A].disk().rename("/away", FOLDER);
    world
}

/// Checks that the store does not open and that the attempt changes no file, and returns the message.
#[track_caller]
pub fn refusal(machine: &mut Machine, kind: ErrorKind) -> String {
    let before = machine.disk().files(STATE);
    let error = machine.start().unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(machine.disk().files(STATE) == before);
    crate::with_slashes(error)
}

#[test]
fn a_frame_with_a_good_crc_that_does_not_decode_is_an_error_and_cuts_off_no_commit() {
    // The log's number, the count of its records, the length of the answer, the flags, and the last payload.
    for place in [24, 40, 59, 61, usize::MAX] {
        let mut world = crashed_with_queued_writes();
        let (path, _) = frames(&world[A]);
        let good = world[A].disk().get(&path).unwrap();
        rewrite_last_frame(&world[A], |body| match body.get_mut(place) {
            Some(byte) => *byte ^= 0x40,
            None => body[62] ^= 0x40,
        });
        assert!(refusal(&mut world[A], ErrorKind::Damaged).contains(&path), "{place}");
        world[A].disk().put(&path, good);
        world[A].start().unwrap();
        assert_eq!(world.converged(), json!({"a": 1, "b": 1, "c": 1}));
    }
}

#[test]
fn a_frame_of_an_unknown_version_is_refused() {
    let mut world = crashed_with_queued_writes();
    rewrite_last_frame(&world[A], |body| body[0] = 2);
    assert!(refusal(&mut world[A], ErrorKind::Refused).contains("newer Leaflog"));
}

#[test]
fn a_state_of_an_unknown_version_is_refused() {
    let mut world = crashed_with_queued_writes();
    let path = format!("{STATE}/state.json");
    let mut state: Value = decode_checked(&world[A].disk().get(&path).unwrap()).unwrap();
    state.as_object_mut().unwrap().remove("checksum");
    state["machine"]["format"] = json!(3);
    world[A].disk().put(&path, encode_checked(&state));
    assert!(refusal(&mut world[A], ErrorKind::Refused).contains("newer Leaflog"));
}

#[test]
fn any_flipped_byte_before_an_acknowledged_frame_is_an_error_and_nothing_is_overwritten() {
    let world = crashed_with_queued_writes();
    let (path, frames) = frames(&world[A]);
    for place in 0..frames[2].start {
        let mut copy = world[A].fork(1);
        copy.disk().rot(&path, |bytes| bytes[place] ^= 1);
        assert!(refusal(&mut copy, ErrorKind::Damaged).contains(&path), "{place}");
    }
}

#[test]
fn the_advice_for_a_damaged_journal_brings_back_its_whole_commits() {
    let mut world = crashed_with_queued_writes();
    let (path, frames) = frames(&world[A]);
    world[A].disk().rot(&path, |bytes| bytes[frames[1].clone()].fill(0));
    assert!(refusal(&mut world[A], ErrorKind::Damaged).contains("doctor --repair"));
    world[A].disk().remove(format!("{STATE}/state.json"));
    world[A].setup().init(Some("a again"), false).unwrap();
    world[A].start().unwrap();
    assert_eq!(world[A].repair().unwrap().recovered, 2);
    world.deliver(A, B);
    assert_eq!(world[B].tree(), json!({"a": 1, "c": 1}));
}

#[test]
fn a_torn_last_frame_is_the_end() {
    let mut world = crashed_with_queued_writes();
    let (path, frames) = frames(&world[A]);
    world[A].disk().rot(&path, |bytes| bytes[frames[2].start + 20..].fill(0));
    world[A].start().unwrap();
    world[A].put("/d", &1).unwrap();
    assert_eq!(world.converged(), json!({"a": 1, "b": 1, "d": 1}));
}

#[test]
fn a_damaged_frame_hides_no_later_one_from_a_new_cache_and_is_read_from_the_folder() {
    let mut world = World::new(2);
    for key in ["/a", "/b", "/c"] {
        world[A].put(key, &1).unwrap();
    }
    world[A].stop();
    let (path, frames) = frames(&world[A]);
    world[A].disk().rot(&path, |bytes| bytes[frames[1].start + 3] ^= 1);
    world[A].lose_cache();
    assert_eq!(world[A].tree(), json!({"a": 1, "c": 1}));
    // A commit before the first pass must not make the gap look read.
    world[A].put("/d", &1).unwrap();
    assert_eq!(world.converged(), json!({"a": 1, "b": 1, "c": 1, "d": 1}));
}

#[test]
fn doctor_names_a_damaged_frame_of_a_queued_write_and_its_advice_publishes_that_from_the_cache() {
    let mut world = World::new(2);
    world[A].disk().rename(FOLDER, "/away");
    for key in ["/a", "/b", "/c"] {
        world[A].put(key, &1).unwrap();
    }
    world[A].stop();
    world[A].disk().rename("/away", FOLDER);
    let (path, frames) = frames(&world[A]);
    world[A].disk().rot(&path, |bytes| bytes[frames[1].end - 1] ^= 1);
    world[A].start().unwrap();
    assert!(world[A].sync().is_err());
    let findings = world[A].doctor().unwrap().findings;
    assert!(
        findings
            .iter()
            .any(|it| crate::with_slashes(&it.what).contains(&path) && it.advice.contains("agent init")),
        "{findings:?}"
    );
    world[A].stop();
    world[A].disk().remove(format!("{STATE}/state.json"));
    world[A].setup().init(Some("a again"), false).unwrap();
    world[A].start().unwrap();
    world[A].repair().unwrap();
    world.deliver(A, B);
    assert_eq!(world[B].tree(), json!({"a": 1, "b": 1, "c": 1}));
}

#[test]
fn a_damaged_frame_of_one_log_does_not_keep_another_from_being_published_again() {
    let mut world = World::new(1);
    // The first log has its turn, then the second, then the first again.
    for (key, pause) in [("/a", 4), ("/b", 14), ("/c", 0)] {
        world[A].put(key, &1).unwrap();
        world.advance(super::SECOND * pause);
    }
    world[A].stop();
    let (path, frames) = frames(&world[A]);
    world[A].disk().rot(&path, |bytes| bytes[frames[1].start + 3] ^= 1);
    world[A].receive(&(world[A].own_file("000001.log").0, None));
    world[A].start().unwrap();
    assert_eq!(world.converged(), json!({"a": 1, "b": 1, "c": 1}));
}
