//! Keys that keep a list in an order of the user's choosing.

use data_encoding::HEXLOWER;
use loro_fractional_index::FractionalIndex;

use crate::error::{Error, ErrorKind, Result};
use crate::json::quote;

/// Every fractional index ends in this byte.
const LAST_BYTE: u8 = 0x80;

/// Every key starts with this, so that none can be taken for a JSON number.
const PREFIX: &str = "k";

/// A new key that sorts above `after` and below `before`. With `None`, that side is open.
///
/// Keep it in a field of an item, and [order by](crate::ListOptions::order_by) that field. Part of it is random, so two
/// machines that insert at one place while apart get different keys, and there is room between those too.
///
/// ```
/// let first = leaflog::sort_key(None, None)?;
/// let last = leaflog::sort_key(Some(&first), None)?;
/// let middle = leaflog::sort_key(Some(&first), Some(&last))?;
/// assert!(first < middle && middle < last);
/// # Ok::<(), leaflog::Error>(())
/// ```
///
/// # Errors
///
/// [`Invalid`](ErrorKind::Invalid) if a key did not come from this function, or `after` is not below `before`.
pub fn sort_key(after: Option<&str>, before: Option<&str>) -> Result<String> {
    let random = getrandom::u32().map_err(|error| Error::new(ErrorKind::Io, error))?;
    key_between(after, before, random)
}

fn key_between(after: Option<&str>, before: Option<&str>, random: u32) -> Result<String> {
    let lower = after.map(parse).transpose()?;
    let mut upper = before.map(parse).transpose()?;
    loop {
        let Some(index) = FractionalIndex::new(lower.as_ref(), upper.as_ref()) else {
            return Err(Error::invalid("nothing sorts between those keys; `after` must be below `before`"));
        };
        // If the upper key starts with the new one, the random part could take it past that key.
        if !upper.is_some_and(|upper| upper.as_bytes().starts_with(index.as_bytes())) {
            let bytes = [index.as_bytes(), &random.to_be_bytes(), &[LAST_BYTE]].concat();
            return Ok(format!("{PREFIX}{}", HEXLOWER.encode(&bytes)));
        }
        upper = Some(index);
    }
}

fn parse(key: &str) -> Result<FractionalIndex> {
    match key.strip_prefix(PREFIX).map(|digits| HEXLOWER.decode(digits.as_bytes())) {
        Some(Ok(bytes)) if bytes.last() == Some(&LAST_BYTE) => Ok(FractionalIndex::from_bytes(bytes)),
        _ => {
            Err(Error::invalid(format_args!("{} is not a sort key; `agent sort-key` makes them", quote(key))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_sorts_where_it_was_asked_for() {
        for seed in 0..40 {
            println!("seed {seed}");
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut keys: Vec<String> = Vec::new();
            for _ in 0..600 {
                let places = [0, keys.len(), keys.len().min(1), keys.len() / 2, rng.usize(..=keys.len())];
                let at = places[seed as usize % places.len()];
                let after = at.checked_sub(1).map(|at| keys[at].as_str());
                let random = [0, u32::MAX, rng.u32(..)][rng.usize(..3)];
                keys.insert(at, key_between(after, keys.get(at).map(String::as_str), random).unwrap());
            }
            assert!(keys.is_sorted_by(|a, b| a < b));
        }
    }

    #[test]
    fn any_two_keys_give_one_between_them_or_an_error() {
        let bytes = [0x00, 0x01, 0x7F, 0x80, 0x81, 0xFE, 0xFF];
        let starts = bytes.iter().flat_map(|&first| bytes.map(|second| vec![first, second]));
        let starts = starts.chain(bytes.map(|only| vec![only])).chain([vec![]]);
        let keys: Vec<_> = starts.map(|start| format!("k{}80", HEXLOWER.encode(&start))).collect();
        for (after, before) in itertools::iproduct!(&keys, &keys) {
            match key_between(Some(after), Some(before), u32::MAX) {
                Ok(key) => assert!(*after < key && key < *before, "{after} {key} {before}"),
                Err(_) => assert!(after >= before, "{after} {before}"),
            }
        }
        for text in ["", "k", "80", "k8", "k81", "ké80", "kA080"] {
            assert_eq!(sort_key(Some(text), None).unwrap_err().kind(), ErrorKind::Invalid, "{text}");
        }
    }
}
