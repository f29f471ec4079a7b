//! Partial clones, in which git fetches an object as soon as a command asks for it.

use std::fs;

use leaflog_tests::git::{Repo, page};
use leaflog_tests::programs::{Agent, World};

use crate::rig::{MAIN, pushed};

/// An empty directory in which at most `depth` helpers may run within each other. The next one fails and leaves a mark,
/// so that a helper which starts itself without end fails the test and not the machine.
fn guarded(agent: &Agent, depth: u32) -> Repo {
    let mut repo = Repo::beside(agent);
    let real = repo.dir().with_file_name("real");
    fs::create_dir(&real).unwrap();
    std::os::unix::fs::symlink(&agent.program, real.join("git-remote-leaflog")).unwrap();
    repo.set_variable("DEPTH_LEFT", depth.to_string());
    repo.install(
        "git-remote-leaflog",
        r#"if [ "$DEPTH_LEFT" = 0 ]; then touch "$HOME/too-deep"; exit 1; fi
           DEPTH_LEFT=$((DEPTH_LEFT - 1)) exec "$HOME/real/git-remote-leaflog" "$@""#,
    );
    repo
}

#[track_caller]
fn assert_not_too_deep(repo: &Repo) {
    assert!(!repo.dir().with_file_name("too-deep").exists(), "a helper started another");
}

/// A clone of `full` that lacks what `filter` leaves out, and has nothing checked out.
fn clone_lacking(agent: &Agent, full: &Repo, filter: &str, depth: u32) -> Repo {
    full.ok("config uploadpack.allowFilter true");
    full.ok("config uploadpack.allowAnySHA1InWant true");
    let partial = guarded(agent, depth);
    partial.ok(&format!("clone --no-checkout --filter={filter} file://{} .", full.dir().display()));
    assert!(partial.ok("rev-list --objects --missing=print HEAD").contains('?'));
    partial
}

#[test]
fn a_clone_with_a_filter_pulls_and_pushes_without_starting_helpers_within_helpers() {
    let world = World::new();
    let (agent, first) = pushed(&world);
    let clone = guarded(&agent, 1);
    clone.says("clone --filter=blob:none leaflog::notes .", "--filter is ignored");
    let tip = first.commit("f", "3");
    first.ok("push");
    let pull = clone.run("pull --quiet --ff-only");
    assert_not_too_deep(&clone);
    assert_eq!((pull.code, pull.stderr.as_str(), clone.id("HEAD")), (0, "", tip));

    first.commit("f", "not fetched");
    first.ok("push origin HEAD:refs/heads/other");
    let tip = clone.commit("g", "4");
    let push = clone.run("push --quiet");
    assert_not_too_deep(&clone);
    assert_eq!((push.code, push.stderr.as_str(), &first.remote_refs()[MAIN]), (0, "", &tip));
    clone.fsck();
}

#[test]
fn a_partial_clone_of_another_remote_pushes_all_objects() {
    let world = World::new();
    let agent = world.machine("a");
    let full = Repo::init(&agent, "");
    let [_, tip] = [1, 2].map(|number| full.commit("f", page(number)));
    clone_lacking(&agent, &full, "blob:none", 1).ok("push leaflog::notes main");
    assert_eq!(Repo::cloned(&agent, "").id("HEAD"), tip);
}

#[test]
fn a_partial_clone_gets_what_it_lacks_from_the_store_alone() {
    for filter in ["blob:none", "tree:0"] {
        let world = World::new();
        let agent = world.machine("a");
        let full = Repo::init(&agent, "");
        for number in 1..=3 {
            full.commit("f", page(number));
            full.ok("push origin main");
        }
        let [lazy, pulling, pushing] = [1, 1, 2].map(|depth| clone_lacking(&agent, &full, filter, depth));
        for partial in [&lazy, &pulling, &pushing] {
            partial.ok("remote set-url origin leaflog::notes");
        }
        assert_eq!(lazy.ok("show HEAD~1:f"), page(2).trim_end());
        pushing.ok("push leaflog::copy main");
        agent.ok(&["repo", "verify", "copy"]);

        // This push is a delta against a file that the clone lacks.
        full.commit("f", page(4));
        full.ok("push origin main");
        pulling.ok("fetch");
        assert_eq!(pulling.ok("show origin/main:f"), page(4).trim_end());
        [&lazy, &pulling, &pushing].into_iter().for_each(assert_not_too_deep);
    }
}
