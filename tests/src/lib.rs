//! What Leaflog's tests share.

pub mod host;
pub mod memfs;
pub mod model;
