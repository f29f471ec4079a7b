//! What a service, or a person at the command line, does in the ordinary course of things.

use leaflog::internals::seal_around;
use leaflog::{ErrorKind, Store};

use super::{Action, Sim, users};
use crate::host::{DAY, HOUR};
use crate::world::difference;

pub fn sync(sim: &mut Sim, machine: usize) {
    sim.say(machine, "syncs");
    let result = sim.world[machine].sync();
    sim.expect(machine, result);
}

/// It forces the upgrade, since the heads of some machines may not have come.
pub fn upgrade(sim: &mut Sim, machine: usize) {
    // An upgrade in the first steps would leave little of format 1 in the history.
    if sim.step < 10 {
        return;
    }
    sim.say(machine, "upgrades the store");
    let result = sim.world[machine].upgrade_by_force();
    if sim.expect(machine, result).is_some_and(|upgraded| upgraded.changed) {
        sim.counts.add("an upgrade");
    }
}

pub fn seal(sim: &mut Sim, machine: usize) {
    sim.say(machine, "seals");
    let result = sim.world[machine].seal();
    sim.expect_unless_damaged(machine, result);
}

/// Other threads write, read and sync while the index is built.
pub fn seal_amid_work(sim: &mut Sim, machine: usize) {
    sim.say(machine, "starts to seal");
    let store = Store::clone(&sim.world[machine]);
    let result = seal_around(&store, || {
        for _ in 0..sim.rng.usize(1..4) {
            sim.pick(&[users::write as Action, users::write, sync])(sim, machine);
        }
        sim.say(machine, "ends the seal");
        sim.counts.add("work during a seal");
    });
    sim.expect_unless_damaged(machine, result);
    sync(sim, machine);
}

pub fn compact(sim: &mut Sim, machine: usize) {
    let discard_history = !sim.chance(3);
    sim.say(machine, if discard_history { "compacts, discarding history" } else { "compacts" });
    sim.has_compacted = true;
    let result = sim.world[machine].compact(discard_history);
    sim.note_compaction(machine);
    if let Some(done) = sim.expect_unless_damaged(machine, result) {
        let (copied, dropped, logs) = (done.records_copied, done.records_dropped, done.logs_rewritten);
        sim.say(machine, format!("  copies {copied}, drops {dropped}, rewrites {logs} logs"));
    }
}

pub fn maintain(sim: &mut Sim, machine: usize) {
    sim.say(machine, "takes the steps that are due");
    sim.has_compacted = true;
    let result = sim.world[machine].maintain();
    sim.note_compaction(machine);
    sim.expect_unless_damaged(machine, result);
}

pub fn let_time_pass(sim: &mut Sim, machine: usize) {
    let time = sim.pick(&[HOUR * 2, DAY, DAY, DAY * 3, DAY * 31, DAY * 400]);
    sim.say(machine, format!("and all the others wait {} hours", time.as_secs() / 3600));
    sim.world.advance(time);
    sim.catch_up(machine);
    maintain(sim, machine);
}

/// Restarting, reading and syncing a second time write nothing to the folder.
pub fn idle(sim: &mut Sim, machine: usize) {
    sync(sim, machine);
    sim.observe(machine);
    sim.say(machine, "restarts and idles");
    let before = sim.world[machine].folder();
    sim.world[machine].start().expect("open");
    sync(sim, machine);
    sim.get(machine, &[]);
    let written: Vec<_> =
        difference(&before, &sim.world[machine].folder()).into_iter().map(|(name, _)| name).collect();
    // A cache that is rebuilt from a folder which lacks files holds less, and the head has to say so.
    let has_rebuilt_cache =
        sim.memories[machine].has_bad_cache && written.iter().all(|name| name.ends_with("head.json"));
    assert!(written.is_empty() || has_rebuilt_cache, "an idle machine wrote {written:?}");
}

pub fn join(sim: &mut Sim, _: usize) {
    if sim.has_room() {
        sim.add_machine();
    }
}

impl Sim {
    /// As [`Sim::expect`], but a machine may also refuse to build on files of its own that are not right, or
    /// that are its twin's. Nor does it compact while other machines' files that decide a conflict are away.
    #[track_caller]
    pub(super) fn expect_unless_damaged<T>(
        &mut self,
        machine: usize,
        result: leaflog::Result<T>,
    ) -> Option<T> {
        self.observe(machine);
        match result {
            Err(error)
                if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Pending)
                    && (self.is_only_copy(machine)
                        || !self.tool.due(machine, &self.world[machine].dir()).is_empty()) =>
            {
                self.counts.add("work refused over damage");
                self.say(machine, format!("  refuses: {error}"));
                None
            }
            Err(error)
                if !self.faulty
                    && error.kind() != ErrorKind::Refused
                    && error.to_string().contains("until the conflicts are known") =>
            {
                self.say(machine, format!("  refuses: {error}"));
                self.looked_back(machine, Err(error))
            }
            result => self.expect(machine, result),
        }
    }
}
