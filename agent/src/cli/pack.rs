//! `agent pack`: the object store's upkeep, by hand.

use super::Session;
use super::output::{self, count, plain, size};
use crate::calls::files::{Build, Examine, RetireLoose};
use crate::error::{Error, ErrorKind, Result};
use crate::objects::MAX_WORKERS;
use crate::objects::{PackBuild, PackHealth, Retirement};

#[derive(clap::Subcommand)]
pub(super) enum Pack {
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

impl Pack {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Build { incremental, json } => print(&session.call(Build { incremental })?, json, built),
            Self::RetireLoose { apply, workers, json } => {
                print(&session.call(RetireLoose { apply, workers: workers.into() })?, json, retired)
            }
            Self::Doctor { json } => {
                let health = session.call(Examine)?;
                print(&health, json, examined)?;
                verdict(&health)
            }
        }
    }
}

fn print<R: serde::Serialize>(report: &R, json: bool, lines: fn(&R) -> Vec<String>) -> Result<()> {
    if json {
        output::json(report)
    } else {
        lines(report).iter().try_for_each(|line| output::line(plain(line)))
    }
}

fn built(report: &PackBuild) -> Vec<String> {
    let (generation, objects) = (report.generation, count(report.objects, "object"));
    let mut lines = vec![match (report.published, generation) {
        (false, 0) => "there is nothing to pack".into(),
        (false, _) => format!("generation {generation} is up to date: {objects}"),
        (true, _) => format!(
            "generation {generation}: {objects}; {} kept, {} written ({}), {} replaced",
            count(report.packs_kept, "pack"),
            report.packs_written,
            size(report.bytes_written),
            report.packs_replaced
        ),
    }];
    lines.extend((report.bytes_freed > 0).then(|| format!("{} freed", size(report.bytes_freed))));
    let awaited = report.awaited.join(", ");
    lines.extend((!awaited.is_empty()).then(|| format!("what it replaces stays until {awaited} has it")));
    lines
}

fn retired(report: &Retirement) -> Vec<String> {
    let (objects, bytes, retained) =
        (count(report.retired, "loose object"), size(report.bytes_freed), report.retained);
    if report.applied {
        let record = report.audit_record.iter().map(|path| format!("recorded in {}", path.display()));
        return [format!("{objects} removed, {bytes} freed; {retained} retained")]
            .into_iter()
            .chain(record)
            .collect();
    }
    let next = match report.awaited.join(", ") {
        _ if report.retired == 0 => "nothing was removed; `agent pack build` packs loose objects".into(),
        awaited if awaited.is_empty() => "nothing was removed; add --apply to do so".into(),
        awaited => format!("nothing was removed; --apply can do so once {awaited} has the packs"),
    };
    vec![format!("{objects} can be removed, freeing {bytes}; {retained} would be retained"), next]
}

fn examined(health: &PackHealth) -> Vec<String> {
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
    let blocks = health.damaged_blocks.iter();
    let blocks = blocks
        .map(|block| format!("{} has a bad block at byte {}, of {}", block.file, block.offset, block.object));
    [summary].into_iter().chain(health.problems.iter().map(ToString::to_string)).chain(blocks).collect()
}

fn verdict(health: &PackHealth) -> Result<()> {
    if health.problems.is_empty() {
        return Ok(());
    }
    let (kind, advice) = match (
        health.problems.iter().any(|problem| problem.damaged),
        health.broken_references,
    ) {
        (false, _) => (ErrorKind::Pending, "have the sync tool keep them on this disk"),
        (true, 0) => (ErrorKind::Damaged, "no stored file needs them, so `agent pack build` replaces them"),
        (true, _) => (
            ErrorKind::Damaged,
            "copy them from another machine's folder, run `agent doctor --repair`, or store the same content again and run `agent pack build`",
        ),
    };
    let files = count(health.problems.len() as u64, "file");
    Err(Error::new(kind, format_args!("{files} of the object store cannot be used; {advice}")))
}
