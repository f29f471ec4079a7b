//! The patterns of `--exclude`. They follow the rules of `.gitignore`, and mean the same on a disk and in the tree.

use std::path::Path;
use std::str::FromStr;

use leaflog_format::PathRef;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};

/// What a command with -r is to leave alone.
#[derive(Clone, clap::Args, Serialize, Deserialize)]
pub(crate) struct Exclusions {
    /// With -r, leave out what matches, as in .gitignore: '*.tmp', 'target/', '/notes/drafts'; can be repeated
    #[arg(long = "exclude", value_name = "PATTERN", requires = "recursive")]
    patterns: Vec<Pattern>,
}

impl Exclusions {
    /// Whether `path` is excluded from the directory at `top`. The caller has asked about the directories between.
    pub fn cover(&self, top: PathRef, path: PathRef, is_dir: bool) -> bool {
        if self.patterns.is_empty() {
            return false;
        }
        // macOS may spell an accent in a name as a letter of its own, which nobody types.
        let name: String = path.key().nfc().collect();
        let within: String = Vec::from_iter(path.keys().skip(top.depth())).join("/").nfc().collect();
        let last_match = self.patterns.iter().rfind(|pattern| pattern.matches(&within, &name, is_dir));
        last_match.is_some_and(|pattern| !pattern.is_exception)
    }

    /// Refuses a pattern that starts with the whole name of `dir` on the disk, or with its `path` in the tree. It would match
    /// nothing, and so let through what the user means to keep out.
    pub fn check_relative_to(&self, dir: &Path, path: &str) -> Result<()> {
        // A directory that does not exist yet has no other name.
        let names = [std::path::absolute(dir), dunce::canonicalize(dir), Ok(path.into())];
        names.iter().flatten().try_for_each(|name| self.check_none_starts_with(name))
    }

    fn check_none_starts_with(&self, dir: &Path) -> Result<()> {
        for Pattern { text, .. } in self.patterns.iter().filter(|_| dir.parent().is_some()) {
            if let Ok(rest) = Path::new(text).strip_prefix(dir) {
                return Err(Error::refused(format_args!(
                    "a pattern starts within {}; for --exclude {text}, write ./{}",
                    dir.display(),
                    rest.display()
                )));
            }
        }
        Ok(())
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Pattern {
    text: String,
    glob: glob::Pattern,
    /// It starts with `!`, and brings back what an earlier pattern has excluded.
    is_exception: bool,
    /// It has a slash before its end, so it is matched against the whole path and not just the name.
    is_path: bool,
    /// It ends with a slash.
    is_for_directories: bool,
}

impl Pattern {
    fn matches(&self, path: &str, name: &str, is_dir: bool) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        (is_dir || !self.is_for_directories)
            && self.glob.matches_with(if self.is_path { path } else { name }, options)
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let positive = text.strip_prefix('!').unwrap_or(text);
        let path = positive.trim_end_matches('/');
        let within = path.strip_prefix("./").unwrap_or(path).trim_start_matches('/');
        if within.split('/').any(|name| ["", ".", ".."].contains(&name)) {
            return Err(Error::invalid("give a name or a path within the directory, such as '*.tmp'"));
        }
        if within.contains("[[:") {
            return Err(Error::invalid("classes such as [[:alpha:]] are not supported; write [a-zA-Z]"));
        }
        let glob = glob::Pattern::new(&String::from_iter(within.nfc()).replace("[^", "[!"));
        Ok(Self {
            text: text.into(),
            glob: glob.map_err(|error| Error::invalid(error.msg))?,
            is_exception: text.starts_with('!'),
            is_path: path.contains('/'),
            is_for_directories: text.ends_with('/'),
        })
    }
}

impl TryFrom<String> for Pattern {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.text
    }
}
