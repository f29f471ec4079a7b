//! The model of a writer: edits in, the records of one batch out.

use serde_json::Value;

use super::{Fact, Model, Path, Record, ancestors};

/// One operation of a batch, on the path that comes with it.
#[derive(Clone, Debug)]
pub enum Edit {
    /// Make it equal to this.
    Put(Value),
    /// JSON Merge Patch.
    Patch(Value),
    /// Delete it.
    Remove,
    /// Point it at this entry.
    Link(Path),
    /// Create the entry of this name, with these fields and this owner.
    Add(Value, Option<Path>),
}

/// The batch is an error, and writes nothing.
#[derive(Debug, PartialEq)]
pub struct Refused;

/// While a batch is planned, each of its records outranks all before it.
const FIRST_DRAFT_VERSION: u64 = 1 << 63;

/// The net effect of `edits` for a writer who knows `known`, and the version that it must exceed.
pub fn plan(
    known: &[&Record],
    is_entry_name: fn(&str) -> bool,
    edits: &[(Path, Edit)],
) -> Result<(Vec<(Path, Fact)>, u64), Refused> {
    let mut draft = Draft { known, is_entry_name, records: Vec::new() };
    edits.iter().try_for_each(|(path, edit)| draft.edit(path, edit))?;
    let (before, after) = (Model::new(known.iter().copied(), is_entry_name), draft.model());
    let net = draft.records.iter().filter(|&new| after.winner(new) == Some(new) && !after.is_cleared(new));
    let floor = |new: &Record| {
        let swept = known.iter().filter(|old| new.fact == Fact::Clear && old.path.starts_with(&new.path));
        let replaced = swept.copied().chain(before.winner(new)).map(|old| old.version);
        replaced.chain(before.cleared_at(&new.path)).max()
    };
    let floor = net.clone().filter_map(floor).max().unwrap_or(0);
    Ok((net.map(|new| (new.path.clone(), new.fact.clone())).collect(), floor))
}

struct Draft<'a> {
    known: &'a [&'a Record],
    is_entry_name: fn(&str) -> bool,
    records: Vec<Record>,
}

impl Draft<'_> {
    fn model(&self) -> Model<'_> {
        Model::new(self.known.iter().copied().chain(&self.records), self.is_entry_name)
    }

    fn note(&mut self, path: &[String], fact: Fact) {
        let version = FIRST_DRAFT_VERSION + self.records.len() as u64;
        self.records.push(Record { path: path.to_vec(), fact, version, tie: Default::default() });
    }

    fn require(&self, entry: &[String]) -> Result<(), Refused> {
        if self.model().shows(entry) { Ok(()) } else { Err(Refused) }
    }

    fn edit(&mut self, path: &[String], edit: &Edit) -> Result<(), Refused> {
        for above in ancestors(path) {
            let model = self.model();
            match model.read(above) {
                Some(_) if model.is_leaf(above) => return Err(Refused),
                None if matches!(edit, Edit::Remove) => return Ok(()),
                _ => self.object(above)?,
            }
        }
        match edit {
            Edit::Put(value) if !value.is_object() => self.leaf(path, Fact::Value(value.clone())),
            Edit::Put(value) => self.put(path, value),
            Edit::Patch(value) => self.patch(path, value),
            Edit::Remove => {
                self.remove(path);
                Ok(())
            }
            Edit::Link(target) => {
                self.require(target).and_then(|()| self.leaf(path, Fact::Link(target.clone())))
            }
            Edit::Add(fields, owner) => {
                owner.iter().try_for_each(|owner| self.require(owner))?;
                self.note(path, Fact::Entry(owner.clone()));
                self.put(path, fields)
            }
        }
    }

    /// Writes only what differs.
    fn put(&mut self, path: &[String], value: &Value) -> Result<(), Refused> {
        if self.model().read(path).as_ref() == Some(value) {
            return Ok(());
        }
        let Value::Object(fields) = value else { return self.leaf(path, Fact::Value(value.clone())) };
        self.object(path)?;
        let Some(Value::Object(old)) = self.model().read(path) else { unreachable!("it is an object now") };
        fields.iter().try_for_each(|(key, field)| self.put(&child(path, key), field))?;
        // Removals come last, since one may cascade to a sibling that the same edit writes.
        old.keys().filter(|key| !fields.contains_key(*key)).for_each(|key| self.remove(&child(path, key)));
        Ok(())
    }

    fn patch(&mut self, path: &[String], value: &Value) -> Result<(), Refused> {
        let Value::Object(fields) = value else { return self.leaf(path, Fact::Value(value.clone())) };
        self.object(path)?;
        let (nulls, others): (Vec<_>, Vec<_>) = fields.iter().partition(|(_, field)| field.is_null());
        others.into_iter().try_for_each(|(key, field)| self.patch(&child(path, key), field))?;
        nulls.into_iter().for_each(|(key, _)| self.remove(&child(path, key)));
        Ok(())
    }

    fn object(&mut self, path: &[String]) -> Result<(), Refused> {
        let model = self.model();
        if model.is_entry(path) {
            return self.require(path);
        }
        let is_leaf = model.is_leaf(path);
        let hides = is_leaf && model.beneath(path).any(|below| model.live(below).is_some());
        let needs_record = is_leaf || (!path.is_empty() && model.live(path).is_none());
        if hides {
            self.note(path, Fact::Clear);
        }
        if needs_record {
            self.note(path, Fact::Object);
        }
        Ok(())
    }

    fn leaf(&mut self, path: &[String], fact: Fact) -> Result<(), Refused> {
        let model = self.model();
        if path.is_empty() || model.is_entry(path) {
            return Err(Refused);
        }
        if !model.is_leaf(path) && model.read(path).is_some() {
            self.note(path, Fact::Clear);
        }
        self.note(path, fact);
        Ok(())
    }

    fn remove(&mut self, path: &[String]) {
        let model = self.model();
        let fact = if model.is_entry(path) { Fact::Tombstone } else { Fact::Clear };
        if model.read(path).is_some() {
            self.note(path, fact);
        }
    }
}

fn child(path: &[String], key: &str) -> Path {
    [path, &[key.into()]].concat()
}
