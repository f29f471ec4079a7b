//! The first seeds of the simulator in encrypted stores, and of the simulator of thefts.

use leaflog_tests::sim::{Counts, Formats, Run, run_in};
use leaflog_tests::theft;

fn assert_clean_and_reaching(seeds: impl IntoIterator<Item = u64>, run: impl Fn(u64) -> Run, cases: &[&str]) {
    let mut counts = Counts::default();
    for seed in seeds {
        let run = run(seed);
        assert_eq!(run.failure, None, "seed {seed}:\n{}", run.history.join("\n"));
        counts.merge(&run.counts);
    }
    for case in cases {
        assert!(counts.0.contains_key(case), "no seed reached {case}:\n{counts}");
    }
}

#[test]
fn twenty_encrypted_seeds_are_clean() {
    let cases = ["a crash", "a twin", "an own file damaged", "a file stored", "a take-over"];
    assert_clean_and_reaching(
        (0..20).chain([1380, 2232, 7214, 7868, 12246, 17241]),
        |seed| run_in(Formats::Encrypted, seed),
        &cases,
    );
}

#[test]
fn in_twenty_five_thefts_the_members_agree_and_the_thief_opens_no_later_key() {
    let cases = [
        "a removal",
        "a copied home",
        "a spare machine",
        "a rewritten history",
        "a destroyed file",
        "a member that was cut off",
    ];
    assert_clean_and_reaching((0..23).chain([29, 250]), theft::run, &cases);
}
