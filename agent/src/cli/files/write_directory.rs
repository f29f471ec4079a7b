//! Writing a directory, for `file get -r`. Neither a stored name nor a link that is already on the disk can lead
//! outside the directory that the user has named.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufRead};
use std::path::{Component, Path, PathBuf};

use super::partial::PartialFile;
use crate::calls::files::directory::Tally;
use crate::calls::files::stream::{Item, ItemReceiver, broke_off};
use crate::error::{IoContext, Result};
use crate::host::if_present;

/// Whether a key can be the name of something within a directory, and of nothing else.
pub(super) fn is_file_name(key: &str) -> bool {
    let mut parts = Path::new(key).components();
    let is_one_name =
        matches!((parts.next(), parts.next()), (Some(Component::Normal(only)), None) if only == key);
    is_one_name && !key.contains('\0') && (!cfg!(windows) || suits_windows(key))
}

/// Windows reads some names as streams or devices, and drops dots and spaces from the end of the others.
fn suits_windows(key: &str) -> bool {
    let stem = key.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    let mut numbered = ["COM", "LPT"].iter().filter_map(|device| stem.strip_prefix(device));
    let is_device = numbered.any(|rest| rest.chars().count() == 1 && rest.contains(char::is_numeric))
        || ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str());
    !is_device && !key.ends_with(['.', ' ']) && !key.contains(|c: char| c < ' ' || r#"<>:"\|?*"#.contains(c))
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

/// Writes to disk the files and directories that a call sends.
pub(super) struct DirectoryWriter<'a, R> {
    pub from: ItemReceiver<R>,
    pub warn: &'a (dyn Fn(&str) + Sync),
    /// What has been written, and what could not be.
    pub tally: Tally,
}

impl<R: BufRead> DirectoryWriter<'_, R> {
    /// Fills the directory that was named to the command. It is created only once there is something to read.
    pub fn write_all(&mut self, dir: &Path) -> Result<()> {
        let first = self.next_item()?;
        fs::create_dir_all(dir).at("create", dir)?;
        self.write_directory(Some(dir), first)
    }

    fn next_item(&mut self) -> Result<Item> {
        self.from.next_item().map_err(broke_off)
    }

    /// Writes `item` and those after it into `dir`, up to its `Leave`. If `dir` is `None`, they are passed over.
    fn write_directory(&mut self, dir: Option<&Path>, mut item: Item) -> Result<()> {
        let mut written = HashSet::new();
        loop {
            let (name, is_dir) = match &item {
                Item::Leave => return Ok(()),
                Item::Enter(name) => (name, true),
                Item::File { name, .. } => (name, false),
            };
            let mut path = None;
            if let Some(dir) = dir {
                match make_room(dir, name, is_dir, &written) {
                    Ok(room) => path = Some(room),
                    Err(why) => {
                        self.tally.failed += 1;
                        (self.warn)(&format!("skipped {name:?} in {}: {why}", dir.display()));
                    }
                }
            }
            match (&item, &path) {
                (Item::File { executable, .. }, Some(path)) => self.write_file(path, *executable)?,
                (Item::Enter(_), _) => {
                    let first = self.next_item()?;
                    self.write_directory(path.as_deref(), first)?;
                }
                _ => {}
            }
            if let Some(identity) = path.as_deref().and_then(identity) {
                written.insert(identity);
            }
            item = self.next_item()?;
        }
    }

    fn write_file(&mut self, path: &Path, executable: bool) -> Result<()> {
        let mut partial = PartialFile::create(path)?;
        let mut to = io::BufWriter::with_capacity(64 << 10, partial.file.as_file_mut());
        let bytes = io::copy(&mut self.from, &mut to).at("write", path)?;
        to.into_inner().map_err(io::Error::from).at("write", path)?;
        if self.from.was_whole() {
            partial.finish(executable)?;
            self.tally.add_file(bytes);
        }
        Ok(())
    }
}

/// Gives the path of `name` in `dir`, and creates it if it is to be a directory. A link in a file's place is left to be
/// replaced. `written` has the [`identity`] of all that this command has put into `dir`.
fn make_room(dir: &Path, name: &str, is_dir: bool, written: &HashSet<u64>) -> io::Result<PathBuf> {
    let refuse = |why: &str| Err(io::Error::other(why));
    if !is_file_name(name) {
        return refuse("a file cannot have this name");
    }
    let path = dir.join(name);
    match if_present(fs::symlink_metadata(&path))? {
        None if is_dir => {
            fs::create_dir(&path)?;
            Ok(path)
        }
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
