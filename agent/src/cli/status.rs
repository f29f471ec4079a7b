//! Commands that say how the machines stand.

use console::style;

use super::output::{self, count, printable, printable_path, size, time_and_age};
use super::{Session, members, purge};
use crate::calls::upkeep::{GetStatus, StatusReport};
use crate::error::{EVICTED_ADVICE, Error, ErrorKind, Result};
use crate::host::COMPUTER_VARIABLE;
use crate::problem::Reason;
use crate::replica::MachineState;
use crate::store::{Checks, Holder, Location, MachineStatus, Membership, Space, Status};

pub(super) const DAMAGE_ADVICE: &str = "`agent doctor` says what can be done";
/// How many unverified files are named for each machine. `--json` lists them all.
const PROBLEMS_SHOWN: usize = 10;
/// How many characters of an id are shown.
const SHORT_ID: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "No folder can prove that nothing newer exists, so a machine is complete up to a time.

Examples:
  agent status
  agent status --check > /dev/null && echo 'all here'"
)]
pub(super) struct StatusCommand {
    /// Exit 4 if something is pending or the folder is missing, and 5 on damage
    #[arg(long)]
    check: bool,
    /// Print JSON, with every file that is not verified
    #[arg(long)]
    json: bool,
}

impl StatusCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let report = session.call(GetStatus)?;
        if self.json {
            output::json(&report)?
        } else {
            print_status(&report)?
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

fn print_status(report: &StatusReport) -> Result<()> {
    let StatusReport { status, holders, folder_present, service } = report;
    let service = match &service.details {
        Some(running) => {
            let url = running.http.as_ref().map(|url| format!(", on {url}")).unwrap_or_default();
            format!("running as process {}{url}", running.pid)
        }
        None => "not running".into(),
    };
    let facts = [
        ("Folder", printable_path(status.folder.as_ref()) + if *folder_present { "" } else { " (missing)" }),
        ("Machine", printable(&status.machine.name)),
        ("Encrypted", members::describe_encryption(status.encryption.as_ref())),
        ("Service", service),
        ("Space", format!("{} (this machine's logs only; see `agent space`)", describe_space(&status.space))),
        ("Checks", describe_checks(&status.checks)),
    ];
    output::table([""; 2], facts.map(|(title, fact)| [style(title).dim().to_string(), fact]))?;
    output::line("")?;
    print_machines(report)?;
    output::line("")?;
    if *folder_present {
        status.machines.iter().filter(|machine| !machine.problems.is_empty()).try_for_each(print_problems)?;
    }
    status.encryption.iter().flat_map(members::describe_members).try_for_each(output::line)?;
    status.purges.iter().try_for_each(|unfinished| output::line(purge::describe(unfinished)))?;
    for warning in &status.warnings {
        output::line(format_args!("{} {}", style("Warning:").yellow().bold(), printable(warning)))?;
    }
    output::line(format_args!("{}\n{}", describe_arrival(report), describe_copies(status, holders)))
}

/// When the checks that the service makes in the background last finished.
fn describe_checks(checks: &Checks) -> String {
    let when = |finished: &Option<String>| finished.as_deref().map_or("not yet".into(), time_and_age);
    let mut text =
        format!("presence {}; content {}", when(&checks.presence_finished), when(&checks.content_finished));
    if checks.evicted_files > 0 {
        text += &format!(", but for {}", count(checks.evicted_files, "evicted file"));
    }
    if checks.enabled { text } else { text + "; switched off" }
}

fn print_problems(machine: &MachineStatus) -> Result<()> {
    output::line(format_args!("Not verified, of {}:", printable(&machine.name)))?;
    for problem in machine.problems.iter().take(PROBLEMS_SHOWN) {
        output::line(format_args!("  {}", printable(&problem.to_string())))?;
    }
    let more = machine.problems.len().saturating_sub(PROBLEMS_SHOWN);
    if more > 0 {
        output::line(format_args!("  and {more} more, which --json lists"))?;
    }
    Ok(())
}

pub(super) fn print_machines(StatusReport { status, holders, .. }: &StatusReport) -> Result<()> {
    let row = |machine: &MachineStatus| {
        let is_me = machine.id == status.machine.id;
        let note = if is_me {
            " (this one)"
        } else if machine.removed {
            " (removed)"
        } else if machine.forgotten {
            " (forgotten)"
        } else if !machine.heirs.is_empty() {
            " (taken over)"
        } else if machine.retired {
            " (retired)"
        } else {
            ""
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
            _ if is_me || machine.removed || !machine.heirs.is_empty() => "",
            Location::FormerId => "no, a former id",
            _ if !machine.holds_my_writes && holder.is_some_and(|holder| holder.files_on_demand) => {
                "no, files on demand"
            }
            _ if !machine.holds_my_writes => "not yet",
            Location::ThisComputer => "yes, on this computer",
            Location::Unknown => "yes, perhaps on this computer",
            Location::OtherComputer => "yes",
        };
        let up_to = machine.complete_up_to.as_deref().map_or("-".into(), time_and_age);
        let id = machine.id.chars().take(SHORT_ID).collect();
        [printable(&machine.name) + note, id, state.to_string(), up_to, days, holds.into()]
    };
    let heading = ["MACHINE", "ID", "STATE", "COMPLETE UP TO", "DAYS", "HOLDS MY WRITES"];
    output::table(heading, status.machines.iter().map(row))
}

fn names<'a>(machines: impl Iterator<Item = &'a MachineStatus>) -> String {
    machines.map(|machine| printable(&machine.name)).collect::<Vec<_>>().join(", ")
}

/// One sentence on what has arrived.
pub(super) fn describe_arrival(StatusReport { status, folder_present, .. }: &StatusReport) -> String {
    let in_state = |state| names(status.machines.iter().filter(|machine| machine.state == state));
    let damaged = in_state(MachineState::Damaged);
    // A machine can be pending with no file at fault, if this one has had no room to read it.
    let has_late_files =
        |machine: &&MachineStatus| machine.state == MachineState::Pending && !machine.problems.is_empty();
    let pending = names(status.machines.iter().filter(has_late_files));
    let has_evicted =
        |machine: &&MachineStatus| machine.problems.iter().any(|problem| problem.reason == Reason::Evicted);
    let evicted = names(status.machines.iter().filter(has_evicted));
    if !folder_present {
        "Until the folder is back, reads come from the cache and writes are queued.".into()
    } else if status.encryption.as_ref().is_some_and(|it| it.membership != Membership::Member) {
        "This machine is no member, so it cannot read what the members write.".into()
    } else if !damaged.is_empty() {
        format!("Files of {damaged} are damaged; {DAMAGE_ADVICE}.")
    } else if status.complete && status.files_on_demand {
        "The whole tree is here. Other machines' stored files and large values are read on demand, and may not be.".into()
    } else if status.complete {
        "Everything that has been announced is here.".into()
    } else if !evicted.is_empty() {
        format!("A file of {evicted} is evicted; {EVICTED_ADVICE}.")
    } else if pending.is_empty() {
        "Not everything can be read here.".into()
    } else if status.tree_complete {
        format!(
            "The whole tree is here. Stored files or git packs of {pending} are still on their way; `agent wait` returns once \
             they are here."
        )
    } else {
        format!("Files of {pending} are still on their way; `agent wait` returns once they are here.")
    }
}

/// Says which other computers hold this machine's writes.
fn describe_copies(status: &Status, holders: &[Holder]) -> String {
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
             Set {COMPUTER_VARIABLE} where the system has no computer id, and run `agent sync` there."
        );
    }
    text
}

/// Says how many of this machine's bytes are live, and why the others are still there.
pub(super) fn describe_space(space: &Space) -> String {
    let parts = [
        (space.history_bytes, "kept as history"),
        (space.awaiting_seal_bytes, "to be freed after the next seal"),
        (space.awaiting_peers_bytes, "to be freed once other machines have caught up"),
        (space.due_bytes, "to be freed by compaction"),
        (space.pack_bytes, "in packs of files"),
    ];
    let mut text = format!("{} live", size(space.live_bytes));
    for (bytes, why) in parts.into_iter().filter(|&(bytes, _)| bytes > 0) {
        text += &format!(", {} {why}", size(bytes));
    }
    text
}
