//! Printing. Results go to stdout, and everything else to stderr.
//!
//! If the reader of stdout has left, as `head` does, writing fails. `main` then ends the program without a message,
//! unless the command has asked to [outlive its reader](outlive_reader).

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use console::{measure_text_width, style};
use serde::Serialize;

use crate::calls::terminal::aligned;
pub(super) use crate::calls::terminal::printable;
use crate::error::{Error, Result};

static READER_LEFT: AtomicBool = AtomicBool::new(false);
static OUTLIVES_READER: AtomicBool = AtomicBool::new(false);

/// Stdout, which notes when it is found to be a closed pipe.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        note_closed_pipe(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        note_closed_pipe(io::stdout().flush(), ())
    }
}

/// Says that stdout only reports on this command's work. If nobody reads it, the work goes on all the same, and the
/// exit code says how it went.
pub(super) fn outlive_reader() {
    OUTLIVES_READER.store(true, Ordering::Relaxed);
}

/// `success` is what a command that outlives its reader gets in place of the error.
fn note_closed_pipe<T>(outcome: io::Result<T>, success: T) -> io::Result<T> {
    if outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        if OUTLIVES_READER.load(Ordering::Relaxed) {
            return Ok(success);
        }
        READER_LEFT.store(true, Ordering::Relaxed);
    }
    outcome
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
            return note_closed_pipe(Err(io::ErrorKind::BrokenPipe.into()), ());
        }
    }
    Ok(())
}

/// Stdout with a buffer, which the caller must flush.
pub(super) fn stdout() -> impl Write {
    BufWriter::with_capacity(64 << 10, Stdout)
}

pub(super) fn line(text: impl Display) -> Result<()> {
    Stdout.write_all(format!("{text}\n").as_bytes()).and_then(|()| Stdout.flush()).map_err(Error::output)
}

/// Prints a report as indented JSON.
pub(super) fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value).map_err(|error| Error::output(error.into()))?)
}

/// Prints aligned columns, under a heading unless all its titles are empty.
pub(super) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let heading = (heading != [""; N]).then(|| heading.map(|title| style(title).dim().to_string()));
    let rows: Vec<_> = heading.into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| line(aligned(row, &widths)))
}

fn to_stderr(prefix: impl Display, message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(printable).collect();
    // A failure to write to stderr has nowhere else to go.
    let _ = io::stderr().write_all(format!("{prefix} {}\n", lines.join("\n")).as_bytes());
}

pub(super) fn note(message: impl Display) {
    to_stderr(style("note:").for_stderr().bold(), message);
}

pub(super) fn warn(message: impl Display) {
    to_stderr(style("warning:").for_stderr().yellow().bold(), message);
}

pub(super) fn error(message: impl Display) {
    to_stderr(style("error:").for_stderr().red().bold(), message);
}

pub(super) fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

pub(super) fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

/// A number with its noun, such as "1 file" or "2 files".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(number), if number == 1 { "" } else { "s" })
}

/// An RFC 3339 time, and how long ago that was. It keeps its fraction of a second, since `--at` must find the very
/// write that it was printed for.
pub(super) fn time_and_age(time: &str) -> String {
    let Ok(time) = time.parse::<jiff::Timestamp>() else { return printable(time) };
    let age = match jiff::Timestamp::now().duration_since(time).as_secs() {
        ..-60 => "in the future".to_owned(),
        -60..60 => "just now".to_owned(),
        seconds @ 60..3600 => format!("{} min ago", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    format!("{time} ({age})")
}
