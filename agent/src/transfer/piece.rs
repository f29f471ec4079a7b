//! A well-formed JSON value in memory, which knows the line that each of its parts is on.

use std::collections::HashSet;

use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result};
use crate::json::fault::{cause, repeated_key};
use crate::json::{Doc, Markers, RawMembers, quote};

/// How many of an object's keys a message lists.
const HINT_KEYS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Piece<'a> {
    pub text: &'a str,
    /// The line that it starts on.
    pub line: u64,
}

impl<'a> Piece<'a> {
    /// Adds this piece's line to `error`.
    pub fn fault(self, error: Error) -> Error {
        error.within(format_args!("line {}", self.line))
    }

    /// The kind of JSON value that it is, in words for a message.
    pub fn kind(self) -> &'static str {
        match self.text.as_bytes()[0] {
            b'{' => "an object",
            b'[' => "an array",
            b'"' => "a string",
            b't' | b'f' => "a boolean",
            b'n' => "null",
            _ => "a number",
        }
    }

    pub fn read<T: serde::Deserialize<'a>>(self) -> Result<T> {
        serde_json::from_str(self.text).map_err(|error| self.fault(Error::invalid(cause(&error))))
    }

    /// The members of an object, or the items of an array under their numbers, in the order given.
    pub fn parts(self) -> Result<impl Iterator<Item = (String, Piece<'a>)>> {
        let parts = match self.text.as_bytes()[0] {
            b'{' => {
                self.read::<RawMembers>()?.0.into_iter().map(|(key, value)| (key.into(), value)).collect()
            }
            b'[' => (0_u64..).map(|number| number.to_string()).zip(self.read::<Vec<&RawValue>>()?).collect(),
            _ => Vec::new(),
        };
        let mut counted = 0;
        let mut line = self.line;
        let one_line = memchr::memchr(b'\n', self.text.as_bytes()).is_none();
        Ok(parts.into_iter().map(move |(key, part)| {
            if !one_line {
                let offset = part.get().as_ptr().addr() - self.text.as_ptr().addr();
                line += memchr::memchr_iter(b'\n', &self.text.as_bytes()[counted..offset]).count() as u64;
                counted = offset;
            }
            (key, Piece { text: part.get(), line })
        }))
    }

    /// The part that these keys lead to.
    pub fn find(self, keys: &[String]) -> Result<Option<Piece<'a>>> {
        let [wanted, rest @ ..] = keys else { return Ok(Some(self)) };
        let mut found = self.parts()?.filter(|(key, _)| key == wanted).map(|(_, part)| part);
        match (found.next(), found.next()) {
            (_, Some(again)) => Err(again.fault(repeated_key(wanted))),
            (first, None) => first.map_or(Ok(None), |part| part.find(rest)),
        }
    }

    /// For a message about a key that is not there: the first few that are.
    pub fn keys_hint(self) -> String {
        let keys: Vec<_> =
            self.parts().into_iter().flatten().take(HINT_KEYS + 1).map(|(key, _)| quote(&key)).collect();
        match keys.len() {
            _ if !self.text.starts_with('{') => format!("it is {}", self.kind()),
            0 => "it is empty".into(),
            count if count > HINT_KEYS => format!("it has {} and more", keys[..HINT_KEYS].join(", ")),
            _ => format!("it has {}", keys.join(", ")),
        }
    }

    pub fn doc(self, markers: Markers) -> Result<Doc> {
        Doc::parse_with(self.text, markers).map_err(|error| match error.kind() {
            ErrorKind::TooLarge => self.fault(error),
            _ => self.blame(error, markers, leaflog_format::MAX_DEPTH),
        })
    }

    /// Narrows an error of the whole down to the line of the part that causes it.
    fn blame(self, error: Error, markers: Markers, depth_left: usize) -> Error {
        let mut seen = HashSet::new();
        for (key, part) in self.parts().into_iter().flatten().take_while(|_| depth_left > 0) {
            if let Err(error) = Doc::parse_with(part.text, markers) {
                return part.blame(error, markers, depth_left - 1);
            }
            if let Some(key) = seen.replace(key) {
                return part.fault(repeated_key(&key));
            }
        }
        self.fault(error)
    }
}
