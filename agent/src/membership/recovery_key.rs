//! The recovery key, as apps hold it.

use std::fmt;
use std::str::FromStr;

use leaflog_format::encryption::RecoverySecret;
use zeroize::Zeroizing;

use crate::error::{Error, Result};
use crate::store::Store;

/// The secret that creates an encrypted store, joins it without approval, and alone can remove a machine from it.
///
/// Leaflog never stores it. It belongs on paper or in a password manager, and never in the synced folder.
///
/// ```
/// # let dir = tempfile::tempdir().unwrap();
/// # let (folder, home) = (dir.path().join("synced"), dir.path().join("private"));
/// let key = leaflog::RecoveryKey::generate()?;
/// println!("Write this down: {}", key.reveal());
/// let store = leaflog::Store::options().encrypt(&key).open(folder, home)?;
/// assert!(store.status()?.encryption.is_some());
/// # Ok::<(), leaflog::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct RecoveryKey(pub(crate) RecoverySecret);

impl RecoveryKey {
    /// A new key, from the system's randomness.
    pub fn generate() -> Result<Self> {
        let mut bytes = Zeroizing::new([0; 20]);
        getrandom::fill(&mut *bytes)
            .map_err(|error| Error::refused(format_args!("the system gives no random bytes: {error}")))?;
        Ok(Self(RecoverySecret(bytes)))
    }

    /// The key as its owner writes it down: ten groups of four letters and digits. `parse` reads that.
    pub fn reveal(&self) -> String {
        self.0.text().to_string()
    }

    /// Fails unless it is the key of this store, which must be encrypted.
    pub(crate) fn must_belong_to(&self, store: &Store) -> Result<()> {
        match store.shared().folder.keyring() {
            Some(keyring) if keyring.keys().store() == self.0.root().id() => Ok(()),
            Some(_) => Err(Error::refused("this recovery key belongs to another store")),
            None => Err(Error::refused("this store is not encrypted, so it has no recovery key")),
        }
    }
}

impl FromStr for RecoveryKey {
    type Err = Error;

    /// Case, dashes and white space do not matter. The error never repeats the text.
    fn from_str(text: &str) -> Result<Self> {
        RecoverySecret::parse(text).map(Self).map_err(Error::invalid)
    }
}

impl fmt::Debug for RecoveryKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RecoveryKey(..)")
    }
}

impl Store {
    /// Takes the keys that this machine lacks from the seals for the recovery key, and has that key admit it if need be.
    pub(crate) fn recover_keys(&self, key: &RecoveryKey) -> Result<()> {
        key.must_belong_to(self)?;
        self.shared().folder.recover_keys(&key.0)
    }
}
