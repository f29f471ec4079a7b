//! How much of this machine's logs and indexes is garbage, and what holds it.

use leaflog_format::Time;

use super::progress::log_bytes;
use crate::error::Result;
use crate::store::{Published, Space};

impl Published {
    /// Garbage that was first seen by this time has outlived the history window.
    pub(crate) fn ripe(&self) -> Time {
        let window = u64::try_from(self.shared.settings.history_window.as_micros()).unwrap_or(u64::MAX);
        Time(self.shared.host.clock.now().0.saturating_sub(window))
    }
}

pub(crate) fn space(now: &Published) -> Result<Space> {
    let (me, written) = (now.shared.folder.me(), &now.written);
    let (awaiting_peers_bytes, pack_bytes) = (now.survey.obsolete_bytes, now.shared.objects.pack_bytes()?);
    let mut space = Space { awaiting_peers_bytes, pack_bytes, ..Space::default() };
    let mut tallies = now.cached.tallies(me)?.into_iter().peekable();
    let open =
        written.day.map(|day| Ok((day, 0, (1..).zip(written.logs.iter().copied()).collect::<Vec<_>>())));
    let sealed = now.cached.days_of(me).map(|row| {
        row.map(|(day, taken)| {
            (
                day,
                taken.index.map_or(0, |file| file.bytes),
                taken.logs.iter().map(|(&number, log)| (number, log.end)).collect(),
            )
        })
    });
    for row in sealed.chain(open) {
        let (day, index_bytes, logs): (_, u64, Vec<_>) = row?;
        let records: u64 = logs.iter().map(|(_, end)| u64::from(end.records)).sum();
        let day_bytes = logs.iter().map(|(_, end)| log_bytes(end)).fold(index_bytes, u64::saturating_add);
        space.live_bytes = space.live_bytes.saturating_add(day_bytes);
        while let Some((origin, tally)) = tallies.next_if(|(origin, _)| origin.day <= day) {
            let Some((_, end)) = logs
                .iter()
                .find(|(number, end)| (origin.day, origin.log) == (day, *number) && end.records > 0)
            else {
                continue;
            };
            let bytes = |count: u32| {
                let count = u64::from(count.min(end.records));
                log_bytes(end) * count / u64::from(end.records) + index_bytes.saturating_mul(count) / records
            };
            let (all, ripe) =
                (bytes(tally.records), bytes(now.cached.garbage_by(origin, &tally, now.ripe())?));
            let is_sealed = Some(day).max(tally.copied_into) <= written.sealed.sealed;
            *if is_sealed { &mut space.due_bytes } else { &mut space.awaiting_seal_bytes } += ripe;
            space.history_bytes += all.saturating_sub(ripe);
            space.live_bytes = space.live_bytes.saturating_sub(all);
        }
    }
    space.reclaimable_bytes =
        space.history_bytes + space.awaiting_seal_bytes + space.awaiting_peers_bytes + space.due_bytes;
    Ok(space)
}
