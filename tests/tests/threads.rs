//! Real threads against a model. `cargo run --release --bin threads 1200` plays further seeds for twenty minutes.

use leaflog_tests::sim::Counts;
use leaflog_tests::threads::run;

#[test]
fn writers_watchers_upkeep_restores_and_checks_run_together() {
    let mut counts = Counts::default();
    for seed in 0..6 {
        println!("seed {seed}");
        counts.merge(&run(seed));
    }
    println!("{counts}");
    for case in ["a write", "a restore", "a past state", "a watched state", "a seal", "a pass", "a check"] {
        assert!(counts.0.contains_key(case), "no seed reached {case}");
    }
}
