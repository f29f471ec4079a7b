//! Seeded property tests of each encoder and decoder: what is written reads back, and what is cut or
//! garbled is refused, never misread and never a panic.

mod bundles;
mod encryption;
mod generate;
mod indexes;
mod logs;
mod text;

use fastrand::Rng;

/// Runs `check` once for each seed. The last line of a failed test's output names the seed.
fn for_seeds(seeds: u64, mut check: impl FnMut(&mut Rng)) {
    for seed in 0..seeds {
        println!("seed {seed}");
        check(&mut Rng::with_seed(seed));
    }
}

/// The bytes after some accident. They always differ.
fn garbled(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut changed = bytes.to_vec();
    while changed == bytes {
        let at = rng.usize(..bytes.len());
        match rng.u8(..6) {
            0 => changed.truncate(at),
            1 => changed[at..].fill(0),
            2 => _ = changed.remove(at),
            3 => changed[at..].iter_mut().take(4).for_each(|byte| *byte = 0xFF),
            _ => changed[at] ^= 1 << rng.u8(..8),
        }
    }
    changed
}
