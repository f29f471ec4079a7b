//! Runs a command's call for the page, and tells the page how far it is.
//!
//! The answer is JSON Lines: steps and warnings as they come, and last the reply or the error. If the page hangs up, the call
//! stops wherever an interrupted command would.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::calls::{Call, Caller, Io, RunningService};
use crate::errand::{self, Listening};
use crate::error::{Error, ErrorKind, Result};
use crate::service::http::outbox::{self, Outbox};
use crate::service::http::reply::Reply;
use crate::service::http::request::Query;
use crate::service::{App, blocking_errand};

/// The least time between two reports on one step.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

/// The page, as the caller of a call. It never makes the work wait, which may hold locks.
struct Page {
    app: App,
    lines: mpsc::UnboundedSender<Value>,
    /// The step that was last reported, and when.
    last: Mutex<(String, Instant)>,
}

impl Caller for Page {
    fn progress(&self, step: &str, done: u64, total: Option<u64>) {
        let mut last = self.last.lock();
        if last.0 != step || last.1.elapsed() >= REPORT_INTERVAL {
            *last = (step.into(), Instant::now());
            // This fails only if the page has gone, and the next check then ends the work.
            let _ = self.lines.send(json!({"step": step, "done": done, "total": total}));
        }
    }

    fn warn(&self, message: &str) {
        let _ = self.lines.send(json!({"warning": message}));
    }

    fn check(&self) -> Result<()> {
        if self.app.stop.is_set() {
            return Err(Error::new(ErrorKind::Busy, "the service is stopping; try again once it is back"));
        }
        errand::check()
    }

    fn service(&self) -> Option<&RunningService> {
        Some(&self.app.running)
    }
}

/// Refuses what is left of the query, and then runs the call in its turn.
pub(super) async fn run<C>(app: App, query: Query, call: C) -> Reply
where
    C: Call<Reply: Send> + Send + 'static,
{
    query.finish()?;
    let turn = app.http_turns.take(call.demand()).await;
    let (sender, mut lines) = mpsc::unbounded_channel();
    let last = Mutex::new((String::new(), Instant::now()));
    let page = Arc::new(Page { app: app.clone(), lines: sender, last });
    let work = blocking_errand(move || {
        let _turn = turn;
        let listener = page.clone();
        let _listening = Listening::begin(move |step, done, total| listener.progress(step, done, total));
        call.run(
            &page.app.store,
            &mut Io { input: &mut io::empty(), output: &mut io::sink(), caller: &*page },
        )
    });
    let body = outbox::body_of_task(&app, async move |mut outbox| {
        let mut work = std::pin::pin!(work);
        let outcome = loop {
            let line = tokio::select! {
                biased;
                Some(line) = lines.recv() => line,
                () = outbox.closed() => return Err(errand::abandoned()),
                outcome = &mut work => break outcome,
            };
            send(&mut outbox, line).await?;
        };
        while let Ok(line) = lines.try_recv() {
            send(&mut outbox, line).await?;
        }
        send(&mut outbox, last_line(outcome)).await?;
        Ok(outbox)
    });
    Ok(([(CONTENT_TYPE, "application/jsonl")], body.await?).into_response())
}

fn last_line(outcome: Result<impl Serialize>) -> Value {
    match outcome {
        Ok(reply) => json!({"reply": reply}),
        Err(error) => json!({"error": error.to_string()}),
    }
}

async fn send(outbox: &mut Outbox, line: Value) -> Result<()> {
    outbox.send(format!("{line}\n").as_bytes()).await
}
