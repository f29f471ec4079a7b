//! Storing the files that a command sends, for `file put -r`.

use std::io::{BufReader, Read};

use leaflog_format::{FileRef, MachineId, NodePath};
use serde::{Deserialize, Serialize};

use super::batch::FileBatch;
use super::compare::compare;
use super::remove::{Leftovers, count_files};
use super::{Exclusions, Outcome, Tally};
use crate::batch::{Batch, Op, parse_path};
use crate::calls::files::stream::{FileItem, Item, ItemReceiver, broke_off};
use crate::calls::files::{PRIVACY_NOT_KEPT, can_hold_private_files};
use crate::calls::{Call, Caller, Io, warn_if_queued};
use crate::error::{Error, ErrorKind, Result};
use crate::files::FileReader;
use crate::json::Doc;
use crate::store::Store;
use crate::tree::Shown;

const BUFFER_BYTES: usize = 256 << 10;

/// Stores the directory that the input describes.
#[derive(Serialize, Deserialize)]
pub(crate) struct PutDirectory {
    pub path: String,
    /// Whether to remove the files beneath the path that the directory lacks.
    pub replace: bool,
    /// Lets `replace` apply to the root, or with a directory that has no files.
    pub force: bool,
    /// What the command leaves out, and so is not to be removed.
    pub exclusions: Exclusions,
}

impl Call for PutDirectory {
    const NAME: &str = "file-put-directory";
    type Reply = Tally;

    fn run(self, store: &Store, io: &mut Io) -> Result<Tally> {
        let top = parse_path(&self.path)?;
        if self.replace && top.as_ref().is_root() && !self.force {
            return Err(Error::refused("this would replace every file; add --force if you mean it"));
        }
        let is_leaf = store.read(|view| Ok(matches!(view.read(top.as_ref())?.1, Shown::Leaf(_))))?;
        if self.replace && is_leaf && !self.force {
            return Err(Error::refused(format_args!(
                "{top} is no directory, and this would replace it; add --force if you mean it"
            )));
        }
        rehearse_directory(store, &top)?;
        let folder = &store.shared().folder;
        if !folder.is_present() {
            return Err(folder.absent());
        }
        let mut intake = Intake {
            store,
            caller: io.caller,
            from: ItemReceiver::new(BufReader::with_capacity(BUFFER_BYTES, &mut *io.input)),
            batch: FileBatch::default(),
            leftovers: self.replace.then(|| Leftovers::new(store, &top, &self.exclusions)),
            tally: Tally::default(),
            taken_over: 0,
            last_reader: None,
            has_warned_of_privacy: false,
        };
        intake.take_directory(&top)?;
        let Intake { mut batch, leftovers, mut tally, taken_over, .. } = intake;
        batch.commit(store, io.caller)?;
        if taken_over > 0 {
            io.caller.warn(&format!(
                "{taken_over} of the unchanged files had to be stored again, since the bytes that another machine \
                 stored have not arrived or are damaged; see `agent status`"
            ));
        }
        // Removals come last, so that a run which is cut short never leaves a renamed file under neither name.
        if let Some(leftovers) = leftovers {
            let may_remove = tally.files > 0 || self.force;
            tally.removed += leftovers.remove(may_remove, io.caller)?;
        }
        warn_if_queued(store, io);
        Ok(tally)
    }
}

fn rehearse_directory(store: &Store, dir: &NodePath) -> Result<()> {
    store.rehearse(Batch::new().push(Op::Merge(dir.clone().into(), Doc::Object(Vec::new())))).map(drop)
}

/// Takes the items of the stream one by one.
struct Intake<'a> {
    store: &'a Store,
    caller: &'a dyn Caller,
    from: ItemReceiver<BufReader<&'a mut dyn Read>>,
    batch: FileBatch,
    leftovers: Option<Leftovers<'a>>,
    tally: Tally,
    /// How many unchanged files were stored again, because another machine's copy could not be read.
    taken_over: u64,
    /// The reader of the last stored file that was compared, from which the next one takes over.
    last_reader: Option<FileReader>,
    has_warned_of_privacy: bool,
}

/// What the tree has at a path before a file is stored there.
#[derive(Clone, Copy)]
enum Before {
    Nothing,
    /// A file, and the machine that has its bytes.
    File(FileRef, MachineId),
    /// A directory with so many files, or a value, which has none.
    Other(u64),
}

impl Intake<'_> {
    /// Takes all that is in `dir`, up to its `Leave`.
    fn take_directory(&mut self, dir: &NodePath) -> Result<()> {
        let replaces_file = self.store.read(|view| {
            Ok(matches!(view.read(dir.as_ref())?.1, Shown::Leaf(cell) if cell.kind.is_file()))
        })?;
        self.tally.removed += u64::from(replaces_file);
        self.batch.add_directory(dir);
        let mut is_listed_whole = true;
        loop {
            let item = self.from.next_item().map_err(broke_off)?;
            if let (Some(leftovers), Some(name)) = (&mut self.leftovers, item.name()) {
                leftovers.note_present(&dir.child(name))?;
            }
            match item {
                Item::Leave => break,
                Item::Skipped(_) => {}
                Item::Unlisted => is_listed_whole = false,
                Item::Enter(name) => {
                    let path = dir.child(&name);
                    if self.admits(&path, true) {
                        self.batch.close_directory(dir);
                        self.take_directory(&path)?;
                    } else {
                        self.from.pass_over_directory().map_err(broke_off)?;
                    }
                }
                Item::File(file) if self.admits(&dir.child(&file.name), false) => {
                    self.take_file(dir, file)?
                }
                Item::File(_) => {}
            }
            if self.batch.is_full() {
                self.batch.close_directory(dir);
                self.batch.commit(self.store, self.caller)?;
            }
        }
        self.batch.close_directory(dir);
        match &mut self.leftovers {
            Some(leftovers) if is_listed_whole => leftovers.note_listed(dir),
            _ => Ok(()),
        }
    }

    /// Whether the tree can take this path. If not, it is skipped, since it would fail its whole batch.
    fn admits(&mut self, path: &NodePath, is_dir: bool) -> bool {
        let checked = match path.as_ref().entry_name() {
            _ if !path.as_ref().is_within_limits() => {
                Err(Error::new(ErrorKind::TooLarge, "its path is too deep or too long"))
            }
            None => Ok(()),
            Some(_) if is_dir => rehearse_directory(self.store, path),
            Some(_) => Err(Error::refused("its name is that of an entry, which cannot be a file")),
        };
        if let Err(error) = &checked {
            self.caller.warn(&format!("skipped {path}: {error}"));
            self.tally.add_failure(error.kind());
        }
        checked.is_ok()
    }

    fn look_at(&self, path: &NodePath) -> Result<Before> {
        self.store.read(|view| {
            Ok(match view.read(path.as_ref())? {
                (_, Shown::Absent) => Before::Nothing,
                (_, Shown::Leaf(cell)) if cell.kind.is_file() => cell
                    .kind
                    .file(&cell.value)
                    .map_or(Before::Other(0), |file| Before::File(file, cell.origin.machine)),
                (spot, shown) => Before::Other(count_files(view, path, &spot, &shown)?),
            })
        })
    }

    fn take_file(&mut self, dir: &NodePath, mut item: FileItem) -> Result<()> {
        let path = dir.child(&item.name);
        let before = self.look_at(&path)?;
        if item.private && !can_hold_private_files(self.store) {
            item.private = false;
            if !std::mem::replace(&mut self.has_warned_of_privacy, true) {
                self.caller.warn(PRIVACY_NOT_KEPT);
            }
        }
        // Windows has no modes, so a file there says nothing against the stored one.
        if let Before::File(old, _) = before
            && cfg!(windows)
        {
            item.executable = old.executable;
            item.private = old.private;
        }
        let shared = self.store.shared();
        // The writer stores no chunk twice, and mends those that are damaged. But it knows only this machine's chunks,
        // so another machine's file is compared first.
        let mut is_of_another = false;
        if let Before::File(old, machine) = before
            && machine != shared.folder.me()
            && (old.blob.size, old.executable, old.private) == (item.size, item.executable, item.private)
        {
            is_of_another = true;
            if self.is_same_as(FileReader::new(&shared.objects, path.clone(), machine, old))? {
                self.count(Outcome::Unchanged, item.size);
                return Ok(());
            }
        }
        let writer = self.batch.writer(self.store)?;
        writer.read_from(&mut self.from)?;
        let file = FileRef { blob: writer.end_blob()?, executable: item.executable, private: item.private };
        if !self.from.was_whole() {
            return Ok(());
        }
        let content = |file: FileRef| (file.blob.sha256, file.executable, file.private);
        let outcome = match before {
            Before::Nothing => Outcome::New,
            Before::File(old, _) if content(old) == content(file) => Outcome::Unchanged,
            Before::File(..) => Outcome::Changed,
            Before::Other(files) => {
                self.tally.removed += files;
                Outcome::Changed
            }
        };
        if outcome == Outcome::Unchanged && is_of_another {
            // The other's copy could not be read. Without a record, the bytes just stored would be collected.
            self.batch.take_over(path, file);
            self.taken_over += 1;
        }
        self.batch.add_file(dir, item.name, file, item.modified);
        self.count(outcome, file.blob.size);
        Ok(())
    }

    /// Whether the incoming file is whole and equals `stored`. If not, the writer is given what has been read of it.
    fn is_same_as(&mut self, stored: FileReader) -> Result<bool> {
        let stored = stored.after(self.last_reader.take());
        let stored = self.last_reader.insert(stored);
        match compare(stored, &mut self.from).map_err(broke_off)? {
            _ if !self.from.was_whole() => Ok(false),
            None => Ok(true),
            Some(difference) => {
                let mut taken = difference.bytes_taken(stored).map_err(broke_off)?;
                self.batch.writer(self.store)?.read_from(&mut taken)?;
                Ok(false)
            }
        }
    }

    fn count(&mut self, outcome: Outcome, bytes: u64) {
        self.tally.add_file(outcome, bytes);
        self.caller.progress("Files stored", self.tally.files, None);
    }
}
