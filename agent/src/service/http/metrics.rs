//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::reply::Reply;
use super::request::Query;
use crate::calls::upkeep::StatusReport;
use crate::replica::MachineState;
use crate::service::{App, blocking};
use crate::store::{MachineStatus, Status};

/// What the service has done since it started.
#[derive(Default)]
pub(in crate::service) struct Metrics {
    /// How many responses had a status of 1xx, 2xx and so on.
    responses: [AtomicU64; 5],
    passes: AtomicU64,
    failed_passes: AtomicU64,
}

impl Metrics {
    pub fn count_response(&self, status: StatusCode) {
        if let Some(count) = self.responses.get(usize::from(status.as_u16() / 100) - 1) {
            count.fetch_add(1, Relaxed);
        }
    }

    pub fn count_pass(&self, succeeded: bool) {
        self.passes.fetch_add(1, Relaxed);
        self.failed_passes.fetch_add(u64::from(!succeeded), Relaxed);
    }
}

pub(super) async fn get(State(app): State<App>, query: Query) -> Reply {
    query.finish()?;
    let text = blocking(move || {
        let report = StatusReport::of(&app.store, None)?;
        let copies = report.holders.iter().filter(|holder| holder.is_copy).count();
        Ok(render(&report.status, copies, report.folder_present, &app.metrics))
    });
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?).into_response())
}

/// The text of the metrics, as it is being written.
struct Page<'a> {
    text: String,
    machines: &'a [MachineStatus],
}

impl Page<'_> {
    fn family<V: Display>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, V)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "# HELP leaflog_{name} {help}\n# TYPE leaflog_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.text, "leaflog_{name}{labels} {value}");
        }
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help, [(String::new(), value)]);
    }

    fn by_machine(&mut self, name: &str, help: &str, value: impl Fn(&MachineStatus) -> Option<i64>) {
        let samples = self.machines.iter().filter_map(|machine| {
            let name = machine.name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            Some((format!(r#"{{id="{}",name="{name}"}}"#, machine.id), value(machine)?))
        });
        self.family(name, help, samples);
    }
}

fn unix_time(time: &Option<String>) -> Option<i64> {
    Some(time.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_second())
}

fn render(status: &Status, copies: usize, is_folder_present: bool, metrics: &Metrics) -> String {
    let mut page = Page { text: String::new(), machines: &status.machines };
    page.single("folder_present", "Whether the folder is there.", is_folder_present.into());
    page.single("complete", "Whether all that is announced is verified here.", status.complete.into());
    page.single("warnings", "Warnings in the status.", status.warnings.len() as u64);
    page.single("copies", "Other computers that have all that was written here.", copies as u64);
    page.single("live_bytes", "Bytes of this machine's live data.", status.space.live_bytes);
    page.single("reclaimable_bytes", "Bytes that compaction can free.", status.space.reclaimable_bytes);
    page.by_machine("machine_complete", "Whether the machine is complete here.", |machine| {
        Some((machine.state == MachineState::Complete).into())
    });
    page.by_machine("machine_damaged", "Whether a file of the machine is damaged.", |machine| {
        Some((machine.state == MachineState::Damaged).into())
    });
    page.by_machine("machine_problem_files", "Files of the machine that are not verified.", |machine| {
        Some(machine.problems.len() as i64)
    });
    page.by_machine("machine_holds_my_writes", "Whether it has all that was written here.", |machine| {
        Some(machine.holds_my_writes.into())
    });
    page.by_machine("machine_complete_up_to_seconds", "Unix time up to which it is complete.", |machine| {
        unix_time(&machine.complete_up_to)
    });
    let checks =
        [("presence", &status.checks.presence_finished), ("content", &status.checks.content_finished)];
    let checks = checks
        .into_iter()
        .filter_map(|(check, time)| Some((format!(r#"{{check="{check}"}}"#), unix_time(time)?)));
    page.family("check_finished_seconds", "Unix time at which a background check last finished.", checks);
    page.single("catch_ups_total", "Passes over the folder.", metrics.passes.load(Relaxed));
    page.single("catch_up_failures_total", "Passes that failed.", metrics.failed_passes.load(Relaxed));
    let responses = (1..).zip(&metrics.responses);
    let responses =
        responses.map(|(class, count)| (format!(r#"{{status="{class}xx"}}"#), count.load(Relaxed)));
    page.family("http_responses_total", "Responses; each command is a 1xx.", responses);
    page.text
}
