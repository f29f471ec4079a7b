//! The signals that ask a program to end.

use std::convert::Infallible;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows;

use super::serve::Owner;

impl Owner for Signals {
    async fn wants_stop(&mut self) {
        self.next().await;
    }

    /// A second signal ends the process at once.
    async fn while_stopping(&mut self) -> Infallible {
        self.next().await;
        std::process::exit(1)
    }
}

#[cfg(unix)]
pub(super) struct Signals([Signal; 2]);

#[cfg(unix)]
impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
pub(super) struct Signals(windows::CtrlC, windows::CtrlClose, windows::CtrlShutdown);

#[cfg(windows)]
impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self(windows::ctrl_c()?, windows::ctrl_close()?, windows::ctrl_shutdown()?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
        }
    }
}
