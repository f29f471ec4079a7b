//! Reads one stored value as any type, as `serde_json` does. Most values are strings without escapes, which need no parser.

use serde::de::{Deserializer, Visitor};
use serde_json::Error;

/// Bytes as text, if they are UTF-8.
#[inline]
pub(crate) fn as_text(bytes: &[u8]) -> Option<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8. For short texts this check is several times as fast as the general one.
        return Some(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).ok()
}

/// The JSON text of one value.
pub(crate) struct StoredText<'de>(pub &'de [u8]);

impl<'de> StoredText<'de> {
    /// What is between its quotes, if it is a string in which nothing is escaped or should have been.
    #[inline]
    fn plain_string(&self) -> Option<&'de str> {
        let [b'"', inside @ .., b'"'] = self.0 else { return None };
        let is_special = |&byte: &u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
        // Without an early end, the loop takes many bytes at a time.
        let has_special = inside.iter().fold(false, |any, byte| any | is_special(byte));
        if has_special { None } else { as_text(inside) }
    }

    /// Has `read` use the parser, which must come to the end of the text.
    fn parse<T>(
        self,
        read: impl FnOnce(&mut serde_json::Deserializer<serde_json::de::SliceRead<'de>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut parser = serde_json::Deserializer::from_slice(self.0);
        let value = read(&mut parser)?;
        parser.end().map(|()| value)
    }
}

/// Methods that skip the parser for a plain string.
macro_rules! strings {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.plain_string() {
                Some(text) => visitor.visit_borrowed_str(text),
                None => self.parse(|parser| parser.$method(visitor)),
            }
        }
    )*};
}

/// Methods that leave everything to the parser.
macro_rules! parsed {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, Error> {
            self.parse(|parser| parser.$method($($argument,)* visitor))
        }
    )*};
}

impl<'de> Deserializer<'de> for StoredText<'de> {
    type Error = Error;

    strings!(deserialize_any deserialize_str deserialize_string);

    parsed! {
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_bytes() deserialize_byte_buf() deserialize_option() deserialize_unit()
        deserialize_seq() deserialize_map() deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::Value;

    use super::*;

    #[test]
    fn it_reads_and_refuses_what_the_parser_does() {
        let texts: [&[u8]; 10] = [
            b"\"a\"",
            b"\"\"",
            b"\"",
            b"\"a\\nb\"",
            b"\"a\nb\"",
            b"\"a\" \"b\"",
            b"\"\xc3\xa9\"",
            b"\"\xc3\"",
            b"[1]",
            b"1 2",
        ];
        for text in texts {
            assert_eq!(String::deserialize(StoredText(text)).ok(), serde_json::from_slice(text).ok());
            assert_eq!(Value::deserialize(StoredText(text)).ok(), serde_json::from_slice(text).ok());
            assert_eq!(Option::<char>::deserialize(StoredText(text)).ok(), serde_json::from_slice(text).ok());
        }
    }
}
