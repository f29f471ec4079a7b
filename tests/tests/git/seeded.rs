//! Three machines push, force, delete, merge and recompact, while their files arrive late, in part and in
//! any order. `LEAFLOG_GIT_SEEDS=FIRST..END` runs other seeds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use leaflog::ErrorKind;
use leaflog_tests::git::{Refs, Repo, page};
use leaflog_tests::tool::Tool;
use leaflog_tests::world::World;

use crate::rig::{Notes, empty_repo, own_files};

const STEPS: usize = 70;

struct Play {
    rng: Rng,
    /// Whether the last machine is a clone of the first.
    twins: bool,
    world: World,
    tool: Tool,
    repos: [Repo; 3],
    /// Each commit's parents.
    commits: BTreeMap<String, Vec<String>>,
    /// The branch and commit of every acknowledged push, and those that someone saw and replaced.
    pushed: BTreeSet<(String, String)>,
    replaced: BTreeSet<(String, String)>,
}

/// The branch that a name shows a tip of.
fn branch_of(name: &str) -> String {
    name.split("--").next().unwrap().into()
}

impl Play {
    /// Fetches all that the machine offers, and checks that it is whole.
    fn look(&self, me: usize) -> Refs {
        let refs = match self.world[me].try_list() {
            Ok((refs, _)) => refs,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Pending) => {
                return Refs::new();
            }
            Err(error) => panic!("{error}"),
        };
        self.world[me].try_fetch(&self.repos[me], &refs, "").unwrap();
        self.repos[me].feed(
            "rev-list --objects --quiet --stdin",
            refs.values().map(|id| format!("{id}\n")).collect::<String>(),
        );
        refs
    }

    /// Few different contents, so that the same blobs and trees come again and again.
    fn commit(&mut self, me: usize, parents: Vec<String>) -> String {
        let (content, number) = (page(self.rng.u8(..4)), self.commits.len());
        let mut stream = format!(
            "commit refs/heads/c{number}\nmark :1\ncommitter t <t@example.invalid> {number} +0000\ndata 0\n"
        );
        for (parent, word) in parents.iter().zip(["from", "merge", "merge", "merge"]) {
            stream += &format!("{word} {parent}\n");
        }
        stream +=
            &format!("M 644 inline f{}\ndata {}\n{content}\nget-mark :1\n", self.rng.u8(..2), content.len());
        let id = self.repos[me].feed("fast-import --quiet", stream);
        self.commits.insert(id.clone(), parents);
        id
    }

    fn ancestors(&self, id: &str) -> BTreeSet<String> {
        let (mut found, mut next) = (BTreeSet::new(), self.commits[id].clone());
        while let Some(id) = next.pop() {
            if found.insert(id.clone()) {
                next.extend(self.commits[&id].iter().cloned());
            }
        }
        found
    }

    fn write(&mut self, me: usize) {
        let refs = self.look(me);
        let branch = format!("refs/heads/{}", self.rng.choice(["main", "main", "topic"]).unwrap());
        let tips = Vec::from_iter(refs.iter().filter(|(name, _)| branch_of(name) == branch));
        let (own, any) =
            (refs.get(&branch).cloned(), self.rng.choice(Vec::from_iter(refs.values())).cloned());
        let (force, parents) = match self.rng.u8(..10) {
            0 => {
                let Some(&(name, id)) = self.rng.choice(&tips) else { return };
                let answer = self.world[me].try_push(&self.repos[me], &format!(":{name}")).unwrap();
                println!("{me} deletes {id:.7}: {answer}");
                assert!(answer.starts_with("ok") || answer.contains("still arriving"));
                return self.replaced.extend(answer.starts_with("ok").then(|| (branch, id.clone())));
            }
            1 => ("+", any.and_then(|id| self.rng.choice(self.ancestors(&id))).into_iter().collect()),
            2..=4 => ("", tips.iter().map(|(_, id)| (*id).clone()).take(4).collect()),
            _ => ("", own.clone().or(any).into_iter().collect()),
        };
        let id = self.commit(me, parents);
        println!("{me} pushes {force}{id:.7} to {branch}, seeing {refs:?}");
        self.world[me].push(&self.repos[me], &format!("{force}{id}:{branch}"));
        // Whoever has a commit in its history has seen it.
        let seen = self.ancestors(&id).into_iter().chain(own);
        self.replaced.extend(seen.map(|id| (branch.clone(), id)));
        self.pushed.insert((branch, id));
    }

    /// Any version of one file, or the start of one, or else the newest of all that one machine wrote.
    fn deliver(&mut self, to: usize) {
        let from = (to + self.rng.usize(1..3)) % 3;
        self.world[from].sync().unwrap();
        self.tool.scan(from, &self.world[from]);
        // A twin's files are in more directories than one, and in the other's too.
        let dir = if self.twins { "machines".into() } else { self.world[from].dir() };
        self.tool.scan(to, &self.world[to]);
        let mut deliveries = self.tool.due(to, &dir);
        if self.rng.bool() {
            deliveries.retain(|_| self.rng.u8(..3) > 0);
            let history = Vec::from_iter(self.tool.history(&dir));
            let (name, versions) = self.rng.choice(history).unwrap();
            let version = self.rng.choice(versions).unwrap().clone();
            let cut = |bytes: leaflog_tests::memfs::Bytes| {
                bytes[..self.rng.usize(..=2 * bytes.len()).min(bytes.len())].to_vec().into()
            };
            deliveries.push((name.clone(), version.map(cut)));
        }
        println!(
            "{from} delivers to {to}: {:?}",
            Vec::from_iter(
                deliveries
                    .iter()
                    .map(|(name, bytes)| (&name[dir.len()..], bytes.as_ref().map(|bytes| bytes.len())))
            )
        );
        deliveries.iter().for_each(|delivery| self.tool.put(to, &self.world[to], delivery));
        self.world[to].sync().unwrap();
    }

    /// Does one of the first `kinds` of things.
    fn step(&mut self, kinds: u8) {
        self.world.advance(Duration::from_secs(self.rng.u64(..3)));
        let me = self.rng.usize(..3);
        match self.rng.u8(..kinds) {
            0..=5 => self.write(me),
            6 => {
                let outcome = self.world[me].client(|client| client.recompact());
                println!("{me} recompacts: {outcome:?}");
                assert!(
                    outcome
                        .err()
                        .is_none_or(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Pending))
                );
            }
            7 => {
                println!("{me} loses its cache");
                self.world[me].lose_cache();
                self.world[me].catch_up().unwrap();
            }
            _ => self.deliver(me),
        }
    }
}

fn play(seed: u64, twins: bool) {
    println!("seed {seed}");
    let (commits, pushed, replaced) = Default::default();
    let (rng, repos) = (Rng::with_seed(seed), [(); 3].map(|()| empty_repo()));
    let (world, tool) = (World::new(3 - usize::from(twins)), Tool::default());
    let mut play = Play { rng, twins, world, tool, repos, commits, pushed, replaced };
    if twins {
        (0..2).for_each(|me| play.write(me));
        play.tool.settle(&play.world);
        let mut twin = play.world[0].fork(seed);
        twin.start().unwrap();
        twin.catch_up().unwrap();
        play.world.machines.push(twin);
        play.tool.held.insert(2, play.tool.held[&0].clone());
        (0..6).for_each(|_| play.step(7));
    } else {
        play.tool.settle(&play.world);
    }
    (0..if twins { STEPS / 3 } else { STEPS }).for_each(|_| play.step(20));

    let Play { world, mut tool, pushed, replaced, .. } = play;
    let mut converge = || match twins {
        true => tool.settle(&world),
        false => _ = world.converged(),
    };
    converge();
    let refs = world[0].mirror().refs();
    let standing = BTreeSet::from_iter(refs.iter().map(|(name, id)| (branch_of(name), id.clone())));
    assert_eq!(&(&pushed - &replaced) - &standing, BTreeSet::new(), "seed {seed}: tips are lost");
    assert!(standing.is_subset(&pushed), "seed {seed}");
    assert!(world.machines.iter().all(|machine| machine.offered() == refs), "seed {seed}");
    assert!(world.machines.iter().all(|machine| machine.is_complete()), "seed {seed}");

    world[1].recompact();
    converge();
    assert_eq!(world[2].mirror().refs(), refs, "seed {seed}");
    // Nobody may remove the logs of an id that twins have left.
    if !twins {
        let logs = world.machines.iter().flat_map(|machine| own_files(machine, ".keeper"));
        assert_eq!(logs.count(), usize::from(!refs.is_empty()), "seed {seed}: earlier logs stay");
    }
}

fn seeds() -> std::ops::Range<u64> {
    let seeds = std::env::var("LEAFLOG_GIT_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn no_tip_is_lost_unless_someone_who_saw_it_replaced_it() {
    seeds().for_each(|seed| play(seed, false));
}

#[test]
fn nor_is_one_lost_when_two_of_the_machines_are_twins() {
    seeds().for_each(|seed| play(seed, true));
}
