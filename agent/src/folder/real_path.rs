//! Compares places on the real disk, for work that must stay out of a synced folder or find one again.

use std::path::{Path, PathBuf};

use crate::error::{IoContext, Result};

/// The absolute form of `path`, with links resolved as far as it exists.
pub(crate) fn resolve(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path).at("find", path)?;
    // The nearest directory that can be resolved stands for the rest, which may not exist yet.
    let found = path.ancestors().find_map(|above| {
        let mut real = dunce::canonicalize(above).ok()?;
        real.extend(path.strip_prefix(above).ok()?);
        Some(real)
    });
    let found = found.unwrap_or(path);
    // A `..` that is left follows a directory which has yet to be made, as in `new/../other`.
    let Some(through_parent) = found.ancestors().filter(|above| above.ends_with("..")).last() else {
        return Ok(found);
    };
    let mut shorter = through_parent.ancestors().nth(2).unwrap_or(Path::new("/")).to_path_buf();
    shorter.extend(found.strip_prefix(through_parent).into_iter().flatten());
    resolve(&shorter)
}

/// Whether a path that has been [resolved](resolve) lies in a folder of Syncthing or of Dropbox. Other tools leave no sign.
pub(crate) fn is_known_to_be_synced(path: &Path) -> bool {
    path.ancestors().any(|dir| [".stfolder", ".dropbox.cache"].iter().any(|sign| dir.join(sign).exists()))
}
