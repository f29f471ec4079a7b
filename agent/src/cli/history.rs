//! The `history` command. It prints revisions as they come, since there may be millions.

use std::io::{self, Write};

use super::Session;
use super::output::{self, printable};
use super::past::describe_write;
use crate::calls::past::History;
use crate::error::{Error, Result};
use crate::history::{HistoryOptions, Revision};

/// A long table is aligned so many rows at a time.
const ROWS_AT_A_TIME: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  agent history /settings/theme\n  agent history / --limit 20")]
pub(super) struct HistoryCommand {
    /// A JSON Pointer
    path: String,
    /// At most this many writes
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Go on after this write, which is given as its version followed by its path
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl HistoryCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let is_first_page = self.after.is_none();
        let options = HistoryOptions { limit: self.limit, after: self.after };
        let call = History { subject: session.subject(self.path), options };
        let mut printer = Printer { as_json: self.json, ..Printer::default() };
        session.call_and_print(call, &mut printer)?;
        printer.print_waiting()?;
        if self.json {
            return output::line(if printer.printed == 0 { "[]" } else { "\n]" });
        }
        match printer.last_cursor {
            None if is_first_page && self.limit != Some(0) => {
                output::note("no write to this path is known, within the history window");
            }
            Some(cursor) if self.limit.is_some_and(|limit| printer.printed >= limit) => {
                output::note(format_args!("for earlier writes, give --after this cursor: {cursor}"));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Takes a line of JSON for each revision, and prints them.
#[derive(Default)]
struct Printer {
    as_json: bool,
    unfinished_line: Vec<u8>,
    waiting: Vec<Revision>,
    printed: usize,
    last_cursor: Option<String>,
}

impl Printer {
    fn print_waiting(&mut self) -> Result<()> {
        let revisions = std::mem::take(&mut self.waiting);
        let Some(last) = revisions.last() else { return Ok(()) };
        let is_first = self.printed == 0;
        self.last_cursor = Some(last.cursor());
        self.printed += revisions.len();
        if self.as_json {
            let array =
                serde_json::to_string_pretty(&revisions).map_err(|error| Error::output(error.into()))?;
            let elements = &array["[".len()..array.len() - "\n]".len()];
            let mut stdout = output::stdout();
            let written = write!(stdout, "{}{elements}", if is_first { "[" } else { "," });
            return written.and_then(|()| stdout.flush()).map_err(Error::output);
        }
        let row = |write: &Revision| {
            let machine = printable(&write.machine);
            let path = printable(&write.path);
            [output::time_and_age(&write.time), machine, write.version.clone(), path, describe_write(write)]
        };
        let heading = if is_first { ["TIME", "MACHINE", "VERSION", "PATH", "WRITE"] } else { [""; 5] };
        output::table(heading, revisions.iter().map(row))
    }
}

impl Write for Printer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(piece);
            if !piece.ends_with(b"\n") {
                continue;
            }
            self.waiting.push(serde_json::from_slice(&self.unfinished_line)?);
            self.unfinished_line.clear();
            // JSON has whole values, which may be large, so it does not wait.
            if self.as_json || self.waiting.len() >= ROWS_AT_A_TIME {
                self.print_waiting().map_err(io::Error::other)?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
