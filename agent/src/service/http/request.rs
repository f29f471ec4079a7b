//! Reading a request: its path in the tree, its query and its headers.

use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::reply::{Failure, Reply};
use crate::error::{Error, Result};

/// What follows `/v1/ROUTE`, percent-decoded once; the root if nothing does.
pub(super) struct TreePath(pub String);

impl<S: Sync> FromRequestParts<S> for TreePath {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let encoded = parts.uri.path().splitn(4, '/').nth(3).unwrap_or_default();
        let path = percent_decode_str(encoded).decode_utf8();
        let path = path.map_err(|_| Error::invalid("the path is not UTF-8 once it is decoded"))?;
        Ok(Self(format!("/{path}")))
    }
}

/// The URL path of `path` under `/v1/data`.
pub(super) fn data_url(path: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'@');
    format!("/v1/data{}", utf8_percent_encode(path, ESCAPED))
}

/// The query's parameters. A handler takes those that it knows, and then refuses the rest.
pub(super) struct Query(Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let query = parts.uri.query().unwrap_or_default();
        // The parser would put U+FFFD in the place of such bytes.
        if percent_decode_str(query).decode_utf8().is_err() {
            return Err(Error::invalid("the query is not UTF-8 once it is decoded").into());
        }
        let pairs = form_urlencoded::parse(query.as_bytes());
        // A name may be spelt as the command's option is.
        Ok(Self(pairs.map(|(name, value)| (name.replace('-', "_"), value.into_owned())).collect()))
    }
}

impl Query {
    pub fn all(&mut self, name: &str) -> Vec<String> {
        self.all_of(&[name]).into_iter().map(|(_, value)| value).collect()
    }

    /// The parameters that have any of these names, in the order of the query.
    pub fn all_of(&mut self, names: &[&str]) -> Vec<(String, String)> {
        self.0.extract_if(.., |(given, _)| names.contains(&given.as_str())).collect()
    }

    pub fn one<T: FromStr<Err: std::fmt::Display>>(&mut self, name: &str) -> Result<Option<T>> {
        match self.all(name).as_slice() {
            [] => Ok(None),
            [text] => {
                text.parse().map(Some).map_err(|error| Error::invalid(format_args!("{name}={text}: {error}")))
            }
            _ => Err(Error::invalid(format_args!("the parameter `{name}` is given more than once"))),
        }
    }

    /// A parameter without a value is true.
    pub fn flag(&mut self, name: &str) -> Result<bool> {
        match self.one::<String>(name)?.as_deref() {
            Some("" | "true" | "1") => Ok(true),
            None | Some("false" | "0") => Ok(false),
            Some(other) => Err(Error::invalid(format_args!("{name}={other}: write true or false"))),
        }
    }

    /// Refuses any parameter that was not taken, since a mistyped one must not silently change what a request means.
    pub fn finish(self) -> Result<()> {
        let Some((name, _)) = self.0.first() else { return Ok(()) };
        Err(Error::invalid(format_args!("this route has no parameter `{name}`; see /v1/openapi.json")))
    }
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(|value| value.to_str()), values.next()) {
        (None, _) => Ok(None),
        (Some(Ok(text)), None) => Ok(Some(text.trim())),
        _ => Err(Error::invalid(format_args!("the header {name} must be given once, in ASCII"))),
    }
}
