//! The lock by which `agent run` is the one service of a store, and by which an app knows to make way for it.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use crate::calls::RunningService;
use crate::error::{Error, IoContext, Result};
use crate::home::JoinedStore;

/// Whoever only [looks](Claim::is_taken) holds the lock for a moment, so a failure to get it is not final at once.
const TRIES: usize = 20;
const PAUSE: Duration = Duration::from_millis(5);

/// The right to be the one service of a store.
pub(crate) struct Claim {
    _lock: File,
}

fn lock_file(place: &JoinedStore) -> PathBuf {
    place.setup.state.join("service.lock")
}

impl Claim {
    pub fn take(place: &JoinedStore) -> Result<Self> {
        let path = lock_file(place);
        let lock = File::create(&path).at("create", &path)?;
        for _ in 0..TRIES {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { _lock: lock }),
                Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
                Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
            }
        }
        let other = RunningService::announced(&place.setup.state);
        let process = other.map(|other| format!(" (process {})", other.pid)).unwrap_or_default();
        Err(Error::refused(format_args!(
            "a service is already running for the store {} in this home{process}; stop it first",
            place.alias
        )))
    }

    /// Whether a service runs, or waits for the store.
    pub fn is_taken(place: &JoinedStore) -> bool {
        let Ok(lock) = File::open(lock_file(place)) else { return false };
        // Closing the file would not release the lock, if another thread has forked meanwhile.
        matches!(lock.try_lock_shared().map(|()| lock.unlock()), Err(TryLockError::WouldBlock))
    }
}
