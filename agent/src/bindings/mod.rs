//! What the bindings for other languages are built on. Nothing here is stable, so each is built with this very crate.
//!
//! A binding turns its method into a request, as JSON, and gives that to a [`Handle`]. The request becomes one of the
//! [calls](crate::calls) that commands make too. All else that crosses into another language is text and bytes.

mod access;
mod handle;
mod open;
mod reads;
mod request;
mod task;
mod writes;

pub use self::access::note_fork;
pub use self::handle::Handle;
pub use self::task::{Step, Task};
