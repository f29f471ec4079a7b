//! The simulator's first seeds.

use leaflog_tests::sim::{Counts, run};

#[test]
fn two_hundred_seeds_are_clean_and_reach_every_hard_case() {
    let mut counts = Counts::default();
    let play = |seed| {
        let run = run(seed);
        assert_eq!(run.failure, None, "seed {seed}:\n{}", run.history.join("\n"));
        run.counts
    };
    std::thread::scope(|scope| {
        let halves = [0..100, 100..200].map(|seeds| scope.spawn(|| seeds.map(play).collect::<Vec<_>>()));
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
    let of_files = ["a file stored", "a generation built", "loose objects retired"];
    let of_format_2 = ["an upgrade", "a private file stored", "a bundle compacted to one member"];
    let of_the_past = [
        "a large value written",
        "a restore held against the model",
        "a past state that equals the model",
        "a past state held within bounds",
        "a look back that is pending",
        "a conflict resolved",
        "a loser that has outlived its log",
        "a past state without what is purged",
        "purges finished everywhere",
    ];
    let of_heirs = [
        "a take-over",
        "two heirs of one machine",
        "an heir that dies",
        "a take-over of a machine that was not dead",
        "a machine forgotten",
        "a forgotten file deleted again",
        "a machine that is away while another is forgotten",
    ];
    for case in [&of_deletion[..], &mishaps, &of_files, &of_the_past, &of_format_2, &of_heirs].concat() {
        assert!(counts.0.contains_key(case), "no seed reached {case}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

/// Each seed is kept for a history that few seeds play. If it no longer reaches that, `simulate 0 20000` names
/// others that do.
#[test]
fn the_seeds_with_rare_histories_reach_them_and_are_clean() {
    let pinned = [
        (9121, "a file whose bytes are not there"),
        (9017, "a twin's note beside a log with two histories"),
        (14069, "a twin's note beside a log with two histories"),
        (833, "twins that both announced packs"),
        (14309, "twins that both announced packs"),
        (9332, "a carried entry that is disowned"),
        (14072, "a carried entry that is disowned"),
        (767, "a carried entry that is disowned"),
        (14858, "a carried entry that is deleted again"),
        (11966, "a carried entry that is deleted again"),
        (9833, "an entry given a new name"),
        (2144, "an entry given a new name"),
    ];
    for (seed, history) in pinned {
        let run = run(seed);
        assert_eq!(run.failure, None, "seed {seed}");
        assert!(run.counts.0.contains_key(history), "seed {seed} no longer reaches {history}");
    }
}
