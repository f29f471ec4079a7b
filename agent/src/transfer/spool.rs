//! Records that are written once and then read once, in order. All but the last few wait in a scratch file.

use crate::error::Result;
use crate::sorter::Spill;
use crate::store::Store;

const BUFFER_BYTES: usize = 1 << 20;

/// Each record is `N` numbers and `B` strings of bytes.
pub(super) struct Spool<const N: usize, const B: usize> {
    spill: Spill,
    buffer: Vec<u8>,
    /// Where each buffer that was spilled ends. Records never span two.
    ends: Vec<u64>,
}

impl<const N: usize, const B: usize> Spool<N, B> {
    pub fn new(store: &Store) -> Self {
        let shared = store.shared();
        Self {
            spill: Spill::new(shared.host.fs.clone(), &shared.scratch()),
            buffer: Vec::new(),
            ends: Vec::new(),
        }
    }

    pub fn push(&mut self, numbers: [u64; N], strings: [&[u8]; B]) -> Result<()> {
        let lengths = strings.map(|string| string.len() as u64);
        self.buffer.extend(numbers.iter().chain(&lengths).flat_map(|number| number.to_le_bytes()));
        strings.iter().for_each(|string| self.buffer.extend_from_slice(string));
        if self.buffer.len() >= BUFFER_BYTES {
            let start = self.ends.last().copied().unwrap_or(0);
            self.spill.write_at(&self.buffer, start)?;
            self.ends.push(start + self.buffer.len() as u64);
            self.buffer.clear();
        }
        Ok(())
    }

    /// Calls `each` with every record, in order.
    pub fn read(self, mut each: impl FnMut([u64; N], [&[u8]; B]) -> Result<()>) -> Result<()> {
        let mut records = |mut rest: &[u8]| {
            while !rest.is_empty() {
                let (numbers, lengths) = (take_numbers(&mut rest), take_numbers(&mut rest));
                each(numbers, lengths.map(|length| take(&mut rest, length as usize)))?;
            }
            Ok(())
        };
        let (mut start, mut spilled) = (0, Vec::new());
        for &end in &self.ends {
            spilled.resize((end - start) as usize, 0);
            self.spill.read_at(&mut spilled, start)?;
            records(&spilled)?;
            start = end;
        }
        records(&self.buffer)
    }
}

fn take<'a>(rest: &mut &'a [u8], length: usize) -> &'a [u8] {
    rest.split_off(..length).expect("a spool holds whole records")
}

fn take_numbers<const N: usize>(rest: &mut &[u8]) -> [u64; N] {
    std::array::from_fn(|_| u64::from_le_bytes(take(rest, 8).try_into().expect("eight bytes")))
}
