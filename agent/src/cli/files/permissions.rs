//! The permissions of files on a disk. The store keeps only a file's [`Mode`], and a file that is replaced hands the rest
//! on. Windows has nothing of this kind.

use std::fs::Metadata;

pub(super) use self::platform::{create_new, give_permissions, mode_of};

/// What the store knows of a file's permissions.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Mode {
    pub executable: bool,
    /// Whether only its owner can read it.
    pub private: bool,
}

impl Mode {
    /// Whether a file on the disk is as this asks. It may be more private than it has to be.
    pub fn is_met_by(self, metadata: &Metadata) -> bool {
        let found = mode_of(metadata);
        found.executable == self.executable && (found.private || !self.private)
    }
}

/// Gives `file` the access list of the `old` one, if that has any. Without the list, the group would get the rights of everyone
/// whom it names.
#[cfg(target_os = "linux")]
pub(super) fn copy_access_list(old: &std::path::Path, file: &std::fs::File) -> std::io::Result<()> {
    use rustix::fs::{XattrFlags, fsetxattr, lgetxattr};
    const NAME: &str = "system.posix_acl_access";
    let mut list = vec![0; 64 << 10];
    // A file without a list gives an error, and so does a disk that has no such thing.
    let Ok(len) = lgetxattr(old, NAME, &mut list) else { return Ok(()) };
    Ok(fsetxattr(file, NAME, &list[..len], XattrFlags::empty())?)
}

#[cfg(unix)]
mod platform {
    use std::fs::{File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
    use std::path::Path;

    use super::Mode;

    const READ_AND_WRITE: u32 = 0o666;

    pub fn mode_of(metadata: &Metadata) -> Mode {
        let bits = metadata.mode();
        Mode {
            executable: metadata.is_file() && bits & 0o100 != 0,
            private: metadata.is_file() && bits & 0o044 == 0,
        }
    }

    /// Who may read and write a file of this `mode`, given the `bits` that it would otherwise have.
    fn access(bits: u32, mode: Mode) -> u32 {
        bits & if mode.private { 0o600 } else { READ_AND_WRITE }
    }

    /// Creates a file that admits nobody whom the `old` one or its `mode` keeps out.
    pub fn create_new(path: &Path, old: Option<&Metadata>, mode: Mode) -> io::Result<File> {
        let bits = access(old.map_or(READ_AND_WRITE, Metadata::mode), mode);
        File::options().write(true).create_new(true).mode(bits).open(path)
    }

    /// Gives `file` the owner of the `old` one, and its permissions to read and write as far as `wanted` allows. Whoever
    /// may read a program may run it. Returns what the disk has not taken, in words that follow the file's name.
    pub fn give_permissions(
        file: &File,
        old: Option<&Metadata>,
        wanted: Mode,
    ) -> io::Result<Vec<&'static str>> {
        let Mode { executable, private } = wanted;
        let mut found = file.metadata()?;
        let owner = old.map_or((found.uid(), found.gid()), |old| (old.uid(), old.gid()));
        let access = access(old.unwrap_or(&found).mode(), wanted);
        let mode = if executable { access | (access & 0o444) >> 2 } else { access };
        if (found.uid(), found.gid(), found.mode() & 0o777) != (owner.0, owner.1, mode) {
            // Some disks refuse these calls and others ignore them, so only a second look tells what they have done.
            let _ = fchown(file, Some(owner.0), Some(owner.1)).or_else(|_| fchown(file, None, Some(owner.1)));
            let _ = file.set_permissions(Permissions::from_mode(mode));
            found = file.metadata()?;
        }
        let is_exposed = private && !mode_of(&found).private;
        let losses = [
            (executable && !mode_of(&found).executable, "could not be made executable"),
            (is_exposed, "could not be made private, so others can read it"),
            (found.mode() & READ_AND_WRITE != access && !is_exposed, "could not keep its permissions"),
            ((found.uid(), found.gid()) != owner, "could not keep its owner or group"),
        ];
        Ok(losses.into_iter().filter_map(|(is_lost, what)| is_lost.then_some(what)).collect())
    }
}

#[cfg(windows)]
mod platform {
    use std::fs::{File, Metadata};
    use std::io;
    use std::path::Path;

    use super::Mode;

    pub fn mode_of(_: &Metadata) -> Mode {
        Mode::default()
    }

    pub fn create_new(path: &Path, _old: Option<&Metadata>, _: Mode) -> io::Result<File> {
        File::create_new(path)
    }

    pub fn give_permissions(_: &File, _old: Option<&Metadata>, _: Mode) -> io::Result<Vec<&'static str>> {
        Ok(Vec::new())
    }
}
