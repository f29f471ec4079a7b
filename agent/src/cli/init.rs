//! `agent init`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leaflog_format::encryption::Code;
use serde_json::json;

use super::Session;
use super::output::{self, printable_path};
use super::recovery_key::{self, NewKey};
use crate::calls::membership::{RecoverKeys, SentKey};
use crate::calls::wait::Timeout;
use crate::engine::{Credential, Joined};
use crate::error::{Error, ErrorKind, Result};
use crate::folder::resolve;
use crate::home::{JoinedStore, Joining};
use crate::membership::RecoveryKey;

/// How long a newcomer waits, unless told otherwise, for the key files that go with a store code.
const USUAL_WAIT: Duration = Duration::from_secs(30);
const WAIT_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(
    after_help = "It is safe to repeat, and without --encrypt to run on two machines at once. After moving the folder, run it with the
new place. With --join on an encrypted store, a terminal is asked for the recovery key.

Examples:
  agent init ~/Sync/notes --name laptop
  agent init ~/Sync/notes --name desktop --join
  agent init ~/Dropbox/diary --encrypt
  agent init ~/Dropbox/diary --join --store-code 7M2K-9QXD-04TB-ZC1E-H8RW-5NAF-63VY-PJGS
  agent init ~/Dropbox/notes --move"
)]
pub(super) struct InitCommand {
    /// A directory that a sync tool copies between machines
    dir: Option<PathBuf>,
    /// What other machines call this one [default: the computer's name]
    #[arg(long, value_name = "MACHINE")]
    name: Option<String>,
    /// What this home calls the store, for --store [default: the directory's name]
    #[arg(long)]
    alias: Option<String>,
    /// Refuse to create a store: only join one that has arrived
    #[arg(long)]
    join: bool,
    /// Create an encrypted store, and show its recovery key once
    #[arg(long, conflicts_with_all = ["join", "moves_to_copy", "store_code"])]
    encrypt: bool,
    /// With --encrypt, write the recovery key to this new file. With --join, read it from there, or from stdin for -
    #[arg(long, value_name = "FILE", conflicts_with_all = ["moves_to_copy", "store_code"])]
    recovery_key_file: Option<PathBuf>,
    /// Ask to join the encrypted store for which `agent status` shows this code on a member
    #[arg(long, value_name = "CODE", conflicts_with = "moves_to_copy")]
    store_code: Option<String>,
    /// With --store-code, wait this long for that store's files, and then exit 4 [default: 30]
    #[arg(long, value_name = "SECONDS", requires = "store_code")]
    timeout: Option<Timeout>,
    /// DIR is a copy of a store's folder: go on there as the same machine, and leave the original
    #[arg(long = "move", conflicts_with = "name")]
    moves_to_copy: bool,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

impl InitCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let dir = self.dir.clone().or_else(|| session.options.folder.clone());
        let dir = dir.ok_or_else(|| Error::invalid("name the folder: agent init DIR"))?;
        session.check_agrees_with(&dir, self.alias.as_deref())?;
        let joining = Joining {
            name: self.name.as_deref(),
            alias: self.alias.as_deref(),
            join_only: self.join,
            moves_to_copy: self.moves_to_copy,
            credential: None,
        };
        let before = session.home.places()?;
        let key_file = self.recovery_key_file.as_deref();
        let (place, joined) = if self.encrypt && !session.home.has_encrypted_store_in(&dir)? {
            (create_encrypted(session, &dir, joining, key_file, self.json)?, Joined::Created)
        } else if self.encrypt {
            output::note(
                "the store keeps the recovery key that it was created with, which cannot be shown again",
            );
            join(session, &dir, joining)?
        } else if let Some(code) = &self.store_code {
            let wait = self.timeout.as_ref().map_or(USUAL_WAIT, |Timeout(timeout)| *timeout);
            ask_to_join(session, &dir, joining, Code::of_store(code).map_err(Error::invalid)?, wait)?
        } else if key_file.is_some() {
            join_with_key(session, &dir, joining, recovery_key::read(key_file)?)?
        } else {
            match join(session, &dir, joining) {
                Err(error)
                    if error.is_for_want_of_credential() && self.join && recovery_key::has_terminal() =>
                {
                    join_with_key(session, &dir, joining, recovery_key::read(None)?)?
                }
                joined => joined?,
            }
        };
        let earlier = before.iter().find(|earlier| earlier.setup.state == place.setup.state);
        let moved_from =
            earlier.map(|earlier| &*earlier.setup.folder).filter(|old| *old != place.setup.folder);
        self.report(session, &place, joined, moved_from)
    }

    fn report(
        &self,
        session: &Session,
        place: &JoinedStore,
        joined: Joined,
        moved_from: Option<&Path>,
    ) -> Result<()> {
        let folder = &place.setup.folder;
        let keys = place.setup.store_in(folder)?.and_then(|store| Some(store.keyring()?.keys()));
        let (outcome, sentence) = match joined {
            Joined::Created => ("created", "Created a store in"),
            Joined::Others => ("joined", "Joined the store in"),
            Joined::AsGuest => {
                ("joined", "The folder cannot be written, so this machine only reads the store in")
            }
            Joined::AwaitingApproval => ("awaiting-approval", "Asked to join the store in"),
            Joined::Already if moved_from.is_some() => {
                ("already", "This machine has moved with its store to")
            }
            Joined::Already => ("already", "This machine has already joined the store in"),
        };
        if matches!(joined, Joined::Created | Joined::Others) || moved_from.is_some() {
            place.setup.refusals()?.iter().for_each(output::warn);
        }
        if joined == Joined::Already && self.name.is_some() {
            output::note("the machine keeps the name that it has; `agent machine rename` changes it");
        }
        let alias = &place.alias;
        let machine_code = keys.as_ref().filter(|_| joined == Joined::AwaitingApproval);
        let machine_code = machine_code.map(|keys| keys.machine_code().to_string());
        if self.json {
            let machine = place.setup.machine()?.map(|id| id.to_string());
            return output::json(
                &json!({"outcome": outcome, "folder": folder, "alias": alias, "machine": machine,
                "moved_from": moved_from, "read_only": joined == Joined::AsGuest, "encrypted": keys.is_some(),
                "machine_code": machine_code}),
            );
        }
        let secrecy = if keys.is_some() { "It is encrypted." } else { "It is not encrypted." };
        output::line(format_args!("{sentence} {} (alias {alias}). {secrecy}", printable_path(folder)))?;
        if let Some(code) = machine_code {
            output::line(format_args!(
                "Once the folder has synced, run this on a member. Until then, this machine cannot read or write.\n\n    \
                 agent machine approve {code}\n"
            ))?;
        }
        if session.home.places()?.len() > 1 && place.config.default_store.as_ref() != Some(alias) {
            output::note(format_args!(
                "this home has several stores; use `--store {alias}`, or run `agent store default {alias}`"
            ));
        }
        Ok(())
    }
}

/// Gives the user a new recovery key, and then creates its store in `dir`.
pub(super) fn create_encrypted(
    session: &Session,
    dir: &Path,
    joining: Joining,
    key_file: Option<&Path>,
    as_json: bool,
) -> Result<JoinedStore> {
    session.home.must_take_new_store(dir, joining.alias)?;
    let mut folders = vec![resolve(dir)?];
    folders.extend(session.home.places()?.into_iter().map(|place| place.setup.folder));
    let new = NewKey::hand_over(&folders, key_file, as_json)?;
    let credential = Credential::Create(new.key.0.clone());
    match join(session, dir, Joining { credential: Some(&credential), ..joining }) {
        Ok((place, _)) => Ok(place),
        Err(error) if session.home.must_take_new_store(dir, None).is_ok() => {
            new.discard();
            Err(error.within("no store was created, so its recovery key is of no use"))
        }
        Err(error) => {
            Err(error.and("keep the recovery key, and finish with `agent init` on the same folder"))
        }
    }
}

fn join_with_key(
    session: &Session,
    dir: &Path,
    joining: Joining,
    key: RecoveryKey,
) -> Result<(JoinedStore, Joined)> {
    let credential = Credential::RecoveryKey(key.0.clone());
    let (place, joined) = join(session, dir, Joining { credential: Some(&credential), ..joining })?;
    if joined == Joined::Already {
        // Key files may have arrived since, that no member is left to pass on.
        session.with_store(&place.alias).call(RecoverKeys(SentKey(key)))?;
    }
    Ok((place, joined))
}

fn ask_to_join(
    session: &Session,
    dir: &Path,
    joining: Joining,
    code: Code,
    wait: Duration,
) -> Result<(JoinedStore, Joined)> {
    let credential = Credential::StoreCode(code);
    let started = Instant::now();
    let mut has_told_user = false;
    loop {
        match join(session, dir, Joining { credential: Some(&credential), ..joining }) {
            Err(error) if error.kind() == ErrorKind::Pending && started.elapsed() < wait => {}
            outcome => return outcome,
        }
        if !std::mem::replace(&mut has_told_user, true) {
            output::note("waiting for the files of the store that has this code");
        }
        std::thread::sleep(WAIT_INTERVAL);
    }
}

/// Creates or joins the store in `dir`, and gives the home a `config.toml` if it has none.
pub(super) fn join(session: &Session, dir: &Path, joining: Joining) -> Result<(JoinedStore, Joined)> {
    let original = session.home.original_of_copy(dir)?.filter(|_| !joining.moves_to_copy);
    let joined = session.home.join(dir, joining)?;
    if let (Some(original), Some(second)) = (original, joined.0.setup.machine()?) {
        output::warn(format_args!(
            "this is a copy of the store {}, whose writes still go to {}, and the home has joined it as a second machine; \
             to move the store here instead, run `agent init` on it with --move, and then run `agent machine retire {second}`",
            original.alias,
            printable_path(&original.setup.folder)
        ));
    }
    session.home.create_config()?;
    Ok(joined)
}
