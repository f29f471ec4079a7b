//! A faulty peer: it logs records that pass every checksum, and that no sound program would write.

use leaflog::internals::{Clock, plant};
use leaflog_format::{Addresses, Facts, Kind, NodePath, Payload, Version};

use crate::world::Machine;

/// The highest version that a record can have.
pub const LAST_VERSION: Version = Version(Version::LIMIT.0 - 1);

/// The path with these keys in the reserved tree.
pub fn reserved(keys: &[&str]) -> NodePath {
    keys.iter().fold(NodePath::reserved(), |path, key| path.child(key))
}

impl Machine {
    /// Logs one record, with a version that beats all that has been written so far.
    pub fn plant(&self, path: &NodePath, kind: Kind, value: &[u8]) {
        self.computer.clock.advance(std::time::Duration::from_secs(1));
        let version = Version::next(self.computer.clock.now(), Version(0), self.id).expect("a sound clock");
        self.plant_at(version, path, kind, value);
    }

    /// Logs one record with this version.
    pub fn plant_at(&self, version: Version, path: &NodePath, kind: Kind, value: &[u8]) {
        let wall = self.computer.clock.now();
        let payload = Payload { kind, wall, replaced: Version(0), path: path.as_ref(), value };
        let mut facts = Facts::default();
        facts.write(&mut Addresses::default(), version, payload);
        plant(self, &facts).expect("plant a record");
    }

    /// Logs a large value that has these bytes, and claims to have `size` of them.
    pub fn plant_large(&self, path: &NodePath, bytes: &[u8], size: u64) {
        const HOLDER: &str = "/the bytes of a large value";
        self.put_file(HOLDER, bytes).expect("store the bytes");
        let file: leaflog_format::FileRef =
            serde_json::from_value(self.get::<serde_json::Value>(HOLDER).unwrap().unwrap()["$file"].take())
                .unwrap();
        let mut reference = Vec::new();
        leaflog_format::BlobRef { size, ..file.blob }.write(&mut reference);
        self.plant(path, Kind::Large, &reference);
        self.remove(HOLDER).expect("remove the file");
    }
}
