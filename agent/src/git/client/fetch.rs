//! Bringing objects from the store into a local repository, as one pack.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};
use std::path::PathBuf;

use leaflog_format::names::machine_dir;
use leaflog_format::packlog::{ObjectId, PackId, Place};

use super::Remote;
use super::config::Config;
use super::lookups::Lookups;
use super::program::{Git, failed, lines, spawn_piped, unexpected};
use super::walk::PackWalk;
use crate::error::{Error, ErrorKind, Result};
use crate::git::listing::Listing;
use crate::git::report::Inspection;
use crate::git::requests::PACK_FAILED;
use crate::git::{Request, pipe_failed};
use crate::problem::Problem;

#[derive(Clone, Copy, Default)]
pub(super) struct FetchOptions {
    /// The local repository has no branches yet. It may have objects, as after `git clone --reference`.
    pub cloning: bool,
    /// Whether to bring even the objects that the local repository has.
    pub takes_everything: bool,
    pub check_connectivity: bool,
    pub progress: bool,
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
        let config = Config::read(git)?;
        let mut walk = None;
        if !options.takes_everything {
            let mut local = Lookups::start(git, &config)?;
            let new = self.walk(&places, |id| Ok(local.find(id)?.is_some()))?;
            walk = can_build_on(git, &config, &new)?.then_some(new);
        }
        let walk = match walk {
            Some(walk) => walk,
            None => self.walk(&places, |_| Ok(false))?,
        };
        if walk.lacking.is_empty() {
            Ok(Fetched::default())
        } else {
            self.receive(git, &config, walk, options)
        }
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
    fn receive(
        &mut self,
        git: &Git,
        config: &Config,
        walk: PackWalk,
        options: FetchOptions,
    ) -> Result<Fetched> {
        // `git unpack-objects` leaves alone an object that seems to be there, and in a partial clone it would fetch bases.
        let needs_pack = options.cloning || options.takes_everything || config.is_partial_clone();
        let loose = !needs_pack && walk.objects < config.unpack_limit()?;
        let checks_connectivity = options.cloning && options.check_connectivity;
        let name = if loose { "unpack-objects" } else { "index-pack" };
        let mut command = git.command(&[name]);
        if !loose {
            command.args(["--stdin", "--fix-thin"]);
            // Git is told of the file in one line, and could not remove one whose path has a line end.
            if !git.objects.as_os_str().as_encoded_bytes().contains(&b'\n') {
                command.arg("--keep=git-remote-leaflog");
            }
            if options.progress {
                command.arg("-v");
            }
        } else if !options.progress {
            command.arg("-q");
        }
        if checks_connectivity {
            command.arg("--check-self-contained-and-connected");
        }
        let (mut child, mut input, mut output) = spawn_piped(command.args(config.strict_argument()?))?;
        let request = Request::Read { packs: walk.lacking.clone(), format: git.format };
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
            return Err(self.damage_in(&walk.lacking).unwrap_or_else(|| failed(name)));
        }
        let lock = match printed.trim_end().split_once('\t') {
            Some(("keep", pack)) => Some(git.objects.join("pack").join(format!("pack-{pack}.keep"))),
            None if !loose => return Err(unexpected(&printed)),
            _ => None,
        };
        Ok(Fetched { connected: checks_connectivity && code == Some(0) && lock.is_some(), lock })
    }

    /// Has the store look for damage after git has refused `packs`. Git may stop at a bad byte before the store has read
    /// far enough to compare a hash.
    fn damage_in(&mut self, packs: &[PackId]) -> Option<Error> {
        let found: Inspection = self.ask(Request::Inspect).ok()?;
        // In an encrypted store, only the store knows the name of a repository's directory. A log's number says enough.
        let is_of = |problem: &Problem, pack: &PackId| {
            problem.file.starts_with(&machine_dir(pack.log.machine))
                && pack.log.files_in("").iter().any(|name| problem.file.ends_with(name))
        };
        let problem =
            found.problems.into_iter().find(|problem| packs.iter().any(|pack| is_of(problem, pack)))?;
        Some(Error::from(problem).within(PACK_FAILED))
    }
}

/// Whether the local repository has all that the lacking packs need from the objects at which `walk` stopped.
fn can_build_on(git: &Git, config: &Config, walk: &PackWalk) -> Result<bool> {
    if walk.common.is_empty() {
        return Ok(true);
    }
    let common = lines("", walk.common.keys());
    let has_all = |range: &[&str]| {
        git.succeeds(&[&["rev-list", "--objects", "--quiet", "--stdin"], range].concat(), &common)
    };
    // An interrupted fetch leaves commits without their trees. In a partial clone even those that refs reach may lack some.
    Ok(has_all(&["--not", "--all", "--alternate-refs"])?
        && (!config.is_partial_clone() || has_all(&["--no-walk"])?))
}
