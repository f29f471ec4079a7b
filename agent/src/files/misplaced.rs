//! Refuses a new file that a batch puts inside an array.
//!
//! An array is one value, in which a `$file` is plain data. No record would name the file's bytes, so they
//! would be collected although the write had succeeded.

use leaflog_format::FileRef;
use serde::Deserialize;

use crate::batch::{Batch, Op};
use crate::error::{Error, Result};
use crate::json::Doc;
use crate::objects::Adoption;
use crate::store::Store;

/// How a file starts in the text of an array, which has no white space.
const FILE_START: &str = "{\"$file\":";

pub(super) fn refuse_files_in_arrays(store: &Store, batch: &Batch) -> Result<()> {
    let mut files = Vec::new();
    for op in &batch.ops {
        if let Op::Put(_, doc) | Op::Patch(_, doc) | Op::Add { doc, .. } = op {
            find_in_arrays(doc, &mut files);
        }
    }
    if files.is_empty() {
        return Ok(());
    }
    let shared = store.shared();
    let mut adoption = Adoption::new(&shared.objects);
    if files.iter().any(|file| adoption.hold_staged(&file.blob)) {
        return Err(Error::invalid(
            "a \"$file\" inside an array is plain data, so its bytes would not be kept; \
             put files under the keys of an object",
        ));
    }
    Ok(())
}

fn find_in_arrays(doc: &Doc, files: &mut Vec<FileRef>) {
    match doc {
        Doc::Object(fields) => fields.iter().for_each(|(_, field)| find_in_arrays(field, files)),
        Doc::Value(text) if text.starts_with('[') => {
            for rest in text.split(FILE_START).skip(1) {
                files.extend(FileRef::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok());
            }
        }
        _ => {}
    }
}
