//! Reads each machine's days, and sums up what the replica then holds of it.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::index::FileId;
use leaflog_format::{Head, LogId, MachineId, Position};

use super::known::KnownRoot;
use super::reader::MachineReader;
use super::{Days, Known, Reading, Replica};
use crate::error::{ErrorKind, Result};
use crate::folder::TopFile;
use crate::identity::OwnIds;
use crate::problem::{Problem, Reason};
use crate::shared::Receipts;

/// What this machine's own files should be, by its state. The folder's word is not taken for that.
pub(crate) struct OwnFilesExpected {
    pub head: Head,
    pub root: Option<FileId>,
    /// Its root, and each log of its open day.
    pub position: Position,
    /// The numbers of the open logs that the folder is not known to hold as they were written.
    pub logs_in_doubt: BTreeSet<u32>,
}

impl Replica {
    /// Reads this machine's own sealed days, and whatever the cache lacks of its open one.
    pub fn read_own(&mut self, expected: OwnFilesExpected, ids: OwnIds, reading: &mut Reading) -> Result<()> {
        let me = self.me();
        let known = self.progress.machines.entry(me).or_default();
        known.problems.clear();
        known.latest_time = known.latest_time.max(expected.head.time);
        known.head = Some(expected.head);
        known.announced = expected.position.clone();
        if let Some(file) = expected.root
            && known.root.as_ref().is_none_or(|root| root.file != file)
        {
            match self.shared.own_files.root(file) {
                Ok(root) => known.root = Some(KnownRoot::of(&root, file)),
                Err(error) => {
                    let reason = if error.kind() == ErrorKind::Damaged {
                        Reason::Mismatched
                    } else {
                        Reason::Unreadable
                    };
                    let problem = Problem::new(TopFile::Root.file(me), reason);
                    known.problems.push(self.shared.folder.judge(me, problem, self.shared.host.clock.now()));
                }
            }
        }
        let mut reader = MachineReader { replica: self, machine: me, ids, reading };
        let has_sealed_days = reader.read_sealed_days()?;
        for (&day, logs) in &expected.position.open {
            for (&number, &records) in logs {
                let is_in_doubt = expected.logs_in_doubt.contains(&number);
                reader.read_own_open_log(LogId::first(me, day, number), records, is_in_doubt)?;
            }
        }
        self.known(me).conclude_reading(has_sealed_days);
        let is_merely_cut_short =
            !has_sealed_days && reading.is_over_budget() && self.known(me).problems.is_empty();
        self.is_reading_back &= is_merely_cut_short;
        if self.is_reading_back {
            self.known(me).count_as_whole();
        }
        Ok(())
    }

    /// Is told that compaction is about to publish a new revision of one of this machine's days. The cache has to read that
    /// back, which may take several steps. But such a revision only leaves records out, so if the cache lacks none now, it
    /// lacks none between those steps either, and the status goes on saying so.
    pub fn begin_reading_back(&mut self) {
        self.is_reading_back = self.known(self.me()).has_records;
    }

    pub fn is_reading_back(&self) -> bool {
        self.is_reading_back
    }

    /// Reads the days of all `others`, whose top files have been read. `listing` is the problem, if any, that kept the
    /// folder's list of machines from being read.
    pub fn read_others(
        &mut self,
        others: BTreeSet<MachineId>,
        listing: Option<Problem>,
        ids: OwnIds,
        reading: &mut Reading,
    ) -> Result<()> {
        let mut hearsay = self.hearsay();
        for machine in others {
            self.distrust_if_gone(machine)?;
            self.read_other(machine, &hearsay.remove(&machine).unwrap_or_default(), ids, reading)?;
            self.known(machine).weigh_doubts();
        }
        self.forget_redundant_mentions(ids);
        self.known(ids.me).problems.extend(listing);
        self.heeded.clone_from(&self.relied_on);
        self.has_read_all_machines = true;
        Ok(())
    }

    /// `hearsay` is what other machines say that this one has written.
    fn read_other(
        &mut self,
        machine: MachineId,
        hearsay: &Position,
        ids: OwnIds,
        reading: &mut Reading,
    ) -> Result<()> {
        let known = self.known(machine);
        known.has_records = false;
        if known.is_shut_out {
            known.announced = Position::default();
            // If no member has verified anything of it, there will be no heir's copies either.
            known.has_records = known.seen() == known.announced && *hearsay == known.announced;
            return Ok(());
        }
        known.announced = known.own_claim();
        known.announced.include(hearsay);
        if !known.is_readable() {
            return Ok(());
        }
        let mut reader = MachineReader { replica: self, machine, ids, reading };
        let has_sealed_days = reader.read_sealed_days()?;
        reader.read_open_days()?;
        reader.take_late_values()?;
        let known = self.known(machine);
        known.note_late_root(machine);
        known.conclude_reading(has_sealed_days);
        Ok(())
    }

    /// Notes the head that this machine has just published.
    pub fn note_own_head(&mut self, head: Head) {
        self.known(self.me()).head = Some(head);
        self.has_unsaved_changes = true;
    }

    /// Brings each machine's retirement, estate and receipt up to date with the cache, and returns all that is known of each.
    pub fn sum_up(&mut self) -> Result<BTreeMap<MachineId, Known>> {
        self.known(self.me());
        self.sum_up_departures()?;
        for (&machine, known) in &mut self.progress.machines {
            known.raise_receipts(machine, &self.cached)?;
            // An object file that is missing may merely be late. If it is lost, the records that need it are awaited again.
            let has_wrong_bytes = self.shared.findings.of(machine).iter().any(|problem| problem.damaged);
            if machine != self.progress.me && (known.has_lost_files || has_wrong_bytes) {
                known.withdraw_receipt();
            }
            if known.has_records && known.has_bytes {
                known.complete_up_to = known.head.as_ref().map(|head| head.time);
            }
        }
        let mut machines = self.progress.machines.clone();
        for (machine, known) in machines.iter_mut().filter(|(_, known)| !known.has_bytes) {
            if let Some(unverified) = self.unverified_bytes.get(machine) {
                unverified.add_to(known);
            }
        }
        Ok(machines)
    }

    /// Whether every announced record of every machine is in the cache, as of the last [`sum_up`](Self::sum_up).
    pub fn has_whole_tree(&self) -> bool {
        self.progress.machines.values().all(Known::has_whole_tree) && self.has_heeded_successions()
    }

    /// What this machine can tell the others that it holds of them.
    pub fn receipts(&self) -> Receipts {
        // A machine that took over from another is named even before it has written. That tells readers that this one
        // has run since, and so is not the id that was left behind.
        let is_worth_naming = |known: &Known| {
            known.receipt != Position::default()
                || known.receipt_on_demand != Position::default()
                || known.was_receipt_withdrawn
                || known.predecessor().is_some()
        };
        let each = |receipt: fn(&Known) -> &Position| {
            let others = self
                .progress
                .machines
                .iter()
                .filter(|(id, known)| **id != self.me() && is_worth_naming(known));
            others.map(|(&id, known)| (id, receipt(known).clone())).collect()
        };
        Receipts {
            verified: each(|known| &known.receipt),
            on_demand: self.progress.files_on_demand.then(|| each(|known| &known.receipt_on_demand)),
        }
    }
}

impl Known {
    /// Names the root as a problem if a newer one has been announced than has come.
    fn note_late_root(&mut self, machine: MachineId) {
        let name = TopFile::Root.file(machine);
        let sequence = self.root.as_ref().map(|root| root.position.root);
        let is_named = self.problems.iter().any(|problem| problem.file == name);
        if self.announced.root > sequence.unwrap_or(0) && !is_named {
            let reason = if sequence.is_some() { Reason::Mismatched } else { Reason::Missing };
            self.problems.push(Problem::new(name, reason));
        }
    }

    fn count_as_whole(&mut self) {
        self.has_records = true;
        self.days = Days { verified: self.days.verified.saturating_add(self.days.pending), pending: 0 };
        self.pending_days.clear();
    }

    /// Decides whether all its announced records are in the cache, and adds its open days to the counts of days.
    fn conclude_reading(&mut self, has_sealed_days: bool) {
        self.has_records = has_sealed_days && self.head.is_some() && self.verified.covers(&self.announced);
        let sealed = self.last_sealed_day();
        let open: BTreeSet<_> =
            self.open.keys().chain(&self.pending_days).filter(|&&day| Some(day) > sealed).collect();
        let pending = open.iter().filter(|day| self.pending_days.contains(day)).count();
        self.days.verified = self.days.verified.saturating_add((open.len() - pending) as u32);
        self.days.pending = self.days.pending.saturating_add(pending as u32);
    }
}
