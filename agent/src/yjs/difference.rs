//! Finds the edits that lead from one string to another.
//!
//! Strings are compared word by word, since letters that happen to match would tie unrelated words together, and merge badly.
//! Each change is then narrowed to the *graphemes* that differ. A grapheme is what a reader takes for one character, such as a
//! letter with its accents, or an emoji of several code points.

use std::ops::Range;

use gix_imara_diff::{Algorithm, Diff, InternedInput};
use unicode_segmentation::UnicodeSegmentation;

/// One change to a string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Splice<'a> {
    /// The bytes that go.
    pub deleted: Range<usize>,
    /// What takes their place.
    pub inserted: &'a str,
}

/// `string` with changes that are in order and apart.
pub(crate) fn applied(string: &str, splices: &[Splice]) -> String {
    let mut result = String::with_capacity(string.len());
    let mut done = 0;
    for Splice { deleted, inserted } in splices {
        result.extend([&string[done..deleted.start], inserted]);
        done = deleted.end;
    }
    result + &string[done..]
}

/// The changes that turn `old` into `new`, in order and apart.
pub(crate) fn difference<'a>(old: &str, new: &'a str) -> Vec<Splice<'a>> {
    let (start, end) = common_lines(old, new);
    let [old_words, new_words] = [old, new].map(|string| {
        let middle = &string[start..string.len() - end];
        let starts = middle.split_word_bound_indices().map(|(at, _)| start + at);
        starts.chain([string.len() - end]).collect::<Vec<_>>()
    });
    let mut input = InternedInput::default();
    input.update_before(old_words.windows(2).map(|word| &old[word[0]..word[1]]));
    input.update_after(new_words.windows(2).map(|word| &new[word[0]..word[1]]));
    let mut diff = Diff::compute(Algorithm::Myers, &input);
    diff.postprocess_no_heuristic(&input);
    let bytes =
        |starts: &[usize], words: Range<u32>| starts[words.start as usize]..starts[words.end as usize];
    diff.hunks()
        .map(|hunk| narrowed(old, bytes(&old_words, hunk.before), &new[bytes(&new_words, hunk.after)]))
        .collect()
}

/// How many bytes of whole lines two strings share at their start, and then at their end. Most edits leave little else.
fn common_lines(old: &str, new: &str) -> (usize, usize) {
    let (old, new) = (old.as_bytes(), new.as_bytes());
    let same = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let start = memchr::memrchr(b'\n', &old[..same]).map_or(0, |at| at + 1);
    let same = old[start..].iter().rev().zip(new[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    let end = memchr::memchr(b'\n', &old[old.len() - same..]).map_or(0, |at| same - at - 1);
    (start, end)
}

/// Leaves out the graphemes with which both sides of a change start or end.
fn narrowed<'a>(old: &str, deleted: Range<usize>, inserted: &'a str) -> Splice<'a> {
    let shared = |pairs: &mut dyn Iterator<Item = (&str, &str)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(grapheme, _)| grapheme.len()).sum()
    };
    let old = &old[deleted.clone()];
    let start = shared(&mut old.graphemes(true).zip(inserted.graphemes(true)));
    let end = shared(&mut old[start..].graphemes(true).rev().zip(inserted[start..].graphemes(true).rev()));
    Splice {
        deleted: deleted.start + start..deleted.end - end,
        inserted: &inserted[start..inserted.len() - end],
    }
}

/// The changes that led from `base` to `mine`, as changes to `present`, which others have made of the same `base`.
///
/// They delete only what was in `base`, so all that the others have inserted stays. An insertion that the others have made too,
/// at the same place, is not made again.
pub(crate) fn rebased<'a>(base: &str, mine: &'a str, present: &str) -> Vec<Splice<'a>> {
    let theirs = difference(base, present);
    // The stretches of `base` that are left, each with where it starts in `present`.
    let mut kept = Vec::new();
    let (mut in_base, mut in_present) = (0, 0);
    for Splice { deleted, inserted } in &theirs {
        kept.push((in_base..deleted.start, in_present));
        in_present += deleted.start - in_base + inserted.len();
        in_base = deleted.end;
    }
    kept.push((in_base..base.len(), in_present));

    let mut splices = Vec::new();
    for Splice { deleted, inserted } in difference(base, mine) {
        let first = kept.partition_point(|(stretch, _)| stretch.end < deleted.start);
        let mut end = kept[first].1;
        for (stretch, start) in kept[first..].iter().take_while(|(stretch, _)| stretch.start <= deleted.end) {
            let moved = |at: usize| start + at.clamp(stretch.start, stretch.end) - stretch.start;
            end = moved(deleted.end);
            splices.push(Splice { deleted: moved(deleted.start)..end, inserted: "" });
        }
        let mut nearby = theirs[first.min(theirs.len()).saturating_sub(1)..].iter().take(3);
        if !nearby.any(|other| other.deleted.start == deleted.start && other.inserted == inserted) {
            splices.push(Splice { deleted: end..end, inserted });
        }
    }
    splices.retain(|splice| !splice.deleted.is_empty() || !splice.inserted.is_empty());
    splices
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(base: &str, mine: &str, present: &str) -> String {
        applied(present, &rebased(base, mine, present))
    }

    #[test]
    fn a_change_is_as_narrow_as_whole_graphemes_allow() {
        assert_eq!(difference("a cat sat", "a cart sat"), [Splice { deleted: 4..4, inserted: "r" }]);
        assert_eq!(difference("cafe", "cafe\u{301}"), [Splice { deleted: 3..4, inserted: "e\u{301}" }]);
        assert_eq!(difference("👍🏻", "👍🏿"), [Splice { deleted: 0..8, inserted: "👍🏿" }]);
    }

    #[test]
    fn a_rebased_edit_keeps_what_others_changed() {
        assert_eq!(merged("one two three", "ONE two three", "one two THREE"), "ONE two THREE");
        assert_eq!(merged("one two three", "one", "one two new three"), "onenew ");
        assert_eq!(merged("one two", "one two mine", "one two theirs"), "one two theirs mine");
        assert_eq!(merged("one two", "one 2", "one 2"), "one 2");
    }

    #[test]
    fn random_differences_lead_to_their_targets() {
        for seed in 0..3000 {
            println!("seed {seed}");
            let mut rng = fastrand::Rng::with_seed(seed);
            let words = ["a", "b", "ab", " ", " ", "\n", "\r\n", "é", "\u{301}", "👩", "\u{200d}", "🇩", "."];
            let [base, mine, theirs] =
                [(); 3].map(|()| (0..rng.u8(..14)).map(|_| rng.choice(words).unwrap()).collect::<String>());
            assert_eq!(applied(&base, &difference(&base, &mine)), mine);
            assert_eq!(merged(&base, &mine, &base), mine);
            assert_eq!(merged(&base, &base, &theirs), theirs);
            assert_eq!(merged(&base, &mine, &mine), mine);
            let both = merged(&base, &mine, &theirs);
            assert!(difference(&base, &mine).iter().all(|splice| both.contains(splice.inserted)));
        }
    }
}
