//! Holds this machine's own files in the folder against its state, and publishes what the folder lacks.

use leaflog_format::index::{LogEntry, Part};
use leaflog_format::{BlobRef, Hash, LogCursor, MachineFile, encode_checked, names};

use super::Writer;
use super::build::build_day;
use super::journal::Journal;
use super::open_logs::has_foreign_records;
use crate::error::{Error, Result};
use crate::folder::{Check, LOG_PARTS, TopFile};
use crate::identity::Sign;
use crate::problem::{Problem, Reason};

/// How one of the top files in the folder stands to what this machine has published.
#[derive(PartialEq)]
enum Comparison {
    Latest,
    /// An earlier version, which a sync tool has brought back.
    Older,
    /// One that this machine never published, so a twin has.
    Foreign,
    /// A `machine.json` of a newer format than the state knows of.
    Upgraded(MachineFile),
}

impl Writer {
    /// Fails unless the folder is there, and nobody else is known to write under this id.
    pub fn may_publish(&mut self) -> Result<()> {
        self.must_not_be_guest()?;
        self.must_keep_its_id()?;
        let folder = &self.shared.folder;
        if folder.is_present() {
            return Ok(());
        }
        // Another machine's directory shows that this is the right folder, and that only this one's is gone.
        // What cannot be read proves nothing, and then the caller is told that the folder is absent.
        let is_there = |&machine| machine != self.me() && folder.machine_file(machine).is_ok();
        let has_dir = |former| folder.stat(&names::machine_dir(former)).is_ok();
        if !self.neighbours.iter().any(is_there) && !self.predecessor().is_some_and(has_dir) {
            return Err(folder.absent());
        }
        folder.create_own_dir()
    }

    /// Says that writes are queued, if the missing folder may lack any.
    pub fn note_missing_folder(&mut self) {
        if !self.logs_in_doubt().is_empty() {
            self.queued = Some(self.shared.folder.absent().to_string());
        }
    }

    /// What stands for the version of a top file that the folder should have; `None` if there is to be no such file yet.
    fn expected(&self, top: TopFile) -> Option<Hash> {
        match top {
            TopFile::Machine => Some(Hash::of(&encode_checked(&self.state.machine))),
            TopFile::Head => {
                self.state.has_joined().then(|| Hash::of(&self.state.head.counter.to_be_bytes()))
            }
            TopFile::Root => self.state.root.map(|root| root.hash),
        }
    }

    fn compare(&self, top: TopFile) -> Result<Comparison, Problem> {
        let folder = &self.shared.folder;
        let state = &self.state;
        Ok(match top {
            TopFile::Machine => match folder.machine_file(self.me())? {
                Some(file) if file == state.machine => Comparison::Latest,
                Some(file) if file.format > state.machine.format => Comparison::Upgraded(file),
                _ => Comparison::Older,
            },
            TopFile::Head => match folder.head(self.me())? {
                head if head == state.head => Comparison::Latest,
                head if head.counter >= state.head.counter => Comparison::Foreign,
                head if !self.written().position().covers(&head.position()) => Comparison::Foreign,
                _ => Comparison::Older,
            },
            TopFile::Root => match folder.root_index(self.me())? {
                (_, file) if Some(file) == state.root => Comparison::Latest,
                (root, _) if root.sequence() >= state.sealed.root => Comparison::Foreign,
                _ => Comparison::Older,
            },
        })
    }

    /// Whether one of the top files has to be published again. It fails if that file is a twin's.
    pub(super) fn is_stale(&mut self, top: TopFile) -> Result<bool> {
        let name = top.file(self.me());
        let expected = self.expected(top);
        let folder = &self.shared.folder;
        let Ok(stat) = folder.stat(&name) else { return Ok(expected.is_some()) };
        if expected.is_some_and(|hash| {
            folder.verified().has_passed(Check::Published, &name, stat.fingerprint(), hash)
        }) {
            return Ok(false);
        }
        match self.compare(top) {
            Ok(Comparison::Latest) => {
                folder.verified().remember(
                    Check::Published,
                    &name,
                    stat.fingerprint(),
                    expected.unwrap_or_default(),
                );
                Ok(false)
            }
            Ok(Comparison::Upgraded(published)) => {
                self.resume_format_of(&published);
                Ok(false)
            }
            Ok(Comparison::Foreign) => Err(self.meet_twin(Sign::foreign_file(&name))),
            Err(problem) if problem.reason == Reason::Unreadable => Err(problem.into()),
            Ok(Comparison::Older) | Err(_) => Ok(expected.is_some()),
        }
    }

    /// Puts into the folder all that it lacks of the open day and the latest root. If that fails, writes are queued.
    pub fn deliver(&mut self) -> Result<()> {
        if self.state.is_guest() {
            return Ok(());
        }
        let delivered = self.try_to_deliver();
        self.queued = delivered.as_ref().err().map(Error::to_string);
        delivered
    }

    fn try_to_deliver(&mut self) -> Result<()> {
        if !self.shared.folder.is_present() {
            self.may_publish()?;
        }
        // Keys come before the pages that need them. Twins never write different bytes under one of these names.
        for (name, bytes) in self.shared.folder.unpublished_keys()? {
            self.shared.folder.replace(&name, &bytes)?;
        }
        if self.shared.folder.is_guest() {
            return Ok(());
        }
        // All three are looked at before any is replaced, so that no twin's file is overwritten.
        let [machine_file, head, root] = TopFile::ALL.map(|top| self.is_stale(top));
        let lacks_machine_file = machine_file?;
        let lacks_head = head?;
        let lacks_root = root?;
        let has_new_root = !self.state.outbox.is_empty();
        if lacks_machine_file || lacks_head || lacks_root || has_new_root {
            self.may_publish()?;
            self.secure_state()?;
        }
        let me = self.me();
        if lacks_machine_file {
            self.shared.folder.replace(&names::machine_file(me), &encode_checked(&self.state.machine))?;
        }
        let logs_checked = self.check_logs(false);
        if logs_checked.is_err() {
            self.must_keep_its_id()?;
        }
        // The outbox has the leaves first, so a crash never leaves an index that names what is not there.
        while let Some((name, hash)) = self.state.outbox.first() {
            self.shared.own_files.publish(name, *hash)?;
            self.state.outbox.remove(0);
            self.has_unsaved_changes = true;
        }
        if let Some(root) = self.state.root.filter(|_| lacks_root && !has_new_root) {
            self.shared.own_files.publish(&TopFile::Root.file(me), root.hash)?;
        }
        if lacks_head {
            self.write_head()?;
        }
        logs_checked
    }

    /// Looks at every open log, the full ones too, and at these large values, and publishes again what has changed.
    /// If that fails, writes are queued.
    pub fn look_over(&mut self, large_values: &[BlobRef]) {
        let published = self
            .check_logs(true)
            .and_then(|()| large_values.iter().try_for_each(|blob| self.publish_value(blob)));
        if let Err(error) = published {
            self.queued = Some(error.to_string());
        }
    }

    /// Publishes an index, a merged table or a rewritten log again, from its private copy.
    pub fn republish_file(&mut self, name: &str, hash: Hash) -> Result<()> {
        self.may_publish()?;
        self.secure_state()?;
        self.shared.own_files.publish(name, hash)
    }

    /// Publishes a sealed log again, from its journal or its private copy.
    pub fn republish_sealed_log(&mut self, log: &LogEntry) -> Result<()> {
        if log.id.revision > 1 {
            return LOG_PARTS
                .into_iter()
                .try_for_each(|part| self.republish_file(&log.id.file(part), log.hash(part)));
        }
        let mine = Journal::open_kept(&self.shared, log.id.day)?.log(&log.id, 0, log.end)?;
        let mine = mine.ok_or_else(|| Error::refused("the journal does not hold that log whole"))?;
        let found = self.shared.folder.log_tail(&log.id, LogCursor::start(&log.id));
        if found.is_ok_and(|found| has_foreign_records(&log.id, &found, &mine)) {
            return Err(self.meet_twin(Sign::foreign_records(&log.id)));
        }
        self.may_publish()?;
        self.publish_log(&log.id, &mine, &log.collected)
    }

    /// Builds a day's index again from its logs, and publishes it. The same logs give the same bytes.
    pub fn rebuild_index(&mut self, part: &Part) -> Result<()> {
        let shared = self.shared.clone();
        let meta = shared.own_files.day_meta(part)?;
        let mut logs = meta.logs.iter().map(|log| {
            let read = match shared.folder.sealed_log(log) {
                Ok(read) => read,
                Err(_) => {
                    self.republish_sealed_log(log).and_then(|()| Ok(shared.folder.sealed_log(log)?))?
                }
            };
            Ok((log.clone(), read))
        });
        let (mut files, built) = build_day(&shared, meta.clone(), &mut logs)?;
        self.may_publish()?;
        match files.pop() {
            Some(index) if built == *part => shared.own_files.publish_rebuilt(index),
            _ => Err(Error::refused("the index does not come out as it was")),
        }
    }
}
