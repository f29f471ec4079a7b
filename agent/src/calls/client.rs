//! The command's end of a call to the service. It is plain blocking code, so a command starts no runtime.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::wire::{self, Tag};
use super::{Call, Io, RunningService};
use crate::error::{Error, ErrorKind, Result};
use crate::home::write_private;

#[cfg(unix)]
type Stream = std::os::unix::net::UnixStream;
#[cfg(windows)]
type Stream = std::fs::File;

/// An upgraded connection to the service.
pub(crate) struct Client(BufReader<Stream>);

/// What a service that is ready writes into its store's state.
#[derive(Serialize, Deserialize)]
struct ServiceFile {
    /// The state that the service uses. A copy of the home has this file too, and must not send its commands
    /// to the original's service.
    state: String,
    /// See [`wire::REVISION`].
    #[serde(default)]
    revision: u32,
    #[serde(flatten)]
    running: RunningService,
}

impl ServiceFile {
    fn read(state: &Path) -> Option<Self> {
        // Without this file the command opens the store itself, and is told if a service has it.
        let found: Self = wire::decode(&std::fs::read(RunningService::file(state)).ok()?).ok()?;
        (found.state == state.to_string_lossy()).then_some(found)
    }
}

impl RunningService {
    /// Where a service that is ready says how to reach it. One that was killed leaves the file behind.
    pub fn file(state: &Path) -> PathBuf {
        state.join("service.json")
    }

    pub fn announce(&self, state: &Path) -> Result<()> {
        let content = ServiceFile {
            state: state.to_string_lossy().into(),
            revision: wire::REVISION,
            running: self.clone(),
        };
        write_private(&Self::file(state), &wire::encode(&content)?)
    }

    /// The service that was last announced for the store in `state`.
    pub fn announced(state: &Path) -> Option<Self> {
        ServiceFile::read(state).map(|found| found.running)
    }
}

impl Client {
    /// Connects to the service of the store in `state`. It gives `None` if no service takes the connection.
    pub fn connect(state: &Path) -> Result<Option<Self>> {
        let Some(ServiceFile { running, revision, .. }) = ServiceFile::read(state) else { return Ok(None) };
        let Ok(client) = open(Path::new(&running.socket), state).and_then(upgrade) else { return Ok(None) };
        if running.version != wire::VERSION {
            return Err(Error::refused(format_args!(
                "the service is version {} and this command is {}; restart the service",
                running.version,
                wire::VERSION
            )));
        }
        if revision != wire::REVISION {
            return Err(Error::refused(
                "the service is of another release than this command; restart the service",
            ));
        }
        Ok(Some(client))
    }

    /// Fails with [`ErrorKind::Busy`] if the service goes away meanwhile.
    pub fn call<C: Call>(&mut self, call: &C, io: &mut Io) -> Result<C::Reply> {
        let arguments = wire::encode(call)?;
        self.send(Tag::Name, C::NAME.as_bytes())?;
        self.send(Tag::Arguments, &arguments)?;
        loop {
            let (tag, bytes) = wire::receive(&mut self.0).map_err(connection_lost)?;
            match tag {
                Tag::Read => {
                    let mut chunk = Vec::new();
                    let read = io.input.take(wire::CHUNK_BYTES as u64).read_to_end(&mut chunk);
                    read.map_err(|error| Error::new(ErrorKind::Io, error).within("cannot read the input"))?;
                    self.send(Tag::Input, &chunk)?;
                }
                Tag::Output => {
                    io.output.write_all(&bytes).and_then(|()| io.output.flush()).map_err(Error::output)?
                }
                Tag::Progress => {
                    let (label, done, total): (String, _, _) = wire::decode(&bytes)?;
                    io.caller.progress(&label, done, total);
                }
                Tag::Warning => io.caller.warn(&String::from_utf8_lossy(&bytes)),
                Tag::Ping => io.caller.check()?,
                Tag::Reply => return wire::decode(&bytes),
                Tag::Failure => {
                    let (kind, message): (_, String) = wire::decode(&bytes)?;
                    return Err(Error::new(kind, message));
                }
                Tag::Name | Tag::Arguments | Tag::Input => {
                    return Err(connection_lost(io::ErrorKind::InvalidData.into()));
                }
            }
        }
    }

    fn send(&mut self, tag: Tag, bytes: &[u8]) -> Result<()> {
        let mut to = BufWriter::new(self.0.get_mut());
        wire::send(&mut to, tag, bytes).and_then(|()| to.flush()).map_err(connection_lost)
    }
}

fn connection_lost(_: io::Error) -> Error {
    let message =
        "the service stopped before it answered; check whether the command took effect, or repeat it";
    Error::new(ErrorKind::Busy, message)
}

#[cfg(unix)]
fn open(socket: &Path, state: &Path) -> io::Result<Stream> {
    use std::os::unix::fs::MetadataExt;
    // A socket outside the home may have been cleared away, and its name taken by another user.
    if socket.parent().unwrap_or(socket).symlink_metadata()?.uid() != state.metadata()?.uid() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Stream::connect(socket)
}

#[cfg(windows)]
fn open(pipe: &Path, _state: &Path) -> io::Result<Stream> {
    use std::os::windows::fs::OpenOptionsExt;
    /// Keeps whoever listens on the pipe from acting as this user.
    const SECURITY_IDENTIFICATION: u32 = 1 << 16;
    Stream::options().read(true).write(true).security_qos_flags(SECURITY_IDENTIFICATION).open(pipe)
}

/// Asks the service to switch the connection from HTTP to the frames of [`wire`].
fn upgrade(mut stream: Stream) -> io::Result<Client> {
    let request = format!(
        "POST {} HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: {}\r\n\r\n",
        wire::ROUTE,
        wire::PROTOCOL
    );
    stream.write_all(request.as_bytes())?;
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while stream.read_line(&mut head)? > "\r\n".len() {}
    if head.starts_with("HTTP/1.1 101") {
        Ok(Client(stream))
    } else {
        Err(io::ErrorKind::ResourceBusy.into())
    }
}
