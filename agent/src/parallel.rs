//! Other cores, for the work that a large batch or a large day needs.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

/// With fewer records than this, handing work over costs more than it saves.
const RECORDS_WORTH_A_THREAD: usize = 4096;

/// Leaflog's own threads. With rayon's global pool, an application that called from there would wait on its own threads.
/// There is no pool if the threads cannot be started, or have been left behind by a `fork`. Callers then do the work themselves.
pub(crate) fn pool() -> Option<&'static ThreadPool> {
    static POOL: LazyLock<(u32, Option<ThreadPool>)> = LazyLock::new(|| {
        (
            std::process::id(),
            ThreadPoolBuilder::new().thread_name(|n| format!("leaflog-work-{n}")).build().ok(),
        )
    });
    let (process, pool) = &*POOL;
    pool.as_ref().filter(|_| *process == std::process::id())
}

/// Runs `here` and `aside`, at the same time if they deal with many `records`. `aside` must not touch the host.
pub(crate) fn side_by_side<A, B: Send>(
    records: usize,
    here: impl FnOnce() -> A,
    aside: impl FnOnce() -> B + Send,
) -> (A, B) {
    let pool = if records >= RECORDS_WORTH_A_THREAD { pool() } else { None };
    let Some(pool) = pool else {
        return (here(), aside());
    };
    let mut second = None;
    let first = pool.in_place_scope(|scope| {
        scope.spawn(|_| second = Some(aside()));
        here()
    });
    (first, second.expect("a scope ends after its work"))
}

/// The outcome of `work` for each item, in order. If the items hold many `records`, a second thread takes some.
/// That thread is not one of the pool's, so `work` may wait for a file.
pub(crate) fn shared_out<T: Sync, R: Send>(
    records: usize,
    items: &[T],
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let done = Mutex::new(Vec::new());
    let take_turns = || {
        for number in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)) {
            let Some(outcome) = items.get(number).map(&work) else { break };
            done.lock().push((number, outcome));
        }
    };
    std::thread::scope(|scope| {
        if records >= RECORDS_WORTH_A_THREAD {
            // If the second thread cannot be started, this thread does everything.
            let _ = std::thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    let mut done = done.into_inner();
    done.sort_unstable_by_key(|(number, _)| *number);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}
