//! How the recovery key gets to its owner, and back. It passes only through a terminal, a file or stdout.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use console::Term;
use zeroize::Zeroizing;

use super::output::{self, printable_path};
use super::session::open_input;
use crate::error::{Error, IoContext, Result};
use crate::folder::{is_known_to_be_synced, resolve};
use crate::host::sync_dir;
use crate::membership::RecoveryKey;

/// A file that is longer than this holds something else.
const MAX_FILE_BYTES: u64 = 4096;
const ATTEMPTS: usize = 3;

const KEEP_IT: &str = "Keep it on paper or in a password manager, and never in the synced folder. It reads the store if every \
    computer is lost,\nand nothing else can remove a stolen one. Leaflog does not keep it.";

/// Whether a person is there to answer.
pub(super) fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

fn on_terminal<T>(talk: impl FnOnce(&Term) -> io::Result<T>) -> Result<T> {
    talk(&Term::stderr())
        .map_err(|error| Error::of_system(format_args!("cannot use the terminal: {error}"), &error))
}

/// Asks a question on the terminal, and returns the line that is typed.
pub(super) fn ask(question: &str) -> Result<String> {
    on_terminal(|terminal| {
        terminal.write_str(question)?;
        let mut line = String::new();
        if io::stdin().read_line(&mut line)? == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(line)
        }
    })
}

/// Has a key typed, without showing it, until `check` accepts one.
fn typed(question: &str, check: impl Fn(&RecoveryKey) -> Result<()>) -> Result<RecoveryKey> {
    let attempt = || {
        let line =
            on_terminal(|terminal| terminal.write_str(question).and_then(|()| terminal.read_secure_line()))?;
        let key = Zeroizing::new(line).parse()?;
        check(&key).map(|()| key)
    };
    for _ in 1..ATTEMPTS {
        match attempt() {
            Ok(key) => return Ok(key),
            Err(error) => output::warn(error),
        }
    }
    attempt()
}

/// Reads the key from `file`, which is stdin for `-`. Without a file, it asks on the terminal.
pub(super) fn read(file: Option<&Path>) -> Result<RecoveryKey> {
    let Some(file) = file else {
        if !has_terminal() {
            return Err(Error::refused(
                "this needs the recovery key; run it on a terminal, or add --recovery-key-file",
            ));
        }
        return typed("Recovery key (it does not show): ", |_| Ok(()));
    };
    // Somebody who has pasted the key in the place of a file's name must not find it in an error.
    if file != Path::new("-") && !file.exists() {
        return Err(Error::invalid(
            "there is no such file as --recovery-key-file names; it takes the name of a file, and not the key",
        ));
    }
    let mut text = Zeroizing::new(String::with_capacity(MAX_FILE_BYTES as usize));
    open_input(file)?.take(MAX_FILE_BYTES).read_to_string(&mut text).at("read", file)?;
    text.trim_start_matches('\u{feff}').parse().map_err(|error: Error| error.within(file.display()))
}

/// A new key that its owner has been given. The store is created only after that, so that no failure can lose the key.
pub(super) struct NewKey {
    pub key: RecoveryKey,
    file: Option<PathBuf>,
}

impl NewKey {
    /// Makes a key. It goes into `file` if there is one. Otherwise a terminal shows it, and has it
    /// typed back. Otherwise it goes to stdout. The file may lie in none of the synced `folders`.
    pub fn hand_over(folders: &[PathBuf], file: Option<&Path>, as_json: bool) -> Result<Self> {
        let key = RecoveryKey::generate()?;
        let text = Zeroizing::new(key.reveal());
        if let Some(file) = file {
            write_new(file, folders, &text)?;
            output::note(format_args!("the recovery key is in {}.\n{KEEP_IT}", printable_path(file)));
        } else if has_terminal() {
            let shown = Zeroizing::new(format!(
                "This is the recovery key. It is shown only now.\n\n    {}\n\n{KEEP_IT}\n",
                *text
            ));
            on_terminal(|terminal| terminal.write_line(&shown))?;
            let differs = || Error::invalid("that is another recovery key than the one above");
            typed(
                "Type it back (it does not show): ",
                |typed| if *typed == key { Ok(()) } else { Err(differs()) },
            )
            .map_err(|error| error.within("no store was created, so discard that key"))?;
        } else if as_json {
            return Err(Error::invalid(
                "with --json and no terminal, name a file for the key with --recovery-key-file",
            ));
        } else {
            output::line(format_args!("Recovery key: {}", *text))?;
            output::note(format_args!("the recovery key is shown only now.\n{KEEP_IT}"));
        }
        Ok(Self { key, file: file.map(Path::to_owned) })
    }

    /// Removes its file, since no store has come of it.
    pub fn discard(self) {
        if let Some(file) = self.file {
            // The error that has led here is the one to report.
            let _ = fs::remove_file(file);
        }
    }
}

/// Durably writes a file that only this user can read. It never replaces one, which might be another store's key.
fn write_new(path: &Path, folders: &[PathBuf], key: &str) -> Result<()> {
    if path == Path::new("-") {
        return Err(Error::invalid("leave out --recovery-key-file to have the key printed"));
    }
    let resolved = resolve(path)?;
    if folders.iter().any(|folder| resolved.starts_with(folder)) || is_known_to_be_synced(&resolved) {
        return Err(Error::refused(format_args!(
            "{} is in a synced folder, where the cloud would read the recovery key; choose another place",
            path.display()
        )));
    }
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            return Err(Error::refused(format_args!(
                "{} exists, and may hold another store's recovery key; name a new file",
                path.display()
            )));
        }
        opened => opened.at("create", path)?,
    };
    let written = writeln!(file, "{key}").and_then(|()| crate::host::File::sync(&file));
    written.and_then(|()| sync_dir(resolved.parent().unwrap_or(&resolved))).at("write", path)
}
