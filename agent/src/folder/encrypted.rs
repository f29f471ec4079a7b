//! Where an encrypted store differs from a plain one: which files have pages, whose files are read, and which names are hidden.

use std::io;
use std::path::Path;
use std::sync::Arc;

use leaflog_format::encryption::{PageSize, Standing, names};
use leaflog_format::packlog::{self, repository_dir, repository_id};
use leaflog_format::{Hash, MachineId, Period};

use super::output::Output;
use super::page_reader::PageReader;
use super::{FileVersion, Folder, FolderFile, Role, original_of};
use crate::error::Error;
use crate::host::Stat;
use crate::keyring::Keyring;
use crate::problem::{Problem, Reason};

/// How one handle on an encrypted store treats its files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// They have pages, and the logs and indexes of a machine that is shut out are not read.
    Members,
    /// Those are read too.
    AlsoShutOut,
    /// They are read and written as they are stored.
    AsStored,
}

impl Folder {
    /// The encrypted store within this folder to which `keyring` belongs.
    pub fn encrypted_with(self, keyring: Arc<Keyring>) -> Self {
        let store = self.within_store(keyring.keys().store());
        Self { keyring: Some(keyring), ..store }
    }

    /// The keys, if the store is encrypted.
    pub fn keyring(&self) -> Option<&Arc<Keyring>> {
        self.keyring.as_ref()
    }

    pub fn is_encrypted(&self) -> bool {
        self.keyring.is_some()
    }

    /// The directory from which the names of files count. For a plain store, that is the folder.
    pub fn store_dir(&self) -> &Path {
        &self.dir
    }

    /// The same within the folder, with a slash at its end. For a plain store it is empty.
    pub fn store_prefix(&self) -> String {
        self.keyring
            .as_ref()
            .map(|keyring| names::store_dir(keyring.keys().store()) + "/")
            .unwrap_or_default()
    }

    /// A handle that reads and writes no pages.
    pub(super) fn as_stored(&self) -> Self {
        Self { access: Access::AsStored, ..self.clone() }
    }

    /// A handle for an heir, who must hold all that it reads of a machine that is shut out against what it verified before.
    pub fn with_shut_out_machines(&self) -> Self {
        Self { access: Access::AlsoShutOut, ..self.clone() }
    }

    /// Whether another machine has stopped being a member. Nothing new is read of it.
    pub fn is_shut_out(&self, machine: MachineId) -> bool {
        self.keyring.as_ref().is_some_and(|keyring| keyring.keys().is_shut_out(machine))
    }

    /// Whether that is for good.
    pub fn is_removed(&self, machine: MachineId) -> bool {
        let Some(keys) = self.keyring.as_ref().map(|keyring| keyring.keys()) else { return false };
        keys.is_shut_out(machine) && keys.roster().standing(keys.machines()[&machine]) == Standing::Removed
    }

    /// Why this machine may not write to the store, if that is for want of membership.
    pub fn refusal_of_non_member(&self) -> Option<Error> {
        let keys = self.keyring.as_ref()?.keys();
        let approve = format_args!("run `agent machine approve {}` on a member", keys.machine_code());
        let why = match keys.standing() {
            Standing::Member if keys.may_write() => return None,
            Standing::Member if keys.has_too_many_members() => {
                "the store has too many members to take another; remove the machine that admitted them, with `agent machine remove NAME`".into()
            }
            Standing::Member => "this machine has been approved, but its keys have yet to arrive".into(),
            Standing::Stranger => {
                format!("this machine waits for approval; {approve}, and let the folder sync")
            }
            Standing::CutOff => format!("the machine that admitted this one has been removed; {approve}"),
            Standing::Removed => {
                "this machine has been removed from the store; to join anew, save what only it has with \
                `agent export DIR --allow-incomplete`, and run `agent store forget` and `agent init DIR --join`"
                    .into()
            }
        };
        Some(Error::refused(why))
    }

    /// The keys and the machine that go with the pages of a file, if it has pages.
    fn pages_of(&self, name: &str) -> Option<(&Arc<Keyring>, MachineId)> {
        self.keyring
            .as_ref()
            .filter(|_| self.access != Access::AsStored)
            .and_then(|keyring| Some((keyring, names::signer_of(name)?)))
    }

    pub(super) fn has_pages(&self, name: &str) -> bool {
        self.pages_of(name).is_some()
    }

    /// The name that a file's pages are bound to: the one that it is to get, or that of its original, or else its own.
    fn bound_name(&self, name: &str) -> String {
        let destination = self.memory.destinations.lock().get(name).cloned();
        destination.or_else(|| original_of(name)).unwrap_or_else(|| name.into())
    }

    /// Describes a file by the length of its plaintext.
    pub(super) fn version_of(&self, name: &str, stat: Stat) -> FileVersion {
        FileVersion(Stat { len: self.plain_len(name, stat.len), ..stat })
    }

    pub(super) fn plain_len(&self, name: &str, stored_len: u64) -> u64 {
        if self.has_pages(name) {
            PageSize::of(&self.bound_name(name)).plain_len(stored_len)
        } else {
            stored_len
        }
    }

    /// Has a file that is open as it is stored give its plaintext.
    pub(super) fn decrypting(&self, file: FolderFile) -> Result<FolderFile, Problem> {
        let Some((keyring, machine)) = self.pages_of(&file.name) else { return Ok(file) };
        let keys = keyring.keys();
        let unknown = "no admission of its machine has arrived";
        let signer = keys.signer(machine).ok_or_else(|| Problem::unreadable(&file.name, unknown))?;
        // Objects and git's packs are held against hashes in records that were verified before, so nobody can change them.
        let role = Role::of(&file.name);
        let is_named_by_hash = role.is_in_object_store() || role == Role::Repository;
        if keys.is_shut_out(machine) && self.access == Access::Members && !is_named_by_hash {
            return Err(Problem::unreadable(&file.name, "its machine has been removed"));
        }
        let bound_name = self.bound_name(&file.name);
        let pages = PageReader::new(keyring.clone(), self.memory.clone(), bound_name, signer.verifier());
        Ok(FolderFile {
            version: self.version_of(&file.name, file.version.0),
            pages: Some(Box::new(pages)),
            ..file
        })
    }

    /// Where the bytes of a new file go that is or will be called `name`.
    pub(super) fn output_for(&self, name: &str) -> Output {
        self.pages_of(name)
            .map_or(Output::Plain(0), |(keyring, _)| Output::pages(keyring.clone(), name, None))
    }

    /// Where the bytes go that follow the `len` which a file has.
    pub(super) fn output_after(&self, name: &str, len: u64) -> Result<Output, Problem> {
        let Some((keyring, _)) = self.pages_of(name) else { return Ok(Output::Plain(len)) };
        if len == 0 {
            return Ok(self.output_for(name));
        }
        let file = self.open(name)?;
        let pages = file
            .pages
            .as_ref()
            .filter(|_| file.len() == len)
            .ok_or_else(|| file.problem(Reason::Mismatched))?;
        let last = pages.page_at(&*file.file, name, len)?;
        if last.plain.len() as u64 != len % PageSize::of(name).plain() as u64 {
            return Err(file.problem(Reason::Mismatched));
        }
        Ok(Output::pages(keyring.clone(), name, Some(&last)))
    }

    /// An encrypted store has no loose objects. Even to look for one would tell a file server the digest of some content.
    pub(super) fn must_be_safe_to_name(&self, name: &str) -> io::Result<()> {
        if self.is_encrypted() && name.contains("/objects/loose/") {
            Err(io::ErrorKind::NotFound.into())
        } else {
            Ok(())
        }
    }

    /// What a name has in the place of a hash whose input could be guessed. A machine gets the name key with its first data
    /// keys, so one that lacks it knows of nothing that has such a name.
    fn disguise(&self, hash: Hash) -> Hash {
        let disguised =
            self.keyring.as_ref().and_then(|keyring| Some(keyring.keys().name_key()?.disguise(hash)));
        disguised.unwrap_or(hash)
    }

    /// The name of the merged table that has this hash.
    pub fn merged_file(&self, period: Period, machine: MachineId, hash: Hash) -> String {
        period.merged_file(machine, self.disguise(hash))
    }

    /// Where `machine` keeps its pack logs of one epoch of a repository.
    pub fn repository_dir(&self, machine: MachineId, repository: &str, epoch: u32) -> String {
        repository_dir(machine, self.disguise(repository_id(repository, epoch)))
    }

    /// The names of a pack log and its index file.
    pub fn pack_log_files(&self, repository: &str, log: packlog::LogId) -> [String; 2] {
        log.files_in(&self.repository_dir(log.machine, repository, log.epoch))
    }

    /// Whether a pack whose bytes have the hash `found` is the one that its name calls `named`. In an encrypted store, that name
    /// is no hash. Each page is signed for it, so there any pack is right that can be read to its end.
    pub fn is_pack_as_named(&self, found: Hash, named: Hash) -> bool {
        self.is_encrypted() || found == named
    }
}
