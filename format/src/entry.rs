//! The generated name of an entry, which says who created it, on which day, and in what order.

use std::sync::LazyLock;

use data_encoding::{Encoding, Specification};

use crate::{Day, Hash, MachineId, Time};

/// Base 32 whose letters sort as the bytes do.
static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("0123456789abcdefghijklmnopqrstuv");
    specification.encoding().expect("32 different symbols")
});

/// The first five bytes of the id of an entry's creator.
pub type Creator = [u8; 5];

impl MachineId {
    /// What this machine's entries have in their names.
    pub fn creator(self) -> Creator {
        std::array::from_fn(|i| self.0[i])
    }
}

/// An ordering stamp (8 bytes), the birth day (3) and the creator (5).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryName(pub [u8; 16]);

impl EntryName {
    /// The length of a name's text.
    pub const TEXT_BYTES: usize = 33;

    /// A name whose container must be logged by `creator` on the day `born`.
    pub fn new(stamp: u64, born: Day, creator: MachineId) -> Self {
        let mut name = [0; 16];
        name[..8].copy_from_slice(&stamp.to_be_bytes());
        name[8..11].copy_from_slice(&born.number().to_be_bytes()[1..]);
        name[11..].copy_from_slice(&creator.creator());
        Self(name)
    }

    /// About when it was made, by its creator's clock.
    pub fn stamp(&self) -> Time {
        Time(u64::from_be_bytes(std::array::from_fn(|i| self.0[i])))
    }

    /// The day whose index lists the container for as long as the entry is not gone.
    pub fn born(&self) -> Day {
        Day::new(u32::from_be_bytes([0, self.0[8], self.0[9], self.0[10]])).unwrap_or(Day::MAX)
    }

    /// Whose index that is.
    pub fn creator(&self) -> Creator {
        std::array::from_fn(|i| self.0[11 + i])
    }

    /// The key of this entry under the node with ID `parent`. Under any other it is an ordinary key.
    pub fn text(&self, parent: Hash) -> String {
        format!("@{}", BASE32.encode(&[&self.0[..], &self.check(parent)].concat()))
    }

    /// Reads a key. The parent's ID is asked for only if the key looks like a name.
    #[inline]
    pub fn parse(key: &[u8], parent: impl FnOnce() -> Hash) -> Option<Self> {
        let text = key.strip_prefix(b"@").filter(|_| key.len() == Self::TEXT_BYTES)?;
        let mut bytes = [0; 20];
        BASE32.decode_mut(text, &mut bytes).ok()?;
        let name = Self(*bytes.first_chunk()?);
        (bytes[16..] == name.check(parent())).then_some(name)
    }

    fn check(&self, parent: Hash) -> [u8; 4] {
        let id = crate::Address { parent, name: Hash(self.0) }.id();
        std::array::from_fn(|i| id.0[i])
    }
}
