//! The program of release 1 shares a folder with this one before, during and after an upgrade.
//!
//! Each of three machines has its own copy of the folder, and files are carried between those in a seeded order.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use leaflog_tests::programs::{Agent, World, files_in, fingerprint};
use serde_json::{Value, json};

const STEPS_IN_A_PHASE: usize = 25;
/// The machine that runs this program from the start, the one that is updated before the upgrade, and the one that is
/// updated after it.
const NAMES: [&str; 3] = ["new", "early", "late"];
const NEW: usize = 0;
const EARLY: usize = 1;
const LATE: usize = 2;

struct Machine {
    agent: Agent,
    folder: PathBuf,
    /// Its own directory, within any copy of the folder.
    dir: PathBuf,
}

struct Trial {
    rng: Rng,
    machines: Vec<Machine>,
    /// What the tree holds once everything has arrived. Each machine writes beneath its own name, and all write `last`.
    expected: Value,
    writes: u64,
}

pub fn run(world: &World, release_1: &Path, seeds: u64) {
    check_that_it_leaves_an_encrypted_store_alone(world, release_1);
    for seed in 0..seeds {
        println!("seed {seed}");
        Trial::begin(world, release_1, seed).play();
    }
}

/// Release 1 knows nothing of encryption, and would write plaintext if it could join. It is tried with a new home, and with
/// that of a member.
fn check_that_it_leaves_an_encrypted_store_alone(world: &World, release_1: &Path) {
    let (member, folder) = (world.agent("member"), world.path("encrypted"));
    let dir = folder.to_str().unwrap();
    member.ok(&["init", dir, "--encrypt"]);
    member.ok(&["put", "/x", "1"]);
    let before = fingerprint(&folder);
    for home in [world.agent("newcomer").home, member.home.clone()] {
        let old = Agent { home, program: release_1.into() };
        let commands: [&[&str]; 7] = [
            &["init", dir],
            &["init", dir, "--join"],
            &["run", dir],
            &["put", "/x", "2"],
            &["--folder", dir, "put", "/x", "2"],
            &["sync"],
            &["doctor", "--repair"],
        ];
        for command in commands {
            assert_ne!(old.start(command).wait(), 0, "release 1 has run {command:?}");
            assert_eq!(fingerprint(&folder), before, "release 1 has written, in {command:?}");
        }
    }
    assert_eq!(member.json(&["get", "/x"]), 1);
    println!("release 1 refuses an encrypted store, and writes nothing there");
}

impl Trial {
    /// Release 1 makes the store, and the others join it.
    fn begin(world: &World, release_1: &Path, seed: u64) -> Self {
        let folders = NAMES.map(|name| world.path(&format!("folder-{seed}-{name}")));
        let mut machines = Vec::new();
        for number in [LATE, EARLY, NEW] {
            let mut agent = world.agent(&format!("{seed}-{}", NAMES[number]));
            if number != NEW {
                agent.program = release_1.into();
            }
            let folder = folders[number].clone();
            fs::create_dir_all(&folder).unwrap();
            if number != LATE {
                leaflog_tests::programs::deliver(&folders[LATE], &folder, |_| true);
            }
            agent.ok(&["init", folder.to_str().unwrap(), "--name", NAMES[number]]);
            let dir = Path::new("machines").join(agent.id());
            machines.insert(0, Machine { agent, folder, dir });
        }
        Self { rng: Rng::with_seed(seed), machines, expected: json!({}), writes: 0 }
    }

    fn agent(&self, machine: usize) -> &Agent {
        &self.machines[machine].agent
    }

    fn play(mut self) {
        let release_1 = self.agent(LATE).program.clone();
        let this_program = self.agent(NEW).program.clone();

        self.phase();
        self.assert_all_is_shown_by(&[NEW, EARLY, LATE]);
        assert_eq!(self.formats(), [1, 1, 1]);
        self.agent(NEW).fails(&["upgrade"], 1, "early");
        self.machines[EARLY].agent.program.clone_from(&this_program);
        self.phase();
        self.assert_all_is_shown_by(&[NEW, EARLY, LATE]);
        let refusal = self.agent(NEW).fails(&["upgrade"], 1, "late");
        assert!(!refusal.stderr.contains("early"), "{}", refusal.stderr);

        let upgrader = self.rng.choice([NEW, EARLY]).unwrap();
        assert_eq!(self.agent(upgrader).json(&["upgrade", "--force", "--json"])["shut_out"], json!(["late"]));
        self.phase();
        self.assert_all_is_shown_by(&[NEW, EARLY]);
        assert_eq!(self.formats(), [2, 2, 1]);
        let status = self.agent(LATE).json(&["status", "--json"]);
        let states = status["machines"].as_array().unwrap().iter().map(|machine| &machine["state"]);
        assert_eq!(states.filter(|state| *state == "unsupported").count(), 2, "{status}");
        assert_eq!(self.agent(LATE).run(&["get", "/never-written"]).code, 4);

        self.machines[LATE].agent.program = this_program;
        self.phase();
        self.assert_all_is_shown_by(&[NEW, EARLY, LATE]);
        assert_eq!(self.formats(), [2, 2, 2]);
        let histories = self.machines.iter().map(|machine| machine.agent.ok(&["history", "/", "--json"]));
        assert_eq!(histories.collect::<BTreeSet<_>>().len(), 1, "the histories differ");
        let with_release_1 = Agent { program: release_1, ..self.agent(LATE).clone() };
        assert_ne!(with_release_1.run(&["put", "/x", "1"]).code, 0, "release 1 has used a state of format 2");
    }

    /// Random steps, after which everything is delivered.
    fn phase(&mut self) {
        for _ in 0..STEPS_IN_A_PHASE {
            let machine = self.rng.usize(..NAMES.len());
            match self.rng.u8(..10) {
                0..=4 => self.write(machine),
                5 => drop(self.agent(machine).ok(&["seal"])),
                // It is refused while files are on their way.
                6 => {
                    assert!([0, 4].contains(&self.agent(machine).run(&["compact", "--discard-history"]).code))
                }
                _ => {
                    let share = self.rng.f32();
                    self.deliver_to(machine, share);
                }
            }
            self.assert_documents_are_whole(machine);
        }
        for _ in 0..3 {
            for machine in 0..NAMES.len() {
                self.deliver_to(machine, 1.0);
                self.agent(machine).ok(&["sync"]);
            }
        }
    }

    /// Writes a document whose fields all have one number, removes one, or writes the key that all machines share.
    fn write(&mut self, machine: usize) {
        self.writes += 1;
        let number = self.writes;
        let name = NAMES[machine];
        let key = format!("doc{}", self.rng.u8(..3));
        let path = format!("/{name}/{key}");
        let agent = &self.machines[machine].agent;
        if self.rng.u8(..4) == 0 {
            agent.ok(&["put", "/last", &number.to_string()]);
            self.expected["last"] = json!(number);
        } else if self.expected[name].get(&key).is_some() && self.rng.u8(..3) == 0 {
            agent.ok(&["rm", &path]);
            self.expected[name].as_object_mut().unwrap().remove(&key);
        } else {
            let document = json!({"a": number, "b": number, "c": number});
            agent.ok(&["put", &path, &document.to_string()]);
            self.expected[name][key] = document;
        }
    }

    /// Gives a machine about this `share` of the others' new files and deletions.
    fn deliver_to(&mut self, to: usize, share: f32) {
        let target = &self.machines[to].folder;
        for from in self.machines.iter().filter(|from| from.folder != *target) {
            let names_in = |folder: &Path| {
                let files = files_in(&folder.join(&from.dir));
                Vec::from_iter(files.iter().map(|file| file.strip_prefix(folder).unwrap().to_owned()))
            };
            let names = BTreeSet::from_iter([names_in(&from.folder), names_in(target)].concat());
            for name in names.iter().filter(|_| self.rng.f32() < share) {
                let copy = target.join(name);
                match fs::read(from.folder.join(name)) {
                    Ok(bytes) if fs::read(&copy).is_ok_and(|held| held == bytes) => {}
                    Ok(bytes) => {
                        fs::create_dir_all(copy.parent().unwrap()).unwrap();
                        fs::write(copy, bytes).unwrap();
                    }
                    Err(_) => fs::remove_file(copy).unwrap(),
                }
            }
        }
    }

    /// Whatever has arrived, a machine shows all that it has written itself, and no half of another's batch.
    fn assert_documents_are_whole(&self, machine: usize) {
        let shown = self.agent(machine).json(&["get", "/"]);
        assert_eq!(shown[NAMES[machine]], self.expected[NAMES[machine]]);
        for document in NAMES.iter().filter_map(|name| shown[name].as_object()).flat_map(|own| own.values()) {
            let number = &document["a"];
            let is_whole = *document == json!({"a": number, "b": number, "c": number});
            assert!(is_whole, "{} shows {document}", NAMES[machine]);
        }
    }

    fn assert_all_is_shown_by(&self, machines: &[usize]) {
        for &machine in machines {
            let agent = self.agent(machine);
            assert_eq!(agent.json(&["get", "/", "--require-complete"]), self.expected, "{}", NAMES[machine]);
            assert_eq!(agent.json(&["get", "/", "--no-cache"]), self.expected, "{}", NAMES[machine]);
            agent.ok(&["verify"]);
        }
    }

    /// The format that each machine says that it writes.
    fn formats(&self) -> Vec<u64> {
        let format_of = |machine: &Machine| {
            let file = fs::read(machine.folder.join(&machine.dir).join("machine.json")).unwrap();
            serde_json::from_slice::<Value>(&file).unwrap()["format"].as_u64().unwrap()
        };
        self.machines.iter().map(format_of).collect()
    }
}
