//! `simulate SEED` prints one seed's history. `simulate FIRST COUNT` runs many, and prints those that fail.

use std::process::ExitCode;

use leaflog_tests::sim::{Counts, run};

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok(&[seed]) => (seed, 1),
        Ok(&[first, count]) => (first, count),
        _ => {
            eprintln!("usage: simulate SEED, or simulate FIRST COUNT");
            return ExitCode::from(2);
        }
    };
    if count > 1 {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let (mut counts, mut failures) = (Counts::default(), 0);
    for seed in (first..).take(count as usize) {
        let run = run(seed);
        if count == 1 {
            println!("{}", run.history.join("\n"));
        }
        if let Some(failure) = run.failure {
            println!("seed {seed}: {failure}");
            failures += 1;
        }
        counts.merge(&run.counts);
    }
    println!("{counts}{failures} of {count} seeds failed");
    if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
