//! The real sync tools that carry the folder between the machines of a soak.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use leaflog_tests::programs::{Ran, World, finish};
use leaflog_tests::syncthing::Mesh;

use crate::soak::MACHINES;

pub trait Carrier: Send {
    /// One machine's copy of the folder.
    fn folder(&self, machine: usize) -> PathBuf;
    /// Lets a tool that has no daemon make one pass for each machine.
    fn carry(&mut self) {}
    /// Restarts a tool's daemon, if it has one.
    fn restart(&mut self, _machine: usize) {}
    /// What happened to the tool itself.
    fn summary(&self) -> String;
}

pub fn named(tool: &str, world: &World) -> Option<Box<dyn Carrier>> {
    let pass = match tool {
        "syncthing" => {
            let mut mesh = Mesh::new(&world.path("mesh"), MACHINES, 10);
            (0..MACHINES).for_each(|number| mesh.start(number));
            return Some(Box::new(Syncthing { mesh, restarts: 0 }));
        }
        "bisync" => bisync,
        "unison" => unison,
        _ => return None,
    };
    let hub = Hub { root: world.path("copies"), pass, passes: 0, failures: 0 };
    // Bisync refuses an empty directory.
    for dir in (0..MACHINES).map(|number| hub.folder(number)).chain([hub.root.join("hub")]) {
        fs::create_dir_all(&dir).unwrap();
    }
    fs::write(hub.root.join("hub/readme"), "Leaflog").unwrap();
    Some(Box::new(hub))
}

struct Syncthing {
    mesh: Mesh,
    restarts: u32,
}

impl Carrier for Syncthing {
    fn folder(&self, machine: usize) -> PathBuf {
        self.mesh.devices[machine].folder.clone()
    }

    fn restart(&mut self, machine: usize) {
        self.mesh.stop(machine);
        self.mesh.start(machine);
        self.restarts += 1;
    }

    fn summary(&self) -> String {
        format!("Syncthing was restarted {} times", self.restarts)
    }
}

/// Each machine syncs with one more directory, as with a server or a USB stick.
struct Hub {
    root: PathBuf,
    /// Takes the folder, the hub, a directory for the tool's own state, and the round. Says whether all went well.
    pass: fn(&Path, &Path, &Path, u32) -> bool,
    passes: u32,
    failures: u32,
}

impl Carrier for Hub {
    fn folder(&self, machine: usize) -> PathBuf {
        self.root.join(format!("m{machine}"))
    }

    fn carry(&mut self) {
        let round = self.passes / MACHINES as u32;
        for number in 0..MACHINES {
            let state = self.root.join(format!("state-{number}"));
            fs::create_dir_all(&state).unwrap();
            self.failures +=
                u32::from(!(self.pass)(&self.folder(number), &self.root.join("hub"), &state, round));
            self.passes += 1;
        }
    }

    fn summary(&self) -> String {
        format!("the tool made {} passes, and {} of them reported trouble", self.passes, self.failures)
    }
}

/// Runs a tool with none of the tester's own settings. Its last complaint is kept in `state`.
fn run(program: &str, state: &Path, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Ran {
    let mut command = Command::new(program);
    command.env_clear().env("HOME", state).envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    let ran = finish(arguments(&mut command), b"");
    if ran.code != 0 {
        fs::write(state.join("last-complaint"), format!("{}{}", ran.stdout, ran.stderr)).unwrap();
    }
    ran
}

/// The script of `docs/sync-tools.md`. A resync brings old and deleted files back.
fn bisync(folder: &Path, hub: &Path, state: &Path, round: u32) -> bool {
    let rclone = |action: &[&str], paths: [&Path; 2]| {
        let options = ["--update", "--exclude", "~*.tmp"];
        run("rclone", state, |command| command.args(action).args(paths).args(options)).code == 0
    };
    let passed = round == 0 || rclone(&["bisync", "--force"], [folder, hub]);
    if passed && !round.is_multiple_of(8) {
        return true;
    }
    rclone(&["copy"], [hub, folder]) & rclone(&["bisync", "--resync"], [folder, hub]) & passed
}

fn unison(folder: &Path, hub: &Path, state: &Path, _round: u32) -> bool {
    let options = ["-batch", "-times", "-prefer", "newer", "-confirmbigdel=false", "-ignore", "Name ~*.tmp"];
    run("unison", state, |command| command.args([folder, hub]).args(options)).code == 0
}
