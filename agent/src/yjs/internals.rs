//! A document without a store around it, for the fuzzer.

use super::{Document, Outline, applied, difference, state_vector};

/// Takes updates as a text would. After each one that is accepted, it checks that the text can be squashed, sent and edited.
pub fn take_updates(updates: &[&[u8]], state: &[u8]) {
    let mut document = Document::new((1 << 52) + 1);
    for update in updates {
        let Some(outline) = Outline::of(update).ok().filter(|outline| document.can_take(outline)) else {
            continue;
        };
        if document.take_news(update, &outline).is_err() {
            return;
        }
        let whole = document.whole();
        let squash = Outline::of(&whole).expect("a squash is sound");
        Document::new(0).take(&whole, &squash).expect("a squash can be read");
        if let Some(state) = state_vector(state) {
            document.since(&state);
        }
    }
    let old = document.string();
    let new: String =
        old.chars().enumerate().map(|(at, letter)| if at % 3 == 1 { ' ' } else { letter }).collect();
    let splices = difference(&old, &new);
    Outline::of(&document.splice(&old, &splices)).expect("an edit is sound");
    assert_eq!(document.string(), applied(&old, &splices));
}
