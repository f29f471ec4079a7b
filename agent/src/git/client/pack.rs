//! Having git make a pack, and indexing it for the log.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use leaflog_format::packlog::{
    Content, HEADER_BYTES, ObjectId, PackInfo, RECORD_HEAD_MAX_BYTES, RecordHead, Run, RunBuilder,
    parse_pack_header,
};
use leaflog_format::{Hash, Malformed};

use super::program::{Git, finish, lines, parse_id, spawn_piped, text, unexpected};
use super::temporary::TemporaryDir;
use crate::error::{Error, IoContext, Result};
use crate::git::pipe_failed;

/// About one push in this many is not thin. Otherwise a file that every push changes would become a chain of as many
/// deltas as there were pushes, which git in each clone would have to follow.
const CHAIN_PUSHES: u8 = 32;

/// What to pack: all that `tips` reach and the commits `bases` do not.
pub(super) struct PackRange<'a> {
    pub git: &'a Git,
    pub tips: &'a BTreeSet<ObjectId>,
    pub bases: &'a BTreeSet<ObjectId>,
    pub show_progress: bool,
}

/// A pack in a temporary file.
pub(super) struct TemporaryPack {
    pub info: PackInfo,
    pub run: Run,
    file: File,
    _dir: TemporaryDir,
}

impl PackRange<'_> {
    /// A thin pack, all of whose deltas build on itself or on the trees of the bases; `None` if it is empty.
    pub fn pack_thin(&self) -> Result<Option<TemporaryPack>> {
        if self.ends_chains()? {
            return self.pack(&[]);
        }
        match self.pack(&["--thin"])? {
            // With commit dates out of order, git may walk past the bases and choose other objects.
            Some(thin) if !self.bases_hold(thin.run.outside().collect())? => self.pack(&[]),
            thin => Ok(thin),
        }
    }

    /// Whether this push is one that is not thin. The tip's id decides that, so machines need no shared count of pushes.
    /// A short history has no long chain of deltas to end.
    fn ends_chains(&self) -> Result<bool> {
        let is_chosen = self.tips.first().is_some_and(|tip| tip.as_bytes()[1] % CHAIN_PUSHES == 0);
        if self.bases.is_empty() || !is_chosen {
            return Ok(false);
        }
        let skip = format!("--skip={CHAIN_PUSHES}");
        let arguments = ["rev-list", &skip, "--max-count=1", "--stdin"];
        Ok(!self.git.run(&arguments, &lines("", self.bases))?.is_empty())
    }

    /// Whether all of `ids` are in the trees of the bases.
    fn bases_hold(&self, mut ids: HashSet<ObjectId>) -> Result<bool> {
        if ids.is_empty() {
            return Ok(true);
        }
        let arguments =
            ["rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=allow-any", "--stdin"];
        let (child, mut input, output) = spawn_piped(&mut self.git.command(&arguments))?;
        input.write_all(lines("", self.bases).as_bytes()).map_err(pipe_failed)?;
        drop(input);
        for line in BufReader::new(output).lines() {
            ids.remove(&parse_id(&line.map_err(pipe_failed)?)?);
        }
        finish(child, "rev-list")?;
        Ok(ids.is_empty())
    }

    /// Gives `take` the output of `git pack-objects`.
    pub fn stream<T>(&self, arguments: &[&str], take: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        // With a bitmap, git would make deltas against any object in the history of the bases.
        let mut command = self.git.command_that_may_fetch(&["pack-objects", "--revs", "--stdout"]);
        command.args(["--delta-base-offset", "--no-use-bitmap-index"]).args(arguments);
        command.arg(if self.show_progress { "--all-progress" } else { "--quiet" });
        let (child, mut input, mut output) = spawn_piped(&mut command)?;
        input.write_all((lines("", self.tips) + &lines("^", self.bases)).as_bytes()).map_err(pipe_failed)?;
        drop(input);
        let taken = take(&mut output);
        drop(output);
        let ended = finish(child, "pack-objects");
        match taken {
            Err(error) if ended.is_err() => Err(error.within("packing failed")),
            taken => ended.and(taken),
        }
    }

    pub fn pack(&self, arguments: &[&str]) -> Result<Option<TemporaryPack>> {
        let git = self.git;
        // The repository's disk has room for the pack, whereas a temporary directory in memory may not.
        let dir =
            TemporaryDir::create_in(&git.objects).or_else(|_| TemporaryDir::create_in(&std::env::temp_dir()));
        let dir = dir.at("create a directory in", &git.objects)?;
        let path = dir.path().join("new.pack");
        let objects = self.stream(arguments, |pack| store_and_index(git, pack, &path))?;
        if objects == 0 {
            return Ok(None);
        }
        let mut file = File::open(&path).at("read", &path)?;
        let (run, bytes) = index(git, &mut file, &path, objects)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(records(&file, bytes).at("read", &path)?).at("read", &path)?;
        let encoded = run.encode();
        let info = PackInfo {
            format: git.format,
            objects,
            bytes,
            hash: hasher.finalize().into(),
            run_bytes: encoded.len() as u64,
            run_hash: Hash::of(&encoded),
        };
        Ok(Some(TemporaryPack { info, run, file, _dir: dir }))
    }
}

impl TemporaryPack {
    pub fn holds(&self, id: ObjectId) -> bool {
        let rows = self.run.entries();
        rows.binary_search_by_key(&id, |row| row.id).is_ok_and(|at| rows[at].offset.is_some())
    }

    /// The bytes to send to the store: first the run, which is the pack's index, and then the pack's records.
    pub fn as_input(&self) -> Result<impl Read> {
        Ok(io::Cursor::new(self.run.encode())
            .chain(records(&self.file, self.info.bytes).map_err(pipe_failed)?))
    }
}

fn records(mut file: &File, bytes: u64) -> io::Result<impl Read> {
    file.seek(SeekFrom::Start(HEADER_BYTES))?;
    Ok(file.take(bytes))
}

/// Has git write the pack and its own index, and returns how many objects the pack came with. Git adds the
/// bases of a thin pack after those.
fn store_and_index(git: &Git, pack: &mut dyn Read, path: &Path) -> Result<u32> {
    let mut header = [0; HEADER_BYTES as usize];
    pack.read_exact(&mut header).map_err(pipe_failed)?;
    let objects = parse_pack_header(&header).map_err(refused)?;
    let mut command =
        git.command(&["-c", "core.fsync=none", "index-pack", "--stdin", "--fix-thin", "--no-rev-index"]);
    let (child, mut input, _output) = spawn_piped(command.arg(path))?;
    let copied = io::copy(&mut header.chain(pack), &mut input);
    drop(input);
    finish(child, "index-pack")?;
    copied.map(|_| objects).map_err(pipe_failed)
}

/// The offset and the id of each object in the pack at `path`, in the order of their offsets.
fn list_objects(git: &Git, path: &Path) -> Result<Vec<(u64, ObjectId)>> {
    let git_index = path.with_extension("idx");
    let mut command = git.command(&["show-index", &format!("--object-format={}", git.format)]);
    let listed = text(&mut command, std::fs::read(&git_index).at("read", &git_index)?)?;
    let rows = listed.lines().map(|line| {
        let mut fields = line.split(' ');
        let offset: u64 =
            fields.next().and_then(|offset| offset.parse().ok()).ok_or_else(|| unexpected(line))?;
        Ok((offset, parse_id(fields.next().unwrap_or_default())?))
    });
    let mut rows = rows.collect::<Result<Vec<_>>>()?;
    rows.sort_unstable();
    Ok(rows)
}

/// The run that indexes the first `objects` records of a pack, and the length of those records.
fn index(git: &Git, file: &mut File, path: &Path, objects: u32) -> Result<(Run, u64)> {
    let rows = list_objects(git, path)?;
    let (own, added) = rows.split_at_checked(objects as usize).ok_or_else(|| refused(Malformed::Short))?;
    let trailer = file.metadata().at("read", path)?.len() - git.format.id_bytes() as u64;

    let mut from = BufReader::new(file);
    let mut position = 0;
    let mut head = Vec::new();
    let mut content_at = |offset: u64| {
        head.clear();
        from.seek_relative(offset as i64 - position).at("read", path)?;
        (&mut from).take(RECORD_HEAD_MAX_BYTES as u64).read_to_end(&mut head).at("read", path)?;
        position = offset as i64 + head.len() as i64;
        RecordHead::parse(&head, git.format).map(|head| head.content).map_err(refused)
    };
    let mut outside = HashMap::new();
    for &(offset, id) in added {
        if let Content::Whole(kind) = content_at(offset)? {
            outside.insert(id, kind);
        }
    }
    let mut run = RunBuilder::new(outside);
    for &(offset, id) in own {
        run.add(id, offset - HEADER_BYTES, content_at(offset)?).map_err(refused)?;
    }
    let end = added.first().map_or(trailer, |(offset, _)| *offset);
    Ok((run.finish().map_err(refused)?, end - HEADER_BYTES))
}

fn refused(broken: Malformed) -> Error {
    Error::refused(format_args!("git made a pack that cannot go in a log: {broken}"))
}
