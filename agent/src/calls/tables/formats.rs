//! The forms in which the result of a query is written.

use std::borrow::Cow;
use std::io::{self, Write};

use console::measure_text_width;
use csv::{QuoteStyle, WriterBuilder};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::calls::terminal::{aligned, printable};
use crate::error::{Error, Result};
use crate::json::quote;
use crate::store::write_buffered;
use crate::tables::{Cell, Rows, must_be_distinct};

/// The widths of a table's columns are those of its first rows, so that the rest can be streamed.
const MEASURED_ROWS: usize = 200;
/// A longer value is not cut, but other rows are not padded to its width.
const WIDEST_COLUMN: usize = 60;
/// A spreadsheet takes a cell that starts with one of these for a formula. Some do so for the wide forms too.
const STARTS_OF_FORMULAS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Format {
    /// Aligned columns, for a person.
    Table,
    Csv,
    /// An object on each line.
    JsonLines,
    /// One array of objects.
    JsonArray,
}

impl Format {
    /// Writes the rows that `query` gives.
    pub fn write(self, to: &mut dyn Write, query: impl FnOnce(&mut dyn Rows) -> Result<()>) -> Result<()> {
        write_buffered(to, |buffered| self.write_rows(buffered, query))
    }

    fn write_rows(self, to: &mut dyn Write, query: impl FnOnce(&mut dyn Rows) -> Result<()>) -> Result<()> {
        match self {
            Format::Table => {
                let mut table = AlignedTable { to, first_rows: Vec::new(), widths: None };
                query(&mut table)?;
                table.write_first_rows().map_err(Error::output)
            }
            Format::Csv => {
                let unflushed = Unflushed(to);
                let mut csv =
                    Csv(WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(unflushed));
                query(&mut csv)?;
                csv.0.flush().map_err(Error::output)
            }
            Format::JsonLines => query(&mut Objects { to, keys: Vec::new(), before: ["", ""], after: "\n" }),
            Format::JsonArray => {
                to.write_all(b"[").map_err(Error::output)?;
                query(&mut Objects { to, keys: Vec::new(), before: ["", ",\n"], after: "" })?;
                to.write_all(b"]\n").map_err(Error::output)
            }
        }
    }
}

/// A value as a person reads it. NULL is empty.
fn plain<'c>(cell: &'c Cell) -> Cow<'c, str> {
    match cell {
        Cell::Null => "".into(),
        Cell::Text(text) => text.as_ref().into(),
        other => other.to_json(),
    }
}

struct Objects<'w> {
    to: &'w mut dyn Write,
    keys: Vec<String>,
    /// What comes before the next object, and before each one after that.
    before: [&'static str; 2],
    after: &'static str,
}

impl Rows for Objects<'_> {
    fn begin(&mut self, columns: &[String]) -> Result<()> {
        self.keys = columns.iter().map(|name| quote(name)).collect();
        must_be_distinct(columns)
    }

    fn row(&mut self, cells: &[Cell]) -> Result<()> {
        let members = self.keys.iter().zip(cells);
        let members =
            members.format_with(",", |(key, cell), write| write(&format_args!("{key}:{}", cell.to_json())));
        write!(self.to, "{}{{{members}}}{}", self.before[0], self.after).map_err(Error::output)?;
        self.before[0] = self.before[1];
        Ok(())
    }
}

/// Keeps the writer of CSV, which flushes when it is dropped, from sending the start of a result that has failed.
struct Unflushed<'w>(&'w mut dyn Write);

impl Write for Unflushed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// All but numbers is in quotes, so that a spreadsheet which splits at semicolons finds no formula in the middle of a cell.
struct Csv<'w>(csv::Writer<Unflushed<'w>>);

/// Text with an apostrophe in front, if a spreadsheet might otherwise run it.
fn inert(text: Cow<str>) -> Cow<str> {
    let is_formula =
        text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(STARTS_OF_FORMULAS);
    if is_formula { format!("'{text}").into() } else { text }
}

impl Csv<'_> {
    fn write_record<'t>(&mut self, fields: impl Iterator<Item = Cow<'t, str>>) -> Result<()> {
        self.0.write_record(fields.map(Cow::into_owned)).map_err(|error| Error::output(error.into()))
    }
}

impl Rows for Csv<'_> {
    fn begin(&mut self, columns: &[String]) -> Result<()> {
        self.write_record(columns.iter().map(|name| inert(name.into())))
    }

    fn row(&mut self, cells: &[Cell]) -> Result<()> {
        // JSON can start like a formula only if it is a negative number.
        self.write_record(
            cells.iter().map(|cell| if let Cell::Text(_) = cell { inert(plain(cell)) } else { plain(cell) }),
        )
    }
}

struct AlignedTable<'w> {
    to: &'w mut dyn Write,
    /// The heading and the rows that have not been written, since the widths are not known yet.
    first_rows: Vec<Vec<String>>,
    widths: Option<Vec<usize>>,
}

impl AlignedTable<'_> {
    fn write_first_rows(&mut self) -> io::Result<()> {
        let rows = std::mem::take(&mut self.first_rows);
        let Some(heading) = rows.first() else { return Ok(()) };
        let width =
            |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let widths =
            self.widths.insert((0..heading.len()).map(|column| width(column).min(WIDEST_COLUMN)).collect());
        rows.iter().try_for_each(|row| writeln!(self.to, "{}", aligned(row, widths)))
    }
}

impl Rows for AlignedTable<'_> {
    fn begin(&mut self, columns: &[String]) -> Result<()> {
        self.first_rows.push(columns.iter().map(|name| printable(name)).collect());
        Ok(())
    }

    fn row(&mut self, cells: &[Cell]) -> Result<()> {
        let row = Vec::from_iter(cells.iter().map(|cell| printable(&plain(cell))));
        if let Some(widths) = &self.widths {
            return writeln!(self.to, "{}", aligned(&row, widths)).map_err(Error::output);
        }
        self.first_rows.push(row);
        if self.first_rows.len() > MEASURED_ROWS {
            self.write_first_rows().map_err(Error::output)
        } else {
            Ok(())
        }
    }
}
