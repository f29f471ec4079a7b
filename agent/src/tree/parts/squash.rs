//! Makes one update of all those that a text has.

use std::collections::BTreeMap;

use leaflog_format::parts::{Piece, Role, Squash};
use leaflog_format::{Addresses, Facts, Kind, MachineId, PathRef, Payload, Time, Version};

use super::updates;
use crate::error::Result;
use crate::tree::{Cell, View};
use crate::yjs::Outline;

impl View<'_> {
    /// The records of a squash of the text with this head, as `machine` writes them at the time `now`. There are none if an
    /// update has a flaw, or waits for another.
    pub fn squash(&self, path: PathRef, head: &Cell, machine: MachineId, now: Time) -> Result<Facts> {
        let mut facts = Facts::default();
        let whole =
            self.with_text(path, head, |folded| folded.is_whole().then(|| folded.document().whole()))?;
        let Some(update) = whole.ok().flatten().filter(|update| Outline::of(update).is_ok()) else {
            return Ok(facts);
        };
        let parts = self.parts_of(path, head)?;
        let mut latest = BTreeMap::new();
        let (mut oldest, mut highest) = (Version::LIMIT, head.version);
        for update in updates(&parts).into_iter().flatten() {
            oldest = oldest.min(update.oldest);
            highest = highest.max(update.record.version);
            for edit in update.edits {
                let known = latest.entry((edit.version.writer(), edit.machine)).or_insert(edit);
                *known = edit.max(*known);
            }
        }
        let Some(version) = Version::next(now, highest, machine) else { return Ok(facts) };
        let bytes = Squash { edits: latest.into_values().collect(), update: &update }.encode();
        let mut addresses = Addresses::default();
        for (key, value) in (Piece { oldest, bytes: &bytes, ..Piece::default() })
            .cut(head.id(), Role::Squash)
            .unwrap_or_default()
        {
            let path = path.child(&key.text());
            let payload = Payload {
                kind: Kind::Part,
                wall: now,
                replaced: Version(0),
                path: path.as_ref(),
                value: &value,
            };
            facts.write(&mut addresses, version, payload);
        }
        Ok(facts)
    }
}
