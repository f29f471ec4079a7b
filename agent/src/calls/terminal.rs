//! Text for a terminal, which both commands and calls write.

use console::{Alignment, pad_str};
use itertools::Itertools;

/// Users' text with its control characters escaped, so that it stays on its line and cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

/// One line of a table whose columns have these widths. A longer cell is not cut.
pub(crate) fn aligned(row: &[String], widths: &[usize]) -> String {
    let mut cells = row.iter().zip(widths).map(|(cell, &width)| pad_str(cell, width, Alignment::Left, None));
    cells.join("  ").trim_end().to_owned()
}
