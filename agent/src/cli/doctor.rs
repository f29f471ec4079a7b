//! `agent doctor`.

use console::style;

use super::Session;
use super::output::{self, count, printable};
use crate::calls::upkeep;
use crate::doctor::{Diagnosis, Finding, Severity};
use crate::error::{Error, ErrorKind, Result};

#[derive(clap::Args)]
#[command(
    after_help = "It reads every file in the folder. It exits 5 on damage, and 4 if files are only late.

Examples:
  agent doctor
  agent doctor --repair"
)]
pub(super) struct DoctorCommand {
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

impl DoctorCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let diagnosis =
            session.call(upkeep::Doctor { repair: self.repair, accept_loss: self.accept_loss })?;
        if self.json {
            output::json(&diagnosis)?;
        } else {
            if self.repair {
                print_repair(&diagnosis)?;
            }
            print_findings(&diagnosis.findings)?;
        }
        let has = |severity| diagnosis.findings.iter().any(|finding| finding.severity == severity);
        if !diagnosis.lost.is_empty() && !self.accept_loss {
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

fn print_repair(diagnosis: &Diagnosis) -> Result<()> {
    match diagnosis.recovered {
        0 => output::line("No record had to be published again.")?,
        records => output::line(format_args!("Published {} again.", count(records, "record")))?,
    }
    for entry in &diagnosis.renamed {
        output::line(format_args!("Renamed: {} -> {}", printable(&entry.from), printable(&entry.to)))?;
    }
    let lost = style("Lost:").red().bold();
    diagnosis.lost.iter().try_for_each(|what| output::line(format_args!("{lost} {}", printable(what))))
}

fn print_findings(findings: &[Finding]) -> Result<()> {
    for Finding { severity, what, advice } in findings {
        let label = match severity {
            Severity::Damage => style("Damage:").red(),
            Severity::Pending => style("Pending:").yellow(),
            Severity::Warning => style("Warning:").yellow(),
            Severity::Note => style("Note:"),
        };
        output::line(format_args!("{} {}", label.bold(), printable(what)))?;
        if !advice.is_empty() {
            output::line(format_args!("  {}", printable(advice)))?;
        }
    }
    if findings.iter().all(|finding| finding.severity == Severity::Note) {
        output::line("All is well.")?;
    }
    Ok(())
}
