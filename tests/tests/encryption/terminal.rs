//! The recovery key on a terminal.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use leaflog::RecoveryKey;
use leaflog_tests::programs::{Agent, Process, World, files_in, require};

/// A command on a terminal of its own, which `script` provides.
struct Terminal {
    process: Process,
    screen: Vec<u8>,
}

impl Terminal {
    fn start(agent: &Agent, arguments: &str) -> Self {
        let mut script = Command::new("script");
        script.args(["-qefc", &format!("\"$AGENT\" {arguments}"), "/dev/null"]).env("AGENT", &agent.program);
        script.env("LEAFLOG_HOME", &agent.home).env("TERM", "xterm").env("SHELL", "/bin/sh");
        script.current_dir(agent.home.parent().unwrap()).stdin(Stdio::piped()).stdout(Stdio::piped());
        Self { process: Process::start(&mut script), screen: Vec::new() }
    }

    /// Reads on until the screen ends in `prompt`, and returns all that it has shown.
    fn wait_for(&mut self, prompt: &str) -> String {
        let start = self.screen.len();
        while !self.screen[start..].ends_with(prompt.as_bytes()) {
            let mut byte = [0];
            let read = self.process.child.stdout.as_mut().unwrap().read_exact(&mut byte);
            assert!(read.is_ok(), "no {prompt:?} in {}", String::from_utf8_lossy(&self.screen));
            self.screen.extend(byte);
        }
        String::from_utf8_lossy(&self.screen).into_owned()
    }

    /// Types a line as a person would. A program discards what is typed before it has turned the echo off.
    fn enter(&mut self, line: &str) {
        std::thread::sleep(std::time::Duration::from_secs(1));
        writeln!(self.process.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }
}

#[test]
fn a_terminal_shows_the_key_once_has_it_typed_back_and_asks_a_newcomer_for_it() {
    if !require("script") {
        return;
    }
    let world = World::new();
    let prompt = "(it does not show): ";
    let mut laptop = Terminal::start(&world.agent("laptop"), "init folder --encrypt");
    let screen = laptop.wait_for(prompt);
    let key = screen.split_whitespace().find(|word| word.parse::<RecoveryKey>().is_ok()).unwrap();
    laptop.enter(&RecoveryKey::generate().unwrap().reveal());
    assert!(laptop.wait_for(prompt).contains("another recovery key"));
    assert_eq!(files_in(&world.folder()).len(), 0);
    laptop.enter(key);
    assert_eq!(laptop.wait_for("It is encrypted.").matches(key).count(), 1);
    assert_eq!(laptop.process.wait(), 0);

    let mut desk = Terminal::start(&world.agent("desk"), "init folder --join --name desk");
    desk.wait_for(prompt);
    desk.enter(&key.to_lowercase());
    assert!(!desk.wait_for("It is encrypted.").contains(&key.to_lowercase()));
    assert_eq!(desk.process.wait(), 0);
}
