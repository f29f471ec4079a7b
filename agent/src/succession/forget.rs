//! Deletes the files of a machine that has been taken over, and again whenever they come back.
//!
//! The machine may not be dead after all, so a file is deleted only if a succession is known to cover it:
//!
//! - A log of a sealed day is covered by its day, and so is a merged table.
//! - A day's index is covered if it was never rewritten, or if a list says all that it does.
//! - An open log, an object or a pack log is covered if it was there when the machine was forgotten, and has not grown since.
//!   The records of the forgetting name those files.
//!
//! Nothing that a removed machine of an encrypted store has written is ever read again, so all of that is covered.
//!
//! The two JSON files and any key files stay, and so do the indexes of the root, the years and the months.

use std::collections::BTreeMap;

use leaflog_format::{Day, Hash, LogId, LogPart, MachineId, NodePath, Period, Position, RECORD_BYTES, names};
use serde::{Deserialize, Serialize};

use super::{do_duties, inherited_here};
use crate::batch::Batch;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Role;
use crate::git;
use crate::identity::Estate;
use crate::identity::estate::{put, value_at};
use crate::identity::lists::{self, List};
use crate::replica::Known;
use crate::store::{Published, Store};
use crate::verify::Level;

/// So many hex digits of the hash of a file's name stand for it.
const NAME_DIGITS: usize = 12;
const HEX_DIGITS: &str = "0123456789abcdef";

/// What [`Store::forget`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Forgotten {
    /// The id of the machine that is forgotten.
    pub id: String,
    /// Its name.
    pub name: String,
    /// How many of its files were deleted.
    pub files_deleted: u64,
    /// Their length.
    pub bytes_freed: u64,
    /// The length of what stays in its directory: its JSON files, its topmost indexes, and anything that is not covered.
    pub bytes_left: u64,
}

/// The greatest length at which each file is covered, by the [key](key_of) of its name.
type NamedFiles = BTreeMap<String, u64>;

fn key_of(name: &str) -> String {
    Hash::of(name.as_bytes()).to_string()[..NAME_DIGITS].into()
}

/// The files are named in parts, by the first digit of their keys, so that each part is a small value.
fn place_of_files(machine: MachineId, digit: char) -> NodePath {
    Estate::place_of_forgetting(machine).child("files").child(&digit.to_string())
}

impl Store {
    /// Deletes the files of a machine that this one has [taken over](Self::take_over), which is given by its name or id. The
    /// sync tool then deletes them on the other computers, and every machine deletes them again if they come back.
    ///
    /// # Errors
    ///
    /// [`Refused`](ErrorKind::Refused) unless this machine has taken over all that is announced of the other.
    /// [`Pending`](ErrorKind::Pending) until the store is complete, and each machine in use has acknowledged the copies.
    pub fn forget(&self, machine: &str) -> Result<Forgotten> {
        let _no_compaction = self.hold_compaction();
        self.catch_up()?;
        let machine = self.with_published(|now| {
            let (machine, known) = now.other_machine(machine)?;
            must_be_forgettable(now, machine, known).map(|()| machine)
        })?;
        // The copies are about to be the only ones.
        let mut problems = self.verify(Level::Content, false)?.problems;
        let now = self.published();
        let own_ids = now.survey.former_ids.iter().copied().chain([now.shared.folder.me()]);
        let own_dirs = Vec::from_iter(own_ids.map(names::machine_dir));
        problems.retain(|problem| own_dirs.iter().any(|dir| problem.file.starts_with(dir)));
        if let Some(problem) = problems.into_iter().next() {
            return Err(Error::from(problem).within("nothing is forgotten"));
        }
        let known = now.survey.machines.get(&machine).ok_or_else(|| now.shared.folder.absent())?;
        must_be_forgettable(&now, machine, known)?;
        let before = now.shared.folder.files_of(machine)?;
        // A pack may have come since a take-over that gave it up.
        git::inherit(self, machine, false)?;
        self.commit(forgetting(&now, machine, &known.estate.held.clone().unwrap_or_default(), &before)?)?;
        // No deletion may reach the folder without the record that explains it.
        self.flush()?;
        self.catch_up()?;
        let now = self.published();
        if !now.is_complete() {
            return Err(incomplete().within("its files are deleted at a later sync"));
        }
        do_duties(self, &now)?;
        self.flush()?;
        let after = now.shared.folder.files_of(machine)?;
        let deleted = || before.iter().filter(|(name, _)| !after.contains_key(*name));
        Ok(Forgotten {
            id: machine.to_string(),
            name: now.name_of(machine),
            files_deleted: deleted().count() as u64,
            bytes_freed: deleted().map(|(_, len)| len).sum(),
            bytes_left: after.values().sum(),
        })
    }
}

fn incomplete() -> Error {
    Error::new(ErrorKind::Pending, "the store is not complete here; `agent status` says what is missing")
}

fn must_be_forgettable(now: &Published, machine: MachineId, known: &Known) -> Result<()> {
    let name = now.name_of(machine);
    let take_over = format!("`agent machine take-over {machine}`");
    if !now.shared.folder.is_present() {
        return Err(now.shared.folder.absent());
    }
    if !inherited_here(now).contains(&machine) {
        return Err(Error::refused(match known.estate.successions.keys().next() {
            Some(&heir) => format!(
                "{name} was taken over by {}; forget it there, or take that over too",
                now.name_of(heir)
            ),
            None => {
                format!("{name} has not been taken over, and its data would be lost; run {take_over} first")
            }
        }));
    }
    if !now.is_complete() {
        return Err(incomplete());
    }
    if !known.estate.holds(&known.announced) {
        return Err(Error::refused(format_args!(
            "{name} has written more than was taken over; run {take_over} again"
        )));
    }
    let behind = peers_without_copies(now);
    if behind.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Pending,
        format_args!(
            "the copies have not been acknowledged by {}; run `agent sync` there and let the folder sync, or retire a \
             machine that is gone",
            behind.join(", ")
        ),
    ))
}

/// The names of the machines in use that have not acknowledged all of this one's copies. There is no time limit.
fn peers_without_copies(now: &Published) -> Vec<String> {
    let me = now.shared.folder.me();
    let mut copies = Position::default();
    for (heir, succession) in now.survey.machines.values().flat_map(|known| &known.estate.successions) {
        if *heir == me {
            copies.include(&succession.copies);
        } else if now.survey.former_ids.contains(heir) {
            copies.include(&now.written.last_write());
        }
    }
    let behind =
        now.survey.awaitable().filter(|&(id, known)| id != me && !known.acknowledged(me).covers(&copies));
    behind.map(|(id, _)| now.name_of(id)).collect()
}

/// The batch that forgets a machine up to `at`. `files` are those that its directory has now.
fn forgetting(
    now: &Published,
    machine: MachineId,
    at: &Position,
    files: &BTreeMap<String, u64>,
) -> Result<Batch> {
    let is_log_covered = |log: LogId| {
        let records = files.get(&log.file(LogPart::Records)).map_or(0, |len| len / RECORD_BYTES as u64);
        let covered = at.records(log.day, log.number);
        Some(log.day) > at.sealed && covered > 0 && u64::from(covered) >= records
    };
    let mut named = named_files(now, machine)?;
    for (name, &len) in files {
        let is_named = match Role::of(name) {
            Role::Log(log, _) => is_log_covered(log),
            role => role.is_in_object_store() || role == Role::Repository,
        };
        if is_named {
            let longest = named.entry(key_of(name)).or_default();
            *longest = len.max(*longest);
        }
    }
    let mut batch = Batch::new();
    batch.push(put(Estate::place_of_forgetting(machine).child("at"), at));
    for digit in HEX_DIGITS.chars() {
        let part = BTreeMap::from_iter(named.iter().filter(|(key, _)| key.starts_with(digit)));
        if !part.is_empty() {
            batch.push(put(place_of_files(machine, digit), &part));
        }
    }
    Ok(batch)
}

fn named_files(now: &Published, machine: MachineId) -> Result<NamedFiles> {
    let mut named = NamedFiles::new();
    for digit in HEX_DIGITS.chars() {
        named.extend(
            value_at::<NamedFiles>(&now.view(), &place_of_files(machine, digit))?.unwrap_or_default(),
        );
    }
    Ok(named)
}

/// Deletes the covered files of each machine that has been forgotten, and says of each whether any log or object is left. The
/// store must be complete, so that the heirs' copies are all here.
pub(super) fn delete_what_has_come_back(now: &Published) -> Result<BTreeMap<MachineId, bool>> {
    let mut leftovers = BTreeMap::new();
    for (&machine, known) in &now.survey.machines {
        let Some(forgotten) = &known.estate.forgotten else { continue };
        if !known.estate.holds(forgotten) {
            continue;
        }
        let named = named_files(now, machine)?;
        let mut covered = BTreeMap::new();
        let has_leftovers = leftovers.entry(machine).or_default();
        for (name, len) in now.shared.folder.files_of(machine)? {
            let is_covered = match Role::of(&name) {
                role if now.shared.folder.is_removed(machine) => role != Role::Other,
                Role::Log(log, _) if Some(log.day) <= forgotten.sealed => true,
                Role::Index(Period::Day(day)) => {
                    Some(day) <= forgotten.sealed && is_index_needless(now, machine, day)?
                }
                Role::MergedTable(_) => true,
                Role::Index(_) | Role::Other => false,
                _ => named.get(&key_of(&name)).is_some_and(|&longest| len <= longest),
            };
            *has_leftovers |= !is_covered && !matches!(Role::of(&name), Role::Index(_) | Role::Other);
            covered.extend(is_covered.then_some((name, len)));
        }
        now.shared.folder.delete_forgotten(machine, &covered)?;
    }
    Ok(leftovers)
}

/// Whether the index of a day that is in the folder tells of no gone entry that the lists do not.
fn is_index_needless(now: &Published, machine: MachineId, day: Day) -> Result<bool> {
    // One that cannot be read may be a later revision on its way.
    let Ok((index, first_hash)) = now.shared.folder.any_day_index(machine, day) else { return Ok(false) };
    if index.revision == 1 {
        return Ok(true);
    }
    let view = now.view();
    for writer in lists::writers(&view)?.into_keys() {
        let list = List::read(&view, writer, (machine, day))?;
        if list
            .is_some_and(|list| list.about.first_hash == first_hash && list.about.revision >= index.revision)
        {
            return Ok(true);
        }
    }
    Ok(false)
}
