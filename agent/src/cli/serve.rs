//! Commands about the service: running it, installing it, and getting into it.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use super::output::{self, printable_path};
use super::{Arguments, Session, init};
use crate::calls::upkeep::GetService;
use crate::error::{Error, IoContext, Result};
use crate::home::{JoinedStore, Joining, write_private};
use crate::service::install::{self, InstallPlan, Manager};
use crate::service::token::token;
use crate::service::{self, Ending, ticket};

#[derive(clap::Args)]
#[command(
    after_help = "It reads what arrives, tells the other machines, seals, compacts, and answers commands and HTTP.
Ctrl-C stops it. Every other command also works without it.

Examples:
  agent run ~/Sync/notes
  agent run --http 127.0.0.1:7171"
)]
pub(super) struct RunCommand {
    /// The folder, which is joined if need be [default: the home's store]
    dir: Option<PathBuf>,
    /// Also serve the HTTP API and the dashboard on this loopback address; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    http: Option<SocketAddr>,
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
        check_address(self.http)?;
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
            let http = self.http.or(place.config.http);
            check_address(http)?;
            match service::run(&place, http) {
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

/// Refuses an HTTP address that other computers could reach.
fn check_address(http: Option<SocketAddr>) -> Result<()> {
    http.map_or(Ok(()), service::check_loopback)
}

#[derive(clap::Subcommand)]
pub(super) enum ServiceCommand {
    /// Start the service now and at each login: a systemd user unit, a launchd agent or a Windows task
    #[command(
        after_help = "Examples:\n  agent service install --http 127.0.0.1:7171\n  agent service install --print"
    )]
    Install {
        /// Also serve the HTTP API and the dashboard on this loopback address
        #[arg(long, value_name = "ADDR")]
        http: Option<SocketAddr>,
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
    fn plan(&self, session: &Session, http: Option<SocketAddr>) -> Result<InstallPlan> {
        let JoinedStore { alias, setup, config } = session.place()?;
        let mut command =
            vec![install::text(&std::env::current_exe().at("find", Path::new("this program"))?)?];
        if let Some(home) = &session.options.home {
            command.extend(["--home".into(), install::text(&std::path::absolute(home).at("find", home)?)?]);
        }
        command.extend(["--store".into(), alias.clone(), "run".into()]);
        check_address(http.or(config.http))?;
        if let Some(address) = http {
            command.extend(["--http".into(), address.to_string()]);
        }
        InstallPlan::new(self.manager.unwrap_or(Manager::NATIVE), alias, command, &setup.state)
    }

    fn install(&self, session: &Session, http: Option<SocketAddr>) -> Result<()> {
        let plan = self.plan(session, http)?;
        let file = printable_path(&plan.file);
        if self.print {
            output::note(format_args!("this would go in {file}, followed by {}", list_commands(&plan.start)));
            return output::line(plan.text.trim_end());
        }
        plan.install()?;
        output::line(format_args!("Installed {file} and started it.\nIts log: {}", plan.log))
    }

    fn uninstall(&self, session: &Session) -> Result<()> {
        let plan = self.plan(session, None)?;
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
            Self::Install { http, options } => options.install(session, http),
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

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  echo "Authorization: Bearer $(agent token)" | curl -H @- http://127.0.0.1:7171/v1/status"#)]
pub(super) struct TokenCommand {}

impl TokenCommand {
    pub fn run(self, session: &Session) -> Result<()> {
        output::line(token(&session.place()?.setup.state)?)
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  agent completions bash > ~/.local/share/bash-completion/completions/agent"
)]
pub(super) struct CompletionsCommand {
    /// The shell
    shell: clap_complete::Shell,
}

impl CompletionsCommand {
    pub fn run(self) -> Result<()> {
        // The script goes into memory first, since the generator panics if it cannot write.
        let mut script = Vec::new();
        let mut stdout = output::stdout();
        clap_complete::generate(self.shell, &mut Arguments::command(), "agent", &mut script);
        stdout.write_all(&script).and_then(|()| stdout.flush()).map_err(Error::output)
    }
}
