//! What commands and routes are told: paths, times, cursors, ranges, the options of `ls`, and those of git.
//!
//! An input is a byte that says what the text is meant to be, and the text.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use leaflog::internals::ByteRange;
use leaflog::internals::git::Client;
use leaflog::{Batch, ListOptions, Store};
use leaflog_fuzz::plant_seeds;
use leaflog_fuzz::sample::fresh;
use serde_json::json;

/// It is only read, so all inputs share it.
static STORE: LazyLock<Store> = LazyLock::new(|| {
    let store = fresh();
    store.put("/t", &json!({"a": {"n": 1.5, "o": {"": [1, {"k": "é"}]}}, "b": {"n": "x"}, "c": 7})).unwrap();
    store.add("/t", &json!({"n": -1e300})).unwrap();
    store
});

/// A parser's check, and its seeds.
type Kind = (fn(&str), &'static [&'static str]);

const KINDS: [Kind; 6] = [
    (path, &["/t/a/o/~2", "$0/a~1b~0", "/t/@0000000000000000000000000000000"]),
    (time, &["2026-09-15T13:00:00+01:00", "2026-09-16", "1w 2h ago", "458104000000000007"]),
    (cursor, &["1-0123456789abcdef0123456789abcdef"]),
    (range, &["2-5", "-3", "7-"]),
    (list, &["n\n15e-1\na\nc", "/o/~2\n[1.0,{\"k\":\"\\u00e9\"}]\n\n\nb"]),
    (git_option, &["cas \"refs/heads/\\303\\251\\\":0123456789012345678901234567890123456789\"", "depth 0"]),
];

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..)
        .zip(KINDS)
        .flat_map(|(kind, (_, texts))| texts.iter().map(move |text| [&[kind], text.as_bytes()].concat()))
}

libfuzzer_sys::fuzz_target!(init: plant_seeds("arguments", seeds()), |input: &[u8]| {
    if let [kind, text @ ..] = input {
        KINDS[usize::from(*kind) % KINDS.len()].0(&String::from_utf8_lossy(text));
    }
});

fn path(text: &str) {
    let snapshot = STORE.snapshot();
    let _ = (snapshot.etag(text), snapshot.refs(text), STORE.history(text), Batch::new().remove(text));
}

fn time(text: &str) {
    let _ = STORE.snapshot_at(text).and_then(|snapshot| snapshot.etag("/t/c"));
}

fn cursor(text: &str) {
    STORE.subscribe("/t", Some(text)).unwrap().next_timeout(Duration::ZERO).unwrap();
}

fn range(text: &str) {
    let Ok(range) = text.parse::<ByteRange>() else { return };
    for size in [0, 10, u64::MAX] {
        assert!(range.within(size).is_none_or(|bytes| bytes.start < bytes.end && bytes.end <= size));
    }
}

/// Lines of a field, its value, the keys to start after, to end before and to begin with, a direction, a filter and a cursor.
fn list(text: &str) {
    let (mut lines, mut options) = (text.split('\n').map(String::from), ListOptions::default());
    let mut next = || lines.next().filter(|line| !line.is_empty());
    options.order_by = next();
    options.filters.extend(options.order_by.clone().zip(next()));
    (options.after, options.before, options.prefix, options.reverse) =
        (next(), next(), next(), next().is_some());
    options.comparisons.extend(next().and_then(|filter| filter.parse().ok()));
    options.cursor = next();
    let (snapshot, mut listed) = (STORE.snapshot(), Vec::new());
    let mut keep = |child| {
        listed.push(child);
        Ok(())
    };
    if snapshot.list("/t", &options, &mut keep).is_ok() {
        assert_eq!(snapshot.count("/t", &options).unwrap(), listed.len());
    }
}

fn git_option(text: &str) {
    let client = Client { name: "notes", make: &|_, _| unreachable!("an option asks nothing of the store") };
    let _ = client.converse(None, &format!("option {}\n", text.replace('\n', " ")));
}
