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
    Ok(found.unwrap_or(path))
}
