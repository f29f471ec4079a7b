//! The files of a git pack log.
