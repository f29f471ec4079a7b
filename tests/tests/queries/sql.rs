//! What a query may do, and how names and values come through it.

use std::time::Duration;

use leaflog::{ErrorKind, Query, Store, Table};
use leaflog_tests::programs::{World, files_in};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{open, rows, try_rows};

fn with_tasks(world: &World) -> Store {
    let store = open(world, "a");
    store.put("/tasks", &json!({"a": {"title": "Milk", "n": 1}, "b": {"title": "Tea", "n": 2}})).unwrap();
    store.add_table(&Table::new("tasks", "/tasks").column("title").column("n").search("title")).unwrap();
    store
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: leaflog::Result<T>, kind: ErrorKind, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[test]
fn a_query_changes_nothing_and_reaches_no_other_file() {
    let world = World::new();
    let store = with_tasks(&world);
    let other = world.path("other.sqlite");
    let (attach, copy) =
        (format!("ATTACH '{}' AS other", other.display()), format!("VACUUM INTO '{}'", other.display()));
    for sql in [
        &attach,
        &copy,
        "DELETE FROM tasks",
        "UPDATE tasks SET n = 0 RETURNING key",
        "DROP TABLE tasks",
        "CREATE TEMP VIEW tasks AS SELECT 1",
        "INSERT INTO tasks_search(tasks_search) VALUES('delete-all')",
        "BEGIN",
        "PRAGMA journal_mode = DELETE",
        "PRAGMA case_sensitive_like = true",
        "SELECT * FROM pragma_database_list",
        "SELECT load_extension('other')",
        "SELECT fts3_tokenizer('simple')",
    ] {
        assert_fails(try_rows(&store, &Query::new(sql)), ErrorKind::Refused, "can only read");
    }
    assert!(!other.exists());
    assert_eq!(rows(&store, "SELECT key, n FROM tasks WHERE title LIKE 'milk'"), json!([["a", 1]]));
    assert_eq!(rows(&store, "SELECT count(*) FROM pragma_table_info('tasks');"), json!([[5]]));
}

#[test]
fn a_query_that_is_not_understood_is_refused_with_the_cause() {
    let world = World::new();
    let store = with_tasks(&world);
    for (query, cause) in [
        (Query::new(" -- nothing"), "empty"),
        (Query::new("SELECT 1; SELECT 2"), "several"),
        (Query::new("SELECT 1\0; DELETE FROM tasks"), "NUL"),
        (Query::new("SELEC 1"), "syntax error"),
        (Query::new("SELECT * FROM task"), "table list"),
        (Query::new(r#"SELECT "titel" FROM tasks"#), "no such column"),
        (Query::new("SELECT ?, ?").bind(&1).unwrap(), "given 1"),
        (Query::new("SELECT 1").bind(&1).unwrap(), "given 1"),
        (Query::new("SELECT :due"), ":due has no value"),
        (Query::new("SELECT 1").bind_named("due", &1).unwrap(), "no parameter :due"),
    ] {
        assert_fails(try_rows(&store, &query), ErrorKind::Invalid, cause);
    }
    assert_fails(
        store.sql(&Query::new("SELECT 1 AS a, 2 AS a"), &mut |_: Value| Ok(())),
        ErrorKind::Invalid,
        "rename one",
    );
    assert_fails(
        store.sql(&Query::new("SELECT title FROM tasks"), &mut |(_,): (u8,)| Ok(())),
        ErrorKind::Invalid,
        "column title",
    );
}

#[test]
fn an_endless_query_is_stopped_and_the_next_one_runs() {
    let world = World::new();
    let store = with_tasks(&world);
    let endless = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers) SELECT max(n) FROM numbers";
    let query = Query::new(endless).time_limit(Duration::from_millis(50));
    assert_fails(try_rows(&store, &query), ErrorKind::Refused, "time limit");
    assert_eq!(rows(&store, &endless.replace("FROM numbers)", "FROM numbers LIMIT 9999)")), json!([[9999]]));
}

#[test]
fn a_slow_reader_is_stopped_at_the_time_limit_too() {
    let world = World::new();
    let store = with_tasks(&world);
    let query = Query::new("SELECT key FROM json_each(?)").bind(&vec![0; 100]).unwrap();
    let mut dawdle = |_: Value| {
        std::thread::sleep(Duration::from_millis(5));
        Ok(())
    };
    assert_fails(
        store.sql(&query.time_limit(Duration::from_millis(20)), &mut dawdle),
        ErrorKind::Refused,
        "time limit",
    );
}

#[test]
fn keys_fields_and_table_names_stay_text() {
    let world = World::new();
    let store = with_tasks(&world);
    let names = [
        r#"x"); DROP TABLE tasks; --"#,
        "it's",
        "a b",
        "select",
        "excluded",
        "target",
        "new",
        "[`]",
        "%s?1",
        "ü😀",
        "'",
    ];
    for (number, name) in names.into_iter().enumerate() {
        let (path, key) = (format!("/odd/{number}"), format!("{name}\0\n"));
        let field = format!("{name} too");
        store.add_table(&Table::new(name, &path).column(&field).index(&[&field]).search(&field)).unwrap();
        store.put(&path, &json!({"first": {&field: "old"}, &key: {&field: "old"}})).unwrap();
        assert_eq!(rows(&store, "SELECT count(*) FROM tasks"), json!([[2]]));
        store.patch(&path, &json!({"first": null, &key: {&field: format!("new {name}")}})).unwrap();

        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let (table, search) = (quoted(name), quoted(&format!("{name}_search")));
        let query =
            Query::new(&format!("SELECT {} FROM {table} WHERE key = ?", quoted(&field))).bind(&key).unwrap();
        assert_eq!(try_rows(&store, &query).unwrap(), json!([[format!("new {name}")]]));
        assert_eq!(rows(&store, &format!("SELECT key FROM {search}('old OR new')")), json!([[key]]));
    }
    names.iter().for_each(|name| store.remove_table(name).unwrap());
    assert_eq!(store.tables().unwrap().len(), 1);
}

#[test]
fn each_type_of_column_holds_what_the_manual_says() {
    let world = World::new();
    let store = open(&world, "a");
    let types = ["any", "integer", "real", "boolean", "text", "json"];
    let table =
        types.iter().fold(Table::new("t", "/t"), |table, kind| table.column(&format!("as_{kind}=v:{kind}")));
    store.add_table(&table).unwrap();
    for (value, expected) in [
        (json!("42"), json!(["42", 42, 42.0, 42, "42", "42"])),
        (json!("tea"), json!(["tea", "tea", "tea", "tea", "tea", "tea"])),
        (json!(true), json!([1, 1, 1.0, true, "true", true])),
        (json!(1.5), json!([1.5, 1.5, 1.5, 1.5, "1.5", 1.5])),
        (json!([1]), json!(["[1]", "[1]", "[1]", "[1]", "[1]", [1]])),
        (json!(null), json!([null, null, null, null, null, null])),
    ] {
        store.put("/t/row/v", &value).unwrap();
        assert_eq!(
            rows(&store, "SELECT as_any, as_integer, as_real, as_boolean, as_text, as_json FROM t")[0],
            expected
        );
    }

    #[derive(Deserialize)]
    struct Row {
        as_text: String,
        doc: Box<RawValue>,
    }
    let digits = "123456789012345678901234567890";
    store.put("/t/row/v", &digits.parse::<u128>().unwrap()).unwrap();
    let mut found = Vec::new();
    let mut keep = |row: Row| {
        found.extend([row.as_text, row.doc.get().to_owned()]);
        Ok(())
    };
    assert!(store.sql(&Query::new("SELECT * FROM t"), &mut keep).unwrap().complete);
    assert_eq!(found, [digits.to_owned(), format!(r#"{{"v":{digits}}}"#)]);
}

#[test]
fn a_table_that_cannot_be_made_is_refused_and_the_others_stay() {
    let world = World::new();
    let store = with_tasks(&world);
    let table = || Table::new("tasks", "/tasks");
    for (table, cause) in [
        (Table::new("", "/t"), "empty"),
        (Table::new("a\0b", "/t"), "control character"),
        (Table::new("leaflog_tables", "/t"), "cannot start with"),
        (Table::new("sqlite_x", "/t"), "reserved"),
        (Table::new("tasks_search", "/t"), "already exists"),
        (Table::new("t", "tasks"), "/"),
        (table().column("og:title"), "og:title:any"),
        (table().column("Path"), "my_Path=Path"),
        (table().column("a").column("A"), "duplicate column"),
        (table().column("/a//b"), "not a field"),
        (table().index(&["due"]), "no column"),
        (table().index(&[]), "at least one"),
        (table().column("rank").search("rank"), "reserved"),
    ] {
        assert_fails(store.add_table(&table), ErrorKind::Invalid, cause);
    }
    assert_fails(store.remove_table("task"), ErrorKind::NotFound, "no table");
    assert_eq!(rows(&store, "SELECT key FROM tasks_search('tea')"), json!([["b"]]));
}

#[test]
fn a_table_belongs_to_its_machine_and_can_be_defined_anew() {
    let world = World::new();
    let table = with_tasks(&world).tables().unwrap().remove(0);
    assert!(open(&world, "b").tables().unwrap().is_empty());
    assert!(files_in(&world.folder()).iter().all(|file| !file.to_string_lossy().contains("tables")));

    let store = open(&world, "a");
    assert!(!store.add_table(&table).unwrap());
    let all = "SELECT * FROM tasks WHERE key = 'a'";
    assert_eq!(rows(&store, all), json!([["a", "/tasks/a", {"title": "Milk", "n": 1}, "Milk", 1]]));
    assert!(store.add_table(&Table::new("Tasks", "/tasks").column("n")).unwrap());
    assert_eq!(rows(&store, all), json!([["a", "/tasks/a", {"title": "Milk", "n": 1}, 1]]));
    store.remove_table("tasks").unwrap();
    assert_fails(try_rows(&store, &Query::new(all)), ErrorKind::Invalid, "no such table");
    assert_eq!(store.get("/tasks/a/n").unwrap(), Some(1));
}
