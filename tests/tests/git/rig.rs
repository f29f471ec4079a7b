//! Two ways to play the sync tool: between real folders under the real programs, and between disks in memory.
//!
//! In memory, git cannot start the helper. The test speaks git's side of the conversation, and the helper
//! still runs the real `git` for all that it does with objects.

use std::fs;
use std::path::{Path, PathBuf};

use leaflog::internals::git::Client;
use leaflog::{Result, Store};
use leaflog_tests::git::{Refs, Repo, parse_refs};
use leaflog_tests::programs::{self, Agent, files_in};
use leaflog_tests::world::Machine;

pub const MAIN: &str = "refs/heads/main";

pub fn logs_in(dir: &Path) -> Vec<PathBuf> {
    files_in(dir).into_iter().filter(|file| file.extension().is_some_and(|end| end == "keeper")).collect()
}

/// A machine, and a repository with two commits on `main` that it has pushed.
pub fn pushed(world: &programs::World) -> (Agent, Repo) {
    let agent = world.machine("a");
    let repo = Repo::init(&agent, "");
    repo.commit("f", "1");
    repo.commit("f", "2");
    repo.ok("push --set-upstream origin main");
    (agent, repo)
}

/// A machine with a real folder of its own.
pub struct Site {
    pub agent: Agent,
    pub folder: PathBuf,
    own: PathBuf,
}

impl Site {
    /// Machines that have heard of each other.
    pub fn several<const N: usize>(world: &programs::World, names: [&str; N]) -> [Site; N] {
        let sites = names.map(|name| {
            let folder = world.path(name);
            let agent = world.machine_in(name, &folder);
            let own = Path::new("machines")
                .join(agent.json(&["status", "--json"])["machine"]["id"].as_str().unwrap());
            Site { agent, folder, own }
        });
        Site::settle(&sites.each_ref());
        sites
    }

    /// Its own pack logs.
    pub fn logs(&self) -> Vec<PathBuf> {
        logs_in(&self.folder.join(&self.own))
    }

    /// Where `other` has its copy of one of this machine's files.
    pub fn copy_at(&self, other: &Site, file: &Path) -> PathBuf {
        other.folder.join(file.strip_prefix(&self.folder).unwrap())
    }

    /// Makes `to`'s copy of this machine's directory equal to the original, but for the files `held_back`.
    pub fn deliver_but(&self, to: &Site, held_back: &[PathBuf]) {
        for file in files_in(&self.folder.join(&self.own)).iter().filter(|file| !held_back.contains(file)) {
            let (copy, bytes) = (self.copy_at(to, file), fs::read(file).unwrap());
            if fs::read(&copy).ok().as_ref() != Some(&bytes) {
                fs::create_dir_all(copy.parent().unwrap()).unwrap();
                fs::write(copy, bytes).unwrap();
            }
        }
        let copies = files_in(&to.folder.join(&self.own)).into_iter();
        copies
            .filter(|copy| !to.copy_at(self, copy).exists())
            .for_each(|copy| fs::remove_file(copy).unwrap());
    }

    /// Each in turn syncs and delivers to the others, twice, so that answers arrive too.
    pub fn settle(sites: &[&Site]) {
        for from in sites.iter().chain(sites) {
            from.agent.ok(&["sync"]);
            sites.iter().filter(|to| to.own != from.own).for_each(|to| from.deliver_but(to, &[]));
        }
    }
}

/// The repository `notes` of a store in this process.
pub trait Notes {
    fn client<T>(&self, work: impl FnOnce(&Client) -> T) -> T;

    /// The refs that git is offered, and the warnings.
    fn try_list(&self) -> Result<(Refs, String)> {
        let (listing, warnings) = self.client(|client| client.converse(None, "list\n"))?;
        Ok((parse_refs(&listing), warnings))
    }

    #[track_caller]
    fn offered(&self) -> Refs {
        self.try_list().unwrap().0
    }

    /// The helper's answer to one refspec.
    fn try_push(&self, repo: &Repo, refspec: &str) -> Result<String> {
        self.client(|client| push_through(client, repo, refspec))
    }

    #[track_caller]
    fn push(&self, repo: &Repo, refspec: &str) {
        let answer = self.try_push(repo, refspec).unwrap();
        assert!(answer.starts_with("ok "), "{answer}");
    }

    /// Commits a file, pushes that to `main`, and returns the commit.
    #[track_caller]
    fn push_file(&self, repo: &Repo, file: &str, content: impl AsRef<[u8]>) -> String {
        let id = repo.commit(file, content);
        self.push(repo, &format!("{id}:{MAIN}"));
        id
    }

    /// Brings all that `refs` reach into `repo`.
    fn try_fetch(&self, repo: &Repo, refs: &Refs, options: &str) -> Result<()> {
        let wants: String = refs.iter().map(|(name, id)| format!("fetch {id} {name}\n")).collect();
        let git_dir = repo.dir().join(".git");
        self.client(|client| client.converse(Some(&git_dir), &format!("{options}{wants}\n"))).map(drop)
    }

    /// A new repository with every ref that is offered, which has passed `git fsck --strict`.
    fn try_mirror(&self) -> Result<Repo> {
        let (repo, refs) = (empty_repo(), self.try_list()?.0);
        self.try_fetch(&repo, &refs, "option cloning true\n")?;
        repo.feed(
            "update-ref --stdin",
            refs.iter().map(|(name, id)| format!("create {name} {id}\n")).collect::<String>(),
        );
        repo.fsck();
        Ok(repo)
    }

    #[track_caller]
    fn mirror(&self) -> Repo {
        self.try_mirror().unwrap()
    }

    /// As [`mirror`](Self::mirror), with `main` checked out.
    #[track_caller]
    fn checkout(&self) -> Repo {
        let repo = self.mirror();
        repo.ok("reset --hard");
        repo
    }

    /// Returns what the earlier logs are waiting for.
    #[track_caller]
    fn recompact(&self) -> String {
        self.client(|client| client.recompact()).unwrap().join("; ")
    }
}

impl Notes for Store {
    fn client<T>(&self, work: impl FnOnce(&Client) -> T) -> T {
        work(&Client { name: "notes", make: &|call, output| call.make(self, output) })
    }
}

pub fn push_through(client: &Client, repo: &Repo, refspec: &str) -> Result<String> {
    let commands = format!("list for-push\npush {refspec}\n\n");
    let (answers, _) = client.converse(Some(&repo.dir().join(".git")), &commands)?;
    Ok(answers.trim_end().lines().last().unwrap().into())
}

pub fn empty_repo() -> Repo {
    let repo = Repo::default();
    repo.ok("init --initial-branch=main --template=");
    repo
}

/// A machine's own git files with this ending, by their names within the folder.
pub fn own_files(machine: &Machine, ending: &str) -> Vec<String> {
    machine
        .files_in(&format!("{}/git", machine.dir()))
        .into_keys()
        .filter(|name| name.ends_with(ending))
        .collect()
}

/// The files that a machine's status names.
pub fn named_files(store: &Store) -> Vec<String> {
    store
        .status()
        .unwrap()
        .machines
        .into_iter()
        .flat_map(|machine| machine.problems)
        .map(|problem| problem.file)
        .collect()
}
