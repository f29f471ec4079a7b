//! The secret that admits a client to the loopback listener.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use crate::error::{Error, IoContext, Result};
use crate::home::random_hex;

/// The token of the store in `state`, made at first use.
pub(crate) fn token(state: &Path) -> Result<String> {
    let path = state.join("token");
    if !path.exists() {
        let new = random_hex::<32>()?;
        let created = tempfile::NamedTempFile::new_in(state).and_then(|mut file| {
            file.write_all(new.as_bytes())?;
            file.as_file().sync_all()?;
            // If another process has made a token meanwhile, that one stands.
            match file.persist_noclobber(&path) {
                Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
                _ => Ok(()),
            }
        });
        created.at("write", &path)?;
    }
    let token = fs::read_to_string(&path).at("read", &path)?.trim().to_owned();
    if token.len() < 32 || !token.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        let message = format!("{} holds no token; delete it to get a new one", path.display());
        return Err(Error::refused(message));
    }
    Ok(token)
}
