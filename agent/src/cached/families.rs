//! Finds the *families* among records that arrive together: the fields of a flat document that one batch has written.
//! If that document is new, the merge makes its row in one step, and not field by field.

use leaflog_format::{Fact, Kind, PathRef};

/// Plain values beneath one parent, with ascending keys, and all with the same version, wall time and replaced
/// version. No other record that arrives with them lies beneath that parent.
pub(super) struct Family<'a, 'f> {
    pub parent: PathRef<'f>,
    pub members: &'a [Fact<'f>],
}

impl Family<'_, '_> {
    #[inline]
    pub fn key<'k>(&self, member: &Fact<'k>) -> &'k [u8] {
        &member.payload.path.bytes()[self.parent.bytes().len() + 1..]
    }
}

/// The longest run at the start of `facts` that could be a family. It may be empty.
fn first_run<'a, 'f>(facts: &'a [Fact<'f>]) -> Option<Family<'a, 'f>> {
    let stamp = |fact: &Fact| (fact.record.version, fact.payload.wall, fact.payload.replaced);
    let first = facts.first()?;
    let parent = first.payload.path.parent()?;
    let prefix = &first.payload.path.bytes()[..=parent.bytes().len()];
    let is_plain = |key: &[u8]| key.first() != Some(&b'$') && key.iter().all(|&byte| byte != 0xFF);
    let mut last_key = None;
    let belongs = |fact: &&Fact<'f>| {
        let key = fact.payload.path.bytes().strip_prefix(prefix).filter(|_| fact.record.kind == Kind::Value);
        let is_ascending = last_key < key;
        last_key = key;
        key.is_some_and(is_plain) && is_ascending && stamp(fact) == stamp(first)
    };
    Some(Family { parent, members: &facts[..facts.iter().take_while(belongs).count()] })
}

/// The families among `facts`, and all other records.
pub(super) fn split<'a, 'f>(mut facts: &'a [Fact<'f>]) -> (Vec<Family<'a, 'f>>, Vec<&'a Fact<'f>>) {
    let mut runs = Vec::new();
    let mut others = Vec::new();
    while let Some(first) = facts.first() {
        let run = first_run(facts).filter(|run| run.members.len() > 1);
        facts = &facts[run.as_ref().map_or(1, |run| run.members.len())..];
        match run {
            Some(run) => runs.push(run),
            None => others.push(first),
        }
    }
    if runs.is_empty() {
        return (runs, others);
    }
    // A run is a family only if nothing else lies beneath its parent. Such a path would start with the same prefix as
    // the members, and so would sort right after that prefix.
    let prefix = |run: &Family<'a, 'f>| &run.members[0].payload.path.bytes()[..=run.parent.bytes().len()];
    let mut paths: Vec<_> =
        others.iter().map(|fact| fact.payload.path.bytes()).chain(runs.iter().map(prefix)).collect();
    paths.sort_unstable();
    runs.retain(|run| {
        let next = paths.get(paths.partition_point(|path| *path < prefix(run)) + 1);
        let is_alone = !next.is_some_and(|next| next.starts_with(prefix(run)));
        if !is_alone {
            others.extend(run.members);
        }
        is_alone
    });
    (runs, others)
}
