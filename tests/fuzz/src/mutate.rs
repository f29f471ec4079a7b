//! Changes that keep a file's shape, since most of libFuzzer's own are refused by the first length that is read.

use std::sync::LazyLock;

use fastrand::Rng;

use crate::sample::SAMPLE;

static SEEDS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| SAMPLE.seeds().collect());

/// Half of the inputs are a good file with a number or two at an extreme. The others are libFuzzer's.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    if random.bool() {
        return libfuzzer_sys::fuzzer_mutate(data, size, max_size);
    }
    let mut input = random.choice(&*SEEDS).unwrap().clone();
    for _ in 0..random.u8(1..=2) {
        let numbers = decimal_numbers(&input);
        match random.choice(numbers).filter(|_| input[1] == b'{' || random.bool()) {
            Some(at) => drop(input.splice(at, extreme(&mut random, 8).to_string().into_bytes())),
            None => {
                let (at, width) = (random.usize(1..input.len()), 1 << random.u8(..4));
                let bytes = extreme(&mut random, width).to_be_bytes();
                input[at..].iter_mut().zip(&bytes[8 - width..]).for_each(|(old, new)| *old = *new);
            }
        }
    }
    input.truncate(max_size.min(data.len()));
    data[..input.len()].copy_from_slice(&input);
    input.len()
}

/// A small number, or one at the top of this width or of a narrower one, signed or not.
fn extreme(random: &mut Rng, width: usize) -> u64 {
    let bits = (8 * width).min(*random.choice(&[16, 32, 64, 64]).unwrap()) - usize::from(random.u8(..4) == 0);
    if random.u8(..3) == 0 { random.u64(..4) } else { (u64::MAX >> (64 - bits)) - random.u64(..2) }
}

/// Where JSON has its numbers.
fn decimal_numbers(text: &[u8]) -> Vec<std::ops::Range<usize>> {
    let starts = (1..text.len()).filter(|&at| b":[,".contains(&text[at - 1]) && text[at].is_ascii_digit());
    starts.map(|at| at..at + text[at..].iter().take_while(|byte| byte.is_ascii_digit()).count()).collect()
}
