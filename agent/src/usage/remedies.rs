//! Chooses the commands that free each part of the folder.

use std::collections::{BTreeMap, BTreeSet};

use leaflog_format::{FIRST_FORMAT, MachineId, NodePath};

use super::tally::{Class, Share};
use super::{Remedy, UsagePart};
use crate::store::Published;
use crate::tree::Shown;

const DISCARD_HISTORY: &[&str] = &["compact", "--discard-history"];

pub(super) struct Remedies<'a> {
    now: &'a Published,
    departed: BTreeSet<MachineId>,
    /// Where history can be discarded, in words; `None` if only machines that have departed hold any.
    holders_of_history: Option<String>,
}

/// A way to free one class of bytes: the arguments of `agent`, and where to run it.
type Way<'w> = (Class, &'w [&'w str], Option<String>);

/// Old files go once every machine has acknowledged their replacements, and their own machine has heard of that.
fn syncing() -> Way<'static> {
    (Class::Waiting, &["compact"], Some("each machine, and again once they have synced".into()))
}

impl<'a> Remedies<'a> {
    pub fn new(now: &'a Published, machines: &BTreeMap<MachineId, Share>) -> Self {
        let departed = now.departed();
        let holders =
            machines.iter().filter(|(id, share)| share.of(Class::History) > 0 && !departed.contains(id));
        let names: Vec<_> = holders.map(|(&id, _)| now.name_of(id)).collect();
        Self { now, departed, holders_of_history: (!names.is_empty()).then(|| names.join(", ")) }
    }

    pub fn for_machine(&self, id: MachineId, share: Share) -> UsagePart {
        let name = self.now.name_of(id);
        let id_text = id.to_string();
        let (take_over, forget) = (["machine", "take-over", &id_text], ["machine", "forget", &id_text]);
        let known = self.now.survey.machines.get(&id).filter(|known| known.estate.holds(&known.announced));
        if let Some(&heir) = known.and_then(|known| known.estate.successions.keys().next()) {
            let on_heir = |class| (class, &forget[..], Some(self.now.name_of(heir)));
            let class = if share.of(Class::Waiting) > 0 { Class::Waiting } else { Class::History };
            return part(name, share, [on_heir(class)]);
        }
        let inheriting =
            (Class::History, &take_over[..], Some(format!("another machine, if {name} is gone for good")));
        if self.departed.contains(&id) {
            return part(name, share, [inheriting]);
        }
        let ways = [(Class::History, DISCARD_HISTORY, Some(name.clone())), syncing()];
        part(name, share, ways.into_iter().chain(self.now.is_long_silent(id).then_some(inheriting)))
    }

    pub fn for_path(&self, path: &NodePath, share: Share) -> UsagePart {
        let name = path.to_string();
        let (remove, purge) = (["rm", &name], ["purge", &name]);
        let is_root = path.as_ref().is_root();
        // A purge gives up only this path's history, but it would remove what is live there too.
        let is_absent = self.is_absent(path);
        let may_purge = !is_root && is_absent && self.now.written.format > FIRST_FORMAT;
        let forgetting = self.holders_of_history.clone().map(|holders| match may_purge {
            true => (Class::History, &purge[..], None),
            false => (Class::History, DISCARD_HISTORY, Some(holders)),
        });
        // What is live at an absent path is the record of its removal.
        let removing = (!is_root && !is_absent).then_some((Class::Live, &remove[..], None));
        part(name.clone(), share, removing.into_iter().chain(forgetting).chain([syncing()]))
    }

    /// Whether it is certain that nothing is at the path. That it has no live bytes does not prove it: its chunks may count
    /// for another file.
    fn is_absent(&self, path: &NodePath) -> bool {
        self.now.survey.has_whole_tree
            && matches!(self.now.view().read(path.as_ref()), Ok((_, Shown::Absent)))
    }

    pub fn for_repository(&self, name: String, share: Share) -> UsagePart {
        let (recompact, remove) = (["repo", "recompact", &name], ["repo", "rm", &name]);
        // It is not known whether a recompaction would free anything, so that comes second.
        let ways = [(Class::Live, &remove[..], None), (Class::Live, &recompact[..], None), syncing()];
        part(name.clone(), share, ways)
    }
}

fn part<'w>(name: String, share: Share, ways: impl IntoIterator<Item = Way<'w>>) -> UsagePart {
    let mut ways: Vec<_> = ways.into_iter().filter(|(class, ..)| share.of(*class) > 0).collect();
    ways.sort_by_key(|(class, ..)| std::cmp::Reverse(share.of(*class)));
    let remedy = |(class, arguments, on): Way| {
        let frees = match class {
            Class::Live => "live",
            Class::History => "history",
            Class::Waiting => "waiting",
        };
        // No shell can pass on a path that has a NUL in it.
        let arguments = shlex::try_join(arguments.iter().copied()).ok()?;
        Some(Remedy { frees: frees.into(), command: format!("agent {arguments}"), on })
    };
    UsagePart {
        name,
        live_bytes: share.of(Class::Live),
        history_bytes: share.of(Class::History),
        waiting_bytes: share.of(Class::Waiting),
        remedies: ways.into_iter().filter_map(remedy).collect(),
    }
}
