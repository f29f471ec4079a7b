//! The writer by itself, with no cache and no store.

use leaflog_format::{
    Addresses, Facts, Head, Kind, LogId, LogPart, NodePath, Payload, Version, encode_checked, names,
};

use super::{State, Writer};
use crate::folder::Folder;
use crate::settings::Setup;

fn joined(setup: &Setup) -> Writer {
    let folder = Folder::new(setup.host.fs.clone(), &setup.folder, Default::default());
    let state = State::new(setup, &folder, "desk".into(), leaflog_format::FORMAT, None).unwrap();
    state.save(setup).unwrap();
    let mut writer = Writer::start(setup.clone(), state).unwrap();
    writer.shared().folder.create_own_dir().unwrap();
    writer.deliver().unwrap();
    writer.publish_head(None).unwrap();
    writer
}

/// Commits one record at `/key`, and returns its log.
fn commit(writer: &mut Writer, key: &str) -> LogId {
    let mut frames = writer.begin_frames().unwrap();
    let path = NodePath::root().child(key);
    let wall = frames.author().now;
    let payload = Payload { kind: Kind::Value, wall, replaced: Version(0), path: path.as_ref(), value: b"1" };
    let mut facts = Facts::default();
    facts.write(&mut Addresses::default(), Version::next(wall, Version(0), writer.me()).unwrap(), payload);
    let log = frames.choose_log(&facts).unwrap();
    frames.push(frames.frame_of_request(log, &facts, None));
    writer.commit(frames, Vec::new(), || Ok(())).unwrap();
    log.id
}

#[test]
fn a_new_process_replays_the_commits_that_the_saved_state_does_not_count() {
    let dir = tempfile::tempdir().unwrap();
    let setup = Setup::within(dir.path());
    let mut writer = joined(&setup);
    commit(&mut writer, "first");
    commit(&mut writer, "second");
    let position = writer.written().position();
    drop(writer);

    let mut writer = Writer::start(setup.clone(), State::load(&setup).unwrap().unwrap()).unwrap();
    assert_eq!(writer.written().position(), position);
    let mut paths = Vec::new();
    let replayed = writer.replay(None, |_, facts| {
        paths.extend(facts.iter().map(|fact| fact.payload.path.to_string()));
        Ok(())
    });
    replayed.unwrap();
    assert_eq!(paths, ["/first", "/second"]);
}

#[test]
fn a_log_that_the_folder_has_lost_is_published_again() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = joined(&Setup::within(dir.path()));
    let log = commit(&mut writer, "key");
    let path = writer.shared().folder.path(&log.file(LogPart::Records));
    let bytes = std::fs::read(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    writer.deliver().unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), bytes);
}

#[test]
fn a_head_that_it_never_published_stops_all_writing_under_its_id() {
    let dir = tempfile::tempdir().unwrap();
    let mut writer = joined(&Setup::within(dir.path()));
    writer.look_for_twin();
    assert!(writer.sign().is_none());

    let twins = Head { counter: writer.head().counter + 1, ..writer.head().clone() };
    writer.shared().folder.replace(&names::head_file(writer.me()), &encode_checked(&twins)).unwrap();
    writer.look_for_twin();
    assert!(writer.sign().is_some_and(|sign| sign.is_twin));
    assert!(writer.begin_frames().is_err() && writer.publish_head(None).is_err());
}
