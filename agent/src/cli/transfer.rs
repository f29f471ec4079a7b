//! `agent import`, `agent export` and `agent load`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::Session;
use super::output::{self, count, printable};
use super::steady::read_regular_input;
use crate::calls::transfer;
use crate::error::{Error, IoContext, Result};
use crate::transfer::{ExportOptions, Exported, ImportFormat, ImportOptions, LoadOptions};

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatOption {
    /// One document; for rows, an array of them
    Json,
    /// A row on each line
    #[value(alias = "ndjson")]
    Jsonl,
}

#[derive(clap::Args)]
#[command(after_help = "The whole file is checked before the first write, and only what differs is written.

Examples:
  agent import /settings settings.json
  agent import /people people.jsonl --key id
  agent import /notes reply.json --select /data/items --entries")]
pub(super) struct ImportCommand {
    /// Where the data goes, such as /people
    path: String,
    /// A file of JSON or JSON Lines, or - for stdin
    file: PathBuf,
    /// Read rows, and name each by this field, or by what is at this /pointer in it
    #[arg(long, value_name = "FIELD")]
    key: Option<String>,
    /// Read rows, and add each as an entry with a generated name
    #[arg(long, conflicts_with = "key")]
    entries: bool,
    /// Take only what is at this pointer of the document, or of each line
    #[arg(long, value_name = "POINTER")]
    select: Option<String>,
    /// Override the file's extension
    #[arg(long, ignore_case = true)]
    format: Option<FormatOption>,
    /// Also remove the keys that the file lacks, at every depth
    #[arg(long)]
    replace: bool,
    /// Allow --replace on the root
    #[arg(long)]
    force: bool,
    /// Take the JSON as it is: "$link", "$file" and "$literal" are keys like any other
    #[arg(long)]
    literal: bool,
    /// Check the file and count what would be written, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ImportCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        output::outlive_reader();
        let Self { path, file, key, entries, select, format, replace, force, literal, dry_run, json } = self;
        if file != Path::new("-") && file.is_dir() {
            let advice = "`agent load` reads an export, and `agent file put -r` stores files";
            return Err(Error::invalid(format_args!("{} is a directory; {advice}", file.display())));
        }
        let extension = file.extension().unwrap_or_default().to_ascii_lowercase();
        // Many programs write their lines to a file that ends in .json, so that extension settles nothing.
        let format = match format {
            Some(FormatOption::Json) => Some(ImportFormat::Json),
            Some(FormatOption::Jsonl) => Some(ImportFormat::JsonLines),
            None if extension == "jsonl" || extension == "ndjson" => Some(ImportFormat::JsonLines),
            None => None,
        };
        let options =
            ImportOptions { key, entries, select, format, replace, allow_root: force, dry_run, literal };
        let has_rows = options.has_rows();
        let name = if file == Path::new("-") { "stdin".to_owned() } else { file.display().to_string() };
        let import = |len, input: &mut dyn Read| {
            let call =
                transfer::Import { path: path.clone(), name: name.clone(), len, options: options.clone() };
            session.stream(call, input, &mut io::sink())
        };
        let imported = match read_regular_input(session, &file, |input| import(input.size(), input))? {
            Some(imported) => imported,
            None => {
                let mut copy = session.input_as_file(&file)?;
                import(copy.metadata().at("read", &file)?.len(), &mut copy)?
            }
        };
        if json {
            return output::json(&imported);
        }
        let verb = if dry_run { "Would import" } else { "Imported" };
        let what = if has_rows { count(imported.rows, "row") } else { "a document".into() };
        let change =
            if imported.records == 0 { "no change".into() } else { count(imported.records, "record") };
        output::line(format_args!("{verb} {what} into {} ({change})", printable(&path)))
    }
}

#[derive(clap::Args)]
#[command(after_help = "History is not exported.\n\nExample:\n  agent export ~/backup/notes")]
pub(super) struct ExportCommand {
    /// A directory that is new or empty
    dir: PathBuf,
    /// Export what is here even if more is on its way or damaged, and list what cannot be read
    #[arg(long)]
    allow_incomplete: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Exports to `dir`, and warns of each thing that is left out.
pub(super) fn export_and_warn(session: &Session, dir: PathBuf, allow_incomplete: bool) -> Result<Exported> {
    let options = ExportOptions { allow_incomplete: allow_incomplete && !session.options.require_complete };
    let exported = session.call(transfer::Export { dir, options, temp_dir: temp_dir()? })?;
    exported.skipped.iter().for_each(|why| output::warn(format_args!("left out {why}")));
    Ok(exported)
}

impl ExportCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        output::outlive_reader();
        let exported = export_and_warn(session, export_dir(&self.dir)?, self.allow_incomplete)?;
        if !exported.complete {
            output::warn("the store is not complete here, so neither is the export; see `agent status`");
        }
        if self.json {
            return output::json(&exported);
        }
        let what = list_contents(count(exported.lines, "line"), exported.files, exported.repositories);
        output::line(format_args!("Exported {what} to {}", self.dir.display()))
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Entries get new names, which are printed as OLD -> NEW. Links and owners follow them.

Examples:
  agent init ~/Sync/fresh
  agent --store fresh load ~/backup/notes
  agent --store fresh load --keep-names ~/backup/notes"
)]
pub(super) struct LoadCommand {
    /// A directory that `agent export` wrote
    dir: PathBuf,
    /// Load even where this store has data: the export's values win, and its entries are added again
    #[arg(long)]
    merge: bool,
    /// Keep the names of entries, so that text which refers to one stays right; needs a new store
    #[arg(long, conflicts_with = "merge")]
    keep_names: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl LoadCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        output::outlive_reader();
        let dir = export_dir(&self.dir)?;
        let options = LoadOptions { merge: self.merge, keep_names: self.keep_names };
        let loaded = session.call(transfer::Load { dir, options, temp_dir: temp_dir()? })?;
        if !loaded.complete {
            output::warn(
                "this export was made with --allow-incomplete, and may lack data; see its export.json",
            );
        }
        if self.json {
            return output::json(&loaded);
        }
        let mut out = output::stdout();
        for entry in &loaded.renamed {
            writeln!(out, "{} -> {}", printable(&entry.from), printable(&entry.to)).map_err(Error::output)?;
        }
        out.flush().map_err(Error::output)?;
        let what = list_contents(count(loaded.records, "record"), loaded.files, loaded.repositories);
        output::note(format_args!("loaded {what}"));
        Ok(())
    }
}

/// The absolute path of the directory of an export.
fn export_dir(dir: &Path) -> Result<PathBuf> {
    if dir == Path::new("-") {
        return Err(Error::refused(
            "an export is a directory, so it cannot go through a pipe; name a directory, \
             or use `agent get /` and `agent import` for the JSON alone",
        ));
    }
    std::path::absolute(dir).at("find", dir)
}

/// The absolute path of this command's directory for temporary files. An empty `TMPDIR` means the working directory.
pub(super) fn temp_dir() -> Result<PathBuf> {
    let dir = Path::new(".").join(std::env::temp_dir());
    std::path::absolute(&dir).at("find", &dir)
}

pub(super) fn list_contents(tree: String, files: u64, repositories: u64) -> String {
    format!("{tree}, {} and {}", count(files, "file"), count(repositories, "git bundle"))
}
