//! Records that are written once and then read once, in order. All but the last few wait in a scratch file.

use crate::error::Result;
use crate::sorter::Spill;
use crate::store::Store;

const BUFFER_BYTES: usize = 1 << 20;

/// Each record is `N` numbers and `B` strings of bytes.
pub(super) struct Spool<const N: usize, const B: usize> {
    /// Each of its parts is one full buffer, so no record spans two parts.
    spill: Spill,
    buffer: Vec<u8>,
}

impl<const N: usize, const B: usize> Spool<N, B> {
    pub fn new(store: &Store) -> Self {
        let shared = store.shared();
        Self { spill: Spill::new(shared.host.fs.clone(), &shared.scratch()), buffer: Vec::new() }
    }

    pub fn push(&mut self, numbers: [u64; N], strings: [&[u8]; B]) -> Result<()> {
        let lengths = strings.map(|string| string.len() as u64);
        self.buffer.extend(numbers.iter().chain(&lengths).flat_map(|number| number.to_le_bytes()));
        for string in strings {
            self.buffer.extend_from_slice(string);
        }
        if self.buffer.len() >= BUFFER_BYTES {
            self.spill.append(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Calls `each` with every record, in order.
    pub fn read(self, mut each: impl FnMut([u64; N], [&[u8]; B]) -> Result<()>) -> Result<()> {
        let mut read_records = |mut rest: &[u8]| {
            while !rest.is_empty() {
                let numbers = take_numbers(&mut rest);
                let lengths = take_numbers(&mut rest);
                each(numbers, lengths.map(|length| take(&mut rest, length as usize)))?;
            }
            Ok(())
        };
        let mut spilled = Vec::new();
        for part in &self.spill.parts {
            spilled.resize((part.end - part.start) as usize, 0);
            self.spill.read_at(&mut spilled, part.start)?;
            read_records(&spilled)?;
        }
        read_records(&self.buffer)
    }
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> &'a [u8] {
    rest.split_off(..length).expect("a spool holds whole records")
}

fn take_numbers<const N: usize>(rest: &mut &[u8]) -> [u64; N] {
    std::array::from_fn(|_| u64::from_le_bytes(take(rest, 8).try_into().expect("eight bytes")))
}
