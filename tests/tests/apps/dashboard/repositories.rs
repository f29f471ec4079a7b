//! Git repositories, and their split branches.

use leaflog_tests::git::Repo;
use leaflog_tests::programs::{World, finish, require};

use super::page::{Page, Way};
use super::{Pair, serve, shell};

in_both_ways!(branches_and_tags_are_listed_and_the_advice_on_a_split_mends_it);

/// Git allows this name. A shell would act on it, and so would a page that took it for HTML.
const BRANCH: &str = "fix;touch$IFS'ran'<b>";

fn branches_and_tags_are_listed_and_the_advice_on_a_split_mends_it(way: Way) {
    if !require("git") {
        return;
    }
    let world = World::new();
    let pair = Pair::new(&world);
    let mine = Repo::init(&pair.laptop, "");
    mine.commit("base", "base");
    mine.ok("tag v1.0");
    mine.ok(&format!("push origin main v1.0 main:{BRANCH} main:a-branch-with-quite-a-long-name"));
    pair.meet();
    let theirs = Repo::cloned(&pair.desktop, "");
    for (repo, file) in [(&mine, "mine"), (&theirs, "theirs")] {
        repo.ok(&format!("checkout {BRANCH}"));
        repo.commit(file, file);
        repo.ok("push");
    }
    pair.meet();
    let _service = serve(&pair.laptop);
    let page = Page::open(&world, &pair.laptop, way);

    page.go("Repositories", &[]);
    let listed = page.see(".repository", "Tags\nv1.0");
    assert!(
        listed.contains("main default") && listed.contains(BRANCH) && listed.contains(&mine.id("main")[..10]),
        "{listed}"
    );
    let broken_words = "[...document.querySelectorAll('.refs .whole, .refs time')].filter(it => it.getClientRects().length > 1).length";
    assert_eq!(page.evaluate(broken_words), 0);
    page.inspect("repositories");
    let clone = page.read(".repository .command code", "textContent");
    assert_eq!(finish(&mut shell(&world, &pair.laptop, clone.as_str().unwrap()), b"").code, 0);
    assert!(world.path("notes/base").exists());

    page.go("Conflicts", &[]);
    page.see(".conflict", "This is settled with git");
    page.inspect("split-branch");
    for number in [1, 2] {
        let advice = page.read(&format!(".conflict code:nth-of-type({number})"), "textContent");
        let line = format!(
            "git config user.name Test && git config user.email test@example.org && {}",
            advice.as_str().unwrap()
        );
        let mut command = shell(&world, &pair.laptop, &line);
        let ran = finish(command.current_dir(mine.dir()).env("LEAFLOG_HOME", &pair.laptop.home), b"");
        assert_eq!(ran.code, 0, "{advice}: {ran:?}");
    }
    page.see("#conflicts", "No conflict is open");
    assert!(mine.dir().join("theirs").exists() && !mine.dir().join("ran").exists());
}
