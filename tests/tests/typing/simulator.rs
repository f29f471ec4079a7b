//! The first seeds in which people type and count.

use leaflog_tests::sim::{Counts, run_typing};

fn play(seeds: impl IntoIterator<Item = u64>) -> Counts {
    let mut counts = Counts::default();
    for seed in seeds {
        let run = run_typing(seed);
        assert_eq!(run.failure, None, "seed {seed}:\n{}", run.history.join("\n"));
        counts.merge(&run.counts);
    }
    counts
}

#[test]
fn sixty_seeds_are_clean_and_reach_every_hard_case() {
    let counts = play(0..60);
    for case in [
        "a text with edits of several machines",
        "a counter held against the model",
        "a counter of twins",
        "an edit of several records",
        "a lost edit that is listed",
        "a purged character that no log has",
        "a take-over",
        "a full collection",
    ] {
        assert!(counts.0.contains_key(case), "no seed reached {case}");
    }
}

#[test]
fn twins_that_repeat_their_random_numbers_lose_no_edit() {
    assert!(play([2015, 3295, 4343, 4463]).0.contains_key("a copied machine"));
}

/// The edits have come ahead of the head that made a text of a string, and then this machine makes the same head.
#[test]
fn making_a_text_of_a_string_deletes_no_edit_that_has_not_shown_yet() {
    assert!(play([4603]).0.contains_key("a text with edits of several machines"));
}

#[test]
fn a_seed_replays_exactly() {
    (0..2).for_each(|seed| assert_eq!(run_typing(seed), run_typing(seed)));
}
