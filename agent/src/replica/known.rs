//! What is known of one machine, and the state that the status gives it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use leaflog_format::index::{FileId, Root};
use leaflog_format::{
    Day, FORMAT, Hash, Head, LogCursor, LogId, MachineFile, MachineId, Position, Time, Version,
};
use serde::{Deserialize, Serialize};

use crate::cached::awareness::Peer;
use crate::folder::Fingerprint;
use crate::identity::forks::LogEnds;
use crate::identity::{Estate, Retirement};
use crate::problem::Problem;

/// How a machine's files stand here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MachineState {
    /// All that has been announced of it is verified.
    Complete,
    /// Some of its files are on their way.
    Pending,
    /// One of its files is wrong, and waiting is not expected to mend it.
    Damaged,
    /// It needs a newer Leaflog, and is not read.
    Unsupported,
}

impl fmt::Display for MachineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            MachineState::Complete => "complete",
            MachineState::Pending => "pending",
            MachineState::Damaged => "damaged",
            MachineState::Unsupported => "unsupported",
        })
    }
}

/// Counts of a machine's days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Days {
    /// Those whose files are all verified.
    pub verified: u32,
    /// The others.
    pub pending: u32,
}

/// What is known of one machine. The fields that are not saved are worked out again by each pass.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Known {
    /// The fingerprints that `machine.json`, the head and the root had when each was last read.
    #[serde(rename = "prints")]
    pub(super) fingerprints: [Option<Fingerprint>; 3],
    /// Whether its `machine.json` asks for a newer reader.
    pub unsupported: bool,
    /// Another machine's `machine.json`, unless it needs a newer reader.
    #[serde(default)]
    pub(super) machine_file: Option<MachineFile>,
    /// Whether such records of it have been read. They may come before the `machine.json` that names that format.
    #[serde(default)]
    pub(super) has_records_of_format_2: bool,
    /// The newest head that has been seen. Another machine's lacks the receipts that [tell nothing new](super::mentions).
    pub head: Option<Head>,
    /// The hash of that head as it came; `None` as long as it lacks nothing.
    #[serde(default)]
    head_hash: Option<Hash>,
    /// The newest root that has been seen.
    pub root: Option<KnownRoot>,
    /// The hash of the root beneath which everything is verified.
    #[serde(rename = "walked")]
    pub(super) verified_root: Option<Hash>,
    /// How far each log has been read, for the days that are not verified as sealed.
    pub open: BTreeMap<Day, LogEnds>,
    /// The records that are verified.
    pub verified: Position,
    /// Those of them whose bytes outside the logs are verified too. This is what the head tells other machines.
    pub receipt: Position,
    /// The same, but without regard to the content that this machine keeps on demand.
    #[serde(default)]
    pub(super) receipt_on_demand: Position,
    /// Whether a receipt has been withdrawn since the cache was built.
    #[serde(default)]
    pub(super) was_receipt_withdrawn: bool,
    /// The files that had been verified and are being verified again.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) doubted: BTreeSet<String>,
    /// Whether one of those has failed, and the machine has not been whole since.
    #[serde(default)]
    pub(super) has_lost_files: bool,
    /// Whether it was known before this machine had seen any write.
    #[serde(default)]
    pub(super) was_here_from_the_start: bool,
    /// When it turned up, if it seemed to come from another store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stranger_since: Option<Time>,
    /// The time of the last head that was seen while nothing of this machine was missing.
    pub complete_up_to: Option<Time>,
    /// The latest time that its clock has been seen to read.
    pub latest_time: Time,
    /// Whether two histories of it have been seen.
    pub forked: bool,
    /// How many survivor notes on its days have been applied since the cache last took a record.
    #[serde(rename = "heeded_notes")]
    pub(super) applied_notes: usize,
    /// A number that changes whenever the cache takes anything from its files after it has been taken over.
    #[serde(default)]
    pub late_readings: u64,
    /// All that it or anyone else has announced of it.
    #[serde(skip)]
    pub announced: Position,
    #[serde(skip)]
    pub problems: Vec<Problem>,
    /// The versions of its batches that the last pass left waiting for a large value.
    #[serde(skip)]
    pub(super) waiting: BTreeSet<Version>,
    #[serde(skip)]
    pub pending_days: BTreeSet<Day>,
    #[serde(skip)]
    pub days: Days,
    /// Whether the last pass took in all its announced records.
    #[serde(skip)]
    pub(super) has_records: bool,
    /// Whether all the bytes that those records name are verified.
    #[serde(skip)]
    pub(super) has_bytes: bool,
    #[serde(skip)]
    pub retired: Option<Retirement>,
    #[serde(skip)]
    pub estate: Estate,
    /// Whether it has stopped being a member of an encrypted store. What has been verified of it then stays as it is, and
    /// nothing is awaited of it but an heir's copies.
    #[serde(skip)]
    pub is_shut_out: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct KnownRoot {
    pub file: FileId,
    pub position: Position,
    pub horizon: Time,
    pub evidence: BTreeMap<MachineId, Position>,
    pub days: u32,
}

impl KnownRoot {
    pub(super) fn of(root: &Root, file: FileId) -> Self {
        Self {
            file,
            position: root.position(file),
            horizon: root.horizon,
            evidence: root.evidence.clone(),
            days: root.years.as_part(file).days,
        }
    }
}

fn hash_of(head: &Head) -> Hash {
    Hash::of(&leaflog_format::encode_checked(head))
}

impl Known {
    /// How its files stand after the last pass.
    pub fn state(&self) -> MachineState {
        self.state_with(&[])
    }

    /// The same, given the [`findings`](crate::folder::Findings) of closer looks too. Whether one problem is damage has been
    /// decided by [`Folder::judge`](crate::folder::Folder::judge).
    pub fn state_with(&self, findings: &[Problem]) -> MachineState {
        let problems = || self.problems.iter().chain(findings);
        if self.is_given_up() {
            MachineState::Complete
        } else if self.unsupported {
            MachineState::Unsupported
        } else if problems().any(|problem| problem.damaged) {
            MachineState::Damaged
        } else if self.has_records && self.has_bytes && problems().next().is_none() {
            MachineState::Complete
        } else {
            MachineState::Pending
        }
    }

    /// The one list of its problems: those of the last pass, and the `findings`, which know better where both name a file.
    pub fn problems_with(&self, findings: Vec<Problem>) -> Vec<Problem> {
        if self.is_given_up() {
            return Vec::new();
        }
        let mut problems = self.problems.clone();
        for finding in findings {
            problems.retain(|problem| problem.file != finding.file);
            problems.push(finding);
        }
        // Messages that name only one file name the first.
        problems.sort_by_key(|problem| !problem.damaged);
        problems
    }

    /// Whether the cache holds every record that has been announced of it.
    pub fn has_all_records(&self) -> bool {
        self.has_records
    }

    /// Whether it adds no doubt to what the tree shows. That is [complete](MachineState::Complete), but for the bytes of stored
    /// files and of git's packs. It must be asked before the problems with those bytes have been added.
    pub(super) fn has_whole_tree(&self) -> bool {
        self.is_given_up() || !self.unsupported && self.has_records && self.problems.is_empty()
    }

    /// Takes back all that this machine has said that it holds of it.
    pub(super) fn withdraw_receipt(&mut self) {
        self.receipt = Position::default();
        self.receipt_on_demand = Position::default();
        self.was_receipt_withdrawn = true;
    }

    /// Whether a loss has made wrong the receipt that was `given` last. It says too much, or nothing though all is mended.
    pub fn is_outdated_by_loss(&self, given: &Position) -> bool {
        let nothing = Position::default();
        self.was_receipt_withdrawn
            && (!self.receipt.covers(given) || *given == nothing && self.receipt != nothing)
    }

    /// Whether the two differ in anything that a checkpoint saves.
    pub fn saves_differently(&self, other: &Self) -> bool {
        serde_json::to_vec(self).ok() != serde_json::to_vec(other).ok()
    }

    /// Keeps a head unless a newer one has been seen.
    pub(super) fn offer_head(&mut self, head: Head) {
        self.latest_time = self.latest_time.max(head.time);
        match &self.head {
            Some(old) if old.counter > head.counter => return,
            Some(old)
                if old.counter == head.counter
                    && self.head_hash.unwrap_or_else(|| hash_of(old)) != hash_of(&head) =>
            {
                self.forked = true
            }
            _ => {}
        }
        self.head_hash = None;
        self.head = Some(head);
    }

    /// Keeps only those of the positions in its head and its root for which `is_needed` holds.
    pub(super) fn retain_mentions(&mut self, is_needed: impl Fn(MachineId, &Position) -> bool) {
        if let Some(head) = &mut self.head {
            self.head_hash.get_or_insert_with(|| hash_of(head));
            for receipts in std::iter::once(&mut head.verified).chain(&mut head.on_demand) {
                receipts.retain(|&named, seen| is_needed(named, seen));
            }
        }
        if let Some(root) = &mut self.root {
            root.evidence.retain(|&named, seen| is_needed(named, seen));
        }
    }

    /// Keeps a root unless a newer one has been seen.
    pub(super) fn offer_root(&mut self, root: KnownRoot) {
        match &self.root {
            Some(old) if old.position.root > root.position.root => return,
            Some(old) if old.position.root == root.position.root && old.file != root.file => {
                self.forked = true
            }
            _ => {}
        }
        self.root = Some(root);
    }

    /// Whether its `machine.json` has come, and names a format that this code reads.
    pub(super) fn is_readable(&self) -> bool {
        self.fingerprints[0].is_some() && !self.unsupported
    }

    /// The last day that its root names.
    pub(super) fn last_sealed_day(&self) -> Option<Day> {
        self.root.as_ref()?.position.sealed
    }

    /// The days after its root's that it has, or may just have begun.
    pub fn open_days(&self, now: Time) -> BTreeSet<Day> {
        let sealed = self.last_sealed_day();
        let named = self.announced.open.keys().chain(self.open.keys()).copied();
        let likely = sealed.and_then(Day::next).into_iter().chain([now.day()]);
        named.chain(likely).filter(|&day| Some(day) > sealed.max(self.estate.copied.sealed)).collect()
    }

    /// How far each log of a day was read while that day was open.
    pub(super) fn read_while_open(&self, day: Day) -> LogEnds {
        self.open.get(&day).cloned().unwrap_or_default()
    }

    /// How far a log was read while its day was open, if it was.
    pub(super) fn place_in(&self, log: &LogId) -> Option<LogCursor> {
        self.open.get(&log.day)?.get(&log.number).copied()
    }

    /// All that has been read of it, even from a root that is only partly verified.
    pub fn seen(&self) -> Position {
        let mut seen = self.verified.clone();
        if let Some(root) = &self.root {
            seen.include(&root.position);
        }
        seen
    }

    /// How far its files go by its own word.
    pub fn own_claim(&self) -> Position {
        let mut claim = self.seen();
        if let Some(head) = &self.head {
            claim.include(&head.position());
        }
        claim
    }

    pub fn as_peer(&self, id: MachineId) -> Peer<'_> {
        Peer { id, latest_time: self.latest_time, waiting: &self.waiting }
    }

    /// What it says that other machines have written, as far as that is believed.
    pub fn mentions(&self) -> impl Iterator<Item = (MachineId, &Position)> {
        let is_believed = !self.is_disbelieved();
        self.all_mentions().filter(move |_| is_believed)
    }

    /// The positions in its head and its root.
    pub(super) fn all_mentions(&self) -> impl Iterator<Item = (MachineId, &Position)> {
        let receipts = self.head.iter().flat_map(Head::receipts);
        let evidence = self.root.iter().flat_map(|root| &root.evidence);
        receipts.chain(evidence).map(|(&machine, position)| (machine, position))
    }

    pub fn name(&self, id: MachineId) -> String {
        let by_heir = || self.estate.successions.values().find_map(|succession| succession.name.clone());
        self.head.as_ref().map(|head| head.name.clone()).or_else(by_heir).unwrap_or_else(|| id.to_string())
    }

    /// What it has said that it holds of another machine. This is sure to be known only for this machine's own ids.
    pub fn receipt_for(&self, machine: MachineId) -> Position {
        self.head.as_ref().and_then(|head| head.verified.get(&machine)).cloned().unwrap_or_default()
    }

    /// How much of another machine's files it no longer needs older versions of. That is more than it holds, if it keeps files
    /// on demand.
    pub fn acknowledged(&self, machine: MachineId) -> Position {
        self.head.as_ref().map(|head| head.acknowledged(machine)).unwrap_or_default()
    }

    pub fn keeps_files_on_demand(&self) -> bool {
        self.head.as_ref().is_some_and(|head| head.on_demand.is_some())
    }

    /// The id that its home had before this one.
    pub fn predecessor(&self) -> Option<MachineId> {
        self.machine_file.as_ref()?.predecessor
    }

    /// Whether it is known to write the newest format. This is not noted of the machine itself.
    pub fn writes_newest_format(&self) -> bool {
        self.has_records_of_format_2 || self.machine_file.as_ref().is_some_and(|file| file.format == FORMAT)
    }

    /// Whether it says that a user has upgraded the store to that format.
    pub fn tells_of_upgrade(&self) -> bool {
        self.machine_file.as_ref().is_some_and(|file| file.format == FORMAT && file.upgraded)
    }

    /// Whether its head says that its program is too old to read that format.
    pub fn runs_older_program(&self) -> bool {
        !self.unsupported && self.head.as_ref().is_some_and(|head| !head.can_read(FORMAT))
    }

    /// Whether two computers wrote under this id, and have left it.
    pub fn is_left_by_twins(&self) -> bool {
        self.retired.as_ref().is_some_and(|retired| retired.twin)
    }

    pub fn has_written_since_retiring(&self) -> bool {
        self.retired.as_ref().is_some_and(|retired| retired.is_outdated_by(&self.announced))
    }

    /// Whether its missing files no longer count, because their loss has been accepted or an heir has copied them.
    pub fn is_given_up(&self) -> bool {
        self.has_accepted_loss() || self.estate.excuses(&self.announced)
    }

    /// Whether it has been retired with its missing files given up, and has not written since.
    pub fn has_accepted_loss(&self) -> bool {
        self.retired.as_ref().is_some_and(|retired| retired.gives_up(&self.announced))
    }

    /// Whether it has been forgotten, and is not known to have written anything more.
    pub fn is_wholly_forgotten(&self) -> bool {
        self.estate.forgotten.as_ref().is_some_and(|deleted| deleted.covers(&self.announced))
    }

    /// Whether its batches show without those of their large values that never came. An id that twins have left is given
    /// up too, but its files are often only late, and its successors log their records again.
    pub fn passes_over_lost_values(&self) -> bool {
        self.is_given_up() && !self.is_left_by_twins()
    }

    /// Whether a user has given it up, and with it whatever only it says that others have written.
    /// That is the way out if its receipts are wrong.
    pub fn is_disbelieved(&self) -> bool {
        self.is_shut_out
            || self
                .retired
                .as_ref()
                .is_some_and(|how| how.accept_loss && !how.twin && how.at.covers(&self.own_claim()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::Reason;

    fn complete() -> Known {
        Known { has_records: true, has_bytes: true, ..Known::default() }
    }

    #[test]
    fn a_machine_is_as_bad_as_its_worst_file_unless_it_is_given_up() {
        let mut known = complete();
        assert_eq!(known.state(), MachineState::Complete);
        known.problems.push(Problem::new("a", Reason::Missing));
        assert_eq!(known.state(), MachineState::Pending);
        known.problems.push(Problem { damaged: true, ..Problem::new("b", Reason::Mismatched) });
        assert_eq!(known.state(), MachineState::Damaged);
        known.retired = Some(Retirement { at: Position::default(), accept_loss: true, twin: false });
        assert_eq!(known.state(), MachineState::Complete);
        known.announced.root = 1;
        assert_eq!(known.state(), MachineState::Damaged, "it has written since it was retired");
    }

    #[test]
    fn a_machine_whose_records_name_missing_bytes_is_pending() {
        assert_eq!(Known { has_bytes: false, ..complete() }.state(), MachineState::Pending);
    }
}
