//! The keys of an encrypted store, and all that this machine knows of who belongs to it.
//!
//! They rest in one private file of the state, `keys.json`. A change is durable before anything acts on it, and what is known
//! only grows. The keyring never touches the folder: [`Folder`](crate::folder::Folder) hands it the key files that it finds.

mod exchange;
mod keys;

use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use leaflog_format::encryption::{Secret, SignedPage, Statement, StoreId, StoreRoot, Verifier, derive};
use leaflog_format::{MachineId, decode_checked, encode_checked};
use lru::LruCache;
use parking_lot::Mutex;
use zeroize::Zeroizing;

pub(crate) use self::keys::Keys;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::host::{Host, if_present};
use crate::settings::Setup;

const MAX_FILE_BYTES: u64 = 1 << 30;
/// To check a page's signature takes several times as long as to decrypt it, so this many pages are remembered as checked.
const CHECKED_PAGES: usize = 4096;

const REJOIN_ADVICE: &str = "put back a good copy, or else leave neither keys.json nor state.json there, and join again with \
    `agent init DIR --join`; `agent doctor --repair` then publishes any writes that were still queued";

pub(crate) struct Keyring {
    host: Host,
    path: PathBuf,
    keys: ArcSwap<Keys>,
    /// Held from reading the keys until their changed version is in use.
    changing: Mutex<()>,
    checked_pages: Mutex<LruCache<[u8; 32], ()>>,
}

impl Keyring {
    fn path(setup: &Setup) -> PathBuf {
        setup.state.join("keys.json")
    }

    fn holding(setup: &Setup, keys: Keys) -> Arc<Self> {
        Arc::new(Self {
            host: setup.host.clone(),
            path: Self::path(setup),
            keys: ArcSwap::from_pointee(keys),
            changing: Mutex::default(),
            checked_pages: Mutex::new(LruCache::unbounded()),
        })
    }

    /// Makes and saves the keys of a new machine, which nobody has admitted yet. The `statements` have been checked.
    pub fn create(setup: &Setup, root: StoreRoot, statements: Vec<Statement>) -> Result<Arc<Self>> {
        let mut secret = Secret(Zeroizing::default());
        setup.host.random.fill(&mut *secret.0).at("make keys for", &setup.state)?;
        let keyring = Self::holding(setup, Keys::new(root, statements, secret));
        keyring.save(&keyring.keys())?;
        Ok(keyring)
    }

    /// The keyring in the state, if there is one.
    pub fn load(setup: &Setup) -> Result<Option<Arc<Self>>> {
        let path = Self::path(setup);
        let Some(bytes) = if_present(setup.host.fs.read(&path, MAX_FILE_BYTES)).at("read", &path)? else {
            return Ok(None);
        };
        let saved = decode_checked(&Zeroizing::new(bytes)).map_err(|why| {
            Error::new(
                ErrorKind::Damaged,
                format_args!("{} is damaged ({why}); {REJOIN_ADVICE}", path.display()),
            )
        })?;
        Ok(Some(Self::holding(setup, Keys::from_saved(saved))))
    }

    /// The keyring of a state that says it belongs to `store`. To go on without one would mean writing plaintext.
    pub fn load_for(setup: &Setup, store: StoreId) -> Result<Arc<Self>> {
        Self::load(setup)?.filter(|keyring| keyring.keys().store() == store).ok_or_else(|| {
            let path = Self::path(setup);
            let what = format_args!("{} is missing, or is another store's", path.display());
            Error::new(ErrorKind::Damaged, format_args!("{what}; {REJOIN_ADVICE}"))
        })
    }

    fn save(&self, keys: &Keys) -> Result<()> {
        let bytes = Zeroizing::new(encode_checked(&keys.to_saved()));
        let saved = self.host.fs.replace_with(&self.path, |file| {
            file.make_private()?;
            file.write_at(&bytes, 0)
        });
        saved.at("write", &self.path)
    }

    /// What is known now.
    pub fn keys(&self) -> Arc<Keys> {
        self.keys.load_full()
    }

    /// Makes a change durable, and then takes it into use. After an error nothing has changed.
    pub fn change<T>(&self, change: impl FnOnce(&mut Keys) -> Result<T>) -> Result<T> {
        let _one_at_a_time = self.changing.lock();
        let before = self.keys();
        let mut keys = Keys::clone(&before);
        let outcome = change(&mut keys)?;
        keys.follow_removals(self.host.clock.now());
        if !keys.is_same_as(&before) {
            self.save(&keys)?;
            self.keys.store(Arc::new(keys));
        }
        Ok(outcome)
    }

    /// Makes a new id for this machine. It has the same keys as any earlier one, and so needs no approval.
    ///
    /// Twins from one snapshot may draw the same random bytes. So the id also depends on a `history` in which they differ.
    pub fn new_id(&self, history: &[u8]) -> Result<MachineId> {
        let mut random = [0; 16];
        self.host.random.fill(&mut random).at("choose an id for", &self.path)?;
        let salt = derive("salt", &[&random, self.host.id.as_bytes(), history]);
        self.change(|keys| Ok(keys.add_own_id(salt)))
    }

    /// Writes a new key file for `me`, if one is due. It only keeps the file, and the caller publishes it.
    pub fn renew_key_file(&self, me: MachineId) -> Result<()> {
        if !self.keys().is_key_file_due(me) {
            return Ok(());
        }
        let mut random = Zeroizing::new([0; 32]);
        self.host.random.fill(&mut *random).at("seal the keys in", &self.path)?;
        self.change(|keys| {
            keys.write_key_file(me, &random);
            Ok(())
        })
    }

    /// Whether a page is signed by `verifier`, which must be that of the machine in whose directory the page lies.
    pub fn is_signed(&self, page: &SignedPage, verifier: &Verifier) -> bool {
        let fingerprint = page.fingerprint();
        if self.checked_pages.lock().get(&fingerprint).is_some() {
            return true;
        }
        let is_signed = page.is_signed_by(verifier);
        if is_signed {
            let mut checked = self.checked_pages.lock();
            checked.put(fingerprint, ());
            if checked.len() > CHECKED_PAGES {
                checked.pop_lru();
            }
        }
        is_signed
    }
}
