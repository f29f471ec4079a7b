//! Sending a subscription's events to a client, over HTTP or to a command.
//!
//! A watcher that waits for a change, or for its client, holds no thread and no turn.

use std::io::{self, Write};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::outbox::Outbox;
use super::turns::Turns;
use crate::error::{Error, Result};
use crate::service::App;
use crate::watch::{Event, Subscription};

/// The most events that one watcher is sent in one turn.
const EVENTS_PER_TURN: usize = 64;
/// How often the thread that waits for changes looks whether the service is stopping. The last flush wakes it too.
const STOP_INTERVAL: Duration = Duration::from_secs(10);
/// Waking that thread costs a commit several microseconds. So while nobody watches, it rests this long after a change.
const REST_WITHOUT_WATCHERS: Duration = Duration::from_millis(5);

/// What a watcher follows.
pub(super) trait Feed: Send + 'static {
    /// The path of the value that the next turn reads whole, if it reads one.
    fn due_snapshot(&self) -> Option<String>;

    /// Writes some of what is ready, and waits for nothing.
    fn write_ready(&mut self, to: &mut Outbox) -> Result<Written>;
}

/// The events of a path, as one kind of client wants them written.
pub(super) struct Events {
    pub subscription: Subscription,
    pub write_event: fn(&mut dyn Write, &Event) -> io::Result<()>,
}

/// How one kind of client is told that the service is still there.
pub(super) struct KeepAlive {
    /// What is sent after each `interval` of silence.
    pub bytes: Vec<u8>,
    pub interval: Duration,
}

/// Tells the watchers whenever the tree has changed, until the service stops. It blocks.
pub(in crate::service) fn announce_changes(app: &App) {
    let mut announced = None;
    while !app.stop.is_set() && !app.store.shared().has_halted() {
        let seen = app.store.published();
        // If the cursor cannot be read, each watcher meets that error itself.
        let cursor = seen.cached.cursor().ok();
        if cursor.is_none() || cursor != announced {
            announced = cursor;
            app.changes.send_replace(());
        }
        app.store.wait_for_change(&seen, STOP_INTERVAL);
        if app.changes.receiver_count() == 0 {
            std::thread::sleep(REST_WITHOUT_WATCHERS);
        }
    }
}

/// Sends events until the feed ends or the service stops, and then gives the cursor of the last one, or else the error of the event that
/// could not be read. The outer error says that the client has gone.
pub(super) async fn follow(
    app: &App,
    turns: &Turns,
    mut feed: impl Feed,
    keep_alive: KeepAlive,
    mut outbox: Outbox,
) -> Result<(Outbox, Result<Option<String>>)> {
    let mut changes = app.changes.subscribe();
    let mut cursor = None;
    let mut last_sent = Instant::now();
    while !app.stop.is_set() {
        outbox.caught_up().await?;
        let due_snapshot = feed.due_snapshot();
        let turn = async {
            Some(match due_snapshot {
                Some(path) => turns.take_for_snapshot(path).await,
                None => turns.events.take().await,
            })
        };
        outbox.wait_for_turn(turn).await?;
        changes.mark_unchanged();
        let written;
        (outbox, (feed, written)) = outbox
            .fill(move |outbox| {
                let written = feed.write_ready(outbox);
                Ok((feed, written))
            })
            .await?;
        outbox.send(&[]).await?;
        let written = match written {
            Ok(written) => written,
            Err(error) => return Ok((outbox, Err(error))),
        };
        if written.cursor.is_some() {
            cursor = written.cursor;
            last_sent = Instant::now();
        }
        match written.next {
            Next::AtOnce => continue,
            Next::AfterChange => {}
            Next::End => break,
        }
        loop {
            tokio::select! {
                biased;
                () = sleep_until(last_sent + keep_alive.interval) => {}
                _ = changes.changed() => break,
                () = outbox.closed() => break,
                () = app.stop.wait() => break,
            }
            outbox.send(&keep_alive.bytes).await?;
            last_sent = Instant::now();
        }
    }
    Ok((outbox, Ok(cursor)))
}

/// What one turn has written.
pub(super) struct Written {
    /// The cursor of the last event, if there was any and it has one.
    pub cursor: Option<String>,
    pub next: Next,
}

/// When a feed has its next turn.
pub(super) enum Next {
    AtOnce,
    AfterChange,
    End,
}

impl Feed for Events {
    fn due_snapshot(&self) -> Option<String> {
        self.subscription.due_snapshot()
    }

    /// Writes the snapshot that is due, or else the changes that are ready.
    fn write_ready(&mut self, to: &mut Outbox) -> Result<Written> {
        let Self { subscription, write_event } = self;
        let mut write = |event: Event| -> Result<String> {
            write_event(to, &event).map_err(Error::output)?;
            Ok(event.cursor().to_owned())
        };
        if subscription.due_snapshot().is_some() {
            let cursor = subscription.next_timeout(Duration::ZERO)?.map(write).transpose()?;
            return Ok(Written { cursor, next: Next::AtOnce });
        }
        let mut cursor = None;
        for _ in 0..EVENTS_PER_TURN {
            let Some(change) = subscription.next_change()? else {
                let next =
                    if subscription.due_snapshot().is_some() { Next::AtOnce } else { Next::AfterChange };
                return Ok(Written { cursor, next });
            };
            cursor = Some(write(change)?);
        }
        Ok(Written { cursor, next: Next::AtOnce })
    }
}
