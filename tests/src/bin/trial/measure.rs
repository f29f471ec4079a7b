//! Measures the `agent` program and its service from outside, on Linux.
//!
//! It prints figures and checks answers. It judges no speed.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use leaflog_tests::programs::{Agent, Process, Service, World, files_in, fingerprint, finish};
use leaflog_tests::syncthing::Mesh;

pub const HTTP: &[&str] = &["--http", "127.0.0.1:0"];

fn import_of(file: &str) -> [&str; 7] {
    ["import", "/packages", file, "--key", "key", "--select", "/doc"]
}

/// One machine imports, three edit, and a fourth joins late, all over Syncthing.
pub fn real_input(world: &World, file: &str) {
    let mut mesh = Mesh::new(&world.path("mesh"), 4, 10);
    (0..3).for_each(|number| mesh.start(number));
    let join = |mesh: &Mesh, number: usize| {
        let agent = world.machine_in(&format!("m{number}"), &mesh.devices[number].folder);
        agent.configure(&mesh.devices[number].rescan_config());
        agent
    };
    let mut agents: Vec<_> = (0..3).map(|number| join(&mesh, number)).collect();

    let mut import = Command::new("time");
    import
        .args(["-f", "%e s, peak resident %M KiB"])
        .arg(&agents[0].program)
        .arg("--home")
        .arg(&agents[0].home);
    let imported = finish(import.args(import_of(file)), b"");
    assert_eq!(imported.code, 0, "{imported:?}");
    println!("import: {}", imported.stderr.lines().last().unwrap());

    let started = Instant::now();
    let mut services: Vec<_> = agents.iter().map(|agent| agent.serve(&[])).collect();
    let reach = |agents: &[Agent], from: usize| {
        for peer in (0..agents.len()).filter(|peer| *peer != from) {
            agents[from].ok(&["wait", "--peer", &format!("m{peer}"), "--timeout", "600"]);
        }
    };
    reach(&agents, 0);
    println!("until both others hold the import: {:.1?}", started.elapsed());

    let keys = agents[0].ok(&["ls", "/packages", "--limit", "300", "--json"]);
    let paths: Vec<_> =
        keys.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()).collect();
    let paths: Vec<_> = paths.iter().map(|child| child["path"].as_str().unwrap()).collect();
    let (removed, edited) = paths.split_at(3);
    for (number, agent) in agents.iter().enumerate() {
        let edit = |path| serde_json::json!({"op": "patch", "path": path, "value": {format!("m{number}"): true, "last": number}});
        let lines: String = edited.iter().map(|path| format!("{}\n", edit(path))).collect();
        assert_eq!(agent.run_with(&["batch"], lines).code, 0);
        agent.ok(&["rm", removed[number]]);
    }
    println!("until all three hold all edits: {:.1?}", time(|| (0..3).for_each(|from| reach(&agents, from))));
    agents[0].ok(&["seal"]);

    let late = time(|| {
        mesh.start(3);
        agents.push(join(&mesh, 3));
        services.push(agents[3].serve(&[]));
        (0..3).for_each(|from| reach(&agents, from));
        agents[3].ok(&["wait", "--timeout", "600"]);
    });
    println!("until a fourth that joins late is complete: {late:.1?}");

    let tree = agents[0].ok(&["get", "/"]);
    for agent in &agents {
        agent.ok(&["wait", "--timeout", "600"]);
        assert!(agent.ok(&["get", "/"]) == tree, "{} reads another tree", agent.home.display());
        let fields = ["m0=true", "m1=true", "m2=true"].map(|field| ["--where", field]).concat();
        assert_eq!(agent.json(&[&["ls", "/packages", "--count"], &fields[..]].concat()), edited.len());
        removed.iter().for_each(|path| drop(agent.fails(&["get", path], 3, "")));
    }
    assert!(mesh.conflict_copies().is_empty());
    let documents = agents[3].json(&["ls", "/packages", "--count"]);
    println!("all four read the same {} bytes ({documents} documents); no conflict copy", tree.len());
    let files = files_in(&mesh.devices[0].folder);
    let bytes: u64 = files.iter().map(|file| file.metadata().unwrap().len()).sum();
    let ratio = bytes as f64 / Path::new(file).metadata().unwrap().len() as f64;
    println!("folder: {bytes} bytes in {} files, {ratio:.2} times the JSON", files.len());
}

/// Two services on the data: one took the import, and the other built its cache from the folder.
pub fn idle(world: &World, file: &str) {
    let (writer, reader) = (world.machine("writer"), world.machine("reader"));
    let services = [writer.serve(&[]), reader.serve(&[])];
    writer.ok(&import_of(file));
    writer.ok(&["wait", "--peer", "reader"]);
    thread::sleep(Duration::from_secs(30));
    let written = || [world.folder(), writer.home.clone(), reader.home.clone()].map(|dir| fingerprint(&dir));
    let (files, ticks) = (written(), services.each_ref().map(cpu_ticks));
    let period = time(|| thread::sleep(Duration::from_secs(60)));
    for ((name, service), before) in ["writer", "reader"].iter().zip(&services).zip(ticks) {
        // A tick is 10 ms, so ticks a second are percent.
        let percent = (cpu_ticks(service) - before) as f64 / period.as_secs_f64();
        let [own, mapped] = ["RssAnon", "RssFile"].map(|field| megabytes(service.process.id(), field));
        println!(
            "idle {name}: {percent:.3}% of a core, {own:.1} MB of its own, {mapped:.1} MB of mapped files"
        );
    }
    println!("folder and homes unchanged over {period:.0?}: {}", written() == files);

    drop(services);
    let first = reader.ok(&["ls", "/packages", "--limit", "1"]);
    let get = || report_times(101, || drop(reader.ok(&["get", &format!("/packages/{}", first.trim())])));
    println!("starting the program: {}", report_times(101, || drop(reader.ok(&["--version"]))));
    println!("warm `get` without a service: {}", get());
    let _service = reader.serve(&[]);
    println!("warm `get` through a service: {}", get());
}

/// From the start of a write on one service to its event at a watcher on another. `None` for an unknown `way`.
pub fn latency(world: &World, way: &str) -> Option<()> {
    let (rounds, pause_ms) = match way {
        "folder" => (101, 100),
        "rescans" => (21, 1300),
        "syncthing" => (7, 1300),
        _ => return None,
    };
    let mut mesh = (way != "folder").then(|| Mesh::new(&world.path("mesh"), 2, 10));
    let [writer, reader] = [0, 1].map(|number| {
        let Some(mesh) = &mut mesh else { return world.machine(&format!("m{number}")).serve(HTTP) };
        mesh.start(number);
        let agent = world.machine_in(&format!("m{number}"), &mesh.devices[number].folder);
        if way == "rescans" {
            agent.configure(&mesh.devices[number].rescan_config());
        }
        agent.serve(HTTP)
    });
    let events = reader.events("/v1/watch/n", &[]);
    let mut times = Vec::new();
    for round in 0..=rounds {
        times.push(time(|| {
            assert_eq!(writer.request("PUT", "/v1/data/n", &[], round.to_string()).status, 200);
            while events.event()["changes"][0]["value"] != round {}
        }));
        thread::sleep(Duration::from_millis(pause_ms));
    }
    // The first write also brings the machine and the day.
    println!("{way}: {}", summary(times.split_off(1)));
    Some(())
}

/// How far a reader is behind a machine that writes 20 times a second, over Syncthing as it is installed.
/// With `new_day`, the writing starts a day.
pub fn steady(world: &World, seconds: u32, new_day: bool) {
    let mut mesh = Mesh::new(&world.path("mesh"), 2, 10);
    let agents = [0, 1].map(|number| {
        mesh.start(number);
        world.machine_in(&format!("m{number}"), &mesh.devices[number].folder)
    });
    let [writer, reader] = agents.each_ref().map(|agent| agent.serve(HTTP));
    if new_day {
        agents[0].ok(&["put", "/earlier", "1"]);
        agents[0].ok(&["seal"]);
    }
    agents[0].ok(&["wait", "--peer", "m1", "--timeout", "120"]);
    let (events, writes) = (reader.events("/v1/watch/n", &[]), 20 * seconds as usize);
    let (written, arrived) = thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let started = Instant::now();
            let write = |number: usize| {
                let due = started + Duration::from_millis(50) * number as u32;
                thread::sleep(due.saturating_duration_since(Instant::now()));
                assert_eq!(writer.request("PUT", &format!("/v1/data/n/{number}"), &[], "true").status, 200);
                Instant::now()
            };
            (0..writes).map(write).collect::<Vec<_>>()
        });
        let mut arrived = BTreeMap::<usize, Instant>::new();
        while arrived.len() < writes {
            let event = events.event();
            let changes = event["changes"].as_array().into_iter().flatten();
            let objects = changes.clone().map(|change| &change["value"]).chain([&event["value"]]);
            let keys = objects.filter_map(|value| value.as_object()).flat_map(|object| object.keys());
            let named = changes.filter_map(|change| change["path"].as_str()?.strip_prefix("/n/"));
            for key in named.chain(keys.map(String::as_str)) {
                arrived.entry(key.parse().unwrap()).or_insert_with(Instant::now);
            }
        }
        (writing.join().unwrap(), arrived)
    });
    let delays: Vec<_> =
        arrived.values().zip(&written).map(|(arrived, written)| *arrived - *written).collect();
    let late = delays.iter().filter(|delay| delay.as_secs() >= 25).count();
    let took = written[writes - 1] - written[0];
    println!("{writes} writes in {took:.1?}; each arrived after: {}", summary(delays));
    println!("{late} of them took over 25 s");
    println!("the folder has {} files", files_in(&mesh.devices[0].folder).len());
    assert!(mesh.conflict_copies().is_empty());
}

/// A page from the middle of a million children, against one from a hundred; and `get /`.
pub fn paging(world: &World) {
    let agent = world.machine("a");
    for (path, children) in [("/few", 100), ("/many", 1_000_000)] {
        let file = world.path("rows.jsonl");
        fs::write(
            &file,
            (0..children).map(|number| format!("{{\"key\":\"{number:07}\"}}\n")).collect::<String>(),
        )
        .unwrap();
        agent.ok(&["import", path, file.to_str().unwrap(), "--key", "key"]);
    }
    let stream_root = |watched: Option<u32>| {
        let mut get = Process::start(agent.command().args(["get", "/"]).stdout(Stdio::piped()));
        let (pid, mut stdout) = (watched.unwrap_or(get.id()), get.child.stdout.take().unwrap());
        let reading = thread::spawn(move || io::copy(&mut stdout, &mut io::sink()).unwrap());
        let mut peak = 0.0;
        let took = time(|| peak = peak_memory(pid, || !reading.is_finished()));
        assert_eq!(get.wait(), 0);
        format!("{} bytes in {took:.1?}, at most {peak:.1} MB of its own", reading.join().unwrap())
    };
    println!("`get /` without a service: {}", stream_root(None));
    let service = agent.serve(HTTP);
    println!("`get /` in the service: {}", stream_root(Some(service.process.id())));
    for (path, middle) in [("few", 25), ("many", 500_000), ("few", 25), ("many", 500_000)] {
        let url = format!("/v1/list/{path}?after={middle:07}&limit=50&values=true");
        assert_eq!(service.get(&url).json()[49]["key"], format!("{:07}", middle + 50));
        println!("50 from the middle of /{path}: {}", report_times(501, || drop(service.get(&url))));
    }
}

pub fn time(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

fn report_times(rounds: usize, work: impl Fn()) -> String {
    summary((0..rounds).map(|_| time(&work)).collect())
}

pub fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    let [low, median, high, worst] = [10, 50, 90, 100].map(at);
    format!("median {median:.2?} (10% {low:.2?}, 90% {high:.2?}, at worst {worst:.2?}, of {})", times.len())
}

/// The most memory of its own, in MB, that a process is seen to have for as long as `goes_on` holds.
pub fn peak_memory(pid: u32, mut goes_on: impl FnMut() -> bool) -> f64 {
    let mut peak = 0f64;
    while goes_on() {
        peak = peak.max(megabytes(pid, "RssAnon"));
        thread::sleep(Duration::from_millis(2));
    }
    peak
}

/// A field of the process's status; 0 once it has ended.
pub fn megabytes(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes =
        status.lines().find(|line| line.starts_with(field)).and_then(|line| line.split_whitespace().nth(1));
    kibibytes.map_or(0.0, |text| text.parse::<f64>().unwrap() * 1024.0 / 1e6)
}

/// User and system time so far.
fn cpu_ticks(service: &Service) -> u64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", service.process.id())).unwrap();
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}
