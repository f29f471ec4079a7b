//! Starting the service at login: a systemd user unit, a launchd agent or a Windows task.

mod launchd;
mod systemd;
mod windows;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::error::{Error, IoContext, Result};
use crate::host::{COMPUTER_VARIABLE, if_present};

/// Where the home is may depend on these, and a service manager does not inherit them from the shell.
const HOME_VARIABLES: [&str; 3] = ["XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"];
/// How often launchd is asked again, a second apart.
const LAUNCHD_RETRIES: u32 = 8;

/// The environment that the service must share with the commands.
type Variables = BTreeMap<&'static str, String>;

/// What starts programs at login.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Manager {
    Systemd,
    Launchd,
    Windows,
}

impl Manager {
    pub const NATIVE: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_os = "macos") {
        Self::Launchd
    } else {
        Self::Systemd
    };
}

/// All that installing and uninstalling do, worked out before any of it is done.
pub(crate) struct InstallPlan {
    pub file: PathBuf,
    /// Where release 1 would have put the file.
    former_file: Option<PathBuf>,
    pub text: String,
    /// The commands to run once the file is written.
    pub start: Vec<Vec<String>>,
    /// The commands to run before the file is removed or replaced.
    pub stop: Vec<Vec<String>>,
    /// How to read the log.
    pub log: String,
    manager: Manager,
}

impl InstallPlan {
    /// `command` is the program and its arguments. Unless the manager keeps a log itself, the log goes in `state`.
    pub fn new(manager: Manager, alias: &str, mut command: Vec<String>, state: &Path) -> Result<Self> {
        let dirs =
            directories::BaseDirs::new().ok_or_else(|| Error::refused("this user has no home directory"))?;
        let log = text(&state.join("service.log"))?;
        if manager != Manager::Systemd {
            command.extend(["--log-file".into(), log.clone()]);
        }
        let variables = match manager {
            Manager::Systemd => variables(&[&HOME_VARIABLES[..], &[COMPUTER_VARIABLE]].concat())?,
            Manager::Launchd => variables(&[COMPUTER_VARIABLE])?,
            Manager::Windows => Variables::new(),
        };
        if let Some(word) =
            command.iter().chain(variables.values()).find(|word| word.contains(char::is_control))
        {
            return Err(Error::refused(format_args!("{word:?} has a control character in it; rename it")));
        }
        let name = format!("leaflog-{alias}");
        let words = |words: &[&str]| words.iter().map(|word| word.to_string()).collect::<Vec<_>>();
        Ok(match manager {
            Manager::Systemd => {
                let unit = format!("{name}.service");
                let systemctl = |rest: &[&str]| words(&[&["systemctl", "--user"], rest].concat());
                let file_in = |config: &Path| config.join("systemd").join("user").join(&unit);
                // The manager's XDG_CONFIG_HOME need not be this shell's. So the unit goes in the usual place, and is
                // enabled by its path, which links it into wherever the manager looks.
                let file = file_in(&dirs.home_dir().join(".config"));
                Self {
                    text: systemd::unit(alias, &command, &variables),
                    start: vec![
                        systemctl(&["enable", &text(&file)?]),
                        systemctl(&["daemon-reload"]),
                        systemctl(&["restart", &unit]),
                    ],
                    stop: vec![systemctl(&["disable", "--now", &unit])],
                    log: format!("journalctl --user -u {unit}"),
                    former_file: Some(file_in(dirs.config_dir())),
                    file,
                    manager,
                }
            }
            Manager::Launchd => {
                let file = dirs.home_dir().join("Library").join("LaunchAgents").join(format!("{name}.plist"));
                let domain = launchd::domain();
                let job = format!("{domain}/{name}");
                // Unlike `launchctl load`, these exit with an error when they fail.
                let start = vec![
                    words(&["launchctl", "enable", &job]),
                    words(&["launchctl", "bootstrap", &domain, &text(&file)?]),
                ];
                let stop = vec![words(&["launchctl", "bootout", &job])];
                let text = launchd::agent(&name, &command, &variables, &log);
                Self { file, former_file: None, text, start, stop, log, manager }
            }
            Manager::Windows => {
                command.iter().try_for_each(|word| windows::check_word(word))?;
                command.push("--no-console".into());
                let file = state.join("task.xml");
                let schtasks =
                    |action, rest: &[&str]| words(&[&["schtasks", action, "/TN", &name], rest].concat());
                let start = vec![schtasks("/Create", &["/XML", &text(&file)?, "/F"]), schtasks("/Run", &[])];
                let stop = vec![schtasks("/End", &[]), schtasks("/Delete", &["/F"])];
                let user = ["USERDOMAIN", "USERNAME"].iter().filter_map(|name| std::env::var(name).ok());
                let text = windows::task(&user.collect::<Vec<_>>().join("\\"), &command);
                Self { file, former_file: None, text, start, stop, log, manager }
            }
        })
    }

    pub fn install(&self) -> Result<()> {
        // A service that is running must start again to take the new settings. Stopping one that is not may fail.
        let was_installed = self.stop().is_some();
        // A file that is to be replaced may be a link that its user wants to keep.
        if let Some(former) = &self.former_file
            && dunce::canonicalize(former).ok() != dunce::canonicalize(&self.file).ok()
        {
            if_present(fs::remove_file(former)).at("remove", former)?;
        }
        let dir = self.file.parent().unwrap_or(&self.file);
        fs::create_dir_all(dir).at("create", dir)?;
        let bytes = if self.manager == Manager::Windows {
            format!("\u{feff}{}", self.text).encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else {
            self.text.clone().into_bytes()
        };
        fs::write(&self.file, bytes).at("write", &self.file)?;
        // launchd refuses a job for as long as the one that it was told to stop is still ending.
        let retries = if was_installed && self.manager == Manager::Launchd { LAUNCHD_RETRIES } else { 0 };
        self.start.iter().try_for_each(|command| run_retrying(command, retries)).map_err(|error| {
            let file = self.file.display();
            Error::refused(format_args!(
                "wrote {file}, but {error}; mend that and repeat this, or use `agent run`"
            ))
        })
    }

    /// Returns `None` if the service was not installed, and otherwise whatever went wrong while stopping it.
    pub fn uninstall(&self) -> Result<Option<Vec<Error>>> {
        let Some(failures) = self.stop() else { return Ok(None) };
        for file in self.files() {
            if_present(fs::remove_file(file)).at("remove", file)?;
        }
        Ok(Some(failures))
    }

    /// Stops the service if it is installed, and then gives whatever went wrong.
    fn stop(&self) -> Option<Vec<Error>> {
        let is_installed = self.files().any(|file| file.exists());
        is_installed.then(|| self.stop.iter().filter_map(|command| run(command).err()).collect())
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.file).chain(&self.former_file)
    }
}

pub(crate) fn text(path: &Path) -> Result<String> {
    let text = path.to_str().map(str::to_owned);
    text.ok_or_else(|| Error::refused(format_args!("the path {} is not Unicode; rename it", path.display())))
}

fn run_retrying(command: &[String], retries: u32) -> Result<()> {
    for _ in 0..retries {
        if run(command).is_ok() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    run(command)
}

fn run(command: &[String]) -> Result<()> {
    let cause = match Command::new(&command[0]).args(&command[1..]).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Error::refused(format_args!("`{}` failed: {cause}", command.join(" "))))
}

/// Those of the variables `names` that are set.
fn variables(names: &[&'static str]) -> Result<Variables> {
    let set = names.iter().filter_map(|&name| Some((name, std::env::var_os(name)?)));
    set.map(|(name, value)| Ok((name, text(value.as_ref())?))).collect()
}

fn escape_xml(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
