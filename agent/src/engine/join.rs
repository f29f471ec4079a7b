//! Becoming a member of a store.

use std::io;
use std::path::Path;

use leaflog_format::{FORMAT, MachineFile, MachineId, names};

use super::Engine;
use super::state::State;
use super::whereabouts::{ComputerId, create_anchor};
use crate::error::{Error, ErrorKind, IoContext, Result};
use crate::folder::Folder;
use crate::host::{FileKind, Fs, Lock, if_present};
use crate::json::quote;
use crate::store::{Joined, Setup};

const MAX_NAME_BYTES: usize = 100;

pub(super) fn check_name(name: &str) -> Result<()> {
    if !name.trim().is_empty() && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control) {
        return Ok(());
    }
    let rule = format_args!("use 1 to {MAX_NAME_BYTES} bytes, on one line");
    Err(Error::invalid(format_args!("{} cannot name a machine: {rule}", quote(name))))
}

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

/// The state of a machine that has a new id, and has published nothing.
pub(super) fn new_state(setup: &Setup, name: String, predecessor: Option<MachineId>) -> Result<State> {
    let mut id = MachineId::default();
    setup.host.random.fill(&mut id.0).at("choose an id for", &setup.state)?;
    let anchor = create_anchor(setup)?;
    let machine = MachineFile { format: FORMAT, features: Vec::new(), id, predecessor };
    Ok(State::new(machine, ComputerId::of(&setup.host), anchor, name))
}

/// Creates a directory of the folder and its missing parents, durably.
pub(super) fn create_dirs(fs: &dyn Fs, path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent() else { return Ok(()) };
    match fs.create_dir(path, false) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            create_dirs(fs, parent)?;
            fs.create_dir(path, false)?;
        }
        made => made?,
    }
    fs.sync_dir(parent)
}

/// A link in its place would lead this machine's writes out of the folder.
fn check_machines_dir(setup: &Setup) -> Result<()> {
    let dir = setup.folder.join(names::MACHINES);
    match if_present(setup.host.fs.stat(&dir)).at("examine", &dir)? {
        Some(found) if found.kind != FileKind::Dir => {
            Err(Error::refused(format_args!("{} is not a real directory; move it away", dir.display())))
        }
        _ => Ok(()),
    }
}

pub(crate) fn joined_as(setup: &Setup) -> Result<Option<MachineId>> {
    Ok(State::load(&*setup.host.fs, &setup.state)?.map(|state| state.machine.id))
}

pub(crate) fn join(setup: &Setup, name: Option<&str>, join_only: bool) -> Result<Joined> {
    name.map(check_name).transpose()?;
    let fs = &*setup.host.fs;
    let folder_of = |machine| Folder::new(setup.host.fs.clone(), &setup.folder, machine);
    let is_member = |state: &State| state.head.counter > 0;
    if let Some(state) = State::load(fs, &setup.state)?.filter(is_member) {
        let folder = folder_of(state.machine.id);
        return if folder.is_present() { Ok(Joined::Already) } else { Err(folder.absent()) };
    }
    let machines_dir = setup.folder.join(names::MACHINES);
    let unreadable = |_| {
        Error::new(
            ErrorKind::Io,
            format_args!("cannot read {}; give this user access to it", machines_dir.display()),
        )
    };
    let others = folder_of(MachineId::default()).machines().map_err(unreadable)?;
    if join_only && others.is_empty() {
        let advice = "wait until the sync tool has brought it, or leave out --join to create one";
        return Err(Error::refused(format_args!("{} holds no store; {advice}", setup.folder.display())));
    }
    create_dirs(fs, &machines_dir).at("create", &machines_dir)?;
    fs.create_private_dirs(&setup.state).at("create", &setup.state)?;
    let held = lock(setup)?;
    let state = match State::load(fs, &setup.state)? {
        Some(state) if is_member(&state) => return Ok(Joined::Already),
        Some(unfinished) => unfinished,
        None => {
            let computer = || gethostname::gethostname().to_string_lossy().into_owned();
            let state = new_state(setup, name.map_or_else(computer, String::from), None)?;
            state.save(fs, &setup.state).map(|()| state)?
        }
    };
    let joined =
        if others.iter().any(|&other| other != state.machine.id) { Joined::Others } else { Joined::Created };
    let mut engine = Engine::start(setup.clone(), state, held)?;
    engine.create_own_dir()?;
    engine.prepare_day(engine.now().day());
    engine.announce(false)?;
    // There is nothing in the cache that is worth a sync.
    engine.cache_is_behind = false;
    Ok(joined)
}

impl Engine {
    pub(super) fn create_own_dir(&self) -> Result<()> {
        let dir = self.shared.folder.path(&names::machine_dir(self.me()));
        check_machines_dir(&self.setup)?;
        create_dirs(&*self.setup.host.fs, &dir).at("create", &dir)
    }
}
