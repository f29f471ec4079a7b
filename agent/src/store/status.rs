//! What has arrived, what has not and why, and who holds this machine's writes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use leaflog_format::{Day, FIRST_FORMAT, MachineId, Period};
use serde::{Deserialize, Serialize};

use super::warnings::warnings;
use super::{Published, Space, Store};
use crate::error::Result;
use crate::folder::Mark;
use crate::problem::Problem;
use crate::replica::{Days, Known, MachineState};

/// The state of a store on this machine, as of the last [`Store::catch_up`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The synced folder.
    pub folder: String,
    /// This machine.
    pub machine: Machine,
    /// Whether everything that any machine has announced is verified here.
    pub complete: bool,
    /// Whether that holds for the tree, even if the bytes of stored files or of git repositories are missing. A path at which
    /// nothing shows is then absent, and not pending.
    #[serde(default)]
    pub tree_complete: bool,
    /// Whether this machine keeps [files on demand](crate::OpenOptions::files_on_demand), and so is complete without them.
    #[serde(default)]
    pub files_on_demand: bool,
    /// Every machine, this one included.
    pub machines: Vec<MachineStatus>,
    /// What this machine's own files take.
    pub space: Space,
    /// What else a person should know.
    pub warnings: Vec<String>,
    /// When upkeep last looked for lost and damaged files.
    #[serde(default)]
    pub checks: Checks,
    /// The format in which this machine writes to the folder. [`Store::upgrade`] moves a store on from format 1.
    #[serde(default = "first_format")]
    pub format: u32,
    /// The purges that some machine has yet to carry out.
    #[serde(default)]
    pub purges: Vec<Purge>,
    /// `None` if the store is not encrypted.
    #[serde(default)]
    pub encryption: Option<Encryption>,
}

/// Who belongs to an encrypted store.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Encryption {
    /// The store's own directory within the folder.
    pub directory: String,
    /// Whether this machine belongs to it.
    pub membership: Membership,
    /// On a member, the code with which another machine [asks to join](crate::OpenOptions::store_code). It is no secret,
    /// and changes with each removal.
    pub store_code: Option<String>,
    /// While this machine waits for approval, the code with which a member [approves](Store::approve) it.
    pub machine_code: Option<String>,
    /// The ids of the other machines that wait for approval. Anyone who can write to the folder can add one.
    pub awaiting_approval: Vec<String>,
    /// The names of the members that are not known to have heard of every [removal](Store::remove_machine).
    pub unaware_of_removal: Vec<String>,
}

/// How a machine stands to an encrypted store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Membership {
    /// It reads and writes.
    Member,
    /// It has asked to join, or the machine that admitted it has been removed.
    AwaitingApproval,
    /// It is shut out for good.
    Removed,
}

/// How far the machines have got with one [purge](Store::purge).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Purge {
    /// What was purged.
    pub path: String,
    /// When, in RFC 3339.
    pub time: String,
    /// The names of the machines that are not known to have dropped all of it. This machine may be among them.
    pub waiting_for: Vec<String>,
    /// The same for the machines that never will, since they are retired or their homes have taken new ids. Each leaves
    /// this list once it has been [taken over](Store::take_over) and [forgotten](Store::forget).
    pub out_of_reach: Vec<String>,
    /// The former ids whose acknowledgement is awaited all the same, for up to 30 days, since another computer may still
    /// use them. [Retiring](Store::retire) them ends that wait.
    pub delayed_by: Vec<String>,
}

fn first_format() -> u32 {
    FIRST_FORMAT
}

/// The checks that [`Store::maintain`] makes unasked. What they find is among each machine's problems.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checks {
    /// Whether they are switched on.
    pub enabled: bool,
    /// When it last finished checking that every file is present, in RFC 3339.
    pub presence_finished: Option<String>,
    /// When it last finished reading every file again.
    pub content_finished: Option<String>,
    /// How many files that reading left out, because a cloud drive had evicted them.
    pub evicted_files: u64,
}

/// A writer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Machine {
    /// The name of its directory.
    pub id: String,
    /// What people call it.
    pub name: String,
}

/// How much of one machine's files is verified here.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MachineStatus {
    /// The name of its directory.
    pub id: String,
    /// What people call it.
    pub name: String,
    /// The worst of its files.
    pub state: MachineState,
    /// All that it had written by this time (RFC 3339, by its own clock) is here. Newer writes may exist.
    pub complete_up_to: Option<String>,
    /// Its days with writes.
    pub days: Days,
    /// Whether it has verified all that this machine has written.
    pub holds_my_writes: bool,
    /// Whether it is a home on this computer.
    pub same_host: bool,
    /// Whether it is no longer awaited.
    pub retired: bool,
    /// The names of the machines that have [taken it over](Store::take_over).
    #[serde(default)]
    pub heirs: Vec<String>,
    /// Whether its files have been [forgotten](Store::forget).
    #[serde(default)]
    pub forgotten: bool,
    /// Whether it has stopped being a member of an encrypted store.
    #[serde(default)]
    pub removed: bool,
    /// Each file that is not verified.
    pub problems: Vec<Problem>,
}

/// One machine's days, for a calendar.
#[derive(Serialize)]
pub(crate) struct Calendar {
    machine: MachineId,
    days: Vec<CalendarDay>,
}

#[derive(Serialize)]
struct CalendarDay {
    day: Day,
    state: &'static str,
}

/// How much of all that the machines have announced is verified here.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arrived {
    /// Records are missing, so any answer may yet change.
    Part,
    /// All records are here, but not all the bytes of stored files and git repositories.
    WholeTree,
    Everything,
}

impl Published {
    pub(crate) fn arrived(&self) -> Arrived {
        if self.is_complete() {
            Arrived::Everything
        } else if self.survey.has_whole_tree {
            Arrived::WholeTree
        } else {
            Arrived::Part
        }
    }

    /// Whether all that is announced has been verified, and no machine has a finding against it.
    pub(crate) fn is_complete(&self) -> bool {
        let is_given_up = |id| self.survey.machines.get(id).is_some_and(Known::is_given_up);
        self.survey.complete && self.shared.findings.machines().iter().all(is_given_up)
    }

    pub(crate) fn machine(&self, id: MachineId) -> Machine {
        Machine { id: id.to_string(), name: self.name_of(id) }
    }

    /// What people call a machine.
    pub(crate) fn name_of(&self, machine: MachineId) -> String {
        if machine == self.shared.folder.me() {
            return self.survey.name.clone();
        }
        self.survey.machines.get(&machine).map_or_else(|| machine.to_string(), |known| known.name(machine))
    }
}

impl Store {
    /// What has arrived, as of the last [`Store::catch_up`]. It does not touch the folder.
    pub fn status(&self) -> Result<Status> {
        self.with_published(|now| {
            let me = now.shared.folder.me();
            let mark = now.mark();
            let status_of = |(&id, known)| machine_status(now, id, known, &mark);
            let machines: Vec<_> = now.survey.machines.iter().map(status_of).collect();
            let mut status = Status {
                folder: now.shared.folder.root().display().to_string(),
                machine: now.machine(me),
                complete: now.is_complete(),
                files_on_demand: now.shared.settings.files_on_demand,
                tree_complete: now.survey.has_whole_tree,
                machines,
                space: Space::of(now)?,
                warnings: warnings(now),
                checks: Checks::default(),
                format: now.written.format,
                purges: Vec::new(),
                encryption: None,
            };
            for feature in self.features() {
                feature.add_to_status(now, &mut status)?;
            }
            Ok(status)
        })
    }

    /// Each machine's known days, each `verified`, `pending` or `damaged`.
    pub(crate) fn calendar(&self) -> Result<Vec<Calendar>> {
        self.with_published(|now| {
            now.survey.machines.iter().map(|(&id, known)| calendar(now, id, known)).collect()
        })
    }

    /// The directories in which news is expected: each machine's own, and its open and pending days.
    pub(crate) fn watch_dirs(&self) -> Vec<PathBuf> {
        let now = self.published();
        now.survey.watched.iter().map(|dir| now.shared.folder.path(dir)).collect()
    }
}

fn machine_status(now: &Published, id: MachineId, known: &Known, mark: &Mark) -> MachineStatus {
    let is_me = id == now.shared.folder.me();
    let holder = now.holder(id, known, mark);
    let complete_up_to = if is_me && known.state() == MachineState::Complete {
        Some(now.shared.host.clock.now())
    } else {
        known.complete_up_to
    };
    let mut days = if known.estate.excuses(&known.announced) { Days::default() } else { known.days };
    // No pass has to read this machine's open day, so it may not be counted yet.
    if is_me && now.written.day.is_some_and(|day| !known.open.contains_key(&day)) {
        days.verified += 1;
    }
    let findings = now.shared.findings.of(id);
    MachineStatus {
        id: holder.id,
        name: now.name_of(id),
        state: known.state_with(&findings),
        complete_up_to: complete_up_to.map(|time| time.to_string()),
        days,
        holds_my_writes: is_me || holder.holds,
        same_host: is_me || holder.same_host,
        retired: known.retired.is_some(),
        heirs: known.estate.successions.keys().map(|&heir| now.name_of(heir)).collect(),
        forgotten: known.estate.forgotten.is_some(),
        removed: known.is_shut_out,
        problems: known.problems_with(findings),
    }
}

fn calendar(now: &Published, machine: MachineId, known: &Known) -> Result<Calendar> {
    if known.estate.excuses(&known.announced) {
        return Ok(Calendar { machine, days: Vec::new() });
    }
    let mut days = BTreeMap::new();
    for row in now.cached.days_of(machine) {
        let (day, taken) = row?;
        days.insert(day, if taken.index.is_some() { "verified" } else { "pending" });
    }
    let own = now.written.day.filter(|_| machine == now.shared.folder.me());
    days.extend(known.open.keys().copied().chain(own).map(|day| (day, "verified")));
    let problems = known.problems_with(now.shared.findings.of(machine));
    for &day in &known.pending_days {
        let dir = Period::Day(day).dir(machine);
        let damaged = problems.iter().any(|problem| problem.damaged && problem.file.starts_with(&dir));
        days.insert(day, if damaged { "damaged" } else { "pending" });
    }
    Ok(Calendar { machine, days: days.into_iter().map(|(day, state)| CalendarDay { day, state }).collect() })
}
