//! Printing: results to stdout, everything else to stderr. A closed pipe is an error that `main` keeps quiet.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use console::{Alignment, measure_text_width, pad_str, style};
use serde::Serialize;

use crate::calls::output_failed;
use crate::error::Result;

static READER_LEFT: AtomicBool = AtomicBool::new(false);

struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write(bytes).inspect_err(note_failure)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush().inspect_err(note_failure)
    }
}

fn note_failure(error: &io::Error) {
    READER_LEFT.fetch_or(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
}

/// Whether stdout was found to be a pipe that nobody reads.
pub(super) fn reader_left() -> bool {
    READER_LEFT.load(Ordering::Relaxed)
}

/// Finds a closed pipe without writing to it, so that `agent watch | head -1` ends.
pub(super) fn check_reader() -> io::Result<()> {
    #[cfg(unix)]
    {
        let mut stdout = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
        // SAFETY: the pointer is to one initialised `pollfd`, which outlives the call.
        if unsafe { libc::poll(&mut stdout, 1, 0) } > 0
            && stdout.revents & (libc::POLLERR | libc::POLLHUP) != 0
        {
            return Err(io::ErrorKind::BrokenPipe.into()).inspect_err(note_failure);
        }
    }
    Ok(())
}

/// Buffered: flush it.
pub(crate) fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, Stdout)
}

pub(crate) fn line(text: impl Display) -> Result<()> {
    Stdout.write_all(format!("{text}\n").as_bytes()).and_then(|()| Stdout.flush()).map_err(output_failed)
}

/// A report, indented.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value).map_err(|error| output_failed(error.into()))?)
}

/// Aligned columns, under a heading unless that is empty.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let heading = Some(heading.map(|title| style(title).dim().to_string())).filter(|_| heading != [""; N]);
    let rows: Vec<_> = heading.into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        line(cells.collect::<Vec<_>>().join("  ").trim_end())
    })
}

fn to_stderr(prefix: impl Display, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(plain).collect();
    // A failure to write to stderr has nowhere else to go.
    let _ = io::stderr().write_all(format!("{prefix} {}\n", lines.join("\n")).as_bytes());
}

pub(crate) fn note(message: impl Display) {
    to_stderr(style("note:").for_stderr().bold(), message);
}

pub(crate) fn warn(message: impl Display) {
    to_stderr(style("warning:").for_stderr().yellow().bold(), message);
}

pub(crate) fn error(message: impl Display) {
    to_stderr(style("error:").for_stderr().red().bold(), message);
}

/// Users' text with its control characters escaped, so that it stays on its line and cannot steer a terminal.
pub(crate) fn plain(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub(crate) fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// "1 file", "2 files".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// An RFC 3339 time, and how long ago that was. It keeps its fraction of a second, since `--at` must find the very
/// write that it was printed for.
pub(crate) fn moment(time: &str) -> String {
    let Ok(time) = time.parse::<jiff::Timestamp>() else { return plain(time) };
    let age = match jiff::Timestamp::now().duration_since(time).as_secs() {
        ..-60 => "in the future".to_owned(),
        -60..60 => "just now".to_owned(),
        seconds @ 60..3600 => format!("{} min ago", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    format!("{time} ({age})")
}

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
        if closes != self.just_opened {
            self.new_line()?;
        }
        self.to.write_all(&[byte])?;
        (self.just_opened, self.in_string) = (matches!(byte, b'{' | b'['), byte == b'"');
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
        bytes.iter().try_for_each(|byte| self.pass(*byte)).map(|()| bytes.len())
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
