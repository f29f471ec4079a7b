//! Between JSON and SQLite's values, in both directions.

use std::borrow::Cow;

use data_encoding::HEXLOWER;
use itertools::Itertools;
use rusqlite::types::{Value, ValueRef};
use serde::de::value::BorrowedStrDeserializer;
use serde::de::{DeserializeSeed, Deserializer, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Error as JsonError;

use super::definition::ColumnType;
use crate::error::{Error, Result};
use crate::json::quote;

/// What SQLite is given for valid JSON. Outside a column of JSON, it is what SQLite's own `->>` would give.
pub(super) fn stored(json: &str, kind: ColumnType) -> Value {
    let as_text = || Value::Text(json.into());
    match json.as_bytes().first() {
        _ if kind == ColumnType::Json => as_text(),
        Some(b'"') => serde_json::from_str(json).map_or_else(|_| as_text(), Value::Text),
        Some(b'n') => Value::Null,
        Some(b'[' | b'{') => as_text(),
        // A column of text keeps a number's digits, however many they are.
        _ if kind == ColumnType::Text => as_text(),
        Some(b't') => Value::Integer(1),
        Some(b'f') => Value::Integer(0),
        _ => json
            .parse()
            .map(Value::Integer)
            .or_else(|_| json.parse().map(Value::Real))
            .unwrap_or_else(|_| as_text()),
    }
}

/// One value of a result.
pub(crate) enum Cell<'r> {
    Null,
    Boolean(bool),
    Integer(i64),
    Real(f64),
    /// A blob is given in hexadecimal.
    Text(Cow<'r, str>),
    /// Valid JSON, from `doc` or a column of that type.
    Json(&'r str),
}

impl<'r> Cell<'r> {
    pub(super) fn of(value: ValueRef<'r>, kind: ColumnType) -> Self {
        match value {
            ValueRef::Null => Cell::Null,
            ValueRef::Integer(number @ (0 | 1)) if kind == ColumnType::Boolean => Cell::Boolean(number == 1),
            ValueRef::Integer(number) => Cell::Integer(number),
            ValueRef::Real(number) => Cell::Real(number),
            ValueRef::Blob(bytes) => Cell::Text(HEXLOWER.encode(bytes).into()),
            ValueRef::Text(bytes) => match String::from_utf8_lossy(bytes) {
                // A union gives a column the type of one of its parts, so the type does not vouch for the text.
                Cow::Borrowed(text) if kind == ColumnType::Json && is_json_line(text) => Cell::Json(text),
                text => Cell::Text(text),
            },
        }
    }

    /// The value as JSON.
    pub fn to_json(&self) -> Cow<'_, str> {
        match self {
            Cell::Null => "null".into(),
            Cell::Boolean(value) => value.to_string().into(),
            Cell::Integer(number) => number.to_string().into(),
            // JSON has no infinity, and SQLite writes it so too.
            Cell::Real(number) if number.is_infinite() => {
                if *number > 0.0 { "9e999" } else { "-9e999" }.into()
            }
            Cell::Real(number) => serde_json::Value::from(*number).to_string().into(),
            Cell::Text(text) => quote(text).into(),
            Cell::Json(text) => (*text).into(),
        }
    }

    fn give<S: DeserializeSeed<'r>>(&self, seed: S) -> Result<S::Value, JsonError> {
        let value = match self {
            Cell::Json(text) => return seed.deserialize(&mut serde_json::Deserializer::from_str(text)),
            Cell::Null => serde_json::Value::Null,
            Cell::Boolean(value) => (*value).into(),
            Cell::Integer(number) => (*number).into(),
            Cell::Real(number) => (*number).into(),
            Cell::Text(text) => text.as_ref().into(),
        };
        seed.deserialize(value)
    }
}

fn is_json_line(text: &str) -> bool {
    !text.contains(['\n', '\r']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Fails if a row with these columns cannot be an object.
pub(crate) fn must_be_distinct(columns: &[String]) -> Result<()> {
    let Some((name, _)) = columns.iter().tuple_combinations().find(|(a, b)| a == b) else { return Ok(()) };
    Err(Error::invalid(format_args!(
        "two columns of the result are called {}; rename one with AS",
        quote(name)
    )))
}

/// Reads a row as a struct or a map by the names of its columns, or as a tuple or a vector by their order.
pub(super) struct RowReader<'r> {
    pub columns: &'r [String],
    pub has_distinct_columns: bool,
    pub cells: &'r [Cell<'r>],
}

impl<'r> RowReader<'r> {
    fn next_cell<S: DeserializeSeed<'r>>(&mut self, seed: S) -> Result<Option<S::Value>, JsonError> {
        let Some((cell, name)) = self.cells.split_off_first().zip(self.columns.split_off_first()) else {
            return Ok(None);
        };
        cell.give(seed)
            .map(Some)
            .map_err(|error| JsonError::custom(format_args!("in the column {name}: {error}")))
    }
}

impl<'r> Deserializer<'r> for RowReader<'r> {
    type Error = JsonError;

    fn deserialize_any<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, JsonError> {
        if !self.has_distinct_columns {
            must_be_distinct(self.columns).map_err(JsonError::custom)?;
        }
        visitor.visit_map(self)
    }

    fn deserialize_seq<V: Visitor<'r>>(self, visitor: V) -> Result<V::Value, JsonError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'r>>(self, length: usize, visitor: V) -> Result<V::Value, JsonError> {
        if length != self.cells.len() {
            return Err(JsonError::invalid_length(self.cells.len(), &visitor));
        }
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'r>>(
        self,
        _: &str,
        length: usize,
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        self.deserialize_tuple(length, visitor)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'r>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct map struct enum identifier ignored_any
    }
}

impl<'r> SeqAccess<'r> for RowReader<'r> {
    type Error = JsonError;

    fn next_element_seed<S: DeserializeSeed<'r>>(&mut self, seed: S) -> Result<Option<S::Value>, JsonError> {
        self.next_cell(seed)
    }
}

impl<'r> MapAccess<'r> for RowReader<'r> {
    type Error = JsonError;

    fn next_key_seed<S: DeserializeSeed<'r>>(&mut self, seed: S) -> Result<Option<S::Value>, JsonError> {
        self.columns.first().map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'r>>(&mut self, seed: S) -> Result<S::Value, JsonError> {
        self.next_cell(seed)?.ok_or_else(|| JsonError::custom("the row has no more columns"))
    }
}
