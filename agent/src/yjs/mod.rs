//! Yjs documents that hold one text, on the `yrs` crate. Nothing here knows of records or paths.
//!
//! An *update* is Yjs's version 1 encoding of some insertions and deletions. Each inserted character has an id: the number
//! of its *client*, and a *clock* that counts that client's UTF-16 units. A *state vector* gives each client's next clock.

mod difference;
mod document;
#[cfg(feature = "internals")]
pub mod internals;
mod outline;

pub(crate) use self::difference::{Splice, applied, difference, rebased};
pub(crate) use self::document::Document;
pub(crate) use self::outline::{Outline, state_vector};

/// The name of the `Y.Text` in the document.
const ROOT: &str = "text";

/// The update that says nothing.
pub(crate) const EMPTY_UPDATE: &[u8] = yrs::Update::EMPTY_V1;

/// Yjs keeps a client's number in a JavaScript number.
const CLIENT_LIMIT: u64 = 1 << 53;

/// Why an update cannot be used. It completes the words "an update that".
pub(crate) type UpdateFlaw = &'static str;

/// The client with these random bytes, or this start of a hash.
pub(crate) fn client_from(bytes: [u8; 8]) -> u64 {
    u64::from_be_bytes(bytes) % CLIENT_LIMIT
}
