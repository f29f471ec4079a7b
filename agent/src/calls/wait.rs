//! One look at whether a wait is over. The waiting itself holds neither the store nor a thread of the service.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, Io};
use crate::error::{Error, ErrorKind, Result};
use crate::home::config::parse_duration;
use crate::{Holder, Mark, Store};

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
        let holders = store.holders(&mark)?;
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
        for peer in &self.goal.peers {
            // A computer that lost its home comes back as another machine with the same name.
            let named: Vec<_> =
                holders.iter().filter(|holder| is_called(&holder.name, &holder.id, peer)).collect();
            if named.is_empty() && is_called(&now.survey.name, &folder.me().to_string(), peer) {
                return Err(Error::invalid(format_args!("{peer} is this machine; name another one")));
            } else if named.is_empty() {
                missing.push(format!("no machine called {peer} is known here yet"));
            } else if !named.iter().any(|holder| holder.holds) {
                missing.extend(named.into_iter().map(behind));
            }
        }
        if let Some(wanted) = self.goal.copies {
            let (copies, others): (Vec<_>, Vec<_>) =
                holders.iter().filter(is_active).partition(|holder| holder.holds && !holder.same_host);
            let host = |holder| Some(&known(holder)?.head.as_ref()?.host);
            let computers = copies.into_iter().filter_map(host).collect::<BTreeSet<_>>().len();
            if computers < wanted {
                missing.push(format!("{computers} of {wanted} other computers hold the writes"));
                missing.extend(others.into_iter().map(behind));
            }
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

fn behind(holder: &Holder) -> String {
    match &holder.holds_up_to {
        _ if holder.holds => format!("{} holds them, but is on this computer", holder.name),
        Some(time) => format!("{} is known to hold them only up to {time}", holder.name),
        None => format!("{} is not known to hold any of them", holder.name),
    }
}

/// A line for each machine that is not complete, and never none.
fn not_complete(store: &Store) -> Result<Vec<String>> {
    let status = store.status()?;
    let behind = status.machines.iter().filter(|machine| machine.state != crate::MachineState::Complete);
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
