//! What Leaflog's tests share.
