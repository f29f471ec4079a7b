//! The usual read, which needs no merge: nothing on its way was ever removed, and it is a value or a flat object.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};
use serde::de::{DeserializeOwned, DeserializeSeed, Error as _, MapAccess};
use serde_json::Error;

use crate::json::stored::{StoredText, as_text};

/// What shows at a path. Values are JSON text.
pub(crate) enum Plain<'a> {
    Value(&'a [u8]),
    /// Each key with its value, in the order of the keys, none of which starts with `$`.
    Object(Vec<(&'a [u8], &'a [u8])>),
}

impl Plain<'_> {
    /// Its JSON, unless that has more than `max_bytes`.
    #[cfg(feature = "service")]
    pub fn text(&self, max_bytes: usize) -> Option<Vec<u8>> {
        let members = match self {
            Plain::Value(text) => return (text.len() <= max_bytes).then(|| text.to_vec()),
            Plain::Object(members) if members.is_empty() => return Some(b"{}".into()),
            Plain::Object(members) => members,
        };
        let len: usize = members.iter().map(|(key, value)| key.len() + value.len() + r#","":"#.len()).sum();
        let mut text = (len <= max_bytes).then(|| Vec::with_capacity(len + 1))?;
        for (key, value) in members {
            let lead = if text.is_empty() { b"{" } else { b"," };
            super::render::write_key(lead, as_text(key)?, &mut text).ok()?;
            text.extend_from_slice(value);
        }
        text.push(b'}');
        Some(text)
    }

    /// What parsing the whole text would give. After `None` the caller must do that, since it may still succeed: a map
    /// whose keys are numbers, for example, is only read that way.
    #[inline]
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        match self {
            Plain::Value(text) => T::deserialize(StoredText(text)).ok(),
            Plain::Object(members) => {
                let mut members = MemberAccess { rest: members, value: &[] };
                let read = T::deserialize(MapAccessDeserializer::new(&mut members));
                read.ok().filter(|_| members.rest.is_empty())
            }
        }
    }
}

struct MemberAccess<'a> {
    rest: &'a [(&'a [u8], &'a [u8])],
    /// The value of the key that was read last.
    value: &'a [u8],
}

impl<'de> MapAccess<'de> for MemberAccess<'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Error> {
        let Some(&(key, value)) = self.rest.split_off_first() else { return Ok(None) };
        self.value = value;
        let key = as_text(key).ok_or_else(|| Error::custom("a key is not UTF-8"))?;
        seed.deserialize(BorrowedStrDeserializer::new(key)).map(Some)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(StoredText(self.value))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.rest.len())
    }
}
