//! The dashboard, in a real browser against real services. `docs/dashboard.md` says how to run this in Firefox, and with pictures.

/// Makes two tests of each function, one for each [`Way`](page::Way) of using the page.
macro_rules! in_both_ways {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            use crate::dashboard::{has_browser, page::Way};

            #[test]
            fn by_mouse() {
                if has_browser() {
                    super::$scenario(Way::Mouse);
                }
            }

            #[test]
            fn by_keyboard_on_a_phone() {
                if has_browser() {
                    super::$scenario(Way::Keyboard);
                }
            }
        }
    )*};
}

mod conflicts;
mod data;
mod editing;
mod files;
#[cfg(unix)]
mod liveness;
mod machines;
mod overview;
mod page;
mod past;
#[cfg(unix)]
mod repositories;
mod routes;

use leaflog_tests::programs::{Agent, Service, World, deliver, require};

use crate::browser::Make;

/// Text that would run a script, or show in bold, if it were taken for HTML.
const HTML: &str = r#"<img src=x onerror="window.ran=1"></td><b>b</b><script>window.ran=1</script>"#;
/// JSON that would change if it were parsed and printed again.
const NUMBERS: &str = r#"[1.10,12345678901234567890123,{"2":1e2,"1":[]}]"#;

fn has_browser() -> bool {
    require(Make::chosen().driver())
}

fn serve(agent: &Agent) -> Service {
    agent.serve(&["--http", "127.0.0.1:0"])
}

/// Two machines, each with a folder of its own, so that they are apart until they [`meet`](Pair::meet).
struct Pair<'w> {
    world: &'w World,
    laptop: Agent,
    desktop: Agent,
}

impl<'w> Pair<'w> {
    fn new(world: &'w World) -> Self {
        let [laptop, desktop] = ["laptop", "desktop"].map(|name| world.machine_in(name, &world.path(name)));
        Self { world, laptop, desktop }
    }

    /// Takes each one's files to the other.
    fn meet(&self) {
        for (agent, from, to) in [(&self.laptop, "laptop", "desktop"), (&self.desktop, "desktop", "laptop")] {
            let own = |name| self.world.path(name).join("machines").join(agent.id());
            agent.ok(&["sync"]);
            deliver(&own(from), &own(to), |_| true);
        }
        self.laptop.ok(&["sync"]);
        self.desktop.ok(&["sync"]);
    }
}

/// A shell in which `agent` and git's helper are the programs under test, and no variable names a home.
#[cfg(unix)]
fn shell(world: &World, agent: &Agent, line: &str) -> std::process::Command {
    let bin = world.path("programs");
    if std::fs::create_dir(&bin).is_ok() {
        for name in ["agent", "git-remote-leaflog"] {
            std::os::unix::fs::symlink(&agent.program, bin.join(name)).unwrap();
        }
    }
    let mut shell = std::process::Command::new("sh");
    shell.env_clear().env("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    shell.env("HOME", world.path("nobody")).current_dir(world.path("")).args(["-c", line]);
    shell
}
