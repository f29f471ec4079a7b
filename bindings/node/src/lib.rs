//! The addon `leaflog.node`. It passes requests and answers as text, and waits only on threads of its own. `native.ts` has its types.
//!
//! Node's own pool has four threads, which a few waits or slow queries would keep from the app's files.

// Nothing but Node can use this library, and `napi` declares items of its own.
#![allow(missing_docs)]

use std::sync::Arc;
use std::time::Duration;

use leaflog::bindings;
use napi::bindgen_prelude::{Buffer, Object, ToNapiValue};
use napi::{Env, Result};
use napi_derive::napi;

/// A promise of what `work` gives on a thread of a pool.
fn promise<T: ToNapiValue + Send + 'static>(
    env: &Env,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Object<'_>> {
    let (deferred, promise) = env.create_deferred()?;
    blocking::unblock(move || {
        let value = work();
        deferred.resolve(move |_| Ok(value));
    })
    .detach();
    Ok(promise)
}

#[napi]
#[derive(Default)]
pub struct Handle {
    handle: bindings::Handle,
}

#[napi]
impl Handle {
    #[napi(constructor)]
    pub fn new() -> Self {
        Self::default()
    }

    #[napi]
    pub fn glance(&self, path: String) -> Option<String> {
        self.handle.glance(&path)
    }

    #[napi]
    pub fn run<'e>(&self, env: &'e Env, request: String) -> Result<Object<'e>> {
        let handle = self.handle.clone();
        promise(env, move || handle.run(&request))
    }

    /// For a request that needs no store, and so waits for nothing.
    #[napi]
    pub fn run_now(&self, request: String) -> String {
        self.handle.run(&request)
    }

    #[napi]
    pub fn start(&self, request: String) -> Task {
        Task { task: Arc::new(bindings::Task::start(&self.handle, request)) }
    }

    #[napi]
    pub fn close<'e>(&self, env: &'e Env) -> Result<Object<'e>> {
        let handle = self.handle.clone();
        promise(env, move || handle.close())
    }

    /// For the end of the process, when the event loop no longer runs.
    #[napi]
    pub fn close_now(&self) -> String {
        self.handle.close()
    }
}

#[napi]
pub struct Task {
    task: Arc<bindings::Task>,
}

/// A step that has none of these fields wants input.
#[napi(object)]
#[derive(Default)]
pub struct Step {
    pub output: Option<Buffer>,
    pub warning: Option<String>,
    pub answer: Option<String>,
}

impl From<bindings::Step> for Step {
    fn from(step: bindings::Step) -> Self {
        match step {
            bindings::Step::Output(bytes) => Self { output: Some(bytes.into()), ..Self::default() },
            bindings::Step::WantsInput => Self::default(),
            bindings::Step::Warning(message) => Self { warning: Some(message), ..Self::default() },
            bindings::Step::Done(answer) => Self { answer: Some(answer), ..Self::default() },
        }
    }
}

#[napi]
impl Task {
    /// A watch may be silent for ever, so this waits on a thread that is not the pool's.
    #[napi]
    pub fn next<'e>(&self, env: &'e Env) -> Result<Object<'e>> {
        let (deferred, promise) = env.create_deferred()?;
        let task = self.task.clone();
        std::thread::Builder::new().name("leaflog-wait".into()).spawn(move || {
            let step = task.next(Duration::MAX);
            deferred.resolve(move |_| Ok(step.map(Step::from)));
        })?;
        Ok(promise)
    }

    #[napi]
    pub fn give(&self, chunk: &[u8]) {
        self.task.give(chunk.into());
    }

    #[napi]
    pub fn cancel(&self) {
        self.task.cancel();
    }
}
