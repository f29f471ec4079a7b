//! What a user is told of a tip that lost its ref's name.
//!
//! To git, a split looks like a forced push. So `git pull --rebase` on the losing machine takes its user's commits
//! for ones that were withdrawn, and leaves them out. The tip's new name may then be the last one that they have.

use leaflog_format::MachineId;

use super::records::Records;
use super::refs::Named;

/// Says whose commits `side` has, and how to keep them. `tips` are all those of the repository.
pub(super) fn split_warning(side: &Named, tips: &[Named], records: &Records, me: MachineId) -> String {
    let Named { name, of, .. } = side;
    let pusher = records.machine_name(side.tip.machine);
    let whose = if side.tip.machine == me {
        format!("your commits, pushed from this machine ({pusher}),")
    } else {
        format!("the commits that {pusher} pushed")
    };
    let has_rival = tips.iter().any(|tip| tip.name == *of);
    let advice = match (of.strip_prefix("refs/heads/"), name.strip_prefix("refs/heads/")) {
        // With both names, the command is right whichever of the two tips the local branch has. A short name that starts with a
        // dash would be an option.
        (Some(branch), Some(side_branch)) if has_rival => format!(
            "To keep them, run `git pull --no-rebase origin {} {}` on {branch}, then `git push`. \
             `git pull --rebase` leaves them out",
            for_shell(if branch.starts_with('-') { of } else { branch }),
            for_shell(if side_branch.starts_with('-') { name } else { side_branch })
        ),
        // A tag cannot be merged, and neither can `fix` with `fix/login`.
        _ => format!(
            "To keep them under a new name, run `git fetch origin {name}`, then \
             `git push origin FETCH_HEAD:{} :{name}`",
            new_name(side),
            name = for_shell(name)
        ),
    };
    format!("{of} is split: {whose} are on {name}, which may be their only name. {advice}")
}

/// Says how to undo the deletion of `side`, which `git push --mirror` and `--prune` make without being asked.
pub(super) fn deletion_warning(side: &Named, records: &Records) -> String {
    let pusher = records.machine_name(side.tip.machine);
    format!(
        "{} had commits that {pusher} pushed. Unless they are kept under another name or not wanted, run \
         `git push origin {}:{}` in a clone that has them",
        side.name,
        side.tip.id,
        new_name(side)
    )
}

/// A name for the user to complete, of the same kind as the tip's ref: a tag for a tag.
fn new_name(side: &Named) -> String {
    let kind = side.of.split('/').nth(1).unwrap_or("heads");
    for_shell(&format!("refs/{kind}/NEW-NAME"))
}

/// A ref's name as one word of a command. Git allows `;`, `$` and quotes in a name, but no NUL.
fn for_shell(name: &str) -> String {
    shlex::try_quote(name).map_or_else(|_| "NAME".into(), Into::into)
}
