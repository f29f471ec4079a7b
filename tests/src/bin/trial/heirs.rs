//! Measures take-overs: what ten of them leave behind, and the memory that a large one needs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use leaflog_tests::git::noise;
use leaflog_tests::programs::{Agent, World, eventually, files_in};
use leaflog_tests::syncthing::Mesh;
use serde_json::{Map, Value, json};

use crate::measure::{peak_memory, time};

const GENERATIONS: usize = 10;
const ROWS_OF_EACH: usize = 2000;
const FIELDS: usize = 10;
const OPENINGS: usize = 301;

fn folder_bytes(folder: &Path) -> u64 {
    files_in(&folder.join("machines")).iter().map(|file| file.metadata().unwrap().len()).sum()
}

/// Imports rows of seeded words beneath `path`, as keys or as entries.
fn import(world: &World, agent: &Agent, path: &str, rows: std::ops::Range<usize>, as_entries: bool) {
    let line = |number: usize| {
        let mut rng = fastrand::Rng::with_seed(number as u64);
        let field = |field| (format!("field{field}"), json!(format!("value {}", rng.u32(..100_000))));
        format!(
            "{}\n",
            json!({"key": number.to_string(), "row": Value::Object((0..FIELDS).map(field).collect::<Map<_, _>>())})
        )
    };
    let file = world.path("rows.jsonl");
    fs::write(&file, rows.map(line).collect::<String>()).unwrap();
    let naming: &[&str] = if as_entries { &["--entries"] } else { &["--key", "key"] };
    agent.ok(&[&["import", path, file.to_str().unwrap(), "--select", "/row"], naming].concat());
}

/// Ten laptops follow each other beside one desktop that stays. Each adds keys, entries and a file, and takes over and forgets
/// the one before it. The result is compared with a new store into which its export has been loaded.
pub fn generations(world: &World) {
    let mut mesh = Mesh::new(&world.path("mesh"), 2, 1);
    (0..2).for_each(|number| mesh.start(number));
    let [desktops_folder, laptops_folder] = [0, 1].map(|number| mesh.devices[number].folder.clone());
    let desktop = world.machine_in("desktop", &desktops_folder);
    desktop.configure(&mesh.devices[0].rescan_config());
    let service = desktop.serve(&[]);
    let mut last = None;
    for number in 0..=GENERATIONS {
        let laptop = world.machine_in(&format!("laptop{number}"), &laptops_folder);
        laptop.configure(&mesh.devices[1].rescan_config());
        let _service = laptop.serve(&[]);
        if let Some(dead) = number.checked_sub(1).map(|dead| format!("laptop{dead}")) {
            eventually("the take-over", || {
                (laptop.run(&["machine", "take-over", &dead]).code == 0).then_some(())
            });
            laptop.ok(&["wait", "--peer", "desktop", "--timeout", "120"]);
            eventually("the forgetting", || {
                (laptop.run(&["machine", "forget", &dead]).code == 0).then_some(())
            });
        }
        if number < GENERATIONS {
            let rows = number * ROWS_OF_EACH..(number + 1) * ROWS_OF_EACH;
            import(world, &laptop, "/keys", rows.clone(), false);
            import(world, &laptop, "/entries", rows, true);
            assert_eq!(
                laptop
                    .run_with(
                        &["file", "put", &format!("/files/{number}"), "-"],
                        noise(number as u64, 20_000)
                    )
                    .code,
                0
            );
        }
        laptop.ok(&["seal"]);
        laptop.ok(&["wait", "--peer", "desktop", "--timeout", "120"]);
        last = Some(laptop);
    }
    let laptop = last.unwrap();
    drop(service);
    eventually("the folders to agree", || {
        (folder_bytes(&desktops_folder) == folder_bytes(&laptops_folder)).then_some(())
    });
    assert!(mesh.conflict_copies().is_empty());
    drop(mesh);
    let tree = desktop.ok(&["get", "/"]);
    assert!(laptop.ok(&["get", "/"]) == tree);
    desktop.ok(&["doctor"]);

    let export = world.path("export");
    desktop.ok(&["export", export.to_str().unwrap()]);
    let [fresh_laptop, fresh_desktop] = ["fresh-laptop", "fresh-desktop"].map(|name| world.machine(name));
    fresh_laptop.ok(&["load", export.to_str().unwrap(), "--keep-names"]);
    fresh_laptop.ok(&["seal"]);
    fresh_desktop.ok(&["sync"]);
    assert!(fresh_desktop.ok(&["get", "/"]) == tree);
    let (aged, fresh) = (folder_bytes(&desktops_folder), folder_bytes(&world.folder()));
    println!("folder: {aged} bytes, {:.3} times a fresh store's {fresh}", aged as f64 / fresh as f64);
    compare_openings("warm `get`", [&desktop, &fresh_desktop]);
    let first_read =
        |name: &str, folder: &Path| time(|| drop(world.machine_in(name, folder).ok(&["get", "/keys/7"])));
    let (aged, fresh) = (first_read("late", &desktops_folder), first_read("fresh-late", &world.folder()));
    println!(
        "joining and a first `get`: {aged:.0?}, {:.2} times a fresh store's",
        aged.as_secs_f64() / fresh.as_secs_f64()
    );
}

/// The two take turns, so that both meet the same noise.
fn compare_openings(what: &str, agents: [&Agent; 2]) {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..OPENINGS {
        for (agent, times) in agents.iter().zip(&mut times) {
            times.push(time(|| drop(agent.ok(&["get", "/keys/7"]))));
        }
    }
    let [aged, fresh]: [Duration; 2] = times.map(|mut times| *times.select_nth_unstable(OPENINGS / 2).1);
    println!(
        "{what}: median {aged:.2?}, {:.2} times a fresh store's {fresh:.2?}",
        aged.as_secs_f64() / fresh.as_secs_f64()
    );
}

/// One machine takes over a million fields, half of them in entries.
pub fn large(world: &World) {
    let (dead, heir) = (world.machine("dead"), world.machine("heir"));
    import(world, &dead, "/keys", 0..50_000, false);
    import(world, &dead, "/entries", 0..50_000, true);
    dead.ok(&["seal"]);
    let tree = heir.ok(&["get", "/"]);
    let mut own = 0.0;
    let took = time(|| {
        let mut take_over = heir.start(&["machine", "take-over", "dead"]);
        own = peak_memory(take_over.id(), || take_over.is_running());
        assert_eq!(take_over.wait(), 0);
    });
    println!("take-over of a million fields: {took:.1?}, at most {own:.0} MB of its own");
    println!("forgetting: {:.1?}", time(|| drop(heir.ok(&["machine", "forget", "dead"]))));
    assert!(world.machine("late").ok(&["get", "/"]) == tree);
}
