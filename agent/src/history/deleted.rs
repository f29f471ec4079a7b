//! Lists what has been removed and is still absent, with the versions that bring it back.

use std::sync::Arc;

use leaflog_format::{Kind, NodePath, PathRef, Version};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::past::Past;
use super::revisions::{parse_cursor, place, place_len};
use super::undo::by_lineage;
use super::{entry_killers, must_not_be_in_array, removals, visit_beneath};
use crate::batch::{parse_path, parse_read_path};
use crate::error::{Error, ErrorKind, Result};
use crate::sorter::Sorted;
use crate::store::{Published, Store};
use crate::tree::{Fate, Shown, View};
use crate::uncached::{Archive, Found};

/// Which deletions are wanted. The default is all of them, without their values.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeletedOptions {
    /// At most so many.
    pub limit: Option<usize>,
    /// Only those that are listed after the one with this version, followed by this path.
    pub after: Option<String>,
    /// Gives what each held too.
    pub values: bool,
}

/// Something that has been removed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deleted {
    /// Where it was.
    pub path: String,
    /// The version of the batch that removed it, which [`Store::undo`] takes.
    pub version: String,
    /// The name of the machine that removed it.
    pub machine: String,
    /// When, by that machine's clock, in RFC 3339.
    pub time: String,
    /// What it held, if that was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "super::even_null")]
    pub value: Option<Box<RawValue>>,
}

impl Store {
    /// What has been removed at and beneath `path` within history and is still absent, newest first. An object is listed as
    /// one, without what was in it. An entry that went with its owner is listed too.
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) if files that this machine has read are not in the folder just now.
    pub fn deleted(&self, path: &str, options: &DeletedOptions) -> Result<Vec<Deleted>> {
        let top = parse_read_path(path)?;
        let after = options.after.as_deref().map(parse_cursor).transpose()?;
        self.look_back(|now, archive| {
            must_not_be_in_array(&now.view(), &top)?;
            let mut listed = Vec::new();
            for row in candidates(now, archive, &top)?.distinct() {
                if options.limit.is_some_and(|limit| listed.len() >= limit) {
                    break;
                }
                let row = row?;
                let (place, json) = row.split_at(place_len(&row));
                if after.as_deref().is_none_or(|after| place > after) {
                    let candidate =
                        serde_json::from_slice(json).map_err(|error| Error::output(error.into()))?;
                    listed.extend(confirm(now, archive, &top, candidate, options.values)?);
                }
            }
            Ok(listed)
        })
    }
}

/// A row for each removal that may have taken something at or beneath `top`: its place in the listing, and then its JSON.
fn candidates(now: &Published, archive: &Archive, top: &NodePath) -> Result<Sorted<Vec<u8>>> {
    let present = now.view();
    let mut rows = archive.sorter();
    let mut add = |path: PathRef, removal: &Found| {
        let candidate = Deleted {
            path: path.to_string(),
            version: removal.cell.version.to_string(),
            machine: now.name_of(now.survey.first_writer(&removal.cell)),
            time: removal.cell.wall.to_string(),
            value: None,
        };
        let mut row = place(removal.cell.version, path);
        serde_json::to_writer(&mut row, &candidate).expect("plain data is always JSON");
        rows.push(row)
    };
    for removal in removals(archive, top.as_ref())?.iter().chain(&entry_killers(archive, top.as_ref())?) {
        add(top.as_ref(), removal)?;
    }
    visit_beneath(archive, top.as_ref(), &mut |found| {
        let path = found.path.as_ref();
        let is_owned = found.cell.kind == Kind::Entry && found.cell.target().is_some();
        if found.is_removal() {
            add(path, &found)?;
        } else if is_owned && present.locate(path)?.0.fate == Fate::Dead {
            entry_killers(archive, path)?.iter().try_for_each(|removal| add(path, removal))?;
        }
        Ok(())
    })?;
    rows.finish()
}

/// The candidate, if its batch is what made its path absent, and nothing has come back there.
fn confirm(
    now: &Published,
    archive: &Arc<Archive>,
    top: &NodePath,
    candidate: Deleted,
    with_value: bool,
) -> Result<Option<Deleted>> {
    let path = parse_path(&candidate.path)?;
    let path = path.as_ref();
    let present = now.view();
    if let Some(there) = by_lineage(&present, path)?
        && present.read(there.as_ref())?.1 != Shown::Absent
    {
        return Ok(None);
    }
    let version: Version = candidate.version.parse().map_err(Error::invalid)?;
    let look = || {
        let [before, after] = Past::around(now, archive, version)?;
        let [before, after] = [&before, &after].map(|past| View::new(past, &now.shared.objects));
        let (spot, held) = before.read(path)?;
        if held == Shown::Absent || after.read(path)?.1 != Shown::Absent {
            return Ok(None);
        }
        // An owned entry may lie in something that the same batch removed, and that is listed in its place.
        if path.entry_name().is_some()
            && path != top.as_ref()
            && let Some(parent) = path.parent()
            && after.locate(path)?.1.content.is_none_or(|record| record.kind != Kind::Tombstone)
            && after.read(parent)?.1 == Shown::Absent
        {
            return Ok(None);
        }
        let value = with_value.then(|| before.raw(path, &spot, &held)).transpose()?;
        Ok(Some(Deleted { value, ..candidate }))
    };
    match look() {
        // History no longer has the state before it, so it cannot be undone.
        Err::<_, Error>(error) if error.kind() == ErrorKind::Refused => Ok(None),
        confirmed => confirmed,
    }
}
