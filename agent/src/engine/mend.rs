//! Holds this machine's own files in the folder against its state, and publishes again what differs.

use leaflog_format::index::LogEntry;
use leaflog_format::{Hash, LogCursor, LogId, Period, encode_checked, names};

use super::Engine;
use super::ancestor::Sign;
use super::journal::Journal;
use super::own_logs::has_other_records;
use super::state::Spare;
use crate::cached::keys::Space;
use crate::error::{Error, ErrorKind, Result};
use crate::problem::{Problem, Reason};
use crate::reading::LOG_PARTS;

/// The three files at the top of a machine's directory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Top {
    Machine,
    Head,
    Root,
}

impl Top {
    pub const ALL: [Top; 3] = [Top::Machine, Top::Head, Top::Root];

    pub fn file(self, machine: leaflog_format::MachineId) -> String {
        match self {
            Top::Machine => names::machine_file(machine),
            Top::Head => names::head_file(machine),
            Top::Root => Period::All.index_file(machine),
        }
    }
}

impl Engine {
    /// Fails unless the folder is there, and nobody else is known to write under this id.
    pub(super) fn may_publish(&mut self) -> Result<()> {
        if let Some(sign) = &self.twin {
            return Err(sign.error());
        }
        if self.shared.folder.is_present() {
            return Ok(());
        }
        // Another machine's directory shows that this is the right folder, and only this one's is gone.
        let (me, folder) = (self.me(), &self.shared.folder);
        // What cannot be read proves nothing, and then the caller is told that the folder is absent.
        let is_there = |&machine| machine != me && folder.machine_file(machine).is_ok();
        let has_dir = |former| folder.stat(&names::machine_dir(former)).is_ok();
        if !self.progress.machines.keys().any(is_there)
            && !self.state.machine.predecessor.is_some_and(has_dir)
        {
            return Err(folder.absent());
        }
        self.create_own_dir()
    }

    /// Whether one of the top files has to be published again. It fails if it is a twin's.
    pub(super) fn is_stale(&mut self, top: Top) -> Result<bool> {
        let (me, folder, state) = (self.me(), &self.shared.folder, &self.state);
        // Without a print the file is read, which says what is wrong with it.
        let print = folder.stat(&top.file(me)).ok().map(|stat| stat.print());
        let known = self.progress.machines.get(&me).and_then(|known| known.prints[top as usize]);
        let is_due = match top {
            Top::Machine => true,
            Top::Head => state.head.counter > 0,
            Top::Root => state.root.is_some(),
        };
        if print.is_none() || print == known {
            return Ok(is_due && print.is_none());
        }
        // Whether it is what was last published, and whether it is something that never was.
        let verdict = match top {
            Top::Machine => {
                folder.machine_file(me).map(|file| (file.as_ref() == Some(&state.machine), false))
            }
            Top::Head => folder.head(me).map(|head| {
                (
                    head == state.head,
                    head.counter >= state.head.counter || !self.written().position().covers(&head.position()),
                )
            }),
            Top::Root => folder
                .root_index(me)
                .map(|(root, id)| (Some(id) == state.root, root.sequence() >= state.sealed.root)),
        };
        match verdict {
            Ok((true, _)) => {
                self.known(me).prints[top as usize] = print;
                self.cache_is_behind = true;
                Ok(false)
            }
            Ok((false, true)) => Err(self.meet_twin(Sign::file(&top.file(me)))),
            Err(problem) if problem.reason == Reason::Unreadable => Err(problem.into()),
            _ => Ok(is_due),
        }
    }

    /// Puts into the folder all that it lacks of the open day and the latest root. If that fails, writes are queued.
    pub(super) fn deliver(&mut self) -> Result<()> {
        let delivered = self.try_to_deliver();
        self.queued = delivered.as_ref().err().map(Error::to_string);
        delivered
    }

    fn try_to_deliver(&mut self) -> Result<()> {
        if !self.shared.folder.is_present() {
            self.may_publish()?;
        }
        // All are looked at before any is replaced, so that no twin's file is overwritten.
        let [machine, head, root] = Top::ALL.map(|top| self.is_stale(top));
        let (machine, head, root) = (machine?, head?, root?);
        if machine || head || root || !self.state.outbox.is_empty() {
            self.may_publish()?;
            self.secure_state()?;
        }
        let me = self.me();
        if machine {
            self.shared.folder.replace(&names::machine_file(me), &encode_checked(&self.state.machine))?;
        }
        let logs = self.check_logs(false);
        if let Some(sign) = self.twin.as_ref().filter(|_| logs.is_err()) {
            return Err(sign.error());
        }
        let root_is_coming = !self.state.outbox.is_empty();
        self.empty_outbox()?;
        if let Some(id) = self.state.root.filter(|_| root && !root_is_coming) {
            self.publish_kept(&Top::Root.file(me), id.hash)?;
        }
        if head {
            self.publish_head()?;
        }
        logs
    }

    /// Publishes an index, a merged table or a rewritten log again, if its private copy is still kept.
    pub(super) fn restore_file(&mut self, name: &str, hash: Hash) -> bool {
        // If this fails, the status goes on naming the file, and the next pass tries again.
        self.may_publish()
            .and_then(|()| self.secure_state())
            .and_then(|()| self.publish_kept(name, hash))
            .is_ok()
    }

    /// Publishes a sealed log again, if its journal or its private copy is still kept.
    pub(super) fn restore_log(&mut self, log: &LogEntry) -> bool {
        if log.id.revision > 1 {
            return LOG_PARTS.into_iter().all(|part| self.restore_file(&log.id.file(part), log.hash(part)));
        }
        let mine =
            Journal::open_kept(&self.shared, log.id.day).and_then(|journal| journal.log(&log.id, 0, log.end));
        let (Ok(Some(mine)), folder) = (mine, self.shared.folder.clone()) else { return false };
        let found = folder.log_tail(&log.id, LogCursor::start(&log.id));
        if found.is_ok_and(|found| has_other_records(&log.id, &found, &mine)) {
            self.meet_twin(Sign::records_in(&log.id));
        }
        // If this fails, the status goes on naming the log, and the next pass tries again.
        self.may_publish().and_then(|()| self.publish_values_of(log.id)).is_ok()
            && LOG_PARTS.into_iter().all(|part| folder.replace(&log.id.file(part), mine.part(part)).is_ok())
    }

    /// Looks at every one of this machine's files, and says whether any has changed since it was verified.
    /// The next pass checks those again, and mends what it can.
    pub fn scrub(&mut self) -> Result<bool> {
        if !self.shared.folder.is_present() {
            return Ok(false);
        }
        match self.check_logs(true).and_then(|()| self.publish_recent_values()) {
            Err(error) if error.kind() == ErrorKind::Cache => return Err(error),
            Err(error) => self.queued = Some(error.to_string()),
            Ok(()) => {}
        }
        self.tidy_cached_values()?;
        self.inherit_late()?;
        let (mut changed, dir) = (Vec::new(), names::machine_dir(self.me()));
        for row in self.cached.scan(&Space::Hashed.key(&[dir.as_bytes()])) {
            let (key, hashed) = row?;
            let name = String::from_utf8_lossy(&key[1..]);
            if !self
                .shared
                .folder
                .stat(&name)
                .is_ok_and(|stat| hashed.starts_with(&stat.print().to_be_bytes()))
            {
                changed.push(Problem::new(name, Reason::Mismatched));
            }
        }
        if changed.is_empty() && !self.rebuild_merged()? {
            self.remove_returned_logs()?;
        }
        self.distrust(&changed).map(|()| !changed.is_empty() || self.twin.is_some())
    }

    /// Deletes old revisions that a sync tool has brought back, with the deleted values in them.
    fn remove_returned_logs(&mut self) -> Result<()> {
        let (me, folder) = (self.me(), &self.shared.folder);
        if !self.survey.has_all_of(me) || self.twin.is_some() || self.queued.is_some() {
            return Ok(());
        }
        let is_awaited = |name: &str| {
            self.state.spared.iter().any(|spared| spared == name)
                || self
                    .state
                    .expiring
                    .iter()
                    .any(|spare| matches!(&spare.file, Spare::Replaced(old, _) if old == name))
        };
        for row in self.cached.days_of(me) {
            let (day, taken) = row?;
            let names = if taken.births > 1 {
                // What cannot be listed costs only space, until the next look.
                folder.list(&Period::Day(day).dir(me)).unwrap_or_default()
            } else {
                Vec::new()
            };
            for (log, part) in names.iter().filter_map(|name| LogId::parse(me, day, name)) {
                if taken.logs.get(&log.number).is_some_and(|now| now.revision > log.revision)
                    && !is_awaited(&log.file(part))
                {
                    folder.remove(&log.file(part))?;
                }
            }
        }
        Ok(())
    }
}
