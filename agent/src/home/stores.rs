//! The stores that a home has joined: which folder each is in, and what its user calls it.
//!
//! Each store has a directory with a random name under `state`, which stays where it is when the alias changes or the
//! folder moves. A forgotten store only loses its alias: joining it again resumes the same machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::config::Config;
use super::{Home, random_hex, write_private};
use crate::engine::{Credential, Joined};
use crate::error::{Error, IoContext, Result};
use crate::folder::resolve;
use crate::host::{OnWrite, Patient, if_present};
use crate::settings::{Settings, Setup};
use crate::store::Store;

const JOINED_FILE: &str = "joined.json";

/// One store of a home: what the home calls it, and where its folder, state and cache are.
#[derive(Clone)]
pub(crate) struct JoinedStore {
    /// It is empty if the store has been forgotten.
    pub alias: String,
    pub config: Config,
    pub setup: Setup,
}

/// The content of `joined.json`, in a store's state.
#[derive(Serialize, Deserialize)]
struct Record {
    alias: String,
    folder: PathBuf,
}

/// What a user may say about a store while joining it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Joining<'a> {
    /// What other machines are to call this one.
    pub name: Option<&'a str>,
    pub alias: Option<&'a str>,
    /// Refuses a folder that holds no store yet, and does not create one.
    pub join_only: bool,
    /// Takes a copy of a store's folder as that store's new place, though the original is still there.
    pub moves_to_copy: bool,
    /// Creates or joins an encrypted store, and refuses a plain one.
    pub credential: Option<&'a Credential>,
}

impl JoinedStore {
    /// Opens the store, but does not catch up. It fails at once while another process has it open.
    pub fn open(&self, on_write: OnWrite) -> Result<Store> {
        let mut setup = self.setup.clone();
        setup.host.fs = Arc::new(Patient::new(setup.host.fs, &setup.folder, on_write));
        setup.open()
    }

    /// Whether this machine's directory is in `folder`.
    pub fn is_in(&self, folder: &Path) -> Result<bool> {
        Ok(self.setup.own_dir_in(folder)?.is_some_and(|dir| dir.is_dir()))
    }

    /// Whether the home now knows this store in another folder.
    #[cfg(feature = "service")]
    pub fn has_moved(&self) -> bool {
        matches!(Record::read(&self.setup.state), Ok(Some(saved)) if saved.folder != self.setup.folder)
    }

    fn is_forgotten(&self) -> bool {
        self.alias.is_empty()
    }

    fn save_as_forgotten(&self) -> Result<()> {
        Self { alias: String::new(), ..self.clone() }.save()
    }

    fn save(&self) -> Result<()> {
        let record = Record { alias: self.alias.clone(), folder: self.setup.folder.clone() };
        let bytes = serde_json::to_vec(&record).map_err(|_| {
            Error::invalid(format_args!("the path {} is not Unicode; rename it", record.folder.display()))
        })?;
        self.setup.host.fs.create_private_dirs(&self.setup.state).at("create", &self.setup.state)?;
        write_private(&self.setup.state.join(JOINED_FILE), &bytes)
    }
}

impl Record {
    fn read(state: &Path) -> Result<Option<Self>> {
        let file = state.join(JOINED_FILE);
        let Some(bytes) = if_present(fs::read(&file)).at("read", &file)? else { return Ok(None) };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| {
            Error::refused(format_args!(
                r#"{} is damaged ({error}); it should read {{"alias": "NAME", "folder": "DIR"}}"#,
                file.display()
            ))
        })
    }
}

impl Home {
    fn place(&self, dir_name: &str, record: Record, config: &Config) -> JoinedStore {
        let config = config.clone().for_store(&record.alias);
        let mut settings = Settings::default();
        settings.history_window = config.history_window.unwrap_or(settings.history_window);
        settings.wide_index = config.wide_index.unwrap_or(settings.wide_index);
        settings.files_on_demand = config.files == Some(super::config::Files::OnDemand);
        settings.checks = config.check_intervals();
        let state = self.state.join(dir_name);
        let cache = self.cache.join(dir_name);
        let setup = Setup { host: self.host.clone(), folder: record.folder, state, cache, settings };
        JoinedStore { alias: record.alias, config, setup }
    }

    /// Every store, by alias, with the forgotten ones last.
    fn all_places(&self) -> Result<Vec<JoinedStore>> {
        let config = self.config()?;
        let mut places = Vec::new();
        for dir_name in
            if_present(self.host.fs.list(&self.state)).at("list", &self.state)?.unwrap_or_default()
        {
            if let Some(record) = Record::read(&self.state.join(&dir_name))? {
                places.push(self.place(&dir_name, record, &config));
            }
        }
        places.sort_by(|a, b| (a.is_forgotten(), &a.alias).cmp(&(b.is_forgotten(), &b.alias)));
        Ok(places)
    }

    /// Waits until no other process is changing the list of stores. The lock lasts until the file is dropped.
    fn lock(&self) -> Result<fs::File> {
        self.host.fs.create_private_dirs(&self.state).at("create", &self.state)?;
        let path = self.state.join("stores.lock");
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).open(&path).at("lock", &path)?;
        file.lock().at("lock", &path)?;
        Ok(file)
    }

    /// The store in `folder`, which the home joins if need be. If it has joined already, the folder may be missing.
    pub fn place_for(&self, folder: &Path, joining: Joining) -> Result<JoinedStore> {
        let folder = resolve(folder)?;
        self.check_apart(&folder)?;
        match find_by_folder(&self.all_places()?, &folder)? {
            Some(place) if !place.is_forgotten() && place.setup.folder == folder => {
                joining
                    .credential
                    .map(|credential| place.setup.must_belong_to_store_of(credential))
                    .transpose()?;
                Ok(place.clone())
            }
            _ => Ok(self.join(&folder, joining)?.0),
        }
    }

    /// Creates or joins the store in `folder`. It is safe to repeat.
    pub fn join(&self, folder: &Path, joining: Joining) -> Result<(JoinedStore, Joined)> {
        let folder = resolve(folder)?;
        self.check_apart(&folder)?;
        if let Some(alias) = joining.alias {
            check_alias(alias)?;
        }
        let _lock = self.lock()?;
        let places = self.all_places()?;
        let mut known = find_by_folder(&places, &folder)?;
        if let Some(forgotten) = known.filter(|known| known.is_forgotten()) {
            let setup = Setup { folder: folder.clone(), ..forgotten.setup.clone() };
            known = setup.may_resume(joining.credential)?.then_some(forgotten);
        }
        if joining.moves_to_copy {
            match original_of(&places, &folder)? {
                Some(original) => {
                    original.setup.check_copy(&folder)?;
                    // The copy may have been joined as a second machine before.
                    if let Some(second) = known.filter(|known| known.setup.state != original.setup.state) {
                        second.save_as_forgotten()?;
                    }
                    known = Some(original);
                }
                None if known.is_some() => {}
                None => {
                    return Err(Error::refused(format_args!(
                        "{} is no copy of a store that this home has joined; wait until the copy is whole",
                        folder.display()
                    )));
                }
            }
        }
        let alias = choose_alias(joining.alias, &folder, known, &places)?;
        let dir_name = match known.and_then(|known| known.setup.state.file_name()) {
            Some(dir_name) => dir_name.to_string_lossy().into_owned(),
            None => random_hex::<4>()?,
        };
        let place = self.place(&dir_name, Record { alias, folder }, &self.config()?);
        if known.is_none() {
            // The home notes the store before it writes to the folder. After a crash, the next try then resumes
            // this machine, and does not leave a second one in the folder.
            place.save_as_forgotten()?;
        }
        let joined = match joining.credential {
            Some(credential) => place.setup.init_encrypted(joining.name, credential),
            None => place.setup.init(joining.name, joining.join_only),
        };
        if joined.is_err() && known.is_none() && !place.is_in(&place.setup.folder)? {
            // The first error is the one to report. What stays holds no data.
            let _ = fs::remove_dir_all(&place.setup.state);
        }
        let joined = joined?;
        if known.is_none_or(|old| old.alias != place.alias || old.setup.folder != place.setup.folder) {
            place.save()?;
        }
        Ok((place, joined))
    }
}

#[cfg(feature = "service")]
impl Home {
    /// The stores that have not been forgotten, sorted by alias.
    pub fn places(&self) -> Result<Vec<JoinedStore>> {
        let mut places = self.all_places()?;
        places.retain(|place| !place.is_forgotten());
        Ok(places)
    }

    /// The store that a command means. It never guesses among several.
    pub fn choose(&self, folder: Option<&Path>, alias: Option<&str>) -> Result<JoinedStore> {
        let places = self.places()?;
        let aliases = || places.iter().map(|place| place.alias.as_str()).collect::<Vec<_>>().join(", ");
        let named = |alias: &str| {
            places.iter().find(|place| place.alias == alias).cloned().ok_or_else(|| {
                Error::refused(format_args!("no store has the alias {alias:?}; this home has: {}", aliases()))
            })
        };
        let place = match (alias, folder, places.as_slice()) {
            (None, Some(folder), _) => self.in_folder(&places, &resolve(folder)?)?,
            (_, _, []) => {
                return Err(Error::refused(
                    "this home has joined no store; run `agent init DIR` with a folder that is synced",
                ));
            }
            (Some(alias), ..) => named(alias)?,
            (None, None, [only]) => only.clone(),
            (None, None, [any, ..]) => match &any.config.default_store {
                Some(alias) => {
                    named(alias).map_err(|error| error.within("`default_store` in config.toml"))?
                }
                None => {
                    return Err(Error::refused(format_args!(
                        "this home has several stores ({}); name one with --store, \
                         or run `agent store default ALIAS`",
                        aliases()
                    )));
                }
            },
        };
        self.check_apart(&place.setup.folder)?;
        Ok(place)
    }

    /// Whether the home has joined an encrypted store in `folder`.
    pub fn has_encrypted_store_in(&self, folder: &Path) -> Result<bool> {
        let folder = resolve(folder)?;
        let Some(place) = self.places()?.into_iter().find(|place| place.setup.folder == folder) else {
            return Ok(false);
        };
        Ok(place.setup.store_in(&folder)?.is_some_and(|store| store.is_encrypted()))
    }

    /// Fails unless a new store could be created in `folder`, with this alias. It writes nothing.
    pub fn must_take_new_store(&self, folder: &Path, alias: Option<&str>) -> Result<()> {
        let folder = resolve(folder)?;
        self.check_apart(&folder)?;
        crate::engine::must_hold_no_store(&self.host, &folder)?;
        let places = self.places()?;
        if let Some(place) = places.iter().find(|place| place.setup.folder == folder) {
            return Err(Error::refused(format_args!(
                "this home has the store {0} in {1}; mount it or move it back, or run `agent store forget {0}`",
                place.alias,
                folder.display()
            )));
        }
        alias.map(check_alias).transpose()?;
        choose_alias(alias, &folder, None, &places).map(drop)
    }

    /// The store of which `folder` is a copy that the home has not joined, while the original is still in its place.
    pub fn original_of_copy(&self, folder: &Path) -> Result<Option<JoinedStore>> {
        let folder = resolve(folder)?;
        let places = self.all_places()?;
        if find_by_folder(&places, &folder)?.is_some() {
            return Ok(None);
        }
        Ok(original_of(&places, &folder)?.cloned())
    }

    /// The same store, as the home knows it now.
    pub fn reread(&self, place: &JoinedStore) -> Result<JoinedStore> {
        let now = self.places()?.into_iter().find(|now| now.setup.state == place.setup.state);
        now.ok_or_else(|| Error::refused(format_args!("this home no longer has the store {}", place.alias)))
    }

    fn in_folder(&self, places: &[JoinedStore], folder: &Path) -> Result<JoinedStore> {
        self.check_apart(folder)?;
        let shown = folder.display();
        match find_by_folder(places, folder)? {
            Some(place) if place.setup.folder == folder => Ok(place.clone()),
            Some(_) => Ok(self.join(folder, Joining { join_only: true, ..Joining::default() })?.0),
            None if folder.is_dir() => Err(Error::refused(format_args!(
                "this home has not joined {shown}; run `agent init` with that folder"
            ))),
            None => {
                Err(Error::refused(format_args!("there is no folder {shown}; check the path, or mount it")))
            }
        }
    }

    /// Takes a store off the list and drops its cache. The folder and the journal stay as they are.
    pub fn forget(&self, place: &JoinedStore) -> Result<()> {
        let _lock = self.lock()?;
        place.save_as_forgotten()?;
        if place.config.default_store.as_ref() == Some(&place.alias) {
            self.set_default_store(None)?;
        }
        if_present(fs::remove_dir_all(&place.setup.cache)).map(drop).at("remove", &place.setup.cache)
    }
}

/// The store that is in `folder`, perhaps because its user has moved it there. A copy of a folder does not count as a
/// move while the original is still in its place.
fn find_by_folder<'a>(places: &'a [JoinedStore], folder: &Path) -> Result<Option<&'a JoinedStore>> {
    let at_this_path = places.iter().find(|place| !place.is_forgotten() && place.setup.folder == folder);
    if at_this_path.is_some() {
        return Ok(at_this_path);
    }
    for place in places {
        let old_folder = &place.setup.folder;
        if place.is_in(folder)? && (resolve(old_folder)? == folder || !place.is_in(old_folder)?) {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

/// The store in another folder whose machine has its directory in `folder` too.
fn original_of<'a>(places: &'a [JoinedStore], folder: &Path) -> Result<Option<&'a JoinedStore>> {
    for place in places.iter().filter(|place| !place.is_forgotten() && place.setup.folder != folder) {
        if place.is_in(folder)? {
            return Ok(Some(place));
        }
    }
    Ok(None)
}

/// The alias for the store in `folder`: the one that its user asks for, or else the one that it has, or else a new one.
/// `known` is that store, if it is among `places` already.
fn choose_alias(
    requested: Option<&str>,
    folder: &Path,
    known: Option<&JoinedStore>,
    places: &[JoinedStore],
) -> Result<String> {
    let is_taken = |alias: &str| {
        places.iter().any(|other| other.alias == alias) && known.is_none_or(|known| known.alias != alias)
    };
    match (requested, known) {
        (Some(alias), _) if is_taken(alias) => Err(Error::refused(format_args!(
            "another store already has the alias {alias}; choose a different one"
        ))),
        (Some(alias), _) => Ok(alias.to_owned()),
        (None, Some(known)) if !known.is_forgotten() => Ok(known.alias.clone()),
        (None, _) => Ok(free_alias(folder, is_taken)),
    }
}

/// Aliases appear in file names, unit names and git URLs.
fn is_alias_character(character: char) -> bool {
    character.is_ascii_lowercase() || character.is_ascii_digit() || matches!(character, '-' | '_')
}

fn check_alias(alias: &str) -> Result<()> {
    if (1..=64).contains(&alias.len()) && alias.chars().all(is_alias_character) && !alias.starts_with('-') {
        return Ok(());
    }
    Err(Error::invalid(format_args!(
        "{alias:?} cannot be an alias; use up to 64 of a-z, 0-9, `_` and `-`, and do not start with `-`"
    )))
}

/// An alias made from the folder's name. `My Notes` gives `my-notes`, or `my-notes-2` if that is taken.
fn free_alias(folder: &Path, is_taken: impl Fn(&str) -> bool) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name: String = name.chars().map(|c| if is_alias_character(c) { c } else { '-' }).take(56).collect();
    let stem = Some(name.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("store");
    let mut alias = stem.to_owned();
    let mut number = 1;
    while is_taken(&alias) {
        number += 1;
        alias = format!("{stem}-{number}");
    }
    alias
}
