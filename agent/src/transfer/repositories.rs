//! Where export and load meet git repositories, of which a store has none so far.

use std::path::Path;

use crate::{Error, Result, Store};

pub(super) struct Summary {
    pub name: String,
    pub head: Option<String>,
    pub complete: bool,
}

pub(super) fn list(_: &Store) -> Result<Vec<Summary>> {
    Ok(Vec::new())
}

pub(super) fn export_bundle(_: &Store, _: &str, _: &Path) -> Result<bool> {
    Ok(false)
}

pub(super) fn load_bundle(_: &Store, _: &str, _: &Path, _: Option<&str>) -> Result<()> {
    Err(Error::refused("this build holds no repositories"))
}
