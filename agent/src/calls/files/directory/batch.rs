//! Files whose bytes go into the same packs, and whose records into the same batch.

use leaflog_format::{FileRef, NodePath, Time};

use crate::batch::{Batch, Op};
use crate::calls::Caller;
use crate::calls::files::stale::{self, Incoming};
use crate::error::Result;
use crate::json::{Doc, Text};
use crate::objects::BlobWriter;
use crate::store::Store;

/// A batch is committed once its records take about this much memory, or its files have this many bytes.
const BATCH_MEMORY: usize = 16 << 20;
const BATCH_FILE_BYTES: u64 = 1 << 30;
/// What a record takes beyond its path.
const RECORD_MEMORY: usize = 512;

/// After a [`commit`](Self::commit) it is empty, and can be filled again.
#[derive(Default)]
pub(super) struct FileBatch {
    writer: Option<BlobWriter>,
    batch: Batch,
    /// Files of the present directory, which become one operation.
    fields: Vec<(Text, Doc)>,
    /// All the files and directories of the batch.
    incoming: Vec<Incoming>,
    /// About how much memory the records take.
    memory: usize,
    file_bytes: u64,
}

impl FileBatch {
    /// What takes the bytes of the next file.
    pub fn writer(&mut self, store: &Store) -> Result<&mut BlobWriter> {
        Ok(match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(BlobWriter::new(&store.shared().objects)?),
        })
    }

    pub fn is_full(&self) -> bool {
        self.memory >= BATCH_MEMORY || self.file_bytes >= BATCH_FILE_BYTES
    }

    pub fn add_directory(&mut self, dir: &NodePath) {
        self.incoming.push(Incoming { path: dir.clone(), content: None, modified: None });
    }

    /// Adds a file whose bytes have been written. `dir` is the present directory.
    pub fn add_file(&mut self, dir: &NodePath, name: String, file: FileRef, modified: Option<Time>) {
        self.memory += RECORD_MEMORY + dir.as_ref().bytes().len() + name.len();
        self.file_bytes += file.blob.size;
        self.incoming.push(Incoming { path: dir.child(&name), content: Some(file.blob), modified });
        self.fields.push((name.into(), Doc::File(file.into())));
    }

    /// Gives a file a record of this machine, although the tree has the same value already.
    pub fn take_over(&mut self, path: NodePath, file: FileRef) {
        self.batch.push(Op::Put(path.into(), Doc::File(file.into())));
    }

    /// Turns the files that have been added since the last call into one operation on `dir`.
    pub fn close_directory(&mut self, dir: &NodePath) {
        let mut fields = std::mem::take(&mut self.fields);
        fields.sort_by(|a, b| a.0.cmp(&b.0));
        fields.dedup_by(|a, b| a.0 == b.0);
        self.memory += RECORD_MEMORY + dir.as_ref().bytes().len();
        self.batch.push(Op::Merge(dir.clone().into(), Doc::Object(fields)));
    }

    pub fn commit(&mut self, store: &Store, caller: &dyn Caller) -> Result<()> {
        let Self { writer, batch, incoming, .. } = std::mem::take(self);
        let _staged = writer.map(BlobWriter::finish).transpose()?;
        let forced = false;
        let warnings = stale::warnings(store, &incoming, forced)?;
        store.commit(batch)?;
        warnings.iter().for_each(|warning| caller.warn(warning));
        Ok(())
    }
}
