//! Tables and queries, beside an SQLite file that has the same columns, indexes and search.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, ensure};
use leaflog::{ListOptions, Query, Store, Table};
use rusqlite::{Connection, params};
use serde::Deserialize;

use crate::disk;
use crate::probe::Figures;
use crate::sections::{Bench, SHORT, milliseconds};
use crate::stores::LEAFLOG;
use crate::stores::leaflog::{self as ours, WRITER};

pub const SQLITE: &str = "SQLite";
const COMMITS: usize = 4000;

/// Each query with its name, and how often it is run for one figure. All give rows of a text and a number.
pub const QUERIES: [(&str, &str, usize); 4] = [
    ("filter", "SELECT key, Size FROM packages WHERE Section = 'games' AND Size > 1000000", 100),
    ("page", "SELECT key, Size FROM packages WHERE Size > 50000 ORDER BY Size LIMIT 50", 500),
    ("groups", "SELECT Section, count(*) FROM packages GROUP BY Section", 10),
    (
        "search",
        "SELECT key, rowid * 0 FROM packages_search WHERE packages_search MATCH 'editor' ORDER BY rank, key LIMIT 20",
        50,
    ),
];
const SCAN: &str = "SELECT key, 0 FROM packages WHERE json_extract(doc, '$.Section') = 'games'";

type Rows = Vec<(String, i64)>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Package {
    package: String,
    section: Option<String>,
    size: Option<String>,
    description: Option<String>,
}

fn table() -> Table {
    let columns = Table::new("packages", "/packages")
        .column("Section:text")
        .column("Size:integer")
        .column("Description:text");
    columns.index(&["Section", "Size"]).index(&["Size"]).search("Description")
}

/// Loads the rows in the quickest way: in one transaction, and the indexes last.
fn load(rows: &Path, file: &Path) -> Result<Connection> {
    let sqlite = Connection::open(file)?;
    sqlite.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN;
         CREATE TABLE packages(key TEXT NOT NULL UNIQUE, path TEXT, doc TEXT, Section TEXT, Size INTEGER, Description TEXT);",
    )?;
    let mut insert = sqlite.prepare("INSERT INTO packages VALUES(?1, '/packages/' || ?1, ?2, ?3, ?4, ?5)")?;
    for line in BufReader::new(File::open(rows)?).lines() {
        let line = line?;
        let Package { package, section, size, description } = serde_json::from_str(&line)?;
        insert.execute(params![package, line, section, size, description])?;
    }
    drop(insert);
    sqlite.execute_batch(
        "CREATE INDEX by_section ON packages(Section, Size); CREATE INDEX by_size ON packages(Size);
         CREATE VIRTUAL TABLE packages_search USING fts5(key UNINDEXED, Description, content=packages);
         INSERT INTO packages_search(packages_search) VALUES('rebuild'); COMMIT;",
    )?;
    Ok(sqlite)
}

fn ask_sqlite(sqlite: &Connection, sql: &str) -> Result<Rows> {
    Ok(sqlite.prepare_cached(sql)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}

fn ask_leaflog(store: &Store, sql: &str) -> Result<Rows> {
    let mut rows = Vec::new();
    store.sql(&Query::new(sql), &mut |row| {
        rows.push(row);
        Ok(())
    })?;
    Ok(rows)
}

fn list_games(store: &Store) -> Result<Rows> {
    let (mut options, mut rows) = (ListOptions::default(), Vec::new());
    options.comparisons.push(r#"Section="games""#.parse()?);
    store.snapshot().list("/packages", &options, &mut |child| {
        rows.push((child.key, 0));
        Ok(())
    })?;
    Ok(rows)
}

impl Bench<'_> {
    pub fn queries(&mut self) -> Result<()> {
        let dir = self.fresh(LEAFLOG, "queries")?;
        let peer_dir = dir.join("peer");
        let store = ours::open(&dir, WRITER)?;
        for round in 0..self.rounds {
            disk::remove(&peer_dir)?;
            fs::create_dir(&peer_dir)?;
            if round > 0 {
                store.remove_table("packages")?;
            }
            disk::settle(&dir)?;
            let (theirs, sqlite) =
                milliseconds(|| load(&self.data().rows(), &peer_dir.join("packages.sqlite")))?;
            disk::settle(&dir)?;
            let (ours, _) = milliseconds(|| Ok(store.add_table(&table())?))?;
            self.note_pair("table", ours, theirs)?;
            for _ in 0..SHORT {
                for (name, sql, times) in QUERIES {
                    self.compare(name, times, || ask_leaflog(&store, sql), || ask_sqlite(&sqlite, sql))?;
                }
                self.compare("scan", 1, || list_games(&store), || ask_sqlite(&sqlite, SCAN))?;
            }
        }
        drop(store);
        self.commits_with_a_table(&dir)?;
        Ok(disk::remove(&dir)?)
    }

    fn note_pair(&mut self, name: &str, ours: f64, theirs: f64) -> Result<()> {
        self.note(name, LEAFLOG, Figures::from([("ms".into(), ours)]))?;
        self.note(name, SQLITE, Figures::from([("ms".into(), theirs)]))
    }

    fn compare(
        &mut self,
        name: &str,
        times: usize,
        ours: impl Fn() -> Result<Rows>,
        theirs: impl Fn() -> Result<Rows>,
    ) -> Result<()> {
        let measure = |ask: &dyn Fn() -> Result<Rows>| -> Result<_> {
            let (all, mut rows) = milliseconds(|| (1..times).try_fold(ask()?, |_, _| ask()))?;
            rows.sort();
            Ok((all / times as f64, rows))
        };
        let ((ours, rows), (theirs, expected)) = (measure(&ours)?, measure(&theirs)?);
        ensure!(rows == expected && !rows.is_empty(), "the answers to the {name} differ");
        self.note_pair(name, ours, theirs)
    }

    /// Each commit changes an indexed column. The store's own thread keeps the table current, and a last query waits for it.
    fn commits_with_a_table(&mut self, dir: &Path) -> Result<()> {
        let questions = self.data().questions()?;
        let store = Store::options().background(true).open(ours::folder(dir), dir.join(WRITER))?;
        for (round, asked) in questions.asked().chunks(COMMITS).take(2 * self.rounds * SHORT).enumerate() {
            let has_table = round % 2 == 1;
            if has_table {
                store.add_table(&table()).map(drop)?
            } else {
                store.remove_table("packages")?
            }
            disk::settle(dir)?;
            let (all, _) = milliseconds(|| {
                for (package, _) in asked {
                    store.put(&ours::path((package, "Size")), &round.to_string())?;
                }
                if has_table { ask_leaflog(&store, QUERIES[1].1) } else { Ok(Rows::new()) }
            })?;
            let name = if has_table { "commits with a table" } else { "commits without" };
            self.note(name, LEAFLOG, Figures::from([("/s".into(), asked.len() as f64 / all * 1e3)]))?;
        }
        Ok(())
    }
}
