//! How a finding names paths, lists examples, and makes a sentence of a message.

use std::fmt::Display;

use leaflog_format::{NodePath, PathRef};

use crate::store::Published;

/// How many names a finding gives as examples.
pub(super) const EXAMPLES: usize = 3;

/// Paths of the reserved tree mean nothing to a user, so they share one name.
pub(super) fn path_name(path: PathRef) -> String {
    if path.is_reserved() { "Leaflog's own records".into() } else { format!("{path:?}") }
}

/// The name of each path, with no name twice in a row.
pub(super) fn path_names<'a>(paths: impl IntoIterator<Item = &'a NodePath>) -> Vec<String> {
    let mut names: Vec<_> = paths.into_iter().map(|path| path_name(path.as_ref())).collect();
    names.dedup();
    names
}

/// The first few of `all`, and how many more there are, as in "a, b, c, and 2 more".
pub(super) fn examples(all: &[impl Display]) -> String {
    examples_of(all, all.len() as u64)
}

/// The same for `count` things, of which only the `first` are at hand.
pub(super) fn examples_of(first: &[impl Display], count: u64) -> String {
    let named: Vec<_> = first.iter().take(EXAMPLES).map(ToString::to_string).collect();
    match count.saturating_sub(named.len() as u64) {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}

/// Gives a message a capital letter and a full stop.
pub(super) fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// A warning of the status as a [`sentence`]. If it starts with a machine's name, that stays as it is spelled.
pub(super) fn sentence_of_warning(now: &Published, warning: &str) -> String {
    let starts_with_name = now.survey.machines.keys().any(|&machine| {
        warning
            .strip_prefix(&now.name_of(machine))
            .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    });
    if starts_with_name { format!("{warning}.") } else { sentence(warning) }
}
