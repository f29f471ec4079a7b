//! The settings of a local repository that git's own transports obey, and that a helper must therefore read itself.

use std::collections::BTreeSet;

use super::program::Git;
use crate::error::Result;

/// Fewer objects than this are stored loose, as git does, so that small fetches do not pile up packs.
const DEFAULT_UNPACK_LIMIT: u64 = 100;

/// The settings from all of git's files, its command line and the environment.
pub(super) struct Config<'a> {
    git: &'a Git,
    /// The names of those that are set, in lower case but for a remote's name.
    names: BTreeSet<String>,
}

impl<'a> Config<'a> {
    pub fn read(git: &'a Git) -> Result<Self> {
        if git.is_scratch() {
            // The user's settings are for the user's repositories.
            return Ok(Self { git, names: BTreeSet::new() });
        }
        let listed = git.run(&["config", "--null", "--name-only", "--list"], "")?;
        Ok(Self { git, names: listed.split_terminator('\0').map(String::from).collect() })
    }

    /// Whether the repository may lack objects that its commits reach, which git would fetch once they are asked for.
    pub fn is_partial_clone(&self) -> bool {
        self.names.iter().any(|name| match name.strip_prefix("remote.") {
            Some(name) => name.ends_with(".promisor") || name.ends_with(".partialclonefilter"),
            None => name == "extensions.partialclone",
        })
    }

    /// How many objects a fetch must bring for them to be kept as a pack.
    pub fn unpack_limit(&self) -> Result<u64> {
        let limit = self.of_fetch("unpacklimit", "--type=int")?;
        Ok(limit.and_then(|limit| limit.parse().ok()).unwrap_or(DEFAULT_UNPACK_LIMIT))
    }

    /// The `--strict` argument, if the settings ask for fetched objects to be checked.
    pub fn strict_argument(&self) -> Result<Option<String>> {
        if self.of_fetch("fsckobjects", "--type=bool")?.as_deref() != Some("true") {
            return Ok(None);
        }
        let mut checks =
            Vec::from_iter(self.names.iter().filter_map(|name| name.strip_prefix("fetch.fsck.")));
        if !checks.is_empty() {
            // A fetch passes over a check that this version of git does not know, whereas `--strict` would fail.
            let known = self.git.run(&["help", "--config"], "")?.to_lowercase();
            checks.retain(|&check| known.lines().any(|name| name.strip_prefix("fsck.") == Some(check)));
        }
        let mut levels = Vec::new();
        for check in checks {
            let kind = if check == "skiplist" { "--type=path" } else { "--no-type" };
            levels.push(format!("{check}={}", self.value(&format!("fetch.fsck.{check}"), kind)?));
        }
        Ok(Some(format!("--strict={}", levels.join(",")).trim_end_matches('=').into()))
    }

    /// The value of `fetch.KEY`, or else of `transfer.KEY`.
    fn of_fetch(&self, key: &str, kind: &str) -> Result<Option<String>> {
        let names = ["fetch", "transfer"].map(|section| format!("{section}.{key}"));
        names.iter().find(|name| self.names.contains(*name)).map(|name| self.value(name, kind)).transpose()
    }

    /// Git itself reads the value, since it knows all the ways to write one.
    fn value(&self, name: &str, kind: &str) -> Result<String> {
        Ok(self.git.run(&["config", "--null", kind, "--get", "--", name], "")?.trim_end_matches('\0').into())
    }
}
