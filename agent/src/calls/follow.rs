//! A watch that outlasts its calls: it goes on when a service stops, starts or has no room.

use std::io::{self, Write};
use std::time::Duration;

use super::Caller;
use super::read::{Subject, Watch};
use crate::error::{ErrorKind, Result};

/// The pause between two calls. Without a service, it is how often the folder is read.
const INTERVAL: Duration = Duration::from_millis(250);

/// Writes a line to `to` for each event, until there is an error or the caller has gone. `make_call` runs one call.
pub(crate) fn follow(
    subject: Subject,
    mut since: Option<String>,
    to: &mut dyn Write,
    caller: &dyn Caller,
    mut make_call: impl FnMut(Watch, &mut dyn Write) -> Result<Option<String>>,
) -> Result<()> {
    let mut first = true;
    let mut lines = WholeLines::new(to);
    loop {
        let call = Watch { subject: subject.clone(), since: since.clone(), first };
        first = false;
        let passed_before = lines.passed_bytes;
        match make_call(call, &mut lines) {
            Ok(cursor) => since = cursor,
            // The service has no room for a watcher, or was killed.
            Err(error) if error.kind() == ErrorKind::Busy => {
                lines.discard_unfinished_line();
                // The cursor would repeat what has been written since. Without one, the next event is a snapshot.
                if lines.passed_bytes > passed_before {
                    since = None;
                }
            }
            Err(error) => return Err(error),
        }
        std::thread::sleep(INTERVAL);
        caller.check()?;
    }
}

/// Holds back each line until it is finished, so that half of an event is never passed on.
struct WholeLines<W> {
    to: W,
    line: Vec<u8>,
    /// How much has been passed on.
    passed_bytes: u64,
}

impl<W> WholeLines<W> {
    fn new(to: W) -> Self {
        Self { to, line: Vec::new(), passed_bytes: 0 }
    }

    fn discard_unfinished_line(&mut self) {
        self.line.clear();
    }
}

impl<W: Write> Write for WholeLines<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (whole, rest) =
            bytes.split_at(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        if !whole.is_empty() {
            self.passed_bytes += (self.line.len() + whole.len()) as u64;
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
