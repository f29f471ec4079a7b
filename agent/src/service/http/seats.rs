//! Which connections a listener keeps.
//!
//! Each connection has a *seat*. Watchers may take most of the seats, but never all. If a connection finds none free, the
//! one whose client has been silent for longest is closed. So idle and slow clients keep nobody out.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::error::{Error, ErrorKind, Result};
use crate::host::forks::NotForChildren;

pub(in crate::service) const MAX_SEATS: usize = 2048;
const MIN_SEATS: usize = 16;
/// The descriptors that are left for the store's own files.
const STORE_DESCRIPTORS: usize = 512;
/// A new connection has this long to make its request.
const NEWCOMER_GRACE: Duration = Duration::from_millis(250);
/// A command or a watcher loses its seat only if it has kept the service waiting for this long.
const LONG_SILENCE: Duration = Duration::from_secs(5);
/// How often a connection that waits for a seat looks for one to close.
const SEARCH_INTERVAL: Duration = Duration::from_millis(50);

/// The seats of one listener.
pub(super) struct Seats {
    count: usize,
    free: Arc<Semaphore>,
    free_for_watchers: Arc<Semaphore>,
    taken: Vec<Weak<Seat>>,
}

pub(super) struct Seat {
    state: Mutex<SeatState>,
    is_evicted: watch::Sender<bool>,
    free_for_watchers: Arc<Semaphore>,
    _permit: OwnedSemaphorePermit,
}

struct SeatState {
    connected: Instant,
    /// When a byte last moved, in either direction.
    last_active: Instant,
    /// How many [`Kept`] there are.
    keepers: usize,
    /// Whether the client has yet to make room for what is being sent.
    is_behind: bool,
    is_command: bool,
}

/// While it lives, the client is waiting for the service, so its silence does not count against it.
pub(super) struct Kept {
    seat: Arc<Seat>,
    _watcher: Option<OwnedSemaphorePermit>,
}

impl Seats {
    /// As many as a process with so many `descriptors` can afford.
    pub fn new(descriptors: usize) -> Self {
        // Each of the two listeners takes a third, and the last third is for the files that its requests open.
        let count = (descriptors.saturating_sub(STORE_DESCRIPTORS) / 3).clamp(MIN_SEATS, MAX_SEATS);
        let free_for_watchers = Arc::new(Semaphore::new(count - count / 8));
        Self { count, free: Arc::new(Semaphore::new(count)), free_for_watchers, taken: Vec::new() }
    }

    /// Waits for a seat, and closes another connection if that is what it takes.
    pub async fn take(&mut self) -> Arc<Seat> {
        let permit = loop {
            if self.free.available_permits() == 0 {
                self.evict_one();
            }
            if let Ok(Ok(permit)) =
                tokio::time::timeout(SEARCH_INTERVAL, self.free.clone().acquire_owned()).await
            {
                break permit;
            }
        };
        let now = Instant::now();
        let state =
            SeatState { connected: now, last_active: now, keepers: 0, is_behind: false, is_command: false };
        let seat = Arc::new(Seat {
            state: Mutex::new(state),
            is_evicted: watch::Sender::new(false),
            free_for_watchers: self.free_for_watchers.clone(),
            _permit: permit,
        });
        if self.taken.len() >= 2 * self.count {
            self.taken.retain(|seat| seat.strong_count() > 0);
        }
        self.taken.push(Arc::downgrade(&seat));
        seat
    }

    fn evict_one(&self) {
        let seated = self.taken.iter().filter_map(Weak::upgrade).filter(|seat| !*seat.is_evicted.borrow());
        let candidates = seated.filter_map(|seat| {
            let claim = seat.state.lock().claim()?;
            Some((claim, seat))
        });
        if let Some((_, seat)) = candidates.min_by_key(|(claim, _)| *claim)
            && seat.state.lock().connected.elapsed() >= NEWCOMER_GRACE
        {
            tracing::debug!("the listener is full, so its most silent connection is closed");
            seat.is_evicted.send_replace(true);
        }
    }

    /// Ends once every connection has.
    pub async fn emptied(&self) {
        // It fails only if the semaphore is closed, and nothing closes it.
        let _ = self.free.acquire_many(self.count as u32).await;
    }
}

impl SeatState {
    /// How strong its claim to the seat is, or `None` if it must not lose it.
    fn claim(&self) -> Option<(bool, Instant)> {
        let is_waiting_for_service = self.keepers > 0 && !self.is_behind;
        let is_favoured = self.is_command || self.keepers > 0;
        let is_safe = is_waiting_for_service || (is_favoured && self.last_active.elapsed() < LONG_SILENCE);
        (!is_safe).then_some((is_favoured, self.last_active))
    }
}

impl Seat {
    pub fn keep(self: &Arc<Self>) -> Kept {
        self.keep_with(None)
    }

    /// Keeps the seat for a request that may never end. It fails if there are too many of those.
    pub fn keep_for_watcher(self: &Arc<Self>) -> Result<Kept> {
        let permit = self.free_for_watchers.clone().try_acquire_owned().map_err(|_| {
            let message = "the service has all the watchers and waits that it can take; \
                           end some, or raise its hard limit on open files";
            Error::new(ErrorKind::Busy, message)
        })?;
        Ok(self.keep_with(Some(permit)))
    }

    fn keep_with(self: &Arc<Self>, watcher: Option<OwnedSemaphorePermit>) -> Kept {
        self.state.lock().keepers += 1;
        Kept { seat: self.clone(), _watcher: watcher }
    }

    pub fn give_to_command(&self) {
        self.state.lock().is_command = true;
    }

    /// Ends once the connection has to make way for another.
    pub async fn evicted(&self) {
        // It fails only without a sender, and `self` has one.
        let _ = self.is_evicted.subscribe().wait_for(|is_evicted| *is_evicted).await;
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        let mut state = self.seat.state.lock();
        state.keepers -= 1;
        state.last_active = Instant::now();
    }
}

/// A connection that tells its seat when bytes move.
pub(super) struct Seated<S> {
    pub _mark: NotForChildren,
    pub stream: S,
    pub seat: Arc<Seat>,
}

impl<S> Seated<S> {
    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut state = self.seat.state.lock();
        state.is_behind = written.is_pending();
        if written.is_ready() {
            state.last_active = Instant::now();
        }
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Seated<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        into: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, into);
        if read.is_ready() {
            self.seat.state.lock().last_active = Instant::now();
        }
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Seated<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
