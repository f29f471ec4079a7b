//! The Bloom filter of a day index or merged table: its node IDs, and the parents that have edges in it.

use std::hash::Hasher;

use bloomfilter::Bloom;

use crate::Hash;
use crate::bytes::{Malformed, ensure};

/// The halves seed the crate's two hash functions, so they must differ.
const SEED: &[u8; 32] = b"leaflog bloom 1.LEAFLOG BLOOM 2.";
const BITS_PER_KEY: usize = 10;

/// Hashed as its bare bytes: an array's own `Hash` adds a length whose width depends on the platform.
struct Key<const N: usize>([u8; N]);

impl<const N: usize> std::hash::Hash for Key<N> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(&self.0);
    }
}

/// A set that may claim a key that it lacks, about once in a hundred, but never denies one that it has.
pub struct Filter(Bloom<Key<16>>);

impl Filter {
    /// An empty filter with room for so many keys.
    pub fn new(keys: usize) -> Self {
        let keys = keys.max(4).next_multiple_of(4);
        Self(Bloom::new_with_seed(keys * BITS_PER_KEY / 8, keys, SEED).expect("the sizes are above zero"))
    }

    /// The key that stands for "has edges from this parent": the first four bytes of its ID, then zeros.
    pub fn parent_key(parent: &[u8]) -> Hash {
        Hash(std::array::from_fn(|i| parent.get(i).copied().filter(|_| i < 4).unwrap_or(0)))
    }

    /// Adds a key.
    pub fn insert(&mut self, key: Hash) {
        self.0.set(&Key(key.0));
    }

    /// Whether the key may have been added.
    pub fn may_contain(&self, key: Hash) -> bool {
        self.0.check(&Key(key.0))
    }

    /// The stored form.
    pub fn bytes(&self) -> &[u8] {
        self.0.as_slice()
    }

    /// Reads the stored form.
    pub fn decode(bytes: Vec<u8>) -> Result<Self, Malformed> {
        let bloom = Bloom::from_bytes(bytes).map_err(Malformed::Invalid)?;
        // The crate would divide by an empty bitmap, and hash as often as it is told.
        #[expect(clippy::len_zero, reason = "`is_empty` asks whether any bit is set")]
        let sane = bloom.len() > 0 && bloom.number_of_hash_functions() <= 32;
        ensure(sane, "a Bloom filter has impossible sizes").map(|()| Self(bloom))
    }
}
