//! People who store, copy and read files, and who pack them by hand. Their other writes overwrite and delete them.

use std::io::Write;

use fastrand::Rng;
use leaflog::{Committed, ErrorKind, Revision};
use leaflog_format::Sha256;
use serde_json::Value;

use super::{Formats, Sim, carry, upkeep};
use crate::logs::records;
use crate::model::{Path, Record, pointer};

/// Files are made of a few pieces, so that they share chunks with each other and with deleted ones. A twin's
/// share none: nothing protects a chunk that the other twin collects meanwhile.
fn content(sim: &mut Sim, machine: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..sim.pick(&[0, 1, 1, 1, 2, 3]) {
        let piece = sim.rng.usize(..6);
        let mut rng = Rng::with_seed(if sim.is_only_copy(machine) { sim.rng.u64(..) } else { piece as u64 });
        bytes.extend((0..[5, 90, 700, 2000, 4000, 7000][piece]).map(|_| rng.u8(..16)));
    }
    bytes
}

pub fn store(sim: &mut Sim, machine: usize) {
    let (path, bytes) = (pointer(&sim.path(machine)), content(sim, machine));
    sim.say(machine, format!("stores {} bytes at {path}", bytes.len()));
    let is_private = sim.formats != Formats::First && sim.chance(4);
    let store = &sim.world[machine];
    let stored = store.create_file().and_then(|mut writer| {
        writer.set_private(is_private);
        // A write that fails also fails the finish.
        let _ = writer.write_all(&bytes);
        store.put(&path, &writer.finish()?)
    });
    if sim.is_acknowledged(machine, stored) && !sim.faulty {
        assert!(read_file(sim, machine, &path).expect("a stored file reads back") == bytes);
        sim.counts.add(if is_private { "a private file stored" } else { "a file stored" });
    }
}

/// Puts what `get` prints for a file at another path.
pub fn copy(sim: &mut Sim, machine: usize) {
    let shown = shown_files(sim, machine);
    let Some((from, file)) = sim.rng.choice(shown).filter(|_| !sim.is_only_copy(machine)) else { return };
    let path = pointer(&sim.path(machine));
    sim.say(machine, format!("copies the file {from} to {path}"));
    match sim.world[machine].put(&path, &file) {
        Err(error) if matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged) => {
            assert!(sim.faulty || !sim.has_everything(machine), "{error}");
        }
        copied => {
            if sim.is_acknowledged(machine, copied) && !sim.faulty {
                read_file(sim, machine, &path).expect("a copied file reads back");
                sim.counts.add("a file copied");
            }
        }
    }
}

/// Each file that shows gives its own bytes, or none because something has yet to arrive.
pub fn read(sim: &mut Sim, machine: usize) {
    sim.catch_up(machine);
    sim.observe(machine);
    for (path, file) in shown_files(sim, machine) {
        match read_file(sim, machine, &path) {
            Ok(bytes) => {
                assert_eq!(file["$file"]["sha256"], Sha256::of(&bytes).to_string(), "{path} has other bytes");
                sim.counts.add("a file read");
            }
            Err(error) => {
                let is_late = matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged);
                assert!(is_late && !sim.has_everything(machine), "{error:?}");
                sim.counts.add("a file whose bytes are not there");
            }
        }
    }
}

pub fn pack(sim: &mut Sim, machine: usize) {
    sim.catch_up(machine);
    let incremental = !sim.chance(4);
    sim.say(machine, if incremental { "builds a generation" } else { "rewrites its packs" });
    let built = sim.world[machine].pack_build(incremental);
    if sim.expect_unless_damaged(machine, built).is_some_and(|built| built.published) {
        sim.counts.add("a generation built");
    }
}

/// Half of the time it first builds, and lets every peer acknowledge that.
pub fn retire(sim: &mut Sim, machine: usize) {
    if !sim.faulty && sim.rng.bool() {
        pack(sim, machine);
        for peer in (0..sim.world.machines.len()).filter(|&peer| peer != machine) {
            sim.observe(machine);
            carry::everything(sim, peer);
            upkeep::sync(sim, peer);
            sim.observe(peer);
            sim.check(peer);
        }
        carry::everything(sim, machine);
    }
    sim.catch_up(machine);
    sim.say(machine, "retires loose objects");
    match sim.world[machine].pack_retire_loose(true, 1) {
        Err(error)
            if ["not acknowledged", "did not finish"].iter().any(|why| error.to_string().contains(why)) => {}
        retired => {
            if sim.expect_unless_damaged(machine, retired).is_some_and(|done| done.retired > 0) {
                sim.counts.add("loose objects retired");
            }
        }
    }
}

/// Once everything is delivered, every file that shows gives its bytes.
pub fn check_all_read(sim: &mut Sim, machine: usize) {
    for (path, file) in shown_files(sim, machine) {
        let bytes = match read_file(sim, machine, &path) {
            Err(_) if sim.restored_by_twins.contains(&path) => continue,
            read => read.unwrap_or_else(|error| panic!("{path} is lost: {error}")),
        };
        assert_eq!(file["$file"]["sha256"], Sha256::of(&bytes).to_string(), "{path} has other bytes");
    }
}

/// After a full collection, no object store has anything that a record does not need.
pub fn check_collected(sim: &mut Sim, machine: usize) {
    let files = sim.world[machine].files_in(&sim.world[machine].dir());
    let is_content = |loser: Revision| loser.value.is_none_or(|value| value.get().starts_with(['"', '{']));
    let conflicts = sim.world[machine].conflicts("/").expect("conflicts");
    // Any machine may be the one that keeps a loser's content, even of one inside an object that has lost.
    let may_keep_a_loser = conflicts.into_iter().any(|conflict| is_content(conflict.loser));
    if !may_keep_a_loser && !records(&sim.logs_in(&files)).iter().any(Record::names_content) {
        let is_litter = |name: &&String| name.contains("conflict");
        let left = files.keys().filter(|name| name.ends_with(".pack") || name.contains("/loose/"));
        assert_eq!(
            left.filter(|name| !is_litter(name)).collect::<Vec<_>>(),
            [""; 0],
            "objects outlive their records"
        );
    }
    assert_eq!(sim.world[machine].pack_doctor().expect("pack doctor").problems, []);
}

fn read_file(sim: &Sim, machine: usize, path: &str) -> leaflog::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    sim.world[machine].open_file(path)?.copy_to(&mut bytes).map(|()| bytes)
}

fn shown_files(sim: &mut Sim, machine: usize) -> Vec<(String, Value)> {
    let (mut files, mut unseen) =
        (Vec::new(), Vec::from_iter(sim.get(machine, &[]).map(|tree| (Path::new(), tree))));
    while let Some((path, value)) = unseen.pop() {
        match value {
            file if file.get("$file").is_some() => files.push((pointer(&path), file)),
            Value::Object(fields) => {
                unseen.extend(fields.into_iter().map(|(key, field)| ([&path[..], &[key]].concat(), field)));
            }
            _ => {}
        }
    }
    files
}

impl Sim {
    /// Whether a machine has read the newest version of every file.
    fn has_everything(&self, machine: usize) -> bool {
        self.tool.due(machine, "").is_empty()
            && self.placeholders.is_empty()
            && self.world[machine].is_complete()
    }

    /// Notes a write if it was acknowledged, and says whether it was.
    fn is_acknowledged(&mut self, machine: usize, result: leaflog::Result<Committed>) -> bool {
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused) {
            self.say(machine, "  is refused");
            return false;
        }
        let Some(Committed { version, records, queued, .. }) = self.expect(machine, result) else {
            return false;
        };
        self.owe(machine, version.and_then(|version| version.parse().ok()), records);
        if queued.is_some() && !self.faulty {
            upkeep::sync(self, machine);
        }
        true
    }
}
