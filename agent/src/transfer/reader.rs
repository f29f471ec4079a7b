//! Walks JSON text of any size through a bounded window, and knows which line it is on.
//!
//! `serde_json` judges every value and key. This only steps over the punctuation of containers that are too
//! large to hand to it whole.

use std::fmt;
use std::io::Read;

use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result};
use crate::json::fault::{explain, found, not_json, offset_of};
use crate::limits::MAX_VALUE_BYTES;

/// How much is asked of the source at a time.
const READ_BYTES: usize = 1 << 20;
/// Containers up to this size are taken whole.
pub(super) const PIECE_BYTES: usize = 64 << 10;
/// Room for the longest key, even if each of its bytes is written as an escape.
const KEY_TEXT_BYTES: usize = 6 * leaflog_format::MAX_PATH_BYTES;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A position in the input, counted from 1. Columns are bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct TextPosition {
    pub line: u64,
    pub column: u64,
}

impl TextPosition {
    /// The position that follows `bytes`, if they start here.
    fn after(self, bytes: &[u8]) -> Self {
        match memchr::memrchr(b'\n', bytes) {
            None => Self { line: self.line, column: self.column + bytes.len() as u64 },
            Some(last) => Self {
                line: self.line + memchr::memchr_iter(b'\n', bytes).count() as u64,
                column: (bytes.len() - last) as u64,
            },
        }
    }
}

impl fmt::Display for TextPosition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.column {
            1 => write!(out, "line {}", self.line),
            column => write!(out, "line {}, column {column}", self.line),
        }
    }
}

/// An object or array that has been entered and not yet left.
pub(super) struct OpenContainer {
    close: u8,
    started: bool,
}

pub(super) struct Reader<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    /// Where in `buffer` the unread bytes begin.
    start: usize,
    position: TextPosition,
    ended: bool,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self::starting_on(1, source)
    }

    pub fn starting_on(line: u64, source: &'a mut dyn Read) -> Self {
        Self {
            source,
            buffer: Vec::new(),
            start: 0,
            position: TextPosition { line, column: 1 },
            ended: false,
        }
    }

    /// Where the next byte is. After [`peek`](Self::peek), that is where the next value starts.
    pub fn position(&self) -> TextPosition {
        self.position
    }

    /// The next byte that is not white space; `None` at the end.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let blank = self.unread().iter().take_while(|byte| b" \t\r\n".contains(byte)).count();
            self.advance(blank);
            if self.ended || !self.unread().is_empty() {
                return Ok(self.unread().first().copied());
            }
            self.fill()?;
        }
    }

    /// As `peek`, between documents. Files joined by `cat` may each bring a byte-order mark.
    pub fn peek_document(&mut self) -> Result<Option<u8>> {
        while self.peek()? == Some(BYTE_ORDER_MARK[0]) {
            if self.unread().len() < BYTE_ORDER_MARK.len() {
                self.fill()?;
            }
            if !self.unread().starts_with(BYTE_ORDER_MARK) {
                break;
            }
            self.start += BYTE_ORDER_MARK.len();
        }
        self.peek()
    }

    /// The text of the next value, which is well formed. If it is longer than `max_bytes`, nothing is consumed
    /// and the answer is `None`.
    pub fn value(&mut self, max_bytes: usize) -> Result<Option<String>> {
        self.peek()?;
        loop {
            let window = &self.unread()[..self.unread().len().min(max_bytes + 1)];
            let reaches_end = self.ended && window.len() == self.unread().len();
            // What ends at the edge of the window may be a number that goes on beyond it.
            match serde_json::Deserializer::from_slice(window).into_iter::<&RawValue>().next() {
                Some(Ok(value)) if reaches_end || value.get().len() < window.len() => {
                    let text = value.get().to_owned();
                    self.advance(text.len());
                    return Ok(Some(text));
                }
                Some(Err(error)) => {
                    let offset = offset_of(&error, window);
                    if reaches_end || !(error.is_eof() || offset + 1 >= window.len()) {
                        return Err(self.broken(&error, window, offset));
                    }
                }
                None if reaches_end => return Err(self.expected("a value")),
                _ => {}
            }
            if window.len() > max_bytes {
                return Ok(None);
            }
            self.fill()?;
        }
    }

    /// The next value, up to the limit on values. If it is longer, the error calls it a `what`, such as "row".
    pub fn whole(&mut self, what: &str) -> Result<String> {
        self.at_most(MAX_VALUE_BYTES, what)
    }

    pub fn at_most(&mut self, max_bytes: usize, what: &str) -> Result<String> {
        self.value(max_bytes)?.ok_or_else(|| too_large(what, max_bytes).within(self.position))
    }

    /// Steps into the next value if it opens with `open`, which is `{` or `[`.
    pub fn enter(&mut self, open: u8) -> Result<Option<OpenContainer>> {
        let close = if open == b'{' { b'}' } else { b']' };
        Ok(self.consume(open)?.then_some(OpenContainer { close, started: false }))
    }

    /// Moves to the next item of a container. If there is none, it leaves the container and returns false.
    pub fn next_item(&mut self, open: &mut OpenContainer) -> Result<bool> {
        if self.consume(open.close)? {
            return Ok(false);
        }
        if std::mem::replace(&mut open.started, true) {
            if !self.consume(b',')? {
                return Err(self.expected(format_args!("`,` or `{}`", char::from(open.close))));
            }
            if self.peek()? == Some(open.close) {
                return Err(Error::invalid("not valid JSON: trailing comma").within(self.position));
            }
        }
        Ok(true)
    }

    /// Moves to the value of an object's next member and gives its key, or moves out of the object.
    pub fn next_key(&mut self, open: &mut OpenContainer) -> Result<Option<String>> {
        if !self.next_item(open)? {
            return Ok(None);
        }
        if self.peek()? != Some(b'"') {
            return Err(self.expected("a key in double quotes"));
        }
        let position = self.position;
        let text = self.at_most(KEY_TEXT_BYTES, "key")?;
        let key = serde_json::from_str(&text).map_err(|error| not_json(&error).within(position))?;
        if !self.consume(b':')? {
            return Err(self.expected("`:`"));
        }
        self.peek()?;
        Ok(Some(key))
    }

    /// Checks and passes over the next value.
    pub fn skip(&mut self, depth_left: usize) -> Result<()> {
        if self.value(PIECE_BYTES)?.is_some() {
            return Ok(());
        }
        let Some(depth_left) = depth_left.checked_sub(1) else {
            return Err(Error::new(ErrorKind::TooLarge, "it is nested too deeply").within(self.position));
        };
        if let Some(mut object) = self.enter(b'{')? {
            while self.next_key(&mut object)?.is_some() {
                self.skip(depth_left)?;
            }
        } else if let Some(mut array) = self.enter(b'[')? {
            while self.next_item(&mut array)? {
                self.skip(depth_left)?;
            }
        } else {
            self.whole("value")?;
        }
        Ok(())
    }

    /// Consumes the next byte that is not white space if it is `byte`, and says whether it was.
    fn consume(&mut self, byte: u8) -> Result<bool> {
        let found = self.peek()? == Some(byte);
        self.advance(usize::from(found));
        Ok(found)
    }

    /// What has been read from the source, and not yet consumed.
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn advance(&mut self, bytes: usize) {
        self.position = self.position.after(&self.unread()[..bytes]);
        self.start += bytes;
    }

    /// Doubles what is unread, up to the limit on values, so that a long value is parsed only a few times over.
    fn fill(&mut self) -> Result<()> {
        self.buffer.drain(..self.start);
        self.start = 0;
        let room = MAX_VALUE_BYTES.saturating_sub(self.buffer.len());
        let wanted =
            if room > self.buffer.len() { self.buffer.len().max(READ_BYTES) } else { room + READ_BYTES };
        self.buffer.reserve_exact(wanted);
        let read = self.source.take(wanted as u64).read_to_end(&mut self.buffer);
        let read =
            read.map_err(|error| Error::new(ErrorKind::Io, format_args!("cannot read it: {error}")))?;
        self.ended = read < wanted;
        Ok(())
    }

    fn expected(&self, what: impl fmt::Display) -> Error {
        let end = match self.unread() {
            [] => ", but the input ends; was it cut short?".into(),
            unread => found(unread),
        };
        Error::invalid(format_args!("not valid JSON: expected {what}{end}")).within(self.position)
    }

    fn broken(&self, error: &serde_json::Error, window: &[u8], offset: usize) -> Error {
        if let Err(bad) = str::from_utf8(window)
            && bad.valid_up_to() <= offset
        {
            let position = self.position.after(&window[..bad.valid_up_to()]);
            return Error::invalid("not UTF-8 text; save the file as UTF-8").within(position);
        }
        if error.is_eof() {
            let message =
                "not valid JSON: the input ends inside the value that starts here; was it cut short?";
            return Error::invalid(message).within(self.position);
        }
        // A line that was cut short shows up as a fault in the next one, so name both.
        let position = self.position.after(&window[..offset]);
        let start = if position.line == self.position.line {
            String::new()
        } else {
            format!(" (in the value that starts on line {})", self.position.line)
        };
        Error::invalid(format_args!("not valid JSON: {}{start}", explain(error, window))).within(position)
    }
}

fn too_large(what: &str, max_bytes: usize) -> Error {
    let limit = if max_bytes >= 1 << 20 {
        format!("{} MiB", max_bytes >> 20)
    } else {
        format!("{} KiB", max_bytes >> 10)
    };
    Error::new(ErrorKind::TooLarge, format_args!("this {what} is longer than {limit}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(mut input: &[u8]) -> Result<Vec<(u64, String)>> {
        let mut reader = Reader::new(&mut input);
        let mut found = Vec::new();
        while reader.peek_document()?.is_some() {
            found.push((reader.position().line, reader.value(PIECE_BYTES)?.expect("a short value")));
        }
        Ok(found)
    }

    #[test]
    fn a_value_reads_the_same_wherever_the_window_ends_in_it() {
        for value in ["-12.50e+10", "true", r#""é\u00e9\n😀""#, r#"{"a": [1.5e3, null, "é"]}"#] {
            for inside in 0..=value.len() + BYTE_ORDER_MARK.len() {
                let input = format!("{}\u{feff}{value}\n7", "\n".repeat(READ_BYTES - inside));
                let line = (READ_BYTES - inside + 1) as u64;
                assert_eq!(values(input.as_bytes()).unwrap(), [(line, value.into()), (line + 1, "7".into())]);
            }
        }
    }

    #[test]
    fn a_fault_is_named_by_its_place_in_the_whole_input() {
        for (input, message) in [
            (&b"{}\r\n\r\n  {\"a\": nope}"[..], "line 3, column 10: not valid JSON: expected ident"),
            (
                b"{}\n{\"a\": 1\n{}",
                "line 3: not valid JSON: expected `,` or `}`, at `{}` (in the value that starts on line 2)",
            ),
            (b"[1,\n2,\n]", "line 3: not valid JSON: trailing comma"),
            (b"// Trees\n{}", "line 1: not valid JSON: expected value, at `// Trees`"),
            (b"{}\n{\"a\":\n", "line 2: not valid JSON: the input ends inside"),
            (b"{}\n[\"caf\xe9\", 1]", "line 2, column 6: not UTF-8"),
            (b"\xff\xfe{\0}\0", "line 1: not UTF-8"),
        ] {
            let error = values(input).unwrap_err().to_string();
            assert!(error.starts_with(message), "{error}");
        }
    }

    #[test]
    fn a_value_past_the_limit_is_left_unread() {
        let mut input = &b"12345 6"[..];
        let mut reader = Reader::new(&mut input);
        assert_eq!(reader.value(4).unwrap(), None);
        assert_eq!(reader.value(5).unwrap().as_deref(), Some("12345"));
    }
}
