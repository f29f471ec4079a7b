//! The service's log: a line when something changes that its user would want to know, and otherwise none.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use super::{App, blocking};
use crate::error::{IoContext, Result};
use crate::replica::MachineState;
use crate::store::Status;

/// Some file is always on its way for a moment. Only what stays true for about this long is logged.
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// Sends the log to the end of `file`, or to stderr.
pub(crate) fn start_log(file: Option<&Path>, level: tracing::Level) -> Result<()> {
    let writer = match file {
        Some(path) => BoxMakeWriter::new(Mutex::new(
            File::options().append(true).create(true).open(path).at("write", path)?,
        )),
        None => BoxMakeWriter::new(std::io::stderr),
    };
    let timer: fn(&mut Writer) -> fmt::Result = |to| write!(to, "{:.0}", jiff::Timestamp::now());
    let log = tracing_subscriber::fmt().with_writer(writer).with_max_level(level).with_timer(timer);
    // A closed stderr must not end the service.
    log.with_target(false).log_internal_errors(false).init();
    Ok(())
}

/// Closes the window that Windows opens for a task's program. Nothing can be printed afterwards.
pub(crate) fn leave_console() {
    #[cfg(windows)]
    {
        use windows_sys::Win32::System::Console::{
            FreeConsole, STD_ERROR_HANDLE, STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle,
        };
        for stream in [STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE] {
            // Otherwise a file could get the number of a handle that the console has closed, and be printed into.
            // SAFETY: a null handle stands for no stream, and the standard library looks the handle up at each use.
            unsafe { SetStdHandle(stream, std::ptr::null_mut()) };
        }
        // SAFETY: it takes no argument, and no handle of the console is in use any more.
        unsafe { FreeConsole() };
    }
}

/// Logs what is new in the status.
pub(super) async fn narrate(app: App) {
    let mut pulse = app.pulse.subscribe();
    let mut narrator = Narrator::default();
    let narrate = async {
        loop {
            let store = app.store.clone();
            let status = blocking(move || store.status()).await;
            if let Some(status) = app.store.note_attempt("work out its status", status) {
                narrator.observe(remarks_on(&status), &app.store.shared().setbacks.warnings());
            }
            tokio::time::sleep(SETTLING_TIME).await;
            if narrator.has_logged_all() {
                // It fails only without a sender, and `app` holds one.
                let _ = pulse.changed().await;
            }
        }
    };
    tokio::select! {
        () = narrate => {}
        () = app.stop.wait() => {}
    }
}

/// A sentence about the store.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Remark {
    is_trouble: bool,
    text: String,
}

#[derive(Default)]
struct Narrator {
    logged: BTreeSet<Remark>,
    /// What was true at the last look, if there has been one.
    previous: Option<BTreeSet<Remark>>,
}

impl Narrator {
    /// Logs each new remark that has lasted since the last look. Once all have lasted, it logs which troubles are over.
    /// `setbacks` have been logged as they happened.
    fn observe(&mut self, current: BTreeSet<Remark>, setbacks: &[String]) {
        let lasting = &current & self.previous.as_ref().unwrap_or(&current);
        let news = lasting.difference(&self.logged).filter(|remark| !setbacks.contains(&remark.text));
        for Remark { is_trouble, text } in news {
            if *is_trouble { tracing::warn!("{text}") } else { tracing::info!("{text}") }
        }
        if lasting == current {
            for over in self.logged.difference(&current).filter(|remark| remark.is_trouble) {
                tracing::info!("no longer so: {}", over.text);
            }
            self.logged.clear();
        }
        self.logged.extend(lasting);
        self.previous = Some(current);
    }

    fn has_logged_all(&self) -> bool {
        self.previous.as_ref() == Some(&self.logged)
    }
}

fn remarks_on(status: &Status) -> BTreeSet<Remark> {
    let machines = status.machines.iter().map(|machine| {
        let is_trouble = !matches!(machine.state, MachineState::Complete | MachineState::Pending);
        let cause = machine.problems.first().map(|problem| format!(": {problem}")).unwrap_or_default();
        let text = format!("machine {} is {}{cause}", machine.name.escape_debug(), machine.state);
        Remark { is_trouble, text }
    });
    let warnings =
        status.warnings.iter().map(|warning| Remark { is_trouble: true, text: warning.to_string() });
    machines.chain(warnings).collect()
}
