//! `config.toml`: settings for the whole home, which a `[stores.ALIAS]` table overrides for one store.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de};

use super::Home;
use super::origin::Origin;
use crate::error::{Error, IoContext, Result};
use crate::host::if_present;
use crate::settings::CheckIntervals;

/// What a new home's `config.toml` holds.
#[cfg(feature = "service")]
const TEMPLATE: &str = include_str!("config.toml");

/// The file, or one of its `[stores.ALIAS]` tables.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub default_store: Option<String>,
    #[serde(deserialize_with = "duration")]
    pub history_window: Option<Duration>,
    pub wide_index: Option<bool>,
    pub files: Option<Files>,
    pub http: Option<SocketAddr>,
    pub allow_origins: Option<Vec<Origin>>,
    #[serde(deserialize_with = "interval")]
    pub poll_interval: Option<Duration>,
    #[serde(deserialize_with = "interval")]
    pub client_timeout: Option<Duration>,
    pub background_checks: Option<bool>,
    #[serde(deserialize_with = "interval")]
    pub presence_check_interval: Option<Duration>,
    #[serde(deserialize_with = "interval")]
    pub content_check_interval: Option<Duration>,
    pub syncthing: Syncthing,
    stores: BTreeMap<String, Config>,
}

/// Which of the other machines' stored files this machine holds.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Files {
    All,
    OnDemand,
}

/// How to reach the Syncthing that carries the folder.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Syncthing {
    pub address: Option<String>,
    pub api_key: Option<String>,
    pub folder_id: Option<String>,
}

impl Config {
    fn parse(text: &str) -> Result<Self> {
        let config: Config = toml::from_str(text).map_err(|error| {
            // The error's own text quotes the line, which may hold an API key.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            Error::invalid(format_args!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        for (alias, table) in &config.stores {
            if table.default_store.is_some() || !table.stores.is_empty() {
                return Err(Error::invalid(format_args!(
                    "`default_store` and `stores` belong at the top of the file, not in [stores.{alias}]"
                )));
            }
        }
        Ok(config)
    }

    /// The settings that hold for one store.
    pub fn for_store(mut self, alias: &str) -> Self {
        let own = self.stores.remove(alias).unwrap_or_default();
        Self {
            history_window: own.history_window.or(self.history_window),
            wide_index: own.wide_index.or(self.wide_index),
            files: own.files.or(self.files),
            http: own.http.or(self.http),
            allow_origins: own.allow_origins.or(self.allow_origins),
            poll_interval: own.poll_interval.or(self.poll_interval),
            client_timeout: own.client_timeout.or(self.client_timeout),
            background_checks: own.background_checks.or(self.background_checks),
            presence_check_interval: own.presence_check_interval.or(self.presence_check_interval),
            content_check_interval: own.content_check_interval.or(self.content_check_interval),
            syncthing: Syncthing {
                address: own.syncthing.address.or(self.syncthing.address),
                api_key: own.syncthing.api_key.or(self.syncthing.api_key),
                folder_id: own.syncthing.folder_id.or(self.syncthing.folder_id),
            },
            ..self
        }
    }

    /// How often upkeep checks the folder, unless that is switched off.
    pub fn check_intervals(&self) -> Option<CheckIntervals> {
        let usual = CheckIntervals::default();
        (self.background_checks != Some(false)).then(|| CheckIntervals {
            presence: self.presence_check_interval.unwrap_or(usual.presence),
            content: self.content_check_interval.unwrap_or(usual.content),
        })
    }
}

impl Home {
    /// The text of `config.toml`, which is empty if there is no such file.
    fn config_text(&self) -> Result<String> {
        let text = if_present(std::fs::read_to_string(&self.config_file)).at("read", &self.config_file)?;
        Ok(text.unwrap_or_default())
    }

    pub fn config(&self) -> Result<Config> {
        Config::parse(&self.config_text()?)
            .map_err(|error| error.within(format_args!("correct {}", self.config_file.display())))
    }

    /// Writes the commented template, unless there is a file.
    #[cfg(feature = "service")]
    pub fn create_config(&self) -> Result<()> {
        if self.config_file.exists() { Ok(()) } else { self.write_config(TEMPLATE) }
    }

    /// Changes `default_store`, and keeps the rest of the file as its user wrote it.
    #[cfg(feature = "service")]
    pub fn set_default_store(&self, alias: Option<&str>) -> Result<()> {
        let mut document: toml_edit::DocumentMut = self.config_text()?.parse().map_err(Error::invalid)?;
        match alias {
            Some(alias) => document["default_store"] = toml_edit::value(alias),
            None => drop(document.remove("default_store")),
        }
        self.write_config(&document.to_string())
    }

    #[cfg(feature = "service")]
    fn write_config(&self, text: &str) -> Result<()> {
        // People keep such files behind a link, which a rename would replace.
        let file = crate::folder::resolve(&self.config_file)?;
        let dir = file.parent().unwrap_or(&file);
        self.host.fs.create_private_dirs(dir).at("create", dir)?;
        super::write_private(&file, text.as_bytes())
    }
}

/// Reads a length of time such as `30d`, `2h 30m` or `500ms`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = span.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration.ok_or_else(|| format!("{text:?} is not a length of time; write one such as 30d, 12h or 90s"))
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    parse_duration(&String::deserialize(from)?).map(Some).map_err(de::Error::custom)
}

/// Reads a length of time that must not be zero.
fn interval<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    match duration(from)? {
        Some(Duration::ZERO) => Err(de::Error::custom("it must be longer than zero")),
        interval => Ok(interval),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stores_table_overrides_only_what_it_names() {
        let text = "history_window = '2d'\nwide_index = true\n[syncthing]\napi_key = 'k'\n\
                    [stores.a]\nhistory_window = '1h'\nsyncthing.folder_id = 'f'";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.clone().for_store("b").history_window, Some(Duration::from_secs(2 * 86_400)));
        let own = config.for_store("a");
        assert_eq!((own.history_window, own.wide_index), (Some(Duration::from_secs(3600)), Some(true)));
        assert_eq!(own.syncthing.api_key.zip(own.syncthing.folder_id), Some(("k".into(), "f".into())));
    }

    #[test]
    fn a_mistake_is_named_by_line_without_quoting_it() {
        for (text, expected) in [
            ("\nhistory = '2d'", "line 2: unknown field `history`"),
            ("history_window = '-2d'", "not a length of time"),
            ("files = 'some'", "expected `all` or `on-demand`"),
            ("poll_interval = '0s'", "longer than zero"),
            ("[syncthing]\napi_key = \"secret", "line 2"),
            ("[stores.a]\ndefault_store = 'a'", "top of the file"),
        ] {
            let message = Config::parse(text).err().unwrap().to_string();
            assert!(message.contains(expected) && !message.contains("secret"), "{message}");
        }
    }

    #[test]
    #[cfg(feature = "service")]
    fn every_setting_of_the_template_can_be_switched_on() {
        let lines = TEMPLATE.lines().filter(|line| !line.starts_with("# "));
        let text = lines.map(|line| line.trim_start_matches('#')).collect::<Vec<_>>().join("\n");
        let config = Config::parse(&text).unwrap();
        assert!(config.http.is_some() && config.syncthing.api_key.is_some() && !config.stores.is_empty());
    }
}
