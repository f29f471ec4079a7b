//! What `repo list`, `repo verify`, `status` and `conflicts` say about repositories.

use std::collections::{BTreeSet, HashSet};

use leaflog_format::Time;
use leaflog_format::packlog::{ObjectFormat, Tip, parse_file_name};
use serde::{Deserialize, Serialize};

use super::Repository;
use super::packs::Packs;
use super::records::{Records, repository_names};
use super::refs::{Named, TipRole, assign_names};
use super::split_warning::split_warning;
use crate::error::Result;
use crate::objects::Depth;
use crate::problem::Problem;
use crate::replica::Known;
use crate::store::{Published, Store};

/// One repository, as `agent repo list` shows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Summary {
    pub name: String,
    pub object_format: Option<ObjectFormat>,
    pub head: Option<String>,
    pub epoch: u32,
    /// The length of all machines' logs and index files.
    pub bytes: u64,
    /// Whether every tip can be fetched.
    pub complete: bool,
    pub refs: Vec<RefSummary>,
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RefSummary {
    pub name: String,
    pub id: String,
    pub machine: String,
    pub time: Time,
}

impl RefSummary {
    fn new(records: &Records, name: &str, tip: &Tip) -> Self {
        let machine = records.machine_name(tip.machine);
        Self { name: name.into(), id: tip.id.to_string(), machine, time: Time(tip.stamp) }
    }
}

/// Every repository, by name.
pub(crate) fn repositories(store: &Store) -> Result<Vec<Summary>> {
    let summary = |repository: Repository| {
        let mut packs = Packs::open(repository)?;
        let listing = packs.list(&packs.records.refs()?, None)?;
        let summary = Summary {
            name: repository.name.into(),
            object_format: listing.format,
            head: listing.head.clone().filter(|head| listing.find(head).is_some()),
            epoch: packs.records.latest_epoch()?,
            bytes: bytes_in_folder(&packs)?,
            complete: listing.is_complete(),
            refs: listing
                .offered()
                .map(|named| RefSummary::new(&packs.records, &named.name, &named.tip))
                .collect(),
            warnings: listing.warnings,
        };
        Ok(listing.exists.then_some(summary))
    };
    let names = store.with_published(repository_names)?;
    names.iter().filter_map(|name| Repository::with(store, name, summary).transpose()).collect()
}

fn bytes_in_folder(packs: &Packs) -> Result<u64> {
    let folder = &packs.pack_logs.folder;
    let mut bytes = 0;
    for (epoch, writer) in packs.records.parts(0)? {
        let dir = folder.repository_dir(writer, packs.records.name, epoch);
        // A file that cannot be looked at only makes this figure too low. If a ref needs the file, the listing names it.
        for file in
            folder.list(&dir).unwrap_or_default().iter().filter(|file| parse_file_name(file).is_some())
        {
            bytes += folder.stat(&format!("{dir}/{file}")).map_or(0, |found| found.len());
        }
    }
    Ok(bytes)
}

/// A tip that lost its ref's name to one that was pushed without knowing of it.
pub(crate) struct Split {
    pub repository: String,
    /// The newest tip.
    pub winner: RefSummary,
    pub other: RefSummary,
    pub warning: String,
}

/// The splits of all repositories. It reads no pack, so it never waits for the folder.
pub(crate) fn splits(now: &Published) -> Result<Vec<Split>> {
    let mut splits = Vec::new();
    for repository in repository_names(now)? {
        let records = Records::new(now, &repository);
        let refs = records.refs()?;
        let mut tips = Vec::new();
        for (name, ref_records) in &refs {
            let mut ids = HashSet::new();
            for (rank, tip) in ref_records.tips().into_iter().filter(|tip| ids.insert(tip.id)).enumerate() {
                let role = if rank == 0 { TipRole::Main } else { TipRole::Side };
                tips.push(Named { name: name.clone(), of: name.clone(), role, tip });
            }
        }
        assign_names(&mut tips, |machine| records.machine_name(machine));
        for side in tips.iter().filter(|named| named.role == TipRole::Side) {
            let warning = split_warning(side, &tips, &records, now.shared.folder.me());
            splits.push(Split {
                repository: repository.clone(),
                winner: RefSummary::new(&records, &side.of, &refs[&side.of].tips()[0]),
                warning: format!("in the repository {repository}, {warning}"),
                other: RefSummary::new(&records, &side.name, &side.tip),
            });
        }
    }
    Ok(splits)
}

/// What hashing every pack of a repository found.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Inspection {
    pub logs: u64,
    pub packs: u64,
    pub objects: u64,
    pub bytes: u64,
    pub problems: BTreeSet<Problem>,
}

/// Checks every pack that is expected, whether a ref needs it or not.
pub(super) fn inspect(repository: Repository, depth: Depth) -> Result<Inspection> {
    let Repository { pack_logs, name, .. } = repository;
    if depth == Depth::Rehash {
        pack_logs.forget_checks(name);
        pack_logs.forget_mismatches();
    }
    let mut packs = Packs::open(repository)?;
    let mut inspection = Inspection::default();
    for (epoch, writer) in packs.records.parts(0)? {
        if packs.records.survey.machines.get(&writer).is_some_and(Known::is_given_up) {
            continue;
        }
        let bookmarks = packs.records.expected(epoch, writer)?;
        inspection.logs += bookmarks.chunk_by(|a, b| a.pack.log == b.pack.log).count() as u64;
        for bookmark in &bookmarks {
            inspection.packs += 1;
            inspection.objects += u64::from(bookmark.info.objects);
            inspection.bytes = inspection.bytes.saturating_add(bookmark.info.bytes);
            let lengths =
                packs.logs.steady_versions(bookmark.pack.log).map(|versions| versions.map(|stat| stat.len()));
            let is_present = lengths
                .is_some_and(|lengths| lengths.iter().zip(bookmark.ends()).all(|(&len, end)| len >= end));
            if depth != Depth::Presence || !is_present {
                inspection.problems.extend(packs.check(bookmark).err());
                // `remember` saves only the packs whose completeness has been asked for.
                packs.lack(bookmark.pack)?;
            }
        }
    }
    packs.remember()?;
    packs.report_failed()?;
    Ok(inspection)
}

/// [`inspect`] for every repository.
pub(crate) fn verify_all(store: &Store, depth: Depth) -> Result<Vec<Inspection>> {
    let names = store.with_published(repository_names)?;
    names.iter().filter_map(|name| verify_one(store, name, depth).transpose()).collect()
}

/// [`inspect`] for one repository. It returns `None` if this thread is to download nothing, and a log is evicted.
pub(crate) fn verify_one(store: &Store, name: &str, depth: Depth) -> Result<Option<Inspection>> {
    Repository::with(store, name, |repository| {
        let now = store.published();
        let folder = &now.shared.folder;
        for (epoch, writer) in Records::new(&now, name).parts(0)? {
            let dir = folder.repository_dir(writer, name, epoch);
            let files = folder.list(&dir).unwrap_or_default();
            if folder.is_spared(&dir) || files.iter().any(|file| folder.is_spared(&format!("{dir}/{file}"))) {
                return Ok(None);
            }
        }
        inspect(repository, depth).map(Some)
    })
}
