//! The request that opens a store, and creates or joins it if need be.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::access::Access;
use super::handle::Opened;
use super::request::{Context, Seconds};
use crate::calls::membership::{RecoverKeys, SentKey};
use crate::error::{Error, Result};
use crate::home::Home;
use crate::host::Host;
use crate::membership::RecoveryKey;
use crate::store::Store;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Open {
    folder: PathBuf,
    /// Without one, it is the home that commands use.
    home: Option<PathBuf>,
    name: Option<String>,
    #[serde(default)]
    join_only: bool,
    /// The three ways into an encrypted store, as [`OpenOptions`](crate::home::OpenOptions) has them.
    encrypt: Option<String>,
    recovery_key: Option<String>,
    store_code: Option<String>,
    #[serde(default)]
    require_complete: bool,
    /// How long a call waits for a store that is busy.
    timeout: Seconds,
}

/// A shell would have replaced a leading `~` by the user's home directory, and an app's author expects the same.
fn expanded(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(dir)) => dir.join(rest),
        _ => path.to_owned(),
    }
}

impl Open {
    fn home(&self) -> Result<Home> {
        let of_environment =
            || std::env::var_os("LEAFLOG_HOME").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        match self.home.clone().or_else(of_environment) {
            Some(dir) if dir.as_os_str().is_empty() => Err(Error::invalid("the home's path is empty")),
            Some(dir) => Home::at(Host::real(), &expanded(&dir)),
            None => Home::of_user(Host::real()),
        }
    }

    pub fn run(self, context: &mut Context) -> Result<()> {
        if self.folder.as_os_str().is_empty() {
            return Err(Error::invalid("the folder's path is empty"));
        }
        let home = self.home()?;
        let mut options = Store::options().join_only(self.join_only);
        if let Some(name) = self.name {
            options = options.name(name);
        }
        let recovery_key = self.recovery_key.map(|key| key.parse::<RecoveryKey>()).transpose()?;
        options = match (self.encrypt, &recovery_key, self.store_code) {
            (None, None, None) => options,
            (Some(key), None, None) => options.encrypt(&key.parse()?),
            (None, Some(key), None) => options.recovery_key(key),
            (None, None, Some(code)) => options.store_code(code),
            _ => {
                return Err(Error::invalid(
                    "give only one of: a key to encrypt with, a recovery key, a store code",
                ));
            }
        };
        let place = options.place_in(&home, &expanded(&self.folder)).map_err(|error| {
            if !error.is_for_want_of_credential() {
                return error;
            }
            Error::refused(format_args!(
                "the store in {} is encrypted; open it with its recovery key, or with the store code in a member's status",
                self.folder.display()
            ))
        })?;
        let access = Access::new(home, place, self.timeout.0);
        let opened =
            context.app.handle.set_opened(Opened { access, require_complete: self.require_complete })?;
        opened.access.connect(context.app)?;
        // Key files may have arrived that no member is left to pass on.
        recovery_key.map_or(Ok(()), |key| context.call(RecoverKeys(SentKey(key))))
    }
}
