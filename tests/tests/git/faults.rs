//! Each I/O call of a push or a recompaction fails in turn, and then one of the recovery does too.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use leaflog::internals::git::{Call, Client};
use leaflog_tests::git::{noise, page};
use leaflog_tests::memfs::{Fault, Op};
use leaflog_tests::world::{A, FOLDER, Machine, World};

use crate::rig::{MAIN, Notes, empty_repo, own_files, push_through};

/// The request that `work` would change the repository with. It is made only on a copy of the machine.
fn intercept(machine: &Machine, work: impl FnOnce(&Client) -> bool) -> Call {
    let (mut copy, caught) = (machine.fork(1), RefCell::new(None));
    copy.start().unwrap();
    let make = |call: Call, output: &mut dyn Write| {
        call.writes().then(|| caught.replace(Some(call.clone())));
        call.make(&copy, output)
    };
    assert!(work(&Client { name: "notes", make: &make }));
    caught.take().unwrap()
}

/// `before` is the tip of `main`, and `after` what `call` makes it.
fn sweep(machine: &Machine, call: &Call, before: Option<&str>, after: &str) {
    let cloned = RefCell::new(BTreeSet::new());
    let work = |machine: &Machine| call.make(machine, &mut io::sink()).map(drop);
    let runs = leaflog_tests::sweep::sweep(machine, work, |machine, acknowledged| {
        let main = |machine: &Machine| machine.try_list().ok().and_then(|(mut refs, _)| refs.remove(MAIN));
        if main(machine).as_deref() != Some(after) {
            assert_eq!((acknowledged, main(machine).as_deref()), (false, before));
            work(machine).unwrap();
        }
        machine.flush().unwrap();
        let newcomer = machine.newcomer();
        newcomer.catch_up().unwrap();
        assert_eq!((main(&newcomer).as_deref(), newcomer.is_complete()), (Some(after), true));
        // Git looks at each arrangement of the logs once.
        let logs = machine.files_in(&format!("{}/git", machine.dir())).into_values();
        if cloned.borrow_mut().insert(Vec::from_iter(logs.map(|bytes| bytes.len()))) {
            assert_eq!(newcomer.mirror().id("main"), after);
        }
    });
    assert!(runs > 50, "{runs}");
}

#[test]
fn a_full_disk_is_named_and_gets_its_space_back() {
    let (world, repo) = (World::new(1), empty_repo());
    let tip = repo.commit("f", noise(1, 100_000));
    let call = intercept(&world[A], |client| push_through(client, &repo, &format!("HEAD:{MAIN}")).is_ok());
    let mut rehearsal = world[A].fork(1);
    rehearsal.start().unwrap();
    let (_, calls) = rehearsal.disk().trace(|| call.make(&rehearsal, &mut io::sink()));
    let index = calls
        .iter()
        .rposition(|call| call.op.writes() && call.path.extension().is_some_and(|end| end == "idx"));
    world[A].disk().fail_after(index.unwrap() as u64, Fault::Full);
    let error = call.make(&world[A], &mut io::sink()).unwrap_err();
    assert!(error.to_string().contains(".idx") && error.to_string().contains("free some space"), "{error}");
    assert_eq!(own_files(&world[A], ""), [""; 0]);
    world[A].disk().heal();
    call.make(&world[A], &mut io::sink()).unwrap();
    assert_eq!(world[A].mirror().id("main"), tip);
}

#[test]
fn a_file_system_that_cannot_append_is_named_and_loses_nothing() {
    for (refused, ending) in [(Op::OpenWrite, ".keeper"), (Op::Write, ".keeper"), (Op::Write, ".idx")] {
        let world = World::new(1);
        let repo = empty_repo();
        let first = world[A].push_file(&repo, "f", page(1));
        let file = Path::new(FOLDER).join(own_files(&world[A], ending).remove(0));
        world[A].disk().before_each_call(move |call| {
            if call.op == refused && call.path == file {
                Err(io::ErrorKind::NotSeekable.into())
            } else {
                Ok(())
            }
        });
        let second = repo.commit("f", page(2));
        let error = world[A].try_push(&repo, &format!("HEAD:{MAIN}")).unwrap_err().to_string();
        assert!(error.contains(ending) && error.contains("--vfs-cache-mode writes"), "{error}");
        assert_eq!((world[A].mirror().id("main"), world[A].is_complete()), (first, true));

        world[A].disk().unhook();
        world[A].push(&repo, &format!("HEAD:{MAIN}"));
        world[A].flush().unwrap();
        let newcomer = world[A].newcomer();
        newcomer.catch_up().unwrap();
        assert_eq!(newcomer.mirror().id("main"), second);
    }
}

fn sweep_push(earlier_pushes: usize, content: &[u8]) {
    let (world, repo) = (World::new(1), empty_repo());
    repo.ok("config core.compression 0");
    let before = (0..earlier_pushes).map(|number| world[A].push_file(&repo, "f", page(number))).last();
    let after = repo.commit("f", content);
    let call = intercept(&world[A], |client| push_through(client, &repo, &format!("HEAD:{MAIN}")).is_ok());
    sweep(&world[A], &call, before.as_deref(), &after);
}

#[test]
fn a_first_push_survives_a_fault_at_every_step() {
    sweep_push(0, b"first");
}

#[test]
fn a_push_onto_a_log_survives_a_fault_at_every_step() {
    sweep_push(2, page("next").as_bytes());
}

#[test]
fn a_large_push_survives_a_fault_at_every_step() {
    sweep_push(0, &noise(1, 4_200_000));
}

#[test]
fn a_recompaction_survives_a_fault_at_every_step() {
    let (world, repo) = (World::new(1), empty_repo());
    let [_, tip] = [1, 2].map(|number| world[A].push_file(&repo, "f", page(number)));
    sweep(&world[A], &intercept(&world[A], |client| client.recompact().is_ok()), Some(&tip), &tip);
}
