//! What the tables and their search must hold.

use leaflog::{Store, Table};
use serde_json::{Value, json};

use super::{children, field};
use crate::rows;

pub const PATHS: [&str; 2] = ["/top", "/deep/down"];
const NAMES: [&str; 2] = ["top", "down"];

pub fn add_to(store: &Store) {
    for (name, path) in NAMES.into_iter().zip(PATHS) {
        let columns = Table::new(name, path).column("n").column("words").column("/inner/0:json");
        store.add_table(&columns.index(&["n", "words"]).search("words")).unwrap();
    }
}

/// What a column without a type holds.
fn as_any(value: Option<&Value>) -> Value {
    match value {
        Some(Value::Bool(value)) => json!(u8::from(*value)),
        Some(container @ (Value::Array(_) | Value::Object(_))) => json!(container.to_string()),
        other => other.cloned().unwrap_or_default(),
    }
}

/// Returns how many rows it has compared.
pub fn check(store: &Store) -> usize {
    let mut compared = 0;
    for (name, path) in NAMES.into_iter().zip(PATHS) {
        let children = children(store, path).unwrap_or_default();
        let row = |(key, child): (&String, &Value)| {
            let [n, words] = ["n", "words"].map(|name| as_any(field(child, name)));
            json!([key, format!("{path}/{key}"), child, n, words, field(child, "/inner/0")])
        };
        assert_eq!(
            rows(store, &format!("SELECT * FROM {name} ORDER BY key")),
            Value::from_iter(children.iter().map(row))
        );

        let keys_where = |is_meant: &dyn Fn(&Value) -> bool| {
            Value::from_iter(
                children.iter().filter(|(_, child)| is_meant(child)).map(|(key, _)| json!([key])),
            )
        };
        let has_milk = |child: &Value| {
            as_any(field(child, "words")).as_str().is_some_and(|words| words.contains("milk"))
        };
        assert_eq!(
            rows(store, &format!("SELECT key FROM {name}_search('milk') ORDER BY key")),
            keys_where(&has_milk)
        );
        let is_one = |child: &Value| as_any(field(child, "n")) == 1;
        assert_eq!(
            rows(store, &format!("SELECT key FROM {name} WHERE n = 1 ORDER BY key")),
            keys_where(&is_one)
        );
        compared += children.len();
    }
    compared
}
