//! Waiting, as a series of looks at whether the wait is over. Between them it holds neither the store nor a thread of the service.

use std::str::FromStr;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Call, Caller, Demand, Io};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Mark;
use crate::home::config::parse_duration;
use crate::host::COMPUTER_VARIABLE;
use crate::replica::MachineState;
use crate::store::{Holder, Location, MachineStatus, Store};

/// The least time between two polls. Without a service, other commands have the store meanwhile.
const WAIT_INTERVAL: Duration = Duration::from_millis(100);
/// A wait that has taken this long says once what it is waiting for.
const LONG_WAIT: Duration = Duration::from_secs(5);

/// What a wait is for. A goal that names neither copies nor peers is that this machine is complete.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Goal {
    /// How many other computers must hold the writes.
    pub copies: Option<usize>,
    /// Machines that must hold them, by name or by the start of an id.
    pub peers: Vec<String>,
}

impl Goal {
    /// Whether the wait is for other machines to hold this machine's writes.
    pub fn is_about_others(&self) -> bool {
        self.copies.is_some() || !self.peers.is_empty()
    }

    /// Polls until the goal is met. `make_call` runs one poll, and fails as busy if it cannot reach the store by the deadline.
    /// Any other error of its ends the wait.
    pub fn wait(
        &self,
        timeout: Option<Duration>,
        caller: &dyn Caller,
        mut make_call: impl FnMut(Poll, Option<Instant>) -> Result<Polled>,
    ) -> Result<Waited> {
        let started = Instant::now();
        let deadline = timeout.and_then(|timeout| started.checked_add(timeout));
        let mut last: Option<Polled> = None;
        let mut has_told_user = false;
        loop {
            let poll = Poll { goal: self.clone(), mark: last.as_ref().map(|last| last.mark.clone()) };
            match make_call(poll, deadline) {
                Ok(polled) if polled.missing.is_empty() => return Ok(polled.waited()),
                Ok(polled) => last = Some(polled),
                Err(error) if error.kind() == ErrorKind::Busy => {}
                Err(error) => return Err(error),
            }
            if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                let busy =
                    || Error::new(ErrorKind::Pending, "timed out: another command or app has the store");
                return Err(last.map_or_else(busy, |last| last.timed_out()));
            }
            if let Some(last) = &last
                && !has_told_user
                && started.elapsed() > LONG_WAIT
            {
                caller.note(&format!("still waiting: {}", last.missing.join("; ")));
                has_told_user = true;
            }
            std::thread::sleep((started.elapsed() / 20).clamp(WAIT_INTERVAL, 10 * WAIT_INTERVAL));
        }
    }

    /// Why the other machines do not meet the goal yet, in a line for each reason.
    fn unmet_by(&self, holders: &[Holder], store: &Store) -> Result<Vec<String>> {
        let now = store.published();
        let known = |holder: &Holder| now.survey.machines.get(&holder.id.parse().ok()?);
        let is_active = |holder: &&Holder| known(holder).is_some_and(|known| known.retired.is_none());
        let knows_own_computer = now.survey.host.is_some();
        let explain = |holder| why_not_counted(holder, knows_own_computer);
        let mut missing = Vec::new();
        for peer in &self.peers {
            // A computer that lost its home comes back as another machine with the same name.
            let named: Vec<_> =
                holders.iter().filter(|holder| is_called(&holder.name, &holder.id, peer)).collect();
            if named.is_empty() && is_called(&now.survey.name, &store.shared().folder.me().to_string(), peer)
            {
                return Err(Error::invalid(format_args!("{peer} is this machine; name another one")));
            } else if named.is_empty() {
                missing.push(format!("no machine called {peer} is known here yet"));
            } else if !named.iter().any(|holder| holder.holds) {
                missing.extend(named.into_iter().map(explain));
            }
        }
        let computers = holders.iter().filter(|holder| holder.is_copy).count();
        if let Some(wanted) = self.copies
            && computers < wanted
        {
            missing.push(format!("{computers} of {wanted} other computers hold the writes"));
            let uncounted = holders.iter().filter(is_active).filter(|holder| !holder.is_copy);
            missing.extend(uncounted.map(explain));
        }
        Ok(missing)
    }
}

/// Looks once at whether a goal has been met.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Poll {
    pub goal: Goal,
    /// What had been written when the wait began. The first poll has none, and its reply supplies it.
    pub mark: Option<Mark>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Polled {
    pub mark: Mark,
    /// A line for each thing that is still missing. It is empty once the wait is over.
    pub missing: Vec<String>,
    pub holders: Vec<Holder>,
}

/// What a wait that is over reports.
#[derive(Serialize)]
pub(crate) struct Waited {
    /// The other machines that hold the writes.
    pub holders: Vec<Holder>,
}

impl Polled {
    pub fn waited(mut self) -> Waited {
        self.holders.retain(|holder| holder.holds);
        Waited { holders: self.holders }
    }

    pub fn timed_out(&self) -> Error {
        Error::new(ErrorKind::Pending, format_args!("timed out: {}", self.missing.join("; ")))
    }
}

impl Poll {
    /// `is_served` says that a service runs, which reads the folder and publishes receipts by itself.
    pub fn look(self, store: &Store, is_served: bool) -> Result<Polled> {
        let Self { goal, mark } = self;
        let folder = &store.shared().folder;
        let mut folder_missing = None;
        if !folder.is_present() {
            folder_missing = Some(folder.absent().to_string());
        } else if mark.is_none() || !is_served {
            store.sync()?;
        }
        let mark = mark.unwrap_or_else(|| store.mark());
        let mut holders = store.holders(&mark)?;
        if !goal.is_about_others() {
            let mut missing = Vec::from_iter(folder_missing);
            if !store.is_complete() {
                missing.extend(why_not_complete(store)?);
            }
            return Ok(Polled { mark, missing, holders });
        }
        let mut missing = goal.unmet_by(&holders, store)?;
        // Receipts that have been read stay true while the folder is missing, so that alone does not prolong a wait.
        if !missing.is_empty() {
            missing.extend(folder_missing);
        }
        if goal.copies.is_some() {
            // A wait for copies does not report a machine that could not be one, unless it was asked for by name.
            holders.retain(|holder| {
                !holder.same_host || goal.peers.iter().any(|peer| is_called(&holder.name, &holder.id, peer))
            });
        }
        Ok(Polled { mark, missing, holders })
    }
}

/// Whether a user who says `word` means the machine with this name and id.
pub(super) fn is_called(name: &str, id: &str, word: &str) -> bool {
    name == word || (word.len() >= 6 && id.starts_with(word))
}

/// Why a machine does not count as a copy, and what to do about it.
fn why_not_counted(holder: &Holder, knows_own_computer: bool) -> String {
    let name = &holder.name;
    if !holder.holds && holder.location != Location::FormerId {
        return match &holder.holds_up_to {
            _ if holder.files_on_demand => format!(
                "{name} is not known to hold them (it keeps files on demand, so it never holds stored files or large values)"
            ),
            Some(time) => format!("{name} is known to hold them only up to {time}"),
            None => format!("{name} is not known to hold any of them"),
        };
    }
    match holder.location {
        Location::FormerId => format!(
            "{name} is a former id of a machine that has taken a new one \
             (if it is still in use, run `agent sync` there, and if not, `agent machine retire {}`)",
            holder.id
        ),
        Location::ThisComputer => format!(
            "{name} holds them, but is on this computer \
             (if it is on a clone with the same computer id, set {COMPUTER_VARIABLE} there to a name of its own)"
        ),
        Location::OtherComputer => format!("{name} holds them, but its computer is counted already"),
        Location::Unknown if !knows_own_computer => format!(
            "{name} holds them, but may be on this computer, whose id cannot be read \
             (set {COMPUTER_VARIABLE} here to say which computer this is)"
        ),
        Location::Unknown => format!(
            "{name} holds them, but its computer cannot be told from this one \
             (run `agent sync` there, with {COMPUTER_VARIABLE} set if that system has no computer id)"
        ),
    }
}

/// A line for each machine that is not complete here. There is always at least one line.
fn why_not_complete(store: &Store) -> Result<Vec<String>> {
    let status = store.status()?;
    let behind = status.machines.iter().filter(|machine| machine.state != MachineState::Complete);
    let mut lines: Vec<_> = behind
        .map(|machine| match machine.problems.as_slice() {
            [] => format!("{} is {}", machine.name, machine.state),
            [only] => format!("{} is {}: {only}", machine.name, machine.state),
            [first, rest @ ..] => {
                format!("{} is {}: {first}, and {} more", machine.name, machine.state, rest.len())
            }
        })
        .collect();
    if lines.is_empty() {
        lines.push("the store is not complete here".into());
    }
    Ok(lines)
}

impl Call for Poll {
    const NAME: &str = "wait";
    type Reply = Polled;

    fn run(self, store: &Store, io: &mut Io) -> Result<Polled> {
        let is_about_others = self.goal.is_about_others();
        let polled = self.look(store, io.caller.service().is_some())?;
        if is_about_others && polled.missing.is_empty() {
            let status = store.status()?;
            let is_damaged = |machine: &MachineStatus| {
                machine.id == status.machine.id && machine.state == MachineState::Damaged
            };
            if status.machines.iter().any(is_damaged) {
                io.caller.warn(
                    "files of this machine are damaged or lost, and the sync tool may have passed that on since the others \
                     acknowledged them; run `agent verify` there before you rely on their copies",
                );
            }
        }
        Ok(polled)
    }

    fn catches_up(&self) -> bool {
        false
    }

    fn demand(&self) -> Demand {
        Demand::Poll
    }
}

/// A timeout as users write it: a number of seconds, or a length of time with its unit.
#[derive(Clone, Copy)]
pub(crate) struct Timeout(pub Duration);

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds.map_or_else(|| parse_duration(text), Ok).map(Self)
    }
}
