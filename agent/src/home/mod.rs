//! The home: one machine's private state, its cache and its `config.toml`, for any number of stores.
//!
//! Nothing here is synced, so a home inside a store's folder is refused.

pub(crate) mod background;
pub(crate) mod config;
mod open;
pub(crate) mod origin;
mod stores;

use std::io::Write;
use std::path::{Path, PathBuf};

pub use self::open::OpenOptions;
#[cfg(feature = "service")]
pub(crate) use self::stores::JoinedStore;
pub(crate) use self::stores::Joining;
use crate::error::{Error, IoContext, Result};
use crate::folder::resolve;
use crate::host::{File, Host, sync_dir};

/// The private directories and the `config.toml` of one user or app.
#[derive(Clone)]
pub(crate) struct Home {
    host: Host,
    state: PathBuf,
    cache: PathBuf,
    config_file: PathBuf,
}

impl Home {
    /// The home in `dir`. Nothing is created until a store is joined.
    pub fn at(host: Host, dir: &Path) -> Result<Self> {
        let dir = resolve(dir)?;
        Ok(Self {
            host,
            state: dir.join("state"),
            cache: dir.join("cache"),
            config_file: dir.join("config.toml"),
        })
    }

    /// The home whose parts lie where the platform expects them.
    #[cfg(feature = "service")]
    pub fn of_user(host: Host) -> Result<Self> {
        let dirs = directories::ProjectDirs::from("", "", "leaflog").ok_or_else(|| {
            Error::refused("this user has no home directory; choose a place with --home or LEAFLOG_HOME")
        })?;
        Ok(Self {
            host,
            state: resolve(&dirs.state_dir().map_or(dirs.data_local_dir().join("state"), Path::to_owned))?,
            cache: resolve(dirs.cache_dir())?,
            config_file: dirs.config_local_dir().join("config.toml"),
        })
    }

    #[cfg(feature = "service")]
    pub fn config_file(&self) -> &Path {
        &self.config_file
    }

    /// Refuses a folder that overlaps the home. A state that is synced would make two computers one machine, and a
    /// folder inside the cache would be deleted with it.
    fn check_apart(&self, folder: &Path) -> Result<()> {
        for private in [&self.state, &self.cache] {
            if private.starts_with(folder) {
                return Err(Error::refused(format_args!(
                    "the home ({}) is inside the folder {}, and must never be synced; \
                     choose a home outside the folder, or a folder that is not above the home",
                    private.display(),
                    folder.display()
                )));
            }
            if folder.starts_with(private) {
                return Err(Error::refused(format_args!(
                    "the folder {} is inside {}, which is private to this machine; \
                     choose another folder",
                    folder.display(),
                    private.display()
                )));
            }
        }
        Ok(())
    }
}

/// Gives `path` these bytes, all at once and durably, in a file that only its user can read.
pub(crate) fn write_private(path: &Path, bytes: &[u8]) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let written = tempfile::NamedTempFile::new_in(dir).and_then(|mut file| {
        file.write_all(bytes)?;
        File::sync(file.as_file())?;
        file.persist(path)?;
        sync_dir(dir)
    });
    written.at("write", path)
}

/// `N` unpredictable bytes, in hexadecimal.
pub(crate) fn random_hex<const N: usize>() -> Result<String> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::refused(format_args!("the system gives no random bytes: {error}")))?;
    Ok(data_encoding::HEXLOWER.encode(&bytes))
}
