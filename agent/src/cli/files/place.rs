//! Writing files out, for `file get`. A file gets its name only once it is whole, and no stored name or
//! link that is already there leads outside the target.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufRead};
use std::path::{Component, Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::calls::files::stream::{Item, Receiver};
use crate::error::{Error, IoContext, Result};

/// Whether a key can be the name of something within a directory, and of nothing else.
pub(super) fn is_file_name(key: &str) -> bool {
    let mut parts = Path::new(key).components();
    let plain = matches!((parts.next(), parts.next()), (Some(Component::Normal(only)), None) if only == key);
    plain && !key.contains('\0') && (!cfg!(windows) || suits_windows(key))
}

/// Windows reads some names as streams or devices, and drops dots and spaces from the end of the others.
fn suits_windows(key: &str) -> bool {
    let stem = key.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let numbered = ["COM", "LPT"].iter().filter_map(|device| stem.strip_prefix(device));
    let is_device =
        numbered.into_iter().any(|rest| rest.chars().count() == 1 && rest.contains(char::is_numeric))
            || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str());
    !is_device && !key.ends_with(['.', ' ']) && !key.contains(|c: char| c < ' ' || r#"<>:"\|?*"#.contains(c))
}

/// The last [`Partial`], which has another name by now if it was finished.
static LAST_PARTIAL: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Has Ctrl-C remove what is written of a file before it ends the program.
#[cfg(unix)]
pub(super) fn tidy_up_if_interrupted() -> Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    let signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]);
    let mut signals =
        signals.map_err(|error| Error::refused(format_args!("cannot listen for signals: {error}")))?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            // It stays locked, so that no other is begun.
            let last = LAST_PARTIAL.lock();
            // The process is ending. At worst a partial file stays, under a name that says so.
            let _ = last.as_ref().map(fs::remove_file);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    Ok(())
}

#[cfg(windows)]
pub(super) fn tidy_up_if_interrupted() -> Result<()> {
    Ok(())
}

/// A file that is being written beside its target. It is removed if it is dropped unfinished.
pub(super) struct Partial {
    pub file: NamedTempFile,
    target: PathBuf,
}

impl Partial {
    /// If it replaces a file, it admits the same users as that one.
    pub fn create(target: &Path) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        // Without an old file to look at, the new one gets the usual permissions.
        #[cfg(unix)]
        let old = fs::symlink_metadata(target).ok().filter(|old| old.is_file()).map(|old| old.permissions());
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if old.is_some() {
            0o600
        } else {
            0o666
        }));
        let mut last = LAST_PARTIAL.lock();
        let file = builder.prefix(".leaflog-").suffix(".part").tempfile_in(target.parent().unwrap_or(target));
        let file = file.at("write", target)?;
        *last = Some(file.path().into());
        #[cfg(unix)]
        old.map_or(Ok(()), |old| set_mode(file.as_file(), &old, false)).at("write", target)?;
        Ok(Self { file, target: target.into() })
    }

    pub fn finish(self, executable: bool) -> Result<()> {
        if executable {
            let file = self.file.as_file();
            file.metadata()
                .and_then(|found| set_mode(file, &found.permissions(), true))
                .at("write", &self.target)?;
        }
        self.file.persist(&self.target).map(drop).map_err(|failed| failed.error).at("write", &self.target)
    }
}

/// Whoever may read a program may run it.
#[cfg(unix)]
fn set_mode(file: &fs::File, like: &fs::Permissions, executable: bool) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = like.mode() & 0o666;
    file.set_permissions(PermissionsExt::from_mode(if executable {
        mode | (mode & 0o444) >> 2
    } else {
        mode
    }))
}

#[cfg(windows)]
fn set_mode(_: &fs::File, _: &fs::Permissions, _: bool) -> io::Result<()> {
    Ok(())
}

/// What two names share if this disk takes them for one, as it may `a` and `A`.
#[cfg(unix)]
fn identity(path: &Path) -> Option<u64> {
    // What cannot be looked at is not known to be there, and writing it gives the error.
    fs::symlink_metadata(path).ok().map(|found| std::os::unix::fs::MetadataExt::ino(&found))
}

#[cfg(windows)]
fn identity(path: &Path) -> Option<u64> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let name = path.file_name()?.to_string_lossy().to_uppercase();
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(name))
}

pub(super) struct Placer<'a, R> {
    pub from: Receiver<R>,
    pub warn: &'a (dyn Fn(&str) + Sync),
    /// How many files and directories could not be written.
    pub failed: u64,
    /// How many files were, and their bytes.
    pub written: (u64, u64),
}

impl<R: BufRead> Placer<'_, R> {
    /// Fills the directory that was named to the command. It is created only once there is something to read.
    pub fn target(&mut self, dir: &Path) -> Result<()> {
        let first = self.item()?;
        fs::create_dir_all(dir).at("create", dir)?;
        self.directory(Some(dir), first)
    }

    fn item(&mut self) -> Result<Item> {
        self.from.item().map_err(|error| Error::refused(format_args!("the files broke off: {error}")))
    }

    /// Without a directory, what it should hold is passed over.
    fn directory(&mut self, dir: Option<&Path>, mut item: Item) -> Result<()> {
        let mut written = HashSet::new();
        loop {
            let (name, is_dir) = match &item {
                Item::Leave => return Ok(()),
                Item::Enter(name) => (name, true),
                Item::File { name, .. } => (name, false),
            };
            let path = dir.and_then(|dir| {
                let path = make_room(dir, name, is_dir, &written);
                path.map_err(|why| self.fail(format_args!("skipped {name:?} in {}: {why}", dir.display())))
                    .ok()
            });
            match (&item, &path) {
                (Item::File { executable, .. }, Some(path)) => self.file(path, *executable)?,
                (Item::Enter(_), _) => {
                    self.item().and_then(|first| self.directory(path.as_deref(), first))?
                }
                _ => {}
            }
            written.extend(path.as_deref().and_then(identity));
            item = self.item()?;
        }
    }

    fn file(&mut self, path: &Path, executable: bool) -> Result<()> {
        let mut partial = Partial::create(path)?;
        let mut to = io::BufWriter::with_capacity(64 << 10, partial.file.as_file_mut());
        let bytes = io::copy(&mut self.from, &mut to).at("write", path)?;
        to.into_inner().map_err(io::Error::from).at("write", path)?;
        if self.from.was_whole() {
            partial.finish(executable)?;
            self.written = (self.written.0 + 1, self.written.1 + bytes);
        }
        Ok(())
    }

    fn fail(&mut self, message: std::fmt::Arguments) {
        self.failed += 1;
        (self.warn)(&message.to_string());
    }
}

/// Where `name` goes in `dir`. A directory is created; a link in a file's place is left to be replaced.
fn make_room(dir: &Path, name: &str, is_dir: bool, written: &HashSet<u64>) -> io::Result<PathBuf> {
    let refuse = |why: &str| Err(io::Error::other(why));
    if !is_file_name(name) {
        return refuse("a file cannot have this name");
    }
    let path = dir.join(name);
    match crate::host::if_present(fs::symlink_metadata(&path))? {
        None if is_dir => fs::create_dir(&path).map(|()| path),
        None => Ok(path),
        Some(_) if identity(&path).is_some_and(|identity| written.contains(&identity)) => {
            refuse("this disk does not tell its name from that of another which was just written")
        }
        Some(found) if found.is_dir() == is_dir => Ok(path),
        Some(_) if is_dir => refuse("a file or a link is in the directory's place; move it away"),
        Some(_) => refuse("a directory is in the file's place; move it away"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_names_are_file_names() {
        for key in ["", ".", "..", "../x", "a/b", "/etc", "a/", "a/.", "a\0"] {
            assert!(!is_file_name(key), "{key:?}");
        }
        for key in ["a\\b", "c:", "x:stream", "nul", "Con.txt", "com1", "lpt¹.x", ".. ", "a."] {
            assert!(!suits_windows(key), "{key:?}");
        }
        for key in ["a", ".hidden", "..a", "naïve file.txt", "-", "~", "common", "com10"] {
            assert!(is_file_name(key) && suits_windows(key), "{key:?}");
        }
    }
}
