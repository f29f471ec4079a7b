//! A range of bytes, as `--range` and HTTP's `Range` write it.

use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// Which bytes of a file are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ByteRange {
    /// `A-B`, with both ends, or `A-`.
    Between(u64, u64),
    /// `-N`: the last so many.
    Last(u64),
}

impl FromStr for ByteRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = |digits: &str| {
            let plain = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
            plain.then(|| digits.parse().unwrap_or(u64::MAX))
        };
        let range = text.split_once('-').and_then(|ends| match ends {
            ("", count) => Some(Self::Last(number(count)?)),
            (first, "") => Some(Self::Between(number(first)?, u64::MAX)),
            (first, last) => {
                let first = number(first)?;
                let last = number(last)?;
                (first <= last).then_some(Self::Between(first, last))
            }
        });
        range.ok_or_else(|| Error::invalid("write FIRST-LAST, counting from 0, or FIRST- or -COUNT"))
    }
}

impl ByteRange {
    /// What it names of a file of this size, unless that is nothing.
    pub fn within(self, size: u64) -> Option<Range<u64>> {
        let range = match self {
            Self::Between(first, last) => first..last.saturating_add(1).min(size),
            Self::Last(count) => size.saturating_sub(count)..size,
        };
        Some(range).filter(|range| !range.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_include_both_ends_and_stop_at_the_end_of_the_file() {
        let of_ten = |text: &str| text.parse::<ByteRange>().unwrap().within(10);
        for (text, range) in [("0-0", 0..1), ("2-5", 2..6), ("7-", 7..10), ("-3", 7..10), ("-30", 0..10)] {
            assert_eq!(of_ten(text), Some(range), "{text}");
        }
        assert_eq!(of_ten("9-99999999999999999999999"), Some(9..10));
        assert_eq!([of_ten("10-"), of_ten("10-20"), of_ten("-0")], [None, None, None]);
        for text in ["", "-", "5", "5-2", "a-b", "+1-2", "1-2-3", "1-2,4-5"] {
            assert!(text.parse::<ByteRange>().is_err(), "{text}");
        }
    }
}
