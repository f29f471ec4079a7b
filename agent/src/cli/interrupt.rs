//! Removing temporary files when a signal ends the program.

use crate::error::Result;

/// Has Ctrl-C, a closed terminal and `kill` call `tidy_up` before they end the program. What `tidy_up` returns is held to
/// the end, so that a lock can keep other threads from beginning another file.
#[cfg(unix)]
pub(super) fn tidy_up_if_interrupted<Held: 'static>(tidy_up: fn() -> Held) -> Result<()> {
    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

    use crate::error::Error;

    let fatal = [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&signal| !is_ignored(signal));
    let mut signals = signal_hook::iterator::Signals::new(fatal.chain([SIGXFSZ]))
        .map_err(|error| Error::refused(format_args!("cannot listen for signals: {error}")))?;
    std::thread::spawn(move || {
        // A file that is past this process's limit on size need not end the program. Its write fails.
        for signal in signals.forever().filter(|signal| *signal != SIGXFSZ) {
            let _held = tidy_up();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

#[cfg(windows)]
pub(super) fn tidy_up_if_interrupted<Held: 'static>(_: fn() -> Held) -> Result<()> {
    Ok(())
}

/// Whether the program was started to outlive this signal, as by `nohup`.
#[cfg(unix)]
fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only writes the present one there.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}
