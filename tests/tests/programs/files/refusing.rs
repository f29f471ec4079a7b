//! Disks that refuse things. A seccomp filter makes the command's own system calls fail, which needs no privilege.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use leaflog_tests::programs::{Agent, Ran, Service, World, finish};

use super::{listing, mode, names_in, stored_names, text, write, write_all};

const SYNCS: &[libc::c_long] = &[libc::SYS_fsync, libc::SYS_fdatasync];
const RENAMES: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
    libc::SYS_renameat,
    libc::SYS_renameat2,
];
/// `CAP_DAC_OVERRIDE` and `CAP_DAC_READ_SEARCH`, by which root ignores the permissions of files.
const OVERRIDES: [libc::c_ulong; 2] = [1, 2];

/// Runs a command in which these system calls fail with `errno`, and to which permissions apply even if it is root's.
fn run_refusing(agent: &Agent, calls: &[libc::c_long], errno: i32, arguments: &[&str]) -> Ran {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for call in calls {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, *call as u32, 1));
        filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let mut command = agent.command();
    // SAFETY: between fork and exec the closure only makes system calls. The one pointer that it passes is to a
    // program which outlives that call.
    unsafe {
        command.pre_exec(move || {
            let unused: libc::c_ulong = 0;
            for capability in OVERRIDES {
                // This fails for any user but root, who is the only one to have them.
                libc::prctl(libc::PR_CAPBSET_DROP, capability, unused, unused, unused);
            }
            let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            let is_set = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, unused + 1, unused, unused, unused) == 0
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as libc::c_ulong, &program)
                    == 0;
            if is_set { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        });
    }
    finish(command.args(arguments), b"")
}

/// A store that has the directory `source` at `/dir`. Its service runs, so a command writes only to its target.
fn served_store(world: &World) -> (Agent, Service) {
    let agent = world.machine("a");
    let dir = world.path("source");
    write_all(&dir, &["plain", "sub/inside", "tool"]);
    write(&dir.join("zeros"), [&[0; 10_000][..], b"between", &[0; 100_000]].concat());
    fs::set_permissions(dir.join("tool"), PermissionsExt::from_mode(0o755)).unwrap();
    agent.ok(&["file", "put", "-r", "/dir", text(&dir)]);
    let service = agent.serve(&[]);
    (agent, service)
}

#[test]
fn a_disk_without_modes_gets_every_byte_and_a_warning_for_each_program() {
    let world = World::new();
    let (agent, _service) = served_store(&world);
    let out = world.path("out");
    for _ in 0..2 {
        let calls = [libc::SYS_fchmod, libc::SYS_fchown, libc::SYS_utimensat];
        let ran = run_refusing(&agent, &calls, libc::EPERM, &["file", "get", "-r", "/dir", text(&out)]);
        assert!(ran.code == 0 && ran.stderr.lines().count() == 1, "{ran:?}");
        assert!(ran.stderr.contains("tool is written, but could not be made executable"), "{ran:?}");
        assert!(listing(&out) == listing(&world.path("source")));
    }
}

#[test]
fn a_disk_that_cannot_extend_a_file_gets_the_zeros_written() {
    let world = World::new();
    let (agent, _service) = served_store(&world);
    let out = world.path("out");
    let ran =
        run_refusing(&agent, &[libc::SYS_ftruncate], libc::EPERM, &["file", "get", "-r", "/dir", text(&out)]);
    assert!(ran.code == 0 && listing(&out) == listing(&world.path("source")), "{ran:?}");
}

#[test]
fn a_disk_without_renames_gets_new_files_and_keeps_old_ones() {
    let world = World::new();
    let (agent, _service) = served_store(&world);
    let out = world.path("out");
    let get = || run_refusing(&agent, RENAMES, libc::ENOSYS, &["file", "get", "-r", "/dir", text(&out)]);
    let ran = get();
    assert!(ran.code == 0 && listing(&out) == listing(&world.path("source")), "{ran:?}");
    assert_eq!(mode(&out.join("tool")) & 0o100, 0o100);
    write(&out.join("plain"), "older");
    let ran = get();
    assert!(ran.code == 1 && ran.stderr.contains("move it away"), "{ran:?}");
    assert_eq!((names_in(&out).len(), fs::read_to_string(out.join("plain")).unwrap()), (4, "older".into()));
}

#[test]
fn a_sync_that_fails_keeps_the_old_file() {
    let world = World::new();
    let (agent, _service) = served_store(&world);
    let out = world.path("out");
    write(&out.join("plain"), "older");
    let ran = run_refusing(&agent, SYNCS, libc::EIO, &["file", "get", "/dir/plain", text(&out)]);
    assert!(ran.code == 1 && listing(&out) == [("plain".into(), "older".into())], "{ran:?}");
    let ran = run_refusing(&agent, SYNCS, libc::EIO, &["file", "get", "-r", "/dir", text(&out)]);
    assert!(ran.code == 1 && fs::read(out.join("plain")).unwrap() == b"older", "{ran:?}");
}

#[test]
fn get_and_export_work_on_a_disk_that_cannot_sync() {
    let world = World::new();
    let (agent, mut service) = served_store(&world);
    service.process.stop();
    for errno in [libc::EINVAL, libc::ENOTSUP] {
        let out = world.path(&format!("out-{errno}"));
        let export = world.path(&format!("export-{errno}"));
        write_all(&out, &["zeros"]);
        for arguments in [
            &["file", "get", "/dir/plain", text(&out)][..],
            &["file", "get", "-r", "/dir", text(&out)],
            &["export", text(&export)],
        ] {
            let ran = run_refusing(&agent, SYNCS, errno, arguments);
            assert_eq!((ran.code, &*ran.stderr), (0, ""), "{arguments:?}");
        }
        assert!(listing(&out) == listing(&world.path("source")) && export.join("export.json").exists());
    }
}

#[test]
fn a_directory_that_cannot_be_written_does_not_stop_the_rest() {
    let world = World::new();
    let (agent, _service) = served_store(&world);
    let out = world.path("out");
    fs::create_dir_all(out.join("sub")).unwrap();
    fs::set_permissions(out.join("sub"), PermissionsExt::from_mode(0o555)).unwrap();
    let ran = run_refusing(&agent, &[], 0, &["file", "get", "-r", "/dir", text(&out)]);
    assert!(ran.code == 1 && ran.stderr.contains("sub/inside: Permission denied"), "{ran:?}");
    assert_eq!(names_in(&out), ["plain", "tool", "zeros"]);
}

#[test]
fn replace_keeps_what_is_in_a_directory_that_cannot_be_read() {
    let world = World::new();
    let (agent, _service) = served_store(&world);
    let dir = world.path("source");
    fs::remove_file(dir.join("zeros")).unwrap();
    // The first cannot be listed, and the second has names that cannot be opened.
    for mode in [0o000, 0o444] {
        fs::set_permissions(dir.join("sub"), PermissionsExt::from_mode(mode)).unwrap();
        let ran = run_refusing(&agent, &[], 0, &["file", "put", "-r", "/dir", text(&dir), "--replace"]);
        fs::set_permissions(dir.join("sub"), PermissionsExt::from_mode(0o755)).unwrap();
        assert!(ran.code == 1 && ran.stderr.contains("Permission denied"), "{ran:?}");
        assert_eq!(stored_names(&agent, "/dir"), ["plain", "sub/inside", "tool"]);
    }
}
