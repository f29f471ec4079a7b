//! What a counter's parts add up to.

use std::collections::BTreeMap;

use leaflog_format::parts::{PartName, Role, Setting, Total};

use super::Part;
use super::updates::BAD_PART;
use crate::tree::leaf::ValueFlaw;

/// Each writer's total.
pub(super) fn totals(parts: &[Part]) -> Result<BTreeMap<PartName, Total>, ValueFlaw> {
    let totals = parts.iter().filter(|part| part.key.role == Role::Total);
    totals.map(|part| Ok((part.key.name, Total::decode(&part.cell.value).map_err(|_| BAD_PART)?))).collect()
}

fn setting(parts: &[Part]) -> Result<Option<Setting>, ValueFlaw> {
    let setting = parts.iter().find(|part| part.key.role == Role::Setting);
    setting.map(|part| Setting::decode(&part.cell.value).map_err(|_| BAD_PART)).transpose()
}

/// What a new setting has seen: each total, or the later state of it that the last setting had seen.
pub(super) fn seen(parts: &[Part]) -> Result<BTreeMap<PartName, Total>, ValueFlaw> {
    let mut seen = setting(parts)?.unwrap_or_default().seen;
    for (name, total) in totals(parts)? {
        if seen.get(&name).is_none_or(|earlier| earlier.steps < total.steps) {
            seen.insert(name, total);
        }
    }
    Ok(seen)
}

/// The last setting, or else the number that the counter had at its `start`, and all increments that it had not seen.
///
/// Say that A has added 5 and B 2, and A sets the counter to 0 while B adds 1. The setting has seen the totals 5 and 2, B's is
/// now 3, and so the counter is 1.
pub(crate) fn count(start: i128, parts: &[Part]) -> Result<i128, ValueFlaw> {
    let setting = setting(parts)?.unwrap_or(Setting { value: start, ..Setting::default() });
    totals(parts)?.iter().try_fold(setting.value, |count, (name, total)| {
        let seen = setting.seen.get(name).copied().unwrap_or_default();
        // The setting may have come before the total that it had seen.
        let more = if total.steps > seen.steps { total.sum.checked_sub(seen.sum) } else { Some(0) };
        more.and_then(|more| count.checked_add(more)).ok_or("is a counter that has overflowed")
    })
}
