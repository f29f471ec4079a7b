//! The top of the folder, which shows what kinds of store it holds.

use leaflog_format::encryption::{StoreId, names};
use leaflog_format::names::MACHINES;

use super::Folder;
use crate::error::{IoContext, Result};
use crate::host::{FileKind, if_present};

/// Which stores a folder shows. Anyone who can write to the folder can change that, so it never decides how a machine that
/// has joined reads or writes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    /// Whether the directory of a plain store is there, and has anything in it.
    pub has_plain_store: bool,
    /// Whether a regular file stands in the place of that directory.
    pub has_marker: bool,
    pub encrypted_stores: Vec<StoreId>,
}

impl Folder {
    pub fn layout(&self) -> Result<Layout> {
        let list = |name: &str| {
            let dir = self.root.join(name);
            if_present(self.fs.list(&dir)).at("read", &dir).map(Option::unwrap_or_default)
        };
        let marker = self.root.join(names::MARKER);
        let kind = if_present(self.fs.stat(&marker)).at("examine", &marker)?.map(|found| found.kind);
        Ok(Layout {
            has_plain_store: kind.is_some_and(|kind| kind != FileKind::File) && !list(MACHINES)?.is_empty(),
            has_marker: kind == Some(FileKind::File),
            encrypted_stores: list(names::STORES)?.iter().filter_map(|name| name.parse().ok()).collect(),
        })
    }

    /// Whether the folder is meant for an encrypted store, even if only its marker has arrived.
    pub fn shows_encryption(&self) -> Result<bool> {
        let marker = self.fs.read(&self.root.join(names::MARKER), names::MARKER_TEXT.len() as u64);
        Ok(marker.is_ok_and(|text| text == names::MARKER_TEXT.as_bytes())
            || !self.layout()?.encrypted_stores.is_empty())
    }

    /// What a machine of a plain store has to be told if an encrypted one has arrived beside it. Its owner has probably meant to
    /// join that one, and came too early.
    pub fn warning_of_encrypted_neighbour(&self) -> Option<String> {
        let has_one =
            !self.is_encrypted() && self.layout().is_ok_and(|layout| !layout.encrypted_stores.is_empty());
        has_one.then(|| "the folder also holds an encrypted store, but all that this machine writes there is plaintext".into())
    }

    /// The directory of one of the encrypted stores, for reading its key files before this machine has any keys.
    pub fn within_store(&self, store: StoreId) -> Self {
        let mut dir = self.root.to_path_buf();
        dir.extend(names::store_dir(store).split('/'));
        Self { dir: dir.into(), ..self.clone() }
    }

    /// Writes the marker, unless it is there or a plain store is. Every machine writes the same bytes.
    pub fn put_marker(&self) -> Result<()> {
        let layout = self.layout()?;
        if layout.has_marker || layout.has_plain_store {
            return Ok(());
        }
        let path = self.root.join(names::MARKER);
        super::write::create_dirs(&*self.fs, &self.root).at("create", &self.root)?;
        if_present(self.fs.remove_dir(&path)).at("remove", &path)?;
        self.fs.replace(&path, names::MARKER_TEXT.as_bytes()).at("write", &path)
    }
}
