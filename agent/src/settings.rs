//! Everything that a store is given when it opens: its host, its directories and this machine's choices.

use std::path::PathBuf;
use std::time::Duration;

use leaflog_cache::Tuning;

use crate::host::Host;

/// A log is full once its two files have this many bytes together, unless the settings say fewer.
pub(crate) const FULL_LOG_BYTES: u64 = 1 << 20;

/// How long a file that keeps changing is left alone, so that sync tools pick it up. Syncthing looks every 10 s for
/// files that have been still for 5.
pub(crate) const FILE_REST: Duration = Duration::from_secs(16);

/// The choices of one machine. No other machine depends on them.
#[derive(Clone, Debug)]
pub struct Settings {
    /// How long garbage stays, for `history` and `restore`.
    pub history_window: Duration,
    /// Whether day indexes hold whole records.
    pub wide_index: bool,
    /// Whether the objects of other machines are read only when a user asks for a file or a large value.
    pub files_on_demand: bool,
    /// A log is full once its two files have this many bytes.
    pub log_bytes: u64,
    /// A pass stops after taking about so many records, so that a long catch-up is saved as it goes.
    pub records_per_pass: usize,
    /// The sizes of the cache's files.
    pub cache: Tuning,
    /// The sizes of the object store's files.
    pub objects: ObjectSizes,
    /// How often upkeep checks the folder for lost and damaged files. `None` is never.
    pub checks: Option<CheckIntervals>,
    /// The format of a store that this machine creates. Only tests choose an older one.
    pub format_of_new_store: u32,
}

/// The times between the checks that upkeep makes unasked.
#[derive(Clone, Copy, Debug)]
pub struct CheckIntervals {
    /// Between two checks that every file is present.
    pub presence: Duration,
    /// From the end of one reading of every file to the start of the next.
    pub content: Duration,
}

impl Default for CheckIntervals {
    fn default() -> Self {
        Self { presence: Duration::from_secs(86_400), content: Duration::from_secs(30 * 86_400) }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            history_window: Duration::from_secs(30 * 86_400),
            wide_index: false,
            files_on_demand: false,
            log_bytes: FULL_LOG_BYTES,
            records_per_pass: 1 << 19,
            cache: Tuning::default(),
            objects: ObjectSizes::default(),
            checks: None,
            format_of_new_store: leaflog_format::FORMAT,
        }
    }
}

/// Everything that the engine is given.
#[derive(Clone)]
pub struct Setup {
    /// Files, time and randomness.
    pub host: Host,
    /// The synced folder.
    pub folder: PathBuf,
    /// This machine's private directory for this store.
    pub state: PathBuf,
    /// Its disposable one.
    pub cache: PathBuf,
    /// Its choices.
    pub settings: Settings,
}

/// The sizes that the writer chooses. Readers do not depend on them.
#[derive(Clone, Copy, Debug)]
pub struct ObjectSizes {
    /// The usual length of a chunk. The shortest is a quarter of it, and the longest four times it.
    pub chunk_bytes: u32,
    /// The usual number of parts in a manifest.
    pub manifest_parts: usize,
    /// The most raw bytes in a block.
    pub block_bytes: u32,
    /// A pack is full at this length,
    pub pack_bytes: u64,
    /// or with this many objects.
    pub pack_objects: usize,
    /// A write of up to this many new objects leaves them loose.
    pub loose_objects: usize,
}

impl Default for ObjectSizes {
    fn default() -> Self {
        Self {
            chunk_bytes: 128 << 10,
            manifest_parts: 512,
            block_bytes: 512 << 10,
            pack_bytes: 64 << 20,
            pack_objects: 1 << 16,
            loose_objects: 4,
        }
    }
}

#[cfg(any(test, feature = "internals"))]
impl ObjectSizes {
    /// Sizes at which a few kilobytes make several blocks, levels of manifests and packs.
    pub fn tiny() -> Self {
        Self {
            chunk_bytes: 1024,
            manifest_parts: 8,
            block_bytes: 1024,
            pack_bytes: 32 << 10,
            pack_objects: 64,
            loose_objects: 4,
        }
    }
}

#[cfg(test)]
impl Setup {
    /// A store whose folder and private directories lie in `dir`, on the real computer.
    pub(crate) fn within(dir: &std::path::Path) -> Self {
        let [folder, state, cache] = ["folder", "state", "cache"].map(|name| dir.join(name));
        std::fs::create_dir_all(&state).unwrap();
        Self { host: Host::real(), folder, state, cache, settings: Settings::default() }
    }
}
