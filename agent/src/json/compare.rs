//! Comparing JSON by its value and not by its spelling, so that `1.10` is `1.1`.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{RawMembers, Text, deeper, read};
use crate::error::Result;

/// Whether two tidy texts are the same value, whatever their numbers' spelling and their keys' order.
pub(crate) fn same_text(a: &str, b: &str) -> bool {
    same_at_depth(a, b, 0).unwrap_or(false)
}

fn same_at_depth(a: &str, b: &str, depth: usize) -> Result<bool> {
    if a == b {
        return Ok(true);
    }
    match (a.bytes().next(), b.bytes().next()) {
        (Some(b'['), Some(b'[')) => same_elements(read(a)?, read(b)?, depth),
        (Some(b'{'), Some(b'{')) => {
            let (a_keys, a_values) = sorted_members(a)?;
            let (b_keys, b_values) = sorted_members(b)?;
            Ok(a_keys == b_keys && same_elements(a_values, b_values, depth)?)
        }
        _ => Ok(Number::parse(a).is_some_and(|a| Some(a) == Number::parse(b))),
    }
}

fn same_elements(a: Vec<&RawValue>, b: Vec<&RawValue>, depth: usize) -> Result<bool> {
    if a.len() != b.len() {
        return Ok(false);
    }
    for (a, b) in a.iter().zip(&b) {
        if !same_at_depth(a.get(), b.get(), deeper(depth)?)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The keys of an object in sorted order, and its values in the same order.
fn sorted_members(object: &str) -> Result<(Vec<Text>, Vec<&RawValue>)> {
    let RawMembers(mut members) = read(object)?;
    members.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(members.into_iter().unzip())
}

/// A JSON number of any precision, in a form that compares by value: 0.`digits` times ten to `exponent`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Number {
    sign: i8,
    exponent: i64,
    digits: String,
}

impl Number {
    /// `None` if valid JSON `text` is no number, or has an exponent beyond 32 bits.
    pub fn parse(text: &str) -> Option<Number> {
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        if !text.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Number { sign: 0, exponent: 0, digits: String::new() });
        }
        let exponent =
            i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64 - fraction.len() as i64;
        Some(Number { sign, exponent, digits: significant.trim_end_matches('0').into() })
    }
}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let size = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
