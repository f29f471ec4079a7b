//! What must hold of texts and counters: after every step, and once everything is delivered.

use std::collections::{BTreeMap, BTreeSet};

use leaflog::{Conflict, ErrorKind};
use leaflog_format::parts::{PartKey, Role};
use serde_json::Value;

use super::{SETTING_BIT, Typing, Write, letters};
use crate::logs::{holds, records};
use crate::model::pointer;
use crate::sim::{Sim, upkeep};
use crate::world::{A, Machine, tree};

const INCREMENT_BITS: i128 = (1 << SETTING_BIT) - 1;

fn lies_in(path: &str, above: &str) -> bool {
    path.strip_prefix(above).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The path and the version of each loser.
fn losers(conflicts: &[Conflict]) -> BTreeSet<(String, u64)> {
    conflicts
        .iter()
        .map(|conflict| (conflict.path.clone(), conflict.loser.version.parse().expect("a version")))
        .collect()
}

impl Typing {
    fn paths(&self) -> BTreeSet<String> {
        self.writes.iter().map(|write| write.path.clone()).collect()
    }

    fn at<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Write> + Clone {
        self.writes.iter().filter(move |write| write.path == path)
    }

    /// The acknowledged writes to one text or counter.
    fn of<'a>(&'a self, path: &'a str, id: u64) -> impl Iterator<Item = &'a Write> + Clone {
        self.at(path).filter(move |write| write.acknowledged.is_some_and(|(_, of)| of == id))
    }

    /// Whether the clock of its machine had been set back to before an earlier write of that machine.
    fn is_misdated(&self, write: &Write) -> bool {
        let mut earlier = self.writes.iter().take_while(|other| !std::ptr::eq(*other, write));
        earlier.any(|other| other.machine == write.machine && other.wall > write.wall)
    }

    fn has_misdated_ending(&self) -> bool {
        self.endings.iter().any(|ending| {
            let earlier = &self.writes[..ending.writes_before];
            earlier.iter().any(|write| write.machine == ending.machine && write.wall > ending.wall)
        })
    }

    /// Each character of a string has been typed at its path, and is there once.
    fn check_string(&self, path: &str, string: &str) {
        let shown = letters(string);
        assert_eq!(
            shown.len(),
            string.chars().filter(|letter| !letter.is_ascii()).count(),
            "{path} repeats a character"
        );
        let typed = self.typed.get(path).cloned().unwrap_or_default();
        assert!(shown.is_subset(&typed), "nobody has typed {:?} at {path}", &shown - &typed);
    }

    /// The increments that the setting to this `value` has replaced, with those of the settings before it.
    fn replaced_by(&self, value: i128) -> i128 {
        let setting = self.writes.iter().find_map(|write| write.setting.filter(|(set, _)| *set == value));
        setting.map_or(0, |(_, old)| old & INCREMENT_BITS | self.replaced_by(old & !INCREMENT_BITS))
    }
}

impl Sim {
    pub(in crate::sim) fn check_typing(&mut self, machine: usize) {
        let Some(present) = self.get(machine, &[]) else { return };
        self.observe(machine);
        let store = &self.world[machine];
        let typing = self.typing.as_ref().expect("people type in this seed");
        for path in typing.paths() {
            if let Ok(Some(string)) = store.get::<String>(&path) {
                typing.check_string(&path, &string);
            }
        }
        if !self.chance(3) {
            self.check_watcher(machine, present);
        }
        if self.chance(3) {
            self.check_past_of_typing(machine);
        }
    }

    /// Reads of the folder give only what was typed, and the latest line of history is what shows.
    fn check_past_of_typing(&mut self, machine: usize) {
        let uncached = self.world[machine].snapshot_uncached().and_then(|snapshot| tree(&snapshot));
        let conflicts = self.world[machine].conflicts("/");
        self.observe(machine);
        self.looked_back(machine, conflicts);
        let history = self.world[machine].history("/");
        self.observe(machine);
        let history = self.looked_back(machine, history).unwrap_or_default();
        let typing = self.typing.as_ref().expect("people type in this seed");
        for path in typing.paths() {
            match &uncached {
                Ok(tree) => tree
                    .pointer(&path)
                    .and_then(Value::as_str)
                    .into_iter()
                    .for_each(|string| typing.check_string(&path, string)),
                Err(error) => {
                    assert!(matches!(error.kind(), ErrorKind::Pending | ErrorKind::Damaged), "{error:?}")
                }
            }
            for value in
                history.iter().filter(|line| line.path == path).filter_map(|line| line.value.as_ref())
            {
                serde_json::from_str::<String>(value.get())
                    .into_iter()
                    .for_each(|string| typing.check_string(&path, &string));
            }
        }
    }

    pub(in crate::sim) fn finish_typing(&mut self) {
        self.step += 1;
        self.fetch_placeholders();
        self.until_quiet(upkeep::sync);
        if self.repair_for_lost_twins() {
            self.until_quiet(upkeep::sync);
        }
        if self.finish_departures() | self.retire_what_delays_purges() {
            self.until_quiet(upkeep::sync);
        }
        let agreed = self.world.agreed();
        self.check_values();
        self.check_purged_letters();
        let listed = self.check_losers();
        if !self.chance(2) {
            return;
        }
        self.has_compacted = true;
        self.until_quiet(|sim, machine| {
            sim.say(machine, "compacts, discarding history");
            sim.world[machine].compact(true).expect("compact");
        });
        assert_eq!(self.world.agreed(), agreed, "compaction has changed the tree");
        let kept = self.check_losers();
        // Nobody compacts the files of a former id.
        if !self.has_former_ids {
            // A knowing removal under a clock that has been set back may be listed once it is compacted, as history.md warns.
            let may_grow = self.typing().has_misdated_ending();
            assert!(
                kept == listed || may_grow && kept.is_superset(&listed) || !self.departures.is_empty(),
                "compaction has changed the conflicts {listed:?} to {kept:?}"
            );
            self.check_collected_parts();
        }
    }

    /// Every insertion that nobody deleted is there once, and every acknowledged increment counts once.
    fn check_values(&mut self) {
        let typing = self.typing.as_ref().expect("people type in this seed");
        let store = &self.world[A];
        for path in typing.paths() {
            let Some(id) = self.id_at(A, &path) else { continue };
            let writes = typing.of(&path, id);
            // A write that has failed may have taken effect all the same.
            let failed = typing.at(&path).filter(|write| write.acknowledged.is_none());
            let newest = store
                .history(&path)
                .expect("history")
                .into_iter()
                .find(|line| line.path == path && line.op == "put");
            let newest = newest.and_then(|line| line.value).map(|value| value.get().to_owned());
            if let Ok(Some(string)) = store.get::<String>(&path) {
                typing.check_string(&path, &string);
                let deleted: BTreeSet<_> = writes.clone().flat_map(|write| &write.deleted).copied().collect();
                let perhaps_deleted: BTreeSet<_> = failed.flat_map(|write| &write.deleted).copied().collect();
                let typed: BTreeSet<_> = writes
                    .clone()
                    .flat_map(|write| write.inserted.iter().chain(&write.found))
                    .copied()
                    .collect();
                let (shown, left) = (letters(&string), &(&typed - &deleted) - &perhaps_deleted);
                assert!(left.is_subset(&shown), "{path} has lost {:?}", &left - &shown);
                assert!(shown.is_disjoint(&deleted), "{:?} has returned to {path}", &shown & &deleted);
                let is_elsewhere = |write: &&Write| write.acknowledged.is_some_and(|(_, of)| of != id);
                let of_others: BTreeSet<_> = typing
                    .at(&path)
                    .filter(is_elsewhere)
                    .flat_map(|write| &write.inserted)
                    .copied()
                    .collect();
                assert!(
                    shown.is_disjoint(&of_others),
                    "{path} shows {:?} of a removed text",
                    &shown & &of_others
                );
                let has_ever_ended = typing.endings.iter().any(|ending| lies_in(&path, &ending.path));
                let is_in_history = newest == Some(Value::from(string).to_string());
                assert!(is_in_history || has_ever_ended, "the history of {path} ends in {newest:?}");
                self.counts.add("a text held against the model");
                if writes.map(|write| write.machine).collect::<BTreeSet<_>>().len() > 1 {
                    self.counts.add("a text with edits of several machines");
                }
                continue;
            }
            let count: i128 = store.get(&path).expect("get").expect("it shows");
            let of_twins = |write: &&Write| self.shared_ids.contains(&write.machine);
            let has_twins = writes.clone().any(|write| of_twins(&write));
            // A setting may have seen one twin's total, and then meet the other's. The difference is then not one of whole increments.
            if has_twins && typing.at(&path).any(|write| write.setting.is_some()) {
                continue;
            }
            let sum =
                |writes: &mut dyn Iterator<Item = &Write>| writes.map(|write| write.increment).sum::<i128>();
            let replaced = typing.replaced_by(count & !INCREMENT_BITS);
            let surely = sum(&mut writes.clone().filter(|write| !of_twins(write))) & !replaced;
            let at_most = sum(&mut writes.clone().chain(failed)) & !replaced;
            let counted = count & INCREMENT_BITS;
            assert!(counted & surely == surely, "{path} has lost the increments {:#x}", surely & !counted);
            assert!(counted & at_most == counted, "{path} counts {:#x} too many", counted & !at_most);
            self.counts.add(if has_twins {
                "a counter of twins"
            } else {
                "a counter held against the model"
            });
        }
    }

    /// All machines list the same losers, and no machine's last write to a text or counter that has ended is lost in silence.
    fn check_losers(&mut self) -> BTreeSet<(String, u64)> {
        let list = |machine: &Machine| machine.conflicts("/").expect("conflicts");
        let conflicts = list(&self.world[A].newcomer());
        let listed = losers(&conflicts);
        if self.has_former_ids {
            return listed;
        }
        let typing = self.typing.as_ref().expect("people type in this seed");
        let mut latest = BTreeMap::new();
        for write in &typing.writes {
            let Some((version, id)) = write.acknowledged else { continue };
            let has_ended = self.id_at(A, &write.path) != Some(id);
            // Making a text of a string, and changing nothing, is no edit.
            let says_something =
                !write.inserted.is_empty() || !write.deleted.is_empty() || write.increment > 0;
            if has_ended && says_something && !typing.purged.iter().any(|above| lies_in(&write.path, above)) {
                latest.insert((&write.path, id, write.machine), (version, write));
            }
        }
        for (version, write) in latest.into_values() {
            let may_have_been_read = typing.endings.iter().any(|ending| {
                let has_read = ending.may_have_read.get(&write.machine.last_byte()) >= Some(&write.wall);
                lies_in(&write.path, &ending.path) && (has_read || ending.machine == write.machine)
            });
            // Only the latest loser of each machine is listed for a path.
            let stands_for_it = |(path, loser): &(String, u64)| {
                *path == write.path && *loser >= version && *loser as u8 == version as u8
            };
            // Whoever compacts after reading a write with a later time is taken to have read this one too, as history.md warns.
            let is_misdated = typing.is_misdated(write) && self.has_compacted;
            if may_have_been_read || is_misdated || typing.resolved.iter().any(stands_for_it) {
                continue;
            }
            for machine in &self.world.machines {
                let is_listed = losers(&list(machine)).iter().any(stands_for_it);
                assert!(is_listed, "{write:?} has lost in silence on {}", machine.computer.name);
            }
            let own =
                conflicts.iter().find(|it| it.path == write.path && it.loser.version == version.to_string());
            assert!(listed.iter().any(stands_for_it), "{write:?} has lost in silence on a new machine");
            if let Some(own) = own {
                let shown = letters(own.loser.value.as_ref().expect("a loser has a value").get());
                let deleted: BTreeSet<_> =
                    typing.at(&write.path).flat_map(|write| &write.deleted).copied().collect();
                assert!((&write.inserted - &deleted).is_subset(&shown), "{own:?} does not show {write:?}");
                self.counts.add("a lost edit that is listed");
            }
        }
        listed
    }

    /// No log has a character that a purge covers, even within a squash.
    fn check_purged_letters(&mut self) {
        if self.has_former_ids || self.truth.purged.is_empty() {
            return;
        }
        let unfinished = self.world[A].status().expect("status").purges;
        assert!(unfinished.is_empty(), "{unfinished:?}");
        let typing = self.typing.as_ref().expect("people type in this seed");
        let logs = self.logs_in(&self.tool.held[&A]);
        for write in &typing.writes {
            let Some((version, _)) = write.acknowledged else { continue };
            let covers =
                |(path, purge): &(Vec<String>, u64)| lies_in(&write.path, &pointer(path)) && version < *purge;
            for letter in write
                .inserted
                .iter()
                .filter(|letter| letter.len_utf8() == 4 && self.truth.purged.iter().any(covers))
            {
                let holder = logs
                    .iter()
                    .find(|(name, bytes)| name.ends_with(".data") && holds(bytes, letter.to_string()));
                assert!(
                    holder.is_none(),
                    "{} still has {letter}, of {write:?}",
                    holder.map_or("", |(name, _)| name)
                );
                self.counts.add("a purged character that no log has");
            }
        }
    }

    /// After a full collection, the logs have only the parts of what shows, and each text has one update.
    fn check_collected_parts(&mut self) {
        let mut updates = BTreeMap::<_, BTreeSet<_>>::new();
        for record in records(&self.logs_in(&self.tool.held[&A])) {
            let Some((key, head)) = record.path.split_last() else { continue };
            let Some(key) = PartKey::parse(key) else { continue };
            let path = pointer(head);
            assert_eq!(self.id_at(A, &path), Some(key.id.0), "a part outlives its head at {path}");
            // Of two machines that have made the very same edit, one may keep its record, as texts.md says.
            let mut namesakes = self.truth.records.iter().filter(|other| other.path == record.path);
            let is_doubled = key.role == Role::Edit && namesakes.any(|other| other.version != record.version);
            if matches!(key.role, Role::Edit | Role::Squash) && !is_doubled {
                updates.entry(path).or_default().insert((key.role, key.name));
            }
        }
        assert!(updates.values().all(|updates| updates.len() == 1), "a text is not squashed: {updates:?}");
        self.counts.add("a full collection");
    }
}
