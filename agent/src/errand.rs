//! Long work that ends early once whoever asked for it has gone.
//!
//! The service runs each request as an errand. Code that may take long calls [`check`] wherever stopping is as safe as
//! any other error, and lets the error pass up. It must never be taken for a problem of a file.

use std::cell::RefCell;

use crate::error::{Error, ErrorKind, Result};

type IsAbandoned = Box<dyn Fn() -> bool>;

thread_local! {
    static CURRENT: RefCell<Option<IsAbandoned>> = const { RefCell::new(None) };
}

/// While it lives, this thread works for somebody who may leave.
#[cfg(feature = "service")]
pub(crate) struct Errand {
    outer: Option<IsAbandoned>,
}

#[cfg(feature = "service")]
impl Errand {
    pub fn begin(is_abandoned: impl Fn() -> bool + 'static) -> Self {
        Self { outer: CURRENT.replace(Some(Box::new(is_abandoned))) }
    }
}

#[cfg(feature = "service")]
impl Drop for Errand {
    fn drop(&mut self) {
        CURRENT.set(self.outer.take());
    }
}

/// Fails if this thread is on an errand whose result nobody waits for any more.
pub(crate) fn check() -> Result<()> {
    if CURRENT.with_borrow(|errand| errand.as_ref().is_some_and(|is_abandoned| is_abandoned())) {
        return Err(abandoned());
    }
    Ok(())
}

pub(crate) fn abandoned() -> Error {
    Error::new(ErrorKind::Busy, "the command was interrupted")
}
