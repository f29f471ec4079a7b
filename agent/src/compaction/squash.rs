//! Decides when a text's updates are squashed into one, which makes garbage of them.
//!
//! A squash writes the whole text again, so it waits until the edits take more room in the folder than that. Of the machines that
//! could write it, only the one that has the latest edit in its logs does.

use leaflog_format::parts::Role;
use leaflog_format::{FIRST_FORMAT, Facts, Kind, NodePath, PathRef};

use crate::cached::garbage::weight;
use crate::errand;
use crate::error::Result;
use crate::store::{Published, Store};

/// Commits wait while the cache notes which paths have been looked at.
const PATHS_NOTED_AT_ONCE: usize = 1024;

/// When a text is squashed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// Between compactions, once it has so many edits that they slow the next one down.
    Editing,
    Compaction,
    /// Whenever it has several updates, on any machine that has written one of them.
    DiscardingHistory,
}

impl Occasion {
    fn fewest_edits(self) -> usize {
        match self {
            Occasion::Editing => 512,
            Occasion::Compaction => 32,
            Occasion::DiscardingHistory => 0,
        }
    }
}

/// Squashes the texts for which that is due. The caller keeps compaction from running.
pub(super) fn squash_texts(store: &Store, occasion: Occasion) -> Result<()> {
    let paths = store.with_published(|now| {
        let has_enough_news = |&(_, news): &(NodePath, u64)| {
            occasion != Occasion::Editing || news >= Occasion::Editing.fewest_edits() as u64
        };
        let paths = now.cached.paths_with_parts().filter(|row| row.as_ref().map_or(true, has_enough_news));
        paths.map(|row| Ok(row?.0)).collect::<Result<Vec<_>>>()
    })?;
    if paths.is_empty() || store.format() == FIRST_FORMAT || store.shared().folder.is_guest() {
        return Ok(());
    }
    for path in &paths {
        errand::check()?;
        let (me, squash) = store.with_published(|now| {
            Ok((now.shared.folder.me(), squash_if_due(now, path.as_ref(), occasion)?))
        })?;
        if !squash.is_empty() {
            store.with_engine_then_merge(|engine| engine.carry(me, &squash))?;
        }
    }
    paths.chunks(PATHS_NOTED_AT_ONCE).try_for_each(|paths| {
        store.with_engine(|engine| {
            engine.edit_cache(|edit| paths.iter().try_for_each(|path| edit.note_look_at_parts(path.as_ref())))
        })
    })
}

fn squash_if_due(now: &Published, path: PathRef, occasion: Occasion) -> Result<Facts> {
    let (view, me) = (now.view(), now.shared.folder.me());
    let (spot, node) = view.locate(path)?;
    let Some(head) = spot.live(&node).filter(|head| head.kind == Kind::Text) else {
        return Ok(Facts::default());
    };
    let parts = view.parts_of(path, head)?;
    let updates = parts.iter().filter(|part| part.key.piece == 0).count();
    let is_due = if occasion == Occasion::DiscardingHistory {
        updates > 1 && parts.iter().any(|part| part.cell.origin.machine == me)
    } else {
        let bytes_of = |role| -> u64 {
            parts.iter().filter(|part| part.key.role == role).map(|part| weight(path, &part.cell)).sum()
        };
        let latest = parts.iter().max_by_key(|part| part.cell.version);
        updates > occasion.fewest_edits()
            && bytes_of(Role::Edit) >= bytes_of(Role::Squash)
            && latest.is_some_and(|latest| latest.cell.origin.machine == me)
    };
    if is_due { view.squash(path, head, me, now.shared.host.clock.now()) } else { Ok(Facts::default()) }
}
