//! One look at whether a wait is over. The waiting itself holds neither the store nor a thread of the service.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, Io};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Mark;
use crate::home::config::parse_duration;
use crate::host::COMPUTER_VARIABLE;
use crate::store::Store;
use crate::{Holder, Location};

/// What is waited for. With neither, that this machine is complete.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Goal {
    /// How many other computers must hold the writes.
    pub copies: Option<usize>,
    /// Machines that must hold them, by name or by the start of an id.
    pub peers: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Poll {
    pub goal: Goal,
    /// What had been written when the wait began; `None` the first time.
    pub mark: Option<Mark>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Polled {
    pub mark: Mark,
    /// What is still missing; nothing once the wait is over.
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
    /// `followed` says that a service reads the folder and publishes receipts anyway.
    pub fn look(self, store: &Store, followed: bool) -> Result<Polled> {
        let folder = &store.shared().folder;
        let mut missing = Vec::new();
        if !folder.is_present() {
            missing.push(folder.absent().to_string());
        } else if self.mark.is_none() || !followed {
            store.sync()?;
        }
        let mark = self.mark.unwrap_or_else(|| store.mark());
        let mut holders = store.holders(&mark)?;
        if self.goal.copies.is_none() && self.goal.peers.is_empty() {
            if !store.is_complete() {
                missing.extend(not_complete(store)?);
            }
            return Ok(Polled { mark, missing, holders });
        }
        // Receipts that have been read stay true while the folder is away.
        let away = std::mem::take(&mut missing);
        let now = store.published();
        let known = |holder: &Holder| now.survey.machines.get(&holder.id.parse().ok()?);
        let is_active = |holder: &&Holder| known(holder).is_some_and(|known| known.retired.is_none());
        let knows_own_computer = now.survey.host.is_some();
        let explain = |holder| why_not_counted(holder, knows_own_computer);
        for peer in &self.goal.peers {
            // A computer that lost its home comes back as another machine with the same name.
            let named: Vec<_> =
                holders.iter().filter(|holder| is_called(&holder.name, &holder.id, peer)).collect();
            if named.is_empty() && is_called(&now.survey.name, &folder.me().to_string(), peer) {
                return Err(Error::invalid(format_args!("{peer} is this machine; name another one")));
            } else if named.is_empty() {
                missing.push(format!("no machine called {peer} is known here yet"));
            } else if !named.iter().any(|holder| holder.holds) {
                missing.extend(named.into_iter().map(explain));
            }
        }
        if let Some(wanted) = self.goal.copies {
            let computers = holders.iter().filter(|holder| holder.is_copy).count();
            if computers < wanted {
                missing.push(format!("{computers} of {wanted} other computers hold the writes"));
                let uncounted = holders.iter().filter(is_active).filter(|holder| !holder.is_copy);
                missing.extend(uncounted.map(explain));
            }
            // A wait for copies does not report a machine that could not be one, unless it was asked for by name.
            let peers = &self.goal.peers;
            holders.retain(|holder| {
                !holder.same_host || peers.iter().any(|peer| is_called(&holder.name, &holder.id, peer))
            });
        }
        if !missing.is_empty() {
            missing.extend(away);
        }
        Ok(Polled { mark, missing, holders })
    }
}

/// Whether a user who says `word` means the machine with this name and id.
pub(super) fn is_called(name: &str, id: &str, word: &str) -> bool {
    name == word || (word.len() >= 6 && id.starts_with(word))
}

/// Why a machine is no copy, and what to do about it.
fn why_not_counted(holder: &Holder, knows_own_computer: bool) -> String {
    let name = &holder.name;
    if !holder.holds && holder.location != Location::FormerId {
        return match &holder.holds_up_to {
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
             (if it is on a clone with the same machine id, set {COMPUTER_VARIABLE} there to a name of its own)"
        ),
        Location::OtherComputer => format!("{name} holds them, but its computer is counted already"),
        Location::Unknown if !knows_own_computer => format!(
            "{name} holds them, but may be on this computer, whose machine id cannot be read \
             (set {COMPUTER_VARIABLE} here to say which computer this is)"
        ),
        Location::Unknown => format!(
            "{name} holds them, but its computer cannot be told from this one \
             (run `agent sync` there, with {COMPUTER_VARIABLE} set if that system has no machine id)"
        ),
    }
}

/// A line for each machine that is not complete, and never none.
fn not_complete(store: &Store) -> Result<Vec<String>> {
    let status = store.status()?;
    let behind =
        status.machines.iter().filter(|machine| machine.state != crate::replica::MachineState::Complete);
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
        self.look(store, io.caller.service().is_some())
    }

    fn catches_up(&self) -> bool {
        false
    }
}

/// A timeout as users write it: a number of seconds, or a length of time with its unit.
#[derive(Clone, Copy)]
pub(crate) struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        seconds.map_or_else(|| parse_duration(text), Ok).map(Self)
    }
}
