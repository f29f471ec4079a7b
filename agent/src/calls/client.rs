//! The command's end of a call to the service. It is plain blocking code, so a command starts no runtime.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::wire::{self, Tag};
use super::{Call, Io, RunningService, stopping};
use crate::error::{Error, ErrorKind, Result};
use crate::home::write_private;

#[cfg(unix)]
type Stream = std::os::unix::net::UnixStream;
#[cfg(windows)]
type Stream = std::fs::File;

/// An upgraded connection to the service.
pub(crate) struct Client {
    stream: BufReader<Stream>,
    /// Whether a call has begun and not ended, so that the connection can carry no other.
    is_in_call: bool,
}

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
        Self::connect_by(state, |stream| upgrade(stream, &|| Ok(())))
    }

    /// The same, but whenever the service is silent for `interval`, the connection looks whether its caller still waits. Until it
    /// is made it asks `check`. On Windows it can ask only when the service sends something.
    pub fn connect_checking(state: &Path, interval: Duration, check: Check) -> Result<Option<Self>> {
        Self::connect_by(state, |stream| {
            set_read_timeout(&stream, interval)?;
            upgrade(stream, check)
        })
    }

    fn connect_by(state: &Path, upgrade: impl FnOnce(Stream) -> io::Result<Self>) -> Result<Option<Self>> {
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

    pub fn is_in_call(&self) -> bool {
        self.is_in_call
    }

    /// Fails with [`ErrorKind::Busy`] if the service goes away meanwhile.
    pub fn call<C: Call>(&mut self, call: &C, io: &mut Io) -> Result<C::Reply> {
        self.try_call(call, io)?.ok_or_else(stopping)
    }

    /// As [`call`](Self::call), but it gives `None` if the service has gone and is certain not to have begun the call.
    pub fn try_call<C: Call>(&mut self, call: &C, io: &mut Io) -> Result<Option<C::Reply>> {
        let arguments = wire::encode(call)?;
        self.is_in_call = true;
        if self.send(&[(Tag::Name, C::NAME.as_bytes()), (Tag::Arguments, &arguments)]).is_err() {
            return Ok(None);
        }
        loop {
            let mut from = Checking { from: &mut self.stream, check: &|| io.caller.check() };
            let (tag, bytes) = wire::receive(&mut from).map_err(connection_lost)?;
            self.is_in_call = !matches!(tag, Tag::Reply | Tag::Failure);
            match tag {
                Tag::Read => {
                    let mut chunk = Vec::new();
                    let read = io.input.take(wire::CHUNK_BYTES as u64).read_to_end(&mut chunk);
                    read.map_err(|error| Error::new(ErrorKind::Io, error).within("cannot read the input"))?;
                    self.send(&[(Tag::Input, &chunk)])?;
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
                Tag::Reply => return wire::decode(&bytes).map(Some),
                Tag::Closing => return Ok(None),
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

    fn send(&mut self, frames: &[(Tag, &[u8])]) -> Result<()> {
        let mut to = BufWriter::new(self.stream.get_mut());
        let sent = frames.iter().try_for_each(|(tag, bytes)| wire::send(&mut to, *tag, bytes));
        sent.and_then(|()| to.flush()).map_err(connection_lost)
    }
}

/// Fails once nobody waits for the service any more.
type Check<'a> = &'a dyn Fn() -> Result<()>;

/// Reads on after each timeout, for as long as `check` allows.
struct Checking<'a> {
    from: &'a mut BufReader<Stream>,
    check: Check<'a>,
}

impl Read for Checking<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.from.read(into) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    (self.check)().map_err(io::Error::other)?
                }
                outcome => return outcome,
            }
        }
    }
}

fn connection_lost(cause: io::Error) -> Error {
    if let Ok(of_check) = cause.downcast() {
        return of_check;
    }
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

#[cfg(unix)]
fn set_read_timeout(socket: &Stream, timeout: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(timeout))
}

/// A pipe has no timeouts.
#[cfg(windows)]
fn set_read_timeout(_pipe: &Stream, _timeout: Duration) -> io::Result<()> {
    Ok(())
}

/// Asks the service to switch the connection from HTTP to the frames of [`wire`].
fn upgrade(mut stream: Stream, check: Check) -> io::Result<Client> {
    let request = format!(
        "POST {} HTTP/1.1\r\nHost: localhost\r\nConnection: upgrade\r\nUpgrade: {}\r\n\r\n",
        wire::ROUTE,
        wire::PROTOCOL
    );
    stream.write_all(request.as_bytes())?;
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    // With no buffer to speak of, so that nothing which follows the head is taken from `stream`.
    let mut lines = BufReader::with_capacity(1, Checking { from: &mut stream, check });
    while lines.read_line(&mut head)? > "\r\n".len() {}
    if head.starts_with("HTTP/1.1 101") {
        Ok(Client { stream, is_in_call: false })
    } else {
        Err(io::ErrorKind::ResourceBusy.into())
    }
}
