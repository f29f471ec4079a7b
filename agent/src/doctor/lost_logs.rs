//! Replaces this machine's sealed logs of which no good copy is left, with what the cache still knows of them.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::index::LogEntry;
use leaflog_format::{Addresses, Day, EntryName, Facts, Kind};

use crate::error::Result;
use crate::folder::LOG_PARTS;
use crate::store::{Published, Store};
use crate::writer::{NewDay, build_day, next_meta, next_revision};

impl Store {
    /// Gives a day's `damaged` logs new revisions that hold only their containers. All their other live records must have
    /// been logged again, and sealed, since the damage was found. The damaged files stay.
    /// The caller keeps compaction from running.
    pub(super) fn replace_logs(&self, day: Day, damaged: &BTreeSet<u32>) -> Result<()> {
        let now = self.published();
        let shared = &now.shared;
        let me = shared.folder.me();
        let (old_part, old) = self.with_engine(|engine| engine.sealed_day(me, day))?;
        let mut containers = self.with_published(|now| containers_for(now, day, damaged))?;
        let copied_into = now.written.sealed.sealed.filter(|&last| last > day);
        let mut files = Vec::new();
        let mut spared = Vec::new();
        let mut logs = old.logs.iter().map(|log| {
            if !damaged.contains(&log.id.number) {
                let read =
                    shared.folder.sealed_log(log).map_err(|problem| shared.own_files.error(problem))?;
                return Ok((log.clone(), read));
            }
            spared.extend(LOG_PARTS.map(|part| log.id.file(part)));
            let kept = containers.remove(&log.id.number).unwrap_or_default();
            let entry = LogEntry { collected: Vec::new(), ..log.clone() };
            next_revision(shared, entry, &kept, copied_into, &mut files)
        });
        let (index, part) = build_day(shared, next_meta(&old, &old_part), &mut logs)?;
        files.extend(index);
        // What those logs held of history is lost.
        let mut new = Some(NewDay { horizon: shared.host.clock.now(), spared, ..NewDay::of(part, files) });
        self.with_engine(|engine| engine.revise_day(me, &mut new))
    }
}

/// The containers of the live entries that this machine made on `day`, by the `damaged` log that is to hold each.
fn containers_for(now: &Published, day: Day, damaged: &BTreeSet<u32>) -> Result<BTreeMap<u32, Facts>> {
    let me = now.shared.folder.me();
    let is_born_then = |name: EntryName| name.creator() == me.creator() && name.born() == day;
    let mut containers = BTreeMap::<u32, Facts>::new();
    now.view().each_live(&mut |path, record| {
        if record.kind != Kind::Entry || !path.entry_name().is_some_and(is_born_then) {
            return Ok(());
        }
        // A repair on any machine may have logged a container again elsewhere. Its birth day must still list it.
        let is_in_birth_day = record.origin.machine == me && record.origin.day == day;
        let log = if is_in_birth_day { damaged.get(&record.origin.log) } else { damaged.first() };
        if let Some(&log) = log {
            let facts = containers.entry(log).or_default();
            facts.write(&mut Addresses::default(), record.version, record.payload(path));
        }
        Ok(())
    })?;
    Ok(containers)
}
