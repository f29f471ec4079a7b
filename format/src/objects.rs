//! The files of the object store.
