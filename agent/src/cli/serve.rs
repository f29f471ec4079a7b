//! Commands about the service: running it, installing it, and getting into it.

use std::path::{Path, PathBuf};

use super::output::{self, printable_path};
use super::{Session, init};
use crate::calls::upkeep::GetService;
use crate::error::{Error, IoContext, Result};
use crate::home::{JoinedStore, Joining, write_private};
use crate::service::install::{self, InstallPlan, Manager};
use crate::service::token::token;
use crate::service::{self, Ending, LoopbackOptions, ticket};

#[derive(clap::Args)]
#[command(
    after_help = "It reads what arrives, tells the other machines, seals, compacts, and answers commands and HTTP.
Ctrl-C stops it. Every other command also works without it.

Examples:
  agent run ~/Sync/notes
  agent run --http 127.0.0.1:7171
  agent run --http 127.0.0.1:7171 --allow-origin http://localhost:5173"
)]
pub(super) struct RunCommand {
    /// The folder, which is joined if need be [default: the home's store]
    dir: Option<PathBuf>,
    #[command(flatten)]
    loopback: LoopbackOptions,
    /// Append the log to this file instead of stderr
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// error, warn, info, or debug for a line per request
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "LEAFLOG_LOG")]
    log_level: tracing::Level,
    /// Close the console window, on Windows. The task that `service install` creates uses this
    #[arg(long, hide = true, requires = "log_file")]
    no_console: bool,
}

impl RunCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        self.loopback.check()?;
        if let Some(dir) = &self.dir {
            session.check_agrees_with(dir, None)?;
        }
        service::start_log(self.log_file.as_deref(), self.log_level)?;
        if self.no_console {
            service::leave_console();
        }
        let by_folder = session.options.folder.as_ref().filter(|_| session.options.store.is_none());
        let mut place = match self.dir.as_ref().or(by_folder) {
            // The home is asked first, since a folder that it has joined may be missing, as it often is at login.
            Some(dir) => match session.home.choose(Some(dir), None) {
                Ok(place) => place,
                Err(_) => init::join(session, dir, Joining::default())?.0,
            },
            None => session.place()?.clone(),
        };
        loop {
            match service::run(&place, self.loopback.with(&place.config)?.as_ref()) {
                Ok(Ending::Signal) => return Ok(()),
                Ok(Ending::Moved) => place = session.home.reread(&place)?,
                Err(error) => {
                    if self.log_file.is_some() {
                        tracing::error!("{error}");
                    }
                    return Err(error);
                }
            }
        }
    }
}

#[derive(clap::Subcommand)]
pub(super) enum ServiceCommand {
    /// Start the service now and at each login: a systemd user unit, a launchd agent or a Windows task
    #[command(
        after_help = "Examples:\n  agent service install --http 127.0.0.1:7171\n  agent service install --print"
    )]
    Install {
        #[command(flatten)]
        loopback: LoopbackOptions,
        #[command(flatten)]
        options: PlanOptions,
    },
    /// Stop the service, and no longer start it at login. No data is removed
    #[command(after_help = "Example:\n  agent service uninstall")]
    Uninstall(PlanOptions),
}

#[derive(clap::Args)]
pub(super) struct PlanOptions {
    /// Only show what would be done
    #[arg(long)]
    print: bool,
    /// Show it for another platform
    #[arg(long, requires = "print")]
    manager: Option<Manager>,
}

impl PlanOptions {
    fn plan(&self, session: &Session, loopback: &LoopbackOptions) -> Result<InstallPlan> {
        let JoinedStore { alias, setup, config } = session.place()?;
        let mut command = vec![install::text(&session.program.file()?)?];
        if let Some(home) = &session.options.home {
            command.extend(["--home".into(), install::text(&std::path::absolute(home).at("find", home)?)?]);
        }
        command.extend(["--store".into(), alias.clone(), "run".into()]);
        loopback.with(config)?;
        command.extend(loopback.arguments());
        InstallPlan::new(self.manager.unwrap_or(Manager::NATIVE), alias, command, &setup.state)
    }

    fn install(&self, session: &Session, loopback: &LoopbackOptions) -> Result<()> {
        let plan = self.plan(session, loopback)?;
        let file = printable_path(&plan.file);
        if self.print {
            output::note(format_args!("this would go in {file}, followed by {}", list_commands(&plan.start)));
            return output::line(plan.text.trim_end());
        }
        plan.install()?;
        output::line(format_args!("Installed {file} and started it.\nIts log: {}", plan.log))
    }

    fn uninstall(&self, session: &Session) -> Result<()> {
        let plan = self.plan(session, &LoopbackOptions::default())?;
        let file = printable_path(&plan.file);
        if self.print {
            return output::line(format_args!("Would run {}, and remove {file}.", list_commands(&plan.stop)));
        }
        let Some(failures) = plan.uninstall()? else { return output::line("The service is not installed.") };
        failures.iter().for_each(output::warn);
        output::line(format_args!("Removed {file}."))
    }
}

impl ServiceCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Install { loopback, options } => options.install(session, &loopback),
            Self::Uninstall(options) => options.uninstall(session),
        }
    }
}

fn list_commands(commands: &[Vec<String>]) -> String {
    commands.iter().map(|command| format!("`{}`", command.join(" "))).collect::<Vec<_>>().join(" and ")
}

#[derive(clap::Args)]
#[command(after_help = "The service must be running with --http.\n\nExample:\n  agent dashboard")]
pub(super) struct DashboardCommand {
    /// Print the address instead. It holds the token, so keep it to yourself
    #[arg(long)]
    print: bool,
}

impl DashboardCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        // The address comes from the service itself. While none runs, another user may be listening on its port.
        let Some(address) = session.call(GetService)?.and_then(|service| service.http) else {
            return Err(Error::refused(format_args!(
                "no service is listening for browsers; start one with `agent run --http 127.0.0.1:7171`, \
                 or set `http` in {} and restart it",
                session.home.config_file().display()
            )));
        };
        let state = &session.place()?.setup.state;
        if self.print {
            return output::line(format_args!("{address}/#token={}", token(state)?));
        }
        let url = format!("{address}/#ticket={}", ticket::issue(state)?);
        // A browser from a snap or a flatpak cannot read the state, so on Linux it gets the link itself.
        let target = if cfg!(target_os = "linux") {
            url.into()
        } else {
            write_redirect(state, &url)?.into_os_string()
        };
        output::line(
            "Opening the dashboard. If it does not appear, `agent dashboard --print` gives its address.",
        )?;
        open::that(target).map_err(|error| Error::refused(format_args!("cannot start a browser: {error}")))
    }
}

/// Writes a private page that leads to `url`, since other users can read a program's arguments.
fn write_redirect(state: &Path, url: &str) -> Result<PathBuf> {
    let page = state.join("dashboard.html");
    let html = format!(
        "<!doctype html><title>Leaflog</title><meta http-equiv=\"refresh\" content=\"0; url={url}\">\
         <a href=\"{url}\">Open the dashboard</a>\n"
    );
    write_private(&page, html.as_bytes())?;
    Ok(page)
}
