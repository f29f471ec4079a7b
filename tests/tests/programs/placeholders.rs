//! Files whose reads hang, as those of a cloud drive do while it cannot download them.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;

use leaflog::internals::{File, Fs, Host, Lock, Mapped, Patient, Settings, Setup, Stat};
use leaflog::{ErrorKind, MachineState, Reason};
use leaflog_tests::programs::{PATIENCE, World, eventually};
use parking_lot::RwLock;

/// The real disk, on which files with `part` in their path wait for the gate.
struct Cloud {
    disk: Arc<dyn Fs>,
    part: String,
    gate: Arc<Gate>,
    hangs_at_open: bool,
}

#[derive(Default)]
struct Gate {
    closed: RwLock<()>,
    waiting: AtomicUsize,
}

impl Gate {
    fn pass(&self) {
        self.waiting.fetch_add(1, Relaxed);
        drop(self.closed.read());
        self.waiting.fetch_sub(1, Relaxed);
    }
}

struct Placeholder(Box<dyn File>, Arc<Gate>);

/// Passes these methods on to a field.
macro_rules! pass_on {
    ($field:tt: $($name:ident($($argument:ident: $kind:ty),*) -> $result:ty;)*) => {
        $(fn $name(&self, $($argument: $kind),*) -> io::Result<$result> { self.$field.$name($($argument),*) })*
    };
}

impl Fs for Cloud {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.disk.open(path)?;
        if !path.to_string_lossy().contains(&self.part) {
            return Ok(file);
        }
        if self.hangs_at_open {
            self.gate.pass();
        }
        Ok(Box::new(Placeholder(file, self.gate.clone())))
    }

    pass_on! { disk:
        open_write(path: &Path) -> Box<dyn File>;
        stat(path: &Path) -> Stat;
        list(dir: &Path) -> Vec<String>;
        create_dir(path: &Path, private: bool) -> ();
        rename(from: &Path, to: &Path) -> ();
        remove_file(path: &Path) -> ();
        remove_dir(path: &Path) -> ();
        sync_dir(path: &Path) -> ();
        map(path: &Path) -> Mapped;
        try_lock(path: &Path) -> Option<Lock>;
    }
}

impl File for Placeholder {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.1.pass();
        self.0.read_at(into, offset)
    }

    pass_on! { 0:
        write_at(bytes: &[u8], offset: u64) -> ();
        set_len(len: u64) -> ();
        set_modified(nanos: u64) -> ();
        sync() -> ();
        stat() -> Stat;
    }
}

#[test]
fn a_placeholder_that_hangs_is_unreadable_blocks_nothing_and_recovers() {
    for (file, hangs_at_open) in [("000001.log", false), ("000001.data", true), ("index", false)] {
        let world = World::new();
        let (evicted, other) = (world.machine("evicted"), world.machine("other"));
        evicted.ok(&["put", "/evicted", "1"]);
        let day = evicted.json(&["seal", "--json"])["sealed"].as_str().unwrap().replace('-', "/");
        other.ok(&["put", "/other", "2"]);
        let id = evicted.json(&["status", "--json"])["machine"]["id"].as_str().unwrap().to_owned();
        let part = format!("{id}/{day}/{file}");

        let (real, gate) = (Host::real(), Arc::new(Gate::default()));
        let cloud = Cloud { disk: real.fs.clone(), part: part.clone(), gate: gate.clone(), hangs_at_open };
        let fs = Arc::new(Patient::new(Arc::new(cloud), &world.folder(), Arc::new(|_| {})));
        let (folder, state, cache) = (world.folder(), world.path("state"), world.path("cache"));
        let setup = Setup { host: Host { fs, ..real }, folder, state, cache, settings: Settings::default() };
        setup.init(Some("reader"), true).unwrap();
        let store = setup.open().unwrap();

        let closed = gate.closed.write();
        let (own, (done, finished)) = (store.clone(), mpsc::channel());
        thread::spawn(move || {
            (0..3).for_each(|_| own.sync().unwrap());
            own.put("/mine", &3).unwrap();
            done.send(())
        });
        finished.recv_timeout(PATIENCE).expect("work goes on while the read hangs");
        assert_eq!(gate.waiting.load(Relaxed), 1, "one file takes one thread, however often it is tried");
        let status = store.status().unwrap();
        let machine = status.machines.iter().find(|machine| machine.id == id).unwrap();
        assert_eq!((machine.state, machine.problems[0].reason), (MachineState::Pending, Reason::Unreadable));
        assert!(machine.problems[0].file.ends_with(&part) && !status.complete);
        assert_eq!(store.get::<u32>("/evicted").unwrap_err().kind(), ErrorKind::Pending);
        eventually("the other machine", || store.catch_up().ok().and(store.get::<u32>("/other").ok()));

        drop(closed);
        eventually("the download", || store.catch_up().ok().filter(|_| store.is_complete()));
        assert_eq!(store.get::<u32>("/evicted").unwrap(), Some(1));
    }
}
