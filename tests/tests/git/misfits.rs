//! A record that is not understood costs at most its own repository.

use leaflog::Level;
use leaflog_format::Kind;
use leaflog_tests::host::HOUR;
use leaflog_tests::plant::reserved;
use leaflog_tests::world::{A, B, World};

use crate::rig::{MAIN, Notes, empty_repo, own_files};

#[test]
fn a_bookmark_that_is_not_understood_is_its_repositorys_problem_and_all_else_works() {
    let (mut world, repo) = (World::new(2), empty_repo());
    let tip = world[A].push_file(&repo, "f", "1");
    let (peer, key) = (world[B].id.to_string(), "0000000001-000000000000012-00000000");
    let bookmark = reserved(&["git", "notes", "epochs", "0", &peer, "packs", key]);
    world[B].plant(&bookmark, Kind::Value, br#"[{"v":2}]"#);
    world.settle();

    let warnings = world[A].status().unwrap().warnings.join("\n");
    assert!(
        warnings.contains("in the repository notes, what b wrote") && warnings.contains(key),
        "{warnings}"
    );
    world[A].put("/x", &1).unwrap();
    assert_eq!((world[A].get("/x").unwrap(), world[A].get::<u8>("/y").unwrap()), (Some(1), None));
    assert_eq!(world[A].verify(Level::Content, true).unwrap().problems, []);
    assert_eq!(world[A].mirror().id("main"), tip);

    // The record may need the earlier logs, so they stay until its writer is retired.
    world.advance(HOUR);
    assert!(world[A].recompact().contains("not understood"));
    assert_eq!(own_files(&world[A], ".keeper").len(), 2);
    world[A].retire("b").unwrap();
    world[A].sync().unwrap();
    assert_eq!(world[A].status().unwrap().warnings, [""; 0]);
    assert_eq!(own_files(&world[A], ".keeper").len(), 1);
}

#[test]
fn a_value_above_a_repositorys_records_hides_none_of_them_and_stops_no_push() {
    let (mut world, repo) = (World::new(2), empty_repo());
    let mut tip = world[A].push_file(&repo, "f", "first");
    let me = world[A].id.to_string();
    let places: [&[&str]; 2] =
        [&["git", "notes", "refs", MAIN], &["git", "notes", "epochs", "0", &me, "packs"]];
    for keys in places.into_iter().flat_map(|keys| (1..=keys.len()).map(move |depth| &keys[..depth])) {
        println!("{keys:?}");
        world.advance(HOUR);
        world[B].plant(&reserved(keys), Kind::Value, b"1");
        world.settle();
        assert_eq!(world[A].offered()[MAIN], tip);
        assert_eq!(world[A].status().unwrap().warnings.len(), 1);
        tip = world[A].push_file(&repo, "f", &tip);
        assert_eq!(world[A].status().unwrap().warnings, [""; 0]);
    }
    world.settle();
    assert_eq!(world[B].mirror().id("main"), tip);
}
