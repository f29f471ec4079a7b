//! The records that a planned batch comes to: those that are still live at its end.

use std::collections::BTreeSet;

use leaflog_format::{BlobRef, Facts, Kind, MAX_INLINE_BYTES, NodePath, PathRef, Payload, Version};

use super::plan::{Author, Plan};
use super::records::Records;
use super::unstaged::Unstaged;
use super::{Cell, Fate, Shown, Spot, View, keys};
use crate::batch::{Batch, RowRecords, Summary};
use crate::error::{Error, Result};
use crate::json::flat::Flat;
use crate::limits::Allowance;

#[derive(Default)]
struct NetEffect<'p> {
    cells: Vec<(PathRef<'p>, &'p Cell<'p>)>,
    unstaged: Vec<(PathRef<'p>, &'p Unstaged<'p>)>,
    rows: Vec<(PathRef<'p>, &'p Flat)>,
    /// The batch's version must be above this.
    floor: Version,
}

impl Plan<'_> {
    fn net(&self) -> Result<NetEffect<'_>> {
        let view = self.view();
        let mut net =
            NetEffect { floor: self.floor_of_rows.max(self.floor_of_parts), ..NetEffect::default() };
        let mut allowance = Allowance::WHOLE;
        for (key, touched) in &self.staged.touched {
            let path = keys::path(key);
            let spot = if self.removes { view.locate(path)?.0 } else { Spot::default() };
            for cell in touched.cells().filter(|cell| cell.is_staged()) {
                let is_tombstone = cell.kind == Kind::Tombstone;
                // An entry that one batch both adds and removes leaves no record.
                let never_born = is_tombstone && cell.replaced == Version(0);
                // A tombstone that renames an orphan is always written: an entry that is gone here may show elsewhere.
                let is_for_others = is_tombstone && self.is_verbatim;
                if is_for_others || !never_born && !spot.makes_garbage(cell.kind, cell.version) {
                    allowance.take(path.bytes().len(), cell.value.len())?;
                    net.cells.push((path, cell));
                    net.floor = net.floor.max(touched.floor);
                }
            }
        }
        // What is not staged has not been removed itself, but the owner of an entry around it may have been.
        let is_live = |path| -> Result<bool> { Ok(!self.removes || view.locate(path)?.0.fate != Fate::Dead) };
        for (path, unstaged) in &self.unstaged {
            let path = path.as_ref();
            if is_live(path)? {
                for (key, _, text) in unstaged.values() {
                    allowance.take(path.bytes().len() + 1 + key.len(), text.len())?;
                }
                net.unstaged.push((path, unstaged));
                net.floor = net.floor.max(unstaged.floor());
            }
        }
        for (path, row) in &self.rows {
            if is_live(path.as_ref())? {
                net.rows.push((path.as_ref(), row));
            }
        }
        Ok(net)
    }

    /// The content of each file that the batch writes.
    pub fn files(&self) -> Result<Vec<BlobRef>> {
        Ok(self.net()?.cells.iter().filter_map(|(_, cell)| cell.kind.blob(&cell.value)).collect())
    }

    /// The summary that `batch` asks for, if it does, with the paths that it writes and removes.
    pub fn summary(&self, batch: &Batch) -> Result<Option<Summary>> {
        let Some(known) = &batch.summary else { return Ok(None) };
        let is_removal = |cell: &Cell| matches!(cell.kind, Kind::Clear | Kind::Tombstone);
        let (removals, writes): (Vec<_>, Vec<_>) =
            self.net()?.cells.into_iter().partition(|(_, cell)| is_removal(cell));
        let written: BTreeSet<PathRef> = writes
            .iter()
            .map(|(path, cell)| cell.subject(*path))
            .filter(|path| !path.is_reserved())
            .collect();
        let parents: BTreeSet<PathRef> = written.iter().filter_map(|path| path.parent()).collect();
        // An object is not listed if something in it is, and neither is a clear that only makes way for a write.
        let wrote = written.difference(&parents).copied().collect();
        let mut removed: Vec<_> =
            removals.iter().map(|(path, _)| *path).filter(|path| !written.contains(path)).collect();
        let taken_along = self.taken_along(&removed)?;
        removed.extend(taken_along.iter().map(NodePath::as_ref));
        let in_order = |mut paths: Vec<PathRef>| {
            paths.sort_by(|a, b| a.keys().cmp(b.keys()));
            paths.iter().map(ToString::to_string).collect()
        };
        Ok(Some(Summary { wrote: in_order(wrote), removed: in_order(removed), ..known.clone() }))
    }

    /// The links and owned entries elsewhere that stop showing with the entries at and beneath `removed`.
    fn taken_along(&self, removed: &[PathRef]) -> Result<BTreeSet<NodePath>> {
        let before = View::new(self.staged.base, self.texts);
        let mut found = BTreeSet::<NodePath>::new();
        let mut waiting: Vec<NodePath> = removed.iter().map(|path| path.to_path()).collect();
        let removed: BTreeSet<_> = waiting.iter().cloned().collect();
        while let Some(mut top) = waiting.pop() {
            let node = before.source.node(top.as_ref())?.unwrap_or_default();
            before.walk(&mut top, &node, &mut |path, _| {
                let referrers = if path.entry_name().is_some() { before.refs(path)? } else { Vec::new() };
                for referrer in referrers {
                    let is_listed =
                        referrer.as_ref().descent().any(|above| removed.contains(&above.to_path()));
                    if !is_listed
                        && self.view().read(referrer.as_ref())?.1 == Shown::Absent
                        && found.insert(referrer.clone())
                    {
                        waiting.push(referrer);
                    }
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// Whether the batch replaces or removes anything of the users', or writes where something has been removed.
    pub fn follows_other_writes(&self) -> bool {
        self.floor_of_rows != Version(0)
            || self.floors().any(|(path, floor)| floor != Version(0) && !path.is_reserved())
    }

    /// Each path that has a staged record or unstaged values, with the version that the batch must be above to write those.
    fn floors(&self) -> impl Iterator<Item = (PathRef<'_>, Version)> {
        let staged = self.staged.touched.iter().map(|(key, touched)| (keys::path(key), touched.floor));
        staged.chain(self.unstaged.iter().map(|(object, unstaged)| (object.as_ref(), unstaged.floor())))
    }

    /// How many records the batch takes, counting each member of a bundle.
    pub fn records(&self) -> Result<usize> {
        let net = self.net()?;
        let unstaged: usize = net.unstaged.iter().map(|(_, unstaged)| unstaged.values().count()).sum();
        let of_rows: usize = net.rows.iter().map(|(_, row)| 1 + row.len()).sum();
        Ok(net.cells.len() + unstaged + of_rows)
    }

    /// The batch's records. `store_large` is given the text of each large value, and returns what its record names.
    pub fn finish(&self, mut store_large: impl FnMut(&[u8]) -> Result<BlobRef>) -> Result<Facts> {
        let net = self.net()?;
        let Author { machine, now, format, .. } = self.author;
        let version_at =
            |time, floor| Version::next(time, floor, machine).ok_or_else(|| self.no_version_above(floor));
        let latest_container =
            self.backdated.values().max().map(|&time| version_at(time, Version(0))).transpose()?;
        let version = version_at(now, net.floor.max(latest_container.unwrap_or_default()))?;
        let is_usable =
            |ready: &&RowRecords| ready.rows == net.rows.len() && ready.wall <= now && ready.format == format;
        let rows = match self.members.filter(is_usable) {
            Some(rows) => rows,
            None => &RowRecords::of(net.rows, now, format),
        };
        let mut records = Records::new(version, rows.wall, format);
        for (path, cell) in net.cells {
            if cell.kind.is_head() || cell.kind == Kind::Part {
                records.add_head_or_part(path, cell, version);
            } else if cell.value.len() > MAX_INLINE_BYTES {
                let mut reference = Vec::new();
                store_large(&cell.value)?.write(&mut reference);
                records.add_single(Payload { kind: Kind::Large, value: &reference, ..cell.payload(path) });
            } else if cell.kind == Kind::Entry
                && let Some(&time) = self.backdated.get(&path.to_path())
            {
                records.add_backdated(path, cell, version_at(time, Version(0))?);
            } else {
                records.add(path, cell);
            }
        }
        for (object, values) in net.unstaged {
            records.add_unstaged(object, values);
        }
        let mut facts = records.finish(self.staged.base)?;
        facts.extend_at(version, &rows.facts);
        Ok(facts)
    }

    /// Says whether an earlier write or the clock has used up the versions.
    fn no_version_above(&self, floor: Version) -> Error {
        match self.floors().find(|&(_, other)| other == floor) {
            Some((path, _)) if floor.time() > self.author.now => Error::refused(format_args!(
                "an earlier write at, above or beneath {path:?} is dated past the year 3000, and no version is left \
                 to replace it; use another path; `agent doctor` names the write"
            )),
            _ => Error::refused("the clock is past the year 3000; set it right"),
        }
    }
}
