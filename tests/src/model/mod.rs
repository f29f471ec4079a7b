//! A plain model of the merge: records in, JSON out. It is slow, collects nothing, and shares no code with
//! the engine, which is held against it.

mod plan;

use std::collections::BTreeMap;

pub use plan::{Edit, Refused, plan};
use serde_json::{Map, Value, json};

/// The keys from the root down.
pub type Path = Vec<String>;

/// A path as a JSON Pointer. The model's keys need no escapes.
pub fn pointer(path: &[String]) -> String {
    format!("/{}", path.join("/"))
}

/// What a record says of its path.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// It holds this, which hides whatever is beneath it: anything but an object, or a stored file.
    Value(Value),
    /// It is an object, even if empty.
    Object,
    /// It points at this entry.
    Link(Path),
    /// It is an entry, with this owner.
    Entry(Option<Path>),
    /// The entry is dead.
    Tombstone,
    /// Everything older at or beneath it is deleted.
    Clear,
}

/// One fact, and its place in the order of writes.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// What it is about.
    pub path: Path,
    /// What it says.
    pub fact: Fact,
    /// The higher wins.
    pub version: u64,
    /// Decides between equal versions: the kind and the hash.
    pub tie: (u8, [u8; 16]),
}

impl Record {
    /// Of two records in one register, the one with the higher rank wins.
    pub fn rank(&self) -> (u64, (u8, [u8; 16])) {
        (self.version, self.tie)
    }

    /// Whether it stands for a file or a large value. The simulator's users write no other strings.
    pub fn names_content(&self) -> bool {
        matches!(&self.fact, Fact::Value(value) if value.is_object() || value.is_string())
    }
}

/// All that is known of one path.
#[derive(Clone, Default)]
struct Node<'a> {
    content: Option<&'a Record>,
    clear: Option<&'a Record>,
    container: Option<&'a Record>,
    tombstone: bool,
}

/// What a set of records means.
#[derive(Clone)]
pub struct Model<'a> {
    nodes: BTreeMap<&'a [String], Node<'a>>,
    is_entry_name: fn(&str) -> bool,
}

/// The paths above `path`, from the root down.
fn ancestors(path: &[String]) -> impl Iterator<Item = &[String]> {
    (0..path.len()).map(|len| &path[..len])
}

impl<'a> Model<'a> {
    /// Merges records, in any order and however often each comes.
    pub fn new(records: impl IntoIterator<Item = &'a Record>, is_entry_name: fn(&str) -> bool) -> Self {
        let mut nodes = BTreeMap::<_, Node>::new();
        for record in records {
            let node = nodes.entry(&record.path[..]).or_default();
            match record.fact {
                Fact::Entry(_) => node.container = Some(record),
                Fact::Tombstone => node.tombstone = true,
                _ => {}
            }
            let register = if record.fact == Fact::Clear { &mut node.clear } else { &mut node.content };
            if register.is_none_or(|winner| winner.rank() < record.rank()) {
                *register = Some(record);
            }
        }
        Model { nodes, is_entry_name }
    }

    /// The whole tree.
    pub fn tree(&self) -> Value {
        self.read(&[]).expect("the root is always an object")
    }

    /// What a reader sees at a path, if no ancestor hides it.
    pub fn read(&self, path: &[String]) -> Option<Value> {
        if self.is_entry(path) && !self.shows(path) {
            return None;
        }
        let live = self.live(path);
        match live.map(|record| &record.fact) {
            Some(Fact::Value(value)) => return Some(value.clone()),
            Some(Fact::Link(target)) => return self.shows(target).then(|| json!({"$link": pointer(target)})),
            _ => {}
        }
        let mut children: Vec<_> = self.beneath(path).map(|below| &below[..=path.len()]).collect();
        children.dedup();
        let shown = |child: &[String]| Some((child[path.len()].clone(), self.read(child)?));
        let object: Map<_, _> = children.into_iter().filter_map(shown).collect();
        (!object.is_empty() || live.is_some() || path.is_empty()).then_some(Value::Object(object))
    }

    /// Whether an entry's container is known, it is not dead, and all that it depends on shows.
    pub fn shows(&self, entry: &[String]) -> bool {
        let Some(Record { fact: Fact::Entry(owner), .. }) = self.container(entry) else { return false };
        let mut needed = ancestors(entry).chain(owner.as_deref()).filter(|path| self.is_entry(path));
        !self.is_dead(entry) && needed.all(|path| self.shows(path))
    }

    /// Whether an entry is deleted for good.
    pub fn is_dead(&self, entry: &[String]) -> bool {
        let by_birth = |born: &Record| {
            self.is_cleared(born) || matches!(&born.fact, Fact::Entry(Some(owner)) if self.is_dead(owner))
        };
        self.nodes.get(entry).is_some_and(|node| node.tombstone || node.container.is_some_and(by_birth))
            || self.is_in_dead_entry(entry)
    }

    /// The content that wins at a path, unless it is cleared or inside a dead entry.
    pub fn live(&self, path: &[String]) -> Option<&'a Record> {
        self.nodes
            .get(path)?
            .content
            .filter(|winner| !self.is_cleared(winner) && !self.is_in_dead_entry(path))
    }

    /// Whether a record of a value has been replaced, removed or hidden beneath another value.
    pub fn has_put_out_of_sight(&self, record: &Record) -> bool {
        self.live(&record.path) != Some(record) || ancestors(&record.path).any(|above| self.is_leaf(above))
    }

    /// Whether a path names an entry, known or not.
    pub fn is_entry(&self, path: &[String]) -> bool {
        path.last().is_some_and(|key| (self.is_entry_name)(key))
    }

    fn container(&self, entry: &[String]) -> Option<&'a Record> {
        self.nodes.get(entry)?.container
    }

    fn is_leaf(&self, path: &[String]) -> bool {
        self.live(path).is_some_and(|record| matches!(record.fact, Fact::Value(_) | Fact::Link(_)))
    }

    fn is_in_dead_entry(&self, path: &[String]) -> bool {
        ancestors(path).any(|above| self.is_entry(above) && self.is_dead(above))
    }

    /// The highest clear at or above a path.
    fn cleared_at(&self, path: &[String]) -> Option<u64> {
        ancestors(path).chain([path]).filter_map(|above| Some(self.nodes.get(above)?.clear?.version)).max()
    }

    fn is_cleared(&self, record: &Record) -> bool {
        self.cleared_at(&record.path).is_some_and(|version| record.version < version)
    }

    fn winner(&self, of: &Record) -> Option<&'a Record> {
        self.nodes
            .get(&of.path[..])
            .and_then(|node| if of.fact == Fact::Clear { node.clear } else { node.content })
    }

    /// The paths strictly beneath one that have records, in order.
    fn beneath<'s>(&'s self, path: &'s [String]) -> impl Iterator<Item = &'a [String]> + 's {
        use std::ops::Bound::{Excluded, Unbounded};
        let after = self.nodes.range::<[String], _>((Excluded(path), Unbounded));
        after.map(|(below, _)| *below).take_while(move |below| below.starts_with(path))
    }
}
