//! Encrypted stores on disks in memory, and a way for tests to look into their files.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use leaflog::RecoveryKey;
use leaflog::internals::{File, Fs, Lock, Mapped, Stat};
use leaflog_format::encryption::{
    DataKey, FileCipher, Identity, KeyFile, KeyId, KeyName, PagePlace, PageSize, RecoverySecret, SignedPage,
    StoreId, Tag, names,
};

use crate::memfs::{Bytes, FOLDER};
use crate::world::Files;

/// Where a machine of an encrypted world has the top of its folder. The store's own directory lies at [`FOLDER`].
pub const TOP: &str = "/synced";

/// The recovery key of every encrypted world.
pub fn recovery_secret() -> RecoverySecret {
    RecoverySecret([7; 20].into())
}

/// The same, as apps hold it.
pub fn recovery_key() -> RecoveryKey {
    recovery_secret().text().parse().expect("a key reads back")
}

/// The id of the store that has this key.
pub fn store_id() -> StoreId {
    static ID: LazyLock<StoreId> = LazyLock::new(|| recovery_secret().root().id());
    *ID
}

/// Where the engine takes that store's directory to be.
pub fn store_dir() -> PathBuf {
    Path::new(TOP).join(names::store_dir(store_id()))
}

/// A disk on which [`FOLDER`] is mounted at the [`store_dir`]. So a test names the files of an encrypted store just as it
/// names those of a plain one.
pub struct MountedStore(pub Arc<dyn Fs>);

fn on_disk(path: &Path) -> PathBuf {
    static STORE_DIR: LazyLock<PathBuf> = LazyLock::new(store_dir);
    path.strip_prefix(&*STORE_DIR).map_or(path.into(), |within| Path::new(FOLDER).join(within))
}

impl Fs for MountedStore {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.0.open(&on_disk(path))
    }

    fn open_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.0.open_write(&on_disk(path))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        self.0.stat(&on_disk(path))
    }

    fn is_dataless(&self, path: &Path) -> bool {
        self.0.is_dataless(&on_disk(path))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.list(&on_disk(dir))
    }

    fn create_dir(&self, path: &Path, private: bool) -> io::Result<()> {
        self.0.create_dir(&on_disk(path), private)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(&on_disk(from), &on_disk(to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(&on_disk(path))
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        self.0.remove_dir(&on_disk(path))
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        self.0.sync_dir(&on_disk(path))
    }

    fn map(&self, path: &Path) -> io::Result<Mapped> {
        self.0.map(path)
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        self.0.try_lock(path)
    }
}

/// Whether a name in the store's directory is that of a key file.
pub fn is_key_file(name: &str) -> bool {
    name.contains("/keys/")
}

/// Decrypts files with whichever keys one identity can get out of the key files that it is shown. It checks no signature,
/// and follows no rule on who is a member.
pub struct Decryptor {
    identity: Identity,
    name: KeyName,
    keys: BTreeMap<KeyId, DataKey>,
    key_files_tried: BTreeMap<String, Bytes>,
    /// The versions of each file that were last asked for, each with its plaintext.
    recent: BTreeMap<String, Vec<(Bytes, Bytes)>>,
}

impl Decryptor {
    /// One that has only this identity.
    pub fn of(identity: Identity) -> Self {
        let name = identity.public_keys().name();
        Self {
            identity,
            name,
            keys: BTreeMap::new(),
            key_files_tried: BTreeMap::new(),
            recent: BTreeMap::new(),
        }
    }

    /// Takes every key that is sealed to it in any of these files.
    pub fn learn<'a>(&mut self, files: impl IntoIterator<Item = (&'a String, &'a Bytes)>) {
        for (name, bytes) in files.into_iter().filter(|(name, _)| is_key_file(name)) {
            if self.key_files_tried.insert(name.clone(), bytes.clone()).is_some_and(|tried| tried == *bytes) {
                continue;
            }
            let Ok(file) = KeyFile::decode(bytes, store_id()) else { continue };
            if file.key_ids.iter().any(|id| !self.keys.contains_key(id)) {
                let opened = file.open(self.name, &self.identity).into_iter().flat_map(|keys| keys.data_keys);
                self.keys.extend(opened.map(|key| (key.id(), key)));
                self.recent.clear();
            }
        }
    }

    /// Whether it has got the key with this id.
    pub fn has_key(&self, id: KeyId) -> bool {
        self.keys.contains_key(&id)
    }

    /// The plaintext of a file, up to the first page that it cannot decrypt.
    pub fn plaintext(&mut self, name: &str, stored: &Bytes) -> Bytes {
        let known = self.recent.get(name).and_then(|versions| versions.iter().find(|(old, _)| old == stored));
        if let Some((_, plain)) = known {
            return plain.clone();
        }
        let mut plain = Vec::new();
        let mut previous = Tag::default();
        for (number, page) in (0..).zip(stored.chunks(PageSize::of(name).stored())) {
            let place = PagePlace { store: store_id(), file: name, number, previous };
            let Ok(page) = SignedPage::parse(place, page) else { break };
            let Some(key) = self.keys.get(&page.key_id) else { break };
            let Ok(bytes) = FileCipher::new(key, store_id(), name).open(&page) else { break };
            plain.extend(bytes);
            previous = page.tag;
        }
        let plain = Bytes::new(plain);
        self.recent.entry(name.into()).or_default().push((stored.clone(), plain.clone()));
        plain
    }

    /// The same files, with the plaintext of each that has pages.
    pub fn decrypt(&mut self, files: &Files) -> Files {
        self.learn(files);
        let plain = |(name, bytes): (&String, &Bytes)| match names::signer_of(name) {
            Some(_) => (name.clone(), self.plaintext(name, bytes)),
            None => (name.clone(), bytes.clone()),
        };
        files.iter().map(plain).collect()
    }
}
