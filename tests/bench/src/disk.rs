//! Directories of the benchmark's own.

use std::fs;
use std::io::{ErrorKind, Result};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub fn files_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() { files.extend(files_in(&path)?) } else { files.push(path) }
    }
    Ok(files)
}

/// Holes in a file do not count.
pub fn bytes_in(dir: &Path) -> Result<u64> {
    files_in(dir)?
        .iter()
        .map(|file| fs::metadata(file).map(|found| found.len().min(found.blocks() * 512)))
        .sum()
}

pub fn remove(dir: &Path) -> Result<()> {
    fs::remove_dir_all(dir)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Makes `to` a copy of `from`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    remove(to)?;
    for file in files_in(from)? {
        let copy = to.join(file.strip_prefix(from).expect("it was found there"));
        fs::create_dir_all(copy.parent().unwrap_or(to))?;
        fs::copy(file, copy)?;
    }
    Ok(())
}

/// Writes back what earlier work left in the page cache, so that the next does not pay for it.
pub fn settle(dir: &Path) -> Result<()> {
    std::process::Command::new("sync").arg("-f").arg(dir).status().map(drop)
}
