//! The threads that read, watch and check while others write.

use fastrand::Rng;
use leaflog::{ErrorKind, Level, MachineState, Severity};
use serde_json::Value;

use super::writer::document;
use super::{CONTESTED, Round, WRITERS};
use crate::logs::abridge;
use crate::sim::Watcher;

/// Fails unless `shown` is a state that its writer gave the document.
#[track_caller]
fn assert_was_written(round: &Round, writer: usize, shown: &Value) {
    let mut state =
        shown["count"].as_u64().and_then(|count| round.states[writer].lock().get(&count).cloned());
    state.iter_mut().for_each(abridge);
    assert_eq!(Some(shown), state.as_ref(), "{} shows a state that it never had", document(writer));
}

/// A batch shows whole, in snapshots and to watchers, and a watcher's events add up to what `get` gives.
pub(super) fn read_and_watch(round: &Round, machine: usize, rng: &mut Rng) {
    let store = &round.world[machine];
    let mut watcher = Watcher::default();
    round.repeat(rng, |rng| {
        // The other machine's batches may arrive out of order, and then show in any mix.
        let writer = machine + 2 * rng.usize(..WRITERS / 2);
        if let Some(Some(mut shown)) = round.unless_pending(store.snapshot().get::<Value>(&document(writer)))
        {
            abridge(&mut shown);
            assert_was_written(round, writer, &shown);
            round.count("a read");
        }
        watcher.follow(store).expect("a watcher has every value at hand");
        if let Some(shown) = watcher.shown().and_then(|tree| tree.pointer(&document(writer))) {
            assert_was_written(round, writer, shown);
            round.count("a watched state");
        }
    });
    // Other threads may still be taking their last step, so it compares once the tree stands still.
    loop {
        let before = store.get::<Value>("/").expect("get");
        watcher.follow(store).expect("a watcher has every value at hand");
        if let Some(mut tree) =
            store.get::<Value>("/").expect("get").filter(|tree| before.as_ref() == Some(tree))
        {
            abridge(&mut tree);
            return watcher.assert_shows(&tree);
        }
    }
}

/// Nothing is damaged here, so no check may leave a machine's own files called so.
pub(super) fn check(round: &Round, machine: usize, rng: &mut Rng) {
    let store = &round.world[machine];
    match rng.u8(..8) {
        0 => {
            let findings = store.doctor().expect("doctor").findings;
            assert!(findings.iter().all(|found| found.severity != Severity::Damage), "{findings:?}");
        }
        1..4 => {
            let level = if rng.bool() { Level::Content } else { Level::Presence };
            let problems = store.verify(level, rng.bool()).expect("verify").problems;
            // The other machine's files may be on their way.
            assert!(
                problems.iter().all(|it| !it.damaged && !it.file.starts_with(&store.dir())),
                "{problems:?}"
            );
        }
        _ => {}
    }
    let status = store.status().expect("status");
    let own =
        status.machines.iter().find(|it| it.id == status.machine.id).expect("a status lists its own machine");
    assert_ne!(own.state, MachineState::Damaged, "{own:?}");
    round.count("a check");
}

pub(super) fn resolve(round: &Round, machine: usize, rng: &mut Rng) {
    let store = &round.world[machine];
    let Some(conflicts) = round.unless_pending(store.conflicts("/")) else { return };
    if conflicts.iter().any(|conflict| conflict.path == CONTESTED) && rng.u8(..4) == 0 {
        match store.resolve(CONTESTED) {
            // A writer has settled it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            resolved => round.unless_pending(resolved).map_or((), |_| round.count("a conflict resolved")),
        }
    }
}
