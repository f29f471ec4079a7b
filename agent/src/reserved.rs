//! Records in the reserved tree that are not what belongs at their place.
//!
//! Every reader of that tree takes such a *misfit* as absent, so that it stops nothing else. This module finds
//! them, so that none is ignored in silence. A place that is not known here may belong to a later release, and
//! holds no misfits.

use std::collections::BTreeMap;

use leaflog_format::packlog::{Bookmark, Move, RefRecord, Start};
use leaflog_format::{Hash, Kind, MachineId, NodePath, PathRef, Position};
use serde::de::DeserializeOwned;

use crate::cached::awareness::ReadUpTo;
use crate::engine::Survey;
use crate::error::Result;
use crate::identity::lists::About;
use crate::identity::{Retirement, Succession, SurvivorNote};
use crate::json::quote;
use crate::packlog::paths::bookmark_path;
use crate::purges;
use crate::store::{Feature, Published, Status};
use crate::tree::{Cell, View};

/// Names misfits in the status.
pub(crate) struct Misfits;

impl Feature for Misfits {
    fn add_to_status(&self, now: &Published, status: &mut Status) -> Result<()> {
        let found = misfits(&now.view(), &now.survey, &NodePath::reserved(), Large::Skip)?;
        status.warnings.extend(warnings(&now.survey, &found));
        Ok(())
    }
}

pub(crate) struct Misfit {
    path: NodePath,
    writer: MachineId,
}

/// Whether to look at large values. Their bytes are in the folder, which may hang.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Large {
    Read,
    Skip,
}

/// The misfits at and beneath `top`, but for those of retired machines: retiring their writer accepts them.
pub(crate) fn misfits(view: &View, survey: &Survey, top: &NodePath, large: Large) -> Result<Vec<Misfit>> {
    let mut found = Vec::new();
    view.each_live_beneath(top, &mut |path, cell| {
        let writer = cell.origin.machine;
        let is_accepted = survey
            .machines
            .get(&writer)
            .is_some_and(|known| known.retired.is_some() && !known.has_written_since_retiring());
        let is_skipped = large == Large::Skip && cell.kind == Kind::Large && !cell.is_oversized();
        if !is_accepted && !is_skipped && !fits(view, path, cell)? {
            found.push(Misfit { path: path.to_path(), writer });
        }
        Ok(())
    })?;
    Ok(found)
}

/// Whether a record is what `docs/format.md`, `format-objects.md` and `format-git.md` put at its place.
fn fits(view: &View, path: PathRef, cell: &Cell) -> Result<bool> {
    fn holds<T: DeserializeOwned>(view: &View, cell: &Cell) -> Result<bool> {
        Ok(view.parse::<T>(cell)?.is_some())
    }
    if cell.kind == Kind::Clear {
        return Ok(!path.is_reserved_top());
    }
    match path.keys().collect::<Vec<_>>()[..] {
        ["retired", _] => holds::<[Retirement; 1]>(view, cell),
        ["objects", _] => holds::<u64>(view, cell),
        ["births", _, _] => holds::<[SurvivorNote; 1]>(view, cell),
        ["disowned", _] => Ok(holds::<Option<Hash>>(view, cell)? || holds::<bool>(view, cell)?),
        ["outbid", _] => holds::<bool>(view, cell),
        ["read" | "examined", _] => holds::<[ReadUpTo; 1]>(view, cell),
        ["purges", _, "paths", _] => Ok(purges::path_in(cell).is_some()),
        ["purges", _, "done", _] => holds::<u64>(view, cell),
        ["heirs", _, _] => holds::<[Succession; 1]>(view, cell),
        ["forgotten", _, "at"] | ["lists", _, "after"] => holds::<[Position; 1]>(view, cell),
        ["forgotten", _, "files", _] => holds::<[BTreeMap<String, u64>; 1]>(view, cell),
        ["lists", _, _, _, "about"] => holds::<[About; 1]>(view, cell),
        ["lists", _, _, _, _] => holds::<[Vec<Hash>; 1]>(view, cell),
        ["git", _, "head"] => holds::<[String; 1]>(view, cell),
        ["git", _, "floors", _] => holds::<[u32; 1]>(view, cell),
        ["git", _, "refs", _, _] => holds::<[RefRecord; 1]>(view, cell),
        ["git", _, "epochs", _, _, "starts", _] => holds::<[Start; 1]>(view, cell),
        ["git", _, "epochs", _, _, "moves", _, _] => holds::<[Move; 1]>(view, cell),
        ["git", name, "epochs", _, _, "packs", _] => {
            let bookmark = view.parse::<[Bookmark; 1]>(cell)?;
            Ok(bookmark.is_some_and(|[bookmark]| bookmark_path(name, bookmark.pack).as_ref() == path))
        }
        // The ancestors of those places are objects.
        [
            "retired" | "objects" | "births" | "disowned" | "outbid" | "read" | "examined" | "losers"
            | "purges" | "heirs" | "forgotten" | "lists" | "git",
        ]
        | ["births" | "purges" | "heirs" | "forgotten" | "lists" | "git", _]
        | ["forgotten", _, "files"]
        | ["lists", _, _]
        | ["lists", _, _, _]
        | ["purges", _, "paths" | "done"]
        | ["git", _, "floors" | "refs" | "epochs"]
        | ["git", _, "refs" | "epochs", _]
        | ["git", _, "epochs", _, _]
        | ["git", _, "epochs", _, _, "starts" | "moves" | "packs"]
        | ["git", _, "epochs", _, _, "moves", _] => Ok(cell.kind == Kind::Object),
        _ => Ok(true),
    }
}

impl Misfit {
    /// What it is a part of, in a user's words.
    fn subject(&self) -> String {
        match self.path.keys().collect::<Vec<_>>()[..] {
            ["git", name, ..] => format!("the repository {}", name.escape_debug()),
            _ => "Leaflog's own bookkeeping".into(),
        }
    }
}

/// One warning for each writer and subject, which names the first of those misfits.
pub(crate) fn warnings(survey: &Survey, misfits: &[Misfit]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&Misfit>>::new();
    for misfit in misfits {
        groups.entry((misfit.subject(), misfit.writer)).or_default().push(misfit);
    }
    let mut warnings = Vec::new();
    for ((subject, writer), group) in groups {
        let name =
            survey.machines.get(&writer).map_or_else(|| writer.to_string(), |known| known.name(writer));
        let first = quote(&group[0].path.to_string());
        let more = if group.len() > 1 { format!(" and {} more", group.len() - 1) } else { String::new() };
        warnings.push(format!(
            "in {subject}, what {name} wrote at {first}{more} is not understood, and is ignored; upgrade Leaflog on \
             both machines or, to do without it, run `agent machine retire {writer}`"
        ));
    }
    warnings
}
