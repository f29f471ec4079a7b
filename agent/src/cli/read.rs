//! Commands that read the tree.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use super::Session;
use super::output::{self, Indenter, plain};
use crate::calls::read::{self, Selection, Source};
use crate::calls::{Caller, output_failed};
use crate::error::{ErrorKind, Result};

/// How often `watch` looks at the folder when there is no service.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  agent get /settings
  agent get /settings/theme --raw
  agent get /settings --at 2h")]
pub(super) struct Get {
    /// A JSON Pointer; / is the whole tree
    path: String,
    /// Print a string without its quotes and escapes
    #[arg(long)]
    raw: bool,
    /// Indent the JSON, as is done on a terminal
    #[arg(long, conflicts_with = "raw")]
    pretty: bool,
    /// Print the value's tag instead, for --if-match
    #[arg(long, conflicts_with_all = ["raw", "pretty"])]
    etag: bool,
    #[command(flatten)]
    source: Source,
}

impl Get {
    pub fn run(self, session: &Session) -> Result<()> {
        let call = read::Get { subject: session.subject(self.path), source: self.source, etag: self.etag };
        let mut stdout = output::stdout();
        if self.raw {
            let mut raw = Unquoter { to: &mut stdout, string: Vec::new(), started: false };
            session.print(call, &mut raw)?;
            raw.finish().map_err(output_failed)?;
        } else if self.pretty || (io::stdout().is_terminal() && !self.etag) {
            session.print(call, &mut Indenter::new(&mut stdout))?;
        } else {
            session.print(call, &mut stdout)?;
        }
        stdout.write_all(b"\n").and_then(|()| stdout.flush()).map_err(output_failed)
    }
}

/// Holds back JSON that is one string, to print its text; other JSON streams through.
struct Unquoter<W> {
    to: W,
    string: Vec<u8>,
    started: bool,
}

impl<W: Write> Unquoter<W> {
    fn finish(mut self) -> io::Result<()> {
        // Half of a surrogate pair is JSON, but has no text.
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

#[derive(clap::Args)]
#[command(after_help = "Examples:
  agent ls /tasks
  agent ls /tasks --where done=false --order-by due --values
  agent ls /packages --after libc6 --limit 50")]
pub(super) struct Ls {
    /// A JSON Pointer
    #[arg(default_value = "/")]
    path: String,
    /// Print JSON Lines of {"key", "path"}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    source: Source,
}

impl Ls {
    pub fn run(self, session: &Session) -> Result<()> {
        let Self { path, json, selection, source } = self;
        session.print(
            read::List { subject: session.subject(path), source, selection, json },
            &mut output::stdout(),
        )
    }
}

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  agent refs "$(agent add /tasks '{"title": "Milk"}')""#)]
pub(super) struct Refs {
    /// The path of an entry
    entry: String,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Refs {
    pub fn run(self, session: &Session) -> Result<()> {
        let paths = session.call(read::Refs(session.subject(self.entry)))?;
        if self.json {
            output::json(&paths)
        } else {
            paths.iter().try_for_each(|path| output::line(plain(path)))
        }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "The first event is a snapshot. Applying the changes to it always gives what `get` gives.

Example:
  agent watch /tasks | jq --unbuffered '.changes[]?.path'"
)]
pub(super) struct Watch {
    /// A JSON Pointer; nothing need be there yet
    path: String,
    /// Go on after the event that had this cursor
    #[arg(long, value_name = "CURSOR")]
    since: Option<String>,
}

impl Watch {
    pub fn run(self, session: &Session) -> Result<()> {
        let (subject, mut since, mut first) = (session.subject(self.path), self.since, true);
        let mut stdout = WholeLines { to: output::stdout(), line: Vec::new() };
        loop {
            let call = read::Watch {
                subject: subject.clone(),
                since: since.take(),
                first: std::mem::take(&mut first),
            };
            match session.print(call, &mut stdout) {
                Ok(cursor) => since = cursor,
                // The service was killed. Without a cursor, the next event is a snapshot.
                Err(error) if error.kind() == ErrorKind::Busy => stdout.line.clear(),
                Err(error) => return Err(error),
            }
            std::thread::sleep(WATCH_INTERVAL);
            session.check()?;
        }
    }
}

/// Never lets half of an event out.
struct WholeLines<W> {
    to: W,
    line: Vec<u8>,
}

impl<W: Write> Write for WholeLines<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (whole, rest) =
            bytes.split_at(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        if !whole.is_empty() {
            self.to.write_all(&std::mem::take(&mut self.line))?;
            self.to.write_all(whole)?;
        }
        self.line.extend_from_slice(rest);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
