//! What has arrived, what has not and why, and who holds this machine's writes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use leaflog_format::{Day, MachineId, Period};
use serde::{Deserialize, Serialize};

use super::{Published, Space, Store};
use crate::error::Result;
use crate::folder::Mark;
use crate::problem::Problem;
use crate::replica::{Days, Known, MachineState};

/// The status warns of a clock that is ahead by more than this.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(3600);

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
    /// Every machine, this one included.
    pub machines: Vec<MachineStatus>,
    /// What this machine's own files take.
    pub space: Space,
    /// What else a person should know.
    pub warnings: Vec<String>,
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

impl Published {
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
                machine: Machine { id: me.to_string(), name: now.survey.name.clone() },
                complete: now.survey.complete
                    && machines.iter().all(|machine| machine.state == MachineState::Complete),
                machines,
                space: Space::of(now)?,
                warnings: warnings(now),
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
    let mut days = known.days;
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
        problems: known.problems_with(findings),
    }
}

fn warnings(now: &Published) -> Vec<String> {
    let mut warnings = now.survey.warnings.clone();
    if let Some(why) = &now.written.queued {
        warnings.push(format!("writes are safe here, but not in the folder yet: {why}"));
    }
    warnings.extend(now.shared.setbacks.warnings());
    for (&id, known) in &now.survey.machines {
        let name = known.name(id);
        if known.unsupported {
            warnings.push(format!(
                "{name} needs a newer Leaflog, so nothing of it is read; upgrade this machine"
            ));
        }
        if known.has_written_since_retiring() {
            warnings.push(format!("{name} is retired, but has written again; its writes are read as usual"));
        }
        if known.forked && !known.is_given_up() {
            warnings.push(format!(
                "{name} has two histories, so it has been cloned or restored; run `agent doctor` on each copy"
            ));
        }
        if known.is_given_up()
            && !known.is_left_by_twins()
            && let Some(first) = known.problems.first()
        {
            warnings.push(format!("{name} is retired, and its files that never came are given up ({first})"));
        }
        warnings.extend(clock_warning(now, id, known));
    }
    warnings
}

fn clock_warning(now: &Published, id: MachineId, known: &Known) -> Option<String> {
    let seen = known.latest_time;
    let ahead = seen.since(now.shared.host.clock.now());
    if ahead <= CLOCK_TOLERANCE {
        return None;
    }
    let name = known.name(id);
    let hours = ahead.as_secs() / 3600;
    let by = if hours < 48 { format!("{hours} h") } else { format!("{} days", hours / 24) };
    let whose = if id == now.shared.folder.me() { "its own present one" } else { "this machine's" };
    Some(format!(
        "the clock of {name} has read {seen}, {by} ahead of {whose}; check the clocks, and no write is lost"
    ))
}

fn calendar(now: &Published, machine: MachineId, known: &Known) -> Result<Calendar> {
    let mut days = BTreeMap::new();
    for row in now.cached.days_of(machine) {
        let (day, taken) = row?;
        days.insert(day, if taken.index.is_some() { "verified" } else { "pending" });
    }
    let own = now.written.day.filter(|_| machine == now.shared.folder.me());
    days.extend(known.open.keys().copied().chain(own).map(|day| (day, "verified")));
    for &day in &known.pending_days {
        let dir = Period::Day(day).dir(machine);
        let damaged = known.problems.iter().any(|problem| problem.damaged && problem.file.starts_with(&dir));
        days.insert(day, if damaged { "damaged" } else { "pending" });
    }
    Ok(Calendar { machine, days: days.into_iter().map(|(day, state)| CalendarDay { day, state }).collect() })
}
