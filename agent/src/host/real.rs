//! The host that programs run on: the operating system's files, clock and randomness.

use std::fs::{self, Metadata, OpenOptions, TryLockError};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
#[cfg(windows)]
use std::os::windows::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use leaflog_format::Time;

use super::forks::NotForChildren;
use super::refusals::{best_sync, sync_dir, while_held};
use super::{Clock, File, FileKind, Fs, Host, Lock, Mapped, Mapping, Random, Stat};

impl Host {
    /// The computer that this program runs on.
    pub fn real() -> Host {
        let system = Arc::new(System { started: Instant::now() });
        let id = super::computer_id::look_up();
        Host { fs: system.clone(), clock: system.clone(), random: system, id }
    }
}

struct System {
    started: Instant,
}

impl Clock for System {
    fn now(&self) -> Time {
        Time(since_1970(SystemTime::now()).as_micros() as u64)
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn pause(&self, length: Duration) {
        std::thread::sleep(length);
    }
}

impl Random for System {
    fn fill(&self, bytes: &mut [u8]) -> io::Result<()> {
        getrandom::fill(bytes).map_err(|error| io::Error::other(error.to_string()))
    }
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[derive(PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

fn open(path: &Path, access: Access) -> io::Result<fs::File> {
    let write = access == Access::Write;
    let mut options = OpenOptions::new();
    options.read(true).write(write).create(write).truncate(false);
    // Without O_NONBLOCK, opening a pipe that stands in a file's place would wait for ever.
    #[cfg(unix)]
    options.custom_flags(libc::O_NONBLOCK | if write { libc::O_NOFOLLOW } else { 0 });
    #[cfg(windows)]
    if write && fs::symlink_metadata(path).is_ok_and(|found| found.is_symlink()) {
        return Err(io::Error::other("a link stands in the file's place"));
    }
    options.open(path)
}

fn describe(found: Metadata) -> Stat {
    let kind = match found.file_type() {
        kind if kind.is_file() => FileKind::File,
        kind if kind.is_dir() => FileKind::Dir,
        _ => FileKind::Other,
    };
    let modified_ns = found.modified().map_or(0, |time| since_1970(time).as_nanos() as u64);
    let stat = Stat { kind, len: found.len(), allocated: found.len(), modified_ns, changed_ns: 0, inode: 0 };
    #[cfg(unix)]
    let stat = {
        let changed_ns = found.ctime().wrapping_mul(1_000_000_000).wrapping_add(found.ctime_nsec());
        Stat { allocated: found.blocks() * 512, changed_ns: changed_ns as u64, inode: found.ino(), ..stat }
    };
    stat
}

impl Fs for System {
    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(open(path, Access::Read)?))
    }

    fn open_write(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(open(path, Access::Write)?))
    }

    fn stat(&self, path: &Path) -> io::Result<Stat> {
        fs::symlink_metadata(path).map(describe)
    }

    #[cfg(target_os = "linux")]
    fn measure(&self, path: &Path) -> io::Result<(u64, u64)> {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
        let found = statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::INO | StatxFlags::SIZE);
        let found = found.map(|found| (found.stx_ino, found.stx_size));
        // Old kernels and some sandboxes lack the call.
        found.or_else(|_| self.stat(path).map(|found| (found.inode, found.len)))
    }

    #[cfg(windows)]
    fn file_id(&self, path: &Path) -> io::Result<u64> {
        Ok(winapi_util::file::information(fs::File::open(path)?)?.file_index())
    }

    #[cfg(target_os = "macos")]
    fn is_dataless(&self, path: &Path) -> bool {
        use std::os::macos::fs::MetadataExt;
        const SF_DATALESS: u32 = 0x4000_0000;
        fs::symlink_metadata(path).is_ok_and(|found| found.st_flags() & SF_DATALESS != 0)
    }

    #[cfg(windows)]
    fn is_dataless(&self, path: &Path) -> bool {
        use std::os::windows::fs::MetadataExt;
        const OFFLINE: u32 = 0x1000;
        const RECALL_ON_DATA_ACCESS: u32 = 0x40_0000;
        fs::symlink_metadata(path)
            .is_ok_and(|found| found.file_attributes() & (OFFLINE | RECALL_ON_DATA_ACCESS) != 0)
    }

    fn free_bytes(&self, dir: &Path) -> Option<u64> {
        fs4::available_space(dir).ok()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)?.map(|found| Ok(found?.file_name().to_string_lossy().into_owned()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        names.sort_unstable();
        Ok(names)
    }

    #[cfg(unix)]
    fn create_dir(&self, path: &Path, private: bool) -> io::Result<()> {
        fs::DirBuilder::new().mode(if private { 0o700 } else { 0o777 }).create(path)
    }

    /// Directories inherit the access list of the user's profile.
    #[cfg(windows)]
    fn create_dir(&self, path: &Path, _private: bool) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        while_held(|| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        sync_dir(path)
    }

    fn map(&self, path: &Path) -> io::Result<Mapped> {
        let file = fs::File::open(path)?;
        // SAFETY: only finished files of the cache are mapped. They lie in a private directory, and
        // Leaflog never writes to one again: it only unlinks them, which leaves a mapping as it was.
        Ok(Box::new(MappedFile(unsafe { memmap2::Mmap::map(&file)? })))
    }

    fn try_lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let file = open(path, Access::Write)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(LockedFile { _mark: NotForChildren::mark(&file), file }))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

struct MappedFile(memmap2::Mmap);

impl AsRef<[u8]> for MappedFile {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Mapping for MappedFile {
    #[cfg(unix)]
    fn release(&self) {
        // SAFETY: the mapping is shared and read-only, and its file never changes. So a page that is dropped
        // here comes back with the same bytes, and no borrower can tell. If the call fails, the pages just stay.
        let _ = unsafe { self.0.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

/// A locked file, which is unlocked when it is dropped. Closing it would not be enough, because a child process that
/// another thread is just starting shares the lock.
struct LockedFile {
    _mark: NotForChildren,
    file: fs::File,
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // If this fails, closing the file still releases the lock in the end.
        let _ = self.file.unlock();
    }
}

impl File for fs::File {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut done = 0;
        while done < into.len() {
            let at = offset.saturating_add(done as u64);
            #[cfg(unix)]
            let read = FileExt::read_at(self, &mut into[done..], at);
            #[cfg(windows)]
            let read = self.seek_read(&mut into[done..], at);
            match read {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }

    #[cfg(target_os = "linux")]
    fn read_ready(&self, into: &mut [u8], offset: u64) -> usize {
        use rustix::io::{ReadWriteFlags, preadv2};
        // To `preadv2`, an offset of `u64::MAX` would mean the file's current position.
        let offset = offset.min(i64::MAX as u64);
        preadv2(self, &mut [io::IoSliceMut::new(into)], offset, ReadWriteFlags::NOWAIT).unwrap_or(0)
    }

    #[cfg(unix)]
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    #[cfg(windows)]
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                len => done += len,
            }
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        fs::File::set_len(self, len)
    }

    #[cfg(unix)]
    fn make_private(&self) -> io::Result<()> {
        self.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))
    }

    fn set_modified(&self, nanos: u64) -> io::Result<()> {
        fs::File::set_modified(self, UNIX_EPOCH + Duration::from_nanos(nanos))
    }

    #[cfg(target_os = "linux")]
    fn begin_sync(&self) {
        use std::os::fd::AsRawFd;
        // SAFETY: the call takes no memory, and the descriptor is open for as long as `self` is borrowed.
        // It does not wait, so it leaves any error of the disk for the next sync to report.
        unsafe { libc::sync_file_range(self.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }

    fn sync(&self) -> io::Result<()> {
        best_sync(self, fs::File::sync_data)
    }

    fn stat(&self) -> io::Result<Stat> {
        self.metadata().map(describe)
    }
}
