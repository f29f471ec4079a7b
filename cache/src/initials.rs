//! Which bytes the keys of a run or of the tail start with. Most lookups skip most of them by that alone.

/// A bit for each byte. The empty key counts as starting with 0.
#[derive(Clone, Copy, Default)]
pub(crate) struct Initials(pub [u8; 32]);

impl Initials {
    #[inline]
    fn place(key: &[u8]) -> (usize, u8) {
        let first = key.first().copied().unwrap_or(0);
        (usize::from(first / 8), 1 << (first % 8))
    }

    #[inline]
    pub fn add(&mut self, key: &[u8]) {
        let (at, bit) = Self::place(key);
        self.0[at] |= bit;
    }

    #[inline]
    pub fn may_have(&self, key: &[u8]) -> bool {
        let (at, bit) = Self::place(key);
        self.0[at] & bit != 0
    }
}
