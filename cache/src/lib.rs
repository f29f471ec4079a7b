//! Leaflog's disposable local cache.
