//! Listing, reading and writing this machine's loose objects.

use leaflog_format::Sha256;
use leaflog_format::objects::{Encoded, names};

use super::Objects;
use super::leases::Lease;
use crate::error::Result;
use crate::folder::StreamedFile;
use crate::problem::Problem;

/// The directory of the loose objects whose digests start with one byte.
pub(super) struct LooseDir {
    first_byte: u8,
    pub name: String,
}

impl Objects {
    pub(super) fn loose_dirs(&self) -> Result<Vec<LooseDir>, Problem> {
        let root = names::loose_dir(self.me());
        let dirs = self.folder.list(&root)?.into_iter().filter_map(|name| {
            let first_byte =
                u8::from_str_radix(&name, 16).ok().filter(|byte| format!("{byte:02x}") == name)?;
            Some(LooseDir { first_byte, name: format!("{root}/{name}") })
        });
        Ok(dirs.collect())
    }

    pub(super) fn loose_in(&self, dir: &LooseDir) -> Result<Vec<Sha256>, Problem> {
        let digests = self.folder.list(&dir.name)?.into_iter().filter_map(|name| name.parse::<Sha256>().ok());
        Ok(digests.filter(|digest| digest.0[0] == dir.first_byte).collect())
    }

    pub(super) fn count_loose(&self) -> Result<u64, Problem> {
        self.loose_dirs()?.iter().map(|dir| Ok(self.loose_in(dir)?.len() as u64)).sum()
    }

    /// The bytes of a file, if it is the loose object with this digest.
    pub(super) fn read_loose(&self, name: &str, digest: Sha256) -> Option<Vec<u8>> {
        let bytes = self.folder.read(name, Encoded::MAX_LOOSE_BYTES).ok()?;
        Encoded::from_loose(digest, &bytes).and_then(|object| object.decode()).is_ok().then_some(bytes)
    }

    /// Writes a loose file, whose name the caller must sync. Two writers may store one object at once, so
    /// each has a temporary name of its own.
    pub(super) fn write_loose(&self, name: &str, object: Encoded, lease: &mut Lease) -> Result<()> {
        let temporary = self.temporary(lease);
        let mut output = StreamedFile::create(&self.folder, temporary.clone())?;
        output.buffer = object.into_loose().expect("it has just been encoded");
        output.finish()?;
        self.folder.rename(&temporary, name)
    }
}
