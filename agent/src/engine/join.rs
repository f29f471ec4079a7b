//! Becoming a member of a store.

use leaflog_format::{FIRST_FORMAT, FORMAT, MachineId, names};

use super::Engine;
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::folder::Folder;
use crate::host::Lock;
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

pub(crate) fn join(setup: &Setup, name: Option<&str>, join_only: bool) -> Result<Joined> {
    name.map(check_name).transpose()?;
    let folder_of = |machine| Folder::new(setup.host.fs.clone(), &setup.folder, machine);
    if let Some(state) = State::load(setup)?.filter(State::has_joined) {
        let folder = folder_of(state.id());
        return if folder.is_present() { Ok(Joined::Already) } else { Err(folder.absent()) };
    }
    // This machine has no id yet, and needs none to look at the folder.
    let folder = folder_of(MachineId::default());
    let others = folder.machines().map_err(|_| {
        let dir = folder.path(names::MACHINES);
        Error::new(ErrorKind::Io, format_args!("cannot read {}; give this user access to it", dir.display()))
    })?;
    if join_only && others.is_empty() {
        let advice = "wait until the sync tool has brought it, or leave out --join to create one";
        return Err(Error::refused(format_args!("{} holds no store; {advice}", setup.folder.display())));
    }
    if others.is_empty() {
        folder.create_machines_dir()?;
    }
    setup.host.fs.create_private_dirs(&setup.state).at("create", &setup.state)?;
    let held = lock(setup)?;
    let state = match State::load(setup)? {
        Some(state) if state.has_joined() => return Ok(Joined::Already),
        Some(unfinished) => unfinished,
        None => {
            let computer = || gethostname::gethostname().to_string_lossy().into_owned();
            let format = if others.is_empty() {
                setup.settings.format_of_new_store
            } else {
                format_of(&folder, &others)
            };
            let state = State::new(setup, name.map_or_else(computer, String::from), format, None)?;
            state.save(setup)?;
            state
        }
    };
    let joined =
        if others.iter().any(|&other| other != state.id()) { Joined::Others } else { Joined::Created };
    let mut engine = Engine::start(setup.clone(), state, held)?;
    if engine.shared().folder.is_guest() {
        let folder = &engine.shared().folder;
        return if folder.is_present() { Ok(Joined::AsGuest) } else { Err(folder.absent()) };
    }
    match engine.shared().folder.create_own_dir() {
        Err(error) if joined == Joined::Others && (error.is_read_only() || error.is_out_of_space()) => {
            engine.writer.set_guest_of(&others)?;
            return Ok(Joined::AsGuest);
        }
        created => created?,
    }
    engine.writer.prepare_day(engine.now().day());
    engine.announce_writes()?;
    // The state has just been saved, and nothing in the cache is worth a sync.
    engine.saves_at_close = false;
    Ok(joined)
}
