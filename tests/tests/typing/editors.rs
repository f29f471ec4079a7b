//! Yjs updates, from editors and from faulty peers.

use std::time::Duration;

use leaflog::{Batch, Committed, ErrorKind};
use leaflog_format::parts::{Piece, Role};
use leaflog_format::{Kind, NodePath, Version};
use leaflog_tests::world::{A, B, Machine, World};
use serde_json::json;
use yrs::types::Attrs;
use yrs::updates::decoder::Decode;
use yrs::updates::encoder::Encode;
use yrs::{Any, Doc, GetString, Map, ReadTxn, StateVector, Text, TextRef, Transact, TransactionMut, Update};

use crate::{commit, edit, with_note, write};

struct Editor(Doc);

impl Editor {
    fn of(machine: &Machine) -> Self {
        let editor = Self(Doc::with_client_id(7));
        editor.take(&machine.text_update("/note", &[]).unwrap().update);
        editor
    }

    fn take(&self, update: &[u8]) {
        self.0.transact_mut().apply_update(Update::decode_v1(update).unwrap()).unwrap();
    }

    fn edit(&self, change: impl FnOnce(TextRef, &mut TransactionMut)) -> Vec<u8> {
        let text = self.0.get_or_insert_text("text");
        let mut transaction = self.0.transact_mut();
        change(text, &mut transaction);
        transaction.encode_update_v1()
    }

    fn string(&self) -> String {
        self.0.get_or_insert_text("text").get_string(&self.0.transact())
    }
}

fn send(machine: &Machine, update: &[u8], id: Option<&str>) -> leaflog::Result<Committed> {
    let mut batch = Batch::new();
    batch.update_text("/note", update, id)?;
    machine.commit(batch)
}

/// Logs an update as it is, as a faulty program might.
fn plant(machine: &Machine, update: &[u8]) {
    let id = Version(machine.text_update("/note", &[]).unwrap().id.parse().unwrap());
    let (key, value) = Piece { bytes: update, ..Piece::default() }.cut(id, Role::Edit).unwrap().remove(0);
    machine.plant(&NodePath::root().child("note").child(&key.text()), Kind::Part, &value);
}

#[test]
fn an_editor_sends_its_edits_and_follows_those_of_others() {
    let mut world = with_note(2, "one");
    let editor = Editor::of(&world[A]);
    edit(&mut world, A, "one two");
    let (first, mut updates) =
        world[A].subscribe_to_text("/note", &editor.0.transact().state_vector().encode_v1()).unwrap();
    assert!(!String::from_utf8_lossy(&first.update).contains("one"));
    editor.take(&first.update);
    let typed = editor.edit(|text, change| text.insert(change, 0, "😀 "));
    write(&mut world, A, |a| send(a, &typed, Some(&first.id)));
    write(&mut world, B, |b| commit(b, r#"{"op": "splice", "path": "/note", "at": 2, "value": "c"}"#));
    assert_eq!(world.converged(), json!({"note": "😀 once two"}));
    updates.next_timeout(Duration::ZERO).unwrap().iter().for_each(|update| editor.take(update));
    assert_eq!(editor.string(), "😀 once two");
    assert_eq!(updates.next_timeout(Duration::ZERO).unwrap().len(), 0);

    let all = editor.0.transact().encode_diff_v1(&StateVector::default());
    assert_eq!(send(&world[B], &all, Some(&first.id)).unwrap().records, 0);
    write(&mut world, A, |a| a.remove("/note"));
    edit(&mut world, A, "another");
    assert_eq!(updates.next_timeout(Duration::ZERO).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(send(&world[A], &all, Some(&first.id)).unwrap_err().kind(), ErrorKind::Condition);
}

#[test]
fn formatting_and_embeds_are_kept_and_take_no_position() {
    let mut world = with_note(1, "one two");
    let editor = Editor::of(&world[A]);
    let rich = editor.edit(|text, change| {
        text.format(change, 0, 3, Attrs::from([("bold".into(), true.into())]));
        text.insert_embed(change, 4, Any::from_json(r#"{"image": "cat.png"}"#).unwrap());
    });
    write(&mut world, A, |a| send(a, &rich, None));
    edit(&mut world, A, "one");
    edit(&mut world, A, "one too");
    world.collect();
    assert_eq!(world.converged(), json!({"note": "one too"}));
    let whole = world[A].text_update("/note", &[]).unwrap().update;
    assert!(["bold", "cat.png"].iter().all(|kept| String::from_utf8_lossy(&whole).contains(kept)));
}

/// Updates that are not sound, each with a word of its refusal.
fn unsound_updates() -> Vec<(Vec<u8>, &'static str)> {
    let (other_name, map) = (Doc::with_client_id(1), Doc::with_client_id(1));
    other_name.get_or_insert_text("codemirror").push(&mut other_name.transact_mut(), "a");
    map.get_or_insert_map("text").insert(&mut map.transact_mut(), "key", 1);
    let whole = |doc: Doc| doc.transact().encode_diff_v1(&StateVector::default());
    vec![
        (Vec::new(), "encoding"),
        (b"plain text".to_vec(), "encoding"),
        (vec![0xFF, 0xFF, 0xFF, 0xFF, 0x0F, 0], "encoding"),
        (vec![0, 0, 0], "encoding"),
        (whole(other_name), "named"),
        (whole(map), "named"),
        // A character whose left neighbour is itself, and two clients' characters that each lie beside the other.
        (vec![1, 1, 9, 0, 0x84, 9, 0, 1, b'a', 0], "later"),
        (vec![2, 1, 9, 0, 0x84, 8, 0, 1, b'a', 1, 8, 0, 0x84, 9, 0, 1, b'b', 0], "cannot be"),
    ]
}

#[test]
fn an_update_that_is_unsound_early_or_too_large_is_refused() {
    let mut world = with_note(1, "one");
    for (update, cause) in unsound_updates() {
        let error = send(&world[A], &update, None).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(cause),
            "{update:?}: {error}"
        );
    }
    let editor = Editor::of(&world[A]);
    editor.edit(|text, change| text.push(change, " unsent"));
    let early = editor.edit(|text, change| text.push(change, " early"));
    assert_eq!(send(&world[A], &early, None).unwrap_err().kind(), ErrorKind::Condition);
    assert_eq!(send(&world[A], &vec![0; 9 << 20], None).unwrap_err().kind(), ErrorKind::TooLarge);
    assert_eq!(world[A].text_update("/note", b"\xff").unwrap_err().kind(), ErrorKind::Invalid);
    edit(&mut world, A, "one two");
    assert_eq!(world.converged(), json!({"note": "one two"}));
}

#[test]
fn an_unsound_update_in_a_log_harms_only_its_text() {
    for (update, _) in unsound_updates().into_iter().skip(1) {
        let mut world = World::new(2);
        let before = edit(&mut world, A, "one");
        world.settle();
        plant(&world[B], &update);
        write(&mut world, B, |b| b.put_text("/other", "sound", None));
        world.settle();
        assert!(world[A].is_complete());
        assert_eq!(world[A].get("/other").unwrap(), Some(json!("sound")));
        let error = world[A].get::<String>("/note").unwrap_err();
        assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains("Yjs"), "{error}");
        assert!(format!("{:?}", world[A].doctor().unwrap().findings).contains("/note"));
        world[A].restore("/note", &before).unwrap();
        assert_eq!(world.converged(), json!({"note": "one", "other": "sound"}));
    }
}

#[test]
fn doctor_names_an_edit_whose_predecessor_never_comes() {
    let world = with_note(1, "one");
    let editor = Editor::of(&world[A]);
    editor.edit(|text, change| text.push(change, " lost"));
    plant(&world[A], &editor.edit(|text, change| text.push(change, " stranded")));
    assert_eq!(world.converged(), json!({"note": "one"}));
    assert!(format!("{:?}", world[A].doctor().unwrap().findings).contains(" stranded"));
}

#[test]
fn an_update_may_delete_half_of_an_emoji() {
    let mut world = with_note(1, "");
    let insertion = [&[1, 1, 9, 0, 4, 1, 4][..], b"text", &[4], "😀".as_bytes(), &[0]].concat();
    for update in [&insertion[..], &[0, 1, 9, 1, 1, 1]] {
        write(&mut world, A, |a| send(a, update, None));
    }
    assert_eq!(world.converged(), json!({"note": "\u{FFFD}"}));
    edit(&mut world, A, "whole");
    assert_eq!(world.converged(), json!({"note": "whole"}));
}

/// A computer that is resumed from a snapshot has paused, and so does not repeat the ids that the original has used since.
#[test]
fn a_text_is_edited_as_a_new_client_after_a_pause() {
    let mut world = with_note(1, "one");
    let clients = |world: &World| {
        let whole = Update::decode_v1(&world[A].text_update("/note", &[]).unwrap().update).unwrap();
        whole.state_vector().len()
    };
    edit(&mut world, A, "one two");
    edit(&mut world, A, "one two three");
    assert_eq!(clients(&world), 2);
    world.advance(leaflog_tests::host::HOUR);
    edit(&mut world, A, "one two three four");
    assert_eq!(clients(&world), 3);
}
