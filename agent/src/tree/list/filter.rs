//! Filters, such as `due>=2`: their text, and which values pass.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::order::SortKey;
use crate::error::{Error, Result};
use crate::json::{Doc, quote};

/// How a [`Filter`] compares. A child that lacks the field passes only `NotEqual`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Comparison {
    /// `=`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    AtMost,
    /// `>`
    Greater,
    /// `>=`
    AtLeast,
}

/// A sign comes before any that it starts with.
const SIGNS: [(&str, Comparison); 6] = [
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::AtMost),
    (">=", Comparison::AtLeast),
    ("=", Comparison::Equal),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// Compares a field of each child with a value, in [the order of values](crate::ListOptions).
///
/// It can be parsed from text such as `due>="2027-01-04"`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub(super) field: String,
    pub(super) comparison: Comparison,
    pub(super) json: String,
}

impl Filter {
    /// It fails only if `value` cannot be written as JSON.
    pub fn new<T: Serialize + ?Sized>(field: &str, comparison: Comparison, value: &T) -> Result<Self> {
        Ok(Self { field: field.into(), comparison, json: Doc::of(value)?.to_json().into_owned() })
    }

    /// The filter that `text` is, if its sign starts at the byte `at`.
    fn with_sign_at(text: &str, at: usize) -> Option<Self> {
        let (field, rest) = text.split_at(at);
        let (json, comparison) =
            SIGNS.iter().find_map(|&(sign, comparison)| Some((rest.strip_prefix(sign)?, comparison)))?;
        serde_json::from_str::<&RawValue>(json).ok()?;
        // `due==2` and `due<>2` are mistakes. A field that really is called `due<` is written `due< > 2`.
        // In `due =2` the space is part of the field, as it has been since release 1.
        let is_spaced = json.starts_with(' ') || comparison != Comparison::Equal;
        let field = match field.strip_suffix(' ').filter(|_| is_spaced) {
            Some(field) => field,
            None if field.contains('=') || field.ends_with(['<', '>', '!']) => return None,
            None => field,
        };
        Some(Self { field: field.into(), comparison, json: json.into() })
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.match_indices(['=', '!', '<', '>']).find_map(|(at, _)| Self::with_sign_at(text, at)).ok_or_else(|| {
            Error::invalid(format_args!(
                "the filter `{text}` is not FIELD=JSON, or the same with !=, <, <=, > or >=; a string needs its quotes, \
                 as in 'owner=\"me\"' or 'due<\"2027-01-04\"'"
            ))
        })
    }
}

/// A filter whose value has been parsed.
pub(super) struct Test {
    comparison: Comparison,
    wanted: Doc,
    rank: SortKey,
}

impl Test {
    pub fn of(filter: &Filter) -> Result<Self> {
        let within = |error: Error| error.within(format_args!("the filter on {}", quote(&filter.field)));
        let wanted = Doc::parse(&filter.json).map_err(within)?;
        Ok(Self { comparison: filter.comparison, rank: SortKey::of(Some(&wanted)), wanted })
    }

    pub fn passes(&self, found: Option<&Doc>) -> bool {
        let Some(found) = found else { return self.comparison == Comparison::NotEqual };
        // Arrays such as `[1]` and `[1.0]` are equal, though their texts sort apart.
        let is_equal = found.same(&self.wanted);
        let is_less = || SortKey::of(Some(found)) < self.rank;
        match self.comparison {
            Comparison::Equal => is_equal,
            Comparison::NotEqual => !is_equal,
            Comparison::Less => !is_equal && is_less(),
            Comparison::AtMost => is_equal || is_less(),
            Comparison::Greater => !is_equal && !is_less(),
            Comparison::AtLeast => is_equal || !is_less(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sign_is_the_first_that_json_follows() {
        for (text, field, comparison, json) in [
            ("due>=2", "due", Comparison::AtLeast, "2"),
            ("due != null", "due", Comparison::NotEqual, " null"),
            (r#"title="a<1""#, "title", Comparison::Equal, r#""a<1""#),
            ("a<b=1", "a<b", Comparison::Equal, "1"),
            ("a=b> = 1", "a=b>", Comparison::Equal, " 1"),
            ("due !=2", "due", Comparison::NotEqual, "2"),
            ("=1", "", Comparison::Equal, "1"),
        ] {
            assert_eq!(
                text.parse::<Filter>().unwrap(),
                Filter { field: field.into(), comparison, json: json.into() }
            );
        }
    }

    #[test]
    fn a_sign_of_another_language_and_a_string_without_quotes_are_refused() {
        for text in
            ["due==2", "due=>2", "due=<2", "due<>2", "due!==2", "due>2027-01-04", "due", "due>", "a=1 b=2"]
        {
            assert!(text.parse::<Filter>().is_err(), "{text}");
        }
    }
}
