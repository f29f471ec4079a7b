//! The origin of a web page that may use the service.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

/// A scheme, a host and perhaps a port, spelt as a browser sends them in `Origin`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Origin(String);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let (scheme, host) = lower.strip_suffix('/').unwrap_or(&lower).split_once("://").unwrap_or_default();
        let has_only = |part: &str, signs: &str| {
            !part.is_empty()
                && part.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
        };
        if !has_only(scheme, "+-.") || !has_only(host, "-._:[]") {
            return Err(format!(
                "{text:?} is not an origin; write one such as http://localhost:5173, with no path and no wildcard"
            ));
        }
        // A browser leaves out the usual port.
        let usual_port = match scheme {
            "http" => ":80",
            "https" => ":443",
            _ => "",
        };
        Ok(Self(format!("{scheme}://{}", host.strip_suffix(usual_port).unwrap_or(host))))
    }
}

impl TryFrom<String> for Origin {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl AsRef<str> for Origin {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_spelt_as_a_browser_sends_it() {
        for (given, sent) in [
            ("http://LocalHost:5173/", "http://localhost:5173"),
            ("https://notes.example:443", "https://notes.example"),
            ("http://[::1]:8080", "http://[::1]:8080"),
            ("tauri://localhost", "tauri://localhost"),
        ] {
            assert_eq!(given.parse::<Origin>().unwrap().as_ref(), sent);
        }
    }

    #[test]
    fn what_would_admit_every_page_or_none_is_refused() {
        for text in
            ["*", "null", "localhost:5173", "https://*.example", "http://a/app", "file://", "http://u@a", ""]
        {
            assert!(text.parse::<Origin>().unwrap_err().contains("is not an origin"), "{text}");
        }
    }
}
