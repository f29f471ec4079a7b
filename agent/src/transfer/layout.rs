//! What an export's directory holds. `docs/import-export.md` describes it for other programs.

use std::path::{Path, PathBuf};

use leaflog_format::Sha256;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(super) const FORMAT: u32 = 1;
/// The manifest is written last, so a directory without it is no export.
pub(super) const MANIFEST: &str = "export.json";
pub(super) const DATA: &str = "data.jsonl";
pub(super) const FILES: &str = "files";
pub(super) const REPOSITORIES: &str = "repositories";

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub format: u32,
    /// Whether the store was complete, and all of it could be read.
    pub complete: bool,
    /// How many lines the data has, so that a copy that was cut short is noticed.
    pub lines: u64,
    pub repositories: Vec<Repository>,
    /// Why each thing that is missing was left out.
    pub skipped: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Repository {
    pub name: String,
    /// Its file's name among the [`REPOSITORIES`].
    pub bundle: String,
    /// The branch that a clone checks out.
    pub head: Option<String>,
}

/// One line of the data. Its value has no entries in it; they, and the members of a large object, follow it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DataLine<'a> {
    pub path: String,
    #[serde(default)]
    pub entry: bool,
    pub owner: Option<String>,
    pub kind: Option<ValueKind>,
    #[serde(borrow)]
    pub value: &'a RawValue,
}

/// What a string or a number is, if it is no plain value.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ValueKind {
    Text,
    Counter,
}

/// A file is named by the hash of its content, so no key is ever a file's name, and equal files are kept once.
pub(super) fn file_in(dir: &Path, digest: Sha256) -> PathBuf {
    dir.join(FILES).join(digest.to_string())
}

/// The number keeps apart names that would otherwise be the same file, such as `a/b` and `a.b`, or `App` and `app`.
pub(super) fn bundle_name(number: usize, repository: &str) -> String {
    let safe = |letter: char| if letter.is_ascii_alphanumeric() { letter } else { '-' };
    format!("{number}-{}.bundle", repository.chars().take(64).map(safe).collect::<String>())
}
