//! The listener that only the service's own user can open: a Unix socket, or a named pipe on Windows.

#[cfg(unix)]
pub(super) use unix::Socket;
#[cfg(windows)]
pub(super) use windows::Socket;

#[cfg(unix)]
mod unix {
    use std::fs::{self, Permissions};
    use std::io;
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::net::SocketAddr;
    use std::path::{Path, PathBuf};

    use tempfile::TempDir;
    use tokio::net::{UnixListener, UnixStream};

    use crate::error::{IoContext, Result};
    use crate::host::forks::NotForChildren;
    use crate::host::if_present;

    pub(in crate::service::http) struct Socket {
        _mark: NotForChildren,
        listener: UnixListener,
        path: PathBuf,
        /// The directory that holds the socket, if the state's path was too long for it.
        _short_dir: Option<TempDir>,
    }

    impl Socket {
        /// Listens in `state`, unless that makes the path too long for a socket (about 100 bytes). In that case the
        /// socket goes in a new private directory with a short path.
        pub fn bind(state: &Path) -> Result<Self> {
            let short_dir = if fits(&state.join("socket")) { None } else { Some(create_short_dir()?) };
            let path = short_dir.as_ref().map_or(state, TempDir::path).join("socket");
            if_present(fs::remove_file(&path)).at("remove", &path)?;
            let listener = UnixListener::bind(&path).at("listen on", &path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).at("protect", &path)?;
            Ok(Self { _mark: NotForChildren::mark(&listener), listener, path, _short_dir: short_dir })
        }

        pub fn name(&self) -> String {
            self.path.to_string_lossy().into_owned()
        }

        pub async fn accept(&mut self) -> io::Result<UnixStream> {
            Ok(self.listener.accept().await?.0)
        }
    }

    fn fits(path: &Path) -> bool {
        path.to_str().is_some() && SocketAddr::from_pathname(path).is_ok()
    }

    fn create_short_dir() -> Result<TempDir> {
        let runtime_dir = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let mut parents = runtime_dir.into_iter().chain([std::env::temp_dir()]);
        let parent = parents.find(|dir| dir.is_dir() && fits(&dir.join("leaflog-123456/socket")));
        let parent = parent.unwrap_or("/tmp".into());
        let mut builder = tempfile::Builder::new();
        builder.prefix("leaflog-").permissions(Permissions::from_mode(0o700));
        builder.tempdir_in(&parent).at("create a directory in", &parent)
    }

    impl Drop for Socket {
        fn drop(&mut self) {
            // A socket that stays takes no connection, and the next service replaces it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(windows)]
mod windows {
    use std::io;
    use std::path::Path;

    use tokio::net::windows::named_pipe::{NamedPipeServer, ServerOptions};

    use crate::error::{IoContext, Result};
    use crate::home::random_hex;

    /// By default only a pipe's creator and administrators may write to it, and tokio refuses remote clients.
    pub(in crate::service::http) struct Socket {
        name: String,
        next: NamedPipeServer,
    }

    impl Socket {
        pub fn bind(_state: &Path) -> Result<Self> {
            let name = format!(r"\\.\pipe\leaflog-{}", random_hex::<16>()?);
            let next = ServerOptions::new()
                .first_pipe_instance(true)
                .create(&name)
                .at("listen on", name.as_ref())?;
            Ok(Self { name, next })
        }

        pub fn name(&self) -> String {
            self.name.clone()
        }

        pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
            let connected = self.next.connect().await;
            let pipe = std::mem::replace(&mut self.next, ServerOptions::new().create(&self.name)?);
            connected?;
            Ok(pipe)
        }
    }
}
