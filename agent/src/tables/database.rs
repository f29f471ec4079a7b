//! The SQLite file in the cache, with the one connection that writes it and the idle ones that read it.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::definition::Definition;
use super::fault::{Fault, is_of_the_system};
use super::follow::follow;
use super::reader::Reader;
use super::schema::NOTES;
use crate::cached::changes::Cursor;
use crate::error::{IoContext, Result};
use crate::shared::Shared;
use crate::store::Published;

/// Changes when the file's layout does. A file of another version is made anew.
const VERSION: i32 = 1;
const MAX_IDLE_READERS: usize = 8;

/// The file, while this process has it open.
struct Open {
    /// The readers close first, so that the writer is the last connection, and tidies the write-ahead log away.
    readers: Vec<Reader>,
    writer: Connection,
    inode: u64,
    /// The state that the tables are known to show, and how many of their rows lack a value.
    followed: Option<(Cursor, u64)>,
}

#[derive(Default)]
pub(super) struct Database {
    open: Option<Open>,
    /// Counts the files that this process has had. A reader is of use only for the one that it has opened.
    generation: u64,
}

/// A reader that is at work.
pub(super) struct Borrowed {
    pub reader: Reader,
    generation: u64,
}

pub(super) fn file(shared: &Shared) -> PathBuf {
    shared.cache_dir().tables().join("tables.sqlite")
}

/// `None` if the file is of another version.
fn open_writer(file: &Path) -> rusqlite::Result<Option<Connection>> {
    let flags =
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let writer = Connection::open_with_flags(file, flags)?;
    // A power cut may take the last transactions, but each has its cursor, so they are only made again.
    writer.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304;")?;
    match writer.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => writer.execute_batch(&format!(
            "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; BEGIN; {NOTES} PRAGMA user_version = {VERSION}; COMMIT;"
        ))?,
        VERSION => {}
        _ => return Ok(None),
    }
    Ok(Some(writer))
}

impl Database {
    /// Brings the tables to the state `now`, and returns how many rows lack a value. A file that makes no sense is made anew.
    pub fn follow(&mut self, definitions: &[Definition], now: &Published, retries: bool) -> Result<u64> {
        let outcome = match self.try_to_follow(definitions, now, retries) {
            Err(Fault::Sqlite(error))
                if !is_of_the_system(&error) && error.sqlite_error_code() != Some(ErrorCode::TooBig) =>
            {
                self.discard(&now.shared)?;
                self.try_to_follow(definitions, now, retries)
            }
            outcome => outcome,
        };
        outcome.map_err(Fault::into_error)
    }

    fn try_to_follow(
        &mut self,
        definitions: &[Definition],
        now: &Published,
        retries: bool,
    ) -> Result<u64, Fault> {
        let cursor = now.cached.cursor()?;
        let open = self.opened(&now.shared)?;
        match open.followed {
            Some((at, unread)) if at == cursor && (unread == 0 || !retries) => Ok(unread),
            _ => {
                let unread = follow(&mut open.writer, definitions, now, retries)?;
                open.followed = Some((cursor, unread));
                Ok(unread)
            }
        }
    }

    /// An idle reader, if the tables show all of the state `now` already. It spares a short query every look at the disk.
    pub fn borrow_if_current(&mut self, now: &Published) -> Result<Option<Borrowed>> {
        let current = Some((now.cached.cursor()?, 0));
        let idle =
            self.open.as_mut().filter(|open| open.followed == current).and_then(|open| open.readers.pop());
        Ok(idle.map(|reader| Borrowed { reader, generation: self.generation }))
    }

    fn opened(&mut self, shared: &Shared) -> Result<&mut Open, Fault> {
        let (file, fs) = (file(shared), &shared.host.fs);
        // If the file has been deleted, other programs would never again see what is written to it.
        if self
            .open
            .as_ref()
            .is_some_and(|open| fs.measure(&file).ok().is_none_or(|(inode, _)| inode != open.inode))
        {
            self.discard(shared)?;
        }
        while self.open.is_none() {
            let dir = shared.cache_dir().tables();
            fs.create_private_dirs(&dir).at("create", &dir)?;
            match open_writer(&file)? {
                Some(writer) => {
                    let (inode, _) = fs.measure(&file).at("read", &file)?;
                    self.open = Some(Open { readers: Vec::new(), writer, inode, followed: None });
                }
                None => self.discard(shared)?,
            }
        }
        Ok(self.open.as_mut().expect("the loop has ended"))
    }

    /// Has the next [`follow`](Self::follow) look at the definitions, even if the tree is as it was.
    pub fn note_new_definitions(&mut self) {
        self.open.iter_mut().for_each(|open| open.followed = None);
    }

    /// Deletes the file. Queries that are under way go on with what they have open.
    pub fn discard(&mut self, shared: &Shared) -> Result<()> {
        self.open = None;
        self.generation += 1;
        shared.cache_dir().remove_tables()
    }

    /// A reader of the file, which must have been followed.
    pub fn borrow_reader(&mut self, shared: &Shared) -> Result<Borrowed> {
        let idle = self.open.as_mut().and_then(|open| open.readers.pop());
        let reader = idle.map_or_else(|| Reader::open(&file(shared)), Ok);
        Ok(Borrowed {
            reader: reader.map_err(|error| Fault::from(error).into_error())?,
            generation: self.generation,
        })
    }

    pub fn take_back(&mut self, Borrowed { reader, generation }: Borrowed) {
        if let Some(open) = self.open.as_mut().filter(|open| open.readers.len() < MAX_IDLE_READERS)
            && generation == self.generation
        {
            open.readers.push(reader);
        }
    }

    /// Deletes the file in which a reader has met damage, unless that has been done since.
    pub fn discard_file_of(
        &mut self,
        Borrowed { reader, generation }: Borrowed,
        shared: &Shared,
    ) -> Result<()> {
        drop(reader);
        if generation == self.generation { self.discard(shared) } else { Ok(()) }
    }
}
