//! `agent pack`: the object store's upkeep, by hand.

use super::Session;
use super::output::{self, count, printable, size};
use crate::calls::pack::{BuildPacks, ExaminePacks, RetireLoose};
use crate::error::{Error, ErrorKind, Result};
use crate::objects::{MAX_WORKERS, PackBuild, PackHealth, Retirement};

#[derive(clap::Subcommand)]
pub(super) enum PackCommand {
    /// Pack this machine's objects, and index them in a new generation
    #[command(after_help = "The service does this by itself.\n\nExample:\n  agent pack build")]
    Build {
        /// Keep the packs that can stay; false writes all of them anew
        #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, require_equals = true)]
        #[arg(default_missing_value = "true", action = clap::ArgAction::Set)]
        incremental: bool,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Read all of this machine's packs, and put each of its files together
    #[command(after_help = "It exits 5 if it finds damage.\n\nExample:\n  agent pack doctor")]
    Doctor {
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove the loose objects that are also packed; a dry run unless --apply
    #[command(after_help = "The service does this by itself.\n\nExample:\n  agent pack retire-loose --apply")]
    RetireLoose {
        /// Remove them
        #[arg(long)]
        apply: bool,
        /// How many threads check the packed copies, 1 to 16; 0 chooses
        #[arg(long, value_name = "N", default_value_t = 0)]
        #[arg(value_parser = clap::value_parser!(u8).range(0..=MAX_WORKERS as i64))]
        workers: u8,
        /// Print the report as JSON
        #[arg(long)]
        json: bool,
    },
}

impl PackCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Build { incremental, json } => {
                print_report(&session.call(BuildPacks { incremental })?, json, describe_build)
            }
            Self::RetireLoose { apply, workers, json } => print_report(
                &session.call(RetireLoose { apply, workers: workers.into() })?,
                json,
                describe_retirement,
            ),
            Self::Doctor { json } => {
                let health = session.call(ExaminePacks)?;
                print_report(&health, json, describe_health)?;
                check_health(&health)
            }
        }
    }
}

fn print_report<R: serde::Serialize>(report: &R, json: bool, lines: fn(&R) -> Vec<String>) -> Result<()> {
    if json {
        output::json(report)
    } else {
        lines(report).iter().try_for_each(|line| output::line(printable(line)))
    }
}

fn describe_build(report: &PackBuild) -> Vec<String> {
    let generation = report.generation;
    let objects = count(report.objects, "object");
    let summary = if report.published {
        format!(
            "generation {generation}: {objects}; {} kept, {} written ({}), {} replaced",
            count(report.packs_kept, "pack"),
            report.packs_written,
            size(report.bytes_written),
            report.packs_replaced
        )
    } else if generation == 0 {
        "there is nothing to pack".into()
    } else {
        format!("generation {generation} is up to date: {objects}")
    };
    let mut lines = vec![summary];
    if report.bytes_freed > 0 {
        lines.push(format!("{} freed", size(report.bytes_freed)));
    }
    if report.packs_postponed > 0 {
        lines.push(format!("{} left for later, for want of space", count(report.packs_postponed, "pack")));
    }
    let awaited = report.awaited.join(", ");
    if !awaited.is_empty() {
        lines.push(format!("what it replaces stays until {awaited} has it"));
    }
    lines
}

fn describe_retirement(report: &Retirement) -> Vec<String> {
    let objects = count(report.retired, "loose object");
    let bytes = size(report.bytes_freed);
    let retained = report.retained;
    if report.applied {
        let mut lines = vec![format!("{objects} removed, {bytes} freed; {retained} retained")];
        if let Some(path) = &report.audit_record {
            lines.push(format!("recorded in {}", path.display()));
        }
        return lines;
    }
    let awaited = report.awaited.join(", ");
    let advice = if report.retired == 0 {
        "nothing was removed; `agent pack build` packs loose objects".into()
    } else if awaited.is_empty() {
        "nothing was removed; add --apply to do so".into()
    } else {
        format!("nothing was removed; --apply can do so once {awaited} has the packs")
    };
    vec![format!("{objects} can be removed, freeing {bytes}; {retained} would be retained"), advice]
}

fn describe_health(health: &PackHealth) -> Vec<String> {
    let summary = format!(
        "generation {}: {} indexed, {} ({}), {} loose; {} of {} whole",
        health.generation,
        count(health.objects, "object"),
        count(health.packs, "pack"),
        size(health.pack_bytes),
        health.loose_objects,
        health.references - health.broken_references,
        count(health.references, "reference"),
    );
    let mut lines = vec![summary];
    lines.extend(health.problems.iter().map(ToString::to_string));
    for block in &health.damaged_blocks {
        lines.push(format!("{} has a bad block at byte {}, of {}", block.file, block.offset, block.object));
    }
    lines
}

fn check_health(health: &PackHealth) -> Result<()> {
    if health.problems.is_empty() {
        return Ok(());
    }
    let (kind, advice) = if !health.problems.iter().any(|problem| problem.damaged) {
        (ErrorKind::Pending, "have the sync tool keep them on this disk")
    } else if health.broken_references == 0 {
        (ErrorKind::Damaged, "no stored file needs them, so `agent pack build` replaces them")
    } else {
        let advice = "copy them from another machine's folder, run `agent doctor --repair`, \
                      or store the same content again and run `agent pack build`";
        (ErrorKind::Damaged, advice)
    };
    let files = count(health.problems.len() as u64, "file");
    Err(Error::new(kind, format_args!("{files} of the object store cannot be used; {advice}")))
}
