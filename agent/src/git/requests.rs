//! All that the side which runs git can ask of a repository in the store.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use leaflog_format::packlog::{ObjectFormat, ObjectId, PackId, PackInfo, Place};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::listing::Listing;
use super::packs::{Lack, Packs, SearchScope};
use super::received::Received;
use super::records::Records;
use super::upkeep::{open_recovered, tidy};
use super::{Repository, check_name, epochs, reframe, report, update};
use crate::error::{Error, ErrorKind, Result};
use crate::objects::Depth;
pub(super) use crate::packlog::NewPack;
use crate::packlog::logs::LogReader;
use crate::store::Store;

pub(super) const PACK_FAILED: &str =
    "a pack failed its check, so the next try will offer the last complete tip";

/// The comment on each variant names its answer. A request that brings a pack has the pack as its input: first the run,
/// then the records.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    /// A [`Listing`]. Unless `or_empty`, a repository that does not exist is an error.
    List { preferred: Option<ObjectFormat>, or_empty: bool },
    /// Whether the repository exists. It needs no file of the folder.
    Exists,
    /// Up to `limit` [`Link`]s: those of the packs `from`, then of the packs that they build on.
    Ancestry { from: Vec<PackId>, limit: usize },
    /// The [`Place`]s of those `ids` that are in the packs `within` or, if `deep`, in any that they build on.
    Locate { ids: Vec<ObjectId>, within: BTreeSet<PackId>, deep: bool },
    /// Nothing; the packs, given bases first, are written to the output as one.
    Read { packs: Vec<PackId>, format: ObjectFormat },
    /// [`Pushed`].
    Push(Push),
    /// [`Tidied`](super::Tidied), after beginning an epoch with this pack as its root.
    Recompact { root: Option<PackInfo> },
    /// [`Tidied`](super::Tidied), after deleting every ref.
    Remove,
    /// Nothing.
    SetHead { name: String },
    /// [`Inspection`](report::Inspection).
    Inspect,
}

impl Request {
    /// How much input it needs.
    fn input_bytes(&self) -> u64 {
        match self {
            Request::Push(Push { pack: Some(NewPack { info, .. }), dry_run: false, .. })
            | Request::Recompact { root: Some(info) } => info.run_bytes.saturating_add(info.bytes),
            _ => 0,
        }
    }
}

/// A pack and the commits that it builds on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Link {
    pub pack: PackId,
    pub objects: u32,
    pub bases: Vec<Place>,
}

/// All that one `git push` asks for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Push {
    /// The epoch of the listing that the push was made against.
    pub epoch: u32,
    pub format: ObjectFormat,
    pub updates: Vec<Update>,
    pub pack: Option<NewPack>,
    /// What to make the default branch if there is none, best first.
    pub heads: Vec<String>,
    pub atomic: bool,
    pub dry_run: bool,
}

/// What a push asks for one ref.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Update {
    pub name: String,
    /// What the pusher was offered under that name.
    pub old: Option<ObjectId>,
    /// `None` deletes the ref.
    pub new: Option<NewTip>,
    /// The ref's other tips that the new one descends from.
    pub merged: Vec<ObjectId>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct NewTip {
    pub id: ObjectId,
    pub peeled: Option<ObjectId>,
    /// Where the repository has it already, if it is not in the push's own pack.
    pub pack: Option<PackId>,
}

/// The answer to a [`Push`].
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Pushed {
    /// For each update, why it was not made.
    pub refusals: Vec<Option<String>>,
    pub warnings: Vec<String>,
    /// Whether some tip was incomplete before the push, which may therefore have brought the objects of a lost pack.
    #[serde(skip)]
    pub may_replace_lost_pack: bool,
}

/// Answers a request about the repository `name`.
pub(crate) fn serve(
    store: &Store,
    name: &str,
    request: Request,
    input: &mut dyn Read,
    output: &mut dyn Write,
) -> Result<Box<RawValue>> {
    check_name(name)?;
    let folder = &store.shared().folder;
    if !folder.is_present() && !matches!(request, Request::Exists) {
        return Err(folder.absent());
    }
    let input = Received::take(store, input, request.input_bytes())?;
    Repository::with(store, name, |repository| {
        answer(repository, request.clone(), &mut input.reader(), output).inspect_err(|error| {
            if error.is_about_a_file() {
                check_again(repository);
            }
        })
    })
}

/// Hashes every pack after a file has failed a read, since it may have gone bad without any sign. Then the status names
/// it, this machine restores it if it can, and listings no longer offer what needs it.
fn check_again(repository: Repository) {
    if let Err(error) = report::inspect(repository, Depth::Rehash) {
        tracing::warn!("cannot check the packs of {}: {error}", repository.name);
    }
    repository.store.remember_damage();
}

fn answer(
    repository: Repository,
    request: Request,
    input: &mut dyn Read,
    output: &mut dyn Write,
) -> Result<Box<RawValue>> {
    let open = || Packs::open(repository);
    let reply = match request {
        Request::List { preferred, or_empty: true } => {
            to_raw_value(&list(&mut open_recovered(repository)?, preferred)?)
        }
        Request::List { preferred, or_empty: false } => {
            to_raw_value(&list_existing(&mut open_recovered(repository)?, preferred)?)
        }
        Request::Exists => {
            let records = Records::new(&repository.store.published(), repository.name);
            let has_tips = records.refs()?.values().any(|of_ref| !of_ref.tips().is_empty());
            to_raw_value(&(has_tips || records.has_packs_since(records.latest_epoch()?)?))
        }
        Request::Ancestry { from, limit } => to_raw_value(&open()?.ancestry(&from, limit)?),
        Request::Locate { ids, within, deep } => {
            let scope = if deep { SearchScope::WithBases } else { SearchScope::OnlyThese };
            to_raw_value(&open()?.locate(ids, &within, scope)?)
        }
        Request::Read { packs, format } => to_raw_value(&read(repository, &packs, format, output)?),
        Request::Push(push) => {
            let mut pushed = update::push(&mut open()?, push, input)?;
            // The push has been made, so nothing may fail it now.
            if pushed.may_replace_lost_pack
                && let Err(error) = tidy(repository)
            {
                pushed.warnings.push(error.to_string());
            }
            to_raw_value(&pushed)
        }
        Request::Recompact { root } => {
            epochs::begin(&mut open()?, root, input)?;
            to_raw_value(&tidy(repository)?)
        }
        Request::Remove => {
            list_existing(&mut open()?, None)?;
            epochs::remove(&mut open()?)?;
            to_raw_value(&tidy(repository)?)
        }
        Request::SetHead { name } => {
            let mut packs = open()?;
            let listing = list_existing(&mut packs, None)?;
            to_raw_value(&update::set_head(&packs, &listing, &name)?)
        }
        Request::Inspect => {
            let inspection = report::inspect(repository, Depth::Rehash)?;
            if !inspection.problems.is_empty() {
                repository.store.remember_damage();
            }
            to_raw_value(&inspection)
        }
    };
    reply.map_err(Error::invalid)
}

fn list(packs: &mut Packs, preferred: Option<ObjectFormat>) -> Result<Listing> {
    let mut listing = packs.list(&packs.records.refs()?, preferred)?;
    if listing.is_complete() && !packs.records.survey.complete {
        let warning = "the store is not complete here, so there may be newer pushes; see `agent status`";
        listing.warnings.push(warning.into());
    }
    Ok(listing)
}

/// As [`list`], but a repository that does not exist is an error.
fn list_existing(packs: &mut Packs, preferred: Option<ObjectFormat>) -> Result<Listing> {
    let listing = list(packs, preferred)?;
    let name = packs.records.name;
    if listing.exists {
        Ok(listing)
    } else if packs.records.survey.complete {
        let message = format!("there is no repository named {name}; `agent repo list` shows those there are");
        Err(Error::new(ErrorKind::NotFound, message))
    } else {
        let message = format!("no repository named {name} is here yet, but files are still arriving");
        Err(Error::new(ErrorKind::Pending, format_args!("{message}; `agent wait` returns once they have")))
    }
}

/// Writes `packs` to `output` as one pack. It does not open [`Packs`], whose lock would keep pushes waiting for a slow
/// reader.
fn read(
    repository: Repository,
    packs: &[PackId],
    format: ObjectFormat,
    output: &mut dyn Write,
) -> Result<()> {
    let Repository { store, pack_logs, name } = repository;
    let records = Records::new(&store.published(), name);
    let bookmarks = packs.iter().map(|&pack| Ok(records.bookmark(pack)?.ok_or(Lack::Bookmark(pack))?));
    let bookmarks = bookmarks.collect::<Result<Vec<_>>>()?;
    reframe::reframe(&mut LogReader::new(&pack_logs.folder, name), &bookmarks, format, output).map_err(
        |error| {
            if error.kind() == ErrorKind::Io {
                return error;
            }
            error.within(PACK_FAILED)
        },
    )
}
