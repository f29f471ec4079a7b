//! Finds the flat documents among records that arrive together. A new one becomes its row in one step.

use leaflog_format::{Fact, Kind, PathRef};

/// Plain values beneath one parent, with ascending keys and one stamp. Nothing else that arrives with them lies
/// beneath that parent.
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
    let (first, mut last) = (facts.first()?, None);
    let parent = first.payload.path.parent()?;
    let prefix = &first.payload.path.bytes()[..=parent.bytes().len()];
    let belongs = |fact: &&Fact<'f>| {
        let key = fact.payload.path.bytes().strip_prefix(prefix).filter(|_| fact.record.kind == Kind::Value);
        let is_plain = |key: &[u8]| key.first() != Some(&b'$') && key.iter().all(|&byte| byte != 0xFF);
        key.is_some_and(|key| is_plain(key) && last.replace(key) < Some(key) && stamp(fact) == stamp(first))
    };
    Some(Family { parent, members: &facts[..facts.iter().take_while(belongs).count()] })
}

/// The families among `facts`, and all other records.
pub(super) fn split<'a, 'f>(mut facts: &'a [Fact<'f>]) -> (Vec<Family<'a, 'f>>, Vec<&'a Fact<'f>>) {
    let (mut runs, mut others) = (Vec::new(), Vec::new());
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
    // All that lies beneath a parent starts as its members do, and sorts right after that prefix.
    let prefix = |run: &Family<'a, 'f>| &run.members[0].payload.path.bytes()[..=run.parent.bytes().len()];
    let mut paths: Vec<_> =
        others.iter().map(|fact| fact.payload.path.bytes()).chain(runs.iter().map(prefix)).collect();
    paths.sort_unstable();
    runs.retain(|run| {
        let next = paths.get(paths.partition_point(|path| *path < prefix(run)) + 1);
        let is_alone = !next.is_some_and(|next| next.starts_with(prefix(run)));
        others.extend(run.members.iter().filter(|_| !is_alone));
        is_alone
    });
    (runs, others)
}
