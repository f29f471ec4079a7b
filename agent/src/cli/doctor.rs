//! `agent doctor`.

use console::style;

use super::Session;
use super::output::{self, count, plain};
use crate::calls::upkeep;
use crate::error::{Error, ErrorKind, Result};
use crate::{Diagnosis, Finding, Severity};

#[derive(clap::Args)]
#[command(
    after_help = "It reads every file in the folder. It exits 5 on damage, and 4 if files are only late.

Examples:
  agent doctor
  agent doctor --repair"
)]
pub(super) struct Doctor {
    /// Publish again all that this machine holds and the folder lacks. It deletes nothing
    #[arg(long)]
    repair: bool,
    /// Also give up on what is left of this machine's damaged logs and large values. Repair the other machines first
    #[arg(long, requires = "repair")]
    accept_loss: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Doctor {
    pub fn run(self, session: &Session) -> Result<()> {
        let found = session.call(upkeep::Doctor { repair: self.repair, accept_loss: self.accept_loss })?;
        if self.json {
            output::json(&found)?;
        } else {
            if self.repair {
                print_repair(&found)?;
            }
            print_findings(&found.findings)?;
        }
        let has = |severity| found.findings.iter().any(|finding| finding.severity == severity);
        if !found.lost.is_empty() && !self.accept_loss {
            Err(Error::new(ErrorKind::Damaged, "not everything could be brought back"))
        } else if has(Severity::Damage) {
            Err(Error::new(ErrorKind::Damaged, "there is damage"))
        } else if has(Severity::Pending) {
            Err(Error::new(ErrorKind::Pending, "the store is not complete here"))
        } else {
            Ok(())
        }
    }
}

fn print_repair(done: &Diagnosis) -> Result<()> {
    match done.recovered {
        0 => output::line("No record had to be published again.")?,
        records => output::line(format_args!("Published {} again.", count(records, "record")))?,
    }
    for entry in &done.renamed {
        output::line(format_args!("Renamed: {} -> {}", plain(&entry.from), plain(&entry.to)))?;
    }
    let lost = style("Lost:").red().bold();
    done.lost.iter().try_for_each(|what| output::line(format_args!("{lost} {}", plain(what))))
}

fn print_findings(findings: &[Finding]) -> Result<()> {
    for Finding { severity, what, advice } in findings {
        let label = match severity {
            Severity::Damage => style("Damage:").red(),
            Severity::Pending => style("Pending:").yellow(),
            Severity::Warning => style("Warning:").yellow(),
            Severity::Note => style("Note:"),
        };
        output::line(format_args!("{} {}", label.bold(), plain(what)))?;
        if !advice.is_empty() {
            output::line(format_args!("  {}", plain(advice)))?;
        }
    }
    if findings.iter().all(|finding| finding.severity == Severity::Note) {
        output::line("All is well.")?;
    }
    Ok(())
}
