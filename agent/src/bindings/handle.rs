//! An app's hold on one store.

use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

use serde_json::json;

use super::access::{Access, forks, lock};
use super::request::{Request, parse};
use crate::calls::{Caller, RunningService};
use crate::errand::Errand;
use crate::error::{Error, Result};
use crate::store::catching_panics;

/// It is cheap to clone, and may be shared between threads. Its first request must be `open`.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

struct Shared {
    opened: OnceLock<Opened>,
    is_closed: AtomicBool,
    /// Each request holds this for reading, so that closing can wait for them.
    at_work: RwLock<()>,
    /// What [`forks`] gave when the handle was made.
    forks: u32,
}

pub(super) struct Opened {
    pub access: Access,
    /// Whether reads fail while the store is not complete.
    pub require_complete: bool,
}

impl Shared {
    fn is_inherited(&self) -> bool {
        self.forks != forks()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // The store and its threads are still the parent's.
        if self.is_inherited() {
            std::mem::forget(self.opened.take());
        }
    }
}

/// The app, as the caller of one request.
#[derive(Clone)]
pub(super) struct App {
    pub handle: Handle,
    pub is_cancelled: Arc<AtomicBool>,
    pub warn: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Caller for App {
    fn progress(&self, _label: &str, _done: u64, _total: Option<u64>) {}

    fn warn(&self, message: &str) {
        (self.warn)(message);
    }

    fn check(&self) -> Result<()> {
        self.handle.must_be_usable()?;
        if self.is_cancelled.load(Ordering::SeqCst) {
            Err(Error::refused("this was cancelled"))
        } else {
            Ok(())
        }
    }

    fn service(&self) -> Option<&RunningService> {
        None
    }
}

/// The JSON that ends a request: `{"value", "warnings"}`, or `{"error": {"kind", "message"}, "warnings"}`.
pub(super) fn answer(outcome: Result<String>, warnings: &[String]) -> String {
    match outcome {
        Ok(value) => format!(r#"{{"value":{value},"warnings":{}}}"#, json!(warnings)),
        Err(error) => {
            json!({"error": {"kind": error.kind(), "message": error.to_string()}, "warnings": warnings})
                .to_string()
        }
    }
}

impl Default for Handle {
    fn default() -> Self {
        let (opened, is_closed, at_work) = Default::default();
        Self(Arc::new(Shared { opened, is_closed, at_work, forks: forks() }))
    }
}

impl Handle {
    pub(super) fn must_not_be_inherited(&self) -> Result<()> {
        if self.0.is_inherited() {
            return Err(Error::refused(
                "this store was opened before the process was forked; open it again in the child",
            ));
        }
        Ok(())
    }

    fn must_be_usable(&self) -> Result<()> {
        self.must_not_be_inherited()?;
        if self.0.is_closed.load(Ordering::SeqCst) {
            Err(Error::refused("the store has been closed"))
        } else {
            Ok(())
        }
    }

    pub(super) fn opened(&self) -> Result<&Opened> {
        self.0.opened.get().ok_or_else(|| Error::refused("the store is not open"))
    }

    pub(super) fn set_opened(&self, opened: Opened) -> Result<&Opened> {
        self.0.opened.set(opened).map_err(|_| Error::refused("the store is open already"))?;
        self.opened()
    }

    /// Whether this process has the store open itself, so that a write waits for nothing but the disk.
    pub fn is_direct(&self) -> bool {
        self.opened().is_ok_and(|opened| opened.access.loan.store.load().is_some())
    }

    /// The JSON at `path`, or an empty string if nothing is there. It takes microseconds, and gives `None` where a request is needed.
    pub fn glance(&self, path: &str) -> Option<String> {
        self.must_be_usable().ok()?;
        self.0.opened.get()?.access.loan.store.load().as_ref()?.glance(path)
    }

    /// Runs a request that has no streams, on this thread, and gives its [answer].
    pub fn run(&self, request: &str) -> String {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let collected = warnings.clone();
        let warn = Arc::new(move |warning: &str| lock(&collected).push(warning.to_owned()));
        let app = App { handle: self.clone(), is_cancelled: Arc::default(), warn };
        let outcome = self.run_for(&app, request, &mut io::empty(), &mut io::sink());
        answer(outcome, &lock(&warnings))
    }

    /// Runs a request, and gives its value as JSON.
    pub(super) fn run_for(
        &self,
        app: &App,
        request: &str,
        input: &mut dyn Read,
        output: &mut dyn Write,
    ) -> Result<String> {
        // After a fork, the lock may be held by a thread that is not there.
        self.must_be_usable()?;
        let _at_work = self.0.at_work.read().unwrap_or_else(PoisonError::into_inner);
        let asker = app.clone();
        let _errand = Errand::begin(move || asker.check().is_err());
        catching_panics(|| parse::<Request>(request)?.run(app, input, output))
    }

    /// Ends watches, waits and transfers, waits for writes that are under way, and lets go of the store. It gives an [answer].
    pub fn close(&self) -> String {
        let mut outcome = Ok(());
        if !self.0.is_inherited() {
            self.0.is_closed.store(true, Ordering::SeqCst);
            let _alone = self.0.at_work.write().unwrap_or_else(PoisonError::into_inner);
            outcome = self.0.opened.get().map_or(Ok(()), |opened| opened.access.close());
        }
        let outcome = outcome
            .map_err(|error| error.within("the writes are safe on this machine, but cannot be announced"));
        answer(outcome.map(|()| "null".into()), &[])
    }
}
