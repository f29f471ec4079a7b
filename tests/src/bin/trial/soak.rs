//! Three services work over a real sync tool while they, and the tool, are restarted. `verify` and `doctor` run
//! throughout.
//!
//! At the end every acknowledged write must be on each of them, and on a machine that joins only then.
//! The seed fixes what is done, but not when the tool delivers it.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use leaflog_tests::programs::{Agent, Service, World, eventually, files_in, fingerprint};
use parking_lot::Mutex;

use crate::carrier::Carrier;
use crate::load::{Ledger, User};

pub const MACHINES: usize = 3;
/// Short, so that the services compact and check the folder by themselves during the run.
const CONFIG: &str =
    "history_window = '30s'\npresence_check_interval = '30s'\ncontent_check_interval = '60s'";
/// Longer than any tool takes to pass a change on.
const QUIET_SPELL: Duration = Duration::from_secs(45);
const SETTLING_LIMIT: Duration = Duration::from_secs(420);

pub fn run(world: &World, mut carrier: Box<dyn Carrier>, length: Duration, seed: u64, is_encrypted: bool) {
    println!("seed {seed}, in {}", world.path("").display());
    let mut random = fastrand::Rng::with_seed(seed);
    let folders: Vec<_> = (0..MACHINES).map(|number| carrier.folder(number)).collect();
    let mut join = |name: &str, folder: &Path| match is_encrypted {
        true => join_encrypted(world, name, folder, &mut *carrier),
        false => world.machine_in(name, folder),
    };
    let agents: Vec<_> = (0..MACHINES).map(|number| join(&name(number), &folders[number])).collect();
    agents.iter().for_each(|agent| agent.configure(CONFIG));
    let mut services: Vec<_> = agents.iter().map(|agent| Some(serve(agent))).collect();
    let (ledger, carrier) = (Mutex::<Ledger>::default(), Mutex::new(carrier));
    let (end, finished) = (Instant::now() + length, AtomicBool::new(false));

    thread::scope(|scope| {
        let _finish = SetOnDrop(&finished);
        scope.spawn(|| {
            while !finished.load(Relaxed) {
                carrier.lock().carry();
                thread::sleep(Duration::from_secs(2));
            }
        });
        // Machines that write before they have met are separate stores, and the status would rightly warn of their merger.
        let has_met_all =
            |agent: &Agent| agent.json(&["machine", "list", "--json"])[MACHINES - 1].is_object();
        eventually("the machines to meet", || agents.iter().all(has_met_all).then_some(()));
        thread::scope(|scope| {
            for (number, agent) in agents.iter().enumerate() {
                let desk = world.path(&format!("desk-{number}"));
                fs::create_dir(&desk).unwrap();
                let mut user =
                    User { name: name(number), agent, ledger: &ledger, random: random.fork(), desk };
                let ledger = &ledger;
                scope.spawn(move || check_until(end, agent, ledger));
                scope.spawn(move || {
                    while Instant::now() < end {
                        user.act();
                        thread::sleep(Duration::from_millis(user.random.u64(..1500)));
                    }
                });
            }
            while let Some(left) = end.checked_duration_since(Instant::now()) {
                thread::sleep(Duration::from_secs(random.u64(5..25)).min(left));
                let number = random.usize(..MACHINES);
                match random.u32(..4) {
                    0 => carrier.lock().restart(number),
                    how => {
                        let kind = restart(&agents[number], &mut services[number], how > 1);
                        *ledger.lock().done.entry(kind).or_default() += 1;
                    }
                }
            }
        });
        println!("{:?}", ledger.lock().done);

        settle(&agents);
        println!("all hold all writes {:.0?} after the last one", end.elapsed());
        // Compaction goes on for a while, and a machine with no cache needs all of its files.
        let look = || folders.iter().map(|folder| fingerprint(folder)).collect::<Vec<_>>();
        let (mut last, mut changed) = (look(), Instant::now());
        while changed.elapsed() < QUIET_SPELL {
            assert!(end.elapsed() < SETTLING_LIMIT, "the folders keep changing");
            thread::sleep(Duration::from_secs(1));
            let now = look();
            if now != last {
                (last, changed) = (now, Instant::now());
            }
        }
    });

    let ledger = ledger.into_inner();
    let late = match copy_of(world, &folders[0]) {
        copy if is_encrypted => join_encrypted(world, "late", &copy, &mut **carrier.lock()),
        copy => world.machine_in("late", &copy),
    };
    let everyone = agents.iter().cloned().chain([late]);
    let check = |(number, agent)| ledger.check(&agent, &world.path(&format!("check-{number}")));
    let trees: Vec<_> = everyone.enumerate().map(check).collect();
    assert!(trees.iter().all(|tree| *tree == trees[0]), "the machines read different trees");
    assert_eq!(ledger.failures, [""; 0]);
    let files: Vec<_> = folders.iter().flat_map(|folder| files_in(folder)).collect();
    let is_copy = |name: &str| name.contains("conflict") || name.contains("..path");
    let copies = files.iter().filter(|file| is_copy(&file.to_string_lossy())).count();
    println!("{}; {copies} conflict copies among {} files", carrier.lock().summary(), files.len());
    println!("passed: {} are right on all three machines, and on a new one", ledger.summary());
}

/// The first machine creates the store. Each later one joins with the recovery key, once the store's key files have arrived.
fn join_encrypted(world: &World, name: &str, folder: &Path, carrier: &mut dyn Carrier) -> Agent {
    let (agent, key) = (world.agent(name), world.path("recovery-key"));
    let way_in = if key.exists() { "--join" } else { "--encrypt" };
    let (folder, key) = (folder.to_str().unwrap(), key.to_str().unwrap());
    eventually("the store to arrive", || {
        let ran = agent.run(&["init", folder, "--name", name, way_in, "--recovery-key-file", key]);
        assert!(matches!(ran.code, 0 | 4), "{ran:?}");
        if ran.code != 0 {
            carrier.carry();
        }
        (ran.code == 0).then_some(())
    });
    agent
}

/// Runs `verify` and `doctor` in turn. Nothing is damaged here, so they may only say that other machines' files are late.
fn check_until(end: Instant, agent: &Agent, ledger: &Mutex<Ledger>) {
    let own_dir = format!("machines/{}", agent.id());
    for command in ["verify", "doctor"].into_iter().cycle().take_while(|_| Instant::now() < end) {
        let ran = agent.run(&[command]);
        // A split branch is a true warning, since the users push at once.
        let is_alarm = |line: &str| {
            line.starts_with("Damage:")
                || line.starts_with("Warning:") && !line.contains("In the repository")
                || line.contains(&own_dir)
        };
        let was_cut_off = ran.code == 1 && ran.stderr.contains("service");
        let mut ledger = ledger.lock();
        if !(matches!(ran.code, 0 | 4) || was_cut_off) || ran.stdout.lines().any(is_alarm) {
            ledger.failures.push(format!("a false alarm of {command}: {ran:?}"));
        }
        let outcome = match ran.code {
            0 => "check found nothing",
            4 => "check found late files",
            _ => "check cut off",
        };
        *ledger.done.entry(outcome).or_default() += 1;
        drop(ledger);
        thread::sleep(Duration::from_secs(2));
    }
}

fn name(number: usize) -> String {
    format!("m{number}")
}

fn serve(agent: &Agent) -> Service {
    agent.serve(&["--log-file", agent.home.with_extension("history").to_str().unwrap()])
}

/// Commands go on meanwhile, without the service.
fn restart(agent: &Agent, service: &mut Option<Service>, kill: bool) -> &'static str {
    let mut old = service.take().unwrap();
    assert!(old.process.is_running(), "a service ended by itself: {}", old.log());
    if kill {
        old.process.child.kill().unwrap();
    } else {
        assert_eq!(old.process.stop(), 0, "{}", old.log());
    }
    assert_eq!(old.log(), "", "a service wrote outside its log");
    drop(old);
    thread::sleep(Duration::from_secs(2));
    *service = Some(serve(agent));
    if kill { "service killed" } else { "service stopped" }
}

fn settle(agents: &[Agent]) {
    let timeout = SETTLING_LIMIT.as_secs().to_string();
    for (number, agent) in agents.iter().enumerate() {
        for peer in (0..MACHINES).filter(|peer| *peer != number) {
            agent.ok(&["wait", "--peer", &name(peer), "--timeout", &timeout]);
        }
    }
    agents.iter().for_each(|agent| drop(agent.ok(&["wait", "--timeout", &timeout])));
}

fn copy_of(world: &World, folder: &Path) -> PathBuf {
    let copy = world.path("late-copy");
    leaflog_tests::programs::deliver(folder, &copy, |_| true);
    copy
}

/// Ends the carrier's thread, also when a check fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
