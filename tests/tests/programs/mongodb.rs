//! Importing what `mongoexport` writes.

use leaflog_tests::programs::World;
use serde_json::json;

#[test]
fn plain_and_typed_ids_name_the_rows_of_one_export() {
    let world = World::new();
    let agent = world.machine("a");
    let ids = [
        (json!(1), "1"),
        (json!({"$date": {"$numberLong": "1700000000000"}}), "1700000000000"),
        (json!({"$numberInt": "2"}), "2"),
        (json!({"$date": "2024-01-02T03:04:05Z"}), "2024-01-02T03:04:05Z"),
        (json!({"$oid": "65a1b2c3d4e5f60718293a4b"}), "65a1b2c3d4e5f60718293a4b"),
        (json!({"$numberLong": "9007199254740993"}), "9007199254740993"),
        (json!({"$binary": {"base64": "ab/+", "subType": "04"}}), "ab/+"),
        (json!({"$binary": "b2xk", "$type": "03"}), "b2xk"),
        (json!("text"), "text"),
    ];
    let rows = ids.iter().map(|(id, _)| json!({"_id": id}));
    let expected: serde_json::Value = ids.iter().map(|(id, key)| (*key, json!({"_id": id}))).collect();
    let lines: String = rows.clone().map(|row| format!("{row}\n")).collect();
    let array = format!("{:#}", serde_json::Value::from_iter(rows));
    for (path, input) in [("/lines", lines), ("/array", array)] {
        let ran = agent.run_with(&["import", path, "-", "--key", "_id"], input);
        assert_eq!(ran.code, 0, "{ran:?}");
        assert_eq!(agent.json(&["get", path]), expected);
    }
}

#[test]
fn an_id_of_several_fields_or_one_that_repeats_is_refused_with_its_line() {
    let world = World::new();
    let agent = world.machine("a");
    for (id, cause) in [
        (r#"{"day": 1, "shop": 2}"#, r#"it has "day", "shop", so give --key a /pointer"#),
        (r#"{"$oid": "a", "more": 1}"#, "is an object"),
        (r#"{"$oid": null}"#, "is an object"),
        (r#"{"$numberLong": "1"}"#, "already used on line 1"),
    ] {
        let ran = agent.run_with(
            &["import", "/rows", "-", "--key", "_id"],
            format!("{{\"_id\": 1}}\n{{\"_id\": {id}}}"),
        );
        assert!(ran.code == 1 && ran.stderr.contains("line 2") && ran.stderr.contains(cause), "{ran:?}");
    }
    agent.fails(&["get", "/rows"], 3, "nothing is at");
}
