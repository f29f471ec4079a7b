//! Short programs that use Leaflog.
