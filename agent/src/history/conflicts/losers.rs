//! Losers that are kept in the reserved tree, and the marks that settle them.
//!
//! A path has one *place* for each machine, `losers/<ID of the path>/<machine>`. The records there have the loser's
//! own version, so the ordinary merge does the rest: two machines that keep one loser write the same thing, a
//! machine's later loser replaces its earlier one, and a clear just above a version settles that loser and no later one.

use std::collections::BTreeMap;

use itertools::Itertools;
use leaflog_format::{Addresses, Facts, Hash, Kind, MachineId, NodePath, PathRef, Payload, Time, Version};
use serde::{Deserialize, Serialize};

use super::contest::Contest;
use crate::error::Result;
use crate::history::parts::as_put;
use crate::json::{path_as_base64, quote};
use crate::purges::Purges;
use crate::tree::{Cell, KeyRange, LOSERS, PIECES, View};
use crate::uncached::Found;

// The keys within a place. The loser's path, a link's target and the rival's path each have a record of their own,
// since two long paths would not fit in one value.
const PATH: &str = "path";
const VALUE: &str = "value";
const LINK: &str = "link";
const RIVAL: &str = "rival";
// The loser of a text or a counter may be longer than a record. Its JSON is cut into strings beneath `pieces/<its hash>`, and
// `folded` has that hash. Two machines may keep different amounts of one loser, and their pieces must not mix.
const FOLDED: &str = "folded";
/// Even with every character escaped, so many fit in a record.
const PIECE_LETTERS: usize = 10_000;

/// The write that first beat a loser.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rival {
    #[serde(with = "path_as_base64")]
    pub path: NodePath,
    pub removal: bool,
    pub machine: MachineId,
    pub time: Time,
    pub version: Version,
}

/// A loser that has been kept.
pub(super) struct KeptLoser {
    /// Its record, but in the log of the machine that kept it. If `collected`, its content is not kept.
    pub write: Found,
    pub writer: MachineId,
    pub rival: Option<Rival>,
    /// Whether it stands for a write to a text or a counter.
    pub is_of_part: bool,
}

impl KeptLoser {
    fn is_covered_by(&self, purges: &Purges) -> bool {
        let Found { path, cell, .. } = &self.write;
        purges.cover(path.as_ref(), if self.is_of_part { cell.replaced } else { cell.version })
    }
}

fn places() -> NodePath {
    NodePath::reserved().child(LOSERS)
}

fn place(path: PathRef, writer: MachineId) -> NodePath {
    places().child(&path.address().id().to_string()).child(&writer.to_string())
}

/// Whether a mark has settled this write of `writer`.
pub(super) fn is_settled(view: &View, write: &Found, writer: MachineId) -> Result<bool> {
    Ok(view.locate(place(write.path.as_ref(), writer).as_ref())?.0.cleared > write.cell.version)
}

/// Adds the mark that settles this write of `writer`, and all its earlier ones at that path.
pub(super) fn settle(write: &Found, writer: MachineId, facts: &mut Facts) {
    let version = Version(write.cell.version.0 + 1);
    // No writer reaches the last version, and a mark above it could not be read.
    if version < Version::LIMIT {
        let place = place(write.path.as_ref(), writer);
        let Cell { wall, version: replaced, .. } = write.cell;
        let payload = Payload { kind: Kind::Clear, wall, replaced, path: place.as_ref(), value: &[] };
        facts.write(&mut Addresses::default(), version, payload);
    }
}

/// The records that keep a loser. They also drop what its place holds of an `earlier` one with a lower version.
pub(super) fn keep(contest: &Contest, earlier: Option<&KeptLoser>) -> Vec<Found> {
    let Contest { loser: write, writer, rival, .. } = contest;
    let place = place(write.path.as_ref(), *writer);
    let record = |path: NodePath, kind: Kind, value: Vec<u8>| {
        let cell = Cell { kind, value: value.into(), stored_hash: None, ..write.cell };
        Found { path, cell, collected: false }
    };
    // A loser that was kept before its content came needs only that. To write the rest again would make new garbage at
    // each compaction, for as long as the content is missing.
    let needs_only_content = earlier.is_some_and(|earlier| earlier.write.cell.version == write.cell.version);
    let mut records = Vec::new();
    if !needs_only_content {
        records.push(record(
            place.child(PATH),
            Kind::Value,
            path_as_base64::write(write.path.as_ref().bytes()),
        ));
    }
    match write.cell.kind {
        _ if contest.is_of_part => {
            let name = Hash::of(&write.cell.value).to_string();
            let pieces = String::from_utf8_lossy(&write.cell.value);
            for (number, piece) in pieces.chars().chunks(PIECE_LETTERS).into_iter().enumerate() {
                let path = place.child(PIECES).child(&name).child(&format!("{number:06}"));
                records.push(record(path, Kind::Value, quote(&String::from_iter(piece)).into_bytes()));
            }
            records.push(record(place.child(FOLDED), Kind::Value, quote(&name).into_bytes()));
        }
        _ if write.collected => {}
        // A link record would count among the links to its entry.
        Kind::Link => {
            records.push(record(place.child(LINK), Kind::Value, path_as_base64::write(&write.cell.value)))
        }
        kind => records.push(record(place.child(VALUE), kind, write.cell.value.to_vec())),
    }
    if let Some(rival) = rival.as_ref().filter(|_| !needs_only_content) {
        // The array makes it one value, where an object would be merged key by key.
        let text = serde_json::to_vec(&[rival]).expect("plain data is always JSON");
        records.push(record(place.child(RIVAL), Kind::Value, text));
    }
    if earlier.is_some_and(|earlier| earlier.write.cell.version < write.cell.version) {
        records.push(record(place, Kind::Clear, Vec::new()));
    }
    records
}

/// The losers that are kept at and beneath `within`, by path. Those that a purge covers are no conflicts any more.
pub(super) fn kept(view: &View, within: PathRef) -> Result<BTreeMap<NodePath, Vec<KeptLoser>>> {
    let purges = Purges::of(view)?;
    let mut by_path = BTreeMap::<_, Vec<_>>::new();
    for kept in all_kept(view)? {
        if within.contains(kept.write.path.as_ref()) && !kept.is_covered_by(&purges) {
            by_path.entry(kept.write.path.clone()).or_default().push(kept);
        }
    }
    Ok(by_path)
}

/// The marks that settle each kept loser which a purge covers.
pub(super) fn settle_purged(view: &View, purges: &Purges) -> Result<Facts> {
    let mut marks = Facts::default();
    for kept in all_kept(view)?.iter().filter(|kept| kept.is_covered_by(purges)) {
        settle(&kept.write, kept.writer, &mut marks);
    }
    Ok(marks)
}

fn all_kept(view: &View) -> Result<Vec<KeptLoser>> {
    let mut all = Vec::new();
    for of_path in view.source.children(places().as_ref(), KeyRange::ALL)? {
        let of_path = places().child(&of_path?.0);
        for of_writer in view.source.children(of_path.as_ref(), KeyRange::ALL)? {
            let key = of_writer?.0;
            let Ok(writer) = key.parse() else { continue };
            all.extend(read_place(view, &of_path.child(&key), writer)?);
        }
    }
    Ok(all)
}

/// What one place holds. Records that are not as [`keep`] writes them name no write, and count for nothing.
fn read_place(view: &View, at: &NodePath, writer: MachineId) -> Result<Option<KeptLoser>> {
    let live = |key: &str| -> Result<Option<Found>> {
        let path = at.child(key);
        let (spot, node) = view.locate(path.as_ref())?;
        Ok(spot.live(&node).map(|cell| Found::cached(path.as_ref(), cell)))
    };
    let path_in = |record: &Found| path_as_base64::read(&record.cell.value);
    let Some(path_record) = live(PATH)? else { return Ok(None) };
    let is_its_path = |path: &NodePath| !path.as_ref().is_reserved() && place(path.as_ref(), writer) == *at;
    let Some(path) = path_in(&path_record).filter(is_its_path) else { return Ok(None) };
    let part = |key: &str| {
        live(key).map(|record| record.filter(|part| part.cell.version == path_record.cell.version))
    };
    let rival = part(RIVAL)?.and_then(|record| serde_json::from_slice::<[Rival; 1]>(&record.cell.value).ok());
    let rival = rival.map(|[rival]| rival);
    if let Some(folded) = part(FOLDED)? {
        let write = as_put(path.as_ref(), &folded.cell, join_pieces(view, at, &folded.cell)?);
        return Ok(Some(KeptLoser { write, writer, rival, is_of_part: true }));
    }
    let write = match (part(VALUE)?, part(LINK)?.as_ref().and_then(path_in)) {
        (Some(value), _) => Found { path, ..value },
        (None, Some(target)) => {
            let value = target.as_ref().bytes().to_vec().into();
            Found { path, cell: Cell { kind: Kind::Link, value, ..path_record.cell }, collected: false }
        }
        (None, None) => Found { path, cell: Cell { kind: Kind::Large, ..path_record.cell }, collected: true },
    };
    Ok(Some(KeptLoser { write, writer, rival, is_of_part: false }))
}

/// The JSON that the record `folded` of a place names, if all its pieces are there.
fn join_pieces(view: &View, place: &NodePath, folded: &Cell) -> Result<Option<String>> {
    let name: String = view.parse(folded)?.unwrap_or_default();
    let mut json = String::new();
    for piece in view.source.children(place.child(PIECES).child(&name).as_ref(), KeyRange::ALL)? {
        if let Some(piece) = piece?.1.content {
            json += &view.parse::<String>(&piece)?.unwrap_or_default();
        }
    }
    Ok(Some(json).filter(|json| !json.is_empty() && Hash::of(json.as_bytes()).to_string() == name))
}
