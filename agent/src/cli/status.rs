//! Commands that say how the machines stand.

use console::style;

use super::Session;
use super::output::{self, count, moment, plain, size};
use super::stores::shown;
use crate::calls::upkeep::{GetStatus, Rename, Report, Retire};
use crate::error::{Error, ErrorKind, Result};
use crate::host::COMPUTER_VARIABLE;
use crate::replica::MachineState;
use crate::store::Status;
use crate::{Holder, Location, MachineStatus, Space};

pub(super) const DAMAGE_ADVICE: &str = "`agent doctor` says what can be done";
/// Files that are named for each machine, unless all are asked for.
const PROBLEMS_SHOWN: usize = 10;
/// Enough of an id to stand for it.
const SHORT_ID: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "No folder can prove that nothing newer exists, so a machine is complete up to a time.

Examples:
  agent status
  agent status --check > /dev/null && echo 'all here'"
)]
pub(super) struct Show {
    /// Exit 4 if something is pending or the folder is missing, and 5 on damage
    #[arg(long)]
    check: bool,
    /// Print JSON, with every file that is not verified
    #[arg(long)]
    json: bool,
}

impl Show {
    pub fn run(self, session: &Session) -> Result<()> {
        let report = session.call(GetStatus)?;
        if self.json {
            output::json(&report)?
        } else {
            print(&report)?
        }
        let status = &report.status;
        if !self.check {
            Ok(())
        } else if status.machines.iter().any(|machine| machine.state == MachineState::Damaged) {
            Err(Error::new(ErrorKind::Damaged, format_args!("there is damage; {DAMAGE_ADVICE}")))
        } else if !report.folder_present {
            Err(Error::new(ErrorKind::Pending, "the folder is missing; mount it or move it back"))
        } else if !status.complete {
            Err(Error::new(ErrorKind::Pending, "the store is not complete; `agent wait` returns once it is"))
        } else {
            Ok(())
        }
    }
}

fn print(report: &Report) -> Result<()> {
    let Report { status, holders, folder_present, service } = report;
    let service = match &service.details {
        Some(running) => {
            let url = running.http.as_ref().map(|url| format!(", on {url}")).unwrap_or_default();
            format!("running as process {}{url}", running.pid)
        }
        None => "not running".into(),
    };
    let facts = [
        ("Folder", shown(status.folder.as_ref()) + if *folder_present { "" } else { " (missing)" }),
        ("Machine", plain(&status.machine.name)),
        ("Service", service),
        ("Space", space(&status.space)),
    ];
    output::table([""; 2], facts.map(|(title, fact)| [style(title).dim().to_string(), fact]))?;
    output::line("")?;
    machines(report)?;
    output::line("")?;
    for machine in status.machines.iter().filter(|machine| *folder_present && !machine.problems.is_empty()) {
        output::line(format_args!("Not verified, of {}:", plain(&machine.name)))?;
        for problem in machine.problems.iter().take(PROBLEMS_SHOWN) {
            output::line(format_args!("  {}", plain(&problem.to_string())))?;
        }
        if let Some(more @ 1..) = machine.problems.len().checked_sub(PROBLEMS_SHOWN) {
            output::line(format_args!("  and {more} more, which --json lists"))?;
        }
    }
    for warning in &status.warnings {
        output::line(format_args!("{} {}", style("Warning:").yellow().bold(), plain(warning)))?;
    }
    output::line(format_args!("{}\n{}", arrival(report), copies(status, holders)))
}

fn machines(Report { status, holders, .. }: &Report) -> Result<()> {
    let row = |machine: &MachineStatus| {
        let is_me = machine.id == status.machine.id;
        let note = match () {
            () if is_me => " (this one)",
            () if machine.retired => " (retired)",
            () => "",
        };
        let state = match machine.state {
            MachineState::Complete => style(machine.state).green(),
            MachineState::Pending => style(machine.state).yellow(),
            _ => style(machine.state).red(),
        };
        let days = match machine.days.pending {
            0 => machine.days.verified.to_string(),
            pending => format!("{} + {pending} pending", machine.days.verified),
        };
        let holder = holders.iter().find(|holder| holder.id == machine.id);
        let holds = match holder.map_or(Location::FormerId, |holder| holder.location) {
            _ if is_me => "",
            Location::FormerId => "no, a former id",
            _ if !machine.holds_my_writes => "not yet",
            Location::ThisComputer => "yes, on this computer",
            Location::Unknown => "yes, perhaps on this computer",
            Location::OtherComputer => "yes",
        };
        let up_to = machine.complete_up_to.as_deref().map_or("-".into(), moment);
        let id = machine.id.chars().take(SHORT_ID).collect();
        [plain(&machine.name) + note, id, state.to_string(), up_to, days, holds.into()]
    };
    let heading = ["MACHINE", "ID", "STATE", "COMPLETE UP TO", "DAYS", "HOLDS MY WRITES"];
    output::table(heading, status.machines.iter().map(row))
}

fn names<'a>(machines: impl Iterator<Item = &'a MachineStatus>) -> String {
    machines.map(|machine| plain(&machine.name)).collect::<Vec<_>>().join(", ")
}

/// One sentence on what has arrived.
pub(super) fn arrival(Report { status, folder_present, .. }: &Report) -> String {
    let in_state = |state| names(status.machines.iter().filter(|machine| machine.state == state));
    let (damaged, pending) = (in_state(MachineState::Damaged), in_state(MachineState::Pending));
    if !folder_present {
        "Until the folder is back, reads come from the cache and writes are queued.".into()
    } else if !damaged.is_empty() {
        format!("Files of {damaged} are damaged; {DAMAGE_ADVICE}.")
    } else if status.complete {
        "Everything that has been announced is here.".into()
    } else if pending.is_empty() {
        "Not everything can be read here.".into()
    } else {
        format!("Files of {pending} are still on their way; `agent wait` returns once they are here.")
    }
}

fn copies(status: &Status, holders: &[Holder]) -> String {
    let names_of = |is_wanted: fn(&Holder) -> bool| {
        let wanted = holders.iter().filter(|holder| is_wanted(holder));
        let machines =
            wanted.filter_map(|holder| status.machines.iter().find(|machine| machine.id == holder.id));
        names(machines.filter(|machine| !machine.retired))
    };
    let mut text = match names_of(|holder| holder.is_copy).as_str() {
        "" => "No other computer is known to hold all of this machine's writes.".into(),
        names => format!("All of this machine's writes are also on {names}."),
    };
    let in_doubt = names_of(|holder| holder.holds && holder.location == Location::Unknown);
    if !in_doubt.is_empty() {
        text += &format!(
            "\nThis computer cannot be told from that of {in_doubt}. \
             Set {COMPUTER_VARIABLE} where the system has no machine id, and run `agent sync` there."
        );
    }
    text
}

/// This machine's bytes, and what holds those that are garbage.
pub(super) fn space(space: &Space) -> String {
    let parts = [
        (space.history_bytes, "kept as history"),
        (space.awaiting_seal_bytes, "to be freed after the next seal"),
        (space.awaiting_peers_bytes, "to be freed once other machines have caught up"),
        (space.due_bytes, "to be freed by compaction"),
        (space.pack_bytes, "in packs of files"),
    ];
    let parts = parts.iter().filter(|(bytes, _)| *bytes > 0);
    parts.fold(format!("{} live", size(space.live_bytes)), |text, (bytes, why)| {
        format!("{text}, {} {why}", size(*bytes))
    })
}

#[derive(clap::Subcommand)]
pub(super) enum Machine {
    /// List the machines that have joined the store
    #[command(after_help = "Example:\n  agent machine list")]
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Change what other machines call this one
    #[command(after_help = "Example:\n  agent machine rename laptop")]
    Rename {
        /// The new name
        name: String,
    },
    /// Stop waiting for a machine that is gone. Its data stays
    #[command(after_help = "Examples:
  agent machine retire old-laptop
  agent machine retire stolen-laptop --accept-loss")]
    Retire {
        /// Its name, or its id from `agent machine list`
        name: String,
        /// Also give up on those of its files that never came, so that the store can be complete
        #[arg(long)]
        accept_loss: bool,
    },
}

impl Machine {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::List { json: true } => output::json(&session.call(GetStatus)?.status.machines),
            Self::List { json: false } => machines(&session.call(GetStatus)?),
            Self::Rename { name } => session.call(Rename(name)),
            Self::Retire { name, accept_loss } => {
                let awaited = session.call(Retire { machine: name.clone(), accept_loss })?;
                output::line(format_args!("Retired {}. Its data stays.", plain(&name)))?;
                if accept_loss {
                    let given_up =
                        |problem| output::line(format_args!("Given up: {}", plain(&format!("{problem}"))));
                    return awaited.into_iter().try_for_each(given_up);
                }
                if let Some(first) = awaited.first() {
                    output::note(format_args!(
                        "the store stays incomplete without {} of it ({first}); \
                         if they will never come, repeat this with --accept-loss",
                        count(awaited.len() as u64, "file")
                    ));
                }
                Ok(())
            }
        }
    }
}
