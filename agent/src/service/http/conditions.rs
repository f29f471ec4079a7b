//! Conditional requests and ranges, by sections 13 and 14 of RFC 9110.
//!
//! Values and files have a strong tag and no modification date, so a read ignores conditions on a date.

use axum::extract::FromRequestParts;
use axum::http::header::{IF_MATCH, IF_NONE_MATCH, IF_RANGE, RANGE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method};

use super::limited::Limit;
use super::reply::{Failure, Reply};
use super::request;
use crate::calls::write::Guards;
use crate::error::{Error, ErrorKind, Result};
use crate::files::range::ByteRange;

/// Stands for whatever value there is.
const ANY: &str = "*";

/// The tags that `If-Match` names, or `None` without that header. A weak tag never satisfies it.
/// Clients that quote every tag send `"*"`, which stands for `*`.
fn if_match(headers: &HeaderMap) -> Option<Vec<String>> {
    tags(headers, IF_MATCH, |member| member)
}

/// The tags that `If-None-Match` names, or `None` without that header. Proxies make tags weak, and those count too.
fn if_none_match(headers: &HeaderMap) -> Option<Vec<String>> {
    tags(headers, IF_NONE_MATCH, |member| member.strip_prefix("W/").unwrap_or(member))
}

/// The members of a list, from all lines of its header.
fn members(headers: &HeaderMap, name: HeaderName) -> Option<Vec<String>> {
    headers.get(&name)?;
    let mut members = Vec::new();
    for line in headers.get_all(name) {
        let line = String::from_utf8_lossy(line.as_bytes());
        let mut is_quoted = false;
        let parts = line.split(|letter| {
            is_quoted ^= letter == '"';
            letter == ',' && !is_quoted
        });
        members.extend(parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned));
    }
    Some(members)
}

/// The members of a list without their quotes. Quotes may be left out, since `agent get --etag` prints none. A member
/// that cannot be a tag of this service is dropped.
fn tags(headers: &HeaderMap, name: HeaderName, compared_part: fn(&str) -> &str) -> Option<Vec<String>> {
    let tag_of = |member: String| {
        let tag = compared_part(&member).trim_matches('"');
        (member == ANY || name == IF_MATCH && tag == ANY || could_be_ours(tag)).then(|| tag.to_owned())
    };
    Some(members(headers, name.clone())?.into_iter().filter_map(tag_of).collect())
}

fn could_be_ours(tag: &str) -> bool {
    !tag.is_empty() && tag.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

/// Whether a member of a list is `*` or a tag. A star in quotes counts as a mistake, since it is meant as `*`.
fn is_well_formed(member: &str) -> bool {
    let tag = member.strip_prefix("W/").unwrap_or(member);
    match tag.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => !quoted.is_empty() && quoted != ANY && !quoted.contains('"'),
        None => member == ANY || could_be_ours(tag),
    }
}

/// A malformed `If-None-Match` matches nothing, and so would let any write through. A malformed `If-Match` needs no such
/// check, because matching nothing fails the write.
fn check_if_none_match(headers: &HeaderMap) -> Result<()> {
    let Some(members) = members(headers, IF_NONE_MATCH) else { return Ok(()) };
    if members.is_empty() || !members.iter().all(|member| is_well_formed(member)) {
        return Err(Error::invalid("If-None-Match is malformed; send * without quotes, or a list of tags"));
    }
    Ok(())
}

/// Whether `If-None-Match` names the present `tag`. It is an error if there is an `If-Match` that does not name it.
pub(super) fn is_unmodified(headers: &HeaderMap, tag: &str) -> Result<bool> {
    let names_tag = |named: Vec<String>| named.iter().any(|named| named == ANY || named == tag);
    if !if_match(headers).is_none_or(names_tag) {
        let message = "the value is not the one that If-Match names; read it again";
        return Err(Error::new(ErrorKind::Condition, message));
    }
    Ok(if_none_match(headers).is_some_and(names_tag))
}

/// What the headers of a request put on its write: conditions, an idempotency key, and the limit of its token.
pub(super) struct Writing(pub Guards);

impl<S: Sync> FromRequestParts<S> for Writing {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let mut guards = guards(&parts.headers)?;
        if let Ok(Limit(Some(token))) = Limit::from_request_parts(parts, state).await {
            guards.idempotency_key = guards.idempotency_key.map(|key| token.own_key(&key));
            guards.token = Some(token);
        }
        Ok(Self(guards))
    }
}

fn guards(headers: &HeaderMap) -> Result<Guards> {
    let idempotency_key =
        request::header(headers, "idempotency-key")?.map(|key| key.trim_matches('"').to_owned());
    if idempotency_key.as_deref() == Some("") {
        return Err(Error::invalid("the Idempotency-Key is empty; use a new random key for each write"));
    }
    check_if_none_match(headers)?;
    let if_match = if_match(headers).map(|tags| tags.join(","));
    let (any, unless_tagged): (Vec<_>, _) =
        if_none_match(headers).into_iter().flatten().partition(|tag| tag == ANY);
    Ok(Guards { if_match, if_absent: !any.is_empty(), unless_tagged, idempotency_key, ..Guards::default() })
}

/// The one range that a `GET` asks for of a file with this quoted tag and size. Any other `Range` is ignored.
pub(super) fn wanted_range(method: &Method, headers: &HeaderMap, etag: &str, size: u64) -> Option<ByteRange> {
    let is_unchanged = headers.get_all(IF_RANGE).iter().all(|known| known == etag);
    if method != Method::GET || !is_unchanged {
        return None;
    }
    let (unit, ranges) = request::header(headers, RANGE.as_str()).ok()??.split_once('=')?;
    let mut ranges = ranges.split(',').map(str::trim).filter(|range| !range.is_empty());
    let range = ranges.next()?.parse().ok()?;
    // The last bytes of an empty file are all of it, which no `Content-Range` can express.
    let is_all_of_nothing = size == 0 && matches!(range, ByteRange::Last(1..));
    (unit.eq_ignore_ascii_case("bytes") && ranges.next().is_none() && !is_all_of_nothing).then_some(range)
}
