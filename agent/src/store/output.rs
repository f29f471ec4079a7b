//! Streaming an answer that may fail part of the way.

use std::io::{BufWriter, Write};

use crate::error::{Error, Result};

const BUFFER_BYTES: usize = 32 << 10;

/// Lets `write` write to `to` through a buffer. After a failure the rest is dropped, so that a short answer is given whole or
/// not at all.
pub(crate) fn write_buffered(
    to: &mut dyn Write,
    write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> Result<()>,
) -> Result<()> {
    let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, to);
    let written = write(&mut buffered);
    let (to, rest) = buffered.into_parts();
    written?;
    to.write_all(&rest.unwrap_or_default()).map_err(Error::output)
}
