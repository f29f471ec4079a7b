//! A machine's own object files are damaged, rolled back, removed or littered.

use leaflog::{ErrorKind, MachineState};
use leaflog_format::Sha256;
use leaflog_tests::host::HOUR;
use leaflog_tests::memfs::Fault;
use leaflog_tests::world::{A, B, difference};

use crate::*;

type Harm = fn(&[u8]) -> Option<Vec<u8>>;

const HARMS: [(&str, Harm); 5] = [
    ("removed", |_| None),
    ("emptied", |_| Some(Vec::new())),
    ("cut", |bytes| Some(bytes[..bytes.len() / 2].to_vec())),
    ("zero-filled", |bytes| Some(vec![0; bytes.len()])),
    ("flipped", |bytes| Some([&bytes[..20], &[!bytes[20]], &bytes[21..]].concat())),
];

const FILES: [(&str, usize); 3] = [("/indexed", MEDIUM), ("/announced", MEDIUM + 1), ("/loose", SMALL)];

/// A has a file in a generation, one in a pack written since, and a loose one.
fn stocked(machines: usize) -> World {
    let world = world(machines);
    for (path, len) in FILES {
        put(&world[A], path, len as u64, len);
        if path == "/indexed" {
            world[A].pack_build(true).unwrap();
        }
    }
    world.settle();
    world
}

/// How many of the files fail to read, after checking that what is served of each is right.
fn unreadable_files(machine: &Machine) -> usize {
    let fails = |(path, len): &&(&str, usize)| {
        let mut served = Vec::new();
        let copied = machine.open_file(path).unwrap().copy_to(&mut served);
        assert!(noise(*len as u64, *len).starts_with(&served), "wrong bytes of {path} were served");
        copied.is_err()
    };
    FILES.iter().filter(fails).count()
}

/// Calls `check` with a fresh world for each harm to each of A's object files whose name has one of `parts`.
fn each_harm(machines: usize, victim: usize, parts: &[&str], check: impl Fn(&mut World, &str, &str)) {
    let names: Vec<_> =
        parts.iter().flat_map(|part| objects(&stocked(machines)[A], part).into_keys()).collect();
    assert!(names.len() >= parts.len());
    for name in names {
        for (how, harm) in HARMS {
            let mut world = stocked(machines);
            world[victim].receive(&(name.clone(), harm(&world[A].folder()[&name]).map(Into::into)));
            println!("{name} is {how}");
            check(&mut world, &name, how);
        }
    }
}

#[test]
fn a_bad_pack_or_loose_file_is_named_never_served_or_built_over_and_a_good_copy_clears_it() {
    each_harm(2, A, &[".pack", "/loose/"], |world, name, _| {
        assert_eq!(unreadable_files(&world[A]), 1);
        let problems = world[A].verify(Level::Content, false).unwrap().problems;
        assert_eq!((names(&problems), problems[0].damaged), (vec![name], true));
        world[A].start().unwrap();
        world[A].catch_up().unwrap();
        assert_eq!(names(&world[A].problems()), [name]);
        assert!(world[A].status().unwrap().machines.iter().any(|it| it.state == MachineState::Damaged));

        let before = objects(&world[A], "");
        assert_eq!(kind(world[A].pack_build(false)), ErrorKind::Damaged);
        assert_eq!(kind(world[A].pack_retire_loose(false, 0)), ErrorKind::Damaged);
        assert!(world[A].maintain().err().is_none_or(|error| error.kind() == ErrorKind::Damaged));
        assert!(before.iter().all(|(name, bytes)| objects(&world[A], "").get(name) == Some(bytes)));

        world[A].receive(&(name.into(), Some(world[B].folder()[name].clone())));
        world[A].catch_up().unwrap();
        assert_eq!((world[A].problems(), unreadable_files(&world[A])), (vec![], 0));
        world.collect();
        assert_sound(&world[A]);
    });
}

#[test]
fn a_peers_bad_file_is_named_and_never_served_and_a_good_copy_clears_it() {
    each_harm(2, B, &[".pack", "/loose/", "/gen-", "CURRENT"], |world, name, _| {
        let holds_bytes = name.ends_with(".pack") || name.contains("/loose/");
        assert_eq!(unreadable_files(&world[B]), usize::from(holds_bytes));
        assert_eq!(names(&world[B].verify(Level::Content, false).unwrap().problems), [name]);
        world.deliver(A, B);
        assert_eq!((world[B].problems(), unreadable_files(&world[B])), (vec![], 0));
    });
}

#[test]
fn a_peers_first_build_that_was_cut_off_before_its_current_is_no_problem() {
    let world = world(2);
    put(&world[A], "/loose", 1, SMALL);
    world.settle();
    world[A].pack_build(true).unwrap();
    let is_before_the_cut = |name: &str| name.contains("/objects/") && !name.ends_with("CURRENT");
    let deliveries = world.undelivered(A, B);
    let written = deliveries.iter().filter(|(name, bytes)| is_before_the_cut(name) && bytes.is_some());
    written.for_each(|file| world[B].receive(file));
    let has = |part: &str| world[B].files_in(&world[A].dir()).keys().any(|name| name.contains(part));
    assert!(has("/gen-") && !has("CURRENT"));
    assert_eq!(world[B].verify(Level::Content, false).unwrap().problems, []);
    assert!(world[B].is_complete());
}

#[test]
fn storing_the_content_again_heals_it_everywhere() {
    each_harm(1, A, &[".pack", "/loose/"], |world, _, _| {
        assert_eq!(world[A].pack_doctor().unwrap().broken_references, 1);
        FILES.iter().for_each(|&(path, len)| _ = put(&world[A], path, len as u64, len));
        assert_eq!(unreadable_files(&world[A]), 0);
        world[A].maintain().unwrap();
        assert_sound(&world[A]);
        assert_eq!(unreadable_files(&world[A].newcomer()), 0);
    });
}

#[test]
fn a_bad_index_or_current_hides_nothing_and_is_published_again() {
    each_harm(1, A, &["/gen-", "CURRENT"], |world, name, _| {
        assert_eq!(unreadable_files(&world[A]), 0);
        assert_eq!(unreadable_files(&world[A].newcomer()), 0);
        assert_eq!(names(&world[A].pack_doctor().unwrap().problems), [name]);
        world[A].maintain().unwrap();
        assert_sound(&world[A]);
    });
}

#[test]
fn old_files_that_come_back_change_nothing_and_go_again() {
    let mut world = stocked(1);
    let old = objects(&world[A], "");
    world[A].pack_build(false).unwrap();
    world.collect();
    let new = objects(&world[A], "");
    old.into_iter().for_each(|(name, bytes)| world[A].receive(&(name, Some(bytes))));
    world[A].start().unwrap();
    world[A].sync().unwrap();
    assert!(objects(&world[A], "CURRENT").iter().all(|(name, bytes)| new[name] == *bytes));
    assert_eq!(unreadable_files(&world[A]), 0);
    world[A].maintain().unwrap();
    assert_eq!(difference(&new, &objects(&world[A], "")).len(), 0);
}

#[test]
fn nothing_comes_to_depend_on_a_removed_file_that_has_come_back() {
    for len in [SMALL, MEDIUM] {
        let world = world(1);
        let bytes = put(&world[A], "/file", 1, len);
        let mut old = objects(&world[A], "");
        old.retain(|name, _| !name.ends_with("CURRENT"));
        world[A].remove("/file").unwrap();
        world.collect();
        old.iter().for_each(|(name, bytes)| world[A].receive(&(name.clone(), Some(bytes.clone()))));
        world[A].disk().take_written();
        put(&world[A], "/file", 1, len);
        // The sync tool still holds a deletion for each file that has not been written since.
        let written = world[A].disk().take_written();
        old.retain(|name, _| !written.contains(std::path::Path::new(&on_disk(name))));
        old.into_keys().for_each(|name| world[A].receive(&(name, None)));
        assert_reads(&world[A], "/file", &bytes);
    }
}

#[test]
fn a_removed_pack_shows_in_the_status_without_a_verify() {
    let world = stocked(1);
    let (pack, _) = objects(&world[A], ".pack").pop_first().unwrap();
    world[A].receive(&(pack.clone(), None));
    world[A].sync().unwrap();
    assert_eq!(names(&world[A].problems()), [pack]);
}

#[test]
fn a_file_that_is_lost_for_good_stops_being_damage_once_it_is_deleted_and_collected() {
    each_harm(1, A, &[".pack", "/loose/"], |world, _, _| {
        assert!(!world[A].pack_doctor().unwrap().problems.is_empty());
        let lost = FILES.iter().find(|(path, _)| read(&world[A], path).is_err()).unwrap().0;
        world[A].remove(lost).unwrap();
        world.collect();
        assert_sound(&world[A]);
    });
}

#[test]
fn a_block_that_rots_unseen_is_named_by_the_doctor() {
    let world = world(1);
    put(&world[A], "/file", 1, MEDIUM);
    world[A].pack_build(true).unwrap();
    let (pack, _) = objects(&world[A], ".pack").pop_first().unwrap();
    world[A].disk().rot(on_disk(&pack), |bytes| bytes[5000] ^= 1);
    assert_eq!(kind(read(&world[A], "/file")), ErrorKind::Damaged);
    let health = world[A].pack_doctor().unwrap();
    let [block] = &health.damaged_blocks[..] else { panic!("{health:?}") };
    assert!(block.file == pack && (5000 - 1024..=5000).contains(&block.offset), "{block:?}");
}

#[test]
fn nothing_is_collected_while_a_log_that_may_need_it_is_missing() {
    let mut world = stocked(1);
    world[A].seal().unwrap();
    world.advance(HOUR * 24);
    world[A].sync().unwrap();
    world[A].stop();
    let logs: Vec<_> = world[A].folder().into_keys().filter(|name| name.ends_with(".log")).collect();
    logs.into_iter().for_each(|log| world[A].receive(&(log, None)));
    world[A].lose_cache();
    world[A].catch_up().unwrap();
    let before = objects(&world[A], "");
    assert!(world[A].compact(true).is_err() && world[A].pack_build(true).is_err());
    let _ = world[A].maintain();
    assert!(objects(&world[A], "") == before);
}

#[test]
fn repair_takes_conflict_copies_and_what_a_peer_has_stored_too() {
    let world = stocked(2);
    put(&world[B], "/same", MEDIUM as u64, MEDIUM);
    world.settle();
    let shared = objects(&world[B], ".pack").pop_first().unwrap().1;
    let mut copies = Vec::new();
    for (name, bytes) in objects(&world[A], ".pack").into_iter().chain(objects(&world[A], "/loose/")) {
        world[A].receive(&(name.clone(), Some(bytes[..50].to_vec().into())));
        copies.push((format!("{name} 3"), Some(bytes[..60].to_vec().into())));
        copies.extend((bytes != shared).then(|| (format!("{name} 2"), Some(bytes))));
    }
    copies.iter().for_each(|copy| world[A].receive(copy));
    assert_eq!(unreadable_files(&world[A]), 2, "the peer's bytes serve meanwhile");
    let repaired = world[A].repair().unwrap();
    assert_eq!((repaired.recovered, repaired.lost), (3, vec![]));
    assert_sound(&world[A]);
    assert_eq!(unreadable_files(&world[A]), 0);
    world.collect();
    assert_sound(&world[A]);
    assert!(copies.iter().all(|(name, bytes)| world[A].folder().get(name) == bytes.as_ref()));
}

#[test]
fn the_doctor_names_the_paths_that_are_lost_and_a_repair_deletes_nothing() {
    each_harm(1, A, &[".pack", "/loose/"], |world, _, _| {
        let lost = FILES.iter().find(|(path, _)| read(&world[A], path).is_err()).unwrap().0;
        let names_only_it = |text: String| {
            FILES.iter().all(|(path, _)| text.contains(&format!(" {path}")) == (*path == lost))
        };
        let findings = world[A].doctor().unwrap().findings;
        assert!(names_only_it(findings.iter().map(|finding| &*finding.what).collect()), "{findings:?}");
        let before = objects(&world[A], "");
        let repaired = world[A].repair().unwrap();
        assert!(names_only_it(format!(" {}", repaired.lost.join(" "))), "{repaired:?}");
        assert!(objects(&world[A], "") == before);
    });
}

#[test]
fn litter_is_neither_read_nor_removed() {
    let mut world = stocked(1);
    let mut litter = Files::new();
    for (name, bytes) in objects(&world[A], "") {
        let (dir, last) = name.rsplit_once('/').unwrap();
        let names =
            [".DS_Store".into(), format!("{last} 2"), format!(".{last}.icloud"), format!("{last}.tmp")];
        let beside = [
            format!("{dir} 2/{last}"),
            format!("{dir}/{}", last.to_uppercase().replace("CURRENT", "current")),
        ];
        litter.extend(
            names
                .map(|name| format!("{dir}/{name}"))
                .into_iter()
                .chain(beside)
                .map(|name| (name, bytes.clone())),
        );
    }
    litter.iter().for_each(|(name, bytes)| world[A].receive(&(name.clone(), Some(bytes.clone()))));
    assert_sound(&world[A]);
    world[A].pack_build(false).unwrap();
    assert_eq!(unreadable_files(&world[A]), 0);
    FILES.iter().for_each(|(path, _)| _ = world[A].remove(path).unwrap());
    world.collect();
    world.advance(HOUR);
    world[A].maintain().unwrap();
    assert_sound(&world[A]);
    assert!(litter.iter().all(|(name, bytes)| world[A].folder().get(name) == Some(bytes)));
    assert!(objects(&world[A], ".pack").keys().all(|name| litter.contains_key(name)));
}

#[test]
fn a_full_disk_is_named_and_leaves_no_temporary_file() {
    let world = stocked(1);
    world[A].disk().fail_after(40, Fault::Full);
    let error = world[A].put_file("/new", &noise(9, LARGE)[..]).unwrap_err();
    assert!(error.to_string().contains("free some space"), "{error}");
    assert_eq!(kind(world[A].pack_build(false)), ErrorKind::Io);
    assert!(world[A].folder().keys().all(|name| !name.ends_with(".tmp")));
    assert_eq!(unreadable_files(&world[A]), 0);
    world[A].disk().heal();
    put(&world[A], "/new", 9, LARGE);
    assert_sound(&world[A]);
}

#[test]
fn a_block_is_not_decompressed_past_its_stated_length() {
    let world = world(1);
    let bytes = put(&world[A], "/file", 1, SMALL);
    let (name, _) = objects(&world[A], &Sha256::of(&bytes).to_string()).pop_first().unwrap();
    // A zstd frame that does not state its length: 200,000 runs of 128 KiB, which is 26 GB.
    let runs = [0x02, 0x00, 0x10, 0x41].repeat(200_000);
    let frame = [&[0x28, 0xB5, 0x2F, 0xFD, 0x00, 0x58], &runs[..], &[0x03, 0x00, 0x10, 0x41]].concat();
    for stated in [SMALL as u32, 1 << 20, u32::MAX] {
        let file = [&[0][..], &stated.to_be_bytes(), &(frame.len() as u32).to_be_bytes(), &frame].concat();
        world[A].receive(&(name.clone(), Some(file.into())));
        assert_eq!(kind(read(&world[A], "/file")), ErrorKind::Damaged);
    }
}
