//! Private copies of the text of large values.
//!
//! A small value's text is in its record, and so in the journal and in the cache. A large value's record only names
//! its text, so each of those two has a file for it, named by its SHA-256:
//!
//! - `values/<id>-<day>/` in the state goes with that journal.
//! - `values/` in the cache has those that are live.
//!
//! A copy is checked against its name whenever it is read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leaflog_format::objects::names;
use leaflog_format::{BlobRef, Day, Hash, MachineId, Sha256};

use super::chunker::Chunker;
use super::resolver::Resolver;
use super::walk::BlobWalk;
use super::{BlobWriter, Objects, Staged};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::folder::{Check, Fingerprint};
use crate::host::if_present;
use crate::limits::MAX_VALUE_BYTES;
use crate::problem::Problem;
use crate::tree::LargeTexts;
use crate::tree::parts::Folds;

/// The directories that hold the private copies.
#[derive(Default)]
pub(super) struct TextDirs {
    of_journals: PathBuf,
    of_cache: PathBuf,
}

impl TextDirs {
    pub fn new(state: &Path, cache: &Path) -> Self {
        Self { of_journals: state.join("values"), of_cache: cache.join("values") }
    }
}

impl LargeTexts for Objects {
    fn folds(&self) -> &Folds {
        &self.folds
    }

    fn text(&self, writer: MachineId, blob: &BlobRef) -> Result<Vec<u8>> {
        if !self.is_on_demand(writer) {
            return Ok(Objects::text(self, writer, blob)?);
        }
        if let Some(text) = self.private_text(blob) {
            return Ok(text);
        }
        let text = self
            .read(writer, blob)
            .map_err(|problem| Error::of_file_on_demand(problem, &names::root(writer)))?;
        // A write that compares with this value then has it at hand. Without the copy, it is only fetched again.
        let _ = self.write_copy(&self.shared.texts.of_cache, blob, &text);
        Ok(text)
    }
}

impl Objects {
    /// The text of a large value that `writer` has logged: a private copy, or else what the folder has.
    pub fn text(&self, writer: MachineId, blob: &BlobRef) -> Result<Vec<u8>, Problem> {
        self.private_text(blob).map_or_else(|| self.read(writer, blob), Ok)
    }

    /// Whether the text of a large value that `writer` has logged is at hand, privately or in the folder.
    /// It checks no hash.
    pub fn has_text(&self, writer: MachineId, blob: &BlobRef) -> bool {
        self.has_private_copy(blob) || self.has_arrived(writer, blob)
    }

    /// Whether a large value of this machine's has a private copy, and is not yet in the folder.
    pub fn is_only_private(&self, blob: &BlobRef) -> bool {
        self.has_private_copy(blob) && !self.has_arrived(self.me(), blob)
    }

    fn has_private_copy(&self, blob: &BlobRef) -> bool {
        self.copies_of(blob).any(|path| self.has_copy(&path, blob))
    }

    /// A good private copy, if there is one. A damaged one is removed, so that it is made again.
    pub fn private_text(&self, blob: &BlobRef) -> Option<Vec<u8>> {
        self.copies_of(blob).find_map(|path| {
            let text = self.host.fs.read(&path, MAX_VALUE_BYTES as u64).ok()?;
            if Sha256::of(&text) == blob.sha256 {
                return (text.len() as u64 == blob.size).then_some(text);
            }
            tracing::warn!("{} is damaged, and is not used", path.display());
            // If it stays, it only fails again.
            let _ = self.host.fs.remove_file(&path);
            None
        })
    }

    /// Where there may be a copy. The journals' directories are listed only if the cache's copy will not do.
    fn copies_of(&self, blob: &BlobRef) -> impl Iterator<Item = PathBuf> {
        let journals = &self.shared.texts.of_journals;
        let name = blob.sha256.to_string();
        let days = std::iter::once(()).flat_map(|()| self.host.fs.list(journals).unwrap_or_default());
        std::iter::once(self.cached_copy(blob)).chain(days.map(move |day| journals.join(day).join(&name)))
    }

    fn cached_copy(&self, blob: &BlobRef) -> PathBuf {
        self.shared.texts.of_cache.join(blob.sha256.to_string())
    }

    fn has_copy(&self, path: &Path, blob: &BlobRef) -> bool {
        self.host.fs.stat(path).is_ok_and(|found| found.len == blob.size)
    }

    fn write_copy(&self, dir: &Path, blob: &BlobRef, text: &[u8]) -> Result<()> {
        let path = dir.join(blob.sha256.to_string());
        self.host.fs.create_private_dirs(dir).at("create", dir)?;
        self.host.fs.replace(&path, text).at("write", &path)
    }

    /// Takes the text of a large value that is about to be committed. The folder is not touched.
    pub fn take_new_text(&self, whole: &[u8]) -> Result<BlobRef> {
        let mut unread = whole;
        let mut chunker = Chunker::new(self.sizes);
        while chunker.fill(&mut unread).expect("reading memory cannot fail") {
            chunker.cut(&mut |_, _| Ok(()))?;
        }
        let blob = chunker.end(&mut |_, _| Ok(()))?;
        self.write_copy(&self.shared.texts.of_cache, &blob, whole)?;
        Ok(blob)
    }

    /// Gives the journal of `day` its durable copy of a new value.
    pub fn keep_new_text(&self, day: Day, blob: &BlobRef) -> Result<()> {
        let vanished = || {
            let path = self.cached_copy(blob);
            Error::new(ErrorKind::Io, format_args!("cannot read back {}; try again", path.display()))
        };
        self.write_journal_copy(day, blob, &self.private_text(blob).ok_or_else(vanished)?)
    }

    /// The same for a value of this machine's objects that is logged again. One that is lost has no copy to keep.
    pub fn keep_text_again(&self, day: Day, blob: &BlobRef) -> Result<()> {
        let Some(text) = self.text_to_copy(self.me(), blob) else { return Ok(()) };
        self.write_journal_copy(day, blob, &text)?;
        if self.has_copy(&self.cached_copy(blob), blob) {
            return Ok(());
        }
        self.write_copy(&self.shared.texts.of_cache, blob, &text)
    }

    fn write_journal_copy(&self, day: Day, blob: &BlobRef, text: &[u8]) -> Result<()> {
        let dir = self.shared.texts.of_journals.join(format!("{}-{day}", self.me()));
        self.write_copy(&dir, blob, text)?;
        self.host.fs.sync_dir_and_parents(&self.shared.texts.of_journals, 1).at("sync", &dir)
    }

    /// The text, if it can be had. A record from the folder may name a blob of any size, so one that is too large for a
    /// value is not read into memory.
    fn text_to_copy(&self, writer: MachineId, blob: &BlobRef) -> Option<Vec<u8>> {
        if blob.size <= MAX_VALUE_BYTES as u64 { self.text(writer, blob).ok() } else { None }
    }

    /// Gives the cache its copy of a live value, unless it has one or the text is nowhere to be had.
    pub fn cache_text(&self, writer: MachineId, blob: &BlobRef) -> Result<()> {
        if self.has_copy(&self.cached_copy(blob), blob) {
            return Ok(());
        }
        let Some(text) = self.text_to_copy(writer, blob) else { return Ok(()) };
        self.write_copy(&self.shared.texts.of_cache, blob, &text)
    }

    /// Removes the cache's copies of all values but the `live` ones.
    pub fn forget_cached_texts(&self, live: &BTreeSet<Sha256>) -> Result<()> {
        self.remove_files(&self.shared.texts.of_cache, |name| {
            name.parse().is_ok_and(|digest| live.contains(&digest))
        })
    }

    /// Removes the copies that went with journals which are gone.
    pub fn forget_journal_texts(&self, has_journal: impl Fn(MachineId, Day) -> Result<bool>) -> Result<()> {
        let journals = &self.shared.texts.of_journals;
        for name in if_present(self.host.fs.list(journals)).at("list", journals)?.unwrap_or_default() {
            let Some((machine, day)) = name.split_once('-') else { continue };
            if let (Ok(machine), Ok(day)) = (machine.parse(), day.parse())
                && !has_journal(machine, day)?
            {
                let dir = journals.join(&name);
                self.remove_files(&dir, |_| false)?;
                self.host.fs.remove_dir(&dir).at("remove", &dir)?;
            }
        }
        Ok(())
    }

    fn remove_files(&self, dir: &Path, stays: impl Fn(&str) -> bool) -> Result<()> {
        let names = if_present(self.host.fs.list(dir)).at("list", dir)?.unwrap_or_default();
        for path in names.iter().filter(|name| !stays(name)).map(|name| dir.join(name)) {
            if_present(self.host.fs.remove_file(&path)).at("remove", &path)?;
        }
        Ok(())
    }

    /// Writes those of a large value's objects that this machine's store lacks or has damaged, from a private copy.
    /// `None` if there is no such copy.
    pub fn publish_text(&self, blob: &BlobRef) -> Result<Option<Staged>> {
        let Some(text) = self.private_text(blob) else { return Ok(None) };
        let mut writer = BlobWriter::new(self)?;
        writer.read_from(&mut &text[..])?;
        // Text that was cut with other sizes comes out under another name.
        if writer.end_blob()? != *blob {
            return Ok(None);
        }
        let staged = writer.finish()?;
        if let Some(fingerprint) = self.fingerprint_of(blob) {
            let name = blob.manifest.to_string();
            self.folder.verified().remember(Check::LargeValue, &name, fingerprint, Hash::default());
        }
        Ok(Some(staged))
    }

    /// Whether the files that hold one of this machine's large values are as they were when it was published.
    pub fn is_as_published(&self, blob: &BlobRef) -> bool {
        let remembered = self.folder.verified().recall(Check::LargeValue, &blob.manifest.to_string());
        remembered.is_some_and(|(fingerprint, _)| Some(fingerprint) == self.fingerprint_of(blob))
    }

    /// Has the next attempt to publish a large value look at all its objects.
    pub fn forget_published(&self, blob: &BlobRef) {
        self.folder.verified().forget(Check::LargeValue, &blob.manifest.to_string());
    }

    /// The same for every large value but these.
    pub fn forget_published_except(&self, blobs: &[BlobRef]) -> Result<()> {
        let names: BTreeSet<_> = blobs.iter().map(|blob| blob.manifest.to_string()).collect();
        self.folder.verified().retain(Check::LargeValue, "", |name| names.contains(name))
    }

    /// Stands for how the files that hold a blob of this machine look now; `None` if one is missing.
    fn fingerprint_of(&self, blob: &BlobRef) -> Option<Fingerprint> {
        let mut resolver = Resolver::new(self, self.me(), self.catalog(self.me()));
        let mut fingerprint = Fingerprint::NO_FILES;
        let walked = BlobWalk::each(blob, &mut resolver, |resolver, digest| {
            let version = resolver.search_afresh(digest, |resolver, place| {
                self.folder.stat(&resolver.file_name(digest, &place))
            })?;
            fingerprint = fingerprint.and(version.fingerprint());
            Ok::<_, Problem>(())
        });
        walked.is_ok().then_some(fingerprint)
    }
}
