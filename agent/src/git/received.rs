//! The pack that a request brings, received whole before any lock is taken.
//!
//! Its sender may stall for any length of time, as a suspended `git push` does, and must keep nobody waiting.

use std::io::{self, Read};

use super::pipe_failed;
use crate::error::Result;
use crate::sorter::Spill;
use crate::store::Store;

const BUFFER_BYTES: u64 = 1 << 20;

/// The bytes of a request's input. All but the last few wait in a scratch file.
pub(super) struct Received {
    start: Spill,
    start_bytes: u64,
    rest: Vec<u8>,
}

impl Received {
    /// Takes `bytes` of `input`, or all of it if it ends sooner.
    pub fn take(store: &Store, input: &mut dyn Read, bytes: u64) -> Result<Self> {
        let shared = store.shared();
        let mut start = Spill::new(shared.host.fs.clone(), &shared.scratch());
        let mut start_bytes = 0;
        let mut rest = Vec::new();
        let mut input = input.take(bytes);
        while (&mut input).take(BUFFER_BYTES).read_to_end(&mut rest).map_err(pipe_failed)? as u64
            == BUFFER_BYTES
        {
            start.append(&rest)?;
            start_bytes += BUFFER_BYTES;
            rest.clear();
        }
        Ok(Self { start, start_bytes, rest })
    }

    /// Reads the bytes from their beginning.
    pub fn reader(&self) -> impl Read {
        StartReader { received: self, offset: 0 }.chain(&self.rest[..])
    }
}

struct StartReader<'a> {
    received: &'a Received,
    offset: u64,
}

impl Read for StartReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = (self.received.start_bytes - self.offset).min(into.len() as u64) as usize;
        self.received.start.read_at(&mut into[..len], self.offset).map_err(io::Error::other)?;
        self.offset += len as u64;
        Ok(len)
    }
}
