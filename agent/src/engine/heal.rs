//! Makes this machine's sealed files whole when no copy of them is left.

use std::collections::BTreeSet;

use leaflog_format::index::{DayMeta, LogEntry, Part};
use leaflog_format::{Addresses, Day, EntryName, Facts, Kind, LogId, Period, Time, names};

use super::Engine;
use super::carry::payload;
use super::index::build_day;
use super::journal::Journal;
use super::publish::NewDay;
use super::rewrite::{next_meta, next_revision};
use crate::error::{Error, Result};
use crate::reading::LOG_PARTS;
use crate::tree::{Origin, View};

impl Engine {
    fn own_part(&self, day: Day) -> Result<Part> {
        let root = self.state.root.map(|file| self.shared.own_root(file)).transpose()?;
        let part = root.map(|root| self.shared.own_part(&root, day)).transpose()?.flatten();
        part.ok_or_else(|| Error::refused(format_args!("{day} is not a sealed day of this machine")))
    }

    /// A sealed day's index, as the state knows it.
    pub(super) fn own_meta(&self, day: Day) -> Result<(Part, DayMeta)> {
        let part = self.own_part(day)?;
        Ok((part, self.shared.own_meta(&part)?))
    }

    /// Builds a day's index again from its logs. The same logs give the same bytes.
    pub(super) fn rebuild_index(&mut self, part: &Part) -> Result<()> {
        let (shared, meta) = (self.shared.clone(), self.shared.own_meta(part)?);
        let mut read = |log: &LogEntry| {
            let again =
                |problem| if self.restore_log(log) { shared.folder.sealed_log(log) } else { Err(problem) };
            Ok((log.clone(), shared.folder.sealed_log(log).or_else(again)?))
        };
        let (mut files, built) = build_day(&shared, meta.clone(), &mut meta.logs.iter().map(&mut read))?;
        self.may_publish()?;
        match files.pop() {
            Some(index) if built == *part => index.publish(&shared.folder),
            _ => Err(Error::refused("the index does not come out as it was")),
        }
    }

    /// Replaces each merged table that the last pass found wrong, and says whether there was one.
    pub(super) fn rebuild_merged(&mut self) -> Result<bool> {
        let me = self.me();
        let problems = &self.known(me).problems;
        let places = problems
            .iter()
            .filter(|problem| problem.damaged)
            .filter_map(|problem| names::place_of(&problem.file));
        let broken: Vec<Period> = places
            .filter(|(.., name)| names::parse_merged(name).is_some())
            .map(|(_, period, _)| period)
            .collect();
        // A table is built from the days' indexes, so it waits for them.
        if broken.len() < problems.len() {
            return Ok(false);
        }
        for &period in &broken {
            let days =
                self.cached.days_of(me).map(|row| row.map(|(day, _)| day)).collect::<Result<Vec<_>>>()?;
            let Some(day) = days.into_iter().find(|&day| period.contains(day)) else { continue };
            let new = NewDay { broken_merged: Some(period), ..NewDay::of(self.own_part(day)?, Vec::new()) };
            self.publish_day(new, |_| ())?;
            self.finish_publishing()?;
        }
        Ok(!broken.is_empty())
    }

    /// Whether the cache holds every live record of this revision of a sealed log.
    pub fn has_taken(&self, log: &LogId) -> Result<bool> {
        let taken = self.cached.taken_day(log.machine, log.day)?;
        Ok(taken.logs.get(&log.number).is_some_and(|taken| taken.revision == log.revision))
    }

    /// Gives a day's `damaged` logs new revisions that hold only their containers. All their other live records
    /// must have been logged again, and sealed, since the damage was found. The damaged files stay.
    pub fn replace_logs(&mut self, day: Day, damaged: &BTreeSet<u32>) -> Result<()> {
        let ((part, old), me, shared) = (self.own_meta(day)?, self.me(), self.shared.clone());
        let mut containers = std::collections::BTreeMap::<u32, Facts>::new();
        View::new(&self.cached, &shared.objects).each_live(&mut |path, cell| {
            let Origin { machine, day: of, log } = cell.origin;
            let is_born_then = |name: EntryName| (name.creator(), name.born()) == (me.creator(), day);
            // A repair on any machine may have logged a container again elsewhere. Its birth day must still list it.
            let home = if (machine, of) == (me, day) { damaged.get(&log) } else { damaged.first() };
            if let Some(&log) =
                home.filter(|_| cell.kind == Kind::Entry && path.entry_name().is_some_and(is_born_then))
            {
                containers.entry(log).or_default().write(
                    &mut Addresses::default(),
                    cell.version,
                    payload(path, cell),
                );
            }
            Ok(())
        })?;
        let (mut files, mut spared, copies) =
            (Vec::new(), Vec::new(), self.state.sealed.sealed.filter(|&last| last > day));
        let mut renew = |log: &LogEntry| match damaged.contains(&log.id.number) {
            false => {
                Ok((log.clone(), shared.folder.sealed_log(log).map_err(|problem| shared.own_error(problem))?))
            }
            true => {
                spared.extend(LOG_PARTS.map(|part| log.id.file(part)));
                let kept = containers.remove(&log.id.number).unwrap_or_default();
                next_revision(
                    &shared,
                    LogEntry { collected: Vec::new(), ..log.clone() },
                    &kept,
                    copies,
                    &mut files,
                )
            }
        };
        let (index, part) = build_day(&shared, next_meta(&old, &part), &mut old.logs.iter().map(&mut renew))?;
        files.extend(index);
        // What those logs held of history is lost.
        let horizon: Time = self.now();
        self.publish_day(NewDay { horizon, ..NewDay::of(part, files) }, |state| state.spared.extend(spared))?;
        self.finish_publishing()
    }

    /// Makes this machine's directory again in a folder that has been emptied, but still has `machines`.
    pub fn rejoin_emptied_folder(&mut self) -> Result<()> {
        let folder = &self.shared.folder;
        // A folder that cannot be looked at is not known to be empty, and the doctor goes on to call it absent.
        if !folder.is_present()
            && folder.stat(names::MACHINES).is_ok()
            && folder.machines().is_ok_and(|all| all.is_empty())
        {
            self.create_own_dir()?;
        }
        Ok(())
    }

    /// Each batch in every journal that this machine still has, under any of its ids. That includes one whose
    /// `state.json` was given up.
    pub fn journaled(&self) -> impl Iterator<Item = Result<(LogId, Facts)>> + use<> {
        let setup = self.setup.clone();
        let ids = Journal::ids(&setup);
        let failure = ids.as_ref().err().cloned().map(Err);
        let batches = ids.into_iter().flatten().flat_map(move |machine| Journal::batches_of(&setup, machine));
        failure.into_iter().chain(batches)
    }

    /// The damage in those journals. Reading them needs no lock.
    pub fn journal_damage(&self) -> Result<impl Iterator<Item = Error> + use<>> {
        let setup = self.setup.clone();
        Ok(Journal::ids(&setup)?.into_iter().flat_map(move |machine| Journal::damage_of(&setup, machine)))
    }

    /// Logs records again as this machine's, if it still has the id `me`.
    pub fn carry(&mut self, me: leaflog_format::MachineId, facts: &Facts) -> Result<()> {
        self.while_still(me)?.commit_copies(facts)
    }

    /// The state's and the cache's directories.
    pub fn private_dirs(&self) -> [std::path::PathBuf; 2] {
        [self.setup.state.clone(), self.setup.cache.clone()]
    }
}
