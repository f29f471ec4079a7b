//! The figures as Markdown: each target with its ratio, and then what the ratios come from.

use crate::queries::SQLITE;
use crate::results::{Results, rounded};
use crate::stores::{ENCRYPTED, LEAFLOG, PER_DOCUMENT, PER_FIELD, mergeable};
use crate::typing::YRS;

#[derive(Clone, Copy)]
enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

/// A figure: the size of the data, the figure's name, and the stores of which the lowest median is taken.
type Term<'a> = (usize, &'a str, &'a [&'a str]);

const OURS: &[&str] = &[LEAFLOG];

fn lowest(results: &Results, (scale, figure, stores): Term) -> Option<f64> {
    let medians = stores.iter().map(|store| results.get(scale, figure, store).map(|spread| spread.median));
    medians.collect::<Option<Vec<_>>>()?.into_iter().reduce(f64::min)
}

fn targets(results: &Results) -> String {
    use Bound::{AtLeast, AtMost};
    let mut table = String::from("| Figure | Measured | Target | |\n|---|--:|--:|---|\n");
    let mut row = |what: &str, above: Term, below: Option<Term>, bound: Bound| {
        let Some(above) = lowest(results, above) else { return };
        let Some(figure) =
            below.map_or(Some(above), |below| lowest(results, below).map(|below| above / below))
        else {
            return;
        };
        let (sign, limit, is_met) = match bound {
            AtMost(limit) => ("≤", limit, figure <= limit),
            AtLeast(limit) => ("≥", limit, figure >= limit),
        };
        table += &format!(
            "| {what} | {} | {sign} {limit} | {} |\n",
            rounded(figure),
            if is_met { "met" } else { "**missed**" }
        );
    };
    for (what, scale, figure, peers, bound) in [
        ("Import ÷ LMDB's, by field", 1, "import s", &["LMDB"], AtMost(0.8)),
        ("Import ÷ SQLite's, by document", 1, "import s", &[PER_DOCUMENT[0]], AtMost(1.0)),
        ("Field reads ÷ LMDB's", 1, "read fields /s", &["LMDB"], AtLeast(1.5)),
        ("Document reads ÷ LMDB's, by document", 1, "read documents /s", &[PER_DOCUMENT[1]], AtLeast(1.0)),
        ("Commits ÷ SQLite's", 1, "commit one writer /s", &["SQLite"], AtLeast(1.2)),
        ("Commits by 16 writers ÷ SQLite's", 1, "commit 16 writers /s", &["SQLite"], AtLeast(5.0)),
        ("Warm open ÷ SQLite's", 1, "open ms", &["SQLite"], AtMost(1.0)),
        ("… at ten times the size", 10, "open ms", &["SQLite"], AtMost(2.0)),
    ] {
        row(what, (scale, figure, OURS), Some((scale, figure, peers)), bound);
    }
    let merging = (1, "open merging ms", &mergeable::NAMES[..]);
    row(
        "Best mergeable peer's open after 3,000 edits ÷ Leaflog's",
        merging,
        Some((1, merging.1, OURS)),
        AtLeast(40.0),
    );
    row(
        "Loro's open ÷ a new machine's first read",
        (1, "open ms", &["Loro"]),
        Some((1, "first read ms", OURS)),
        AtLeast(10.0),
    );
    for (what, above, below, bound) in [
        ("Sealing ÷ import", "seal s", "import s", AtMost(0.3)),
        ("Building the cache ÷ import", "build cache s", "import s", AtMost(1.0)),
        ("Verification ÷ BLAKE3's speed", "verify MB/s", "verify BLAKE3 MB/s", AtLeast(0.7)),
        ("Open after ten years ÷ fresh", "aged open ms", "young open ms", AtMost(2.0)),
        ("Read time after ten years ÷ fresh", "young read fields /s", "aged read fields /s", AtMost(2.0)),
        ("Memory after ten years ÷ fresh", "aged read own MB", "young read own MB", AtMost(2.0)),
    ] {
        row(what, (1, above, OURS), Some((1, below, OURS)), bound);
    }
    for (what, figure, bound) in [
        ("Encrypted ÷ plain: field reads", "paired read fields /s", AtLeast(0.95)),
        ("… commits", "paired commit one writer /s", AtLeast(0.75)),
        ("… time to import", "paired import s", AtMost(1.3)),
        ("… time to build the cache", "paired build cache s", AtMost(1.3)),
        ("… size of the folder", "paired import folder MB", AtMost(1.05)),
    ] {
        row(what, (1, figure, &[ENCRYPTED]), Some((1, figure, OURS)), bound);
    }
    for (what, figure, limit) in [
        ("A text's folder ÷ Yrs's encoding", "text size MB", 3.0),
        ("… `get` ÷ Yrs's load", "text get ms", 2.0),
    ] {
        row(what, (1, figure, OURS), Some((1, figure, &[YRS])), AtMost(limit));
    }
    for (what, figure, limit) in [
        ("Building a table ÷ SQLite's load", "table ms", 1.5),
        ("An indexed filter ÷ SQLite's", "filter ms", 1.3),
        ("… a sorted page", "page ms", 1.3),
        ("… a count by group", "groups ms", 1.3),
        ("… a search", "search ms", 1.3),
        ("`ls --where` ÷ SQLite's scan", "scan ms", 1.0),
    ] {
        row(what, (1, figure, OURS), Some((1, figure, &[SQLITE])), AtMost(limit));
    }
    row(
        "Commits with a table ÷ without",
        (1, "commits with a table /s", OURS),
        Some((1, "commits without /s", OURS)),
        AtLeast(0.7),
    );
    for (what, figure, limit) in [
        ("Own memory to read, MB", "read own MB", 32.0),
        ("Own memory to import, MB", "import own MB", 256.0),
    ] {
        row(what, (1, figure, OURS), None, AtMost(limit));
        row("… at ten times the size", (10, figure, OURS), None, AtMost(limit));
    }
    row("`agent import`, s", (1, "agent import s", OURS), None, AtMost(10.0));
    row("… peak resident MB", (1, "agent import resident MB", OURS), None, AtMost(256.0));
    row("Folder ÷ JSON", (1, "import × JSON", OURS), None, AtMost(0.45));
    row("Folder and home ÷ JSON", (1, "import folder and home × JSON", OURS), None, AtMost(2.0));
    for work in ["import", "build cache", "verify", "export"] {
        let figure = format!("{work} s");
        row(
            &format!("Time to {work}, at ten times the size ÷ at one"),
            (10, &figure, OURS),
            Some((1, &figure, OURS)),
            AtMost(12.0),
        );
    }
    table
}

/// The median, and half the range as a share of it.
fn cell(results: &Results, scale: usize, figure: &str, store: &str) -> Option<String> {
    let spread = results.get(scale, figure, store)?;
    let percent = (spread.high - spread.low) / spread.median * 50.0;
    Some(rounded(spread.median) + &if percent < 0.5 { String::new() } else { format!(" ±{percent:.0}%") })
}

/// A row for each figure that any of `columns` has. A column is a heading, a size and a store.
fn table(results: &Results, columns: &[(&str, usize, &str)], rows: &[(&str, &str)]) -> String {
    let headings: String = columns.iter().map(|column| format!(" {} |", column.0)).collect();
    let mut table = format!("| |{headings}\n|---|{}\n", "--:|".repeat(columns.len()));
    for (what, figure) in rows {
        let cells: Vec<_> =
            columns.iter().map(|&(_, scale, store)| cell(results, scale, figure, store)).collect();
        if cells.iter().any(Option::is_some) {
            let cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
            table += &format!("| {what} | {} |\n", cells.join(" | "));
        }
    }
    table
}

pub fn markdown(results: &Results) -> String {
    let beside = |scale, peers: &[&'static str]| {
        OURS.iter().chain(peers).map(|&store| (store, scale, store)).collect::<Vec<_>>()
    };
    let databases = [
        ("Import, s", "import s"),
        ("Field reads/s", "read fields /s"),
        ("… first pass", "read first fields /s"),
        ("Document reads/s", "read documents /s"),
        ("Commits/s", "commit one writer /s"),
        ("… 16 writers", "commit 16 writers /s"),
        ("Warm open, ms", "open ms"),
        ("Own MB to import", "import own MB"),
        ("Own MB to read", "read own MB"),
        ("Mapped MB to read", "read mapped MB"),
        ("Size ÷ JSON", "import × JSON"),
    ];
    let merging = [
        ("Import, s", "import s"),
        ("Open, ms", "open ms"),
        ("Open after 3 × 1,000 edits, ms", "open merging ms"),
        ("… own MB", "open merging own MB"),
        ("Size ÷ JSON", "import × JSON"),
    ];
    let alone = [
        ("Sealing the import, s", "seal s"),
        ("Building the cache, s", "build cache s"),
        ("… own MB", "build cache own MB"),
        ("Export, s", "export s"),
        ("Verification, MB/s", "verify MB/s"),
        ("BLAKE3 on the same bytes, MB/s", "verify BLAKE3 MB/s"),
        ("A new machine's first read, ms", "first read ms"),
        ("… without joining", "first read without joining ms"),
        ("… before the import is sealed", "first read, unsealed ms"),
        ("`agent import`, s", "agent import s"),
        ("… peak resident MB, mapped files included", "agent import resident MB"),
        ("`agent put`, ms", "agent put ms"),
        ("`agent get`, ms", "agent get ms"),
        ("State and cache ÷ JSON", "import home × JSON"),
    ];
    let paired = [
        ("Import, s", "paired import s"),
        ("Sealing the import, s", "paired seal s"),
        ("Folder, MB", "paired import folder MB"),
        ("Field reads/s", "paired read fields /s"),
        ("Document reads/s", "paired read documents /s"),
        ("Warm open, ms", "paired open ms"),
        ("Building the cache, s", "paired build cache s"),
        ("Commits/s", "paired commit one writer /s"),
        ("… 16 writers", "paired commit 16 writers /s"),
    ];
    let typing =
        [("Size, MB", "text size MB"), ("`get`, ms", "text get ms"), ("One more edit, ms", "text edit ms")];
    let queries = [
        ("Building the table, ms", "table ms"),
        ("An indexed filter, ms", "filter ms"),
        ("A sorted page, ms", "page ms"),
        ("A count by group, ms", "groups ms"),
        ("A search, ms", "search ms"),
        ("A filter without a table, ms", "scan ms"),
        ("Commits/s, with a table", "commits with a table /s"),
        ("… without", "commits without /s"),
    ];
    let peers = [PER_FIELD, PER_DOCUMENT].concat();
    let mut ages = String::from("| | Fresh | After ten years |\n|---|--:|--:|\n");
    for (what, figure) in [
        ("Files in the folder", "files"),
        ("Warm open, ms", "open ms"),
        ("Field reads/s", "read fields /s"),
        ("Own MB to read", "read own MB"),
        ("A new machine's first read, ms", "first read ms"),
    ] {
        let cells = ["young", "aged"]
            .map(|age| cell(results, 1, &format!("{age} {figure}"), LEAFLOG).unwrap_or_default());
        ages += &format!("| {what} | {} |\n", cells.join(" | "));
    }
    let sections = [
        ("Targets", targets(results)),
        ("A million fields", table(results, &beside(1, &peers), &databases)),
        ("Ten million fields", table(results, &beside(10, &peers), &databases)),
        ("Mergeable peers", table(results, &beside(1, &mergeable::NAMES), &merging)),
        (
            "The folder",
            table(results, &[("A million fields", 1, LEAFLOG), ("Ten million", 10, LEAFLOG)], &alone),
        ),
        ("Encryption", table(results, &beside(1, &[ENCRYPTED]), &paired)),
        ("A text after 100,000 edits", table(results, &beside(1, &[YRS]), &typing)),
        ("Queries", table(results, &beside(1, &[SQLITE]), &queries)),
        ("Five machines, ten years", ages),
    ];
    sections.map(|(title, table)| format!("### {title}\n\n{table}")).join("\n")
}
