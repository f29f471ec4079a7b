//! Yjs updates, as an editor or a peer's log may give them.
//!
//! An input is a state vector and then some updates, each after a byte with its length. Random bytes seldom name characters that
//! exist, so an input that starts with an odd byte is a recipe for updates of a few clients with low clocks.
#![no_main]

use leaflog::internals::yjs::take_updates;
use leaflog_fuzz::plant_seeds;

const HAS_ORIGIN: u8 = 0x80;
const HAS_RIGHT_ORIGIN: u8 = 0x40;

/// The number of each kind of item, and what follows its neighbours.
const CONTENTS: [(u8, &[u8]); 8] = [
    (4, b"\x01a"),
    (4, b"\x03b c"),
    (4, "\x04😀".as_bytes()),
    (4, "\x07é😀d".as_bytes()),
    (1, b"\x02"),
    (5, b"\x02{}"),
    (6, b"\x01b\x04true"),
    (6, b"\x01b\x04null"),
];

fn cooked(recipe: &[u8]) -> Vec<Vec<u8>> {
    let mut recipe = recipe.iter().peekable();
    let mut updates = Vec::new();
    while recipe.peek().is_some() {
        let mut below = |limit: u8| recipe.next().map_or(0, |byte| byte % limit);
        let mut update = vec![below(3)];
        for _ in 0..update[0] {
            let items = 1 + below(3);
            update.extend([items, below(4), below(12)]);
            for _ in 0..items {
                let (neighbours, (kind, content)) = (below(4) << 6, CONTENTS[usize::from(below(8))]);
                update.push(neighbours | kind);
                for _ in [HAS_ORIGIN, HAS_RIGHT_ORIGIN].iter().filter(|&&flag| neighbours & flag != 0) {
                    update.extend([below(4), below(12)]);
                }
                update.extend(if neighbours == 0 { &b"\x01\x04text"[..] } else { b"" });
                update.extend(content);
            }
        }
        match below(2) {
            0 => update.push(0),
            _ => update.extend([1, below(4), 1, below(12), 1 + below(4)]),
        }
        updates.push(update);
    }
    updates
}

fn cut(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut parts = Vec::new();
    while let Some((&length, rest)) = bytes.split_first() {
        let (part, rest) = rest.split_at(rest.len().min(length.into()));
        parts.push(part.to_vec());
        bytes = rest;
    }
    parts
}

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..8).flat_map(|content| {
        let recipe = [1, 1, 0, 0, 0, content, 2, 1, 0, 0, 1, 0, 0, 0];
        let update = cooked(&recipe).remove(0);
        [[&[1, 0][..], &recipe].concat(), [&[0, 3, 1, 0, 1, update.len() as u8][..], &update].concat()]
    })
}

libfuzzer_sys::fuzz_target!(init: plant_seeds("yjs", seeds()), |input: &[u8]| {
    let parts = match input {
        [choice, clock, recipe @ ..] if choice % 2 == 1 => [vec![vec![1, choice / 2 % 4, clock % 12]], cooked(recipe)].concat(),
        [_, rest @ ..] => cut(rest),
        [] => return,
    };
    if let Some((state, updates)) = parts.split_first() {
        take_updates(&Vec::from_iter(updates.iter().map(Vec::as_slice)), state);
    }
});
