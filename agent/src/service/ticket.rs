//! The secret in the link that `agent dashboard` opens, which the page exchanges for the token.
//!
//! Other users can read a browser's arguments, so the link must not hold the token itself. A ticket works once, for a
//! short while, and on Linux only for its own user.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use crate::error::Result;
use crate::home::{random_hex, write_private};

const FILE: &str = "ticket";
/// Long enough for a browser to start for the first time.
const LIFETIME: Duration = Duration::from_secs(120);

/// Makes a ticket for the store in `state`. It replaces any earlier one.
pub(crate) fn issue(state: &Path) -> Result<String> {
    let ticket = random_hex::<32>()?;
    write_private(&state.join(FILE), ticket.as_bytes())?;
    Ok(ticket)
}

/// Whether `offered` is the ticket. If it is, it never is again.
pub(super) fn redeem(state: &Path, offered: &str) -> bool {
    let path = state.join(FILE);
    let issued = fs::metadata(&path).and_then(|file| file.modified());
    let is_fresh =
        issued.is_ok_and(|issued| issued.elapsed().unwrap_or_else(|ahead| ahead.duration()) < LIFETIME);
    // Hashes compare in constant time.
    let is_right =
        fs::read(&path).is_ok_and(|ticket| blake3::hash(&ticket) == blake3::hash(offered.as_bytes()));
    // Of two requests at once, only one can remove the file.
    is_fresh && is_right && fs::remove_file(&path).is_ok()
}

/// Whether the system says that the connection from `peer` to `listener` belongs to neither this user nor root.
#[cfg(target_os = "linux")]
pub(super) fn is_from_another_user(peer: SocketAddr, listener: SocketAddr) -> bool {
    // SAFETY: it takes no argument, and cannot fail.
    let me = unsafe { libc::geteuid() }.to_string();
    let from = format!(":{:04X}", peer.port());
    let to = format!(":{:04X}", listener.port());
    let tables =
        ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| fs::read_to_string(table).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).any(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, local, remote, _, _, _, _, user, ..] => {
                local.ends_with(&from) && remote.ends_with(&to) && user != me && user != "0"
            }
            _ => false,
        }
    })
}

/// On other systems the ticket is in no program's arguments.
#[cfg(not(target_os = "linux"))]
pub(super) fn is_from_another_user(_peer: SocketAddr, _listener: SocketAddr) -> bool {
    false
}
