//! Long work that ends early once whoever asked for it has gone.
//!
//! The service runs each request as an errand. Code that may take long calls [`check`] wherever stopping is as safe as
//! any other error, and lets the error pass up. It must never be taken for a problem of a file. It may also [`report`]
//! how far it is, which goes nowhere unless somebody listens.

use std::cell::RefCell;

use crate::error::{Error, ErrorKind, Result};

type IsAbandoned = Box<dyn Fn() -> bool>;
/// Is told a step's name, how much of it is done, and how much there is to do if that is known.
type Listener = Box<dyn Fn(&str, u64, Option<u64>)>;

thread_local! {
    static CURRENT: RefCell<Option<IsAbandoned>> = const { RefCell::new(None) };
    static LISTENER: RefCell<Option<Listener>> = const { RefCell::new(None) };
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

/// While it lives, somebody hears what this thread [reports](report).
#[cfg(feature = "service")]
pub(crate) struct Listening {
    outer: Option<Listener>,
}

#[cfg(feature = "service")]
impl Listening {
    pub fn begin(listener: impl Fn(&str, u64, Option<u64>) + 'static) -> Self {
        Self { outer: LISTENER.replace(Some(Box::new(listener))) }
    }
}

#[cfg(feature = "service")]
impl Drop for Listening {
    fn drop(&mut self) {
        LISTENER.set(self.outer.take());
    }
}

/// Says which step this thread's work is at, and how much of that step is done.
pub(crate) fn report(step: &str, done: u64, total: Option<u64>) {
    LISTENER.with_borrow(|listener| listener.iter().for_each(|tell| tell(step, done, total)));
}

/// Says that a step has begun whose length is not known.
pub(crate) fn report_step(step: &str) {
    report(step, 0, None);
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
