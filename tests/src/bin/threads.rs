//! `threads SECONDS [FIRST]` plays seeds with real threads for that long, and stops at the first that fails.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use leaflog_tests::sim::Counts;
use leaflog_tests::threads::run;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let (seconds, first) = match numbers.as_deref() {
        Ok(&[seconds]) => (seconds, 0),
        Ok(&[seconds, first]) => (seconds, first),
        _ => {
            eprintln!("usage: threads SECONDS [FIRST-SEED]");
            return ExitCode::from(2);
        }
    };
    let started = Instant::now();
    let mut counts = Counts::default();
    let mut seed = first;
    while started.elapsed() < Duration::from_secs(seconds) {
        let Ok(more) = std::panic::catch_unwind(|| run(seed)) else {
            println!("seed {seed} failed");
            return ExitCode::FAILURE;
        };
        counts.merge(&more);
        seed += 1;
    }
    println!("{counts}{} seeds are clean", seed - first);
    ExitCode::SUCCESS
}
