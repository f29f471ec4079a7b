//! The example for a shell. Those in Rust are run by `examples/tests`, and those in Python and Node by `bindings/tests`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use leaflog_tests::programs::{Process, World};

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name)
}

#[test]
fn the_shell_script_deletes_an_original_only_once_another_computer_holds_it() {
    use std::{env, fs};

    let world = World::new();
    let (laptop, same_computer) = (world.machine("laptop"), world.machine("second-home"));
    let (_service, _other_service) = (laptop.serve(&[]), same_computer.serve(&[]));
    fs::create_dir(world.path("bin")).unwrap();
    std::os::unix::fs::symlink(&laptop.program, world.path("bin/agent")).unwrap();
    let archive = |seconds: &str| {
        let mut script = Command::new(example("archive.sh"));
        script.env("PATH", format!("{}:{}", world.path("bin").display(), env::var("PATH").unwrap()));
        script.env("LEAFLOG_HOME", &laptop.home).env_remove("LEAFLOG_FOLDER").env_remove("LEAFLOG_STORE");
        script.current_dir(world.path("")).args(["-my scan.pdf", "/archive/scan", seconds]);
        Process::start(script.stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let original = world.path("-my scan.pdf");
    fs::write(&original, "the only copy").unwrap();
    assert_eq!((archive("0.5").wait(), original.exists()), (4, true));

    let server = crate::other_computer(&world, &world.folder(), "server").open().unwrap();
    let mut script = archive("60");
    leaflog_tests::programs::eventually("the script to end", || {
        server.sync().unwrap();
        (!script.is_running()).then_some(())
    });
    assert_eq!((script.wait(), original.exists()), (0, false));
    assert_eq!(std::io::read_to_string(server.open_file("/archive/scan").unwrap()).unwrap(), "the only copy");

    fs::write(&original, "another scan").unwrap();
    assert_eq!((archive("60").wait(), original.exists()), (1, true));
    assert_eq!(laptop.ok(&["file", "get", "/archive/scan"]), "the only copy");
}
