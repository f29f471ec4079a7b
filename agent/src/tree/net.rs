//! The records that a planned batch comes to: those that are still live at its end.

use leaflog_format::{Addresses, BlobRef, Facts, Kind, MAX_INLINE_BYTES, PathRef, Payload, Time, Version};

use super::plan::{Author, Plan};
use super::{Cell, Spot};
use crate::both::both;
use crate::cached::keys;
use crate::error::{Error, Result};
use crate::json::flat::Flat;
use crate::limits::Allowance;
use crate::objects::Stored;

#[derive(Default)]
struct Net<'p> {
    cells: Vec<(PathRef<'p>, &'p Cell<'p>)>,
    /// In the order of their members' paths.
    rows: Vec<(PathRef<'p>, &'p Flat)>,
    /// How many members those have, and the length of their paths and values.
    members: usize,
    member_bytes: usize,
    /// The batch's version must be above this.
    floor: Version,
}

impl Plan<'_> {
    fn net(&self) -> Result<Net<'_>> {
        let (view, mut net, mut left) = (self.view(), Net::default(), Allowance::WHOLE);
        for (key, touched) in &self.staged.touched {
            let path = keys::path(key);
            let spot = if self.removes { view.locate(path)?.0 } else { Spot::default() };
            for cell in touched.node.cells().filter(|cell| cell.is_staged()) {
                let never_born = cell.kind == Kind::Tombstone && cell.replaced == Version(0);
                if !never_born && !spot.makes_garbage(cell.kind, cell.version) {
                    left.take(path.bytes().len(), cell.value.len())?;
                    net.cells.push((path, cell));
                    net.floor = net.floor.max(touched.floor);
                }
            }
        }
        for (path, row) in self.rows.iter().map(|(path, row)| (path.as_ref(), *row)) {
            if !self.removes || view.locate(path).map(|(spot, node)| spot.live(&node).is_some())? {
                let members = row.members().count();
                net.members += members;
                net.member_bytes += members * path.bytes().len() + row.bytes().len();
                net.rows.push((path, row));
            }
        }
        net.rows.sort_by_cached_key(|(path, _)| (path.depth(), path.child("")));
        Ok(net)
    }

    /// The content of each file that the batch writes.
    pub fn files(&self) -> Result<Vec<BlobRef>> {
        Ok(self.net()?.cells.iter().filter_map(|(_, cell)| cell.kind.blob(&cell.value)).collect())
    }

    /// How many records the batch takes.
    pub fn records(&self) -> Result<usize> {
        self.net().map(|net| net.cells.len() + net.members)
    }

    /// The batch's records. Its large values are stored first, and stay for as long as `stored` holds them.
    pub fn finish(&self, stored: &mut Vec<Stored>) -> Result<Facts> {
        let (net, Author { machine, now, .. }) = (self.net()?, self.author);
        let exhausted = || {
            Error::refused("the clock, or that of an earlier write here, is past the year 3000; set it right")
        };
        let version = Version::next(now, net.floor, machine).ok_or_else(exhausted)?;
        let (mut facts, mut addresses) = (Facts::default(), Addresses::default());
        for (path, cell) in net.cells {
            let mut payload =
                Payload { kind: cell.kind, wall: now, replaced: cell.replaced, path, value: &cell.value };
            let mut reference = Vec::new();
            if cell.value.len() > MAX_INLINE_BYTES {
                let large = self.objects.store(&mut &*cell.value)?;
                large.blob.write(&mut reference);
                stored.push(large);
                payload = Payload { kind: Kind::Large, value: &reference, ..payload };
            }
            facts.write(&mut addresses, version, payload);
        }
        if net.members > 0 {
            let ((first, second), mut rest) = (net.rows.split_at(net.rows.len() / 2), Facts::default());
            facts.reserve(net.members, net.member_bytes);
            rest.reserve(net.members, net.member_bytes);
            let (here, aside) = (&mut facts, &mut rest);
            both(
                net.members,
                || write_rows(first, version, now, here),
                || write_rows(second, version, now, aside),
            );
            facts.append(rest);
        }
        Ok(facts)
    }
}

fn write_rows(rows: &[(PathRef, &Flat)], version: Version, wall: Time, to: &mut Facts) {
    let (mut addresses, mut bytes) = (Addresses::default(), Vec::new());
    for (parent, row) in rows {
        for (key, value) in row.members() {
            bytes.clear();
            [parent.bytes(), b"\xff", key].into_iter().for_each(|part| bytes.extend_from_slice(part));
            let path = PathRef::trusted(&bytes);
            to.write(
                &mut addresses,
                version,
                Payload { kind: Kind::Value, wall, replaced: Version(0), path, value },
            );
        }
    }
}
