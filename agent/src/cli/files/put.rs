//! `agent file put`.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use leaflog_format::NodePath;

use super::permissions::{Mode, mode_of};
use super::read_directory::{DirectoryReader, modified};
use super::{BUFFER_BYTES, report};
use crate::calls::Caller;
use crate::calls::files::directory::{Exclusions, PutDirectory, Tally};
use crate::calls::files::stream::ItemSender;
use crate::calls::files::{PutFile, Stored};
use crate::calls::write::Guards;
use crate::cli::session::open_input;
use crate::cli::steady::{SteadyFile, read_regular_input};
use crate::cli::{Session, output};
use crate::error::{Error, IoContext, Result};

#[derive(clap::Args)]
#[command(
    after_help = "With -r, files that have not changed write nothing, and what else is beneath PATH stays
unless you add --replace. A file that changes while it is read is read again. A warning names each
file that is replaced by an empty one, or by what looks like an older copy.

Examples:
  agent file put /photos/cat.jpg cat.jpg
  pg_dump shop > shop.sql && agent file put /backups/shop.sql shop.sql
  agent file put -r /photos ~/Pictures
  agent file put -r /code ~/code --replace --exclude target/ --exclude '*.tmp'"
)]
pub(in crate::cli) struct FilePutCommand {
    /// Where in the tree, such as /photos/cat.jpg
    path: String,
    /// The file to store, or - for stdin
    file: PathBuf,
    /// Store a directory and all that is in it
    #[arg(short, long, conflicts_with_all = ["if_match", "if_absent"])]
    recursive: bool,
    /// With -r, also remove the stored files that the directory lacks, at every depth
    #[arg(long, requires = "recursive")]
    replace: bool,
    #[command(flatten)]
    exclusions: Exclusions,
    /// Only if the path still has this tag, from `get --etag`, on this machine
    #[arg(long, value_name = "TAG", conflicts_with_all = ["replace", "patterns"])]
    if_match: Option<String>,
    /// Only if nothing is at the path, on this machine
    #[arg(long, conflicts_with_all = ["if_match", "replace", "patterns"])]
    if_absent: bool,
    /// Allow a file to replace an object and all in it; allow --replace on the root, or with no files
    #[arg(long)]
    force: bool,
    /// Print what was stored as JSON
    #[arg(long)]
    json: bool,
}

impl FilePutCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        output::outlive_reader();
        if self.recursive {
            return self.store_directory(session);
        }
        let stored = self.store_file(session)?;
        if self.json { output::json(&stored) } else { Ok(()) }
    }

    /// The call that stores this regular file, or for `None` a stream.
    fn call(&self, file: Option<&SteadyFile>) -> PutFile {
        let metadata = file.and_then(|file| file.metadata.as_ref());
        let Mode { executable, private } = metadata.map(mode_of).unwrap_or_default();
        PutFile {
            path: self.path.clone(),
            executable,
            private,
            lacks_mode: metadata.is_none() || cfg!(windows),
            size: file.map(SteadyFile::size),
            modified: metadata.and_then(modified),
            guards: Guards {
                if_match: self.if_match.clone(),
                if_absent: self.if_absent,
                force: self.force,
                ..Guards::default()
            },
        }
    }

    fn store_file(&self, session: &Session) -> Result<Stored> {
        if self.file != Path::new("-") && self.file.is_dir() {
            let dir = self.file.display();
            return Err(Error::refused(format_args!("{dir} is a directory; add -r to store it")));
        }
        let store = |file: &mut SteadyFile| session.stream(self.call(Some(file)), file, &mut io::sink());
        if let Some(stored) = read_regular_input(session, &self.file, store)? {
            return Ok(stored);
        }
        let mut connection = session.connect()?;
        if connection.is_served() {
            return connection.stream(self.call(None), &mut open_input(&self.file)?, &mut io::sink());
        }
        // The program that feeds the pipe may need the store, so this command lets go of it while it reads.
        drop(connection);
        session.stream(self.call(None), &mut session.input_as_file(&self.file)?, &mut io::sink())
    }

    fn store_directory(self, session: &Session) -> Result<()> {
        let Self { path, file, replace, exclusions, force, json, .. } = self;
        if file == Path::new("-") {
            return Err(Error::refused("with -r, name a directory to store"));
        }
        let dir = fs::canonicalize(&file).at("read", &file)?;
        if !dir.is_dir() {
            return Err(Error::refused(format_args!("{} is not a directory; leave out -r", file.display())));
        }
        let listing = fs::read_dir(&dir).at("read", &file)?;
        exclusions.check_relative_to(&file, &path)?;
        let setup = &session.place()?.setup;
        let machines_dir = setup.own_dir_in(&setup.folder)?.and_then(|own| Some(own.parent()?.to_owned()));
        let store_dirs =
            Vec::from_iter(machines_dir.into_iter().chain([setup.state.clone(), setup.cache.clone()]));
        // A directory that cannot be reached cannot be walked into either.
        let store_dirs: Vec<_> = store_dirs.iter().filter_map(|dir| fs::canonicalize(dir).ok()).collect();
        if store_dirs.iter().any(|store_dir| dir.starts_with(store_dir)) {
            return Err(Error::refused(format_args!("{} is part of the store itself", file.display())));
        }
        let call = PutDirectory { path, replace, force, exclusions: exclusions.clone() };
        let (mut from, to) = io::pipe().map_err(Error::output)?;
        let (stored, read) = std::thread::scope(|scope| {
            let reading = scope.spawn(|| {
                let mut reader = DirectoryReader {
                    fs: &*setup.host.fs,
                    to: ItemSender(BufWriter::with_capacity(BUFFER_BYTES, to)),
                    store_dirs,
                    exclusions: &exclusions,
                    warn: &|message| session.warn(message),
                    tally: Tally::default(),
                };
                // Sending fails only after the call has failed, and the call's error says why.
                let _ =
                    reader.send_listing(&dir, &NodePath::root(), listing).and_then(|()| reader.to.0.flush());
                reader.tally
            });
            let stored = session.stream(call, &mut from, &mut io::sink());
            drop(from);
            (stored, reading.join().expect("reading a directory does not panic"))
        });
        report("stored", stored?.with_omissions_of(read), json)
    }
}
