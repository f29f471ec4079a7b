//! A second core for the computing that a large batch needs.

use std::thread;

use crate::error::{Error, ErrorKind, Result};

/// With fewer records than this, starting a thread costs more than it saves.
const RECORDS_WORTH_A_THREAD: usize = 4096;

/// Runs both, side by side if they are about many `records`. `aside` must not touch the host.
pub(crate) fn both<A, B: Send>(
    records: usize,
    here: impl FnOnce() -> A,
    aside: impl FnOnce() -> B + Send,
) -> Result<(A, B)> {
    if records < RECORDS_WORTH_A_THREAD {
        return Ok((here(), aside()));
    }
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, aside);
        let thread =
            thread.map_err(|error| Error::new(ErrorKind::Io, error).within("cannot start a thread"))?;
        Ok((here(), thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))))
    })
}
