//! Large values move as small ones do: from the state to the folder, and from there into each machine's cache.
//!
//! A commit makes the [private copies](crate::objects) of a large value durable before its frame. The value's objects
//! are written to the folder before the log that names it, and again whenever they change while the journal is kept.

use std::collections::BTreeSet;

use leaflog_format::{BlobRef, Day, Hash, LogId, MachineId};

use super::Engine;
use super::journal::Journal;
use super::state::Spare;
use crate::cached::keys::Space;
use crate::cached::large::{PRINTS, large_blob, print_name};
use crate::error::{IoContext, Result};
use crate::host::{Hurry, if_present};
use crate::store::Shared;
use crate::tree::View;

impl Engine {
    /// Makes sure that the folder has a large value of this machine's, as far as a private copy allows.
    pub(super) fn publish_value(&mut self, blob: &BlobRef) -> Result<()> {
        let name = print_name(blob);
        let objects = self.shared.objects.clone();
        let as_left = self.cached.hashed(&name)?.map(|(print, _)| print);
        if as_left.is_some() && as_left == objects.print_of(blob) {
            return Ok(());
        }
        self.may_publish()?;
        // Without a copy there is nothing to wait for. If the folder lacks the value too, `verify` names it.
        let Some(stored) = objects.publish_text(blob)? else { return Ok(()) };
        self.logs.hold_too(stored);
        let Some(print) = objects.print_of(blob) else { return Ok(()) };
        self.edit(|edit| {
            edit.set_hashed(&name, print, Hash::default());
            Ok(())
        })
    }

    /// The same for each large value that a log of this machine's names.
    pub(super) fn publish_values_of(&mut self, log: LogId) -> Result<()> {
        let cached = self.cached.clone();
        let mut values = cached.own_large(&Space::Blob.of_log(log.into(), &[]));
        values.try_for_each(|value| self.publish_value(&value?.blob))
    }

    /// The same for each day whose journal is kept.
    pub(super) fn publish_recent_values(&mut self) -> Result<()> {
        let sealed = self.state.expiring.iter().filter_map(|spare| match spare.file {
            Spare::Journal(day) => Some(day),
            _ => None,
        });
        let days: Vec<Day> = sealed.chain(self.state.open.iter().map(|open| open.day)).collect();
        let cached = self.cached.clone();
        let mut recent = BTreeSet::new();
        for day in days {
            for value in cached.own_large(&Space::Blob.of_day(self.me(), day)) {
                let blob = value?.blob;
                self.publish_value(&blob)?;
                recent.insert(Space::Hashed.key(&[print_name(&blob).as_bytes()]));
            }
        }
        let mut stale = Vec::new();
        for row in cached.scan(&Space::Hashed.key(&[PRINTS.as_bytes()])) {
            stale.extend(Some(row?.0).filter(|key| !recent.contains(*key)));
        }
        if stale.is_empty() {
            return Ok(());
        }
        self.edit(|edit| {
            stale.iter().for_each(|key| edit.delete(key));
            Ok(())
        })
    }

    /// Has the cache hold the text of each live large value, and of no other.
    pub(super) fn tidy_cached_values(&mut self) -> Result<()> {
        // Until the folder has been read, a new cache does not know which of the copies are live.
        if !self.surveyed {
            return Ok(());
        }
        self.find_large_values()?;
        let cached = self.cached.clone();
        let mut live = BTreeSet::new();
        let mut replaced = Vec::new();
        for path in cached.large_paths() {
            let path = path?;
            match cached.large_at(path)? {
                Some((cell, blob)) => {
                    // A full disk must not stop the upkeep that frees it. The next look tries again.
                    if let Err(error) = self.shared.objects.cache_text(cell.origin.machine, &blob) {
                        tracing::warn!("the cache has no copy of the large value at {path:?}: {error}");
                    }
                    live.insert(blob.sha256);
                }
                None => replaced.push(path),
            }
        }
        self.shared.objects.forget_cached_texts(&live)?;
        if replaced.is_empty() {
            return Ok(());
        }
        self.edit(|edit| {
            replaced.iter().for_each(|&path| edit.forget_large(path));
            Ok(())
        })
    }

    /// Release 1 kept no private copies, so they are made from the folder when its state is migrated.
    /// A failure leaves a value as safe as it was, and the next scrub tries the cache's copy again.
    pub(super) fn make_first_copies(&mut self) {
        // A placeholder whose read hangs must not keep the store from opening.
        let _hurry = Hurry::begin();
        for copied in [self.copy_journaled_values(), self.copy_live_values()] {
            if let Err(error) = copied {
                tracing::warn!("some large values have no private copy: {error}");
            }
        }
    }

    fn copy_journaled_values(&self) -> Result<()> {
        for batch in Journal::batches_of(&self.setup, self.me()) {
            let (log, facts) = batch?;
            for blob in facts.iter().filter_map(|fact| large_blob(fact.record.kind, fact.payload.value)) {
                self.shared.objects.keep_text_again(log.day, &blob)?;
            }
        }
        Ok(())
    }

    fn copy_live_values(&mut self) -> Result<()> {
        self.find_large_values()?;
        for path in self.cached.large_paths() {
            if let Some((cell, blob)) = self.cached.large_at(path?)? {
                self.shared.objects.cache_text(cell.origin.machine, &blob)?;
            }
        }
        Ok(())
    }

    /// A cache that release 1 has built does not say where its large values are.
    fn find_large_values(&mut self) -> Result<()> {
        if self.progress.lists_large_values {
            return Ok(());
        }
        let cached = self.cached.clone();
        let shared = self.shared.clone();
        self.edit(|edit| {
            View::new(&cached, &shared.objects).each_live(&mut |path, cell| {
                if large_blob(cell.kind, &cell.value).is_some() {
                    edit.note_large(path);
                }
                Ok(())
            })
        })?;
        self.progress.lists_large_values = true;
        Ok(())
    }

    /// Removes the private copies whose journals have been let go.
    pub(super) fn tidy_journal_values(&self) -> Result<()> {
        self.shared.objects.forget_journal_texts(|machine: MachineId, day| {
            let path = Journal::path(&Shared::new(&self.setup, machine), day);
            Ok(if_present(self.setup.host.fs.stat(&path)).at("examine", &path)?.is_some())
        })
    }
}
