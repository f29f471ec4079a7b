//! Writers that change a call's output on its way to stdout.

use std::io::{self, Write};

/// Indents compact JSON as it passes, and keeps every value as it is written.
pub(super) struct Indenter<W> {
    to: W,
    depth: usize,
    in_string: bool,
    escaped: bool,
    just_opened: bool,
}

impl<W: Write> Indenter<W> {
    pub fn new(to: W) -> Self {
        Self { to, depth: 0, in_string: false, escaped: false, just_opened: false }
    }

    fn new_line(&mut self) -> io::Result<()> {
        write!(self.to, "\n{:1$}", "", 2 * self.depth.min(100))
    }

    fn pass(&mut self, byte: u8) -> io::Result<()> {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            return self.to.write_all(&[byte]);
        }
        if byte.is_ascii_whitespace() {
            return Ok(());
        }
        let closes = matches!(byte, b'}' | b']');
        self.depth = self.depth.saturating_sub(closes.into());
        // A line ends after an opening bracket and before a closing one, but `{}` and `[]` stay together.
        if closes != self.just_opened {
            self.new_line()?;
        }
        self.to.write_all(&[byte])?;
        self.just_opened = matches!(byte, b'{' | b'[');
        self.in_string = byte == b'"';
        self.depth += usize::from(self.just_opened);
        match byte {
            b',' => self.new_line(),
            b':' => self.to.write_all(b" "),
            _ => Ok(()),
        }
    }
}

impl<W: Write> Write for Indenter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        bytes.iter().try_for_each(|byte| self.pass(*byte))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

/// Holds back JSON that is one string, to print its text at the end. Other JSON streams through.
pub(super) struct Unquoter<W> {
    to: W,
    string: Vec<u8>,
    started: bool,
}

impl<W: Write> Unquoter<W> {
    pub fn new(to: W) -> Self {
        Self { to, string: Vec::new(), started: false }
    }

    pub fn finish(mut self) -> io::Result<()> {
        // Half of a surrogate pair is JSON, but has no text. Such a string is printed as it is.
        let text = serde_json::from_slice::<String>(&self.string).map_or(self.string, String::into_bytes);
        self.to.write_all(&text)
    }
}

impl<W: Write> Write for Unquoter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let holds_back = !self.string.is_empty() || (!self.started && bytes.starts_with(b"\""));
        self.started |= !bytes.is_empty();
        if holds_back { self.string.write(bytes) } else { self.to.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_agrees_with_serde() {
        let value = serde_json::json!({"a": {}, "b": [[], 1, {"c\\": "x\", {: \\"}], "d": {"e": null}});
        let mut indented = Vec::new();
        Indenter::new(&mut indented).write_all(value.to_string().as_bytes()).unwrap();
        assert_eq!(String::from_utf8(indented).unwrap(), serde_json::to_string_pretty(&value).unwrap());
    }
}
