//! Private copies of published files. A file is kept before the state names it, and only then published.
//!
//! The root, year and month indexes are kept for good, so that this machine never builds on what the folder
//! says of it. Other copies, and the journals, stay until no peer is awaited.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use leaflog_format::index::identify;
use leaflog_format::{Hash, Position};

use super::Engine;
use super::journal::Journal;
use super::state::{Expiring, Spare};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::folder::{Folder, FolderFile};
use crate::host::{Appender, File, Fs, if_present};
use crate::problem::Problem;
use crate::store::Shared;

const COPY_BYTES: usize = 1 << 20;

/// A durable file that is not yet kept. It goes when this is dropped.
pub(super) struct Draft {
    /// Its name in the folder, and the hash that stands for it there.
    pub name: String,
    pub hash: Hash,
    fs: Arc<dyn Fs>,
    path: PathBuf,
}

impl Drop for Draft {
    fn drop(&mut self) {
        // What is left behind goes when the scratch directory is next cleared.
        let _ = self.fs.remove_file(&self.path);
    }
}

impl Draft {
    /// Writes a file with `fill`, which returns its name, its hash and anything else.
    pub fn write<T>(
        shared: &Shared,
        fill: impl FnOnce(&mut dyn Write, &Path) -> Result<(String, Hash, T)>,
    ) -> Result<(Self, T)> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let (fs, scratch) = (shared.host.fs.clone(), shared.scratch());
        let path = scratch.join(format!("draft-{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        let mut draft = Self { name: String::new(), hash: Hash::default(), fs, path };
        let file = draft.fs.create_private_dirs(&scratch).and_then(|()| draft.fs.open_write(&draft.path));
        let mut file =
            Appender::new(file.and_then(|file| file.set_len(0).map(|()| file)).at("create", &draft.path)?);
        let rest;
        (draft.name, draft.hash, rest) = fill(&mut file, &draft.path)?;
        file.file.sync().at("write", &draft.path).map(|()| (draft, rest))
    }

    /// Puts it into the folder without keeping it.
    pub fn publish(self, folder: &Folder) -> Result<()> {
        copy(&*self.fs.open(&self.path).at("read", &self.path)?, folder, &self.name)
    }

    pub fn of(shared: &Shared, name: String, hash: Hash, bytes: &[u8]) -> Result<Self> {
        Ok(Self::write(shared, |to, path| to.write_all(bytes).at("write", path).map(|()| (name, hash, ())))?
            .0)
    }
}

fn copy(from: &(dyn File + 'static), folder: &Folder, name: &str) -> Result<()> {
    folder.replace_with(name, |to| {
        let mut offsets = (0..from.stat()?.len).step_by(COPY_BYTES);
        offsets.try_for_each(|offset| {
            to.write_at(&from.read_vec(offset, COPY_BYTES.min((from.stat()?.len - offset) as usize))?, offset)
        })
    })
}

/// The name of the private copy of one version of a file.
pub(super) fn kept_name(name: &str, hash: Hash) -> String {
    Hash::of(&[name.as_bytes(), &hash.0].concat()).to_string()
}

impl Shared {
    fn kept(&self) -> Folder {
        Folder::new(self.host.fs.clone(), &self.state.join("kept"), self.folder.me())
    }

    /// Reads one of this machine's indexes from its private copy or, failing that, from the folder.
    pub(super) fn read_own<T>(
        &self,
        name: &str,
        hash: Hash,
        read: impl Fn(FolderFile) -> Result<T, Problem>,
    ) -> Result<T> {
        let kept = self.kept().open(&kept_name(name, hash)).and_then(&read);
        kept.or_else(|_| self.folder.open(name).and_then(&read)).map_err(|problem| self.own_error(problem))
    }

    pub(super) fn own_error(&self, problem: Problem) -> Error {
        self.folder.judge(self.folder.me(), problem, self.host.clock.now()).into()
    }
}

impl Engine {
    pub(super) fn clear_scratch(&self) {
        let (fs, dir) = (&self.setup.host.fs, self.shared.scratch());
        // What will not go costs only space.
        fs.list(&dir).unwrap_or_default().iter().for_each(|name| drop(fs.remove_file(&dir.join(name))));
    }

    /// Moves a draft among the kept files. Its name is durable after [`sync_kept`](Self::sync_kept).
    pub(super) fn keep(&self, draft: Draft) -> Result<(String, Hash)> {
        let (fs, kept) = (&self.setup.host.fs, self.shared.kept());
        let path = kept.path(&kept_name(&draft.name, draft.hash));
        fs.create_private_dirs(kept.root())
            .and_then(|()| fs.rename(&draft.path, &path))
            .at("write", &path)?;
        Ok((draft.name.clone(), draft.hash))
    }

    pub(super) fn sync_kept(&self) -> Result<()> {
        let kept = self.shared.kept();
        kept.root().ancestors().take(2).try_for_each(|dir| self.setup.host.fs.sync_dir(dir).at("sync", dir))
    }

    /// Copies a kept file into the folder, once it has matched its hash.
    pub(super) fn publish_kept(&self, name: &str, hash: Hash) -> Result<()> {
        let (kept, kept_name) = (self.shared.kept(), kept_name(name, hash));
        let is_log = name.ends_with(".log") || name.ends_with(".data");
        let hash_of = |file: FolderFile| {
            if is_log { file.hash(file.stat.len) } else { identify(file).map(|id| id.hash) }
        };
        if kept.open(&kept_name).and_then(hash_of) != Ok(hash) {
            return Err(Error::new(
                ErrorKind::Damaged,
                format_args!("the private copy of {name} cannot be read; run `agent doctor`"),
            ));
        }
        let path = kept.path(&kept_name);
        copy(&*self.setup.host.fs.open(&path).at("read", &path)?, &self.shared.folder, name)
    }

    /// Publishes leaves first, so that a crash never leaves a parent that names what is not there.
    pub(super) fn empty_outbox(&mut self) -> Result<()> {
        while let Some((name, hash)) = self.state.outbox.first() {
            self.publish_kept(name, *hash)?;
            self.state.outbox.remove(0);
            self.state_is_behind = true;
        }
        Ok(())
    }

    /// Removes what no peer is awaited for any more, and counts the folder's files among it and their bytes.
    pub fn let_go(&mut self) -> Result<(u64, u64)> {
        // The last commit is published by now, so its large values need no lease.
        self.logs.hold(Vec::new());
        let (me, now) = (self.me(), self.now());
        let is_due = |spare: &Expiring| {
            !self.survey.is_awaited(
                me,
                &Position { root: spare.root, ..Position::default() },
                now.since(spare.since),
            )
        };
        // Nothing goes while it may be needed to mend this machine's own files.
        if !self.state.expiring.iter().any(is_due)
            || !self.survey.has_all_of(me)
            || self.twin.is_some()
            || self.queued.is_some()
        {
            return Ok((0, 0));
        }
        let (due, waiting): (Vec<_>, Vec<_>) = self.state.expiring.iter().cloned().partition(is_due);
        if self.scrub()? || self.queued.is_some() {
            return Ok((0, 0));
        }
        // The saved outbox must not name a copy that is gone.
        self.save_state(|_| ())?;
        let (mut files, mut bytes) = (0, 0);
        for spare in due {
            let private = match spare.file {
                Spare::Kept(name) => self.shared.kept().path(&name),
                Spare::Journal(day) => Journal::path(&self.shared, day),
                Spare::Replaced(name, len) => {
                    self.shared.folder.remove(&name)?;
                    (files, bytes) = (files + 1, bytes + len);
                    continue;
                }
            };
            if_present(self.setup.host.fs.remove_file(&private)).at("remove", &private)?;
        }
        self.tidy_journal_values()?;
        self.save_state(|state| state.expiring = waiting)?;
        self.make_survey().map(|()| (files, bytes))
    }
}
