//! Runs any program, to its end or in the background.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use serde_json::Value;

use super::{PATIENCE, eventually};

/// The exit code of a service after [`Process::stop`]. On Windows a test can only kill it.
pub const STOPPED: i32 = if cfg!(windows) { 1 } else { 0 };

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    /// The exit code; -1 after a signal.
    pub code: i32,
    /// Its results.
    pub stdout: String,
    /// Its warnings and errors.
    pub stderr: String,
}

/// Runs any command to its end, with this on its stdin.
pub fn finish(command: &mut Command, stdin: &[u8]) -> Ran {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let output = thread::scope(|scope| {
        scope.spawn(move || pipe.write_all(stdin));
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Writes a program that can be run at once. Were it written by this process, a child that another test is
/// starting could still hold it open for writing.
pub fn write_program(file: &Path, bytes: impl AsRef<[u8]>) {
    let mut shell = Command::new("sh");
    let written = finish(shell.args(["-c", r#"cat > "$0" && chmod 755 "$0""#]).arg(file), bytes.as_ref());
    assert_eq!(written.code, 0, "{written:?}");
}

/// A running program, which is killed when this is dropped.
pub struct Process {
    /// The program.
    pub child: Child,
}

impl Process {
    /// Starts it.
    pub fn start(command: &mut Command) -> Self {
        Self { child: command.spawn().unwrap() }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has not ended.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// What it prints from now on.
    pub fn lines(&mut self) -> Lines {
        Lines::of(self.child.stdout.take().expect("stdout is a pipe"))
    }

    /// Waits for its exit code; -1 after a signal.
    pub fn wait(&mut self) -> i32 {
        eventually("a program to end", || self.child.try_wait().unwrap()).code().unwrap_or(-1)
    }

    /// Asks it to end, as a service manager does, and waits for its exit code.
    pub fn stop(&mut self) -> i32 {
        if self.is_running() {
            #[cfg(unix)]
            // SAFETY: it takes no pointer. The child has not been reaped, so the id is still its own.
            unsafe {
                libc::kill(self.id() as libc::pid_t, libc::SIGTERM);
            }
            #[cfg(windows)]
            self.child.kill().unwrap();
        }
        self.wait()
    }

    /// Ends it at once, as `kill -9` does.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The lines of a stream, as they come.
pub struct Lines(mpsc::Receiver<String>);

impl Lines {
    /// Reads `stream` on a thread.
    pub fn of(stream: impl Read + Send + 'static) -> Self {
        let (to, from) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stream).lines().map_while(Result::ok).try_for_each(|line| to.send(line))
        });
        Self(from)
    }

    /// The next line; `None` at the end of the stream.
    #[track_caller]
    pub fn line(&self) -> Option<String> {
        let line = self.0.recv_timeout(PATIENCE);
        assert!(line != Err(mpsc::RecvTimeoutError::Timeout), "gave up waiting for a line");
        line.ok()
    }

    /// The next event, of JSON Lines or of server-sent events.
    #[track_caller]
    pub fn event(&self) -> Value {
        loop {
            let line = self.line().expect("the stream goes on");
            let json = line.strip_prefix("data: ").unwrap_or(&line);
            if json.starts_with('{') {
                return serde_json::from_str(json).unwrap();
            }
        }
    }
}
