//! The stores that a home has joined: which folder each is in, and what its user calls it.
//!
//! Each has a directory with a random name under `state`, so that neither a new alias nor a moved folder
//! moves it. A forgotten store only loses its alias: joining it again resumes the same machine.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::config::Config;
use super::{Home, random_hex, resolve, write_private};
use crate::engine::Joined;
use crate::error::{Error, IoContext, Result};
use crate::host::{OnWrite, Patient, if_present};
use crate::settings::Settings;
use crate::settings::Setup;
use crate::store::Store;

const RECORD_FILE: &str = "joined.json";

/// One store of a home.
#[derive(Clone)]
pub(crate) struct Place {
    /// Empty once forgotten.
    pub alias: String,
    pub config: Config,
    pub setup: Setup,
}

#[derive(Serialize, Deserialize)]
struct Record {
    alias: String,
    folder: PathBuf,
}

/// What a user may say about a store while joining it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Joining<'a> {
    pub name: Option<&'a str>,
    pub alias: Option<&'a str>,
    pub join_only: bool,
}

impl Place {
    /// Opens the store, but does not catch up. It fails at once while another process has it open.
    pub fn open(&self, on_write: OnWrite) -> Result<Store> {
        let mut setup = self.setup.clone();
        setup.host.fs = Arc::new(Patient::new(setup.host.fs, &setup.folder, on_write));
        setup.open()
    }

    /// Whether this machine's directory is in `folder`.
    pub fn is_in(&self, folder: &Path) -> Result<bool> {
        Ok(self.setup.machine()?.is_some_and(|id| folder.join("machines").join(id.to_string()).is_dir()))
    }

    /// Whether the home now knows this store in another folder.
    #[cfg(feature = "service")]
    pub fn has_moved(&self) -> bool {
        Record::read(&self.setup.state)
            .is_ok_and(|now| now.is_some_and(|now| now.folder != self.setup.folder))
    }

    fn save(&self) -> Result<()> {
        let record = Record { alias: self.alias.clone(), folder: self.setup.folder.clone() };
        let bytes = serde_json::to_vec(&record).map_err(|_| {
            Error::invalid(format_args!("the path {} is not Unicode; rename it", record.folder.display()))
        })?;
        self.setup.host.fs.create_private_dirs(&self.setup.state).at("create", &self.setup.state)?;
        write_private(&self.setup.state.join(RECORD_FILE), &bytes)
    }
}

impl Record {
    fn read(state: &Path) -> Result<Option<Self>> {
        let file = state.join(RECORD_FILE);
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
    fn place(&self, key: &str, record: Record, config: &Config) -> Place {
        let config = config.clone().for_store(&record.alias);
        let mut settings = Settings::default();
        settings.history_window = config.history_window.unwrap_or(settings.history_window);
        settings.wide_index = config.wide_index.unwrap_or(settings.wide_index);
        let (state, cache) = (self.state.join(key), self.cache.join(key));
        let setup = Setup { host: self.host.clone(), folder: record.folder, state, cache, settings };
        Place { alias: record.alias, config, setup }
    }

    /// Every store, by alias, with the forgotten ones last.
    fn all_places(&self) -> Result<Vec<Place>> {
        let config = self.config()?;
        let mut places = Vec::new();
        for key in if_present(self.host.fs.list(&self.state)).at("list", &self.state)?.unwrap_or_default() {
            if let Some(record) = Record::read(&self.state.join(&key))? {
                places.push(self.place(&key, record, &config));
            }
        }
        places.sort_by(|a, b| (a.alias.is_empty(), &a.alias).cmp(&(b.alias.is_empty(), &b.alias)));
        Ok(places)
    }

    /// Makes changes to the list of stores take turns.
    fn lock(&self) -> Result<fs::File> {
        self.host.fs.create_private_dirs(&self.state).at("create", &self.state)?;
        let path = self.state.join("stores.lock");
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).open(&path);
        file.and_then(|file| file.lock().map(|()| file)).at("lock", &path)
    }

    /// The store in `folder`, which is joined unless it already is. Then the folder may be away.
    pub fn place_for(&self, folder: &Path, joining: Joining) -> Result<Place> {
        let folder = resolve(folder)?;
        self.check_apart(&folder)?;
        match find(&self.all_places()?, &folder)? {
            Some(place) if !place.alias.is_empty() && place.setup.folder == folder => Ok(place.clone()),
            _ => Ok(self.join(&folder, joining)?.0),
        }
    }

    /// Creates or joins the store in `folder`. Safe to repeat.
    pub fn join(&self, folder: &Path, joining: Joining) -> Result<(Place, Joined)> {
        let folder = resolve(folder)?;
        self.check_apart(&folder)?;
        joining.alias.map(check_alias).transpose()?;
        let _turn = self.lock()?;
        let places = self.all_places()?;
        let known = find(&places, &folder)?;
        let is_taken = |alias: &str| {
            places.iter().any(|other| other.alias == alias && known.is_none_or(|own| own.alias != alias))
        };
        let alias = match (joining.alias, known) {
            (Some(alias), _) if is_taken(alias) => {
                return Err(Error::refused(format_args!(
                    "another store already has the alias {alias}; choose a different one"
                )));
            }
            (Some(alias), _) => alias.to_owned(),
            (None, Some(known)) if !known.alias.is_empty() => known.alias.clone(),
            (None, _) => free_alias(&folder, is_taken),
        };
        let key = match known.and_then(|known| known.setup.state.file_name()) {
            Some(key) => key.to_string_lossy().into_owned(),
            None => random_hex::<4>()?,
        };
        let place = self.place(&key, Record { alias, folder }, &self.config()?);
        if known.is_none() {
            // Recorded first, though as forgotten: after a crash, the next try resumes this machine
            // and does not leave a second one in the folder.
            Place { alias: String::new(), ..place.clone() }.save()?;
        }
        let joined = place.setup.init(joining.name, joining.join_only);
        if joined.is_err() && known.is_none() && !place.is_in(&place.setup.folder)? {
            // The first error is the one to report. What stays holds no data.
            let _ = fs::remove_dir_all(&place.setup.state);
        }
        let joined = joined?;
        if known.is_none_or(|was| was.alias != place.alias || was.setup.folder != place.setup.folder) {
            place.save()?;
        }
        Ok((place, joined))
    }
}

#[cfg(feature = "service")]
impl Home {
    /// The stores that have an alias, in its order.
    pub fn places(&self) -> Result<Vec<Place>> {
        let mut places = self.all_places()?;
        places.retain(|place| !place.alias.is_empty());
        Ok(places)
    }

    /// The store that a command means. It never guesses among several.
    pub fn choose(&self, folder: Option<&Path>, alias: Option<&str>) -> Result<Place> {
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

    /// The same store, as the home knows it now.
    pub fn reread(&self, place: &Place) -> Result<Place> {
        let now = self.places()?.into_iter().find(|now| now.setup.state == place.setup.state);
        now.ok_or_else(|| Error::refused(format_args!("this home no longer has the store {}", place.alias)))
    }

    fn in_folder(&self, places: &[Place], folder: &Path) -> Result<Place> {
        self.check_apart(folder)?;
        let shown = folder.display();
        match find(places, folder)? {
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
    pub fn forget(&self, place: &Place) -> Result<()> {
        let _turn = self.lock()?;
        Place { alias: String::new(), ..place.clone() }.save()?;
        if place.config.default_store.as_ref() == Some(&place.alias) {
            self.set_default_store(None)?;
        }
        if_present(fs::remove_dir_all(&place.setup.cache)).map(drop).at("remove", &place.setup.cache)
    }
}

/// The store that is in `folder`, perhaps after a move. A copy whose original is still there is no move.
fn find<'a>(places: &'a [Place], folder: &Path) -> Result<Option<&'a Place>> {
    let at_this_path = places.iter().find(|place| !place.alias.is_empty() && place.setup.folder == folder);
    if at_this_path.is_some() {
        return Ok(at_this_path);
    }
    for place in places {
        let was = &place.setup.folder;
        if place.is_in(folder)? && (resolve(was)? == folder || !place.is_in(was)?) {
            return Ok(Some(place));
        }
    }
    Ok(None)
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

/// An alias made from the folder's name.
fn free_alias(folder: &Path, is_taken: impl Fn(&str) -> bool) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name: String = name.chars().map(|c| if is_alias_character(c) { c } else { '-' }).take(56).collect();
    let stem = Some(name.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("store");
    let (mut alias, mut number) = (stem.to_owned(), 1);
    while is_taken(&alias) {
        number += 1;
        alias = format!("{stem}-{number}");
    }
    alias
}
