//! The small values that every file is made of: identities, hashes, dates, times and versions.

use std::fmt;
use std::str::FromStr;

use data_encoding::HEXLOWER;
use jiff::civil::{Date, date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::bytes::{Malformed, Put, Reader, ensure, serde_as_text};

macro_rules! hex_bytes {
    ($(#[$doc:meta])* $name:ident, $len:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; $len]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&HEXLOWER.encode(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = Malformed;

            fn from_str(text: &str) -> Result<Self, Malformed> {
                let bytes = HEXLOWER.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
                bytes.map(Self).ok_or(Malformed::Invalid(concat!("not ", $len, " bytes of lower-case hex")))
            }
        }

        serde_as_text!($name);
    };
}

hex_bytes!(
    /// One writer. It is random, and names the machine's directory.
    MachineId, 8
);
hex_bytes!(
    /// The first 16 bytes of a BLAKE3 hash.
    Hash, 16
);
hex_bytes!(
    /// A SHA-256 digest, which names an object.
    Sha256, 32
);

impl Hash {
    /// The hash of `bytes`.
    #[inline]
    pub fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    /// The first eight bytes, as a number that sorts as the hash does.
    #[inline]
    pub fn prefix(&self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }
}

impl From<blake3::Hash> for Hash {
    #[inline]
    fn from(full: blake3::Hash) -> Self {
        Self(std::array::from_fn(|i| full.as_bytes()[i]))
    }
}

impl MachineId {
    /// The byte that each version of this machine ends in.
    pub fn last_byte(self) -> u8 {
        self.0[7]
    }
}

impl Sha256 {
    /// The digest of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(<sha2::Sha256 as sha2::Digest>::digest(bytes).into())
    }
}

const DAY_MICROS: u64 = 86_400_000_000;
const EPOCH: Date = date(1970, 1, 1);

/// A wall-clock reading, in microseconds since 1970. Its text is RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    /// The UTC date.
    pub fn day(self) -> Day {
        Day((self.0 / DAY_MICROS).min(Day::MAX.0.into()) as u32)
    }

    /// How long after `earlier` this is; zero if it is not.
    pub fn since(self, earlier: Time) -> std::time::Duration {
        std::time::Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let stamp = i64::try_from(self.0).ok().and_then(|micros| Timestamp::from_microsecond(micros).ok());
        stamp.unwrap_or(Timestamp::MAX).fmt(f)
    }
}

impl FromStr for Time {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let stamp: Timestamp = text.parse().map_err(|_| Malformed::Invalid("not an RFC 3339 time"))?;
        Ok(Self(stamp.as_microsecond().try_into().unwrap_or(0)))
    }
}

serde_as_text!(Time);

/// A UTC date that labels a directory of logs, in days since 1970. Its text is `2026-09-15`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Day(u32);

impl Day {
    /// The last label, 9999-12-30.
    pub const MAX: Day = Day(2_932_895);

    /// The day with this number.
    pub fn new(number: u32) -> Result<Self, Malformed> {
        ensure(number <= Self::MAX.0, "a date is out of range").map(|()| Self(number))
    }

    /// The day with this date.
    pub fn from_date(year: u16, month: u8, day: u8) -> Result<Self, Malformed> {
        let date = Date::new(year as i16, month as i8, day as i8);
        date.map_err(|_| Malformed::Invalid("no such date")).and_then(Self::of)
    }

    fn of(date: Date) -> Result<Self, Malformed> {
        Self::new(u32::try_from(date.duration_since(EPOCH).as_hours() / 24).unwrap_or(u32::MAX))
    }

    /// Reads four bytes.
    pub fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Self::new(from.u32()?)
    }

    /// Days since 1970.
    pub fn number(self) -> u32 {
        self.0
    }

    /// The day after, if there is one.
    pub fn next(self) -> Option<Day> {
        Self::new(self.0 + 1).ok()
    }

    /// Year, month and day of the month.
    pub fn date(self) -> (u16, u8, u8) {
        let midnight =
            Timestamp::UNIX_EPOCH.saturating_add(SignedDuration::from_hours(i64::from(self.0) * 24));
        let date = Offset::UTC.to_datetime(midnight.unwrap_or(Timestamp::MAX)).date();
        (date.year() as u16, date.month() as u8, date.day() as u8)
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (year, month, day) = self.date();
        write!(f, "{year:04}-{month:02}-{day:02}")
    }
}

impl fmt::Debug for Day {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Day {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        text.parse().map_err(|_| Malformed::Invalid("not a date")).and_then(Self::of)
    }
}

serde_as_text!(Day);

/// What orders writes: microseconds, then one byte of the machine's id. Its text is decimal, and
/// JSON holds it as a string because it does not fit a double.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

impl Version {
    /// No record has this version or a higher one.
    pub const LIMIT: Version = Version(1 << 63);

    /// The lowest version of `machine` that is no earlier than `now` and is above `floor`.
    pub fn next(now: Time, floor: Version, machine: MachineId) -> Option<Version> {
        let micros = now.0.max(floor.time().0 + 1);
        (micros < Self::LIMIT.time().0).then(|| Self(micros << 8 | u64::from(machine.last_byte())))
    }

    /// The last byte of the id of the machine that made it.
    pub fn writer(self) -> u8 {
        self.0 as u8
    }

    /// The time that this version would have been written at by a correct clock, had nothing raised it.
    pub fn time(self) -> Time {
        Time(self.0 >> 8)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Version {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        text.parse().map(Self).map_err(|_| Malformed::Invalid("not a version"))
    }
}

serde_as_text!(Version);

/// Content that lives in the object store of the machine whose record names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobRef {
    /// Its length in bytes.
    pub size: u64,
    /// The digest of all of it.
    pub sha256: Sha256,
    /// The object that lists its chunks.
    pub manifest: Sha256,
}

impl BlobRef {
    /// Writes 72 bytes.
    pub fn write(&self, to: &mut Vec<u8>) {
        to.put_u64(self.size);
        to.put(&self.sha256.0);
        to.put(&self.manifest.0);
    }

    /// Reads what [`BlobRef::write`] wrote.
    pub fn read(from: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { size: from.u64()?, sha256: Sha256(from.array()?), manifest: Sha256(from.array()?) })
    }
}

/// A stored file, as the tree holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileRef {
    /// Its bytes.
    #[serde(flatten)]
    pub blob: BlobRef,
    /// Whether it is a program.
    pub executable: bool,
    /// Whether only its owner could read it. Format 1 cannot say so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub private: bool,
}
