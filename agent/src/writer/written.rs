//! How far this machine's own files go, as readers of the store are told.

use leaflog_format::{Day, LogCursor, Position};

use super::state::{OpenDay, State, next_day};
use crate::shared::Shared;
use crate::tree::Author;

pub(crate) struct Written {
    /// The position of its root.
    pub sealed: Position,
    /// What another machine needs in order to hold all that was written before the open day.
    earlier: Position,
    /// Its open day, if that has any writes.
    pub day: Option<Day>,
    /// The end of each log of that day.
    pub logs: Vec<LogCursor>,
    /// The day that takes commits while the open one is being sealed, with the end of each of its logs.
    next: Option<(Day, Vec<LogCursor>)>,
    stamp: u64,
    /// The format that it writes.
    pub format: u32,
    /// Why some of it is not in the folder.
    pub queued: Option<String>,
}

fn include_logs(position: &mut Position, day: Day, ends: &[LogCursor]) {
    for (number, end) in (1..).zip(ends) {
        position.include_log(day, number, end.records);
    }
}

impl Written {
    pub(super) fn of(state: &State, queued: Option<String>) -> Self {
        let logs = state.open.as_ref().map(OpenDay::ends).unwrap_or_default();
        Self {
            sealed: state.sealed.clone(),
            earlier: state.last_write.clone(),
            day: state.open.as_ref().map(|open| open.day).filter(|_| !logs.is_empty()),
            logs,
            next: state.next.as_ref().map(|next| (next.day, next.ends())),
            stamp: state.stamp,
            format: state.machine.format,
            queued,
        }
    }

    fn with_open_day(&self, mut position: Position) -> Position {
        if let Some(day) = self.day {
            include_logs(&mut position, day, &self.logs);
        }
        position
    }

    fn with_next_day(&self, mut position: Position) -> Position {
        if let Some((day, ends)) = &self.next {
            include_logs(&mut position, *day, ends);
        }
        position
    }

    /// The end of each log of `day`, if that is the open day or the next.
    pub fn ends_of(&self, day: Day) -> &[LogCursor] {
        match &self.next {
            _ if self.day == Some(day) => &self.logs,
            Some((next, ends)) if *next == day => ends,
            _ => &[],
        }
    }

    /// Its root, and each log that is not sealed.
    pub fn position(&self) -> Position {
        self.with_next_day(self.announced())
    }

    /// The same without the commits that wait for a seal to end.
    pub fn announced(&self) -> Position {
        self.with_open_day(self.sealed.clone())
    }

    /// What another machine needs in order to hold every write. Sealing and rewriting do not raise it.
    pub fn last_write(&self) -> Position {
        self.with_next_day(self.with_open_day(self.earlier.clone()))
    }

    /// Who would write a batch now.
    pub fn author(&self, shared: &Shared) -> Author {
        let now = shared.host.clock.now();
        let day = self.day.or(next_day(self.sealed.sealed, now)).unwrap_or(Day::MAX);
        Author {
            machine: shared.folder.me(),
            day,
            now,
            stamp: self.stamp,
            format: self.format,
            has_own_records: false,
        }
    }
}
