//! The ways in which a user names a moment.

use jiff::{Span, SpanRelativeTo};
use leaflog_format::{Day, Time, Version};

use crate::error::{Error, Result};
use crate::json::quote;
use crate::uncached::Moment;

const DAY_MICROS: u64 = 86_400_000_000;
/// A smaller number would be a version from January 1970. More likely it is a year, or seconds.
const LEAST_VERSION: Version = Version(1 << 48);

pub(super) fn parse(text: &str, now: Time) -> Result<Moment> {
    let moment = if text.bytes().all(|byte| byte.is_ascii_digit()) {
        version_in(text).map(Moment::Version)
    } else {
        let age = || age_micros(text).map(|age| Time(now.0.saturating_sub(age)));
        text.parse().ok().or_else(|| start_of_day(text)).or_else(age).map(Moment::Time)
    };
    moment.ok_or_else(|| {
        let forms =
            "2026-09-15T12:00:00Z, 2026-09-15, an age such as 2h or 3d, or a version from `agent history`";
        Error::invalid(format_args!("{} is not a time; write one as {forms}", quote(text)))
    })
}

pub(super) fn version_in(text: &str) -> Option<Version> {
    text.parse().ok().filter(|version| *version >= LEAST_VERSION)
}

/// A time of day without an offset is not read as its date.
fn start_of_day(text: &str) -> Option<Time> {
    let day = text.parse::<Day>().ok().filter(|day| day.to_string() == text)?;
    Some(Time(u64::from(day.number()) * DAY_MICROS))
}

/// `12:30` would be read as twelve and a half hours ago, so an age must have units.
fn age_micros(text: &str) -> Option<u64> {
    let span: Span = text.parse().ok().filter(|_| !text.contains(':'))?;
    span.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_micros().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_names_its_moment_and_anything_doubtful_is_refused() {
        let now: Time = "2026-09-15T12:00:00Z".parse().unwrap();
        for (text, meant) in [
            ("2026-09-14T10:00:00+02:00", "2026-09-14T08:00:00Z"),
            ("2026-09-14", "2026-09-14T00:00:00Z"),
            ("2h", "2026-09-15T10:00:00Z"),
            ("1w 1d 30m", "2026-09-07T11:30:00Z"),
            ("90s ago", "2026-09-15T11:58:30Z"),
        ] {
            assert_eq!(parse(text, now).unwrap(), Moment::Time(meant.parse().unwrap()), "{text}");
        }
        assert_eq!(
            parse("458104000000000007", now).unwrap(),
            Moment::Version(Version(458_104_000_000_000_007))
        );
        for text in
            ["", "2026", "1789473600", "2026-09-14T10:00:00", "12:30:00", "2026-02-30", "1 month", "soon"]
        {
            assert!(parse(text, now).is_err(), "{text}");
        }
    }
}
