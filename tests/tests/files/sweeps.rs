//! Every file call of storing, building and retiring fails in turn, and the power is cut at each.

use std::cell::Cell;

use fastrand::Rng;
use leaflog_tests::memfs::Fault;
use leaflog_tests::sweep::sweep;
use leaflog_tests::world::A;

use crate::*;

const FILES: [(&str, usize); 3] = [("/packed", 6000), ("/retired", SMALL), ("/loose", SMALL + 1)];

/// A has a generation that alone holds two files, and a loose third.
fn stocked() -> World {
    let world = world(1);
    for (path, len) in FILES {
        put(&world[A], path, len as u64, len);
        if path == "/retired" {
            world[A].pack_build(true).unwrap();
            world[A].pack_retire_loose(true, 1).unwrap();
        }
    }
    world
}

fn read_all(machine: &Machine) {
    machine.catch_up().unwrap();
    FILES.iter().for_each(|&(path, len)| assert_reads(machine, path, &noise(len as u64, len)));
}

/// After each fault the files must read whole, and `finish` must then bring the work to its end. Every other
/// time, the power goes during a second attempt before that.
fn sweep_a(
    mut world: World,
    work: impl Fn(&Machine) -> leaflog::Result<()>,
    finish: impl Fn(&Machine, bool),
) {
    let work = |machine: &Machine| machine.catch_up().and_then(|_| work(machine));
    let started = |machine: &Machine| {
        let mut copy = machine.fork(3);
        copy.start().unwrap();
        copy
    };
    world[A].stop();
    let rehearsal = started(&world[A]);
    let (calls, seed) = (rehearsal.disk().trace(|| work(&rehearsal)).1.len() as u64, Cell::new(0));
    let runs = sweep(&world[A], work, |machine, acknowledged| {
        read_all(machine);
        let mut rng = Rng::with_seed(seed.replace(seed.get() + 1));
        let again = rng.bool().then(|| {
            let mut copy = started(machine);
            copy.disk().fail_after(rng.u64(..calls), Fault::Kill);
            let acknowledged = work(&copy).is_ok() || acknowledged;
            copy.disk().heal();
            copy.cut_power(Some(&mut rng));
            copy.start().unwrap();
            read_all(&copy);
            (copy, acknowledged)
        });
        let (machine, acknowledged) =
            again.as_ref().map_or((machine, acknowledged), |(copy, done)| (copy, *done));
        finish(machine, acknowledged);
        read_all(machine);
        assert_eq!(machine.pack_doctor().unwrap().problems, []);
    });
    println!("{runs} runs");
}

fn assert_tidy(machine: &Machine) {
    let files = machine.disk().files(on_disk(&format!("{}/objects", machine.dir())));
    let count = |part| files.keys().filter(|name| name.contains(part)).count();
    let packs = machine.pack_doctor().unwrap().packs as usize;
    assert_eq!([count("gen-"), count(".tmp"), count(".pack")], [3, 0, packs], "{:?}", files.keys());
}

#[test]
fn storing_survives_every_fault() {
    for len in [SMALL, 7000] {
        let bytes = noise(9, len);
        let work = |machine: &Machine| machine.put_file("/new", &bytes[..]).map(drop);
        sweep_a(stocked(), work, |machine, acknowledged| {
            match read(machine, "/new") {
                Ok(read) => assert!(read == bytes),
                Err(error) => assert!(!acknowledged && error.kind() == ErrorKind::NotFound, "{error}"),
            }
            // What the first attempt left must be made durable before the second relies on it.
            work(machine).unwrap();
            let mut after = machine.fork(3);
            after.cut_power(None);
            after.start().unwrap();
            after.catch_up().unwrap();
            assert_reads(&after, "/new", &bytes);
        });
    }
}

#[test]
fn an_incremental_build_survives_every_fault_and_a_rerun_finishes_it() {
    sweep_a(
        stocked(),
        |machine| machine.pack_build(true).map(drop),
        |machine, _| {
            machine.pack_build(true).unwrap();
            assert_tidy(machine);
            assert_eq!(machine.pack_retire_loose(false, 1).unwrap().retained, 0);
        },
    );
}

#[test]
fn a_rewrite_survives_every_fault_and_a_rerun_finishes_it() {
    sweep_a(
        stocked(),
        |machine| machine.pack_build(false).map(drop),
        |machine, _| {
            machine.pack_build(false).unwrap();
            assert_tidy(machine);
        },
    );
}

#[test]
fn retiring_survives_every_fault_and_a_rerun_finishes_it() {
    let world = stocked();
    put(&world[A], "/another", 9, SMALL);
    world[A].pack_build(true).unwrap();
    sweep_a(
        world,
        |machine| machine.pack_retire_loose(true, 1).map(drop),
        |machine, _| {
            machine.pack_retire_loose(true, 1).unwrap();
            assert_eq!(objects(machine, "/loose/").len(), 0);
        },
    );
}

#[test]
fn collecting_unprompted_survives_every_fault_and_is_taken_up_again() {
    let world = stocked();
    let mut abandoned = world[A].create_file().unwrap();
    std::io::Write::write_all(&mut abandoned, &noise(9, 7000)).unwrap();
    drop(abandoned.finish().unwrap());
    world[A].seal().unwrap();
    let packs = objects(&world[A], ".pack").len();
    sweep_a(
        world,
        |machine| machine.maintain().map(drop),
        |machine, _| {
            machine.computer.clock.advance(leaflog_tests::host::HOUR);
            machine.maintain().unwrap();
            assert_eq!(objects(machine, ".pack").len(), packs - 1);
        },
    );
}
