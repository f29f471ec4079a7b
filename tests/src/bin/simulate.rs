//! `simulate SEED` prints one seed's history. `simulate FIRST COUNT` runs many, and prints those that fail. Both end
//! with how often each hard case was reached, and the first few seeds that reached it.

use std::collections::BTreeMap;
use std::process::ExitCode;

use leaflog_tests::sim::{Counts, run};

const SEEDS_SHOWN: usize = 3;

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
    let mut counts = Counts::default();
    let mut first_seeds = BTreeMap::<_, Vec<u64>>::new();
    let mut failures = 0;
    for seed in (first..).take(count as usize) {
        let run = run(seed);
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
