//! The permissions of files on a disk. The store keeps only whether a file is a program, and a file that is replaced
//! hands the rest on. Windows has nothing of this kind.

pub(super) use self::platform::{create_new, give_permissions, is_executable};

#[cfg(unix)]
mod platform {
    use std::fs::{File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
    use std::path::Path;

    const READ_AND_WRITE: u32 = 0o666;

    pub fn is_executable(metadata: &Metadata) -> bool {
        metadata.is_file() && metadata.mode() & 0o100 != 0
    }

    /// Creates a file that admits nobody whom the `old` one keeps out.
    pub fn create_new(path: &Path, old: Option<&Metadata>) -> io::Result<File> {
        let mode = old.map_or(READ_AND_WRITE, |old| old.mode() & READ_AND_WRITE);
        File::options().write(true).create_new(true).mode(mode).open(path)
    }

    /// Gives `file` the owner of the `old` one, and its permissions to read and write. If it is `executable`, whoever
    /// may read it may run it. Returns what the disk has not taken, in words that follow the file's name.
    pub fn give_permissions(
        file: &File,
        old: Option<&Metadata>,
        executable: bool,
    ) -> io::Result<Vec<&'static str>> {
        let mut found = file.metadata()?;
        let owner = old.map_or((found.uid(), found.gid()), |old| (old.uid(), old.gid()));
        let access = old.unwrap_or(&found).mode() & READ_AND_WRITE;
        let mode = if executable { access | (access & 0o444) >> 2 } else { access };
        if (found.uid(), found.gid(), found.mode() & 0o777) != (owner.0, owner.1, mode) {
            // Some disks refuse these calls and others ignore them, so only a second look tells what they have done.
            let _ = fchown(file, Some(owner.0), Some(owner.1)).or_else(|_| fchown(file, None, Some(owner.1)));
            let _ = file.set_permissions(Permissions::from_mode(mode));
            found = file.metadata()?;
        }
        let losses = [
            (executable && !is_executable(&found), "could not be made executable"),
            (found.mode() & READ_AND_WRITE != access, "could not keep its permissions"),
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

    pub fn is_executable(_: &Metadata) -> bool {
        false
    }

    pub fn create_new(path: &Path, _old: Option<&Metadata>) -> io::Result<File> {
        File::create_new(path)
    }

    pub fn give_permissions(
        _: &File,
        _old: Option<&Metadata>,
        _executable: bool,
    ) -> io::Result<Vec<&'static str>> {
        Ok(Vec::new())
    }
}
