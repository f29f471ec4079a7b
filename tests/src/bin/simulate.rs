//! `simulate SEED` prints one seed's history. `simulate FIRST COUNT` runs many, and prints those that fail. Both end
//! with how often each hard case was reached, and the first few seeds that reached it. With a STEP after COUNT, the seeds are that far
//! apart, which picks those of one kind. With `encrypted` before the numbers, it plays them in encrypted stores. With `typing`
//! people edit texts and counters, and with `theft` it plays the simulator of stolen machines.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use leaflog_tests::sim::{Counts, Formats, Run, run, run_in, run_typing};

const SEEDS_SHOWN: usize = 3;

/// A seed takes well under a second, so one that takes this long is caught in a loop.
const PATIENCE: Duration = Duration::from_secs(120);

fn run_in_time(run: fn(u64) -> Run, seed: u64) -> Option<Run> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(run(seed)));
    receiver.recv_timeout(PATIENCE).ok()
}

fn main() -> ExitCode {
    let (play, words): (fn(u64) -> Run, usize) = match std::env::args().nth(1).as_deref() {
        Some("encrypted") => (|seed| run_in(Formats::Encrypted, seed), 2),
        Some("typing") => (run_typing, 2),
        Some("theft") => (leaflog_tests::theft::run, 2),
        _ => (run, 1),
    };
    let numbers: Result<Vec<u64>, _> =
        std::env::args().skip(words).map(|argument| argument.parse()).collect();
    let (first, count, step) = match numbers.as_deref() {
        Ok(&[seed]) => (seed, 1, 1),
        Ok(&[first, count]) => (first, count, 1),
        Ok(&[first, count, step @ 1..=u64::MAX]) => (first, count, step),
        _ => {
            eprintln!("usage: simulate [encrypted | typing | theft] (SEED | FIRST COUNT [STEP])");
            return ExitCode::from(2);
        }
    };
    if count > 1 {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let mut counts = Counts::default();
    let mut first_seeds = BTreeMap::<_, Vec<u64>>::new();
    let mut failures = 0;
    for seed in (first..).step_by(step as usize).take(count as usize) {
        let Some(run) = run_in_time(play, seed) else {
            println!("seed {seed}: it does not end, so no later seed is run");
            return ExitCode::FAILURE;
        };
        if count == 1 {
            println!("{}", run.history.join("\n"));
        }
        if let Some(failure) = run.failure {
            println!("seed {seed}: {failure}");
            failures += 1;
        }
        for case in run.counts.0.keys() {
            let seeds = first_seeds.entry(*case).or_default();
            if seeds.len() < SEEDS_SHOWN {
                seeds.push(seed);
            }
        }
        counts.merge(&run.counts);
    }
    for (case, times) in &counts.0 {
        println!("{times:>10}  {case} {:?}", first_seeds[case]);
    }
    println!("{failures} of {count} seeds failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
