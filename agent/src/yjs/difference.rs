//! Finds the edits that lead from one string to another.
//!
//! Strings are compared word by word, and a changed word is replaced whole, with the spaces before it. If only its letters were
//! changed, two machines that turn `100` into `150` and into `200` would end with `250`, which nobody has typed.

use std::ops::Range;

use gix_imara_diff::{Algorithm, Diff, InternedInput};
use unicode_segmentation::UnicodeSegmentation;

/// In a longer word, such as an address or encoded data, only the characters that differ are replaced.
const LONGEST_WORD_BYTES: usize = 64;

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
        let mut starts = Vec::new();
        let mut is_after_space = false;
        for (at, word) in string[start..string.len() - end].split_word_bound_indices() {
            if !std::mem::replace(&mut is_after_space, word.ends_with(' ')) {
                starts.push(start + at);
            }
        }
        starts.push(string.len() - end);
        starts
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

/// Leaves out what both sides of a change share: the words at their end, which differ only in the spaces before them, and the
/// ends of a long word. It never cuts a *grapheme*, such as a letter with its accents or an emoji of several code points.
fn narrowed<'a>(old: &str, deleted: Range<usize>, inserted: &'a str) -> Splice<'a> {
    let shared = |pairs: &mut dyn Iterator<Item = (&str, &str)>| -> usize {
        pairs.take_while(|(a, b)| a == b).map(|(part, _)| part.len()).sum()
    };
    let old = &old[deleted.clone()];
    let (start, end) = if old.split_word_bounds().any(|word| word.len() > LONGEST_WORD_BYTES) {
        let start = shared(&mut old.graphemes(true).zip(inserted.graphemes(true)));
        (start, shared(&mut old[start..].graphemes(true).rev().zip(inserted[start..].graphemes(true).rev())))
    } else {
        (0, shared(&mut old.split_word_bounds().rev().zip(inserted.split_word_bounds().rev())))
    };
    Splice {
        deleted: deleted.start + start..deleted.end - end,
        inserted: &inserted[start..inserted.len() - end],
    }
}

/// What follows `start` in `string`, if that begins with those whole words.
fn after_words<'a>(string: &'a str, start: &str) -> Option<&'a str> {
    let rest = string.strip_prefix(start)?;
    (rest.is_empty() || string.split_word_bound_indices().any(|(at, _)| at == start.len())).then_some(rest)
}

/// The changes that led from `base` to `mine`, as changes to `present`, which others have made of the same `base`.
///
/// They delete only what was in `base`, so all that the others have inserted stays. Words that are inserted at the same
/// place already are not inserted again, so a save may be repeated, even if more has been typed since.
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
        let there =
            nearby.find(|other| other.deleted.start == deleted.start).map_or("", |other| other.inserted);
        let inserted = match after_words(there, inserted) {
            Some(_) => "",
            None => after_words(inserted, there).unwrap_or(inserted),
        };
        splices.push(Splice { deleted: end..end, inserted });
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
    fn a_change_takes_whole_words_unless_they_are_long() {
        assert_eq!(difference("a cat sat", "a cart sat"), [Splice { deleted: 1..5, inserted: " cart" }]);
        assert_eq!(difference("cat", "a cat"), [Splice { deleted: 0..0, inserted: "a " }]);
        assert_eq!(difference("👍🏻", "👍🏿"), [Splice { deleted: 0..8, inserted: "👍🏿" }]);
        let long = "e".repeat(100);
        assert_eq!(
            difference(&long, &format!("{long}\u{301}")),
            [Splice { deleted: 99..100, inserted: "e\u{301}" }]
        );
    }

    #[test]
    fn a_rebased_edit_keeps_what_others_changed() {
        for [base, mine, present, expected] in [
            ["one two three", "ONE two three", "one two THREE", "ONE two THREE"],
            ["one two three", "one", "one two new three", "one new"],
            ["one two", "one two mine", "one two theirs", "one two theirs mine"],
            ["milk and tea", "milk and", "milk and eggs and tea", "milk and eggs and"],
            ["price 100", "price 150", "price 200", "price 200 150"],
            ["one two", "one 2", "one 2", "one 2"],
            ["Milk", "Milk and ham and tea", "Milk and ham", "Milk and ham and tea"],
            ["Milk", "Milk tea", "Milk tea jam", "Milk tea jam"],
            ["Milk", "Milk tea", "Milk team", "Milk team tea"],
        ] {
            assert_eq!(merged(base, mine, present), expected);
        }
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
            let inserted = [&mine, &theirs].into_iter().flat_map(|side| difference(&base, side));
            assert!(inserted.flat_map(|splice| splice.inserted.chars()).all(|letter| both.contains(letter)));
        }
    }
}
