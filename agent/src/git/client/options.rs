//! The options that git sets in its conversation with a remote helper.

use super::fetch::FetchOptions;
use super::program::{parse_id, unexpected};
use super::push::PushOptions;
use crate::error::{Error, Result};

const OK: &str = "ok";
const UNSUPPORTED: &str = "unsupported";

#[derive(Default)]
pub(super) struct Options {
    pub fetch: FetchOptions,
    pub push: PushOptions,
    /// Whether listings are to state their object format.
    pub states_format: bool,
    /// Whether every update of a push is forced.
    pub force: bool,
    /// Whether to keep quiet about `--filter`: git was told to, or it has been said already.
    hides_filter_warning: bool,
}

impl Options {
    /// Takes what follows `option` in one of git's commands, and returns the answer.
    pub fn set(&mut self, option: &str, warn: &dyn Fn(&str)) -> Result<&'static str> {
        let (name, value) = option.split_once(' ').unwrap_or((option, "true"));
        let switch = |flags: &mut [&mut bool]| {
            let Ok(on) = value.parse() else { return "error the value must be true or false" };
            flags.iter_mut().for_each(|flag| **flag = on);
            OK
        };
        Ok(match name {
            "progress" => switch(&mut [&mut self.fetch.progress, &mut self.push.progress]),
            "cloning" => switch(&mut [&mut self.fetch.cloning]),
            "refetch" => switch(&mut [&mut self.fetch.takes_everything]),
            "check-connectivity" => switch(&mut [&mut self.fetch.check_connectivity]),
            "atomic" => switch(&mut [&mut self.push.atomic]),
            "dry-run" => switch(&mut [&mut self.push.dry_run]),
            "force" => switch(&mut [&mut self.force]),
            // Git checks `--force-if-includes` by itself, and a repository in the store is never shallow.
            "force-if-includes" | "update-shallow" => switch(&mut []),
            "object-format" => {
                self.states_format = true;
                OK
            }
            "verbosity" => {
                self.hides_filter_warning |= value == "0";
                OK
            }
            "cas" => {
                let value = unquote(value).ok_or_else(|| unexpected(option))?;
                let (name, id) = value.rsplit_once(':').ok_or_else(|| unexpected(option))?;
                self.push.leases.insert(name.into(), parse_id(id)?);
                OK
            }
            // The store never asks for a signature.
            "pushcert" if matches!(value, "false" | "if-asked") => OK,
            // Told that these are unsupported, git would fetch everything without a word.
            "depth" | "deepen-since" | "deepen-not" if value != "0" => {
                return Err(Error::refused(
                    "shallow clones and fetches are not supported; leave out --depth, --deepen, --unshallow \
                     and --shallow-*",
                ));
            }
            "filter" if !self.hides_filter_warning => {
                self.hides_filter_warning = true;
                warn("partial clones are not supported, so --filter is ignored and everything is fetched");
                UNSUPPORTED
            }
            _ => UNSUPPORTED,
        })
    }
}

/// Undoes the quoting that git gives a value with unusual bytes. A ref's name has no control characters.
fn unquote(value: &str) -> Option<String> {
    let Some(quoted) = value.strip_prefix('"') else { return Some(value.into()) };
    let mut parts = quoted.strip_suffix('"')?.split('\\');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for mut part in parts {
        if !part.starts_with('"') {
            bytes.push(u8::from_str_radix(part.get(..3)?, 8).ok()?);
            part = &part[3..];
        }
        bytes.extend(part.bytes());
    }
    String::from_utf8(bytes).ok()
}
