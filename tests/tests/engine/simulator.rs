//! The simulator's first seeds.

use leaflog_tests::sim::{Counts, run};

#[test]
fn five_hundred_seeds_are_clean_and_reach_every_hard_case() {
    let mut counts = Counts::default();
    for seed in 0..500 {
        let run = run(seed);
        assert_eq!(run.failure, None, "seed {seed}:\n{}", run.history.join("\n"));
        counts.merge(&run.counts);
    }
    println!("{counts}");
    for case in ["an entry gone", "a tombstone dropped", "a chain of two rewrites", "a pending read"] {
        assert!(counts.0.contains_key(case), "no seed reached {case}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}
