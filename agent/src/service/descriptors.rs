//! How many files and connections this process may have open.

/// Enough for full listeners, and the most that every version of macOS grants.
pub(super) const WANTED: usize = 10_240;

/// Raises the soft limit towards [`WANTED`], as far as the hard limit allows, and returns the limit then in force.
/// Shells and service managers start a program with as few as 256.
#[cfg(unix)]
pub(crate) fn raise_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to one initialised `rlimit`, which outlives the call.
    if unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) } != 0 {
        return WANTED;
    }
    let raised = libc::rlimit { rlim_cur: limit.rlim_max.min(WANTED as libc::rlim_t), ..limit };
    // SAFETY: the pointer is to one initialised `rlimit`, which the call only reads.
    if raised.rlim_cur > limit.rlim_cur && unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raised) } == 0 {
        limit = raised;
    }
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
}

/// Windows has no such limit on handles.
#[cfg(windows)]
pub(crate) fn raise_limit() -> usize {
    WANTED
}
