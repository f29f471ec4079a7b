//! Makes this machine the heir of another. Each step can be interrupted and repeated:
//!
//! 1. It appends the other's git packs to its own pack logs.
//! 2. It logs the other's records again, with the files and large values that they name.
//! 3. It seals, and publishes a root that takes on the other's horizon and evidence.
//! 4. It writes the lists of the other's entries.
//! 5. It writes the succession. Until then, nothing has changed for any reader but that there are more copies.

use std::sync::Arc;

use leaflog_format::{FIRST_FORMAT, Facts, LogPart, MachineId, NodePath, Position, RECORD_BYTES, Time};
use serde::{Deserialize, Serialize};

use super::copies::{Chooser, Found};
use super::lists;
use crate::batch::Batch;
use crate::error::{Error, ErrorKind, Result};
use crate::folder::Role;
use crate::git;
use crate::identity::estate::put;
use crate::identity::{self, Carrier, Estate, Succession};
use crate::objects::{OnProgress, UNWATCHED};
use crate::problem::Problem;
use crate::replica::Known;
use crate::store::{Published, Store};

const LOSS_ADVICE: &str = "if that will never come, repeat this with --accept-loss";

/// How [`Store::take_over`] works.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TakeOverOptions {
    /// Says what would be copied, and copies nothing.
    pub dry_run: bool,
    /// Goes ahead although the store is not complete, and gives up those of the machine's files that are not here.
    pub accept_loss: bool,
    /// Leaves out the machine's replaced and removed values, even those within the history window.
    pub discard_history: bool,
}

/// What a take-over copied, or in a dry run would copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TakenOver {
    /// The id of the machine that is taken over.
    pub id: String,
    /// Its name.
    pub name: String,
    /// If there was nothing left to do, the names of the machines that had taken over all of it before.
    pub earlier_heirs: Vec<String>,
    /// The records that the present state needs.
    pub live_records: u64,
    /// The records that are copied as history.
    pub history_records: u64,
    /// The records that are left out, because they are past the history window or purged.
    pub dropped_records: u64,
    /// The length of the stored files and large values that the copied records name.
    pub file_bytes: u64,
    /// The packs of its pushes to git repositories.
    pub git_packs: u64,
    /// Their length.
    pub git_bytes: u64,
    /// Each thing that could not be copied and is given up, and why.
    pub lost: Vec<String>,
}

/// One take-over.
struct TakeOver<'a> {
    store: &'a Store,
    me: MachineId,
    machine: MachineId,
    /// What was known of the machine at the start. Whatever arrives later is not covered.
    known: &'a Known,
    options: &'a TakeOverOptions,
    progress: OnProgress<'a>,
    report: TakenOver,
}

impl Store {
    /// Makes this machine the heir of another that will not run again, which is given by its name or id.
    ///
    /// The other's live data, recent history, files and pushes go on under this machine, and entries keep their names. Nothing
    /// is deleted before [`forget`](Self::forget). It can be interrupted and repeated. If the other does run again, it takes a
    /// new id and keeps its writes.
    ///
    /// # Errors
    ///
    /// [`Pending`](ErrorKind::Pending) or [`Damaged`](ErrorKind::Damaged) unless the store is complete, or the loss is accepted.
    /// [`Refused`](ErrorKind::Refused) in a store of format 1, and on a machine that keeps files on demand.
    pub fn take_over(&self, machine: &str, options: &TakeOverOptions) -> Result<TakenOver> {
        self.take_over_watched(machine, options, UNWATCHED)
    }

    pub(crate) fn take_over_watched(
        &self,
        machine: &str,
        options: &TakeOverOptions,
        progress: OnProgress,
    ) -> Result<TakenOver> {
        let _no_compaction = self.hold_compaction();
        self.catch_up()?;
        let start = self.published();
        let (machine, known) = start.other_machine(machine)?;
        must_be_able_to_inherit(&start)?;
        if known.unsupported && !known.is_shut_out {
            return Err(Error::refused(
                "that machine's files need a newer Leaflog; upgrade this machine first",
            ));
        }
        let mut report =
            TakenOver { id: machine.to_string(), name: known.name(machine), ..TakenOver::default() };
        if is_all_taken_over(known) && !options.accept_loss {
            report.earlier_heirs = known.estate.successions.keys().map(|&heir| start.name_of(heir)).collect();
            return Ok(report);
        }
        let me = start.shared.folder.me();
        let mut work = TakeOver { store: self, me, machine, known, options, progress, report };
        work.must_be_complete(&start)?;
        work.run(&start)?;
        work.report.lost.sort();
        work.report.lost.dedup();
        Ok(work.report)
    }
}

/// Whether another take-over would add nothing. One that gave up files can be repeated, since those may have come by now.
fn is_all_taken_over(known: &Known) -> bool {
    let Estate { copied, forgotten, .. } = &known.estate;
    let is_final = copied.covers(&known.announced) || forgotten.is_some() || known.is_left_by_twins();
    is_final && known.estate.holds(&known.announced)
}

pub(crate) fn must_be_able_to_inherit(now: &Published) -> Result<()> {
    let folder = &now.shared.folder;
    if !folder.is_present() {
        Err(folder.absent())
    } else if folder.is_guest() {
        Err(folder.guest_error())
    } else if now.written.format == FIRST_FORMAT {
        Err(Error::needs_upgrade("a take-over"))
    } else if now.shared.settings.files_on_demand {
        Err(Error::refused(
            "this machine keeps files on demand, so it cannot hold another's; take over on one that has them all",
        ))
    } else {
        Ok(())
    }
}

impl TakeOver<'_> {
    /// Whether the machine's missing files may be given up. Twins have carried over what their former id lacks.
    fn accepts_loss(&self) -> bool {
        self.options.accept_loss || self.known.has_accepted_loss()
    }

    fn must_be_complete(&self, now: &Published) -> Result<()> {
        if self.options.accept_loss {
            return Ok(());
        }
        if !now.is_complete() {
            let why = "the store is not complete here, and `agent status` says what is missing";
            return Err(Error::new(ErrorKind::Pending, format_args!("{why}; {LOSS_ADVICE}")));
        }
        if self.known.estate.forgotten.is_some() && !self.accepts_loss() {
            let why =
                "it has written since it was forgotten, and there is no telling whether all of that is here";
            return Err(Error::new(ErrorKind::Pending, format_args!("{why}; {LOSS_ADVICE}")));
        }
        Ok(())
    }

    fn run(&mut self, start: &Arc<Published>) -> Result<()> {
        let Self { store, me, machine, known, options, progress, .. } = *self;
        if !options.dry_run {
            store
                .with_engine(|engine| engine.must_be_undamaged())
                .map_err(|error| error.within("nothing is taken over"))?;
        }
        progress("Copying git packs", 0)?;
        let packs = git::inherit(store, machine, options.dry_run)?;
        (self.report.git_packs, self.report.git_bytes) = (packs.packs, packs.bytes);
        for name in packs.incomplete {
            self.lose(ErrorKind::Pending, format!("a push to the repository {name} cannot be read"))?;
        }
        let (judged, window_start) = self.state_to_judge_by(start)?;
        let chooser = Chooser::new(&judged, window_start, progress)?;
        let mut chooser = if options.dry_run { chooser } else { chooser.keeping() };
        chooser.read(machine, known)?;
        for problem in chooser.found().unreadable.clone() {
            judged.shared.folder.doubts().doubt_file(&problem.file);
            self.lose_file(&problem)?;
        }
        let commit = |facts: &Facts| store.with_engine_then_merge(|engine| engine.carry(me, facts));
        let mut carrier = Carrier::new(&judged.shared, judged.survey.machines.keys().copied().collect());
        let found = chooser.copy(machine, &mut carrier, commit)?;
        self.count(&found);
        if options.dry_run {
            return found.without_bytes.iter().try_for_each(|path| self.lose_bytes(path));
        }
        let has_unread_logs =
            self.accepts_loss() && !known.is_shut_out && !known.verified.covers(&self.logs_in_folder()?);
        let is_whole = self.was_verified_whole() && found.unreadable.is_empty() && !has_unread_logs;
        if !is_whole {
            carrier.commit(commit)?;
            self.report.live_records =
                self.report.live_records.max(self.copy_from_cache(&mut carrier, commit)?);
        }
        carrier.finish(commit)?.1.iter().try_for_each(|(path, _)| self.lose_bytes(path))?;
        self.publish(found.horizon, start, &judged, is_whole && self.report.lost.is_empty())
    }

    /// Garbage may be left out only once the losers of its conflicts are kept. If missing files prevent that, all is copied.
    fn state_to_judge_by(&self, start: &Arc<Published>) -> Result<(Arc<Published>, Option<Time>)> {
        let window_start = if self.options.discard_history { Time(u64::MAX) } else { start.window_start() };
        // Conflicts are read from the folder, where the files of a machine that is shut out no longer count.
        if self.known.is_shut_out {
            return Ok((self.store.published(), None));
        }
        if self.options.dry_run {
            return Ok((start.clone(), Some(window_start)));
        }
        match self.store.keep_conflicts() {
            Ok(judged) => Ok((judged, Some(window_start))),
            Err(error) if error.is_about_a_file() && self.accepts_loss() => {
                Ok((self.store.published(), None))
            }
            Err(error) => Err(error.within("nothing is taken over until the conflicts are known")),
        }
    }

    /// Whether all that has been announced of the machine was read here, in one history.
    fn was_verified_whole(&self) -> bool {
        let known = self.known;
        let has_all = if known.is_shut_out {
            known.verified.covers(&known.seen())
        } else {
            known.has_all_records() && known.problems.is_empty()
        };
        has_all && !known.forked && !known.is_left_by_twins()
    }

    /// How far the machine's logs in the folder go by their lengths, whether they can be read or not.
    fn logs_in_folder(&self) -> Result<Position> {
        let mut position = Position::default();
        for (name, len) in self.store.shared().folder.files_of(self.machine)? {
            if let Role::Log(log, part) = Role::of(&name) {
                let records = if part == LogPart::Records { len / RECORD_BYTES as u64 } else { 0 };
                position.include_log(log.day, log.number, u32::try_from(records.max(1)).unwrap_or(u32::MAX));
            }
        }
        Ok(position)
    }

    /// Reports something as lost, or fails with it if no loss is accepted.
    fn lose(&mut self, kind: ErrorKind, what: String) -> Result<()> {
        if !self.accepts_loss() {
            return Err(Error::new(kind, format_args!("nothing is taken over, since {what}; {LOSS_ADVICE}")));
        }
        if self.report.lost.last() != Some(&what) {
            self.report.lost.push(what);
        }
        Ok(())
    }

    fn lose_bytes(&mut self, path: &NodePath) -> Result<()> {
        self.lose(ErrorKind::Pending, format!("the bytes at {path:?} cannot be read"))
    }

    /// The same for a log or an index. It is no news that files are missing which twins have overwritten, or which have been
    /// forgotten.
    fn lose_file(&mut self, problem: &Problem) -> Result<()> {
        if self.known.is_left_by_twins() || self.known.estate.forgotten.is_some() {
            return Ok(());
        }
        let kind = if problem.damaged { ErrorKind::Damaged } else { ErrorKind::Pending };
        self.lose(kind, format!("{} is {}", problem.file, problem.reason))
    }

    fn count(&mut self, found: &Found) {
        self.report.live_records = found.live_records;
        self.report.history_records = found.history_records;
        self.report.dropped_records = found.dropped_records;
        self.report.file_bytes = found.content_bytes;
    }

    /// Copies the machine's live records whose logs are lost, as far as the cache has them. The cache may have them from a
    /// machine that this one had taken over in its turn. It returns how many there are.
    fn copy_from_cache(&self, carrier: &mut Carrier, commit: impl Fn(&Facts) -> Result<()>) -> Result<u64> {
        let now = self.store.published();
        let mut writers = now.survey.inherited_by([self.machine]);
        writers.insert(self.machine);
        writers.remove(&self.me);
        let view = now.view();
        let mut copied = 0;
        view.each_live(&mut |path, record| {
            if writers.contains(&record.origin.machine)
                && !git::expects_pack_of(&view, path, record, &writers)?
            {
                carrier.add_cell(path, record)?;
                copied += 1;
            }
            carrier.commit_if_full(&commit)
        })?;
        Ok(copied)
    }

    /// Takes the last three steps.
    fn publish(&self, horizon: Time, start: &Published, judged: &Published, whole: bool) -> Result<()> {
        let Self { store, me, machine, known, .. } = *self;
        (self.progress)("Sealing", 0)?;
        store.seal()?;
        let mut evidence = judged.survey.evidence(me);
        for (named, seen) in
            known.root.iter().flat_map(|root| &root.evidence).filter(|_| !known.is_disbelieved())
        {
            if *named != machine {
                evidence.entry(*named).or_default().include(seen);
            }
        }
        let horizon = known.root.as_ref().map_or(horizon, |root| horizon.max(root.horizon));
        store.with_engine_then_merge(|engine| engine.take_on(me, horizon, &evidence))?;

        let mut at = known.verified.clone();
        if !whole {
            at.include(&known.seen());
            at.include(&known.announced);
            at.include(&self.logs_in_folder()?);
        }
        lists::write_as_heir(store, &store.published(), machine, &at)?;
        // This machine's lists now say all that the other's did, unless some of those may be among what is lost.
        let mut marks = Facts::default();
        if whole {
            identity::lists::remove_known(&start.view(), machine, &mut marks)?;
        }
        store.commit_planned(|now| {
            if now.shared.folder.me() != me {
                return Err(Error::refused("this machine has just taken a new id; try again"));
            }
            let name = known.is_shut_out.then(|| known.name(machine));
            let succession = Succession { at: at.clone(), copies: now.written.position(), whole, name };
            let ops = vec![put(Succession::path(machine, me), &succession)];
            Ok((Batch { ops, marks: marks.clone(), ..Batch::new() }, ()))
        })?;
        store.flush()?;
        store.catch_up().map(drop)
    }
}
