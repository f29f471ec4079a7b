//! Which keys can be the names of files, and which names a disk takes for one.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::path::{Component, Path};

use unicode_normalization::UnicodeNormalization;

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

/// Keeps two keys from being written to one file, on a disk that takes `a` and `A`, or two spellings of `é`, for the
/// same name.
///
/// Inode numbers cannot tell, since a FUSE mount gives each spelling its own. But a name that leads to something and
/// is not in the directory's listing must be another spelling of one that is. Only to find out of which, are names
/// compared loosely. So a disk that tells two names apart always gets both.
#[derive(Default)]
pub(super) struct DirectoryNames {
    /// Hashes stand for the names, which keeps a large directory small.
    hasher: RandomState,
    is_unlisted: bool,
    /// What the directory had before this command wrote to it.
    listed: HashSet<u64>,
    listed_loosely: HashSet<u64>,
    written_loosely: HashSet<u64>,
    /// The names that were written over another spelling.
    respelled_loosely: HashSet<u64>,
}

impl DirectoryNames {
    /// Starts with the directory's listing, or `None` if it cannot be read.
    pub fn new(listing: Option<Vec<String>>) -> Self {
        let mut names = Self { is_unlisted: listing.is_none(), ..Self::default() };
        for name in listing.unwrap_or_default() {
            names.listed.insert(names.hasher.hash_one(&name));
            names.listed_loosely.insert(names.loosely(&name));
        }
        names
    }

    fn loosely(&self, name: &str) -> u64 {
        let name = name.trim_end_matches(['.', ' ']);
        if name.is_ascii() {
            return self.hasher.hash_one(name.to_ascii_uppercase());
        }
        self.hasher.hash_one(String::from_iter(name.to_lowercase().to_uppercase().nfd()))
    }

    fn is_listed(&self, name: &str) -> bool {
        self.listed.contains(&self.hasher.hash_one(name))
    }

    /// Whether `name`, under which the disk finds something, may lead to what this command wrote under another.
    pub fn is_taken(&self, name: &str) -> bool {
        let loose = self.loosely(name);
        if self.is_listed(name) {
            return self.respelled_loosely.contains(&loose);
        }
        // If it resembles no name at all, the disk has a rule of its own, such as FAT's short names.
        self.written_loosely.contains(&loose) || !(self.is_unlisted || self.listed_loosely.contains(&loose))
    }

    /// Notes that `name` has been written. `existed` says whether the disk found something under it before.
    pub fn note_written(&mut self, name: &str, existed: bool) {
        let loose = self.loosely(name);
        self.written_loosely.insert(loose);
        if existed && !self.is_listed(name) {
            self.respelled_loosely.insert(loose);
        }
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
