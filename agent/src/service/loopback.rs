//! Whether the service listens for browsers and other HTTP clients, where, and for which pages.

use std::net::SocketAddr;

use crate::error::{Error, Result};
use crate::home::config::Config;
use crate::home::origin::Origin;

/// What a command line says of the loopback listener. Each option overrules its setting in `config.toml`.
#[derive(Default, clap::Args)]
pub(crate) struct LoopbackOptions {
    /// Also serve the HTTP API and the dashboard on this loopback address; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
    /// Let pages from this origin, such as http://localhost:5173, use the API if they have a token; may be repeated
    #[arg(long = "allow-origin", value_name = "ORIGIN")]
    origins: Vec<Origin>,
}

pub(crate) struct Loopback {
    pub(super) address: SocketAddr,
    pub(super) origins: Vec<Origin>,
}

impl LoopbackOptions {
    /// Refuses what no `config.toml` could put right.
    pub fn check(&self) -> Result<()> {
        self.http.map_or(Ok(()), check_address)
    }

    /// The listener that these options and `config` ask for, if they ask for one.
    pub fn with(&self, config: &Config) -> Result<Option<Loopback>> {
        let Some(address) = self.http.or(config.http) else {
            if self.origins.is_empty() {
                return Ok(None);
            }
            return Err(Error::refused(
                "--allow-origin needs an address for pages to use; add --http 127.0.0.1:7171",
            ));
        };
        check_address(address)?;
        let configured = config.allow_origins.clone().filter(|_| self.origins.is_empty());
        Ok(Some(Loopback { address, origins: configured.unwrap_or_else(|| self.origins.clone()) }))
    }

    /// The same options, for another command line.
    pub fn arguments(&self) -> Vec<String> {
        let http = self.http.iter().map(|address| ["--http".into(), address.to_string()]);
        let origins = self.origins.iter().map(|origin| ["--allow-origin".into(), origin.to_string()]);
        http.chain(origins).flatten().collect()
    }
}

/// Refuses an address that other computers could reach.
fn check_address(address: SocketAddr) -> Result<()> {
    if address.ip().is_loopback() {
        return Ok(());
    }
    Err(Error::refused(format_args!(
        "{address} is not a loopback address, and the API is not encrypted; use 127.0.0.1:{}",
        address.port()
    )))
}
