//! Reads the plaintext of a file of an encrypted store. No byte is handed out before its page's signature has been checked.

use std::collections::VecDeque;
use std::sync::Arc;

use leaflog_format::Malformed;
use leaflog_format::encryption::{FileCipher, PagePlace, PageSize, SignedPage, TAG_BYTES, Tag, Verifier};
use parking_lot::Mutex;

use super::Memory;
use crate::host::File;
use crate::keyring::Keyring;
use crate::problem::{Problem, Reason};

/// Each open file keeps so many pages, since readers of indexes and packs come back to the same ones.
const RECENT_PAGES: usize = 4;
/// A page that fails is read again at most so often, for as long as it keeps changing.
const REREADINGS: usize = 8;

const NO_KEY: &str = "it is encrypted with a key that has not reached this machine; that comes once another machine has \
    synced, or from `agent init --join` with the recovery key";

/// A page that has passed its checks.
pub(super) struct Page {
    pub number: u64,
    pub previous: Tag,
    tag: Tag,
    pub plain: Vec<u8>,
}

pub(super) struct PageReader {
    keyring: Arc<Keyring>,
    memory: Arc<Memory>,
    /// The name that the pages are bound to. A conflict copy has that of its original.
    bound_name: String,
    size: PageSize,
    verifier: Verifier,
    cipher: Mutex<Option<Arc<FileCipher>>>,
    recent: Mutex<VecDeque<Arc<Page>>>,
}

impl PageReader {
    pub fn new(keyring: Arc<Keyring>, memory: Arc<Memory>, bound_name: String, verifier: Verifier) -> Self {
        let size = PageSize::of(&bound_name);
        Self {
            keyring,
            memory,
            bound_name,
            size,
            verifier,
            cipher: Mutex::default(),
            recent: Mutex::default(),
        }
    }

    /// Fills `into` from `offset`. If a page fails, the error says how many bytes came before that. `name` is for messages.
    pub fn read(
        &self,
        file: &(dyn File + 'static),
        name: &str,
        offset: u64,
        into: &mut [u8],
    ) -> Result<(), (usize, Problem)> {
        let mut done = 0;
        while done < into.len() {
            let at = offset + done as u64;
            let page = self.page_at(file, name, at).map_err(|problem| (done, problem))?;
            let available = page.plain.get((at % self.size.plain() as u64) as usize..).unwrap_or_default();
            if available.is_empty() {
                return Err((done, Problem::new(name, Reason::Short)));
            }
            let len = available.len().min(into.len() - done);
            into[done..done + len].copy_from_slice(&available[..len]);
            done += len;
        }
        Ok(())
    }

    /// The page that holds the plaintext at `offset`. At the file's end, that is its last page, which may be empty.
    pub fn page_at(
        &self,
        file: &(dyn File + 'static),
        name: &str,
        offset: u64,
    ) -> Result<Arc<Page>, Problem> {
        let number = self.size.page_at(offset);
        let recent = |wanted| self.recent.lock().iter().find(|page| page.number == wanted).cloned();
        if let Some(page) = recent(number) {
            return Ok(page);
        }
        let page = Arc::new(self.read_page(file, name, number)?);
        // The file may have been changed in place since the page before was read.
        if number.checked_sub(1).and_then(recent).is_some_and(|before| before.tag != page.previous) {
            return Err(Problem::new(name, Reason::Mismatched));
        }
        let mut recent = self.recent.lock();
        recent.truncate(RECENT_PAGES - 1);
        recent.push_front(page.clone());
        Ok(page)
    }

    /// An append rewrites a log's last page in place, so a reader may meet half of each version. After a failure, it therefore
    /// waits for any append of this process, and reads again until the bytes stand still.
    fn read_page(&self, file: &(dyn File + 'static), name: &str, number: u64) -> Result<Page, Problem> {
        let lead = if number == 0 { 0 } else { TAG_BYTES };
        let start = self.size.start_of(number) - lead as u64;
        let read =
            || file.read_vec(start, lead + self.size.stored()).map_err(|error| Problem::io(name, &error));
        let mut stored = read()?;
        let mut opened = self.open(name, number, &stored);
        for _ in 0..REREADINGS {
            if opened.is_ok() {
                break;
            }
            let again = {
                let _no_append = self.memory.appending.read();
                read()?
            };
            if again == stored {
                break;
            }
            stored = again;
            opened = self.open(name, number, &stored);
        }
        opened
    }

    /// `stored` is a page, after the tag of the one before it if there is one.
    fn open(&self, name: &str, number: u64, stored: &[u8]) -> Result<Page, Problem> {
        let malformed = |why| Problem::malformed(name, why);
        let split = if number == 0 { Some((&Tag::default(), stored)) } else { stored.split_first_chunk() };
        let (&previous, stored) = split.ok_or_else(|| malformed(Malformed::Short))?;
        let keys = self.keyring.keys();
        let place = PagePlace { store: keys.store(), file: &self.bound_name, number, previous };
        let page = SignedPage::parse(place, stored).map_err(malformed)?;
        if !self.keyring.is_signed(&page, &self.verifier) {
            return Err(Problem::new(name, Reason::Mismatched));
        }
        let known = self.cipher.lock().clone().filter(|cipher| cipher.key_id() == page.key_id);
        let cipher = match known {
            Some(cipher) => cipher,
            None => {
                // Its writer has signed it, so it is no damage, and must never be written over as if it were.
                let key = keys.data_key(page.key_id).ok_or_else(|| Problem::unreadable(name, NO_KEY))?;
                let cipher = Arc::new(FileCipher::new(key, keys.store(), &self.bound_name));
                self.cipher.lock().insert(cipher).clone()
            }
        };
        Ok(Page { number, previous, tag: page.tag, plain: cipher.open(&page).map_err(malformed)? })
    }
}
