//! Commands about the store as a whole.

use super::output::{self, count, printable, size};
use super::{Session, status};
use crate::calls::upkeep;
use crate::calls::wait::{Goal, Timeout};
use crate::error::{EVICTED_ADVICE, Error, ErrorKind, Result};
use crate::problem::Reason;
use crate::verify::Level;

#[derive(clap::Args)]
#[command(after_help = "It moves no files: that is the sync tool's job. The service does this by itself.

Example:
  agent sync")]
pub(super) struct SyncCommand {
    /// Print the status as JSON
    #[arg(long)]
    json: bool,
}

impl SyncCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let report = session.call(upkeep::SyncNow)?;
        if self.json { output::json(&report) } else { output::line(status::describe_arrival(&report)) }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "A machine says what it holds when its service runs, or on `agent sync` or `agent wait`.

Examples:
  agent wait --timeout 60
  agent wait --peer desktop
  agent wait --copies 2 && rm original.json"
)]
pub(super) struct WaitCommand {
    /// Until this many other computers hold all that was written here so far
    #[arg(long, value_name = "N")]
    copies: Option<usize>,
    /// Until the machine with this name or id holds it; may be repeated
    #[arg(long = "peer", value_name = "NAME")]
    peers: Vec<String>,
    /// Give up after this long, and exit 4
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<Timeout>,
    /// Print the machines that hold the writes as JSON
    #[arg(long)]
    json: bool,
}

impl WaitCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let goal = Goal { copies: self.copies, peers: self.peers };
        let timeout = self.timeout.map(|Timeout(timeout)| timeout);
        let waited =
            goal.wait(timeout, session, |poll, deadline| session.connect_until(deadline)?.call(poll))?;
        if self.json {
            return output::json(&waited);
        }
        if goal.is_about_others() {
            waited.holders.iter().try_for_each(|holder| output::line(printable(&holder.name)))?;
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "A day is sealed by itself once the date changes. Later writes go into the next day.

Example:
  agent seal")]
pub(super) struct SealCommand {
    /// Print {"sealed": DAY or null}
    #[arg(long)]
    json: bool,
}

impl SealCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let day = session.call(upkeep::Seal)?;
        if self.json {
            return output::json(&serde_json::json!({"sealed": day}));
        }
        match day {
            Some(day) => output::line(format_args!("Sealed {day}.")),
            None => output::line("Nothing to seal: no day is open."),
        }
    }
}

#[derive(clap::Args)]
#[command(after_help = "Each machine compacts only its own files. The service does this by itself.

Examples:
  agent compact
  agent compact --discard-history")]
pub(super) struct CompactCommand {
    /// Ignore the history window and the size thresholds, and seal as needed
    #[arg(long)]
    discard_history: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl CompactCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let done = session.call(upkeep::Compact { discard_history: self.discard_history })?;
        if self.json {
            return output::json(&done);
        }
        let has_changed_logs = done.logs_rewritten + done.records_copied > 0;
        if !has_changed_logs && done.files_deleted + done.bytes_freed == 0 {
            output::line("No step of compaction is due.")?;
        } else if !has_changed_logs {
            output::line(format_args!("Freed {}.", size(done.bytes_freed)))?;
        } else {
            output::line(format_args!(
                "Dropped {} from {}, copied {} forward, and freed {}.",
                count(done.records_dropped, "record"),
                count(done.logs_rewritten, "log"),
                count(done.records_copied, "record"),
                size(done.bytes_freed)
            ))?;
        }
        if done.conflicts_kept > 0 {
            output::line(format_args!(
                "Kept the losing write of {}; `agent conflicts` lists them, and `agent resolve` gives them up.",
                count(done.conflicts_kept, "open conflict")
            ))?;
        }
        output::line(format_args!("This machine has {}.", status::describe_space(&done.space)))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LevelOption {
    /// Each index matches its checksum
    Integrity,
    /// And every file that it or a live record names is there, and long enough
    Presence,
    /// And every file has the right hash
    Content,
}

#[derive(clap::Args)]
#[command(after_help = "It exits 5 if a file is damaged, and 4 if one is only still on its way.

Example:
  agent verify --rehash")]
pub(super) struct VerifyCommand {
    /// How much to check
    #[arg(long, default_value = "content")]
    level: LevelOption,
    /// Read every file again, even one that has not changed since it was last hashed
    #[arg(long)]
    rehash: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl VerifyCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let level = match self.level {
            LevelOption::Integrity => Level::Integrity,
            LevelOption::Presence => Level::Presence,
            LevelOption::Content => Level::Content,
        };
        let found = session.call(upkeep::Verify { level, rehash: self.rehash })?;
        if self.json {
            output::json(&found)?;
        } else {
            found.problems.iter().try_for_each(|problem| output::line(printable(&problem.to_string())))?;
            let outcome = if found.problems.is_empty() {
                "all is well".into()
            } else {
                count(found.problems.len() as u64, "problem")
            };
            output::line(format_args!(
                "Checked {} ({}): {outcome}.",
                count(found.files, "file"),
                size(found.bytes)
            ))?;
        }
        match found.problems.iter().filter(|problem| problem.damaged).count() {
            0 if found.problems.is_empty() => Ok(()),
            0 if found.problems.iter().any(|problem| problem.reason == Reason::Evicted) => {
                Err(Error::new(ErrorKind::Pending, format_args!("a file is evicted; {EVICTED_ADVICE}")))
            }
            0 => Err(Error::new(
                ErrorKind::Pending,
                "files are still on their way; `agent wait` returns once they are here",
            )),
            damaged => Err(Error::new(
                ErrorKind::Damaged,
                format_args!("damage in {}; {}", count(damaged as u64, "file"), status::DAMAGE_ADVICE),
            )),
        }
    }
}
