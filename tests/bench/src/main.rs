//! Leaflog beside its peers, on Debian's package index. `docs/performance.md` has the method. Linux only.

mod aging;
mod chart;
mod commands;
mod data;
mod disk;
mod probe;
mod queries;
mod report;
mod results;
mod sections;
mod stores;
mod typing;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};

use self::probe::Probe;
use self::results::Results;
use self::sections::Bench;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Import, memory and size on disk
    Import,
    /// Field and document reads, and a warm open
    Read,
    /// One-field commits, from one thread and from 16
    Commit,
    /// Building the cache, reading without it, verifying and exporting
    Folder,
    /// Import, reads, commits and building the cache in an encrypted store, beside a plain one
    Encryption,
    /// Opening after three machines have made edits, beside the mergeable peers
    Merge,
    /// A text after 100,000 edits, beside Yrs
    Text,
    /// Building a table and querying it, beside SQLite
    Queries,
    /// The `agent` program's import, `put` and `get`
    Commands,
    /// Five machines after ten years of daily writes
    Aged,
    /// Measure nothing
    Report,
}

/// Measures Leaflog and its peers, and prints the figures so far as Markdown.
#[derive(Parser)]
struct Arguments {
    /// What to measure [default: everything]
    sections: Vec<Section>,
    /// How many copies of the index make the data
    #[arg(long, default_values_t = [1, 10])]
    scale: Vec<usize>,
    /// How often each measurement is repeated
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Measure only this store, as the tables name it; may be repeated
    #[arg(long, value_name = "STORE")]
    only: Vec<String>,
    /// Where the data, the stores, the figures and their chart are kept; about 15 GB
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/target/work"))]
    dir: PathBuf,
    /// The `agent` program [default: it is built]
    #[arg(long)]
    agent: Option<PathBuf>,
    #[arg(long, hide = true)]
    probe: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(probe) = &arguments.probe {
        return serde_json::from_str::<Probe>(probe)?.run();
    }
    std::fs::create_dir_all(&arguments.dir)?;
    let mut results = Results::load(arguments.dir.join("figures.json"))?;
    let sections =
        if arguments.sections.is_empty() { Section::value_variants() } else { &arguments.sections };
    for &scale in &arguments.scale {
        let dir = arguments.dir.canonicalize()?.join(format!("x{scale}"));
        let mut bench =
            Bench { dir, scale, rounds: arguments.rounds, only: &arguments.only, results: &mut results };
        bench.data().prepare(scale)?;
        for section in sections {
            match section {
                Section::Import => bench.import()?,
                Section::Read => bench.read()?,
                Section::Folder => bench.folder()?,
                Section::Commands => {
                    bench.commands(&arguments.agent.clone().map_or_else(commands::build_agent, Ok)?)?
                }
                Section::Report => {}
                _ if scale > 1 => {}
                Section::Commit => bench.commit()?,
                Section::Encryption => bench.encryption()?,
                Section::Merge => bench.merge()?,
                Section::Text => bench.typing()?,
                Section::Queries => bench.queries()?,
                Section::Aged => bench.aged()?,
            }
        }
    }
    std::fs::write(arguments.dir.join("performance.svg"), chart::svg(&results))?;
    print!("{}", report::markdown(&results));
    Ok(())
}
