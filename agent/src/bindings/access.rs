//! How an app reaches its store: through whichever process serves it, and otherwise by serving it itself.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

use crate::calls::client::Client;
use crate::calls::{Call, Caller, Io};
use crate::error::{Error, ErrorKind, Result};
use crate::home::{Home, JoinedStore};
use crate::service::embedded::{self, Embedded, Loan};
use crate::store::{Store, catching_panics};

/// How often work that waits for something else looks whether it is still wanted.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// The most connections that are kept for later calls.
const MAX_IDLE_CLIENTS: usize = 8;

/// How many forks lie between the first process and this one.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// Whether a store was open at one of them. The engine's locks share one table for the whole process, in which that store's threads may
/// have been waiting. So this process must not run the engine, and this module uses only the standard library's locks.
static HAS_LOST_THREADS: AtomicBool = AtomicBool::new(false);

/// A child process must call this right after `fork`.
pub fn note_fork() {
    FORKS.fetch_add(1, Ordering::SeqCst);
    crate::host::forks::let_go();
    HAS_LOST_THREADS.store(embedded::any_runs(), Ordering::SeqCst);
}

pub(super) fn forks() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// No panic can leave what these locks guard half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Access {
    home: Home,
    /// How long a call waits for a store that is busy.
    patience: Duration,
    /// The store, while this process has it open.
    pub loan: Arc<Loan>,
    /// It is held while the store is being opened.
    serving: Mutex<Serving>,
    idle_clients: Mutex<Vec<Client>>,
}

struct Serving {
    place: JoinedStore,
    service: Option<Embedded>,
}

enum Way {
    Direct(Arc<Store>),
    Served(Client),
}

impl Access {
    pub fn new(home: Home, place: JoinedStore, patience: Duration) -> Self {
        let serving = Mutex::new(Serving { place, service: None });
        Self { home, patience, loan: Arc::default(), serving, idle_clients: Mutex::default() }
    }

    /// Makes sure that the store can be reached.
    pub fn connect(&self, caller: &dyn Caller) -> Result<()> {
        if let Way::Served(client) = self.find_way(true, None, caller)? {
            self.keep(client);
        }
        Ok(())
    }

    pub fn call<C: Call>(&self, call: C, deadline: Option<Instant>, io: &mut Io) -> Result<C::Reply> {
        loop {
            match self.find_way(true, deadline, io.caller)? {
                Way::Direct(store) => return catching_panics(|| call.run(&store, io)),
                Way::Served(client) => {
                    if let Some(reply) = self.call_by(client, &call, io)? {
                        return Ok(reply);
                    }
                }
            }
        }
    }

    /// For a call that streams a file. While it uses this process's store, that is not handed over.
    pub fn transfer<C: Call>(&self, call: C, io: &mut Io) -> Result<C::Reply> {
        let _keeps_the_store = self.loan.transfers.read().unwrap_or_else(PoisonError::into_inner);
        self.call(call, None, io)
    }

    /// For a call that only a service answers in full. That may be this process's own.
    pub fn call_service<C: Call>(&self, call: C, io: &mut Io) -> Result<C::Reply> {
        loop {
            if let Way::Served(client) = self.find_way(false, None, io.caller)?
                && let Some(reply) = self.call_by(client, &call, io)?
            {
                return Ok(reply);
            }
        }
    }

    /// It gives `None` if that service has gone without beginning the call.
    fn call_by<C: Call>(&self, mut client: Client, call: &C, io: &mut Io) -> Result<Option<C::Reply>> {
        let reply = client.try_call(call, io);
        self.keep(client);
        reply
    }

    fn keep(&self, client: Client) {
        let mut idle = lock(&self.idle_clients);
        if !client.is_in_call() && idle.len() < MAX_IDLE_CLIENTS {
            idle.push(client);
        }
    }

    fn find_way(&self, may_be_direct: bool, deadline: Option<Instant>, caller: &dyn Caller) -> Result<Way> {
        let started = Instant::now();
        let is_late =
            || started.elapsed() >= self.patience || deadline.is_some_and(|at| Instant::now() >= at);
        loop {
            caller.check()?;
            if let Some(store) = self.loan.store.load_full().filter(|_| may_be_direct) {
                return Ok(Way::Direct(store));
            }
            if let Some(client) = lock(&self.idle_clients).pop() {
                return Ok(Way::Served(client));
            }
            let mut serving = match self.serving.try_lock() {
                Ok(serving) => serving,
                Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                // Another thread is finding the way, which may take as long as building a cache.
                Err(TryLockError::WouldBlock) => {
                    std::thread::sleep(RETRY_INTERVAL);
                    continue;
                }
            };
            match self.connect_or_serve(&mut serving, &is_late, caller) {
                Ok(Some(client)) => return Ok(Way::Served(client)),
                Ok(None) => continue,
                Err(error) if error.kind() == ErrorKind::Busy && !is_late() => drop(serving),
                Err(error) => return Err(error),
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }

    /// Connects to the store's service. If there is none, it starts one in this process, and gives `None`.
    fn connect_or_serve(
        &self,
        serving: &mut Serving,
        is_late: &dyn Fn() -> bool,
        caller: &dyn Caller,
    ) -> Result<Option<Client>> {
        let silent = || Error::new(ErrorKind::Busy, "the process that has the store open does not answer");
        let check = || if is_late() { Err(silent()) } else { caller.check() };
        if let Some(client) = Client::connect_checking(&serving.place.setup.state, CHECK_INTERVAL, &check)? {
            return Ok(Some(client));
        }
        if self.loan.store.load().is_some() {
            return Err(silent());
        }
        if HAS_LOST_THREADS.load(Ordering::SeqCst) {
            return Err(Error::refused(
                "this process was forked while a store was open, so it can only use a store that another process has open; \
                 close every store before the fork, start processes with the method \"spawn\", or run `leaflog run` for this home",
            ));
        }
        serving.service = None;
        if serving.place.has_moved() {
            serving.place = self.home.reread(&serving.place)?;
        }
        serving.service = Some(Embedded::start(&serving.place, &self.loan, &|| caller.check())?);
        Ok(None)
    }

    /// Announces what has been written, and lets go of the store.
    pub fn close(&self) -> Result<()> {
        lock(&self.idle_clients).clear();
        let service = lock(&self.serving).service.take();
        let store = self.loan.store.load_full();
        drop(service);
        store.map_or(Ok(()), |store| store.flush())
    }
}
