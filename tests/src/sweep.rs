//! Breaks the first file call of some work, then the second, and so on until the work no longer notices.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;
use leaflog::Level;

use crate::memfs::{Fault, Op};
use crate::world::{FOLDER, Machine};

/// How the chosen call goes wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// It fails once, and the process goes on.
    Error,
    /// The disk is full from there until the work has returned, and the process goes on.
    FullDisk,
    /// The folder refuses every call of its kind from there until the work has returned: each sync, each rename, each
    /// deletion, each opening for an append or each change of a file's time.
    Refusal,
    /// The folder is read-only from there until the work has returned.
    ReadOnlyFolder,
    /// The power goes, and takes all that was not synced.
    PowerCut,
    /// The power goes and takes some of what was not synced. It goes again during the recovery.
    TwoPowerCuts,
}

/// Does `work` on a fresh copy of `machine` for each of its file calls and each way of breaking that call,
/// and returns how many runs that made.
///
/// After each, the store must open, sync and verify. Then `check` is given it, with whether the work
/// reported success.
pub fn sweep(
    machine: &Machine,
    work: impl Fn(&Machine) -> leaflog::Result<()>,
    check: impl Fn(&Machine, bool),
) -> usize {
    let started = || {
        let mut copy = machine.fork(1);
        copy.start().expect("open");
        copy
    };
    let unharmed = started();
    let (done, calls) = unharmed.disk().trace(|| work(&unharmed));
    done.expect("the work fails on a sound disk");
    check(&unharmed, true);

    let mut runs = 0;
    for (number, call) in (0..).zip(&calls) {
        // A cut during a read leaves the same disk as one during the next change.
        let changes = call.op.writes() || matches!(call.op, Op::Sync | Op::SyncDir);
        let mut mishaps = vec![Mishap::Error];
        if changes {
            mishaps.extend([Mishap::FullDisk, Mishap::PowerCut, Mishap::TwoPowerCuts]);
        }
        // A write that fails, and goes on failing, is a full disk.
        if changes && call.op != Op::Write && call.path.starts_with(FOLDER) {
            mishaps.push(Mishap::Refusal);
        }
        if matches!(call.op, Op::OpenWrite | Op::Rename) && call.path.starts_with(FOLDER) {
            mishaps.push(Mishap::ReadOnlyFolder);
        }
        for mishap in mishaps {
            let run = || {
                let mut copy = started();
                let acknowledged = suffer(&mut copy, mishap, number, &work);
                recover(&copy);
                check(&copy, acknowledged);
            };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(run)) {
                eprintln!("after {mishap:?} at call {number} of {}: {call:?}", calls.len());
                resume_unwind(panic);
            }
            runs += 1;
        }
    }
    runs
}

fn suffer(
    machine: &mut Machine,
    mishap: Mishap,
    call: u64,
    work: impl Fn(&Machine) -> leaflog::Result<()>,
) -> bool {
    let fault = match mishap {
        Mishap::Error => Fault::Once(ErrorKind::Other),
        Mishap::FullDisk => Fault::Full,
        Mishap::Refusal => Fault::Refused,
        Mishap::ReadOnlyFolder => Fault::ReadOnly,
        Mishap::PowerCut | Mishap::TwoPowerCuts => Fault::Kill,
    };
    machine.disk().fail_after(call, fault);
    let acknowledged = work(machine).is_ok();
    assert!(machine.disk().heal(), "the work made fewer calls this time");
    if fault != Fault::Kill {
        return acknowledged;
    }
    if mishap == Mishap::TwoPowerCuts {
        let mut rng = Rng::with_seed(call);
        machine.cut_power(Some(&mut rng));
        let mut rehearsal = machine.fork(2);
        rehearsal.start().and_then(|()| rehearsal.sync()).expect("recover");
        machine.disk().fail_after(rng.u64(..rehearsal.disk().calls()), Fault::Kill);
        // Whether this gets through is left to chance; the next start must.
        let _ = machine.start().and_then(|()| machine.sync());
        machine.disk().heal();
    }
    machine.cut_power(None);
    machine.start().expect("open");
    acknowledged
}

fn recover(machine: &Machine) {
    machine.sync().expect("sync");
    assert_eq!(machine.verify(Level::Content, true).expect("verify").problems, []);
    assert!(machine.is_complete(), "{:?}", machine.status());
    machine.assert_wrote_only_its_own();
}
