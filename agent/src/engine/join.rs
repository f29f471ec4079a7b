//! Becoming a member of a store.

use std::path::{Path, PathBuf};

use leaflog_format::encryption::Standing;
use leaflog_format::{FIRST_FORMAT, FORMAT, MachineId, names};

use super::{Credential, Engine};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::folder::Folder;
use crate::host::Lock;
use crate::keyring::Keyring;
use crate::settings::Setup;
use crate::writer::{State, check_name};

/// What [`Setup::init`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Joined {
    /// The folder held no store.
    Created,
    /// It held other machines.
    Others,
    /// This machine was one of them.
    Already,
    /// It held other machines, but cannot be written, so this machine only reads it.
    AsGuest,
    /// It held an encrypted store, of which a member has yet to approve this machine.
    AwaitingApproval,
}

/// Keeps every other process from opening this machine's state.
pub(super) fn lock(setup: &Setup) -> Result<Lock> {
    let path = setup.state.join("lock");
    let busy = || {
        Error::new(
            ErrorKind::Busy,
            format_args!("another process has {} open; try again once it ends", setup.state.display()),
        )
    };
    setup.host.fs.try_lock(&path).at("lock", &path)?.ok_or_else(busy)
}

pub(crate) fn joined_as(setup: &Setup) -> Result<Option<MachineId>> {
    Ok(State::load(setup)?.map(|state| state.id()))
}

pub(crate) fn is_guest(setup: &Setup) -> Result<bool> {
    Ok(State::load(setup)?.is_some_and(|state| state.is_guest()))
}

/// This machine's store as it lies in the folder `root`, if the machine has an id.
pub(crate) fn own_folder(setup: &Setup, root: &Path) -> Result<Option<Folder>> {
    State::load(setup)?.map(|state| state.folder_in(setup, root)).transpose()
}

/// Where this machine's directory would be in the folder `root`, if it has an id. It needs no keys.
pub(crate) fn own_dir(setup: &Setup, root: &Path) -> Result<Option<PathBuf>> {
    Ok(State::load(setup)?.map(|state| {
        let folder = Folder::new(setup.host.fs.clone(), root, state.id());
        let store = state.encrypted_store().map(|store| folder.within_store(store));
        store.unwrap_or(folder).path(&names::machine_dir(state.id()))
    }))
}

/// The folder as it looks to a machine that has neither an id nor keys.
fn bare_folder(setup: &Setup) -> Folder {
    Folder::new(setup.host.fs.clone(), &setup.folder, MachineId::default())
}

/// Whether this state can go on in the store that `credential` leads to. One that has been removed cannot.
pub(crate) fn may_resume(setup: &Setup, credential: Option<&Credential>) -> Result<bool> {
    let keys = Keyring::load(setup)?.map(|keyring| keyring.keys());
    let wanted =
        credential.map(|credential| credential.store_in(&bare_folder(setup))).transpose()?.map(|it| it.root);
    Ok(keys.as_ref().is_none_or(|keys| keys.standing() != Standing::Removed)
        && wanted.is_none_or(|root| keys.is_some_and(|keys| keys.store() == root.id())))
}

/// Fails unless a credential leads to the store that this machine belongs to, if it has an id.
pub(crate) fn must_lead_to_own_store(setup: &Setup, credential: &Credential) -> Result<()> {
    let Some(store) = State::load(setup)?.map(|state| state.encrypted_store()) else { return Ok(()) };
    let is_own_key = credential.recovery_key().is_some_and(|key| Some(key.root().id()) == store);
    if is_own_key || Some(credential.store_in(&bare_folder(setup))?.root.id()) == store {
        return Ok(());
    }
    Err(Error::refused(format_args!(
        "this home has joined another store in {}; export what that holds, run `agent store forget`, and repeat this",
        setup.folder.display()
    )))
}

/// The format in which to join these machines. In doubt it is the first, from which this machine can still move on.
///
/// One machine of the newest format does not settle it, unless that tells of an upgrade: it may have been started on a folder
/// that the sync tool had yet to fill.
fn format_of(folder: &Folder, machines: &[MachineId]) -> u32 {
    let files: Vec<_> = machines.iter().filter_map(|&machine| folder.machine_file(machine).ok()).collect();
    // A file that this program cannot read is of a later format still.
    let is_upgraded = files.iter().any(|file| file.as_ref().is_none_or(|file| file.upgraded));
    let lowest = files.iter().flatten().map(|file| file.format).min();
    if is_upgraded { FORMAT } else { lowest.unwrap_or(FIRST_FORMAT) }
}

/// Creates or joins the store in the folder. Without a `credential` that is a plain one, unless the state has keys already.
pub(crate) fn join(
    setup: &Setup,
    name: Option<&str>,
    join_only: bool,
    credential: Option<&Credential>,
) -> Result<Joined> {
    name.map(check_name).transpose()?;
    credential.map(|credential| must_lead_to_own_store(setup, credential)).transpose()?;
    if let Some(state) = State::load(setup)?.filter(State::has_joined) {
        let folder = state.folder_in(setup, &setup.folder)?;
        if !folder.is_present() {
            return Err(folder.absent());
        }
        if folder.is_encrypted() {
            // A folder that cannot be written is still joined, and the status says that the marker is missing.
            let _ = folder.put_marker();
        }
        return Ok(Joined::Already);
    }
    let (folder, others, held) = if credential.is_some() || Keyring::load(setup)?.is_some() {
        enter_encrypted_store(setup, credential)?
    } else {
        enter_plain_store(setup, join_only)?
    };
    let state = match State::load(setup)? {
        Some(state) if state.has_joined() => return Ok(Joined::Already),
        Some(unfinished) => unfinished,
        None => {
            let computer = || gethostname::gethostname().to_string_lossy().into_owned();
            let format = match others[..] {
                _ if folder.is_encrypted() => FORMAT,
                [] => setup.settings.format_of_new_store,
                _ => format_of(&folder, &others),
            };
            let state = State::new(setup, &folder, name.map_or_else(computer, String::from), format, None)?;
            state.save(setup)?;
            state
        }
    };
    Engine::start(setup.clone(), state, held)?.show_itself(&others)
}

fn lock_new_state(setup: &Setup) -> Result<Lock> {
    setup.host.fs.create_private_dirs(&setup.state).at("create", &setup.state)?;
    lock(setup)
}

fn machines_in(folder: &Folder) -> Result<Vec<MachineId>> {
    folder.machines().map_err(|_| {
        let dir = folder.path(names::MACHINES);
        Error::new(ErrorKind::Io, format_args!("cannot read {}; give this user access to it", dir.display()))
    })
}

/// Returns the store, the machines that it has, and the lock on the state.
fn enter_plain_store(setup: &Setup, join_only: bool) -> Result<(Folder, Vec<MachineId>, Lock)> {
    let folder = bare_folder(setup);
    let others = machines_in(&folder)?;
    if folder.shows_encryption()? {
        return Err(Error::needs_credential(&setup.folder));
    }
    if join_only && others.is_empty() {
        let advice = "wait until the sync tool has brought it, or leave out --join to create one";
        return Err(Error::refused(format_args!("{} holds no store; {advice}", setup.folder.display())));
    }
    if others.is_empty() {
        folder.create_machines_dir()?;
    }
    Ok((folder, others, lock_new_state(setup)?))
}

/// The same for an encrypted store. It makes this machine's keys, unless an earlier attempt has, and takes in the key files.
fn enter_encrypted_store(
    setup: &Setup,
    credential: Option<&Credential>,
) -> Result<(Folder, Vec<MachineId>, Lock)> {
    let wanted = credential.map(|credential| credential.store_in(&bare_folder(setup))).transpose()?;
    let held = lock_new_state(setup)?;
    let keyring = match (Keyring::load(setup)?, wanted) {
        (Some(keyring), None) => keyring,
        (Some(keyring), Some(wanted)) if wanted.root.id() == keyring.keys().store() => {
            keyring.change(|keys| {
                keys.take_statements(&wanted.statements);
                Ok(())
            })?;
            keyring
        }
        (_, Some(wanted)) => Keyring::create(setup, wanted.root, wanted.statements)?,
        (None, None) => return Err(Error::needs_credential(&setup.folder)),
    };
    let folder = bare_folder(setup).encrypted_with(keyring);
    // Without a credential, only the folder can show that it is the right one.
    if credential.is_none() && folder.stat(names::MACHINES).is_err() {
        return Err(Error::refused(format_args!(
            "{} does not hold the encrypted store that this home has keys for; mount it or move it back",
            setup.folder.display()
        )));
    }
    if let Some(key) = credential.and_then(Credential::recovery_key) {
        folder.recover_keys(key)?;
    }
    folder.learn_keys()?;
    let others = machines_in(&folder)?;
    Ok((folder, others, held))
}

impl Engine {
    /// Creates this machine's directory and its first files, in a store that had the machines `found`.
    fn show_itself(mut self, found: &[MachineId]) -> Result<Joined> {
        let folder = self.shared().folder.clone();
        let joined =
            if found.iter().any(|&other| other != self.me()) { Joined::Others } else { Joined::Created };
        let may_only_read = |error: &Error| {
            joined == Joined::Others
                && !folder.is_guest()
                && (error.is_read_only() || error.is_out_of_space())
        };
        if self.writer.lacks_own_dir() {
            return if folder.is_present() { Ok(Joined::AsGuest) } else { Err(folder.absent()) };
        }
        let marked = if folder.is_encrypted() { folder.put_marker() } else { Ok(()) };
        match marked.and_then(|()| folder.create_own_dir()) {
            Err(error) if may_only_read(&error) => {
                self.writer.set_guest_of(found)?;
                return Ok(Joined::AsGuest);
            }
            created => created?,
        }
        self.writer.prepare_day(self.now().day());
        self.announce_writes()?;
        // The state has just been saved, and nothing in the cache is worth a sync.
        self.saves_at_close = false;
        Ok(if folder.is_guest() { Joined::AwaitingApproval } else { joined })
    }
}
