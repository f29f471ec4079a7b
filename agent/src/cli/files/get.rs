//! `agent file get`.

use std::io::{self, BufReader, IsTerminal};
use std::path::{Path, PathBuf};

use super::partial::{Disk, PartialFile, tidy_up_if_interrupted};
use super::permissions::Mode;
use super::target::{Target, open_stream, sync_stream};
use super::write_directory::DirectoryWriter;
use super::{BUFFER_BYTES, report};
use crate::batch::parse_read_path;
use crate::calls::Caller;
use crate::calls::files::directory::{Exclusions, GetDirectory, Tally};
use crate::calls::files::stream::ItemReceiver;
use crate::calls::files::{DescribeFile, GetFile};
use crate::calls::read::Source;
use crate::cli::{Session, output};
use crate::error::{Error, IoContext, Result};
use crate::files::range::ByteRange;

#[derive(clap::Args)]
#[command(
    after_help = "A file gets its name only once it is whole. With -r, what is not a file is listed and skipped,
and a file that already has the right bytes is left as it is.

Examples:
  agent file get /photos/cat.jpg cat.jpg
  agent file get /backups/shop.sql --range 0-999
  agent file get /report.pdf old.pdf --at 2d
  agent file get -r /photos ~/Pictures --exclude '*.raw'"
)]
pub(in crate::cli) struct FileGetCommand {
    /// Where in the tree, such as /photos/cat.jpg
    path: String,
    /// The file or directory to write; stdout if it is - or left out
    #[arg(required_if_eq("recursive", "true"))]
    file: Option<PathBuf>,
    /// Write all files beneath the path into a directory
    #[arg(short, long)]
    recursive: bool,
    #[command(flatten)]
    exclusions: Exclusions,
    /// Only these bytes, counting from 0: FIRST-LAST, FIRST- or -COUNT
    #[arg(long, value_name = "A-B", conflicts_with_all = ["recursive", "patterns"], allow_hyphen_values = true)]
    range: Option<ByteRange>,
    #[command(flatten)]
    source: Source,
    /// With -r, print the counts as JSON
    #[arg(long, requires = "recursive")]
    json: bool,
}

impl FileGetCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        if self.recursive { self.write_directory(session) } else { self.write_file(session) }
    }

    fn write_file(self, session: &Session) -> Result<()> {
        let path = parse_read_path(&self.path)?;
        let describe = DescribeFile { path: self.path.clone(), source: self.source.clone() };
        let call = GetFile {
            subject: session.subject(self.path),
            source: self.source,
            range: self.range,
            sha256: None,
        };
        let target = match &self.file {
            Some(file) => Target::named(file, path.as_ref().key())?,
            None if io::stdout().is_terminal() && self.range.is_none() => {
                return Err(Error::refused(
                    "this would print a file to the terminal; name a file to write, or - if you mean it",
                ));
            }
            None => Target::Stdout,
        };
        match target {
            Target::Stdout => session.call_and_print(call, &mut output::stdout()).map(drop),
            Target::Stream(path) => {
                output::outlive_reader();
                let mut to = open_stream(&path).at("write", &path)?;
                session.call_and_print(call, &mut to)?;
                sync_stream(&to).at("write", &path)
            }
            Target::File(path) => {
                output::outlive_reader();
                tidy_up_if_interrupted()?;
                let warn = |message: &str| session.warn(message);
                let disk = Disk::new(&*session.place()?.setup.host.fs, &warn);
                // A target that cannot be written is refused before the store is opened, which may take long.
                let mut partial = PartialFile::create(&disk, &path, Mode::default())?;
                let mut connection = session.connect()?;
                // If there is no such file, the next call says why.
                if connection.call(describe).ok().is_none_or(|file| file.private) {
                    // Somebody may have opened the first file already, and a change of its mode would not shut them out.
                    drop(partial);
                    partial = PartialFile::create(&disk, &path, Mode { executable: false, private: true })?;
                }
                // The service takes one call on each connection.
                if connection.is_served() {
                    connection = session.connect()?;
                }
                let info = connection.stream(call, &mut io::empty(), &mut partial.writer)?;
                drop(connection);
                let executable = info.executable && self.range.is_none();
                partial.finish_durably(Mode { executable, private: info.private })
            }
        }
    }

    fn write_directory(self, session: &Session) -> Result<()> {
        let dir = self.file.filter(|dir| dir != Path::new("-"));
        let dir = dir.ok_or_else(|| Error::refused("with -r, name a directory to write the files into"))?;
        if dir.exists() && !dir.is_dir() {
            return Err(Error::refused(format_args!(
                "{} is not a directory; name one with -r",
                dir.display()
            )));
        }
        self.exclusions.check_relative_to(&dir, &self.path)?;
        output::outlive_reader();
        tidy_up_if_interrupted()?;
        let fs = &*session.place()?.setup.host.fs;
        let call = GetDirectory {
            subject: session.subject(self.path),
            source: self.source,
            exclusions: self.exclusions,
        };
        let (from, mut to) = io::pipe().map_err(Error::output)?;
        let (sent, (written, stream_broke_off)) = std::thread::scope(|scope| {
            let writing = scope.spawn(|| {
                let from = ItemReceiver::new(BufReader::with_capacity(BUFFER_BYTES, from));
                let warn = |message: &str| session.warn(message);
                let mut writer =
                    DirectoryWriter { from, disk: Disk::new(fs, &warn), tally: Tally::default() };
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
        report("written", written.with_omissions_of(sent), self.json)
    }
}
