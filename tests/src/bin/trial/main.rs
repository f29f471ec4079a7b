//! Long runs and measurements of the real programs, on Linux. Build it with `--release` to measure.

mod carrier;
mod compaction;
mod heirs;
mod large;
mod load;
mod measure;
mod soak;
mod upgrade;

use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use leaflog_tests::programs::World;

const USAGE: &str = "\
usage: trial soak|encrypted-soak syncthing|bisync|unison SECONDS [SEED]
       trial latency folder|rescans|syncthing
       trial upgrade AGENT-OF-RELEASE-1 SEEDS
       trial real-input FILE | idle FILE | steady SECONDS [new-day] | paging
       trial compaction ROWS | batch | arrival | take-over | generations
FILE is JSON Lines of objects with a \"key\" and a \"doc\". real-input, steady, generations and two kinds of latency
need syncthing, real-input also GNU time, and soak git and the tool that it names.";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args().collect();
    // Copies of this program under these names are Leaflog's programs, so all are always of one build.
    match arguments[0].rsplit('/').next() {
        Some("agent") => return leaflog::programs::agent(),
        Some("git-remote-leaflog") => return leaflog::programs::git_remote(),
        _ => {}
    }
    let programs = tempfile::tempdir().unwrap();
    let agent = programs.path().join("agent");
    fs::copy(env::current_exe().unwrap(), &agent).unwrap();
    fs::hard_link(&agent, programs.path().join("git-remote-leaflog")).unwrap();
    if run(World::running(agent), &arguments[1..]).is_none() {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    }
    println!("load average: {}", fs::read_to_string("/proc/loadavg").unwrap().trim());
    ExitCode::SUCCESS
}

/// `None` on wrong usage.
fn run(world: World, arguments: &[String]) -> Option<()> {
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [kind @ ("soak" | "encrypted-soak"), tool, seconds, ref seed @ ..] if seed.len() < 2 => {
            let seed = seed.first().map_or(Some(fastrand::u64(..)), |seed| seed.parse().ok())?;
            let length = Duration::from_secs(seconds.parse().ok()?);
            let world = world.kept_on_failure();
            soak::run(&world, carrier::named(tool, &world)?, length, seed, kind == "encrypted-soak");
        }
        ["real-input", file] => measure::real_input(&world, file),
        ["idle", file] => measure::idle(&world, file),
        ["latency", way] => measure::latency(&world, way)?,
        ["compaction", rows] => compaction::run(&world, rows.parse().ok().filter(|rows| *rows > 0)?),
        ["steady", seconds, ref start @ ..] if matches!(start, [] | ["new-day"]) => {
            measure::steady(&world, seconds.parse().ok().filter(|seconds| *seconds > 0)?, !start.is_empty())
        }
        ["upgrade", program, seeds] => {
            upgrade::run(&world, &fs::canonicalize(program).ok()?, seeds.parse().ok()?)
        }
        ["batch"] => large::batch(&world),
        ["arrival"] => large::arrival(&world),
        ["take-over"] => heirs::large(&world),
        ["generations"] => heirs::generations(&world),
        ["paging"] => measure::paging(&world),
        _ => return None,
    }
    Some(())
}
