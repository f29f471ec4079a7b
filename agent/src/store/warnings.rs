//! What the status warns of.

use std::collections::BTreeMap;
use std::time::Duration;

use leaflog_format::{FORMAT, MachineId};

use super::copies::Locator;
use super::{Location, Published};
use crate::replica::Known;

/// The status warns of a clock that is ahead by more than this.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(3600);
/// For how long it warns that two stores may have been merged.
const MERGER_NOTICE: Duration = Duration::from_secs(3 * 86_400);

pub(super) fn warnings(now: &Published) -> Vec<String> {
    let mut warnings = now.survey.warnings.clone();
    if let Some(why) = &now.written.queued {
        warnings.push(format!("writes are safe here, but not in the folder yet: {why}"));
    }
    if now.shared.folder.is_guest() {
        warnings.push(now.shared.folder.guest_error().to_string());
    }
    warnings.extend(now.shared.setbacks.warnings());
    for (&id, known) in &now.survey.machines {
        let name = known.name(id);
        if known.unsupported {
            warnings.push(format!(
                "{name} needs a newer Leaflog, so nothing of it is read; upgrade this machine"
            ));
        }
        if known.estate.is_taken_over() && !known.estate.covered().covers(&known.announced) {
            warnings.push(late_writes_warning(id, known));
        } else if known.has_written_since_retiring() {
            warnings.push(format!("{name} is retired, but has written again; its writes are read as usual"));
        }
        if known.forked && !known.is_given_up() {
            warnings.push(format!(
                "{name} has two histories, so it has been cloned or restored; run `agent doctor` on each copy"
            ));
        }
        if known.is_given_up()
            && !known.is_left_by_twins()
            && !known.estate.is_settled()
            && let Some(first) = known.problems.first()
        {
            warnings.push(format!("{name} is retired, and its files that never came are given up ({first})"));
        }
        warnings.extend(clock_warning(now, id, known));
    }
    warnings.extend(older_program_warnings(now));
    warnings.extend(merger_warning(now));
    warnings.extend(namesake_warnings(now));
    warnings
}

/// The warning for a machine that has written more than its heirs have taken over.
fn late_writes_warning(id: MachineId, known: &Known) -> String {
    let name = known.name(id);
    let take_over = format!("agent machine take-over {id}");
    if known.is_left_by_twins() {
        format!(
            "{name} wrote more after it was taken over, and has a new id now; to free the rest, run `{take_over}`"
        )
    } else if known.estate.forgotten.is_some() {
        format!(
            "{name} wrote more than was taken over; what arrives of that is kept, and the rest is not awaited. If {name} \
             will not run again, run `{take_over} --accept-loss`"
        )
    } else {
        format!("{name} wrote more than was taken over; if it will not run again, run `{take_over}` again")
    }
}

fn clock_warning(now: &Published, id: MachineId, known: &Known) -> Option<String> {
    let seen = known.latest_time;
    let ahead = seen.since(now.shared.host.clock.now());
    if ahead <= CLOCK_TOLERANCE {
        return None;
    }
    let name = known.name(id);
    let hours = ahead.as_secs() / 3600;
    let by = if hours < 48 { format!("{hours} h") } else { format!("{} days", hours / 24) };
    let whose = if id == now.shared.folder.me() { "its own present one" } else { "this machine's" };
    Some(format!(
        "the clock of {name} has read {seen}, {by} ahead of {whose}; check the clocks, and no write is lost"
    ))
}

/// A warning for each machine that cannot read what this one writes.
fn older_program_warnings(now: &Published) -> impl Iterator<Item = String> {
    let format = now.written.format;
    let older = now.others_in_use().filter(move |(_, known)| format == FORMAT && known.runs_older_program());
    older.map(move |(id, known)| {
        format!(
            "{} runs an older Leaflog, which cannot read format {format}; update it there, and until then do not repair or \
             accept a loss there",
            known.name(id)
        )
    })
}

fn merger_warning(now: &Published) -> Option<String> {
    let time = now.shared.host.clock.now();
    let is_new_stranger =
        |known: &Known| known.stranger_since.is_some_and(|since| time.since(since) < MERGER_NOTICE);
    let strangers = now.survey.machines.iter().filter(|(_, known)| is_new_stranger(known));
    let names: Vec<_> = strangers.map(|(&id, known)| known.name(id)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "the writes of {} were made without any of this store's, and now show together with them; if the folders of \
             two stores have been merged by mistake, stop writing and see \"Two stores in one folder\" in the manual",
            names.join(", ")
        )
    })
}

/// A warning for each name that several machines in use share, since `wait --peer` accepts any of them.
fn namesake_warnings(now: &Published) -> impl Iterator<Item = String> {
    let locator = Locator::new(&now.survey, now.shared.folder.me());
    let mut by_name = BTreeMap::<String, Vec<String>>::new();
    for (&id, known) in &now.survey.machines {
        if known.retired.is_none() && locator.locate(id) != Location::FormerId {
            by_name.entry(now.name_of(id)).or_default().push(id.to_string());
        }
    }
    by_name.into_iter().filter(|(_, ids)| ids.len() > 1).map(|(name, ids)| {
        format!(
            "several machines are called {name} ({}); run `agent machine rename` on one, or `agent machine retire ID` \
             for one that is gone",
            ids.join(", ")
        )
    })
}
