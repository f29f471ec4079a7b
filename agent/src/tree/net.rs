//! The records that a planned batch comes to: those that are still live at its end.

use std::collections::BTreeSet;

use leaflog_format::{
    Addresses, BlobRef, Facts, Kind, MAX_INLINE_BYTES, NodePath, PathRef, Payload, Version,
};

use super::plan::{Author, Plan};
use super::{Cell, Shown, Spot, View, keys};
use crate::batch::{Batch, RowRecords, Summary};
use crate::error::{Error, Result};
use crate::json::flat::Flat;
use crate::limits::Allowance;

#[derive(Default)]
struct NetEffect<'p> {
    cells: Vec<(PathRef<'p>, &'p Cell<'p>)>,
    rows: Vec<(PathRef<'p>, &'p Flat)>,
    /// The batch's version must be above this.
    floor: Version,
}

impl Plan<'_> {
    fn net(&self) -> Result<NetEffect<'_>> {
        let view = self.view();
        let mut net = NetEffect::default();
        let mut allowance = Allowance::WHOLE;
        for (key, touched) in &self.staged.touched {
            let path = keys::path(key);
            let spot = if self.removes { view.locate(path)?.0 } else { Spot::default() };
            for cell in touched.node.cells().filter(|cell| cell.is_staged()) {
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
        for (path, row) in self.rows.iter().map(|(path, row)| (path.as_ref(), *row)) {
            if !self.removes || view.locate(path).map(|(spot, node)| spot.live(&node).is_some())? {
                net.rows.push((path, row));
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
        let written: BTreeSet<PathRef> = writes.iter().map(|(path, _)| *path).collect();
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
        self.staged
            .touched
            .iter()
            .any(|(key, touched)| touched.floor != Version(0) && !keys::path(key).is_reserved())
    }

    /// How many records the batch takes.
    pub fn records(&self) -> Result<usize> {
        let net = self.net()?;
        Ok(net.cells.len() + net.rows.iter().map(|(_, row)| row.len()).sum::<usize>())
    }

    /// The batch's records. `store_large` is given the text of each large value, and returns what its record names.
    pub fn finish(&self, mut store_large: impl FnMut(&[u8]) -> Result<BlobRef>) -> Result<Facts> {
        let net = self.net()?;
        let Author { machine, now, .. } = self.author;
        let version =
            Version::next(now, net.floor, machine).ok_or_else(|| self.no_version_above(net.floor))?;
        let members = match self.members.filter(|ready| ready.rows == net.rows.len() && ready.wall <= now) {
            Some(members) => members,
            None => &RowRecords::of(net.rows, now),
        };
        let mut facts = Facts::default();
        let mut addresses = Addresses::default();
        for (path, cell) in net.cells {
            let mut payload = Payload {
                kind: cell.kind,
                wall: members.wall,
                replaced: cell.replaced,
                path,
                value: &cell.value,
            };
            let mut reference = Vec::new();
            if cell.value.len() > MAX_INLINE_BYTES {
                store_large(&cell.value)?.write(&mut reference);
                payload = Payload { kind: Kind::Large, value: &reference, ..payload };
            }
            facts.write(&mut addresses, version, payload);
        }
        facts.extend_at(version, &members.facts);
        Ok(facts)
    }

    /// Says whether an earlier write or the clock has used up the versions.
    fn no_version_above(&self, floor: Version) -> Error {
        match self.staged.touched.iter().find(|(_, touched)| touched.floor == floor) {
            Some((key, _)) if floor.time() > self.author.now => Error::refused(format_args!(
                "an earlier write at, above or beneath {:?} is dated past the year 3000, and no version is left \
                 to replace it; use another path; `agent doctor` names the write",
                keys::path(key)
            )),
            _ => Error::refused("the clock is past the year 3000; set it right"),
        }
    }
}
