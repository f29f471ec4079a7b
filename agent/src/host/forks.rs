//! Open files that a forked child must not keep.
//!
//! A child that outlives its parent would otherwise hold the store's lock, and a socket on which nobody answers.

#[cfg(unix)]
pub(crate) use unix::{NotForChildren, let_go};
#[cfg(windows)]
pub(crate) use windows::{NotForChildren, let_go};

#[cfg(unix)]
mod unix {
    use std::collections::BTreeSet;
    use std::fs::File;
    use std::os::fd::{AsRawFd, RawFd};
    use std::sync::{Mutex, PoisonError};

    static MARKED: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

    /// Marks a file while it lives. Drop it before the file is closed.
    pub(crate) struct NotForChildren(RawFd);

    impl NotForChildren {
        pub fn mark(file: &impl AsRawFd) -> Self {
            MARKED.lock().unwrap_or_else(PoisonError::into_inner).insert(file.as_raw_fd());
            Self(file.as_raw_fd())
        }
    }

    impl Drop for NotForChildren {
        fn drop(&mut self) {
            MARKED.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.0);
        }
    }

    /// In a child that has just been forked, puts `/dev/null` in the place of each marked file. Its parent keeps them.
    pub(crate) fn let_go() {
        // If the fork came just as another thread was marking a file, the child keeps them all.
        let (Ok(marked), Ok(nothing)) = (MARKED.try_lock(), File::open("/dev/null")) else { return };
        for &descriptor in marked.iter() {
            // SAFETY: a marked descriptor is open, and stays open as another file. Whatever owns it is never used in the child.
            unsafe { libc::dup2(nothing.as_raw_fd(), descriptor) };
        }
    }
}

/// Windows has no `fork`.
#[cfg(windows)]
mod windows {
    pub(crate) struct NotForChildren;

    impl NotForChildren {
        pub fn mark<T>(_file: &T) -> Self {
            Self
        }
    }

    pub(crate) fn let_go() {}
}
