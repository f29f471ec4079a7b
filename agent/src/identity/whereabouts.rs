//! Which computer a state is on, and whether it is the original or a copy.
//!
//! Only evidence of a move makes a machine take a new id. A look-up that fails is no evidence, and neither is the
//! first one that succeeds. A move that leaves no evidence makes a twin, which is noticed from the folder.

use leaflog_format::Hash;
use serde::{Deserialize, Serialize};

use super::Sign;
use crate::error::{IoContext, Result};
use crate::host::{GIVEN_ID_PREFIX, Host, PLACEHOLDER_IDS, hash_of_id, if_present, vague_hosts};
use crate::settings::Setup;

/// An empty file that is never replaced, so that its file id changes only when the state is copied.
const ANCHOR: &str = "anchor";
/// The file id where the file system has none. Release 1 saved it for every state on Windows.
const NO_FILE_ID: u64 = 0;

/// What is known of the computer that a state is on. Each hash is of an id, as in a head's `host`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ComputerId {
    Unknown,
    /// Release 1 saved this. It is of the machine id, or of the host name if that could not be read.
    Unconfirmed(Hash),
    /// The system's machine id.
    System(Hash),
    /// What the user has said that the computer is.
    Given(Hash),
}

impl ComputerId {
    /// What this process has been told.
    pub fn of(host: &Host) -> Self {
        if let Some(given) = host.id.strip_prefix(GIVEN_ID_PREFIX) {
            Self::Given(hash_of_id(given))
        } else if PLACEHOLDER_IDS.contains(&host.id.as_str()) {
            Self::Unknown
        } else {
            Self::System(hash_of_id(&host.id))
        }
    }

    /// The hash that can be compared with other machines', if there is one.
    pub fn hash(self) -> Option<Hash> {
        match self {
            Self::System(hash) | Self::Given(hash) => Some(hash),
            Self::Unknown | Self::Unconfirmed(_) => None,
        }
    }

    /// What is known once `seen` has been looked up, or `None` if that shows another computer.
    fn after_seeing(self, seen: Self, machine_name: &str) -> Option<Self> {
        match (self, seen) {
            (_, Self::Unknown) => Some(self),
            // A cron job or a service may lack the variable that the user's shell has.
            (Self::Given(_), Self::System(_)) => Some(self),
            (Self::Given(saved), Self::Given(now)) if saved != now => None,
            // A machine is named after the host by default, so its name may be the host name of that time.
            (Self::Unconfirmed(saved), _) if saved == hash_of_id(machine_name) => Some(seen),
            (Self::System(saved) | Self::Unconfirmed(saved), Self::System(now))
                if saved != now && !vague_hosts().contains(&saved) =>
            {
                None
            }
            _ => Some(seen),
        }
    }
}

/// Creates the anchor unless it is there, and returns its file id.
pub(crate) fn create_anchor(setup: &Setup) -> Result<u64> {
    let path = setup.state.join(ANCHOR);
    setup.host.fs.open_write(&path).and_then(|file| file.sync()).at("create", &path)?;
    setup.host.fs.file_id(&path).at("examine", &path)
}

/// The file id to remember, or `None` if the anchor is not the file whose id was `saved`.
fn check_anchor(setup: &Setup, saved: u64) -> Result<Option<u64>> {
    let path = setup.state.join(ANCHOR);
    let found = if_present(setup.host.fs.file_id(&path)).at("examine", &path)?;
    Ok(match found {
        Some(NO_FILE_ID) => Some(saved),
        Some(now) if saved == now || saved == NO_FILE_ID => Some(now),
        _ => None,
    })
}

/// Where a state is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Whereabouts {
    pub computer: ComputerId,
    /// The file id of its anchor.
    pub anchor: u64,
}

impl Whereabouts {
    /// Holds what a state has saved against where it is now. It gives what the state is to remember from now on, or
    /// the sign that it has been copied to another computer or directory.
    pub fn check(self, setup: &Setup, machine_name: &str) -> Result<Result<Self, Sign>> {
        let computer = self.computer.after_seeing(ComputerId::of(&setup.host), machine_name);
        Ok(match (computer, check_anchor(setup, self.anchor)?) {
            (Some(computer), Some(anchor)) => Ok(Self { computer, anchor }),
            (None, _) => Err(Sign::copied_state("its state comes from another computer")),
            (_, None) => Err(Sign::copied_state("its state has been copied or restored")),
        })
    }
}
