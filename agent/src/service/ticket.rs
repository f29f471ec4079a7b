//! The secret in the link that `agent dashboard` opens, which the page exchanges for the token.
//!
//! Other users can read a browser's arguments, so the link must not hold the token itself. A ticket works once, for a
//! short while, and on Linux only for its own user.

use std::fs;
#[cfg(target_os = "linux")]
use std::net::IpAddr;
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

/// Whether the connection from `peer` to `listener` may have the token for a ticket. The system must show that it is this
/// user's.
#[cfg(target_os = "linux")]
pub(super) fn admits(peer: SocketAddr, listener: SocketAddr) -> bool {
    /// A reading can miss a row while other connections come and go.
    const READINGS: usize = 3;
    // SAFETY: it takes no argument, and cannot fail.
    let me = unsafe { libc::geteuid() };
    let mut tables = ["/proc/net/tcp", "/proc/net/tcp6"].repeat(READINGS).into_iter();
    tables.any(|table| {
        fs::read_to_string(table).is_ok_and(|table| is_connection_of(me, &table, peer, listener))
    })
}

/// On other systems the ticket is in no program's arguments, so only this user can have it.
#[cfg(not(target_os = "linux"))]
pub(super) fn admits(_peer: SocketAddr, _listener: SocketAddr) -> bool {
    true
}

/// Whether `table`, in the form of `/proc/net/tcp`, shows that `user` holds the connection from `peer` to `listener`.
#[cfg(target_os = "linux")]
pub fn is_connection_of(user: u32, table: &str, peer: SocketAddr, listener: SocketAddr) -> bool {
    let is = |text, address: SocketAddr| {
        parse_address(text) == Some((address.ip().to_canonical(), address.port()))
    };
    table.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // A socket that has been closed has no inode, and may be listed as root's whoever had it.
        [_, local, remote, _, _, _, _, owner, _, inode, ..] => {
            is(local, peer) && is(remote, listener) && owner.parse() == Ok(user) && inode != "0"
        }
        _ => false,
    })
}

/// Reads an address and a port in hexadecimal. The address is given as 32-bit words in this computer's byte order.
#[cfg(target_os = "linux")]
fn parse_address(text: &str) -> Option<(IpAddr, u16)> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some((address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
