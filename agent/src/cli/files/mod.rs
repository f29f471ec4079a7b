//! `agent file`: storing and reading files and directories.

mod partial;
mod read_directory;
mod write_directory;

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use self::partial::{PartialFile, tidy_up_if_interrupted};
use self::read_directory::{DirectoryReader, is_executable, modified};
use self::write_directory::{DirectoryWriter, is_file_name};
use super::Session;
use super::output::{self, count, size};
use super::session::open_input;
use crate::batch::parse_read_path;
use crate::calls::Caller;
use crate::calls::files::directory::{GetDirectory, PutDirectory, Tally};
use crate::calls::files::stream::{ItemReceiver, ItemSender};
use crate::calls::files::{GetFile, PutFile};
use crate::calls::read::Source;
use crate::calls::write::Guards;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::files::range::ByteRange;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Subcommand)]
pub(super) enum FileCommand {
    /// Store a file, or with -r a directory
    Put(FilePutCommand),
    /// Write out a stored file, or with -r all that are beneath a path
    Get(FileGetCommand),
}

impl FileCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Put(command) if command.recursive => command.run_on_directory(session),
            Self::Put(command) => command.run_on_file(session),
            Self::Get(command) if command.recursive => command.run_on_directory(session),
            Self::Get(command) => command.run_on_file(session),
        }
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "With -r, files that have not changed write nothing, and what else is beneath PATH stays.
A warning names each file of another machine that is replaced by what looks like an older copy.

Examples:
  agent file put /photos/cat.jpg cat.jpg
  pg_dump shop | agent file put /backups/shop.sql -
  agent file put -r /photos ~/Pictures"
)]
pub(super) struct FilePutCommand {
    /// Where in the tree, such as /photos/cat.jpg
    path: String,
    /// The file to store, or - for stdin
    file: PathBuf,
    /// Store a directory and all that is in it
    #[arg(short, long, conflicts_with_all = ["if_match", "if_absent", "force"])]
    recursive: bool,
    /// Only if the path still has this tag, from `get --etag`, on this machine
    #[arg(long, value_name = "TAG")]
    if_match: Option<String>,
    /// Only if nothing is at the path, on this machine
    #[arg(long, conflicts_with = "if_match")]
    if_absent: bool,
    /// Allow the file to replace an object and all that is in it
    #[arg(long)]
    force: bool,
    /// Print what was stored as JSON
    #[arg(long)]
    json: bool,
}

impl FilePutCommand {
    fn run_on_file(self, session: &Session) -> Result<()> {
        let is_stdin = self.file == Path::new("-");
        let metadata = if is_stdin { None } else { Some(fs::metadata(&self.file).at("read", &self.file)?) };
        if metadata.as_ref().is_some_and(Metadata::is_dir) {
            return Err(Error::refused(format_args!(
                "{} is a directory; add -r to store it",
                self.file.display()
            )));
        }
        let metadata = metadata.filter(Metadata::is_file);
        let call = PutFile {
            path: self.path,
            executable: metadata.as_ref().is_some_and(is_executable),
            size: metadata.as_ref().map(Metadata::len),
            modified: metadata.as_ref().and_then(modified),
            guards: Guards {
                if_match: self.if_match,
                if_absent: self.if_absent,
                force: self.force,
                ..Guards::default()
            },
        };
        let stored = {
            let mut connection = session.connect()?;
            if metadata.is_some() || connection.is_served() {
                connection.stream(call, &mut open_input(&self.file)?, &mut io::sink())?
            } else {
                // The program that feeds the pipe may need the store, so this command lets go of it while it reads.
                drop(connection);
                let mut copy = session.input_as_file(&self.file)?;
                session.stream(call, &mut copy, &mut io::sink())?
            }
        };
        if self.json { output::json(&stored) } else { Ok(()) }
    }

    fn run_on_directory(self, session: &Session) -> Result<()> {
        let dir = fs::canonicalize(&self.file).at("read", &self.file)?;
        if !dir.is_dir() {
            return Err(Error::refused(format_args!(
                "{} is not a directory; leave out -r",
                self.file.display()
            )));
        }
        fs::read_dir(&dir).at("read", &self.file)?;
        let setup = &session.place()?.setup;
        let store_dirs = [setup.folder.join("machines"), setup.state.clone(), setup.cache.clone()];
        // A directory that cannot be reached cannot be walked into either.
        let store_dirs: Vec<_> = store_dirs.iter().filter_map(|dir| fs::canonicalize(dir).ok()).collect();
        if store_dirs.iter().any(|store_dir| dir.starts_with(store_dir)) {
            return Err(Error::refused(format_args!("{} is part of the store itself", self.file.display())));
        }
        let (mut from, to) = io::pipe().map_err(Error::output)?;
        let (tally, failed) = std::thread::scope(|scope| {
            let reading = scope.spawn(|| {
                let to = ItemSender(BufWriter::with_capacity(BUFFER_BYTES, to));
                let mut reader =
                    DirectoryReader { to, store_dirs, warn: &|message| session.warn(message), failed: 0 };
                // Sending fails only after the call has failed, and the call's error says why.
                let _ = reader.send_directory(&dir).and_then(|()| reader.to.0.flush());
                reader.failed
            });
            let tally = session.stream(PutDirectory { path: self.path }, &mut from, &mut io::sink());
            drop(from);
            (tally, reading.join().expect("reading a directory does not panic"))
        });
        let tally = tally?;
        report("stored", Tally { failed: tally.failed + failed, ..tally }, self.json)
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "A file gets its name only once it is whole. With -r, what is not a file is listed and skipped.

Examples:
  agent file get /photos/cat.jpg cat.jpg
  agent file get /backups/shop.sql --range 0-999
  agent file get /report.pdf old.pdf --at 2d
  agent file get -r /photos ~/Pictures"
)]
pub(super) struct FileGetCommand {
    /// Where in the tree, such as /photos/cat.jpg
    path: String,
    /// The file or directory to write; stdout if it is - or left out
    #[arg(required_if_eq("recursive", "true"))]
    file: Option<PathBuf>,
    /// Write all files beneath the path into a directory
    #[arg(short, long)]
    recursive: bool,
    /// Only these bytes, counting from 0: FIRST-LAST, FIRST- or -COUNT
    #[arg(long, value_name = "A-B", conflicts_with = "recursive", allow_hyphen_values = true)]
    range: Option<ByteRange>,
    #[command(flatten)]
    source: Source,
    /// With -r, print the counts as JSON
    #[arg(long, requires = "recursive")]
    json: bool,
}

impl FileGetCommand {
    fn run_on_file(self, session: &Session) -> Result<()> {
        let name = parse_read_path(&self.path)?.as_ref().key().to_owned();
        let call = GetFile { subject: session.subject(self.path), source: self.source, range: self.range };
        let mut target = match self.file {
            Some(file) if file != Path::new("-") => std::path::absolute(&file).at("write", &file)?,
            None if io::stdout().is_terminal() && self.range.is_none() => {
                return Err(Error::refused(
                    "this would print a file to the terminal; name a file to write, or - if you mean it",
                ));
            }
            _ => return session.call_and_print(call, &mut output::stdout()).map(drop),
        };
        if target.is_dir() {
            if !is_file_name(&name) {
                return Err(Error::refused(format_args!(
                    "a file cannot be called {name:?}; give it another name"
                )));
            }
            target.push(name);
        } else if fs::metadata(&target).is_ok_and(|metadata| !metadata.is_file()) {
            // A pipe or a device cannot be replaced.
            let mut to = File::options().write(true).open(&target).at("write", &target)?;
            return session.call_and_print(call, &mut to).map(drop);
        } else if let Ok(real) = fs::canonicalize(&target) {
            target = real;
        }
        tidy_up_if_interrupted()?;
        let mut partial = PartialFile::create(&target)?;
        let info = session.stream(call, &mut io::empty(), partial.file.as_file_mut())?;
        partial.finish(info.executable && self.range.is_none())
    }

    fn run_on_directory(self, session: &Session) -> Result<()> {
        let dir = self.file.filter(|dir| dir != Path::new("-"));
        let dir = dir.ok_or_else(|| Error::refused("with -r, name a directory to write the files into"))?;
        tidy_up_if_interrupted()?;
        let call = GetDirectory { subject: session.subject(self.path), source: self.source };
        let (from, mut to) = io::pipe().map_err(Error::output)?;
        let (sent, (written, stream_broke_off)) = std::thread::scope(|scope| {
            let writing = scope.spawn(|| {
                let from = ItemReceiver::new(BufReader::with_capacity(BUFFER_BYTES, from));
                let warn = |message: &str| session.warn(message);
                let mut writer = DirectoryWriter { from, warn: &warn, tally: Tally::default() };
                let outcome = writer.write_all(&dir);
                (outcome.and(Ok(writer.tally)), writer.from.has_ended())
            });
            let sent = session.stream(call, &mut io::empty(), &mut to);
            drop(to);
            (sent, writing.join().expect("writing files does not panic"))
        });
        // When the call or the writer fails, so does the other. The call failed first only if its stream broke off.
        let (sent, written) = match (sent, written) {
            (Err(_), Err(cause)) if !stream_broke_off => return Err(cause),
            (sent, written) => (sent?, written?),
        };
        report(
            "written",
            Tally { failed: sent.failed + written.failed, cause: sent.cause, ..written },
            self.json,
        )
    }
}

/// Prints what a command with -r has done, and fails if it has left anything out.
fn report(verb: &str, tally: Tally, json: bool) -> Result<()> {
    let Tally { files, bytes, failed, cause } = tally;
    if json {
        output::json(&serde_json::json!({"files": files, "bytes": bytes, "failed": failed}))?;
    } else {
        output::line(format_args!("{} {verb}, {}", count(files, "file"), size(bytes)))?;
    }
    if failed == 0 {
        return Ok(());
    }
    let message = format_args!("{failed} could not be {verb}; the warnings above say why");
    Err(Error::new(cause.unwrap_or(ErrorKind::Io), message))
}
