//! Edits and increments that meet a removal or a replacement.

use leaflog_tests::logs::holds;
use leaflog_tests::world::{A, B, World};
use serde_json::{Value, json};

use crate::{commit, edit, losers, with_note, write};

/// Every machine lists just this loser, before and after a full collection, until it is resolved.
#[track_caller]
fn assert_lasting_loser(world: &World, path: &str, value: Value) {
    let tree = world.converged();
    for _ in 0..2 {
        for machine in world.machines.iter().chain([&world[A].newcomer()]) {
            assert_eq!(losers(machine), [(path.to_owned(), value.clone())]);
        }
        world.collect();
    }
    world[B].resolve(path).unwrap();
    assert_eq!(world.converged(), tree);
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn an_edit_that_meets_a_removal_or_a_replacement_is_listed_with_its_text() {
    for is_edit_first in [true, false] {
        for (ending, tree) in [
            (r#"{"op": "rm", "path": "/note"}"#, json!({})),
            (r#"{"op": "put", "path": "/note", "value": 5}"#, json!({"note": 5})),
            (
                r#"{"op": "rm", "path": "/note"} {"op": "text", "path": "/note", "value": "new"}"#,
                json!({"note": "new"}),
            ),
        ] {
            let mut world = with_note(2, "one");
            for machine in if is_edit_first { [B, A] } else { [A, B] } {
                write(&mut world, machine, |store| {
                    if machine == A { commit(store, ending) } else { store.put("/note", "one two") }
                });
            }
            assert_eq!(world.converged(), tree);
            assert_lasting_loser(&world, "/note", json!("one two"));
        }
    }
}

#[test]
fn an_edit_in_a_deleted_entry_is_listed_however_long_it_is() {
    let mut world = World::new(2);
    let entry = world[A].add("/notes", &json!({"body": "one"})).unwrap();
    let body = format!("{entry}/body");
    world.settle();
    let long = format!("one{}", " \"é\"\n".repeat(30_000));
    write(&mut world, B, |b| b.put_text(&body, &long, None));
    write(&mut world, A, |a| a.remove(&entry));
    assert_lasting_loser(&world, &body, json!(long));
}

#[test]
fn an_edit_is_listed_even_if_the_text_around_it_has_been_compacted_away() {
    let mut world = with_note(2, "one two");
    edit(&mut world, B, "one and two");
    write(&mut world, A, |a| a.remove("/note"));
    world[A].compact(true).unwrap();
    world[A].compact(true).unwrap();
    world.settle();
    let listed = losers(&world[B]);
    assert!(listed.len() == 1 && listed[0].1.as_str().unwrap().contains(" and"), "{listed:?}");
}

#[test]
fn a_string_that_is_put_while_another_machine_makes_it_a_text_wins_over_the_edit() {
    let mut world = World::new(2);
    write(&mut world, A, |a| a.put("/note", "one"));
    world.settle();
    write(&mut world, A, |a| a.put("/note", "plain"));
    edit(&mut world, B, "one two");
    assert_eq!(world.converged(), json!({"note": "plain"}));
    assert_lasting_loser(&world, "/note", json!("one two"));
}

#[test]
fn a_removal_that_had_read_every_edit_is_no_conflict() {
    let mut world = with_note(2, "one");
    edit(&mut world, B, "one two");
    edit(&mut world, A, "zero one");
    world.settle();
    write(&mut world, A, |a| a.remove("/note"));
    assert_eq!(world.converged(), json!({}));
    assert_eq!(losers(&world[B]), []);
    world.collect();
    assert_eq!(losers(&world[B].newcomer()), []);
}

#[test]
fn a_text_that_is_removed_while_it_is_squashed_stays_removed() {
    let mut world = with_note(2, "one");
    edit(&mut world, B, "one two");
    world.settle();
    write(&mut world, A, |a| a.remove("/note"));
    world[B].compact(true).unwrap();
    assert_eq!(world.converged(), json!({}));
    assert_eq!(losers(&world[A]), []);
}

#[test]
fn an_unseen_edit_is_listed_after_a_squash_has_taken_its_place() {
    let mut world = with_note(2, "one");
    write(&mut world, A, |a| a.remove("/note"));
    edit(&mut world, B, "one two");
    assert!(world[B].compact(true).unwrap().records_dropped > 0);
    assert_lasting_loser(&world, "/note", json!("one two"));
}

#[test]
fn a_counter_that_is_removed_at_100_does_not_return_at_101() {
    let mut world = World::new(2);
    write(&mut world, B, |b| b.increment("/views", 100));
    world.settle();
    write(&mut world, A, |a| a.remove("/views"));
    write(&mut world, B, |b| b.increment("/views", 1));
    assert_eq!(world.converged(), json!({}));
    write(&mut world, B, |b| b.increment("/views", 1));
    assert_eq!(world.converged(), json!({"views": 1}));
    assert_lasting_loser(&world, "/views", json!(101));
}

#[test]
fn a_purge_reaches_a_secret_in_a_later_squash_and_in_a_later_conversion() {
    let mut world = with_note(2, "the first secret");
    write(&mut world, A, |a| a.put("/plain", "the second secret"));
    edit(&mut world, B, "the first secret!");
    world.settle();
    world[A].purge("/note").unwrap();
    world[A].purge("/plain").unwrap();
    write(&mut world, B, |b| b.put_text("/plain", "the second secret too", None));
    world[B].compact(true).unwrap();
    assert_eq!(world.converged(), json!({}));
    assert_eq!(world[A].status().unwrap().purges, []);
    for (name, bytes) in world[A].folder() {
        assert!(!holds(&bytes, "secret"), "{name}");
    }
}

#[test]
fn a_purge_reaches_a_secret_in_a_loser_that_has_been_kept() {
    let mut world = with_note(2, "a secret");
    write(&mut world, A, |a| a.remove("/note"));
    world[A].flush().unwrap();
    world.copy(A, B);
    world[A].purge("/note").unwrap();
    edit(&mut world, B, "a secret and more");
    assert_eq!(world[B].compact(true).unwrap().conflicts_kept, 1);
    assert_eq!(world.converged(), json!({}));
    assert_eq!(losers(&world[A]), []);
    assert!(world[A].folder().values().all(|bytes| !holds(bytes, "secret")));
}

#[test]
fn a_lost_count_of_which_a_part_is_gone_does_not_pass_for_the_whole() {
    let mut world = World::new(2);
    write(&mut world, A, |a| a.put("/views", &1000));
    write(&mut world, A, |a| a.increment("/views", 5));
    world.settle();
    write(&mut world, B, |b| b.increment("/views", 1));
    write(&mut world, A, |a| a.remove("/views"));
    world[A].compact(true).unwrap();
    assert_lasting_loser(&world, "/views", json!("+1"));
}

#[test]
fn a_merged_value_is_a_text_again() {
    let mut world = with_note(2, "one");
    edit(&mut world, B, "one two");
    write(&mut world, A, |a| a.remove("/note"));
    world.settle();
    world[A].resolve_with("/note", "one two").unwrap();
    assert!(world[A].text_update("/note", &[]).is_ok());
}

#[test]
fn an_increment_after_a_setting_that_replaced_one_from_a_fast_clock_does_not_lose_in_silence() {
    let mut world = World::new(2);
    world[B].computer.clock.advance(leaflog_tests::host::HOUR);
    write(&mut world, B, |b| b.increment("/views", 1));
    write(&mut world, B, |b| b.put("/views", &10));
    world.settle();
    write(&mut world, A, |a| a.put("/views", &20));
    world.settle();
    write(&mut world, A, |a| a.increment("/views", 2));
    write(&mut world, B, |b| b.remove("/views"));
    world.settle();
    assert_eq!(losers(&world[B]), [("/views".to_owned(), json!(22))]);
}
