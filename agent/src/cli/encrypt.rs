//! `agent encrypt`.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::output::{self, count, printable_path};
use super::transfer::{export_and_warn, list_contents, temp_dir};
use super::{Session, init};
use crate::calls::transfer::Load;
use crate::calls::upkeep::{GetStatus, SyncNow};
use crate::error::{Error, IoContext, Result};
use crate::folder::resolve;
use crate::home::Joining;
use crate::host::if_present;
use crate::transfer::LoadOptions;

#[derive(clap::Args)]
#[command(
    after_help = "The tree, files and repositories are copied, and entries keep their names. History is not. The old store stays as it
is, and the cloud may keep its plaintext even after you have deleted it. Stop writing to it first, on every machine.

Example:
  agent encrypt ~/Dropbox/private-notes"
)]
pub(super) struct EncryptCommand {
    /// A synced directory that holds no store yet
    #[arg(value_name = "NEW-DIR")]
    dir: PathBuf,
    /// What this home calls the new store [default: the directory's name]
    #[arg(long)]
    alias: Option<String>,
    /// Write the recovery key to this new file, and do not show it
    #[arg(long, value_name = "FILE")]
    recovery_key_file: Option<PathBuf>,
    /// Copy what is here, although some files are late or lost
    #[arg(long)]
    allow_incomplete: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl EncryptCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        let old = session.place()?;
        if resolve(&self.dir)?.starts_with(&old.setup.folder) {
            return Err(Error::refused(
                "a store is never encrypted in place; name a directory outside its folder",
            ));
        }
        session.home.must_take_new_store(&self.dir, self.alias.as_deref())?;
        // The plaintext passes through the home, which holds it anyway. An earlier attempt may have left some.
        let export = old.setup.state.join("encrypting");
        let remove_export = || if_present(fs::remove_dir_all(&export)).at("remove", &export);
        remove_export()?;
        let copied = self.copy(session, &export);
        copied.and(remove_export().map(drop))
    }

    fn copy(&self, session: &Session, export: &Path) -> Result<()> {
        let name = session.call(GetStatus)?.status.machine.name;
        let exported = export_and_warn(session, export.into(), self.allow_incomplete)?;
        let joining = Joining { name: Some(&name), alias: self.alias.as_deref(), ..Joining::default() };
        let place = init::create_encrypted(
            session,
            &self.dir,
            joining,
            self.recovery_key_file.as_deref(),
            self.json,
        )?;
        let alias = &place.alias;
        let new = session.with_store(alias);
        let options = LoadOptions { keep_names: true, ..LoadOptions::default() };
        let loaded = new.call(Load { dir: export.into(), options, temp_dir: temp_dir()? }).map_err(|error| {
            error.and(format_args!(
                "the new store is not whole, so run `agent store forget {alias}`, empty its folder, and repeat this"
            ))
        })?;
        new.call(SyncNow)?;
        if self.json {
            return output::json(
                &json!({"folder": place.setup.folder, "alias": alias, "records": loaded.records,
                "files": loaded.files, "repositories": loaded.repositories, "complete": exported.complete,
                "skipped": exported.skipped}),
            );
        }
        let what = list_contents(count(loaded.records, "record"), loaded.files, loaded.repositories);
        output::line(format_args!(
            "Copied {what} into an encrypted store in {} (alias {alias}).",
            printable_path(&place.setup.folder)
        ))?;
        if !exported.complete {
            output::warn("the new store lacks what had not arrived or was damaged, so keep the old folder");
            return Ok(());
        }
        output::note(format_args!(
            "the old store is as it was; use the new one with `--store {alias}` or `agent store default {alias}`, have the \
             other machines join it, and then delete the old folder and its versions in the cloud"
        ));
        Ok(())
    }
}
