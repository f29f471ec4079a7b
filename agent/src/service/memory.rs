//! Keeps glibc's allocator from holding on to memory that the service has freed.

use std::time::Duration;

use tokio::time::sleep;

/// Each arena keeps its own peak, and by default there are eight for each core.
const MAX_ARENAS: libc::c_int = 8;

/// This must come before the process has many threads.
pub(super) fn limit_arenas() {
    // SAFETY: it takes no pointer, and only changes a setting, under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, MAX_ARENAS) };
}

/// Hands freed memory back to the system now and then. glibc would keep the peak of an import for ever.
pub(super) async fn release() {
    loop {
        sleep(Duration::from_secs(10)).await;
        // Its result says only whether there was anything to release.
        // SAFETY: it takes no pointer, and locks each arena while it releases that arena's free pages.
        let _ = tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await;
    }
}
