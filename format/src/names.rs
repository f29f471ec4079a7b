//! The name of every file of the tree, as a path within the folder. Any other name is litter.

use crate::{Day, Hash, LogPart, MachineId};

/// The directory that holds each machine's own.
pub const MACHINES: &str = "machines";

/// A machine's directory.
pub fn machine_dir(machine: MachineId) -> String {
    format!("{MACHINES}/{machine}")
}

/// A machine's `machine.json`.
pub fn machine_file(machine: MachineId) -> String {
    format!("{MACHINES}/{machine}/machine.json")
}

/// A machine's `head.json`.
pub fn head_file(machine: MachineId) -> String {
    format!("{MACHINES}/{machine}/head.json")
}

/// A level of the index tree, and the stretch of days that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Period {
    /// All days: the root.
    All,
    /// A year.
    Year(u16),
    /// A year and one of its months.
    Month(u16, u8),
    /// One day.
    Day(Day),
}

impl Period {
    /// The root, year and month that hold `day`, then the day itself.
    pub fn down_to(day: Day) -> [Period; 4] {
        let (year, month, _) = day.date();
        [Period::All, Period::Year(year), Period::Month(year, month), Period::Day(day)]
    }

    /// What this is called in the level above: the year, the month or the day of the month.
    pub fn label(self) -> u16 {
        match self {
            Period::All => 0,
            Period::Year(year) => year,
            Period::Month(_, month) => month.into(),
            Period::Day(day) => day.date().2.into(),
        }
    }

    /// The part of this period with that label, if there is one.
    pub fn child(self, label: u16) -> Option<Period> {
        match self {
            Period::All => (1970..=9999).contains(&label).then_some(Period::Year(label)),
            Period::Year(year) => (1..=12).contains(&label).then_some(Period::Month(year, label as u8)),
            Period::Month(year, month) => {
                Day::from_date(year, month, label.try_into().ok()?).ok().map(Period::Day)
            }
            Period::Day(_) => None,
        }
    }

    /// Its first day.
    pub fn first_day(self) -> Day {
        match self {
            Period::All => Day::default(),
            Period::Year(year) => Period::Month(year, 1).first_day(),
            Period::Month(year, month) => Day::from_date(year, month, 1).unwrap_or_default(),
            Period::Day(day) => day,
        }
    }

    /// Whether `day` is in it.
    pub fn contains(self, day: Day) -> bool {
        Self::down_to(day).contains(&self)
    }

    /// Its directory.
    pub fn dir(self, machine: MachineId) -> String {
        match self {
            Period::All => machine_dir(machine),
            Period::Year(year) => format!("{MACHINES}/{machine}/{year:04}"),
            Period::Month(year, month) => format!("{MACHINES}/{machine}/{year:04}/{month:02}"),
            Period::Day(day) => {
                let (year, month, day) = day.date();
                format!("{MACHINES}/{machine}/{year:04}/{month:02}/{day:02}")
            }
        }
    }

    /// Its index.
    pub fn index_file(self, machine: MachineId) -> String {
        self.dir(machine) + "/index"
    }

    /// Its merged table with this hash.
    pub fn merged_file(self, machine: MachineId, hash: Hash) -> String {
        format!("{}/merged-{hash}.idx", self.dir(machine))
    }
}

/// The machine and the period whose directory holds a file, and the file's own name.
pub fn place_of(file: &str) -> Option<(MachineId, Period, &str)> {
    let mut parts = file.strip_prefix(MACHINES)?.strip_prefix('/')?.split('/');
    let (machine, name) = (parts.next()?.parse().ok()?, parts.next_back()?);
    let period = parts.try_fold(Period::All, |period, label| period.child(label.parse().ok()?))?;
    Some((machine, period, name))
}

/// The hash in a merged table's file name, if that is what `name` is.
pub fn parse_merged(name: &str) -> Option<Hash> {
    name.strip_prefix("merged-")?.strip_suffix(".idx")?.parse().ok()
}

/// The highest number of a log.
pub const MAX_LOG_NUMBER: u32 = 999_999;

/// One revision of one log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId {
    /// Its writer.
    pub machine: MachineId,
    /// Its day.
    pub day: Day,
    /// Its number within the day, from 1.
    pub number: u32,
    /// 1 until it is compacted.
    pub revision: u32,
}

impl LogId {
    /// A log as first written.
    pub fn first(machine: MachineId, day: Day, number: u32) -> Self {
        Self { machine, day, number, revision: 1 }
    }

    /// One of its files.
    pub fn file(&self, part: LogPart) -> String {
        format!("{}/{}", Period::Day(self.day).dir(self.machine), self.name(part))
    }

    fn name(&self, part: LogPart) -> String {
        let extension = if part == LogPart::Records { "log" } else { "data" };
        match self.revision {
            1 => format!("{:06}.{extension}", self.number),
            revision => format!("{:06}.r{revision}.{extension}", self.number),
        }
    }

    /// Reads a name that was found in a day's directory.
    pub fn parse(machine: MachineId, day: Day, name: &str) -> Option<(Self, LogPart)> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (number, revision) = stem.split_once(".r").unwrap_or((stem, "1"));
        let log = Self { machine, day, number: number.parse().ok()?, revision: revision.parse().ok()? };
        let part = if extension == "log" { LogPart::Records } else { LogPart::Data };
        let exact = log.name(part) == name && (1..=MAX_LOG_NUMBER).contains(&log.number) && log.revision > 0;
        exact.then_some((log, part))
    }
}
