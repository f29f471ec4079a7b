//! The readers of what users hand over: `import` with its options, and the lines of a batch.
//!
//! An input is a byte of options, a place, and the text. White space may be put in front and at that place, so
//! that short inputs also meet the edges of the reader's windows. `serde_json` says what the result must be.
#![no_main]

use leaflog::{Batch, ErrorKind, ImportFormat, ImportOptions};
use leaflog_fuzz::plant_seeds;
use leaflog_fuzz::sample::fresh;
use serde_json::Value;
use serde_json::value::RawValue;

const TEXTS: [&str; 6] = [
    "{\"id\":\"a\",\"n\":-1.5,\"s\":\"é\\n\",\"t\":true}\n{\"id\":2,\"\":null,\"l\":[1, 2]}\n",
    r#"{"id": "a/b", "n": [1.10, {"k": null}], "in": {"id": 7, "": {"\u00e9": true}}}"#,
    "\u{feff}{\"id\": 1}\r\n\r\n{\"id\": 2, \"in\": {\"$literal\": {\"$link\": \"/x\"}}}",
    r#"{"in": [{"id": 1e3}, {"id": "\ud83c\udf3f", "f": {"$file": {"size": 1}}}], "x": "y"}"#,
    r#"[{"id": "a"}, {"id": "b", "to": {"$link": "/t/a"}}]"#,
    r#"{"op": "add", "path": "/a", "value": {}} {"op": "put", "path": "$0/b", "value": {"$link": "$0"}}
       {"op": "patch", "path": "/~2", "value": {"a": null}} {"op": "test", "path": "/c"} {"op": "rm", "path": "/a"}"#,
];

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let options = [0, 1, 2, 5, 9, 10, 16, 32, 64, 69, 128];
    TEXTS.into_iter().flat_map(move |text| options.map(|options| [&[options, 1], text.as_bytes()].concat()))
}

libfuzzer_sys::fuzz_target!(init: plant_seeds("import", seeds()), |input: &[u8]| {
    if let [flags, place, text @ ..] = input {
        import(*flags, usize::from(*place).min(text.len()), text);
    }
});

fn import(flags: u8, place: usize, text: &[u8]) {
    let (is_set, mut options) = (|bit: u8| flags >> bit & 1 == 1, ImportOptions::default());
    options.key = is_set(0).then(|| "id".into());
    options.entries = is_set(1);
    options.select = is_set(2).then(|| "/in".into());
    options.format = is_set(3).then_some(ImportFormat::JsonLines);
    (options.replace, options.dry_run) = (is_set(4), is_set(5));
    let inside = if is_set(6) { 64 << 10 } else { 0 };
    let front = if is_set(7) { (1 << 20) - place - inside } else { 0 };
    let padded = [&vec![b' '; front], &text[..place], &vec![b' '; inside], &text[place..]].concat();

    let store = fresh();
    let imported = store.import("/t", &padded[..], &options);
    let stored = store.get::<Box<RawValue>>("/t").unwrap();
    assert_eq!(stored.is_some(), imported.is_ok() && !options.dry_run, "{imported:?}");

    // A plain document, without the keys that mean more than data.
    let unmarked = padded.trim_ascii().strip_prefix("\u{feff}".as_bytes()).unwrap_or(&padded);
    let wanted =
        serde_json::from_slice::<Value>(unmarked).ok().filter(|value| !value.to_string().contains('$'));
    match (flags & 0b10_1111, wanted, imported) {
        (0, Some(wanted), Ok(_)) => {
            assert_eq!(serde_json::from_str::<Value>(stored.unwrap().get()).unwrap(), wanted);
            assert_eq!(store.import("/t", &padded[..], &options).unwrap().records, 0);
        }
        (0, Some(_), Err(error)) => {
            assert!(error.kind() == ErrorKind::TooLarge || has_a_key_twice(&error), "{error}")
        }
        (0, None, Ok(_)) => {
            let text =
                str::from_utf8(&padded).unwrap().trim_matches(|letter| " \t\r\n\u{feff}".contains(letter));
            serde_json::from_str::<&RawValue>(text).expect("only JSON is accepted");
        }
        (0b1 | 0b10 | 0b1001 | 0b1010, _, Ok(_)) => same_rows(unmarked, stored.unwrap().get()),
        _ => {}
    }
    if let Ok(Ok(batch)) = str::from_utf8(text).map(Batch::from_json_lines) {
        let _ = store.commit(batch);
        store.get::<Box<RawValue>>("/").unwrap();
    }
}

fn same_rows(given: &[u8], stored: &str) {
    let values: Result<Vec<Value>, _> = serde_json::Deserializer::from_slice(given).into_iter().collect();
    let Ok(values) = values else { return };
    let rows =
        values.iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), |rows| rows));
    let mut given: Vec<_> = rows.map(Value::to_string).collect();
    // `serde_json` reads at most 127 levels, and the rows now lie one deeper.
    let Ok(stored) = serde_json::from_str::<serde_json::Map<_, _>>(stored) else { return };
    let mut stored: Vec<_> = stored.values().map(Value::to_string).collect();
    given.sort();
    stored.sort();
    assert!(given == stored || given.concat().contains('$'), "{given:?} {stored:?}");
}

fn has_a_key_twice(error: &leaflog::Error) -> bool {
    ["twice", "already used"].iter().any(|words| error.to_string().contains(words))
}
