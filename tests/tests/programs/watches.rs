//! The service's watches on the folder. Linux shows which directories a process watches.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::MetadataExt;

use leaflog_tests::programs::{World, deliver, eventually, files_in};

#[test]
fn watches_that_have_ended_in_silence_are_renewed() {
    let world = World::new();
    let folder = world.path("mount/folder");
    let agent = world.machine_in("a", &folder);
    let peer = world.machine_in("b", &folder);
    agent.configure("poll_interval = '1s'");
    let service = agent.serve(&[]);
    let is_watched = || {
        let inode = format!(" ino:{:x} ", folder.join("machines").metadata().unwrap().ino());
        let descriptors = files_in(format!("/proc/{}/fdinfo", service.process.id()).as_ref());
        descriptors
            .iter()
            .any(|file| fs::read_to_string(file).unwrap_or_default().contains(&inode))
            .then_some(())
    };
    eventually("the first watch", is_watched);

    // Replacing a directory above the folder raises no event, and leaves the watches on the old directories.
    deliver(&world.path("mount"), &world.path("copy"), |_| true);
    fs::rename(world.path("mount"), world.path("old")).unwrap();
    fs::rename(world.path("copy"), world.path("mount")).unwrap();
    peer.ok(&["put", "/x", "1"]);
    eventually("a new watch", is_watched);
    assert_eq!(agent.json(&["get", "/x"]), 1);
}
