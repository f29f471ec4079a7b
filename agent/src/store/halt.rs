//! What a panic does to a store.
//!
//! A panic inside the engine may leave its memory half changed, so the store *halts*: every later call fails, and
//! closing it saves nothing. The disk is then as a crash would leave it, and the next start recovers from that.
//!
//! A panic elsewhere ends only its own call, as an error would. That holds because every other lock either guards
//! no data, or guards data that is changed in one step, after the work that can fail.

use std::panic::{self, AssertUnwindSafe};

use super::Store;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};

impl Store {
    /// Does `work` unless the store has halted. If it panics, the store halts before the panic goes on.
    pub(super) fn halting_on_panic<T>(
        &self,
        engine: &mut Engine,
        work: impl FnOnce(&mut Engine) -> Result<T>,
    ) -> Result<T> {
        self.shared().must_be_running()?;
        panic::catch_unwind(AssertUnwindSafe(|| work(engine))).unwrap_or_else(|panic| {
            // Both are halted, because they differ if the engine has taken a new id and has not published that yet.
            engine.halt();
            self.shared().halt();
            self.wake_waiters();
            if let Some(listener) = self.inner.on_halt.get() {
                listener();
            }
            panic::resume_unwind(panic)
        })
    }

    /// Has `listener` called if the store halts. Only the first one that is given counts.
    pub(crate) fn on_halt(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.inner.on_halt.get_or_init(|| Box::new(listener));
    }
}

/// Turns a panic into an error, for a loop that must go on. The panic hook has already printed its message.
pub(crate) fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Io, "an error in Leaflog itself; please report it")))
}
