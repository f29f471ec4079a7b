//! Bringing objects from the store into a local repository, as one pack.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::PathBuf;

use leaflog_format::packlog::{ObjectId, Place};

use super::Remote;
use super::program::{Git, failed, lines, spawn_piped, unexpected};
use super::walk::PackWalk;
use crate::error::{Error, ErrorKind, Result};
use crate::git::listing::Listing;
use crate::git::{Request, pipe_failed};

/// Fewer objects than this are stored loose, as git does, so that small fetches do not pile up packs.
const DEFAULT_UNPACK_LIMIT: u64 = 100;

#[derive(Clone, Copy, Default)]
pub(super) struct FetchOptions {
    /// The local repository is empty.
    pub cloning: bool,
    pub check_connectivity: bool,
    pub progress: bool,
    /// Whether to obey git's settings of a fetch, such as `transfer.fsckObjects`.
    pub obeys_config: bool,
}

#[derive(Default)]
pub(super) struct Fetched {
    /// The file that keeps the new pack from being collected until git has updated its refs.
    pub lock: Option<PathBuf>,
    /// Whether the pack was found to hold all that its objects reach.
    pub connected: bool,
}

impl Remote<'_> {
    pub(super) fn fetch(
        &mut self,
        git: &Git,
        listing: &Listing,
        wanted: &BTreeSet<ObjectId>,
        options: FetchOptions,
    ) -> Result<Fetched> {
        match self.fetch_listed(git, listing, wanted, options) {
            // Since the listing, an epoch may have moved the objects, or a log may have been mended.
            Err(error) if error.kind() == ErrorKind::Pending => {
                let again = self.list(Some(git.format));
                again.and_then(|listing| self.fetch_listed(git, &listing, wanted, options)).map_err(|_| error)
            }
            fetched => fetched,
        }
    }

    fn fetch_listed(
        &mut self,
        git: &Git,
        listing: &Listing,
        wanted: &BTreeSet<ObjectId>,
        options: FetchOptions,
    ) -> Result<Fetched> {
        let places = self.places(listing, wanted)?;
        let mut walk = PackWalk::default();
        if !options.cloning {
            let mut local = git.lookups()?;
            walk = self.walk(&places, |id| Ok(local.find(id)?.is_some()))?;
        }
        // An interrupted fetch leaves commits without their trees, and those are nothing to build on.
        let connected = ["rev-list", "--objects", "--quiet", "--stdin", "--not", "--all", "--alternate-refs"];
        if options.cloning
            || !walk.common.is_empty() && !git.succeeds(&connected, &lines("", walk.common.keys()))?
        {
            walk = self.walk(&places, |_| Ok(false))?;
        }
        if walk.lacking.is_empty() { Ok(Fetched::default()) } else { self.receive(git, walk, options) }
    }

    /// Where the wanted objects are. Git may ask for any object by its id, not only for a tip.
    fn places(&mut self, listing: &Listing, wanted: &BTreeSet<ObjectId>) -> Result<Vec<Place>> {
        let tips: HashMap<_, _> = listing.offered().map(|named| (named.tip.id, named.tip.place())).collect();
        let others = wanted.iter().filter(|id| !tips.contains_key(id)).copied().collect();
        let found = self.locate(others, tips.values().map(|place| place.pack).collect())?;
        let place = |id: &ObjectId| {
            let place = tips.get(id).or_else(|| found.iter().find(|place| place.id == *id));
            place.copied().ok_or_else(|| Error::new(ErrorKind::NotFound, format_args!("no ref reaches {id}")))
        };
        wanted.iter().map(place).collect()
    }

    /// Streams the packs that `walk` found lacking from the store into git.
    fn receive(&mut self, git: &Git, walk: PackWalk, options: FetchOptions) -> Result<Fetched> {
        let config = if options.obeys_config { FetchConfig::read(git)? } else { FetchConfig::default() };
        let loose = !options.cloning && walk.objects < config.unpack_limit();
        let checks_connectivity = options.cloning && options.check_connectivity;
        let name = if loose { "unpack-objects" } else { "index-pack" };
        let mut command = git.command(&[name]);
        if !loose {
            command.args(["--stdin", "--fix-thin", "--keep=git-remote-leaflog"]);
            if options.progress {
                command.arg("-v");
            }
        } else if !options.progress {
            command.arg("-q");
        }
        if checks_connectivity {
            command.arg("--check-self-contained-and-connected");
        }
        let (mut child, mut input, mut output) = spawn_piped(command.args(config.strict_argument()))?;
        let request = Request::Read { packs: walk.lacking, format: git.format };
        let sent: Result<()> = self.stream(request, &mut io::empty(), &mut input);
        drop(input);
        self.transport.release();

        let mut printed = String::new();
        output.read_to_string(&mut printed).map_err(pipe_failed)?;
        let code = child.wait().map_err(pipe_failed)?.code();
        // With the check of connectivity, the exit code 1 means that the pack is stored but needs other objects.
        let stored = code == Some(0) || checks_connectivity && code == Some(1);
        // If git has failed, an I/O error is likely to be only the pipe that it closed.
        if let Err(error) = sent
            && (stored || error.kind() != ErrorKind::Io)
        {
            return Err(error);
        }
        if !stored {
            return Err(failed(name));
        }
        let lock = match printed.trim_end().split_once('\t') {
            Some(("keep", pack)) => Some(git.objects.join("pack").join(format!("pack-{pack}.keep"))),
            None if !loose => return Err(unexpected(&printed)),
            _ => None,
        };
        Ok(Fetched { connected: checks_connectivity && code == Some(0) && lock.is_some(), lock })
    }
}

/// The settings that git's own fetch would obey: names in lower case, and booleans as `true` and `false`.
#[derive(Default)]
struct FetchConfig(Vec<(String, String)>);

impl FetchConfig {
    fn read(git: &Git) -> Result<Self> {
        let mut config = Self::default();
        for entry in git.run(&["config", "--null", "--list"], "")?.split_terminator('\0') {
            let name = entry.split_once('\n').map_or(entry, |(name, _)| name);
            // Git itself reads the value, since it knows all the ways to write one.
            let kind = match name.strip_prefix("fetch.").or_else(|| name.strip_prefix("transfer.")) {
                Some("fsckobjects") => "--type=bool",
                Some("unpacklimit") => "--type=int",
                Some("fsck.skiplist") => "--type=path",
                Some(other) if other.starts_with("fsck.") => "--no-type",
                _ => continue,
            };
            let value = git.run(&["config", "--null", kind, "--get", "--", name], "")?;
            config.0.push((name.into(), value.trim_end_matches('\0').into()));
        }
        Ok(config)
    }

    fn get(&self, key: &str) -> Option<&str> {
        let find = |section| self.0.iter().find(|(name, _)| *name == format!("{section}.{key}"));
        find("fetch").or_else(|| find("transfer")).map(|(_, value)| value.as_str())
    }

    fn unpack_limit(&self) -> u64 {
        self.get("unpacklimit").and_then(|limit| limit.parse().ok()).unwrap_or(DEFAULT_UNPACK_LIMIT)
    }

    /// The `--strict` argument, if the settings ask for objects to be checked.
    fn strict_argument(&self) -> Option<String> {
        let level =
            |(name, value): &(String, String)| Some(format!("{}={value}", name.strip_prefix("fetch.fsck.")?));
        let levels = self.0.iter().filter_map(level);
        let argument = format!("--strict={}", levels.collect::<Vec<_>>().join(","));
        (self.get("fsckobjects") == Some("true")).then(|| argument.trim_end_matches('=').into())
    }
}
