//! The simulator's first seeds.

use leaflog_tests::sim::{Counts, run};

#[test]
fn five_hundred_seeds_are_clean_and_reach_every_hard_case() {
    let mut counts = Counts::default();
    let play = |seed| {
        let run = run(seed);
        assert_eq!(run.failure, None, "seed {seed}:\n{}", run.history.join("\n"));
        run.counts
    };
    std::thread::scope(|scope| {
        let halves = [0..250, 250..500].map(|seeds| scope.spawn(|| seeds.map(play).collect::<Vec<_>>()));
        halves.into_iter().flat_map(|half| half.join().unwrap()).for_each(|more| counts.merge(&more));
    });
    println!("{counts}");
    let of_deletion = ["an entry gone", "a tombstone dropped", "a chain of two rewrites", "a pending read"];
    let mishaps = [
        "a crash",
        "a twin",
        "a restored state",
        "own files rolled back",
        "an own file damaged",
        "a clock set",
    ];
    let of_files =
        ["a file stored", "a file whose bytes are not there", "a generation built", "loose objects retired"];
    let of_the_past = [
        "a large value written",
        "a restore held against the model",
        "a past state that equals the model",
        "a past state held within bounds",
        "a look back that is pending",
        "a conflict resolved",
        "a loser that has outlived its log",
    ];
    for case in of_deletion.into_iter().chain(mishaps).chain(of_files).chain(of_the_past) {
        assert!(counts.0.contains_key(case), "no seed reached {case}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

/// Each needs a history of twins that fewer than one seed in a thousand plays.
#[test]
fn the_seeds_with_rare_histories_are_clean() {
    for seed in [12989, 14537, 17987, 20901, 21085, 25151, 30572, 36029, 47885, 48296, 48620] {
        assert_eq!(run(seed).failure, None, "seed {seed}");
    }
}
