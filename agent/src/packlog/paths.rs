//! Where a repository's records lie in the reserved tree. `docs/format-git.md` lists the paths.

use leaflog_format::packlog::PackId;
use leaflog_format::{MachineId, NodePath, PathRef};

/// The path beneath which all repositories lie.
pub(crate) fn top() -> NodePath {
    NodePath::reserved().child("git")
}

/// A path within the repository `name`.
pub(crate) fn path(name: &str, keys: &[&str]) -> NodePath {
    keys.iter().fold(top().child(name), |path, key| path.child(key))
}

/// A path within one machine's part of an epoch.
pub(crate) fn part(name: &str, epoch: u32, machine: MachineId, keys: &[&str]) -> NodePath {
    path(name, &[&["epochs", &epoch.to_string(), &machine.to_string()], keys].concat())
}

/// What the keys of the bookmarks at one place start with. They sort as the places do.
pub(crate) fn place_key(log: u64, offset: u64) -> String {
    format!("{log:010}-{offset:015}")
}

pub(crate) fn bookmark_path(name: &str, PackId { log, offset, tag }: PackId) -> NodePath {
    part(name, log.epoch, log.machine, &["packs", &format!("{}-{tag:08x}", place_key(log.number, offset))])
}

/// The repository's name, if this is the path of a bookmark.
pub(crate) fn bookmark_repository(path: PathRef<'_>) -> Option<&str> {
    if !path.is_reserved() {
        return None;
    }
    match path.keys().collect::<Vec<_>>()[..] {
        ["git", name, "epochs", _, _, "packs", _] => Some(name),
        _ => None,
    }
}

pub(crate) fn is_bookmark(path: PathRef) -> bool {
    bookmark_repository(path).is_some()
}
