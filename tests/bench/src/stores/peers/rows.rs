//! How the peers parse the data.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::data::KEY;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// A document that borrows from its line where it can.
pub type Row<'a> = BTreeMap<Text<'a>, Text<'a>>;

/// Calls `each` with every row's key, fields and line.
pub fn each_row(rows: &Path, mut each: impl FnMut(&str, &Row, &str) -> Result<()>) -> Result<()> {
    let (mut from, mut line) = (BufReader::with_capacity(1 << 16, File::open(rows)?), String::new());
    while from.read_line(&mut line)? > 0 {
        let row: Row = serde_json::from_str(&line)?;
        each(&row.get(&Text(KEY.into())).context("a row has no key")?.0, &row, line.trim_end())?;
        line.clear();
    }
    Ok(())
}
