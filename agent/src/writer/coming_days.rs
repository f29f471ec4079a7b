//! Makes the directories of days before they are written to.
//!
//! Syncthing counts every change in a new directory as a change of that directory. Under steady writing it would send none
//! of a day's first writes for a minute, unless it knew the directory already. Only speed depends on any of this, so errors
//! are ignored.

use leaflog_format::{Day, Period};

use super::Writer;
use super::state::next_day;

impl Writer {
    /// The days that a first write would open, today or tomorrow.
    pub fn coming_days(&self) -> Vec<Day> {
        let today = self.now().day();
        let first = next_day(self.open_day_label().or(self.state.sealed.sealed), self.now());
        let tomorrow = today.next().filter(|&tomorrow| Some(tomorrow) > first);
        first.into_iter().chain(tomorrow).collect()
    }

    pub fn prepare_day(&self, day: Day) {
        let _ = self.shared.folder.create_dir(&Period::Day(day).dir(self.me()));
    }

    /// Removes the directories that were made for days of this month or the last, and that have passed without a write.
    pub fn remove_unused_days(&self) {
        let folder = &self.shared.folder;
        let today = self.now().day();
        let month_of = |day: Day| Period::down_to(day)[2];
        let last_month = Day::new(month_of(today).first_day().number().saturating_sub(1)).ok().map(month_of);
        let is_empty = |dir: &str| folder.list(dir).is_ok_and(|names| names.is_empty());
        for month in last_month.into_iter().chain([month_of(today)]) {
            let names = folder.list(&month.dir(self.me())).unwrap_or_default();
            let days = names.iter().filter_map(|name| month.child(name.parse().ok()?));
            let unused =
                days.filter(|day| day.first_day() < today && Some(day.first_day()) != self.open_day_label());
            let unused_month = Some(month).filter(|month| !names.is_empty() && !month.contains(today));
            for dir in
                unused.chain(unused_month).map(|period| period.dir(self.me())).filter(|dir| is_empty(dir))
            {
                let _ = folder.remove_dir(&dir);
            }
        }
    }
}
