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

/// Files are always on their way for a moment. Only what lasts about this long is told.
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

/// Logs what is new in the status.
pub(super) async fn narrate(app: App) {
    let mut pulse = app.pulse.subscribe();
    let (mut told, mut seen) = (BTreeSet::new(), None);
    let narrate = async {
        loop {
            let store = app.store.clone();
            let status = blocking(move || store.status()).await;
            if let Some(status) = app.store.note_attempt("work out its status", status) {
                let facts = facts(&status);
                let lasting = |fact: &&(bool, String)| {
                    seen.as_ref().is_none_or(|seen: &BTreeSet<_>| seen.contains(*fact))
                };
                let lasting: BTreeSet<_> = facts.iter().filter(lasting).cloned().collect();
                for (trouble, fact) in lasting.difference(&told) {
                    if *trouble { tracing::warn!("{fact}") } else { tracing::info!("{fact}") }
                }
                if lasting == facts {
                    for (_, fact) in told.difference(&facts).filter(|(trouble, _)| *trouble) {
                        tracing::info!("no longer so: {fact}");
                    }
                    told.clone_from(&facts);
                }
                told.extend(lasting);
                seen = Some(facts);
            }
            tokio::time::sleep(SETTLING_TIME).await;
            if seen.as_ref() == Some(&told) {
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

/// Sentences that are true now, each with whether it is trouble.
fn facts(status: &Status) -> BTreeSet<(bool, String)> {
    let machines = status.machines.iter().map(|machine| {
        let trouble = !matches!(machine.state, MachineState::Complete | MachineState::Pending);
        let cause = machine.problems.first().map(|problem| format!(": {problem}")).unwrap_or_default();
        (trouble, format!("machine {} is {}{cause}", machine.name.escape_debug(), machine.state))
    });
    machines.chain(status.warnings.iter().map(|warning| (true, warning.to_string()))).collect()
}
